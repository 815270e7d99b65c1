//! A candidate that runs beside a task, on a second generation of its state.
//!
//! The task copies its state to another shelf, and from then on leaves a *trail* in each entry: the records that it has finished, its own
//! outputs, and how far its timers have fired. The shadow follows that trail as a second writer in the task's Store, so it can neither
//! delay the task nor see what has not committed. At the trail's end both have handled the very same events, and one entry can swap the
//! shelves.

mod books;
mod follower;
mod fork;
mod trail;

use cauce_proto::{
    Result,
    internal::{Fork, ShadowProgress, ShadowReport, TaskProgress},
};
pub use follower::Follower;
pub use trail::Trail;

use super::shelves::Shelf;
use crate::ledger::{Reader, Space, decode};

/// On the trail's shelf, beside the legs by serial: a `Comparison` with only its examples.
const EXAMPLES: &[u8] = b"";
/// A shadow that would make one of the task's entries larger than this is stopped instead.
const ENTRY_BYTES_MAX: usize = cauce_storage::ENTRY_BYTES_MAX - (2 << 20);
const TOO_LARGE: &str = "one of the function's steps did too much to be kept twice";

fn is_following(fork: &Fork) -> bool {
    fork.copy_from.is_none() && fork.stopped.is_none()
}

/// `None` if the task has no shadow. Blocks.
pub fn report(stored: &Reader, live: TaskProgress) -> Result<Option<ShadowReport>> {
    let Some(fork) = live.fork else { return Ok(None) };
    let mut progress = stored.get(Space::Shadow, ())?.filter(|it: &ShadowProgress| it.generation == fork.generation);
    if let Some((progress, examples)) = progress.as_mut().zip(Shelf(fork.trail_shelf).get(stored, EXAMPLES)?) {
        progress.comparison.get_or_insert_default().examples =
            decode::<cauce_proto::v1::Comparison>(examples)?.examples;
    }
    Ok(Some(ShadowReport { fork: Some(fork), progress }))
}

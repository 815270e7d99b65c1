//! The second stage of queries 5 and 7: the rows with the highest score of their window, which is their key.

use cauce_guest::prelude::*;
use nexmark_queries::Best;

#[derive(Deserialize)]
struct Highest;

impl Function for Highest {
    type Input = Best;
    type State = Best;
    type Output = Vec<u64>;

    fn on_record(&self, candidate: Best, best: &mut Best, cx: &mut Context<Self>) -> Result<()> {
        best.add(candidate);
        // All of a window's candidates have its last instant as their time.
        cx.set_timer(cx.now() + Duration::from_millis(1));
        Ok(())
    }

    fn on_timer(&self, best: &mut Best, cx: &mut Context<Self>) -> Result<()> {
        std::mem::take(best).rows.into_iter().for_each(|row| cx.emit(row));
        Ok(())
    }
}
export!(Highest);

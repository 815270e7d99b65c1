//! Every operation, once, with its validation. Listeners reach them only through `Broker::perform`.
//!
//! A method whose name ends in `_here` uses this broker's own replica, and is what a peer's forwarded call runs.

mod activity;
mod audit;
mod capacity;
mod certificates;
mod cluster;
mod consumers;
mod fetch;
mod functions;
mod groups;
mod hot_keys;
mod inspect;
mod intake;
mod kafka_groups;
mod lag;
mod letters;
mod lineage;
mod logs;
mod offsets;
mod orders;
mod produce;
mod queues;
mod quotas;
mod read;
mod reset;
mod routes;
mod schemas;
mod search;
mod shadows;
mod state;
mod status;
mod topics;
mod users;
mod verdicts;
mod verify;

use std::time::Duration;

pub use groups::describe as describe_group;
pub use lag::progress_of;
pub use orders::{Address, addresses};

// The operations that the gRPC API has no message for.
pub use activity::Scrape;
pub use intake::KafkaProduce;
pub use kafka_groups::{DeleteIdleGroup, DeleteOffsets, KafkaAttendance, KafkaCommit, ViewGroup};
pub use offsets::{DeleteRecords, FindOffset, Found, Sought};
pub use produce::Produce;
pub use routes::{FindRoutes, Route};
pub use topics::describe as describe_topic;

/// How many of a function's tasks one call reads a page from at a time.
const PAGES_AT_ONCE_MAX: usize = 16;
const WAIT_DEFAULT: Duration = Duration::from_mins(1);
const WAIT_MAX: Duration = Duration::from_hours(24);

/// How long a call waits for a group or the cluster to get somewhere, given what its request says.
fn long_wait(ms: u64) -> Duration {
    if ms == 0 { WAIT_DEFAULT } else { Duration::from_millis(ms).min(WAIT_MAX) }
}

//! The partitions where a connection's batch has failed for a reason that passes, such as an election.
//!
//! The batches that were in flight behind it are then out of sequence. Told that, librdkafka takes a new epoch for all
//! its partitions, and what it sends again to the others is stored twice. So they fail as the first did.

use std::collections::HashMap;

use cauce_kafka::Code;
use cauce_replication::GroupId;

use super::fault::Outcome;

/// An idempotent producer has at most five batches of a partition in flight.
const FOLLOWERS_MAX: u8 = 4;
const PASSING: [Code; 4] =
    [Code::NOT_LEADER_OR_FOLLOWER, Code::NOT_ENOUGH_REPLICAS, Code::REQUEST_TIMED_OUT, Code::KAFKA_STORAGE_ERROR];

/// The code that the batch failed with, and how many more may follow it.
#[derive(Default)]
pub struct Setbacks(HashMap<GroupId, (Code, u8)>);

impl Setbacks {
    /// Takes outcomes in the order in which their batches came.
    pub fn explain<T>(&mut self, group: GroupId, mut outcome: Outcome<T>) -> Outcome<T> {
        match (&mut outcome, self.0.remove(&group)) {
            (Err(fault), _) if PASSING.contains(&fault.code) => _ = self.0.insert(group, (fault.code, FOLLOWERS_MAX)),
            (Err(fault), Some((code, left @ 1..))) if fault.code == Code::OUT_OF_ORDER_SEQUENCE_NUMBER => {
                fault.code = code;
                self.0.insert(group, (code, left - 1));
            }
            _ => {}
        }
        outcome
    }
}

#[cfg(test)]
mod tests {
    use super::{super::fault::Fault, *};

    const GAP: Code = Code::OUT_OF_ORDER_SEQUENCE_NUMBER;
    const MOVED: Code = Code::NOT_LEADER_OR_FOLLOWER;

    fn answers(batches: &[(GroupId, Code)]) -> Vec<Code> {
        let mut setbacks = Setbacks::default();
        let outcome = |code| if code == Code::NONE { Ok(()) } else { Err(Fault::from(code)) };
        batches.iter().map(|&(group, code)| Fault::of(setbacks.explain(group, outcome(code))).code).collect()
    }

    #[test]
    fn only_the_batches_in_flight_behind_a_passing_failure_share_its_code() {
        let gaps = [(7, MOVED), (7, GAP), (8, GAP), (7, GAP), (7, GAP), (7, GAP), (7, GAP)];
        assert_eq!(answers(&gaps), [MOVED, MOVED, GAP, MOVED, MOVED, MOVED, GAP]);
        assert_eq!(answers(&[(7, MOVED), (7, Code::NONE), (7, GAP)]), [MOVED, Code::NONE, GAP]);
        assert_eq!(answers(&[(7, Code::INVALID_RECORD), (7, GAP)]), [Code::INVALID_RECORD, GAP]);
    }
}

//! An operator who tends a function's dead letters while all goes wrong, and what is asked of those at the end.

use std::collections::BTreeSet;

use bytes::Bytes;
use cauce_proto::{Reason, v1::*};

use super::{
    World, any,
    clients::{Client, PAYMENTS},
    guest::{ATTEMPTS_MAX, BROKEN, Temper},
    history::Log,
    pause,
};

/// The only key whose dead letters are discarded.
const WORTHLESS: &str = "key-0";

/// A command may be refused, or its outcome unknown. Either is as good as its success.
pub async fn operate(client: Client) {
    let (world, group) = (&client.world, || PAYMENTS.to_owned());
    while !client.stop.is_cancelled() {
        pause(200..2500).await;
        match fastrand::u32(..6) {
            0 => {
                let request = deployment(any(["yes", "yes", "no"]));
                drop(ask!(world, request));
            }
            1 => drop(ask!(world, ResumeFunctionRequest { name: group() })),
            2 => {
                let filter = Some(DeadLetterFilter { key: Some(WORTHLESS.into()), ..Default::default() });
                drop(ask!(world, DiscardDeadLettersRequest { group: group(), filter, reason: "why not".to_owned() }));
            }
            _ => drop(ask!(world, ReplayDeadLettersRequest { group: group(), filter: None })),
        }
    }
}

pub async fn catch_up(world: &World, name: &'static str) {
    loop {
        match ask!(world, WaitForGroupRequest { name: name.to_owned(), timeout_ms: 10_000 }) {
            Ok(_) => return,
            Err(error) if error.reason() == Reason::Paused => {
                world.count("halts", 1);
                drop(ask!(world, ResumeFunctionRequest { name: name.to_owned() }));
            }
            Err(error) => tracing::info!(%error, "waiting for {name}"),
        }
        pause(50..51).await;
    }
}

pub async fn list(world: &World, group: &str) -> Vec<DeadLetter> {
    let (mut letters, mut request) =
        (Vec::new(), ListDeadLettersRequest { group: group.to_owned(), ..Default::default() });
    loop {
        let page = ask!(world, insist request.clone());
        letters.extend(page.dead_letters);
        request.page_token = page.next_page_token;
        if request.page_token.is_empty() {
            return letters;
        }
    }
}

/// Checks that a group's dead letters are the records that they say, and that its topic has one copy of each that there has
/// ever been. Returns their partitions and offsets.
pub async fn check(client: &Client, group: &str, topic: &'static str, payments: &[Log]) -> BTreeSet<(u32, u64)> {
    let (letters, (copies, _)) = (list(&client.world, group).await, client.read_all((topic, 0)).await);
    client.history.lock().check_whole((topic, 0), &copies);
    let described = ask!(client.world, insist DescribeGroupRequest { name: group.to_owned() });
    let resolved = described.dead_letters_replayed + described.dead_letters_discarded;
    assert_eq!(
        (letters.len() as u64, copies.len() as u64),
        (described.dead_letters, described.dead_letters + resolved),
        "{group}"
    );
    let origin = |DeadLetter { partition, record, .. }| {
        let Record { key, value, offset, .. } = record.unwrap();
        let pair = (key, value);
        assert!(
            payments[partition as usize][&offset] == pair && copies.values().any(|copy| *copy == pair),
            "{group} has {pair:?}"
        );
        (partition, offset)
    };
    letters.into_iter().map(origin).collect()
}

/// Each payment that the function has `missed` is one dead letter, or has been discarded. Then it is fixed, and the letters
/// replayed. Returns the values that were discarded.
pub async fn check_and_replay(
    client: &Client,
    payments: &[Log],
    mut missed: BTreeSet<Option<Bytes>>,
) -> BTreeSet<Option<Bytes>> {
    let (world, group) = (&client.world, PAYMENTS.to_owned());
    check(client, PAYMENTS, "__dlq.payments", payments).await;
    for DeadLetter { record, attempts, .. } in list(world, PAYMENTS).await {
        let value = record.unwrap().value;
        assert!(missed.remove(&value), "{value:?} took effect, and is a dead letter too");
        assert_eq!(attempts, if Temper::of(&value) == Temper::Failing { ATTEMPTS_MAX } else { 1 }, "{value:?}");
    }
    let is_worthless = |value| {
        payments.iter().flat_map(Log::values).any(|pair| *pair == (Some(WORTHLESS.into()), Clone::clone(value)))
    };
    assert!(missed.iter().all(is_worthless), "some of {missed:?} were lost");

    ask!(world, insist deployment("no"));
    ask!(world, insist ReplayDeadLettersRequest { group: group.clone(), filter: None });
    catch_up(world, PAYMENTS).await;
    let described = ask!(world, insist DescribeGroupRequest { name: group });
    assert_eq!((described.dead_letters, described.dead_letters_discarded), (0, missed.len() as u64));
    world.count("replays", described.dead_letters_replayed);
    world.count("discards", described.dead_letters_discarded);
    missed
}

fn deployment(is_broken: &str) -> DeployFunctionRequest {
    let (settings, hold) =
        ([(BROKEN.to_owned(), is_broken.to_owned())].into(), any([Hold::Unspecified, Hold::Partition, Hold::Key]));
    DeployFunctionRequest { name: PAYMENTS.to_owned(), settings, hold: hold.into(), ..Default::default() }
}

use std::time::Duration;

use bytes::Bytes;
use cauce_kafka::Code;
use cauce_proto::internal::{
    KafkaBeat, KafkaCaller, KafkaJoin, KafkaMember, KafkaOffset, KafkaProtocol, KafkaState, KafkaSync, Placement, Slot,
    TopicRecord,
};
use tokio::time::advance;

use super::{Outcome, Roster};
use crate::{
    bootstrap::{ADMINISTRATOR, administrator},
    budget::Room,
    catalog::{self, Catalog},
};

const SESSION_MS: u32 = 10_000;
const REBALANCE_MS: u32 = 4000;

fn roster() -> Roster {
    Roster::new(Room::new(16 << 20))
}

fn caller(id: &str, generation: i32) -> KafkaCaller {
    KafkaCaller { member: id.to_owned(), instance: None, generation }
}

fn member(id: &str) -> KafkaMember {
    let (id, user, topics) = (id.to_owned(), ADMINISTRATOR.to_owned(), vec!["a".to_owned()]);
    KafkaMember { id, user, topics, session_ms: SESSION_MS, rebalance_ms: REBALANCE_MS, ..KafkaMember::default() }
}

fn offering(member: KafkaMember, protocols: &[&str]) -> KafkaJoin {
    let protocols =
        protocols.iter().map(|&name| KafkaProtocol { name: name.to_owned(), metadata: Bytes::new() }).collect();
    KafkaJoin {
        member: Some(KafkaMember { protocols, ..member }),
        protocol_type: "consumer".to_owned(),
        is_two_step: false,
    }
}

/// Returns the generation, once it has formed.
fn join(roster: &mut Roster, id: &str) -> Option<i32> {
    let known = if roster.seats.contains_key(id) { id } else { "" };
    let receipt = roster.join(&caller(known, -1), offering(member(id), &["range"])).unwrap();
    (!receipt.is_pending).then(|| receipt.group.unwrap().generation)
}

fn assign(roster: &mut Roster, leader: &str) -> Outcome {
    let assignments = roster.seats.keys().map(|id| (id.clone(), Bytes::from(format!("for {id}")))).collect();
    roster.sync(&caller(leader, roster.group.generation), Some(KafkaSync { assignments, ..KafkaSync::default() }))
}

async fn pass(roster: &mut Roster, milliseconds: u32) {
    advance(Duration::from_millis(milliseconds.into())).await;
    roster.expire();
}

#[tokio::test(start_paused = true)]
async fn a_generation_waits_for_every_member_and_fences_the_one_before() {
    let roster = &mut roster();
    assert_eq!(join(roster, "a"), Some(1));
    assign(roster, "a").unwrap();
    assert_eq!(join(roster, "b"), None);
    assert_eq!(roster.ping(&caller("a", 1)), Err(Code::REBALANCE_IN_PROGRESS));
    assert_eq!(roster.check_commit(&caller("a", 1), &[]), Ok(()), "it commits before it lets go");
    assert_eq!(join(roster, "a"), Some(2));
    assert!(!roster.join_again(&caller("b", -1)).unwrap().is_pending);
    assert!(roster.sync(&caller("b", 2), Some(KafkaSync::default())).unwrap().is_pending);
    assert_eq!(roster.check_commit(&caller("a", 1), &[]), Err(Code::ILLEGAL_GENERATION));
    assert_eq!(roster.check_commit(&caller("a", 2), &[]), Err(Code::REBALANCE_IN_PROGRESS));

    assign(roster, "a").unwrap();
    assert_eq!(join(roster, "a"), None, "a leader that joins again wants a rebalance");
    assert_eq!(roster.sync(&caller("b", 2), None).unwrap().member.unwrap().assignment, "for b");
    assert_eq!(roster.check_commit(&caller("", -1), &[]), Err(Code::UNKNOWN_MEMBER_ID));
}

#[tokio::test(start_paused = true)]
async fn a_rebalance_goes_on_without_a_late_member_or_a_leader_that_does_not_assign() {
    let roster = &mut roster();
    assert_eq!([join(roster, "a"), join(roster, "b"), join(roster, "c")], [Some(1), None, None]);
    pass(roster, REBALANCE_MS).await;
    assert_eq!((roster.group.generation, &*roster.group.leader), (2, "b"));
    assert_eq!(roster.ping(&caller("a", 1)), Err(Code::UNKNOWN_MEMBER_ID));
    pass(roster, REBALANCE_MS).await;
    assert_eq!(roster.sync(&caller("c", 2), None), Err(Code::REBALANCE_IN_PROGRESS));
    assert_eq!(join(roster, "c"), Some(3));
    assign(roster, "c").unwrap();
    pass(roster, SESSION_MS).await;
    assert_eq!((roster.state(), roster.deadline()), (KafkaState::Empty, None));
}

#[tokio::test(start_paused = true)]
async fn a_leader_cannot_race_ahead_of_members_that_have_yet_to_hear_of_its_generation() {
    let roster = &mut roster();
    assert_eq!(["a", "b", "c", "a"].map(|id| join(roster, id)), [Some(1), None, None, Some(2)]);
    assert!(assign(roster, "a").unwrap().is_pending);
    assert!(!roster.sync(&caller("b", 2), Some(KafkaSync::default())).unwrap().is_pending);
    assert!(roster.sync(&caller("a", 2), None).unwrap().is_pending);
    pass(roster, 300).await;
    assert!(!roster.sync(&caller("a", 2), None).unwrap().is_pending, "it does not wait for long");
}

#[tokio::test(start_paused = true)]
async fn no_time_to_rebalance_makes_no_deadline_that_is_always_due() {
    let roster = &mut roster();
    let hasty = KafkaMember { instance: Some("host".to_owned()), rebalance_ms: 0, ..member("a") };
    roster.join(&caller("", -1), offering(hasty, &["range"])).unwrap();
    roster.gather();
    pass(roster, 1000).await;
    assert!(roster.deadline() > Some(tokio::time::Instant::now()));
}

#[test]
fn a_pattern_matches_whole_names_in_bounded_memory() {
    let matches = |pattern: &str| super::compile_pattern(pattern).ok().map(|it| it.is_match("ab"));
    assert_eq!(["a", "a|ab", "x)|(a", &"()".repeat(500)].map(matches), [Some(false), Some(true), None, None]);
}

#[tokio::test(start_paused = true)]
async fn a_static_member_takes_over_without_a_rebalance_and_fences_its_predecessor() {
    let (roster, instance) = (&mut roster(), Some("host".to_owned()));
    let join = |roster: &mut Roster, id| {
        let offer = offering(KafkaMember { instance: instance.clone(), ..member(id) }, &["range"]);
        roster.join(&KafkaCaller { instance: instance.clone(), ..caller("", -1) }, offer).unwrap()
    };
    join(roster, "old");
    assign(roster, "old").unwrap();
    let receipt = join(roster, "new");
    assert_eq!((&*receipt.predecessor, receipt.group.unwrap().generation), ("old", 1));
    assert_eq!(assign(roster, "new").unwrap().member.unwrap().assignment, "for old");
    assert_eq!(
        roster.ping(&KafkaCaller { instance: instance.clone(), ..caller("old", 1) }),
        Err(Code::FENCED_INSTANCE_ID)
    );
}

#[tokio::test]
async fn members_vote_among_the_protocols_that_all_have() {
    let roster = &mut roster();
    for (id, protocols) in [("a", &["x", "y", "z"][..]), ("b", &["z", "y", "x"]), ("c", &["w", "y", "x"])] {
        roster.join(&caller("", -1), offering(member(id), protocols)).unwrap();
    }
    let stranger = roster.join(&caller("", -1), offering(member("d"), &["z"]));
    assert_eq!(stranger, Err(Code::INCONSISTENT_GROUP_PROTOCOL));
    roster.join_again(&caller("a", -1)).unwrap();
    assert_eq!(roster.group.protocol, "y");
}

#[tokio::test]
async fn a_group_has_its_limit_and_a_small_one_needs_no_room() {
    let bulky = |id, bytes| offering(KafkaMember { client: "x".repeat(bytes), ..member(id) }, &["range"]);
    let room = Room::new(4 << 20);
    let [first, second] = &mut [(); 2].map(|()| Roster::new(room.clone()));
    first.join(&caller("", -1), bulky("a", 2 << 20)).unwrap();
    assert_eq!(first.join(&caller("", -1), bulky("b", 1 << 20)), Err(Code::GROUP_MAX_SIZE_REACHED));
    assert_eq!(second.join(&caller("", -1), bulky("a", 5 << 19)), Err(Code::GROUP_MAX_SIZE_REACHED));
    let _rest = Vec::from_iter(std::iter::from_fn(|| room.try_take(0).ok()));
    second.join(&caller("", -1), bulky("a", 1000)).unwrap();
}

fn catalog(partitions: usize) -> Catalog {
    let partitions = vec![Placement::default(); partitions];
    let mut catalog = Catalog::default();
    catalog.cluster.revision = partitions.len() as u64;
    let topic = TopicRecord { id: 1, name: "a".to_owned(), partitions, ..TopicRecord::default() };
    catalog.apply([catalog::put_topic(&topic), catalog::put_user(&administrator())]).unwrap();
    catalog
}

/// A client of the consumer protocol.
#[derive(Default)]
struct Consumer {
    id: String,
    epoch: i32,
    owned: Vec<Slot>,
}

impl Consumer {
    fn send(&self, roster: &mut Roster, catalog: &Catalog) -> Outcome<KafkaMember> {
        let beat = KafkaBeat {
            member: Some(member(&self.id)),
            has_owned: true,
            owned: self.owned.clone(),
            ..Default::default()
        };
        Ok(roster.beat(catalog, &caller(&self.id, self.epoch), beat)?.member.unwrap())
    }

    fn beat(&mut self, roster: &mut Roster, catalog: &Catalog) {
        KafkaMember { epoch: self.epoch, assigned: self.owned, .. } = self.send(roster, catalog).unwrap();
    }
}

#[tokio::test]
async fn no_partition_ever_has_two_owners_whatever_answers_are_lost() {
    for seed in 0..300 {
        let (mut rng, roster) = (fastrand::Rng::with_seed(seed), &mut roster());
        let (mut consumers, mut partitions) = (Vec::<Consumer>::new(), 1 + seed as usize % 9);
        for step in 0..80 {
            match rng.u8(..12) {
                _ if consumers.is_empty() => consumers.push(Consumer { id: step.to_string(), ..Consumer::default() }),
                0 => consumers.push(Consumer { id: step.to_string(), ..Consumer::default() }),
                1 => drop(Consumer { epoch: -1, ..consumers.remove(0) }.send(roster, &catalog(partitions))),
                2 => partitions += 1,
                3..6 => drop(consumers[rng.usize(..consumers.len())].send(roster, &catalog(partitions)).unwrap()),
                _ => rng.choice(&mut consumers).unwrap().beat(roster, &catalog(partitions)),
            }
            let mut owned = Vec::from_iter(consumers.iter().flat_map(|consumer| &consumer.owned));
            owned.sort();
            assert!(owned.windows(2).all(|pair| pair[0] != pair[1]), "seed {seed}");
        }
        for _ in 0..4 {
            consumers.iter_mut().for_each(|consumer| consumer.beat(roster, &catalog(partitions)));
        }
        if !consumers.is_empty() {
            let owned = consumers.iter().map(|consumer| consumer.owned.len()).sum();
            assert_eq!((roster.state(), owned), (KafkaState::Stable, partitions), "seed {seed}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_consumer_that_does_not_let_go_is_dismissed_and_cannot_commit() {
    let (roster, catalog) = (&mut roster(), &catalog(2));
    let [mut a, mut b] = ["a", "b"].map(|id| Consumer { id: id.to_owned(), ..Consumer::default() });
    a.beat(roster, catalog);
    b.beat(roster, catalog);
    assert_eq!((a.send(roster, catalog).unwrap().assigned.len(), b.owned.len()), (1, 0));
    let offsets = Vec::from_iter(a.owned.iter().map(|&slot| KafkaOffset { slot: Some(slot), ..Default::default() }));
    assert_eq!(roster.check_commit(&caller("a", a.epoch), &offsets), Ok(()));
    assert_eq!(roster.check_commit(&caller("b", a.epoch), &offsets), Err(Code::STALE_MEMBER_EPOCH));
    pass(roster, REBALANCE_MS).await;
    b.beat(roster, catalog);
    assert_eq!(b.owned.len(), 2);
    assert_eq!(roster.check_commit(&caller("a", a.epoch), &offsets), Err(Code::UNKNOWN_MEMBER_ID));
}

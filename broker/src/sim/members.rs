//! A consumer group whose members come, go and doze off, and the checks on what they are told.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use cauce_proto::{
    Reason, Result,
    v1::{fetch_request::From, *},
};
use parking_lot::Mutex;
use tokio::task::JoinSet;

use super::{
    clients::{Client, PAYMENTS},
    guest::Temper,
    history::Log,
    letters, one_in, pause,
};

const GROUP: &str = "members";

pub struct Members {
    member: Member,
    _running: JoinSet<()>,
}

#[derive(Clone)]
struct Member {
    client: Client,
    /// By partition.
    facts: Arc<Mutex<BTreeMap<u32, Facts>>>,
}

#[derive(Clone, Default)]
struct Facts {
    /// The greatest that any member has been granted.
    epoch: u64,
    /// The greatest offset whose commit was acknowledged, and that any member has come to.
    committed: u64,
    reached: u64,
    /// The offsets of the dead letters that have come again.
    replayed: BTreeSet<u64>,
}

impl Members {
    pub async fn start(client: &Client) -> Self {
        let request = CreateGroupRequest { name: GROUP.to_owned(), topic: PAYMENTS.to_owned(), ..Default::default() };
        ask!(client.world, insist request);
        let member = Member { client: client.clone(), facts: Arc::default() };
        Self { _running: (0..fastrand::u32(1..4)).map(|number| member.clone().live(number)).collect(), member }
    }

    pub async fn finish(self, payments: &[Log]) {
        let (client, world) = (&self.member.client, &self.member.client.world);
        letters::catch_up(world, GROUP).await;
        let letters = letters::check(client, GROUP, "__dlq.members", payments).await;
        let records = (0..)
            .zip(payments)
            .flat_map(|(partition, log)| log.iter().map(move |(&offset, (_, value))| (partition, offset, value)));
        let rejected = records
            .filter(|(.., value)| Temper::of(value) == Temper::Rejected)
            .map(|(partition, offset, _)| (partition, offset));
        assert_eq!(letters, rejected.collect(), "the group's dead letters are not the records that it rejected");

        ask!(world, insist ReplayDeadLettersRequest { group: GROUP.to_owned(), filter: None });
        letters::catch_up(world, GROUP).await;
        assert_eq!(letters::list(world, GROUP).await, []);
        let facts = self.member.facts.lock();
        assert!(
            letters.iter().all(|(partition, offset)| facts[partition].replayed.contains(offset)),
            "a replay was never delivered"
        );
        assert!(
            (0..).zip(payments).all(|(partition, log)| facts[&partition].reached == log.len() as u64),
            "the group skipped records"
        );
    }
}

impl Member {
    async fn live(self, number: u32) {
        for life in 0.. {
            let name = format!("{number}-{}", if one_in(2) { life } else { 0 });
            let request = JoinGroupRequest {
                group: GROUP.to_owned(),
                topic: PAYMENTS.to_owned(),
                name,
                session_ms: Some(2000),
                from: 0,
            };
            let session = ask!(self.client.world, insist request).session;
            let mut released = Vec::new();
            while self.client.stop.is_cancelled() || !one_in(20) {
                match self.beat(session, &mut released).await {
                    Err(error) if error.reason() == Reason::Fenced => break,
                    Err(error) => assert!(error.is_transient(), "{error}"),
                    Ok(()) => {}
                }
                pause(100..500).await;
            }
            if one_in(2) {
                drop(ask!(self.client.world, LeaveGroupRequest { session }));
            }
        }
    }

    async fn beat(&self, session: Option<Session>, released: &mut Vec<u64>) -> Result<()> {
        let (before, request) =
            (self.facts.lock().clone(), HeartbeatRequest { session, released: released.clone(), wants_replays: true });
        let HeartbeatResponse { grants, replays, .. } = ask!(self.client.world, request)?;
        for &Grant { partition, epoch, offset, .. } in &grants {
            let (known, mut facts) = (before.get(&partition).cloned().unwrap_or_default(), self.facts.lock());
            let facts = facts.entry(partition).or_default();
            assert!(epoch >= known.epoch, "partition {partition} had two members at once");
            assert!(offset >= known.committed, "a commit in partition {partition} was lost");
            assert!(offset <= facts.reached, "partition {partition} has a gap before {offset}");
            facts.epoch = facts.epoch.max(epoch);
        }
        *released = grants.iter().filter(|grant| grant.revoked).map(|grant| grant.epoch).collect();
        for grant in grants.into_iter().filter(|grant| !grant.revoked) {
            let replayed =
                replays.iter().filter(|letter| letter.partition == grant.partition).flat_map(|letter| &letter.record);
            match self.read(session, grant, replayed.map(|record| record.offset).collect()).await {
                Err(error) if error.reason() == Reason::Fenced => self.client.world.count("fencings", 1),
                read => read?,
            }
        }
        Ok(())
    }

    /// Reads up to the first record that it rejects.
    async fn read(
        &self,
        session: Option<Session>,
        Grant { partition, epoch, offset, .. }: Grant,
        replayed: Vec<u64>,
    ) -> Result<()> {
        let (world, read) =
            (&self.client.world, self.client.fetch((PAYMENTS, partition), From::Offset(offset), 0).await?);
        if !self.client.stop.is_cancelled() && one_in(15) {
            pause(0..5000).await;
        }
        let rejected = read
            .records
            .iter()
            .find(|record| Temper::of(&record.value) == Temper::Rejected)
            .map(|record| record.offset);
        let next = rejected.map_or(read.next_offset, |offset| offset + 1);
        let was_fenced = self.note(partition, |facts| {
            facts.reached = facts.reached.max(next);
            facts.replayed.extend(&replayed);
            facts.epoch > epoch
        });
        match rejected {
            Some(offset) => {
                _ = ask!(world, RejectRecordRequest { session, partition, epoch, offset, ..Default::default() })?
            }
            None if next == offset && replayed.is_empty() => return Ok(()),
            None => {
                let commits = vec![Commit { partition, epoch, offset: next, expired_unread: 0, replayed }];
                ask!(world, CommitOffsetsRequest { session, commits })?;
            }
        }
        assert!(!was_fenced, "a fenced member has committed in partition {partition}");
        self.note(partition, |facts| facts.committed = facts.committed.max(next));
        Ok(())
    }

    fn note<T>(&self, partition: u32, change: impl FnOnce(&mut Facts) -> T) -> T {
        change(self.facts.lock().entry(partition).or_default())
    }
}

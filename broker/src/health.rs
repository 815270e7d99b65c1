//! How each group is, from what its brokers say about their replicas.

use std::collections::BTreeMap;

use cauce_proto::internal::{Placement, Replica, Report, ReportRequest};
use cauce_replication::{BrokerId, GroupId, ReplicaId, Standing, broker_of};
use futures_util::future::join_all;
use prost::Message;

use crate::{broker::Broker, catalog::Catalog, placement};

pub struct Survey {
    /// Of the brokers that answered, without their replicas.
    pub reports: BTreeMap<BrokerId, Report>,
    replicas: BTreeMap<(GroupId, ReplicaId), Account>,
}

struct Account {
    /// Absent if the replica is not running.
    standing: Option<Standing>,
    applied: u64,
    need: Option<String>,
}

pub struct Health {
    pub leader: Option<BrokerId>,
    /// The brokers whose replicas vote, work and are up to date.
    pub sound: Vec<BrokerId>,
    /// How many of them it takes to commit.
    pub majority: usize,
    /// What is wrong with each of the replicas that it should have. Each reads on from the group's name.
    pub faults: Vec<String>,
}

impl Health {
    /// How many more of its brokers may fail. `None` if it cannot commit now.
    pub fn spare(&self) -> Option<usize> {
        self.sound.len().checked_sub(self.majority)
    }
}

impl Survey {
    pub async fn take(broker: &Broker, catalog: &Catalog) -> Self {
        let ask = |id| async move { Some((id, broker.poll(id, ReportRequest {}).await?)) };
        Self::new(
            join_all(catalog.cluster.brokers.iter().map(|peer| ask(peer.id))).await.into_iter().flatten().collect(),
        )
    }

    fn new(mut reports: BTreeMap<BrokerId, Report>) -> Self {
        let replicas = reports.values_mut().flat_map(|report| std::mem::take(&mut report.replicas)).map(|report| {
            let standing = report.standing.and_then(|bytes| Standing::decode(bytes).ok());
            ((report.group, report.replica), Account { standing, applied: report.applied, need: report.need })
        });
        Self { replicas: replicas.collect(), reports }
    }

    /// Whether the group could elect and commit without its leaving replicas, whoever crashes.
    pub fn has_arrived(&self, placement: &Placement) -> bool {
        let aim = placement::aim(placement);
        let standings =
            placement.replicas.iter().filter_map(|replica| self.account(placement, replica.id)?.standing.as_ref());
        2 * standings.filter(|standing| standing.is_durable && standing.membership.has_reached(&aim)).count()
            > aim.voters.len()
    }

    /// As the most advanced of the replicas that answered has them.
    pub fn voters(&self, placement: &Placement) -> Option<&[ReplicaId]> {
        let running = placement::all(placement).filter_map(|replica| self.account(placement, replica.id));
        let standings = running.filter_map(|account| Some((account.applied, account.standing.as_ref()?)));
        standings.max_by_key(|(applied, _)| *applied).map(|(_, standing)| &standing.membership.voters[..])
    }

    /// Whether the voters that run on other brokers are a majority.
    pub fn can_spare(&self, placement: &Placement, broker: BrokerId) -> bool {
        let runs = |voter| self.account(placement, voter).is_some_and(|account| account.standing.is_some());
        let voters = self.voters(placement).unwrap_or_default();
        2 * voters.iter().filter(|&&voter| broker_of(voter) != broker && runs(voter)).count() > voters.len()
    }

    pub fn health(&self, placement: &Placement) -> Health {
        // A leader that has been deposed may not know it yet.
        let leaders = placement::all(placement).filter_map(|replica| {
            let account = self.account(placement, replica.id)?;
            Some((
                account.applied,
                replica.broker,
                account.standing.as_ref().filter(|standing| !standing.caught_up.is_empty())?,
            ))
        });
        let leader = leaders.max_by_key(|&(applied, _, standing)| (applied, standing.caught_up.len()));
        let standing = leader.map(|(.., standing)| standing);
        let works = |id: &ReplicaId| self.account(placement, *id).is_some_and(|account| account.need.is_none());
        let voters = standing.map_or(&[][..], |standing| &standing.membership.voters);
        let caught_up = standing.map_or(&[][..], |standing| &standing.caught_up);

        let fault = |&Replica { id, broker, .. }: &Replica| {
            let what = match self.account(placement, id) {
                None if !self.reports.contains_key(&broker) => return Some(format!("broker {broker} does not answer")),
                None => "has not been created yet",
                Some(Account { need: Some(need), .. }) => &format!("{need}, and is waiting for a copy"),
                Some(_) if standing.is_none() => return None,
                Some(_) if !caught_up.contains(&id) => "is behind",
                Some(_) if !voters.contains(&id) => "does not vote yet",
                Some(_) => return None,
            };
            Some(format!("its replica on broker {broker} {what}"))
        };
        let leaderless = standing.is_none().then(|| "it has no leader".to_owned());
        Health {
            leader: leader.map(|(_, broker, _)| broker),
            sound: voters.iter().filter(|id| caught_up.contains(id) && works(id)).map(|&id| broker_of(id)).collect(),
            majority: voters.len() / 2 + 1,
            faults: leaderless.into_iter().chain(placement.replicas.iter().filter_map(fault)).collect(),
        }
    }

    fn account(&self, placement: &Placement, replica: ReplicaId) -> Option<&Account> {
        self.replicas.get(&(placement.group, replica))
    }
}

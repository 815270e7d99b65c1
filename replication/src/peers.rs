//! What a host knows about the other brokers, across all its groups.

use std::collections::BTreeMap;

use crate::BrokerId;

/// A broker that has sent nothing for this long is given nothing to lead.
const SILENT_TICKS: u64 = 10;
/// How long a broker must have been heard from before leadership returns to it.
const SETTLED_TICKS: u64 = 40;

#[derive(Default)]
pub(crate) struct Peers {
    now: u64,
    peers: BTreeMap<BrokerId, Peer>,
}

#[derive(Default)]
struct Peer {
    down: bool,
    /// It is shutting down, or its disk has stalled.
    unfit: bool,
    /// The first and last ticks of the latest unbroken run of messages.
    heard: Option<(u64, u64)>,
}

impl Peers {
    pub fn tick(&mut self) -> u64 {
        self.now += 1;
        self.now
    }

    pub fn now(&self) -> u64 {
        self.now
    }

    pub fn hear(&mut self, broker: BrokerId) {
        let since = self.heard_since(broker).unwrap_or(self.now);
        self.peers.entry(broker).or_default().heard = Some((since, self.now));
    }

    pub fn set_down(&mut self, broker: BrokerId, down: bool) {
        let peer = self.peers.entry(broker).or_default();
        (peer.down, peer.heard) = (down, None);
    }

    pub fn set_unfit(&mut self, broker: BrokerId, unfit: bool) {
        self.peers.entry(broker).or_default().unfit = unfit;
    }

    pub fn is_down(&self, broker: BrokerId) -> bool {
        self.peers.get(&broker).is_some_and(|peer| peer.down)
    }

    pub fn is_live(&self, broker: BrokerId) -> bool {
        self.heard_since(broker).is_some() && !self.is_down(broker)
    }

    pub fn can_lead(&self, broker: BrokerId) -> bool {
        self.is_live(broker) && self.peers.get(&broker).is_some_and(|peer| !peer.unfit)
    }

    pub fn is_settled(&self, broker: BrokerId) -> bool {
        self.can_lead(broker) && self.heard_since(broker).is_some_and(|since| self.now - since >= SETTLED_TICKS)
    }

    fn heard_since(&self, broker: BrokerId) -> Option<u64> {
        let (since, last) = self.peers.get(&broker)?.heard?;
        (self.now - last <= SILENT_TICKS).then_some(since)
    }
}

//! Loses, delays, repeats and reorders messages, and cuts links in either direction.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use cauce_proto::{
    Error, Reason, Result,
    internal::{BrokerRecord, Condition, request, response},
};
use cauce_replication::{BrokerId, Message};
use futures_util::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::{World, pause};
use crate::{node::NodeHandle, peer::Network};

/// After this long, real connections give up on a peer that does not answer pings.
const SILENCE_MAX: Duration = Duration::from_secs(5);
const WATCH_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Weather {
    /// Until then, the object store stalls now and again.
    pub is_healed: bool,
    /// From one broker to another.
    pub cuts: BTreeSet<(BrokerId, BrokerId)>,
    /// The chance that a message is lost, and again that it is repeated, and again that it is held up for long.
    pub mishaps: f32,
}

/// One process's end of the network.
pub struct Port {
    world: Arc<World>,
    id: BrokerId,
    links: Mutex<BTreeMap<BrokerId, Link>>,
}

struct Link {
    /// As last reported.
    is_open: Option<bool>,
    heard_at: Instant,
}

impl Port {
    pub fn new(world: Arc<World>, id: BrokerId) -> Self {
        Self { world, id, links: Mutex::default() }
    }

    /// Tells the node of links that come and go. A dead process is noticed at once, and silence only in time.
    pub async fn watch(&self, node: &NodeHandle) {
        loop {
            let mut news = Vec::new();
            for (&peer, link) in self.links.lock().iter_mut() {
                let answers = self.world.answers(self.id, peer);
                if answers == Some(true) {
                    link.heard_at = Instant::now();
                }
                let is_open = answers
                    .is_some_and(|now| now || (link.is_open == Some(true) && link.heard_at.elapsed() < SILENCE_MAX));
                news.extend((link.is_open.replace(is_open) != Some(is_open)).then_some((peer, is_open)));
            }
            for (peer, is_open) in news {
                node.report_link(peer, is_open).await;
            }
            sleep(WATCH_INTERVAL).await;
        }
    }
}

impl Network for Port {
    fn set_peers(&self, brokers: &[BrokerRecord], _: Option<&NodeHandle>) {
        let mut links = self.links.lock();
        links.retain(|&id, _| brokers.iter().any(|broker| broker.id == id));
        for broker in brokers.iter().filter(|broker| broker.id != self.id) {
            links.entry(broker.id).or_insert(Link { is_open: None, heard_at: Instant::now() });
        }
    }

    fn is_open(&self, peer: BrokerId) -> bool {
        self.links.lock().get(&peer).is_some_and(|link| link.is_open == Some(true))
    }

    fn send(&self, messages: Vec<(BrokerId, Message)>, condition: Condition) {
        let mut frames = BTreeMap::<_, Vec<_>>::new();
        for (to, message) in messages.into_iter().filter(|&(to, _)| self.is_open(to) && !self.world.is_cut(self.id, to))
        {
            frames.entry((to, message.is_append())).or_default().push(message);
        }
        for ((to, _), messages) in frames {
            self.world.trace((self.id, to, messages.len()));
            let copies = usize::from(!self.world.has_mishap()) + usize::from(self.world.has_mishap());
            for messages in std::iter::repeat_n(messages, copies) {
                let (world, from) = (self.world.clone(), self.id);
                tokio::spawn(async move {
                    travel(&world).await;
                    if let Some(broker) = world.machine(to).and_then(|machine| machine.broker()) {
                        broker.node.deliver(from, messages, condition).await;
                    }
                });
            }
        }
    }

    fn call(&self, peer: BrokerId, request: request::Kind) -> BoxFuture<'static, Result<response::Kind>> {
        let (world, from, is_known) = (self.world.clone(), self.id, self.links.lock().contains_key(&peer));
        async move {
            travel(&world).await;
            let machine = world.machine(peer).filter(|_| is_known && world.answers(from, peer).is_some());
            let machine = machine.ok_or(Error::unavailable("connection refused"))?;
            let exchange = async {
                arrive(&world, from, peer).await?;
                let response = machine.execute(|broker| async move { broker.serve(request).await }).await;
                world.count_response(&response);
                arrive(&world, peer, from).await.and(response)
            };
            tokio::select! {
                response = exchange => response,
                () = silence(&world, from, peer) => Err(broken()),
            }
        }
        .boxed()
    }
}

pub fn broken() -> Error {
    Error::new(Reason::OutcomeUnknown, "the connection broke")
}

async fn travel(world: &World) {
    pause(if world.has_mishap() { 0..1500 } else { 0..3 }).await;
}

/// A call's bytes are sent again until they arrive, or its connection breaks.
async fn arrive(world: &World, from: BrokerId, to: BrokerId) -> Result<()> {
    while world.is_cut(from, to) {
        sleep(WATCH_INTERVAL).await;
    }
    travel(world).await;
    if world.has_mishap() { Err(broken()) } else { Ok(()) }
}

async fn silence(world: &World, from: BrokerId, peer: BrokerId) {
    let mut heard_at = Instant::now();
    while heard_at.elapsed() < SILENCE_MAX {
        sleep(SILENCE_MAX / 5).await;
        if world.answers(from, peer) == Some(true) {
            heard_at = Instant::now();
        }
    }
}

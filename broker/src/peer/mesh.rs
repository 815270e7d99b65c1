//! The real network. Each peer gets three connections, so that none of these waits behind another: Raft's appends, Raft's
//! other messages, and calls.

use std::{collections::BTreeMap, mem, sync::Arc};

use cauce_proto::{
    Error, Result,
    internal::{BrokerRecord, Condition, Request, peer_client::PeerClient, request, response},
};
use cauce_record::limits::MODULE_MESSAGE_BYTES_MAX;
use cauce_replication::{APPEND_BYTES_MAX, BrokerId, Message};
use futures_util::{FutureExt, future::BoxFuture};
use parking_lot::RwLock;
use prost::Message as _;
use tokio::task::JoinSet;
use tonic::transport::Channel;

use super::{Network, dialer::Dialer, lane::Lane};
use crate::{node::NodeHandle, pki::Keyring};

/// What the lane for heartbeats, votes and acknowledgements may hold.
const CONTROL_BYTES_MAX: usize = 4 << 20;

pub struct Mesh {
    id: BrokerId,
    keyring: Arc<Keyring>,
    /// For all peers together. Each gets its share as of when it is added.
    append_bytes_max: usize,
    peers: RwLock<BTreeMap<BrokerId, Peer>>,
}

struct Peer {
    dialer: Arc<Dialer>,
    control: Arc<Lane>,
    appends: Arc<Lane>,
    /// They keep the lanes connected. Empty until there is a node to report to.
    keepers: JoinSet<()>,
}

impl Mesh {
    pub fn new(id: BrokerId, keyring: Arc<Keyring>, append_bytes_max: usize) -> Self {
        Self { id, keyring, append_bytes_max, peers: RwLock::default() }
    }

    fn add(&self, broker: &BrokerRecord, peers: usize) -> Peer {
        let dialer = Arc::new(Dialer::new(broker, self.keyring.clone()));
        let lane = |bytes_max| Arc::new(Lane::new(self.id, dialer.clone(), bytes_max));
        Peer {
            control: lane(CONTROL_BYTES_MAX),
            appends: lane(self.append_bytes_max / peers),
            dialer,
            keepers: JoinSet::new(),
        }
    }
}

impl Network for Mesh {
    fn set_peers(&self, brokers: &[BrokerRecord], node: Option<&NodeHandle>) {
        let others: Vec<_> = brokers.iter().filter(|broker| broker.id != self.id).collect();
        let mut peers = self.peers.write();
        let mut known = mem::take(&mut *peers);
        for broker in &others {
            let kept = known.remove(&broker.id).filter(|peer| peer.dialer.address == broker.peer_address);
            peers.insert(broker.id, kept.unwrap_or_else(|| self.add(broker, others.len())));
        }
        for (&id, peer) in peers.iter_mut().filter(|(_, peer)| node.is_some() && peer.keepers.is_empty()) {
            peer.keepers.spawn(peer.control.clone().maintain(id, node.cloned()));
            peer.keepers.spawn(peer.appends.clone().maintain(id, None));
        }
    }

    fn is_open(&self, peer: BrokerId) -> bool {
        self.peers.read().get(&peer).is_some_and(|peer| peer.control.is_open())
    }

    fn send(&self, messages: Vec<(BrokerId, Message)>, condition: Condition) {
        let peers = self.peers.read();
        let enqueue = |(to, is_append), (messages, bytes): (Vec<Message>, usize)| {
            if let Some(peer) = peers.get(&to).filter(|_| !messages.is_empty()) {
                if is_append { &peer.appends } else { &peer.control }.enqueue(messages, bytes, condition);
            }
        };
        let mut bundles = BTreeMap::<_, (Vec<Message>, usize)>::new();
        for (to, message) in messages {
            let lane = (to, message.is_append());
            let bundle = bundles.entry(lane).or_default();
            bundle.1 += size_of::<Message>() + message.encoded_len();
            bundle.0.push(message);
            if bundle.1 >= APPEND_BYTES_MAX {
                enqueue(lane, mem::take(bundle));
            }
        }
        bundles.into_iter().for_each(|(lane, bundle)| enqueue(lane, bundle));
    }

    fn call(&self, peer: BrokerId, request: request::Kind) -> BoxFuture<'static, Result<response::Kind>> {
        let line = self.peers.read().get(&peer).map(|peer| peer.dialer.line());
        async move {
            let line = line.ok_or_else(|| Error::unavailable(format_args!("broker {peer} is unknown here")))?;
            let response = client(line.map_err(Error::unavailable)?.calls)
                .call(Request { kind: Some(request) })
                .await?
                .into_inner();
            response.kind.ok_or_else(|| Error::internal("a peer's answer is unknown to this release"))
        }
        .boxed()
    }
}

pub fn client(channel: Channel) -> PeerClient<Channel> {
    PeerClient::new(channel).max_decoding_message_size(MODULE_MESSAGE_BYTES_MAX)
}

//! Talking to the other brokers.

mod calls;
mod dialer;
mod entries;
mod lane;
mod mesh;
mod service;
mod wire;

use cauce_proto::{
    Result,
    internal::{BrokerRecord, Condition, request, response},
};
use cauce_replication::{BrokerId, Message};
use futures_util::future::BoxFuture;

pub use calls::{Question, ask, newest_cluster};
pub use entries::{from_wire, to_wire};
pub use mesh::Mesh;
pub use service::serve;
pub use wire::PROTOCOL;

use crate::node::NodeHandle;

/// The seam between a broker and its peers.
pub trait Network: Send + Sync {
    /// Replaces the brokers that can be reached. Given a node, it also keeps links to them, and reports those to it.
    fn set_peers(&self, brokers: &[BrokerRecord], node: Option<&NodeHandle>);
    /// Whether the link is up.
    fn is_open(&self, peer: BrokerId) -> bool;
    /// Never waits. The messages may be lost, delayed or repeated.
    fn send(&self, messages: Vec<(BrokerId, Message)>, condition: Condition);
    /// The request arrives once at most. It fails in the end if the peer does not answer pings.
    fn call(&self, peer: BrokerId, request: request::Kind) -> BoxFuture<'static, Result<response::Kind>>;
}

//! The way back in, for someone who can read a broker's keys: the peer listener takes those.

use std::net::{Ipv4Addr, Ipv6Addr};

use anyhow::{Context, Result, bail};
use cauce_proto::{
    internal::{Actor, BrokerRecord, Command, actor::Credential, command::Kind},
    v1::{Access, GetAccessRequest},
};

use crate::{
    Config,
    clock::{Clock, SystemClock},
    peer::{self, Mesh, Network},
    pki::Keyring,
    security::deed,
};

/// Gives a user every right and a certificate, and returns that with the brokers' addresses. A majority of them must be
/// running. It blocks, briefly.
pub async fn recover_access(config: &Config, request: GetAccessRequest, reason: &str) -> Result<(Access, Vec<String>)> {
    // No broker has the id 0, so this one is dialled like the others.
    let network = Mesh::new(0, Keyring::open(config, SystemClock.now())?.into(), 0);
    let (mut own, mut brokers) = (config.listen.peer, config.seed_records());
    if own.ip().is_unspecified() {
        own.set_ip(if own.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
    }
    brokers.push(BrokerRecord { id: config.id, peer_address: own.to_string(), ..BrokerRecord::default() });
    network.set_peers(&brokers, None);
    let cluster = peer::newest_cluster(&network, brokers.iter().map(|broker| broker.id).collect()).await;
    let brokers = cluster.context("no broker answers: start them, and run this on the machine of one")?.brokers;
    network.set_peers(&brokers, None);

    let actor = Actor { credential: Some(Credential::Broker(config.id)), ..Actor::default() };
    let deed = Some(deed(&actor, "recover_access", String::new(), reason));
    let (command, mut obstacles) = (Command { kind: Some(Kind::RecoverAccess(request)), deed }, String::new());
    for broker in &brokers {
        match peer::ask(&network, broker.id, command.clone()).await {
            Ok(done) => {
                return Ok((
                    done.access.unwrap_or_default(),
                    brokers.iter().map(|broker| broker.grpc_address.clone()).collect(),
                ));
            }
            Err(error) if error.is_transient() => obstacles += &format!(" Broker {}: {error}.", broker.id),
            Err(error) => return Err(error.into()),
        }
    }
    bail!("no broker leads the metadata: check that a majority is up, and try again.{obstacles}")
}

//! Picks the ports of a development cluster.

use std::{
    net::{Ipv4Addr, SocketAddr, TcpListener},
    ops::Range,
};

use anyhow::{Context, Result};
use cauce_broker::bootstrap::Addresses;

/// Below those that the kernel gives to outgoing connections, one of which could take a dead broker's port.
const PORTS: Range<u16> = 10_000..32_000;
/// Each broker gets a run of this many, which leaves room for more listeners.
const PORTS_PER_BROKER: u16 = 4;
const TRIES_MAX: usize = 100;

pub fn free_addresses(brokers: u32) -> Result<Vec<Addresses>> {
    let (count, address) = (brokers as u16 * PORTS_PER_BROKER, |port| SocketAddr::from((Ipv4Addr::LOCALHOST, port)));
    let mut candidates =
        (0..TRIES_MAX).map(|_| fastrand::u16(PORTS.start..PORTS.end - count)).map(|first| first..first + count);
    let free = candidates.find(|ports| ports.clone().all(|port| TcpListener::bind(address(port)).is_ok()));
    let firsts =
        free.context("there is no run of free ports on the loopback address")?.step_by(PORTS_PER_BROKER.into());
    Ok(firsts.map(|port| Addresses { grpc: address(port), peer: address(port + 1) }).collect())
}

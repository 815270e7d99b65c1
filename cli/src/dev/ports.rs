//! Picks the ports of a development cluster.

use std::{
    env, fs,
    net::{Ipv4Addr, SocketAddr, TcpListener},
    ops::Range,
    os::unix::fs::symlink,
    path::{self, Path},
};

use anyhow::{Result, ensure};
use cauce_broker::bootstrap::Addresses;

/// Below those that the kernel gives to outgoing connections, one of which could take a dead broker's port.
const PORTS: Range<u16> = 10_000..32_000;
/// Each broker gets a run of this many, which leaves room for more listeners.
const PORTS_PER_BROKER: u16 = 5;

/// The ports stay taken for as long as the folder `owner` exists, so that another cluster cannot have them while this one's
/// brokers are down or have yet to start.
pub fn free_addresses(brokers: u32, owner: &Path) -> Result<Vec<Addresses>> {
    let claims = env::temp_dir().join(format!("cauce-ports-{}", rustix::process::getuid().as_raw()));
    let firsts = claim(brokers as usize, &path::absolute(owner)?, &claims, PORTS)?;
    firsts.into_iter().map(|first| Addresses::following(address(first).into())).collect()
}

/// Returns the first port of each run. A claim is a link to its owner.
fn claim(runs: usize, owner: &Path, claims: &Path, ports: Range<u16>) -> Result<Vec<u16>> {
    // Without that folder, ports that are free now must do.
    let has_claims = fs::create_dir_all(claims).is_ok();
    let take = |&first: &u16| {
        let link = claims.join(first.to_string());
        if link.is_symlink() && !link.exists() {
            let _taken_meanwhile = fs::remove_file(&link);
        }
        let is_ours = !has_claims || symlink(owner, &link).is_ok() || !link.is_symlink();
        is_ours && (first..first + PORTS_PER_BROKER).all(|port| TcpListener::bind(address(port)).is_ok())
    };
    let mut firsts = Vec::from_iter(ports.step_by(PORTS_PER_BROKER.into()));
    let start = fastrand::usize(..firsts.len());
    firsts.rotate_left(start);
    let taken = Vec::from_iter(firsts.into_iter().filter(take).take(runs));
    ensure!(taken.len() == runs, "there are too few free ports on the loopback address");
    Ok(taken)
}

fn address(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ports_that_nothing_listens_on_are_taken_until_their_cluster_is_deleted() {
        let [first, second, claims] = [(); 3].map(|()| tempfile::tempdir().unwrap());
        let take = |owner: &Path| claim(2, owner, claims.path(), 32_000..32_010);
        take(first.path()).unwrap();
        assert!(take(second.path()).is_err());
        drop(first);
        take(second.path()).unwrap();
    }
}

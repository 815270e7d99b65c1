//! Stands between a cluster's brokers, so that a test can cut the links of one.

use std::{
    fs,
    net::{Ipv4Addr, SocketAddr},
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
    sync::watch,
    task::JoinSet,
};

use crate::cluster::Cluster;

/// Whose bytes are held back, as a dead cable would.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cut {
    /// All that this broker sends to its peers, or is sent by them.
    Both(u32),
    /// What is on the connections that its peers make to it. It still reaches them.
    Inward(u32),
}

pub struct Switchboard {
    /// With the process of the broker that it names.
    cut: watch::Sender<Option<(Cut, i32)>>,
    _relays: JoinSet<()>,
}

impl Switchboard {
    /// Restarts the cluster with each broker's peer listener behind a relay.
    pub async fn install(cluster: &mut Cluster) -> Self {
        cluster.run("dev down --dir dev");
        let (cut, mut relays) = (watch::Sender::new(None), JoinSet::new());
        for broker in 1..=3 {
            relays.spawn(relay(take_peer_port(cluster, broker).await, broker, cut.subscribe()));
        }
        cluster.up();
        Self { cut, _relays: relays }
    }

    pub fn set(&self, cluster: &Cluster, cut: Option<Cut>) {
        self.cut.send_replace(cut.map(|cut @ (Cut::Both(broker) | Cut::Inward(broker))| (cut, cluster.pid(broker))));
    }
}

/// Listens where the peers of a broker that is down will call it. Also returns where that will listen instead.
pub async fn take_peer_port(cluster: &Cluster, broker: u32) -> (TcpListener, SocketAddr) {
    let [mut public, mut private] = [SocketAddr::from((Ipv4Addr::LOCALHOST, 0)); 2];
    // A development broker has spare ports after its own.
    cluster.configure(broker, |config| {
        public = config.listen.peer;
        config.listen.peer.set_port(public.port() + 3);
        private = config.listen.peer;
    });
    (TcpListener::bind(public).await.unwrap(), private)
}

async fn relay((listener, private): (TcpListener, SocketAddr), broker: u32, cut: watch::Receiver<Option<(Cut, i32)>>) {
    let mut connections = JoinSet::new();
    while let Ok((mut caller, from)) = listener.accept().await {
        let Ok(mut callee) = TcpStream::connect(private).await else { continue };
        let (cut, socket) = (cut.clone(), socket_at(from));
        let is_cut = move |&(cut, pid): &(Cut, i32)| {
            cut == Cut::Inward(broker)
                || cut == Cut::Both(broker)
                || (matches!(cut, Cut::Both(_)) && owns(pid, &socket))
        };
        connections.spawn(async move {
            let _either_may_be_closed = (caller.set_nodelay(true), callee.set_nodelay(true));
            let ((from_caller, to_caller), (from_callee, to_callee)) = (caller.split(), callee.split());
            tokio::select! {
                _ = pump(from_caller, to_callee, cut.clone(), &is_cut) => {}
                _ = pump(from_callee, to_caller, cut, &is_cut) => {}
            }
        });
        while connections.try_join_next().is_some() {}
    }
}

async fn pump(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    mut cut: watch::Receiver<Option<(Cut, i32)>>,
    is_cut: impl Fn(&(Cut, i32)) -> bool,
) -> Option<()> {
    let mut buffer = vec![0; 64 << 10];
    cut.mark_changed();
    loop {
        let count = from.read(&mut buffer).await.ok().filter(|&count| count > 0)?;
        if cut.has_changed().ok()? {
            cut.wait_for(|cut| !cut.as_ref().is_some_and(&is_cut)).await.ok()?;
        }
        to.write_all(&buffer[..count]).await.ok()?;
    }
}

/// The name under which a process has the socket that connected from `address`.
fn socket_at(address: SocketAddr) -> String {
    let (table, port) = (fs::read_to_string("/proc/net/tcp").unwrap(), format!(":{:04X}", address.port()));
    let rows = table.lines().map(|row| row.split_whitespace().collect::<Vec<_>>());
    rows.filter(|row| row[1].ends_with(&port) && row[9] != "0")
        .map(|row| format!("socket:[{}]", row[9]))
        .next()
        .unwrap_or_default()
}

fn owns(pid: i32, socket: &str) -> bool {
    let mut files = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    files.any(|file| fs::read_link(file.path()).is_ok_and(|name| name.as_os_str() == socket))
}

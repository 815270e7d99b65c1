//! Kills, freezes and cut links, one after another and under load, with every client's history checked afterwards.

use rustix::process::Signal;

use crate::{
    cluster::{Cluster, eventually},
    history::History,
    payments::Payments,
    switchboard::{Cut, Switchboard},
};

#[derive(Clone, Copy)]
enum Fault {
    Kill,
    Freeze,
    Cut(fn(u32) -> Cut),
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn clients_see_one_log_and_functions_count_once_through_every_kind_of_fault() {
    let mut cluster = Cluster::start();
    let switchboard = Switchboard::install(&mut cluster).await;
    let (history, payments) = (History::record(&cluster), Payments::start(&cluster).await);
    for fault in [Fault::Cut(Cut::Both), Fault::Kill, Fault::Cut(Cut::Inward), Fault::Freeze, Fault::Cut(Cut::Both)] {
        let leader = cluster.partitions("history", "leader")[0] as u32;
        match fault {
            Fault::Kill => cluster.kill(&[leader]),
            Fault::Freeze => cluster.signal(leader, Signal::STOP),
            Fault::Cut(cut) => switchboard.set(&cluster, Some(cut(leader))),
        }
        let ends = |topic| cluster.partitions(topic, "end");
        eventually("another broker leads", || cluster.partitions("history", "leader") != [u64::from(leader)]);
        for (topic, more) in [("history", 15), ("payments", 100)] {
            let before = ends(topic);
            eventually("every partition takes records", || {
                ends(topic).iter().zip(&before).all(|(now, before)| *now > before + more)
            });
        }
        match fault {
            Fault::Kill => {}
            Fault::Freeze => cluster.signal(leader, Signal::CONT),
            Fault::Cut(_) => switchboard.set(&cluster, None),
        }
        cluster.up();
    }
    history.check(&cluster).await;
    payments.check(&cluster).await;
}

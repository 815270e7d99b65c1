//! What a peer sends: a run of Raft messages, and a snapshot's header. None of it may cause a panic.
#![no_main]

use cauce_replication::{Action, Host, Membership, Message, Remains, Snapshot};
use cauce_storage::LogState;
use prost::Message as _;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut host = Host::new(0);
    match Snapshot::parse(bytes) {
        Some(snapshot) => {
            let mut log = LogState::default();
            snapshot.complete(&mut log, 1, Remains::default());
            host.install(1, log);
        }
        None => host.create(1, 1, Membership::new(vec![1, 2, 3]), 1 << 20),
    }
    let mut rest = bytes;
    loop {
        host.tick();
        while let Some(action) = host.poll_action() {
            match action {
                Action::Write(_) => host.handle_written(),
                Action::Read(read) => host.handle_read(read, Vec::new()),
                _ => {}
            }
        }
        let Ok(message) = Message::decode_length_delimited(&mut rest) else { return };
        for sender in [2, 3] {
            let _refused = host.handle_message(sender, message.clone());
        }
    }
});

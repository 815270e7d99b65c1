//! One object of a chain: JSON Lines that an auditor can read without Cauce. A header comes first, and then each record as
//! `cauce consume --json` or `cauce audit list --json` prints it.

use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::Bytes;
use cauce_proto::v1::{AuditEntry, Record};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// A link takes no more records once it is this large.
pub const BYTES: usize = 1 << 20;
/// That and the largest record, with every byte escaped.
pub const BYTES_MAX: u64 = 16 << 20;
const FORMAT: &str = "cauce-evidence-1";

#[derive(Deserialize, Serialize)]
pub struct Header {
    format: String,
    /// The object's own, so that it cannot pass for another.
    name: String,
    /// The SHA-256 of the link before, in hex. Empty in the first.
    pub previous: String,
    /// The offset or sequence that the next link begins with.
    pub next: u64,
    pub records: u64,
}

pub struct Builder {
    pub header: Header,
    lines: String,
}

impl Header {
    pub fn of(link: &[u8]) -> Option<Self> {
        serde_json::from_slice(link.split(|&byte| byte == b'\n').next()?).ok()
    }
}

impl Builder {
    pub fn new(name: String, previous: &[u8], next: u64) -> Self {
        let header = Header { format: FORMAT.to_owned(), name, previous: hex::encode(previous), next, records: 0 };
        Self { header, lines: String::new() }
    }

    /// Whether a record at this position belongs in a link that ends at `end`, or sooner if it is full.
    pub fn takes(&self, position: u64, end: u64) -> bool {
        position < end && self.lines.len() < BYTES
    }

    pub fn push_letter(&mut self, Record { key, value, headers, timestamp, offset, .. }: Record) {
        let headers = Vec::from_iter(headers.into_iter().map(|header| (header.name, blob(header.value))));
        let (key, value) = (blob(key), blob(value));
        self.push(
            offset,
            json!({"offset": offset, "timestamp": timestamp, "key": key, "value": value, "headers": headers}),
        );
    }

    pub fn push_entry(&mut self, entry: AuditEntry) {
        let AuditEntry { sequence, time, user, credential, address, action, detail, reason, refusals, hash } = entry;
        let line = json!({
            "sequence": sequence, "time": time, "user": user, "credential": credential, "address": address, "action": action,
            "detail": detail, "reason": reason, "refusals": refusals, "hash": hex::encode(hash),
        });
        self.push(sequence, line);
    }

    pub fn finish(&self) -> Bytes {
        format!("{}\n{}", json!(self.header), self.lines).into()
    }

    fn push(&mut self, position: u64, line: Value) {
        self.lines += &format!("{line}\n");
        (self.header.next, self.header.records) = (position + 1, self.header.records + 1);
    }
}

fn blob(bytes: Option<Bytes>) -> Value {
    let spell =
        |bytes: Bytes| str::from_utf8(&bytes).map_or_else(|_| json!({"base64": STANDARD.encode(&bytes)}), Value::from);
    bytes.map_or(Value::Null, spell)
}

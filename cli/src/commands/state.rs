//! `cauce state`

use std::pin::pin;

use anyhow::{Result, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::Bytes;
use cauce_client::{
    Client,
    v1::{GetStateRequest, ScanStateRequest, StateItem, state_item::Kind},
};
use futures_util::{Stream, TryStreamExt};
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    output::{Output, inert},
    record_json::{Blob, readable},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print one key's value, timers and map entries as JSON
    Get {
        function: String,
        /// Leave it out for the state of the records that have no key
        key: Option<String>,
        #[command(flatten)]
        place: Place,
    },
    /// Print the state of many keys, one on each line, by partition and key
    Scan {
        function: String,
        /// Only the keys that begin so
        #[arg(long, default_value = "")]
        prefix: String,
        /// At most this many keys
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
        limit: Option<u64>,
        #[command(flatten)]
        place: Place,
    },
}

#[derive(clap::Args)]
pub struct Place {
    /// Look in this partition [default: the key's own, or all]
    #[arg(long, value_name = "N")]
    partition: Option<u32>,
    /// The key or prefix is given in Base64
    #[arg(long)]
    base64: bool,
}

/// All that one key has.
#[derive(Serialize)]
pub struct KeyState {
    partition: u32,
    key: Option<Blob>,
    value: Value,
    version: Option<u32>,
    timers: Vec<Value>,
    entries: Vec<Value>,
}

pub async fn run(command: Command, client: &Client, out: Output) -> Result<()> {
    match command {
        Command::Get { function, key, place } => {
            let (key, partition) = (key.map(|key| place.bytes(key)).transpose()?, place.partition);
            let request =
                GetStateRequest { function: function.clone(), key: key.clone(), partition, ..Default::default() };
            let count = show(client.get_state(request), u64::MAX, out).await?;
            ensure!(
                count > 0,
                "function {function} has no state for the key {}: see `cauce state scan {function}`",
                readable(key.as_deref())
            );
            Ok(())
        }
        Command::Scan { function, prefix, limit, place } => {
            let request = ScanStateRequest {
                function,
                prefix: place.bytes(prefix)?,
                partition: place.partition,
                ..Default::default()
            };
            show(client.scan_state(request), limit.unwrap_or(u64::MAX), out).await.map(drop)
        }
    }
}

/// Returns how many keys there were.
async fn show(items: impl Stream<Item = cauce_client::Result<StateItem>>, limit: u64, out: Output) -> Result<u64> {
    let (mut items, mut open, mut count) = (pin!(items), None, 0);
    while count < limit {
        let item = items.try_next().await?;
        let is_last = item.is_none();
        if let Some(key) = if let Some(item) = item { KeyState::add(&mut open, item) } else { open.take() } {
            out.show(&key, inert(&serde_json::to_string(&key)?))?;
            count += 1;
        }
        if is_last {
            break;
        }
    }
    Ok(count)
}

impl Place {
    fn bytes(&self, text: String) -> Result<Bytes> {
        Ok(if self.base64 { STANDARD.decode(text)?.into() } else { text.into() })
    }
}

impl KeyState {
    pub fn gather(items: Vec<StateItem>) -> Vec<Self> {
        let mut open = None;
        let mut keys = Vec::from_iter(items.into_iter().filter_map(|item| Self::add(&mut open, item)));
        keys.extend(open);
        keys
    }

    /// Returns the key that was `open`, if the item is the first of another.
    fn add(open: &mut Option<Self>, StateItem { partition, key, kind }: StateItem) -> Option<Self> {
        let done =
            open.take_if(|open| (open.partition, open.key.as_ref().map(|key| &key.0)) != (partition, key.as_ref()));
        let (key, (value, version, timers, entries)) = (key.map(Blob), Default::default());
        let state = open.get_or_insert(Self { partition, key, value, version, timers, entries });
        let parse = |json: String| serde_json::from_str(&json).unwrap_or(Value::String(json));
        match kind {
            Some(Kind::Value(value)) => (state.value, state.version) = (parse(value.json), Some(value.version)),
            Some(Kind::Timer(timer)) => {
                state.timers.push(json!({"name": timer.name, "clock": if timer.is_wall { "wall" } else { "event" }, "due": timer.due}));
            }
            Some(Kind::Entry(entry)) => {
                let name = parse(entry.name_json);
                let (map, key) = name.as_array().and_then(|parts| parts.split_first()).unzip();
                state.entries.push(json!({"map": map, "key": key, "value": parse(entry.json)}));
            }
            None => {}
        }
        done
    }
}

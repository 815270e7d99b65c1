//! Lets a backtest's guest read Avro and Protobuf. Its outputs stay as it emits them, since they go to no topic.

use std::collections::BTreeMap;

use anyhow::Result;
use cauce_broker::Registry;
use cauce_client::{Client, Record};
use cauce_schema::{Schema, split_prefix};

use crate::values;

/// By id.
pub struct InputSchemas(BTreeMap<u32, Schema>);

impl InputSchemas {
    pub async fn load(client: &Client, topics: impl Iterator<Item = &str>) -> Result<Self> {
        let mut schemas = BTreeMap::new();
        for topic in topics {
            for version in
                client.list_subjects(Some(topic)).await?.subjects.iter().flat_map(|subject| &subject.versions)
            {
                schemas.insert(version.id, values::load(client, version.id).await?);
            }
        }
        Ok(Self(schemas))
    }
}

impl Registry for InputSchemas {
    fn to_json(&self, value: &[u8]) -> Result<String, String> {
        let (id, body) = split_prefix(value).ok_or("it names no schema")?;
        self.0.get(&id).ok_or(format!("its topic has no schema {id}"))?.to_json(body).map_err(|flaw| flaw.to_string())
    }

    fn conform(&self, _: u32, _: &mut Record) -> Result<(), String> {
        Ok(())
    }
}

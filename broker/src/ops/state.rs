//! Looking at functions' state.

use std::ops::Range;

use bytes::Bytes;
use cauce_proto::{
    Error, Reason, Result,
    internal::{BrowseRequest, Browsed, FunctionRecord, StateRange, browse_request::What},
    v1::{GetStateRequest, ScanStateRequest, StateItem, StatePage},
};
use cauce_record::partitioner::partition_for_key;

use crate::{
    broker::Broker,
    ledger::{Keys, PAGE_BYTES, Reader},
    pools::blocking,
    route::Call,
    store::View,
    task,
};

impl Broker {
    pub async fn get_state(
        &self,
        GetStateRequest { function, key, partition, page_token }: GetStateRequest,
    ) -> Result<StatePage> {
        let function = self.catalog_confirmed().await?.function(&function)?.clone();
        let partition =
            partition.or(key.as_ref().map(|key| partition_for_key(key, function.tasks.len() as u32))).unwrap_or(0);
        self.state_page(
            &function,
            partition..partition.saturating_add(1),
            task::range_of_key(key.as_deref()),
            page_token,
        )
        .await
    }

    pub async fn scan_state(
        &self,
        ScanStateRequest { function, prefix, partition, page_token }: ScanStateRequest,
    ) -> Result<StatePage> {
        let function = self.catalog_confirmed().await?.function(&function)?.clone();
        let partitions =
            partition.map_or(0..function.tasks.len() as u32, |partition| partition..partition.saturating_add(1));
        self.state_page(&function, partitions, task::range_of_prefix(&prefix), page_token).await
    }

    pub async fn browse_here(&self, BrowseRequest { group, what }: BrowseRequest) -> Result<Browsed> {
        let replica = self.directory().sound_replica(group)?;
        let store = replica.store.clone().ok_or(Error::invalid("that group is not a Store"))?;
        let what = what.ok_or(Error::invalid("the question is unknown to this broker's release"))?;
        self.node.confirm(group).await?;
        let _room = self.fetch_room.take(4 * PAGE_BYTES).await?;
        let page = blocking(move || task::browse(&Reader::new(Keys(None), View::of(store)), what)).await?;
        // Only afterwards, or a Store that was deleted meanwhile would pass for one with nothing in it.
        replica.progress().map(|_| page)
    }

    pub(super) async fn browse(&self, function: &FunctionRecord, partition: u32, what: What) -> Result<Browsed> {
        let request = BrowseRequest { group: function.tasks[partition as usize].group, what: Some(what) };
        self.route(request.group, Call::Read, |target| self.ask(target, request.clone())).await
    }

    /// A token is a partition, and a name in it.
    async fn state_page(
        &self,
        function: &FunctionRecord,
        partitions: Range<u32>,
        names: StateRange,
        token: Bytes,
    ) -> Result<StatePage> {
        if partitions.start as usize >= function.tasks.len() {
            let (name, last) = (&function.name, function.tasks.len() - 1);
            let message = format!("function {name} has no partition {}: choose one from 0 to {last}", partitions.start);
            return Err(Error::new(Reason::NotFound, message));
        }
        let (first, mut from) = match token.first_chunk().copied().map(u32::from_be_bytes) {
            None if token.is_empty() => (partitions.start, Bytes::new()),
            Some(partition) if partitions.contains(&partition) => (partition, token.slice(size_of::<u32>()..)),
            _ => return Err(Error::invalid("the page token is not one that was given: begin again with none")),
        };
        for partition in first..partitions.end {
            let range =
                StateRange { start: std::mem::take(&mut from).max(names.start.clone()), end: names.end.clone() };
            let Browsed { items, next, .. } = self.browse(function, partition, What::State(range)).await?;
            if !items.is_empty() {
                let (at, name) = next.map_or((partition + 1, Bytes::new()), |name| (partition, name));
                return Ok(StatePage {
                    items: items.into_iter().map(|item| StateItem { partition, ..item }).collect(),
                    next_page_token: if at < partitions.end {
                        [&at.to_be_bytes(), &name[..]].concat().into()
                    } else {
                        Bytes::new()
                    },
                });
            }
        }
        Ok(StatePage::default())
    }
}

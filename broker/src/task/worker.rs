//! The part of a task's loop that blocks: run the guest on what has been read, and batch its outputs.

use std::{collections::BTreeMap, mem, sync::Arc};

use bytes::Bytes;
use cauce_proto::{Error, Result, internal::FunctionRecord};
use cauce_record::{
    Batch, BatchBuilder, Compression, Record, limits::RECORD_BYTES_MAX, partitioner::partition_for_key,
};
use cauce_runtime::{RunError, StateView};

use super::{
    input::Backlog,
    ledger::{Destination, Step, read_state},
};
use crate::{guest::Guest, store::View};

/// A parcel takes no more records once it is this large, so with one more it is still a legal batch.
const PARCEL_BYTES: usize = RECORD_BYTES_MAX;

pub struct Worker {
    pub function: Arc<FunctionRecord>,
    pub partition: u32,
    pub guest: Box<dyn Guest>,
    /// The id and partition count of each of the function's outputs.
    pub outputs: Vec<(u64, u32)>,
    pub backlog: Backlog,
}

impl Worker {
    /// `None` if nothing could be run for now, for want of memory.
    pub fn step(&mut self, view: &View) -> Result<Option<Step>> {
        let inputs = self.backlog.peek()?;
        if inputs.is_empty() {
            let (offset_next, expired) = (self.backlog.advance(0), mem::take(&mut self.backlog.expired));
            return Ok(Some(Step { offset_next, expired, ..Step::default() }));
        }
        let effects = match self.guest.run(self.partition, inputs, view) {
            Ok(effects) => effects,
            Err(RunError::Crowded) => return Ok(None),
            Err(RunError::State(error)) => return Err(Error::internal(error)),
        };
        let failure = effects.fault.map(|fault| {
            let (topic, partition, offset) = (&self.function.inputs[0].name, self.partition, inputs[effects.done].0);
            // The guest's message may quote the record, so it stays out of the broker's log.
            tracing::warn!(function = self.function.name, partition, offset, "a record failed, so its task is paused");
            format!("on offset {offset} of {topic} partition {partition}, the function {fault}")
        });
        Ok(Some(Step {
            offset_next: self.backlog.advance(effects.done),
            expired: mem::take(&mut self.backlog.expired),
            states: effects.states,
            outputs: self.pack(effects.outputs),
            failure,
        }))
    }

    /// Outputs go by their own key. Those without one keep the input's order, by staying in one partition.
    fn pack(&self, outputs: Vec<(u32, Record)>) -> Vec<(Destination, Batch)> {
        let (mut full, mut open) = (Vec::new(), BTreeMap::<Destination, BatchBuilder>::new());
        for (output, record) in outputs {
            let (topic, partitions) = self.outputs[output as usize];
            let partition =
                record.key.as_ref().map_or(self.partition % partitions, |key| partition_for_key(key, partitions));
            let builder = open.entry((topic, partition)).or_default();
            if builder.size() >= PARCEL_BYTES {
                full.push(((topic, partition), mem::take(builder)));
            }
            builder.push(&record);
        }
        full.into_iter()
            .chain(open)
            .map(|(destination, builder)| (destination, builder.finish(Compression::None)))
            .collect()
    }
}

impl StateView for View {
    type Error = anyhow::Error;

    fn get(&self, key: Option<&[u8]>) -> anyhow::Result<Option<Bytes>> {
        read_state(self, key)
    }
}

//! One crossing of the boundary: the buffer going in, and the checks on the one that comes back.

use std::collections::{BTreeMap, HashMap, hash_map::Entry};

use bytes::Bytes;
use cauce_abi::{
    batch,
    effects::{self, Item, Verdict},
};
use cauce_record::{Header, Record, limits::RECORD_BYTES_MAX};

use crate::{Fault, Output, instance::tidy};

/// The state of one key.
pub const STATE_BYTES_MAX: usize = RECORD_BYTES_MAX;
/// All that one call returns, and so all that one record may cause.
pub const EFFECTS_BYTES_MAX: usize = 4 * RECORD_BYTES_MAX;
/// A call takes no more records once its buffer is this large.
pub(crate) const BATCH_BYTES: usize = RECORD_BYTES_MAX;

/// A record and its offset.
pub type Input = (u64, Record);

/// Records to run, in order.
#[derive(Clone, Copy)]
pub struct Run<'a> {
    pub partition: u32,
    /// Not empty.
    pub inputs: &'a [Input],
    /// Which attempt this is at the first of them. The others have not been tried.
    pub attempt: u32,
}

/// A task's state as the next batch should see it.
pub trait StateView {
    type Error;

    fn get(&self, key: Option<&[u8]>) -> Result<Option<Bytes>, Self::Error>;
}

/// What the first `done` records did. It is all or nothing for each record.
#[derive(Debug, Default)]
pub struct Effects {
    pub done: usize,
    /// Each with the number of the output that it goes to.
    pub outputs: Vec<(u32, Record)>,
    /// Each changed key's last state. Absent state is deleted.
    pub states: BTreeMap<Option<Bytes>, Option<Bytes>>,
    /// Why the record after those failed, if it did.
    pub fault: Option<Fault>,
    /// At least the size of the outputs, states and their keys.
    pub(crate) bytes: usize,
}

impl Effects {
    pub(crate) fn extend(&mut self, mut later: Self) {
        self.done += later.done;
        self.outputs.append(&mut later.outputs);
        self.states.extend(later.states);
        self.fault = later.fault;
        self.bytes += later.bytes;
    }
}

pub(crate) struct Call<'a> {
    pub buffer: Vec<u8>,
    /// How many of the inputs fitted.
    pub count: usize,
    /// By slot.
    keys: Vec<&'a Option<Bytes>>,
}

impl<'a> Call<'a> {
    /// `earlier` holds the changes that `view` does not show yet.
    pub fn new<V: StateView>(run: Run<'a>, earlier: &Effects, view: &V) -> Result<Self, V::Error> {
        let Run { partition, inputs, attempt } = run;
        let mut call = Self { buffer: Vec::new(), count: 0, keys: Vec::new() };
        let mut slots = HashMap::with_capacity(inputs.len());
        for &(offset, ref record) in inputs {
            if call.buffer.len() >= BATCH_BYTES {
                break;
            }
            let slot = match slots.entry(&record.key) {
                Entry::Occupied(slot) => *slot.get(),
                Entry::Vacant(slot) => {
                    let key = record.key.as_deref();
                    let state =
                        earlier.states.get(&record.key).map_or_else(|| view.get(key), |state| Ok(state.clone()))?;
                    batch::Key { key, state: state.as_deref() }.write(&mut call.buffer);
                    call.keys.push(&record.key);
                    *slot.insert(call.keys.len() as u32 - 1)
                }
            };
            let (timestamp, value) = (record.timestamp.unwrap_or_default(), record.value.as_deref());
            let headers = record.headers.iter().map(|header| (header.name.as_str(), header.value.as_deref()));
            let attempt = if call.count == 0 { attempt } else { 1 };
            batch::Record { slot, input: 0, partition, attempt, offset, timestamp, value, headers }
                .write(&mut call.buffer);
            call.count += 1;
        }
        Ok(call)
    }

    /// Reads what the guest returned. A destination may delay an output but never refuse it, so all is checked here.
    pub fn effects(&self, returned: Bytes, outputs: &[Output]) -> Result<Effects, Fault> {
        if returned.len() > EFFECTS_BYTES_MAX {
            return Err(Fault::EffectsTooLarge);
        }
        let bad = |what: &dyn ToString| Fault::BadEffect(what.to_string());
        let share = |bytes: Option<&[u8]>| bytes.map(|bytes| returned.slice_ref(bytes));
        let mut effects = Effects { done: self.count, bytes: returned.len() + self.buffer.len(), ..Effects::default() };
        let mut causes_end = 0;
        for item in effects::read(&returned) {
            match item.map_err(|error| bad(&error))? {
                _ if effects.fault.is_some() => return Err(bad(&"an item follows the failure")),
                Item::Output(output) if output.output as usize >= outputs.len() => {
                    return Err(Fault::NoOutput);
                }
                Item::Output(output) if output.key.is_none() && outputs[output.output as usize].needs_key => {
                    return Err(bad(&"a record without a key, for a compacted topic"));
                }
                Item::Output(output) => {
                    let header =
                        |(name, value): cauce_abi::Header| Header { name: name.to_owned(), value: share(value) };
                    let (key, value, headers) =
                        (share(output.key), share(output.value), output.headers.map(header).collect());
                    let record = Record { key, value, headers, timestamp: Some(output.timestamp) };
                    record.validate().map_err(|error| bad(&error))?;
                    causes_end = causes_end.max(output.record as usize + 1);
                    effects.outputs.push((output.output, record));
                }
                Item::State(state) => {
                    let &key =
                        self.keys.get(state.slot as usize).ok_or_else(|| bad(&"state for a key it was not given"))?;
                    if let Some(size) = state.state.map(<[u8]>::len).filter(|&size| size > STATE_BYTES_MAX) {
                        return Err(bad(&format!(
                            "a key's state of {size} bytes is over the limit of {STATE_BYTES_MAX}"
                        )));
                    }
                    effects.states.insert(key.clone(), share(state.state));
                }
                Item::Failure(failure) if failure.record as usize >= self.count => {
                    return Err(bad(&"a failure of a record it was not given"));
                }
                Item::Failure(failure) => {
                    effects.done = failure.record as usize;
                    effects.fault = Some(match failure.verdict {
                        Verdict::Retry => Fault::Failed(tidy(failure.message)),
                        Verdict::Reject => Fault::Rejected(tidy(failure.message)),
                    });
                }
            }
        }
        if causes_end > effects.done || (effects.done == 0 && !effects.states.is_empty()) {
            return Err(bad(&"an effect of a record that it did not finish"));
        }
        Ok(effects)
    }
}

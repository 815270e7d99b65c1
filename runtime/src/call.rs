//! One crossing of the boundary: the buffer going in, and the checks on the one that comes back.

use std::collections::{HashMap, hash_map::Entry};

use bytes::Bytes;
use cauce_abi::{
    batch,
    effects::{self, Item, NO_EVENT, Verdict},
};
use cauce_record::{Header, Record, limits::RECORD_BYTES_MAX};
use foldhash::fast::RandomState;

use crate::{
    Cause, Deployment, Effects, Emitted, Fault, Key, LINEAGE_HEADER, Run, StateView, TimerChange, Unreadable, Value,
    tidy, trace,
};

/// All that one call returns and writes, and so all that one event may cause.
pub const EFFECTS_BYTES_MAX: usize = 4 * RECORD_BYTES_MAX;
/// A call takes no more events once its buffer is this large.
pub(crate) const BATCH_BYTES: usize = RECORD_BYTES_MAX;
/// What writing an entry or a timer costs beyond its key, name and value.
pub(crate) const WRITE_OVERHEAD_BYTES: usize = 32;
/// What an event adds to a buffer beyond its record, if its key has a small value.
const EVENT_BYTES_USUAL: usize = 160;
const TIMER_NAME_BYTES_MAX: usize = 255;

pub(crate) struct Call<'a> {
    /// The events that fitted.
    pub run: Run<'a>,
    pub buffer: Vec<u8>,
    /// By slot.
    pub keys: Vec<&'a Key>,
}

impl<'a> Call<'a> {
    /// `earlier` holds the changes that `view` does not show yet.
    pub fn new(run: Run<'a>, earlier: &Effects, view: &dyn StateView) -> Result<Self, Unreadable> {
        let (mut buffer, mut keys, mut count) = (Vec::new(), Vec::with_capacity(run.events.len()), 0);
        let mut slots = HashMap::with_capacity_and_hasher(run.events.len(), RandomState::default());
        buffer.reserve(BATCH_BYTES.min(run.events.iter().map(|event| event.record.size() + EVENT_BYTES_USUAL).sum()));
        for event in run.events {
            if buffer.len() >= BATCH_BYTES {
                break;
            }
            let Record { key, value, headers, .. } = &event.record;
            let slot = match slots.entry(key) {
                Entry::Occupied(slot) => *slot.get(),
                Entry::Vacant(slot) => {
                    let stored = earlier.value(key).map_or_else(|| view.value(key), Ok)?;
                    let (state, version) = stored.as_ref().map(|value| (&value.bytes[..], value.version)).unzip();
                    batch::Key { key: key.as_deref(), state, version: version.unwrap_or(0) }.write(&mut buffer);
                    keys.push(key);
                    *slot.insert(keys.len() as u32 - 1)
                }
            };
            let cause = match event.cause {
                Cause::Record { input, offset, is_late } => {
                    let headers = headers.iter().map(|header| (header.name.as_str(), header.value.as_deref()));
                    batch::Cause::Record { input, is_late, offset, value: value.as_deref(), headers }
                }
                Cause::Timer { clock, ref name } => batch::Cause::Timer { clock, name },
            };
            let (partition, attempt) = (run.partition, if count == 0 { run.attempt } else { 1 });
            batch::Event { slot, partition, attempt, timestamp: event.timestamp(), watermark: event.watermark, cause }
                .write(&mut buffer);
            count += 1;
        }
        Ok(Self { run: Run { events: &run.events[..count], ..run }, buffer, keys })
    }

    pub fn count(&self) -> usize {
        self.run.events.len()
    }

    /// Adds what the guest returned to what it has `written`. A destination may delay an output but never refuse it, so all
    /// is checked here. If an event has failed, the effects have only its number as `done`, and its fault.
    pub fn effects(&self, returned: Bytes, written: Effects, deployment: &Deployment) -> Result<Effects, Fault> {
        let mut effects = Effects { done: self.count(), bytes: written.bytes + returned.len(), ..written };
        // By event, and then for the timers that the guest fired.
        let mut emitted = vec![None::<usize>; self.count() + 1];
        // By slot: where its value is among the effects.
        let mut places = vec![None; self.keys.len()];
        effects.values.reserve(self.keys.len());
        for item in effects::read(&returned) {
            if effects.bytes > EFFECTS_BYTES_MAX {
                break;
            }
            match item.map_err(bad)? {
                Item::Output(output) => {
                    let event = (output.event != NO_EVENT).then(|| self.event(output.event)).transpose()?;
                    let mut record = to_record(&output, &returned, deployment)?;
                    let size = record.size();
                    self.complete(&mut record, output.output, event, deployment)?;
                    effects.bytes += record.size().saturating_sub(size);
                    let bytes = emitted[event.unwrap_or(self.count())].get_or_insert(0);
                    *bytes += record.size();
                    if *bytes > deployment.output_bytes_max {
                        return Err(Fault::Output(deployment.output_bytes_max));
                    }
                    effects.outputs.push(Emitted { output: output.output, event, record });
                }
                Item::State(effects::State { slot, state }) => {
                    check_size("a key's state", state.map_or(0, <[u8]>::len), RECORD_BYTES_MAX)?;
                    let key = self.key(slot)?;
                    let value =
                        state.map(|state| Value { version: effects.state_version, bytes: returned.slice_ref(state) });
                    let place = *places[slot as usize].get_or_insert_with(|| {
                        effects.bytes += stored_size(key) - key.as_ref().map_or(0, Bytes::len);
                        effects.values.push((key.clone(), None));
                        effects.values.len() - 1
                    });
                    effects.values[place].1 = value;
                }
                Item::Timer(effects::Timer { slot, name, alarm }) => {
                    check_size("a timer's name", name.len(), TIMER_NAME_BYTES_MAX)?;
                    let key = self.key(slot)?;
                    // It is stored by name and by time, and the one that it replaces is deleted.
                    effects.bytes += 3 * (stored_size(key) + name.len() + WRITE_OVERHEAD_BYTES);
                    effects.timers.push(TimerChange {
                        key: key.clone(),
                        name: returned.slice_ref(name.as_bytes()),
                        alarm,
                    });
                }
                Item::Stop(effects::Stop { event: 0 }) => return Err(bad("a stop before its first event")),
                Item::Stop(stop) => effects.done = self.event(stop.event)?,
                Item::Failure(effects::Failure { event, verdict, message }) => {
                    let fault =
                        Some(if verdict == Verdict::Retry { Fault::Failed } else { Fault::Rejected }(tidy(message)));
                    return Ok(Effects { done: self.event(event)?, fault, ..Effects::default() });
                }
            }
        }
        if effects.bytes > EFFECTS_BYTES_MAX {
            return Err(Fault::EffectsTooLarge);
        } else if emitted[effects.done..self.count()].iter().any(Option::is_some) {
            return Err(bad("an output of an event that it did not handle"));
        }
        self.carry_traces(&mut effects)?;
        Ok(Effects { bytes: effects.bytes + self.buffer.len(), ..effects })
    }

    /// No event fails for its trace. Where there is no room for them all, the events are run singly, so that batches make no difference.
    fn carry_traces(&self, Effects { outputs, bytes, .. }: &mut Effects) -> Result<(), Fault> {
        for Emitted { event, record, .. } in outputs {
            let Some(event) = *event else { continue };
            match trace::carry(&self.run.events[event].record, record, EFFECTS_BYTES_MAX - *bytes) {
                Some(added) => *bytes += added,
                None if self.count() > 1 => return Err(Fault::EffectsTooLarge),
                None => {}
            }
        }
        Ok(())
    }

    /// Gives an output the form that its topic's schema wants, and its lineage.
    fn complete(
        &self,
        record: &mut Record,
        output: u32,
        event: Option<usize>,
        deployment: &Deployment,
    ) -> Result<(), Fault> {
        if let Some(registry) = &deployment.registry {
            let misfit = |flaw| Fault::Misfit { output: deployment.outputs[output as usize].name.clone(), flaw };
            registry.conform(output, record).map_err(misfit)?;
        }
        // One that the guest has forwarded or made up would pass for its function's own.
        record.headers.retain(|header| header.name != LINEAGE_HEADER);
        if let Some(lineage) = &deployment.lineage {
            lineage.mark(record, self.run.partition, event.map(|event| &self.run.events[event]));
        }
        record.validate().map_err(bad)
    }

    fn key(&self, slot: u32) -> Result<&Key, Fault> {
        self.keys.get(slot as usize).copied().ok_or_else(|| bad("a key that it was not given"))
    }

    fn event(&self, number: u32) -> Result<usize, Fault> {
        Some(number as usize)
            .filter(|&number| number < self.count())
            .ok_or_else(|| bad("an event that it was not given"))
    }
}

fn to_record(output: &effects::Output, returned: &Bytes, deployment: &Deployment) -> Result<Record, Fault> {
    if deployment.outputs.get(output.output as usize).ok_or(Fault::NoOutput)?.needs_key && output.key.is_none() {
        return Err(bad("a record without a key, for a compacted topic"));
    }
    let share = |bytes: Option<&[u8]>| bytes.map(|bytes| returned.slice_ref(bytes));
    let headers = output.headers.map(|(name, value)| Header { name: name.to_owned(), value: share(value) }).collect();
    Ok(Record { key: share(output.key), value: share(output.value), headers, timestamp: Some(output.timestamp) })
}

/// A zero takes two bytes there.
pub(crate) fn stored_size(key: &Key) -> usize {
    key.as_deref().map_or(0, |key| key.len() + key.iter().filter(|&&byte| byte == 0).count())
}

pub(crate) fn check_size(what: &str, size: usize, limit: usize) -> Result<(), Fault> {
    if size > limit { Err(bad(format_args!("{what} of {size} bytes is over the limit of {limit}"))) } else { Ok(()) }
}

fn bad(what: impl ToString) -> Fault {
    Fault::BadEffect(what.to_string())
}

//! Runs a function under plain `cargo test`.

use std::{collections::BTreeMap, time::Duration};

use cauce_abi::{
    Clock, Header,
    batch::{self, Cause},
    effects::{self, Alarm},
};

use crate::{
    Decode, Encode, Error, Function, Message, Raw, Result, Timestamp, codec,
    host::{Names, number_of},
    memory::{Entries, Memory},
    settings,
};

type Key = Option<Vec<u8>>;

/// Stands in for the brokers, with one partition and one clock that the test moves, which is both the watermark and the
/// wall clock. Records, state and outputs pass through the same encodings as in production.
///
/// For retries, the order of event time and the limits on memory, time and size, use `cauce function test`.
pub struct Harness<F> {
    function: F,
    names: Names,
    now: Timestamp,
    offset: u64,
    states: BTreeMap<Key, Vec<u8>>,
    entries: BTreeMap<Key, Entries>,
    /// By key and name, each with the time at which it is due.
    timers: BTreeMap<(Key, String), (Timestamp, Alarm)>,
    memory: Memory,
    /// Each with the number of its output.
    outputs: Vec<(u32, Message<Raw>)>,
}

impl<F: Function> Harness<F> {
    pub fn new(function: F) -> Self {
        let owned = |names: &[&str]| Vec::from_iter(names.iter().map(|&name| name.to_owned()));
        let names = Names {
            inputs: owned(if F::INPUTS.is_empty() { &["input"] } else { F::INPUTS }),
            outputs: owned(&[&["output"], F::OUTPUTS].concat()),
            tables: owned(F::TABLES),
        };
        let (now, offset, states, entries, timers, memory, outputs) = Default::default();
        Self { function, names, now, offset, states, entries, timers, memory, outputs }
    }

    /// Makes the function from its settings, as a deployment does.
    pub fn with_settings(settings: &[(&str, &str)]) -> Result<Self> {
        settings::parse(settings).map(Self::new).map_err(Error::reject)
    }

    /// Moves the clock, which begins at 0, and fires the timers that fall due. Returns the error of one that fails.
    pub fn advance(&mut self, duration: Duration) -> Result<()> {
        let until = self.now + duration;
        while let Some((timer, &(due, Alarm { clock, timestamp, .. }))) =
            self.timers.iter().filter(|(_, (due, _))| *due <= until).min_by_key(|(_, (due, _))| *due)
        {
            let timer = timer.clone();
            self.timers.remove(&timer);
            self.now = self.now.max(due);
            let cause: Cause = Cause::Timer { clock, name: &timer.1 };
            self.handle(&timer.0, timestamp, cause)?;
        }
        self.now = until;
        Ok(())
    }

    /// Handles a record with the clock's time, and returns the function's error if it fails.
    pub fn send(&mut self, key: impl AsRef<[u8]>, input: F::Input) -> Result<()>
    where
        F::Input: Encode,
    {
        self.send_message(Message::new(input).with_key(key.as_ref()))
    }

    /// Like [`send`](Self::send), for any value, key, headers and time. A time before the clock's makes it late.
    pub fn send_message(&mut self, message: Message<impl Encode>) -> Result<()> {
        self.send_from(&self.names.inputs[0].clone(), message)
    }

    /// Likewise, from one of the function's `INPUTS`.
    pub fn send_from(&mut self, input: &str, message: Message<impl Encode>) -> Result<()> {
        let (input, mut scratch) = (number_of("input", &self.names.inputs, input).map_err(Error::reject)?, Vec::new());
        let (timestamp, value) = (message.timestamp.unwrap_or(self.now), message.value.encode(&mut scratch)?);
        let (offset, is_late, headers) = (self.offset, timestamp < self.now, message.header_refs());
        self.offset += 1;
        self.handle(&message.key, timestamp.as_millis(), Cause::Record { input, is_late, offset, value, headers })?;
        self.advance(Duration::ZERO)
    }

    /// Changes one of the function's `TABLES`. `Raw(None)` deletes the key.
    pub fn set_in_table(&mut self, table: &str, key: impl AsRef<[u8]>, value: impl Encode) -> Result<()> {
        let row = (number_of("table", &self.names.tables, table).map_err(Error::reject)?, key.as_ref().to_vec());
        match value.encode(&mut Vec::new())? {
            Some(value) => self.memory.tables.insert(row, value.into()),
            None => self.memory.tables.remove(&row),
        };
        Ok(())
    }

    /// Removes and returns the values emitted so far with this key.
    ///
    /// # Panics
    /// If one cannot be read back as the function's `Output`.
    pub fn take_output(&mut self, key: impl AsRef<[u8]>) -> Vec<F::Output>
    where
        F::Output: Decode,
    {
        let taken = self
            .outputs
            .extract_if(.., |(output, message)| *output == 0 && message.key.as_deref() == Some(key.as_ref()));
        taken.map(|(_, message)| Decode::decode(message.value.0.as_deref()).expect("an output reads back")).collect()
    }

    /// Removes and returns every record emitted so far, as a consumer would get it.
    pub fn take_messages(&mut self) -> Vec<Message<Raw>> {
        self.take_messages_of("output")
    }

    /// Likewise for one of the function's `OUTPUTS`.
    pub fn take_messages_of(&mut self, output: &str) -> Vec<Message<Raw>> {
        let taken = self.outputs.extract_if(.., |(number, _)| self.names.outputs[*number as usize] == output);
        taken.map(|(_, message)| message).collect()
    }

    /// The state stored for this key, if any is.
    ///
    /// # Panics
    /// If it cannot be read back.
    pub fn state(&self, key: impl AsRef<[u8]>) -> Option<F::State> {
        let stored = self.states.get(&Some(key.as_ref().to_vec()))?;
        Some(codec::decode_state(stored).expect("stored state reads back"))
    }

    fn handle<'a>(
        &mut self,
        key: &Key,
        timestamp: i64,
        cause: Cause<'a, impl IntoIterator<Item = Header<'a>>>,
    ) -> Result<()> {
        let (mut buffer, state) = (Vec::new(), self.states.get(key).map(Vec::as_slice));
        batch::Key { key: key.as_deref(), state, version: F::STATE_VERSION }.write(&mut buffer);
        batch::Event { slot: 0, partition: 0, attempt: 1, timestamp, watermark: self.now.as_millis(), cause }
            .write(&mut buffer);
        // A copy, which a failure discards.
        self.memory.entries.replace(self.entries.get(key).cloned().unwrap_or_default());

        for item in effects::read(&crate::batch::process(&self.function, &self.names, &self.memory, &buffer)) {
            match item? {
                effects::Item::Output(output) => {
                    let message =
                        Message::from_parts(output.key, Raw::decode(output.value)?, output.headers, output.timestamp);
                    self.outputs.push((output.output, message));
                }
                effects::Item::State(effects::State { state: Some(state), .. }) => {
                    drop(self.states.insert(key.clone(), state.into()))
                }
                effects::Item::State(_) => drop(self.states.remove(key)),
                effects::Item::Timer(effects::Timer { name, alarm: Some(alarm), .. }) => {
                    let due = match alarm.clock {
                        Clock::Event => Timestamp::from_millis(alarm.timestamp),
                        Clock::Wall => self.now + Duration::from_millis(alarm.delay),
                    };
                    self.timers.insert((key.clone(), name.into()), (due, alarm));
                }
                effects::Item::Timer(timer) => drop(self.timers.remove(&(key.clone(), timer.name.into()))),
                effects::Item::Stop(_) => unreachable!("a guest never stops at the first event"),
                effects::Item::Failure(failure) => {
                    return Err(Error { kind: failure.verdict, message: failure.message.into() });
                }
            }
        }
        self.entries.insert(key.clone(), self.memory.entries.take());
        Ok(())
    }
}

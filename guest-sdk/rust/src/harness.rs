//! Runs a function under plain `cargo test`.

use std::{collections::HashMap, time::Duration};

use cauce_abi::{batch, effects};

use crate::{Decode, Encode, Error, Function, Message, Raw, Result, Timestamp, codec, settings};

/// Stands in for the brokers, with one partition and a clock that the test moves. Records, state and outputs pass
/// through the same encodings as in production. The limits on memory, time and size are not applied.
pub struct Harness<F> {
    function: F,
    now: Timestamp,
    offset: u64,
    states: HashMap<Option<Vec<u8>>, Vec<u8>>,
    outputs: Vec<Message<Raw>>,
}

impl<F: Function> Harness<F> {
    pub fn new(function: F) -> Self {
        Self { function, now: Timestamp::default(), offset: 0, states: HashMap::new(), outputs: Vec::new() }
    }

    /// Makes the function from its settings, as a deployment does.
    pub fn with_settings(settings: &[(&str, &str)]) -> Result<Self> {
        settings::parse(settings).map(Self::new).map_err(Error::reject)
    }

    /// Moves the time that records get when they are sent. It begins at 0.
    pub fn advance(&mut self, duration: Duration) -> Result<()> {
        self.now = self.now + duration;
        Ok(())
    }

    /// Handles a record, and returns the function's error if it fails.
    pub fn send(&mut self, key: impl AsRef<[u8]>, input: F::Input) -> Result<()>
    where
        F::Input: Encode,
    {
        self.send_message(Message::new(input).with_key(key.as_ref()))
    }

    /// Like [`send`](Self::send), for any value, key, headers and time.
    pub fn send_message(&mut self, message: Message<impl Encode>) -> Result<()> {
        let (mut buffer, mut scratch) = (Vec::new(), Vec::new());
        batch::Key { key: message.key.as_deref(), state: self.states.get(&message.key).map(Vec::as_slice) }
            .write(&mut buffer);
        let (offset, timestamp) = (self.offset, message.timestamp.unwrap_or(self.now).as_millis());
        let (value, headers) = (message.value.encode(&mut scratch)?, message.header_refs());
        batch::Record { slot: 0, input: 0, partition: 0, attempt: 1, offset, timestamp, value, headers }
            .write(&mut buffer);
        self.offset += 1;

        for item in effects::read(&crate::batch::process(&self.function, &buffer)) {
            match item? {
                effects::Item::Output(output) => {
                    let value = Raw::decode(output.value)?;
                    self.outputs.push(Message::from_parts(output.key, value, output.headers, output.timestamp));
                }
                effects::Item::State(effects::State { state: Some(state), .. }) => {
                    self.states.insert(message.key.clone(), state.to_vec());
                }
                effects::Item::State(_) => drop(self.states.remove(&message.key)),
                effects::Item::Failure(failure) => {
                    return Err(Error { verdict: failure.verdict, message: failure.message.to_owned() });
                }
            }
        }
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
        let outputs = self.outputs.extract_if(.., |output| output.key.as_deref() == Some(key.as_ref()));
        outputs.map(|output| Decode::decode(output.value.0.as_deref()).expect("an output reads back")).collect()
    }

    /// Removes and returns every record emitted so far, as a consumer would get it.
    pub fn take_messages(&mut self) -> Vec<Message<Raw>> {
        std::mem::take(&mut self.outputs)
    }

    /// The state stored for this key, if any is.
    ///
    /// # Panics
    /// If it cannot be read back.
    pub fn state(&self, key: impl AsRef<[u8]>) -> Option<F::State> {
        let stored = self.states.get(&Some(key.as_ref().to_vec()))?;
        Some(codec::decode_state(stored).expect("stored state reads back"))
    }
}

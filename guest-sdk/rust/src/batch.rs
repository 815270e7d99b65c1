//! Runs a function, event by event, over one batch from the broker.

use std::marker::PhantomData;

use cauce_abi::{
    Clock, NO_WATERMARK,
    batch::{self, Cause, Event, Item, Key},
    effects::{Alarm, Failure, NO_EVENT, State, Stop},
    name::BEYOND,
};

use crate::{
    Context, Decode, Error, Function, Result, Stored, codec,
    host::{Host, Names},
    timers::{Due, Timers},
};

/// The timer that deletes a key's state.
pub(crate) const EXPIRY: &str = "cauce.expiry";
/// How many entries it deletes each time that it fires.
const EXPIRY_ENTRIES_MAX: u32 = 1000;
/// A call that has written this much leaves its other events for the next.
const EFFECTS_BYTES: usize = 1 << 20;
/// And so does one that has fired this many timers itself, since the limit on time is for one event.
const FIRED_MAX: usize = 4096;

/// What the events of one call have done, apart from changing their keys' values.
pub(crate) struct Call<'a> {
    pub host: &'a dyn Host,
    pub names: &'a Names,
    pub effects: Vec<u8>,
    pub timers: Timers<'a>,
    /// The size of the entries that it has written.
    pub put_bytes: usize,
    pub scratch: Vec<u8>,
}

/// A key's value is decoded once for the batch and encoded once, however many events have that key.
struct Slot<'a, S> {
    given: Key<'a>,
    /// The value, and the last event that had it.
    live: Option<(S, u32)>,
}

struct Run<'a, F: Function> {
    function: &'a F,
    call: Call<'a>,
    slots: Vec<Slot<'a, F::State>>,
    /// Of the next event in the batch.
    number: u32,
    /// Of the last event that was handled.
    watermark: i64,
    fired: usize,
}

/// Returns the batch's effects, or only its failure.
pub fn process<F: Function>(function: &F, names: &Names, host: &dyn Host, batch: &[u8]) -> Vec<u8> {
    let (effects, timers) = (Vec::with_capacity(batch.len()), Timers::default());
    let call = Call { host, names, effects, timers, put_bytes: 0, scratch: Vec::new() };
    let mut run = Run { function, call, slots: Vec::new(), number: 0, watermark: NO_WATERMARK, fired: 0 };
    let handled = run.handle_all(batch).map_err(|error| (run.number, error));
    handled.and_then(|()| run.finish()).unwrap_or_else(|(event, Error { kind, message })| {
        let mut effects = Vec::new();
        Failure { event, verdict: kind, message: &message }.write(&mut effects);
        effects
    })
}

impl<'a, F: Function> Run<'a, F> {
    fn handle_all(&mut self, batch: &'a [u8]) -> Result<()> {
        for item in batch::read(batch) {
            let event = match item.expect("the broker's buffer is well formed") {
                Item::Event(event) => event,
                Item::Key(given) => {
                    self.slots.push(Slot { given, live: None });
                    continue;
                }
            };
            if !self.fire_before(&event)? {
                Stop { event: self.number }.write(&mut self.call.effects);
                break;
            }
            if !matches!(event.cause, Cause::Timer { name, .. } if self.call.timers.has_changed(event.slot, name)) {
                self.handle(event, self.number)?;
                self.watermark = event.watermark;
            }
            self.number += 1;
        }
        Ok(())
    }

    /// Fires the timers that this call has set and that come first. Returns whether there is room to go on.
    fn fire_before(&mut self, next: &Event) -> Result<bool> {
        let key = self.slots[next.slot as usize].given.key;
        let comes_first = |due: &Due| match next.cause {
            _ if due.timestamp > next.watermark => false,
            Cause::Timer { clock: Clock::Event, name } => {
                (due.timestamp, due.key, &*due.name) < (next.timestamp, key, name)
            }
            _ => true,
        };
        while self.call.effects.len() + self.call.put_bytes < EFFECTS_BYTES && self.fired < FIRED_MAX {
            let Some(Due { timestamp, name, slot, .. }) = self.call.timers.take(comes_first) else { return Ok(true) };
            let (cause, watermark) = (Cause::Timer { clock: Clock::Event, name: &name }, self.watermark.max(timestamp));
            (self.fired, self.watermark) = (self.fired + 1, watermark);
            self.handle(Event { slot, partition: next.partition, attempt: 1, timestamp, watermark, cause }, NO_EVENT)?;
        }
        Ok(false)
    }

    fn handle(&mut self, event: Event, number: u32) -> Result<()> {
        let Self { function, call, slots, .. } = self;
        let Slot { given, live } = &mut slots[event.slot as usize];
        let (input, offset) = match event.cause {
            Cause::Timer { name: EXPIRY, .. } => {
                *live = Some((F::State::default(), self.number));
                call.expire_entries(&event, given.key);
                return Ok(());
            }
            Cause::Timer { .. } => (None, 0),
            Cause::Record { input, offset, value, .. } => {
                (Some(F::Input::decode_from(&call.names.inputs[input as usize], value)?), offset)
            }
        };
        call.host.enter(event.slot, event.timestamp, offset);
        let (state, last) = match live {
            Some(live) => live,
            None => live.insert((load::<F>(given)?, 0)),
        };
        *last = self.number;
        let mut cx = Context { event, number, key: given.key, call, error: None, function: PhantomData };
        let handled = match input {
            Some(input) => function.on_record(input, state, &mut cx),
            None => function.on_timer(state, &mut cx),
        };
        handled.and(cx.error.map_or(Ok(()), Err))
    }

    /// An error comes with the number of its event.
    fn finish(self) -> Result<Vec<u8>, (u32, Error)> {
        let (Call { mut effects, timers, mut scratch, .. }, mut default) = (self.call, Vec::new());
        let has_default = codec::encode_state(&F::State::default(), &mut default).is_ok();
        for (slot, Slot { given, live }) in (0..).zip(self.slots) {
            let Some((state, last)) = live else { continue };
            codec::encode_state(&state, &mut scratch).map_err(|error| (last, error))?;
            let state = Some(&scratch[..]).filter(|&state| !has_default || state != default);
            if state != given.state || (state.is_some() && given.version != F::STATE_VERSION) {
                State { slot, state }.write(&mut effects);
            }
        }
        timers.write(&mut effects);
        Ok(effects)
    }
}

impl<'a> Call<'a> {
    pub fn put(&mut self, slot: u32, key: Option<&[u8]>, name: &[u8], value: Option<&[u8]>) {
        self.put_bytes += key.map_or(0, <[u8]>::len) + name.len() + value.map_or(0, <[u8]>::len);
        self.host.put(slot, name, value);
    }

    fn expire_entries(&mut self, &Event { slot, timestamp, .. }: &Event, key: Option<&'a [u8]>) {
        let entries = self.host.scan(slot, &[], &[BEYOND], EXPIRY_ENTRIES_MAX);
        for (name, _) in &entries {
            self.put(slot, key, name, None);
            if self.put_bytes >= EFFECTS_BYTES {
                break;
            }
        }
        if !entries.is_empty() {
            self.timers.set(slot, key, EXPIRY, Some(Alarm { clock: Clock::Event, timestamp, delay: 0 }));
        }
    }
}

fn load<F: Function>(&Key { state, version, .. }: &Key) -> Result<F::State> {
    match state {
        None => Ok(F::State::default()),
        Some(bytes) if version == F::STATE_VERSION => codec::decode_state(bytes),
        Some(bytes) if (F::STATE_VERSION_MIN..F::STATE_VERSION).contains(&version) => {
            F::migrate(Stored { version, bytes })
        }
        Some(_) => {
            Err(Error::retry(format_args!("the key's state has version {version}, which the function cannot read")))
        }
    }
}

#[cfg(test)]
mod tests {
    use cauce_abi::effects;

    use super::*;
    use crate::{ErrorKind, memory::Memory, prelude::*};

    /// Changes its state and emits before it fails.
    #[derive(Deserialize)]
    struct Balance;

    impl Function for Balance {
        type Input = i8;
        type State = i8;
        type Output = i8;

        const STATE_VERSION: u32 = 3;
        const STATE_VERSION_MIN: u32 = 2;

        fn on_record(&self, change: i8, balance: &mut i8, cx: &mut Context<Self>) -> Result<()> {
            *balance += change;
            cx.emit(*balance);
            if *balance < 0 { Err(Error::reject("overdrawn")) } else { Ok(()) }
        }

        fn migrate(stored: Stored) -> Result<i8> {
            Ok(stored.decode::<String>()?.len() as i8)
        }
    }

    fn effects_of(state: Option<&[u8]>, version: u32, values: &[&str]) -> Vec<String> {
        let mut buffer = Vec::new();
        Key { key: None, state, version }.write(&mut buffer);
        for value in values.iter().map(|value| Some(value.as_bytes())) {
            let cause = Cause::Record { input: 0, is_late: false, offset: 0, value, headers: [] };
            Event { slot: 0, partition: 0, attempt: 1, timestamp: 0, watermark: 0, cause }.write(&mut buffer);
        }
        let describe = |item: Result<_, _>| match item.unwrap() {
            effects::Item::Output(output) => format!("output {}", str::from_utf8(output.value.unwrap()).unwrap()),
            effects::Item::State(state) => format!("state {:?}", state.state),
            effects::Item::Failure(failure) => format!("{:?} {}", failure.verdict, failure.event),
            other => format!("{other:?}"),
        };
        let names = Names { inputs: vec!["changes".into()], ..Names::default() };
        effects::read(&process(&Balance, &names, &Memory::default(), &buffer)).map(describe).collect()
    }

    #[test]
    fn a_failed_batch_returns_nothing_but_its_failure() {
        assert_eq!(effects_of(None, 0, &["2", "3"]), ["output 2", "output 5", "state Some([5])"]);
        assert_eq!(effects_of(None, 0, &["2", "3", "-9", "1"]), ["Reject 2"]);
    }

    #[test]
    fn input_that_does_not_decode_is_rejected() {
        assert_eq!(effects_of(None, 0, &["{"]), ["Reject 0"]);
    }

    #[test]
    fn state_that_does_not_decode_is_an_error_and_not_a_reset() {
        assert_eq!(effects_of(Some(b"\xa1x"), 3, &["1"]), ["Retry 0"]);
    }

    #[test]
    fn only_the_versions_that_it_names_are_migrated() {
        assert_eq!(effects_of(Some(b"\xa2xx"), 2, &["0"]), ["output 2", "state Some([2])"]);
        for version in [1, 4] {
            assert_eq!(effects_of(Some(b"\xa2xx"), version, &["0"]), ["Retry 0"]);
        }
    }

    #[test]
    fn a_key_is_forgotten_when_its_state_returns_to_the_default() -> Result<()> {
        let mut account = Harness::<Balance>::with_settings(&[])?;
        account.send("ann", 5)?;
        assert_eq!(account.send("ann", -6).unwrap_err().kind(), ErrorKind::Reject);
        assert_eq!(account.state("ann"), Some(5));
        account.send("ann", -5)?;
        assert_eq!(account.state("ann"), None);
        Ok(())
    }
}

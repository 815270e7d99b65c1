//! Runs a function, record by record, over one batch from the broker.

use std::marker::PhantomData;

use cauce_abi::{
    batch::{self, Item, Key},
    effects::{Failure, State},
};

use crate::{Context, Decode, Error, Function, codec};

/// A key's state is decoded once for the batch and encoded once, however many records have that key.
struct Slot<'a, S> {
    given: Key<'a>,
    /// The state, and the last record that had it.
    live: Option<(S, u32)>,
}

/// Returns the effects of every record, or of those before the first that fails.
pub(crate) fn process<F: Function>(function: &F, batch: &[u8]) -> Vec<u8> {
    let mut failure: Option<(u32, Error)> = None;
    loop {
        // A failed record may have left its key's state half changed. Running the ones before it again is cheaper than
        // copying the state for every record, since failures are rare.
        match run(function, batch, failure.as_ref().map_or(u32::MAX, |(record, _)| *record)) {
            Ok(mut effects) => {
                if let Some((record, Error { verdict, message })) = failure {
                    Failure { record, verdict, message: &message }.write(&mut effects);
                }
                return effects;
            }
            Err(earlier) => failure = Some(earlier),
        }
    }
}

/// Runs the first `count` records. An error comes with the number of its record, which is below `count`.
fn run<F: Function>(function: &F, batch: &[u8], count: u32) -> Result<Vec<u8>, (u32, Error)> {
    let (mut effects, mut scratch) = (Vec::with_capacity(batch.len()), Vec::new());
    let mut slots: Vec<Slot<F::State>> = Vec::new();
    let mut number = 0;
    for item in batch::read(batch) {
        let record = match item.expect("the broker's buffer is well formed") {
            Item::Record(_) if number == count => break,
            Item::Record(record) => record,
            Item::Key(given) => {
                slots.push(Slot { given, live: None });
                continue;
            }
        };
        let failed = |error| (number, error);
        let input = F::Input::decode(record.value).map_err(failed)?;
        let slot = &mut slots[record.slot as usize];
        let mut state = match (slot.live.take(), slot.given.state) {
            (Some((state, _)), _) => state,
            (None, Some(stored)) => codec::decode_state(stored).map_err(failed)?,
            (None, None) => F::State::default(),
        };
        let (key, effects, scratch) = (slot.given.key, &mut effects, &mut scratch);
        let mut cx = Context { record, number, key, effects, scratch, error: None, function: PhantomData };
        function.on_record(input, &mut state, &mut cx).and(cx.error.map_or(Ok(()), Err)).map_err(failed)?;
        slot.live = Some((state, number));
        number += 1;
    }

    let mut default = Vec::new();
    let has_default = codec::encode_state(&F::State::default(), &mut default).is_ok();
    for (slot, Slot { given, live }) in (0..).zip(slots) {
        let Some((state, last_record)) = live else { continue };
        codec::encode_state(&state, &mut scratch).map_err(|error| (last_record, error))?;
        let state = Some(&scratch[..]).filter(|&state| !has_default || state != default);
        if state != given.state {
            State { slot, state }.write(&mut effects);
        }
    }
    Ok(effects)
}

#[cfg(test)]
mod tests {
    use cauce_abi::effects;

    use super::*;
    use crate::{Verdict, prelude::*};

    /// Changes its state and emits before it fails.
    #[derive(Deserialize)]
    struct Balance;

    impl Function for Balance {
        type Input = i8;
        type State = i8;
        type Output = i8;

        fn on_record(&self, change: i8, balance: &mut i8, cx: &mut Context<Self>) -> Result<()> {
            *balance += change;
            cx.emit(*balance);
            if *balance < 0 { Err(Error::reject("overdrawn")) } else { Ok(()) }
        }
    }

    fn effects_of(state: Option<&[u8]>, values: &[&str]) -> Vec<String> {
        let mut buffer = Vec::new();
        Key { key: None, state }.write(&mut buffer);
        for value in values.iter().map(|value| Some(value.as_bytes())) {
            batch::Record { slot: 0, input: 0, partition: 0, attempt: 1, offset: 0, timestamp: 0, value, headers: [] }
                .write(&mut buffer);
        }
        let describe = |item: Result<_, _>| match item.unwrap() {
            effects::Item::Output(output) => format!("output {}", str::from_utf8(output.value.unwrap()).unwrap()),
            effects::Item::State(state) => format!("state {:?}", state.state),
            effects::Item::Failure(failure) => format!("{:?} {}", failure.verdict, failure.record),
        };
        effects::read(&process(&Balance, &buffer)).map(describe).collect()
    }

    #[test]
    fn a_failed_record_leaves_no_state_and_no_output() {
        assert_eq!(effects_of(None, &["2", "3", "-9", "1"]), ["output 2", "output 5", "state Some([5])", "Reject 2"]);
    }

    #[test]
    fn input_that_does_not_decode_is_rejected() {
        assert_eq!(effects_of(None, &["{"]), ["Reject 0"]);
    }

    #[test]
    fn state_that_does_not_decode_is_an_error_and_not_a_reset() {
        assert_eq!(effects_of(Some(b"\xa1x"), &["1"]), ["Retry 0"]);
    }

    #[test]
    fn a_key_is_forgotten_when_its_state_returns_to_the_default() -> Result<()> {
        let mut account = Harness::<Balance>::with_settings(&[])?;
        account.send("ann", 5)?;
        assert_eq!(account.send("ann", -6).unwrap_err().verdict(), Verdict::Reject);
        assert_eq!(account.state("ann"), Some(5));
        account.send("ann", -5)?;
        assert_eq!(account.state("ann"), None);
        Ok(())
    }
}

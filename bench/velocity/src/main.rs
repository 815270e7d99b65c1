//! The velocity rule in the sandbox against the same source compiled natively, on the same batches. Run it with
//! `bench/runtime`.
//!
//! Both sides are given batches in the same buffers, and keep the keys' values in a map. Only the sandbox's effects are checked.

use std::{
    collections::HashMap,
    env, fs,
    hint::black_box,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use bytes::Bytes;
use cauce_abi::{batch, effects};
use cauce_guest::component::{Memory, Names, process};
use cauce_record::Record;
use cauce_runtime::{Cause, Deployment, Event, Key, Output, Run, Runtime, Sandbox, StateView, Unreadable, Value};

#[path = "../../../examples/functions/velocity/src/lib.rs"]
mod rule;

const RECORDS: u64 = 1_000_000;
const CARDS: u64 = 10_000;
const BATCH_RECORDS: usize = 1000;
const ROUNDS: usize = 5;

#[derive(Default)]
struct Values(Mutex<HashMap<Key, Option<Value>>>);

impl StateView for Values {
    fn value(&self, key: &Key) -> Result<Option<Value>, Unreadable> {
        Ok(self.0.lock().unwrap().get(key).cloned().flatten())
    }

    fn entry(&self, _: &Key, _: &[u8]) -> Result<Option<Bytes>, Unreadable> {
        Ok(None)
    }

    fn entries(&self, _: &Key, _: &[u8], _: &[u8]) -> Box<dyn Iterator<Item = Result<(Bytes, Bytes), Unreadable>>> {
        Box::new(std::iter::empty())
    }

    fn look_up(&self, _: u32, _: &[u8]) -> Result<Option<Bytes>, Unreadable> {
        Ok(None)
    }
}

fn main() {
    let wasm = fs::read(env::args_os().nth(1).expect("its argument is velocity.wasm")).unwrap();
    let module = Runtime::new(64 << 20).compile(&wasm).unwrap();
    let deployment = Deployment {
        settings: Vec::new(),
        inputs: vec!["payments".into()],
        tables: Vec::new(),
        outputs: vec![Output::default()],
        memory_bytes_max: 64 << 20,
        record_time_max: Duration::from_secs(1),
        output_bytes_max: 1 << 20,
        log_bytes_max: 0,
        registry: None,
        lineage: None,
    };
    let (mut sandbox, events) = (Sandbox::new(module, deployment), payments());
    let mut rounds = Vec::from_iter((0..ROUNDS).map(|_| {
        let [(wasm, alerts), (native, expected)] =
            [timed(|| in_sandbox(&mut sandbox, &events)), timed(|| natively(&events))];
        assert!(alerts == expected && alerts > 0, "{alerts} alerts in the sandbox, {expected} natively");
        (wasm / native, wasm, native)
    }));
    rounds.sort_by(|a, b| a.0.total_cmp(&b.0));
    let (ratio, wasm, native) = rounds[ROUNDS / 2];
    println!(
        "velocity: {wasm:.0} ns a record in the sandbox, {native:.0} ns natively: {ratio:.2} times (median of {ROUNDS}; at most 2)"
    );
    std::process::exit((ratio > 2.0).into());
}

/// Each card pays about twice a minute.
fn payments() -> Vec<Event> {
    let mut random = fastrand::Rng::with_seed(1);
    let payment = |offset: u64| {
        let (card, cents, timestamp) = (random.u64(..CARDS), random.u64(..50_000), 3 * offset as i64);
        let value = format!(
            r#"{{"id":"pay-{offset:012}","card":"{card}","cents":{cents},"currency":"EUR","merchant":"shop-{}"}}"#,
            card % 97
        );
        let record = Record::new(value).with_key(card.to_string()).with_timestamp(timestamp);
        Event { record, watermark: timestamp - 5000, cause: Cause::Record { input: 0, offset, is_late: false } }
    };
    (0..RECORDS).map(payment).collect()
}

/// Nanoseconds for each record, and the number of alerts.
fn timed(run: impl FnOnce() -> usize) -> (f64, usize) {
    let began = Instant::now();
    let alerts = black_box(run());
    (began.elapsed().as_nanos() as f64 / RECORDS as f64, alerts)
}

fn in_sandbox(sandbox: &mut Sandbox, mut events: &[Event]) -> usize {
    let (values, mut alerts) = (Arc::new(Values::default()), 0);
    let view: Arc<dyn StateView> = values.clone();
    while !events.is_empty() {
        let run = Run { partition: 0, events: &events[..events.len().min(BATCH_RECORDS)], attempt: 1 };
        let effects = sandbox.run(run, &view).unwrap();
        values.0.lock().unwrap().extend(effects.values);
        (alerts, events) = (alerts + effects.outputs.len(), &events[effects.done..]);
    }
    alerts
}

fn natively(events: &[Event]) -> usize {
    let (rule, names, host) =
        (rule::Velocity::default(), Names { inputs: vec!["payments".into()], ..Names::default() }, Memory::default());
    let (mut values, mut alerts) = (HashMap::<&Key, Option<Bytes>>::new(), 0);
    for events in events.chunks(BATCH_RECORDS) {
        let (mut buffer, mut keys, mut slots) = (Vec::new(), Vec::new(), HashMap::with_capacity(events.len()));
        for event @ Event { record: Record { key, value, .. }, watermark, .. } in events {
            let slot = *slots.entry(key).or_insert_with(|| {
                batch::Key { key: key.as_deref(), state: values.get(key).and_then(Option::as_deref), version: 1 }
                    .write(&mut buffer);
                keys.push(key);
                keys.len() as u32 - 1
            });
            let cause =
                batch::Cause::Record { input: 0, is_late: false, offset: 0, value: value.as_deref(), headers: [] };
            batch::Event { slot, partition: 0, attempt: 1, timestamp: event.timestamp(), watermark: *watermark, cause }
                .write(&mut buffer);
        }
        let returned = Bytes::from(process(&rule, &names, &host, &buffer));
        for item in effects::read(&returned) {
            match item.unwrap() {
                effects::Item::Output(_) => alerts += 1,
                effects::Item::State(effects::State { slot, state }) => {
                    values.insert(keys[slot as usize], state.map(|state| returned.slice_ref(state)));
                }
                _ => {}
            }
        }
    }
    alerts
}

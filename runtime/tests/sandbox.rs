//! Runs the example functions, which `scripts/test` builds first.

use std::{collections::BTreeMap, env, fs, iter, path::PathBuf, sync::Arc, time::Duration};

use bytes::Bytes;
use cauce_record::Record;
use cauce_runtime::{
    Cause, CompileError, Deployment, Event, Fault, Key, Module, Run, RunError, Runtime, Sandbox, StateView, Unreadable,
    Value,
};

const MIB: usize = 1 << 20;

#[derive(Clone, Default)]
struct Values(BTreeMap<Key, Option<Value>>);

impl StateView for Values {
    fn value(&self, key: &Key) -> Result<Option<Value>, Unreadable> {
        Ok(self.0.get(key).cloned().flatten())
    }

    fn entry(&self, _: &Key, _: &[u8]) -> Result<Option<Bytes>, Unreadable> {
        Err(Unreadable("the disk is gone".to_owned()))
    }

    fn entries(&self, _: &Key, _: &[u8], _: &[u8]) -> Box<dyn Iterator<Item = Result<(Bytes, Bytes), Unreadable>>> {
        Box::new(iter::empty())
    }

    fn look_up(&self, _: u32, _: &[u8]) -> Result<Option<Bytes>, Unreadable> {
        Ok(None)
    }
}

#[derive(Default)]
struct Task {
    values: Values,
    outputs: Vec<Record>,
}

impl Task {
    fn view(&self) -> Arc<dyn StateView> {
        Arc::new(self.values.clone())
    }

    /// Runs until the end or a fault, which comes with the number of its record.
    fn run(&mut self, sandbox: &mut Sandbox, inputs: &[Event]) -> Option<(usize, Fault)> {
        let mut done = 0;
        while done < inputs.len() {
            let effects = sandbox.run(first_attempt(&inputs[done..]), &self.view()).unwrap();
            assert!(effects.done > 0 || effects.fault.is_some());
            done += effects.done;
            self.values.0.extend(effects.values);
            self.outputs.extend(effects.outputs.into_iter().map(|emitted| emitted.record));
            if let Some(fault) = effects.fault {
                return Some((done, fault));
            }
        }
        None
    }
}

fn example(runtime: &Runtime, name: &str) -> Module {
    let dir = env::var_os("CAUCE_GUESTS").map_or("../target/guests".into(), PathBuf::from);
    let wasm = fs::read(dir.join(format!("{name}.wasm"))).expect("scripts/test builds the example functions");
    runtime.compile(&wasm).unwrap()
}

fn deployment(settings: &[(&str, &str)]) -> Deployment {
    let settings = settings.iter().map(|&(name, text)| (name.to_owned(), text.to_owned())).collect();
    Deployment {
        settings,
        inputs: vec!["in".to_owned()],
        tables: Vec::new(),
        outputs: vec![Default::default()],
        output_bytes_max: 4 * MIB,
        log_bytes_max: 0,
        registry: None,
        lineage: None,
        memory_bytes_max: 32 * MIB,
        record_time_max: Duration::from_millis(500),
    }
}

fn inputs<V: Into<Bytes>>(values: impl IntoIterator<Item = V>) -> Vec<Event> {
    let event = |(offset, value)| {
        let record = Record::new(value).with_key("k").with_timestamp(7);
        Event { record, watermark: 0, cause: Cause::Record { input: 0, offset, is_late: false } }
    };
    (0..).zip(values).map(event).collect()
}

fn first_attempt(events: &[Event]) -> Run<'_> {
    Run { partition: 0, events, attempt: 1 }
}

fn conformance(runtime: &Runtime, output_bytes_max: usize) -> Sandbox {
    let outputs = ["main", "side"].map(|name| cauce_runtime::Output { name: name.to_owned(), needs_key: false }).into();
    Sandbox::new(example(runtime, "conformance"), Deployment { outputs, output_bytes_max, ..deployment(&[]) })
}

#[test]
fn a_disk_that_cannot_be_read_is_no_records_fault() {
    let inputs = inputs([r#"[["get", "m", [1, ""]]]"#]);
    let error =
        conformance(&Runtime::new(64 * MIB), MIB).run(first_attempt(&inputs), &Task::default().view()).unwrap_err();
    assert_eq!(error, RunError::State(Unreadable("the disk is gone".to_owned())));
}

#[test]
fn the_limit_on_output_is_for_each_record() {
    let values = [[r#"[["side", "1234567"]]"#; 50].as_slice(), &[r#"[["side", "12345678"]]"#]].concat();
    assert_eq!(
        Task::default().run(&mut conformance(&Runtime::new(64 * MIB), 10), &inputs(values)),
        Some((50, Fault::Output(10)))
    );
}

/// The file was compiled with the first SDK for version 1.0 of the world. It must never be built again.
#[test]
fn a_module_from_an_earlier_release_still_runs() {
    let module = Runtime::new(64 * MIB).compile(include_bytes!("running-total-1.0.wasm")).unwrap();
    let (mut task, mut sandbox) = (Task::default(), Sandbox::new(module, deployment(&[("field", "n")])));
    (0..2).for_each(|_| assert_eq!(task.run(&mut sandbox, &inputs([r#"{"n": 2}"#; 2])), None));
    assert_eq!(task.outputs[3].value.as_ref().unwrap(), r#"{"count":4,"total":8}"#);
}

#[test]
fn every_kind_of_failure_is_pinned_on_its_record_and_leaks_nothing() {
    let module = example(&Runtime::new(64 * MIB), "misbehave");
    for (misdeed, wanted) in [
        ("reject", "rejected it: told to reject"),
        ("retry", "returned an error: told to retry"),
        ("panic", "src/lib.rs"),
        ("loop", "500ms of processor time"),
        ("grow", "33554432 bytes of memory"),
        ("recurse", "stack"),
        ("flood", "used more than its"),
    ] {
        let inputs = inputs(["a".into(), "b".into(), format!(r#"{{"do": "{misdeed}"}}"#), "c".into()]);
        let (mut task, mut sandbox) = (Task::default(), Sandbox::new(module.clone(), deployment(&[])));
        let (guilty, fault) = task.run(&mut sandbox, &inputs).unwrap();
        assert!(guilty == 2 && fault.to_string().contains(wanted), "{misdeed}: record {guilty}, {fault}");
        assert_eq!(task.run(&mut sandbox, &inputs[3..]), None);
        assert_eq!(task.outputs, [0, 1, 3].map(|number| inputs[number].record.clone()));
    }
}

#[test]
fn state_carries_over_between_batches_and_instances() {
    let module = example(&Runtime::new(64 * MIB), "running-total");
    let mut task = Task::default();
    for _ in 0..2 {
        let mut sandbox = Sandbox::new(module.clone(), deployment(&[("field", "n")]));
        assert_eq!(task.run(&mut sandbox, &inputs([r#"{"n": 2}"#; 500])), None);
    }
    assert_eq!(task.outputs[999].value.as_ref().unwrap(), r#"{"count":1000,"total":2000}"#);
}

#[test]
fn a_batch_that_is_too_much_for_the_limits_is_no_records_fault() {
    let module = example(&Runtime::new(64 * MIB), "misbehave");
    let mut sandbox = Sandbox::new(module, Deployment { memory_bytes_max: 2 * MIB, ..deployment(&[]) });
    let mut task = Task::default();
    assert_eq!(task.run(&mut sandbox, &inputs(vec![vec![b'x'; 50_000]; 100])), None);
    assert_eq!(task.outputs.len(), 100);
}

#[test]
fn an_output_that_no_topic_would_take_fails_its_input() {
    let runtime = Runtime::new(64 * MIB);
    let mut sandbox = Sandbox::new(example(&runtime, "rekey"), deployment(&[("field", "id")]));
    let doubled = format!(r#"{{"id": "{}"}}"#, "x".repeat(600_000));
    let failed = Task::default().run(&mut sandbox, &inputs([r#"{"id": 1}"#.to_owned(), doubled]));
    assert!(matches!(failed, Some((1, Fault::BadEffect(_)))), "{failed:?}");

    let mut sandbox =
        Sandbox::new(example(&runtime, "misbehave"), Deployment { outputs: Vec::new(), ..deployment(&[]) });
    assert_eq!(Task::default().run(&mut sandbox, &inputs(["a"])), Some((0, Fault::NoOutput)));
}

#[test]
fn a_crowded_broker_delays_a_record_and_does_not_fail_it() {
    let module = example(&Runtime::new(2 * MIB), "misbehave");
    let [mut first, mut second] = [(); 2].map(|()| Sandbox::new(module.clone(), deployment(&[])));
    let (task, inputs) = (Task::default().view(), inputs(["a"]));
    assert_eq!(first.run(first_attempt(&inputs), &task).unwrap().done, 1);
    assert_eq!(second.run(first_attempt(&inputs), &task).unwrap_err(), RunError::Crowded);
    assert_eq!(first.run(first_attempt(&inputs), &task).unwrap().done, 1, "it makes way after this");
    assert_eq!(second.run(first_attempt(&inputs), &task).unwrap().done, 1);
}

#[test]
fn what_is_not_a_function_of_this_version_is_refused_as_such() {
    let runtime = Runtime::new(MIB);
    let refusal = |wat: &str| runtime.compile(&wat::parse_str(wat).unwrap()).err().unwrap();
    assert!(matches!(runtime.compile(b"#!/bin/sh").err(), Some(CompileError::NotWasm)));
    assert!(matches!(runtime.compile(b"\0asm\x01\0\0\0\xff").err(), Some(CompileError::Invalid(_))));
    assert!(matches!(refusal("(module)"), CompileError::NotAFunction));
    for version in ["0.9.0", "1.1.0", "2.0.0"] {
        let wat = format!(r#"(component (instance $i) (export "cauce:function/handler@{version}" (instance $i)))"#);
        assert!(matches!(refusal(&wat), CompileError::WrongVersion(found) if found == version));
    }
}

/// A guest that returns these bytes from every call.
fn returning(runtime: &Runtime, effects: &[u8], claimed_size: usize) -> Sandbox {
    let escaped = |bytes: &[u8]| bytes.iter().map(|byte| format!("\\{byte:02x}")).collect::<String>();
    let (size, effects) = (escaped(&(claimed_size as u32).to_le_bytes()), escaped(effects));
    let wat = format!(
        r#"(component
            (core module $m
                (memory (export "memory") 200)
                (data (i32.const 16) "\40\00\00\00{size}")
                (data (i32.const 64) "{effects}")
                (func (export "realloc") (param i32 i32 i32 i32) (result i32) i32.const 4096)
                (func (export "configure") (param i32 i32 i32 i32 i32 i32 i32 i32) (result i32) i32.const 0)
                (func (export "process") (param i32 i32) (result i32) i32.const 16))
            (core instance $i (instantiate $m))
            (alias core export $i "memory" (core memory $memory))
            (alias core export $i "realloc" (core func $realloc))
            (type $deployment (record (field "settings" (list (tuple string string))) (field "inputs" (list string))
                (field "outputs" (list string)) (field "tables" (list string))))
            (type $manifest (record (field "state-version" u32) (field "state-version-min" u32)))
            (func $configure (param "deployment" $deployment) (result (result $manifest (error string)))
                (canon lift (core func $i "configure") (memory $memory) (realloc $realloc)))
            (func $process (param "batch" (list u8)) (result (list u8))
                (canon lift (core func $i "process") (memory $memory) (realloc $realloc)))
            (instance $handler (export "deployment" (type $deployment)) (export "manifest" (type $manifest))
                (export "configure" (func $configure)) (export "process" (func $process)))
            (export "cauce:function/handler@1.0.0" (instance $handler)))"#
    );
    Sandbox::new(runtime.compile(&wat::parse_str(wat).unwrap()).unwrap(), deployment(&[]))
}

#[test]
fn nothing_that_a_guest_returns_is_trusted() {
    use cauce_abi::effects::{Failure, Output, State, Stop, Timer, Verdict};
    let runtime = Runtime::new(64 * MIB);
    let fault = |effects: &[u8], size| Task::default().run(&mut returning(&runtime, effects, size), &inputs(["a"]));
    assert_eq!(fault(&[], 0), None);
    assert_eq!(fault(&[], 5 * MIB), Some((0, Fault::EffectsTooLarge)));
    for size in [1, 12 * MIB, u32::MAX as usize] {
        assert!(
            matches!(fault(&[], size), Some((0, Fault::BadEffect(_) | Fault::BadBuffer(_) | Fault::Trap(_)))),
            "size {size}"
        );
    }

    let output = |event, timestamp| Output { event, output: 0, timestamp, key: None, value: None, headers: [] };
    let failure = |event| Failure { event, verdict: Verdict::Retry, message: "" };
    let mut lies = [const { Vec::new() }; 8];
    output(1, 0).write(&mut lies[0]);
    output(0, -5).write(&mut lies[1]);
    State { slot: 1, state: None }.write(&mut lies[2]);
    failure(1).write(&mut lies[3]);
    Stop { event: 0 }.write(&mut lies[4]);
    Stop { event: 1 }.write(&mut lies[5]);
    Timer { slot: 1, name: "", alarm: None }.write(&mut lies[6]);
    Timer { slot: 0, name: &"x".repeat(256), alarm: None }.write(&mut lies[7]);
    for lie in lies {
        assert!(matches!(fault(&lie, lie.len()), Some((0, Fault::BadEffect(_)))), "{lie:?}");
    }
}

//! Runs the example functions, which `scripts/test` builds first.

use std::{collections::BTreeMap, convert::Infallible, env, fs, path::PathBuf, time::Duration};

use bytes::Bytes;
use cauce_record::Record;
use cauce_runtime::{CompileError, Deployment, Fault, Input, Module, Run, RunError, Runtime, Sandbox, StateView};

const MIB: usize = 1 << 20;

#[derive(Default)]
struct Task {
    states: BTreeMap<Option<Bytes>, Option<Bytes>>,
    outputs: Vec<Record>,
}

impl StateView for Task {
    type Error = Infallible;

    fn get(&self, key: Option<&[u8]>) -> Result<Option<Bytes>, Infallible> {
        Ok(self.states.get(&key.map(Bytes::copy_from_slice)).cloned().flatten())
    }
}

impl Task {
    /// Runs until the end or a fault, which comes with the number of its record.
    fn run(&mut self, sandbox: &mut Sandbox, inputs: &[Input]) -> Option<(usize, Fault)> {
        let mut done = 0;
        while done < inputs.len() {
            let effects = sandbox.run(first_attempt(&inputs[done..]), self).unwrap();
            assert!(effects.done > 0 || effects.fault.is_some());
            done += effects.done;
            self.states.extend(effects.states);
            self.outputs.extend(effects.outputs.into_iter().map(|(_, record)| record));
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
        outputs: vec![Default::default()],
        memory_bytes_max: 32 * MIB,
        record_time_max: Duration::from_millis(500),
    }
}

fn inputs<V: Into<Bytes>>(values: impl IntoIterator<Item = V>) -> Vec<Input> {
    (0..).zip(values.into_iter().map(|value| Record::new(value).with_key("k").with_timestamp(7))).collect()
}

fn first_attempt(inputs: &[Input]) -> Run<'_> {
    Run { partition: 0, inputs, attempt: 1 }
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
        assert_eq!(task.outputs, [0, 1, 3].map(|number| inputs[number].1.clone()));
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
    let (task, inputs) = (Task::default(), inputs(["a"]));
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
                (func (export "configure") (param i32 i32) (result i32) i32.const 0)
                (func (export "process") (param i32 i32) (result i32) i32.const 16))
            (core instance $i (instantiate $m))
            (alias core export $i "memory" (core memory $memory))
            (alias core export $i "realloc" (core func $realloc))
            (func $configure (param "settings" (list (tuple string string))) (result (result (error string)))
                (canon lift (core func $i "configure") (memory $memory) (realloc $realloc)))
            (func $process (param "batch" (list u8)) (result (list u8))
                (canon lift (core func $i "process") (memory $memory) (realloc $realloc)))
            (instance $handler (export "configure" (func $configure)) (export "process" (func $process)))
            (export "cauce:function/handler@1.0.0" (instance $handler)))"#
    );
    Sandbox::new(runtime.compile(&wat::parse_str(wat).unwrap()).unwrap(), deployment(&[]))
}

#[test]
fn nothing_that_a_guest_returns_is_trusted() {
    use cauce_abi::effects::{Failure, Output, State, Verdict};
    let runtime = Runtime::new(64 * MIB);
    let fault = |effects: &[u8], size| Task::default().run(&mut returning(&runtime, effects, size), &inputs(["a"]));
    assert_eq!(fault(&[], 0), None);
    assert_eq!(fault(&[], 5 * MIB), Some((0, Fault::EffectsTooLarge)));
    for size in [1, 12 * MIB, u32::MAX as usize] {
        assert!(matches!(fault(&[], size), Some((0, Fault::BadEffect(_) | Fault::Trap(_)))), "size {size}");
    }

    let output = |record, timestamp| Output { record, output: 0, timestamp, key: None, value: None, headers: [] };
    let failure = |record| Failure { record, verdict: Verdict::Retry, message: "" };
    let mut lies = [const { Vec::new() }; 5];
    output(1, 0).write(&mut lies[0]);
    output(0, -5).write(&mut lies[1]);
    State { slot: 1, state: None }.write(&mut lies[2]);
    failure(1).write(&mut lies[3]);
    output(0, 0).write(&mut lies[4]);
    failure(0).write(&mut lies[4]);
    for lie in lies {
        assert!(matches!(fault(&lie, lie.len()), Some((0, Fault::BadEffect(_)))), "{lie:?}");
    }
}

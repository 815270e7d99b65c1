//! A function of two inputs in the order of event time, one of which another function writes. For each record it sets a timer,
//! which emits the record's place. So its outputs show whether each record was sorted once, and each timer fired once, in order.

use std::{collections::BTreeSet, sync::Arc};

use cauce_proto::v1::{DeployFunctionRequest, DescribeGroupRequest, RecordOrder};
use cauce_record::Record;
use cauce_runtime::{Alarm, Cause, Clock, Effects, Fault, Manifest, Run, RunError, StateView, TimerChange};

use super::{World, any, guest::Counter, history::Log, letters, one_in, pause};
use crate::guest::Guest;

pub const ECHOES: &str = "echoes";
const DELAY_MS: i64 = 300;

pub struct Echo;

impl Guest for Echo {
    fn check(&self) -> Result<Manifest, Fault> {
        Counter::default().check()
    }

    fn rest(&mut self) {}

    fn appetite(&self) -> usize {
        Counter::default().appetite()
    }

    fn run(&mut self, Run { events, .. }: Run, _: &Arc<dyn StateView>) -> Result<Effects, RunError> {
        if one_in(50) {
            return Err(RunError::Crowded);
        }
        let mut effects = Effects::default();
        for event in events {
            if effects.timers.iter().filter_map(|timer| timer.alarm).any(|alarm| alarm.timestamp <= event.watermark) {
                break;
            }
            let timestamp = event.timestamp();
            match &event.cause {
                &Cause::Record { input, offset, is_late } => {
                    assert!(is_late || timestamp == event.watermark, "a sorted record did not come at its time");
                    let alarm = Alarm { clock: Clock::Event, timestamp: event.watermark + DELAY_MS, delay: 0 };
                    let (key, name) = (event.record.key.clone(), format!("{input} {offset}").into());
                    effects.timers.push(TimerChange { key, name, alarm: Some(alarm) });
                }
                Cause::Timer { name, .. } => {
                    assert_eq!(timestamp, event.watermark, "the watermark passed a timer");
                    let record = Record::new(format!("{timestamp} {name}")).with_timestamp(timestamp.max(0));
                    effects.outputs.push(cauce_runtime::Emitted { output: 0, event: Some(effects.done), record });
                }
            }
            effects.done += 1;
        }
        Ok(effects)
    }
}

pub async fn deploy(world: &Arc<World>, inputs: [&str; 2]) {
    let request = DeployFunctionRequest {
        name: ECHOES.to_owned(),
        module: vec![7; 700].into(),
        inputs: inputs.map(str::to_owned).into(),
        outputs: vec![ECHOES.to_owned()],
        order: RecordOrder::EventTime.into(),
        lateness_ms: Some(any([0, 2000])),
        idle_ms: Some(any([300, 2000])),
        sorted_bytes_max: Some(any([1 << 10, 1 << 20])),
        ..Default::default()
    };
    ask!(world, insist request);
}

/// Returns once the inputs have gone idle and the watermark's own pace has fired the last timers.
pub async fn drain(world: &Arc<World>) {
    loop {
        letters::catch_up(world, ECHOES).await;
        let group = ask!(world, insist DescribeGroupRequest { name: ECHOES.to_owned() });
        if group.tasks.iter().all(|task| task.timers == 0) {
            assert!(group.tasks.iter().all(|task| task.state_bytes == 0), "state was miscounted: {:?}", group.tasks);
            world.count("late records", group.partitions.iter().map(|partition| partition.late).sum());
            world.count("early releases", group.partitions.iter().map(|partition| partition.released_early).sum());
            return letters::catch_up(world, ECHOES).await;
        }
        pause(200..201).await;
    }
}

/// Each has a log for each partition.
pub fn check(inputs: [&[Log]; 2], echoes: &[Log]) {
    for (partition, echoes) in echoes.iter().enumerate() {
        let texts =
            echoes.values().map(|(_, value)| str::from_utf8(value.as_ref().unwrap()).unwrap().split_once(' ').unwrap());
        let (times, places): (Vec<i64>, Vec<_>) =
            texts.map(|(time, place)| (time.parse::<i64>().unwrap(), place.to_owned())).unzip();
        assert!(times.is_sorted(), "timers fired out of order: {times:?}");
        let wanted =
            (0..2).flat_map(|input| inputs[input][partition].keys().map(move |offset| format!("{input} {offset}")));
        let (count, places) = (places.len(), BTreeSet::from_iter(places));
        assert_eq!(count, places.len(), "a record was echoed twice");
        assert_eq!(places, wanted.collect(), "some records were never echoed");
    }
}

//! Clients that try each call once and note what they were told, and the checks of all that afterwards.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use cauce_proto::{
    Error, Reason,
    v1::{Edge, FetchRequest, ProduceRequest, Record, fetch_request::From, log_client::LogClient},
};
use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};
use tonic::transport::Channel;

use crate::cluster::Cluster;

const TOPIC: &str = "history";
const CALL_TIME_MAX: Duration = Duration::from_secs(3);
const CALLS_MAX: usize = 100_000;

#[derive(Clone, Debug)]
struct Call {
    began: Instant,
    ended: Instant,
    answer: Answer,
}

#[derive(Clone, Debug)]
enum Answer {
    Stored {
        value: String,
        offset: u64,
    },
    Refused {
        value: String,
    },
    Unknown {
        value: String,
    },
    /// The leader confirmed that the partition ends here.
    End(u64),
    Read {
        offset: u64,
        values: Vec<String>,
    },
}

pub struct History {
    stop: Arc<AtomicBool>,
    clients: JoinSet<Vec<Call>>,
}

impl History {
    /// One client for each broker, which it stays with whatever happens to that.
    pub fn record(cluster: &Cluster) -> Self {
        cluster.run(&format!("topic create {TOPIC} --partitions 1"));
        let stop = Arc::new(AtomicBool::new(false));
        Self { clients: (1..=3).map(|broker| client(broker, cluster.channel(broker), stop.clone())).collect(), stop }
    }

    pub async fn check(self, cluster: &Cluster) {
        self.stop.store(true, Ordering::Relaxed);
        let calls = self.clients.join_all().await.concat();
        assert!(calls.iter().filter(|call| matches!(call.answer, Answer::Stored { .. })).count() > 50);
        assert_eq!(check(&calls, &cluster.values(TOPIC)), Ok(()));
    }
}

async fn client(name: u32, channel: Channel, stop: Arc<AtomicBool>) -> Vec<Call> {
    let (mut log, mut calls, mut end) = (LogClient::new(channel), Vec::new(), 0);
    for number in (0..CALLS_MAX).take_while(|_| !stop.load(Ordering::Relaxed)) {
        let (began, value) = (Instant::now(), format!("{name}-{number}"));
        let answer = if number % 3 == 0 {
            let records = vec![Record { value: Some(value.clone().into()), ..Record::default() }];
            let produce = log.produce(ProduceRequest { topic: TOPIC.into(), records, ..Default::default() });
            Some(match timeout(CALL_TIME_MAX, produce).await.map(|answer| answer.map_err(Error::from)) {
                Ok(Ok(stored)) => Answer::Stored { value, offset: stored.into_inner().positions[0].offset },
                Ok(Err(error)) if error.reason() != Reason::OutcomeUnknown => Answer::Refused { value },
                _ => Answer::Unknown { value },
            })
        } else {
            let from = if number % 3 == 1 { From::Edge(Edge::Latest.into()) } else { From::Offset(end - end.min(5)) };
            let fetch = log.fetch(FetchRequest { topic: TOPIC.into(), from: Some(from), ..Default::default() });
            timeout(CALL_TIME_MAX, fetch).await.ok().and_then(Result::ok).map(|read| {
                let read = read.into_inner();
                let text = |record: Record| String::from_utf8(record.value.unwrap().into()).unwrap();
                end = read.next_offset;
                match from {
                    From::Edge(_) => Answer::End(read.offset),
                    _ => Answer::Read { offset: read.offset, values: read.records.into_iter().map(text).collect() },
                }
            })
        };
        calls.extend(answer.map(|answer| Call { began, ended: Instant::now(), answer }));
        sleep(Duration::from_millis(10)).await;
    }
    calls
}

/// Whether the calls could have been made, one at a time and each within its own span, on one copy of `log`.
fn check(calls: &[Call], log: &[String]) -> Result<(), String> {
    let mut unexplained: HashMap<_, _> = (0..).zip(log).map(|(offset, value)| (value, offset)).collect();
    if unexplained.len() < log.len() {
        return Err("a record is stored twice".to_owned());
    }
    // When each call ended, and how long it showed the log to be by then.
    let mut lengths = Vec::new();
    for call in calls {
        let (is_true, length) = match &call.answer {
            Answer::Stored { value, offset } => (unexplained.remove(value) == Some(*offset), offset + 1),
            Answer::Refused { value } => (!unexplained.contains_key(value), 0),
            Answer::Unknown { value } => {
                unexplained.remove(value);
                continue;
            }
            Answer::End(end) => (*end <= log.len() as u64, *end),
            Answer::Read { offset, values } => {
                (log.get(*offset as usize..).is_some_and(|rest| rest.starts_with(values)), offset + values.len() as u64)
            }
        };
        if !is_true {
            return Err(format!("the log contradicts {call:?}"));
        }
        lengths.push((call.ended, length));
    }
    for call in calls {
        let (Answer::Stored { offset: length, .. } | Answer::End(length)) = call.answer else { continue };
        if lengths.iter().any(|&(ended, earlier)| ended < call.began && earlier > length) {
            return Err(format!("the log had been longer before {call:?}"));
        }
    }
    unexplained.keys().next().map_or(Ok(()), |value| Err(format!("nobody wrote {value}")))
}

#[test]
fn the_checker_catches_each_kind_of_anomaly() {
    let judge = |answers: &[Answer], log: &[&str]| {
        let (zero, second) = (Instant::now(), Duration::from_secs(1));
        let call = |(at, answer): (u32, &Answer)| Call {
            began: zero + 2 * at * second,
            ended: zero + (2 * at + 1) * second,
            answer: answer.clone(),
        };
        check(&Vec::from_iter((0..).zip(answers).map(call)), &Vec::from_iter(log.iter().map(|&value| value.to_owned())))
            .is_ok()
    };
    let stored = |value: &str, offset| Answer::Stored { value: value.into(), offset };
    assert!(judge(&[stored("a", 0), Answer::Unknown { value: "b".into() }, Answer::End(1)], &["a", "b"]));
    assert!(!judge(&[stored("a", 0)], &[]), "lost");
    assert!(!judge(&[stored("a", 1)], &["a", "a"]), "doubled");
    assert!(!judge(&[Answer::Refused { value: "a".into() }], &["a"]), "refused and stored");
    assert!(!judge(&[stored("b", 1), stored("a", 0)], &["a", "b"]), "out of order");
    assert!(!judge(&[stored("a", 0), Answer::End(0)], &["a"]), "stale");
    assert!(!judge(&[Answer::Read { offset: 0, values: vec!["a".into()] }], &[]), "read and never committed");
}

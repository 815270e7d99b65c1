//! The last hour of censuses, in memory, and the rates that follow from them.

use std::{collections::VecDeque, time::Duration};

use cauce_proto::v1::{ActivityPoint, GroupState};

use super::Census;

pub const INTERVAL: Duration = Duration::from_millis(INTERVAL_MS as u64);
const INTERVAL_MS: i64 = 5000;
const SPAN_MS: i64 = 60 * 60 * 1000;
/// 8 MiB of them. A cluster with over 360 topics and groups therefore has less than an hour.
const COUNTS_MAX: usize = 1 << 18;

/// Oldest first, and about an interval apart at least.
#[derive(Default)]
pub struct History(VecDeque<Sample>);

struct Sample {
    time: i64,
    /// Sorted by the ids of topics and groups, which never coincide.
    counts: Vec<(u64, Counts)>,
}

#[derive(Clone, Copy, Default)]
struct Counts {
    records: u64,
    bytes: u64,
    lag: u64,
}

impl History {
    /// Gives the census its rates, and keeps it if the last is old enough.
    pub fn note(&mut self, census: &mut Census) {
        let now = Sample::of(census);
        // The clock has been set back.
        self.0.retain(|sample| sample.time <= now.time);
        let is_old = |sample: &&Sample| now.time - sample.time >= INTERVAL_MS;
        if let Some(then) = self.0.iter().rfind(is_old).or(self.0.front()) {
            for (&id, topic) in &mut census.topics {
                let point = now.since(then, &[id]).unwrap_or_default();
                (topic.record_rate, topic.byte_rate) = (point.record_rate, point.byte_rate);
            }
            for (&id, group) in &mut census.groups {
                group.record_rate = now.since(then, &[id]).unwrap_or_default().record_rate;
            }
        }
        if self.0.back().as_ref().is_none_or(is_old) {
            self.0.retain(|sample| now.time - sample.time <= SPAN_MS);
            self.0.push_back(now);
            let mut excess = self.0.iter().map(|sample| sample.counts.len()).sum::<usize>().saturating_sub(COUNTS_MAX);
            while excess > 0 {
                excess = excess.saturating_sub(self.0.pop_front().map_or(excess, |dropped| dropped.counts.len()));
            }
        }
    }

    /// For these topics or groups together.
    pub fn points(&self, ids: &[u64], since: i64) -> Vec<ActivityPoint> {
        let steps = self.0.iter().zip(self.0.iter().skip(1)).filter(|(_, now)| now.time >= since);
        steps.filter_map(|(then, now)| now.since(then, ids)).collect()
    }

    /// A topic's bytes a second, over all that is kept.
    pub fn sustained_byte_rate(&self, topic: u64) -> f64 {
        let mut known = self.0.iter().filter(|sample| sample.get(topic).is_some());
        let point = known.next().zip(known.next_back()).and_then(|(then, now)| now.since(then, &[topic]));
        point.map_or(0.0, |point| point.byte_rate)
    }

    pub fn span_ms(&self) -> u64 {
        self.0.front().zip(self.0.back()).map_or(0, |(first, last)| first.time.abs_diff(last.time))
    }
}

impl Sample {
    fn of(census: &Census) -> Self {
        let topics = census.topics.iter().filter(|(_, topic)| topic.is_complete);
        let groups = census.groups.iter().filter(|(_, group)| group.state() != GroupState::Unspecified);
        let mut counts = Vec::from_iter(
            (topics.map(|(&id, it)| (id, Counts { records: it.records_appended, bytes: it.bytes_appended, lag: 0 })))
                .chain(groups.map(|(&id, it)| (id, Counts { records: it.position, bytes: 0, lag: it.lag }))),
        );
        counts.sort_unstable_by_key(|&(id, _)| id);
        Self { time: census.time, counts }
    }

    fn get(&self, id: u64) -> Option<Counts> {
        self.counts.binary_search_by_key(&id, |&(id, _)| id).ok().map(|at| self.counts[at].1)
    }

    /// `None` if none of them is in both.
    fn since(&self, then: &Self, ids: &[u64]) -> Option<ActivityPoint> {
        let seconds = Some((self.time - then.time) as f64 / 1000.0).filter(|&seconds| seconds > 0.0)?;
        let mut sum = None;
        for (now, then) in ids.iter().filter_map(|&id| self.get(id).zip(then.get(id))) {
            let sum = sum.get_or_insert(ActivityPoint { time: self.time, ..ActivityPoint::default() });
            sum.record_rate += now.records.saturating_sub(then.records) as f64 / seconds;
            sum.byte_rate += now.bytes.saturating_sub(then.bytes) as f64 / seconds;
            sum.lag += now.lag;
        }
        sum
    }
}

#[cfg(test)]
mod tests {
    use cauce_proto::v1::TopicActivity;

    use super::*;

    /// Each topic has taken ten records of 100 bytes a second.
    fn census(topics: u64, time: i64) -> Census {
        let (records_appended, bytes_appended) = (time as u64 / 100, time as u64);
        let topic = TopicActivity { is_complete: true, records_appended, bytes_appended, ..Default::default() };
        let topics = (0..topics).map(|id| (id, topic.clone())).collect();
        Census { time, catalog: Default::default(), topics, groups: Default::default() }
    }

    #[test]
    fn it_keeps_an_hour_however_often_it_is_asked() {
        let mut history = History::default();
        for second in 1..=5000 {
            let mut census = census(2, 1000 * second);
            history.note(&mut census);
            assert_eq!(census.topics[&1].record_rate, if second == 1 { 0.0 } else { 10.0 });
        }
        let points = history.points(&[0, 1, 7], 0);
        assert_eq!((points.len(), points[0].byte_rate, history.span_ms()), (720, 2000.0, SPAN_MS as u64));
        assert_eq!([0, 7].map(|topic| history.sustained_byte_rate(topic)), [1000.0, 0.0]);
    }

    #[test]
    fn many_topics_shorten_it_and_a_clock_that_goes_back_does_not_stop_it() {
        let mut history = History::default();
        (0..40).for_each(|step| history.note(&mut census(8192, INTERVAL_MS * step)));
        assert_eq!(history.0.len(), COUNTS_MAX / 8192);
        (0..3).for_each(|step| history.note(&mut census(1, INTERVAL_MS * step)));
        assert_eq!(history.points(&[0], 0).len(), 2);
    }
}

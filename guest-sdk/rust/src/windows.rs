//! Windows that close when the watermark reaches their end.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Context, Function, Timestamp, time::millis};

/// The time from `start` up to but not including `end`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Window {
    pub start: Timestamp,
    pub end: Timestamp,
}

impl Window {
    /// The time to give a result, so that a window downstream counts it in the same period.
    pub fn last(self) -> Timestamp {
        self.end - Duration::from_millis(1)
    }

    fn rank(self) -> (Timestamp, Timestamp) {
        (self.end, self.start)
    }
}

/// A key's open windows, each with what has been added up for it. Keep it in the function's `State`, add to it in
/// `on_record`, and [`close`](Self::close) it in `on_timer`.
///
/// It uses the timer `window-ID`, so several in one state need different `ID`s.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Windows<A, const ID: u8 = 0> {
    /// By end.
    open: Vec<(Window, A)>,
}

impl<A: Default, const ID: u8> Windows<A, ID> {
    /// The window of this size that has the event's time, unless it has closed. Windows begin at multiples of their size
    /// since 1970, so days begin at midnight UTC.
    pub fn tumbling<F: Function>(&mut self, size: Duration, cx: &mut Context<F>) -> Option<&mut A> {
        self.hopping(size, size, cx).next()
    }

    /// Likewise for windows that begin every `hop`: those that have the event's time, and have not closed.
    ///
    /// # Panics
    /// If `hop` is under a millisecond.
    pub fn hopping<'w, F: Function>(
        &'w mut self,
        size: Duration,
        hop: Duration,
        cx: &mut Context<F>,
    ) -> impl Iterator<Item = &'w mut A> + use<'w, A, F, ID> {
        assert!(millis(hop) > 0, "a window's size and hop are at least a millisecond");
        let now = cx.now();
        let mut start = now - Duration::from_millis(now.as_millis().rem_euclid(millis(hop) as i64) as u64);
        while start + size > now && Some(start + size) > cx.watermark() {
            let window = Window { start, end: start + size };
            if let Err(place) = self.open.binary_search_by_key(&window.rank(), |(open, _)| open.rank()) {
                self.open.insert(place, (window, A::default()));
            }
            start = start - hop;
        }
        self.arm(cx);
        self.open.iter_mut().filter(move |(window, _)| window.start <= now && now < window.end).map(|(_, sum)| sum)
    }

    /// The run of events that are less than `gap` apart, unless it has closed. It ends `gap` after its last event. An event
    /// that bridges two sessions has the later one merged into the earlier.
    pub fn session<F: Function>(
        &mut self,
        gap: Duration,
        cx: &mut Context<F>,
        mut merge: impl FnMut(&mut A, A),
    ) -> Option<&mut A> {
        let own = Window { start: cx.now(), end: cx.now() + gap };
        let touched = self.open.extract_if(.., |(open, _)| open.start < own.end && own.start < open.end);
        let joined = touched.reduce(|(earlier, mut sum), (later, more)| {
            merge(&mut sum, more);
            (Window { end: later.end, ..earlier }, sum)
        });
        let (joined, sum) = joined.or_else(|| (Some(own.end) > cx.watermark()).then(|| (own, A::default())))?;
        let window = Window { start: joined.start.min(own.start), end: joined.end.max(own.end) };
        let place = self.open.partition_point(|(open, _)| open.rank() < window.rank());
        self.open.insert(place, (window, sum));
        self.arm(cx);
        Some(&mut self.open[place].1)
    }

    /// Takes out the windows that have ended, the earliest first.
    pub fn close<F: Function>(&mut self, cx: &mut Context<F>) -> Vec<(Window, A)> {
        let ended = self.open.partition_point(|(open, _)| Some(open.end) <= cx.watermark());
        let closed = self.open.drain(..ended).collect();
        self.arm(cx);
        closed
    }

    /// Even if it should be set already, since a timer that has become a dead letter is not.
    fn arm<F: Function>(&self, cx: &mut Context<F>) {
        if let Some((first, _)) = self.open.first().filter(|(first, _)| cx.timer().is_none() || first.end > cx.now()) {
            cx.set_named_timer(&format!("window-{ID}"), first.end);
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::prelude::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[derive(Deserialize)]
    enum Counter {
        Tumbling,
        Hopping,
        Session,
    }

    impl Function for Counter {
        type Input = ();
        type State = Windows<u32>;
        type Output = (i64, i64, u32);

        fn on_record(&self, (): (), windows: &mut Windows<u32>, cx: &mut Context<Self>) -> Result<()> {
            let counts = match self {
                Self::Tumbling => Vec::from_iter(windows.tumbling(10 * SECOND, cx)),
                Self::Hopping => Vec::from_iter(windows.hopping(10 * SECOND, 5 * SECOND, cx)),
                Self::Session => Vec::from_iter(windows.session(10 * SECOND, cx, |count, more| *count += more)),
            };
            counts.into_iter().for_each(|count| *count += 1);
            Ok(())
        }

        fn on_timer(&self, windows: &mut Windows<u32>, cx: &mut Context<Self>) -> Result<()> {
            if cx.now() == Timestamp::from_millis(10_000) && cx.watermark() == Some(cx.now()) {
                return Err(Error::reject("the first window fails once"));
            }
            for (Window { start, end }, count) in windows.close(cx) {
                cx.emit((start.as_millis() / 1000, end.as_millis() / 1000, count));
            }
            Ok(())
        }
    }

    /// The watermark is at 100 s while the records come.
    fn counts(counter: Counter, seconds: &[i64]) -> Vec<(i64, i64, u32)> {
        let mut counter = Harness::new(counter);
        counter.advance(100 * SECOND).unwrap();
        for second in seconds {
            counter
                .send_message(Message::new(()).with_key("k").with_timestamp(Timestamp::from_millis(1000 * second)))
                .unwrap();
        }
        counter.advance(100 * SECOND).unwrap();
        assert_eq!(counter.state("k"), None);
        counter.take_output("k")
    }

    #[test]
    fn a_tumbling_window_has_its_start_and_not_its_end_and_never_reopens() {
        assert_eq!(counts(Counter::Tumbling, &[110, 100, 109, 99]), [(100, 110, 2), (110, 120, 1)]);
    }

    #[test]
    fn a_window_whose_timer_has_failed_holds_up_no_other() -> Result<()> {
        let mut counter = Harness::new(Counter::Tumbling);
        counter.send("k", ())?;
        assert!(counter.advance(10 * SECOND).is_err());
        counter.advance(SECOND)?;
        counter.send("k", ())?;
        counter.advance(10 * SECOND)?;
        assert_eq!(counter.take_output("k"), [(0, 10, 1), (10, 20, 1)]);
        Ok(())
    }

    #[test]
    fn a_record_counts_in_each_hopping_window_that_is_still_open() {
        assert_eq!(counts(Counter::Hopping, &[107, 99]), [(95, 105, 1), (100, 110, 1), (105, 115, 1)]);
    }

    #[test]
    fn a_record_between_two_sessions_joins_them() {
        assert_eq!(counts(Counter::Session, &[100, 118, 128, 109, 90]), [(100, 128, 3), (128, 138, 1)]);
    }
}

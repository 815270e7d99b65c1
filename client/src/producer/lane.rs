//! One partition's batches, between the callers who fill them and the sender that takes them.

use std::{collections::VecDeque, sync::Arc};

use bytes::Bytes;
use cauce_record::BatchBuilder;
use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, OwnedSemaphorePermit, oneshot},
    time::Instant,
};

use crate::{Error, Reason, Record, Result, v1::Duplicate};

/// What an id counts for in a batch's size, beyond its bytes. It also bounds their number.
const ID_OVERHEAD_BYTES: usize = 16;

/// A batch's first offset, and the records that were left out of it.
pub(super) type Answer = (u64, Arc<[Duplicate]>);
pub(super) type Outcome = Shared<BoxFuture<'static, Result<Answer>>>;

/// A batch that is being filled.
pub(super) struct Load {
    pub records: BatchBuilder,
    /// For each record, up to the last that has one.
    pub ids: Vec<Bytes>,
    id_bytes: usize,
}

pub(super) struct Lane {
    batch_bytes: usize,
    state: Mutex<State>,
    /// Signalled when a batch is begun or filled, or the lane is closed.
    pub changed: Notify,
}

#[derive(Default)]
struct State {
    /// Only the last can have room. The producer's buffer bounds them.
    batches: VecDeque<(Load, Ticket)>,
    /// Of the newest batch.
    outcome: Option<Outcome>,
    /// The size of the batch last taken, which the next is likely to reach.
    size_hint: usize,
    acknowledged: u64,
    duplicates: u64,
    failure: Option<Error>,
    closed: bool,
}

/// What is owed to the callers whose records are in one batch.
pub(super) struct Ticket {
    pub queued_at: Instant,
    answer: oneshot::Sender<Result<Answer>>,
    room: OwnedSemaphorePermit,
}

impl Ticket {
    pub fn answer(self, outcome: Result<Answer>) {
        let _nobody_waits = self.answer.send(outcome);
    }
}

impl Lane {
    pub fn new(batch_bytes: usize) -> Self {
        Self { batch_bytes, state: Mutex::default(), changed: Notify::new() }
    }

    /// Returns the outcome of the batch that took the record, and the record's number in it.
    pub fn push(&self, record: &Record, id: Option<Bytes>, room: OwnedSemaphorePermit) -> Result<(Outcome, u32)> {
        let state = &mut *self.state.lock();
        if let Some(failure) = &state.failure {
            return Err(failure.clone());
        }
        match state.batches.back_mut().filter(|(load, _)| !self.is_full(load)) {
            Some((_, ticket)) => ticket.room.merge(room),
            None => {
                let (answer, outcome) = oneshot::channel();
                let abandoned = |_| {
                    Err(Error::new(Reason::OutcomeUnknown, "the runtime stopped before the batch was acknowledged"))
                };
                state.outcome = Some(outcome.map(move |outcome| outcome.unwrap_or_else(abandoned)).boxed().shared());
                let ticket = Ticket { queued_at: Instant::now(), answer, room };
                let load = Load { records: BatchBuilder::with_capacity(state.size_hint), ids: Vec::new(), id_bytes: 0 };
                state.batches.push_back((load, ticket));
            }
        }
        let (load, _) = state.batches.back_mut().expect("a batch is open");
        let number = load.records.count();
        load.records.push(record);
        if let Some(id) = id {
            load.id_bytes += id.len();
            load.ids.resize(number as usize, Bytes::new());
            load.ids.push(id);
        }
        if number == 0 || self.is_full(load) {
            self.changed.notify_one();
        }
        Ok((state.outcome.clone().expect("an open batch has an outcome"), number))
    }

    /// The oldest batch, if it is full or `unfilled` ones are wanted too.
    pub fn take(&self, unfilled: bool) -> Option<(Load, Ticket)> {
        let mut state = self.state.lock();
        let taken = state.batches.pop_front_if(|(load, _)| unfilled || self.is_full(load))?;
        state.size_hint = taken.0.records.size();
        Some(taken)
    }

    pub fn last_outcome(&self) -> Option<Outcome> {
        self.state.lock().outcome.clone()
    }

    pub fn acknowledge(&self, records: u32, duplicates: usize) {
        let mut state = self.state.lock();
        state.acknowledged += u64::from(records);
        state.duplicates += duplicates as u64;
    }

    pub fn duplicates(&self) -> u64 {
        self.state.lock().duplicates
    }

    pub fn acknowledged(&self) -> u64 {
        self.state.lock().acknowledged
    }

    /// Fails every batch that is still queued, and every record that comes later.
    pub fn fail(&self, error: Error) {
        let mut state = self.state.lock();
        state.batches.drain(..).for_each(|(_, ticket)| ticket.answer(Err(error.clone())));
        state.failure = Some(error);
    }

    pub fn close(&self) {
        self.state.lock().closed = true;
        self.changed.notify_one();
    }

    pub fn is_finished(&self) -> bool {
        let state = self.state.lock();
        state.closed && state.batches.is_empty()
    }

    fn is_full(&self, Load { records, ids, id_bytes }: &Load) -> bool {
        let slots = if ids.is_empty() { 0 } else { records.count() as usize };
        records.size() + id_bytes + slots * ID_OVERHEAD_BYTES >= self.batch_bytes
    }
}

//! Memory that a client holds for as long as it takes to send a request, or to read an answer.

use std::{collections::BTreeMap, pin::pin, sync::Arc, time::Duration};

use cauce_proto::Result;
use parking_lot::Mutex;
use tokio::{
    sync::OwnedSemaphorePermit,
    time::{Instant, timeout},
};

use super::Caller;
use crate::budget::Room;

/// A client that holds a claim for this long loses its connection, if others need the room.
const HOLD_TIME_MAX: Duration = Duration::from_secs(3);
const EVICTION_INTERVAL: Duration = Duration::from_millis(250);

pub struct Claims {
    room: Room,
    /// One connection's part of it.
    own_room: fn(&Caller) -> &Room,
    /// By number, and so oldest first.
    held: Mutex<BTreeMap<u64, Holder>>,
}

/// Since when, and who unless it has been excused.
type Holder = (Instant, Option<Arc<Caller>>);

pub struct Claim {
    claims: Arc<Claims>,
    number: u64,
    _room: [OwnedSemaphorePermit; 2],
}

impl Claims {
    pub fn new(bytes: usize, own_room: fn(&Caller) -> &Room) -> Arc<Self> {
        Arc::new(Self { room: Room::new(bytes), own_room, held: Mutex::default() })
    }

    /// Room that its holder has another reason to give back in time.
    pub fn try_take(&self, bytes: usize) -> Result<OwnedSemaphorePermit> {
        self.room.try_take(bytes).inspect_err(|_| self.evict())
    }

    pub fn try_claim(self: &Arc<Self>, caller: &Arc<Caller>, bytes: usize) -> Result<Claim> {
        Ok(self.register(caller, [(self.own_room)(caller).try_take(bytes)?, self.room.try_take(bytes)?]))
    }

    pub async fn claim(self: &Arc<Self>, caller: &Arc<Caller>, bytes: usize) -> Result<Claim> {
        let (own, mut shared) = ((self.own_room)(caller).take(bytes).await?, pin!(self.room.take(bytes)));
        loop {
            match timeout(EVICTION_INTERVAL, &mut shared).await {
                Ok(shared) => return Ok(self.register(caller, [own, shared?])),
                Err(_) => self.evict(),
            }
        }
    }

    fn register(self: &Arc<Self>, caller: &Arc<Caller>, room: [OwnedSemaphorePermit; 2]) -> Claim {
        let mut held = self.held.lock();
        let number = held.last_key_value().map_or(0, |(last, _)| last + 1);
        held.insert(number, (Instant::now(), Some(caller.clone())));
        Claim { claims: self.clone(), number, _room: room }
    }

    fn evict(&self) {
        let held = self.held.lock();
        let overdue = held.values().take_while(|(since, _)| since.elapsed() >= HOLD_TIME_MAX);
        for caller in overdue.flat_map(|(_, caller)| caller).filter(|caller| !caller.hang_up.is_cancelled()) {
            tracing::warn!(client = ?caller.actor.user, "closing a connection that is slow to send or to read");
            caller.hang_up.cancel();
        }
    }
}

impl Claim {
    /// The client has done its part, and any further delay is the broker's.
    pub fn excuse(&self) {
        self.claims.held.lock().entry(self.number).and_modify(|(_, caller)| *caller = None);
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.claims.held.lock().remove(&self.number);
    }
}

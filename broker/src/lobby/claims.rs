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

/// A client that is this slow loses its connection, if others need its room. So does one that is waiting for the broker,
/// once another has waited this long for the room.
const HOLD_TIME_MAX: Duration = Duration::from_secs(3);
const EVICTION_INTERVAL: Duration = Duration::from_millis(250);

pub struct Claims {
    room: Room,
    /// A caller's part of it.
    own_room: fn(&Caller) -> &Room,
    /// By number, and so oldest first.
    held: Mutex<BTreeMap<u64, Holder>>,
}

struct Holder {
    caller: Arc<Caller>,
    since: Instant,
    is_excused: bool,
}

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
        self.room.try_take(bytes).inspect_err(|_| self.evict(|holder| !holder.is_excused))
    }

    pub fn try_claim(self: &Arc<Self>, caller: &Arc<Caller>, bytes: usize) -> Result<Claim> {
        Ok(self.register(caller, [(self.own_room)(caller).try_take(bytes)?, self.room.try_take(bytes)?]))
    }

    pub async fn claim(self: &Arc<Self>, caller: &Arc<Caller>, bytes: usize) -> Result<Claim> {
        let own_room = (self.own_room)(caller);
        let is_sibling = |other: &Arc<Caller>| (self.own_room)(other).is(own_room) && !Arc::ptr_eq(other, caller);
        let own = self.take(own_room, bytes, is_sibling).await?;
        Ok(self.register(caller, [own, self.take(&self.room, bytes, |_| true).await?]))
    }

    async fn take(
        &self,
        room: &Room,
        bytes: usize,
        is_in_it: impl Fn(&Arc<Caller>) -> bool,
    ) -> Result<OwnedSemaphorePermit> {
        let (began, mut taking) = (Instant::now(), pin!(room.take(bytes)));
        loop {
            if let Ok(taken) = timeout(EVICTION_INTERVAL, &mut taking).await {
                return taken;
            }
            self.evict(|holder| is_in_it(&holder.caller) && (!holder.is_excused || began.elapsed() >= HOLD_TIME_MAX));
        }
    }

    fn register(self: &Arc<Self>, caller: &Arc<Caller>, room: [OwnedSemaphorePermit; 2]) -> Claim {
        let mut held = self.held.lock();
        let number = held.last_key_value().map_or(0, |(last, _)| last + 1);
        held.insert(number, Holder { caller: caller.clone(), since: Instant::now(), is_excused: false });
        Claim { claims: self.clone(), number, _room: room }
    }

    fn evict(&self, is_in_the_way: impl Fn(&Holder) -> bool) {
        let held = self.held.lock();
        let overdue = held.values().take_while(|holder| holder.since.elapsed() >= HOLD_TIME_MAX);
        for Holder { caller, .. } in overdue.filter(|it| is_in_the_way(it) && !it.caller.hang_up.is_cancelled()) {
            tracing::warn!(client = ?caller.actor.user, "closing a connection that holds memory which others need");
            caller.hang_up.cancel();
        }
    }
}

impl Claim {
    /// The client has done its part, and any further delay is the broker's.
    pub fn excuse(&self) {
        self.claims.held.lock().entry(self.number).and_modify(|holder| holder.is_excused = true);
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.claims.held.lock().remove(&self.number);
    }
}

//! The writers of a Store.

use std::{collections::VecDeque, mem, ops::Range, sync::Arc};

use bytes::Bytes;
use cauce_proto::{Error, Result, internal::Link};
use cauce_replication::GroupId;
use futures_util::{FutureExt, TryFutureExt, future::BoxFuture};
use tokio::sync::Mutex;

use super::{Changes, Page, Patch, Store, encode, page::Slice, patch::Pile};
use crate::{kind, node::NodeHandle};

/// Resolves once a session's entry has been applied. After an error the session is of no more use.
pub type Commit = BoxFuture<'static, Result<()>>;

/// A chain of entries, each of which takes effect only if all before it did. So a writer may build on changes that have
/// not committed yet: if one is dropped, or another session opens, the rest are ignored.
pub struct Session {
    node: NodeHandle,
    group: GroupId,
    term: u64,
    /// What the Store's head will be once every proposal so far is applied.
    head: Arc<Mutex<Link>>,
    view: View,
}

/// A Store with a session's unsettled changes laid over it.
#[derive(Clone, Default)]
pub struct View {
    /// Absent if there are only changes, as in a trial.
    store: Option<Arc<Store>>,
    /// Oldest first.
    unsettled: VecDeque<Patch>,
}

impl Session {
    /// Fails unless this broker leads the group. On return, the local Store has every earlier session's changes.
    pub async fn open(node: &NodeHandle, group: GroupId) -> Result<Self> {
        let replica = node.directory().replica(group).ok_or(Error::not_leader(None))?;
        let leadership = *replica.leadership.borrow();
        let term = leadership.term.ok_or(Error::not_leader(leadership.leader))?;
        let store = replica.store.clone().expect("sessions are opened on Store groups");
        let opened = node.write(group, term, kind::OPEN, Bytes::new()).await.await;
        // Whether or not that entry commits, it changes no data.
        let session = opened.map_err(|error| if error.is_retryable() { error } else { Error::unavailable(error) })?;
        let head = Mutex::new(Link { session, sequence: 0 }).into();
        Ok(Self { node: node.clone(), group, term, head, view: View::of(store) })
    }

    /// Another writer in the same chain. Neither sees what the other has not settled, so each needs keys of its own.
    pub fn share(&self) -> Self {
        let Self { node, group, term, head, view } = self;
        Self {
            node: node.clone(),
            group: *group,
            term: *term,
            head: head.clone(),
            view: View { store: view.store.clone(), ..View::default() },
        }
    }

    /// Proposes changes, which the view shows from now on. Call [`settle`](Self::settle) once they have committed.
    /// No changes make no entry, and commit if the leadership turns out to have lasted until now.
    pub async fn propose(&mut self, patch: Patch) -> Commit {
        self.view.unsettled.push_back(patch.clone());
        if patch.is_empty() {
            return confirm(self.node.clone(), self.group, self.term).boxed();
        }
        let mut head = self.head.lock().await;
        let pending = self.node.write(self.group, self.term, kind::WRITE, encode(*head, &patch)).await;
        head.sequence += 1;
        pending.map_ok(drop).boxed()
    }

    /// The oldest unsettled proposal has committed, so the Store itself shows it now.
    pub fn settle(&mut self) {
        self.view.unsettled.pop_front().expect("something was proposed");
    }

    pub async fn commit(&mut self, changes: Changes) -> Result<()> {
        self.propose((&changes).into()).await.await?;
        self.settle();
        Ok(())
    }

    pub fn view(&self) -> View {
        self.view.clone()
    }
}

/// A follower can confirm too, but only once it has heard of the later term.
async fn confirm(node: NodeHandle, group: GroupId, term: u64) -> Result<()> {
    node.confirm(group).await?;
    let leadership = node.directory().leadership(group).unwrap_or_default();
    if leadership.term == Some(term) { Ok(()) } else { Err(Error::not_leader(leadership.leader)) }
}

/// Reads block.
impl View {
    pub fn of(store: Arc<Store>) -> Self {
        Self { store: Some(store), unsettled: VecDeque::new() }
    }

    /// Changes a view that has no Store.
    pub fn absorb(&mut self, patch: Patch) {
        let mut pile = Pile(mem::take(&mut self.unsettled).into());
        pile.push_within(patch, usize::MAX);
        if let [only] = &mut pile.0[..] {
            *only = only.without_deletions();
        }
        self.unsettled = pile.0.into();
    }

    pub fn get(&self, key: &[u8]) -> anyhow::Result<Option<Bytes>> {
        match self.unsettled.iter().rev().find_map(|patch| patch.get(key)) {
            Some(value) => Ok(value),
            None => self.store.as_ref().map_or(Ok(None), |store| store.get(key)),
        }
    }

    /// The start of a range, with `draft` laid over it.
    pub fn page(&self, keys: &Range<Bytes>, bytes_max: usize, draft: &Changes) -> anyhow::Result<Page> {
        if keys.is_empty() {
            return Ok(Page::default());
        }
        let mut slices = self.store.as_ref().map_or(Ok(Vec::new()), |store| store.slices(keys, bytes_max))?;
        slices.extend(self.unsettled.iter().map(|patch| Slice::of(patch.within(keys), bytes_max)));
        slices.push(Slice::of(draft.range(keys.clone()).map(|(key, value)| (key.clone(), value.clone())), bytes_max));
        Ok(Page::merge(slices, bytes_max))
    }
}

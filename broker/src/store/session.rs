//! The one writer of a Store.

use std::{collections::VecDeque, sync::Arc};

use bytes::Bytes;
use cauce_proto::{Error, Result, internal::Link};
use cauce_replication::GroupId;

use super::{Changes, Store, encode};
use crate::{
    kind,
    node::{NodeHandle, Pending},
};

/// Resolves once a session's entry has been applied. After an error the session is of no more use.
pub type Commit = Pending;

/// A chain of entries, each of which takes effect only if all before it did. So a writer may build on changes that have
/// not committed yet: if one is dropped, or another session opens, the rest are ignored.
pub struct Session {
    node: NodeHandle,
    group: GroupId,
    term: u64,
    /// What the Store's head will be once every proposal so far is applied.
    head: Link,
    view: View,
}

/// A Store with a session's unsettled changes laid over it.
#[derive(Clone)]
pub struct View {
    pub store: Arc<Store>,
    /// Oldest first.
    unsettled: VecDeque<Arc<Changes>>,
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
        let view = View { store, unsettled: VecDeque::new() };
        Ok(Self { node: node.clone(), group, term, head: Link { session, sequence: 0 }, view })
    }

    /// Proposes `changes`, which the view shows from now on. Call [`settle`](Self::settle) once they have committed.
    pub async fn propose(&mut self, changes: Changes) -> Commit {
        let payload = encode(self.head, &changes);
        self.head.sequence += 1;
        self.view.unsettled.push_back(changes.into());
        self.node.write(self.group, self.term, kind::WRITE, payload).await
    }

    /// The oldest unsettled proposal has committed, so the Store itself shows it now.
    pub fn settle(&mut self) {
        self.view.unsettled.pop_front().expect("something was proposed");
    }

    pub async fn commit(&mut self, changes: Changes) -> Result<()> {
        self.propose(changes).await.await?;
        self.settle();
        Ok(())
    }

    pub fn view(&self) -> View {
        self.view.clone()
    }
}

impl View {
    /// Blocks.
    pub fn get(&self, key: &[u8]) -> anyhow::Result<Option<Bytes>> {
        match self.unsettled.iter().rev().find_map(|changes| changes.get(key)) {
            Some(value) => Ok(value.clone()),
            None => self.store.get(key),
        }
    }
}

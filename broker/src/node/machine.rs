//! The state that a group's entries build.

use std::sync::Arc;

use cauce_storage::Entry;
use tokio::sync::oneshot;

use crate::{
    partition::{Bounds, Partition},
    store::{Applied, Image, Store},
};

pub enum Machine {
    Partition {
        applied: Box<Partition>,
        /// On a leader, what the partition will be once its batches are applied.
        proposed: Option<Box<Partition>>,
        /// Whether `applied` is ahead of its checkpoint.
        changed: bool,
    },
    Store(Arc<Store>),
}

/// A machine as it was at one entry.
pub enum Capture {
    Partition(Box<Partition>),
    Store(oneshot::Receiver<Image>),
}

impl Machine {
    pub fn partition(applied: Partition) -> Self {
        Self::Partition { applied: applied.into(), proposed: None, changed: false }
    }

    pub fn apply(&mut self, entry: &Entry) -> anyhow::Result<Applied> {
        match self {
            Self::Store(store) => store.apply(entry),
            Self::Partition { applied, changed, .. } => {
                *changed = true;
                applied.bounds.bytes_appended += entry.size() as u64;
                applied.apply(entry.index, &entry.envelope).map(|()| Applied::Writes(None))
            }
        }
    }

    pub fn capture(&self) -> Capture {
        match self {
            Self::Partition { applied, .. } => Capture::Partition(applied.clone()),
            Self::Store(store) => Capture::Store(store.capture()),
        }
    }

    pub fn bounds(&self) -> Bounds {
        match self {
            Self::Partition { applied, .. } => applied.bounds,
            Self::Store(_) => Bounds::default(),
        }
    }

    pub fn store(&self) -> Option<&Arc<Store>> {
        if let Self::Store(store) = self { Some(store) } else { None }
    }
}

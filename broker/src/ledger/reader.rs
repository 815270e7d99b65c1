//! Reading a ledger. Every read blocks.

use std::{collections::btree_map, iter, ops::Range, sync::Arc};

use bytes::Bytes;
use cauce_proto::{Error, Result};
use prost::Message;

use super::{Keys, Name, PAGE_BYTES, Space, decode};
use crate::store::{Changes, View};

/// The first page of a scan is small, since most scans stop early.
const FIRST_PAGE_BYTES: usize = 4 << 10;

#[derive(Clone)]
pub struct Reader {
    keys: Keys,
    view: View,
    /// Laid over the view.
    pub(super) changes: Arc<Changes>,
}

impl Reader {
    pub fn new(keys: Keys, view: View) -> Self {
        Self { keys, view, changes: Arc::default() }
    }

    pub fn get<M: Message + Default>(&self, space: Space, name: impl Name) -> Result<Option<M>> {
        self.get_raw(space, &name.to_key())?.map(decode).transpose()
    }

    pub fn get_raw(&self, space: Space, rest: &[u8]) -> Result<Option<Bytes>> {
        let key = self.keys.key(space, rest);
        self.changes.get(&key).cloned().map_or_else(|| self.view.get(&key).map_err(Error::internal), Ok)
    }

    /// Those of a space from the name `from` on, each with its key's name.
    pub fn pairs(&self, space: Space, from: &[u8]) -> impl Iterator<Item = Result<(Bytes, Bytes)>> + use<'_> {
        self.pairs_in(self.keys.range(space, from))
    }

    /// Likewise, but only those before the name `end`.
    pub fn pairs_between(
        &self,
        space: Space,
        from: &[u8],
        end: &[u8],
    ) -> impl Iterator<Item = Result<(Bytes, Bytes)>> + use<'_> {
        self.pairs_in(self.keys.key(space, from)..self.keys.key(space, end))
    }

    fn pairs_in(&self, range: Range<Bytes>) -> impl Iterator<Item = Result<(Bytes, Bytes)>> + use<'_> {
        let (keys, mut bytes_max) = (self.keys, FIRST_PAGE_BYTES);
        let (mut unread, mut page) = (Some(range), btree_map::IntoIter::default());
        iter::from_fn(move || {
            loop {
                if let Some((key, value)) = page.next() {
                    return Some(Ok((keys.rest(&key), value)));
                }
                let range = unread.take()?;
                match self.view.page(&range, bytes_max, &self.changes) {
                    Ok(read) => (page, unread) = (read.pairs.into_iter(), read.next.map(|next| next..range.end)),
                    Err(error) => return Some(Err(Error::internal(error))),
                }
                bytes_max = (4 * bytes_max).min(PAGE_BYTES);
            }
        })
    }

    pub fn for_each<N: Name, M: Message + Default>(&self, space: Space, mut visit: impl FnMut(N, M)) -> Result<()> {
        self.pairs(space, &[]).try_for_each(|pair| {
            let (name, value) = pair?;
            // From a copy, since the caller may keep it for long, and the value may share a large patch's memory.
            visit(N::parse(&name)?, M::decode(&value[..]).map_err(Error::internal)?);
            Ok(())
        })
    }
}

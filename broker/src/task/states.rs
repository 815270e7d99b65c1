//! The state of a task's keys.

use bytes::Bytes;
use cauce_proto::{Error, Result};
use cauce_runtime::StateView;

use crate::ledger::{Draft, PAGE_BYTES, Space};

/// How many keys of cleared state one entry deletes.
const PURGE_KEYS_MAX: usize = 4096;

/// One generation of it, as a guest reads it.
pub struct States<'a> {
    pub(super) draft: &'a Draft<'a>,
    pub(super) generation: u32,
}

impl StateView for States<'_> {
    type Error = Error;

    fn get(&self, key: Option<&[u8]>) -> Result<Option<Bytes>> {
        match self.draft.get_raw(Space::States, &name(self.generation, key))? {
            Some(stored) if stored.first() == Some(&0) => Ok(Some(stored.slice(1..))),
            Some(_) => Err(Error::internal("a key's state has flags that this release does not know")),
            None => Ok(None),
        }
    }
}

pub fn write(draft: &mut Draft, generation: u32, key: Option<&[u8]>, state: Option<Bytes>) {
    draft.set_raw(Space::States, &name(generation, key), state.map(|state| [&[0], &state[..]].concat().into()));
}

/// Deletes some keys of the generations before this one, beginning at `from`. Returns where to go on, if need be.
pub fn purge(draft: &mut Draft, generation: u32, from: &[u8]) -> Result<Option<Bytes>> {
    let (mut stale, mut bytes) = (Vec::new(), 0);
    for pair in draft.pairs(Space::States, from) {
        let (name, state) = pair?;
        if name[..] >= generation.to_be_bytes()[..] || stale.len() == PURGE_KEYS_MAX || bytes >= PAGE_BYTES {
            break;
        }
        bytes += name.len() + state.len();
        stale.push(name);
    }
    stale.iter().for_each(|name| draft.set_raw(Space::States, name, None));
    Ok(stale.pop())
}

fn name(generation: u32, key: Option<&[u8]>) -> Vec<u8> {
    [&generation.to_be_bytes()[..], &[key.is_some().into()], key.unwrap_or_default()].concat()
}

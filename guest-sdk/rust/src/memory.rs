//! The entries and tables of a [`Harness`](crate::Harness).

use std::{cell::RefCell, collections::BTreeMap};

use crate::host::Host;

pub(crate) type Entries = BTreeMap<Vec<u8>, Vec<u8>>;

/// A host for batches that have one key.
#[derive(Default)]
pub struct Memory {
    pub(crate) entries: RefCell<Entries>,
    /// By number and key.
    pub(crate) tables: BTreeMap<(u32, Vec<u8>), Vec<u8>>,
}

impl Host for Memory {
    fn log(&self, line: &str) {
        eprintln!("{line}");
    }

    fn enter(&self, _: u32, _: i64, _: u64) {}

    fn get(&self, _: u32, name: &[u8]) -> Option<Vec<u8>> {
        self.entries.borrow().get(name).cloned()
    }

    fn put(&self, _: u32, name: &[u8], value: Option<&[u8]>) {
        match value {
            Some(value) => self.entries.borrow_mut().insert(name.into(), value.into()),
            None => self.entries.borrow_mut().remove(name),
        };
    }

    fn scan(&self, _: u32, start: &[u8], end: &[u8], limit: u32) -> Vec<(Vec<u8>, Vec<u8>)> {
        let entries = self.entries.borrow();
        let within = entries.range(start.to_vec()..).take_while(|(name, _)| name[..] < *end);
        within.take(limit as usize).map(|(name, value)| (name.clone(), value.clone())).collect()
    }

    fn look_up(&self, table: u32, key: &[u8]) -> Option<Vec<u8>> {
        self.tables.get(&(table, key.into())).cloned()
    }
}

//! What a guest may ask of the broker. Nothing that it writes leaves here until its call has succeeded.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use cauce_record::limits::RECORD_BYTES_MAX;

use crate::{
    EFFECTS_BYTES_MAX, Fault, Key, Logs, Registry, StateView,
    call::{WRITE_OVERHEAD_BYTES, check_size, stored_size},
    effects::Entries,
    instance::cauce::function::host::Host,
    limiter::Limiter,
    tidy,
    wasi::Wasi,
};

const NAME_BYTES_MAX: usize = 4 << 10;
/// A scan returns no more entries once it has this much.
const SCAN_BYTES: usize = 256 << 10;

/// The host's side of an instance.
pub(crate) struct Guest {
    pub limiter: Limiter,
    /// The thread's processor time at which the current call is over its limit.
    pub deadline: Duration,
    pub explanation: Option<String>,
    pub logs: Logs,
    pub wasi: Wasi,
    pub registry: Option<Arc<dyn Registry>>,
    /// Present during `process`.
    pub access: Option<Access>,
}

/// One call's way to the state.
pub(crate) struct Access {
    pub view: Arc<dyn StateView>,
    pub tables: usize,
    /// By slot.
    pub keys: Vec<Key>,
    /// The changes that `view` does not show.
    pub entries: Entries,
    /// The size of those that this call has made.
    pub bytes: usize,
}

impl Guest {
    fn access(&mut self) -> Result<&mut Access, Fault> {
        self.access
            .as_mut()
            .ok_or_else(|| Fault::Trap("it used its state or a table before it had an event".to_owned()))
    }
}

impl Access {
    fn key(&self, slot: u32) -> Result<Key, Fault> {
        self.keys.get(slot as usize).cloned().ok_or_else(|| Fault::BadEffect("a key that it was not given".to_owned()))
    }
}

impl Host for Guest {
    fn explain_trap(&mut self, message: String) -> wasmtime::Result<()> {
        self.explanation = Some(tidy(&message));
        Ok(())
    }

    fn log(&mut self, line: String) -> wasmtime::Result<()> {
        self.logs.push(&line);
        Ok(())
    }

    fn enter(&mut self, slot: u32, timestamp: i64, offset: u64) -> wasmtime::Result<()> {
        let key = self.access()?.key(slot)?;
        self.wasi.enter(key, timestamp, offset);
        Ok(())
    }

    fn get(&mut self, slot: u32, name: Vec<u8>) -> wasmtime::Result<Option<Vec<u8>>> {
        let access = self.access()?;
        let entry = (access.key(slot)?, name.into());
        let value = match access.entries.get(&entry) {
            Some(written) => written.clone(),
            None => access.view.entry(&entry.0, &entry.1).map_err(Fault::from)?,
        };
        Ok(value.map(Into::into))
    }

    fn put(&mut self, slot: u32, name: Vec<u8>, value: Option<Vec<u8>>) -> wasmtime::Result<()> {
        let (access, size) = (self.access()?, value.as_ref().map_or(0, Vec::len));
        check_size("an entry's name", name.len(), NAME_BYTES_MAX)?;
        check_size("an entry", size, RECORD_BYTES_MAX)?;
        let key = access.key(slot)?;
        let fixed = stored_size(&key) + name.len() + WRITE_OVERHEAD_BYTES;
        access.bytes += fixed + size;
        if access.bytes > EFFECTS_BYTES_MAX {
            return Err(Fault::EffectsTooLarge.into());
        }
        access.entries.insert((key, name.into()), value.map(Into::into));
        Ok(())
    }

    fn scan(
        &mut self,
        slot: u32,
        start: Vec<u8>,
        end: Vec<u8>,
        limit: u32,
    ) -> wasmtime::Result<Vec<(Vec<u8>, Vec<u8>)>> {
        let (access, mut found, mut bytes) = (self.access()?, Vec::new(), 0);
        let key = access.key(slot)?;
        if start >= end {
            return Ok(found);
        }
        let mut stored = access.view.entries(&key, &start, &end).peekable();
        let mut written = access.entries.range((key.clone(), start.into())..(key, end.into())).peekable();
        while found.len() < limit as usize && bytes < SCAN_BYTES {
            let next_stored = stored.peek().cloned().transpose().map_err(Fault::from)?;
            let comes_first = |name: &Bytes| next_stored.as_ref().is_none_or(|(stored, _)| name <= stored);
            let (name, value) = match (written.next_if(|((_, name), _)| comes_first(name)), &next_stored) {
                (Some(((_, name), value)), _) => (name, value.as_ref()),
                (None, Some((name, value))) => (name, Some(value)),
                (None, None) => break,
            };
            stored.next_if(|pair| pair.as_ref().is_ok_and(|(stored, _)| stored == name));
            if let Some(value) = value {
                bytes += name.len() + value.len() + WRITE_OVERHEAD_BYTES;
                found.push((name.to_vec(), value.to_vec()));
            }
        }
        Ok(found)
    }

    fn look_up(&mut self, table: u32, key: Vec<u8>) -> wasmtime::Result<Option<Vec<u8>>> {
        let access = self.access()?;
        if table as usize >= access.tables {
            return Err(Fault::BadEffect("a table that it was not given".to_owned()).into());
        }
        Ok(access.view.look_up(table, &key).map_err(Fault::from)?.map(Into::into))
    }

    fn to_json(&mut self, value: Vec<u8>) -> wasmtime::Result<Result<String, String>> {
        check_size("a value", value.len(), RECORD_BYTES_MAX)?;
        Ok(self
            .registry
            .as_ref()
            .ok_or("there is no schema registry here".to_owned())
            .and_then(|it| it.to_json(&value)))
    }
}

//! Holds a guest to its own memory limit, and all guests to the broker's.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use wasmtime::ResourceLimiter;

use crate::Fault;

/// What one element of a table costs the host.
const TABLE_ELEMENT_BYTES: usize = size_of::<usize>();

pub(crate) struct MemoryPool {
    bytes_free: AtomicUsize,
    refusals: AtomicUsize,
}

impl MemoryPool {
    pub fn new(bytes: usize) -> Self {
        Self { bytes_free: bytes.into(), refusals: 0.into() }
    }

    /// How often a guest has found it empty.
    pub fn refusals(&self) -> usize {
        self.refusals.load(Ordering::Relaxed)
    }
}

/// Counts all the memories and tables of one instance together, and gives them back when it is dropped.
pub(crate) struct Limiter {
    pool: Arc<MemoryPool>,
    bytes: usize,
    bytes_max: usize,
}

impl Limiter {
    pub fn new(pool: Arc<MemoryPool>, bytes_max: usize) -> Self {
        Self { pool, bytes: 0, bytes_max }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    fn grow(&mut self, bytes: usize) -> wasmtime::Result<bool> {
        if bytes > self.bytes_max - self.bytes {
            return Err(Fault::Memory(self.bytes_max).into());
        }
        let take = |free: usize| free.checked_sub(bytes);
        if self.pool.bytes_free.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take).is_err() {
            self.pool.refusals.fetch_add(1, Ordering::Relaxed);
            return Err(Fault::Crowded.into());
        }
        self.bytes += bytes;
        Ok(true)
    }
}

impl ResourceLimiter for Limiter {
    fn memory_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        self.grow(desired.saturating_sub(current))
    }

    fn table_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        self.grow(desired.saturating_sub(current).saturating_mul(TABLE_ELEMENT_BYTES))
    }

    fn instances(&self) -> usize {
        200
    }

    fn tables(&self) -> usize {
        20
    }

    /// Each reserves gigabytes of address space.
    fn memories(&self) -> usize {
        4
    }
}

impl Drop for Limiter {
    fn drop(&mut self) {
        self.pool.bytes_free.fetch_add(self.bytes, Ordering::Relaxed);
    }
}

//! The allocator, and giving back what it holds once a burst of work is over.

use std::{thread, time::Duration};

use bytesize::ByteSize;
use rustix::time::{ClockId, clock_gettime};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const INTERVAL: Duration = Duration::from_secs(2);
/// A process that used less processor time than this in an interval is idle.
const IDLE_TIME: Duration = Duration::from_millis(100);
/// A broker with a smaller budget would rather be small than fast.
const AMPLE_BUDGET: ByteSize = ByteSize::mib(512);

/// Sets from which size a freed buffer goes back to the system at once. Keeping it spares the next one its page faults.
/// Those of a start, which hold whole journal files, are never kept.
pub fn release_large_buffers(budget: ByteSize) {
    let kibibytes = if budget < AMPLE_BUDGET { 512 } else { 16 << 10 };
    mimalloc::option_set(mimalloc::sys::mi_option_arena_purge_immediate_size, kibibytes);
}

/// Allocators return freed memory to the system only in the course of later work, so an idle process would keep its peak.
pub fn release_when_idle() -> std::io::Result<()> {
    let used = || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap_or_default();
    let watch = move || loop {
        let before = used();
        thread::sleep(INTERVAL);
        if used() - before < IDLE_TIME {
            mimalloc::collect(true);
            trim_malloc();
        }
    };
    thread::Builder::new().name("memory".into()).spawn(watch).map(drop)
}

/// RocksDB allocates from the C library.
#[allow(unsafe_code)]
fn trim_malloc() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes the allocator's own locks, and touches only memory that is free.
    unsafe {
        libc::malloc_trim(0);
    }
}

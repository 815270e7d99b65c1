//! The thread that interrupts running guests, so that their time is checked. It sleeps while none runs.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
        mpsc::{self, SyncSender},
    },
    thread,
    time::Duration,
};

use wasmtime::Engine;

const EPOCH: Duration = Duration::from_millis(20);

/// The thread ends with the last clone.
#[derive(Clone)]
pub struct Epochs {
    running: Arc<AtomicUsize>,
    wake: SyncSender<()>,
}

impl Epochs {
    pub fn start(engine: Engine) -> Self {
        let (running, (wake, woken)) = (Arc::<AtomicUsize>::default(), mpsc::sync_channel(1));
        let epochs = Self { running: running.clone(), wake };
        let tick = move || {
            while running.load(SeqCst) > 0 || woken.recv().is_ok() {
                thread::sleep(EPOCH);
                engine.increment_epoch();
            }
        };
        thread::Builder::new().name("wasm-epochs".into()).spawn(tick).expect("a thread can be started");
        epochs
    }

    pub fn during<T>(&self, call: impl FnOnce() -> T) -> T {
        self.running.fetch_add(1, SeqCst);
        // If the channel is full, the thread will look again anyway.
        _ = self.wake.try_send(());
        let result = call();
        self.running.fetch_sub(1, SeqCst);
        result
    }
}

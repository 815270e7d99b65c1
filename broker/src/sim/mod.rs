//! A deterministic simulator: whole brokers, on a simulated clock, network and disk, in one thread.
//!
//! All that a broker does between its [`Platform`](crate::platform::Platform) and its operations is the production code.
//! A run sends records and faults for a while, then heals everything, demands progress, and checks the history.

/// Makes one of the broker's operations through [`World::call`], or until it succeeds through [`World::insist`].
macro_rules! ask {
    ($world:expr, insist $request:expr) => {
        $world.insist($request, super::world::perform).await
    };
    ($world:expr, $request:expr) => {
        $world.call(move |broker| super::world::perform(broker, $request)).await
    };
}

mod clients;
mod echo;
mod engine;
mod faults;
mod guest;
mod history;
mod letters;
mod machine;
mod members;
mod network;
mod store;
mod trials;
mod workers;
mod world;

use std::{
    cell::RefCell,
    convert::Infallible,
    env,
    ops::Range,
    panic,
    pin::pin,
    sync::{
        Once,
        atomic::{AtomicU64, Ordering},
    },
    thread,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    runtime::{Builder, RngSeed},
    task::yield_now,
    time::{sleep, timeout},
};
use world::{Outcome, Sabotage, World};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const SEEDS_DEFAULT: Range<u64> = 0..200;

#[test]
fn no_fault_loses_or_doubles_a_record() {
    let seeds = env::var("CAUCE_SEEDS").map_or(SEEDS_DEFAULT, |text| {
        let number = |text: &str| text.parse::<u64>().expect("CAUCE_SEEDS is a number, or a range such as 0..100");
        text.split_once("..").map_or_else(|| number(&text)..number(&text) + 1, |(from, to)| number(from)..number(to))
    });
    let (next, failed, total) = (AtomicU64::new(seeds.start), Mutex::new(Vec::new()), Mutex::new(Outcome::default()));
    let is_replay = seeds.end == seeds.start + 1;
    let work = || {
        for seed in std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)).take_while(|&seed| seed < seeds.end)
        {
            match run(seed, None, is_replay) {
                Ok(outcome) => total.lock().add(&outcome),
                Err(_) => failed.lock().push(seed),
            }
        }
    };
    thread::scope(|scope| {
        (0..thread::available_parallelism().map_or(1, usize::from)).for_each(|_| drop(scope.spawn(work)))
    });
    let (failed, total) = (failed.into_inner(), total.into_inner());
    assert!(failed.is_empty(), "seeds {failed:?} failed. To replay one: scripts/simulate {}", failed[0]);
    println!("seeds {seeds:?} passed: {:?}", total.counts);
    if seeds.end - seeds.start >= SEEDS_DEFAULT.end {
        for path in [
            "snapshots",
            "mends",
            "wipes",
            "removals",
            "records",
            "duplicates",
            "replays",
            "discards",
            "halts",
            "fencings",
            "lost leases",
            "late records",
            "early releases",
            "archive reads",
        ] {
            assert!(total.counts.contains_key(path), "no run had any {path}");
        }
    }
}

#[test]
fn one_seed_replays_a_run_exactly() {
    for seed in 0..6 {
        let [first, second] = [(); 2].map(|()| run(seed, None, false).expect("the seed passes"));
        assert_eq!(first, second, "seed {seed}");
    }
}

#[test]
fn acknowledging_before_the_sync_is_caught() {
    assert!(is_caught(Sabotage::AcknowledgeBeforeSync, history::LOST));
}

#[test]
fn skipping_the_outboxs_duplicate_check_is_caught() {
    assert!(is_caught(Sabotage::SkipOutboxCheck, "twice"));
}

#[test]
fn expiring_records_too_soon_is_caught() {
    assert!(is_caught(Sabotage::HalveRetention, history::EARLY));
}

/// By the check that it should offend, and not by some other consequence.
fn is_caught(sabotage: Sabotage, complaint: &str) -> bool {
    (0..100).any(|seed| run(seed, Some(sabotage), false).is_err_and(|panic| panic.contains(complaint)))
}

/// The error is the first panic, of a check or of a broker.
fn run(seed: u64, sabotage: Option<Sabotage>, is_replay: bool) -> Result<Outcome, String> {
    static HOOK: Once = Once::new();
    thread_local!(static PANIC: RefCell<Option<String>> = const { RefCell::new(None) });
    // Tokio would swallow the panic of a broker's task, which in production ends the process.
    HOOK.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if PANIC.with_borrow(Option::is_none) {
                PANIC.set(Some(panic.to_string()));
                report(panic);
            }
        }));
    });
    let simulate = move || {
        fastrand::seed(seed);
        let mut builder = Builder::new_current_thread();
        builder.enable_time().start_paused(true).rng_seed(RngSeed::from_bytes(&seed.to_le_bytes()));
        builder.build().unwrap().block_on(async {
            let world = World::new(sabotage);
            let _logging = is_replay.then(|| world.log());
            let mut run = pin!(world.run());
            while PANIC.with_borrow(Option::is_none) {
                if let Ok(outcome) = timeout(Duration::from_millis(200), &mut run).await {
                    return Some(outcome);
                }
            }
            None
        })
    };
    let judge = move || match (panic::catch_unwind(simulate), PANIC.take()) {
        (Ok(Some(outcome)), None) => Ok(outcome),
        (_, panic) => Err(panic.unwrap_or_default()),
    };
    thread::Builder::new().name(format!("seed {seed}")).spawn(judge).unwrap().join().unwrap()
}

/// Stands in for Tokio's, whose threads would make a run unrepeatable.
pub async fn spawn_blocking<T>(work: impl FnOnce() -> T) -> Result<T, Infallible> {
    dawdle().await;
    let done = work();
    dawdle().await;
    Ok(done)
}

/// Mostly lets other tasks run first, and now and then lets a good deal happen.
async fn dawdle() {
    match fastrand::u32(..400) {
        0 => pause(0..600).await,
        1..40 => pause(0..5).await,
        _ => yield_now().await,
    }
}

async fn pause(milliseconds: Range<u64>) {
    sleep(Duration::from_millis(fastrand::u64(milliseconds))).await;
}

fn one_in(count: u32) -> bool {
    fastrand::u32(..count) == 0
}

fn any<T>(items: impl IntoIterator<Item = T>) -> T {
    fastrand::choice(Vec::from_iter(items)).expect("there is something to choose from")
}

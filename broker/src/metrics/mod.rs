//! Prometheus metrics. Labels name operations, brokers, topics and groups, and never a partition, key, user or error.

mod exposition;

use std::{sync::Arc, time::Duration};

use cauce_proto::Error;
use prometheus::{Histogram, HistogramOpts, HistogramVec, IntCounterVec, IntGaugeVec, Opts, Registry, core::Collector};
use tokio::time::Instant;

pub use exposition::Exposition;

const BUCKETS_SECONDS: [f64; 12] = [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0, 30.0];
const VALID: &str = "the names are valid, and differ";

/// What this process counts as it happens.
pub struct Instruments {
    registry: Registry,
    operations: HistogramVec,
    failures: IntCounterVec,
    appends: Arc<Appends>,
}

struct Appends {
    durations: Histogram,
    failures: IntCounterVec,
}

/// Times one batch. It counts nothing unless it is stopped.
pub struct Stopwatch(Arc<Appends>, Instant);

impl Instruments {
    pub fn new() -> Self {
        let timed = |name, help| HistogramOpts::new(name, help).buckets(BUCKETS_SECONDS.into());
        let operations =
            timed("cauce_operation_duration_seconds", "How long this broker took to answer calls, on any listener.");
        let failures = Opts::new("cauce_operation_failures_total", "Calls that this broker answered with an error.");
        let appends =
            timed("cauce_append_duration_seconds", "From a batch reaching this broker as its leader until its commit.");
        let refusals = Opts::new("cauce_append_failures_total", "Batches that this broker could not commit.");
        let build = Opts::new("cauce_build_info", "The release that this broker runs.");

        let registry = Registry::new();
        #[cfg(target_os = "linux")]
        registry.register(Box::new(prometheus::process_collector::ProcessCollector::for_self())).expect(VALID);
        let build = register(&registry, IntGaugeVec::new(build, &["version"]).expect(VALID));
        build.with_label_values(&[env!("CARGO_PKG_VERSION")]).set(1);
        Self {
            operations: register(&registry, HistogramVec::new(operations, &["operation"]).expect(VALID)),
            failures: register(&registry, IntCounterVec::new(failures, &["operation", "reason"]).expect(VALID)),
            appends: Arc::new(Appends {
                durations: register(&registry, Histogram::with_opts(appends).expect(VALID)),
                failures: register(&registry, IntCounterVec::new(refusals, &["reason"]).expect(VALID)),
            }),
            registry,
        }
    }

    pub fn count_operation(&self, name: &str, took: Duration, error: Option<&Error>) {
        self.operations.with_label_values(&[name]).observe(took.as_secs_f64());
        if let Some(error) = error {
            self.failures.with_label_values(&[name, reason(error)]).inc();
        }
    }

    pub fn time_append(&self) -> Stopwatch {
        Stopwatch(self.appends.clone(), Instant::now())
    }

    pub fn registry(&self) -> Registry {
        self.registry.clone()
    }
}

impl Stopwatch {
    pub fn stop(self, error: Option<&Error>) {
        match error {
            None => self.0.durations.observe(self.1.elapsed().as_secs_f64()),
            Some(error) => self.0.failures.with_label_values(&[reason(error)]).inc(),
        }
    }
}

fn reason(error: &Error) -> &'static str {
    error.reason().as_str_name().trim_start_matches("REASON_")
}

fn register<C: Collector + Clone + 'static>(registry: &Registry, collector: C) -> C {
    registry.register(Box::new(collector.clone())).expect(VALID);
    collector
}

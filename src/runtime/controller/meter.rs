//! A controller's metrics, under controller-runtime's names.

pub(super) use imp::{Meter, Stopwatch};

#[cfg(feature = "metrics")]
mod imp {
    use metrics::{Counter, Gauge, Histogram, Unit, counter, gauge, histogram};
    use std::sync::Arc;
    use tokio::time::Instant;

    const RECONCILES: &str = "controller_runtime_reconcile_total";
    const ERRORS: &str = "controller_runtime_reconcile_errors_total";
    const TIME: &str = "controller_runtime_reconcile_time_seconds";
    const ACTIVE: &str = "controller_runtime_active_workers";
    const LIMIT: &str = "controller_runtime_max_concurrent_reconciles";

    pub struct Meter {
        succeeded: Counter,
        requeued: Counter,
        failed: Counter,
        errors: Counter,
        time: Histogram,
        active: Gauge,
    }

    impl Meter {
        /// A controller with no name has no series.
        pub fn new(controller: &str, concurrency: u16) -> Option<Arc<Self>> {
            if controller.is_empty() {
                return None;
            }
            metrics::describe_counter!(RECONCILES, "Reconciles that have ended, by result");
            metrics::describe_counter!(ERRORS, "Reconciles that have failed");
            metrics::describe_histogram!(TIME, Unit::Seconds, "Time that a reconcile took");
            metrics::describe_gauge!(ACTIVE, "Reconciles in progress");
            metrics::describe_gauge!(LIMIT, "How many reconciles may run at once; 0 is no limit");
            let labels = [("controller", controller.to_owned())];
            let reconciles = |result| counter!(RECONCILES, "controller" => controller.to_owned(), "result" => result);
            gauge!(LIMIT, &labels).set(concurrency);
            Some(Arc::new(Self {
                succeeded: reconciles("success"),
                requeued: reconciles("requeue_after"),
                failed: reconciles("error"),
                errors: counter!(ERRORS, &labels),
                time: histogram!(TIME, &labels),
                active: gauge!(ACTIVE, &labels),
            }))
        }

        pub fn start(self: &Arc<Self>) -> Stopwatch {
            self.active.increment(1);
            Stopwatch { meter: self.clone(), started: Instant::now() }
        }
    }

    /// Counts a reconcile as in progress until it is finished or dropped.
    pub struct Stopwatch {
        meter: Arc<Meter>,
        started: Instant,
    }

    impl Stopwatch {
        pub fn finish(self, is_ok: bool, is_requeued: bool) {
            let meter = &self.meter;
            meter.time.record(self.started.elapsed());
            match (is_ok, is_requeued) {
                (true, false) => meter.succeeded.increment(1),
                (true, true) => meter.requeued.increment(1),
                (false, _) => {
                    meter.failed.increment(1);
                    meter.errors.increment(1);
                }
            }
        }
    }

    impl Drop for Stopwatch {
        fn drop(&mut self) {
            self.meter.active.decrement(1);
        }
    }
}

/// Without the feature, no controller has a meter.
#[cfg(not(feature = "metrics"))]
mod imp {
    use std::sync::Arc;

    pub enum Meter {}
    pub enum Stopwatch {}

    impl Meter {
        pub fn new(_: &str, _: u16) -> Option<Arc<Self>> {
            None
        }

        pub fn start(self: &Arc<Self>) -> Stopwatch {
            match **self {}
        }
    }

    impl Stopwatch {
        pub fn finish(self, _: bool, _: bool) {}
    }
}

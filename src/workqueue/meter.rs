//! A queue's metrics. Queues may share a name, so each moves the gauges by its own share and never sets them.

use super::keys::Keys;
use std::time::Duration;
use tokio::time::Instant;

const REFRESH: Duration = Duration::from_millis(500);

/// A change in a queue's share of its series.
#[derive(Clone, Copy, Default)]
#[cfg_attr(not(feature = "metrics"), expect(dead_code))]
pub(super) struct Movement {
    adds: u64,
    gauges: [f64; 3],
}

/// What a queue has contributed so far.
#[derive(Default)]
pub(super) struct Ledger {
    adds: u64,
    /// Depth, the sum of the ages of keys in progress, and the greatest age.
    gauges: [f64; 3],
    next_refresh: Option<Instant>,
}

impl Ledger {
    pub fn next_refresh(&self) -> Option<Instant> {
        self.next_refresh
    }

    /// Books the present state, and tells how the series must move to show it.
    pub fn settle<T>(&mut self, keys: &Keys<T>, now: Instant) -> Movement {
        let [_, mut sum, mut longest] = self.gauges;
        if keys.in_progress().is_empty() {
            (sum, longest, self.next_refresh) = (0.0, 0.0, None);
        } else if self.next_refresh.is_none_or(|at| at <= now) {
            // Multiples of 1/1024 add up without rounding, so the gauges come back to exactly zero.
            let ages = keys.in_progress().values().map(|at| ((now - *at).as_secs_f64() * 1024.0).round() / 1024.0);
            (sum, longest) = ages.fold((0.0, 0.0), |(sum, longest), age| (sum + age, age.max(longest)));
            self.next_refresh = Some(now + REFRESH);
        }
        let gauges = [keys.dirty_len() as f64, sum, longest];
        let movement =
            Movement { adds: keys.adds() - self.adds, gauges: std::array::from_fn(|i| gauges[i] - self.gauges[i]) };
        (self.adds, self.gauges) = (keys.adds(), gauges);
        movement
    }

    /// Takes the queue's share back.
    pub fn close(self) -> Movement {
        Movement { adds: 0, gauges: self.gauges.map(|share| -share) }
    }
}

#[cfg(feature = "metrics")]
pub(super) struct Meter {
    adds: metrics::Counter,
    retries: metrics::Counter,
    gauges: [metrics::Gauge; 3],
    queue_duration: metrics::Histogram,
    work_duration: metrics::Histogram,
}

#[cfg(feature = "metrics")]
impl Meter {
    pub fn new(queue: &str) -> Option<Self> {
        let labels = [("name", queue.to_owned())];
        let counter = |name: &'static str, help: &'static str| {
            metrics::describe_counter!(name, help);
            metrics::counter!(name, &labels)
        };
        let gauge = |name: &'static str, help: &'static str| {
            metrics::describe_gauge!(name, help);
            metrics::gauge!(name, &labels)
        };
        let histogram = |name: &'static str, help: &'static str| {
            metrics::describe_histogram!(name, metrics::Unit::Seconds, help);
            metrics::histogram!(name, &labels)
        };
        Some(Self {
            adds: counter("workqueue_adds_total", "Times that a key came to need work"),
            retries: counter("workqueue_retries_total", "Delayed and rate-limited adds"),
            gauges: [
                gauge("workqueue_depth", "Keys that need work"),
                gauge("workqueue_unfinished_work_seconds", "Sum of the ages of the keys in progress"),
                gauge("workqueue_longest_running_processor_seconds", "Age of the oldest key in progress"),
            ],
            queue_duration: histogram("workqueue_queue_duration_seconds", "Time that a key waited for a worker"),
            work_duration: histogram("workqueue_work_duration_seconds", "Time that a worker held a key"),
        })
    }

    pub fn apply(&self, movement: Movement) {
        if movement.adds > 0 {
            self.adds.increment(movement.adds);
        }
        for (gauge, change) in self.gauges.iter().zip(movement.gauges) {
            if change > 0.0 {
                gauge.increment(change);
            } else if change < 0.0 {
                gauge.decrement(-change);
            }
        }
    }

    pub fn retried(&self) {
        self.retries.increment(1);
    }

    pub fn waited(&self, time: Duration) {
        self.queue_duration.record(time);
    }

    pub fn worked(&self, time: Duration) {
        self.work_duration.record(time);
    }
}

/// Without the feature, no queue has a meter.
#[cfg(not(feature = "metrics"))]
pub(super) enum Meter {}

#[cfg(not(feature = "metrics"))]
impl Meter {
    pub fn new(_: &str) -> Option<Self> {
        None
    }

    pub fn apply(&self, _: Movement) {}

    pub fn retried(&self) {}

    pub fn waited(&self, _: Duration) {}

    pub fn worked(&self, _: Duration) {}
}

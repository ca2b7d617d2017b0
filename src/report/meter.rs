//! An informer's metrics. Informers may share a name, so each moves the gauges by its own share.
//!
//! Only the latency is recorded for each event. The rest is sampled from the statistics, which are kept anyway.

use super::stats::Stats;
use crate::{
    listener::Hub,
    reflector::{Location, Pulse},
};
use metrics::{Counter, Gauge, Histogram};
use std::{
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant},
};

const REFRESH: Duration = Duration::from_secs(1);
/// A float holds this many decimal digits exactly.
const VERSION_DIGITS: usize = 15;

/// The name of a series, its help, and how to read it from the statistics and from whether the cache is current.
type Series<T> = (&'static str, &'static str, fn(&Stats, bool) -> T);

const GAUGES: [Series<usize>; 8] = [
    ("informer_running", "Informers that have started and not stopped", |_, _| 1),
    ("informer_current", "Informers that are following the server", |_, is_current| is_current.into()),
    ("informer_store_objects", "Objects in the cache", |stats, _| stats.objects),
    ("informer_store_bytes", "All the memory that the informer holds", |stats, _| stats.cached_bytes),
    ("informer_store_json_bytes", "Length of the JSON of the objects in the cache", |stats, _| stats.json_bytes),
    ("informer_listeners", "Listeners and handlers", |stats, _| stats.listeners),
    ("informer_listeners_lagging", "Listeners that are owed more than is queued", |stats, _| stats.lagging_listeners),
    ("informer_listener_depth", "Events that wait in the queues of listeners", |stats, _| stats.queued_events),
];

const COUNTERS: [Series<u64>; 5] = [
    ("informer_listener_dropped_events_total", "Events that were left to a catch-up", |stats, _| stats.dropped_events),
    ("informer_listener_catch_ups_total", "Catch-ups from the cache", |stats, _| stats.catch_ups),
    ("informer_received_bytes_total", "Bytes of lists and watches, as received", |stats, _| stats.received_bytes),
    ("informer_whole_snapshots_total", "Snapshots of every object", |stats, _| stats.whole_snapshots),
    ("informer_difference_snapshots_total", "Snapshots of what had changed", |stats, _| stats.difference_snapshots),
];

pub(crate) struct Meter {
    gauges: [Gauge; GAUGES.len()],
    counters: [Counter; COUNTERS.len()],
    version: Gauge,
    latency: Histogram,
}

impl Meter {
    /// An informer with no name, or an empty one, has no meter.
    pub fn new(name: Option<&str>, Location { group, version, plural, .. }: &Location) -> Option<Arc<Self>> {
        let name = name.filter(|name| !name.is_empty())?;
        let labels = [("name", name), ("group", group), ("version", version), ("resource", plural)];
        let labels = labels.map(|(label, value)| (label, value.to_owned()));
        let gauge = |name: &'static str, help: &'static str| {
            metrics::describe_gauge!(name, help);
            metrics::gauge!(name, &labels)
        };
        let counter = |name: &'static str, help: &'static str| {
            metrics::describe_counter!(name, help);
            metrics::counter!(name, &labels)
        };
        let latency = "informer_processing_latency_seconds";
        metrics::describe_histogram!(latency, metrics::Unit::Seconds, "Time to apply an event or commit a snapshot");
        Some(Arc::new(Self {
            gauges: GAUGES.map(|(name, help, _)| gauge(name, help)),
            counters: COUNTERS.map(|(name, help, _)| counter(name, help)),
            version: gauge("informer_store_resource_version", "Last 15 digits of the cache's resourceVersion"),
            latency: metrics::histogram!(latency, &labels),
        }))
    }

    /// Records `so_far` and the time until the result is dropped.
    pub fn time(&self, so_far: Duration) -> Stopwatch {
        Stopwatch(self.latency.clone(), so_far, Instant::now())
    }

    /// Keeps the series up to date. Dropping the future takes the informer's share of the gauges back.
    pub async fn run(self: Arc<Self>, hub: &Hub, pulse: &Pulse, is_current: impl Fn() -> bool) -> Infallible {
        let mut share = Share { meter: self, hub, pulse, gauges: [0; _], counters: [0; _], version: None };
        loop {
            share.settle(true, is_current());
            tokio::time::sleep(REFRESH).await;
        }
    }
}

pub(crate) struct Stopwatch(Histogram, Duration, Instant);

impl Drop for Stopwatch {
    fn drop(&mut self) {
        self.0.record(self.1 + self.2.elapsed());
    }
}

/// What one informer has contributed so far.
struct Share<'a> {
    meter: Arc<Meter>,
    hub: &'a Hub,
    pulse: &'a Pulse,
    gauges: [usize; GAUGES.len()],
    counters: [u64; COUNTERS.len()],
    version: Option<u64>,
}

impl Share<'_> {
    fn settle(&mut self, is_running: bool, is_current: bool) {
        let stats = Stats::of(self.hub, self.pulse);
        for ((gauge, booked), (.., read)) in self.meter.gauges.iter().zip(&mut self.gauges).zip(GAUGES) {
            let value = if is_running { read(&stats, is_current) } else { 0 };
            if value > *booked {
                gauge.increment((value - *booked) as f64);
            } else if value < *booked {
                gauge.decrement((*booked - value) as f64);
            }
            *booked = value;
        }
        for ((counter, booked), (.., read)) in self.meter.counters.iter().zip(&mut self.counters).zip(COUNTERS) {
            let value = read(&stats, is_current);
            counter.increment(value - std::mem::replace(booked, value));
        }
        // Versions do not add up, so this one gauge shows the informer that moved last.
        let version = last_digits(&self.hub.cache.version());
        if std::mem::replace(&mut self.version, version) != version
            && let Some(version) = version
        {
            self.meter.version.set(version as f64);
        }
    }
}

impl Drop for Share<'_> {
    fn drop(&mut self) {
        self.settle(false, false);
    }
}

fn last_digits(version: &str) -> Option<u64> {
    let is_number = version.bytes().all(|byte| byte.is_ascii_digit());
    is_number.then(|| version[version.len().saturating_sub(VERSION_DIGITS)..].parse().ok())?
}

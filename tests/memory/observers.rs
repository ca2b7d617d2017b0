//! A tracing subscriber and a metrics recorder that keep what real ones keep: open spans, and every series for ever.

use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, SharedString, Unit};
use std::{
    collections::BTreeSet,
    io,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};
use tracing::{Dispatch, Level, subscriber::NoSubscriber};

#[derive(Default)]
pub struct Observers {
    series: Mutex<BTreeSet<Key>>,
    longest_line: Arc<AtomicUsize>,
}

struct Log(Arc<AtomicUsize>);

impl io::Write for Log {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.0.fetch_max(line.len(), Relaxed);
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Observers {
    /// Installs both for this thread, until the result is dropped.
    pub fn install(&self) -> impl Sized {
        // With only one subscriber alive, tracing lets a thread that has none switch a call site off for all.
        let second = Dispatch::new(NoSubscriber::new());
        let longest = self.longest_line.clone();
        let subscriber =
            tracing_subscriber::fmt().with_max_level(Level::TRACE).with_writer(move || Log(longest.clone()));
        (second, tracing::subscriber::set_default(subscriber.finish()), metrics::set_default_local_recorder(self))
    }

    pub fn series(&self) -> usize {
        self.series.lock().unwrap().len()
    }

    /// The longest line that was logged since the last call.
    pub fn take_longest_line(&self) -> usize {
        self.longest_line.swap(0, Relaxed)
    }

    fn register<T>(&self, key: &Key, handle: T) -> T {
        self.series.lock().unwrap().insert(key.clone());
        handle
    }
}

impl metrics::Recorder for Observers {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        self.register(key, Counter::noop())
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        self.register(key, Gauge::noop())
    }

    fn register_histogram(&self, key: &Key, _: &Metadata<'_>) -> Histogram {
        self.register(key, Histogram::noop())
    }
}

//! A metrics recorder that tests can read back.

use metrics::{Counter, Gauge, Histogram, HistogramFn, Key, KeyName, Metadata, SharedString, Unit};
use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering},
    },
};

type Series<V> = Mutex<BTreeMap<(String, BTreeMap<String, String>), Arc<V>>>;

/// Install it with `let _installed = metrics::set_default_local_recorder(&recorder);`.
///
/// A lookup gives all the labels of its series, in any order, and panics if there is no such series.
#[derive(Default)]
pub struct Recorder {
    counters: Series<AtomicU64>,
    gauges: Series<AtomicU64>,
    histograms: Series<Samples>,
}

#[derive(Default)]
struct Samples(Mutex<Vec<f64>>);

impl HistogramFn for Samples {
    fn record(&self, value: f64) {
        self.0.lock().unwrap().push(value);
    }
}

impl Recorder {
    #[track_caller]
    pub fn counter(&self, name: &str, labels: &[(&str, &str)]) -> u64 {
        find(&self.counters, name, labels).load(Ordering::SeqCst)
    }

    #[track_caller]
    pub fn gauge(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        f64::from_bits(find(&self.gauges, name, labels).load(Ordering::SeqCst))
    }

    #[track_caller]
    pub fn histogram(&self, name: &str, labels: &[(&str, &str)]) -> Vec<f64> {
        find(&self.histograms, name, labels).0.lock().unwrap().clone()
    }

    pub fn series_count(&self) -> usize {
        self.counters.lock().unwrap().len() + self.gauges.lock().unwrap().len() + self.histograms.lock().unwrap().len()
    }
}

#[track_caller]
fn find<V>(series: &Series<V>, name: &str, labels: &[(&str, &str)]) -> Arc<V> {
    let id = (name.to_owned(), labels.iter().map(|&(key, value)| (key.into(), value.into())).collect());
    let found = series.lock().unwrap().get(&id).cloned();
    let Some(found) = found else { panic!("no series {name} {labels:?}") };
    found
}

fn register<V: Default>(series: &Series<V>, key: &Key) -> Arc<V> {
    let labels = key.labels().map(|label| (label.key().into(), label.value().into())).collect();
    series.lock().unwrap().entry((key.name().into(), labels)).or_default().clone()
}

impl metrics::Recorder for Recorder {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        Counter::from_arc(register(&self.counters, key))
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::from_arc(register(&self.gauges, key))
    }

    fn register_histogram(&self, key: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::from_arc(register(&self.histograms, key))
    }
}

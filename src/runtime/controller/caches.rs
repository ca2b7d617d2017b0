//! Every cache that a controller reads or triggers on. It waits for them to be ready, and to have its writes.

use super::informers::{Members, Source};
use crate::{
    Informer, WatchOptions,
    listener::Hub,
    reflector::Location,
    report::{Report, Section},
    runtime::reflector::Store,
    workqueue::Drain,
};
use parking_lot::Mutex;
use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock, Weak},
    time::Duration,
};
use tokio::time::Instant;

/// A wait for a cache is logged once it has lasted this long.
pub(super) const PATIENCE: Duration = Duration::from_secs(10);
/// Many objects wait for the same reason, so one warning in this time speaks for them all.
const WARNING_PERIOD: Duration = Duration::from_secs(60);

pub(super) struct Caches {
    /// The controller's name in logs and metrics.
    pub controller: String,
    pub informers: Vec<Box<dyn Members>>,
    /// The stores of the controller's own watches, or the one that it was handed.
    pub stores: Vec<Mirrored>,
    /// The work queue, once the controller runs.
    pub queue: OnceLock<Weak<dyn Drain>>,
    pub created_at: Instant,
    warned_at: Mutex<Option<Instant>>,
}

/// A store, and the part of the cluster that it mirrors.
#[derive(Clone)]
pub(super) struct Mirrored {
    pub hub: Arc<Hub>,
    pub location: Location,
    /// The selectors and the shard. They are unknown for a store that the user fills, or that follows a set.
    pub options: Option<WatchOptions>,
}

impl Caches {
    pub fn new(controller: String) -> Self {
        let (informers, stores, queue, warned_at) = Default::default();
        Self { controller, informers, stores, queue, created_at: Instant::now(), warned_at }
    }

    /// Returns whether the store is an informer's.
    pub fn add_informer_behind<K>(&mut self, store: &Store<K>) -> bool {
        let Some(informer) = store.informer() else { return false };
        self.informers.push(Box::new(Source::One(informer)));
        true
    }

    pub fn all_informers(&self) -> impl Iterator<Item = Informer<()>> {
        self.informers.iter().flat_map(|members| members.all())
    }

    /// The stores that mirror some of a resource, in any version. Those of informers come first, since the store of a
    /// controller over a set follows them.
    pub fn of_resource(&self, group: &str, plural: &str) -> Vec<Mirrored> {
        let informed = self.all_informers().filter_map(|informer| {
            let (location, options) = informer.shared().collection();
            let mirrored =
                || Mirrored { hub: informer.hub().clone(), location: location.clone(), options: Some(options.clone()) };
            location.is_of(&[group], plural).then(mirrored)
        });
        informed.chain(self.stores.iter().filter(|store| store.location.is_of(&[group], plural)).cloned()).collect()
    }

    pub fn report(&self) -> Report {
        let of_informers = self.all_informers().map(|informer| informer.hub().clone());
        let hubs = of_informers.chain(self.stores.iter().map(|store| store.hub.clone()));
        // One informer may serve several triggers.
        let hubs: BTreeMap<_, _> = hubs.map(|hub| (Arc::as_ptr(&hub), hub)).collect();
        let queue = self.queue.get().and_then(Weak::upgrade).map(|queue| Section::of_queue(&*queue));
        Report::new(hubs.values().map(|hub| Section::of_cache(hub)).chain(queue))
    }

    /// Whether a wait that began then is to be logged now.
    pub fn should_warn(&self, since: Instant) -> bool {
        let mut warned_at = self.warned_at.lock();
        let is_due = since.elapsed() >= PATIENCE && warned_at.is_none_or(|at| at.elapsed() >= WARNING_PERIOD);
        if is_due {
            *warned_at = Some(Instant::now());
        }
        is_due
    }
}

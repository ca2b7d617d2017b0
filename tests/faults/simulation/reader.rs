//! A listener that is stalled except when it is told to read.

use super::history::{History, View, contents};
use fastrand::Rng;
use k8s_openapi::api::core::v1::ConfigMap;
use kube_informer::{Informer, Listener, Store};
use std::time::Duration;

pub struct Reader {
    listener: Listener<ConfigMap>,
    store: Store<ConfigMap>,
    max_events: usize,
    pub history: History,
}

impl Reader {
    pub fn join(informer: &Informer<ConfigMap>, allows_restores: bool, rng: &mut Rng) -> Self {
        let view = View { only_visible: rng.u8(..3) == 0, only_watched: rng.u8(..3) == 0 };
        let max_events = if rng.bool() { 1024 } else { rng.usize(..5) };
        let mut options = view.options().max_events(max_events);
        if rng.u8(..4) == 0 {
            options = options.max_bytes(rng.usize(..1000));
        }
        if rng.u8(..4) == 0 {
            options = options.resync(Duration::from_secs(30));
        }
        let mut history = History::new(view, informer);
        history.allows_restores = allows_restores;
        Self { listener: informer.subscribe_with(options), store: informer.store(), max_events, history }
    }

    pub fn read(&mut self, events: usize) {
        let events = std::iter::from_fn(|| self.listener.try_recv()).take(events);
        events.for_each(|event| self.history.record(&event, &self.store));
        self.history.assert_fair(&contents(&self.store), self.max_events);
    }

    pub fn may_pin(&self) -> usize {
        self.history.may_pin(&self.listener)
    }
}

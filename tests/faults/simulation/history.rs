//! Holds the events of a listener to the listener rules.

use crate::subject::facts;
use fastrand::Rng;
use k8s_openapi::api::core::v1::ConfigMap;
use kube_informer::{Event, Informer, Listener, ListenerOptions, Paths};
use std::{collections::BTreeMap, time::Duration};

type Object = kube_informer::Object<ConfigMap>;

#[derive(Default)]
pub struct History {
    seen: BTreeMap<String, Object>,
    has_synced: bool,
    stalls: bool,
    only_even_values: bool,
    only_data: bool,
}

fn is_even(object: &Object) -> bool {
    facts(object)[2].ends_with(['0', '2', '4', '6', '8'])
}

impl History {
    /// Whether two versions are the same as far as this listener looks.
    fn is_same(&self, a: &Object, b: &Object) -> bool {
        if self.only_data { a.uid() == b.uid() && facts(a)[2] == facts(b)[2] } else { a.to_json() == b.to_json() }
    }

    pub fn accept(&mut self, event: Event<ConfigMap>) {
        let last = event.object().and_then(|object| self.seen.remove(object.key()));
        let is_last = |object: &Object| last.as_ref().is_some_and(|last| self.is_same(last, object));
        let is_legal = match &event {
            Event::Added { initial, .. } => last.is_none() && !(*initial && self.has_synced),
            Event::Updated { old, new, .. } => {
                // A restore can bring back the very version that a stalled listener has, and it may be told so.
                is_last(old) && old.uid() == new.uid() && (!self.is_same(old, new) || self.stalls && !self.only_data)
            }
            Event::Deleted { object, final_state_unknown: true, .. } | Event::Resync { object, .. } => is_last(object),
            Event::Deleted { object, .. } => last.as_ref().is_some_and(|last| last.uid() == object.uid()),
            Event::Synced => !self.has_synced,
            Event::Lagged { missed, .. } => *missed > 0,
            _ => false,
        };
        assert!(is_legal, "{event:?} cannot follow {last:?}");
        self.has_synced |= matches!(event, Event::Synced);
        if let Some(object) = event.object().filter(|_| !matches!(event, Event::Deleted { .. })) {
            assert!(is_even(object) || !self.only_even_values, "{event:?} is outside the filter");
            self.seen.insert(object.key().to_owned(), object.clone());
        }
    }

    pub fn assert_folds_to(&self, store: &[Object]) {
        let view: Vec<_> = store.iter().filter(|object| is_even(object) || !self.only_even_values).collect();
        let is_seen = |object: &&Object| self.seen.get(object.key()).is_some_and(|seen| self.is_same(seen, object));
        assert!(self.has_synced, "the listener never synced");
        assert!(view.len() == self.seen.len() && view.iter().all(is_seen), "{:?} is not {view:?}", self.seen);
    }
}

/// A listener that is stalled except when it is told to read.
pub struct Reader {
    listener: Listener<ConfigMap>,
    pub history: History,
}

impl Reader {
    pub fn join(informer: &Informer<ConfigMap>, rng: &mut Rng) -> Self {
        let (only_even_values, only_data) = (rng.u8(..3) == 0, rng.u8(..3) == 0);
        let history = History { only_even_values, only_data, stalls: true, ..History::default() };
        let mut options = match rng.u8(..4) {
            0 => ListenerOptions::new(),
            1 => ListenerOptions::new().max_bytes(rng.usize(..1000)),
            _ => ListenerOptions::new().max_events(rng.usize(..5)),
        };
        if history.only_even_values {
            options = options.filter(is_even);
        }
        if history.only_data {
            options = options.only(Paths::new(["/data"]).unwrap());
        }
        if rng.u8(..4) == 0 {
            options = options.resync(Duration::from_secs(30));
        }
        Self { listener: informer.subscribe_with(options), history }
    }

    pub fn read(&mut self, events: usize) {
        std::iter::from_fn(|| self.listener.try_recv()).take(events).for_each(|event| self.history.accept(event));
    }
}

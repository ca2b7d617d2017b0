//! What a listener believes, built from its events alone.

use futures::StreamExt;
use kube_informer::{Event, Informer, Listener, ListenerOptions, Object, Store};
use std::{
    collections::HashMap,
    hash::{DefaultHasher, Hash, Hasher},
};

/// It keeps hashes and no objects, so it holds nothing of the cache alive.
pub struct Follower {
    versions: HashMap<u64, u64>,
    /// Events about objects, after the initial ones.
    pub changes: u64,
    /// The JSON that those events stand for.
    pub json_bytes: usize,
    /// Changes that did not fit the listener's queue.
    pub missed: u64,
    /// Events that did not follow from the ones before.
    contradictions: u64,
}

pub fn listen<K>(informer: &Informer<K>, name: &str) -> Listener<K> {
    informer.subscribe_with(ListenerOptions::new().name(name))
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

fn version<K>(object: &Object<K>) -> u64 {
    hash((object.uid(), object.resource_version()))
}

impl Follower {
    pub fn with_capacity(objects: usize) -> Self {
        Self { versions: HashMap::with_capacity(objects), changes: 0, json_bytes: 0, missed: 0, contradictions: 0 }
    }

    pub fn take<K>(&mut self, event: &Event<K>) {
        let follows = match event {
            Event::Added { object, .. } => self.versions.insert(hash(object.key()), version(object)).is_none(),
            Event::Updated { old, new, .. } => {
                self.versions.insert(hash(new.key()), version(new)) == Some(version(old))
            }
            Event::Deleted { object, .. } => self.versions.remove(&hash(object.key())).is_some(),
            Event::Lagged { missed, .. } => return self.missed += missed,
            _ => return,
        };
        self.contradictions += u64::from(!follows);
        if !matches!(event, Event::Added { initial: true, .. }) {
            self.changes += 1;
            self.json_bytes += event.object().map_or(0, Object::json_len);
        }
    }

    pub async fn take_initial<K>(&mut self, listener: &mut Listener<K>) {
        while let Some(event) = listener.next().await.filter(|event| !matches!(event, Event::Synced)) {
            self.take(&event);
        }
        self.drain(listener);
    }

    /// Takes the events that are ready.
    pub fn drain<K>(&mut self, listener: &mut Listener<K>) {
        while let Some(event) = listener.try_recv() {
            self.take(&event);
        }
    }

    /// Whether its events made a legal history, and add up to exactly the store.
    pub fn agrees_with<K>(&self, store: &Store<K>) -> bool {
        self.contradictions == 0
            && self.versions.len() == store.len()
            && store.list().iter().all(|object| self.versions.get(&hash(object.key())) == Some(&version(object)))
    }
}

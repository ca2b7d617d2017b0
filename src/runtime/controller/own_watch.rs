//! The watches behind `Controller::new`, `owns` and `watches`. They intern the server's bytes.

use super::{caches::Mirrored, own_store::OwnStore, triggers::decode_error};
use crate::{
    Event as Change, ListenerOptions, Object, Paths, WatchOptions,
    error::Error,
    json::{self, Selection},
    object::{self, DEFAULT_MAX_DEPTH, Interned},
    reflector::{Receiver, Source},
    runtime::{
        reflector::{identity, store::Writer},
        watcher::{self, Event, Reader},
    },
    store::{Cache, Key},
    wire::{Head, Item},
};
use futures::Stream;
use kube_client::{Api, Resource};
use parking_lot::Mutex;
use serde_json::json;
use std::sync::Arc;

/// A watch that has not started. The objects of its store decode as `Decoded`.
pub(super) struct OwnWatch<Decoded> {
    source: Source,
    options: WatchOptions,
    writer: Writer<Decoded>,
    /// The part of each object that is kept, if not all.
    retained: Option<Selection>,
}

impl<Decoded: 'static> OwnWatch<Decoded> {
    pub fn new<K: Resource>(api: Api<K>, config: watcher::Config, writer: Writer<Decoded>) -> Self {
        Self { source: Source::new(api), options: watcher::options(config), writer, retained: None }
    }

    /// Asks for metadata only, and keeps no more of that than tells an object and its owners.
    pub fn keep_only_owners(&mut self) {
        let fields = ["name", "namespace", "uid", "resourceVersion", "ownerReferences"];
        self.source.metadata_only = true;
        self.retained = Some(Selection::Only(Paths::trusted(fields.map(|field| format!("/metadata/{field}")))));
    }

    pub fn mirrored(&self) -> Mirrored {
        let hub = self.writer.as_reader().hub().clone();
        Mirrored { hub, location: self.source.location.clone(), options: Some(self.options.clone()) }
    }

    /// Fills the store with the objects that are `wanted`, and gives its changes and the errors of the watch.
    pub fn changes<K: 'static>(
        self,
        options: ListenerOptions<K>,
        wanted: impl Fn(&Object<K>) -> bool + Send,
    ) -> impl Stream<Item = watcher::Result<Change<K>>> + Send {
        let snapshot_version = Arc::<Mutex<String>>::default();
        let reader = Interning {
            cache: self.writer.as_reader().cache().clone(),
            retained: self.retained,
            latest: None,
            snapshot_version: snapshot_version.clone(),
        };
        let events = watcher::events(self.source, self.options, reader);
        OwnStore::new(self.writer, options).changes(events, move |store, event| {
            let applied = match event {
                Err(error) => return Some(Err(error)),
                Ok(Event::InitApply(object)) if !wanted(Object::from_ref(&object)) => return None,
                Ok(Event::Apply(object)) if !wanted(Object::from_ref(&object)) => store.apply(&Event::Delete(object)),
                Ok(Event::InitDone) => {
                    store.commit(&snapshot_version.lock());
                    return None;
                }
                Ok(event) => store.apply(&event),
            };
            applied.err().map(|error| Err(decode_error(&error)))
        })
    }
}

struct Interning {
    cache: Arc<Cache>,
    retained: Option<Selection>,
    /// What a new object is interned beside.
    latest: Option<Interned>,
    /// kube's events have no place for it. A write that a relist overtook is seen to have arrived only by this.
    snapshot_version: Arc<Mutex<String>>,
}

impl Interning {
    fn intern(&self, json: &[u8], head: &Head) -> Result<Interned, Error> {
        let previous = self.cache.get(Key::new(head.key().as_bytes()));
        self.cache.interner.intern_item(json, head, head.key(), previous.as_deref().or(self.latest.as_deref()), None)
    }
}

impl Receiver for Interning {
    type Object = Interned;
    type Refusal = Error;

    fn read(&mut self, item: &Item) -> Result<Interned, Error> {
        item.check_size()?;
        let mut pruned = None;
        if let Some(retained) = &self.retained {
            // Interning validates only what is left.
            object::check(&item.json, DEFAULT_MAX_DEPTH).map_err(|error| error.with_key(item.head.key()))?;
            pruned = json::prune(&item.json, retained);
        }
        let object = self.intern(pruned.as_deref().unwrap_or(&item.json), &item.head)?;
        Ok(self.latest.insert(object).clone())
    }

    fn holds_key_of(&mut self, _: &Item) -> bool {
        false
    }
}

impl Reader for Interning {
    fn hollow(&self, item: &Item) -> Option<Interned> {
        self.intern(json!({ "metadata": identity(&item.head) }).to_string().as_bytes(), &item.head).ok()
    }

    fn note_snapshot(&mut self, version: String) {
        *self.snapshot_version.lock() = version;
    }
}

//! Reading your own writes before the watch has brought them.
//!
//! A store reflects every change up to its resourceVersion, deletes included. So a write matters only while it is
//! ahead of that version, and nobody has to report deletes.

use super::Informer;
use crate::{
    error::{Error, ErrorKind},
    object::Object,
    reflector::compare_versions,
    store::{Selector, Store},
    sync::{Mutex, MutexGuard},
    time,
    wire::{Head, Item},
};
use serde::Serialize;
use std::{
    cmp::Ordering,
    collections::{BTreeMap, HashMap},
    fmt,
    time::Duration,
};
use tokio::time::Instant;

/// Lays your own writes over an informer's cache, until the watch has caught up with them.
///
/// It needs no handler: a write is forgotten once the cache has passed its resourceVersion, so it can neither hide a
/// later change nor bring back a deleted object. It keeps its informer running. To share it, put it in an `Arc`.
///
/// ```
/// # use kube_informer::{Informer, MutationCache};
/// # use k8s_openapi::api::core::v1::Pod;
/// # async fn example(api: kube::Api<Pod>, pods: Informer<Pod>, pod: Pod) -> Result<(), Box<dyn std::error::Error>> {
/// let cache = MutationCache::new(&pods).include_adds(true);
/// cache.mutation(&api.create(&Default::default(), &pod).await?)?;
/// let created = cache.get("default/web");
/// # Ok(()) }
/// ```
#[must_use]
pub struct MutationCache<K> {
    informer: Informer<K>,
    store: Store<K>,
    include_adds: bool,
    capacity: usize,
    ttl: Duration,
    writes: Mutex<Writes<K>>,
}

struct Writes<K> {
    /// Oldest first.
    by_age: BTreeMap<u64, (Object<K>, Instant)>,
    ages: BTreeMap<String, u64>,
    count: u64,
    /// The store's version at the start of the current access.
    store_version: Option<String>,
}

fn is_newer<K>(object: &Object<K>, version: &str) -> bool {
    compare_versions(object.raw.version(), version) == Some(Ordering::Greater)
}

impl<K> Writes<K> {
    fn is_ahead(&self, object: &Object<K>) -> bool {
        self.store_version.as_ref().is_none_or(|version| is_newer(object, version))
    }

    fn if_pending<'a>(&self, (object, expiry): &'a (Object<K>, Instant)) -> Option<&'a Object<K>> {
        (self.is_ahead(object) && Instant::now() < *expiry).then_some(object)
    }

    fn get(&self, key: &str) -> Option<&Object<K>> {
        self.if_pending(self.by_age.get(self.ages.get(key)?)?)
    }

    fn trim(&mut self, capacity: usize) {
        while let Some((_, oldest)) = self.by_age.first_key_value()
            && (self.by_age.len() > capacity || self.if_pending(oldest).is_none())
        {
            self.ages.remove(oldest.0.key());
            self.by_age.pop_first();
        }
    }
}

impl<K> MutationCache<K> {
    /// An empty overlay on the informer's cache.
    pub fn new(informer: &Informer<K>) -> Self {
        Self {
            informer: informer.clone(),
            store: informer.store(),
            include_adds: false,
            capacity: 100,
            ttl: Duration::from_secs(300),
            writes: Mutex::new(Writes {
                by_age: BTreeMap::new(),
                ages: BTreeMap::new(),
                count: 0,
                store_version: None,
            }),
        }
    }

    /// Whether to show a written object whose key the cache does not have yet. The default is false.
    pub fn include_adds(self, include_adds: bool) -> Self {
        Self { include_adds, ..self }
    }

    /// How many objects to keep; the one written longest ago goes first. The default is 100.
    pub fn capacity(self, capacity: usize) -> Self {
        Self { capacity, ..self }
    }

    /// How long to keep a write that the cache has not caught up with. The default is 5 minutes.
    pub fn ttl(self, ttl: Duration) -> Self {
        Self { ttl, ..self }
    }

    /// Records the object that the server returned for a write, unless a later version is already known.
    ///
    /// It goes through the informer's key function, pruning and transforms, but is not checked against its selectors.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidInput`] if the object does not serialize, or its resourceVersion is missing or not a number
    /// and so cannot be ordered. Otherwise, whatever would make the informer refuse the object, except its size.
    pub fn mutation(&self, object: &K) -> Result<(), Error>
    where
        K: Serialize,
    {
        let invalid = |problem| Error::new(ErrorKind::InvalidInput, problem);
        let json = serde_json::to_vec(object).map_err(|_| invalid("the written object does not serialize"))?;
        let item = Item { head: Head::read(&json), json: json.into(), past_limit: None };
        let version = item.head.version();
        if compare_versions(version, version).is_none() {
            return Err(invalid("a write needs the numeric resourceVersion from the server").with_key(item.head.key()));
        }
        let shared = self.informer.shared();
        let key = shared.pipeline.key(&item)?;
        let cached = self.store.get(&key);
        let similar = cached.as_ref().map(|cached| &*cached.raw);
        let object = Object::new(shared.pipeline.intern(&shared.interner, &item, &key, similar)?);

        let writes = &mut *self.writes();
        if writes.is_ahead(&object) && writes.get(&key).is_none_or(|known| !is_newer(known, version)) {
            writes.count += 1;
            if let Some(age) = writes.ages.insert(key.into_owned(), writes.count) {
                writes.by_age.remove(&age);
            }
            writes.by_age.insert(writes.count, (object, time::after(self.ttl)));
            writes.trim(self.capacity);
        }
        Ok(())
    }

    /// [`Store::get`], with your writes.
    pub fn get(&self, key: &str) -> Option<Object<K>> {
        let written = self.writes().get(key).cloned();
        match (written, self.store.get(key)) {
            (Some(written), Some(cached)) if is_newer(&written, cached.raw.version()) => Some(written),
            (written, None) if self.include_adds => written,
            (_, cached) => cached,
        }
    }

    /// [`Store::list`], with your writes.
    pub fn list(&self) -> Vec<Object<K>> {
        self.list_in("", &Selector::everything())
    }

    /// [`Store::list_in`], with your writes.
    pub fn list_in(&self, namespace: &str, selector: &Selector) -> Vec<Object<K>> {
        let pending = self.pending();
        self.overlay(&pending, self.store.list_in(namespace, selector), |written| {
            (namespace.is_empty() || written.namespace() == Some(namespace)) && selector.matches(written)
        })
    }

    /// [`Store::by_index`], with your writes. The index function runs for each write that is still pending.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidInput`] if there is no such index.
    pub fn by_index(&self, index: &str, value: &str) -> Result<Vec<Object<K>>, Error> {
        let pending = self.pending();
        Ok(self.overlay(&pending, self.store.by_index(index, value)?, |written| {
            let values = self.store.index_values_of(index, written).map_err(|error| self.store.cache.report(error));
            values.is_ok_and(|values| values.iter().any(|other| other == value))
        }))
    }

    /// Read the writes before the store. Otherwise one could be dropped as caught up with, after the store was read
    /// without it.
    fn writes(&self) -> MutexGuard<'_, Writes<K>> {
        let mut writes = self.writes.lock();
        writes.store_version = self.store.resource_version();
        writes.trim(self.capacity);
        writes
    }

    fn pending(&self) -> Vec<Object<K>> {
        let writes = self.writes();
        writes.by_age.values().filter_map(|write| writes.if_pending(write)).cloned().collect()
    }

    fn overlay(
        &self,
        pending: &[Object<K>],
        mut found: Vec<Object<K>>,
        matches: impl Fn(&Object<K>) -> bool,
    ) -> Vec<Object<K>> {
        let mut winners: HashMap<_, _> = pending.iter().map(|written| (written.key(), written)).collect();
        found.retain(|cached| {
            let is_replaced = winners.get(cached.key()).is_some_and(|written| is_newer(written, cached.raw.version()));
            if !is_replaced {
                winners.remove(cached.key());
            }
            !is_replaced
        });
        let is_shown = |written: &&Object<K>| {
            winners.contains_key(written.key())
                && (self.include_adds || self.store.get(written.key()).is_some())
                && matches(written)
        };
        found.extend(pending.iter().filter(is_shown).cloned());
        found
    }
}

impl<K> fmt::Debug for MutationCache<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MutationCache").field("informer", &self.informer).finish_non_exhaustive()
    }
}

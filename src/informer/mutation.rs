//! Reading your own writes before the watch has brought them.
//!
//! A store reflects every change up to its resourceVersion, deletes included. So a write matters only while it is
//! ahead of that version, and nobody has to report the deletes of others. A server does not tell the version of a
//! delete, so one of your own matters until the store has reached the deleted object and no longer has it.

use super::{Informer, history::History};
use crate::{
    error::{Error, ErrorKind},
    object::{Field, Object},
    store::{ALL_NAMESPACES, Selector, Store},
    sync::{Mutex, MutexGuard},
    wire::{Head, Item, compare_versions},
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
/// It needs no handler: a write is kept until the cache has passed its resourceVersion, and no longer, so it can
/// neither hide a later change nor bring back a deleted object. While the informer is not current, the server may have
/// been restored, so a write from that time is kept at least until the informer is.
///
/// It keeps its informer running. To share it, put it in an `Arc`.
///
/// ```
/// # use kube_informer::{Informer, MutationCache};
/// # use k8s_openapi::api::core::v1::Pod;
/// # async fn example(api: kube::Api<Pod>, pods: Informer<Pod>, pod: Pod) -> Result<(), Box<dyn std::error::Error>> {
/// let cache = MutationCache::new(&pods);
/// cache.mutation(&api.create(&Default::default(), &pod).await?)?;
/// let created = cache.get("default/web").expect("it is there at once");
///
/// let answer = api.delete("web", &Default::default()).await?;
/// cache.deletion(&answer.left().map_or_else(|| created.decode(), Ok)?)?;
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
    by_age: BTreeMap<u64, Write<K>>,
    ages: BTreeMap<String, u64>,
    count: u64,
    store: Store<K>,
    /// The store's version and history at the start of the current access.
    store_version: Option<String>,
    history: History,
}

struct Write<K> {
    object: Object<K>,
    effect: Effect,
    recorded_at: Instant,
    history: History,
}

#[derive(Clone, Copy, PartialEq)]
enum Effect {
    Shows,
    /// This version is outside the informer's selectors.
    Hides,
    /// The object is gone, and this is the last version that is known.
    Deletes,
}

fn is_newer<K>(object: &Object<K>, other: &str) -> bool {
    compare_versions(object.interned.version(), other) == Some(Ordering::Greater)
}

impl<K> Write<K> {
    /// Whether it is a later state of its key than `other`.
    fn supersedes(&self, other: &Object<K>) -> bool {
        is_newer(&self.object, other.interned.version()) || (self.is_deletion() && self.is_of(other))
    }

    /// Without a UID, only the very version is known to be the same object.
    fn is_of(&self, other: &Object<K>) -> bool {
        let (ours, theirs) = (&self.object.interned, &other.interned);
        ours.has_uid_of(theirs) && (self.object.uid().is_some() || ours.version() == theirs.version())
    }

    fn is_deletion(&self) -> bool {
        self.effect == Effect::Deletes
    }

    fn shown(&self) -> Option<&Object<K>> {
        Some(&self.object).filter(|_| self.effect == Effect::Shows)
    }
}

impl<K> Clone for Write<K> {
    fn clone(&self) -> Self {
        Self { object: self.object.clone(), ..*self }
    }
}

impl<K> Writes<K> {
    fn is_pending(&self, write: &Write<K>) -> bool {
        let is_ahead = self.store_version.as_ref().is_none_or(|version| is_newer(&write.object, version));
        let is_still_cached = || self.store.get(write.object.key()).is_some_and(|cached| write.is_of(&cached));
        !self.history.has_replaced(write.history)
            && (is_ahead || self.history.may_differ_from(write.history) || (write.is_deletion() && is_still_cached()))
    }

    fn get(&self, key: &str) -> Option<&Write<K>> {
        self.by_age.get(self.ages.get(key)?).filter(|write| self.is_pending(write))
    }

    /// Of two that neither supersedes, the one that is recorded later counts.
    fn insert(&mut self, mut write: Write<K>) {
        match self.get(write.object.key()).filter(|known| known.supersedes(&write.object)) {
            Some(known) if write.is_deletion() && write.is_of(&known.object) => write.object = known.object.clone(),
            Some(_) => return,
            None => {}
        }
        if self.is_pending(&write) {
            self.count += 1;
            if let Some(age) = self.ages.insert(write.object.key().to_owned(), self.count) {
                self.by_age.remove(&age);
            }
            self.by_age.insert(self.count, write);
        }
    }

    fn trim(&mut self) {
        while let Some((_, oldest)) = self.by_age.first_key_value()
            && !self.is_pending(oldest)
        {
            self.ages.remove(oldest.object.key());
            self.by_age.pop_first();
        }
    }
}

/// Whether an object is marked for deletion and, if so, whether anything still holds that up.
pub(crate) fn is_lingering(object: Field<'_>, is_namespace: bool) -> Option<bool> {
    object.get("/metadata/deletionTimestamp").filter(|time| !time.is_null())?;
    let has_any = |pointer| object.get(pointer).is_some_and(|finalizers| finalizers.elements().next().is_some());
    // A Namespace has finalizers in its spec too, which its metadata alone says nothing of.
    let may_have_own = || object.get("/spec").is_none() || has_any("/spec/finalizers");
    let grace = object.get("/metadata/deletionGracePeriodSeconds").and_then(|seconds| seconds.as_i64());
    Some(
        has_any("/metadata/finalizers") || (is_namespace && may_have_own()) || grace.is_some_and(|seconds| seconds > 0),
    )
}

impl<K> MutationCache<K> {
    /// An empty overlay on the informer's cache.
    pub fn new(informer: &Informer<K>) -> Self {
        Self {
            informer: informer.clone(),
            store: informer.store(),
            include_adds: true,
            capacity: usize::MAX,
            ttl: Duration::MAX,
            writes: Mutex::new(Writes {
                by_age: BTreeMap::new(),
                ages: BTreeMap::new(),
                count: 0,
                store: informer.store(),
                store_version: None,
                history: History::default(),
            }),
        }
    }

    /// Whether to show a written object whose key the cache does not have yet. The default is true.
    pub fn include_adds(self, include_adds: bool) -> Self {
        Self { include_adds, ..self }
    }

    /// Refuses a write of a further object while so many are waiting for the watch. By default there is no limit.
    pub fn capacity(self, capacity: usize) -> Self {
        Self { capacity, ..self }
    }

    /// Refuses further writes once one has waited so long for the watch. By default there is no limit.
    pub fn ttl(self, ttl: Duration) -> Self {
        Self { ttl, ..self }
    }

    /// Records the object that the server returned for a write, unless a later version is already known.
    ///
    /// It goes through the informer's key function, pruning and transforms. A version that the informer's selectors
    /// leave out hides the object. A write that removes the last finalizer of an object that is being deleted counts
    /// as its [deletion](Self::deletion).
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidInput`] if the object does not serialize, or its resourceVersion is missing or not a number
    /// and so cannot be ordered. [`ErrorKind::LimitExceeded`] past the [`capacity`](Self::capacity), and
    /// [`ErrorKind::Timeout`] past the [`ttl`](Self::ttl). Otherwise, whatever
    /// would make the informer refuse the object, except its size.
    pub fn mutation(&self, object: &K) -> Result<(), Error>
    where
        K: Serialize,
    {
        self.record(object, false)
    }

    /// Records that you have deleted an object, which hides it until the cache has caught up.
    ///
    /// Pass the object that the server returned or, if it returned a `Status`, any version of the one that you deleted.
    /// An object that finalizers or a grace period keep alive is recorded as a [write](Self::mutation), and stays
    /// visible.
    ///
    /// # Errors
    ///
    /// As for [`mutation`](Self::mutation).
    pub fn deletion(&self, object: &K) -> Result<(), Error>
    where
        K: Serialize,
    {
        self.record(object, true)
    }

    fn record(&self, object: &K, was_deleted: bool) -> Result<(), Error>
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
        let key = shared.settings.pipeline.key(&item)?;
        let cached = self.store.get(&key);
        let similar = cached.as_ref().map(|cached| &*cached.interned);
        let object = Object::new(shared.settings.pipeline.intern(&shared.hub.cache.interner, &item, &key, similar)?);

        let lingers = is_lingering(Field::of_text(&item.json), shared.location.is_of(&[""], "namespaces"));
        let effect = match lingers.map_or(was_deleted, |is_lingering| !is_lingering) {
            true => Effect::Deletes,
            false if shared.leaves_out(&item) => Effect::Hides,
            false => Effect::Shows,
        };
        let writes = &mut *self.writes();
        self.check_bounds(writes, &key).map_err(|error| error.with_key(&key))?;
        writes.insert(Write { object, effect, recorded_at: Instant::now(), history: writes.history });
        Ok(())
    }

    /// No write is dropped to make room, since its writer would take the object for missing and make another.
    fn check_bounds(&self, writes: &Writes<K>, key: &str) -> Result<(), Error> {
        let pending = || writes.by_age.values().filter(|write| writes.is_pending(write));
        if pending().next().is_some_and(|oldest| oldest.recorded_at.elapsed() > self.ttl) {
            return Err(Error::new(ErrorKind::Timeout, format!("the watch has not brought a write in {:?}", self.ttl)));
        }
        if writes.by_age.len() >= self.capacity && writes.get(key).is_none() && pending().count() >= self.capacity {
            return Err(Error::new(ErrorKind::LimitExceeded, format!("{} writes await the watch", self.capacity)));
        }
        Ok(())
    }

    /// [`Store::get`], with your writes.
    pub fn get(&self, key: &str) -> Option<Object<K>> {
        let written = self.writes().get(key).cloned();
        match (written, self.store.get(key)) {
            (Some(written), Some(cached)) if self.replaces(&written, &cached) => written.shown().cloned(),
            (Some(written), None) if self.include_adds => written.shown().cloned(),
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
            (matches!(namespace, "" | ALL_NAMESPACES) || written.namespace() == Some(namespace))
                && selector.matches(written)
        })
    }

    /// [`Store::by_index`], with your writes. The index function runs for each write that is still pending.
    ///
    /// # Errors
    ///
    /// As for [`Store::by_index`].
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
        writes.history = self.history();
        writes.store_version = self.store.resource_version();
        writes.trim();
        writes
    }

    fn history(&self) -> History {
        self.informer.shared().monitor.read(|now| now.history)
    }

    fn replaces(&self, written: &Write<K>, cached: &Object<K>) -> bool {
        written.supersedes(cached) || self.history().may_differ_from(written.history)
    }

    fn pending(&self) -> Vec<Write<K>> {
        let writes = self.writes();
        writes.by_age.values().filter(|write| writes.is_pending(write)).cloned().collect()
    }

    fn overlay(
        &self,
        pending: &[Write<K>],
        mut found: Vec<Object<K>>,
        matches: impl Fn(&Object<K>) -> bool,
    ) -> Vec<Object<K>> {
        let mut winners: HashMap<_, _> = pending.iter().map(|written| (written.object.key(), written)).collect();
        found.retain(|cached| {
            let is_replaced = winners.get(cached.key()).is_some_and(|written| self.replaces(written, cached));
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
        found.extend(pending.iter().filter_map(Write::shown).filter(is_shown).cloned());
        found
    }
}

impl<K> fmt::Debug for MutationCache<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MutationCache").field("informer", &self.informer).finish_non_exhaustive()
    }
}

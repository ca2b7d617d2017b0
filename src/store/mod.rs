//! The cache of one collection: keys, indexes, views, selectors, and the reads on top of them.

mod cache;
mod columns;
mod finder;
mod footprint;
mod garbage;
mod index;
mod index_table;
mod key;
mod lookup;
mod second_pass;
mod selector;
mod slots;
mod snapshot;
mod table;
mod view;
mod working_set;
mod writer;

pub(crate) use cache::Cache;
pub(crate) use footprint::{Footprint, Tally};
#[cfg(feature = "runtime")]
pub(crate) use index::Definition;
pub(crate) use index::Recipe;
pub use index::{Index, NAMESPACE_INDEX};
pub use key::{ALL_NAMESPACES, object_key, split_key};
#[cfg(feature = "runtime")]
pub(crate) use lookup::Found;
pub use selector::{AsSelector, Selector};
pub(crate) use slots::{CHUNK, Chunk, Entry, Slots};
pub use snapshot::Snapshot;
pub(crate) use table::Key;
pub use view::{View, ViewSnapshot};
pub(crate) use writer::Writer;

use crate::{
    error::Error,
    json::Paths,
    object::{Object, Stored, decode_whole},
};
use serde::de::DeserializeOwned;
use std::{any::Any, collections::BTreeSet, fmt, marker::PhantomData, sync::Arc, time::Duration};

/// How many calls of an index, a view or a filter a long job makes in one turn: about a millisecond's worth.
pub(crate) const CALLS_PER_TURN: usize = 1024;

/// Keeps whatever feeds a store running.
pub(crate) type KeepAlive = Option<Arc<dyn Any + Send + Sync>>;

/// Reads the cache of an informer. It is client-go's store, indexer and lister in one.
///
/// Each call sees one consistent state, and neither asks the server nor waits for a sync. No call decodes an object
/// except [`get_decoded`](Self::get_decoded). Lists come in no promised order.
///
/// A store is a handle of its informer, and keeps it running. It stays readable after a shutdown.
#[doc(alias("Indexer", "Lister"))]
pub struct Store<K> {
    pub(crate) cache: Arc<Cache>,
    pub(crate) keep_alive: KeepAlive,
    kind: PhantomData<fn() -> K>,
}

impl<K> Store<K> {
    pub(crate) fn new(cache: Arc<Cache>, keep_alive: KeepAlive) -> Self {
        Self { cache, keep_alive, kind: PhantomData }
    }

    /// The object with this key: `namespace/name`, or the name of a cluster-scoped object.
    pub fn get(&self, key: &str) -> Option<Object<K>> {
        self.cache.get(Key::new(key.as_bytes())).map(Object::new)
    }

    /// The object with this name in this namespace. It assumes the default keys.
    pub fn get_in(&self, namespace: &str, name: &str) -> Option<Object<K>> {
        self.cache.get(Key::of(Some(namespace), name)).map(Object::new)
    }

    /// The typed object with this key.
    ///
    /// An object that is read again within two seconds stays decoded, so from the third read on this costs about as
    /// much as [`get`](Self::get). The copy is dropped when the object changes or such reads stop.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::NotCurrent`](crate::ErrorKind::NotCurrent) until the informer has synced. Otherwise as for
    /// [`Object::decode`].
    pub fn get_decoded(&self, key: &str) -> Result<Option<Arc<K>>, Error>
    where
        K: DeserializeOwned + Send + Sync + 'static,
    {
        self.cache.check_synced()?;
        let copy = self
            .cache
            .get_decoded(Key::new(key.as_bytes()), |object| Ok(Arc::new(decode::<K>(object)?)), true)
            .transpose()?;
        Ok(copy.and_then(|copy| copy.downcast().ok()))
    }

    /// The number of objects.
    pub fn len(&self) -> usize {
        self.cache.len()
    }

    /// Whether there are no objects.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Every object.
    pub fn list(&self) -> Vec<Object<K>> {
        self.list_matching(&Selector::everything())
    }

    /// The contents as they are now, to hold and to scan. Unlike [`list`](Self::list), it copies nothing.
    pub fn snapshot(&self) -> Snapshot<K> {
        Snapshot::of(&self.cache.state.read())
    }

    /// Every key.
    pub fn keys(&self) -> Vec<String> {
        self.cache.snapshot().iter().map(|(_, entry)| entry.interned.key().to_owned()).collect()
    }

    /// The objects whose labels match. It uses an index as [`list_in`](Self::list_in) does.
    pub fn list_matching(&self, selector: &Selector) -> Vec<Object<K>> {
        self.list_in("", selector)
    }

    /// The objects of one namespace whose labels match. [`ALL_NAMESPACES`] means all, and so does the
    /// empty namespace.
    ///
    /// This scans the store, unless an index narrows the search: an [`Index::namespace`], or an [`Index::label`] for a
    /// label that the selector tests with `=` or `in`. Their names do not matter.
    pub fn list_in(&self, namespace: &str, selector: &Selector) -> Vec<Object<K>> {
        let namespace = Some(namespace).filter(|&namespace| !namespace.is_empty() && namespace != ALL_NAMESPACES);
        let found = self.cache.select(namespace, selector, |object| selector.matches_stored(object.described()));
        found.into_iter().map(|found| Object::new(found.interned)).collect()
    }

    /// The resourceVersion of the last change, snapshot or bookmark that the contents reflect.
    pub fn resource_version(&self) -> Option<String> {
        Some(self.cache.version()).filter(|version| !version.is_empty())
    }

    /// Adds an index, and fills it before returning. Readers and the watch go on meanwhile.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidInput`](crate::ErrorKind::InvalidInput) if the name is taken, or the informer prunes a path
    /// that the index reads.
    pub fn add_index(&self, name: impl Into<String>, index: Index<K>) -> Result<(), Error> {
        self.cache.add_index(index.named(name.into()))
    }

    /// The objects under one value of an index. It costs in proportion to the result.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidInput`](crate::ErrorKind::InvalidInput) if there is no such index, and
    /// [`ErrorKind::NotCurrent`](crate::ErrorKind::NotCurrent) until the informer has synced.
    pub fn by_index(&self, index: &str, value: &str) -> Result<Vec<Object<K>>, Error> {
        self.check_index(index)?;
        let state = self.cache.state.read();
        let objects = state.objects(state.index(index)?.slots(value));
        drop(state);
        Ok(objects.into_iter().map(Object::new).collect())
    }

    /// The objects that share any value of an index with `object`, which need not be in the store.
    ///
    /// # Errors
    ///
    /// As for [`by_index`](Self::by_index), and [`ErrorKind::Panic`](crate::ErrorKind::Panic) if its function panics.
    pub fn by_index_of(&self, index: &str, object: &Object<K>) -> Result<Vec<Object<K>>, Error> {
        let values = self.index_values_of(index, object)?;
        self.cache.check_synced()?;
        let state = self.cache.state.read();
        let table = state.index(index)?;
        let slots: BTreeSet<usize> = values.iter().flat_map(|value| table.slots(value)).collect();
        let objects = state.objects(slots);
        drop(state);
        Ok(objects.into_iter().map(Object::new).collect())
    }

    /// A missing index is the caller's mistake, so that is said first.
    #[inline]
    fn check_index(&self, index: &str) -> Result<(), Error> {
        self.cache.check_synced().map_err(|unsynced| self.cache.state.read().index(index).err().unwrap_or(unsynced))
    }

    pub(crate) fn index_values_of(&self, index: &str, object: &Object<K>) -> Result<Vec<String>, Error> {
        let definition = self.cache.state.read().index(index)?.definition.clone();
        definition.values(&object.interned)
    }

    /// The keys under one value of an index, sorted.
    ///
    /// # Errors
    ///
    /// As for [`by_index`](Self::by_index).
    pub fn index_keys(&self, index: &str, value: &str) -> Result<Vec<String>, Error> {
        let mut keys: Vec<_> = self.by_index(index, value)?.iter().map(|object| object.key().to_owned()).collect();
        keys.sort_unstable();
        Ok(keys)
    }

    /// The values of an index that have any object.
    ///
    /// # Errors
    ///
    /// As for [`by_index`](Self::by_index).
    pub fn index_values(&self, index: &str) -> Result<Vec<String>, Error> {
        self.check_index(index)?;
        Ok(self.cache.state.read().index(index)?.values().map(String::from).collect())
    }

    /// Keeps `function`'s value for each object, and computes it again only when something within `paths` changes.
    ///
    /// The function is given an object with only those paths, its type, name, namespace and UID. If it asks for a field
    /// outside them, or fails to decode that object, the view logs a warning and from then on works as
    /// [`view`](Self::view) does. The function runs on the watch and must not block. If it panics, that is reported,
    /// and the object has no value until its next version or relist.
    ///
    /// The objects that are already there are computed by this future, a little at a time, while readers and the watch
    /// go on. It does not wait for a sync, and needs no particular executor.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future removes the view.
    pub async fn view_of<T: Send + Sync + 'static>(
        &self,
        paths: Paths,
        function: impl Fn(&Object<K>) -> T + Send + Sync + 'static,
    ) -> View<K, T> {
        View::new(self.clone(), Some(paths), move |object| Ok(function(Object::from_ref(object)))).await
    }

    /// Like [`view_of`](Self::view_of), for a function that may read anything. It is called for every version.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future removes the view.
    pub async fn view<T: Send + Sync + 'static>(
        &self,
        function: impl Fn(&Object<K>) -> T + Send + Sync + 'static,
    ) -> View<K, T> {
        View::new(self.clone(), None, move |object| Ok(function(Object::from_ref(object)))).await
    }

    /// Sets how long a decoded copy may go unread. It is dropped within one and a half times that. The default is 2 s.
    pub fn set_decoded_expiry(&self, expiry: Duration) {
        self.cache.set_decoded_expiry(expiry);
    }

    /// Caps the number of decoded copies; reads beyond it decode each time. By default there is no cap.
    pub fn set_decoded_limit(&self, objects: usize) {
        self.cache.set_decoded_limit(objects);
    }

    /// Drops every decoded copy now.
    pub fn release_decoded(&self) {
        self.cache.release_decoded();
    }
}

/// A panic in the type's `Deserialize` is an error of that one object.
pub(crate) fn decode<K: DeserializeOwned>(object: &Stored) -> Result<K, Error> {
    let decoded = crate::error::catch("a Deserialize implementation", || decode_whole::<K>(object));
    decoded.map_err(|error| error.with_key(object.key()))?
}

impl<K> Clone for Store<K> {
    fn clone(&self) -> Self {
        Self::new(self.cache.clone(), self.keep_alive.clone())
    }
}

impl<K> fmt::Debug for Store<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store").field("len", &self.len()).finish_non_exhaustive()
    }
}

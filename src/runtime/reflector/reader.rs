//! kube-runtime's reads, on the cache and its working set.

use super::{Lookup, ObjectRef, store::WriterDropped};
use crate::{
    Informer,
    error::{Error, ErrorKind},
    listener::Hub,
    object::{Decoded, Interned, Stored},
    store::{Cache, Cold, Decode, Key},
};
use k8s_openapi::api::core::v1::Namespace;
use kube_client::{
    ResourceExt,
    core::{PartialObjectMeta, Selector, SelectorExt},
};
use serde::de::DeserializeOwned;
use std::{fmt, sync::Arc, time::Duration};

/// Reads the objects that a [`Writer`](super::store::Writer), a controller or an [`Informer`] keeps.
///
/// A read decodes each object that it returns or tests. An object that is read repeatedly stays decoded until it
/// changes or goes unread for a while, so two reads may or may not give the same `Arc`. [`objects`](Self::objects)
/// reads without decoding. Lists come in no promised order, and the contents outlive the writer.
pub struct Store<K> {
    pub(super) objects: crate::Store<K>,
    pub(super) hub: Arc<Hub>,
    pub(super) reads: Reads<K>,
    /// It is the store of an informer that has a key function.
    pub(super) has_custom_keys: bool,
}

type Scan<K> = (Vec<Arc<K>>, Vec<Cold>);

/// What needs more of `K` than kube's methods ask for, captured where the store is made. Whole reads are captured, so
/// that a hot one pays for one indirect call.
pub(super) struct Reads<K> {
    decode: Decode,
    downcast: fn(Decoded) -> Option<Arc<K>>,
    get: fn(&Store<K>, Key<'_>) -> Option<Arc<K>>,
    scan: fn(&Cache, Option<&crate::Selector>) -> Scan<K>,
}

impl<K: Send + Sync + 'static> Store<K> {
    pub(super) fn new(objects: crate::Store<K>, hub: Arc<Hub>, decode: Decode) -> Self {
        let reads = Reads {
            decode,
            downcast: |copy| copy.downcast().ok(),
            get: |store, key| {
                let copy = store.cache().get_decoded(key, store.reads.decode, true)?;
                store.reported(copy)?.downcast().ok()
            },
            scan: |cache, selector| match selector {
                None => cache.scan_decoded(|_| true, |copy| copy.downcast().ok()),
                Some(selector) => cache.scan_decoded(
                    |interned| interned.pinned().is_some() || selector.matches_stored(interned),
                    |copy| copy.downcast().ok(),
                ),
            },
        };
        Self { objects, hub, reads, has_custom_keys: false }
    }
}

/// The decoder of a store in which every object is pinned.
pub(super) fn only_pinned(object: &Stored) -> Result<Decoded, Error> {
    object.pinned().cloned().ok_or_else(|| Error::new(ErrorKind::Decode, "has no decoded copy").with_key(object.key()))
}

impl<K> Store<K> {
    /// Waits for the first complete snapshot. It does not drive the stream, and is cancel safe.
    ///
    /// # Errors
    ///
    /// If the writer is dropped, or the informer stops, before that.
    pub async fn wait_until_ready(&self) -> Result<(), WriterDropped> {
        if self.hub.synced().await {
            return Ok(());
        }
        // Only one of kube's own stores can make this error.
        let (orphan, _) = kube_runtime::reflector::store::<PartialObjectMeta<Namespace>>();
        orphan.wait_until_ready().await
    }

    /// The object with this name and namespace or, failing that, the cluster-scoped one with this name.
    #[must_use]
    pub fn get(&self, key: &ObjectRef<K>) -> Option<Arc<K>>
    where
        K: Lookup,
    {
        let (namespace, get) = (key.namespace.as_deref(), |key: Key<'_>| (self.reads.get)(self, key));
        if self.has_custom_keys {
            return get(Key::new(self.locate(namespace, &key.name, key.extra.uid.as_deref()).first()?.key_bytes()));
        }
        get(Key::of(namespace, &key.name)).or_else(|| namespace.and_then(|_| get(Key::of(None, &key.name))))
    }

    /// Every object.
    #[must_use]
    pub fn state(&self) -> Vec<Arc<K>> {
        let (mut objects, cold) = (self.reads.scan)(self.cache(), None);
        objects.extend(self.warm(cold));
        objects
    }

    /// Any one object that meets the predicate, which runs with no lock held.
    #[must_use]
    pub fn find<P: Fn(&K) -> bool>(&self, predicate: P) -> Option<Arc<K>> {
        self.scan(None).find(|object| predicate(object))
    }

    /// The objects that meet the predicate, which runs with no lock held. They are decoded one at a time.
    #[must_use]
    pub fn state_filter<P: Fn(&K) -> bool>(&self, predicate: P) -> Vec<Arc<K>> {
        self.scan(None).filter(|object| predicate(object)).collect()
    }

    /// The objects whose labels match. No other is decoded.
    #[must_use]
    pub fn state_filter_selector(&self, selector: &Selector) -> Vec<Arc<K>>
    where
        K: ResourceExt,
    {
        self.scan(Some(&crate::Selector::unchecked(selector.clone())))
            .filter(|object| selector.matches(object.labels()))
            .collect()
    }

    /// The number of objects.
    #[must_use]
    pub fn len(&self) -> usize {
        self.objects.len()
    }

    /// Whether there are no objects.
    #[must_use]
    pub fn is_empty(&self) -> bool {
        self.objects.is_empty()
    }

    /// The same cache, for indexes and for reads that decode nothing.
    ///
    /// Behind a plain writer, and for an object that cannot be serialized, the JSON holds only the name, namespace, UID
    /// and resourceVersion. Keys and the namespace index then work, but labels and other paths are absent.
    pub fn objects(&self) -> &crate::Store<K> {
        &self.objects
    }

    /// Sets how long a decoded copy may go unread. It is dropped within one and a half times that. The default is 30 s.
    pub fn set_decoded_expiry(&self, expiry: Duration) {
        self.objects.set_decoded_expiry(expiry);
    }

    /// Caps the number of decoded copies; reads beyond it decode each time. By default there is no cap.
    pub fn set_decoded_limit(&self, objects: usize) {
        self.objects.set_decoded_limit(objects);
    }

    /// Drops every decoded copy that can be made again.
    pub fn release_decoded(&self) {
        self.objects.release_decoded();
    }

    pub(in crate::runtime) fn cache(&self) -> &Arc<Cache> {
        &self.objects.cache
    }

    pub(in crate::runtime) fn hub(&self) -> &Arc<Hub> {
        &self.hub
    }

    /// Decodes an object for a reconcile. That read does not count, or every busy object would stay decoded.
    pub(in crate::runtime) fn decode_once(&self, key: Key<'_>) -> Option<Result<Arc<K>, Error>> {
        let copy = self.cache().get_decoded(key, self.reads.decode, false)?;
        copy.inspect_err(|error| self.cache().report(error.clone())).map(self.reads.downcast).transpose()
    }

    /// Any version of an object, whether or not it is still in the store.
    pub(super) fn decode(&self, object: &Interned) -> Option<Arc<K>> {
        if object.is_excerpt() {
            // The type may need more than the excerpt has. The view then takes the whole object.
            return (self.reads.downcast)(
                (self.reads.decode)(object).inspect_err(|_| object.note_read(|_| false)).ok()?,
            );
        }
        let copy = object.pinned().cloned().map_or_else(|| (self.reads.decode)(object), Ok);
        (self.reads.downcast)(self.reported(copy)?)
    }

    fn scan(&self, selector: Option<&crate::Selector>) -> impl Iterator<Item = Arc<K>> {
        let (hot, cold) = (self.reads.scan)(self.cache(), selector);
        hot.into_iter().chain(self.warm(cold))
    }

    fn warm(&self, cold: Vec<Cold>) -> impl Iterator<Item = Arc<K>> {
        let read = |cold: Cold| self.reported(self.cache().read_cold(&cold, self.reads.decode));
        cold.into_iter().filter_map(read).filter_map(self.reads.downcast)
    }

    /// Writers prove that what they store decodes, but informers and controllers do not.
    #[inline]
    fn reported(&self, copy: Result<Decoded, Error>) -> Option<Decoded> {
        copy.map_err(|error| self.cache().report(error)).ok()
    }
}

/// Reads an informer's cache, and keeps the informer running.
///
/// An object that does not decode as `K` is left out of each read and reported to the informer's error handler. If the
/// informer has a key function, this adds an index by name to it; of several objects with one name, `get` gives the one
/// with the key's UID, or else any.
impl<K: DeserializeOwned + Send + Sync + 'static> From<&Informer<K>> for Store<K> {
    fn from(informer: &Informer<K>) -> Self {
        let store = Self::new(informer.store(), informer.hub().clone(), crate::store::decode::<K>);
        if informer.has_key_function() { store.with_custom_keys() } else { store }
    }
}

impl<K> Clone for Store<K> {
    fn clone(&self) -> Self {
        Self { objects: self.objects.clone(), hub: self.hub.clone(), reads: Reads { ..self.reads }, ..*self }
    }
}

impl<K> fmt::Debug for Store<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.objects.fmt(f)
    }
}

//! kube-runtime's reads, on the cache and its working set.

use super::{
    Lookup, ObjectRef,
    decoder::{Decode, Decoder},
    scans,
    store::WriterDropped,
};
use crate::{
    Informer,
    error::Error,
    listener::Hub,
    object::{Decoded, Interned},
    report::{Report, Section},
    store::{ALL_NAMESPACES, Cache, Found, Key},
};
use k8s_openapi::api::core::v1::Namespace;
use kube_client::{
    ResourceExt,
    core::{PartialObjectMeta, Selector, SelectorExt},
};
use serde::de::DeserializeOwned;
use std::{fmt, panic::Location, sync::Arc, time::Duration};

/// Reads the objects that a [`Writer`](super::store::Writer), a controller or an [`Informer`] keeps.
///
/// A read decodes each object that it returns or tests. An object that is read every second or two stays decoded, and
/// so does the whole store while it is scanned every minute or two; so two reads may or may not give the same `Arc`.
/// Any read of more than half of the store counts as a scan.
/// A store that stays decoded saves no memory: an [`index`](Self::index) finds objects without a scan.
///
/// Lists come in no promised order, and the contents outlive the writer.
pub struct Store<K> {
    pub(super) objects: crate::Store<K>,
    pub(super) hub: Arc<Hub>,
    pub(super) decoder: Arc<Decoder<K>>,
    reads: Reads<K>,
    /// It is the store of an informer that has a key function.
    pub(super) has_custom_keys: bool,
}

/// The copies that are at hand, and the objects that have yet to be decoded.
type Copies<K> = (Vec<Arc<K>>, Vec<Found>);

/// These need more of `K` than kube's methods ask for, so they are captured where the store is made. Whole reads are
/// captured, so that a hot one pays for one indirect call.
struct Reads<K> {
    get: fn(&Store<K>, Key<'_>) -> Option<Arc<K>>,
    copies_at_hand: fn(&Cache, Option<Vec<Found>>) -> Copies<K>,
}

impl<K: Send + Sync + 'static> Store<K> {
    pub(super) fn new(objects: crate::Store<K>, hub: Arc<Hub>, decode: Option<Decode<K>>) -> Self {
        let reads = Reads {
            get: |store, key| {
                let copy = store.cache().get_decoded(key, |object| store.decoder.take(object), true)?;
                store.reported(copy)?.downcast().ok()
            },
            copies_at_hand: |cache, found| cache.copies_at_hand(found, |copy| copy.downcast().ok()),
        };
        let decoder = Arc::new(Decoder::new(decode));
        Self { objects, hub, decoder, reads, has_custom_keys: false }
    }
}

impl<K> Store<K> {
    /// What the store's memory goes to, and how far behind each subscriber is.
    #[must_use]
    pub fn report(&self) -> Report {
        Report::new([Section::of_cache(self.hub())])
    }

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
        // A name with a slash in it can spell the key of an object in another namespace.
        if self.has_custom_keys || key.name.contains('/') {
            return get(Key::new(self.locate(namespace, &key.name, key.extra.uid.as_deref()).first()?.key_bytes()));
        }
        get(Key::of(namespace, &key.name)).or_else(|| namespace.and_then(|_| get(Key::of(None, &key.name))))
    }

    /// Every object. It is a scan.
    #[must_use]
    #[track_caller]
    pub fn state(&self) -> Vec<Arc<K>> {
        self.read_all(None)
    }

    /// Any one object that meets the predicate, which runs with no lock held. It is a scan.
    #[must_use]
    #[track_caller]
    pub fn find<P: Fn(&K) -> bool>(&self, predicate: P) -> Option<Arc<K>> {
        self.read(None, |hot, cold| hot.into_iter().chain(cold).find(|object| predicate(object)))
    }

    /// The objects that meet the predicate, which runs with no lock held. It is a scan.
    #[must_use]
    #[track_caller]
    pub fn state_filter<P: Fn(&K) -> bool>(&self, predicate: P) -> Vec<Arc<K>> {
        self.read(None, |hot, cold| hot.into_iter().chain(cold).filter(|object| predicate(object)).collect())
    }

    /// The objects of one namespace. No other is decoded.
    ///
    /// The empty namespace has the cluster-scoped objects, and [`ALL_NAMESPACES`] has all.
    #[must_use]
    #[track_caller]
    pub fn state_in(&self, namespace: &str) -> Vec<Arc<K>> {
        self.read_all(Some(self.select(namespace, &Selector::default())))
    }

    /// The objects whose labels match. No other is decoded.
    ///
    /// It looks at the labels of every object, unless [`objects`](Self::objects) has an index that
    /// [narrows the search](crate::Store::list_in).
    #[must_use]
    #[track_caller]
    pub fn state_filter_selector(&self, selector: &Selector) -> Vec<Arc<K>>
    where
        K: ResourceExt,
    {
        self.state_filter_selector_in(ALL_NAMESPACES, selector)
    }

    /// Like [`state_filter_selector`](Self::state_filter_selector), within a namespace as [`state_in`](Self::state_in)
    /// takes it.
    #[must_use]
    #[track_caller]
    pub fn state_filter_selector_in(&self, namespace: &str, selector: &Selector) -> Vec<Arc<K>>
    where
        K: ResourceExt,
    {
        let mut objects = self.read_all(Some(self.select(namespace, selector)));
        objects.retain(|object| selector.matches(object.labels()));
        objects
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

    /// Sets how long a decoded copy may go unread. It is dropped within one and a half times that.
    ///
    /// The default is 2 s for an object that is looked up, and for a store that is scanned, 90 s at first and 150 s
    /// once the scans have gone on for a minute. This sets both.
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
        let copy = self.cache().get_decoded(key, |object| self.decoder.take(object), false)?;
        copy.inspect_err(|error| self.cache().report(error.clone())).map(self.decoder.downcast).transpose()
    }

    /// Any version of an object, whether or not it is still in the store.
    pub(super) fn decode(&self, object: &Interned) -> Option<Arc<K>> {
        if object.is_excerpt() {
            // The type may need more than the excerpt has. The view then takes the whole object.
            return (self.decoder.downcast)(
                self.decoder.take(object).inspect_err(|_| object.note_read(|_| false)).ok()?,
            );
        }
        let copy = object.pinned().cloned().map_or_else(|| self.decoder.take(object), Ok);
        (self.decoder.downcast)(self.reported(copy)?)
    }

    /// The matching objects, and all the pinned ones of the namespace, whose labels only the copy has.
    fn select(&self, namespace: &str, selector: &Selector) -> Vec<Found> {
        let (namespace, selector) = (
            Some(namespace).filter(|&namespace| namespace != ALL_NAMESPACES),
            crate::Selector::unchecked(selector.clone()),
        );
        self.cache().select(namespace, &selector, |object| object.pinned().is_some() || selector.matches_stored(object))
    }

    #[track_caller]
    pub(super) fn read_all(&self, found: Option<Vec<Found>>) -> Vec<Arc<K>> {
        self.read(found, |mut hot, cold| {
            hot.extend(cold);
            hot
        })
    }

    /// Reads what has been found, or else every object. `take` gets the copies that are at hand, and an iterator that
    /// decodes the rest. To read more than half of the store is to scan it.
    #[track_caller]
    fn read<T>(
        &self,
        found: Option<Vec<Found>>,
        take: impl FnOnce(Vec<Arc<K>>, &mut dyn Iterator<Item = Arc<K>>) -> T,
    ) -> T {
        let cache = self.cache();
        let is_scan = found.as_ref().is_none_or(|found| found.len() > cache.len() / 2);
        let is_kept = is_scan && cache.note_scan();
        let (hot, cold) = (self.reads.copies_at_hand)(cache, found);
        let decode = |cold| self.reported(cache.read_cold(&cold, |object| self.decoder.take(object), !is_scan));
        let taken = take(hot, &mut cold.into_iter().filter_map(decode).filter_map(self.decoder.downcast));
        if is_kept {
            scans::give_notice_if_large::<K>(cache, Location::caller());
        }
        taken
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
        let store = Self::new(informer.store(), informer.hub().clone(), Some(crate::store::decode::<K>));
        if informer.has_key_function() { store.with_custom_keys() } else { store }
    }
}

impl<K> Clone for Store<K> {
    fn clone(&self) -> Self {
        Self {
            objects: self.objects.clone(),
            hub: self.hub.clone(),
            decoder: self.decoder.clone(),
            reads: Reads { ..self.reads },
            ..*self
        }
    }
}

impl<K> fmt::Debug for Store<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.objects.fmt(f)
    }
}

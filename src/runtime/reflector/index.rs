//! Indexes of a runtime store, whose functions take the typed object.

use super::{Lookup, ObjectRef, Store};
use crate::{
    Index,
    object::Stored,
    store::{Definition, Found, Recipe},
};
use std::{fmt, panic::Location, sync::Arc};

type Keys<K> = Box<dyn Fn(&K) -> Vec<String> + Send + Sync>;

/// Finds the objects of a [`Store`] by keys of your own, at the cost of what it finds. [`Store::index`] makes one.
///
/// The index changes in the same step as the store, so it is never behind. Clones share it, and dropping the last one
/// removes it. Results come in no promised order.
#[must_use = "an index is removed when it is dropped"]
pub struct StoreIndex<K>(Arc<Attachment<K>>);

/// The store has the index for exactly as long as this lives.
struct Attachment<K> {
    store: Store<K>,
    definition: Arc<Definition>,
    /// The store's hold on the function is weak, since the function may itself own the store.
    _keys: Arc<Keys<K>>,
}

impl<K> Drop for Attachment<K> {
    fn drop(&mut self) {
        self.store.cache().remove_index(&self.definition);
    }
}

impl<K: 'static> Store<K> {
    /// Files each object under the keys that `keys` gives for it, now and as it changes.
    ///
    /// It replaces a scan of [`state`](Self::state) for the objects that name something, and keeps no object decoded.
    /// The objects that are already there are decoded, one at a time, before this returns; so make an index once, and
    /// if you can, before the store fills.
    ///
    /// The function runs on the watch and must not block. If it panics, that is reported, and that version of the
    /// object has no keys.
    ///
    /// ```
    /// # use k8s_openapi::api::core::v1::Pod;
    /// # use kube_informer::runtime::reflector::Store;
    /// # fn example(pods: Store<Pod>) {
    /// let by_node = pods.index(|pod| pod.spec.as_ref().and_then(|spec| spec.node_name.clone()));
    /// for pod in by_node.get("edge-1") {
    ///     println!("{:?}", pod.status);
    /// }
    /// # }
    /// ```
    #[track_caller]
    pub fn index<I>(&self, keys: impl Fn(&K) -> I + Send + Sync + 'static) -> StoreIndex<K>
    where
        I: IntoIterator<Item = String>,
    {
        let keys: Arc<Keys<K>> = Arc::new(Box::new(move |object| keys(object).into_iter().collect()));
        let (function, decoder) = (Arc::downgrade(&keys), self.decoder.clone());
        let index = Index::<K>::of(Recipe::Typed, move |object| {
            // An object that does not decode is reported by the reads that it fails.
            let object = decoder.share(object).ok().and_then(decoder.downcast);
            function.upgrade().zip(object).map(|(keys, object)| keys(&object)).unwrap_or_default()
        });
        let definition = index.named(Location::caller().to_string());
        self.cache().add_index(definition.clone()).expect("a typed index has no name to clash and no paths to lack");
        StoreIndex(Arc::new(Attachment { store: self.clone(), definition, _keys: keys }))
    }
}

impl<K> StoreIndex<K> {
    /// The objects under a key. No other is decoded.
    #[must_use]
    #[track_caller]
    pub fn get(&self, key: &str) -> Vec<Arc<K>> {
        self.0.store.read_all(Some(self.find(key)))
    }

    /// References to the objects under a key, as a controller's mapper returns them. Nothing is decoded.
    #[must_use]
    pub fn refs(&self, key: &str) -> Vec<ObjectRef<K>>
    where
        K: Lookup<DynamicType: Default>,
    {
        self.find(key).iter().map(|found| reference(&found.interned, Default::default())).collect()
    }

    /// Like [`refs`](Self::refs), for a kind that is known only at run time.
    #[must_use]
    pub fn refs_with(&self, key: &str, dyntype: K::DynamicType) -> Vec<ObjectRef<K>>
    where
        K: Lookup<DynamicType: Clone>,
    {
        self.find(key).iter().map(|found| reference(&found.interned, dyntype.clone())).collect()
    }

    fn find(&self, key: &str) -> Vec<Found> {
        self.0.store.cache().filed_under(&self.0.definition, key)
    }
}

pub(in crate::runtime) fn reference<K: Lookup>(object: &Stored, dyntype: K::DynamicType) -> ObjectRef<K> {
    let present = |text: &str| (!text.is_empty()).then(|| text.to_owned());
    let mut reference = ObjectRef::new_with(object.name(), dyntype);
    reference.namespace = present(object.namespace());
    reference.extra.uid = present(&object.uid());
    reference.extra.resource_version = present(object.version());
    reference
}

impl<K> Clone for StoreIndex<K> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K> fmt::Debug for StoreIndex<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StoreIndex").field("store", &self.0.store).finish_non_exhaustive()
    }
}

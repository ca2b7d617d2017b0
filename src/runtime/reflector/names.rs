//! Finds the objects that an `ObjectRef` may mean, which are not always filed under its namespace and name.

use super::Store;
use crate::{Index, object::Interned, object_key, store::Key, wire::Head};

/// An informer with a key function gets an index of this name, by the keys that its objects would otherwise have.
const NAME_INDEX: &str = "kube-informer/name";

impl<K> Store<K> {
    pub(in crate::runtime) fn with_custom_keys(mut self) -> Self {
        let index = Index::new(|object: &crate::Object<K>| [object_key(object.namespace(), object.name())]);
        // It is there already if this is not the informer's first such store.
        _ = self.objects.add_index(NAME_INDEX, index);
        self.has_custom_keys = true;
        self
    }

    /// The informer whose cache this is, if any.
    pub(in crate::runtime) fn informer(&self) -> Option<crate::Informer<()>> {
        crate::Informer::behind(&self.objects.keep_alive)
    }

    pub(in crate::runtime) fn has_custom_keys(&self) -> bool {
        self.has_custom_keys
    }

    /// The objects with this namespace and name or, failing that, the cluster-scoped ones with this name. Only under a
    /// key function can there be several, and then the UID picks one if it can.
    pub(in crate::runtime) fn locate(&self, namespace: Option<&str>, name: &str, uid: Option<&str>) -> Vec<Interned> {
        let found = self.named(namespace, name, uid);
        if found.is_empty() && namespace.is_some() { self.named(None, name, uid) } else { found }
    }

    fn named(&self, namespace: Option<&str>, name: &str, uid: Option<&str>) -> Vec<Interned> {
        // A name with a slash in it can spell the key of another object.
        let is_named = |object: &Interned| (object.namespace(), object.name()) == (namespace.unwrap_or_default(), name);
        if !self.has_custom_keys {
            return self.cache().get(Key::of(namespace, name)).into_iter().filter(is_named).collect();
        }
        let head = Head::new(namespace.unwrap_or_default(), name, uid.unwrap_or_default(), "");
        if let Some(object) = uid.and_then(|_| self.cache().get_by_identity(&head)) {
            return vec![object];
        }
        // Another thread may still be filling the index.
        let objects = self.objects.by_index(NAME_INDEX, head.key()).unwrap_or_else(|_| self.objects.list());
        objects.into_iter().map(|object| object.interned).filter(is_named).collect()
    }
}

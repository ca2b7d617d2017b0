//! kube-runtime's applier reads only from its own kind of store, so it gets one that holds a name for each object.

use crate::{
    error::Error,
    object::Stored,
    runtime::reflector::{Lookup, ObjectRef, Store},
    store::Key,
};
use kube_client::{Resource, core::ObjectMeta};
use std::{
    borrow::Cow,
    hash::{Hash, Hasher},
    marker::PhantomData,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

/// What kube's runner knows an object by. It runs one reconcile at a time for each, so an object must have only one.
///
/// It is the object's own namespace and name. Under a key function those need not be unique, so there the namespace
/// is followed by a slash and the key.
#[derive(Clone)]
pub(super) struct Address {
    pub namespace: Option<Box<str>>,
    pub name: Box<str>,
}

impl Address {
    pub fn of(object: &Stored, has_custom_keys: bool) -> Self {
        let namespace = match (has_custom_keys, object.namespace()) {
            (true, namespace) => Some([namespace, object.key()].join("/").into()),
            (false, namespace) => (!namespace.is_empty()).then(|| namespace.into()),
        };
        Self { namespace, name: object.name().into() }
    }

    /// Takes the key out of a reference, before the caller gets it.
    pub fn restore<K: Lookup>(reference: &mut ObjectRef<K>, has_custom_keys: bool) {
        if has_custom_keys
            && let Some((namespace, _)) = reference.namespace.as_deref().and_then(|text| text.split_once('/'))
        {
            reference.namespace = (!namespace.is_empty()).then(|| namespace.into());
        }
    }

    /// The key under which the store files the object, unless the address lacks it.
    fn key<K>(&self, store: &Store<K>) -> Option<Key<'_>> {
        if store.has_custom_keys() {
            Some(Key::new(self.namespace.as_deref()?.split_once('/')?.1.as_bytes()))
        } else {
            Some(Key::of(self.namespace.as_deref(), &self.name))
        }
    }

    /// Whether the store has the object, and not just another under its key.
    pub fn is_in<K>(&self, store: &Store<K>) -> bool {
        self.key(store).and_then(|key| store.cache().get(key)).is_some_and(|object| object.name() == &*self.name)
    }
}

/// Why a reconcile did not start.
pub(super) enum Unstarted {
    Gone,
    /// The request came before its object, which has turned out to have another address.
    Misdirected,
    Undecodable(Error),
}

/// Has the kind of `K`, so that spans and errors read as they do with kube-runtime.
pub(super) struct StandIn<K> {
    address: Address,
    /// A request waits for its turn. Its object may yet arrive, so the stand-in must stay.
    pub is_due: AtomicBool,
    /// Large, and needed only for kube's writer to take a key from. So it is made on demand, and clones leave it out.
    meta: OnceLock<Box<ObjectMeta>>,
    kind: PhantomData<fn() -> K>,
}

impl<K> StandIn<K> {
    pub fn new(address: Address, is_due: bool) -> Self {
        Self { address, is_due: is_due.into(), meta: OnceLock::new(), kind: PhantomData }
    }

    pub fn address(&self) -> &Address {
        &self.address
    }

    /// Decodes the object for a reconcile.
    pub fn start(&self, store: &Store<K>) -> Result<Arc<K>, Unstarted> {
        self.is_due.store(false, Relaxed);
        let Address { namespace, name } = &self.address;
        let key = self.address.key(store).filter(|_| self.address.is_in(store));
        if let Some(object) = key.and_then(|key| store.decode_once(key)) {
            return object.map_err(Unstarted::Undecodable);
        }
        let had_custom_key = store.has_custom_keys() && self.address.key(store).is_some();
        let is_gone = had_custom_key || store.locate(namespace.as_deref(), name, None).is_empty();
        Err(if is_gone { Unstarted::Gone } else { Unstarted::Misdirected })
    }
}

impl<K: Resource> StandIn<K> {
    pub fn real_key(mut key: ObjectRef<Self>, has_custom_keys: bool) -> ObjectRef<K> {
        let dyntype = key.dyntype.0.take().expect("every request carries its type");
        Address::restore(&mut key, has_custom_keys);
        key.into_kind_unchecked(dyntype)
    }
}

impl<K> Clone for StandIn<K> {
    fn clone(&self) -> Self {
        Self::new(self.address.clone(), self.is_due.load(Relaxed))
    }
}

impl<K: Resource> Resource for StandIn<K> {
    type DynamicType = Carried<K::DynamicType>;
    type Scope = K::Scope;

    fn kind(dyntype: &Self::DynamicType) -> Cow<'_, str> {
        dyntype.0.as_ref().map(K::kind).unwrap_or_default()
    }

    fn group(dyntype: &Self::DynamicType) -> Cow<'_, str> {
        dyntype.0.as_ref().map(K::group).unwrap_or_default()
    }

    fn version(dyntype: &Self::DynamicType) -> Cow<'_, str> {
        dyntype.0.as_ref().map(K::version).unwrap_or_default()
    }

    fn api_version(dyntype: &Self::DynamicType) -> Cow<'_, str> {
        dyntype.0.as_ref().map(K::api_version).unwrap_or_default()
    }

    fn plural(dyntype: &Self::DynamicType) -> Cow<'_, str> {
        dyntype.0.as_ref().map(K::plural).unwrap_or_default()
    }

    fn meta(&self) -> &ObjectMeta {
        let Address { namespace, name } = &self.address;
        let (namespace, name) = (namespace.as_deref(), Some(&**name));
        self.meta.get_or_init(|| {
            Box::new(ObjectMeta {
                namespace: namespace.map(Into::into),
                name: name.map(Into::into),
                ..Default::default()
            })
        })
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        self.meta();
        self.meta.get_mut().expect("it has just been made")
    }
}

/// The dynamic type of a request. kube's writer needs one too, before any request has come, so all are equal.
#[derive(Clone, Debug)]
pub(super) struct Carried<T>(pub Option<T>);

impl<T> PartialEq for Carried<T> {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl<T> Eq for Carried<T> {}

impl<T> Hash for Carried<T> {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

#[cfg(test)]
mod tests {
    use super::*;
    use k8s_openapi::api::core::v1::ConfigMap;
    use kube_runtime::{reflector::store::Writer, watcher::Event};

    #[test]
    fn a_stand_in_is_found_whether_kube_takes_its_key_before_or_after_cloning_it_and_is_stored_without_metadata() {
        let stand_in = StandIn::<ConfigMap>::new(Address { namespace: Some("n".into()), name: "a".into() }, true);
        let key = ObjectRef::from_obj_with(&stand_in.clone(), Carried(Some(())));
        assert_eq!(key.to_string(), ObjectRef::<ConfigMap>::new("a").within("n").to_string());
        let mut writer = Writer::new(Carried(None));
        writer.apply_watcher_event(&Event::Apply(stand_in));
        assert!(writer.as_reader().get(&key).unwrap().meta.get().is_none());
    }
}

//! What a controller's work queue holds: a request, addressed to one object of the store.

use super::{ReconcileReason, ReconcileRequest};
use crate::{
    error::Error,
    runtime::reflector::{ObjectRef, Store, reference},
    store::Key,
};
use kube_client::Resource;
use std::{
    fmt,
    hash::{Hash, Hasher},
    sync::Arc,
};

/// Tasks are equal if they are for one object, whatever their reasons. The queue runs equal tasks one at a time.
pub(super) struct Task<K: Resource> {
    /// It has the object's own namespace, if the object was in the store when the task was made.
    pub object: ObjectRef<K>,
    pub reason: ReconcileReason,
    /// The object's key under a key function, where its namespace and name need not be unique.
    custom_key: Option<Box<str>>,
}

/// Why a task has no object to reconcile.
pub(super) enum Missing {
    Gone,
    /// The request came before its object, which has turned out to have another namespace or a custom key.
    Misaddressed,
    Undecodable(Error),
}

impl<K: Resource<DynamicType: Clone>> Task<K> {
    /// A task for each object that the request means. If there is none yet, the one task is the request as it is.
    pub fn address(request: ReconcileRequest<K>, store: &Store<K>) -> Vec<Self> {
        let ReconcileRequest { obj_ref: mut object, reason } = request;
        let found = store.locate(object.namespace.as_deref(), &object.name, object.extra.uid.as_deref());
        let custom_key = |key: &str| store.has_custom_keys().then(|| key.into());
        match &found[..] {
            [] => vec![Self { object, reason, custom_key: None }],
            [only] => {
                object.namespace.take_if(|_| only.namespace().is_empty());
                vec![Self { object, reason, custom_key: custom_key(only.key()) }]
            }
            namesakes => Vec::from_iter(namesakes.iter().map(|namesake| Self {
                object: reference(namesake, object.dyntype.clone()),
                reason: reason.clone(),
                custom_key: custom_key(namesake.key()),
            })),
        }
    }

    pub fn request(&self) -> ReconcileRequest<K> {
        ReconcileRequest { obj_ref: self.object.clone(), reason: self.reason.clone() }
    }

    pub fn again(&self, reason: ReconcileReason) -> Self {
        Self { object: self.object.clone(), reason, custom_key: self.custom_key.clone() }
    }

    /// Decodes the object as the store has it now.
    pub fn decode(&self, store: &Store<K>) -> Result<Arc<K>, Missing> {
        let (namespace, name) = (self.object.namespace.as_deref(), &*self.object.name);
        let key = match &self.custom_key {
            Some(key) => Some(Key::new(key.as_bytes())),
            None => (!store.has_custom_keys()).then(|| Key::of(namespace, name)),
        };
        // A name with a slash in it can spell the key of another object.
        let key = key.filter(|&key| store.cache().get(key).is_some_and(|object| object.name() == name));
        match key.and_then(|key| store.decode_once(key)) {
            Some(decoded) => decoded.map_err(Missing::Undecodable),
            None if self.custom_key.is_some() || store.locate(namespace, name, None).is_empty() => Err(Missing::Gone),
            None => Err(Missing::Misaddressed),
        }
    }
}

impl<K: Resource> Task<K> {
    fn identity(&self) -> (&str, &str, Option<&str>) {
        (self.object.namespace.as_deref().unwrap_or_default(), &self.object.name, self.custom_key.as_deref())
    }
}

impl<K: Resource> PartialEq for Task<K> {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl<K: Resource> Eq for Task<K> {}

impl<K: Resource> Hash for Task<K> {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.identity().hash(hasher);
    }
}

impl<K: Resource> fmt::Debug for Task<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.object, f)
    }
}

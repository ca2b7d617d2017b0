//! Makes JSON of the objects that a writer is given, and decides whether that is all that needs to be kept.

use super::store::Internable;
use crate::serialize::Serialized;
use kube_client::core::DynamicObject;
use std::any::{Any, type_name};

pub(super) struct Codec<K> {
    /// Captured where the writer is made, since kube's methods do not ask for these bounds.
    serialize: fn(&K, usize) -> Option<Serialized>,
    comes_back: fn(&K, &Serialized) -> bool,
    has_warned: bool,
}

impl<K: Internable> Codec<K> {
    pub fn new() -> Self {
        Self { serialize: Serialized::of, comes_back: comes_back::<K>, has_warned: false }
    }
}

impl<K> Codec<K> {
    /// The object's JSON, if it has any, and whether that gives the object back.
    pub fn encode(&mut self, object: &K, key: &str, expected_len: usize) -> Option<(Vec<u8>, bool)> {
        let serialized = (self.serialize)(object, expected_len);
        let comes_back = serialized.as_ref().is_some_and(|serialized| (self.comes_back)(object, serialized));
        if !comes_back && !std::mem::replace(&mut self.has_warned, true) {
            tracing::warn!(
                r#type = type_name::<K>(),
                object = key,
                "an object does not come back from its own JSON; the store keeps all such decoded, which saves no memory"
            );
        }
        Some((serialized?.json, comes_back))
    }
}

fn comes_back<K: Internable>(object: &K, serialized: &Serialized) -> bool {
    let Some(DynamicObject { data, .. }) = (object as &dyn Any).downcast_ref() else {
        return serialized.round_trips::<K>();
    };
    // `data` is flattened: it comes back as a map, and without the keys that belong to the other fields.
    data.as_object().is_some_and(|data| {
        let is_apart = !["apiVersion", "kind", "metadata"].iter().any(|key| data.contains_key(*key));
        (is_apart && serialized.is_plain()) || serialized.round_trips::<K>()
    })
}

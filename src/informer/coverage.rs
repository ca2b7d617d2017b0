//! Which objects an informer can have. A miss proves an absence only for those.

use super::{Informer, lifecycle::Shared};
use crate::{
    error::{Error, ErrorKind},
    object::{Field, Object},
    store::{Index, object_key, split_key},
    wire::{Item, field_terms},
};

/// An informer with a key function gets an index of this name when it first needs one, by the keys that its objects
/// would otherwise have.
const NAME_INDEX: &str = "kube-informer/name";

impl<K> Informer<K> {
    /// The cached object, or an error where `None` could hide one that exists.
    pub(crate) fn look_up(&self, key: &str) -> Result<Option<Object<K>>, Error> {
        let (shared, store) = (self.shared(), self.store());
        // First, because a key stops being stale only after its object has come.
        let refusal = shared.monitor.read(|condition| condition.stale.get(key).cloned());
        if let Some(object) = store.get(key) {
            return Ok(Some(object));
        }
        shared.check_covers(key)?;
        if let Some(refusal) = refusal {
            let message = format!("not known, since {} has refused it: {refusal}", shared.monitor.subject);
            return Err(Error::new(ErrorKind::NotCurrent, message).with_source(refusal).with_key(key));
        }
        if shared.settings.pipeline.key.is_some() {
            let default_key = |object: &Object<K>| object_key(object.namespace(), object.name());
            _ = store.add_index(NAME_INDEX, Index::new(|object| [object_key(object.namespace(), object.name())]));
            // Another thread may still be filling the index.
            let named = store.by_index(NAME_INDEX, key).unwrap_or_else(|_| store.list());
            if let Some(object) = named.iter().find(|object| default_key(object) == key && object.key() != key) {
                return Err(shared.cannot_tell(key, &format!("has that object under the key {:?}", object.key())));
            }
        }
        // Keys of the user's own do not tell the namespace.
        let namespace = split_key(key).ok().filter(|_| shared.settings.pipeline.key.is_none());
        let namespace = namespace.map(|(namespace, _)| namespace.unwrap_or_default());
        if shared.settings.watch.shard.is_some_and(|shard| shard.may_lack(namespace)) {
            return Err(shared.cannot_tell(key, "is only one shard, and another may have it"));
        }
        Ok(None)
    }
}

impl Shared {
    #[cfg(feature = "runtime")]
    pub fn collection(&self) -> (&crate::reflector::Location, &crate::WatchOptions) {
        (&self.location, &self.settings.watch)
    }

    fn cannot_tell(&self, key: &str, why: &str) -> Error {
        Error::invalid(format!("not known, since {} {why}", self.monitor.subject)).with_key(key)
    }

    /// Refuses a default key that no object of the collection can have.
    pub(super) fn check_covers(&self, key: &str) -> Result<(), Error> {
        if self.settings.pipeline.key.is_some() {
            return Ok(());
        }
        let (namespace, name) = split_key(key)?;
        match self.is_namespaced {
            Some(true) if namespace.is_none() => Err(self.cannot_tell(key, "has keys of the form `namespace/name`")),
            Some(false) if namespace.is_some() => Err(self.cannot_tell(key, "has keys with no namespace")),
            _ if !self.may_have(namespace.unwrap_or_default(), name) => Err(self.cannot_tell(key, "does not cover it")),
            _ => Ok(()),
        }
    }

    fn may_have(&self, namespace: &str, name: &str) -> bool {
        let is_ruled_out = field_terms(&self.settings.watch.fields).any(|term| match term.field {
            "metadata.namespace" => term.rules_out(namespace),
            "metadata.name" => term.rules_out(name),
            _ => false,
        });
        !is_ruled_out && self.location.namespace.as_ref().is_none_or(|own| own == namespace)
    }

    /// Whether the watch is sure not to bring this object.
    pub(super) fn leaves_out(&self, Item { head, json, .. }: &Item) -> bool {
        self.settings.watch.leaves_out(head, Field::of_text(json), false)
            || !self.may_have(head.namespace(), head.name())
    }
}

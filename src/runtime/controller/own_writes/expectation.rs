//! What one cache must show before it counts as having one write.

use crate::{
    WatchOptions,
    informer::is_lingering,
    listener::Hub,
    object::Field,
    runtime::controller::caches::Mirrored,
    store::Key,
    wire::{Head, compare_versions, field_terms},
};
use std::{cmp::Ordering, sync::Arc};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Verb {
    /// A create, an update or a patch, of an object or a subresource.
    Put,
    Delete,
    DeleteCollection,
}

/// What became of the version that the server answered with.
#[derive(Clone, Copy)]
enum Fate {
    Stored,
    Removed,
    /// It was removed, or marked for deletion. The delete of a collection answers with the objects as they were before.
    Superseded,
}

pub(super) struct Expectation {
    hub: Arc<Hub>,
    collection: String,
    written: Head,
    fate: Fate,
    /// The store is known to receive this version. If not, the write matters only while it has an older one.
    is_selected: bool,
    /// One watch fills the store, so the store's version proves that every earlier change has arrived.
    is_filled_in_order: bool,
}

impl Expectation {
    /// What each of the stores must show of the objects that a successful write answered with.
    pub fn of_answer(verb: Verb, namespace: &str, answer: &[u8], stores: &[Mirrored]) -> Vec<Self> {
        let root = Field::of_text(answer);
        let text = |pointer| root.get(pointer).and_then(Field::as_str).unwrap_or_default();
        if verb == Verb::Delete && text("/kind") == "Status" {
            let deleted = Head::new(namespace, &text("/details/name"), &text("/details/uid"), "");
            return stores.iter().filter_map(|store| Self::of_removal(&deleted, store)).collect();
        }
        let objects = match verb {
            Verb::DeleteCollection => root.member("items").into_iter().flat_map(Field::elements).collect(),
            Verb::Put | Verb::Delete => vec![root],
        };
        let of_object = |object| stores.iter().filter_map(move |store| Self::of_object(verb, object, store));
        objects.into_iter().flat_map(of_object).collect()
    }

    fn of_removal(deleted: &Head, store: &Mirrored) -> Option<Self> {
        // Where the server names no UID, the object that the store has now is taken for the one that was deleted.
        let cached = || Some(store.hub.cache.get(Key::new(deleted.key().as_bytes()))?.head());
        let written = if deleted.uid().is_empty() { cached()? } else { deleted.clone() };
        Self::new(written, Fate::Removed, false, store)
    }

    fn of_object(verb: Verb, object: Field<'_>, store: &Mirrored) -> Option<Self> {
        let fate = match (is_lingering(object, store.location.is_of(&[""], "namespaces")), verb) {
            (Some(true), _) | (None, Verb::Put) => Fate::Stored,
            // An update that takes the last finalizer away removes the object too.
            (Some(false), _) | (None, Verb::Delete) => Fate::Removed,
            (None, Verb::DeleteCollection) => Fate::Superseded,
        };
        let written = Head::read(&object.to_json());
        let is_selected = store.options.as_ref().is_some_and(|options| {
            // Some answers have the object's identity and version, but not what a selector reads.
            let is_unknown = match written.kind() {
                "Scale" => !options.labels.is_empty() || selects_on_contents(options),
                "PartialObjectMetadata" => selects_on_contents(options),
                _ => false,
            };
            !is_unknown && !options.leaves_out(&written, object, true)
        });
        Self::new(written, fate, is_selected, store)
    }

    /// A store that has never synced may be forbidden, and no reconcile has read from it.
    fn new(written: Head, fate: Fate, is_selected: bool, store: &Mirrored) -> Option<Self> {
        let is_covered = store.location.namespace.as_deref().is_none_or(|own| own == written.namespace());
        (is_covered && store.hub.has_synced()).then(|| Self {
            hub: store.hub.clone(),
            collection: store.location.path.clone(),
            written,
            fate,
            is_selected,
            is_filled_in_order: store.options.is_some(),
        })
    }

    pub fn collection(&self) -> &str {
        &self.collection
    }

    pub fn key(&self) -> &str {
        self.written.key()
    }

    /// It also ends if the store's watch stops. It is cancel safe.
    pub async fn met(&self) {
        self.hub.until(|| self.is_met()).await;
    }

    fn is_met(&self) -> bool {
        let (cache, written) = (&self.hub.cache, self.written.version());
        let cached = cache.get_by_identity(&self.written);
        let cached_order = cached.as_ref().and_then(|cached| compare_versions(cached.version(), written));
        let has_store_passed = match self.is_filled_in_order {
            true => compare_versions(&cache.version(), written).is_some_and(Ordering::is_ge),
            // The stream that fills the store may strip versions.
            false => cached_order.is_none(),
        };
        // A version that is not a number has no order, and cannot be waited for.
        let has_arrived = compare_versions(written, written).is_none()
            || (cached.is_none() && !self.is_selected)
            || cached_order.is_some_and(Ordering::is_ge)
            || has_store_passed;
        has_arrived
            && match self.fate {
                Fate::Stored => true,
                Fate::Removed => cached.is_none(),
                Fate::Superseded => cached_order.is_none_or(Ordering::is_gt),
            }
    }
}

fn selects_on_contents(options: &WatchOptions) -> bool {
    field_terms(&options.fields).any(|term| !term.field.starts_with("metadata."))
}

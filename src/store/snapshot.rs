//! The contents of a store at one moment.

use super::{cache::State, slots::Slots};
use crate::object::Object;
use std::{fmt, marker::PhantomData};

/// The objects of a [`Store`](super::Store) at one moment, for as long as you hold it.
///
/// Taking one costs the same whatever the size of the store, and reading it takes no lock. The watch goes on meanwhile,
/// so a snapshot that is held keeps the old version of each object that changes. It does not keep the informer running.
///
/// ```
/// # use {k8s_openapi::api::core::v1::Pod, kube_informer::Store};
/// # fn example(store: Store<Pod>) {
/// let pods = store.snapshot();
/// let labelled = pods.iter().filter(|pod| pod.label("app").is_some()).count();
/// println!("{labelled} of {} Pods, as of {:?}", pods.len(), pods.resource_version());
/// # }
/// ```
pub struct Snapshot<K> {
    pub(super) slots: Slots,
    len: usize,
    version: String,
    kind: PhantomData<fn() -> K>,
}

impl<K> Snapshot<K> {
    pub(super) fn of(state: &State) -> Self {
        let (slots, version) = (state.table.slots.clone(), state.version.clone());
        Self { slots, len: state.table.len(), version, kind: PhantomData }
    }

    /// Every object, in no promised order.
    pub fn iter(&self) -> impl Iterator<Item = &Object<K>> {
        self.slots.iter().map(|(_, entry)| Object::from_ref(&entry.interned))
    }

    /// The number of objects.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no objects.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The resourceVersion of the last change, snapshot or bookmark that the contents reflect.
    pub fn resource_version(&self) -> Option<&str> {
        Some(self.version.as_str()).filter(|version| !version.is_empty())
    }
}

impl<K> Clone for Snapshot<K> {
    fn clone(&self) -> Self {
        Self { slots: self.slots.clone(), version: self.version.clone(), ..*self }
    }
}

impl<K> fmt::Debug for Snapshot<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Snapshot").field("len", &self.len).field("version", &self.version).finish_non_exhaustive()
    }
}

//! Objects, events, health and a store, made from typed values. They need neither a server nor a runtime.
//!
//! ```
//! use k8s_openapi::api::core::v1::Pod;
//! use kube::core::ObjectMeta;
//! use kube_informer::testing::fixture::FakeStore;
//!
//! let metadata = ObjectMeta { namespace: Some("shop".into()), name: Some("web".into()), ..Default::default() };
//! let mut pods = FakeStore::new();
//! pods.put(&Pod { metadata, ..Default::default() });
//! assert_eq!(pods.store().keys(), ["shop/web"]);
//! ```
//!
//! # Panics
//!
//! Whatever takes a typed value panics if that does not serialize, or has no name.

use crate::{
    error::{Error, ErrorKind},
    informer::{Health, State},
    listener::{Event, Listener, ListenerOptions, Publisher},
    object::{Interner, Object},
    store::{Cache, Store},
};
use serde::Serialize;
use std::{collections::BTreeMap, fmt, marker::PhantomData};

#[cfg(feature = "runtime")]
pub use super::idle::run_until_idle;

#[track_caller]
fn intern<K: Serialize>(interner: &Interner, value: &K) -> Object<K> {
    let json = serde_json::to_vec(value).expect("the value serializes");
    interner.intern(&json, None).expect("the value is an object with a name")
}

/// The object that an informer would hold for this value.
#[track_caller]
pub fn object<K: Serialize>(value: &K) -> Object<K> {
    intern(&Interner::new(), value)
}

/// An [`Event::Added`].
#[track_caller]
pub fn added<K: Serialize>(value: &K, initial: bool) -> Event<K> {
    Event::Added { object: object(value), initial }
}

/// An [`Event::Updated`].
#[track_caller]
pub fn updated<K: Serialize>(old: &K, new: &K) -> Event<K> {
    Event::Updated { old: object(old), new: object(new) }
}

/// An [`Event::Deleted`].
#[track_caller]
pub fn deleted<K: Serialize>(value: &K, final_state_unknown: bool) -> Event<K> {
    Event::Deleted { object: object(value), final_state_unknown }
}

/// An [`Event::Resync`].
#[track_caller]
pub fn resync<K: Serialize>(value: &K) -> Event<K> {
    Event::Resync { object: object(value) }
}

/// An [`Event::Lagged`].
pub fn lagged<K>(missed: u64) -> Event<K> {
    Event::Lagged { missed }
}

/// Health in this state, with no error. It has synced unless the state is [`State::Starting`]. Set its fields for more.
pub fn health(state: State) -> Health {
    let has_synced = state != State::Starting;
    Health { state, has_synced, last_error: None, since_last_heard: None, disk_age: None, stale: BTreeMap::new() }
}

/// An error, for [`Health::last_error`] or [`Health::stale`].
pub fn error(kind: ErrorKind, message: impl Into<String>) -> Error {
    Error::new(kind, message)
}

/// A synced cache that a test fills by hand. Its [`Store`] and its listeners are the ones that an informer has.
///
/// Add indexes with [`Store::add_index`]. A panic in an index or a filter is passed on to the test.
pub struct FakeStore<K> {
    publisher: Publisher,
    interner: Interner,
    kind: PhantomData<fn() -> K>,
}

impl<K> FakeStore<K> {
    /// An empty one.
    pub fn new() -> Self {
        let mut publisher = Publisher::new(Cache::new("a fake store".into(), |error| panic!("{error}")).into());
        while !publisher.step_commit("", || {}) {}
        Self { publisher, interner: Interner::new(), kind: PhantomData }
    }

    /// A reader, for the code under test. It sees later changes, and stays readable when this is dropped.
    pub fn store(&self) -> Store<K> {
        Store::new(self.publisher.hub().cache.clone(), None)
    }

    /// A listener, as from [`Informer::subscribe_with`](crate::Informer::subscribe_with). It ends when this is dropped.
    pub fn subscribe_with(&self, options: ListenerOptions<K>) -> Listener<K> {
        Listener::new(self.publisher.hub().clone(), options, None)
    }

    /// Adds an object under its default key, or updates it. It needs no UID and no resourceVersion.
    #[track_caller]
    pub fn put(&mut self, value: &K)
    where
        K: Serialize,
    {
        self.publisher.put(intern(&self.interner, value).interned);
        self.free_garbage();
    }

    /// Deletes the object with this key, and returns it if there was one.
    pub fn remove(&mut self, key: &str) -> Option<Object<K>> {
        let last = self.store().get(key)?;
        self.publisher.remove(key, Some(last.interned.clone()), last.interned.version());
        self.free_garbage();
        Some(last)
    }

    fn free_garbage(&mut self) {
        while self.publisher.writer().free_some() {}
    }
}

impl<K> Default for FakeStore<K> {
    fn default() -> Self {
        Self::new()
    }
}

impl<K> fmt::Debug for FakeStore<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("FakeStore").field(&self.store()).finish()
    }
}

//! Adapters for the streams of a [`watcher`](super::watcher()).

pub use super::reflector::reflect::Reflect;
pub use kube_runtime::utils::{
    Backoff, CancelableJoinHandle, EventDecode, EventModify, Predicate, PredicateConfig, PredicateFilter,
    ResetTimerBackoff, StreamBackoff, predicates,
};

use super::{
    reflector::store::Writer,
    watcher::{DefaultBackoff, Event, Result},
};
use futures::{Stream, TryStream};
use kube_client::Resource;

/// The methods of kube-runtime's trait of this name, for this crate's [`Writer`].
///
/// Import only one of the two. `kube::prelude` brings in kube's.
pub trait WatchStreamExt: Stream {
    /// Pauses after each error, from 0.8 s up to about 30 s.
    fn default_backoff(self) -> StreamBackoff<Self, DefaultBackoff>
    where
        Self: TryStream + Sized,
    {
        kube_runtime::WatchStreamExt::default_backoff(self)
    }

    /// Pauses after each error for as long as `backoff` says, and ends if it gives up.
    fn backoff<B>(self, backoff: B) -> StreamBackoff<Self, B>
    where
        B: Backoff,
        Self: TryStream + Sized,
    {
        kube_runtime::WatchStreamExt::backoff(self, backoff)
    }

    /// The objects that were listed, added or changed.
    fn applied_objects<K>(self) -> EventDecode<Self>
    where
        Self: Stream<Item = Result<Event<K>>> + Sized,
    {
        kube_runtime::WatchStreamExt::applied_objects(self)
    }

    /// The objects that were listed, added, changed or deleted.
    fn touched_objects<K>(self) -> EventDecode<Self>
    where
        Self: Stream<Item = Result<Event<K>>> + Sized,
    {
        kube_runtime::WatchStreamExt::touched_objects(self)
    }

    /// Edits each object on its way.
    fn modify<F, K>(self, edit: F) -> EventModify<Self, F>
    where
        Self: Stream<Item = Result<Event<K>>> + Sized,
        F: FnMut(&mut K),
    {
        kube_runtime::WatchStreamExt::modify(self, edit)
    }

    /// Leaves out an object if `predicate` gives the same hash as for its last version.
    fn predicate_filter<K, P>(self, predicate: P, config: PredicateConfig) -> PredicateFilter<Self, K, P>
    where
        Self: Stream<Item = Result<K>> + Sized,
        K: Resource + 'static,
        P: Predicate<K> + 'static,
    {
        kube_runtime::WatchStreamExt::predicate_filter(self, predicate, config)
    }

    /// Applies each event to a store before passing it on, as [`reflector`](super::reflector()) does.
    fn reflect<K>(self, writer: Writer<K>) -> Reflect<Self, K>
    where
        Self: Stream<Item = Result<Event<K>>> + Sized,
        K: Resource + Clone + 'static,
    {
        Reflect::new(self, writer)
    }

    /// The same as [`reflect`](Self::reflect): the subscribers of a shared writer hear of every change either way.
    fn reflect_shared<K>(self, writer: Writer<K>) -> impl Stream<Item = Self::Item>
    where
        Self: Stream<Item = Result<Event<K>>> + Sized,
        K: Resource + Clone + 'static,
    {
        Reflect::new(self, writer)
    }
}

impl<St: Stream + ?Sized> WatchStreamExt for St {}

//! Several namespaces behind one view.

use super::{ALL_NAMESPACES, EventHandler, Health, Informer, Registration, trust};
use crate::{
    error::{Error, ErrorKind},
    listener::{Event, ListenerOptions},
    object::Object,
    store::{Selector, split_key},
};
use futures::{Stream, StreamExt, future, stream};
use std::{collections::BTreeMap, fmt, sync::Arc};
use tokio::sync::Notify;

/// One resource in several namespaces, with an informer for each, from
/// [`InformerFactory::informer_set`](crate::InformerFactory::informer_set).
///
/// To read a namespace that the set does not cover is an error, so that it is never taken for an empty one. Each
/// namespace is consistent in itself, but there is no order between them. For namespaces that come and go, use a
/// [`DynamicSet`](crate::DynamicSet).
#[must_use]
pub struct InformerSet<K> {
    parts: Arc<BTreeMap<String, Informer<K>>>,
    /// Signals each change of health in the factory.
    changed: Arc<Notify>,
}

impl<K> InformerSet<K> {
    pub(super) fn new(parts: BTreeMap<String, Informer<K>>, changed: Arc<Notify>) -> Self {
        Self { parts: Arc::new(parts), changed }
    }

    /// Each namespace with its informer, sorted. That of [`ALL_NAMESPACES`] has all those that are not named.
    pub fn informers(&self) -> impl Iterator<Item = (&str, &Informer<K>)> {
        self.parts.iter().map(|(namespace, informer)| (namespace.as_str(), informer))
    }

    /// The informer that covers a namespace.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidInput`] if none does.
    pub fn informer_of(&self, namespace: &str) -> Result<&Informer<K>, Error> {
        self.parts.get(namespace).or_else(|| self.parts.get(ALL_NAMESPACES)).ok_or_else(|| {
            let message = format!("the namespace {namespace:?} is not among those mirrored: {:?}", self.parts.keys());
            Error::new(ErrorKind::InvalidInput, message)
        })
    }

    /// The object with this default key. For keys of your own, go through [`informer_of`](Self::informer_of).
    ///
    /// A namespace that has not synced reads as empty. [`get_checked`](Self::get_checked) fails there.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidInput`] if the key is malformed, or its namespace is not covered.
    pub fn get(&self, key: &str) -> Result<Option<Object<K>>, Error> {
        let (namespace, _) = split_key(key)?;
        Ok(self.informer_of(namespace.unwrap_or_default())?.store().get(key))
    }

    /// Like [`get`](Self::get), but `None` means that no such object matches, and never that it is not known.
    ///
    /// # Errors
    ///
    /// As for [`get`](Self::get), and as for [`Informer::get_checked`] on the informer of the key's namespace.
    pub fn get_checked(&self, key: &str) -> Result<Option<Object<K>>, Error> {
        let (namespace, _) = split_key(key)?;
        self.informer_of(namespace.unwrap_or_default())?.get_checked(key)
    }

    /// The object with this name in this namespace. It assumes the default keys.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidInput`] if the namespace is not covered.
    pub fn get_in(&self, namespace: &str, name: &str) -> Result<Option<Object<K>>, Error> {
        Ok(self.informer_of(namespace)?.store().get_in(namespace, name))
    }

    /// Every object of every covered namespace.
    pub fn list(&self) -> Vec<Object<K>> {
        self.list_matching(&Selector::everything())
    }

    /// The objects whose labels match, of every covered namespace.
    pub fn list_matching(&self, selector: &Selector) -> Vec<Object<K>> {
        self.parts.values().flat_map(|part| part.store().list_matching(selector)).collect()
    }

    /// The objects of one namespace whose labels match. The empty namespace means all that are covered.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidInput`] if the namespace is not covered.
    pub fn list_in(&self, namespace: &str, selector: &Selector) -> Result<Vec<Object<K>>, Error> {
        if namespace == ALL_NAMESPACES {
            return Ok(self.list_matching(selector));
        }
        Ok(self.informer_of(namespace)?.store().list_in(namespace, selector))
    }

    /// The objects under one value of an index, of every covered namespace.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidInput`] if any of the informers lacks the index.
    pub fn by_index(&self, index: &str, value: &str) -> Result<Vec<Object<K>>, Error> {
        let mut objects = Vec::new();
        for part in self.parts.values() {
            objects.extend(part.store().by_index(index, value)?);
        }
        Ok(objects)
    }

    /// Whether every informer has synced.
    pub fn has_synced(&self) -> bool {
        self.parts.values().all(Informer::has_synced)
    }

    /// Waits until every informer has synced. It is cancel safe.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Stopped`] if one of them stops first.
    pub async fn wait_for_sync(&self) -> Result<(), Error> {
        future::try_join_all(self.parts.values().map(Informer::wait_for_sync)).await.map(drop)
    }

    /// Waits until every informer [is current](Informer::wait_until_current), at the same time. It is cancel safe.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Stopped`] if one of them stops first.
    pub async fn wait_until_current(&self) -> Result<(), Error> {
        while !self.parts.values().all(|part| part.shared().is_current()) {
            future::try_join_all(self.parts.values().map(Informer::wait_until_current)).await?;
        }
        Ok(())
    }

    /// Each namespace with the health of its informer: now, and then [whenever one changes](Informer::health_changes).
    ///
    /// The stream ends when every informer has stopped.
    pub fn health_changes(&self) -> impl Stream<Item = Vec<(String, Health)>> + Send + Unpin + use<K> {
        let members: trust::Group =
            self.informers().map(|(namespace, part)| (namespace.into(), part.shared().clone())).collect();
        trust::health_changes(self.changed.clone(), move || (members.clone(), trust::have_stopped(&members)))
    }

    /// The events of a [`Listener`](crate::Listener) on each informer, merged fairly.
    ///
    /// [`Event::Synced`] comes once, after the initial adds of all. The stream ends when every informer has stopped.
    pub fn subscribe(&self) -> impl Stream<Item = Event<K>> + Send + Unpin + use<K> {
        self.subscribe_with(ListenerOptions::new())
    }

    /// Like [`subscribe`](Self::subscribe), with options. The bounds of the queue hold for each namespace.
    pub fn subscribe_with(&self, options: ListenerOptions<K>) -> impl Stream<Item = Event<K>> + Send + Unpin + use<K> {
        let listeners: Vec<_> = self.parts.values().map(|part| part.subscribe_with(options.clone())).collect();
        let mut unsynced = listeners.len();
        let mut merged = stream::select_all(listeners);
        stream::poll_fn(move |cx| crate::time::within_budget(cx, |cx| merged.poll_next_unpin(cx))).filter(
            move |event| {
                let is_synced = matches!(event, Event::Synced);
                unsynced -= usize::from(is_synced);
                future::ready(!is_synced || unsynced == 0)
            },
        )
    }

    /// Runs one handler for all the informers. It still gets its calls one at a time.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Stopped`] if any of the informers has been stopped.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    pub fn add_event_handler(&self, handler: EventHandler<K>) -> Result<Registration, Error>
    where
        K: 'static,
    {
        handler.register(&self.parts.values().cloned().collect::<Vec<_>>())
    }
}

impl<K> Clone for InformerSet<K> {
    fn clone(&self) -> Self {
        Self { parts: self.parts.clone(), changed: self.changed.clone() }
    }
}

impl<K> fmt::Debug for InformerSet<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("InformerSet").field(&self.parts).finish()
    }
}

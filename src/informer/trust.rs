//! When a cache can be trusted: waiting until it is current or has a write, and reads that fail if it cannot be.

use super::{Health, Informer, State, lifecycle::Shared};
use crate::{
    error::{Error, ErrorKind},
    object::Object,
    store::split_key,
    wire::{compare_versions, field_terms},
};
use futures::{Stream, StreamExt, stream};
use std::sync::{Arc, Weak};
use tokio::sync::Notify;

impl<K> Informer<K> {
    /// Waits until [`Health::is_current`]: the informer has a snapshot from the server, nothing has failed since, and
    /// no object is stale. It is cancel safe.
    ///
    /// Unlike a sync, this can be lost again. Data from a [`CacheFile`](crate::CacheFile) does not count.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Stopped`] if the informer stops first.
    pub async fn wait_until_current(&self) -> Result<(), Error> {
        self.shared().warn_if_unstarted();
        self.shared().wait_until_current().await
    }

    /// The [`health`](Self::health) now, and then whenever its state, its last error or its stale keys change.
    ///
    /// A slow reader gets only the latest. The stream ends after [`State::Stopped`], and does not keep the informer
    /// running. Dropping a pending `next()` loses nothing.
    pub fn health_changes(&self) -> impl Stream<Item = Health> + Send + Unpin + use<K> {
        let shared = self.shared().clone();
        let changes = health_changes(shared.monitor.changed.clone(), move || {
            (vec![(String::new(), shared.clone())], shared.monitor.state() == State::Stopped)
        });
        changes.flat_map(|members| stream::iter(members).map(|(_, health)| health))
    }

    /// Waits until the store reflects every change up to a resourceVersion, such as that of an object that you have
    /// just written. It is cancel safe. To wait for a handler too, [flush](crate::Registration::flush) it afterwards.
    ///
    /// The version must be of this resource. If the write is outside the informer's namespace or selectors, the wait
    /// lasts until a later change or bookmark.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidInput`] if the version is not a number, and [`ErrorKind::Stopped`] if the informer stops
    /// first.
    pub async fn wait_for_version(&self, resource_version: &str) -> Result<(), Error> {
        if compare_versions(resource_version, resource_version).is_none() {
            let message = format!("{resource_version:?} is not a resourceVersion that can be waited for");
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        if self.hub().reached(resource_version).await { Ok(()) } else { Err(Error::stopped()) }
    }

    /// Like [`Store::get`](crate::Store::get), but `None` means that the object does not exist, and never that the
    /// informer does not know. Use it before you act on an absence.
    ///
    /// The answer is as new as the watch, which is always a moment behind the server. An object that a label selector,
    /// a shard or a selector on another field than its name leaves out counts as absent.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::NotCurrent`], with the reason, unless the state is [`State::Current`] and the key is not
    /// [stale](Health::stale). [`ErrorKind::Stopped`] after a stop. [`ErrorKind::InvalidInput`] for a default key
    /// whose namespace or name the informer does not mirror.
    pub fn get_checked(&self, key: &str) -> Result<Option<Object<K>>, Error> {
        self.shared().check_covers(key)?;
        // The store is read second, because health becomes current only after it has changed.
        let monitor = &self.shared().monitor;
        let (state, reason) = monitor.read(|condition| match condition.state {
            State::Current => (State::Current, condition.stale.get(key).cloned()),
            state => (state, condition.last_error.clone()),
        });
        let reason = if state == State::Starting { self.shared().remark.lock().clone().or(reason) } else { reason };
        let unknown =
            |why: &str| Error::new(ErrorKind::NotCurrent, format!("not known, since {} {why}", monitor.subject));
        match (state, reason) {
            (State::Current, None) => Ok(self.store().get(key)),
            (State::Stopped, _) => Err(Error::stopped()),
            (_, Some(reason)) => Err(unknown(&format!("is not current: {reason}")).with_source(reason).with_key(key)),
            (_, None) => Err(unknown("has had no snapshot from the server yet").with_key(key)),
        }
    }
}

impl Shared {
    fn check_covers(&self, key: &str) -> Result<(), Error> {
        if self.pipeline.key.is_some() {
            return Ok(());
        }
        let (namespace, name) = split_key(key)?;
        let namespace = namespace.unwrap_or_default();
        let mut parents = self.path.rsplit('/').skip(1);
        let own_namespace = parents.next().filter(|_| parents.next() == Some("namespaces"));
        if own_namespace.is_some_and(|own| own != namespace)
            || field_terms(&self.field_selector).any(|term| match term.field {
                "metadata.namespace" => term.rules_out(namespace),
                "metadata.name" => term.rules_out(name),
                _ => false,
            })
        {
            let message = format!("not known, since {} does not cover it", self.monitor.subject);
            return Err(Error::new(ErrorKind::InvalidInput, message).with_key(key));
        }
        Ok(())
    }

    pub fn health(&self) -> Health {
        let (state, last_error, stale) =
            self.monitor.read(|now| (now.state, now.last_error.clone(), now.stale.clone()));
        let (has_synced, since_last_heard) = (self.hub.has_synced(), self.pulse.since_last_heard());
        let disk_age = self.keeper.as_ref().and_then(|keeper| keeper.disk_age());
        let last_error = self.remark.lock().clone().or(last_error);
        Health { state, has_synced, last_error, since_last_heard, disk_age, stale }
    }

    /// For whoever is about to wait for an informer that missed its factory's start.
    pub fn warn_if_unstarted(&self) {
        let remark = self.remark.lock().clone();
        if let Some(error) = remark.filter(|_| !self.stopping.is_cancelled()) {
            tracing::warn!(%error, "an informer is not running");
        }
    }

    pub fn is_current(&self) -> bool {
        self.monitor.read(|condition| condition.is_current())
    }

    pub async fn wait_until_current(&self) -> Result<(), Error> {
        loop {
            // Made before the check, so that a change in between is not lost.
            let changed = self.monitor.changed.notified();
            match self.monitor.read(|condition| (condition.is_current(), condition.state)) {
                (true, _) => return Ok(()),
                (_, State::Stopped) => return Err(Error::stopped()),
                _ => changed.await,
            }
        }
    }
}

/// The members of a group, each with what its health is listed under.
pub(super) type Group = Vec<(String, Arc<Shared>)>;

/// The health of a group now and after each change. `look` gives its members, and whether it will change no more.
pub(super) fn health_changes<F>(
    changed: Arc<Notify>,
    look: F,
) -> impl Stream<Item = Vec<(String, Health)>> + Send + Unpin
where
    F: Fn() -> (Group, bool) + Send + 'static,
{
    // A weak pointer keeps an informer's address from being used again.
    type Revisions = Vec<(Weak<Shared>, (u64, bool))>;
    fn are_same(now: &Revisions, last: &Revisions) -> bool {
        now.len() == last.len() && now.iter().zip(last).all(|(now, last)| now.0.ptr_eq(&last.0) && now.1 == last.1)
    }
    let next = |state: Option<(Arc<Notify>, F, Option<Revisions>)>| async {
        let (changed, look, last) = state?;
        loop {
            let signal = changed.clone().notified_owned();
            let (members, is_final) = look();
            let revision = |(_, shared): &(String, Arc<Shared>)| {
                let revision = shared.monitor.read(|now| now.revision);
                (Arc::downgrade(shared), (revision, shared.remark.lock().is_some()))
            };
            let revisions = members.iter().map(revision).collect();
            if !last.as_ref().is_some_and(|last| are_same(&revisions, last)) {
                let health = members.into_iter().map(|(name, shared)| (name, shared.health())).collect();
                return Some((health, (!is_final).then_some((changed, look, Some(revisions)))));
            }
            if is_final {
                return None;
            }
            drop(members);
            signal.await;
        }
    };
    Box::pin(stream::unfold(Some((changed, look, None)), next).fuse())
}

pub(super) fn have_stopped(members: &Group) -> bool {
    members.iter().all(|(_, shared)| shared.monitor.state() == State::Stopped)
}

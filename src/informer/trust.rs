//! When a cache can be trusted: waiting until it is current or has a write, and reads that fail if it cannot be.

use super::{Health, Informer, State, lifecycle::Shared};
use crate::{
    error::{Error, ErrorKind},
    object::Object,
    wire::compare_versions,
};
use futures::{Stream, StreamExt, stream};
use std::{pin::pin, sync::Arc, time::Duration};

/// Another task may be about to start the factory. After this long, it has more likely been forgotten.
const UNSTARTED_WARNING: Duration = Duration::from_secs(10);

impl<K> Informer<K> {
    /// Waits until [`Health::is_current`]: the cache has every write from before the informer's start, or from before
    /// the end of its last outage, and no object is stale. It is cancel safe.
    ///
    /// Unlike a sync, this can be lost again. Data from a [`CacheFile`](crate::CacheFile) does not count.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Stopped`] if the informer stops first.
    pub async fn wait_until_current(&self) -> Result<(), Error> {
        self.shared().wait_until(Shared::is_current).await
    }

    /// The [`health`](Self::health) now, and then whenever its state, its last error or its stale keys change.
    ///
    /// A slow reader gets only the latest. The stream ends after [`State::Stopped`], and does not keep the informer
    /// running. Dropping a pending `next()` loses nothing.
    pub fn health_changes(&self) -> impl Stream<Item = Health> + Send + Unpin + use<K> {
        let next = |state: Option<(Arc<Shared>, Option<u64>)>| async move {
            let (shared, last) = state?;
            _ = shared.until(|shared| Some(shared.monitor.revision()) != last).await;
            let (revision, health) = (shared.monitor.revision(), shared.health());
            let rest = (health.state != State::Stopped).then_some((shared, Some(revision)));
            Some((health, rest))
        };
        Box::pin(stream::unfold(Some((self.shared().clone(), None)), next).fuse())
    }

    /// Waits until the store reflects every change up to a resourceVersion, such as that of an object that you have
    /// just written. It is cancel safe. To wait for a handler too, [flush](crate::Registration::flush) it afterwards.
    ///
    /// The version must be of this resource. If the write is outside the informer's namespace or selectors, the wait
    /// lasts until a later change or bookmark. A restored server hands out its versions again, so after a start from a
    /// file or a failure the wait lasts at least until the informer is current.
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
        self.shared().wait_until(|shared| shared.monitor.read(|now| now.history.is_confirmed)).await?;
        if self.hub().reached(resource_version).await { Ok(()) } else { Err(self.shared().monitor.ended()) }
    }

    /// Like [`Store::get`](crate::Store::get), but `None` means that the object does not exist, and never that the
    /// informer does not know. Use it before you act on an absence.
    ///
    /// The answer is as new as the watch, which is always a moment behind the server. An object that a label selector,
    /// or a selector on another field than its name and namespace, leaves out counts as absent.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::NotCurrent`], with the reason, unless the state is [`State::Current`] and the key is not
    /// [stale](Health::stale). [`ErrorKind::Stopped`] after a stop. [`ErrorKind::InvalidInput`] for a key that the
    /// cache could lack though the object exists: one of another namespace, name, scope or
    /// [shard](crate::Shard), or the default key of an object that a key function has filed elsewhere.
    pub fn get_checked(&self, key: &str) -> Result<Option<Object<K>>, Error> {
        self.shared().check_covers(key)?;
        // The store is read second, because health becomes current only after it has changed.
        let monitor = &self.shared().monitor;
        let (state, reason) = monitor.read(|condition| match condition.state {
            State::Current => (State::Current, condition.stale.get(key).cloned()),
            state => (state, condition.last_error.clone()),
        });
        let unknown =
            |why: &str| Error::new(ErrorKind::NotCurrent, format!("not known, since {} {why}", monitor.subject));
        match (state, reason) {
            (State::Current, None) => self.look_up(key),
            (State::Stopped, _) => Err(self.shared().monitor.ended()),
            (_, Some(reason)) => Err(unknown(&format!("is not current: {reason}")).with_source(reason).with_key(key)),
            (_, None) => Err(unknown("has not caught up with the server yet").with_key(key)),
        }
    }
}

impl Shared {
    pub fn health(&self) -> Health {
        let (state, last_error, stale) =
            self.monitor.read(|now| (now.state, now.last_error.clone(), now.stale.clone()));
        let (has_synced, since_last_heard) = (self.hub.has_synced(), self.pulse.since_last_heard());
        let disk_age = self.keeper.as_ref().and_then(|keeper| keeper.disk_age());
        Health { state, has_synced, last_error, since_last_heard, disk_age, stale }
    }

    pub fn is_current(&self) -> bool {
        self.monitor.read(|condition| condition.is_current())
    }

    /// Looks at `is_met` whenever the informer's condition changes. It fails if the informer stops first.
    pub(super) async fn wait_until(&self, is_met: impl Fn(&Self) -> bool) -> Result<(), Error> {
        self.minding_the_start(self.until(is_met)).await
    }

    async fn until(&self, is_met: impl Fn(&Self) -> bool) -> Result<(), Error> {
        loop {
            // Made before the check, so that a change in between is not lost.
            let changed = self.monitor.changed.notified();
            match (self.monitor.stop_error(), is_met(self)) {
                (_, true) => return Ok(()),
                (Some(error), false) => return Err(error),
                (None, false) => changed.await,
            }
        }
    }

    /// Runs a wait that needs this informer, and warns once if nobody starts the informer.
    pub async fn minding_the_start<T>(&self, wait: impl Future<Output = T>) -> T {
        let unstarted = || self.monitor.read(|now| now.last_error.clone().filter(|_| now.is_unstarted));
        let mut wait = pin!(wait);
        if unstarted().is_some() && tokio::runtime::Handle::try_current().is_ok() {
            if let Ok(outcome) = tokio::time::timeout(UNSTARTED_WARNING, &mut wait).await {
                return outcome;
            }
            unstarted()
                .inspect(|error| tracing::warn!(%error, "a task is waiting for an informer that is not running"));
        }
        wait.await
    }
}

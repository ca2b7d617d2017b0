//! Waiting for a condition on one object.

use super::{Informer, lifecycle::Shared};
use crate::{
    error::Error,
    listener::{Event, Listener, ListenerOptions, Reader},
    object::Object,
};
use futures::{
    StreamExt,
    future::{Either, select},
};
use std::{fmt, pin::pin, time::Duration};

impl<K> Informer<K> {
    /// Follows the object with this key from now on, to wait for conditions on it. It need not exist yet.
    ///
    /// It costs one lookup in the cache, and no request.
    #[track_caller]
    pub fn follow(&self, key: impl Into<String>) -> Follower<K> {
        let (key, informer) = (key.into(), self.clone());
        let mut options = ListenerOptions::new().resync(Duration::ZERO).key(key.clone());
        options.consumer(Reader::Follower);
        let knows_absence = self.shared().keeper.is_none();
        Follower { events: self.subscribe_with(options), informer, key, state: None, has_synced: false, knows_absence }
    }
}

/// Steps through the states of one object, like client-go's `UntilWithSync`. Made by [`Informer::follow`].
///
/// It is a [`Listener`] underneath: it survives every failure of the watch, keeps its informer running, and may skip
/// states after a relist or if it falls behind. To limit a wait, wrap it in `tokio::time::timeout`.
///
/// ```
/// # use kube_informer::{Informer, testing::ApiServer};
/// # use k8s_openapi::api::core::v1::Pod;
/// # async fn example(pods: Informer<Pod>) -> Result<(), kube_informer::Error> {
/// let mut web = pods.follow("default/web");
/// web.until(|pod| pod.is_some_and(|pod| pod.get("/spec/nodeName").is_some())).await?;
/// web.until(|pod| pod.is_none()).await?;
/// # Ok(()) }
/// ```
#[must_use = "a follower does nothing until it is asked to wait"]
#[doc(alias = "UntilWithSync")]
pub struct Follower<K> {
    events: Listener<K>,
    informer: Informer<K>,
    key: String,
    state: Option<Object<K>>,
    has_synced: bool,
    /// False while the cache may have only a file's data, which says nothing of what was created since.
    knows_absence: bool,
}

impl<K> Follower<K> {
    /// Waits for a state that meets the condition, and returns it. `None` stands for an object that does not exist.
    ///
    /// The first call starts with what the synced cache has, and each later one with the state that the last call
    /// ended on. An object that is replaced under the same name is absent in between. After a start from a
    /// [`CacheFile`](crate::CacheFile), the first state may be a version from an earlier run, but never an absence.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Stopped`](crate::ErrorKind::Stopped) if the informer has stopped and no state met the condition.
    /// As for [`Informer::get_checked`] if the informer does not cover the key, or if the condition accepts an absence
    /// that the cache cannot vouch for, such as that of an object which it has refused.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses no state that the condition has not been shown.
    pub async fn until(
        &mut self,
        mut condition: impl FnMut(Option<&Object<K>>) -> bool,
    ) -> Result<Option<Object<K>>, Error> {
        self.try_until(|state| Ok(condition(state))).await
    }

    /// Like [`until`](Self::until), for a condition that can fail. It is cancel safe in the same way.
    ///
    /// # Errors
    ///
    /// The condition's first error, and those of [`until`](Self::until).
    pub async fn try_until<E: From<Error>>(
        &mut self,
        mut condition: impl FnMut(Option<&Object<K>>) -> Result<bool, E>,
    ) -> Result<Option<Object<K>>, E> {
        self.informer.shared().check_covers(&self.key)?;
        while !(self.is_known() && condition(self.state.as_ref())?) {
            self.advance().await?;
        }
        if self.state.is_none() {
            self.informer.look_up(&self.key)?;
        }
        Ok(self.state.clone())
    }

    fn is_known(&self) -> bool {
        self.has_synced && (self.state.is_some() || self.knows_absence)
    }

    async fn advance(&mut self) -> Result<(), Error> {
        let (shared, awaits_server) = (self.informer.shared().clone(), self.has_synced && !self.is_known());
        let mut heard_from_server = pin!(async {
            if !awaits_server {
                return std::future::pending().await;
            }
            // The second test takes the lock under which a snapshot is queued, so its events are there afterwards.
            let is_from_server = |shared: &Shared| shared.health().disk_age.is_none() && shared.hub.has_synced();
            shared.wait_until(is_from_server).await
        });
        loop {
            let event = match select(self.events.next(), &mut heard_from_server).await {
                Either::Left((event, _)) => event.ok_or_else(|| shared.monitor.ended())?,
                Either::Right((outcome, _)) => {
                    outcome?;
                    self.knows_absence = true;
                    self.events.try_recv().into_iter().for_each(|event| _ = self.apply(event));
                    return Ok(());
                }
            };
            if self.apply(event) {
                return Ok(());
            }
        }
    }

    /// Returns whether the event is a step.
    fn apply(&mut self, event: Event<K>) -> bool {
        match event {
            Event::Added { object, .. } | Event::Updated { new: object, .. } => self.state = Some(object),
            // Only a server can have said so.
            Event::Deleted { .. } => (self.state, self.knows_absence) = (None, true),
            Event::Synced => self.has_synced = true,
            Event::Resync { .. } | Event::Lagged { .. } => return false,
        }
        true
    }
}

impl<K> fmt::Debug for Follower<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Follower").field("state", &self.state).finish_non_exhaustive()
    }
}

//! Waiting for a condition on one object.

use super::Informer;
use crate::{
    error::Error,
    listener::{Event, Listener, ListenerOptions},
    object::Object,
};
use futures::StreamExt;
use std::{fmt, time::Duration};

impl<K> Informer<K> {
    /// Follows the object with this key from now on, to wait for conditions on it. It need not exist yet.
    ///
    /// It costs one lookup in the cache, and no request.
    pub fn follow(&self, key: impl Into<String>) -> Follower<K> {
        let options = ListenerOptions::new().resync(Duration::ZERO).key(key.into());
        Follower { events: self.subscribe_with(options), state: None, has_synced: false }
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
    state: Option<Object<K>>,
    has_synced: bool,
}

impl<K> Follower<K> {
    /// Waits for a state that meets the condition, and returns it. `None` stands for an object that does not exist.
    ///
    /// The first call starts with what the synced cache has, and each later one with the state that the last call
    /// ended on. An object that is replaced under the same name is absent in between. After a start from a
    /// [`CacheFile`](crate::CacheFile), the first state may be one of an earlier run.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Stopped`](crate::ErrorKind::Stopped) if the informer has stopped and no state met the condition.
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
        while !(self.has_synced && condition(self.state.as_ref())?) {
            self.advance().await?;
        }
        Ok(self.state.clone())
    }

    async fn advance(&mut self) -> Result<(), Error> {
        loop {
            match self.events.next().await.ok_or_else(Error::stopped)? {
                Event::Added { object, .. } | Event::Updated { new: object, .. } => self.state = Some(object),
                Event::Deleted { .. } => self.state = None,
                Event::Synced => self.has_synced = true,
                Event::Resync { .. } | Event::Lagged { .. } => continue,
            }
            return Ok(());
        }
    }
}

impl<K> fmt::Debug for Follower<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Follower").field("state", &self.state).finish_non_exhaustive()
    }
}

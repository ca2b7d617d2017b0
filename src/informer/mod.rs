//! A reflector, a store and listeners, put together.

mod builder;
mod coverage;
mod follower;
mod health;
mod history;
mod intake;
pub(crate) mod jobs;
mod lifecycle;
mod mirror;
mod monitor;
mod mutation;
mod pipeline;
mod plan;
mod stop;
mod trust;
mod warm_start;

pub use builder::InformerBuilder;
pub use follower::Follower;
pub use health::{Health, State};
pub use lifecycle::Run;
pub(crate) use lifecycle::{Claim, Shared};
pub(crate) use monitor::{ErrorHandler, Monitor};
pub use mutation::MutationCache;
#[cfg(feature = "runtime")]
pub(crate) use mutation::is_lingering;
pub(crate) use plan::{Plan, Ties};
pub(crate) use stop::Stop;

use crate::{
    error::{Error, ErrorKind},
    listener::{Hub, Listener, ListenerOptions},
    report::{Report, Section, stats::Stats},
    store::Store,
    sync::Mutex,
    time,
};
use kube_client::{Api, Resource};
use std::{fmt, marker::PhantomData, sync::Arc, time::Duration};

/// Mirrors one collection: one watch and one cache, for any number of readers, listeners and handlers.
///
/// `K` may be a built-in type, a derived custom resource, `DynamicObject`, or `PartialObjectMeta<_>` for a watch of
/// metadata only. No error stops an informer. It runs until it is [shut down](Self::shutdown) or its last handle is
/// dropped; its clones, stores, views, listeners and registrations are all handles.
///
/// ```
/// # use kube_informer::{Informer, testing::{ApiServer, Workload}};
/// # use k8s_openapi::api::core::v1::Node;
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), kube_informer::Error> {
/// # let server = ApiServer::new();
/// # Workload::nodes(1, 3).load(&server);
/// # let client = server.client();
/// let nodes = Informer::builder(kube::Api::<Node>::all(client)).spawn();
/// nodes.wait_for_sync().await?;
/// assert_eq!(nodes.store().len(), 3);
/// nodes.shutdown().await;
/// # Ok(()) }
/// ```
#[must_use = "an informer stops when its last handle is dropped"]
#[doc(alias("SharedInformer", "SharedIndexInformer"))]
pub struct Informer<K> {
    handle: Arc<Handle>,
    kind: PhantomData<fn() -> K>,
}

/// What the clones of one `Informer` share. Each request to a factory gets its own.
struct Handle {
    shared: Arc<Shared>,
    resync: Duration,
    claim: Mutex<Option<Arc<Claim>>>,
}

impl<K> Informer<K> {
    /// Starts to configure an informer for the collection of `api`.
    pub fn builder(api: Api<K>) -> InformerBuilder<K>
    where
        K: Resource<DynamicType: 'static>,
    {
        InformerBuilder::new(api)
    }

    /// With no claim, the handle does not keep the informer running.
    pub(crate) fn new(shared: Arc<Shared>, resync: Duration, claim: Option<Arc<Claim>>) -> Self {
        Self { handle: Arc::new(Handle { shared, resync, claim: Mutex::new(claim) }), kind: PhantomData }
    }

    /// The informer that a store keeps running, if any.
    #[cfg(feature = "runtime")]
    pub(crate) fn behind(keep_alive: &crate::store::KeepAlive) -> Option<Self> {
        Some(Self { handle: keep_alive.clone()?.downcast().ok()?, kind: PhantomData })
    }

    pub(crate) fn cast<L>(self) -> Informer<L> {
        Informer { handle: self.handle, kind: PhantomData }
    }

    pub(crate) fn shared(&self) -> &Arc<Shared> {
        &self.handle.shared
    }

    /// Stops keeping the informer running, unless a clone, a store or a listener of this handle still relies on that.
    pub(crate) fn give_up_claim(&self) {
        let claim = self.handle.claim.lock().take_if(|_| Arc::strong_count(&self.handle) == 1);
        drop(claim);
    }

    pub(crate) fn hub(&self) -> &Arc<Hub> {
        &self.shared().hub
    }

    #[cfg(feature = "runtime")]
    pub(crate) fn has_key_function(&self) -> bool {
        self.shared().settings.pipeline.key.is_some()
    }

    /// A reader of the cache.
    pub fn store(&self) -> Store<K> {
        Store::new(self.hub().cache.clone(), Some(self.handle.clone()))
    }

    /// A stream of everything in the cache, and then of every change to it.
    #[track_caller]
    pub fn subscribe(&self) -> Listener<K> {
        self.subscribe_with(ListenerOptions::new())
    }

    /// Like [`subscribe`](Self::subscribe), with filters, a resync period or another queue size.
    #[track_caller]
    pub fn subscribe_with(&self, mut options: ListenerOptions<K>) -> Listener<K> {
        options.resync.get_or_insert(self.handle.resync);
        Listener::new(self.hub().clone(), options, Some(self.handle.clone()))
    }

    /// Whether the cache has been filled once. [`health`](Self::health) says whether it is current.
    pub fn has_synced(&self) -> bool {
        self.hub().has_synced()
    }

    /// Waits until the cache has been filled once, through any number of retries. It is cancel safe.
    ///
    /// To learn why that takes long, use [`wait_for_sync_within`](Self::wait_for_sync_within).
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Stopped`] if the informer stops first, and [`ErrorKind::InvalidInput`] if its settings are refused.
    #[doc(alias("WaitForCacheSync", "wait_for_cache_sync"))]
    pub async fn wait_for_sync(&self) -> Result<(), Error> {
        self.shared().wait_until(|shared| shared.hub.has_synced()).await
    }

    /// Like [`wait_for_sync`](Self::wait_for_sync), but gives up after `timeout`. The informer keeps trying.
    /// It is cancel safe.
    ///
    /// # Errors
    ///
    /// When the time is up, the last error, such as the server's 403; or [`ErrorKind::Timeout`] if there has been none.
    /// [`ErrorKind::Stopped`] if the informer stops first.
    pub async fn wait_for_sync_within(&self, timeout: Duration) -> Result<(), Error> {
        tokio::time::timeout_at(time::after(timeout), self.wait_for_sync()).await.unwrap_or_else(|_| {
            let last_error = self.health().last_error;
            let message = format!("{} has not synced within {timeout:?}", self.shared().monitor.subject);
            Err(last_error.unwrap_or_else(|| Error::new(ErrorKind::Timeout, message)))
        })
    }

    /// Whether the cache is current, and if not, why.
    pub fn health(&self) -> Health {
        self.shared().health()
    }

    /// Cuts short the wait before the next request, and starts the backoff over. Call it when you know that the cause
    /// of the failures is gone: the link is back, or the CRD has been installed.
    ///
    /// A retry that has had no answer for some seconds is sent again. A wait that the server asked for with
    /// `Retry-After` is kept, and a watch that is open is left alone.
    pub fn retry_now(&self) {
        self.shared().pulse.request_retry();
    }

    /// Sizes and counts. It takes time in proportion to the number of listeners.
    pub fn stats(&self) -> Stats {
        Stats::of(self.hub(), &self.shared().pulse)
    }

    /// What the informer's memory goes to, and how far behind each listener and handler is.
    pub fn report(&self) -> Report {
        Report::new([Section::of_cache(self.hub())])
    }

    /// Writes the cache to its [file](crate::CacheFile) now, and waits until it is on the disk. The watch goes on.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::CacheFile`] if the informer has not synced, if it holds Secrets that the file does not allow, or
    /// if the file cannot be written; the last good file then stays. [`ErrorKind::InvalidInput`] if it has no file.
    ///
    /// # Cancel safety
    ///
    /// A write that has begun goes on to its end, and a shutdown waits for it.
    pub async fn save(&self) -> Result<(), Error> {
        let no_file = || Error::new(ErrorKind::InvalidInput, "the informer has no cache file to save to");
        self.shared().keeper.as_ref().ok_or_else(no_file)?.save().await
    }

    /// Stops the informer for all its handles, synced or not, and waits until nothing of it is running.
    ///
    /// The request is closed, and callbacks in progress finish. Handlers get no further calls; listeners end once they
    /// have drained. The cache stays readable. Awaited from one of the informer's own callbacks, it never ends.
    ///
    /// To give up only your share of a factory's informer, use [`remove`](crate::InformerFactory::remove).
    ///
    /// # Cancel safety
    ///
    /// Once it has been polled, the informer stops whether or not the future is dropped.
    pub async fn shutdown(&self) {
        self.shared().stop(Stop::Shutdown);
        self.shared().jobs.wind_down_to(0).await;
    }

    /// Like [`shutdown`](Self::shutdown), but after `timeout` cuts off the callbacks that are still running, at their
    /// next await.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Timeout`], naming the handlers that were cut off.
    ///
    /// # Cancel safety
    ///
    /// As for [`shutdown`](Self::shutdown). If it is dropped before the timeout, nothing is cut off.
    pub async fn shutdown_within(&self, timeout: Duration) -> Result<(), Error> {
        jobs::within(timeout, self.shutdown(), || self.shared().jobs.abort(jobs::Role::Upkeep)).await
    }
}

impl<K> Clone for Informer<K> {
    fn clone(&self) -> Self {
        Self { handle: self.handle.clone(), kind: PhantomData }
    }
}

impl<K> fmt::Debug for Informer<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Informer").field("path", &self.shared().location.path).finish_non_exhaustive()
    }
}

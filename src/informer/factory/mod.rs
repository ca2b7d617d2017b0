//! Informers that are shared between controllers, and started and stopped together.

mod files;
mod members;
mod requests;
mod settings;
mod shutdown;

pub(super) use members::Identity;
pub(super) use requests::Share;
pub(super) use settings::Extent;
pub use settings::{ALL_NAMESPACES, Collection, FactoryBuilder};

use super::{DynamicSet, Health, Informer, InformerSet, jobs::Jobs, trust};
use crate::{
    error::{Error, ErrorKind},
    sync::Mutex,
    time,
};
use futures::Stream;
use kube_client::{Client, Resource, core::DynamicObject};
use members::{Member, Members, Phase};
use std::{fmt, sync::Arc, time::Duration};
use tokio::{sync::Notify, time::Instant};
use tokio_util::sync::CancellationToken;

/// An error names this many informers, or keys of a queue, and counts the rest.
const MAX_NAMED: usize = 10;

/// Hands out shared informers: one for each resource, Rust type, namespace and set of selectors.
///
/// Clones are handles to the same factory. It keeps its informers running until they are [removed](Self::remove) or it
/// is [shut down](Self::shutdown). Once it is dropped, each informer that was started lives as long as its own handles.
/// Every informer has [`Index::namespace`](crate::Index::namespace).
///
/// ```
/// # use kube_informer::{InformerFactory, testing::{ApiServer, Workload}};
/// # use k8s_openapi::api::core::v1::{Node, Pod};
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), kube_informer::Error> {
/// # let server = ApiServer::new();
/// # Workload::nodes(1, 3).load(&server);
/// # let client = server.client();
/// let factory = InformerFactory::new(client);
/// let (nodes, pods) = (factory.informer::<Node>()?, factory.informer::<Pod>()?);
/// factory.start();
/// factory.wait_for_sync().await?;
/// assert_eq!((nodes.store().len(), pods.store().len()), (3, 0));
/// factory.shutdown().await;
/// # Ok(()) }
/// ```
#[doc(alias = "SharedInformerFactory")]
#[derive(Clone)]
pub struct InformerFactory(pub(super) Arc<Inner>);

pub(super) struct Inner {
    settings: FactoryBuilder,
    members: Mutex<Members>,
    /// Signals each change of a member's health, and of who the members are.
    pub changed: Arc<Notify>,
    pub stopping: CancellationToken,
    /// The handlers of its dynamic sets, which belong to no one informer.
    pub jobs: Arc<Jobs>,
}

struct Listed {
    name: String,
    informer: Informer<DynamicObject>,
    is_started: bool,
}

impl Drop for Inner {
    fn drop(&mut self) {
        self.changed.notify_waiters();
    }
}

impl InformerFactory {
    /// A factory for all namespaces, with the default settings.
    pub fn new(client: Client) -> Self {
        Self::builder(client).build()
    }

    /// Starts to configure a factory.
    pub fn builder(client: Client) -> FactoryBuilder {
        FactoryBuilder::new(client)
    }

    fn with_settings(settings: FactoryBuilder) -> Self {
        let (members, changed, stopping, jobs) = Default::default();
        Self(Arc::new(Inner { settings, members, changed, stopping, jobs }))
    }

    /// The informer of a built-in or derived type, or of its metadata if `K` is `PartialObjectMeta<_>`.
    ///
    /// # Errors
    ///
    /// As for [`informer_for`](Self::informer_for).
    pub fn informer<K: Resource<DynamicType = ()> + 'static>(&self) -> Result<Informer<K>, Error> {
        self.informer_for(&Collection::new())
    }

    /// The informer of a collection. A new one sends nothing until the next [`start`](Self::start).
    ///
    /// If the factory has one for the same resource, Rust type, namespace, selectors and shard, that is returned with
    /// the settings that it has, and gains the indexes whose names it lacks. A stopped one is replaced. An index or a
    /// cache file that is dropped for this is warned of; see [`FactoryBuilder::strict`].
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidInput`] if the collection has several namespaces, which takes an
    /// [`informer_set`](Self::informer_set). Otherwise as for that.
    pub fn informer_for<K: Resource + 'static>(&self, collection: &Collection<K>) -> Result<Informer<K>, Error> {
        let resolved = self.0.settings.resolve(collection)?;
        if resolved.parts.len() != 1 {
            let message =
                format!("{collection:?} takes {} informers, so ask for an informer set", resolved.parts.len());
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        Ok(self.pin(resolved)?.swap_remove(0).1)
    }

    /// The informers of all the namespaces of a collection, behind one view. Each is shared as in
    /// [`informer_for`](Self::informer_for).
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Stopped`] once the factory is shutting down. [`ErrorKind::InvalidInput`] for a malformed namespace,
    /// for namespaces on a cluster-scoped resource, and if the informer to be shared differs in its pruning, its number
    /// of transforms or in having a key function. A [strict](FactoryBuilder::strict) factory refuses more.
    pub fn informer_set<K: Resource + 'static>(&self, collection: &Collection<K>) -> Result<InformerSet<K>, Error> {
        let parts = self.pin(self.0.settings.resolve(collection)?)?;
        Ok(InformerSet::new(parts.into_iter().collect(), self.0.changed.clone()))
    }

    /// A new set with no members, which gains and loses them through [holds](DynamicSet::hold).
    pub fn dynamic_set<K>(&self) -> DynamicSet<K> {
        DynamicSet::new(self.clone())
    }

    fn forget_stopped(&self) {
        let stopped = self.0.members.lock().retire(Member::is_stopped);
        drop(stopped);
    }

    /// Spawns the informers that have not been started, and returns at once. After a shutdown it does nothing.
    ///
    /// Their first requests are staggered, across calls too: ten go at once, and then fifty a second, in the order in
    /// which the informers were asked for.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    pub fn start(&self) {
        let runs = {
            let mut members = self.0.members.lock();
            members.has_started = true;
            members.schedule(Instant::now())
        };
        runs.into_iter().for_each(|(run, delay)| run.spawn_after(delay));
        self.0.changed.notify_waiters();
    }

    /// The started informers and, once `start` has been called, those that came too late for it.
    fn listed(&self) -> Vec<Listed> {
        self.forget_stopped();
        let members = self.0.members.lock();
        let listed = members.iter().filter(|member| members.has_started || member.unstarted.is_none());
        let describe = |member: &Member| Listed {
            name: member.identity.to_string(),
            informer: member.informer.clone(),
            is_started: member.unstarted.is_none(),
        };
        listed.map(describe).collect()
    }

    fn started(&self) -> impl Iterator<Item = Listed> + use<> {
        self.listed().into_iter().filter(|one| one.is_started)
    }

    fn warn_of_unstarted(&self) {
        self.listed().iter().filter(|one| !one.is_started).for_each(|one| one.informer.shared().warn_if_unstarted());
    }

    /// Waits until every informer that has been started so far has synced, or has been removed. It is cancel safe.
    ///
    /// Before [`start`](Self::start) there are none. One that was asked for after the last `start` is warned of, and
    /// not waited for. Nor are handlers.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Stopped`] if the factory is shut down.
    #[doc(alias("WaitForCacheSync", "wait_for_cache_sync"))]
    pub async fn wait_for_sync(&self) -> Result<(), Error> {
        self.warn_of_unstarted();
        // Not the informers themselves, or the wait would keep the caches of those that are removed meanwhile.
        let hubs: Vec<_> = self.started().map(|one| Arc::downgrade(one.informer.hub())).collect();
        for hub in hubs {
            if let Some(hub) = hub.upgrade() {
                hub.synced().await;
            }
        }
        if self.0.members.lock().phase == Phase::Open { Ok(()) } else { Err(shut_down()) }
    }

    /// Like [`wait_for_sync`](Self::wait_for_sync), but gives up after `timeout`. The informers keep trying.
    /// It is cancel safe.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Timeout`], naming the informers that have not synced and the last error of each;
    /// [`health`](Self::health) has the same as values. [`ErrorKind::Stopped`] if the factory is shut down.
    pub async fn wait_for_sync_within(&self, timeout: Duration) -> Result<(), Error> {
        tokio::time::timeout_at(time::after(timeout), self.wait_for_sync())
            .await
            .unwrap_or_else(|_| Err(not_synced(timeout, self.started().map(|one| (one.name, one.informer.health())))))
    }

    /// The health of each informer, in the order in which they were asked for.
    ///
    /// Each comes with its path, followed by any selectors: `/api/v1/namespaces/shop/pods (tier=web)`.
    /// Before the first [`start`](Self::start) it lists only the members of dynamic sets, and after a shutdown nothing;
    /// a readiness probe should refuse an empty list. An informer that waits for a further `start` has an error that
    /// says so.
    pub fn health(&self) -> Vec<(String, Health)> {
        self.listed().into_iter().map(|one| (one.name, one.informer.health())).collect()
    }

    /// Waits until every informer [is current](Informer::wait_until_current), at the same time. It is cancel safe.
    ///
    /// One that has yet to be [started](Self::start) is waited for, and one that is removed is not.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Stopped`] if the factory is shut down.
    pub async fn wait_until_current(&self) -> Result<(), Error> {
        self.warn_of_unstarted();
        loop {
            let behind: Vec<_> = {
                let members = self.0.members.lock();
                if members.phase != Phase::Open {
                    return Err(shut_down());
                }
                let running =
                    members.iter().filter(|member| !member.is_stopped()).map(|member| member.informer.shared());
                running.filter(|shared| !shared.is_current()).map(Arc::downgrade).collect()
            };
            if behind.is_empty() {
                return Ok(());
            }
            for shared in behind {
                if let Some(shared) = shared.upgrade() {
                    _ = shared.wait_until_current().await;
                }
            }
        }
    }

    /// The [`health`](Self::health) now, and then whenever an informer joins, leaves or
    /// [changes](Informer::health_changes). The stream ends when the factory is shut down or dropped.
    pub fn health_changes(&self) -> impl Stream<Item = Vec<(String, Health)>> + Send + Unpin + use<> {
        let factory = Arc::downgrade(&self.0);
        trust::health_changes(self.0.changed.clone(), move || {
            let Some(factory) = factory.upgrade().map(Self) else { return (Vec::new(), true) };
            let is_final = factory.0.members.lock().phase != Phase::Open;
            (factory.listed().into_iter().map(|one| (one.name, one.informer.shared().clone())).collect(), is_final)
        })
    }

    /// Calls [`Informer::retry_now`] on every informer that has been started.
    pub fn retry_now(&self) {
        self.started().for_each(|one| one.informer.retry_now());
    }

    /// Stops an informer for everyone who shares it, and forgets it. The next request makes a new one.
    ///
    /// Other handles go on reading a cache that no longer changes. If there are any, a warning is logged, and their
    /// [`Informer::health`] tells why. To stop an informer only when its last user has gone, use a
    /// [`DynamicSet`].
    ///
    /// To wait for its handlers, await [`Informer::shutdown`] afterwards. Returns false, and does nothing, if the
    /// factory does not hold this informer.
    pub fn remove<K>(&self, informer: &Informer<K>) -> bool {
        let removed = self.0.members.lock().retire(|member| Arc::ptr_eq(member.informer.shared(), informer.shared()));
        for member in &removed {
            let message = format!("{} has been removed from its factory", member.identity);
            // Besides the factory's and the caller's.
            let other_handles = Arc::strong_count(&informer.handle).saturating_sub(2);
            if other_handles > 0 {
                tracing::warn!(other_handles, "{message}, and its other handles now read a cache that does not change");
            }
            *informer.shared().remark.lock() = Some(Error::new(ErrorKind::Stopped, message));
            member.stop_for_good();
        }
        !removed.is_empty()
    }
}

pub(super) fn shut_down() -> Error {
    Error::new(ErrorKind::Stopped, "the factory has been shut down")
}

/// Names those of `informers` that have not synced, with their last errors.
pub(super) fn not_synced(timeout: Duration, informers: impl IntoIterator<Item = (String, Health)>) -> Error {
    let explain = |(informer, health): (String, Health)| match health.last_error {
        Some(error) => format!("{informer} [{error}]"),
        None => informer,
    };
    let unsynced = abridge(informers.into_iter().filter(|(_, health)| !health.has_synced).map(explain).collect());
    Error::new(ErrorKind::Timeout, format!("not synced within {timeout:?}: {unsynced}"))
}

fn abridge(mut names: Vec<String>) -> String {
    if names.len() > MAX_NAMED {
        let rest = names.drain(MAX_NAMED..).count();
        names.push(format!("and {rest} more"));
    }
    names.join(", ")
}

impl fmt::Debug for InformerFactory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let informers = self.0.members.lock().iter().len();
        f.debug_struct("InformerFactory").field("informers", &informers).finish_non_exhaustive()
    }
}

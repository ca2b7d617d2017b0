//! Informers that are shared between controllers, and started and stopped together.

mod members;
mod settings;

pub use settings::{ALL_NAMESPACES, Collection, FactoryBuilder};

use super::{Health, Informer, InformerSet, lifecycle, trust};
use crate::{
    error::{Error, ErrorKind},
    sync::Mutex,
    time,
    workqueue::{Drain, WorkQueue},
};
use futures::{FutureExt, Stream};
use kube_client::{Client, Resource, core::DynamicObject};
use members::{Identity, Member, Members, Phase};
use settings::AnyBuilder;
use std::{fmt, hash::Hash, sync::Arc, time::Duration};
use tokio::{sync::Notify, time::Instant};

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
pub struct InformerFactory(Arc<Inner>);

struct Inner {
    settings: FactoryBuilder,
    members: Mutex<Members>,
    /// Signals each change of a member's health, and of who the members are.
    changed: Arc<Notify>,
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
        Self(Arc::new(Inner { settings, members: Mutex::default(), changed: Arc::default() }))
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
    /// the settings that it has, and gains the indexes whose names it lacks. A stopped one is replaced.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidInput`] if the collection has several namespaces, which takes an
    /// [`informer_set`](Self::informer_set). Otherwise as for that.
    pub fn informer_for<K: Resource + 'static>(&self, collection: &Collection<K>) -> Result<Informer<K>, Error> {
        let [(_, builder)] = <[_; 1]>::try_from(self.0.settings.resolve(collection)?).map_err(|parts| {
            let message = format!("{collection:?} takes {} informers, so ask for an informer set", parts.len());
            Error::new(ErrorKind::InvalidInput, message)
        })?;
        self.obtain(builder)
    }

    /// The informers of all the namespaces of a collection, behind one view. Each is shared as in
    /// [`informer_for`](Self::informer_for).
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Stopped`] once the factory is shutting down. [`ErrorKind::InvalidInput`] for a malformed namespace,
    /// for namespaces on a cluster-scoped resource, and if the informer to be shared differs in its pruning, its number
    /// of transforms or in having a key function.
    pub fn informer_set<K: Resource + 'static>(&self, collection: &Collection<K>) -> Result<InformerSet<K>, Error> {
        let builders = self.0.settings.resolve(collection)?;
        // So that a refused request leaves no informers behind.
        for (_, builder) in &builders {
            self.0.members.lock().find(&Identity::of::<K>(builder), &builder.pipeline.outline())?;
        }
        let parts = builders.into_iter().map(|(namespace, builder)| Ok((namespace, self.obtain(builder)?)));
        parts.collect::<Result<_, _>>().map(|parts| InformerSet::new(parts, self.0.changed.clone()))
    }

    fn obtain<K: 'static>(&self, builder: AnyBuilder) -> Result<Informer<K>, Error> {
        let identity = Identity::of::<K>(&builder);
        let mut members = self.0.members.lock();
        let Some(informer) = members.find(&identity, &builder.pipeline.outline())? else {
            let member = Member::new(identity, builder);
            let informer = member.informer.clone();
            _ = informer.shared().monitor.group_changed.set(self.0.changed.clone());
            let leaving = members.insert(member);
            drop(members);
            drop(leaving);
            return Ok(informer.cast());
        };
        drop(members);
        for (name, index) in builder.indexes {
            // It fails only if the name is taken, which is how requests share an index.
            _ = informer.store().add_index(name, index);
        }
        Ok(informer.cast())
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
        let runs = self.0.members.lock().schedule(Instant::now());
        runs.into_iter().for_each(|(run, delay)| run.spawn_after(delay));
        self.0.changed.notify_waiters();
    }

    fn started(&self) -> Vec<(Identity, Informer<DynamicObject>)> {
        self.forget_stopped();
        let members = self.0.members.lock();
        let started = members.iter().filter(|member| member.unstarted.is_none());
        started.map(|member| (member.identity.clone(), member.informer.clone())).collect()
    }

    /// Waits until every informer that has been started so far has synced, or has been removed. It is cancel safe.
    ///
    /// Before [`start`](Self::start) there are none. Handlers are not waited for.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Stopped`] if the factory is shut down.
    #[doc(alias("WaitForCacheSync", "wait_for_cache_sync"))]
    pub async fn wait_for_sync(&self) -> Result<(), Error> {
        // Not the informers themselves, or the wait would keep the caches of those that are removed meanwhile.
        let hubs: Vec<_> = self.started().iter().map(|(_, informer)| Arc::downgrade(informer.hub())).collect();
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
        tokio::time::timeout_at(time::after(timeout), self.wait_for_sync()).await.unwrap_or_else(|_| {
            let unsynced = self.health().into_iter().filter(|(_, health)| !health.has_synced);
            let explain = |(informer, health): (String, Health)| match health.last_error {
                Some(error) => format!("{informer} [{error}]"),
                None => informer,
            };
            let unsynced = abridge(unsynced.map(explain).collect());
            Err(Error::new(ErrorKind::Timeout, format!("not synced within {timeout:?}: {unsynced}")))
        })
    }

    /// The health of each started informer, in the order in which they were asked for.
    ///
    /// Each comes with its path, followed by any selectors: `/api/v1/namespaces/shop/pods (tier=web)`.
    /// The list is empty before [`start`](Self::start) and after a shutdown, which a readiness probe should refuse.
    pub fn health(&self) -> Vec<(String, Health)> {
        self.started().into_iter().map(|(identity, informer)| (identity.to_string(), informer.health())).collect()
    }

    /// Waits until every informer [is current](Informer::wait_until_current), at the same time. It is cancel safe.
    ///
    /// One that has yet to be [started](Self::start) is waited for, and one that is removed is not.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Stopped`] if the factory is shut down.
    pub async fn wait_until_current(&self) -> Result<(), Error> {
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
            let member =
                |(identity, informer): (Identity, Informer<_>)| (identity.to_string(), informer.shared().clone());
            (factory.started().into_iter().map(member).collect(), is_final)
        })
    }

    /// Calls [`Informer::retry_now`] on every informer that has been started.
    pub fn retry_now(&self) {
        self.started().iter().for_each(|(_, informer)| informer.retry_now());
    }

    /// Stops an informer for everyone who shares it, and forgets it. The next request makes a new one.
    ///
    /// To wait for its handlers, await [`Informer::shutdown`] afterwards. Returns false, and does nothing, if the
    /// factory does not hold this informer.
    pub fn remove<K>(&self, informer: &Informer<K>) -> bool {
        let removed = self.0.members.lock().retire(|member| Arc::ptr_eq(member.informer.shared(), informer.shared()));
        removed.iter().for_each(|member| member.informer.shared().stop());
        !removed.is_empty()
    }

    /// Makes [`shutdown`](Self::shutdown) drain this queue. If that has begun already, the queue is closed too.
    ///
    /// The factory does not keep the queue alive.
    pub fn attach<T: Hash + Eq + Clone + fmt::Debug + Send + Sync + 'static>(&self, queue: &WorkQueue<T>) {
        let queue = queue.downgrade();
        let mut members = self.0.members.lock();
        members.queues.retain(|other| other.strong_count() > 0 && !other.ptr_eq(&queue));
        members.queues.push(queue.clone());
        let is_late = members.phase == Phase::Draining;
        drop(members);
        if is_late && let Some(queue) = queue.upgrade() {
            queue.start_drain();
        }
    }

    /// Stops everything, in order, and waits for it. It may be called again, and from several tasks.
    ///
    /// 1. Every informer stops, as in [`Informer::shutdown`]. The caches stay readable.
    /// 2. Callbacks in progress finish, and may still add keys.
    /// 3. Every [attached](Self::attach) queue is [drained](WorkQueue::shut_down_with_drain), down to the last key in
    ///    progress. Its workers must keep running meanwhile.
    ///
    /// Awaited from one of those callbacks or workers, it never ends.
    ///
    /// # Cancel safety
    ///
    /// Once it has been polled, the informers stop. If it is dropped before step 3, the queues stay open until the next
    /// call.
    pub async fn shutdown(&self) {
        let (leaving, informers) = {
            let mut members = self.0.members.lock();
            if members.phase == Phase::Open {
                members.phase = Phase::Stopping;
            }
            (members.retire(|_| true), members.retired())
        };
        informers.iter().for_each(|informer| informer.stop());
        drop(leaving);
        self.0.changed.notify_waiters();
        for informer in informers {
            informer.wind_down_to(0).await;
        }
        let queues = self.begin_draining();
        queues.iter().for_each(|queue| queue.start_drain());
        for drained in queues.into_iter().map(Drain::drained).collect::<Vec<_>>() {
            drained.await;
        }
    }

    fn begin_draining(&self) -> Vec<Arc<dyn Drain>> {
        let mut members = self.0.members.lock();
        members.phase = Phase::Draining;
        members.live_queues()
    }

    /// Like [`shutdown`](Self::shutdown), but waits no longer than `timeout`.
    ///
    /// Then the callbacks that are still running are cut off at their next await, and the queues are
    /// [shut down](WorkQueue::shut_down). Workers are yours: drop their futures to cut them off too.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Timeout`], naming the handlers, queues and keys that had not finished.
    ///
    /// # Cancel safety
    ///
    /// As for [`shutdown`](Self::shutdown). If it is dropped before the timeout, nothing is cut off.
    pub async fn shutdown_within(&self, timeout: Duration) -> Result<(), Error> {
        lifecycle::within(timeout, self.shutdown(), || self.cut_off()).await
    }

    fn cut_off(&self) -> Vec<String> {
        let (informers, was_draining) = {
            let members = self.0.members.lock();
            (members.retired(), members.phase == Phase::Draining)
        };
        let mut stuck: Vec<_> = informers.iter().flat_map(|informer| informer.abort_jobs()).collect();
        for queue in self.begin_draining() {
            let name = queue.name().map_or("an unnamed queue".into(), |name| format!("the queue {name:?}"));
            let keys = queue.in_progress();
            if !keys.is_empty() {
                stuck.push(format!("{name} (in progress: {})", abridge(keys)));
            } else if was_draining && queue.clone().drained().now_or_never().is_none() {
                stuck.push(format!("{name} (no worker takes its keys)"));
            }
            queue.shut_down();
        }
        stuck
    }
}

fn shut_down() -> Error {
    Error::new(ErrorKind::Stopped, "the factory has been shut down")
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

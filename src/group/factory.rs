//! Informers that are shared between controllers, and started and stopped together.

use super::{
    Asker, Collection, DynamicSet, FactoryBuilder, Group, InformerSet, Phase, Share, roll::Goal, settings::Part,
    shut_down,
};
use crate::{
    error::Error,
    informer::{Health, Informer},
    persistence,
    report::{Report, Section},
};
use futures::Stream;
use kube_client::{Client, Resource};
use std::{fmt, path::Path, sync::Arc, time::Duration};
use tokio::runtime::Handle;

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
pub struct InformerFactory(Arc<Pins>);

/// Keeps the informers that were asked for running. Sets keep the group, but not these.
struct Pins(Arc<Group>);

impl Drop for Pins {
    fn drop(&mut self) {
        self.0.orphaned.cancel();
        let mut state = self.0.state.lock();
        let pinned = state.members.values_mut().filter_map(|member| Some((member.pin.take()?, member.number)));
        let pinned: Vec<_> = pinned.collect();
        // Nobody is left to start them.
        let runs: Vec<_> = pinned.iter().filter_map(|(_, number)| state.unstarted.remove(number)).collect();
        drop(state);
        drop((pinned, runs));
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

    pub(super) fn with_settings(settings: FactoryBuilder) -> Self {
        Self(Arc::new(Pins(Group::new(settings))))
    }

    pub(super) fn group(&self) -> &Arc<Group> {
        &self.0.0
    }

    /// The informer of a built-in or derived type, or of its metadata if `K` is `PartialObjectMeta<_>`.
    ///
    /// # Errors
    ///
    /// As for [`informer_for`](Self::informer_for).
    pub fn informer<K: Resource<DynamicType = ()> + 'static>(&self) -> Result<Informer<K>, Error> {
        self.informer_for(&Collection::new())
    }

    /// The informer of a collection. A new one waits for [`start`](Self::start), or starts at once if that has been
    /// called.
    ///
    /// If the factory has one for the same resource, Rust type, namespace, selectors and shard, the request shares it,
    /// and adds its indexes and error handlers to it. Each request has its own resync period.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidInput`](crate::ErrorKind::InvalidInput) if the collection has several namespaces, which takes
    /// an [`informer_set`](Self::informer_set). Otherwise as for that.
    pub fn informer_for<K: Resource + 'static>(&self, collection: &Collection<K>) -> Result<Informer<K>, Error> {
        let parts = self.group().settings.resolve(collection)?;
        if parts.len() > 1 {
            let message = format!("{collection:?} takes {} informers, so ask for an informer set", parts.len());
            return Err(Error::invalid(message));
        }
        Ok(self.request(collection, parts)?[0].handle(Asker::Request))
    }

    /// The informers of all the namespaces of a collection, as one set. Each is shared as in
    /// [`informer_for`](Self::informer_for).
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Stopped`](crate::ErrorKind::Stopped) once a shutdown has stopped the informers.
    /// [`ErrorKind::InvalidInput`](crate::ErrorKind::InvalidInput), which names the cause, if the list of namespaces is
    /// empty or malformed, if the settings cannot all be met, or if the informer to be shared has other ones. Two
    /// closures count as the same only if they capture nothing and are of one type, or if one call of `configure` has
    /// made both.
    pub fn informer_set<K: Resource + 'static>(&self, collection: &Collection<K>) -> Result<InformerSet<K>, Error> {
        let shares = self.request(collection, self.group().settings.resolve(collection)?)?;
        InformerSet::fixed(self.group().clone(), &collection.path(), shares)
    }

    fn request<K: Resource + 'static>(
        &self,
        collection: &Collection<K>,
        parts: Vec<Part>,
    ) -> Result<Vec<Share>, Error> {
        if parts.is_empty() {
            let advice = "name `ALL_NAMESPACES` if you mean all of them";
            return Err(Error::invalid(format!("the list of namespaces for {} is empty; {advice}", collection.path())));
        }
        let group = self.group();
        let shares = group.obtain::<K>(parts, Asker::Request)?;
        let runtime = group.state.lock().runtime.clone();
        runtime.inspect(|runtime| group.start(shares.iter().map(|share| share.number), runtime));
        Ok(shares)
    }

    /// A new set with no members, which gains and loses them through [holds](DynamicSet::hold).
    pub fn dynamic_set<K>(&self) -> DynamicSet<K> {
        DynamicSet::new(self.group().clone())
    }

    /// Spawns the informers on the current runtime, and returns at once. Those that are asked for later start by
    /// themselves. After a shutdown it does nothing.
    ///
    /// Their first requests are staggered: ten go at once, and then fifty a second, in the order in which the informers
    /// were asked for.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    pub fn start(&self) {
        let (runtime, mut state) = (Handle::current(), self.group().state.lock());
        state.runtime = Some(runtime.clone());
        let unstarted: Vec<_> = state.unstarted.keys().copied().collect();
        drop(state);
        self.group().start(unstarted, &runtime);
    }

    /// Waits until every informer has synced, or has been removed. It is cancel safe.
    ///
    /// That includes those that wait for [`start`](Self::start), and the members of sets, with those that a
    /// [`hold_for`](DynamicSet::hold_for) has yet to bring. It does not wait for handlers.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Stopped`](crate::ErrorKind::Stopped) if the factory is shut down.
    #[doc(alias("WaitForCacheSync", "wait_for_cache_sync"))]
    pub async fn wait_for_sync(&self) -> Result<(), Error> {
        self.unless_shut_down(self.group().roll.wait(Goal::Synced).await)
    }

    /// Like [`wait_for_sync`](Self::wait_for_sync), but gives up after `timeout`. The informers keep trying.
    /// It is cancel safe.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Timeout`](crate::ErrorKind::Timeout), naming the informers that have not synced and the last error
    /// of each; [`health`](Self::health) has the same as values. Otherwise as for `wait_for_sync`.
    pub async fn wait_for_sync_within(&self, timeout: Duration) -> Result<(), Error> {
        self.unless_shut_down(self.group().roll.wait_for_sync_within(timeout).await)
    }

    /// Waits until every informer [is current](Informer::wait_until_current), at the same time. It is cancel safe.
    ///
    /// # Errors
    ///
    /// As for [`wait_for_sync`](Self::wait_for_sync).
    pub async fn wait_until_current(&self) -> Result<(), Error> {
        self.unless_shut_down(self.group().roll.wait(Goal::Current).await)
    }

    fn unless_shut_down(&self, outcome: Result<(), Error>) -> Result<(), Error> {
        if self.group().state.lock().phase == Phase::Closed { Err(shut_down()) } else { outcome }
    }

    /// The health of each informer, started or not, in the order in which they were asked for. After a shutdown they
    /// are listed as stopped.
    ///
    /// Each comes with its path, followed by any selectors: `/api/v1/namespaces/shop/pods (tier=web)`. A
    /// [`hold_for`](DynamicSet::hold_for) is listed too, until it has taken its first holds.
    pub fn health(&self) -> Vec<(String, Health)> {
        self.group().roll.health()
    }

    /// The [`health`](Self::health) now, and then whenever an informer joins, leaves or
    /// [changes](Informer::health_changes). With more than ten informers, lists are a millisecond apart for each.
    /// The stream ends when the factory is shut down, or dropped with all its sets.
    pub fn health_changes(&self) -> impl Stream<Item = Vec<(String, Health)>> + Send + Unpin + use<> {
        self.group().roll.health_changes()
    }

    /// What the memory of all its informers and [attached](Self::attach) queues goes to, and who is behind.
    pub fn report(&self) -> Report {
        let queues = self.group().state.lock().live_queues();
        let members = self.group().members();
        let of_queues = queues.iter().map(|queue| Section::of_queue(&**queue));
        Report::new(members.iter().map(|member| Section::of_cache(&member.hub)).chain(of_queues))
    }

    /// Calls [`Informer::retry_now`] on every informer.
    pub fn retry_now(&self) {
        self.group().roll.entries().iter().for_each(|entry| entry.informer.retry_now());
    }

    /// Gives up the factory's interest in an informer, and that of this handle. The informer stops as soon as nobody
    /// else uses it, and the next request then makes a new one.
    ///
    /// Another request's handle keeps it running, and so does a hold, or a clone, store, listener or registration of
    /// this handle. Returns false, and does nothing, if the factory does not have this informer.
    pub fn remove<K>(&self, informer: &Informer<K>) -> bool {
        let mut state = self.group().state.lock();
        let member = state.members.values_mut().find(|member| Arc::ptr_eq(&member.shared, informer.shared()));
        let Some(pin) = member.map(|member| member.pin.take()) else { return false };
        drop(state);
        drop(pin);
        informer.give_up_claim();
        true
    }

    /// Deletes the files that [`CacheFile::in_folder`](crate::CacheFile::in_folder) has made in `folder` and that no
    /// informer of this process uses, and returns their number. Nothing else in the folder is touched.
    ///
    /// A crash can leave the file of a member that is never held again, and it may have a Secret. This first waits
    /// until every [`hold_for`](DynamicSet::hold_for) has taken its holds. No other process may use the folder.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::CacheFile`](crate::ErrorKind::CacheFile) if the folder cannot be read or a file cannot be deleted;
    /// the others still are. A missing folder is no error. [`ErrorKind::Stopped`](crate::ErrorKind::Stopped) if the
    /// factory is shut down.
    ///
    /// # Cancel safety
    ///
    /// Deleting that has begun goes on to its end.
    pub async fn remove_unused_cache_files(&self, folder: impl AsRef<Path>) -> Result<usize, Error> {
        let (group, folder) = (self.group(), folder.as_ref().to_owned());
        self.unless_shut_down(group.roll.wait_for(|entry| !entry.is_placeholder).await)?;
        // By name, since the folder may be spelled another way.
        let file_name = |keeper: &Arc<persistence::Keeper>| keeper.path.file_name().map(Into::into);
        let wanted = group.members().iter().filter_map(|member| file_name(member.keeper.as_ref()?)).collect();
        persistence::remove_unused(folder, wanted).await
    }
}

impl fmt::Debug for InformerFactory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let informers = self.group().state.lock().members.len();
        f.debug_struct("InformerFactory").field("informers", &informers).finish_non_exhaustive()
    }
}

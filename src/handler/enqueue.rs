//! Handlers that turn events into keys in a work queue.

use super::{EventHandler, Needs};
use crate::{json::Paths, listener::Event, object::Object, store::object_key, workqueue::WorkQueue};
use kube_client::{Resource, core::ClusterResourceScope};
use std::{any::TypeId, collections::HashSet, hash::Hash};

impl<K> EventHandler<K> {
    /// A handler that queues the key of each object that is added, updated, deleted or resynced.
    ///
    /// See [`enqueue_with`](Self::enqueue_with) for priorities, and for when the initial keys have been worked off.
    pub fn enqueue(queue: &WorkQueue) -> Self {
        Self::enqueue_with(queue, |object| [object.key().to_owned()])
    }

    /// A handler that queues the [keys of each object's owners](Owner::keys). When an object changes hands, both the
    /// old and the new owner are queued. An informer that prunes the owners refuses this handler.
    pub fn enqueue_owner(queue: &WorkQueue, owner: Owner) -> Self {
        let needs = Needs(Some(Paths::trusted(["/metadata/ownerReferences"])));
        Self { needs, ..Self::enqueue_with(queue, move |object| owner.keys(object)) }
    }

    /// A handler that queues whatever `mapper` gives for each object. An update maps the old and the new version, and
    /// a tombstone the last version that the handler was given.
    ///
    /// Initial adds and resyncs are queued at [`LOW_PRIORITY`](crate::workqueue::LOW_PRIORITY), so that real changes go
    /// first. A key's timer keeps running.
    ///
    /// ```
    /// # use kube_informer::{EventHandler, Informer, testing::{ApiServer, Workload}, workqueue::WorkQueue};
    /// # use k8s_openapi::api::core::v1::Pod;
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), kube_informer::Error> {
    /// # let server = ApiServer::new();
    /// # Workload::pods(1, 3).load(&server);
    /// # let pods = Informer::builder(kube::Api::<Pod>::all(server.client())).spawn();
    /// # let queue: WorkQueue = WorkQueue::new();
    /// # tokio::spawn(queue.run(1, |_| async { Ok::<(), ()>(()) }));
    /// let nodes_of_pods = EventHandler::enqueue_with(&queue, |pod| Some(pod.get("/spec/nodeName")?.as_str()?.into()));
    /// let registration = pods.add_event_handler(nodes_of_pods)?;
    ///
    /// registration.wait_for_sync().await?; // Every initial key has been queued.
    /// queue.flush().await; // Every initial key has been worked on.
    /// # Ok(()) }
    /// ```
    pub fn enqueue_with<T, I>(queue: &WorkQueue<T>, mut mapper: impl FnMut(&Object<K>) -> I + Send + 'static) -> Self
    where
        T: Hash + Eq + Clone + Send + Sync + 'static,
        I: IntoIterator<Item = T>,
    {
        let queue = queue.clone();
        Self::new().on_event(move |event| match event {
            Event::Added { object, initial: true } | Event::Resync { object } => {
                mapper(&object).into_iter().for_each(|key| queue.add_unchanged(key));
            }
            Event::Added { object, .. } | Event::Deleted { object, .. } => {
                mapper(&object).into_iter().for_each(|key| queue.add(key));
            }
            Event::Updated { old, new } => {
                // A worker on another thread could take a key between two adds, and work on it twice.
                let mut queued = HashSet::new();
                let keys = [old, new].into_iter().flat_map(|version| mapper(&version));
                keys.filter(|key| queued.insert(key.clone())).for_each(|key| queue.add(key));
            }
            Event::Synced | Event::Lagged { .. } => {}
        })
    }
}

/// Picks the owner references of one group and kind, in any version.
///
/// ```
/// # use kube_informer::{EventHandler, Owner, workqueue::WorkQueue};
/// # use k8s_openapi::api::{apps::v1::ReplicaSet, core::v1::Pod};
/// # let queue = WorkQueue::new();
/// let handler = EventHandler::<Pod>::enqueue_owner(&queue, Owner::of::<ReplicaSet>().controller_only());
///
/// // If the owners' informer has a key function, build its keys from the default ones.
/// let owner = Owner::namespaced("apps", "ReplicaSet");
/// let handler = EventHandler::<Pod>::enqueue_with(&queue, move |pod| {
///     let cluster = pod.annotation("kcp.io/cluster").unwrap_or_default();
///     owner.keys(pod).iter().map(|key| format!("{cluster}|{key}")).collect::<Vec<_>>()
/// });
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Owner {
    group: String,
    kind: String,
    is_namespaced: bool,
    controller_only: bool,
}

impl Owner {
    /// Owners of a built-in type or a derived custom resource.
    pub fn of<O: Resource<DynamicType = (), Scope: 'static>>() -> Self {
        let is_namespaced = TypeId::of::<O::Scope>() != TypeId::of::<ClusterResourceScope>();
        Self { is_namespaced, ..Self::namespaced(O::group(&()), O::kind(&())) }
    }

    /// Owners of a namespaced kind that is known only at run time. The core group is the empty string.
    pub fn namespaced(group: impl Into<String>, kind: impl Into<String>) -> Self {
        Self { group: group.into(), kind: kind.into(), is_namespaced: true, controller_only: false }
    }

    /// Owners of a cluster-scoped kind that is known only at run time. The core group is the empty string.
    pub fn cluster_scoped(group: impl Into<String>, kind: impl Into<String>) -> Self {
        Self { is_namespaced: false, ..Self::namespaced(group, kind) }
    }

    /// Leaves out references that do not have `controller: true`.
    pub fn controller_only(self) -> Self {
        Self { controller_only: true, ..self }
    }

    /// The [default keys](object_key) of the object's owners of this kind, whether or not they exist.
    ///
    /// A namespaced owner is in the object's own namespace, so a cluster-scoped object has none.
    pub fn keys<K>(&self, object: &Object<K>) -> Vec<String> {
        let namespace = object.namespace().filter(|_| self.is_namespaced);
        if self.is_namespaced && namespace.is_none() {
            return Vec::new();
        }
        let owners = object.owners().filter(|owner| {
            let group = owner.api_version.split_once('/').map_or("", |(group, _)| group);
            let has_role = !self.controller_only || owner.controller == Some(true);
            group == self.group && owner.kind == self.kind && has_role && !owner.name.is_empty()
        });
        owners.map(|owner| object_key(namespace, &owner.name)).collect()
    }
}

//! The server's handle: settings, clients, faults and observation.

use std::{collections::BTreeMap, fmt, sync::Arc, time::Duration};

use kube_client::{
    Client,
    client::{Body, retry::RetryPolicy},
    core::ApiResource,
};
use parking_lot::{Mutex, MutexGuard};
use tower::{BoxError, retry::Retry};

use super::{
    body::Framing,
    entry::Entry,
    fault::{Fault, WatchAction},
    request::LoggedRequest,
    serve,
    state::{Id, State, StreamingLists},
};

/// A Kubernetes API server for tests. Clones share one server.
///
/// It serves any resource, with no schema and no admission. It reads only tokio's clock, uses only seeded
/// randomness and has no task unless it [listens](Self::listen), so a test on paused time repeats exactly.
#[derive(Clone)]
pub struct ApiServer {
    state: Arc<Mutex<State>>,
}

/// A server's objects at one moment, for [`ApiServer::restore`].
#[derive(Clone)]
pub struct Checkpoint {
    version: u64,
    objects: BTreeMap<Id, BTreeMap<String, Arc<Entry>>>,
}

impl ApiServer {
    /// An empty server that behaves like Kubernetes 1.34.
    pub fn new() -> Self {
        Self { state: Arc::new(Mutex::new(State::new())) }
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Sets what happens to streaming lists. The answers to a version in the future follow the same release.
    pub fn set_streaming_lists(&self, mode: StreamingLists) -> &Self {
        self.state().streaming_lists = mode;
        self
    }

    /// Sets how many changes each resource remembers: 1,000 by default, and at least 1.
    ///
    /// A read from an older version gets 410, and a watch that falls further behind is closed.
    pub fn set_history(&self, changes: usize) -> &Self {
        let mut state = self.state();
        state.history_length = changes.max(1);
        state.collections.values_mut().for_each(|collection| collection.forget_all_but(changes.max(1)));
        self
    }

    /// Sets the time between bookmarks on new watches: 60 s by default, at least 1 ms, or `None` for no bookmarks.
    ///
    /// One more comes 2 s before a watch times out. None comes until something has been written since it began.
    pub fn set_bookmark_interval(&self, interval: Option<Duration>) -> &Self {
        self.state().bookmark_interval = interval.map(|interval| interval.max(Duration::from_millis(1)));
        self
    }

    /// Sets whether `shardSelector` is honoured. By default it is ignored.
    pub fn set_shard_selector(&self, honoured: bool) -> &Self {
        self.state().honour_shards = honoured;
        self
    }

    /// Sets how the bodies of new responses are cut into frames.
    pub fn set_framing(&self, framing: Framing) -> &Self {
        self.state().framing = framing;
        self
    }

    /// Sets how many requests the log keeps: 1,000 by default.
    pub fn set_request_log(&self, requests: usize) -> &Self {
        let mut state = self.state();
        state.log_length = requests;
        state.trim_log();
        self
    }

    /// A client that calls the server in process and never retries. Its default namespace is `default`.
    ///
    /// # Panics
    /// Outside a tokio runtime: every kube `Client` spawns a task for its request buffer.
    pub fn client(&self) -> Client {
        let server = self.clone();
        Client::new(tower::service_fn(move |request| serve::handle::<Body>(server.clone(), request)), "default")
    }

    /// Like [`Self::client`], with kube's default retries of 429, 503 and 504. Their jitter is kube's, and unseeded.
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn client_with_retries(&self) -> Client {
        let server = self.clone();
        let service = tower::service_fn(move |request| {
            let response = serve::handle::<Body>(server.clone(), request);
            async { response.await.map_err(BoxError::from) }
        });
        Client::new(Retry::new(RetryPolicy::server_retry(), service), "default")
    }

    /// The version of the latest write. It starts at 1, and each write to any resource adds 1.
    pub fn resource_version(&self) -> u64 {
        self.state().version
    }

    /// Queues a fault. A request is struck by the first queued fault that matches it, and by no other.
    pub fn inject(&self, fault: Fault) {
        if fault.remaining != Some(0) {
            self.state().faults.push(fault);
        }
    }

    /// Drops every queued fault. Responses that have begun are unaffected.
    pub fn clear_faults(&self) {
        self.state().faults.clear();
    }

    /// How many faults are still queued.
    pub fn pending_faults(&self) -> usize {
        self.state().faults.len()
    }

    /// Acts on every open watch, once it has sent the changes made so far or has fallen behind the history.
    pub fn on_watches(&self, action: WatchAction) {
        self.state().act(None, &action);
    }

    /// Like [`Self::on_watches`], for the watches of one resource.
    pub fn on_watches_of(&self, resource: &ApiResource, action: WatchAction) {
        let mut state = self.state();
        let id = state.declared(resource);
        state.act(Some(&id), &action);
    }

    /// Gives all the writes that `writes` makes one resourceVersion, as etcd does when Events expire together.
    pub fn write_together(&self, writes: impl FnOnce()) {
        let version = self.resource_version() + 1;
        self.state().shared_version = Some(version);
        writes();
        self.state().shared_version = None;
    }

    /// Expires every version before the current one. Open watches go on.
    pub fn compact(&self) {
        let mut state = self.state();
        state.compacted = state.version;
    }

    /// Takes a backup of every object.
    pub fn checkpoint(&self) -> Checkpoint {
        let state = self.state();
        let objects = state.collections.iter().map(|(id, c)| (id.clone(), c.objects.clone())).collect();
        Checkpoint { version: state.version, objects }
    }

    /// Goes back to a backup of this server, as after an etcd restore, and cuts the open watches.
    ///
    /// Versions go back too, and are used again. A plain watch from a version that is now in the future stays silent
    /// until the server passes it; a list from one fails.
    pub fn restore(&self, checkpoint: &Checkpoint) {
        let mut state = self.state();
        (state.version, state.compacted) = (checkpoint.version, checkpoint.version);
        for (id, collection) in &mut state.collections {
            collection.objects = checkpoint.objects.get(id).cloned().unwrap_or_default();
            collection.history.clear();
            (collection.forgotten, collection.installed) = (0, 0);
        }
        // An action at version 0 waits for no change, so nothing of the new history reaches an old watch.
        state.act(None, &WatchAction::Cut);
        state.watchers.values_mut().flat_map(|watcher| &mut watcher.actions).for_each(|(version, _)| *version = 0);
    }

    /// Stops serving a resource, as when its definition is deleted: its objects are deleted whatever their
    /// finalizers, its watches are closed, and requests for it get a plain-text 404.
    pub fn remove_resource(&self, resource: &ApiResource) {
        let mut state = self.state();
        let id = state.declared(resource);
        for key in state.collections[&id].objects.keys().cloned().collect::<Vec<_>>() {
            state.remove(&id, &key);
        }
        state.collection(&id).removed = true;
        state.act(Some(&id), &WatchAction::Close);
    }

    /// Declares a resource, so that discovery lists it and its empty lists have the right kind.
    ///
    /// A removed resource is served again, and the versions from before have expired.
    pub fn install_resource(&self, resource: &ApiResource) {
        let mut state = self.state();
        let id = state.declared(resource);
        if std::mem::take(&mut state.collection(&id).removed) {
            state.version += 1;
            state.collection(&id).installed = state.version;
        }
    }

    /// The latest requests, oldest first.
    pub fn requests(&self) -> Vec<LoggedRequest> {
        self.state().log.iter().cloned().collect()
    }

    /// Like [`Self::requests`], and empties the log.
    pub fn take_requests(&self) -> Vec<LoggedRequest> {
        std::mem::take(&mut self.state().log).into()
    }

    /// How many requests have arrived in all.
    pub fn request_count(&self) -> u64 {
        self.state().request_count
    }

    /// How many watches have been neither read to their end nor dropped. Scripted answers do not count.
    pub fn open_watches(&self) -> usize {
        self.state().watchers.len()
    }
}

impl Default for ApiServer {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for ApiServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ApiServer")
            .field("resource_version", &self.resource_version())
            .field("open_watches", &self.open_watches())
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for Checkpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Checkpoint").field("resource_version", &self.version).finish_non_exhaustive()
    }
}

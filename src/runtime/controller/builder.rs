//! Puts a store, triggers and shutdown together.

use super::{
    Action, Config, Error, ReconcileReason,
    apply::apply,
    backoff, own_watch, trigger_self,
    triggers::{self, Trigger},
};
use crate::{
    Informer,
    runtime::{
        reflector::{ObjectRef, Store, store::Writer},
        utils::{Backoff, CancelableJoinHandle},
        watcher::{self, DefaultBackoff},
    },
};
use futures::{
    FutureExt, Stream, StreamExt, TryFuture, TryFutureExt,
    future::{self, BoxFuture},
    stream::{self, BoxStream},
};
use kube_client::{Api, Resource};
use serde::de::{DeserializeOwned, Error as _};
use std::{
    fmt::{self, Debug},
    hash::Hash,
    sync::Arc,
};
use tracing::Instrument;

/// kube-runtime's controller, with its objects interned. Each is decoded when its reconcile starts.
///
/// By default any number of reconciles run at once, so at start-up every object can be decoded at the same time. Set
/// [`Config::concurrency`] to bound that.
///
/// ```
/// # use {futures::StreamExt, k8s_openapi::api::core::v1::{ConfigMap, Node}, kube::Api, std::sync::Arc};
/// use kube_informer::runtime::{Config, Controller, controller::Action, watcher};
///
/// async fn run(client: kube::Client) {
///     Controller::new(Api::<Node>::all(client.clone()), watcher::Config::default())
///         .owns(Api::<ConfigMap>::all(client), watcher::Config::default())
///         .with_config(Config::default().concurrency(8))
///         .shutdown_on_signal()
///         .run(
///             |_node, _| async { Ok::<_, kube::Error>(Action::await_change()) },
///             |_node, _error, _| Action::requeue(std::time::Duration::from_secs(5)),
///             Arc::new(()),
///         )
///         .for_each(|outcome| async move { println!("{outcome:?}") })
///         .await;
/// }
/// ```
pub struct Controller<K: Resource> {
    triggers: Vec<BoxStream<'static, Trigger<K>>>,
    backoff: Box<dyn Backoff>,
    graceful_stops: Vec<BoxFuture<'static, ()>>,
    forced_stops: Vec<BoxFuture<'static, ()>>,
    pub(super) dyntype: K::DynamicType,
    store: Store<K>,
    config: Config,
    /// The error item for an object that does not decode, unless an informer reports those.
    undecodable: fn(&crate::Error) -> Option<watcher::Error>,
}

impl<K> Controller<K>
where
    K: Clone + Resource + DeserializeOwned + Debug + Send + Sync + 'static,
    K::DynamicType: Eq + Hash + Clone,
{
    /// A controller that watches `main_api` into a store of its own, and reconciles each object that is listed, added
    /// or changed. It keeps the bytes that the server sent, so `K` need not be `Serialize`.
    ///
    /// Nothing is decoded until a reconcile starts. An object that then does not decode is logged, and is a
    /// `QueueError` that names it. Reads of the [`store`](Self::store) leave it out.
    #[must_use]
    pub fn new(main_api: Api<K>, wc: watcher::Config) -> Self
    where
        K::DynamicType: Default,
    {
        Self::new_with(main_api, wc, Default::default())
    }

    /// Like [`new`](Self::new), for a kind that is known only at run time.
    #[must_use]
    pub fn new_with(main_api: Api<K>, wc: watcher::Config, dyntype: K::DynamicType) -> Self {
        let writer = Writer::for_interned();
        let undecodable = |error: &crate::Error| {
            Some(watcher::Error::WatchFailed(kube_client::Error::SerdeError(serde_json::Error::custom(error))))
        };
        Self { undecodable, ..Self::reading(writer.as_reader(), dyntype.clone()) }
            .trigger(own_watch::watched(main_api, wc, dyntype, writer))
    }

    /// A controller that reconciles each object of `trigger`, as `reader` has it. Keeping that filled is up to you.
    #[must_use]
    pub fn for_stream(trigger: impl Stream<Item = Result<K, watcher::Error>> + Send + 'static, reader: Store<K>) -> Self
    where
        K::DynamicType: Default,
    {
        Self::for_stream_with(trigger, reader, Default::default())
    }

    /// Like [`for_stream`](Self::for_stream), for a kind that is known only at run time.
    #[must_use]
    pub fn for_stream_with(
        trigger: impl Stream<Item = Result<K, watcher::Error>> + Send + 'static,
        reader: Store<K>,
        dyntype: K::DynamicType,
    ) -> Self {
        Self::reading(reader, dyntype.clone()).trigger(trigger_self(trigger, dyntype))
    }

    /// Like [`for_stream`](Self::for_stream), for a subscriber of a shared store.
    #[must_use]
    pub fn for_shared_stream(trigger: impl Stream<Item = Arc<K>> + Send + 'static, reader: Store<K>) -> Self
    where
        K::DynamicType: Default,
    {
        Self::for_shared_stream_with(trigger, reader, Default::default())
    }

    /// Like [`for_shared_stream`](Self::for_shared_stream), for a kind that is known only at run time.
    #[must_use]
    pub fn for_shared_stream_with(
        trigger: impl Stream<Item = Arc<K>> + Send + 'static,
        reader: Store<K>,
        dyntype: K::DynamicType,
    ) -> Self {
        Self::reading(reader, dyntype.clone()).trigger(trigger_self(trigger.map(Ok), dyntype))
    }

    /// A controller that reconciles each object that an informer has, adds, changes or resyncs, and keeps it running.
    ///
    /// Nothing is decoded until a reconcile starts. An object that then does not decode is `ObjectNotFound`, and is
    /// reported to the informer's error handler, as are the errors of its watch. Under a key function, objects that
    /// share a name are reconciled apart, and a request that has none of their UIDs is for all of them.
    #[must_use]
    pub fn for_informer(informer: &Informer<K>) -> Self
    where
        K::DynamicType: Default,
    {
        Self::for_informer_with(informer, Default::default())
    }

    /// Like [`for_informer`](Self::for_informer), for a kind that is known only at run time.
    #[must_use]
    pub fn for_informer_with(informer: &Informer<K>, dyntype: K::DynamicType) -> Self {
        Self::reading(informer.into(), dyntype.clone()).trigger(triggers::informed(informer, dyntype))
    }

    fn reading(store: Store<K>, dyntype: K::DynamicType) -> Self {
        Self {
            triggers: Vec::new(),
            backoff: Box::new(DefaultBackoff::default()),
            graceful_stops: Vec::new(),
            forced_stops: Vec::new(),
            dyntype,
            store,
            config: Config::default(),
            undecodable: |_| None,
        }
    }

    pub(super) fn trigger(mut self, trigger: impl Stream<Item = Trigger<K>> + Send + 'static) -> Self {
        self.triggers.push(trigger.boxed());
        self
    }

    /// Sets the debounce and the concurrency.
    #[must_use]
    pub fn with_config(self, config: Config) -> Self {
        Self { config, ..self }
    }

    /// Sets how long a trigger pauses after an error. Each goes through `backoff` by itself, and the others run on
    /// meanwhile. If `backoff` gives up on any, the controller shuts down gracefully. While several fail at once it is
    /// reset and wound forward for each, so a limit on its number of pauses holds, and one on elapsed time may not.
    #[must_use]
    pub fn trigger_backoff(self, backoff: impl Backoff + 'static) -> Self {
        Self { backoff: Box::new(backoff), ..self }
    }

    /// A reader of the objects that are reconciled.
    pub fn store(&self) -> Store<K> {
        self.store.clone()
    }

    /// Reconciles every object in the store for each item of `trigger`.
    #[must_use]
    pub fn reconcile_all_on(self, trigger: impl Stream<Item = ()> + Send + 'static) -> Self {
        let (store, dyntype) = (self.store(), self.dyntype.clone());
        let everything =
            move |()| stream::iter(triggers::everything(&store, dyntype.clone(), ReconcileReason::BulkReconcile));
        self.trigger(trigger.flat_map(everything).map(Ok))
    }

    /// Reconciles each object that `trigger` names.
    #[must_use]
    pub fn reconcile_on(self, trigger: impl Stream<Item = ObjectRef<K>> + Send + 'static) -> Self {
        self.trigger(trigger.map(|obj_ref| Ok(obj_ref.into())))
    }

    /// Once `trigger` resolves, starts no more reconciles, and ends the stream when the running ones have finished.
    #[must_use]
    pub fn graceful_shutdown_on(mut self, trigger: impl Future<Output = ()> + Send + Sync + 'static) -> Self {
        self.graceful_stops.push(trigger.boxed());
        self
    }

    /// Shuts down gracefully at the first Ctrl+C or SIGTERM, and aborts the running reconciles at the second.
    ///
    /// The handlers are installed when the stream is first polled, and stay for the life of the process.
    #[cfg(any(unix, windows))]
    #[must_use]
    pub fn shutdown_on_signal(mut self) -> Self {
        let (first_signal, signalled) = tokio::sync::oneshot::channel();
        self.forced_stops.push(Box::pin(async move {
            tracing::info!("Ctrl+C or SIGTERM will shut the controller down gracefully");
            stop_signal().await;
            tracing::info!("finishing the running reconciles; signal again to abort them");
            _ = first_signal.send(());
            stop_signal().await;
            tracing::info!("aborting the running reconciles");
        }));
        self.graceful_shutdown_on(signalled.map(drop))
    }

    /// Runs the controller for as long as the stream is polled, with each reconcile in a task of its own. Dropping the
    /// stream aborts those tasks.
    ///
    /// # Errors
    ///
    /// Items are as for [`applier`](super::applier). An error of a watch is a `QueueError`, and does not end the
    /// stream.
    pub fn run<ReconcilerFut, Ctx>(
        self,
        mut reconciler: impl FnMut(Arc<K>, Arc<Ctx>) -> ReconcilerFut,
        error_policy: impl Fn(Arc<K>, &ReconcilerFut::Error, Arc<Ctx>) -> Action,
        context: Arc<Ctx>,
    ) -> impl Stream<Item = Result<(ObjectRef<K>, Action), Error<ReconcilerFut::Error, watcher::Error>>>
    where
        K::DynamicType: Debug + Unpin,
        ReconcilerFut: TryFuture<Ok = Action> + Send + 'static,
        ReconcilerFut::Error: std::error::Error + Send + 'static,
    {
        let spawn = move |object, context| {
            let reconcile = TryFutureExt::into_future(reconciler(object, context)).in_current_span();
            CancelableJoinHandle::spawn(reconcile, &tokio::runtime::Handle::current())
        };
        let queue = backoff::merge(self.triggers, self.backoff).take_until(first_of(self.graceful_stops));
        apply(spawn, error_policy, context, self.store, queue, self.config, self.undecodable)
            .take_until(first_of(self.forced_stops))
    }
}

/// Never resolves if there are none.
fn first_of(mut stops: Vec<BoxFuture<'static, ()>>) -> impl Future<Output = ()> + Send {
    stops.push(Box::pin(future::pending()));
    future::select_all(stops).map(drop)
}

/// A signal whose handler cannot be installed never comes.
#[cfg(any(unix, windows))]
async fn stop_signal() {
    let mut signals = vec![tokio::signal::ctrl_c().boxed()];
    #[cfg(unix)]
    signals.push(Box::pin(async {
        tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())?.recv().await;
        Ok(())
    }));
    while !signals.is_empty() {
        let (outcome, _, others) = future::select_all(signals).await;
        let Err(error) = outcome else { return };
        tracing::error!(%error, "cannot listen for a shutdown signal");
        signals = others;
    }
    future::pending().await
}

impl<K: Resource> Debug for Controller<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Controller").field("store", &self.store).field("config", &self.config).finish_non_exhaustive()
    }
}

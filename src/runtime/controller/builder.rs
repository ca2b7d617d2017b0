//! Puts a store, triggers and shutdown together.

use super::{
    Action, Config, Error, Informers, ReconcileRequest,
    caches::{Caches, Mirrored},
    informers::Source,
    own_store,
    own_watch::OwnWatch,
    own_writes::Writes,
    pauses, readiness,
    runner::{self, Setup},
    trigger_self,
    triggers::{self, Request, Signal, decode_error},
};
use crate::{
    Event as Change, ListenerOptions,
    reflector::Location,
    report::Report,
    runtime::{
        reflector::{ObjectRef, Store, store::Writer},
        utils::{Backoff, CancelableJoinHandle},
        watcher::{self, DefaultBackoff},
    },
};
use futures::{
    FutureExt, Stream, StreamExt, TryFuture, TryFutureExt, TryStreamExt,
    future::{self, BoxFuture},
    stream::{self, BoxStream},
};
use kube_client::{Api, Resource};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use std::{
    any::{Any, type_name},
    fmt::{self, Debug},
    hash::Hash,
    sync::{Arc, OnceLock, Weak},
};
use tokio::sync::oneshot;
use tracing::Instrument;

/// Where [`Controller::trigger_options`] leaves the options for a trigger, which reads them when it is first polled.
type OptionsSlot<Other> = Mutex<Option<ListenerOptions<Other>>>;

/// Reconciles each object of a kind whenever it, or something related to it, changes. It has all of the API of
/// kube-runtime's controller. `docs/operator.md` builds a whole operator with it.
///
/// Requests for one object are merged, and a fresh change goes before the initial list and resyncs. Objects stay
/// interned, and each is decoded when its reconcile starts. By default any number of reconciles run at once, so if they
/// are slow, every object is decoded at the start. Set [`Config::concurrency`] to bound that.
///
/// | To | Use |
/// |---|---|
/// | Never act on a cache that lacks the last reconcile's writes | [`track_writes`](super::track_writes) |
/// | Follow a Secret or a ConfigMap that objects name | [`watches_named`](Self::watches_named) |
/// | Skip changes that do not matter | [`trigger_options`](Self::trigger_options) |
/// | Retry each object after a growing delay | [`backoff`](super::backoff) |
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
    triggers: Vec<BoxStream<'static, Signal<K>>>,
    /// The [`OptionsSlot`] of the trigger that was added last, unless that is a stream.
    last_options: Option<Arc<dyn Any + Send + Sync>>,
    /// Each resolves when a listener on an informer has given its initial objects.
    listeners_synced: Vec<oneshot::Receiver<()>>,
    pub(super) caches: Caches,
    /// Where reporters find the caches, once the controller runs.
    running: Arc<OnceLock<Weak<Caches>>>,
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
    /// A version that does not decode is logged, and is a `QueueError` that names the object. The
    /// [`store`](Self::store) keeps the last version that did, and its reads leave out an object that has none.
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
        let mut this = Self::reading(writer.as_reader(), dyntype.clone());
        this.undecodable = |error| Some(decode_error(error));
        let watch = OwnWatch::new(main_api, wc, writer);
        this.caches.stores.push(watch.mirrored());
        this.listen(|options| watch.changes(options.unwrap_or_default(), |_| true), triggers::itself(dyntype))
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
        Self::reading(reader, dyntype.clone()).with_foreign_store().trigger(trigger_self(trigger, dyntype))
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
        let mut is_fresh = triggers::is_newer_than_first_contents(reader.clone());
        let requests = trigger_self(trigger.map(Ok), dyntype.clone());
        let signals = requests.map_ok(move |request| Request { is_fresh: is_fresh(&request.obj_ref), request });
        Self::reading(reader, dyntype).with_foreign_store().signals(signals)
    }

    /// A controller that reconciles each object that an informer or a set has, adds, changes or resyncs, and keeps it
    /// running.
    ///
    /// No reconcile starts until this informer, and each other that the controller is given, has synced. Data from a
    /// [`CacheFile`](crate::CacheFile) counts only once the server has been out of reach for 5 s. A namespace that
    /// joins a set later holds up only its own objects. After 10 s, a warning names the informer that is waited for.
    ///
    /// Nothing is decoded until a reconcile starts. An object that then does not decode is `ObjectNotFound`, and is
    /// reported to the informer's error handler, as are the errors of its watch. Over a set, such an object is logged,
    /// and the [`store`](Self::store) keeps its last version that decoded. Under a key function, objects that share a
    /// name are reconciled apart, and a request that has none of their UIDs is for all of them.
    #[must_use]
    pub fn for_informer(informer: &impl Informers<K>) -> Self
    where
        K::DynamicType: Default,
    {
        Self::for_informer_with(informer, Default::default())
    }

    /// Like [`for_informer`](Self::for_informer), for a kind that is known only at run time.
    #[must_use]
    pub fn for_informer_with(informer: &impl Informers<K>, dyntype: K::DynamicType) -> Self {
        let itself = triggers::itself(dyntype.clone());
        match informer.source() {
            Source::One(one) => Self::reading((&one).into(), dyntype).listen_to(informer, itself),
            Source::Set(set) => {
                let writer = Writer::for_interned();
                // Any member, present or future, may have a key function.
                let mut this = Self::reading(writer.as_reader().with_custom_keys(), dyntype).with_foreign_store();
                this.caches.informers.push(Box::new(informer.source()));
                let named = this.named_options();
                this.listen(move |options| own_store::merged(&set, writer, named, options.unwrap_or_default()), itself)
            }
        }
    }

    fn reading(store: Store<K>, dyntype: K::DynamicType) -> Self {
        Self {
            triggers: Vec::new(),
            last_options: None,
            listeners_synced: Vec::new(),
            caches: Caches::new(K::kind(&dyntype).to_lowercase()),
            running: Arc::default(),
            backoff: Box::new(DefaultBackoff::default()),
            graceful_stops: Vec::new(),
            forced_stops: Vec::new(),
            dyntype,
            store,
            config: Config::default(),
            undecodable: |_| None,
        }
    }

    /// Counts the store among the caches, though the controller does not know the watch that fills it.
    fn with_foreign_store(mut self) -> Self {
        if !self.caches.add_informer_behind(&self.store) {
            let location = Location::parse(&K::url_path(&self.dyntype, None));
            self.caches.stores.push(Mirrored { hub: self.store.hub().clone(), location, options: None });
        }
        self
    }

    /// Adds a stream of requests.
    pub(super) fn trigger(
        self,
        requests: impl Stream<Item = watcher::Result<ReconcileRequest<K>>> + Send + 'static,
    ) -> Self {
        self.signals(requests.map_ok(Request::fresh))
    }

    fn signals(mut self, signals: impl Stream<Item = Signal<K>> + Send + 'static) -> Self {
        self.triggers.push(signals.boxed());
        Self { last_options: None, ..self }
    }

    /// Adds a trigger on the changes of a cache. `subscribe` is called at the first poll, with the user's options.
    pub(super) fn listen<Other: 'static, Changes, Signals>(
        self,
        subscribe: impl FnOnce(Option<ListenerOptions<Other>>) -> Changes + Send + 'static,
        map: impl FnMut(&Change<Other>) -> Signals + Send + 'static,
    ) -> Self
    where
        Changes: Stream<Item = watcher::Result<Change<Other>>> + Send + 'static,
        Signals: IntoIterator<Item = Signal<K>, IntoIter: Send> + 'static,
    {
        let slot = Arc::new(OptionsSlot::default());
        let options = slot.clone();
        let changes = future::lazy(move |_| subscribe(options.lock().take())).flatten_stream();
        Self { last_options: Some(slot), ..self.signals(triggers::signals(changes, map)) }
    }

    /// The line that makes the listener is the library's, so warnings and reports need a name.
    fn named_options<Other>(&self) -> ListenerOptions<Other> {
        ListenerOptions::new().name(format!("{} controller", self.caches.controller))
    }

    /// Adds a trigger on an informer or a set, which the first reconcile then waits for.
    pub(super) fn listen_to<Other: 'static, Signals>(
        mut self,
        informer: &impl Informers<Other>,
        map: impl FnMut(&Change<Other>) -> Signals + Send + 'static,
    ) -> Self
    where
        Signals: IntoIterator<Item = Signal<K>, IntoIter: Send> + 'static,
    {
        let (sender, synced) = oneshot::channel();
        self.listeners_synced.push(synced);
        self.caches.informers.push(Box::new(informer.source()));
        let (source, mut sender) = (informer.source(), Some(sender));
        let note_sync = move |change: &Change<Other>| {
            if let Some(sender) = sender.take_if(|_| matches!(change, Change::Synced)) {
                _ = sender.send(());
            }
        };
        let named = self.named_options();
        let subscribe = move |options: Option<_>| source.subscribe_with(named.and(options.unwrap_or_default()));
        self.listen(move |options| subscribe(options).inspect(note_sync).map(Ok), map)
    }

    /// Gives the options of a listener to the trigger that was added last: a filter, the paths to watch or ignore, or
    /// a resync period. Those of several calls add up.
    ///
    /// They decide only which changes request a reconcile. The store keeps every object, and other triggers may still
    /// request one that is filtered out here.
    ///
    /// ```
    /// # use {k8s_openapi::api::{apps::v1::Deployment, core::v1::Pod}, kube::Api};
    /// # use kube_informer::{ListenerOptions, Paths, runtime::Controller};
    /// # fn example(deployments: Api<Deployment>, pods: Api<Pod>) -> Result<(), kube_informer::Error> {
    /// let controller = Controller::new(deployments, Default::default())
    ///     .trigger_options(ListenerOptions::<Deployment>::new().only(Paths::new(["/metadata/generation"])?))
    ///     .owns(pods, Default::default())
    ///     .trigger_options(ListenerOptions::<Pod>::new().filter(|pod| pod.label("canary").is_none()));
    /// # Ok(()) }
    /// ```
    ///
    /// # Panics
    ///
    /// If that trigger is of another kind than the options, or is a stream. Filter a stream before you pass it.
    #[must_use]
    #[track_caller]
    pub fn trigger_options<Other: 'static>(self, options: ListenerOptions<Other>) -> Self {
        let Some(slot) = self.last_options.as_deref().and_then(|slot| slot.downcast_ref::<OptionsSlot<Other>>()) else {
            panic!("the trigger that was added last is not a watch, an informer or a set of {}", type_name::<Other>());
        };
        let earlier = slot.lock().take().unwrap_or_default();
        *slot.lock() = Some(earlier.and(options));
        self
    }

    /// Names the controller and its work queue in logs and metrics. The default is its kind, in lower case. With an
    /// empty name it has no metrics.
    #[must_use]
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.caches.controller = name.into();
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

    /// A function that [reports](crate::report) on all the controller's caches and on its work queue. Take it before
    /// [`run`](Self::run). It keeps nothing alive, and its reports are empty while the controller is not running.
    pub fn reporter(&self) -> impl Fn() -> Report + Clone + Send + Sync + use<K> {
        let running = self.running.clone();
        move || running.get().and_then(Weak::upgrade).map_or_else(|| Report::new([]), |caches| caches.report())
    }

    /// Reconciles every object in the store for each item of `trigger`. Fresh changes go first, as in a resync.
    #[must_use]
    pub fn reconcile_all_on(self, trigger: impl Stream<Item = ()> + Send + 'static) -> Self {
        let (store, dyntype) = (self.store(), self.dyntype.clone());
        self.signals(trigger.flat_map(move |()| stream::iter(triggers::everything(&store, dyntype.clone()))))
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
        let (first_signal, signalled) = oneshot::channel();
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
    /// stream aborts those tasks. With the `metrics` feature, it reports to the recorder that is installed now.
    ///
    /// # Errors
    ///
    /// Items are as for [`applier`](super::applier()). An error of a watch is a `QueueError`, and does not end the
    /// stream. An informer that stops before it has synced is a `RunnerError`, and does.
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
        let caches = Arc::new(self.caches);
        _ = self.running.set(Arc::downgrade(&caches));
        let gate = readiness::gate(self.store.hub().clone(), caches.clone(), self.listeners_synced);
        let setup = Setup { store: self.store, config: self.config, caches, gate, undecodable: self.undecodable };
        let requests = pauses::merge(self.triggers, self.backoff).take_until(first_of(self.graceful_stops));
        let policy_context = context.clone();
        let spawn = move |object, writes: Writes| {
            let reconcile = writes.record(TryFutureExt::into_future(reconciler(object, context.clone())));
            CancelableJoinHandle::spawn(reconcile.in_current_span(), &tokio::runtime::Handle::current())
        };
        runner::run(setup, requests, spawn, move |object, error| error_policy(object, error, policy_context.clone()))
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

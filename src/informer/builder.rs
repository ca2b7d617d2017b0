//! Configures an informer.

use super::{
    Informer, Run,
    cache_file::{CacheFile, Keeper},
    lifecycle::Shared,
    mirror::Mirror,
    monitor::{ErrorHandler, Monitor},
    pipeline::Pipeline,
};
use crate::{
    error::Error,
    json::Paths,
    listener::Publisher,
    object::{Field, Interner},
    reflector::{Driver, Source, WatchOptions},
    store::{Cache, Index},
};
use kube_client::{Api, Resource};
use serde::{Serialize, de::DeserializeOwned};
use std::{collections::BTreeMap, fmt, sync::Arc, time::Duration};

/// Configures an [`Informer`]. Nothing is sent until it is [spawned](Self::spawn) or [run](Self::build).
#[must_use = "a builder does nothing until it is spawned or built"]
pub struct InformerBuilder<K> {
    pub(super) source: Source,
    pub(super) watch: WatchOptions,
    pub(super) static_kind: Option<(String, String)>,
    pub(super) pipeline: Pipeline,
    pub(super) indexes: BTreeMap<String, Index<K>>,
    error_handler: Option<ErrorHandler>,
    pub(super) cache_file: Option<CacheFile>,
    pub(super) missing_as_empty: bool,
    pub(super) resync: Duration,
    pub(super) name: Option<String>,
}

impl<K> InformerBuilder<K> {
    pub(super) fn new(api: Api<K>) -> Self
    where
        K: Resource<DynamicType: 'static>,
    {
        Self {
            source: Source::new(api),
            watch: WatchOptions::new(),
            static_kind: Source::static_kind::<K>(),
            pipeline: Pipeline::default(),
            indexes: BTreeMap::new(),
            error_handler: None,
            cache_file: None,
            missing_as_empty: false,
            resync: Duration::ZERO,
            name: None,
        }
    }

    /// The same settings under another Rust type. Callbacks keep the type that they were given with.
    pub(super) fn cast<L>(self) -> InformerBuilder<L> {
        InformerBuilder {
            source: self.source,
            watch: self.watch,
            static_kind: self.static_kind,
            pipeline: self.pipeline,
            indexes: self.indexes.into_iter().map(|(name, index)| (name, index.cast())).collect(),
            error_handler: self.error_handler,
            cache_file: self.cache_file,
            missing_as_empty: self.missing_as_empty,
            resync: self.resync,
            name: self.name,
        }
    }

    /// The path of the collection, such as `/api/v1/namespaces/shop/pods`. It tells the informers of a factory apart.
    pub fn path(&self) -> &str {
        &self.source.location.path
    }

    /// Mirrors only objects that match a label selector: its text, or a [`Selector`](crate::Selector).
    /// It replaces an earlier one.
    pub fn labels(self, selector: impl crate::AsSelector) -> Self {
        self.watch(|watch| watch.labels(selector))
    }

    /// Mirrors only objects that match a field selector, such as `spec.nodeName=edge-1`.
    /// It replaces an earlier one.
    pub fn fields(self, selector: impl Into<String>) -> Self {
        self.watch(|watch| watch.fields(selector))
    }

    /// Changes how the collection is listed and watched: `.watch(|watch| watch.page_size(100))`.
    pub fn watch(self, edit: impl FnOnce(WatchOptions) -> WatchOptions) -> Self {
        Self { watch: edit(self.watch), ..self }
    }

    /// Spends as few bytes as it can: see [`WatchOptions::metered`]. It does the most with a
    /// [cache file](Self::cache_file).
    pub fn metered(self) -> Self {
        self.watch(|watch| watch.metered(true))
    }

    /// While the server has no such resource, as when a CRD is not installed, the cache is empty and counts as synced.
    ///
    /// Listeners get deletes for what it held. The state is [`ResourceMissing`](crate::State::ResourceMissing), the
    /// informer keeps looking, and the error handler is not told. A 404 from a proxy counts too.
    pub fn missing_as_empty(self) -> Self {
        Self { missing_as_empty: true, ..self }
    }

    /// Drops these paths from every object as it is received, besides those of earlier calls.
    pub fn prune(mut self, paths: Paths) -> Self {
        self.pipeline.prune(&paths);
        self
    }

    /// Drops `metadata.managedFields`.
    pub fn strip_managed_fields(self) -> Self {
        self.prune(Paths::trusted(["/metadata/managedFields"]))
    }

    /// Keeps only these paths, those of earlier calls, and the type, name, namespace, UID and resourceVersion.
    ///
    /// Keep whatever `K` requires, if you mean to decode the objects.
    pub fn retain(mut self, paths: Paths) -> Self {
        self.pipeline.retain(&paths);
        self
    }

    /// Edits each received object once, after pruning and earlier transforms, and before anything else sees it.
    ///
    /// This decodes and serializes every event, and loses the fields that `K` does not have, so prefer
    /// [`prune`](Self::prune) where that will do. It runs on the watch and must not block. The key, name, namespace,
    /// UID and resourceVersion of an [`Object`](crate::Object) stay as the server sent them. An object that does not
    /// decode, or makes the transform panic, is reported and counts as [stale](crate::Health::stale).
    pub fn transform(mut self, transform: impl Fn(&mut K) + Send + Sync + 'static) -> Self
    where
        K: Serialize + DeserializeOwned,
    {
        self.pipeline.transforms.push(super::transform::typed(transform));
        self
    }

    /// Replaces the `namespace/name` keys, in the store, in snapshots and in events alike.
    ///
    /// The function gets the whole object before any pruning, and must give all its versions the same key. It runs on
    /// the watch and must not block. Of an object past the size limit it sees only the type, name, namespace, UID and
    /// resourceVersion.
    pub fn key(mut self, key: impl Fn(Field<'_>) -> String + Send + Sync + 'static) -> Self {
        self.pipeline.key = Some(Arc::new(key));
        self
    }

    /// Adds an index, or replaces the one with this name.
    pub fn index(mut self, name: impl Into<String>, index: Index<K>) -> Self {
        self.indexes.insert(name.into(), index);
        self
    }

    /// Receives every failed request, refused object and panic of user code, which are otherwise logged.
    ///
    /// It is called wherever the error arose, must not block, and cannot stop the retries. The last one set wins.
    #[doc(alias = "SetWatchErrorHandler")]
    pub fn on_error(self, handler: impl Fn(Error) + Send + Sync + 'static) -> Self {
        Self { error_handler: Some(Arc::new(handler)), ..self }
    }

    /// Starts from a file if it is there, and saves the cache to it periodically and at shutdown.
    pub fn cache_file(self, file: CacheFile) -> Self {
        Self { cache_file: Some(file), ..self }
    }

    /// The [resync period](crate::ListenerOptions::resync) of listeners that set none. By default there is none.
    pub fn resync(self, period: Duration) -> Self {
        Self { resync: period, ..self }
    }

    /// Names the informer in errors and in metrics. Names need not be unique.
    ///
    /// With the `metrics` feature, a named informer reports to the recorder that is installed when it is built.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// Starts the informer as a task on the current runtime.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    pub fn spawn(self) -> Informer<K> {
        let (informer, run) = self.build();
        run.spawn();
        informer
    }

    /// The informer, and the future that runs it, for you to poll on any tokio runtime with timers.
    pub fn build(mut self) -> (Informer<K>, Run) {
        let subject = match (self.source.describe(&self.watch), &self.name) {
            (collection, Some(name)) => format!("{collection} for the informer {name:?}"),
            (collection, None) => collection,
        };
        let monitor = Arc::new(Monitor::new(self.error_handler, subject));
        let reporter = monitor.clone();
        let cache = Cache::new(move |error| reporter.report(error));
        for (name, index) in self.indexes {
            // The names are distinct, so this cannot fail.
            _ = cache.add_index(index.named(name));
        }
        self.watch.kind = self.watch.kind.or(self.static_kind);
        let (settings, name) = ((&self.source, &self.watch, &self.pipeline), self.name.as_deref());
        let (path, fields) = (self.source.location.path.clone(), self.watch.fields.clone());
        let mut mirror = Mirror {
            keeper: self.cache_file.map(|file| Keeper::new(file, settings, name, monitor.clone())),
            #[cfg(feature = "metrics")]
            meter: super::meter::Meter::new(name, &self.source.location.path, self.watch.metered),
            interner: Interner::with_max_depth(self.watch.max_depth),
            driver: Driver::new(self.source, self.watch),
            publisher: Publisher::new(cache),
            pipeline: self.pipeline,
            monitor,
            staged_stale: BTreeMap::new(),
            has_stale: false,
            whole_snapshots: 0,
            missing_as_empty: self.missing_as_empty,
        };
        mirror.driver.allow_differences();
        let shared = Shared::new(mirror, path, fields, self.name, self.resync);
        (Informer::new(shared.clone()), Run::new(shared))
    }
}

impl<K> fmt::Debug for InformerBuilder<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("InformerBuilder")
            .field("path", &self.source.location.path)
            .field("watch", &self.watch)
            .finish_non_exhaustive()
    }
}

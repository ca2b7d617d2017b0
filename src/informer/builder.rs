//! Configures an informer.

use super::{Informer, Run, lifecycle::Claim, plan::Plan};
use crate::{
    error::Error,
    json::Paths,
    object::Field,
    origin::{Closure, Origin},
    persistence::CacheFile,
    reflector::{Source, WatchOptions},
    serialize::transform_of,
    store::{AsSelector, Index},
};
use kube_client::{Api, Resource};
use serde::{Serialize, de::DeserializeOwned};
use std::{fmt, marker::PhantomData, sync::Arc, time::Duration};

/// Configures an [`Informer`]. Nothing is sent until it is [spawned](Self::spawn) or [run](Self::build).
///
/// Settings that cannot all be met, such as a malformed selector or an index on a pruned path, are refused with
/// [`ErrorKind::InvalidInput`](crate::ErrorKind::InvalidInput). A factory returns that error. A lone informer reports
/// it, sends nothing, and gives it to every wait.
#[must_use = "a builder does nothing until it is spawned or built"]
pub struct InformerBuilder<K> {
    pub(crate) plan: Plan,
    kind: PhantomData<fn() -> K>,
}

impl<K> InformerBuilder<K> {
    pub(super) fn new(api: Api<K>) -> Self
    where
        K: Resource<DynamicType: 'static>,
    {
        Self::of(Plan::new(Source::new(api), Source::static_kind::<K>()))
    }

    pub(crate) fn of(plan: Plan) -> Self {
        Self { plan, kind: PhantomData }
    }

    /// The path of the collection, such as `/api/v1/namespaces/shop/pods`. It tells the informers of a factory apart.
    pub fn path(&self) -> &str {
        &self.plan.source.location.path
    }

    /// Mirrors only objects that match a label selector: its text, or a [`Selector`](crate::Selector).
    /// It replaces an earlier one.
    pub fn labels(self, selector: impl AsSelector) -> Self {
        self.watch(|watch| watch.labels(selector))
    }

    /// Mirrors only objects that match a field selector, such as `spec.nodeName=edge-1`.
    /// It replaces an earlier one.
    pub fn fields(self, selector: impl Into<String>) -> Self {
        self.watch(|watch| watch.fields(selector))
    }

    /// Changes how the collection is listed and watched: `.watch(|watch| watch.page_size(100))`.
    pub fn watch(mut self, edit: impl FnOnce(WatchOptions) -> WatchOptions) -> Self {
        self.plan.settings.watch = edit(self.plan.settings.watch);
        self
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
    pub fn missing_as_empty(mut self) -> Self {
        self.plan.settings.missing_as_empty = true;
        self
    }

    /// Drops these paths from every object as it is received, besides those of earlier calls.
    pub fn prune(mut self, paths: Paths) -> Self {
        self.plan.settings.pipeline.edit_pruning(|pruning| {
            pruning.pruned = Some(pruning.pruned.as_ref().unwrap_or(&paths).union(&paths));
        });
        self
    }

    /// Keeps these paths after all, whatever earlier calls have pruned or left out of [`retain`](Self::retain). It is
    /// for one kind of a factory that prunes them from the rest.
    ///
    /// A path inside one that stays pruned is refused.
    pub fn unprune(mut self, paths: Paths) -> Self {
        let flaw = &mut self.plan.flaw;
        self.plan.settings.pipeline.edit_pruning(|pruning| {
            let pruned = pruning.pruned.iter().flat_map(Paths::pointers);
            let pruned = Paths::trusted(pruned.filter(|pointer| !paths.covers(pointer)));
            if let Some(pointer) = paths.pointers().find(|pointer| pruned.touches_pointer(pointer)) {
                flaw.get_or_insert(Error::invalid(format!("cannot unprune {pointer}, since {pruned:?} stay pruned")));
            }
            pruning.pruned = Some(pruned);
            pruning.retained = pruning.retained.as_ref().map(|retained| retained.union(&paths));
        });
        self.plan.retained_in_layer = self.plan.retained_in_layer.map(|retained| retained.union(&paths));
        self
    }

    /// Drops `metadata.managedFields`.
    pub fn strip_managed_fields(self) -> Self {
        self.prune(Paths::trusted(["/metadata/managedFields"]))
    }

    /// Keeps only these paths, those of earlier calls, and each object's type, name, namespace, UID, resourceVersion,
    /// labels and owners. In a factory it replaces what a wider layer of settings retains.
    ///
    /// Keep whatever `K` requires, if you mean to decode the objects.
    pub fn retain(mut self, paths: Paths) -> Self {
        let retained = self.plan.retained_in_layer.as_ref().unwrap_or(&paths).union(&paths);
        self.plan.settings.pipeline.edit_pruning(|pruning| pruning.retained = Some(retained.clone()));
        self.plan.retained_in_layer = Some(retained);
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
        let transform = Closure { origin: Origin::of(&transform), call: transform_of(transform) };
        self.plan.settings.pipeline.transforms.push(transform);
        self
    }

    /// Replaces the `namespace/name` keys, in the store, in snapshots and in events alike.
    ///
    /// The function gets the whole object before any pruning, and must give all its versions the same key. It runs on
    /// the watch and must not block. Of an object past the size limit it sees only the type, name, namespace, UID and
    /// resourceVersion.
    pub fn key(mut self, key: impl Fn(Field<'_>) -> String + Send + Sync + 'static) -> Self {
        self.plan.settings.pipeline.key = Some(Closure { origin: Origin::of(&key), call: Arc::new(key) });
        self
    }

    /// Adds an index, or replaces the one with this name.
    pub fn index(mut self, name: impl Into<String>, index: Index<K>) -> Self {
        self.plan.indexes.insert(name.into(), index.cast());
        self
    }

    /// Receives every failed request, refused object and panic of user code, which are otherwise logged.
    ///
    /// It is called wherever the error arose, after the handlers of earlier calls. It must not block, and cannot stop
    /// the retries.
    #[doc(alias = "SetWatchErrorHandler")]
    pub fn on_error(mut self, handler: impl Fn(Error) + Send + Sync + 'static) -> Self {
        self.plan.error_handlers.push(Closure { origin: Origin::of(&handler), call: Arc::new(handler) });
        self
    }

    /// Starts from a file if it is there, and keeps the cache saved to it.
    pub fn cache_file(mut self, file: CacheFile) -> Self {
        self.plan.settings.cache_file = Some(file);
        self
    }

    /// The [resync period](crate::ListenerOptions::resync) of listeners that set none. By default there is none.
    pub fn resync(mut self, period: Duration) -> Self {
        self.plan.resync = period;
        self
    }

    /// Names the informer in errors and in metrics. Names need not be unique.
    ///
    /// With the `metrics` feature, a named informer reports to the recorder that is installed when it is built.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.plan.settings.name = Some(name.into());
        self
    }

    /// Starts the informer as a task on the current runtime.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    pub fn spawn(self) -> Informer<K> {
        let (informer, run) = self.build();
        run.spawn_on(&tokio::runtime::Handle::current(), Duration::ZERO);
        informer
    }

    /// The informer, and the future that runs it, for you to poll on any tokio runtime with timers.
    pub fn build(self) -> (Informer<K>, Run) {
        let resync = self.plan.resync;
        let (shared, run) = self.plan.build(None);
        (Informer::new(shared.clone(), resync, Some(Arc::new(Claim(shared)))), run)
    }
}

impl<K> fmt::Debug for InformerBuilder<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("InformerBuilder")
            .field("path", &self.path())
            .field("watch", &self.plan.settings.watch)
            .finish_non_exhaustive()
    }
}

//! What a builder has gathered, with no Rust type: how it is checked, compared with a running informer, and built.

use super::{
    Run,
    jobs::Jobs,
    lifecycle::{OnStop, Shared},
    mirror::Mirror,
    monitor::{ErrorHandler, Monitor},
    pipeline::Pipeline,
    stop::Stop,
};
use crate::{
    error::Error,
    json::Paths,
    listener::Publisher,
    object::Interner,
    origin::{Closure, Origin},
    persistence::{CacheFile, Contents, Keeper},
    reflector::{Driver, Source, WatchOptions},
    store::{Cache, Index, Recipe, Selector},
    sync::Mutex,
};
use std::{collections::BTreeMap, sync::Arc, time::Duration};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

/// Roughly what an informer's task and its open watch take.
const WATCH_BYTES: usize = 8000;

pub(crate) struct Plan {
    pub source: Source,
    pub static_kind: Option<(String, String)>,
    pub settings: Settings,
    pub indexes: BTreeMap<String, Index<()>>,
    pub error_handlers: Vec<Closure<ErrorHandler>>,
    pub resync: Duration,
    /// What the present layer of settings has retained.
    pub(super) retained_in_layer: Option<Paths>,
    /// A setting that cannot be met.
    pub(super) flaw: Option<Error>,
}

/// What is fixed when an informer is made, so that later requests must agree with it.
#[derive(Default)]
pub(crate) struct Settings {
    pub watch: WatchOptions,
    pub(super) pipeline: Pipeline,
    pub(super) cache_file: Option<CacheFile>,
    pub(super) missing_as_empty: bool,
    pub(super) name: Option<String>,
}

/// How an informer is tied to its group.
pub(crate) struct Ties {
    pub jobs: Arc<Jobs>,
    /// Signals each change of a member's health.
    pub changed: Arc<Notify>,
    pub on_stop: OnStop,
    /// Draws on the dictionary of the members that have the same kind.
    pub interner: Interner,
}

impl Plan {
    pub(super) fn new(source: Source, static_kind: Option<(String, String)>) -> Self {
        let (settings, indexes, error_handlers, resync, retained_in_layer, flaw) = Default::default();
        Self { source, static_kind, settings, indexes, error_handlers, resync, retained_in_layer, flaw }
    }

    /// Lets a later `retain` replace the earlier ones.
    pub fn begin_layer(&mut self) {
        self.retained_in_layer = None;
    }

    /// Says that the closures which have no maker yet are from this one, so that its next call makes equal ones.
    pub fn credit(&mut self, maker: &Origin) {
        let Pipeline { key, transforms, .. } = &mut self.settings.pipeline;
        let of_indexes = self.indexes.values_mut().filter_map(|index| match &mut index.recipe {
            Recipe::Function(origin) => Some(origin),
            _ => None,
        });
        (key.iter_mut().map(|key| &mut key.origin))
            .chain(transforms.iter_mut().map(|transform| &mut transform.origin))
            .chain(self.error_handlers.iter_mut().map(|handler| &mut handler.origin))
            .chain(of_indexes)
            .for_each(|origin| origin.made_by(maker));
    }

    /// Refuses settings under which the informer would have something other than was asked for.
    pub fn check(&self) -> Result<(), Error> {
        self.flaw.clone().map_or(Ok(()), Err)?;
        self.source.check(&self.settings.watch)?;
        let Pipeline { pruning, .. } = &self.settings.pipeline;
        let is_pruned = |pointer: &&str| pruning.pruned.as_ref().is_some_and(|pruned| pruned.covers(pointer));
        if let Some(pointer) = self.retained_in_layer.iter().flat_map(Paths::pointers).find(is_pruned) {
            return Err(Error::invalid(format!("{pointer} is both retained and pruned: to have it, `unprune` it")));
        }
        self.settings.watch.labels.parse::<Selector>()?;
        self.indexes.iter().try_for_each(|(name, index)| index.clone().named(name.clone()).check_against(pruning))
    }

    /// Refuses to share an informer that would not give all that this plan asks for.
    pub fn check_against(&self, running: &Shared) -> Result<(), Error> {
        let (own, wanted) = (&running.settings, &self.settings);
        let differences = [
            ("other pruning", own.pipeline.pruning != wanted.pipeline.pruning),
            ("other transforms", own.pipeline.transforms != wanted.pipeline.transforms),
            ("another key function", own.pipeline.key != wanted.pipeline.key),
            ("another `missing_as_empty`", own.missing_as_empty != wanted.missing_as_empty),
            ("another cache file, or none", wanted.cache_file.is_some() && own.cache_file != wanted.cache_file),
            ("another name, or none", wanted.name.is_some() && own.name != wanted.name),
        ];
        let is_taken = |(name, index): &(&String, &Index<()>)| {
            running.hub.cache.recipe_of(name).is_some_and(|own| own != index.recipe)
        };
        let difference = (differences.into_iter().find_map(|(what, differs)| differs.then(|| what.to_owned())))
            .or_else(|| own.watch.first_unmet(&wanted.watch).map(|option| format!("another `{option}`")))
            .or_else(|| self.indexes.iter().find(is_taken).map(|(name, _)| format!("another index named {name:?}")));
        let refusal = |what| Error::invalid(format!("{} is already mirrored with {what}", running.description));
        difference.map(refusal).map_or(Ok(()), Err)
    }

    /// Gives a running informer the indexes that it lacks.
    pub fn add_indexes_to(self, running: &Shared) -> Result<(), Error> {
        let cache = &running.hub.cache;
        let is_new = |(name, index): &(String, Index<()>)| cache.recipe_of(name).is_none_or(|own| own != index.recipe);
        self.indexes.into_iter().filter(is_new).try_for_each(|(name, index)| cache.add_index(index.named(name)))
    }

    /// An informer whose plan fails its [check](Self::check) is stopped from the start.
    pub fn build(self, ties: Option<Ties>) -> (Arc<Shared>, Run) {
        let (verdict, description) = (self.check(), self.source.describe(&self.settings.watch));
        let Self { source, static_kind, settings, indexes, error_handlers, .. } = self;
        let (Settings { watch, pipeline, .. }, name) = (&settings, settings.name.as_deref());
        let subject = name.map_or(description.clone(), |name| format!("{description} for the informer {name:?}"));
        let monitor = Arc::new(Monitor::new(subject, ties.as_ref().map(|ties| ties.changed.clone())));
        let verdict = monitor.add_handlers(&error_handlers, true).and(verdict);
        let (reporter, observer) = (monitor.clone(), monitor.clone());
        let mut cache = Cache::new(monitor.subject.clone(), move |error| reporter.report(error));
        let interner = ties.as_ref().map_or_else(Interner::new, |ties| ties.interner.clone());
        (cache.pruning, cache.interner) = (pipeline.pruning.clone(), interner.with_max_depth(watch.max_depth));
        cache.upkeep_bytes += WATCH_BYTES;
        cache.awaits_sync = true.into();
        let publisher = Publisher::new(Arc::new(cache));
        let hub = publisher.hub().clone();
        // The names are distinct, and the check has been through the paths.
        indexes.into_iter().for_each(|(name, index)| _ = hub.cache.add_index(index.named(name)));
        let keeper = settings.cache_file.clone().map(|file| {
            let (has_key_function, has_transform) = (pipeline.key.is_some(), !pipeline.transforms.is_empty());
            let contents =
                Contents { source: &source, watch, pruning: &pipeline.asked, has_key_function, has_transform };
            let stale_keys = move || observer.read(|condition| condition.stale.keys().cloned().collect());
            Keeper::new(file, &contents, name, hub.clone(), stale_keys)
        });
        let (location, is_namespaced) = (source.location.clone(), source.is_namespaced);
        let mut watch = watch.clone();
        watch.kind = watch.kind.or(static_kind);
        let mut mirror = Mirror {
            keeper: keeper.clone(),
            #[cfg(feature = "metrics")]
            meter: crate::report::meter::Meter::new(name, &location),
            interner: hub.cache.interner.clone(),
            driver: Driver::new(source, watch),
            publisher,
            pipeline: pipeline.clone(),
            monitor: monitor.clone(),
            staged_stale: BTreeMap::new(),
            has_stale: false,
            missing_as_empty: settings.missing_as_empty,
        };
        mirror.driver.serve_cache();
        let shared = Arc::new(Shared {
            hub,
            monitor,
            keeper,
            jobs: Arc::new(ties.as_ref().map_or_else(Jobs::default, |ties| Jobs::within(&ties.jobs))),
            stopping: CancellationToken::new(),
            description,
            pulse: mirror.driver.pulse(),
            settings,
            location,
            is_namespaced,
            unstarted: Mutex::new(Some(Box::new(mirror))),
            is_stopped: false.into(),
            on_stop: ties.map(|ties| ties.on_stop),
        });
        if let Err(error) = verdict {
            shared.stop(Stop::Invalid(error.clone()));
            shared.monitor.report(error);
        }
        (shared.clone(), Run::new(shared))
    }
}

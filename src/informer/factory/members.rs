//! What a factory holds: its informers, and the queues that its shutdown drains.

use super::settings::AnyBuilder;
use crate::{
    error::{Error, ErrorKind},
    informer::{CacheFile, Informer, Run, lifecycle::Shared, pipeline::Outline},
    reflector::Shard,
    store::Recipe,
    workqueue::Drain,
};
use kube_client::core::DynamicObject;
use std::{
    any::TypeId,
    collections::{BTreeMap, HashMap},
    fmt,
    path::PathBuf,
    sync::{Arc, Weak},
    time::Duration,
};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

/// This many informers may start at once, and then one each `START_INTERVAL`.
const START_BURST: u32 = 10;
const START_INTERVAL: Duration = Duration::from_millis(20);

/// Requests with the same identity share an informer.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(in crate::informer) struct Identity {
    rust_type: TypeId,
    path: String,
    labels: String,
    fields: String,
    shard: Option<Shard>,
    metadata_only: bool,
    description: String,
}

impl Identity {
    pub fn of<K: 'static>(builder: &AnyBuilder) -> Self {
        Self {
            rust_type: TypeId::of::<K>(),
            path: builder.source.location.path.clone(),
            labels: builder.watch.labels.clone(),
            fields: builder.watch.fields.clone(),
            shard: builder.watch.shard,
            metadata_only: builder.source.metadata_only,
            description: builder.source.describe(&builder.watch),
        }
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.description)
    }
}

pub(super) struct Member {
    pub identity: Identity,
    outline: Outline,
    missing_as_empty: bool,
    indexes: BTreeMap<String, Recipe>,
    cache_file: Option<CacheFile>,
    /// The last dropped setting that was warned of, so that a request in a loop does not fill the log.
    pub last_warning: Option<String>,
    pub informer: Informer<DynamicObject>,
    pub unstarted: Option<Run>,
    /// When it sends its first request.
    starts_at: Option<Instant>,
    /// Whether a plain request has had it. If not, it goes with its last hold.
    pub is_pinned: bool,
    pub holds: usize,
}

impl Member {
    pub fn new(identity: Identity, builder: AnyBuilder) -> Self {
        let (outline, cache_file) = (builder.pipeline.outline(), builder.cache_file.clone());
        let indexes = builder.indexes.iter().map(|(name, index)| (name.clone(), index.recipe.clone())).collect();
        let missing_as_empty = builder.missing_as_empty;
        let (informer, run) = builder.build();
        let (last_warning, starts_at, is_pinned, holds) = Default::default();
        let unstarted = Some(run);
        Self {
            identity,
            outline,
            missing_as_empty,
            indexes,
            cache_file,
            last_warning,
            informer,
            unstarted,
            starts_at,
            is_pinned,
            holds,
        }
    }

    /// Says which setting of a later request would be dropped if it shared this informer.
    pub fn dropped_setting(&self, request: &AnyBuilder) -> Option<String> {
        let differs = |name, recipe| self.indexes.get(name).is_some_and(|own| *own != recipe);
        let own = match request.indexes.iter().find(|(name, index)| differs(*name, index.recipe.clone())) {
            Some((name, _)) => format!("another index named {name:?}"),
            None if request.cache_file.is_none() || request.cache_file == self.cache_file => return None,
            None if self.cache_file.is_some() => "another cache file".into(),
            None => "no cache file".into(),
        };
        Some(format!("{} is already mirrored with {own}", self.identity))
    }

    pub fn note_indexes(&mut self, request: &AnyBuilder) {
        for (name, index) in &request.indexes {
            self.indexes.entry(name.clone()).or_insert_with(|| index.recipe.clone());
        }
    }

    pub fn file(&self) -> Option<PathBuf> {
        self.informer.shared().keeper.as_ref().map(|keeper| keeper.path().to_owned())
    }

    /// Stops it other than by a shutdown. If only holds wanted it, and it ran, its file goes too.
    pub fn stop_for_good(&self) {
        let shared = self.informer.shared();
        if !self.is_pinned && self.unstarted.is_none() {
            shared.keeper.iter().for_each(|keeper| keeper.discard());
        }
        shared.stop();
    }

    /// Takes its future, if it has yet to start, and a place in the line of starts that ends at `end`.
    fn schedule(&mut self, now: Instant, end: &mut Option<Instant>) -> Option<(Run, Duration)> {
        let is_stopped = self.is_stopped();
        let run = self.unstarted.take_if(|_| !is_stopped)?;
        let end = *end.insert(end.map_or(now, |end| end.max(now)) + START_INTERVAL);
        let delay = (end - now).saturating_sub(START_INTERVAL * START_BURST);
        self.starts_at = Some(now + delay);
        *self.informer.shared().remark.lock() = None;
        Some((run, delay))
    }

    pub fn is_stopped(&self) -> bool {
        self.informer.shared().stopping.is_cancelled()
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Phase {
    #[default]
    Open,
    /// The informers have been told to stop, and their handlers may still add keys.
    Stopping,
    Draining,
}

#[derive(Default)]
pub(super) struct Members {
    pub phase: Phase,
    /// Whether `start` has been called.
    pub has_started: bool,
    /// Whether the shutdown leaves the keys in the queues.
    pub is_halting: bool,
    /// By a number that rises in the order in which they were asked for.
    informers: BTreeMap<u64, Member>,
    numbers: HashMap<Identity, u64>,
    next_number: u64,
    /// Every member with a lower number has been started.
    first_unstarted: u64,
    /// Counts down the requests until stopped informers are next looked for, so that each costs a constant.
    requests_until_purge: usize,
    /// Forgotten informers, whose handlers a shutdown still has to wait for.
    retired: Vec<Weak<Shared>>,
    /// For each cache file that a forgotten informer or a clean-up works on, what says that it is done.
    files_in_handover: HashMap<PathBuf, CancellationToken>,
    /// How many may be `retired` before those that have ended are next looked for.
    retired_limit: usize,
    pub queues: Vec<Weak<dyn Drain>>,
    /// When the starts so far would have ended, had there been no burst.
    starts_end: Option<Instant>,
}

impl Members {
    /// The running member with this identity. One that caches other contents than `request` asks for is an error, and
    /// so is one that would drop a setting, if `is_strict`.
    pub fn find(
        &mut self,
        identity: &Identity,
        request: &AnyBuilder,
        is_strict: bool,
    ) -> Result<Option<&mut Member>, Error> {
        if self.phase != Phase::Open {
            return Err(super::shut_down());
        }
        let Some(member) = self.get_mut(identity).filter(|member| !member.is_stopped()) else { return Ok(None) };
        let conflict = if member.outline != request.pipeline.outline() {
            Some(format!("{identity} is already mirrored with other pruning, transforms or keys"))
        } else if member.missing_as_empty != request.missing_as_empty {
            Some(format!("{identity} is already mirrored, and only one of the requests has `missing_as_empty`"))
        } else {
            member.dropped_setting(request).filter(|_| is_strict)
        };
        conflict.map_or(Ok(Some(member)), |message| Err(Error::new(ErrorKind::InvalidInput, message)))
    }

    pub fn get_mut(&mut self, identity: &Identity) -> Option<&mut Member> {
        self.informers.get_mut(self.numbers.get(identity)?)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Member> {
        self.informers.values()
    }

    /// Adds a member in place of any stopped one with its identity. Returns what [`Self::retire`] does.
    #[must_use]
    pub fn insert(&mut self, mut member: Member) -> Vec<Member> {
        let mut leaving = Vec::new();
        self.requests_until_purge = self.requests_until_purge.checked_sub(1).unwrap_or_else(|| {
            leaving = self.retire(Member::is_stopped);
            self.informers.len()
        });
        leaving.extend(self.retire_one(&member.identity));
        if let (Some(file), Some(run)) = (member.file(), &mut member.unstarted) {
            run.predecessor = self.files_in_handover.get(&file).cloned();
        }
        self.numbers.insert(member.identity.clone(), self.next_number);
        self.informers.insert(self.next_number, member);
        self.next_number += 1;
        leaving
    }

    /// Forgets informers. Dropping them may run user code, so the caller does that once it has let go of the lock.
    #[must_use]
    pub fn retire(&mut self, mut is_leaving: impl FnMut(&Member) -> bool) -> Vec<Member> {
        let leaving: Vec<_> =
            self.informers.extract_if(.., |_, member| is_leaving(member)).map(|(_, member)| member).collect();
        for member in &leaving {
            self.numbers.remove(&member.identity);
            self.note_retired(member);
        }
        leaving
    }

    /// Like [`Self::retire`], without a search.
    #[must_use]
    pub fn retire_one(&mut self, identity: &Identity) -> Option<Member> {
        let member = self.informers.remove(&self.numbers.remove(identity)?)?;
        self.note_retired(&member);
        Some(member)
    }

    fn note_retired(&mut self, member: &Member) {
        if self.retired.len() >= self.retired_limit {
            self.retired.retain(|shared| shared.strong_count() > 0);
            self.files_in_handover.retain(|_, released| !released.is_cancelled());
            self.retired_limit = 2 * self.retired.len();
        }
        let shared = member.informer.shared();
        self.retired.push(Arc::downgrade(shared));
        if let Some(file) = member.file().filter(|_| member.unstarted.is_none()) {
            self.reserve_file(file, shared.file_released.clone());
        }
        // It sent nothing, so members that come and go must not push the starts of later ones ever further out.
        if member.starts_at.is_some_and(|at| at > Instant::now()) {
            self.starts_end = self.starts_end.and_then(|end| end.checked_sub(START_INTERVAL));
        }
    }

    /// The cache files of the members, and those that forgotten informers have yet to finish with.
    pub fn files(&self) -> impl Iterator<Item = PathBuf> {
        let in_handover = self.files_in_handover.iter().filter(|(_, released)| !released.is_cancelled());
        self.iter().filter_map(Member::file).chain(in_handover.map(|(file, _)| file.clone()))
    }

    /// Makes a new informer of this file wait until `released` is cancelled.
    pub fn reserve_file(&mut self, file: PathBuf, released: CancellationToken) {
        self.files_in_handover.insert(file, released);
    }

    pub fn retired(&self) -> Vec<Arc<Shared>> {
        self.retired.iter().filter_map(Weak::upgrade).collect()
    }

    pub fn live_queues(&self) -> Vec<Arc<dyn Drain>> {
        self.queues.iter().filter_map(Weak::upgrade).collect()
    }

    /// Takes the informers that have yet to start, each with its delay. The pace holds across calls.
    pub fn schedule(&mut self, now: Instant) -> Vec<(Run, Duration)> {
        let new = self.informers.range_mut(std::mem::replace(&mut self.first_unstarted, self.next_number)..);
        new.filter_map(|(_, member)| member.schedule(now, &mut self.starts_end)).collect()
    }

    /// Like [`Self::schedule`], for one informer.
    pub fn schedule_one(&mut self, identity: &Identity, now: Instant) -> Option<(Run, Duration)> {
        self.informers.get_mut(self.numbers.get(identity)?)?.schedule(now, &mut self.starts_end)
    }
}

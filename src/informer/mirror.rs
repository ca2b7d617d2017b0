//! Applies what the reflector receives to the store.

use super::{
    intake::{Intake, Refusal},
    monitor::Monitor,
    pipeline::Pipeline,
};
use crate::{
    error::Error,
    listener::Publisher,
    object::{Interned, Interner},
    persistence::Keeper,
    reflector::{Driver, Failure, Notice, Step},
    wire::Item,
};
use std::{collections::BTreeMap, convert::Infallible, sync::Arc, time::Duration};
use tokio::task::yield_now;

/// Other tasks get a turn after this much JSON, each object counting for at least `MIN_WORK`: about a millisecond.
pub(super) const WORK_PER_TURN: usize = 1 << 20;
pub(super) const MIN_WORK: usize = 4096;

pub(super) struct Mirror {
    #[cfg(feature = "metrics")]
    pub meter: Option<Arc<crate::report::meter::Meter>>,
    pub driver: Driver,
    pub publisher: Publisher,
    pub pipeline: Pipeline,
    pub interner: Interner,
    pub monitor: Arc<Monitor>,
    pub keeper: Option<Arc<Keeper>>,
    /// The refusals of the snapshot in progress.
    pub staged_stale: BTreeMap<String, Error>,
    /// Saves taking the monitor's lock for every event.
    pub has_stale: bool,
    pub missing_as_empty: bool,
}

type Read = Result<Interned, Refusal>;

impl Mirror {
    pub async fn run(&mut self) -> Infallible {
        let mut work = 0;
        loop {
            let (step, reading_time) = self.next_step().await;
            let (json_len, is_change) = match &step {
                Step::Staged(item, _) => (item.json.len(), false),
                Step::Added(item, _) | Step::Modified(item, _) | Step::Deleted(item, _) => (item.json.len(), true),
                Step::Displaced(_) => (0, true),
                Step::Elsewhere(_) | Step::Skipped(_) | Step::Notice(_) => (0, false),
            };
            work += json_len.max(MIN_WORK);
            if (is_change && self.publisher.should_give_turn(json_len)) || work >= WORK_PER_TURN {
                work = 0;
                yield_now().await;
            }
            match step {
                Step::Notice(Notice::SnapshotEnd { version, is_whole, is_current }) => {
                    let _stopwatch = self.stopwatch(Duration::ZERO);
                    let is_change = Box::pin(self.commit(&version, true, is_current)).await;
                    self.keeper.iter().filter(|_| is_whole).for_each(|keeper| keeper.note_whole_list());
                    self.confirm(is_change);
                }
                Step::Notice(Notice::Failed(failure)) if self.missing_as_empty && failure.is_not_found() => {
                    Box::pin(self.commit_missing(failure)).await;
                }
                step => {
                    let _stopwatch = is_change.then(|| self.stopwatch(reading_time));
                    self.apply(step);
                    if is_change {
                        self.keeper.iter().for_each(|keeper| keeper.note_confirmed(true));
                    }
                }
            }
            self.publisher.hub().note_version();
            self.free_garbage().await;
        }
    }

    #[cfg(feature = "metrics")]
    fn stopwatch(&self, so_far: Duration) -> Option<crate::report::meter::Stopwatch> {
        self.meter.as_ref().map(|meter| meter.time(so_far))
    }

    #[cfg(not(feature = "metrics"))]
    fn stopwatch(&self, _: Duration) -> Option<Infallible> {
        None
    }

    /// Notes that the cache is in step with the server.
    fn confirm(&self, is_change: bool) {
        self.keeper.iter().for_each(|keeper| keeper.note_confirmed(is_change));
    }

    pub async fn free_garbage(&mut self) {
        while self.publisher.writer().free_some() {
            yield_now().await;
        }
    }

    /// Makes what is staged visible, and returns whether it differs from what was. Health changes with it, so that
    /// whoever sees the one finds the other.
    pub async fn commit(&mut self, version: &str, is_from_server: bool, is_current: bool) -> bool {
        self.has_stale = !self.staged_stale.is_empty();
        let before = self.publisher.hub().cache.snapshot();
        let Self { publisher, monitor, keeper, staged_stale, .. } = self;
        let mut on_commit = || {
            keeper.iter().filter(|_| is_from_server).for_each(|keeper| keeper.expect_snapshot());
            monitor.note_snapshot(std::mem::take(staged_stale), is_current);
        };
        while !publisher.step_commit(version, &mut on_commit) {
            yield_now().await;
        }
        monitor.signal();
        before.next_unshared(&publisher.hub().cache.snapshot(), 0).is_some()
    }

    /// Empties the cache. It is left with no version, since nothing can resume from there.
    async fn commit_missing(&mut self, failure: Failure) {
        self.abandon_snapshot();
        self.monitor.note_missing(failure);
        let hub = self.publisher.hub();
        if !(hub.has_synced() && hub.cache.version().is_empty()) {
            let is_change = self.commit("", false, false).await;
            self.keeper.iter().for_each(|keeper| keeper.expect_snapshot());
            self.confirm(is_change);
            self.monitor.signal();
        }
    }

    /// Also returns how long the step's object took to intern, if that is of interest.
    async fn next_step(&mut self) -> (Step<Interned, Refusal>, Duration) {
        #[cfg(feature = "metrics")]
        let took = self.meter.as_ref().map(|_| Duration::ZERO);
        #[cfg(not(feature = "metrics"))]
        let took = None;
        let Self { pipeline, interner, monitor, has_stale, .. } = self;
        let mut intake =
            Intake { pipeline, interner, monitor, writer: self.publisher.writer(), has_stale: *has_stale, took };
        (self.driver.next(&mut intake).await, intake.took.unwrap_or_default())
    }

    fn apply(&mut self, step: Step<Interned, Refusal>) {
        match step {
            Step::Staged(item, read) => self.accept(&item, read, true),
            Step::Added(item, read) | Step::Modified(item, read) => self.accept(&item, read, false),
            Step::Deleted(item, read) => self.delete(&item, read),
            Step::Displaced(item) => {
                if let Ok(key) = self.pipeline.key(&item) {
                    self.remove(&key, None, &item);
                }
            }
            Step::Elsewhere(item) => self.move_on_to(item.head.version()),
            Step::Skipped(error) => self.monitor.report(error),
            Step::Notice(notice) => self.take_notice(notice),
        }
    }

    fn take_notice(&mut self, notice: Notice) {
        match notice {
            Notice::SnapshotStart => self.abandon_snapshot(),
            Notice::SnapshotEnd { .. } => unreachable!("a commit takes turns, so it is not made here"),
            Notice::Bookmark { version } => self.move_on_to(&version),
            Notice::Current => {
                self.confirm(false);
                self.monitor.note_current();
            }
            Notice::Slow(error) => {
                self.keeper.iter().for_each(|keeper| keeper.urge());
                self.monitor.note_slow(error);
            }
            Notice::Failed(failure) => {
                if !failure.keeps_snapshot {
                    self.abandon_snapshot();
                }
                self.keeper.iter().filter(|_| !failure.is_routine).for_each(|keeper| keeper.urge());
                self.monitor.note_failure(failure);
            }
        }
    }

    fn move_on_to(&mut self, version: &str) {
        self.publisher.writer().set_version(version);
        self.keeper.iter().for_each(|keeper| keeper.note_confirmed(false));
    }

    pub fn abandon_snapshot(&mut self) {
        self.publisher.writer().abandon_snapshot();
        self.staged_stale.clear();
    }

    fn accept(&mut self, item: &Item, read: Read, in_snapshot: bool) {
        match read {
            Ok(object) if in_snapshot => {
                self.set_stale(object.key(), None, true);
                self.publisher.writer().stage(object);
            }
            Ok(object) => {
                // A key stops being stale only once the store is right.
                let healed = self.has_stale.then(|| object.clone());
                self.publisher.put(object);
                healed.iter().for_each(|object| self.set_stale(object.key(), None, false));
            }
            Err(Refusal { key: Some(key), error }) => self.refuse(&key, item, error.with_key(&key), in_snapshot),
            Err(Refusal { key: None, error }) => self.monitor.report(error),
        }
    }

    fn delete(&mut self, item: &Item, read: Read) {
        match read {
            Ok(last) => self.remove(last.key(), Some(last.clone()), item),
            Err(Refusal { key, error }) => {
                key.iter().for_each(|key| self.remove(key, None, item));
                self.monitor.report(error);
            }
        }
    }

    fn remove(&mut self, key: &str, last: Option<Interned>, item: &Item) {
        self.publisher.remove(key, last, item.head.version());
        self.set_stale(key, None, false);
    }

    /// The last accepted version stays, unless it is of an earlier UID.
    fn refuse(&mut self, key: &str, item: &Item, error: Error, in_snapshot: bool) {
        let cached = self.publisher.hub().cache.find(key.as_bytes()).map(|(_, entry)| entry.interned);
        // First, so that nobody sees the cache's version pass this one while the key still looks right.
        self.set_stale(key, Some(error.clone()), in_snapshot);
        match (cached.filter(|cached| cached.uid() == item.head.uid()), in_snapshot) {
            (Some(cached), true) => self.publisher.writer().stage(cached),
            (Some(_), false) => self.publisher.writer().set_version(item.head.version()),
            (None, true) => self.publisher.writer().unstage(key),
            (None, false) => self.publisher.remove(key, None, item.head.version()),
        }
        self.monitor.report(error);
    }

    fn set_stale(&mut self, key: &str, reason: Option<Error>, in_snapshot: bool) {
        match reason {
            Some(reason) if in_snapshot => _ = self.staged_stale.insert(key.to_owned(), reason),
            None if in_snapshot => _ = self.staged_stale.remove(key),
            None if !self.has_stale => {}
            reason => self.has_stale = self.monitor.note_stale(key, reason),
        }
    }
}

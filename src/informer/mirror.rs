//! Applies what the reflector receives to the store.

use super::{
    cache_file::Keeper,
    health::{Monitor, State},
    intake::{Intake, Refusal},
    pipeline::Pipeline,
};
use crate::{
    error::Error,
    listener::Publisher,
    object::{Interner, Raw},
    reflector::{Driver, Notice, Step},
    wire::Item,
};
use std::{collections::BTreeMap, convert::Infallible, sync::Arc, time::Duration};
use tokio::task::yield_now;

/// Other tasks get a turn after this much JSON, each object counting for at least `MIN_WORK`: about a millisecond.
pub(super) const WORK_PER_TURN: usize = 1 << 20;
pub(super) const MIN_WORK: usize = 4096;

pub(super) struct Mirror {
    #[cfg(feature = "metrics")]
    pub meter: Option<Arc<super::meter::Meter>>,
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
}

type Read = Result<Raw, Refusal>;

impl Mirror {
    pub async fn run(&mut self) -> Infallible {
        let mut work = 0;
        loop {
            let (step, _reading_time) = self.next_step().await;
            let (json_len, is_change) = match &step {
                Step::Staged(item, _) => (item.json.len(), false),
                Step::Added(item, _) | Step::Modified(item, _) | Step::Deleted(item, _) => (item.json.len(), true),
                Step::Displaced(_) => (0, true),
                Step::Elsewhere(_) | Step::Skipped(_) | Step::Notice(_) => (0, false),
            };
            work += json_len.max(MIN_WORK);
            if work >= WORK_PER_TURN || (is_change && self.publisher.is_crowded(json_len)) {
                work = 0;
                yield_now().await;
            }
            let is_snapshot = matches!(step, Step::Notice(Notice::SnapshotEnd { .. }));
            let is_quiet = match step {
                Step::Notice(Notice::Bookmark { .. }) | Step::Elsewhere(_) => true,
                // The watch before it ran to its end. After a failure, one that opens may yet turn out to be expired.
                Step::Notice(Notice::Watching) => self.monitor.condition.lock().state == State::Current,
                _ => false,
            };
            {
                #[cfg(feature = "metrics")]
                let _stopwatch =
                    self.meter.as_ref().filter(|_| is_change || is_snapshot).map(|meter| meter.time(_reading_time));
                self.apply(step);
            }
            if let Some(keeper) = self.keeper.as_ref().filter(|_| is_change || is_snapshot || is_quiet) {
                keeper.note_confirmed(!is_quiet);
            }
            while self.publisher.writer().sweep_up() {
                yield_now().await;
            }
        }
    }

    /// Also returns how long the step's object took to intern, if that is of interest.
    async fn next_step(&mut self) -> (Step<Raw, Refusal>, Duration) {
        #[cfg(feature = "metrics")]
        let took = self.meter.as_ref().map(|_| Duration::ZERO);
        #[cfg(not(feature = "metrics"))]
        let took = None;
        let Self { pipeline, interner, has_stale, .. } = self;
        let mut intake = Intake { pipeline, interner, writer: self.publisher.writer(), has_stale: *has_stale, took };
        (self.driver.next(&mut intake).await, intake.took.unwrap_or_default())
    }

    fn apply(&mut self, step: Step<Raw, Refusal>) {
        match step {
            Step::Staged(item, read) => self.accept(&item, read, true),
            Step::Added(item, read) | Step::Modified(item, read) => self.accept(&item, read, false),
            Step::Deleted(item, Ok(last)) => self.remove(last.key(), Some(last.clone()), &item, false),
            Step::Deleted(item, Err(Refusal { key, error })) => {
                key.iter().for_each(|key| self.remove(key, None, &item, false));
                self.monitor.report(error);
            }
            Step::Displaced(item) => {
                if let Ok(key) = self.pipeline.key(&item) {
                    self.remove(&key, None, &item, false);
                }
            }
            Step::Elsewhere(item) => self.publisher.writer().set_version(item.head.version()),
            Step::Skipped(error) => self.monitor.report(error),
            Step::Notice(notice) => self.take_notice(notice),
        }
    }

    fn take_notice(&mut self, notice: Notice) {
        match notice {
            Notice::SnapshotStart => {
                self.abandon_snapshot();
                self.monitor.note_slow(None);
            }
            Notice::SnapshotEnd { version } => {
                // Health first, so that whoever is woken by the commit finds it up to date.
                self.publish_stale();
                self.keeper.iter().for_each(|keeper| keeper.expect_snapshot());
                self.monitor.note_current();
                self.publisher.commit(&version);
            }
            Notice::Bookmark { version } => self.publisher.writer().set_version(&version),
            Notice::Watching => self.monitor.note_current(),
            Notice::Slow(error) => self.monitor.note_slow(Some(error)),
            Notice::Moving => self.monitor.note_slow(None),
            Notice::Failed(failure) => {
                if !failure.keeps_snapshot {
                    self.abandon_snapshot();
                }
                self.monitor.note_failure(failure);
            }
        }
    }

    pub fn publish_stale(&mut self) {
        self.has_stale = !self.staged_stale.is_empty();
        self.monitor.condition.lock().stale = std::mem::take(&mut self.staged_stale);
    }

    pub fn abandon_snapshot(&mut self) {
        self.publisher.writer().abandon_snapshot();
        self.staged_stale.clear();
    }

    fn accept(&mut self, item: &Item, read: Read, in_snapshot: bool) {
        match read {
            Ok(object) => {
                self.set_stale(object.key(), None, in_snapshot);
                if in_snapshot { self.publisher.writer().stage(object) } else { self.publisher.put(object) }
            }
            Err(Refusal { key: Some(key), error }) => self.refuse(&key, item, error.with_key(&key), in_snapshot),
            Err(Refusal { key: None, error }) => self.monitor.report(error),
        }
    }

    fn remove(&mut self, key: &str, last: Option<Raw>, item: &Item, in_snapshot: bool) {
        self.set_stale(key, None, in_snapshot);
        if in_snapshot {
            self.publisher.writer().unstage(key);
        } else {
            self.publisher.remove(key, last, item.head.version());
        }
    }

    /// The last accepted version stays, unless it is of an earlier UID.
    fn refuse(&mut self, key: &str, item: &Item, error: Error, in_snapshot: bool) {
        let cached = self.publisher.writer().find(key.as_bytes()).map(|(_, entry)| entry.raw);
        match cached.filter(|cached| cached.uid() == item.head.uid()) {
            Some(cached) if in_snapshot => self.publisher.writer().stage(cached),
            Some(_) => self.publisher.writer().set_version(item.head.version()),
            None => self.remove(key, None, item, in_snapshot),
        }
        self.set_stale(key, Some(error.clone()), in_snapshot);
        self.monitor.report(error);
    }

    fn set_stale(&mut self, key: &str, error: Option<Error>, in_snapshot: bool) {
        let has_error = error.is_some();
        let set = |stale: &mut BTreeMap<String, Error>| {
            match error {
                Some(error) => stale.insert(key.to_owned(), error),
                None => stale.remove(key),
            };
            !stale.is_empty()
        };
        if in_snapshot {
            set(&mut self.staged_stale);
        } else if self.has_stale || has_error {
            self.has_stale = set(&mut self.monitor.condition.lock().stale);
        }
    }
}

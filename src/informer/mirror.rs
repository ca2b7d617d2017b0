//! Applies what the reflector receives to the store.

use super::{
    cache_file::Keeper,
    health::{Monitor, State},
    pipeline::{Pipeline, cached_key},
};
use crate::{
    error::Error,
    listener::Publisher,
    object::{Interner, Raw},
    reflector::{Driver, Step},
    wire::{EventType, Item},
};
use std::{collections::BTreeMap, convert::Infallible, sync::Arc};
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

impl Mirror {
    pub async fn run(&mut self) -> Infallible {
        let mut work = 0;
        loop {
            let step = self.driver.next().await;
            let (json_len, is_change) = match &step {
                Step::Object { item, in_snapshot, .. } => (item.json.len(), !in_snapshot),
                _ => (0, false),
            };
            work += json_len.max(MIN_WORK);
            if work >= WORK_PER_TURN || (is_change && self.publisher.is_crowded(json_len)) {
                work = 0;
                yield_now().await;
            }
            let is_snapshot = matches!(step, Step::SnapshotEnd { .. });
            let is_quiet = match step {
                Step::Bookmark { .. } | Step::Foreign { in_snapshot: false, .. } => true,
                // The watch before it ran to its end. After a failure, one that opens may yet turn out to be expired.
                Step::Watching => self.monitor.condition.lock().state == State::Current,
                _ => false,
            };
            self.apply(step);
            if let Some(keeper) = self.keeper.as_ref().filter(|_| is_change || is_snapshot || is_quiet) {
                keeper.note_confirmed(!is_quiet);
            }
            while self.publisher.writer().sweep_up() {
                yield_now().await;
            }
        }
    }

    fn apply(&mut self, step: Step) {
        #[cfg(feature = "metrics")]
        let _stopwatch = match (&self.meter, &step) {
            (Some(meter), Step::Object { in_snapshot: false, .. } | Step::SnapshotEnd { .. }) => Some(meter.time()),
            _ => None,
        };
        match step {
            Step::SnapshotStart => self.abandon_snapshot(),
            Step::Object { kind, item, in_snapshot } => self.receive(kind, &item, in_snapshot),
            Step::Foreign { item, in_snapshot } => {
                // The key may have passed to an object with another UID.
                if let Ok(key) = self.pipeline.key(&item) {
                    self.remove(&key, None, &item, in_snapshot);
                }
            }
            Step::Skipped(error) => self.monitor.report(error),
            Step::SnapshotEnd { version } => {
                // Health first, so that whoever is woken by the commit finds it up to date.
                self.publish_stale();
                self.keeper.iter().for_each(|keeper| keeper.expect_snapshot());
                self.monitor.note_current();
                self.publisher.commit(&version);
            }
            Step::Bookmark { version } => self.publisher.writer().set_version(&version),
            Step::Watching => self.monitor.note_current(),
            Step::Failed(failure) => {
                self.abandon_snapshot();
                let state = if failure.is_not_found() { State::ResourceMissing } else { State::Retrying };
                let is_routine = failure.is_routine;
                self.monitor.note_failure(failure.into_error(self.driver.path()), state, is_routine);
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

    fn receive(&mut self, kind: EventType, item: &Item, in_snapshot: bool) {
        let cache = &self.publisher.hub().cache;
        let (key, keying) = match self.pipeline.key_in(item, cache) {
            Ok(key) => (key, Ok(())),
            Err(_) if self.driver.recut() => return,
            Err(error) if let Some(key) = cached_key(item, cache) => (key.into(), Err(error)),
            Err(error) => return self.monitor.report(error),
        };
        let object = keying.and_then(|()| self.driver.check_size(item)).and_then(|()| {
            let similar = self.publisher.writer().similar(&key);
            self.pipeline.intern(&self.interner, item, &key, similar.as_deref())
        });
        if object.is_err() && self.driver.recut() {
            return;
        }
        match object {
            Ok(last) if kind == EventType::Deleted => self.remove(&key, Some(last), item, in_snapshot),
            Err(error) if kind == EventType::Deleted => {
                self.remove(&key, None, item, in_snapshot);
                self.monitor.report(error);
            }
            Ok(object) => {
                self.set_stale(&key, None, in_snapshot);
                if in_snapshot { self.publisher.writer().stage(object) } else { self.publisher.put(object) }
            }
            Err(error) => self.refuse(&key, item, error.with_key(&key), in_snapshot),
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

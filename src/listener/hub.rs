//! The listeners of one store.
//!
//! Locks are taken in this order: the registry, then the store or a backlog, then the dictionary. The store changes
//! only under the registry's lock, so a snapshot taken under it fits exactly between two queued changes.

use super::{
    backlog::Backlog,
    change::Filter,
    consumer::Consumer,
    members::{self, Members},
    patrol::{Cohorts, Schedule},
};
use crate::{
    store::{Cache, Slots},
    sync::Mutex,
    wire::compare_versions,
};
use std::{
    cmp::Ordering,
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};
use tokio::sync::Notify;

pub(crate) struct Hub {
    pub cache: Arc<Cache>,
    pub(super) registry: Mutex<Registry>,
    /// Signals each snapshot and the end; and a new version, if that `is_awaited`.
    pub(super) milestone: Notify,
    pub(super) is_awaited: AtomicBool,
    pub(super) schedule: Schedule,
    /// A `runtime` writer has objects that its stream has passed on, and that the store will show only at `InitDone`.
    #[cfg(feature = "runtime")]
    pub is_staging: AtomicBool,
}

#[derive(Default)]
pub(super) struct Registry {
    pub queues: BTreeMap<u64, Arc<Queue>>,
    /// Those of them that have a filter.
    pub filtered: BTreeMap<u64, Arc<Queue>>,
    pub cohorts: Cohorts,
    last_id: u64,
    pub has_synced: bool,
    pub is_closed: bool,
    pub dropped: u64,
    pub catch_ups: u64,
}

pub(super) struct Queue {
    pub id: u64,
    pub consumer: Arc<Consumer>,
    pub filter: Filter,
    pub backlog: Mutex<Backlog>,
    /// Signals that the listener has handled more, if the backlog `is_flushing`, and that it is gone.
    pub handled: Notify,
}

impl Queue {
    /// Runs the filter over a chunk of the store, unless that has been done, and returns whether it did. It calls user
    /// code, so no lock may be held.
    pub fn judge_chunk(&self, index: usize, cache: &Cache) -> bool {
        if self.filter.predicate.is_none()
            || self.backlog.lock().members.as_ref().is_none_or(|members| members.is_judged(index))
        {
            return false;
        }
        let chunk = cache
            .chunk(index)
            .and_then(|chunk| members::select(&chunk, |_, interned| self.filter.contains(interned, cache)));
        self.backlog.lock().note_judged(index, chunk);
        true
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct HubStats {
    pub listeners: usize,
    pub lagging: usize,
    pub queued: usize,
    /// The memory of the listeners, apart from the versions that they hold.
    pub bytes: usize,
    pub dropped: u64,
    pub catch_ups: u64,
}

impl Hub {
    pub(super) fn register(&self, consumer: Arc<Consumer>, filter: Filter, mut backlog: Backlog) -> Arc<Queue> {
        let mut registry = self.registry.lock();
        let snapshot = self.cache.snapshot();
        backlog.members = filter.predicate.as_ref().map(|_| Members::default());
        if registry.has_synced || snapshot.span() > 0 {
            let initial = registry.has_synced.then(|| self.cache.births());
            backlog.push_snapshot((&Slots::default(), &snapshot), Vec::new(), initial);
        }
        match (&mut backlog.members, &filter.key) {
            (Some(members), Some(key)) => {
                if let Some((slot, entry)) = self.cache.find(key.as_bytes()) {
                    members.slots.set(slot, Some(entry));
                    backlog.aim_at(&snapshot);
                }
            }
            (Some(members), None) => *members = Members::unjudged(snapshot.chunks()),
            (None, _) => {}
        }
        backlog.is_closed = registry.is_closed;
        registry.last_id += 1;
        let queue = Arc::new(Queue {
            id: registry.last_id,
            consumer,
            filter,
            backlog: Mutex::new(backlog),
            handled: Notify::new(),
        });
        registry.queues.insert(queue.id, queue.clone());
        if queue.filter.is_active() {
            registry.filtered.insert(queue.id, queue.clone());
        }
        let pile = registry.cohorts.add(queue.consumer.site);
        drop(registry);
        pile.into_iter().for_each(|count| self.warn_of_pile(&queue.consumer, count));
        queue
    }

    pub(super) fn unregister(&self, queue: &Queue) {
        let mut registry = self.registry.lock();
        registry.filtered.remove(&queue.id);
        registry.queues.remove(&queue.id);
        registry.cohorts.remove(queue.consumer.site);
    }

    /// Gives a listener that has reached a gap with no target its view as it is now to catch up with.
    pub(super) fn catch_up(&self, queue: &Queue) {
        let mut registry = self.registry.lock();
        registry.catch_ups += 1;
        let snapshot = self.cache.snapshot();
        queue.backlog.lock().aim_at(&snapshot);
    }

    /// Queues a replay of the view. Returns false if the listener must first get past the gap that it has.
    pub(super) fn resync(&self, queue: &Queue) -> bool {
        let registry = self.registry.lock();
        let snapshot = self.cache.snapshot();
        let mut backlog = queue.backlog.lock();
        if backlog.gap.is_some() {
            return false;
        }
        if !registry.is_closed {
            backlog.push_resync(&snapshot);
        }
        true
    }

    pub fn has_synced(&self) -> bool {
        self.registry.lock().has_synced
    }

    /// Waits for the first snapshot. False if the writer goes first.
    #[cfg(any(feature = "runtime", test))]
    pub async fn synced(&self) -> bool {
        self.wait_until(|| true).await
    }

    /// Waits until the store has synced and is at `version` or later. False if the writer goes first.
    pub async fn reached(&self, version: &str) -> bool {
        self.until(|| {
            let current = self.cache.version();
            current == version || compare_versions(&current, version) == Some(Ordering::Greater)
        })
        .await
    }

    /// Waits until the store has synced and `is_met`, which may read only the cache. False if the writer goes first.
    pub async fn until(&self, is_met: impl Fn() -> bool) -> bool {
        self.wait_until(|| {
            // Set before the check, so that a change after it is signalled.
            self.is_awaited.store(true, SeqCst);
            is_met()
        })
        .await
    }

    async fn wait_until(&self, is_met: impl Fn() -> bool) -> bool {
        loop {
            // Made before the check, so that a milestone in between is not lost.
            let milestone = self.milestone.notified();
            {
                let registry = self.registry.lock();
                let is_met = registry.has_synced && is_met();
                if is_met || registry.is_closed {
                    return is_met;
                }
            }
            milestone.await;
        }
    }

    /// Call it after each step of the writer, which may have moved the store's version.
    pub fn note_version(&self) {
        self.patrol_if_due();
        if self.is_awaited.load(SeqCst) && self.is_awaited.swap(false, SeqCst) {
            self.milestone.notify_waiters();
        }
    }

    pub fn stats(&self) -> HubStats {
        let registry = self.registry.lock();
        let Registry { dropped, catch_ups, .. } = *registry;
        let mut stats = HubStats { listeners: registry.queues.len(), dropped, catch_ups, ..HubStats::default() };
        let live = self.cache.snapshot();
        for queue in registry.queues.values() {
            let backlog = queue.backlog.lock();
            stats.bytes += backlog.bytes_beside(&live) + queue.consumer.reader.bytes();
            stats.queued += backlog.len();
            stats.lagging += usize::from(backlog.is_lagging());
        }
        stats
    }
}

//! The listeners of one store.
//!
//! Locks are taken in this order: the registry, then the store or a backlog, then the dictionary. The store changes
//! only under the registry's lock, so a snapshot taken under it fits exactly between two queued changes.

use super::{backlog::Backlog, change::View};
use crate::{
    store::{Cache, Slots},
    sync::Mutex,
};
use std::{collections::BTreeMap, sync::Arc};
use tokio::sync::Notify;

pub(crate) struct Hub {
    pub cache: Arc<Cache>,
    pub(super) registry: Mutex<Registry>,
    /// Signals the first snapshot, and the end.
    pub(super) milestone: Notify,
}

#[derive(Default)]
pub(super) struct Registry {
    pub queues: BTreeMap<u64, Arc<Queue>>,
    next_id: u64,
    /// How many of the queues have a filter.
    pub filtered: usize,
    pub has_synced: bool,
    pub is_closed: bool,
    pub dropped: u64,
    pub catch_ups: u64,
}

pub(super) struct Queue {
    pub id: u64,
    pub view: View,
    pub backlog: Mutex<Backlog>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct HubStats {
    pub listeners: usize,
    pub lagging: usize,
    pub queued: usize,
    pub dropped: u64,
    pub catch_ups: u64,
}

impl Hub {
    pub(super) fn register(&self, view: View, mut backlog: Backlog) -> Arc<Queue> {
        let mut registry = self.registry.lock();
        let snapshot = self.cache.snapshot();
        if registry.has_synced || snapshot.span() > 0 {
            backlog.push_snapshot(&Slots::default(), &snapshot, registry.has_synced.then(|| self.cache.births()));
        }
        backlog.is_closed = registry.is_closed;
        registry.next_id += 1;
        registry.filtered += usize::from(view.is_filtered());
        let queue = Arc::new(Queue { id: registry.next_id, view, backlog: Mutex::new(backlog) });
        registry.queues.insert(queue.id, queue.clone());
        queue
    }

    pub(super) fn unregister(&self, queue: &Queue) {
        let mut registry = self.registry.lock();
        registry.filtered -= usize::from(queue.view.is_filtered());
        registry.queues.remove(&queue.id);
    }

    /// Gives a lagging listener that has reached its gap the store as it is now to catch up with.
    pub(super) fn catch_up(&self, queue: &Queue) {
        let mut registry = self.registry.lock();
        registry.catch_ups += 1;
        let snapshot = self.cache.snapshot();
        if let Some(gap) = &mut queue.backlog.lock().gap {
            (gap.target, gap.epoch) = (Some(snapshot), gap.epoch + 1);
        }
    }

    /// Queues a replay of the store. Returns false if the listener must first get past the gap that it has.
    pub(super) fn resync(&self, queue: &Queue) -> bool {
        let registry = self.registry.lock();
        let snapshot = self.cache.snapshot();
        let mut backlog = queue.backlog.lock();
        if backlog.gap.is_some() {
            return false;
        }
        if !registry.is_closed {
            backlog.push_snapshot(&snapshot, &snapshot, None);
            backlog.gap.iter_mut().for_each(|gap| gap.is_resync = true);
        }
        true
    }

    pub fn has_synced(&self) -> bool {
        self.registry.lock().has_synced
    }

    /// Waits for the first snapshot. False if the writer goes first.
    pub async fn synced(&self) -> bool {
        loop {
            // Made before the check, so that a milestone in between is not lost.
            let milestone = self.milestone.notified();
            {
                let registry = self.registry.lock();
                if registry.has_synced || registry.is_closed {
                    return registry.has_synced;
                }
            }
            milestone.await;
        }
    }

    pub fn stats(&self) -> HubStats {
        let registry = self.registry.lock();
        let Registry { dropped, catch_ups, .. } = *registry;
        let mut stats = HubStats { listeners: registry.queues.len(), dropped, catch_ups, ..HubStats::default() };
        for queue in registry.queues.values() {
            let backlog = queue.backlog.lock();
            stats.queued += backlog.len();
            stats.lagging += usize::from(backlog.is_lagging());
        }
        stats
    }
}

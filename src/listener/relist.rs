//! Works out, a little at a time, what a snapshot changes for each listener with a filter.

use super::{
    hub::{Hub, Queue, Registry},
    members,
};
use crate::{
    object::Interned,
    store::{CHUNK, Chunk, Slots},
    sync::MutexGuard,
};
use std::{collections::BTreeMap, sync::Arc};

/// The chunks of a listener's members that change, by index.
type Changes = Vec<(usize, Option<Arc<Chunk>>)>;

#[derive(Default)]
pub(super) struct Relist {
    /// By the listener's id.
    changes: BTreeMap<u64, Changes>,
    /// How far it has come: the listeners with lower ids are done, and so are the lower chunks of this one.
    next: (u64, usize),
}

impl Relist {
    /// Locks the registry once every listener in it has been dealt with, or gives `None` if the budget runs out first.
    pub fn judge_and_lock<'a>(
        &mut self,
        hub: &'a Hub,
        staged: &Slots,
        budget: &mut usize,
    ) -> Option<MutexGuard<'a, Registry>> {
        let live = hub.cache.snapshot();
        loop {
            let registry = hub.registry.lock();
            let mut queues = registry.filtered.range(self.next.0..).map(|(_, queue)| queue);
            let Some(queue) = queues.find(|queue| queue.filter.predicate.is_some()).cloned() else {
                return Some(registry);
            };
            drop(registry);
            if queue.id != self.next.0 {
                self.next = (queue.id, 0);
            }
            while let Some(index) = live.next_unshared(staged, self.next.1) {
                *budget = budget.checked_sub(1)?;
                self.judge_chunk(&queue, index, hub, (&live, staged), budget);
                self.next.1 = index + 1;
            }
            self.next = (queue.id + 1, 0);
        }
    }

    fn judge_chunk(
        &mut self,
        queue: &Queue,
        index: usize,
        hub: &Hub,
        (live, staged): (&Slots, &Slots),
        budget: &mut usize,
    ) {
        if queue.judge_chunk(index, &hub.cache) {
            *budget = budget.saturating_sub(CHUNK);
        }
        let old = queue.backlog.lock().members.as_ref().and_then(|members| members.slots.chunk(index).cloned());
        let is_member = |at: usize, interned: &Interned| {
            if live.holds(index * CHUNK + at, interned) {
                return old.as_ref().is_some_and(|old| old[at].is_some());
            }
            *budget = budget.saturating_sub(1);
            queue.filter.contains(interned, &hub.cache)
        };
        let new = staged.chunk(index).and_then(|chunk| members::select(chunk, is_member));
        let version =
            |chunk: &Option<Arc<Chunk>>, at: usize| Some(Interned::as_ptr(&chunk.as_ref()?[at].as_ref()?.interned));
        if (0..CHUNK).any(|at| version(&old, at) != version(&new, at)) {
            self.changes.entry(queue.id).or_default().push((index, new));
        }
    }

    /// `None` if the listener's view is the whole store.
    pub fn take_changes(&mut self, queue: &Queue) -> Option<Changes> {
        queue.filter.predicate.as_ref().map(|_| self.changes.remove(&queue.id).unwrap_or_default())
    }
}

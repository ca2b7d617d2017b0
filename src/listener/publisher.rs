//! Changes the store and tells its listeners, as one step.

use super::{
    backlog::Queued,
    change::Change,
    hub::{Hub, Queue, Registry},
};
use crate::{
    object::Raw,
    store::{Cache, Entry, Slots, Writer},
    sync::{Mutex, MutexGuard},
};
use std::{sync::Arc, task::Waker};
use tokio::sync::Notify;

/// The only writer of a store. Dropping it ends the listeners, once they have drained.
pub(crate) struct Publisher {
    hub: Arc<Hub>,
    writer: Writer,
    /// The least headroom of any listener after the last change.
    headroom: usize,
}

/// What each filtered listener sees of a change, in the order of their ids.
type Verdicts = Vec<(u64, Option<Change>)>;

impl Publisher {
    pub fn new(cache: Arc<Cache>) -> Self {
        let hub = Hub { cache: cache.clone(), registry: Mutex::default(), milestone: Notify::new() };
        Self { hub: Arc::new(hub), writer: Writer::new(cache), headroom: usize::MAX }
    }

    pub fn hub(&self) -> &Arc<Hub> {
        &self.hub
    }

    /// For reads, for staging, and for the version. Visible changes go through the methods here.
    pub fn writer(&mut self) -> &mut Writer {
        &mut self.writer
    }

    /// Whether listeners should get a turn before a change to an object of this size, lest a queue overflow.
    pub fn is_crowded(&self, json_len: usize) -> bool {
        // A change also weighs what the version before it does.
        self.headroom <= json_len.saturating_add(json_len.max(self.writer.largest()))
    }

    /// Adds or updates an object. A version that equals the cached one changes nothing.
    pub fn put(&mut self, new: Raw) {
        let (slot, old) = self.writer.find(new.key_bytes()).unzip();
        let change = match old.as_ref().map(|old| old.raw.clone()) {
            None => Change::Added(new.clone()),
            Some(old) if old.is_equal(&new) => return self.writer.set_version(new.version()),
            Some(old) if old.has_uid_of(&new) => Change::Updated { old, new: new.clone() },
            Some(old) => Change::Replaced { old, new: new.clone() },
        };
        let entry = self.writer.entry(new, old.as_ref());
        loop {
            let filing = self.writer.prepare(&entry.raw);
            let (registry, verdicts) = judge_and_lock(&self.hub, &change);
            if let Ok(slot) = self.writer.put(slot, entry.clone(), filing) {
                let step = Step { slot, old: old.as_ref(), new: Some(&entry), change };
                self.headroom = step.fan_out(&self.hub.cache, registry, verdicts);
                return;
            }
        }
    }

    /// Removes an object. `last` is its final state, if that is known.
    pub fn remove(&mut self, key: &str, last: Option<Raw>, version: &str) {
        let Some((slot, old)) = self.writer.find(key.as_bytes()) else { return self.writer.set_version(version) };
        let change = Change::Deleted { last: last.filter(|last| last.has_uid_of(&old.raw)), old: old.raw.clone() };
        let (registry, verdicts) = judge_and_lock(&self.hub, &change);
        self.writer.remove(slot, version);
        self.headroom = Step { slot, old: Some(&old), new: None, change }.fan_out(&self.hub.cache, registry, verdicts);
    }

    /// Replaces the contents of the store with what has been staged.
    pub fn commit(&mut self, version: &str) {
        let (mut registry, old) = loop {
            self.writer.index_staged();
            let registry = self.hub.registry.lock();
            if let Ok(old) = self.writer.commit(version) {
                break (registry, old);
            }
        };
        let initial = (!std::mem::replace(&mut registry.has_synced, true)).then(|| self.hub.cache.births());
        let new = self.hub.cache.snapshot();
        let push = |queue: &Arc<Queue>| {
            let mut backlog = queue.backlog.lock();
            backlog.push_snapshot(&old.slots, &new, initial);
            backlog.waker.take()
        };
        let wakers: Vec<_> = registry.queues.values().filter_map(push).collect();
        drop(registry);
        wakers.into_iter().for_each(Waker::wake);
        self.hub.milestone.notify_waiters();
        self.writer.retire(old);
    }
}

impl Drop for Publisher {
    fn drop(&mut self) {
        let mut registry = self.hub.registry.lock();
        registry.is_closed = true;
        let close = |queue: &Arc<Queue>| {
            let mut backlog = queue.backlog.lock();
            backlog.is_closed = true;
            backlog.waker.take()
        };
        let wakers: Vec<_> = registry.queues.values().filter_map(close).collect();
        drop(registry);
        wakers.into_iter().for_each(Waker::wake);
        self.hub.milestone.notify_waiters();
    }
}

/// Filters are user code, so they run before the registry is locked for the change.
fn judge_and_lock<'a>(hub: &'a Hub, change: &Change) -> (MutexGuard<'a, Registry>, Verdicts) {
    let registry = hub.registry.lock();
    if registry.filtered == 0 {
        return (registry, Vec::new());
    }
    let filtered: Vec<_> = registry.queues.values().filter(|queue| queue.view.is_filtered()).cloned().collect();
    drop(registry);
    let verdicts = filtered.into_iter().map(|queue| (queue.id, queue.view.see(change.clone(), &hub.cache))).collect();
    (hub.registry.lock(), verdicts)
}

/// A change that has just been made to one slot.
struct Step<'a> {
    slot: usize,
    old: Option<&'a Entry>,
    new: Option<&'a Entry>,
    change: Change,
}

impl Step<'_> {
    /// Returns the least headroom that any listener is left with.
    fn fan_out(self, cache: &Cache, mut registry: MutexGuard<'_, Registry>, verdicts: Verdicts) -> usize {
        let (mut headroom, mut dropped, mut wakers) = (usize::MAX, 0, Vec::new());
        let mut verdicts = verdicts.into_iter().peekable();
        let mut before: Option<Slots> = None;
        for queue in registry.queues.values() {
            while verdicts.next_if(|(id, _)| *id < queue.id).is_some() {}
            let mut backlog = queue.backlog.lock();
            let queued = match verdicts.next_if(|(id, _)| *id == queue.id) {
                Some((_, seen)) => seen.map(|change| Queued { change, is_filtered: true }),
                None => Some(Queued { change: self.change.clone(), is_filtered: !queue.view.is_filtered() }),
            };
            if let Some(queued) = queued {
                dropped += backlog.push(queued, || before.get_or_insert_with(|| self.store_before(cache)).clone());
                wakers.extend(backlog.waker.take());
            } else {
                backlog.skip(self.slot, self.old, self.new);
            }
            headroom = headroom.min(backlog.headroom());
        }
        registry.dropped += dropped;
        drop(registry);
        wakers.into_iter().for_each(Waker::wake);
        headroom
    }

    fn store_before(&self, cache: &Cache) -> Slots {
        let mut slots = cache.snapshot();
        slots.set(self.slot, self.old.cloned());
        slots
    }
}

//! Changes the store and tells its listeners, as one step.

use super::{
    change::{Change, Verdict},
    hub::{Hub, Queue, Registry},
    patrol::Schedule,
    relist::Relist,
};
use crate::{
    object::Interned,
    store::{CALLS_PER_TURN, CHUNK, Cache, Entry, Slots, Writer},
    sync::{Mutex, MutexGuard},
};
use std::{ops::Bound, sync::Arc, task::Waker};
use tokio::sync::Notify;

/// The only writer of a store. Dropping it ends the listeners, once they have drained.
pub(crate) struct Publisher {
    hub: Arc<Hub>,
    writer: Writer,
    /// The least headroom of any listener after the last change.
    headroom: usize,
    /// The listeners have been given a turn since then.
    has_given_turn: bool,
    relist: Relist,
}

/// What each filtered listener makes of a change, in the order of their ids.
type Verdicts = Vec<(u64, Verdict)>;

impl Publisher {
    pub fn new(cache: Arc<Cache>) -> Self {
        let (registry, milestone) = (Mutex::default(), Notify::new());
        let hub = Arc::new(Hub {
            cache: cache.clone(),
            registry,
            milestone,
            is_awaited: false.into(),
            schedule: Schedule::new(),
            #[cfg(feature = "runtime")]
            is_staging: false.into(),
        });
        Self { hub, writer: Writer::new(cache), headroom: usize::MAX, has_given_turn: false, relist: Relist::default() }
    }

    pub fn hub(&self) -> &Arc<Hub> {
        &self.hub
    }

    /// For reads, for staging, and for the version. Visible changes go through the methods here.
    pub fn writer(&mut self) -> &mut Writer {
        &mut self.writer
    }

    /// Whether listeners should get a turn before a change to an object of this size, lest a queue overflow.
    /// It is true at most once between two changes.
    pub fn should_give_turn(&mut self, json_len: usize) -> bool {
        // A change also weighs what the version before it does.
        let is_crowded = self.headroom <= json_len.saturating_add(json_len.max(self.writer.largest()));
        is_crowded && !std::mem::replace(&mut self.has_given_turn, true)
    }

    /// Adds or updates an object. A version that equals the cached one changes nothing.
    pub fn put(&mut self, new: Interned) {
        let (slot, old) = self.writer.find(new.key_bytes()).unzip();
        let change = match old.as_ref().map(|old| old.interned.clone()) {
            None => Change::Added(new.clone()),
            Some(old) if old.is_equal(&new) => return self.writer.set_version(new.version()),
            Some(old) if old.has_uid_of(&new) => Change::Updated { old, new: new.clone() },
            Some(old) => Change::Replaced { old, new: new.clone() },
        };
        let (slot, entry) = (slot.unwrap_or_else(|| self.writer.free_slot()), self.writer.entry(new, old.as_ref()));
        let written = Written { slot, old: old.as_ref(), new: Some(&entry), change };
        loop {
            let filing = self.writer.prepare(&entry.interned);
            let (registry, verdicts) = written.judge_and_lock(&self.hub);
            if self.writer.put(slot, entry.clone(), filing).is_ok() {
                let has_given_turn = std::mem::take(&mut self.has_given_turn);
                self.headroom = written.fan_out(&self.hub.cache, registry, verdicts, has_given_turn);
                return;
            }
        }
    }

    /// Removes an object. `last` is its final state, if that is known.
    pub fn remove(&mut self, key: &str, last: Option<Interned>, version: &str) {
        let Some((slot, old)) = self.writer.find(key.as_bytes()) else { return self.writer.set_version(version) };
        let change =
            Change::Deleted { last: last.filter(|last| last.has_uid_of(&old.interned)), old: old.interned.clone() };
        let written = Written { slot, old: Some(&old), new: None, change };
        let (registry, verdicts) = written.judge_and_lock(&self.hub);
        self.writer.remove(slot, version);
        self.headroom = written.fan_out(&self.hub.cache, registry, verdicts, std::mem::take(&mut self.has_given_turn));
    }

    /// Replaces the contents of the store with what has been staged, in one go.
    #[cfg(any(feature = "runtime", test))]
    pub fn commit(&mut self, version: &str) {
        while !self.step_commit(version, || {}) {}
    }

    /// Works towards replacing the contents of the store with what has been staged, and returns whether it has. Until
    /// then nothing else may be written. `on_commit` runs once the new contents can be read, before anyone is told.
    pub fn step_commit(&mut self, version: &str, on_commit: impl FnOnce()) -> bool {
        let mut budget = CALLS_PER_TURN;
        let Some(new) = self.writer.finish_staging(&mut budget) else { return false };
        let Some(mut registry) = self.relist.judge_and_lock(&self.hub, &new, &mut budget) else { return false };
        let Ok(old) = self.writer.commit(version) else { return false };
        on_commit();
        let initial = (!std::mem::replace(&mut registry.has_synced, true)).then(|| self.hub.cache.births());
        let (mut relist, is_store_changed) = (std::mem::take(&mut self.relist), old.next_unshared(&new, 0).is_some());
        let (mut dropped, mut wakers) = (0, Vec::new());
        for queue in registry.queues.values() {
            let to_members = relist.take_changes(queue);
            let is_view_changed = to_members.as_ref().map_or(is_store_changed, |chunks| !chunks.is_empty());
            if is_view_changed || initial.is_some() {
                let mut backlog = queue.backlog.lock();
                dropped += backlog.push_snapshot((&old, &new), to_members.unwrap_or_default(), initial);
                wakers.extend(backlog.waker.take());
            }
        }
        registry.dropped += dropped;
        drop(registry);
        wakers.into_iter().for_each(Waker::wake);
        self.hub.milestone.notify_waiters();
        true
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

/// A change to one slot.
struct Written<'a> {
    slot: usize,
    old: Option<&'a Entry>,
    new: Option<&'a Entry>,
    change: Change,
}

impl Written<'_> {
    /// Filters are user code, so they run before the registry is locked for the change. Whoever joins meanwhile is
    /// judged in a further round.
    fn judge_and_lock<'a>(&self, hub: &'a Hub) -> (MutexGuard<'a, Registry>, Verdicts) {
        let mut verdicts = Verdicts::new();
        loop {
            let registry = hub.registry.lock();
            let after = verdicts.last().map_or(Bound::Unbounded, |&(id, _)| Bound::Excluded(id));
            let unjudged: Vec<_> =
                registry.filtered.range((after, Bound::Unbounded)).map(|(_, queue)| queue.clone()).collect();
            if unjudged.is_empty() {
                return (registry, verdicts);
            }
            drop(registry);
            for queue in unjudged {
                queue.judge_chunk(self.slot / CHUNK, &hub.cache);
                verdicts.push((queue.id, queue.filter.judge(&self.change, &hub.cache)));
            }
        }
    }

    /// Tells the listeners, once the store has changed. Returns the least headroom that any is left with.
    fn fan_out(
        &self,
        cache: &Cache,
        mut registry: MutexGuard<'_, Registry>,
        verdicts: Verdicts,
        has_given_turn: bool,
    ) -> usize {
        let (mut headroom, mut dropped, mut wakers) = (usize::MAX, 0, Vec::new());
        let mut verdicts = verdicts.into_iter().peekable();
        let mut before: Option<Slots> = None;
        for queue in registry.queues.values() {
            while verdicts.next_if(|(id, _)| *id < queue.id).is_some() {}
            let verdict = verdicts
                .next_if(|(id, _)| *id == queue.id)
                .map_or(Verdict::unfiltered(&self.change), |(_, verdict)| verdict);
            let mut backlog = queue.backlog.lock();
            if has_given_turn {
                backlog.note_turn_given();
            }
            let was_member =
                backlog.members.as_ref().map_or(self.old, |members| members.slots.get(self.slot)).is_some();
            if let Some(change) = verdict.apply(&self.change, was_member) {
                let store_before = || before.get_or_insert_with(|| self.store_before(cache)).clone();
                dropped += backlog.push(change, self.slot, store_before);
                wakers.extend(backlog.waker.take());
            } else if let Some((old, new)) = self.old.zip(self.new).filter(|_| was_member) {
                backlog.skip(self.slot, old, new);
            }
            if let Some(members) = &mut backlog.members {
                members.slots.set(self.slot, self.new.filter(|_| verdict.is_member).cloned());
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

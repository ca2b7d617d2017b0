//! The one writer of a cache: single changes, and snapshots that become visible all at once.

use super::{
    cache::Cache,
    columns::Row,
    garbage::Garbage,
    second_pass::SecondPass,
    slots::{CHUNK, Entry, Slots},
    table::{Filing, Key, Table},
};
use crate::{
    error::catch,
    object::{Decoded, Interned},
};
use std::sync::{
    Arc,
    atomic::{
        AtomicUsize,
        Ordering::{Relaxed, Release},
    },
};

/// A decoded object is about this many allocations.
const DECODED_WEIGHT: usize = 32;

/// An index or a view was added since the writer last looked. Prepare again.
pub(crate) struct Unprepared;

pub(crate) struct Writer {
    cache: Arc<Cache>,
    births: u64,
    largest: usize,
    /// Where [`Self::similar`] last found its key. That object is nearly always the next to be written.
    likely_slot: AtomicUsize,
    staging: Option<Staging>,
    garbage: Garbage,
}

/// Keys stay in the slots that they have in the live table, so two generations can be compared slot by slot.
#[derive(Default)]
struct Staging {
    table: Table,
    /// No slot below this is free in both tables.
    next_slot: usize,
    latest: Option<Interned>,
    second_pass: SecondPass,
    /// How many chunks [`Writer::finish_staging`] has dealt with.
    finished_chunks: usize,
}

impl Writer {
    pub fn new(cache: Arc<Cache>) -> Self {
        Self {
            cache,
            births: 0,
            largest: 0,
            likely_slot: AtomicUsize::new(0),
            staging: None,
            garbage: Garbage::default(),
        }
    }

    pub fn cache(&self) -> &Cache {
        &self.cache
    }

    /// Where the next new key goes.
    pub fn free_slot(&self) -> usize {
        self.cache.state.read().table.lowest_free()
    }

    /// The object that a new version under this key is most like.
    pub fn similar(&self, key: &str) -> Option<Interned> {
        let table = &self.cache.state.read().table;
        let found = table.find(Key::new(key.as_bytes())).inspect(|&(slot, _)| self.likely_slot.store(slot, Relaxed));
        let previous = found.map(|(_, entry)| &entry.interned);
        let neighbour = || self.staging.as_ref().and_then(|staging| staging.latest.as_ref());
        previous.or_else(neighbour).or_else(|| Some(&table.slots.last()?.interned)).cloned()
    }

    /// The live entry with this key, and its slot. After [`Self::similar`] has found it, there is no second lookup.
    pub fn find(&self, key: &[u8]) -> Option<(usize, Entry)> {
        let (table, slot) = (&self.cache.state.read().table, self.likely_slot.load(Relaxed));
        let likely = table.slots.get(slot).filter(|entry| entry.interned.key_bytes() == key).map(|entry| (slot, entry));
        likely.or_else(|| table.find(Key::new(key))).map(|(slot, entry)| (slot, entry.clone()))
    }

    /// An update continues the history of the entry before it; a new key or UID starts one.
    pub fn entry(&mut self, interned: Interned, previous: Option<&Entry>) -> Entry {
        let born = previous.filter(|previous| previous.interned.has_uid_of(&interned)).map(|previous| previous.born);
        self.births += u64::from(born.is_none());
        self.largest = self.largest.max(interned.json_len());
        Entry { interned, born: born.unwrap_or(self.births) }
    }

    /// No object in the store has longer JSON.
    pub fn largest(&self) -> usize {
        self.largest
    }

    /// Runs the functions of the indexes and views, so no lock may be held.
    pub fn prepare(&self, interned: &Interned) -> Filing {
        let (mut indexes, has_views): (Vec<_>, _) = {
            let Table { indexes, views, .. } = &self.cache.state.read().table;
            (indexes.0.iter().map(|index| (index.definition.clone(), Vec::new())).collect(), !views.is_empty())
        };
        for (definition, values) in &mut indexes {
            *values = self.cache.index_values(definition, interned);
        }
        if !has_views {
            return Filing { indexes, views: Row::default() };
        }
        let live = self.find(interned.key_bytes());
        let earlier = live.as_ref().map(|(slot, entry)| (*slot, &entry.interned));
        Filing { indexes, views: Row::compute(interned, earlier, &self.cache) }
    }

    /// Puts an entry in the slot of its key, or in a free one.
    pub fn put(&mut self, slot: usize, entry: Entry, filing: Filing) -> Result<(), Unprepared> {
        let mut state = self.cache.state.write();
        if !state.table.indexes.are_all_in(&filing.indexes) || !state.table.views.are_all_in(&filing.views) {
            filing.views.discard(&mut self.garbage);
            return Err(Unprepared);
        }
        set_version(&mut state.version, entry.interned.version());
        state.table.put(slot, entry, filing, &mut self.garbage);
        state.births = self.births;
        discard(&mut self.garbage, state.decoded.invalidate(slot));
        discard(&mut self.garbage, state.decoded.expire_if_due());
        Ok(())
    }

    pub fn remove(&mut self, slot: usize, version: &str) {
        let mut state = self.cache.state.write();
        set_version(&mut state.version, version);
        state.table.remove(slot, &mut self.garbage);
        discard(&mut self.garbage, state.decoded.forget(slot));
        discard(&mut self.garbage, state.decoded.expire_if_due());
    }

    pub fn set_version(&mut self, version: &str) {
        set_version(&mut self.cache.state.write().version, version);
    }

    /// Forgets what has been staged.
    pub fn abandon_snapshot(&mut self) {
        if let Some(staging) = self.staging.take() {
            staging.table.discard(&mut self.garbage);
        }
    }

    /// Adds an object to the next snapshot. If it equals the cached one, that is kept instead.
    pub fn stage(&mut self, interned: Interned) {
        let live = self.find(interned.key_bytes());
        let entry = match &live {
            Some((_, live)) if Interned::ptr_eq(&live.interned, &interned) || live.interned.is_equal(&interned) => {
                live.clone()
            }
            _ => self.entry(interned, live.as_ref().map(|(_, live)| live)),
        };
        self.adopt_indexes_and_views();
        let filing = self.prepare(&entry.interned);
        let staging = self.staging.get_or_insert_default();
        let staged = staging.table.find(Key::new(entry.interned.key_bytes())).map(|(slot, _)| slot);
        let slot = staged
            .or(live.as_ref().map(|&(slot, _)| slot).filter(|&slot| staging.table.is_free(slot)))
            .unwrap_or_else(|| {
                let live = &self.cache.state.read().table;
                while !(live.is_free(staging.next_slot) && staging.table.is_free(staging.next_slot)) {
                    staging.next_slot += 1;
                }
                staging.next_slot
            });
        if live.is_none() {
            staging.second_pass.consider(slot, &entry.interned);
        }
        staging.latest = Some(entry.interned.clone());
        staging.table.put(slot, entry, filing, &mut self.garbage);
    }

    /// Stages the live object with this key, unless the snapshot has a version already or `is_same_object` denies it.
    #[cfg(feature = "runtime")]
    pub fn carry_over(&mut self, key: &str, is_same_object: impl FnOnce(&Interned) -> bool) {
        let key = key.as_bytes();
        let is_staged = self.staging.as_ref().is_some_and(|staging| staging.table.find(Key::new(key)).is_some());
        if let Some((_, live)) = self.find(key).filter(|(_, live)| !is_staged && is_same_object(&live.interned)) {
            self.stage(live.interned);
        }
    }

    pub fn unstage(&mut self, key: &str) {
        if let Some(staging) = &mut self.staging
            && let Some((slot, _)) = staging.table.find(Key::new(key.as_bytes()))
        {
            staging.table.remove(slot, &mut self.garbage);
        }
    }

    fn adopt_indexes_and_views(&mut self) {
        self.staging.get_or_insert_default().table.follow(&self.cache.state.read().table, &mut self.garbage);
    }

    /// Gets the staged objects ready for [`Self::commit`], and returns them once they are. Each chunk is brought into
    /// the indexes and views that came late, and if it is unchanged it is shared with the live table, which spares
    /// listeners a look inside. Work is taken from `budget`, one unit being a call of user code. No lock may be held.
    pub fn finish_staging(&mut self, budget: &mut usize) -> Option<Slots> {
        self.adopt_indexes_and_views();
        let Staging { table, finished_chunks, second_pass, .. } = self.staging.get_or_insert_default();
        second_pass.run(table, budget);
        for index in &mut table.indexes.0 {
            while let Some(chunk) = index.unfilled_from.filter(|_| *budget > 0) {
                for (slot, entry) in table.slots.iter_chunk(chunk) {
                    index.file(slot, self.cache.index_values(&index.definition, &entry.interned));
                }
                index.unfilled_from = Some(chunk + 1).filter(|&next| next < table.slots.chunks());
                *budget = budget.saturating_sub(CHUNK);
            }
        }
        let (live, mut copies) = (self.cache.snapshot(), Vec::new());
        while *finished_chunks < table.slots.chunks() && *budget > 0 {
            copies.extend(table.slots.share_if_equal(&live, *finished_chunks));
            *finished_chunks += 1;
            *budget -= 1;
        }
        self.garbage.add(copies, CHUNK);
        table.views.fill_staged(&table.slots, &self.cache, budget);
        (*finished_chunks >= table.slots.chunks() && table.is_filled()).then(|| table.slots.clone())
    }

    /// Makes the staged objects the contents of the cache, and returns what was there.
    pub fn commit(&mut self, version: &str) -> Result<Slots, Unprepared> {
        let mut state = self.cache.state.write();
        let is_ready = |Staging { table, .. }: &mut Staging| {
            table.follow(&state.table, &mut self.garbage);
            table.is_filled()
        };
        let staging = self.staging.take_if(is_ready).ok_or(Unprepared)?;
        self.cache.awaits_sync.store(false, Release);
        debug_assert!(staging.finished_chunks >= staging.table.slots.chunks());
        let new = staging.table.slots.clone();
        let old = std::mem::replace(&mut state.table, staging.table);
        version.clone_into(&mut state.version);
        state.births = self.births;
        discard(&mut self.garbage, state.decoded.invalidate_changed(&old.slots, &new));
        drop(state);
        staging.latest.inspect(|object| object.let_dictionary_rest());
        let slots = old.slots.clone();
        old.discard(&mut self.garbage);
        Ok(slots)
    }

    /// Frees about a millisecond's worth of what is obsolete, and returns whether more is left.
    pub fn free_some(&mut self) -> bool {
        let has_more = catch("a Drop implementation", || self.garbage.free_some());
        has_more.map_err(|error| self.cache.report(error)).unwrap_or(true)
    }
}

/// Dropping a decoded copy runs user code, so it waits until no lock is held.
fn discard(garbage: &mut Garbage, copies: impl IntoIterator<Item = Decoded, IntoIter: Send + Sync + 'static>) {
    garbage.add(copies, DECODED_WEIGHT);
}

fn set_version(current: &mut String, version: &str) {
    if !version.is_empty() {
        version.clone_into(current);
    }
}

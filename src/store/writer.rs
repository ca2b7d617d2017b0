//! The one writer of a cache: single changes, and snapshots that become visible all at once.

use super::{
    cache::Cache,
    index::{Definition, Filing, IndexTable},
    slots::{Chunk, Entry},
    table::{Key, Table},
};
use crate::object::{Decoded, Raw};
use std::sync::Arc;

/// An index was added since the writer last looked. Prepare again.
pub(crate) struct IndexAdded;

pub(crate) struct Writer {
    cache: Arc<Cache>,
    definitions: Vec<Arc<Definition>>,
    births: u64,
    largest: usize,
    staging: Option<Staging>,
    /// What snapshots have made obsolete. Freeing a large store at once would block the runtime.
    old_chunks: Vec<Arc<Chunk>>,
    old_decoded: Vec<Decoded>,
}

/// Keys stay in the slots that they have in the live table, so two generations can be compared slot by slot.
#[derive(Default)]
struct Staging {
    table: Table,
    /// No slot below this is free in both tables.
    next_slot: usize,
    latest: Option<Raw>,
}

impl Writer {
    pub fn new(cache: Arc<Cache>) -> Self {
        let (old_chunks, old_decoded) = Default::default();
        Self { cache, definitions: Vec::new(), births: 0, largest: 0, staging: None, old_chunks, old_decoded }
    }

    pub fn cache(&self) -> &Cache {
        &self.cache
    }

    pub fn find(&self, key: &[u8]) -> Option<(usize, Entry)> {
        self.cache.state.read().table.find(Key::new(key)).map(|(slot, entry)| (slot, entry.clone()))
    }

    /// The object that a new version under this key is most like.
    pub fn similar(&self, key: &str) -> Option<Raw> {
        let table = &self.cache.state.read().table;
        let previous = table.find(Key::new(key.as_bytes())).map(|(_, entry)| &entry.raw);
        let neighbour = || self.staging.as_ref().and_then(|staging| staging.latest.as_ref());
        previous.or_else(neighbour).or_else(|| Some(&table.slots.last()?.raw)).cloned()
    }

    /// An update continues the history of the entry before it; a new key or UID starts one.
    pub fn entry(&mut self, raw: Raw, previous: Option<&Entry>) -> Entry {
        let born = previous.filter(|previous| previous.raw.has_uid_of(&raw)).map(|previous| previous.born);
        self.births += u64::from(born.is_none());
        self.largest = self.largest.max(raw.json_len());
        Entry { raw, born: born.unwrap_or(self.births) }
    }

    /// No object in the store has longer JSON.
    pub fn largest(&self) -> usize {
        self.largest
    }

    /// Runs the index functions, so no lock may be held.
    pub fn prepare(&self, raw: &Raw) -> Filing {
        self.definitions.iter().map(|definition| self.cache.index_values(definition, raw)).collect()
    }

    /// Puts an entry in the slot of its key, or in a free one, and returns the slot.
    pub fn put(&mut self, slot: Option<usize>, entry: Entry, filing: Filing) -> Result<usize, IndexAdded> {
        let mut state = self.cache.state.write();
        if filing.len() != state.definitions.len() {
            self.definitions = state.definitions.clone();
            return Err(IndexAdded);
        }
        let slot = slot.unwrap_or_else(|| state.table.lowest_free());
        set_version(&mut state.version, entry.raw.version());
        state.table.put(slot, entry, filing);
        state.births = self.births;
        self.old_decoded.extend(state.decoded.invalidate(slot));
        self.old_decoded.extend(state.decoded.expire_if_due());
        Ok(slot)
    }

    pub fn remove(&mut self, slot: usize, version: &str) {
        let mut state = self.cache.state.write();
        set_version(&mut state.version, version);
        state.table.remove(slot);
        self.old_decoded.extend(state.decoded.forget(slot));
        self.old_decoded.extend(state.decoded.expire_if_due());
    }

    pub fn set_version(&mut self, version: &str) {
        set_version(&mut self.cache.state.write().version, version);
    }

    /// Forgets what has been staged.
    pub fn abandon_snapshot(&mut self) {
        if let Some(staging) = self.staging.take() {
            self.old_chunks.extend(staging.table.slots.into_chunks());
        }
    }

    /// Adds an object to the next snapshot. If it equals the cached one, that is kept instead.
    pub fn stage(&mut self, raw: Raw) {
        let live = self.find(raw.key_bytes());
        let entry = match &live {
            Some((_, live)) if Raw::ptr_eq(&live.raw, &raw) || live.raw.is_equal(&raw) => live.clone(),
            _ => self.entry(raw, live.as_ref().map(|(_, live)| live)),
        };
        self.index_staged();
        let filing = self.prepare(&entry.raw);
        let staging = self.staging.get_or_insert_default();
        let staged = staging.table.find(Key::new(entry.raw.key_bytes())).map(|(slot, _)| slot);
        let slot =
            staged.or(live.map(|(slot, _)| slot).filter(|&slot| staging.table.is_free(slot))).unwrap_or_else(|| {
                let live = &self.cache.state.read().table;
                while !(live.is_free(staging.next_slot) && staging.table.is_free(staging.next_slot)) {
                    staging.next_slot += 1;
                }
                staging.next_slot
            });
        staging.latest = Some(entry.raw.clone());
        staging.table.put(slot, entry, filing);
    }

    pub fn unstage(&mut self, key: &str) {
        if let Some(staging) = &mut self.staging
            && let Some((slot, _)) = staging.table.find(Key::new(key.as_bytes()))
        {
            staging.table.remove(slot);
        }
    }

    /// Brings the staged objects into any index that they are not in yet. No lock may be held.
    pub fn index_staged(&mut self) {
        {
            let state = self.cache.state.read();
            self.definitions.extend_from_slice(&state.definitions[self.definitions.len()..]);
        }
        let table = &mut self.staging.get_or_insert_default().table;
        for definition in &self.definitions[table.indexes.len()..] {
            let mut index = IndexTable::default();
            table
                .slots
                .iter()
                .for_each(|(slot, entry)| index.file(slot, self.cache.index_values(definition, &entry.raw)));
            table.indexes.push(index);
        }
    }

    /// Makes the staged objects the contents of the cache. Call [`Self::index_staged`] first. Returns the old table,
    /// for [`Self::retire`].
    pub fn commit(&mut self, version: &str) -> Result<Table, IndexAdded> {
        let state = &mut *self.cache.state.write();
        let is_indexed = |staging: &mut Staging| staging.table.indexes.len() == state.definitions.len();
        let staging = self.staging.take_if(is_indexed).ok_or(IndexAdded)?;
        let old = std::mem::replace(&mut state.table, staging.table);
        version.clone_into(&mut state.version);
        state.births = self.births;
        self.old_decoded.extend(state.decoded.invalidate_changed(&old.slots, &state.table.slots));
        Ok(old)
    }

    pub fn retire(&mut self, old: Table) {
        self.old_chunks.extend(old.slots.into_chunks());
    }

    /// Frees about a millisecond's worth of what is obsolete, and returns whether more is left.
    pub fn sweep_up(&mut self) -> bool {
        if self.old_chunks.capacity() + self.old_decoded.capacity() == 0 {
            return false;
        }
        self.old_chunks.truncate(self.old_chunks.len().saturating_sub(16));
        self.old_decoded.truncate(self.old_decoded.len().saturating_sub(64));
        let is_done = self.old_chunks.is_empty() && self.old_decoded.is_empty();
        if is_done {
            (self.old_chunks, self.old_decoded) = Default::default();
        }
        !is_done
    }
}

fn set_version(current: &mut String, version: &str) {
    if !version.is_empty() {
        version.clone_into(current);
    }
}

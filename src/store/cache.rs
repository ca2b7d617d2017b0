//! The state behind a store, shared by its one writer and any number of readers.

use super::{
    index::{Definition, Recipe},
    index_table::IndexTable,
    slots::{Chunk, Entry, Slots},
    table::{Key, Table},
    working_set::WorkingSet,
};
use crate::{
    error::{Error, ErrorKind},
    json::Pruning,
    object::{Interned, Interner},
    sync::RwLock,
    wire::Head,
};
use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};
use tokio::sync::Notify;

/// How many objects a new index takes in under one hold of the lock.
const FILL_BATCH: usize = 256;

pub(crate) struct Cache {
    pub(super) state: RwLock<State>,
    /// Tells the expiry timer that it has work, or a new period.
    pub(super) expiry_changed: Notify,
    report: Box<dyn Fn(Error) + Send + Sync>,
    /// What every object is known to lack.
    pub pruning: Pruning,
    /// Makes the objects.
    pub interner: Interner,
    /// What warnings and reports call the cache.
    pub subject: String,
    /// Roughly what the cache and its writer take when they are empty.
    pub upkeep_bytes: usize,
    /// Set for an informer until its first snapshot. A store that is fed by hand may never get one.
    pub awaits_sync: AtomicBool,
    /// The log has said that scans keep this cache decoded.
    #[cfg(feature = "runtime")]
    pub has_told_of_scans: AtomicBool,
}

#[derive(Default)]
pub(super) struct State {
    pub table: Table,
    pub version: String,
    pub births: u64,
    pub decoded: WorkingSet,
}

impl State {
    pub fn index(&self, name: &str) -> Result<&IndexTable, Error> {
        self.table
            .indexes
            .filled()
            .find(|index| index.definition.is_named(name))
            .ok_or_else(|| Error::new(ErrorKind::InvalidInput, format!("the store has no index named {name:?}")))
    }

    pub fn objects(&self, slots: impl IntoIterator<Item = usize>) -> Vec<Interned> {
        slots.into_iter().filter_map(|slot| Some(self.table.slots.get(slot)?.interned.clone())).collect()
    }
}

impl Cache {
    /// `report` gets the panics of user code. It is called with no lock held.
    pub fn new(subject: String, report: impl Fn(Error) + Send + Sync + 'static) -> Self {
        let (state, expiry_changed, pruning, interner, awaits_sync) = Default::default();
        Self {
            state,
            expiry_changed,
            report: Box::new(report),
            pruning,
            interner,
            subject,
            upkeep_bytes: 2000,
            awaits_sync,
            #[cfg(feature = "runtime")]
            has_told_of_scans: AtomicBool::new(false),
        }
    }

    /// Call it before a read that can fail, so that an empty answer is never given for one that is not known.
    #[inline]
    pub fn check_synced(&self) -> Result<(), Error> {
        if self.awaits_sync.load(Ordering::Acquire) {
            return Err(Error::new(ErrorKind::NotCurrent, format!("not known, since {} has not synced", self.subject)));
        }
        Ok(())
    }

    pub fn report(&self, error: Error) {
        (self.report)(error);
    }

    pub fn get(&self, key: Key<'_>) -> Option<Interned> {
        self.state.read().table.find(key).map(|(_, entry)| entry.interned.clone())
    }

    /// The cached version of the object with this head, whatever its key is.
    pub fn get_by_identity(&self, head: &Head) -> Option<Interned> {
        self.state.read().table.find_by_identity(head).map(|entry| entry.interned.clone())
    }

    pub fn find(&self, key: &[u8]) -> Option<(usize, Entry)> {
        self.state.read().table.find(Key::new(key)).map(|(slot, entry)| (slot, entry.clone()))
    }

    /// Whether the slot still holds some version of the object that was born then.
    pub fn has_born(&self, slot: usize, born: u64) -> bool {
        self.state.read().table.slots.get(slot).is_some_and(|entry| entry.born == born)
    }

    pub fn chunk(&self, index: usize) -> Option<Arc<Chunk>> {
        self.state.read().table.slots.chunk(index).cloned()
    }

    pub fn len(&self) -> usize {
        self.state.read().table.len()
    }

    /// The number of objects, and the length of their JSON.
    pub fn size(&self) -> (usize, usize) {
        let state = self.state.read();
        (state.table.len(), state.table.json_bytes)
    }

    /// The resourceVersion that the contents reflect, or nothing before the first snapshot.
    pub fn version(&self) -> String {
        self.state.read().version.clone()
    }

    /// No entry has a greater `born`.
    pub fn births(&self) -> u64 {
        self.state.read().births
    }

    pub fn snapshot(&self) -> Slots {
        self.state.read().table.slots.clone()
    }

    /// A snapshot, and the resourceVersion that it reflects.
    pub fn versioned_snapshot(&self) -> (Slots, String) {
        let state = self.state.read();
        (state.table.slots.clone(), state.version.clone())
    }

    /// Calls user code, so no lock may be held.
    pub(super) fn index_values(&self, definition: &Arc<Definition>, interned: &Interned) -> Vec<String> {
        // A typed index decodes, which a relist should not do for an object that has not changed.
        let filed = (definition.recipe == Recipe::Typed).then(|| self.filed_values(definition, interned)).flatten();
        filed.unwrap_or_else(|| definition.values(interned).map_err(|error| self.report(error)).unwrap_or_default())
    }

    /// What the live table has this very version filed under.
    fn filed_values(&self, definition: &Arc<Definition>, interned: &Interned) -> Option<Vec<String>> {
        let table = &self.state.read().table;
        let index = table.indexes.filled().find(|index| index.is_of(definition))?;
        let (slot, _) = table.find(Key::new(interned.key_bytes()))?;
        table.slots.holds(slot, interned).then(|| index.values_of(slot).map(String::from).collect())
    }

    /// What the index with this name is made from, even if it is still being filled.
    pub fn recipe_of(&self, name: &str) -> Option<Recipe> {
        let state = self.state.read();
        let index = state.table.indexes.0.iter().find(|index| index.definition.is_named(name))?;
        Some(index.definition.recipe.clone())
    }

    /// The writer maintains the index from the start, while this call fills in the objects that were there before.
    pub fn add_index(&self, definition: Arc<Definition>) -> Result<(), Error> {
        definition.check_against(&self.pruning)?;
        let snapshot = {
            let table = &mut self.state.write().table;
            if table.indexes.0.iter().any(|other| other.definition.is_named(&definition.name)) {
                let message = format!("the store already has an index named {:?}", definition.name);
                return Err(Error::new(ErrorKind::InvalidInput, message));
            }
            table.indexes.0.push(IndexTable::new(definition.clone()));
            table.slots.clone()
        };
        let mut entries = snapshot.iter().peekable();
        while entries.peek().is_some() {
            let batch = entries.by_ref().take(FILL_BATCH);
            let batch: Vec<_> =
                batch.map(|(slot, entry)| (slot, entry, self.index_values(&definition, &entry.interned))).collect();
            let Table { indexes, slots, .. } = &mut self.state.write().table;
            let index = indexes.get_mut(&definition).expect("only the caller can remove the index");
            for (slot, entry, values) in batch {
                if slots.holds(slot, &entry.interned) {
                    index.file(slot, values);
                }
            }
        }
        definition.is_filled.store(true, Ordering::Release);
        Ok(())
    }

    #[cfg(feature = "runtime")]
    pub fn remove_index(&self, definition: &Arc<Definition>) {
        let removed = self.state.write().table.indexes.0.extract_if(.., |index| index.is_of(definition)).next();
        // Freeing it takes a while, so the lock must be gone by now.
        drop(removed);
    }
}

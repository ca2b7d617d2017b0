//! The tables that answer a store's indexes.

use super::{
    garbage::Garbage,
    index::Definition,
    slots::{ARC_COUNTS, CHUNK},
};
use crate::numbers::trim;
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, atomic::Ordering},
};

/// The values of one object, in the indexes that there were when they were computed.
pub(super) type IndexValues = Vec<(Arc<Definition>, Vec<String>)>;

/// The indexes of one generation of a store.
#[derive(Default)]
pub(super) struct Indexes(pub Vec<IndexTable>);

impl Indexes {
    pub fn get(&self, definition: &Arc<Definition>) -> Option<&IndexTable> {
        self.0.iter().find(|index| index.is_of(definition))
    }

    pub fn get_mut(&mut self, definition: &Arc<Definition>) -> Option<&mut IndexTable> {
        self.0.iter_mut().find(|index| index.is_of(definition))
    }

    /// Those that queries may use.
    pub fn filled(&self) -> impl Iterator<Item = &IndexTable> {
        self.0.iter().filter(|index| index.definition.is_filled.load(Ordering::Acquire))
    }

    /// False if an index has been added since the values were computed.
    pub fn are_all_in(&self, values: &IndexValues) -> bool {
        self.0.iter().all(|index| values.iter().any(|(definition, _)| index.is_of(definition)))
    }

    pub fn file(&mut self, slot: usize, values: IndexValues) {
        for (definition, values) in values {
            if let Some(index) = self.get_mut(&definition) {
                index.file(slot, values);
            }
        }
    }

    /// Gives a staged table the same indexes as the live one.
    pub fn follow(&mut self, live: &Self, has_objects: bool, garbage: &mut Garbage) {
        let dropped = self.0.extract_if(.., |index| live.get(&index.definition).is_none());
        dropped.for_each(|index| index.discard(garbage));
        for IndexTable { definition, .. } in &live.0 {
            if self.get(definition).is_none() {
                let unfilled_from = has_objects.then_some(0);
                self.0.push(IndexTable { unfilled_from, ..IndexTable::new(definition.clone()) });
            }
        }
    }

    pub fn has_unfilled_chunks(&self) -> bool {
        self.0.iter().any(|index| index.unfilled_from.is_some())
    }
}

pub(super) struct IndexTable {
    pub definition: Arc<Definition>,
    /// In a staged table that got the index late: objects from this chunk on may not be filed yet.
    pub unfilled_from: Option<usize>,
    /// A tree, since growing a hash table of many values would stop the watch for tens of milliseconds.
    slots: BTreeMap<Arc<str>, BTreeSet<u32>>,
    /// What each slot is filed under, so that removal needs no second call of the function. It is in chunks, so
    /// that one object in a high slot does not keep room for all below it.
    values: Vec<Option<Box<[Filed; CHUNK]>>>,
    /// The memory of the sets of slots, of the texts of the values, and of the lists in `values`.
    filed_bytes: usize,
}

/// A `BTreeMap` keeps up to 11 entries in a node, and most nodes have about 7.
const ENTRIES_PER_NODE: usize = 7;
const SET_NODE_BYTES: usize = 56;
const MAP_NODE_BYTES: usize = 16 + 11 * size_of::<(Arc<str>, BTreeSet<u32>)>();

/// The memory of one value of an index, under which so many slots are filed.
fn value_bytes(value: &str, slots: usize) -> usize {
    let nodes = if slots <= 11 { slots.min(1) } else { slots.div_ceil(ENTRIES_PER_NODE - 2) };
    nodes * SET_NODE_BYTES + nodes.min(1) * (ARC_COUNTS + value.len())
}

/// Most objects have one value, which then needs no allocation.
#[derive(Default)]
enum Filed {
    #[default]
    None,
    One(Arc<str>),
    Many(Box<[Arc<str>]>),
}

impl Filed {
    fn as_slice(&self) -> &[Arc<str>] {
        match self {
            Self::None => &[],
            Self::One(value) => std::slice::from_ref(value),
            Self::Many(values) => values,
        }
    }

    fn list_bytes(&self) -> usize {
        if let Self::Many(values) = self { size_of_val(&**values) } else { 0 }
    }
}

impl IndexTable {
    pub fn new(definition: Arc<Definition>) -> Self {
        Self { definition, unfilled_from: None, slots: BTreeMap::new(), values: Vec::new(), filed_bytes: 0 }
    }

    /// An estimate, since a tree does not tell its size.
    pub fn bytes(&self) -> usize {
        let chunks = self.values.iter().flatten().count() * size_of::<[Filed; CHUNK]>();
        self.filed_bytes + chunks + self.slots.len().div_ceil(ENTRIES_PER_NODE) * MAP_NODE_BYTES
    }

    pub fn distinct_values(&self) -> usize {
        self.slots.len()
    }

    pub fn is_of(&self, definition: &Arc<Definition>) -> bool {
        Arc::ptr_eq(&self.definition, definition)
    }

    pub fn count(&self, value: &str) -> usize {
        self.slots.get(value).map_or(0, BTreeSet::len)
    }

    pub fn values_of(&self, slot: usize) -> impl Iterator<Item = &str> {
        let chunk = self.values.get(slot / CHUNK).and_then(Option::as_deref);
        chunk.into_iter().flat_map(move |chunk| chunk[slot % CHUNK].as_slice()).map(|value| &**value)
    }

    pub fn slots(&self, value: &str) -> impl Iterator<Item = usize> {
        self.slots.get(value).into_iter().flatten().map(|&slot| slot as usize)
    }

    pub fn values(&self) -> impl Iterator<Item = &str> {
        self.slots.keys().map(|value| &**value)
    }

    /// Files a slot under exactly these values, which are sorted and distinct.
    pub fn file(&mut self, slot: usize, values: Vec<String>) {
        if self.values_of(slot).eq(values.iter().map(String::as_str)) {
            return;
        }
        let chunk = self.values.get(slot / CHUNK).and_then(Option::as_deref);
        for value in chunk.map_or(&[][..], |chunk| chunk[slot % CHUNK].as_slice()) {
            let Some(slots) = self.slots.get_mut(value) else { continue };
            self.filed_bytes -= value_bytes(value, slots.len());
            slots.remove(&(slot as u32));
            self.filed_bytes += value_bytes(value, slots.len());
            if slots.is_empty() {
                self.slots.remove(value);
            }
        }
        let mut shared: Vec<_> = values.into_iter().map(|value| self.insert(slot, value)).collect();
        if self.values.len() <= slot / CHUNK {
            self.values.resize_with(slot / CHUNK + 1, || None);
        }
        let chunk = self.values[slot / CHUNK].get_or_insert_with(|| Box::new([const { Filed::None }; CHUNK]));
        self.filed_bytes -= chunk[slot % CHUNK].list_bytes();
        chunk[slot % CHUNK] = match shared.len() {
            0 => Filed::None,
            1 => Filed::One(shared.swap_remove(0)),
            _ => Filed::Many(shared.into()),
        };
        self.filed_bytes += chunk[slot % CHUNK].list_bytes();
        if chunk.iter().all(|filed| matches!(filed, Filed::None)) {
            self.values[slot / CHUNK] = None;
            trim(&mut self.values, Option::is_none);
        }
    }

    pub fn discard(self, garbage: &mut Garbage) {
        garbage.add(self.values, CHUNK);
        garbage.add(self.slots.into_values().flatten(), 1);
    }

    fn insert(&mut self, slot: usize, value: String) -> Arc<str> {
        let value = self.slots.get_key_value(&*value).map_or_else(|| Arc::from(&*value), |(known, _)| known.clone());
        let slots = self.slots.entry(value.clone()).or_default();
        self.filed_bytes -= value_bytes(&value, slots.len());
        slots.insert(slot as u32);
        self.filed_bytes += value_bytes(&value, slots.len());
        value
    }
}

//! One generation of a store: its objects, their keys and their indexes.

use super::{
    index::{Filing, IndexTable},
    slots::{CHUNK, Entry, Slots, trim},
};
use hashbrown::HashTable;
use std::{
    collections::BTreeSet,
    hash::{BuildHasher, Hasher},
};

/// A key, in two parts so that a namespace and a name can be looked up without joining them.
#[derive(Clone, Copy)]
pub(crate) struct Key<'a> {
    /// What precedes the first slash, if there is one.
    scope: Option<&'a [u8]>,
    rest: &'a [u8],
}

impl<'a> Key<'a> {
    #[inline]
    pub fn new(key: &'a [u8]) -> Self {
        match memchr::memchr(b'/', key) {
            Some(slash) => Self { scope: Some(&key[..slash]), rest: &key[slash + 1..] },
            None => Self { scope: None, rest: key },
        }
    }

    #[inline]
    pub fn of(namespace: Option<&'a str>, name: &'a str) -> Self {
        match namespace.filter(|namespace| !namespace.is_empty()) {
            Some(namespace) => Self { scope: Some(namespace.as_bytes()), rest: name.as_bytes() },
            None => Self::new(name.as_bytes()),
        }
    }

    #[inline]
    fn matches(self, key: &[u8]) -> bool {
        let rest = self.scope.map_or(Some(key), |scope| key.strip_prefix(scope)?.strip_prefix(b"/"));
        rest == Some(self.rest)
    }
}

/// The hash is kept so that growing the table does not visit every object.
#[derive(Clone, Copy)]
struct KeyedSlot {
    hash: u32,
    slot: u32,
}

/// hashbrown reads both ends of a hash.
fn widen(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

#[derive(Default)]
pub(crate) struct Table {
    pub slots: Slots,
    keys: HashTable<KeyedSlot>,
    hasher: ahash::RandomState,
    /// For each chunk, a bit for each slot in use; and the chunks that are not full.
    occupied: Vec<u64>,
    with_room: BTreeSet<usize>,
    pub(super) indexes: Vec<IndexTable>,
    pub json_bytes: usize,
}

impl Table {
    pub fn len(&self) -> usize {
        self.keys.len()
    }

    #[inline]
    fn hash(&self, key: Key<'_>) -> u32 {
        let mut hasher = self.hasher.build_hasher();
        if let Some(scope) = key.scope {
            hasher.write(scope);
        }
        hasher.write(key.rest);
        hasher.finish() as u32
    }

    #[inline]
    pub fn find(&self, key: Key<'_>) -> Option<(usize, &Entry)> {
        let hash = self.hash(key);
        self.keys.iter_hash(widen(hash)).filter(|keyed| keyed.hash == hash).find_map(|keyed| {
            let entry = self.slots.get(keyed.slot as usize)?;
            key.matches(entry.raw.key_bytes()).then_some((keyed.slot as usize, entry))
        })
    }

    pub(super) fn is_free(&self, slot: usize) -> bool {
        self.occupied.get(slot / CHUNK).is_none_or(|bits| bits >> (slot % CHUNK) & 1 == 0)
    }

    /// Taking the lowest lets the table shrink when objects go.
    pub(super) fn lowest_free(&self) -> usize {
        let in_chunk = |&chunk: &usize| chunk * CHUNK + self.occupied[chunk].trailing_ones() as usize;
        self.with_room.first().map_or(self.occupied.len() * CHUNK, in_chunk)
    }

    /// The slot must be free, or hold the same key.
    pub(super) fn put(&mut self, slot: usize, entry: Entry, filing: Filing) -> Option<Entry> {
        if self.is_free(slot) {
            let keyed = KeyedSlot { hash: self.hash(Key::new(entry.raw.key_bytes())), slot: slot as u32 };
            self.keys.insert_unique(widen(keyed.hash), keyed, |keyed| widen(keyed.hash));
            while self.occupied.len() <= slot / CHUNK {
                self.with_room.insert(self.occupied.len());
                self.occupied.push(0);
            }
            self.occupied[slot / CHUNK] |= 1 << (slot % CHUNK);
            if self.occupied[slot / CHUNK] == u64::MAX {
                self.with_room.remove(&(slot / CHUNK));
            }
        }
        self.indexes.iter_mut().zip(filing).for_each(|(index, values)| index.file(slot, values));
        self.json_bytes += entry.raw.json_len();
        self.slots.set(slot, Some(entry)).inspect(|previous| self.json_bytes -= previous.raw.json_len())
    }

    pub(super) fn remove(&mut self, slot: usize) -> Option<Entry> {
        let entry = self.slots.set(slot, None)?;
        let hash = self.hash(Key::new(entry.raw.key_bytes()));
        if let Ok(keyed) = self.keys.find_entry(widen(hash), |keyed| keyed.slot as usize == slot) {
            keyed.remove();
        }
        if self.keys.len() <= self.keys.num_buckets() / 8 {
            self.keys.shrink_to(self.keys.len() * 2, |keyed| widen(keyed.hash));
        }
        self.occupied[slot / CHUNK] &= !(1 << (slot % CHUNK));
        self.with_room.insert(slot / CHUNK);
        trim(&mut self.occupied, |&bits| bits == 0);
        while self.with_room.last().is_some_and(|&chunk| chunk >= self.occupied.len()) {
            self.with_room.pop_last();
        }
        self.indexes.iter_mut().for_each(|index| index.file(slot, Vec::new()));
        self.json_bytes -= entry.raw.json_len();
        Some(entry)
    }
}

//! The objects of a store by slot number, with snapshots that cost nothing until something changes.

use crate::object::Raw;
use std::sync::Arc;

pub(crate) const CHUNK: usize = 64;

#[derive(Clone)]
pub(crate) struct Entry {
    pub raw: Raw,
    /// Rises with each key or UID that enters the store, and stays the same across updates.
    pub born: u64,
}

pub(crate) type Chunk = [Option<Entry>; CHUNK];

/// A clone is a snapshot: a write copies the one chunk that it touches, if that is shared.
#[derive(Clone, Default)]
pub(crate) struct Slots(Arc<Vec<Option<Arc<Chunk>>>>);

impl Slots {
    /// No slot at or above this is in use.
    pub fn span(&self) -> usize {
        self.0.len() * CHUNK
    }

    #[inline]
    fn chunk(&self, slot: usize) -> Option<&Arc<Chunk>> {
        self.0.get(slot / CHUNK)?.as_ref()
    }

    #[inline]
    pub fn get(&self, slot: usize) -> Option<&Entry> {
        self.chunk(slot)?[slot % CHUNK].as_ref()
    }

    /// Whether the slot holds this very version.
    pub fn holds(&self, slot: usize, raw: &Raw) -> bool {
        self.get(slot).is_some_and(|entry| Raw::ptr_eq(&entry.raw, raw))
    }

    pub fn set(&mut self, slot: usize, entry: Option<Entry>) -> Option<Entry> {
        let is_removal = entry.is_none();
        let chunk = Arc::make_mut(self.chunk_mut(slot).get_or_insert_with(|| Arc::new([const { None }; CHUNK])));
        let previous = std::mem::replace(&mut chunk[slot % CHUNK], entry);
        if is_removal && chunk.iter().all(Option::is_none) {
            *self.chunk_mut(slot) = None;
            trim(Arc::make_mut(&mut self.0), Option::is_none);
        }
        previous
    }

    fn chunk_mut(&mut self, slot: usize) -> &mut Option<Arc<Chunk>> {
        let chunks = Arc::make_mut(&mut self.0);
        if chunks.len() <= slot / CHUNK {
            chunks.resize(slot / CHUNK + 1, None);
        }
        &mut chunks[slot / CHUNK]
    }

    /// Whether both are known, without looking inside, to agree on the slot's whole chunk.
    pub fn shares_chunk(&self, other: &Self, slot: usize) -> bool {
        self.chunk(slot).map(Arc::as_ptr) == other.chunk(slot).map(Arc::as_ptr)
    }

    /// Gives up its own copy of the slot's chunk, if that of `other` holds the same.
    pub fn share_chunk_if_equal(&mut self, other: &Self, slot: usize) {
        let version = |entry: &Option<Entry>| entry.as_ref().map(|entry| Raw::as_ptr(&entry.raw));
        if let Some((ours, theirs)) = self.chunk(slot).zip(other.chunk(slot))
            && ours.iter().map(version).eq(theirs.iter().map(version))
        {
            *self.chunk_mut(slot) = Some(Arc::clone(theirs));
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (usize, &Entry)> {
        let chunks = self.0.iter().enumerate().filter_map(|(index, chunk)| Some((index * CHUNK, chunk.as_deref()?)));
        chunks.flat_map(|(start, chunk)| (start..).zip(chunk).filter_map(|(slot, entry)| Some((slot, entry.as_ref()?))))
    }

    pub fn last(&self) -> Option<&Entry> {
        self.0.last()?.as_ref()?.iter().rev().flatten().next()
    }

    /// The chunks, so that they can be dropped a few at a time.
    pub fn into_chunks(self) -> impl Iterator<Item = Arc<Chunk>> {
        Arc::unwrap_or_clone(self.0).into_iter().flatten()
    }
}

/// Removes the vacant items at the end, and gives the memory back once most of it is spare.
pub(super) fn trim<T>(items: &mut Vec<T>, is_vacant: impl Fn(&T) -> bool) {
    while items.pop_if(|item| is_vacant(item)).is_some() {}
    if items.len() <= items.capacity() / 4 {
        items.shrink_to(items.len() * 2);
    }
}

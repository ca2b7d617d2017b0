//! The objects of a store, or the values of a view, by slot number, with snapshots that cost nothing until a change.
//!
//! Slots lie in chunks, and chunks in groups. A write copies only the chunk and the group that it touches, and two
//! snapshots are compared by stepping over the groups and chunks that they share. So neither costs much more in a
//! large store than in a small one.

use crate::{numbers::trim, object::Interned};
use std::sync::Arc;

/// Slots in a chunk.
pub(crate) const CHUNK: usize = 64;
/// What an `Arc` allocates besides its value.
pub(super) const ARC_COUNTS: usize = 2 * size_of::<usize>();
/// Chunks in a group.
const GROUP: usize = 64;

#[derive(Clone)]
pub(crate) struct Entry {
    pub interned: Interned,
    /// Rises with each key or UID that enters the store, and stays the same across updates.
    pub born: u64,
}

pub(crate) type Chunk<E = Entry> = [Option<E>; CHUNK];
type Group<E> = [Option<Arc<Chunk<E>>>; GROUP];

/// A clone is a snapshot. No chunk or group is empty.
#[derive(Clone)]
pub(crate) struct Slots<E = Entry>(Arc<Vec<Option<Arc<Group<E>>>>>);

impl<E> Default for Slots<E> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

fn address<T>(shared: Option<&Arc<T>>) -> Option<*const T> {
    shared.map(Arc::as_ptr)
}

impl<E: Clone> Slots<E> {
    pub const CHUNK_BYTES: usize = ARC_COUNTS + size_of::<Chunk<E>>();

    /// The memory of the slots, without what their entries point to.
    pub fn bytes(&self) -> usize {
        let groups = self.0.iter().flatten().count() * (ARC_COUNTS + size_of::<Group<E>>());
        groups + self.indexed_chunks().count() * Self::CHUNK_BYTES
    }

    /// The chunks that either has and that the two do not share.
    pub fn unshared_chunks(&self, other: &Self) -> impl Iterator<Item = usize> {
        std::iter::successors(self.next_unshared(other, 0), |&index| self.next_unshared(other, index + 1))
    }

    /// No chunk at or above this index is in use.
    pub fn chunks(&self) -> usize {
        let in_last = self.0.last().and_then(|group| group.as_ref()?.iter().rposition(Option::is_some));
        in_last.map_or(0, |last| (self.0.len() - 1) * GROUP + last + 1)
    }

    /// No slot at or above this is in use.
    pub fn span(&self) -> usize {
        self.chunks() * CHUNK
    }

    #[inline]
    fn group(&self, group: usize) -> Option<&Arc<Group<E>>> {
        self.0.get(group)?.as_ref()
    }

    #[inline]
    pub fn chunk(&self, index: usize) -> Option<&Arc<Chunk<E>>> {
        self.group(index / GROUP)?[index % GROUP].as_ref()
    }

    #[inline]
    pub fn get(&self, slot: usize) -> Option<&E> {
        self.chunk(slot / CHUNK)?[slot % CHUNK].as_ref()
    }

    pub fn set(&mut self, slot: usize, entry: Option<E>) -> Option<E> {
        let is_removal = entry.is_none();
        if is_removal {
            self.get(slot)?;
        }
        let chunk = self.chunk_mut(slot / CHUNK).get_or_insert_with(|| Arc::new([const { None }; CHUNK]));
        let previous = std::mem::replace(&mut Arc::make_mut(chunk)[slot % CHUNK], entry);
        if is_removal && chunk.iter().all(Option::is_none) {
            self.set_chunk(slot / CHUNK, None);
        }
        previous
    }

    fn chunk_mut(&mut self, index: usize) -> &mut Option<Arc<Chunk<E>>> {
        let groups = Arc::make_mut(&mut self.0);
        if groups.len() <= index / GROUP {
            groups.resize(index / GROUP + 1, None);
        }
        let group = groups[index / GROUP].get_or_insert_with(|| Arc::new([const { None }; GROUP]));
        &mut Arc::make_mut(group)[index % GROUP]
    }

    /// Returns the chunk that was there.
    pub fn set_chunk(&mut self, index: usize, chunk: Option<Arc<Chunk<E>>>) -> Option<Arc<Chunk<E>>> {
        debug_assert!(chunk.as_ref().is_none_or(|chunk| chunk.iter().any(Option::is_some)));
        if chunk.is_some() {
            return std::mem::replace(self.chunk_mut(index), chunk);
        }
        self.chunk(index)?;
        let previous = self.chunk_mut(index).take();
        let groups = Arc::make_mut(&mut self.0);
        groups[index / GROUP].take_if(|group| group.iter().all(Option::is_none));
        trim(groups, Option::is_none);
        previous
    }

    /// The first chunk from `start` on that the two are not known to agree on without looking inside.
    pub fn next_unshared(&self, other: &Self, start: usize) -> Option<usize> {
        let groups = start / GROUP..self.0.len().max(other.0.len());
        let unshared = groups.filter(|&group| address(self.group(group)) != address(other.group(group)));
        let mut chunks = unshared.flat_map(|group| start.max(group * GROUP)..(group + 1) * GROUP);
        chunks.find(|&index| address(self.chunk(index)) != address(other.chunk(index)))
    }

    fn indexed_chunks(&self) -> impl Iterator<Item = (usize, &Arc<Chunk<E>>)> {
        let groups = self.0.iter().enumerate().filter_map(|(index, group)| Some((index * GROUP, group.as_deref()?)));
        groups
            .flat_map(|(start, group)| (start..).zip(group).filter_map(|(index, chunk)| Some((index, chunk.as_ref()?))))
    }

    pub fn iter(&self) -> impl Iterator<Item = (usize, &E)> {
        self.indexed_chunks().flat_map(|(index, chunk)| entries(index, chunk))
    }

    /// The entries from `start` on.
    pub fn iter_from(&self, start: usize) -> impl Iterator<Item = (usize, &E)> {
        (start / CHUNK..self.chunks())
            .flat_map(|index| self.iter_chunk(index))
            .skip_while(move |&(slot, _)| slot < start)
    }

    /// The entries of one chunk.
    pub fn iter_chunk(&self, index: usize) -> impl Iterator<Item = (usize, &E)> {
        self.chunk(index).into_iter().flat_map(move |chunk| entries(index, chunk))
    }

    pub fn last(&self) -> Option<&E> {
        self.chunk(self.chunks().checked_sub(1)?)?.iter().rev().flatten().next()
    }

    /// The chunks, so that they can be dropped a few at a time.
    pub fn into_chunks(self) -> Vec<Arc<Chunk<E>>> {
        self.indexed_chunks().map(|(_, chunk)| chunk.clone()).collect()
    }
}

impl Slots {
    /// Whether the slot holds this very version.
    pub fn holds(&self, slot: usize, interned: &Interned) -> bool {
        self.get(slot).is_some_and(|entry| Interned::ptr_eq(&entry.interned, interned))
    }

    /// Takes the chunk of `other` if that holds the same versions, and returns its own copy.
    pub fn share_if_equal(&mut self, other: &Self, index: usize) -> Option<Arc<Chunk>> {
        let version = |entry: &Option<Entry>| address(entry.as_ref().map(|entry| &entry.interned));
        let (ours, theirs) = self.chunk(index).zip(other.chunk(index))?;
        if !ours.iter().map(version).eq(theirs.iter().map(version)) {
            return None;
        }
        let copy = self.set_chunk(index, Some(theirs.clone()));
        let (ours, theirs) = self.group(index / GROUP).zip(other.group(index / GROUP))?;
        if ours.iter().zip(&**theirs).all(|(ours, theirs)| address(ours.as_ref()) == address(theirs.as_ref())) {
            Arc::make_mut(&mut self.0)[index / GROUP] = Some(theirs.clone());
        }
        copy
    }
}

fn entries<E>(index: usize, chunk: &Chunk<E>) -> impl Iterator<Item = (usize, &E)> {
    (index * CHUNK..).zip(chunk).filter_map(|(slot, entry)| Some((slot, entry.as_ref()?)))
}

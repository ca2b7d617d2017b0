//! The text that the objects of one cache share, each fragment freed with its last user.

use super::{
    claims::Claims,
    fragments::{self, CAPACITY, Fragments, MAX_TEXT_LEN, SEGMENTS, Slot, locate},
    sightings::Sightings,
};
use crate::{
    json,
    sync::{Mutex, MutexGuard},
};
use hashbrown::HashTable;

/// What a fragment costs besides its text: its slot, count, table entry and the allocator's share.
pub(super) const FRAGMENT_OVERHEAD: usize = 40;
/// Marks the count of an id that is not in use. The other bits are the next free id of its segment.
const FREE: u32 = 1 << 31;
/// A count that gets here stays: a leak, where wrapping would free a fragment in use.
const MAX_COUNT: u32 = FREE - 1;

/// What a dictionary and its objects take.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Usage {
    /// Versions of objects that are alive, in the store or elsewhere.
    pub tapes: usize,
    pub tape_bytes: usize,
    pub json_bytes: usize,
    pub fragments: usize,
    pub dictionary_bytes: usize,
}

/// Every tape keeps its dictionary alive, so a dictionary that is dropped is already empty.
#[derive(Default)]
pub(crate) struct Dictionary {
    pub(super) fragments: Fragments,
    /// The size of the copies that have been decoded from its objects.
    pub decoded: crate::object::Mean,
    hasher: ahash::RandomState,
    ledger: Mutex<Ledger>,
}

/// The part of a dictionary that changes under its lock.
#[derive(Default)]
pub(super) struct Ledger {
    /// The ids in use, by the hash of their text.
    ids: HashTable<u32>,
    /// By id, up to the end of the last segment in use.
    counts: Vec<u32>,
    segments: [Segment; SEGMENTS],
    pub claims: Claims,
    pub sightings: Sightings,
    /// No fragment is nested deeper.
    pub deepest: usize,
    pub usage: Usage,
}

#[derive(Default)]
struct Segment {
    first_free: u32,
    used: u32,
}

/// A dictionary whose lock is held.
pub(super) struct Locked<'a> {
    dictionary: &'a Dictionary,
    pub ledger: MutexGuard<'a, Ledger>,
}

impl Dictionary {
    pub(super) fn lock(&self) -> Locked<'_> {
        Locked { dictionary: self, ledger: self.ledger.lock() }
    }

    pub fn usage(&self) -> Usage {
        let ledger = self.ledger.lock();
        let slots = ledger.counts.len() * (size_of::<Slot>() + size_of::<u32>()) + self.fragments.outline_bytes();
        let tables = ledger.ids.allocation_size() + ledger.claims.bytes() + ledger.sightings.bytes() + slots;
        Usage { dictionary_bytes: ledger.usage.dictionary_bytes + tables, ..ledger.usage }
    }

    /// # Safety
    ///
    /// The id must be in use, and the lock held.
    unsafe fn rehash(&self, id: u32) -> u64 {
        // SAFETY: under the lock the id stays in use.
        self.hasher.hash_one(unsafe { self.fragments.slot(id) }.text())
    }
}

impl Locked<'_> {
    #[inline]
    pub fn hash(&self, text: &[u8]) -> u64 {
        self.dictionary.hasher.hash_one(text)
    }

    #[inline]
    pub fn find(&self, hash: u64, text: &[u8]) -> Option<u32> {
        // SAFETY: ids in the table are in use, and stay so while the lock is held.
        let has_text = |&id: &u32| json::same(unsafe { self.dictionary.fragments.slot(id) }.text(), text);
        self.ledger.ids.find(hash, has_text).copied()
    }

    /// Adds a text that is not there yet, with a count of one, unless the dictionary is full.
    pub fn admit(&mut self, hash: u64, text: &[u8], is_value: bool) -> Option<u32> {
        let (dictionary, ledger) = (self.dictionary, &mut *self.ledger);
        if text.len() > MAX_TEXT_LEN || ledger.ids.len() >= CAPACITY as usize {
            return None;
        }
        let id = ledger.allocate();
        // SAFETY: the lock is held, and the id was free.
        unsafe { dictionary.fragments.put(id, text, is_value) };
        // SAFETY: ids in the table are in use.
        ledger.ids.insert_unique(hash, id, |&id| unsafe { dictionary.rehash(id) });
        ledger.usage.fragments += 1;
        ledger.usage.dictionary_bytes += text.len();
        Some(id)
    }

    /// How many references an id has. Zero means that it is not in use.
    pub fn count(&self, id: u32) -> u32 {
        self.ledger.counts.get(id as usize).copied().filter(|count| count & FREE == 0).unwrap_or(0)
    }

    #[inline]
    pub fn retain(&mut self, id: u32) {
        let count = &mut self.ledger.counts[id as usize];
        assert!(*count & FREE == 0, "a fragment that is not in use");
        *count = MAX_COUNT.min(*count + 1);
    }

    /// # Safety
    ///
    /// The caller must own one of the id's counts, and must not read the fragment by that count again.
    #[inline]
    pub unsafe fn release(&mut self, id: u32) {
        debug_assert!(self.count(id) > 0, "more counts were given back than taken");
        match &mut self.ledger.counts[id as usize] {
            // SAFETY: the caller's count is the only one.
            1 => unsafe { self.remove(id) },
            &mut MAX_COUNT => {}
            count => *count -= 1,
        }
    }

    /// # Safety
    ///
    /// The id must be in use, with no reader left.
    #[cold]
    unsafe fn remove(&mut self, id: u32) {
        let (dictionary, ledger) = (self.dictionary, &mut *self.ledger);
        // SAFETY: the id is in use until it is freed below, and the text is not kept that long.
        let text = unsafe { dictionary.fragments.slot(id) }.text();
        let entry = ledger.ids.find_entry(dictionary.hasher.hash_one(text), |&other| other == id);
        entry.expect("a fragment is filed under the hash of its text").remove();
        ledger.usage.fragments -= 1;
        ledger.usage.dictionary_bytes -= text.len();
        // SAFETY: the lock is held, and no reader is left.
        unsafe { dictionary.fragments.free(id) };
        if let Some(segment) = ledger.deallocate(id) {
            // SAFETY: the lock is held, and the last slot of the segment was just freed.
            unsafe { dictionary.fragments.free_segment(segment) };
        }
        if ledger.ids.len() <= ledger.ids.num_buckets() / 8 {
            // SAFETY: ids in the table are in use.
            ledger.ids.shrink_to(ledger.ids.len() * 2, |&id| unsafe { dictionary.rehash(id) });
        }
    }

    /// Ends a change: no counts are held now but those of tapes.
    #[inline]
    pub fn settle(&mut self) {
        let Usage { tapes, fragments, json_bytes, .. } = self.ledger.usage;
        debug_assert!(tapes > 0 || fragments == 0, "counts were taken and not given back");
        debug_assert_eq!(fragments, self.ledger.ids.len());
        self.ledger.sightings.shrink_to(json_bytes);
    }
}

impl Ledger {
    /// Takes from the lowest segment with room, so that ids stay short and high segments empty out.
    fn allocate(&mut self) -> u32 {
        let is_full = |&(index, segment): &(usize, &Segment)| segment.used as usize == fragments::segment_len(index);
        let index = self.segments.iter().enumerate().take_while(is_full).count();
        let segment = &mut self.segments[index];
        if segment.used == 0 {
            let ids = fragments::first_id(index)..fragments::first_id(index + 1);
            self.counts.reserve_exact((ids.end as usize).saturating_sub(self.counts.len()));
            self.counts.resize(self.counts.len().max(ids.end as usize), FREE);
            segment.first_free = ids.start;
            ids.for_each(|id| self.counts[id as usize] = FREE | (id + 1));
        }
        let id = segment.first_free;
        segment.first_free = std::mem::replace(&mut self.counts[id as usize], 1) & !FREE;
        segment.used += 1;
        id
    }

    /// Returns the id's segment if that is empty now.
    fn deallocate(&mut self, id: u32) -> Option<usize> {
        let index = locate(id).0;
        let segment = &mut self.segments[index];
        self.counts[id as usize] = FREE | std::mem::replace(&mut segment.first_free, id);
        segment.used -= 1;
        (segment.used == 0).then(|| {
            let in_use = self.segments.iter().rposition(|segment| segment.used > 0).map_or(0, |last| last + 1);
            self.counts.truncate(fragments::first_id(in_use) as usize);
            self.counts.shrink_to_fit();
            index
        })
    }
}

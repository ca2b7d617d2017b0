//! The text that the objects of one cache share, each fragment freed with its last user.

use super::{
    Tape,
    claims::Claims,
    for_each_id,
    fragments::{self, CAPACITY, Fragments, SEGMENTS, SLOT_BYTES, locate},
    sightings::Sightings,
};
use crate::sync::Mutex;
use hashbrown::HashTable;

/// What a fragment costs besides its text: its slot, count, table entry and the allocator's share.
pub(super) const FRAGMENT_OVERHEAD: usize = 40;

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
    pub(super) hasher: ahash::RandomState,
    pub(super) ledger: Mutex<Ledger>,
}

/// The part of a dictionary that changes under its lock.
#[derive(Default)]
pub(super) struct Ledger {
    /// The ids in use, by the hash of their text.
    ids: HashTable<u32>,
    /// By id, up to the end of the last segment in use. For a free slot, the next free one of its segment.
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

impl Dictionary {
    pub fn usage(&self) -> Usage {
        let ledger = self.ledger.lock();
        let slots = ledger.counts.len() * (SLOT_BYTES + size_of::<u32>());
        let tables = ledger.ids.allocation_size() + ledger.claims.bytes() + ledger.sightings.bytes() + slots;
        Usage { dictionary_bytes: ledger.usage.dictionary_bytes + tables, ..ledger.usage }
    }

    pub(super) fn release(&self, tape: &Tape) {
        let mut ledger = self.ledger.lock();
        if ledger.claims.leave(tape.claim) {
            for_each_id(tape.pieces().rest, |id| ledger.release(self, id));
        }
        ledger.usage.tapes -= 1;
        ledger.usage.tape_bytes -= tape.len();
        ledger.usage.json_bytes -= tape.json_len();
        let json_bytes = ledger.usage.json_bytes;
        ledger.sightings.shrink_to(json_bytes);
    }
}

/// Each method takes the dictionary that this ledger belongs to.
impl Ledger {
    #[inline]
    pub fn find(&self, dictionary: &Dictionary, hash: u64, text: &[u8]) -> Option<u32> {
        // SAFETY: ids in the table are in use, and stay so while the lock is held.
        self.ids.find(hash, |&id| unsafe { dictionary.fragments.get(id) }.0 == text).copied()
    }

    /// Adds a text that is not there yet, with a count of one.
    pub fn admit(&mut self, dictionary: &Dictionary, hash: u64, text: &[u8], is_value: bool) -> Option<u32> {
        if text.len() > i32::MAX as usize || self.ids.len() >= CAPACITY as usize {
            return None;
        }
        let id = self.allocate();
        // SAFETY: the lock is held, the id was free, and the length was checked.
        unsafe { dictionary.fragments.put(id, text, is_value) };
        self.ids.insert_unique(hash, id, |&id| rehash(dictionary, id));
        self.usage.fragments += 1;
        self.usage.dictionary_bytes += text.len();
        Some(id)
    }

    /// Takes from the lowest segment with room, so that ids stay short and high segments empty out.
    fn allocate(&mut self) -> u32 {
        let is_full = |&(index, segment): &(usize, &Segment)| segment.used as usize == fragments::segment_len(index);
        let index = self.segments.iter().enumerate().take_while(is_full).count();
        let segment = &mut self.segments[index];
        if segment.used == 0 {
            let ids = fragments::first_id(index)..fragments::first_id(index + 1);
            self.counts.reserve_exact((ids.end as usize).saturating_sub(self.counts.len()));
            self.counts.resize(self.counts.len().max(ids.end as usize), 0);
            segment.first_free = ids.start;
            ids.for_each(|id| self.counts[id as usize] = id + 1);
        }
        let id = segment.first_free;
        segment.first_free = std::mem::replace(&mut self.counts[id as usize], 1);
        segment.used += 1;
        id
    }

    /// A count that reaches its maximum stays there: a leak, where wrapping would free a fragment in use.
    #[inline]
    pub fn retain(&mut self, id: u32) {
        let count = &mut self.counts[id as usize];
        *count = count.saturating_add(1);
    }

    #[inline]
    pub fn release(&mut self, dictionary: &Dictionary, id: u32) {
        match &mut self.counts[id as usize] {
            1 => self.remove(dictionary, id),
            &mut u32::MAX => {}
            count => *count -= 1,
        }
    }

    #[cold]
    fn remove(&mut self, dictionary: &Dictionary, id: u32) {
        if let Ok(entry) = self.ids.find_entry(rehash(dictionary, id), |&other| other == id) {
            entry.remove();
        }
        self.usage.fragments -= 1;
        // SAFETY: the id is still in use, and the lock is held.
        self.usage.dictionary_bytes -= unsafe { dictionary.fragments.get(id) }.0.len();
        // SAFETY: the lock is held, and the last count is being given up, so no tape can read the text.
        unsafe { dictionary.fragments.free(id) };
        let index = locate(id).0;
        let segment = &mut self.segments[index];
        self.counts[id as usize] = std::mem::replace(&mut segment.first_free, id);
        segment.used -= 1;
        if segment.used == 0 {
            let in_use = self.segments.iter().rposition(|segment| segment.used > 0).map_or(0, |last| last + 1);
            self.counts.truncate(fragments::first_id(in_use) as usize);
            self.counts.shrink_to_fit();
            // SAFETY: the lock is held, and the last slot of the segment was just freed.
            unsafe { dictionary.fragments.free_segment(index) };
        }
        if self.ids.len() <= self.ids.num_buckets() / 8 {
            self.ids.shrink_to(self.ids.len() * 2, |&id| rehash(dictionary, id));
        }
    }
}

/// Only for the ledger's own ids.
fn rehash(dictionary: &Dictionary, id: u32) -> u64 {
    // SAFETY: the ledger calls this under its lock, with an id that is in use.
    dictionary.hasher.hash_one(unsafe { dictionary.fragments.get(id) }.0)
}

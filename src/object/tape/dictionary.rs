//! The text that objects share, each fragment freed with its last user.

use super::{
    format::SHORT_IDS,
    fragments::{Directories, Fragments, MAX_TEXT_LEN, PAGE},
    sightings::Sightings,
    stakes::Stakes,
};
use crate::{
    json,
    numbers::{Numbers, trim},
    sync::{Mutex, MutexGuard},
};
use hashbrown::HashTable;

/// What a fragment costs besides its text: its slot, count, table entry and the allocator's share.
pub(super) const FRAGMENT_OVERHEAD: usize = 40;
/// A count that gets here stays: a leak, where wrapping would free a fragment in use.
const MAX_COUNT: u32 = u32::MAX;

/// The counts of the ids of one page. Zero means that an id is not in use.
type Counts = [u32; PAGE];

/// Every tape keeps its dictionary alive, so a dictionary that is dropped is already empty.
#[derive(Default)]
pub(crate) struct Dictionary {
    pub(super) fragments: Fragments,
    hasher: ahash::RandomState,
    ledger: Mutex<Ledger>,
}

/// The part of a dictionary that changes under its lock.
#[derive(Default)]
pub(super) struct Ledger {
    /// The ids in use, by the hash of their text.
    ids: HashTable<u32>,
    numbers: Numbers,
    counts: Vec<Option<Box<Counts>>>,
    directories: Directories,
    text_bytes: usize,
    pub stakes: Stakes,
    pub sightings: Sightings,
    /// No fragment is nested deeper.
    pub deepest: usize,
    /// Of all accounts.
    pub tapes: usize,
    pub json_bytes: usize,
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

    /// Gives back most of the room for noticing new texts.
    pub fn rest(&self) {
        let ledger = &mut *self.ledger.lock();
        ledger.sightings.rest(ledger.json_bytes);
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
    pub fn fragments(&self) -> usize {
        self.ledger.ids.len()
    }

    pub fn bytes(&self) -> usize {
        let Ledger { ids, numbers, counts, directories, text_bytes, stakes, sightings, .. } = &*self.ledger;
        let counts = counts.capacity() * size_of::<usize>() + directories.pages * size_of::<Counts>();
        let tables = ids.allocation_size() + numbers.bytes() + directories.bytes() + stakes.bytes() + sightings.bytes();
        text_bytes + counts + tables + self.dictionary.fragments.outline_bytes()
    }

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
    pub fn admit(&mut self, hash: u64, text: &[u8], is_value: bool, is_run: bool) -> Option<u32> {
        let (dictionary, ledger) = (self.dictionary, &mut *self.ledger);
        // The ids of one byte are kept for runs, since the first of those are what nearly every object is made of.
        let id = u32::try_from(ledger.numbers.lowest_free_past(if is_run { 0 } else { SHORT_IDS.into() }))
            .ok()
            .filter(|_| text.len() <= MAX_TEXT_LEN)?;
        let page = id as usize / PAGE;
        ledger.numbers.take(id as usize);
        ledger.counts.resize(ledger.counts.len().max(page + 1), None);
        ledger.counts[page].get_or_insert_default()[id as usize % PAGE] = 1;
        // SAFETY: the lock is held, and the id was free.
        unsafe { dictionary.fragments.put(&mut ledger.directories, id, text, is_value) };
        // SAFETY: ids in the table are in use.
        ledger.ids.insert_unique(hash, id, |&id| unsafe { dictionary.rehash(id) });
        ledger.text_bytes += text.len();
        Some(id)
    }

    /// How many references an id has. Zero means that it is not in use.
    pub fn count(&self, id: u32) -> u32 {
        self.ledger.counts.get(id as usize / PAGE).and_then(Option::as_ref).map_or(0, |page| page[id as usize % PAGE])
    }

    #[inline(always)]
    fn count_mut(&mut self, id: u32) -> &mut u32 {
        let count = self.ledger.counts[id as usize / PAGE].as_mut().map(|page| &mut page[id as usize % PAGE]);
        count.filter(|count| **count > 0).expect("a fragment that is not in use")
    }

    #[inline]
    pub fn retain(&mut self, id: u32) {
        let count = self.count_mut(id);
        *count = count.saturating_add(1);
    }

    /// # Safety
    ///
    /// The caller must own one of the id's counts, and must not read the fragment by that count again.
    #[inline]
    pub unsafe fn release(&mut self, id: u32) {
        match self.count_mut(id) {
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
        *self.count_mut(id) = 0;
        let (dictionary, ledger) = (self.dictionary, &mut *self.ledger);
        // SAFETY: the id is in use until it is freed below, and the text is not kept that long.
        let text = unsafe { dictionary.fragments.slot(id) }.text();
        let entry = ledger.ids.find_entry(dictionary.hasher.hash_one(text), |&other| other == id);
        entry.expect("a fragment is filed under the hash of its text").remove();
        ledger.text_bytes -= text.len();
        // SAFETY: the lock is held, and no reader is left.
        unsafe { dictionary.fragments.free(id) };
        ledger.numbers.give_back(id as usize);
        if ledger.counts[id as usize / PAGE].take_if(|page| **page == [0; PAGE]).is_some() {
            trim(&mut ledger.counts, Option::is_none);
            // SAFETY: the lock is held, and the last slot of the page was just freed.
            unsafe { dictionary.fragments.free_page(&mut ledger.directories, id as usize / PAGE) };
        }
        if ledger.ids.len() <= ledger.ids.num_buckets() / 8 {
            // SAFETY: ids in the table are in use.
            ledger.ids.shrink_to(ledger.ids.len() * 2, |&id| unsafe { dictionary.rehash(id) });
        }
    }

    /// Ends a change: no counts are held now but those of tapes.
    #[inline]
    pub fn settle(&mut self) {
        let ledger = &mut *self.ledger;
        debug_assert!(ledger.tapes > 0 || ledger.ids.is_empty(), "counts were taken and not given back");
        ledger.sightings.shrink_to(ledger.json_bytes);
    }
}

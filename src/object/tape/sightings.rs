//! Decides which texts are worth sharing.
//!
//! Each time a text is stored in an object instead of being shared, it earns credit for the bytes that sharing would
//! have saved. It enters the dictionary when a different object has it and the credit covers half of what the entry
//! costs. Memory spent on texts that turn out to be rare is so bounded by memory that was already lost on them.
//!
//! The table is lossy and keeps no text. A wrong answer costs some memory, and is never a wrong object.

use super::dictionary::FRAGMENT_OVERHEAD;

/// The table has one entry for this much JSON in the cache, up to `MAX_ENTRIES`.
const JSON_PER_ENTRY: usize = 128;
const MAX_ENTRIES: usize = 16 * 1024;
/// The credit that stands for the whole cost of an entry.
const FULL_CREDIT: usize = 256;
const ENOUGH_CREDIT: u8 = (FULL_CREDIT / 2) as u8;

#[derive(Clone, Copy, Default)]
struct Entry {
    fingerprint: u16,
    /// A hash of the key of the object that earned the last credit.
    witness: u8,
    credit: u8,
}

#[derive(Default)]
pub(super) struct Sightings {
    entries: Vec<Entry>,
}

fn wanted_len(json_bytes: usize) -> usize {
    (json_bytes / JSON_PER_ENTRY).min(MAX_ENTRIES).next_power_of_two()
}

fn fingerprint(hash: u64) -> u16 {
    (hash >> 40) as u16
}

impl Sightings {
    pub fn bytes(&self) -> usize {
        self.entries.capacity() * size_of::<Entry>()
    }

    /// Must be called before the table is used.
    pub fn grow_to(&mut self, json_bytes: usize) {
        let wanted = wanted_len(json_bytes);
        if self.entries.is_empty() {
            self.entries = vec![Entry::default(); wanted];
        } else if wanted > self.entries.len() {
            // With a copy in each place that its hash may lead to, every entry is still found.
            self.entries = self.entries.repeat(wanted / self.entries.len());
        }
    }

    #[inline]
    pub fn shrink_to(&mut self, json_bytes: usize) {
        let wanted = wanted_len(json_bytes);
        if wanted * 4 <= self.entries.len() {
            self.entries.truncate(wanted);
            self.entries.shrink_to_fit();
        }
    }

    #[inline]
    fn entry(&mut self, hash: u64) -> &mut Entry {
        let mask = self.entries.len() - 1;
        &mut self.entries[hash as usize & mask]
    }

    /// Whether to share the text now. If so its credit is spent.
    #[inline]
    pub fn redeem(&mut self, hash: u64, witness: u8) -> bool {
        let entry = self.entry(hash);
        let is_due =
            entry.fingerprint == fingerprint(hash) && entry.witness != witness && entry.credit >= ENOUGH_CREDIT;
        if is_due {
            *entry = Entry::default();
        }
        is_due
    }

    /// Notes that a text of `text_len` bytes cost its object `wasted` bytes more than a reference would have.
    #[inline]
    pub fn credit(&mut self, hash: u64, witness: u8, text_len: usize, wasted: usize) {
        let earned = wasted.saturating_mul(FULL_CREDIT).div_ceil(text_len + FRAGMENT_OVERHEAD).min(255) as u8;
        let entry = self.entry(hash);
        if entry.fingerprint != fingerprint(hash) {
            *entry = Entry { fingerprint: fingerprint(hash), witness, credit: earned };
        } else if entry.witness != witness {
            (entry.witness, entry.credit) = (witness, entry.credit.saturating_add(earned));
        }
    }
}

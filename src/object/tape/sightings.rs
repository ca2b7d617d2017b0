//! Decides which texts are worth sharing.
//!
//! Each time a text is stored in an object instead of being shared, it earns credit for the bytes that sharing would
//! have saved. It enters the dictionary when a different object has it and the credit covers half of what the entry
//! costs. Memory spent on texts that turn out to be rare is so bounded by memory that was already lost on them.
//!
//! The table is lossy and keeps no text. A wrong answer costs some memory, and is never a wrong object.

use super::dictionary::FRAGMENT_OVERHEAD;

/// The table has one bucket for this much JSON in the cache, up to `MAX_BUCKETS`.
const JSON_PER_BUCKET: usize = 512;
const MAX_BUCKETS: usize = 4096;
/// After the first snapshot few new texts are about at any one time.
const JSON_PER_BUCKET_AT_REST: usize = 4096;
const MAX_BUCKETS_AT_REST: usize = 1024;
/// The credit that stands for the whole cost of an entry.
const FULL_CREDIT: usize = 256;
const ENOUGH_CREDIT: u8 = (FULL_CREDIT / 2) as u8;

#[derive(Clone, Copy, Default)]
struct Entry {
    fingerprint: u16,
    /// A hash of the key of the object that earned the last credit, so that its versions do not count as two users.
    earner: u8,
    credit: u8,
}

/// The newest entry is first. With one to a bucket, two frequent texts could evict each other for ever.
type Bucket = [Entry; 4];

#[derive(Default)]
pub(super) struct Sightings {
    buckets: Vec<Bucket>,
    is_at_rest: bool,
}

/// The key is fixed, so that the same objects take the same memory in every run. Colliding texts cannot slow this
/// table down, since its buckets never grow.
#[inline]
pub(super) fn hash(text: &[u8]) -> u64 {
    const HASHER: ahash::RandomState = ahash::RandomState::with_seeds(1, 2, 3, 4);
    HASHER.hash_one(text)
}

fn fingerprint(hash: u64) -> u16 {
    (hash >> 40) as u16
}

impl Sightings {
    pub fn bytes(&self) -> usize {
        self.buckets.capacity() * size_of::<Bucket>()
    }

    #[inline]
    fn wanted_len(&self, json_bytes: usize) -> usize {
        let len = if self.is_at_rest {
            (json_bytes / JSON_PER_BUCKET_AT_REST).min(MAX_BUCKETS_AT_REST)
        } else {
            (json_bytes / JSON_PER_BUCKET).min(MAX_BUCKETS)
        };
        len.next_power_of_two()
    }

    pub fn rest(&mut self, json_bytes: usize) {
        self.is_at_rest = true;
        self.buckets.truncate(self.wanted_len(json_bytes));
        self.buckets.shrink_to_fit();
    }

    /// Must be called before the table is used.
    pub fn grow_to(&mut self, json_bytes: usize) {
        let wanted = self.wanted_len(json_bytes);
        if self.buckets.is_empty() {
            self.buckets = vec![Bucket::default(); wanted];
        } else if wanted > self.buckets.len() {
            // With a copy in each place that its hash may lead to, every entry is still found.
            self.buckets = self.buckets.repeat(wanted / self.buckets.len());
        }
    }

    #[inline]
    pub fn shrink_to(&mut self, json_bytes: usize) {
        let wanted = self.wanted_len(json_bytes);
        if wanted * 4 <= self.buckets.len() {
            self.buckets.truncate(wanted);
            self.buckets.shrink_to_fit();
        }
    }

    #[inline]
    fn bucket(&mut self, hash: u64) -> &mut Bucket {
        let mask = self.buckets.len() - 1;
        &mut self.buckets[hash as usize & mask]
    }

    /// Whether to share the text now. If so its credit is spent.
    #[inline]
    pub fn redeem(&mut self, hash: u64, earner: u8) -> bool {
        let is_due = |entry: &&mut Entry| {
            entry.fingerprint == fingerprint(hash) && entry.earner != earner && entry.credit >= ENOUGH_CREDIT
        };
        self.bucket(hash).iter_mut().find(is_due).map(std::mem::take).is_some()
    }

    /// Notes that a text of `text_len` bytes cost its object `wasted` bytes more than a reference would have.
    #[inline]
    pub fn credit(&mut self, hash: u64, earner: u8, text_len: usize, wasted: usize) {
        let earned = wasted.saturating_mul(FULL_CREDIT).div_ceil(text_len + FRAGMENT_OVERHEAD).min(255) as u8;
        let bucket = self.bucket(hash);
        match bucket.iter_mut().find(|entry| entry.fingerprint == fingerprint(hash)) {
            Some(entry) if entry.earner == earner => {}
            Some(entry) => (entry.earner, entry.credit) = (earner, entry.credit.saturating_add(earned)),
            None => {
                *bucket =
                    [Entry { fingerprint: fingerprint(hash), earner, credit: earned }, bucket[0], bucket[1], bucket[2]]
            }
        }
    }
}

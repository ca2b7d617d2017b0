//! Recognizes what a server sends for the second time, because it was asked again from an earlier place.

use crate::wire::{EventType, Item};
use std::collections::{HashMap, VecDeque};

/// Past this many, the oldest is forgotten, and would be passed on twice.
const MAX_REMEMBERED: usize = 1 << 16;
/// How many bytes at each end of an object go into its fingerprint.
const SAMPLE: usize = 128;

#[derive(Default)]
pub(super) struct Repeats {
    hasher: ahash::RandomState,
    /// Fingerprints of what has been passed on, oldest first.
    passed: VecDeque<u64>,
    /// How often each may come again. Empty unless the server has been asked again.
    expected: HashMap<u64, u32>,
}

impl Repeats {
    /// Identity and version are enough on a real server. The sample is for those that give every change one version.
    fn fingerprint(&self, kind: EventType, item: &Item) -> u64 {
        let head = &item.head;
        // How much of an oversized object is kept depends on how it arrived.
        let json = if item.is_oversized() { &[] } else { &item.json[..] };
        let ends = (&json[..json.len().min(SAMPLE)], &json[json.len().saturating_sub(SAMPLE)..]);
        self.hasher.hash_one((kind as u8, head.key(), head.uid(), head.version(), json.len(), ends))
    }

    pub fn note(&mut self, kind: EventType, item: &Item) {
        self.keep_latest(MAX_REMEMBERED - 1);
        self.passed.push_back(self.fingerprint(kind, item));
    }

    pub fn keep_latest(&mut self, count: usize) {
        self.passed.drain(..self.passed.len().saturating_sub(count));
        if self.passed.capacity() / 4 > count {
            self.passed.shrink_to(count + 1);
        }
    }

    /// From now on, each item that has been noted may come once more.
    pub fn rewind(&mut self) {
        self.expected.clear();
        for &fingerprint in &self.passed {
            *self.expected.entry(fingerprint).or_default() += 1;
        }
    }

    pub fn expects_any(&self) -> bool {
        !self.expected.is_empty()
    }

    /// Whether the item is one of those that were expected again.
    pub fn take(&mut self, kind: EventType, item: &Item) -> bool {
        if !self.expects_any() {
            return false;
        }
        let fingerprint = self.fingerprint(kind, item);
        let Some(count) = self.expected.get_mut(&fingerprint) else { return false };
        *count -= 1;
        if *count == 0 {
            self.expected.remove(&fingerprint);
        }
        true
    }

    pub fn expect_none(&mut self) {
        if self.expected.capacity() > 0 {
            self.expected = HashMap::new();
        }
    }
}

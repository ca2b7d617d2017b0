//! A hash table of slot numbers. What a slot is filed under is read from the object in it, and not kept twice.

use hashbrown::HashTable;

/// The hash is kept so that growing the table does not visit every object.
#[derive(Clone, Copy)]
struct HashedSlot {
    hash: u32,
    slot: u32,
}

/// hashbrown reads both ends of a hash.
fn widen(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

#[derive(Default)]
pub(super) struct Finder(HashTable<HashedSlot>);

impl Finder {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    #[inline]
    pub fn candidates(&self, hash: u32) -> impl Iterator<Item = usize> {
        self.0.iter_hash(widen(hash)).filter(move |filed| filed.hash == hash).map(|filed| filed.slot as usize)
    }

    pub fn insert(&mut self, hash: u32, slot: usize) {
        self.0.insert_unique(widen(hash), HashedSlot { hash, slot: slot as u32 }, |filed| widen(filed.hash));
    }

    pub fn remove(&mut self, hash: u32, slot: usize) {
        if let Ok(filed) = self.0.find_entry(widen(hash), |filed| filed.slot as usize == slot) {
            filed.remove();
        }
        if self.0.len() <= self.0.num_buckets() / 8 {
            self.0.shrink_to(self.0.len() * 2, |filed| widen(filed.hash));
        }
    }
}

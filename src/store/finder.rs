//! A hash table of slot numbers. What a slot is filed under is read from the object in it, and not kept twice.

use hashbrown::HashTable;

/// A table grows in one step, which takes over 10 ms at half a million slots. So a large one is cut into this many
/// parts, which grow one by one.
const PARTS: usize = 64;
/// The parts are picked by bits that hashbrown uses neither for the bucket, which are the lowest, nor for its tag,
/// which are the highest seven.
const PART_SHIFT: u32 = u32::BITS - 7 - PARTS.ilog2();
/// The sizes at which a table is cut and joined again. They are far apart, so that it does not go back and forth.
const CUT_AT: usize = 1 << 14;
const JOIN_AT: usize = CUT_AT / 8;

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

pub(super) struct Finder {
    /// One, or [`PARTS`].
    parts: Vec<HashTable<HashedSlot>>,
    len: usize,
}

impl Default for Finder {
    fn default() -> Self {
        Self { parts: vec![HashTable::new()], len: 0 }
    }
}

impl Finder {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn bytes(&self) -> usize {
        self.parts.iter().map(|part| size_of_val(part) + part.allocation_size()).sum()
    }

    #[inline]
    fn part_of(&self, hash: u32) -> usize {
        (hash >> PART_SHIFT) as usize & (self.parts.len() - 1)
    }

    #[inline]
    pub fn candidates(&self, hash: u32) -> impl Iterator<Item = usize> {
        let alike = self.parts[self.part_of(hash)].iter_hash(widen(hash));
        alike.filter(move |filed| filed.hash == hash).map(|filed| filed.slot as usize)
    }

    pub fn insert(&mut self, hash: u32, slot: usize) {
        self.file(HashedSlot { hash, slot: slot as u32 });
        self.len += 1;
        if self.len == CUT_AT {
            self.divide_into(PARTS);
        }
    }

    pub fn remove(&mut self, hash: u32, slot: usize) {
        let part = self.part_of(hash);
        let part = &mut self.parts[part];
        let Ok(filed) = part.find_entry(widen(hash), |filed| filed.slot as usize == slot) else { return };
        filed.remove();
        if part.len() <= part.num_buckets() / 8 {
            part.shrink_to(part.len() * 2, |filed| widen(filed.hash));
        }
        self.len -= 1;
        if self.len == JOIN_AT {
            self.divide_into(1);
        }
    }

    fn file(&mut self, filed: HashedSlot) {
        let part = self.part_of(filed.hash);
        self.parts[part].insert_unique(widen(filed.hash), filed, |filed| widen(filed.hash));
    }

    fn divide_into(&mut self, parts: usize) {
        if self.parts.len() != parts {
            let old = std::mem::replace(&mut self.parts, vec![HashTable::new(); parts]);
            old.into_iter().flatten().for_each(|filed| self.file(filed));
        }
    }
}

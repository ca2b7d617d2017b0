//! Lets versions of an object that use the same fragments hold one set of counts between them.
//!
//! Most updates change only timestamps. Taking the new version's counts and giving back the old one's would cancel out.
#![deny(unsafe_code)]

use hashbrown::{HashTable, hash_table::Entry};

/// The table keeps this much room, so that a steady flow of updates does not resize it.
const MIN_CAPACITY: usize = 14;

/// Names one set of counts. It is never used twice in a dictionary.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Stake(u64);

impl Stake {
    fn hash(self) -> u64 {
        let product = self.0.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        product ^ (product >> 32)
    }
}

#[derive(Default)]
pub(super) struct Stakes {
    issued: u64,
    /// How many holders a stake has besides one, if any.
    shared: HashTable<(Stake, usize)>,
}

impl Stakes {
    pub fn bytes(&self) -> usize {
        self.shared.allocation_size()
    }

    /// A stake with one holder.
    pub fn issue(&mut self) -> Stake {
        self.issued += 1;
        Stake(self.issued)
    }

    /// Adds a holder to a stake that has one.
    pub fn join(&mut self, stake: Stake) {
        match self.shared.entry(stake.hash(), |&(other, _)| other == stake, |(other, _)| other.hash()) {
            Entry::Occupied(entry) => entry.into_mut().1 += 1,
            Entry::Vacant(entry) => drop(entry.insert((stake, 1))),
        }
    }

    /// Removes a holder, and returns whether it was the last.
    pub fn leave(&mut self, stake: Stake) -> bool {
        let Ok(mut entry) = self.shared.find_entry(stake.hash(), |&(other, _)| other == stake) else { return true };
        entry.get_mut().1 -= 1;
        if entry.get().1 == 0 {
            entry.remove();
            let wanted = (self.shared.len() * 2).max(MIN_CAPACITY);
            if wanted * 4 <= self.shared.num_buckets() {
                self.shared.shrink_to(wanted, |(stake, _)| stake.hash());
            }
        }
        false
    }
}

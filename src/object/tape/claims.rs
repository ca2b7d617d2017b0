//! Lets versions of an object that use the same fragments hold one set of counts between them.
//!
//! Most updates change only timestamps. Taking the new version's counts and giving back the old one's would cancel out.
#![deny(unsafe_code)]

use hashbrown::{HashTable, hash_table::Entry};

/// The table keeps this much room, so that a steady flow of updates does not resize it.
const MIN_CAPACITY: usize = 14;

/// Names one set of counts. It is never used twice in a dictionary.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Claim(u64);

impl Claim {
    fn hash(self) -> u64 {
        let product = self.0.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        product ^ (product >> 32)
    }
}

#[derive(Default)]
pub(super) struct Claims {
    issued: u64,
    /// How many holders a claim has besides one, if any.
    shared: HashTable<(Claim, usize)>,
}

impl Claims {
    pub fn bytes(&self) -> usize {
        self.shared.allocation_size()
    }

    /// A claim with one holder.
    pub fn issue(&mut self) -> Claim {
        self.issued += 1;
        Claim(self.issued)
    }

    /// Adds a holder to a claim that has one.
    pub fn join(&mut self, claim: Claim) {
        match self.shared.entry(claim.hash(), |&(other, _)| other == claim, |(other, _)| other.hash()) {
            Entry::Occupied(entry) => entry.into_mut().1 += 1,
            Entry::Vacant(entry) => drop(entry.insert((claim, 1))),
        }
    }

    /// Removes a holder, and returns whether it was the last.
    pub fn leave(&mut self, claim: Claim) -> bool {
        let Ok(mut entry) = self.shared.find_entry(claim.hash(), |&(other, _)| other == claim) else { return true };
        entry.get_mut().1 -= 1;
        if entry.get().1 == 0 {
            entry.remove();
            let wanted = (self.shared.len() * 2).max(MIN_CAPACITY);
            if wanted * 4 <= self.shared.num_buckets() {
                self.shared.shrink_to(wanted, |(claim, _)| claim.hash());
            }
        }
        false
    }
}

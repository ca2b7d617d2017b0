//! Notices a type that ignores most of each object, as one does that has only the metadata of a Secret.
//!
//! Such an object is smaller decoded than interned, and the store should not hold the data that the type is there to
//! drop. A wrong verdict costs only memory, and never more than kube-runtime's.

use crate::{object::Stored, runtime::handover::Original};

/// No decoded object is taken to be smaller, so small objects are never weighed.
const LEAST_WEIGHT: usize = 512;
/// Interning seldom makes JSON smaller than this part of it.
const BEST_COMPRESSION: usize = 8;

pub(super) struct Narrowness {
    /// The decoded size of the object that was weighed last.
    weight: usize,
    is_narrow: bool,
}

impl Narrowness {
    pub fn new() -> Self {
        Self { weight: LEAST_WEIGHT, is_narrow: false }
    }

    /// Whether the object is not even worth interning on trial.
    pub fn rules_out(&self, original: &Original) -> bool {
        self.is_narrow && original.json.len() / BEST_COMPRESSION > self.weight
    }

    /// Whether the object is better kept decoded. Weighing costs a decode, so it is done only if the last weight says so.
    pub fn is_lighter_decoded(&mut self, interned: &Stored, original: &Original) -> bool {
        // The stored length leaves out what has gone into the dictionary, and a tie is in favour of interning.
        let cost = (interned.json_len() / BEST_COMPRESSION).max(interned.stored_len() / 2);
        if cost <= self.weight {
            return false;
        }
        self.weight = (original.weigh)(interned).unwrap_or(cost).max(LEAST_WEIGHT);
        self.is_narrow = cost > self.weight;
        self.is_narrow
    }
}

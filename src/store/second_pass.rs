//! Encodes the largest new objects of a snapshot again before anyone sees them.
//!
//! A text is shared only once a second object has it, so the first object of each shape keeps its own copy of nearly
//! everything. In a small collection those few objects would be a large part of the memory.

use super::table::Table;
use crate::object::Stored;
use std::{cmp::Reverse, collections::BinaryHeap};

/// More would gain little, and cost a large collection time.
const MAX_OBJECTS: usize = 256;
/// A `runtime` writer commits in one call, so the whole pass must take only milliseconds.
const MAX_TOTAL_JSON_LEN: usize = 4 << 20;
/// A longer object takes more than a turn, and what is long is compressed anyway.
const MAX_JSON_LEN: usize = 128 << 10;
/// Encoding this much JSON takes about as long as one unit of a turn's budget.
const BYTES_PER_UNIT: usize = 128;

#[derive(Default)]
pub(super) struct SecondPass {
    /// The size, the slot and the length of the JSON of each object, with the smallest on top.
    largest: BinaryHeap<Reverse<(usize, usize, usize)>>,
    total_json_len: usize,
    /// The last slot goes first, so that each object has a neighbour that knows all that the dictionary has learned.
    due: BinaryHeap<usize>,
}

impl SecondPass {
    pub fn consider(&mut self, slot: usize, object: &Stored) {
        if object.json_len() <= MAX_JSON_LEN {
            self.largest.push(Reverse((object.stored_len(), slot, object.json_len())));
            self.total_json_len += object.json_len();
        }
        while (self.largest.len() > MAX_OBJECTS || self.total_json_len > MAX_TOTAL_JSON_LEN)
            && let Some(Reverse((.., json_len))) = self.largest.pop()
        {
            self.total_json_len -= json_len;
        }
    }

    /// Works as far as `budget` goes. The budget is left at zero unless all is done.
    pub fn run(&mut self, table: &mut Table, budget: &mut usize) {
        self.due.extend(self.largest.drain().map(|Reverse((_, slot, _))| slot));
        self.total_json_len = 0;
        while *budget > 0
            && let Some(slot) = self.due.pop()
        {
            let object = |slot: usize| table.slots.get(slot).map(|entry| &*entry.interned);
            let neighbour = object(slot + 1).or_else(|| object(slot.checked_sub(1)?));
            *budget = budget.saturating_sub(object(slot).map_or(0, Stored::json_len) / BYTES_PER_UNIT);
            if let Some(smaller) = object(slot).and_then(|object| object.encode_again(neighbour)) {
                table.swap_encoding(slot, smaller);
            }
        }
    }
}

//! The part of the store that a listener with a filter sees. Its gaps are cut from this, and not from the whole store,
//! so it holds nothing outside its view.
//!
//! Running the filter over a large store takes long, so it is done a chunk at a time: by the listener as it reads, or
//! by the publisher just before it changes that chunk. A chunk that has yet to be judged is therefore, in the store,
//! still as it was when the listener was made.

use crate::store::{Chunk, Slots};
use std::sync::Arc;

#[derive(Default)]
pub(super) struct Members {
    /// Of the judged chunks, the entries of the store that pass the filter.
    pub slots: Slots,
    /// A bit for each chunk that has yet to be judged. The last word is never zero.
    unjudged: Vec<u64>,
}

impl Members {
    pub fn unjudged(chunks: usize) -> Self {
        let mut unjudged = vec![u64::MAX; chunks / 64];
        unjudged.extend(Some((1 << (chunks % 64)) - 1).filter(|&bits| bits != 0));
        Self { slots: Slots::default(), unjudged }
    }

    pub fn is_judged(&self, index: usize) -> bool {
        self.unjudged.get(index / 64).is_none_or(|bits| bits >> (index % 64) & 1 == 0)
    }

    pub fn any_unjudged(&self) -> Option<usize> {
        Some((self.unjudged.len().checked_sub(1)?) * 64 + self.unjudged.last()?.ilog2() as usize)
    }

    /// Returns false if someone else has judged the chunk meanwhile, and it may have changed since.
    pub fn note_judged(&mut self, index: usize, members: Option<Arc<Chunk>>) -> bool {
        if self.is_judged(index) {
            return false;
        }
        self.unjudged[index / 64] &= !(1 << (index % 64));
        while self.unjudged.pop_if(|bits| *bits == 0).is_some() {}
        if self.unjudged.is_empty() {
            self.unjudged = Vec::new();
        }
        self.slots.set_chunk(index, members);
        true
    }
}

/// The entries of a chunk that `is_member` picks, by their place in it. If that is all of them, the chunk is shared.
pub(super) fn select(
    chunk: &Arc<Chunk>,
    mut is_member: impl FnMut(usize, &crate::object::Interned) -> bool,
) -> Option<Arc<Chunk>> {
    let members: Chunk =
        std::array::from_fn(|at| chunk[at].as_ref().filter(|entry| is_member(at, &entry.interned)).cloned());
    match members.iter().flatten().count() {
        0 => None,
        count if count == chunk.iter().flatten().count() => Some(chunk.clone()),
        _ => Some(Arc::new(members)),
    }
}

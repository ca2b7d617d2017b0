//! What one interner's objects take. Several interners may draw on one dictionary.
#![deny(unsafe_code)]

use super::dictionary::{Dictionary, Locked};
use crate::object::Mean;
use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

/// What the objects of an account take.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Usage {
    /// Versions of objects that are alive, in the store or elsewhere.
    pub tapes: usize,
    pub tape_bytes: usize,
    /// This and the next are the account's share, by its JSON, so that the shares of all accounts add up to the whole.
    pub fragments: usize,
    pub dictionary_bytes: usize,
}

/// Every tape keeps its account alive, and so its dictionary.
#[derive(Default)]
pub(in crate::object) struct Account {
    pub dictionary: Arc<Dictionary>,
    /// The size of the copies that have been decoded from its objects.
    pub decoded: Mean,
    /// The text that lookups have made of compressed containers.
    pub expanded_bytes: AtomicUsize,
    // These change only under the dictionary's lock.
    tapes: AtomicUsize,
    tape_bytes: AtomicUsize,
    json_bytes: AtomicUsize,
}

impl Account {
    pub fn of(dictionary: Arc<Dictionary>) -> Self {
        Self { dictionary, ..Self::default() }
    }

    /// Adds a tape to the totals, or subtracts it.
    #[inline]
    pub(super) fn count(&self, locked: &mut Locked<'_>, len: usize, json_len: usize, apply: fn(usize, usize) -> usize) {
        for (total, amount) in [(&self.tapes, 1), (&self.tape_bytes, len), (&self.json_bytes, json_len)] {
            total.store(apply(total.load(Relaxed), amount), Relaxed);
        }
        locked.ledger.tapes = apply(locked.ledger.tapes, 1);
        locked.ledger.json_bytes = apply(locked.ledger.json_bytes, json_len);
    }

    pub fn usage(&self) -> Usage {
        let locked = self.dictionary.lock();
        let json_bytes = self.json_bytes.load(Relaxed);
        let share =
            |whole: usize| (whole as u128 * json_bytes as u128 / locked.ledger.json_bytes.max(1) as u128) as usize;
        Usage {
            tapes: self.tapes.load(Relaxed),
            tape_bytes: self.tape_bytes.load(Relaxed),
            fragments: share(locked.fragments()),
            dictionary_bytes: share(locked.bytes()) + self.expanded_bytes.load(Relaxed),
        }
    }
}

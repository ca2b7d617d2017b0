//! Whether a store's versions are of the server's history, which a restore from backup starts over.

#[derive(Clone, Copy, Default)]
pub(super) struct History {
    /// The informer has been current, and nothing has failed since.
    pub is_confirmed: bool,
    confirmations: u64,
    /// Restores that the store has got over, and whether it is getting over one.
    restores: u64,
    is_restored: bool,
}

impl History {
    pub fn confirm(&mut self) {
        self.confirmations += u64::from(!std::mem::replace(&mut self.is_confirmed, true));
        self.restores += u64::from(std::mem::take(&mut self.is_restored));
    }

    pub fn doubt(&mut self, is_restored: bool) {
        self.is_confirmed = false;
        self.is_restored |= is_restored;
    }

    /// Whether a write that was made in the doubt that still lasts may be of another history than the store.
    pub fn may_differ_from(self, at_write: Self) -> bool {
        !at_write.is_confirmed && self.confirmations == at_write.confirmations
    }

    /// Whether a restore has come since a write. The snapshot after it has the write, or else the write is lost.
    pub fn has_replaced(self, at_write: Self) -> bool {
        at_write.is_confirmed && self.restores > at_write.restores
    }
}

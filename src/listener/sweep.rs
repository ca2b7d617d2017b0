//! Works through a gap: turns the difference between what a listener has seen and a snapshot into changes.
//!
//! Deletions come first, since a key may have come back in another slot. The rest is one lap over the slots. When the
//! target is replaced, the new lap starts where the last one stopped, so no key can be starved.

use super::change::Change;
use crate::{
    object::Raw,
    store::{CHUNK, Slots},
};

pub(super) enum Found {
    Change {
        change: Change,
        is_initial: bool,
    },
    /// The object's turn in a resync, and the version before it if it has changed since the resync began.
    Resync {
        old: Option<Raw>,
        new: Raw,
    },
    EndOfInitial,
}

pub(super) struct Sweep {
    /// What the listener has been given, kept up to date change by change.
    seen: Slots,
    pub epoch: u64,
    span: usize,
    next_deletion: usize,
    next_slot: usize,
    slots_left: usize,
    /// Slots to pass before the listener is told again that it lags. Were it told every time, a very slow listener
    /// would get nothing else.
    pub quiet_slots: usize,
    /// While the initial replay lasts: the slot where it ends, and the greatest `born` that is initial.
    initial: Option<(usize, u64)>,
    resync_end: usize,
}

impl Sweep {
    pub fn new(seen: Slots, is_resync: bool) -> Self {
        let (span, resync_end) = (seen.span(), if is_resync { seen.span() } else { 0 });
        Self {
            seen,
            epoch: 0,
            span,
            next_deletion: 0,
            next_slot: 0,
            slots_left: 0,
            quiet_slots: 0,
            initial: None,
            resync_end,
        }
    }

    pub fn aim(&mut self, target: &Slots, epoch: u64, initial: Option<u64>) {
        self.span = self.span.max(target.span());
        (self.epoch, self.next_deletion, self.slots_left) = (epoch, 0, self.span);
        if let Some(born) = initial {
            (self.initial, self.next_slot) = (Some((self.span, born)), 0);
        }
    }

    pub fn stay_quiet_for_a_lap(&mut self) {
        self.quiet_slots = self.span;
    }

    /// `None` once the listener has seen the target.
    pub fn next(&mut self, target: &Slots) -> Option<Found> {
        if let Some(old) = self.next_deleted(target) {
            return Some(Found::Change { change: Change::Deleted { old, last: None }, is_initial: false });
        }
        loop {
            if self.initial.take_if(|(end, _)| self.next_slot >= *end || self.slots_left == 0).is_some() {
                return Some(Found::EndOfInitial);
            }
            if self.slots_left == 0 {
                return None;
            }
            if self.next_slot >= self.span {
                (self.next_slot, self.resync_end) = (0, 0);
            }
            let (slot, is_resync) = (self.next_slot, self.next_slot < self.resync_end);
            if !is_resync && self.seen.shares_chunk(target, slot) {
                self.pass(CHUNK - slot % CHUNK);
                continue;
            }
            let found = self.visit(slot, target, is_resync);
            self.pass(1);
            if self.next_slot.is_multiple_of(CHUNK) {
                self.seen.share_chunk_if_equal(target, slot);
            }
            if found.is_some() {
                return found;
            }
        }
    }

    fn pass(&mut self, slots: usize) {
        self.next_slot += slots;
        self.slots_left = self.slots_left.saturating_sub(slots);
        self.quiet_slots = self.quiet_slots.saturating_sub(slots);
    }

    fn next_deleted(&mut self, target: &Slots) -> Option<Raw> {
        while self.next_deletion < self.seen.span() {
            let slot = self.next_deletion;
            if self.seen.shares_chunk(target, slot) {
                self.next_deletion += CHUNK - slot % CHUNK;
                continue;
            }
            self.next_deletion += 1;
            if self.seen.get(slot).is_some_and(|seen| target.get(slot).is_none_or(|now| now.born != seen.born)) {
                return self.seen.set(slot, None).map(|entry| entry.raw);
            }
        }
        self.next_deletion = usize::MAX;
        None
    }

    fn visit(&mut self, slot: usize, target: &Slots, is_resync: bool) -> Option<Found> {
        let Some(now) = target.get(slot) else {
            // A deletion outside the listener's view can empty a slot of the target after the search for deletions.
            let old = self.seen.get(slot)?.raw.clone();
            self.seen.set(slot, None);
            return Some(Found::Change { change: Change::Deleted { old, last: None }, is_initial: false });
        };
        if self.seen.holds(slot, &now.raw) {
            return is_resync.then(|| Found::Resync { old: None, new: now.raw.clone() });
        }
        let new = now.raw.clone();
        Some(match self.seen.set(slot, Some(now.clone())) {
            Some(old) if is_resync => Found::Resync { old: Some(old.raw), new },
            Some(old) => Found::Change { change: Change::Updated { old: old.raw, new }, is_initial: false },
            None => {
                let is_initial = self.initial.is_some_and(|(_, born)| now.born <= born);
                Found::Change { change: Change::Added(new), is_initial }
            }
        })
    }
}

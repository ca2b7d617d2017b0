//! What a listener has yet to receive: a bounded queue of changes, with at most one gap in it.
//!
//! A gap stands for the difference between two snapshots of the store, and costs nothing for each change that it
//! covers. The initial replay, relists, resyncs and catch-ups are all gaps. The changes before the gap lead to its
//! `from`, and its `target` and the changes after it lead to the store as it is now. When the queue overflows, the
//! target and everything after it are dropped, and the listener takes a new target when it gets there.

use super::change::Change;
use crate::store::{Entry, Slots};
use std::{collections::VecDeque, task::Waker};

/// An empty queue keeps no more room than this.
const IDLE_CAPACITY: usize = 8;

pub(super) struct Queued {
    pub change: Change,
    /// False if the listener joined too late for its filter to be applied.
    pub is_filtered: bool,
}

pub(super) struct Gap {
    changes_before: usize,
    /// Taken by the listener when it starts on the gap.
    pub from: Option<Slots>,
    pub target: Option<Slots>,
    /// Changes whenever the target is set anew or dropped.
    pub epoch: u64,
    pub is_resync: bool,
    /// If the gap completes the initial replay, the greatest `born` that is initial.
    pub initial: Option<u64>,
}

pub(super) struct Backlog {
    changes: VecDeque<Queued>,
    bytes: usize,
    max_events: usize,
    max_bytes: usize,
    pub gap: Option<Gap>,
    /// Changes lost to overflow that the listener has not been told of.
    pub missed: u64,
    pub waker: Option<Waker>,
    pub is_closed: bool,
}

impl Backlog {
    pub fn new(max_events: usize, max_bytes: usize) -> Self {
        Self {
            changes: VecDeque::new(),
            bytes: 0,
            max_events,
            max_bytes,
            gap: None,
            missed: 0,
            waker: None,
            is_closed: false,
        }
    }

    pub fn len(&self) -> usize {
        self.changes.len()
    }

    /// Whether changes are being dropped until the listener catches up.
    pub fn is_lagging(&self) -> bool {
        self.gap.as_ref().is_some_and(|gap| gap.target.is_none())
    }

    pub fn is_filling(&self) -> bool {
        self.changes.len() > self.max_events / 4 || self.bytes > self.max_bytes / 4
    }

    /// How heavy the next change may be before the listener should get a turn first.
    pub fn headroom(&self) -> usize {
        if self.changes.is_empty() || self.is_lagging() {
            usize::MAX
        } else if self.changes.len() >= self.max_events / 2 {
            0
        } else {
            (self.max_bytes / 2).saturating_sub(self.bytes)
        }
    }

    /// Queues a change if it fits, and returns how many were dropped. `before` gives the store without the change.
    pub fn push(&mut self, queued: Queued, before: impl FnOnce() -> Slots) -> u64 {
        let weight = queued.change.weight();
        let fits = self.changes.len() < self.max_events && self.bytes + weight <= self.max_bytes;
        if !self.is_lagging() && (fits || self.changes.is_empty()) {
            self.bytes += weight;
            self.changes.push_back(queued);
            return 0;
        }
        let dropped = self.reopen_gap(before, None) + 1;
        self.missed += dropped;
        dropped
    }

    /// Follows a change that the listener does not see, so that the target pins no old version.
    pub fn skip(&mut self, slot: usize, old: Option<&Entry>, new: Option<&Entry>) {
        if let Some(Gap { target: Some(target), .. }) = &mut self.gap
            && old.is_some_and(|old| target.holds(slot, &old.raw))
        {
            // A new UID must not appear behind the part of a sweep that looks for deletions.
            target.set(slot, new.filter(|new| old.is_some_and(|old| old.born == new.born)).cloned());
        }
    }

    /// Queues the step from one snapshot to the next, which is never an overflow.
    pub fn push_snapshot(&mut self, from: &Slots, to: &Slots, initial: Option<u64>) {
        let target = Some(to.clone()).filter(|_| !self.is_lagging());
        self.reopen_gap(|| from.clone(), target);
        if let Some(gap) = &mut self.gap {
            gap.initial = gap.initial.or(initial);
        }
    }

    /// Makes a gap at the end of the queue, or drops what follows the gap that is there. Returns how much that was.
    fn reopen_gap(&mut self, from: impl FnOnce() -> Slots, target: Option<Slots>) -> u64 {
        let changes_before = self.changes.len();
        let gap = self.gap.get_or_insert_with(|| Gap {
            changes_before,
            from: Some(from()),
            target: None,
            epoch: 0,
            is_resync: false,
            initial: None,
        });
        gap.target = target;
        gap.epoch += 1;
        let dropped = self.changes.len() - gap.changes_before;
        if dropped > 0 {
            self.bytes -= self.changes.drain(gap.changes_before..).map(|queued| queued.change.weight()).sum::<usize>();
            self.changes.shrink_to_fit();
        }
        dropped as u64
    }

    /// The next change, unless the gap comes first.
    pub fn pop(&mut self) -> Option<Queued> {
        if let Some(gap) = &mut self.gap {
            gap.changes_before = gap.changes_before.checked_sub(1)?;
        }
        let queued = self.changes.pop_front()?;
        self.bytes -= queued.change.weight();
        if self.changes.is_empty() && self.changes.capacity() > IDLE_CAPACITY {
            self.changes = VecDeque::new();
        }
        Some(queued)
    }
}

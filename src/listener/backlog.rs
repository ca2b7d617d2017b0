//! What a listener has yet to receive: a bounded queue of changes, with at most one gap in it.
//!
//! ```text
//!  given so far -- changes before --> from ==== gap ====> target -- changes after --> the view as it is now
//! ```
//!
//! A gap stands for the difference between two snapshots of the listener's view, and costs nothing for each change that
//! it covers. The initial replay, relists, resyncs and catch-ups are all gaps. A change arrives in one of three ways:
//!
//! 1. It fits, and is queued.
//! 2. It does not, and there is no gap: one is made from the view as it was just before, with no target.
//! 3. It does not, and there is a gap: that loses its target, and the changes after it are dropped.
//!
//! While the gap has no target, changes are only counted. The listener takes the view as it is then for a target when
//! it gets there, so a stalled listener holds its queue and one snapshot.

use super::{change::Change, members::Members, patrol::Sightings};
use crate::{
    object::Interned,
    store::{Chunk, Entry, Slots},
};
use std::{
    collections::{BTreeSet, VecDeque},
    sync::Arc,
    task::Waker,
};

/// An empty queue keeps no more room than this.
const IDLE_CAPACITY: usize = 8;
/// A listener that has let this many of the watch's turns pass is stalled, and is given no more until it reads again.
const MAX_UNHEEDED_TURNS: u8 = 16;

/// Counts the changes and snapshots that a listener has been sent. It is what a flush waits for.
pub(super) type Serial = u64;

pub(super) struct Queued {
    pub change: Change,
    slot: u32,
    pub serial: Serial,
}

#[derive(Clone)]
pub(super) struct Target {
    pub slots: Slots,
    /// The target includes everything up to this.
    pub covers: Serial,
}

/// What a listener must know of a gap, besides its target. It takes this whenever it turns to a new target.
#[derive(Default)]
pub(super) struct Briefing {
    /// Slots whose object left the view among the dropped changes. They spare a search of the whole store for
    /// deletions.
    pub vacated: BTreeSet<u32>,
    /// A snapshot has come, so any slot may have been vacated.
    pub has_snapshot: bool,
    /// If the gap completes the initial replay, the greatest `born` that is initial.
    pub initial: Option<u64>,
}

pub(super) struct Gap {
    changes_before: usize,
    /// Taken by the listener when it starts on the gap.
    pub from: Option<Slots>,
    pub target: Option<Target>,
    /// Counts how often the gap was opened or lost its target, so that the listener knows to turn to a new one.
    pub epoch: u64,
    pub is_resync: bool,
    pub briefing: Briefing,
}

pub(super) struct Backlog {
    changes: VecDeque<Queued>,
    bytes: usize,
    max_events: usize,
    max_bytes: usize,
    pub gap: Option<Gap>,
    /// Only for a listener with a filter. The view of any other is the store.
    pub members: Option<Members>,
    /// Changes that were dropped, and that the listener has not been told of.
    pub missed: u64,
    /// Changes that have ever been dropped for want of room.
    pub overflowed: u64,
    pub sightings: Sightings,
    pub sent: Serial,
    /// The listener has dealt with everything up to this.
    pub handled: Serial,
    /// Someone waits for `handled` to move.
    pub is_flushing: bool,
    pub unheeded_turns: u8,
    pub waker: Option<Waker>,
    /// Nothing more will be sent.
    pub is_closed: bool,
    /// Nothing more will be handled.
    pub is_dropped: bool,
}

impl Backlog {
    pub fn new(max_events: usize, max_bytes: usize) -> Self {
        Self {
            changes: VecDeque::new(),
            bytes: 0,
            max_events,
            max_bytes,
            gap: None,
            members: None,
            missed: 0,
            overflowed: 0,
            sightings: Sightings::default(),
            sent: 0,
            handled: 0,
            is_flushing: false,
            unheeded_turns: 0,
            waker: None,
            is_closed: false,
            is_dropped: false,
        }
    }

    pub fn len(&self) -> usize {
        self.changes.len()
    }

    pub fn queue_bytes(&self) -> usize {
        self.changes.capacity() * size_of::<Queued>()
    }

    /// Each with its slot.
    pub fn queued_versions(&self) -> Vec<(usize, Interned)> {
        let in_slot =
            |queued: &Queued| queued.change.versions().map(|one| (queued.slot as usize, one.clone())).collect();
        self.changes.iter().flat_map::<Vec<_>, _>(in_slot).collect()
    }

    /// Whether changes are being dropped until the listener catches up.
    fn is_overflowed(&self) -> bool {
        self.gap.as_ref().is_some_and(|gap| gap.target.is_none())
    }

    /// Whether the listener is owed changes that its queue does not show.
    pub fn is_lagging(&self) -> bool {
        // A resync owes nothing, unless an overflow or a relist has been added to it.
        self.gap.as_ref().is_some_and(|gap| !gap.is_resync || gap.epoch > 1)
    }

    /// How heavy the next change may be before the listener should get a turn first. That is at half of either bound,
    /// which leaves room for a listener on another thread, or one that has a gap to get through.
    pub fn headroom(&self) -> usize {
        if self.changes.is_empty() || self.is_overflowed() || self.unheeded_turns >= MAX_UNHEEDED_TURNS {
            usize::MAX
        } else if self.changes.len() >= self.max_events / 2 {
            0
        } else {
            (self.max_bytes / 2).saturating_sub(self.bytes)
        }
    }

    pub fn note_turn_given(&mut self) {
        self.unheeded_turns = self.unheeded_turns.saturating_add(u8::from(!self.changes.is_empty()));
    }

    /// Queues a change if it fits, and returns how many were dropped. `store_before` gives the store without it.
    pub fn push(&mut self, change: Change, slot: usize, store_before: impl FnOnce() -> Slots) -> u64 {
        self.sent += 1;
        let (weight, queued) = (change.weight(), Queued { change, slot: slot as u32, serial: self.sent });
        let fits = self.changes.len() < self.max_events && self.bytes + weight <= self.max_bytes;
        if !self.is_overflowed() && (fits || self.changes.is_empty()) {
            self.bytes += weight;
            self.changes.push_back(queued);
            self.check();
            return 0;
        }
        // Cases 2 and 3.
        let (gap, dropped) = self.reopen_gap(store_before);
        gap.cover(&queued);
        self.missed += 1;
        self.overflowed += dropped + 1;
        self.check();
        dropped + 1
    }

    /// Follows an update on paths that the listener does not watch, so that the target pins no old version.
    pub fn skip(&mut self, slot: usize, old: &Entry, new: &Entry) {
        debug_assert_eq!(old.born, new.born);
        if let Some(Gap { target: Some(Target { slots, .. }), .. }) = &mut self.gap
            && slots.holds(slot, &old.interned)
        {
            slots.set(slot, Some(new.clone()));
        }
    }

    /// Queues the step from one snapshot of the store to the next, and returns how many queued changes that dropped.
    /// `to_members` makes the same step in the members, if there are any.
    pub fn push_snapshot(
        &mut self,
        (from, to): (&Slots, &Slots),
        to_members: Vec<(usize, Option<Arc<Chunk>>)>,
        initial: Option<u64>,
    ) -> u64 {
        self.sent += 1;
        let was_overflowed = self.is_overflowed();
        let (gap, dropped) = self.reopen_gap(|| from.clone());
        gap.briefing.has_snapshot = true;
        gap.briefing.initial = gap.briefing.initial.or(initial);
        if let Some(members) = &mut self.members {
            to_members.into_iter().for_each(|(index, chunk)| _ = members.slots.set_chunk(index, chunk));
        }
        if !was_overflowed {
            self.aim_at(to);
        }
        dropped
    }

    /// Queues a pass over the view. There must be no gap.
    pub fn push_resync(&mut self, store: &Slots) {
        debug_assert!(self.gap.is_none());
        self.reopen_gap(|| store.clone()).0.is_resync = true;
        self.aim_at(store);
    }

    /// Gives the gap the view as it is now for a target.
    pub fn aim_at(&mut self, store: &Slots) {
        let target =
            Target { slots: self.members.as_ref().map_or(store, |members| &members.slots).clone(), covers: self.sent };
        if let Some(gap) = &mut self.gap {
            gap.target = Some(target);
        }
        self.check();
    }

    /// Takes the members of a chunk that has not changed since the listener was made. They were in every target so far.
    pub fn note_judged(&mut self, index: usize, chunk: Option<Arc<Chunk>>) {
        if self.members.as_mut().is_some_and(|members| members.note_judged(index, chunk.clone()))
            && let Some(Gap { target: Some(target), .. }) = &mut self.gap
        {
            target.slots.set_chunk(index, chunk);
        }
    }

    /// Makes a gap at the end of the queue, or drops what follows the gap that is there and counts it as missed. Either
    /// way it has no target. Returns it, and how much was dropped.
    fn reopen_gap(&mut self, store_before: impl FnOnce() -> Slots) -> (&mut Gap, u64) {
        let gap = self.gap.get_or_insert_with(|| Gap {
            changes_before: self.changes.len(),
            from: Some(self.members.as_ref().map_or_else(store_before, |members| members.slots.clone())),
            target: None,
            epoch: 0,
            is_resync: false,
            briefing: Briefing::default(),
        });
        gap.target = None;
        gap.epoch += 1;
        let dropped = (self.changes.len() - gap.changes_before) as u64;
        if dropped > 0 {
            for queued in self.changes.drain(gap.changes_before..) {
                self.bytes -= queued.change.weight();
                gap.cover(&queued);
            }
            self.changes.shrink_to_fit();
        }
        self.missed += dropped;
        (gap, dropped)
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
        self.check();
        Some(queued)
    }

    /// Gives up every object. The caller drops them once it has let go of the lock.
    pub fn clear(&mut self) -> impl Sized + use<> {
        (self.bytes, self.missed) = (0, 0);
        (std::mem::take(&mut self.changes), self.gap.take(), self.members.take())
    }

    fn check(&self) {
        let len = self.changes.len();
        debug_assert!(len <= 1 || (len <= self.max_events && self.bytes <= self.max_bytes), "past its bounds");
        debug_assert_eq!(len == 0, self.bytes == 0);
        debug_assert!(self.handled <= self.sent && self.changes.back().is_none_or(|last| last.serial <= self.sent));
        match &self.gap {
            Some(Gap { target: Some(_), changes_before, .. }) => debug_assert!(*changes_before <= len),
            Some(Gap { target: None, changes_before, .. }) => {
                debug_assert_eq!(*changes_before, len, "queued behind no target")
            }
            None => {
                debug_assert_eq!(self.missed, 0, "changes were dropped with no gap to cover them");
                debug_assert!(self.members.as_ref().is_none_or(|members| members.any_unjudged().is_none()));
            }
        }
    }
}

impl Gap {
    fn cover(&mut self, dropped: &Queued) {
        if matches!(dropped.change, Change::Deleted { .. } | Change::Replaced { .. }) {
            self.briefing.vacated.insert(dropped.slot);
        }
    }
}

//! Works through a gap: turns the difference between what a listener has seen and a snapshot into changes.
//!
//! 1. Deletions come first, since a key may have come back in another slot.
//! 2. The rest is laps over the slots. When the target is replaced, the lap goes on from where it is, and it ends where
//!    the slots ended when it began. So every key gets its turn, however fast the store changes or grows.
//! 3. The sweep is over when a whole lap has had one target.

use super::{
    backlog::{Briefing, Serial, Target},
    change::Change,
};
use crate::{
    object::Interned,
    store::{CHUNK, Cache, Entry, Slots},
};
use std::collections::{BTreeMap, BTreeSet};

pub(super) enum Found {
    Change {
        change: Change,
        is_initial: bool,
    },
    /// The object's turn in a resync, and the version before it if it has changed since the resync began.
    Resync {
        old: Option<Interned>,
        new: Interned,
    },
    /// Every key has been given as it was at `covers`, or later.
    EndOfLap {
        covers: Serial,
        was_initial: bool,
        was_last: bool,
    },
    /// Nothing so far. No call looks at more than a chunk, so that the caller can take turns.
    Nothing,
}

#[derive(Default)]
struct Lap {
    number: u64,
    next_slot: usize,
    end: usize,
    covers: Serial,
    /// The target has not been replaced since the lap began.
    is_last: bool,
    is_resync: bool,
    /// If it is the initial replay, the greatest `born` that is initial.
    initial: Option<u64>,
}

#[derive(Default)]
pub(super) struct Sweep {
    /// What the listener has been given, kept up to date change by change.
    seen: Slots,
    pub epoch: u64,
    /// Where to look for deletions: these slots, and every slot from this one on.
    vacated: BTreeSet<u32>,
    search_from: Option<usize>,
    /// Objects that still exist, and have only left the view. They go at the end of the lap, or when their key is back.
    leavers: BTreeMap<String, (usize, Entry)>,
    lap: Lap,
    /// The lap and slot before which the listener is not told again that it lags. Were it told every time, a very slow
    /// listener would get nothing else.
    quiet_until: (u64, usize),
}

impl Sweep {
    pub fn new(seen: Slots, is_resync: bool) -> Self {
        Self { seen, lap: Lap { is_resync, ..Lap::default() }, ..Self::default() }
    }

    pub fn aim(&mut self, target: &Target, epoch: u64, Briefing { vacated, has_snapshot, initial }: Briefing) {
        self.epoch = epoch;
        if self.vacated.is_empty() {
            self.vacated = vacated;
        } else {
            self.vacated.extend(vacated);
        }
        if has_snapshot {
            self.search_from = Some(0);
        }
        self.lap.is_last = false;
        self.lap.initial = self.lap.initial.or(initial);
        if self.lap.next_slot == 0 || initial.is_some() {
            self.begin_lap(target);
        }
    }

    fn begin_lap(&mut self, target: &Target) {
        self.lap = Lap { next_slot: 0, end: target.slots.span(), covers: target.covers, is_last: true, ..self.lap };
    }

    /// Whether the listener may be told now that it lags. If so, that is the last time for a whole lap.
    pub fn may_report_lag(&mut self) -> bool {
        let may = (self.lap.number, self.lap.next_slot) >= self.quiet_until;
        if may {
            self.quiet_until = (self.lap.number + 1, self.lap.next_slot);
        }
        may
    }

    pub fn next(&mut self, target: &Target, cache: &Cache) -> Found {
        if let Some(slot) = self.vacated.pop_first() {
            return self.look_for_deletion(slot as usize, &target.slots, cache);
        }
        if let Some(start) = self.search_from {
            return self.search_chunk(start, &target.slots, cache);
        }
        if self.lap.next_slot < self.lap.end {
            return self.visit_chunk(&target.slots, cache);
        }
        if let Some((_, (slot, leaver))) = self.leavers.pop_first() {
            return departure(slot, leaver, cache);
        }
        let Lap { number, covers, initial, is_last, .. } = self.lap;
        self.lap = Lap { number: number + 1, ..Lap::default() };
        self.begin_lap(target);
        Found::EndOfLap { covers, was_initial: initial.is_some(), was_last: is_last }
    }

    /// The first slot from `start` on in a chunk that may differ from the target's.
    fn next_unshared(&self, target: &Slots, start: usize) -> Option<usize> {
        Some(start.max(self.seen.next_unshared(target, start / CHUNK)? * CHUNK))
    }

    fn search_chunk(&mut self, start: usize, target: &Slots, cache: &Cache) -> Found {
        self.search_from = self.next_unshared(target, start).filter(|&slot| slot < self.seen.span());
        for slot in self.search_from.into_iter().flat_map(rest_of_chunk) {
            self.search_from = Some(slot + 1);
            if let found @ Found::Change { .. } = self.look_for_deletion(slot, target, cache) {
                return found;
            }
        }
        Found::Nothing
    }

    fn look_for_deletion(&mut self, slot: usize, target: &Slots, cache: &Cache) -> Found {
        let is_gone = |seen: &Entry| target.get(slot).is_none_or(|now| now.born != seen.born);
        let Some(gone) = self.seen.get(slot).is_some_and(is_gone).then(|| self.seen.set(slot, None)).flatten() else {
            return Found::Nothing;
        };
        if !cache.has_born(slot, gone.born) {
            return departure(slot, gone, cache);
        }
        self.leavers.insert(gone.interned.key().to_owned(), (slot, gone));
        Found::Nothing
    }

    fn visit_chunk(&mut self, target: &Slots, cache: &Cache) -> Found {
        if !self.lap.is_resync {
            let next = self.next_unshared(target, self.lap.next_slot);
            self.lap.next_slot = next.map_or(self.lap.end, |slot| slot.min(self.lap.end));
        }
        if self.lap.next_slot == self.lap.end {
            return Found::Nothing;
        }
        for slot in rest_of_chunk(self.lap.next_slot) {
            let key = target.get(slot).filter(|_| !self.leavers.is_empty()).map(|now| now.interned.key());
            if let Some((slot, leaver)) = key.and_then(|key| self.leavers.remove(key)) {
                return departure(slot, leaver, cache);
            }
            let found = self.visit(slot, target);
            self.lap.next_slot = slot + 1;
            if self.lap.next_slot.is_multiple_of(CHUNK) {
                self.seen.share_if_equal(target, slot / CHUNK);
            }
            if !matches!(found, Found::Nothing) {
                return found;
            }
        }
        Found::Nothing
    }

    fn visit(&mut self, slot: usize, target: &Slots) -> Found {
        let now = target.get(slot);
        debug_assert!(
            self.seen.get(slot).is_none_or(|seen| now.is_some_and(|now| now.born == seen.born)),
            "a deletion was overlooked"
        );
        let Some(now) = now else { return Found::Nothing };
        let new = || now.interned.clone();
        if self.seen.holds(slot, &now.interned) {
            return if self.lap.is_resync { Found::Resync { old: None, new: new() } } else { Found::Nothing };
        }
        match self.seen.set(slot, Some(now.clone())) {
            Some(old) if self.lap.is_resync => Found::Resync { old: Some(old.interned), new: new() },
            Some(old) => Found::Change { change: Change::Updated { old: old.interned, new: new() }, is_initial: false },
            None => {
                let is_initial = self.lap.initial.is_some_and(|born| now.born <= born);
                Found::Change { change: Change::Added(new()), is_initial }
            }
        }
    }
}

fn rest_of_chunk(slot: usize) -> std::ops::Range<usize> {
    slot..(slot / CHUNK + 1) * CHUNK
}

/// It is a tombstone unless the object still exists.
fn departure(slot: usize, Entry { interned, born }: Entry, cache: &Cache) -> Found {
    let last = cache.has_born(slot, born).then(|| interned.clone());
    Found::Change { change: Change::Deleted { old: interned, last }, is_initial: false }
}

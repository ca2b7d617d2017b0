//! Which keys are ready, delayed and in progress. No lock, no clock and no wakers.

use super::{Table, shrink};
use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    hash::Hash,
    time::Duration,
};
use tokio::time::Instant;

/// The key that has waited longest is overdue after this long, or once this many others have been taken...
const OVERDUE_AFTER: Duration = Duration::from_secs(10);
const OVERDUE_AFTER_TAKES: u64 = 1000;
/// ...and then one take in this many goes to it, whatever its priority.
const TAKES_PER_OVERDUE_KEY: u64 = 5;
/// Timers that are due become ready keys only this far ahead of the workers, and a few at a time beyond that. So a
/// great many that fall due together are spread over the calls that take them.
const READY_AHEAD: usize = 1024;
const MIN_TIMERS_PER_CALL: usize = 4;

/// A key's place in line, or the time that it takes one.
#[derive(Clone, Copy)]
pub(super) struct Ticket {
    pub priority: i32,
    /// When the key was first asked for, or when its timer is due.
    pub at: Instant,
    /// The count of adds when the key turned dirty. A timer has none.
    pub add: u64,
    /// The count of takes then.
    takes: u64,
    serial: u64,
    /// The timer is for a retry, which a drain still makes.
    is_retry: bool,
}

impl Ticket {
    fn by_priority(self) -> (Reverse<i32>, u64) {
        (Reverse(self.priority), self.serial)
    }

    fn by_time(self) -> (Instant, u64) {
        (self.at, self.serial)
    }
}

/// The orderings are trees, not heaps, so that moving a key leaves no stale entry behind.
pub(super) struct Keys<T> {
    /// Keys that need work. Each is either in `ready` or in `in_progress`.
    dirty: Table<T, Ticket>,
    ready: BTreeMap<(Reverse<i32>, u64), T>,
    /// The places in `ready`, by the add that made each key dirty.
    ready_by_age: BTreeMap<u64, (Reverse<i32>, u64)>,
    takes: u64,
    in_progress: Table<T, Instant>,
    timers: Table<T, Ticket>,
    schedule: BTreeMap<(Instant, u64), T>,
    /// Set by a drain: every timer has been due since then.
    all_due_at: Option<Instant>,
    serial: u64,
    /// How often a key has turned dirty.
    adds: u64,
    /// The adds whose work has yet to end.
    unfinished: BTreeSet<u64>,
}

impl<T> Keys<T> {
    pub fn new() -> Self {
        Self {
            dirty: Table::default(),
            ready: BTreeMap::new(),
            ready_by_age: BTreeMap::new(),
            takes: 0,
            in_progress: Table::default(),
            timers: Table::default(),
            schedule: BTreeMap::new(),
            all_due_at: None,
            serial: 0,
            adds: 0,
            unfinished: BTreeSet::new(),
        }
    }

    pub fn adds(&self) -> u64 {
        self.adds
    }

    pub fn takes(&self) -> u64 {
        self.takes
    }

    pub fn has_finished(&self, adds: u64) -> bool {
        self.unfinished.first().is_none_or(|oldest| *oldest > adds)
    }

    pub fn finish(&mut self, add: u64) {
        self.unfinished.remove(&add);
    }

    /// A key that is in several states counts for each.
    pub fn len(&self) -> usize {
        self.ready.len() + self.timers.len() + self.in_progress.len()
    }

    /// An estimate, in which a key owns about as much as `namespace/name` does, and trees are half full.
    pub fn bytes(&self) -> usize {
        let owned = if std::mem::needs_drop::<T>() { 48 } else { 0 };
        let tables = (self.dirty.capacity() + self.timers.capacity()) * size_of::<(T, Ticket)>();
        tables + self.len() * 2 * (owned + size_of::<(T, Ticket)>())
    }

    pub fn ready_len(&self) -> usize {
        self.ready.len()
    }

    /// The ready keys, and those whose timer is due and has yet to be looked at.
    pub fn due_len(&self, now: Instant) -> usize {
        let due_timers = if self.all_due_at.is_some() {
            self.schedule.len()
        } else {
            self.schedule.range(..=(now, u64::MAX)).count()
        };
        self.ready.len() + due_timers
    }

    /// Whether no key needs work, now or later.
    pub fn is_spent(&self) -> bool {
        self.dirty.is_empty() && self.schedule.is_empty()
    }

    pub fn dirty_len(&self) -> usize {
        self.dirty.len()
    }

    /// The keys in progress, each with the time that it was taken.
    pub fn in_progress(&self) -> &Table<T, Instant> {
        &self.in_progress
    }

    pub fn next_timer(&self) -> Option<Instant> {
        self.schedule.first_key_value().map(|((at, _), _)| self.all_due_at.map_or(*at, |all| all.min(*at)))
    }

    fn ticket(&mut self, priority: i32, at: Instant) -> Ticket {
        self.serial += 1;
        Ticket { priority, at, add: 0, takes: self.takes, serial: self.serial, is_retry: false }
    }
}

impl<T: Hash + Eq + Clone> Keys<T> {
    pub fn is_dirty(&self, key: &T) -> bool {
        self.dirty.contains_key(key)
    }

    /// Marks the key dirty. If it is already, only a higher priority moves it: to the back of that priority.
    pub fn add(&mut self, key: T, priority: i32, now: Instant) {
        let (since, add, takes) = match self.dirty.get(&key) {
            Some(old) if old.priority >= priority => return,
            Some(old) => {
                self.ready.remove(&old.by_priority());
                (old.at, old.add, old.takes)
            }
            None => {
                self.adds += 1;
                self.unfinished.insert(self.adds);
                (now, self.adds, self.takes)
            }
        };
        let ticket = Ticket { add, takes, ..self.ticket(priority, since) };
        if !self.in_progress.contains_key(&key) {
            self.make_ready(key.clone(), ticket);
        }
        self.dirty.insert(key, ticket);
    }

    fn make_ready(&mut self, key: T, ticket: Ticket) {
        self.ready.insert(ticket.by_priority(), key);
        self.ready_by_age.insert(ticket.add, ticket.by_priority());
        debug_assert_eq!(self.ready.len(), self.ready_by_age.len());
    }

    /// Sets the key's one timer, keeping the earlier time and the higher priority.
    pub fn add_at(&mut self, key: T, mut priority: i32, at: Instant, mut is_retry: bool) {
        if let Some(old) = self.timers.get_mut(&key) {
            priority = priority.max(old.priority);
            is_retry |= old.is_retry;
            if old.at <= at {
                *old = Ticket { priority, is_retry, ..*old };
                return;
            }
            self.schedule.remove(&old.by_time());
        }
        let ticket = Ticket { is_retry, ..self.ticket(priority, at) };
        self.schedule.insert(ticket.by_time(), key.clone());
        self.timers.insert(key, ticket);
    }

    #[cfg(feature = "runtime")]
    pub fn timer_of(&self, key: &T) -> Option<Instant> {
        self.timers.get(key).map(|timer| timer.at)
    }

    /// Removes the key's timer and tells its priority.
    pub fn cancel_timer(&mut self, key: &T) -> Option<i32> {
        let timer = self.timers.remove(key)?;
        self.schedule.remove(&timer.by_time());
        shrink(&mut self.timers);
        Some(timer.priority)
    }

    /// Drops the timers that are not due, and tells how many there were. The rest count as ready keys.
    pub fn drop_later_timers(&mut self, now: Instant) -> usize {
        let later = if self.all_due_at.is_some() { BTreeMap::new() } else { self.schedule.split_off(&(now, u64::MAX)) };
        later.values().for_each(|key| _ = self.timers.remove(key));
        shrink(&mut self.timers);
        later.len()
    }

    pub fn fire_due_timers(&mut self, now: Instant) {
        for _ in 0..READY_AHEAD.saturating_sub(self.ready.len()).max(MIN_TIMERS_PER_CALL) {
            if self.next_timer().is_none_or(|at| at > now) {
                return;
            }
            self.fire_next_timer(now);
        }
    }

    /// Makes every retry due, and drops the other timers that are not. Tells how many those were.
    pub fn keep_only_retries(&mut self, now: Instant) -> usize {
        let before = self.schedule.len();
        self.timers.retain(|_, timer| timer.is_retry || timer.at <= now);
        self.schedule.retain(|_, key| self.timers.contains_key(key));
        shrink(&mut self.timers);
        let dropped = before - self.schedule.len();
        self.all_due_at.get_or_insert(now);
        self.fire_due_timers(now);
        dropped
    }

    /// That is the earliest, unless one that has only just become due is more urgent. It must not wait behind a crowd.
    fn fire_next_timer(&mut self, now: Instant) {
        let latest = self.schedule.range(..=(now, u64::MAX)).rev().take(MIN_TIMERS_PER_CALL);
        let urgency = |(place, key): &(&(Instant, u64), &T)| {
            (self.timers.get(*key).map(|timer| timer.priority), Reverse(**place))
        };
        let next = latest.chain(self.schedule.first_key_value()).max_by_key(urgency).map(|(place, _)| *place);
        if let Some(((at, _), key)) = next.and_then(|place| self.schedule.remove_entry(&place))
            && let Some(priority) = self.cancel_timer(&key)
        {
            self.add(key, priority, at.min(now));
        }
    }

    /// The place of the key that has waited longest, if it is overdue and this take is one of those kept for such keys.
    fn overdue(&self, now: Instant) -> Option<(Reverse<i32>, u64)> {
        let (_, &place) =
            self.ready_by_age.first_key_value().filter(|_| self.takes.is_multiple_of(TAKES_PER_OVERDUE_KEY))?;
        let ticket = self.dirty.get(self.ready.get(&place)?)?;
        (now - ticket.at >= OVERDUE_AFTER || self.takes - ticket.takes >= OVERDUE_AFTER_TAKES).then_some(place)
    }

    /// Moves the next ready key to those in progress.
    pub fn take(&mut self, now: Instant) -> Option<(T, Ticket)> {
        let first = *self.ready.first_key_value()?.0;
        self.takes += 1;
        let key = self.ready.remove(&self.overdue(now).unwrap_or(first))?;
        let (twin, ticket) = self.dirty.remove_entry(&key)?;
        self.ready_by_age.remove(&ticket.add);
        shrink(&mut self.dirty);
        self.in_progress.insert(twin, now);
        Some((key, ticket))
    }

    /// Ends the key's time in progress, and tells when that began.
    pub fn done(&mut self, key: &T) -> Option<Instant> {
        let (key, started) = self.in_progress.remove_entry(key)?;
        shrink(&mut self.in_progress);
        if let Some(ticket) = self.dirty.get_mut(&key) {
            self.serial += 1;
            ticket.serial = self.serial;
            let ticket = *ticket;
            self.make_ready(key, ticket);
        }
        Some(started)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tables_shrink_back_after_a_burst() {
        const BURST: u32 = 100_000;
        let (mut keys, now) = (Keys::new(), Instant::now());
        (0..BURST).for_each(|key| keys.add_at(key, 0, now, false));
        while keys.next_timer().is_some() {
            keys.fire_due_timers(now);
        }
        assert_eq!(std::iter::from_fn(|| keys.take(now)).count(), BURST as usize);
        (0..BURST).for_each(|key| assert!(keys.done(&key).is_some()));
        for capacity in [keys.timers.capacity(), keys.dirty.capacity(), keys.in_progress.capacity()] {
            assert!(capacity <= 256, "{capacity}");
        }
    }

    #[test]
    fn moving_a_key_leaves_no_stale_entry() {
        let (mut keys, now) = (Keys::new(), Instant::now());
        for step in 0..1000 {
            keys.add("a", step, now);
            keys.add_at("a", step, now + Duration::from_secs(2000 - step as u64), false);
        }
        assert_eq!((keys.ready.len(), keys.schedule.len()), (1, 1));
    }
}

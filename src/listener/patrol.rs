//! Notices consumers that are stuck, that keep overflowing, or that pile up, and warns of them.
//!
//! The patrol has no timer. It goes round when the writer has just been at work, as after an event or a bookmark.

use super::{
    backlog::Backlog,
    consumer::{Consumer, Reader, Site},
    hub::Hub,
};
use crate::time::Reminder;
use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};
use tokio::time::Instant;

const ROUND_INTERVAL: Duration = Duration::from_secs(10);
/// A trouble is told of once it has lasted so long. A burst or a slow start is over by then.
const PATIENCE: Duration = Duration::from_secs(60);
/// Overflows that are further apart do not belong together.
const OVERFLOW_MEMORY: Duration = Duration::from_secs(300);
/// Fewer consumers from one line of source are no pile.
const SMALLEST_PILE: usize = 100;
/// So many are a pile even in the program's start.
const CERTAIN_PILE: usize = 10_000;
/// One round names no more consumers, since many that have trouble at once have one cause.
const MAX_NAMED: usize = 5;

/// When the next round is due. It is asked after every event, so it takes no lock.
pub(super) struct Schedule {
    epoch: Instant,
    next_second: AtomicU64,
}

impl Schedule {
    pub fn new() -> Self {
        Self { epoch: Instant::now(), next_second: 0.into() }
    }

    #[inline]
    fn take_turn(&self) -> Option<Instant> {
        let now = Instant::now();
        let second = (now - self.epoch).as_secs();
        (second >= self.next_second.load(Relaxed)).then(|| {
            self.next_second.store(second + ROUND_INTERVAL.as_secs(), Relaxed);
            now
        })
    }
}

/// What earlier rounds have seen of one backlog.
#[derive(Default)]
pub(super) struct Sightings {
    /// Since when events have been waiting while the consumer's count of steps stayed at this.
    standstill: Option<(u64, Instant)>,
    overflowed: u64,
    /// The first and the latest round that found more changes lost to an overflow.
    overflowing: Option<(Instant, Instant)>,
    last_round: Option<Instant>,
}

impl Backlog {
    /// How long a handler's call has run, or at least how long a listener has left its events waiting.
    pub(super) fn standstill(&mut self, consumer: &Consumer, now: Instant) -> Option<Duration> {
        let (steps, is_owed) = (consumer.steps(), self.len() > 0 || self.is_lagging());
        let earlier = self.sightings.standstill.filter(|&(earlier, _)| earlier == steps);
        self.sightings.standstill = is_owed.then(|| earlier.unwrap_or((steps, now)));
        consumer.call_age(now).or(self.sightings.standstill.map(|(_, since)| now - since))
    }

    /// For how long overflows have kept coming, if one has come since the last round.
    fn overflowing(&mut self, now: Instant) -> Option<Duration> {
        let sightings = &mut self.sightings;
        // Rounds can be minutes apart, and the overflow may have come just after the one before.
        let last_round = sightings.last_round.replace(now).unwrap_or(now);
        if std::mem::replace(&mut sightings.overflowed, self.overflowed) == self.overflowed {
            return None;
        }
        let earlier = sightings.overflowing.filter(|&(_, latest)| now - latest < OVERFLOW_MEMORY);
        let first = earlier.map_or(now, |(first, _)| first);
        sightings.overflowing = Some((first, now));
        Some(last_round - first)
    }
}

/// The consumers that one line of source has made, for as long as any is left.
pub(super) struct Cohort {
    live: usize,
    made: usize,
    began: Instant,
    /// So many are a pile. It is set once those of the program's start have been made.
    pile: Option<usize>,
    /// Keeps many consumers with one fault from each getting a warning.
    reminder: Reminder,
}

#[derive(Default)]
pub(super) struct Cohorts(BTreeMap<Site, Cohort>);

impl Cohorts {
    /// Returns the size of the cohort if it has now become a pile, or a much larger one.
    pub fn add(&mut self, site: Site) -> Option<usize> {
        let now = Instant::now();
        let new = || Cohort { live: 0, made: 0, began: now, pile: None, reminder: Reminder::default() };
        let cohort = self.0.entry(site).or_insert_with(new);
        if now - cohort.began >= PATIENCE {
            cohort.pile.get_or_insert(SMALLEST_PILE.max(2 * cohort.live));
        } else if cohort.live >= CERTAIN_PILE {
            cohort.pile.get_or_insert(CERTAIN_PILE);
        }
        cohort.live += 1;
        cohort.made += 1;
        // Where most are dropped again, as with one for each client of a server, the rest are more likely in use.
        let margin = if 2 * cohort.live > cohort.made { 1 } else { 10 };
        let pile = cohort.pile.as_mut().filter(|pile| cohort.live >= margin * **pile)?;
        *pile = 4 * cohort.live;
        Some(cohort.live)
    }

    pub fn remove(&mut self, site: Site) {
        self.0.get_mut(site).into_iter().for_each(|cohort| cohort.live -= 1);
        if self.0.get(site).is_some_and(|cohort| cohort.live == 0) {
            self.0.remove(site);
        }
    }

    fn is_warning_due(&self, consumer: &Consumer, now: Instant) -> bool {
        self.0.get(consumer.site).is_some_and(|cohort| cohort.reminder.is_due(now))
            && consumer.reminder.lock().is_due(now)
    }

    /// It counts for the consumer's whole cohort.
    fn note_warning(&mut self, consumer: &Consumer, now: Instant) {
        consumer.reminder.lock().note_given(now);
        if let Some(cohort) = self.0.get_mut(consumer.site).filter(|cohort| cohort.reminder.is_due(now)) {
            cohort.reminder.note_given(now);
        }
    }
}

enum Trouble {
    Stuck(Duration),
    Overflowing { missed: u64 },
}

impl Hub {
    #[inline]
    pub(super) fn patrol_if_due(&self) {
        if let Some(now) = self.schedule.take_turn() {
            self.find_troubles(now).into_iter().for_each(|(consumer, trouble)| self.warn(&consumer, trouble));
        }
    }

    fn find_troubles(&self, now: Instant) -> Vec<(Arc<Consumer>, Trouble)> {
        let (registry, mut troubles) = (&mut *self.registry.lock(), Vec::<(Arc<Consumer>, _)>::new());
        for queue in registry.queues.values().filter(|queue| queue.consumer.reader != Reader::Follower) {
            let mut backlog = queue.backlog.lock();
            let trouble = match (backlog.standstill(&queue.consumer, now), backlog.overflowing(now)) {
                (Some(time), _) if time >= PATIENCE => Trouble::Stuck(time),
                (_, Some(time)) if time >= PATIENCE => Trouble::Overflowing { missed: backlog.overflowed },
                _ => continue,
            };
            let is_named = troubles.iter().any(|(named, _)| named.identity() == queue.consumer.identity());
            if !is_named && troubles.len() < MAX_NAMED && registry.cohorts.is_warning_due(&queue.consumer, now) {
                troubles.push((queue.consumer.clone(), trouble));
            }
        }
        troubles.iter().for_each(|(consumer, _)| registry.cohorts.note_warning(consumer, now));
        troubles
    }

    fn warn(&self, consumer: &Consumer, trouble: Trouble) {
        let cache = &*self.cache.subject;
        match trouble {
            Trouble::Stuck(time) if consumer.reader == Reader::Handler => tracing::warn!(
                cache,
                "{consumer} has been stuck for {} s; give what its callback waits for a timeout, or move that work \
                 to a work queue",
                time.as_secs(),
            ),
            Trouble::Stuck(time) => tracing::warn!(
                cache,
                "{consumer} has taken none of its waiting events for {} s; keep polling it, or drop it",
                time.as_secs(),
            ),
            Trouble::Overflowing { missed } => tracing::warn!(
                cache,
                "{consumer} keeps overflowing, and has missed {missed} changes; let it skip the updates that it does \
                 not need with `ListenerOptions::ignore` or `only`, or move its work to a work queue",
            ),
        }
    }

    /// No lock may be held.
    pub(super) fn warn_of_pile(&self, consumer: &Consumer, count: usize) {
        // The first informer of a set speaks for all.
        let (now, mut reminder) = (Instant::now(), consumer.reminder.lock());
        if reminder.is_due(now) {
            reminder.note_given(now);
            drop(reminder);
            let (cache, reader, file, line) =
                (&*self.cache.subject, consumer.reader, consumer.site.file(), consumer.site.line());
            tracing::warn!(
                cache,
                "{count} {reader}s from {file}:{line} are alive, and more keep coming; make one and share it, or drop \
                 each when its work is done",
            );
        }
    }
}

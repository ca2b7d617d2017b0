//! When a snapshot is taken although nothing has failed.
//!
//! Some faults cannot be noticed: a restore that the server has outrun, or a server whose cache has stopped following
//! its database (kubernetes/kubernetes#106088). Only a consistent read of the whole collection mends those.

use crate::reflector::options::Relists;
use std::{ops::Range, time::Duration};

/// The wait is random, so that agents that started together drift apart. An hour of the day is left for retries.
const DAILY_SECONDS: Range<u64> = 12 * 3600..23 * 3600;
/// On a metered link, the first daily snapshot after this long is a whole list. So one comes each week.
const WHOLE_LIST_AGE: Duration = Duration::from_secs(6 * 24 * 3600);

pub(super) struct Schedule {
    relists: Relists,
    daily_at: Duration,
    /// From this time on, a difference will not do.
    whole_at: Duration,
    /// Whether the snapshot in progress is a consistent read. No other kind puts the next one off.
    pub is_consistent: bool,
    rng: fastrand::Rng,
}

impl Schedule {
    pub fn new(relists: Relists, rng: fastrand::Rng) -> Self {
        let mut schedule =
            Self { relists, daily_at: Duration::ZERO, whole_at: Duration::ZERO, is_consistent: true, rng };
        schedule.note_snapshot(true, Duration::ZERO);
        schedule
    }

    /// Takes the age of an earlier run's last whole list, so that a program that often restarts still gets one.
    pub fn inherit(&mut self, whole_list_age: Option<Duration>) {
        self.whole_at = whole_list_age.map_or(Duration::ZERO, |age| self.whole_at.saturating_sub(age));
    }

    pub fn note_snapshot(&mut self, is_whole: bool, now: Duration) {
        if self.is_consistent {
            self.daily_at = now + Duration::from_secs(self.rng.u64(DAILY_SECONDS));
            if is_whole {
                self.whole_at = now + self.relists.period().unwrap_or(WHOLE_LIST_AGE);
            }
        }
    }

    /// A device that sleeps for most of the day still gets its snapshots on time.
    pub fn note_suspension(&mut self, time: Duration) {
        self.daily_at = self.daily_at.saturating_sub(time);
        self.whole_at = self.whole_at.saturating_sub(time);
    }

    pub fn due_at(&self) -> Option<Duration> {
        match self.relists {
            Relists::Daily => Some(self.daily_at),
            Relists::Every(_) => Some(self.whole_at),
            Relists::Never => None,
        }
    }

    pub fn needs_whole_list(&self, now: Duration) -> bool {
        self.relists != Relists::Never && self.whole_at <= now
    }
}

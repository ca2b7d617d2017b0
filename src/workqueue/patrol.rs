//! Notices workers that are stuck.

use super::keys::Keys;
use crate::time::Reminder;
use std::{collections::HashSet, hash::Hash, time::Duration};
use tokio::time::Instant;

/// Some reconciles wait minutes for a rollout, and are not stuck.
const PATIENCE: Duration = Duration::from_secs(300);

pub(super) struct Patrol<T> {
    /// It stays set when the work ends, so that a busy queue arms no timer for each key.
    next_round: Option<Instant>,
    reminder: Reminder,
    /// Keys in progress that no worker is at.
    pub parked: HashSet<T>,
}

pub(super) struct Stuck<T> {
    /// The key that has been in progress longest, and for how long.
    pub key: T,
    pub time: Duration,
    pub workers: usize,
}

impl<T> Patrol<T> {
    pub fn new() -> Self {
        Self { next_round: None, reminder: Reminder::default(), parked: HashSet::new() }
    }

    pub fn next_round(&self) -> Option<Instant> {
        self.next_round
    }
}

impl<T: Hash + Eq + Clone> Patrol<T> {
    pub fn note_done(&mut self, key: &T) {
        if self.parked.remove(key) && self.parked.is_empty() {
            self.parked = HashSet::new();
        }
    }

    /// Call it after each change of the keys. It gives what is to be warned of.
    pub fn go_round(&mut self, keys: &Keys<T>, now: Instant) -> Option<Stuck<T>> {
        if self.next_round.is_some_and(|due| now < due) {
            return None;
        }
        let at_work = || keys.in_progress().iter().filter(|(key, _)| !self.parked.contains(key));
        let oldest = at_work().min_by_key(|(_, began)| **began);
        let is_stuck = |began: &Instant| now - *began >= PATIENCE;
        self.next_round = oldest.map(|(_, began)| (if is_stuck(began) { now } else { *began }) + PATIENCE);
        let (key, began) = oldest.filter(|(_, began)| is_stuck(began) && self.reminder.is_due(now))?;
        self.reminder.note_given(now);
        let workers = at_work().filter(|(_, began)| is_stuck(began)).count();
        Some(Stuck { key: key.clone(), time: now - *began, workers })
    }
}

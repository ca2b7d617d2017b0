//! Notices the failures that the caller's backoff cannot slow down.
//!
//! kube's backoff starts over at every good item. If each failure leads to a snapshot, as when the program may list but
//! not watch, it never grows, and the whole collection would be listed and reconciled every second.

use super::BACKOFF_RESET;
use tokio::time::Instant;

#[derive(Default)]
pub(super) struct Relapses {
    failed_at: Option<Instant>,
    has_listed_since: bool,
}

impl Relapses {
    /// The caller is given an object or the end of a snapshot.
    pub fn note_listed(&mut self) {
        self.has_listed_since = true;
    }

    /// Returns whether this failure comes soon after another, with a snapshot or a part of one in between.
    pub fn note_failure(&mut self) -> bool {
        let is_soon = self.failed_at.replace(Instant::now()).is_some_and(|at| at.elapsed() < BACKOFF_RESET);
        std::mem::take(&mut self.has_listed_since) && is_soon
    }
}

//! What a driver shares with the handles of its informer.

use futures::task::AtomicWaker;
use std::{
    sync::atomic::{
        AtomicBool, AtomicU64,
        Ordering::{Acquire, Relaxed, Release},
    },
    task::Context,
    time::Duration,
};
use tokio::time::Instant;

pub(crate) struct Pulse {
    /// The start of the state machine's time.
    pub(super) start: Instant,
    /// When the server last sent anything successful: microseconds since `start`, plus one; zero for never.
    heard_at: AtomicU64,
    wants_retry: AtomicBool,
    driver: AtomicWaker,
    received_bytes: AtomicU64,
    whole_snapshots: AtomicU64,
    difference_snapshots: AtomicU64,
}

/// What has come over the link so far.
pub(crate) struct Traffic {
    pub received_bytes: u64,
    pub whole_snapshots: u64,
    pub difference_snapshots: u64,
}

impl Pulse {
    pub(super) fn new() -> Self {
        let (heard_at, wants_retry, driver, received_bytes, whole_snapshots, difference_snapshots) = Default::default();
        let start = Instant::now();
        Self { start, heard_at, wants_retry, driver, received_bytes, whole_snapshots, difference_snapshots }
    }

    pub(super) fn note_received(&self, bytes: usize) {
        self.received_bytes.fetch_add(bytes as u64, Relaxed);
    }

    pub(super) fn note_snapshot(&self, is_whole: bool) {
        if is_whole { &self.whole_snapshots } else { &self.difference_snapshots }.fetch_add(1, Relaxed);
    }

    pub fn traffic(&self) -> Traffic {
        Traffic {
            received_bytes: self.received_bytes.load(Relaxed),
            whole_snapshots: self.whole_snapshots.load(Relaxed),
            difference_snapshots: self.difference_snapshots.load(Relaxed),
        }
    }

    pub(super) fn now(&self) -> Duration {
        self.start.elapsed()
    }

    pub(super) fn note_heard(&self, now: Duration) {
        self.heard_at.store(now.as_micros() as u64 + 1, Relaxed);
    }

    pub fn since_last_heard(&self) -> Option<Duration> {
        Some(self.now().saturating_sub(Duration::from_micros(self.heard_at.load(Relaxed).checked_sub(1)?)))
    }

    pub fn request_retry(&self) {
        self.wants_retry.store(true, Release);
        self.driver.wake();
    }

    /// Whether a retry has been requested since the last call. If not, the next request wakes `cx`.
    pub(super) fn take_retry(&self, cx: &Context<'_>) -> bool {
        self.driver.register(cx.waker());
        self.wants_retry.swap(false, Acquire)
    }

    pub(super) fn forget_retry(&self) {
        self.wants_retry.store(false, Relaxed);
    }
}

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
    /// By [`Sort`].
    snapshots: [AtomicU64; 3],
}

/// How a receiver came to have the whole collection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Sort {
    Whole,
    Difference,
    Resumed,
}

/// What has come over the link so far.
pub(crate) struct Traffic {
    pub received_bytes: u64,
    pub whole_snapshots: u64,
    pub difference_snapshots: u64,
    pub resumed_snapshots: u64,
}

impl Pulse {
    pub(super) fn new() -> Self {
        let (heard_at, wants_retry, driver, received_bytes, snapshots) = Default::default();
        Self { start: Instant::now(), heard_at, wants_retry, driver, received_bytes, snapshots }
    }

    pub(super) fn note_received(&self, bytes: usize) {
        self.received_bytes.fetch_add(bytes as u64, Relaxed);
    }

    pub(super) fn note_snapshot(&self, sort: Sort) {
        self.snapshots[sort as usize].fetch_add(1, Relaxed);
    }

    pub fn traffic(&self) -> Traffic {
        let snapshots = |sort: Sort| self.snapshots[sort as usize].load(Relaxed);
        Traffic {
            received_bytes: self.received_bytes.load(Relaxed),
            whole_snapshots: snapshots(Sort::Whole),
            difference_snapshots: snapshots(Sort::Difference),
            resumed_snapshots: snapshots(Sort::Resumed),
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

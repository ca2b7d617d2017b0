//! Who reads a listener, as logs and reports name it.

use crate::{sync::Mutex, time::Reminder};
use std::{
    fmt,
    panic::Location,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};
use tokio::time::Instant;

pub(super) type Site = &'static Location<'static>;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Reader {
    Listener,
    Handler,
    /// It is read only while its owner waits for something, so a pause is no fault.
    Follower,
}

impl Reader {
    /// Roughly what one takes besides its backlog. A handler has a task.
    pub(super) fn bytes(self) -> usize {
        if self == Self::Handler { 1500 } else { 300 }
    }
}

/// The listeners of one stream or handler over a set share one.
pub(crate) struct Consumer {
    pub(super) reader: Reader,
    name: Option<String>,
    pub(super) site: Site,
    /// Rises whenever it reads. Reading a clock for each would show in a wide fan-out.
    steps: AtomicU64,
    call_began: Mutex<Option<Instant>>,
    /// Keeps the informers of a set from each warning of it.
    pub(super) reminder: Mutex<Reminder>,
}

impl Consumer {
    #[track_caller]
    pub fn new(reader: Reader, name: Option<String>) -> Arc<Self> {
        let (steps, call_began, reminder) = Default::default();
        Arc::new(Self { reader, name, site: Location::caller(), steps, call_began, reminder })
    }

    /// Only one task reads at a time, so this needs no atomic addition.
    #[inline]
    pub fn note_step(&self) {
        self.steps.store(self.steps.load(Relaxed) + 1, Relaxed);
    }

    pub(super) fn steps(&self) -> u64 {
        self.steps.load(Relaxed)
    }

    pub fn note_call(&self, is_running: bool) {
        *self.call_began.lock() = is_running.then(Instant::now);
    }

    /// How long a handler's present call has run.
    pub(super) fn call_age(&self, now: Instant) -> Option<Duration> {
        self.call_began.lock().map(|began| now - began)
    }

    /// Equal for consumers that are displayed alike.
    pub(super) fn identity(&self) -> (Reader, Option<&str>, Site) {
        (self.reader, self.name.as_deref(), self.site)
    }
}

impl fmt::Display for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Listener => "listener",
            Self::Handler => "handler",
            Self::Follower => "follower",
        })
    }
}

impl fmt::Display for Consumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.name {
            Some(name) => write!(f, "the {} {name:?}", self.reader),
            None => write!(f, "the {} at {}:{}", self.reader, self.site.file(), self.site.line()),
        }
    }
}

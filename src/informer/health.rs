//! How an informer is doing, and what it costs.

use crate::{
    error::{Error, ErrorKind, catch},
    reflector::Failure,
    sync::Mutex,
};
use std::{collections::BTreeMap, sync::Arc, time::Duration};

/// Whether the cache is following the server.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum State {
    /// The first snapshot from the server is on its way, and nothing has failed yet.
    #[default]
    Starting,
    /// The cache has a snapshot, and is watching for changes.
    Current,
    /// A request failed, and the cache may be behind until a retry succeeds.
    Retrying,
    /// The server has no such resource, as when a CRD is not installed. The cache keeps what it had, and the informer
    /// keeps looking. The error handler is told once, not at each look.
    ResourceMissing,
    /// The informer has stopped. The cache is readable, and will not change again.
    Stopped,
    /// The cache has a snapshot, but a request has been getting nowhere for 30 s, so it may be behind. The request may
    /// yet succeed, as behind a proxy that buffers or during a login, and the error handler is not told.
    Slow,
}

/// An informer's condition at one moment.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Health {
    /// Whether the cache is current.
    pub state: State,
    /// Whether the cache has ever been filled. This says nothing about now, and never turns false again.
    pub has_synced: bool,
    /// Why the cache is not current: the last failed request, or one that is slow, until the informer recovers.
    pub last_error: Option<Error>,
    /// Time since the server last sent data or opened a watch. On a quiet watch it grows to the watch timeout.
    pub since_last_heard: Option<Duration>,
    /// Set while the data is from a [`CacheFile`](crate::CacheFile) and not yet from the server: the time since a
    /// server last confirmed it, in an earlier run.
    pub disk_age: Option<Duration>,
    /// The keys of objects whose latest version was refused, each with the reason. The cache has the last version that
    /// it accepted, if any. A key leaves when a later version is accepted, or the object is deleted.
    pub stale: BTreeMap<String, Error>,
}

impl Health {
    /// Whether the state is [`State::Current`] and no object is stale.
    pub fn is_current(&self) -> bool {
        self.state == State::Current && self.stale.is_empty()
    }
}

/// What an informer holds at one moment.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Objects in the store.
    pub objects: usize,
    /// The length of their JSON.
    pub json_bytes: usize,
    /// Versions in memory: those in the store, and older ones that listeners or your own code still hold.
    pub versions: usize,
    /// The memory of all those versions and of the dictionary. Tables, decoded copies and the allocator's overhead
    /// are not counted.
    pub cached_bytes: usize,
    /// Fragments in the dictionary.
    pub dictionary_entries: usize,
    /// The memory of the dictionary alone.
    pub dictionary_bytes: usize,
    /// Decoded copies in the working set.
    pub decoded_objects: usize,
    /// Listeners and handlers.
    pub listeners: usize,
    /// Those whose queue has overflowed, and that have yet to start catching up.
    pub lagging_listeners: usize,
    /// Events that wait in all their queues.
    pub queued_events: usize,
    /// Events that were ever dropped because a queue was full.
    pub dropped_events: u64,
    /// Catch-ups that were ever started.
    pub catch_ups: u64,
}

pub(super) type ErrorHandler = Arc<dyn Fn(Error) + Send + Sync>;

/// Keeps the condition, and passes errors on.
pub(super) struct Monitor {
    pub condition: Mutex<Condition>,
    handler: Option<ErrorHandler>,
    /// What errors call the informer.
    pub subject: String,
}

#[derive(Default)]
pub(super) struct Condition {
    pub state: State,
    pub last_error: Option<Error>,
    pub stale: BTreeMap<String, Error>,
}

impl Monitor {
    pub fn new(handler: Option<ErrorHandler>, subject: String) -> Self {
        Self { condition: Mutex::default(), handler, subject }
    }

    /// Calls user code, so no lock may be held.
    pub fn report(&self, error: Error) {
        // A panic already names the code that is to blame.
        self.pass_on(if error.kind() == ErrorKind::Panic { error } else { error.within(&self.subject) });
    }

    fn pass_on(&self, error: Error) {
        let outcome = match &self.handler {
            Some(handler) => catch("the error handler", || handler(error)),
            None => Err(error),
        };
        if let Err(error) = outcome {
            tracing::warn!(%error, informer = self.subject, "an informer met an error");
        }
    }

    pub fn note_current(&self) {
        let mut condition = self.condition.lock();
        if condition.state != State::Stopped {
            (condition.state, condition.last_error) = (State::Current, None);
        }
    }

    /// Notes why a request is slow, or that it no longer is. A failure that has not been overcome says more.
    pub fn note_slow(&self, reason: Option<Error>) {
        let reason = reason.map(|reason| reason.within(&self.subject));
        if let Some(error) = &reason {
            tracing::debug!(%error, "an informer's request is slow");
        }
        let mut condition = self.condition.lock();
        condition.state = match condition.state {
            State::Starting => State::Starting,
            State::Current | State::Slow if reason.is_some() => State::Slow,
            State::Current | State::Slow => State::Current,
            State::Retrying | State::ResourceMissing | State::Stopped => return,
        };
        condition.last_error = reason;
    }

    pub fn note_failure(&self, failure: Failure) {
        let state = if failure.is_not_found() { State::ResourceMissing } else { State::Retrying };
        let (is_routine, error) = (failure.is_routine, failure.into_error(&self.subject));
        let previous = {
            let mut condition = self.condition.lock();
            condition.last_error = Some(error.clone());
            std::mem::replace(&mut condition.state, state)
        };
        let is_repeat = state == State::ResourceMissing && previous == state;
        if is_repeat
            || (self.handler.is_none() && (is_routine || error.status().is_some_and(|status| status.code == 410)))
        {
            tracing::debug!(%error, "an informer is retrying");
        } else {
            self.pass_on(error);
        }
    }
}

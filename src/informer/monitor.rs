//! Keeps an informer's condition, signals its changes, and passes errors on.

use super::health::State;
use crate::{
    error::{Error, ErrorKind, catch},
    reflector::Failure,
    sync::Mutex,
};
use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
    thread::{self, ThreadId},
};
use tokio::sync::Notify;

pub(super) type ErrorHandler = Arc<dyn Fn(Error) + Send + Sync>;

pub(super) struct Monitor {
    condition: Mutex<Condition>,
    /// Signals each change of the condition. So does the second, for the factory or set that the informer is in.
    pub changed: Arc<Notify>,
    pub group_changed: OnceLock<Arc<Notify>>,
    handler: Option<ErrorHandler>,
    /// The threads that are in the handler.
    reporting: Mutex<Vec<ThreadId>>,
    /// What errors call the informer.
    pub subject: String,
}

#[derive(Default)]
pub(super) struct Condition {
    pub state: State,
    pub last_error: Option<Error>,
    pub stale: BTreeMap<String, Error>,
    /// Counts the changes.
    pub revision: u64,
}

impl Condition {
    pub fn is_current(&self) -> bool {
        self.state == State::Current && self.stale.is_empty()
    }
}

impl Monitor {
    pub fn new(handler: Option<ErrorHandler>, subject: String) -> Self {
        let (condition, changed, group_changed, reporting) = Default::default();
        Self { condition, changed, group_changed, handler, reporting, subject }
    }

    pub fn read<T>(&self, read: impl FnOnce(&Condition) -> T) -> T {
        read(&self.condition.lock())
    }

    pub fn state(&self) -> State {
        self.read(|condition| condition.state)
    }

    /// `edit` returns whether it has changed anything. Nothing changes after a stop.
    fn update(&self, edit: impl FnOnce(&mut Condition) -> bool) {
        if self.update_in_silence(edit) {
            self.signal();
        }
    }

    fn update_in_silence(&self, edit: impl FnOnce(&mut Condition) -> bool) -> bool {
        let condition = &mut *self.condition.lock();
        let is_changed = condition.state != State::Stopped && edit(condition);
        condition.revision += u64::from(is_changed);
        is_changed
    }

    pub fn signal(&self) {
        self.changed.notify_waiters();
        self.group_changed.get().into_iter().for_each(|changed| changed.notify_waiters());
    }

    /// Calls user code, so no lock may be held.
    pub fn report(&self, error: Error) {
        // A panic already names the code that is to blame.
        self.pass_on(if error.kind() == ErrorKind::Panic { error } else { error.within(&self.subject) });
    }

    /// An error that the handler itself causes, as by reading an object that does not decode, goes to the log.
    fn pass_on(&self, error: Error) {
        let thread = thread::current().id();
        let outcome = match &self.handler {
            Some(handler) if !self.reporting.lock().contains(&thread) => {
                self.reporting.lock().push(thread);
                let outcome = catch("the error handler", || handler(error));
                self.reporting.lock().retain(|&other| other != thread);
                outcome
            }
            _ => Err(error),
        };
        if let Err(error) = outcome {
            tracing::warn!(%error, informer = self.subject, "an informer met an error");
        }
    }

    /// It runs under the registry's lock, so the caller must [signal](Self::signal) the change afterwards.
    pub fn note_snapshot(&self, stale: BTreeMap<String, Error>, is_current: bool) {
        self.update_in_silence(|condition| {
            let is_news = !condition.is_current() || !stale.is_empty();
            condition.stale = stale;
            if is_current {
                (condition.state, condition.last_error) = (State::Current, None);
            }
            is_news
        });
    }

    pub fn note_current(&self) {
        self.update(|condition| {
            condition.last_error = None;
            std::mem::replace(&mut condition.state, State::Current) != State::Current
        });
    }

    pub fn note_stopped(&self) {
        self.update(|condition| {
            condition.state = State::Stopped;
            true
        });
    }

    /// Notes why a key is stale, or that it is not. Returns whether any key is.
    pub fn note_stale(&self, key: &str, reason: Option<Error>) -> bool {
        self.update(|Condition { stale, .. }| match reason {
            Some(reason) => stale.insert(key.to_owned(), reason).is_none(),
            None => stale.remove(key).is_some(),
        });
        self.read(|condition| !condition.stale.is_empty())
    }

    /// Notes why a request is slow, or that it no longer is. A failure that has not been overcome says more.
    pub fn note_slow(&self, reason: Option<Error>) {
        let reason = reason.map(|reason| reason.within(&self.subject));
        if let Some(error) = &reason {
            tracing::debug!(%error, "an informer's request is slow");
        }
        self.update(|condition| {
            condition.state = match condition.state {
                State::Starting => State::Starting,
                State::Current | State::Slow if reason.is_some() => State::Slow,
                State::Current | State::Slow => State::Current,
                State::Retrying | State::ResourceMissing | State::Stopped => return false,
            };
            std::mem::replace(&mut condition.last_error, reason).is_some() || condition.last_error.is_some()
        });
    }

    /// The server has no such resource, and the user expects that.
    pub fn note_missing(&self, failure: Failure) {
        let error = failure.into_error(&self.subject);
        self.update(|condition| {
            condition.last_error = Some(error);
            std::mem::replace(&mut condition.state, State::ResourceMissing) != State::ResourceMissing
        });
    }

    pub fn note_failure(&self, failure: Failure) {
        let state = if failure.is_not_found() { State::ResourceMissing } else { State::Retrying };
        let (is_routine, error) = (failure.is_routine, failure.into_error(&self.subject));
        let is_repeat = state == State::ResourceMissing && self.state() == state;
        self.update(|condition| {
            (condition.state, condition.last_error) = (state, Some(error.clone()));
            !is_repeat
        });
        if is_repeat
            || (self.handler.is_none() && (is_routine || error.status().is_some_and(|status| status.code == 410)))
        {
            tracing::debug!(%error, "an informer is retrying");
        } else {
            self.pass_on(error);
        }
    }
}

//! Keeps an informer's condition, signals its changes, and passes errors on.

use super::{health::State, history::History, stop::Stop};
use crate::{
    error::{Error, ErrorKind, catch},
    origin::{Closure, Origin},
    reflector::Failure,
    sync::Mutex,
};
use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
    thread::{self, ThreadId},
};
use tokio::sync::Notify;

/// A request in a loop that brings a new error handler each time must fail, and not leak.
const MAX_LASTING_HANDLERS: usize = 64;

pub(crate) type ErrorHandler = dyn Fn(Error) + Send + Sync;

pub(crate) struct Monitor {
    condition: Mutex<Condition>,
    /// Signals each change of the condition. So does the second, to the informer's group.
    pub(super) changed: Notify,
    group_changed: Option<Arc<Notify>>,
    handlers: Mutex<Handlers>,
    /// What errors call the informer.
    pub subject: String,
}

#[derive(Default)]
struct Handlers {
    all: Vec<(Origin, Weak<ErrorHandler>)>,
    /// Those that stay for as long as the informer does. The others go with the holds that brought them.
    lasting: Vec<Arc<ErrorHandler>>,
    /// The threads that are in a handler.
    callers: Vec<ThreadId>,
}

#[derive(Default)]
pub(super) struct Condition {
    pub state: State,
    pub last_error: Option<Error>,
    pub stale: BTreeMap<String, Error>,
    /// The informer waits for its factory's `start`.
    pub is_unstarted: bool,
    pub history: History,
    /// Counts the changes.
    pub revision: u64,
}

impl Condition {
    pub fn is_current(&self) -> bool {
        self.state == State::Current && self.stale.is_empty()
    }

    /// Returns whether that is a change.
    fn become_current(&mut self) -> bool {
        self.last_error = None;
        self.history.confirm();
        std::mem::replace(&mut self.state, State::Current) != State::Current
    }
}

impl Monitor {
    pub fn new(subject: String, group_changed: Option<Arc<Notify>>) -> Self {
        let (condition, changed, handlers) = Default::default();
        Self { condition, changed, group_changed, handlers, subject }
    }

    pub(super) fn read<T>(&self, read: impl FnOnce(&Condition) -> T) -> T {
        read(&self.condition.lock())
    }

    pub fn revision(&self) -> u64 {
        self.read(|condition| condition.revision)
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
        self.group_changed.iter().for_each(|changed| changed.notify_waiters());
    }

    /// Adds the handlers that the informer lacks. Unless they `last`, they are called for as long as the result is kept.
    pub fn add_handlers(&self, new: &[Closure<ErrorHandler>], last: bool) -> Result<Vec<Arc<ErrorHandler>>, Error> {
        // Declared before the lock, so that no handler is dropped under it.
        let mut kept = Vec::new();
        let Handlers { all, lasting, .. } = &mut *self.handlers.lock();
        all.retain(|(_, handler)| handler.strong_count() > 0);
        let earlier = all.len();
        for Closure { origin, call } in new {
            let known = all[..earlier].iter().filter(|(own, _)| own == origin).find_map(|(_, own)| own.upgrade());
            all.extend(known.is_none().then(|| (origin.clone(), Arc::downgrade(call))));
            kept.push(known.unwrap_or_else(|| call.clone()));
        }
        for handler in kept.iter().filter(|_| last) {
            if lasting.iter().any(|own| Arc::ptr_eq(own, handler)) {
                continue;
            }
            if lasting.len() == MAX_LASTING_HANDLERS {
                let advice = "make the `Collection` once, and use it for every request";
                return Err(Error::invalid(format!("{} has {} error handlers: {advice}", self.subject, lasting.len())));
            }
            lasting.push(handler.clone());
        }
        Ok(kept)
    }

    fn has_handlers(&self) -> bool {
        self.handlers.lock().all.iter().any(|(_, handler)| handler.strong_count() > 0)
    }

    /// Calls user code, so no lock may be held.
    pub fn report(&self, error: Error) {
        self.pass_on(error.within(&self.subject));
    }

    /// An error that a handler itself causes, as by reading an object that does not decode, goes to the log.
    fn pass_on(&self, error: Error) {
        let log = |error| tracing::warn!(%error, informer = self.subject, "an informer met an error");
        let (thread, mut handlers) = (thread::current().id(), self.handlers.lock());
        let is_nested = handlers.callers.contains(&thread);
        let called: Vec<_> = handlers.all.iter().filter(|_| !is_nested).filter_map(|(_, own)| own.upgrade()).collect();
        if called.is_empty() {
            drop(handlers);
            return log(error);
        }
        handlers.callers.push(thread);
        drop(handlers);
        for handler in called {
            catch("an error handler", || handler(error.clone())).unwrap_or_else(log);
        }
        self.handlers.lock().callers.retain(|&other| other != thread);
    }

    pub fn note_unstarted(&self, is_unstarted: bool) {
        self.update(|condition| {
            let message = || format!("{} has not been started: call `InformerFactory::start`", self.subject);
            condition.last_error = is_unstarted.then(|| Error::new(ErrorKind::NotCurrent, message()));
            std::mem::replace(&mut condition.is_unstarted, is_unstarted) != is_unstarted
        });
    }

    /// It runs under the registry's lock, so the caller must [signal](Self::signal) the change afterwards.
    pub fn note_snapshot(&self, stale: BTreeMap<String, Error>, is_current: bool) {
        self.update_in_silence(|condition| {
            let is_news = !condition.is_current() || !stale.is_empty();
            condition.stale = stale;
            if is_current {
                condition.become_current();
            }
            is_news
        });
    }

    pub fn note_current(&self) {
        self.update(Condition::become_current);
    }

    pub fn note_stopped(&self, reason: &Stop) {
        self.update(|condition| {
            (condition.state, condition.last_error) = (State::Stopped, Some(reason.error(&self.subject)));
            condition.is_unstarted = false;
            true
        });
    }

    /// Why the informer has stopped, if it has.
    pub fn stop_error(&self) -> Option<Error> {
        self.read(|condition| condition.last_error.clone().filter(|_| condition.state == State::Stopped))
    }

    /// The error for whoever finds the informer's events at an end. A group dismisses handlers before it stops their
    /// informers.
    pub fn ended(&self) -> Error {
        self.stop_error().unwrap_or_else(|| Stop::FactoryShutdown.error(&self.subject))
    }

    /// Notes why a key is stale, or that it is not. Returns whether any key is.
    pub fn note_stale(&self, key: &str, reason: Option<Error>) -> bool {
        self.update(|Condition { stale, .. }| match reason {
            Some(reason) => stale.insert(key.to_owned(), reason).is_none(),
            None => stale.remove(key).is_some(),
        });
        self.read(|condition| !condition.stale.is_empty())
    }

    /// Notes why a request is slow. A failure that has not been overcome says more.
    pub fn note_slow(&self, reason: Error) {
        let error = reason.within(&self.subject);
        tracing::debug!(%error, "an informer's request is slow");
        self.update(|condition| {
            condition.history.doubt(false);
            condition.state = match condition.state {
                State::Starting => State::Starting,
                State::Current | State::Slow => State::Slow,
                State::Retrying | State::ResourceMissing | State::Stopped => return false,
            };
            condition.last_error = Some(error);
            true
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
            condition.state = state;
            condition.last_error = Some(error.clone());
            condition.history.doubt(error.kind() == ErrorKind::Restored);
            !is_repeat
        });
        if is_repeat
            || (!self.has_handlers() && (is_routine || error.status().is_some_and(|status| status.code == 410)))
        {
            tracing::debug!(%error, "an informer is retrying");
        } else {
            self.pass_on(error);
        }
    }
}

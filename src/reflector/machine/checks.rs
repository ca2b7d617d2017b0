//! The check: a list that selects no object, and so asks only for the server's version.
//!
//! A server that was restored from backup says nothing to a watch from a version that it has not reached, and skips
//! the changes up to that version. So the version is checked before each watch that may reach another history.

use super::verdict::{Next, Severity, Verdict};
use crate::{
    reflector::{
        ending::{Class, Ending},
        location::is_namespace_name,
        request::Request,
    },
    wire::compare_versions,
};
use std::cmp::Ordering;

/// A server may be able to watch what it cannot list, so the check must not hold up the cache for ever.
const FAILED_CHECKS_BEFORE_RELIST: u8 = 5;
const FALSE_ALARMS_BEFORE_NO_CHECKS: u8 = 2;
/// Where the check looks until an object has shown a namespace.
const ANY_NAMESPACE: &str = "default";

#[derive(Default)]
pub(super) struct Checks {
    /// Only within one namespace does a server look a name up, and not scan for it. `None` for a resource that has no
    /// namespaces, or a collection that lies in one.
    namespace: Option<String>,
    /// Nothing has shown yet whether the resource has namespaces.
    is_scope_guessed: bool,
    failures: u8,
    /// Nothing but failed checks has come since a snapshot, so another snapshot would lead to the same place.
    pub follows_snapshot: bool,
    /// The server was seen to be behind the receiver. The next snapshot shows whether that is true.
    suspects_restore: bool,
    false_alarms: u8,
    /// The server does not understand the check, or its answers mean nothing.
    pub are_useless: bool,
}

impl Checks {
    /// `spans_namespaces` is `None` if the Rust type does not say.
    pub fn new(spans_namespaces: Option<bool>) -> Self {
        let namespace = (spans_namespaces != Some(false)).then(|| ANY_NAMESPACE.to_owned());
        Self { namespace, is_scope_guessed: spans_namespaces.is_none(), ..Self::default() }
    }

    /// Takes the namespace of some object of the collection.
    pub fn note_namespace(&mut self, namespace: &str) {
        if self.is_scope_guessed || self.namespace.as_deref() == Some(ANY_NAMESPACE) && namespace != ANY_NAMESPACE {
            self.namespace = is_namespace_name(namespace).then(|| namespace.to_owned());
            self.is_scope_guessed = false;
        }
    }

    pub fn request(&self, is_consistent: bool) -> Request {
        Request::Check { is_consistent, namespace: self.namespace.clone() }
    }

    /// The server's cache is asked first: that is cheap, but can lag. Only a consistent read can show a restore.
    pub fn judge_answer(&mut self, theirs: &str, ours: &str, was_consistent: bool) -> Verdict {
        self.failures = 0;
        match compare_versions(theirs, ours) {
            Some(Ordering::Less) if was_consistent => self.suspect_restore(),
            Some(Ordering::Less) => Next::Check { is_consistent: true }.because("the server's cache is behind"),
            _ => Next::Watch.because("the server is not behind the receiver"),
        }
    }

    pub fn suspect_restore(&mut self) -> Verdict {
        self.suspects_restore = true;
        Next::WholeSnapshot.because("the server seems to be behind the cache").reported_as(Severity::Doubt)
    }

    pub fn give_up(&mut self, reason: &'static str) -> Verdict {
        self.are_useless = true;
        Next::Watch.because(reason)
    }

    pub fn judge_failure(&mut self, ending: Ending) -> Verdict {
        let may_pass = ending.may_pass() || matches!(ending.class(), Some(Class::ServerError | Class::TooLarge));
        match ending.class() {
            Some(Class::Rejected | Class::MethodNotAllowed) => self.give_up("the server refuses the check"),
            Some(Class::NotFound) if self.is_scope_guessed && self.namespace.is_some() => {
                self.namespace = None;
                Next::SameStage.because("the resource may have no namespaces")
            }
            // A snapshot would fare no better, and would cost a server in trouble far more.
            _ if ending != Ending::NoHeaders && (ending.is_outage() || ending.is_deferral()) => {
                self.follows_snapshot = false;
                Next::SameStage.after_failure("the server cannot be reached for now")
            }
            _ if may_pass && self.failures + 1 < FAILED_CHECKS_BEFORE_RELIST => {
                self.failures += 1;
                Next::SameStage.after_failure("the check has failed")
            }
            _ if self.follows_snapshot => Next::UncheckedWatch.because("a snapshot has not mended the check"),
            _ if may_pass => Next::Snapshot.after_failure("the check keeps failing"),
            _ => Next::LatestSnapshot.after_failure("the check was refused"),
        }
    }

    /// Returns whether a complete snapshot confirms a restore.
    pub fn note_snapshot(&mut self, theirs: &str, ours: &str) -> bool {
        self.failures = 0;
        self.follows_snapshot = true;
        if self.is_scope_guessed {
            // A 404 may have meant that the whole resource was gone.
            self.namespace = Some(ANY_NAMESPACE.to_owned());
        }
        if !std::mem::take(&mut self.suspects_restore) {
            return false;
        }
        let is_restored = compare_versions(theirs, ours) == Some(Ordering::Less);
        self.false_alarms = if is_restored { 0 } else { self.false_alarms.saturating_add(1) };
        self.are_useless |= self.false_alarms >= FALSE_ALARMS_BEFORE_NO_CHECKS;
        is_restored
    }
}

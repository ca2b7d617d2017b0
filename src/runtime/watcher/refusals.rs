//! Reports objects that do not decode, without holding up those that do.
//!
//! The caller backs off after each error item, and for longer each time until a good item comes. An item for every bad
//! version would let a few bad objects starve the watch. So each object is reported once, and a report that would
//! lengthen the backoff waits, together with those after it.

use super::BACKOFF_RESET;
use crate::error::Error;
use serde::de::Error as _;
use std::collections::BTreeMap;
use tokio::time::Instant;

/// One item spells out this many errors and counts the rest. The log has them all.
const MAX_NAMED: usize = 16;

#[derive(Default)]
pub(super) struct Refusals {
    /// What errors call the collection.
    subject: String,
    /// The objects whose latest version was refused, and whether the caller has an earlier one.
    refused: BTreeMap<String, bool>,
    held: Vec<String>,
    unnamed: usize,
    /// Set while the latest item is an error.
    failed_at: Option<Instant>,
}

impl Refusals {
    pub fn new(subject: String) -> Self {
        Self { subject, ..Self::default() }
    }

    pub fn clear(&mut self) {
        *self = Self::new(std::mem::take(&mut self.subject));
    }

    pub fn refuse(&mut self, key: &str, is_update: bool, error: &Error) {
        if !self.refused.contains_key(key) {
            self.refused.insert(key.to_owned(), is_update);
            self.hold(error);
        }
    }

    /// The object has decoded, or is gone. Returns whether the caller may have been given a version of it.
    pub fn forget(&mut self, key: &str) -> bool {
        self.refused.remove(key).unwrap_or(true)
    }

    pub fn hold(&mut self, error: &Error) {
        tracing::warn!(%error, collection = self.subject, "the watcher left out an object");
        if self.held.len() < MAX_NAMED {
            self.held.push(error.to_string());
        } else {
            self.unnamed += 1;
        }
    }

    pub fn note_item(&mut self, is_ok: bool) {
        self.failed_at = (!is_ok).then(Instant::now);
    }

    /// When what is held may be reported, if it has to wait.
    pub fn due_at(&self) -> Option<Instant> {
        self.failed_at.filter(|_| !self.held.is_empty()).map(|at| at + BACKOFF_RESET)
    }

    pub fn take_if_due(&mut self) -> Option<kube_client::Error> {
        if self.failed_at.is_some_and(|at| at.elapsed() < BACKOFF_RESET) { None } else { self.take() }
    }

    /// Everything that is held, as one error.
    pub fn take(&mut self) -> Option<kube_client::Error> {
        if self.held.is_empty() {
            return None;
        }
        let mut messages = std::mem::take(&mut self.held);
        if self.unnamed > 0 {
            messages.push(format!("and {} more", std::mem::take(&mut self.unnamed)));
        }
        self.note_item(false);
        let message = format!("in {}: {}", self.subject, messages.join("; "));
        Some(kube_client::Error::SerdeError(serde_json::Error::custom(message)))
    }
}

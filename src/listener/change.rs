//! A change to the store, and what a filtered listener sees of it.

use crate::{
    error::catch,
    json::Selection,
    object::{Raw, differs, differs_in_both},
    store::Cache,
};
use std::sync::Arc;

#[derive(Clone)]
pub(super) enum Change {
    Added(Raw),
    Updated {
        old: Raw,
        new: Raw,
    },
    /// Another UID under the same key. It takes one place in a queue and becomes two events.
    Replaced {
        old: Raw,
        new: Raw,
    },
    /// `last` is the final state that the server sent, if it sent one.
    Deleted {
        old: Raw,
        last: Option<Raw>,
    },
}

impl Change {
    /// The most that the change can keep alive. Stored sizes would leave out text that only these versions share.
    pub fn weight(&self) -> usize {
        match self {
            Self::Added(object) | Self::Deleted { old: object, last: None } => object.json_len(),
            Self::Updated { old, new } | Self::Replaced { old, new } | Self::Deleted { old, last: Some(new) } => {
                old.json_len() + new.json_len()
            }
        }
    }
}

pub(super) type Predicate = Arc<dyn Fn(&Raw) -> bool + Send + Sync>;

/// The part of a store that a listener sees.
#[derive(Clone, Default)]
pub(super) struct View {
    pub predicate: Option<Predicate>,
    pub only: Option<Selection>,
    pub ignored: Option<Selection>,
}

impl View {
    pub fn is_filtered(&self) -> bool {
        self.predicate.is_some() || self.only.is_some() || self.ignored.is_some()
    }

    fn sees_difference(&self, old: &Raw, new: &Raw) -> bool {
        match (&self.only, &self.ignored) {
            (None, None) => true,
            (Some(paths), None) | (None, Some(paths)) => differs(old, new, paths),
            (Some(only), Some(ignored)) => differs_in_both(old, new, ignored, only),
        }
    }

    /// Calls user code, so no lock may be held. An object that makes the predicate panic is outside the view.
    pub fn contains(&self, object: &Raw, cache: &Cache) -> bool {
        let Some(predicate) = &self.predicate else { return true };
        let verdict = catch("a filter", || predicate(object));
        verdict.map_err(|error| cache.report(error.with_key(object.key()))).unwrap_or(false)
    }

    /// The change as it looks from inside the view. Calls user code, so no lock may be held.
    pub fn see(&self, change: Change, cache: &Cache) -> Option<Change> {
        let is_update = matches!(change, Change::Updated { .. });
        match change {
            Change::Added(ref object) | Change::Deleted { old: ref object, .. } => {
                self.contains(object, cache).then_some(change)
            }
            Change::Updated { old, new } | Change::Replaced { old, new } => {
                match (self.contains(&old, cache), self.contains(&new, cache)) {
                    (true, true) if is_update => {
                        self.sees_difference(&old, &new).then_some(Change::Updated { old, new })
                    }
                    (true, true) => Some(Change::Replaced { old, new }),
                    (true, false) => Some(Change::Deleted { last: is_update.then(|| old.clone()), old }),
                    (false, true) => Some(Change::Added(new)),
                    (false, false) => None,
                }
            }
        }
    }
}

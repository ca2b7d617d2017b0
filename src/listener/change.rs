//! A change to the store, and what a filtered listener sees of it.

use crate::{
    error::catch,
    json::Selection,
    object::{Interned, differs, differs_in_both},
    store::Cache,
};
use std::sync::Arc;

#[derive(Clone)]
pub(super) enum Change {
    Added(Interned),
    Updated {
        old: Interned,
        new: Interned,
    },
    /// Another UID under the same key. It takes one place in a queue and becomes two events.
    Replaced {
        old: Interned,
        new: Interned,
    },
    /// `last` is the final state that the server sent, if it sent one.
    Deleted {
        old: Interned,
        last: Option<Interned>,
    },
}

impl Change {
    pub fn versions(&self) -> impl Iterator<Item = &Interned> {
        let (first, second) = match self {
            Self::Added(object) => (object, None),
            Self::Updated { old, new } | Self::Replaced { old, new } => (old, Some(new)),
            Self::Deleted { old, last } => (old, last.as_ref()),
        };
        std::iter::once(first).chain(second)
    }

    /// The most that the change can keep alive. Stored sizes would leave out text that only these versions share.
    pub fn weight(&self) -> usize {
        self.versions().map(|version| version.json_len()).sum()
    }
}

pub(super) type Predicate = Arc<dyn Fn(&Interned) -> bool + Send + Sync>;

/// The part of a store that a listener sees.
#[derive(Clone, Default)]
pub(super) struct Filter {
    pub predicate: Option<Predicate>,
    /// The predicate is known to match this key and no other, so the store need not be searched.
    pub key: Option<Arc<str>>,
    pub only: Option<Selection>,
    pub ignored: Option<Selection>,
}

/// What a filter makes of a change.
#[derive(Clone, Copy)]
pub(super) struct Verdict {
    /// Whether the new version, if there is one, is in the view.
    pub is_member: bool,
    /// False for an update on paths that the listener does not watch.
    pub is_noticed: bool,
}

impl Filter {
    pub fn is_active(&self) -> bool {
        self.predicate.is_some() || self.only.is_some() || self.ignored.is_some()
    }

    pub fn notices(&self, old: &Interned, new: &Interned) -> bool {
        match (&self.only, &self.ignored) {
            (None, None) => true,
            (Some(paths), None) | (None, Some(paths)) => differs(old, new, paths),
            (Some(only), Some(ignored)) => differs_in_both(old, new, ignored, only),
        }
    }

    /// Calls user code, so no lock may be held. An object that makes the predicate panic is outside the view.
    pub fn contains(&self, object: &Interned, cache: &Cache) -> bool {
        let Some(predicate) = &self.predicate else { return true };
        let verdict = catch("a filter", || predicate(object));
        verdict.map_err(|error| cache.report(error.with_key(object.key()))).unwrap_or(false)
    }

    /// Calls user code, so no lock may be held.
    pub fn judge(&self, change: &Change, cache: &Cache) -> Verdict {
        let is_member = match change {
            Change::Added(new) | Change::Updated { new, .. } | Change::Replaced { new, .. } => {
                self.contains(new, cache)
            }
            Change::Deleted { .. } => false,
        };
        let is_skipped = is_member && matches!(change, Change::Updated { old, new } if !self.notices(old, new));
        Verdict { is_member, is_noticed: !is_skipped }
    }
}

impl Verdict {
    pub fn unfiltered(change: &Change) -> Self {
        Self { is_member: !matches!(change, Change::Deleted { .. }), is_noticed: true }
    }

    /// The change as it looks from inside the view.
    pub fn apply(self, change: &Change, was_member: bool) -> Option<Change> {
        match (change, was_member, self.is_member) {
            (_, false, false) => None,
            (Change::Updated { new, .. } | Change::Replaced { new, .. }, false, true) => {
                Some(Change::Added(new.clone()))
            }
            (Change::Updated { old, .. }, true, false) => {
                Some(Change::Deleted { old: old.clone(), last: Some(old.clone()) })
            }
            (Change::Replaced { old, .. }, true, false) => Some(Change::Deleted { old: old.clone(), last: None }),
            _ => self.is_noticed.then(|| change.clone()),
        }
    }
}

//! What a listener receives.

use crate::object::Object;
use std::fmt;

/// One step in the history of a collection.
///
/// For each key a listener gets `Added`, any number of `Updated`, then `Deleted`, whatever it has missed. A new UID
/// under an old name starts over.
#[non_exhaustive]
pub enum Event<K> {
    /// An object entered the view.
    #[non_exhaustive]
    Added {
        /// The object.
        object: Object<K>,
        /// Whether it was in the first snapshot, or was already there when the listener was made.
        initial: bool,
    },
    /// An object changed.
    #[non_exhaustive]
    Updated {
        /// The version that this listener was last given. For a listener that skips some paths, it is equal to that
        /// version on the others.
        old: Object<K>,
        /// The new version.
        new: Object<K>,
    },
    /// An object left the view: it was deleted, or no longer matches a selector or filter.
    #[non_exhaustive]
    Deleted {
        /// Its final state, or for a tombstone the last one that this listener was given.
        object: Object<K>,
        /// Whether this is a tombstone: the deletion was inferred from a relist or a catch-up.
        final_state_unknown: bool,
    },
    /// A periodic reminder of an object that has not changed. Only for listeners that ask for it.
    #[non_exhaustive]
    Resync {
        /// The object.
        object: Object<K>,
    },
    /// Every initial `Added` has been delivered. It comes once.
    Synced,
    /// The listener fell behind and its queue overflowed, or a relist overtook what was queued. The events that follow
    /// bring it up to date from the cache, with the versions in between left out.
    #[non_exhaustive]
    Lagged {
        /// How many changes did not enter the queue.
        missed: u64,
    },
}

impl<K> Event<K> {
    /// The object that the event is about; for an update, the new version.
    pub fn object(&self) -> Option<&Object<K>> {
        match self {
            Self::Added { object, .. }
            | Self::Updated { new: object, .. }
            | Self::Deleted { object, .. }
            | Self::Resync { object } => Some(object),
            Self::Synced | Self::Lagged { .. } => None,
        }
    }
}

impl<K> Clone for Event<K> {
    fn clone(&self) -> Self {
        match self {
            Self::Added { object, initial } => Self::Added { object: object.clone(), initial: *initial },
            Self::Updated { old, new } => Self::Updated { old: old.clone(), new: new.clone() },
            Self::Deleted { object, final_state_unknown } => {
                Self::Deleted { object: object.clone(), final_state_unknown: *final_state_unknown }
            }
            Self::Resync { object } => Self::Resync { object: object.clone() },
            Self::Synced => Self::Synced,
            Self::Lagged { missed } => Self::Lagged { missed: *missed },
        }
    }
}

impl<K> fmt::Debug for Event<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Added { object, initial } => write!(f, "Added({object:?}, initial: {initial})"),
            Self::Updated { old, new } => write!(f, "Updated({old:?}, {new:?})"),
            Self::Deleted { object, final_state_unknown } => {
                write!(f, "Deleted({object:?}, final_state_unknown: {final_state_unknown})")
            }
            Self::Resync { object } => write!(f, "Resync({object:?})"),
            Self::Synced => f.write_str("Synced"),
            Self::Lagged { missed } => write!(f, "Lagged(missed: {missed})"),
        }
    }
}

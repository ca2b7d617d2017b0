//! Copies of objects that have only some paths, for a function whose result must depend on nothing else.
//!
//! Such a function cannot see what it did not ask for. If it looks all the same, the excerpt notes that.

use super::{Interned, Interner, Mean, Stored};
use crate::{
    json::{self, Paths, Selection},
    wire::Head,
};
use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

/// These never change within one object's life.
const IDENTITY: [&str; 5] = ["/apiVersion", "/kind", "/metadata/name", "/metadata/namespace", "/metadata/uid"];
const CONDITIONS: &str = "/status/conditions";

/// Makes the excerpts for one set of paths.
pub(crate) struct Excerpts {
    /// What an excerpt shows, besides the identity.
    pub shown: Selection,
    kept: Paths,
    interner: Interner,
    /// Of the JSON that is shown.
    len: Mean,
}

/// What an excerpt carries in the place of a pinned copy.
struct Bounds {
    paths: Paths,
    is_exceeded: AtomicBool,
}

impl Excerpts {
    pub fn new(paths: &Paths) -> Self {
        // Leaving out the other elements of an array would move the one that is named by its position.
        let every_position = |pointer: &str| {
            let steps = pointer.split('/').map(|step| if json::array_index(step).is_some() { "*" } else { step });
            steps.collect::<Vec<_>>().join("/")
        };
        // A condition is found by its type.
        let types = paths.touches_pointer(CONDITIONS).then(|| format!("{CONDITIONS}/*/type"));
        let shown = Paths::trusted(paths.pointers().map(every_position).chain(types));
        Self {
            kept: shown.union(&Paths::trusted(IDENTITY)),
            shown: Selection::Only(shown),
            interner: Interner::new(),
            len: Mean::default(),
        }
    }

    pub fn mean_len(&self) -> usize {
        self.len.get().unwrap_or(0)
    }

    /// Calls `read` with an excerpt of `object`. Gives `None` if that was too little for `read`.
    pub fn read<T>(&self, object: &Stored, read: impl FnOnce(&Interned) -> T) -> Option<T> {
        let json = json::prune(&object.compact_json(), &Selection::Only(self.kept.clone()))?;
        let head = Head::new(object.namespace(), object.name(), &object.uid(), object.version());
        self.len.note(json::prune(&json, &self.shown)?.len());
        let bounds = Arc::new(Bounds { paths: self.kept.clone(), is_exceeded: false.into() });
        let excerpt = self.interner.intern_item(&json, &head, object.key(), None, Some(bounds.clone())).ok()?;
        Some(read(&excerpt)).filter(|_| !bounds.is_exceeded.load(Relaxed))
    }
}

impl Stored {
    #[cfg(feature = "runtime")]
    pub fn is_excerpt(&self) -> bool {
        self.pinned().is_some_and(|pinned| pinned.is::<Bounds>())
    }

    /// If this is an excerpt, `is_within` says whether its paths have what is being read.
    #[inline]
    pub fn note_read(&self, is_within: impl FnOnce(&Paths) -> bool) {
        if let Some(bounds) = self.pinned().and_then(|pinned| pinned.downcast_ref::<Bounds>())
            && !is_within(&bounds.paths)
        {
            bounds.is_exceeded.store(true, Relaxed);
        }
    }
}

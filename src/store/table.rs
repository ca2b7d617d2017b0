//! One generation of a store: its objects, their keys, their indexes and their views.

use super::{
    columns::{Columns, Row},
    finder::Finder,
    garbage::Garbage,
    index_table::{IndexValues, Indexes},
    slots::{CHUNK, Entry, Slots},
};
use crate::{
    numbers::Numbers,
    object::{Interned, Stored},
    wire::Head,
};
use std::hash::{BuildHasher, Hasher};

/// A key, in two parts so that a namespace and a name can be looked up without joining them.
#[derive(Clone, Copy)]
pub(crate) struct Key<'a> {
    /// What precedes the first slash, if there is one.
    scope: Option<&'a [u8]>,
    rest: &'a [u8],
}

impl<'a> Key<'a> {
    #[inline]
    pub fn new(key: &'a [u8]) -> Self {
        match memchr::memchr(b'/', key) {
            Some(slash) => Self { scope: Some(&key[..slash]), rest: &key[slash + 1..] },
            None => Self { scope: None, rest: key },
        }
    }

    #[inline]
    pub fn of(namespace: Option<&'a str>, name: &'a str) -> Self {
        match namespace.filter(|namespace| !namespace.is_empty()) {
            Some(namespace) => Self { scope: Some(namespace.as_bytes()), rest: name.as_bytes() },
            None => Self::new(name.as_bytes()),
        }
    }

    #[inline]
    fn matches(self, key: &[u8]) -> bool {
        let rest = self.scope.map_or(Some(key), |scope| key.strip_prefix(scope)?.strip_prefix(b"/"));
        rest == Some(self.rest)
    }
}

/// What user code makes of an object. It is worked out before any lock is taken.
pub(crate) struct Filing {
    pub(super) indexes: IndexValues,
    pub(super) views: Row,
}

#[derive(Default)]
pub(crate) struct Table {
    pub slots: Slots,
    keys: Finder,
    /// By namespace, name and UID. Only objects whose key is not the default one are in it.
    identities: Finder,
    hasher: ahash::RandomState,
    occupied: Numbers,
    pub(super) indexes: Indexes,
    pub(super) views: Columns,
    pub json_bytes: usize,
    pub(super) stored_bytes: usize,
    /// The objects that carry a decoded copy for good, and the size of those copies' type.
    pub(super) pinned: usize,
    pub(super) pinned_bytes: usize,
}

impl Table {
    pub fn len(&self) -> usize {
        self.keys.len()
    }

    #[inline]
    fn hash(&self, key: Key<'_>) -> u32 {
        let mut hasher = self.hasher.build_hasher();
        if let Some(scope) = key.scope {
            hasher.write(scope);
        }
        hasher.write(key.rest);
        hasher.finish() as u32
    }

    #[inline]
    pub fn find(&self, key: Key<'_>) -> Option<(usize, &Entry)> {
        self.keys.candidates(self.hash(key)).find_map(|slot| {
            let entry = self.slots.get(slot)?;
            key.matches(entry.interned.key_bytes()).then_some((slot, entry))
        })
    }

    fn identity_hash(&self, namespace: &str, name: &str, uid: &str) -> u32 {
        self.hasher.hash_one((namespace, name, uid)) as u32
    }

    fn custom_identity_hash(&self, object: &Stored) -> Option<u32> {
        object.has_custom_key().then(|| self.identity_hash(object.namespace(), object.name(), &object.uid()))
    }

    /// A version of the object with this head, whatever its key is.
    pub fn find_by_identity(&self, head: &Head) -> Option<&Entry> {
        let custom = self.identities.candidates(self.identity_hash(head.namespace(), head.name(), head.uid()));
        let default = self.find(Key::new(head.key().as_bytes())).map(|(_, entry)| entry);
        default.into_iter().chain(custom.filter_map(|slot| self.slots.get(slot))).find(|Entry { interned, .. }| {
            (interned.namespace(), interned.name(), &*interned.uid()) == (head.namespace(), head.name(), head.uid())
        })
    }

    pub(super) fn is_free(&self, slot: usize) -> bool {
        self.occupied.is_free(slot)
    }

    pub(super) fn lowest_free(&self) -> usize {
        self.occupied.lowest_free()
    }

    /// The slot must be free, or hold the same key.
    pub(super) fn put(&mut self, slot: usize, entry: Entry, filing: Filing, garbage: &mut Garbage) -> Option<Entry> {
        if self.is_free(slot) {
            self.keys.insert(self.hash(Key::new(entry.interned.key_bytes())), slot);
            self.occupied.take(slot);
        }
        let old_identity = self.slots.get(slot).and_then(|old| self.custom_identity_hash(&old.interned));
        self.refile_identity(slot, old_identity, self.custom_identity_hash(&entry.interned));
        self.indexes.file(slot, filing.indexes);
        self.views.put(slot, filing.views, garbage);
        self.count(&entry.interned, usize::saturating_add);
        self.slots.set(slot, Some(entry)).inspect(|previous| self.count(&previous.interned, usize::saturating_sub))
    }

    /// Puts another encoding of a slot's object in its place. Nobody may have seen the table, since a listener would
    /// take this for an update.
    pub(super) fn swap_encoding(&mut self, slot: usize, interned: Interned) {
        let Some(old) = self.slots.get(slot).cloned() else { return };
        self.count(&old.interned, usize::saturating_sub);
        self.count(&interned, usize::saturating_add);
        self.slots.set(slot, Some(Entry { interned, born: old.born }));
    }

    pub(super) fn remove(&mut self, slot: usize, garbage: &mut Garbage) -> Option<Entry> {
        let entry = self.slots.set(slot, None)?;
        self.keys.remove(self.hash(Key::new(entry.interned.key_bytes())), slot);
        self.refile_identity(slot, self.custom_identity_hash(&entry.interned), None);
        self.occupied.give_back(slot);
        self.indexes.0.iter_mut().for_each(|index| index.file(slot, Vec::new()));
        self.views.clear(slot, garbage);
        self.count(&entry.interned, usize::saturating_sub);
        Some(entry)
    }

    #[inline]
    fn count(&mut self, object: &Stored, apply: fn(usize, usize) -> usize) {
        self.json_bytes = apply(self.json_bytes, object.json_len());
        self.stored_bytes = apply(self.stored_bytes, object.stored_len());
        if let Some(copy) = object.pinned() {
            (self.pinned, self.pinned_bytes) = (apply(self.pinned, 1), apply(self.pinned_bytes, size_of_val(&**copy)));
        }
    }

    /// The memory of the slots and of what finds them.
    pub(super) fn bytes(&self) -> usize {
        self.slots.bytes() + self.keys.bytes() + self.identities.bytes() + self.occupied.bytes()
    }

    fn refile_identity(&mut self, slot: usize, old: Option<u32>, new: Option<u32>) {
        if old != new {
            old.into_iter().for_each(|hash| self.identities.remove(hash, slot));
            new.into_iter().for_each(|hash| self.identities.insert(hash, slot));
        }
    }

    /// Gives a staged table the indexes and views of the live one. Those that are new have yet to be filled.
    pub(super) fn follow(&mut self, live: &Self, garbage: &mut Garbage) {
        self.indexes.follow(&live.indexes, self.keys.len() > 0, garbage);
        self.views.follow(&live.views, &self.slots, garbage);
    }

    pub(super) fn is_filled(&self) -> bool {
        !self.indexes.has_unfilled_chunks() && self.views.are_filled()
    }

    pub(super) fn discard(self, garbage: &mut Garbage) {
        garbage.add(self.slots.into_chunks(), 2 * CHUNK);
        self.indexes.0.into_iter().for_each(|index| index.discard(garbage));
        self.views.discard(garbage);
    }
}

//! From received JSON to a cached object: key, prune, transform, intern. Each step runs once for each object.

use crate::{
    error::{Error, ErrorKind, catch},
    json::{self, Paths, Pruning},
    object::{Field, Interned, Interner, Stored, check},
    origin::Closure,
    serialize::Transform,
    store::Cache,
    wire::{IDENTITY, Item},
};
use std::borrow::Cow;

/// Retained with the identity, since selectors, indexes and handlers find objects by these.
const LINKS: [&str; 2] = ["/metadata/labels", "/metadata/ownerReferences"];

pub(super) type KeyFunction = dyn Fn(Field<'_>) -> String + Send + Sync;

#[derive(Clone, Default, PartialEq)]
pub(super) struct Pipeline {
    pub key: Option<Closure<KeyFunction>>,
    /// As it was asked for, which is what a cache file is bound to.
    pub asked: Pruning,
    /// The same, with the links retained.
    pub pruning: Pruning,
    pub transforms: Vec<Closure<Transform>>,
}

impl Pipeline {
    /// Whether what is cached differs from what the server sends.
    pub fn rewrites(&self) -> bool {
        self.pruning != Pruning::default() || !self.transforms.is_empty()
    }

    pub fn edit_pruning(&mut self, edit: impl FnOnce(&mut Pruning)) {
        edit(&mut self.asked);
        self.asked.pruned.take_if(|pruned| pruned.pointers().len() == 0);
        self.asked.retained = self.asked.retained.as_ref().map(|paths| paths.union(&Paths::trusted(IDENTITY)));
        let retained = self.asked.retained.as_ref().map(|paths| paths.union(&Paths::trusted(LINKS)));
        self.pruning = Pruning { retained, pruned: self.asked.pruned.clone() };
    }

    pub fn key<'a>(&self, item: &'a Item) -> Result<Cow<'a, str>, Error> {
        let Some(function) = &self.key else { return Ok(item.head.key().into()) };
        let key = catch("the key function", || (function.call)(Field::of_text(&item.json)));
        key.map(Cow::Owned).map_err(|error| error.with_key(item.head.key()))
    }

    /// Like [`Self::key`]. But what a key function needs may have been cut from an oversized object, so that one keeps
    /// the key of its cached version.
    pub fn key_in<'a>(&self, item: &'a Item, cache: &Cache) -> Result<Cow<'a, str>, Error> {
        let cached = (item.is_oversized() && self.key.is_some()).then(|| cached_key(item, cache)).flatten();
        cached.map_or_else(|| self.key(item), |key| Ok(key.into()))
    }

    /// The identity comes from the item as it was received, whatever is done to its JSON.
    pub fn intern(
        &self,
        interner: &Interner,
        item: &Item,
        key: &str,
        similar: Option<&Stored>,
    ) -> Result<Interned, Error> {
        let json = self.rewrite(&item.json).map_err(|error| error.with_key(key))?;
        interner.intern_item(&json, &item.head, key, similar, None)
    }

    fn rewrite<'a>(&self, json: &'a [u8]) -> Result<Cow<'a, [u8]>, Error> {
        let mut json = Cow::Borrowed(json);
        for selection in self.pruning.selections() {
            let malformed = || {
                check(&json, usize::MAX).err().unwrap_or_else(|| Error::new(ErrorKind::InvalidObject, "invalid JSON"))
            };
            json = json::prune(&json, &selection).ok_or_else(malformed)?.into();
        }
        for transform in &self.transforms {
            json = catch("a transform", || (transform.call)(&json))??.into();
        }
        Ok(json)
    }
}

/// The key of the item's cached version, for when the key function is of no use.
pub(super) fn cached_key(item: &Item, cache: &Cache) -> Option<String> {
    let head = Some(&item.head).filter(|head| !head.uid().is_empty())?;
    cache.get_by_identity(head).map(|interned| interned.key().to_owned())
}

//! From received JSON to a cached object: key, prune, transform, intern. Each step runs once for each object.

use crate::{
    error::{Error, ErrorKind, catch},
    json::{self, Paths, Selection},
    object::{Field, Interned, Interner, Stored, check},
    store::Cache,
    wire::Item,
};
use std::{borrow::Cow, sync::Arc};

/// Kept whatever else is pruned, so that the object still decodes and can be written back.
const IDENTITY: [&str; 6] =
    ["/apiVersion", "/kind", "/metadata/name", "/metadata/namespace", "/metadata/uid", "/metadata/resourceVersion"];

pub(super) type KeyFunction = Arc<dyn Fn(Field<'_>) -> String + Send + Sync>;
pub(super) type Transform = Arc<dyn Fn(&[u8]) -> Result<Vec<u8>, Error> + Send + Sync>;

#[derive(Clone, Default)]
pub(super) struct Pipeline {
    pub key: Option<KeyFunction>,
    pub retained: Option<Paths>,
    pub pruned: Option<Paths>,
    pub transforms: Vec<Transform>,
}

/// As much of a pipeline as can be compared.
#[derive(PartialEq)]
pub(super) struct Outline {
    has_key: bool,
    retained: Vec<String>,
    pruned: Vec<String>,
    transforms: usize,
}

impl Pipeline {
    pub fn outline(&self) -> Outline {
        let [retained, pruned] = [&self.retained, &self.pruned]
            .map(|paths| paths.iter().flat_map(Paths::pointers).map(String::from).collect());
        Outline { has_key: self.key.is_some(), retained, pruned, transforms: self.transforms.len() }
    }

    /// Whether what is cached differs from what the server sends.
    pub fn rewrites(&self) -> bool {
        self.retained.is_some() || self.pruned.is_some() || !self.transforms.is_empty()
    }

    /// Takes the pruning and the transforms out, and leaves the key function.
    pub fn take_rewrites(&mut self) -> Self {
        let key = self.key.take();
        std::mem::replace(self, Self { key, ..Self::default() })
    }

    /// Puts back what was taken out, unless other pruning or transforms have been set since.
    pub fn default_rewrites_to(&mut self, rewrites: Self) {
        if !self.rewrites() {
            *self = Self { key: self.key.take(), ..rewrites };
        }
    }

    pub fn retain(&mut self, paths: &Paths) {
        self.retained = Some(self.retained.take().unwrap_or_else(|| Paths::trusted(IDENTITY)).union(paths));
    }

    pub fn prune(&mut self, paths: &Paths) {
        self.pruned = Some(self.pruned.as_ref().unwrap_or(paths).union(paths));
    }

    pub fn key<'a>(&self, item: &'a Item) -> Result<Cow<'a, str>, Error> {
        let Some(function) = &self.key else { return Ok(item.head.key().into()) };
        let key = catch("the key function", || function(Field::of_text(&item.json)));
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
        for selection in
            [self.retained.clone().map(Selection::Only), self.pruned.clone().map(Selection::Except)].iter().flatten()
        {
            let malformed = || {
                check(&json, usize::MAX).err().unwrap_or_else(|| Error::new(ErrorKind::InvalidObject, "invalid JSON"))
            };
            json = json::prune(&json, selection).ok_or_else(malformed)?.into();
        }
        for transform in &self.transforms {
            json = catch("a transform", || transform(&json))??.into();
        }
        Ok(json)
    }
}

/// The key of the item's cached version, for when the key function is of no use.
pub(super) fn cached_key(item: &Item, cache: &Cache) -> Option<String> {
    let head = Some(&item.head).filter(|head| !head.uid().is_empty())?;
    cache.get_by_identity(head).map(|interned| interned.key().to_owned())
}

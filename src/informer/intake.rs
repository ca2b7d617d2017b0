//! Reads what the reflector receives into objects for the store.

use super::{
    monitor::Monitor,
    pipeline::{Pipeline, cached_key},
};
use crate::{
    error::Error,
    object::{Interned, Interner},
    reflector::Receiver,
    store::Writer,
    wire::{Head, Item},
};
use std::time::{Duration, Instant};

pub(super) struct Intake<'a> {
    pub pipeline: &'a Pipeline,
    pub interner: &'a Interner,
    pub writer: &'a Writer,
    pub monitor: &'a Monitor,
    pub has_stale: bool,
    /// How long the latest reading took. It is measured only if it is `Some` to begin with.
    pub took: Option<Duration>,
}

pub(super) struct Refusal {
    /// The key in the store, unless there is no telling.
    pub key: Option<String>,
    pub error: Error,
}

impl Intake<'_> {
    fn intern(&self, item: &Item) -> Result<Interned, Refusal> {
        let cache = self.writer.cache();
        let key = self.pipeline.key_in(item, cache).map_err(|error| Refusal { key: cached_key(item, cache), error })?;
        let object = item
            .check_size()
            .and_then(|()| self.pipeline.intern(self.interner, item, &key, self.writer.similar(&key).as_deref()));
        object.map_err(|error| Refusal { key: Some(key.into_owned()), error })
    }
}

impl Receiver for Intake<'_> {
    type Object = Interned;
    type Refusal = Refusal;

    fn read(&mut self, item: &Item) -> Result<Interned, Refusal> {
        let start = self.took.map(|_| Instant::now());
        let object = self.intern(item);
        self.took = start.map(|start| start.elapsed());
        object
    }

    fn holds_key_of(&mut self, item: &Item) -> bool {
        self.pipeline.key(item).is_ok_and(|key| self.has_stale || self.writer.cache().find(key.as_bytes()).is_some())
    }

    fn recall(&self, head: &Head) -> Option<Interned> {
        // The refused version can be the cached one, if the code or the server's bytes have changed under it.
        let is_stale =
            |cached: &Interned| self.has_stale && self.monitor.read(|now| now.stale.contains_key(cached.key()));
        self.writer
            .cache()
            .get_by_identity(head)
            .filter(|cached| cached.version() == head.version() && !is_stale(cached))
    }

    fn holds(&self, head: &Head, object: &Interned) -> bool {
        let cached = self.writer.cache().get_by_identity(head);
        cached.is_some_and(|cached| object.key() == cached.key() && object.is_equal(&cached))
    }
}

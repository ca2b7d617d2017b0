//! How a listener is bounded, and what it sees.

use super::{
    backlog::Backlog,
    change::{Filter, Predicate},
    consumer::{Consumer, Reader},
};
use crate::{
    json::{Paths, Selection},
    object::Object,
};
use std::{fmt, marker::PhantomData, sync::Arc, time::Duration};

const MIN_RESYNC: Duration = Duration::from_secs(1);

/// The settings of one listener or handler.
///
/// ```
/// # use kube_informer::{ListenerOptions, Paths};
/// # use k8s_openapi::api::core::v1::Node;
/// let options = ListenerOptions::<Node>::new()
///     .ignore(Paths::heartbeats())
///     .filter(|node| node.label("kubernetes.io/os") == Some("linux"));
/// ```
pub struct ListenerOptions<K> {
    max_events: Option<usize>,
    max_bytes: Option<usize>,
    pub(super) filter: Filter,
    pub(crate) resync: Option<Duration>,
    name: Option<String>,
    consumer: Option<Arc<Consumer>>,
    kind: PhantomData<fn() -> K>,
}

impl<K> Default for ListenerOptions<K> {
    fn default() -> Self {
        Self {
            max_events: None,
            max_bytes: None,
            filter: Filter::default(),
            resync: None,
            name: None,
            consumer: None,
            kind: PhantomData,
        }
    }
}

impl<K> ListenerOptions<K> {
    /// Every event, through a queue of the default size.
    pub fn new() -> Self {
        Self::default()
    }

    /// How many events may wait. The default is 1,024; an empty queue always admits one.
    #[must_use]
    pub fn max_events(self, max_events: usize) -> Self {
        Self { max_events: Some(max_events), ..self }
    }

    /// How much JSON the waiting events may stand for, old versions included. The default is 32 MiB.
    ///
    /// The memory that they really take is less, by as much as the objects share.
    #[must_use]
    pub fn max_bytes(self, max_bytes: usize) -> Self {
        Self { max_bytes: Some(max_bytes), ..self }
    }

    /// Skips updates that change nothing within `paths` or those of earlier calls. What is
    /// [ignored](Self::ignore) does not count, even within them. If the informer prunes one of the paths, any update
    /// may be a change there, and none is skipped for this.
    #[must_use]
    pub fn only(mut self, paths: Paths) -> Self {
        self.filter.only = Some(Selection::Only(with_earlier(paths, &self.filter.only)));
        self
    }

    /// Skips updates that change nothing but `paths`, those of earlier calls, and the resourceVersion, which every
    /// update changes.
    #[must_use]
    pub fn ignore(mut self, paths: Paths) -> Self {
        let paths = paths.union(&Paths::trusted(["/metadata/resourceVersion"]));
        self.filter.ignored = Some(Selection::Except(with_earlier(paths, &self.filter.ignored)));
        self
    }

    /// Sees only the objects that match, and that match any earlier filter too. An object that starts to match is
    /// added, and one that stops is deleted, with its last version that matched.
    ///
    /// The predicate must depend on the object alone. It runs on the watch and must not block. If it panics, that is
    /// reported and the version counts as not matching. The listener keeps a list of the matching objects, at 16 bytes
    /// for each if they lie close together and at most 1 KB, and in return it holds on to no others.
    #[must_use]
    pub fn filter(mut self, predicate: impl Fn(&Object<K>) -> bool + Send + Sync + 'static) -> Self {
        self.add_predicate(Arc::new(move |interned| predicate(Object::from_ref(interned))));
        self
    }

    fn add_predicate(&mut self, predicate: Predicate) {
        self.filter.predicate = Some(match self.filter.predicate.take() {
            Some(earlier) => Arc::new(move |interned| earlier(interned) && predicate(interned)),
            None => predicate,
        });
    }

    /// These options, and then `later` ones, as if all had been set on one value.
    pub(crate) fn and(mut self, later: Self) -> Self {
        later.filter.predicate.into_iter().for_each(|predicate| self.add_predicate(predicate));
        for selection in later.filter.only.into_iter().chain(later.filter.ignored) {
            self = match selection {
                Selection::Only(paths) => self.only(paths),
                Selection::Except(paths) => self.ignore(paths),
            };
        }
        Self {
            max_events: later.max_events.or(self.max_events),
            max_bytes: later.max_bytes.or(self.max_bytes),
            resync: later.resync.or(self.resync),
            name: later.name.or(self.name),
            ..self
        }
    }

    /// Whether the filter lets an object through. `cache` is told if the filter panics.
    #[cfg(feature = "runtime")]
    pub(crate) fn admits(&self, object: &crate::object::Interned, cache: &crate::store::Cache) -> bool {
        self.filter.contains(object, cache)
    }

    /// Who reads the listeners that are made with these options, and with their clones from now on. The first call
    /// decides, and its caller's line is where the consumer was made.
    #[track_caller]
    pub(crate) fn consumer(&mut self, reader: Reader) -> Arc<Consumer> {
        let consumer = match self.consumer.take() {
            Some(consumer) => consumer,
            None => Consumer::new(reader, self.name.clone()),
        };
        self.consumer.insert(consumer).clone()
    }

    pub(super) fn backlog(&self) -> Backlog {
        Backlog::new(self.max_events.unwrap_or(1024), self.max_bytes.unwrap_or(32 << 20))
    }

    /// Sees only the object with this key. There must be no other filter.
    pub(crate) fn key(self, key: String) -> Self {
        let key: Arc<str> = key.into();
        let wanted = key.clone();
        let mut options = self.filter(move |object| object.interned.key_bytes() == wanted.as_bytes());
        options.filter.key = Some(key);
        options
    }

    /// Replays the cache as [`Event::Resync`](crate::Event::Resync) this often, with no request to the server.
    ///
    /// Zero means never, and anything else is at least a second. The default is the informer's period.
    #[must_use]
    pub fn resync(self, period: Duration) -> Self {
        Self { resync: Some(period), ..self }
    }

    /// What to call a handler when it panics, or holds up a shutdown.
    #[must_use]
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    pub(super) fn resync_period(&self) -> Option<Duration> {
        self.resync.filter(|period| !period.is_zero()).map(|period| period.max(MIN_RESYNC))
    }
}

fn with_earlier(paths: Paths, earlier: &Option<Selection>) -> Paths {
    match earlier {
        Some(Selection::Only(earlier) | Selection::Except(earlier)) => paths.union(earlier),
        None => paths,
    }
}

impl<K> Clone for ListenerOptions<K> {
    fn clone(&self) -> Self {
        Self { filter: self.filter.clone(), name: self.name.clone(), consumer: self.consumer.clone(), ..*self }
    }
}

impl<K> fmt::Debug for ListenerOptions<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ListenerOptions")
            .field("max_events", &self.max_events)
            .field("max_bytes", &self.max_bytes)
            .field("only", &self.filter.only)
            .field("ignored", &self.filter.ignored)
            .field("resync", &self.resync)
            .field("name", &self.name)
            .finish_non_exhaustive()
    }
}

//! Everything that a server remembers. Ordered maps and a fixed seed keep it deterministic.

use std::{
    collections::{BTreeMap, VecDeque},
    ops::Bound,
    sync::Arc,
    time::Duration,
};

use kube_client::core::ApiResource;
use tokio::{sync::Notify, time::Instant};

use super::{
    body::Framing,
    discovery,
    entry::{Entry, key},
    fault::{Fault, WatchAction},
    request::{LoggedRequest, Route},
    selector::Selector,
    status::Outcome,
};

/// What a server does with a request for a streaming list.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum StreamingLists {
    /// Serves it, as Kubernetes 1.34 does.
    #[default]
    Supported,
    /// Answers 422, as 1.30 does.
    Refused,
    /// Takes it for a plain watch and sends no end marker, as 1.17 does.
    Ignored,
}

/// Names a collection: its `apiVersion` and plural.
pub(super) type Id = Arc<str>;

pub(super) struct State {
    pub streaming_lists: StreamingLists,
    pub history_length: usize,
    pub bookmark_interval: Option<Duration>,
    pub honour_shards: bool,
    pub framing: Framing,
    pub log_length: usize,

    pub version: u64,
    /// While writes are made together, the version that they get.
    pub shared_version: Option<u64>,
    /// No read may start before this version.
    pub compacted: u64,
    pub collections: BTreeMap<Id, Collection>,
    pub watchers: BTreeMap<u64, Watcher>,
    pub faults: Vec<Fault>,
    pub log: VecDeque<LoggedRequest>,
    pub request_count: u64,
    pub rng: fastrand::Rng,
    pub started: Instant,
}

#[derive(Clone)]
pub(super) struct Collection {
    pub id: Id,
    pub api_version: String,
    pub plural: String,
    pub kind: String,
    pub built_in: bool,
    pub namespaced: bool,
    pub removed: bool,
    pub objects: BTreeMap<String, Arc<Entry>>,
    pub history: VecDeque<Record>,
    /// The version of the newest record that has left the history.
    pub forgotten: u64,
    /// How many records there have ever been.
    pub records: u64,
    /// The version at which the resource was last installed again.
    pub installed: u64,
}

#[derive(Clone)]
pub(super) struct Record {
    /// Counts from 1. It tells the records of one version apart.
    pub number: u64,
    pub version: u64,
    pub old: Option<Arc<Entry>>,
    pub new: Option<Arc<Entry>>,
}

/// An open watch. It has no queue of events: it reads the history at its own pace.
pub(super) struct Watcher {
    pub collection: Id,
    pub wake: Arc<Notify>,
    /// Each action waits for the changes up to its version.
    pub actions: VecDeque<(u64, WatchAction)>,
}

impl State {
    pub fn new() -> Self {
        Self {
            streaming_lists: StreamingLists::Supported,
            history_length: 1000,
            bookmark_interval: Some(Duration::from_secs(60)),
            honour_shards: false,
            framing: Framing::Natural,
            log_length: 1000,
            version: 1,
            shared_version: None,
            compacted: 0,
            collections: BTreeMap::new(),
            watchers: BTreeMap::new(),
            faults: Vec::new(),
            log: VecDeque::new(),
            request_count: 0,
            rng: fastrand::Rng::with_seed(0x6b75_6265),
            started: Instant::now(),
        }
    }

    /// Collections come into being when first named, and stay.
    fn named(&mut self, api_version: &str, plural: &str) -> &mut Collection {
        let id = Id::from([api_version, "/", plural].concat());
        self.collections.entry(id.clone()).or_insert_with(|| {
            let (kind, namespaced) = discovery::guess(plural);
            Collection {
                id,
                api_version: api_version.to_owned(),
                plural: plural.to_owned(),
                kind,
                built_in: discovery::is_built_in(api_version),
                namespaced,
                removed: false,
                objects: BTreeMap::new(),
                history: VecDeque::new(),
                forgotten: 0,
                records: 0,
                installed: 0,
            }
        })
    }

    pub fn routed(&mut self, route: &Route) -> Id {
        self.named(&route.api_version, &route.plural).id.clone()
    }

    pub fn declared(&mut self, resource: &ApiResource) -> Id {
        let collection = self.named(&resource.api_version, &resource.plural);
        collection.kind.clone_from(&resource.kind);
        collection.id.clone()
    }

    pub fn collection(&mut self, id: &Id) -> &mut Collection {
        self.collections.get_mut(id).expect("collections are never dropped")
    }

    /// The oldest version that a read may start from.
    pub fn oldest(&self, id: &Id) -> u64 {
        let collection = &self.collections[id];
        self.compacted.max(collection.forgotten).max(collection.installed)
    }

    fn next_version(&self) -> u64 {
        self.shared_version.unwrap_or(self.version + 1)
    }

    pub fn put(&mut self, id: &Id, json: &[u8]) -> Outcome<Arc<Entry>> {
        let entry = Arc::new(Entry::new(json, self.next_version())?);
        let collection = self.collection(id);
        collection.namespaced = !entry.namespace.is_empty();
        let old = collection.objects.insert(key(&entry.namespace, &entry.name), entry.clone());
        self.record(id, old, Some(entry.clone()));
        Ok(entry)
    }

    pub fn remove(&mut self, id: &Id, key: &str) {
        if let Some(old) = self.collection(id).objects.remove(key) {
            self.record(id, Some(old), None);
        }
    }

    fn record(&mut self, id: &Id, old: Option<Arc<Entry>>, new: Option<Arc<Entry>>) {
        self.version = self.next_version();
        let (version, length) = (self.version, self.history_length);
        let collection = self.collection(id);
        collection.forget_all_but(length - 1);
        collection.records += 1;
        collection.history.push_back(Record { number: collection.records, version, old, new });
        self.watchers.values().filter(|watcher| watcher.collection == *id).for_each(|w| w.wake.notify_one());
    }

    pub fn act(&mut self, only: Option<&Id>, action: &WatchAction) {
        for watcher in self.watchers.values_mut().filter(|w| only.is_none_or(|id| w.collection == *id)) {
            watcher.actions.push_back((self.version, action.clone()));
            watcher.wake.notify_one();
        }
    }

    pub fn trim_log(&mut self) {
        self.log.drain(..self.log.len().saturating_sub(self.log_length));
    }
}

impl Collection {
    pub fn forget_all_but(&mut self, length: usize) {
        while self.history.len() > length {
            self.forgotten = self.history.pop_front().map_or(self.forgotten, |record| record.version);
        }
    }

    pub fn since(&self, version: u64) -> impl Iterator<Item = &Record> {
        self.history.range(self.history.partition_point(|record| record.version <= version)..)
    }

    /// Up to `limit` selected objects with keys past `after`, as they were at `version`.
    pub fn at(&self, version: u64, selector: &Selector, after: &str, limit: usize) -> Vec<Arc<Entry>> {
        let mut undone = BTreeMap::new();
        for record in self.since(version) {
            if let Some(entry) = record.new.as_ref().or(record.old.as_ref()) {
                undone.entry(key(&entry.namespace, &entry.name)).or_insert(record.old.as_ref());
            }
        }
        let range = (Bound::Excluded(after), Bound::Unbounded);
        let unchanged = self.objects.range::<str, _>(range).filter(|(key, _)| !undone.contains_key(*key));
        let earlier = undone.range::<str, _>(range).filter_map(|(key, old)| Some((key, (*old)?)));
        let mut found: Vec<_> = unchanged.filter(|(_, entry)| selector.matches(entry)).take(limit).collect();
        found.extend(earlier.filter(|(_, entry)| selector.matches(entry)).take(limit));
        found.sort_by_key(|(key, _)| *key);
        found.into_iter().take(limit).map(|(_, entry)| entry.clone()).collect()
    }
}

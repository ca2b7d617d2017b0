//! What the library holds, and who keeps it from letting go.
//!
//! An [`Informer`](crate::Informer), a [factory](crate::InformerFactory), and a `Store` of `runtime` each have a
//! method `report`, and a `Controller` has a `reporter`. A [`Report`] prints as a table, and serializes for a debug
//! endpoint. It has names, paths and sizes, and never a value from an object.
//!
//! ```
//! # use kube_informer::{Informer, testing::{ApiServer, Workload}};
//! # use k8s_openapi::api::core::v1::Node;
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), kube_informer::Error> {
//! # let server = ApiServer::new();
//! # Workload::nodes(1, 3).load(&server);
//! # let nodes = Informer::builder(kube::Api::<Node>::all(server.client())).spawn();
//! # nodes.wait_for_sync().await?;
//! println!("{}", nodes.report().with_paths().await);
//! # Ok(()) }
//! ```

#[cfg(feature = "metrics")]
pub(crate) mod meter;
mod paths;
pub(crate) mod stats;
mod table;

use crate::{
    listener::{Hub, HubStats},
    store::{Cache, Footprint, Tally},
    workqueue::Drain,
};
use serde::Serialize;
use std::{
    borrow::Cow,
    sync::{Arc, Weak},
};

/// The memory and the consumers of some caches and work queues, at one moment. It keeps none of them alive.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The sum over all sections.
    pub total_bytes: usize,
    /// The largest comes first.
    pub sections: Vec<Section>,
}

/// One cache or work queue.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Section {
    /// The collection of an informer, the type of a store, or the name of a queue.
    pub name: String,
    /// The sum over its parts. What the allocator adds, and the buffers of kube's `Client`, are not counted.
    pub total_bytes: usize,
    /// What the memory goes to.
    pub parts: Vec<Part>,
    /// Its listeners and handlers, or a queue's workers.
    pub consumers: Vec<Consumer>,
    /// The largest paths of the objects, once [`Report::with_paths`] has weighed them.
    pub paths: Vec<Part>,
    #[serde(skip)]
    cache: Weak<Cache>,
}

/// One use of memory.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Part {
    /// Such as `objects`, `old versions`, `index node` or `/status/images`.
    pub name: Cow<'static, str>,
    /// How many objects, values, fragments, listeners or keys it has.
    pub count: usize,
    /// Its memory. For a path, what pruning that would save.
    pub bytes: usize,
    /// The bytes come from a model or a sample, and not from a count of allocations.
    pub is_estimate: bool,
}

/// The listeners or handlers of one name and one line of source. The figures are of the one that is furthest behind.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Consumer {
    /// Its name, or else the file and line that made it.
    pub name: String,
    /// How many there are. For a work queue, the keys in progress.
    pub count: usize,
    /// The changes that it has yet to handle; a snapshot counts as one. For a work queue, the keys that are ready.
    pub behind: u64,
    /// How long its present call has run. For a listener, how long it has been seen to leave its events waiting.
    pub busy_seconds: Option<f64>,
    /// Its queue, and the old versions that this holds. Consumers may hold the same ones.
    pub pinned_bytes: usize,
}

impl Report {
    pub(crate) fn new(sections: impl IntoIterator<Item = Section>) -> Self {
        let mut sections = Vec::from_iter(sections);
        sections.sort_by_key(|section| std::cmp::Reverse(section.total_bytes));
        Self { total_bytes: sections.iter().map(|section| section.total_bytes).sum(), sections }
    }

    /// Adds the paths that take the most memory, so that you know what to prune.
    ///
    /// It stores a sample of each cache again without each path, which takes up to a few tenths of a second of CPU for
    /// each cache, in short turns. It needs no particular executor, and is cancel safe.
    pub async fn with_paths(mut self) -> Self {
        for section in &mut self.sections {
            if let Some(cache) = section.cache.upgrade() {
                section.paths = paths::weigh(cache).await;
            }
        }
        self
    }
}

impl Section {
    fn new(name: String, parts: Vec<Part>, consumers: Vec<Consumer>) -> Self {
        Self { name, total_bytes: total(&parts), parts, consumers, paths: Vec::new(), cache: Weak::new() }
    }

    pub(crate) fn of_queue(queue: &dyn Drain) -> Self {
        let load = queue.load();
        let workers = Consumer {
            name: "the workers".into(),
            count: load.in_progress,
            behind: load.ready as u64,
            busy_seconds: load.longest_in_progress.map(|time| time.as_secs_f64()),
            pinned_bytes: load.bytes,
        };
        let keys = Part::estimated("keys", Tally { count: load.keys, bytes: load.bytes });
        Self::new(queue.label().into(), vec![keys], vec![workers])
    }

    pub(crate) fn of_cache(hub: &Hub) -> Self {
        let consumers = hub.standings().into_iter().map(|standing| Consumer {
            name: standing.name,
            count: standing.alike,
            behind: standing.behind,
            busy_seconds: standing.standstill.map(|time| time.as_secs_f64()),
            pinned_bytes: standing.pinned_bytes,
        });
        let parts = parts(hub, hub.cache.footprint(), &hub.stats());
        Self { cache: Arc::downgrade(&hub.cache), ..Self::new(hub.cache.subject.clone(), parts, consumers.collect()) }
    }
}

impl Part {
    fn counted(name: &'static str, Tally { count, bytes }: Tally) -> Self {
        Self { name: name.into(), count, bytes, is_estimate: false }
    }

    fn estimated(name: impl Into<Cow<'static, str>>, Tally { count, bytes }: Tally) -> Self {
        Self { name: name.into(), count, bytes, is_estimate: true }
    }
}

fn total(parts: &[Part]) -> usize {
    parts.iter().map(|part| part.bytes).sum()
}

fn parts(hub: &Hub, footprint: Footprint, queues: &HubStats) -> Vec<Part> {
    let mut parts = vec![
        Part::counted("objects", footprint.objects),
        Part::counted("old versions", footprint.old_versions),
        Part::counted("dictionary", footprint.dictionary),
        Part::counted("tables", footprint.tables),
    ];
    parts.extend(footprint.indexes.into_iter().map(|(name, index)| Part::estimated(format!("index {name}"), index)));
    parts.extend(footprint.views.into_iter().map(|(of, view)| Part::estimated(format!("view of {of}"), view)));
    parts.push(Part::estimated("decoded copies", footprint.decoded));
    parts.push(Part::estimated("queues", Tally { count: queues.listeners, bytes: queues.bytes }));
    parts.push(Part::estimated("upkeep", Tally { count: 1, bytes: hub.cache.upkeep_bytes }));
    parts
}

//! What the parent and a contender say to each other, a line of JSON at a time.

use kube::api::ApiResource;
use serde::{Deserialize, Serialize};
use std::{path::PathBuf, time::SystemTime};

pub const CHILD_FLAG: &str = "--contender";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Contender {
    /// Reads the socket and counts lines.
    Floor,
    Informer,
    /// An informer whose listener decodes the object of every event.
    DecodingInformer,
    /// An informer with a second listener that never reads after the initial objects.
    StalledInformer,
    /// An informer that saves its cache file before it reports that it has synced.
    SavingInformer,
    /// An informer with three indexes, and two listeners with queues of 16. One keeps up and one keeps overflowing.
    IndexedInformer,
    DropIn(Program),
    Kube(Program),
}

/// Programs that are compiled against both `kube::runtime` and `kube_informer::runtime`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Program {
    Reflector,
    /// A reflector whose store is scanned twice after each change.
    Scanner,
    /// A reflector that puts each changed object in an unbounded queue that nobody reads.
    UnboundedQueue,
    Controller {
        concurrency: u16,
    },
}

impl Contender {
    pub fn name(self) -> &'static str {
        match self {
            Self::Floor => "only reading the socket",
            Self::Informer | Self::StalledInformer | Self::SavingInformer => "`Informer`",
            Self::DecodingInformer => "`Informer`, decoding every event",
            Self::IndexedInformer => "`Informer`, with indexes and short queues",
            Self::DropIn(_) => "`kube_informer::runtime`",
            Self::Kube(_) => "kube-runtime",
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Job {
    pub contender: Contender,
    /// A watch for each. The first is the one whose changes are counted; of the others, arrival times are kept.
    pub sources: Vec<Source>,
    pub cache_file: Option<PathBuf>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Source {
    /// `None` for the cluster in `KUBECONFIG`.
    pub url: Option<String>,
    pub resource: ApiResource,
    pub labels: String,
    pub objects: usize,
}

/// Asks for a [`Report`] once every watch has synced, and this many changes have been handled in all.
#[derive(Serialize, Deserialize)]
pub struct Goal {
    pub changes: usize,
    pub arrivals: usize,
}

#[derive(Serialize, Deserialize)]
pub struct Report {
    /// Since the last report.
    pub cpu_seconds: f64,
    /// Since the last report, on the wall clock.
    pub longest_poll_seconds: f64,
    /// Beyond what the process had before it began to watch, with the allocator's overhead.
    pub heap: f64,
    pub peak_rss: f64,
    /// In the first source's store.
    pub objects: usize,
    pub reached_at: SystemTime,
    pub arrivals: Vec<SystemTime>,
}

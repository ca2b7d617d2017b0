//! Kubernetes informers with an interned cache and bounded listeners.
//!
//! An [`Informer`] mirrors one collection with one watch. Its [`Store`] answers reads, and each [`Listener`] gets the
//! changes through a bounded queue: one that falls behind catches up from the cache. An [`Object`] is read without
//! being decoded.
//!
//! ```no_run
//! use futures::StreamExt;
//! use k8s_openapi::api::core::v1::Pod;
//! use kube_informer::{Event, Informer};
//!
//! # async fn example(client: kube::Client) -> Result<(), kube_informer::Error> {
//! let pods = Informer::builder(kube::Api::<Pod>::all(client)).labels("app=shop").spawn();
//! pods.wait_for_sync().await?;
//! println!("{} Pods", pods.store().len());
//!
//! let mut events = pods.subscribe();
//! while let Some(event) = events.next().await {
//!     if let Event::Updated { old, new, .. } = event
//!         && new.differs_at(&old, "/status/phase")
//!     {
//!         println!("{} is now {:?}", new.key(), new.get("/status/phase").and_then(|phase| phase.as_str()));
//!     }
//! }
//! # Ok(()) }
//! ```
//!
//! | To | Start at |
//! |---|---|
//! | Port a kube-runtime program | The module `runtime` |
//! | Write an operator | `runtime::Controller` |
//! | Port a client-go controller | [`EventHandler::enqueue`], [`workqueue`] |
//! | Share informers across a program | [`InformerFactory`] |
//! | Skip updates that do not matter | [`ListenerOptions`], [`Paths`] |
//! | Start with no server | [`CacheFile`] |
//! | Split a collection among replicas | [`Shard`] |
//! | Find out why a process grows | [`report`] |
//! | Mirror into storage of your own | [`reflector`] |
//!
//! The package's `docs` folder has the manual.
//!
//! # Runtime and threads
//!
//! Poll the futures of this library on a tokio runtime with timers: they may panic elsewhere. Informers, stores,
//! listeners, objects and events are `Send`, `Sync` and `Unpin` whatever `K` is.
//!
//! # Features
//!
//! | Feature | Adds |
//! |---|---|
//! | `runtime` (default) | The module `runtime`, which stands in for `kube::runtime` |
//! | `metrics` | Series for informers and work queues, through the `metrics` facade |
//! | `testing` | The module `testing`: an in-process API server and seeded workloads |
//!
//! The library selects no Kubernetes version, TLS backend or allocator. An application depends on `kube` and on
//! `k8s-openapi` with a version feature, as it would without this library.
#![deny(unsafe_code)]

mod error;
#[cfg(fuzzing)]
#[doc(hidden)]
pub mod fuzzing;
mod group;
mod handler;
mod informer;
mod json;
mod listener;
#[cfg(test)]
mod model_checks;
mod numbers;
mod object;
mod origin;
mod persistence;
pub mod reflector;
pub mod report;
#[cfg(feature = "runtime")]
pub mod runtime;
mod serialize;
mod store;
mod sync;
#[cfg(feature = "testing")]
pub mod testing;
mod time;
mod wire;
pub mod workqueue;

pub use error::{Error, ErrorKind};
pub use group::{Collection, DynamicSet, FactoryBuilder, Hold, InformerFactory, InformerSet};
pub use handler::{EventHandler, Owner, Registration};
pub use informer::{Follower, Health, Informer, InformerBuilder, MutationCache, Run, State};
pub use json::{Paths, Pointer};
pub use listener::{Event, Listener, ListenerOptions, Progress};
pub use object::{Field, Interner, Object};
pub use persistence::CacheFile;
pub use reflector::{Shard, WatchOptions};
pub use report::stats::Stats;
pub use store::{
    ALL_NAMESPACES, AsSelector, Index, NAMESPACE_INDEX, Selector, Snapshot, Store, View, ViewSnapshot, object_key,
    split_key,
};

/// The samples in the manual compile as tests.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../README.md")]
    mod readme {}
    #[doc = include_str!("../docs/agent.md")]
    mod agent {}
    #[doc = include_str!("../docs/client-go.md")]
    mod client_go {}
    #[doc = include_str!("../docs/factory.md")]
    mod factory {}
    #[doc = include_str!("../docs/growing.md")]
    mod growing {}
    #[doc = include_str!("../docs/informers.md")]
    mod informers {}
    #[doc = include_str!("../docs/metrics.md")]
    mod metrics {}
    #[doc = include_str!("../docs/metered.md")]
    mod metered {}
    #[doc = include_str!("../docs/migration.md")]
    mod migration {}
    #[doc = include_str!("../docs/operator.md")]
    mod operator {}
    #[doc = include_str!("../docs/reads.md")]
    mod reads {}
    #[doc = include_str!("../docs/sets.md")]
    mod sets {}
    #[doc = include_str!("../docs/shards.md")]
    mod shards {}
    #[doc = include_str!("../docs/testing.md")]
    mod testing {}
    #[doc = include_str!("../docs/views.md")]
    mod views {}
    #[doc = include_str!("../docs/warm-start.md")]
    mod warm_start {}
    #[doc = include_str!("../docs/workqueue.md")]
    mod workqueue {}
}

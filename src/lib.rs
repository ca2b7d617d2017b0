//! Kubernetes informers with an interned cache and bounded listeners.
#![deny(unsafe_code)]

mod error;
#[cfg(fuzzing)]
#[doc(hidden)]
pub mod fuzzing;
mod informer;
mod json;
mod listener;
#[cfg(test)]
mod model_checks;
mod object;
pub mod reflector;
#[cfg(feature = "runtime")]
pub mod runtime;
mod store;
mod sync;
#[cfg(feature = "testing")]
pub mod testing;
mod time;
mod wire;
pub mod workqueue;

pub use error::{Error, ErrorKind};
pub use informer::CacheFile;
pub use informer::{ALL_NAMESPACES, Collection, FactoryBuilder, InformerFactory, InformerSet};
pub use informer::{
    EventHandler, Follower, Health, Informer, InformerBuilder, MutationCache, Owner, Registration, Run, State, Stats,
};
pub use json::Paths;
pub use listener::{Event, Listener, ListenerOptions};
pub use object::{Field, Interner, Object};
pub use reflector::{Shard, WatchOptions};
pub use store::{Index, NAMESPACE_INDEX, Selector, Store, object_key, split_key};

/// The samples in the manual compile as tests.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../docs/informers.md")]
    mod informers {}
    #[doc = include_str!("../docs/factory.md")]
    mod factory {}

    #[doc = include_str!("../docs/metrics.md")]
    mod metrics {}

    #[doc = include_str!("../docs/migration.md")]
    mod migration {}

    #[doc = include_str!("../docs/shards.md")]
    mod shards {}

    #[doc = include_str!("../docs/warm-start.md")]
    mod warm_start {}

    #[doc = include_str!("../docs/testing.md")]
    mod testing {}

    #[doc = include_str!("../docs/workqueue.md")]
    mod workqueue {}
}

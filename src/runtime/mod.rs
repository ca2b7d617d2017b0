//! `kube::runtime`, on this crate's reflector, cache and listeners.
//!
//! To port a program, turn off kube's `runtime` feature, and import from here whatever the compiler then misses.
//!
//! Types that need no change are kube-runtime's own, so ported code still fits other crates. What kube-runtime calls
//! unstable is always on. `docs/migration.md` lists every difference.

pub mod controller;
mod handover;
pub mod reflector;
pub mod utils;
pub mod watcher;

pub use controller::{Config, Controller, applier};
pub use kube_runtime::{conditions, events, finalizer, scheduler, wait};
pub use reflector::reflector;
pub use utils::{Predicate, PredicateConfig, WatchStreamExt, predicates};
#[allow(deprecated)]
pub use watcher::{metadata_watcher, watcher};

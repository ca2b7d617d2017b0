//! Runs a reconciler for each object of a kind, whenever it or something related to it changes.
//!
//! `docs/operator.md` builds a whole operator with a [`Controller`].

mod applier;
mod builder;
mod caches;
mod config;
#[cfg(feature = "testing")]
pub(crate) mod idleness;
mod informers;
mod meter;
mod own_store;
mod own_watch;
mod own_writes;
mod pauses;
mod readiness;
mod related;
mod requeue;
mod runner;
mod task;
mod triggers;

pub use applier::applier;
pub use builder::Controller;
pub use config::Config;
pub use informers::Informers;
pub use kube_runtime::controller::{
    Action, Error, ReconcileReason, ReconcileRequest, RunnerError, trigger_self, trigger_with,
};
pub use own_writes::track_writes;
pub use requeue::backoff;
pub use triggers::trigger_owners;

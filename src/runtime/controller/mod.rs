//! Runs a reconciler for each object of a kind, whenever it or something related to it changes.

mod apply;
mod backoff;
mod builder;
mod own_watch;
mod related;
mod stand_in;
mod stand_ins;
mod triggers;

pub use apply::applier;
pub use builder::Controller;
pub use kube_runtime::controller::{
    Action, Config, Error, ReconcileReason, ReconcileRequest, RunnerError, trigger_owners, trigger_self, trigger_with,
};

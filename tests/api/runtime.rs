//! `kube_informer::runtime`, the stand-in for `kube::runtime`.

mod controller;
mod handover;
mod index;
mod outcomes;
mod own_writes;
mod ported;
mod readiness;
mod store;
mod support;
mod triggers;
mod values;
mod watcher;

use support::*;

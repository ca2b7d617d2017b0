//! `kube_informer::runtime`, the stand-in for `kube::runtime`.

mod controller;
mod handover;
mod index;
mod ported;
mod store;
mod support;
mod values;
mod watcher;

use support::*;

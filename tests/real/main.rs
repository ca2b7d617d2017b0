//! Tests against a real etcd and kube-apiserver, from the folder that `KUBEBUILDER_ASSETS` names.
//!
//! Run them with `cargo test --test real -- --include-ignored`.

mod cluster;
mod collection;
mod conformance;
mod differential;
mod edge_agent;
mod informer;
#[path = "../common/late_watches.rs"]
mod late_watches;
mod metered;
mod own_writes;
mod proxy;
mod read_your_writes;
mod restore_check;
mod runtime;
mod sample_controller;
mod selectors;
mod shards;
mod soak;
mod warm_start;

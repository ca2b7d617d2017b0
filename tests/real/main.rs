//! Tests against a real etcd and kube-apiserver, from the folder that `KUBEBUILDER_ASSETS` names.
//!
//! Run them with `cargo test --test real -- --include-ignored`.

mod cluster;
mod conformance;
mod differential;
mod runtime;
mod sample_controller;

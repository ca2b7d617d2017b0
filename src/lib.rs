//! Kubernetes informers with an interned cache and bounded listeners.
#![deny(unsafe_code)]

mod sync;
#[cfg(feature = "testing")]
pub mod testing;
pub mod workqueue;

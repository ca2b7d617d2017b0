//! Caches that are fed by the stream of a [`watcher`](super::watcher()).

mod built_in;
mod codec;
mod decoder;
mod handle;
mod index;
mod names;
mod narrowness;
mod objects;
mod reader;
pub(super) mod reflect;
mod scans;
pub mod store;
mod views;
mod writer;

pub(super) use decoder::Decode;
pub use handle::ReflectHandle;
pub use index::StoreIndex;
pub(super) use index::reference;
pub use kube_runtime::reflector::{Lookup, ObjectRef, ObjectRefExtra};
pub use store::{Store, store, store_plain, store_plain_shared, store_shared};
pub(super) use writer::identity;

use super::watcher::{Event, Result};
use futures::Stream;

/// Applies each event to the writer's store, and then passes it on. Errors pass through.
///
/// The store changes only while the stream is polled. A snapshot becomes visible all at once, at its `InitDone`.
///
/// # Cancel safety
///
/// Dropping a pending `next()` loses no event.
pub fn reflector<K, W>(writer: store::Writer<K>, stream: W) -> impl Stream<Item = W::Item>
where
    K: Lookup + Clone,
    W: Stream<Item = Result<Event<K>>>,
{
    reflect::Reflect::new(stream, writer)
}

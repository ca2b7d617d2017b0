//! What a watcher tells a writer besides its events, which are kube's type and have no room for more.
//!
//! The adapters between the two are kube's or the user's, and hide the watcher. But a writer is given an event on the
//! thread that has just polled it out of the watcher, so both messages go by way of that thread.

use super::{utils::StreamBackoff, watcher::Events};
use crate::{object::Stored, wire::Head};
use bytes::Bytes;
use futures::{future, stream};
use std::{
    any::{Any, type_name},
    cell::Cell,
    pin::Pin,
    sync::{Arc, Weak},
};

/// The server's bytes of the object in an event.
pub(super) struct Original {
    pub json: Bytes,
    /// The `Decode<K>` that makes the object of them again.
    pub decode: &'static dyn Any,
    /// About how much memory an object takes as that `K`.
    pub weigh: fn(&Stored) -> Option<usize>,
}

tokio::task_local! {
    /// It exists only within [`with_original`], so no other poll keeps a network buffer alive.
    static ORIGINAL: Cell<Option<Original>>;
}

thread_local! {
    /// Weak, so that it is void as soon as its watcher moves on.
    static LEFT_OUT: Cell<Weak<Vec<Head>>> = const { Cell::new(Weak::new()) };
}

/// Whether `St` is a watcher, behind nothing but adapters that cannot change or hold back an object.
///
/// A stream need not be `'static`, so its type is known only by name. A miss costs memory, and never a value.
pub(super) fn is_unaltered<St>() -> bool {
    fn opening<T>() -> &'static str {
        type_name::<T>().split_inclusive('<').next().unwrap_or_default()
    }
    let adapters = [
        "&mut ",
        opening::<Box<()>>(),
        opening::<Pin<()>>(),
        opening::<StreamBackoff<(), ()>>(),
        opening::<stream::InspectErr<(), ()>>(),
        opening::<stream::TakeUntil<stream::Empty<()>, future::Ready<()>>>(),
    ];
    let mut name = type_name::<St>();
    while let Some(inner) = adapters.iter().find_map(|adapter| name.strip_prefix(adapter)) {
        name = inner;
    }
    name.starts_with(opening::<Events<()>>())
}

/// Polls a stream that [`is_unaltered`], and also returns the original of the object that it gives.
pub(super) fn with_original<T>(poll: impl FnOnce() -> T) -> (T, Option<Original>) {
    ORIGINAL.sync_scope(Cell::new(None), || (poll(), ORIGINAL.with(Cell::take)))
}

/// A watcher is about to give an object.
pub(super) fn offer_original(original: impl FnOnce() -> Original) {
    _ = ORIGINAL.try_with(|slot| slot.set(Some(original())));
}

/// A watcher is about to give the `InitDone` of a snapshot that lacks these objects, though they exist.
pub(super) fn offer_left_out(heads: &Arc<Vec<Head>>) {
    LEFT_OUT.set(Arc::downgrade(heads));
}

/// What the snapshot that has just ended lacks. Several writers may ask.
pub(super) fn left_out() -> Arc<Vec<Head>> {
    let heads = LEFT_OUT.take();
    LEFT_OUT.set(heads.clone());
    heads.upgrade().unwrap_or_default()
}

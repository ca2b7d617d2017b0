//! Lets a test see whether the controllers behind an opaque stream have work in hand.

use super::caches::Caches;
use parking_lot::Mutex;
use std::{collections::BTreeSet, sync::Arc};

tokio::task_local! {
    /// The controllers that were busy when they were last polled, by the address of their caches.
    static BUSY: Mutex<BTreeSet<usize>>;
}

pub(super) fn report(controller: &Arc<Caches>, is_busy: impl FnOnce() -> bool) {
    let id = Arc::as_ptr(controller).addr();
    _ = BUSY.try_with(|busy| if is_busy() { busy.lock().insert(id) } else { busy.lock().remove(&id) });
}

/// Runs a future in which [`is_any_busy`] tells of the controllers that it polls.
pub(crate) async fn observe<T>(future: impl Future<Output = T>) -> T {
    BUSY.scope(Mutex::default(), future).await
}

pub(crate) fn is_any_busy() -> bool {
    BUSY.with(|busy| !busy.lock().is_empty())
}

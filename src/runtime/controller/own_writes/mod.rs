//! Holds an object's next reconcile until the controller's caches have what the last one wrote.
//!
//! The runner gives each reconcile a [`Writes`], as a value of its task. kube's `Client` polls a response in the task
//! that asked for it, so the wrapper of [`track_writes`] finds the reconcile there.

mod client;
mod expectation;

pub use client::track_writes;

use super::caches::{Caches, PATIENCE};
use expectation::Expectation;
use futures::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use std::{fmt::Display, sync::Arc, time::Duration};
use tokio::time::{Instant, timeout};

/// Longer than a watch lasts, so it outlasts a proxy that holds events back until the watch ends.
const LONGEST_WAIT: Duration = Duration::from_secs(300);

tokio::task_local! {
    static CURRENT: Writes;
}

/// What the caches must come to show of one reconcile's writes, in the order in which those were answered.
#[derive(Clone)]
pub(super) struct Writes {
    caches: Arc<Caches>,
    expected: Arc<Mutex<Vec<Expectation>>>,
}

impl Writes {
    pub fn new(caches: Arc<Caches>) -> Self {
        Self { caches, expected: Arc::default() }
    }

    /// Notes the writes that `reconcile` makes through a tracking client.
    pub fn record<F: Future>(self, reconcile: F) -> impl Future<Output = F::Output> {
        CURRENT.scope(self, reconcile)
    }

    /// `None` if there is nothing to wait for.
    pub fn wait_until_cached(self, reconciled: &impl Display) -> Option<BoxFuture<'static, ()>> {
        let expected = std::mem::take(&mut *self.expected.lock());
        (!expected.is_empty()).then(|| wait(self.caches, reconciled.to_string(), expected).boxed())
    }
}

/// The order matters: that a deleted object is absent proves something only once its creation has arrived.
async fn wait(caches: Arc<Caches>, object: String, expected: Vec<Expectation>) {
    let (since, controller) = (Instant::now(), &*caches.controller);
    for expectation in &expected {
        while timeout(PATIENCE, expectation.met()).await.is_err() {
            let (cache, written) = (expectation.collection(), expectation.key());
            if since.elapsed() >= LONGEST_WAIT {
                tracing::warn!(controller, object, cache, written, "a write never reached a cache; going on");
                return;
            }
            if caches.should_warn(since) {
                tracing::warn!(controller, object, cache, written, "an object waits for a cache to have its write");
            }
        }
    }
}

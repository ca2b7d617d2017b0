//! Pauses each trigger after its own errors, so that one watch that fails does not hold up the others.

use crate::runtime::{
    utils::{Backoff, StreamBackoff},
    watcher::{self, BACKOFF_RESET},
};
use futures::{Stream, StreamExt, stream};
use parking_lot::Mutex;
use std::{sync::Arc, task::Poll, time::Duration};
use tokio::time::Instant;

/// No policy is expected to change its mind after this many failures in a row.
const MAX_REPLAY: usize = 1000;

/// Merges the triggers. If the policy gives up on one, all end, rather than run on with a blind spot.
pub(super) fn merge<T>(
    triggers: Vec<impl Stream<Item = watcher::Result<T>>>,
    backoff: Box<dyn Backoff>,
) -> impl Stream<Item = watcher::Result<T>> {
    let policy = Arc::new(Mutex::new(Policy { backoff, position: 0, has_given_up: false }));
    let paced = |trigger| {
        let share = Share { policy: policy.clone(), failures: 0, woke_at: Instant::now() };
        Box::pin(StreamBackoff::new(StreamExt::map(trigger, excuse_bad_object), share).map(Result::flatten))
    };
    let mut merged = stream::select_all(triggers.into_iter().map(paced));
    stream::poll_fn(move |cx| if policy.lock().has_given_up { Poll::Ready(None) } else { merged.poll_next_unpin(cx) })
}

/// One object that does not decode is no reason to pause the watch of the others, so it passes as a good item.
fn excuse_bad_object<T>(item: watcher::Result<T>) -> watcher::Result<watcher::Result<T>> {
    match item {
        Ok(_) | Err(watcher::Error::WatchFailed(kube_client::Error::SerdeError(_))) => Ok(item),
        Err(error) => Err(error),
    }
}

/// A controller is given one policy, which cannot be cloned. So it is wound to where each trigger stands.
struct Policy {
    backoff: Box<dyn Backoff>,
    /// How many pauses it has given since its last reset.
    position: usize,
    has_given_up: bool,
}

impl Policy {
    fn pause_after(&mut self, earlier_failures: usize) -> Option<Duration> {
        // A policy with a time limit counts from its last reset, so a first failure always resets it.
        if earlier_failures == 0 || self.position != earlier_failures {
            self.backoff.reset();
            self.backoff.by_ref().take(earlier_failures.min(MAX_REPLAY)).for_each(drop);
        }
        self.position = earlier_failures + 1;
        let pause = self.backoff.next();
        self.has_given_up |= pause.is_none();
        pause
    }
}

/// One trigger's place in the policy.
struct Share {
    policy: Arc<Mutex<Policy>>,
    failures: usize,
    /// When its last pause ended.
    woke_at: Instant,
}

impl Iterator for Share {
    type Item = Duration;

    fn next(&mut self) -> Option<Duration> {
        // A trigger with nothing to report has no other way to show that it has recovered.
        if self.woke_at.elapsed() >= BACKOFF_RESET {
            self.reset();
        }
        let pause = self.policy.lock().pause_after(self.failures)?;
        self.failures += 1;
        self.woke_at = crate::time::after(pause);
        Some(pause)
    }
}

impl Backoff for Share {
    fn reset(&mut self) {
        self.failures = 0;
    }
}

//! Runs a controller until it has nothing left to do.

use crate::runtime::{
    controller::{Action, Error, idleness},
    reflector::{Lookup, ObjectRef},
};
use futures::{Stream, StreamExt};
use std::{collections::HashMap, time::Duration};
use tokio::time::{Instant, timeout};

/// A paused clock moves only when no task can run, so a timer this short tells that everything else has settled.
const FIRST_STEP: Duration = Duration::from_millis(1);
const LONGEST_STEP: Duration = Duration::from_millis(100);
const LONGEST_RUN: Duration = Duration::from_secs(3600);
const MOST_RECONCILES_OF_ONE_OBJECT: usize = 1000;

/// Polls the stream of a [`Controller`](crate::runtime::Controller) until that is idle, and returns its items.
///
/// It is idle when its informers have synced, the changes on an in-process [`ApiServer`](super::ApiServer) have
/// reached it, and no reconcile is running, queued, debounced or waiting for its writes. A requeue or a retry that is
/// not due yet does not count: move the clock with `tokio::time::advance`, and call this again.
///
/// The test must run on tokio's paused clock, which this moves by a millisecond or two, and further only while the
/// controller is busy. So no real time passes. Dropping the future loses the items so far.
///
/// # Panics
///
/// If the clock is not paused. If the controller does not settle: it reconciles one object 1,000 times, as when each
/// reconcile causes the next, or it is still busy after an hour of that clock, as when an informer is forbidden.
pub async fn run_until_idle<K: Lookup, E: 'static, Q: 'static>(
    controller: &mut (impl Stream<Item = Result<(ObjectRef<K>, Action), Error<E, Q>>> + Unpin),
) -> Vec<Result<(ObjectRef<K>, Action), Error<E, Q>>> {
    assert!(is_clock_paused(), "run_until_idle needs a paused clock, as from #[tokio::test(start_paused = true)]");
    idleness::observe(async {
        let (started, mut step) = (Instant::now(), FIRST_STEP);
        let (mut items, mut reconciles) = (Vec::new(), HashMap::<String, usize>::new());
        loop {
            assert!(started.elapsed() < LONGEST_RUN, "the controller is still busy after an hour; its log may say why");
            match timeout(step, controller.next()).await {
                Ok(Some(item)) => {
                    if let Some(object) = reconciled_object(&item) {
                        let count = reconciles.entry(object.clone()).or_default();
                        *count += 1;
                        assert!(*count < MOST_RECONCILES_OF_ONE_OBJECT, "{object} is reconciled again and again");
                    }
                    items.push(item);
                    step = FIRST_STEP;
                }
                Err(_) if idleness::is_any_busy() => step = (2 * step).min(LONGEST_STEP),
                Ok(None) | Err(_) => return items,
            }
        }
    })
    .await
}

fn reconciled_object<K: Lookup, E: 'static, Q: 'static>(
    item: &Result<(ObjectRef<K>, Action), Error<E, Q>>,
) -> Option<String> {
    match item {
        Ok((object, _)) => Some(object.to_string()),
        Err(Error::ReconcilerFailed(_, object)) => Some(object.to_string()),
        Err(_) => None,
    }
}

fn is_clock_paused() -> bool {
    let (tokio_time, real_time) = (Instant::now(), std::time::Instant::now());
    while real_time.elapsed().is_zero() {}
    tokio_time.elapsed().is_zero()
}

//! Holds the requests of a run to the backoff.

use crate::{
    link::Link,
    rig::{gaps, pass, summary},
};
use fastrand::Rng;
use kube_informer::testing::{ApiServer, Fault, LoggedRequest, RequestKind, WatchAction};
use std::time::Duration;
use tokio::time::Instant;

const FIRST_WAIT: Duration = Duration::from_millis(800);

fn is_fetch(request: &LoggedRequest) -> bool {
    request.param("resourceVersionMatch") == Some("Exact")
}

/// Without a wait, there is at most one chain of fallbacks, and one reconnection for each provocation and for each
/// watch that has got further than the one before it.
pub fn check_bursts(requests: &[LoggedRequest], provocations: &[Instant]) {
    let requests: Vec<_> =
        requests.iter().filter(|request| request.kind != RequestKind::ContinuedList && !is_fetch(request)).collect();
    for burst in requests.chunk_by(|a, b| b.at - a.at < FIRST_WAIT) {
        let span = burst[0].at..=burst[burst.len() - 1].at;
        let watches = burst.iter().filter(|request| request.kind == RequestKind::Watch);
        let versions: Vec<u64> = watches.filter_map(|watch| watch.param("resourceVersion")?.parse().ok()).collect();
        let advances = versions.windows(2).filter(|pair| pair[0] < pair[1]).count();
        let allowed = 8 + 3 * (advances + provocations.iter().filter(|at| span.contains(at)).count());
        assert!(burst.len() <= allowed, "too many requests without a wait: {burst:?}");
    }
}

/// Fails every request for a while, and checks that each wait is as long as the backoff and the server demand.
pub async fn check_outage(server: &ApiServer, link: Link, rng: &mut Rng) {
    // A slow proxy may hold a refusal back for so long that a streaming list is given up without it.
    let refusals_arrive = link.block.is_none() || link.bytes_per_second.is_none();
    let retry_after = if rng.bool() && refusals_arrive { rng.u32(1..30) } else { 0 };
    let throttled = Fault::status(429, "TooManyRequests").retry_after(retry_after);
    server.clear_faults();
    // Not for ever, so that a loop without waits ends, and fails the check.
    server.inject(if retry_after > 0 { throttled } else { Fault::refuse_connection() }.times(100));
    server.on_watches(WatchAction::Close);
    let earlier = server.request_count() as usize;
    pass(rng.f64() * 100.0).await;
    server.clear_faults();

    let mut requests = server.requests().split_off(earlier);
    requests.retain(|request| summary(request) != "probe");
    requests.dedup_by(|a, b| is_fetch(a) && is_fetch(b) && a.at == b.at);
    for (attempt, gap) in gaps(&requests).into_iter().enumerate() {
        let least = (FIRST_WAIT.as_secs_f64() * 2_f64.powi(attempt as i32)).min(30.0).max(retry_after.into());
        assert!(gap >= least, "wait {attempt} of an outage took {gap} s, not {least} s: {requests:?}");
    }
}

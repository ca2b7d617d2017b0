//! How long the reflector waits between attempts.

use crate::{
    rig::*,
    subject::{Mirror, Subject},
};
use kube_informer::{
    ErrorKind, WatchOptions,
    testing::{BodyEnd, Fault},
};
use std::time::Duration;

fn assert_backs_off(gaps: &[f64], first: f64, max: f64) {
    for (attempt, gap) in gaps.iter().enumerate() {
        let base = (first * 2_f64.powi(attempt as i32)).min(max);
        assert!((base..2.0 * base + 0.002).contains(gap), "wait {attempt} of {gaps:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn waits_double_up_to_a_cap_and_never_reset_during_an_outage() {
    let faults = [
        Fault::refuse_connection(),
        Fault::status(403, "Forbidden"),
        Fault::status(429, "TooManyRequests"),
        Fault::expired(),
        Fault::after_bytes(250, BodyEnd::Cut),
        Fault::empty(),
    ];
    for fault in faults {
        let rig = Rig::informer_with(server_with([fault.times(25)]), WatchOptions::new().streaming_lists(false));
        rig.converges_within(1500.0).await;
        assert_backs_off(&gaps(&rig.server.requests())[..25], 0.8, 30.0);
        assert_eq!(rig.mirror.errors().len(), 25);
    }
}

#[tokio::test(start_paused = true)]
async fn the_bases_can_be_set() {
    let options = WatchOptions::new().backoff(Duration::from_millis(100), Duration::from_secs(1));
    let rig = Rig::informer_with(server_with([Fault::refuse_connection().times(10)]), options);
    rig.converges_within(20.0).await;
    assert_backs_off(&gaps(&rig.server.requests()), 0.1, 1.0);
}

#[tokio::test(start_paused = true)]
async fn the_greatest_settings_overflow_nothing() {
    let max = Duration::MAX;
    let options = WatchOptions::new().backoff(max, max).watch_timeout(max).response_timeout(max).relist_every(max);
    let options = options.max_object_bytes(usize::MAX).max_depth(usize::MAX).page_size(u32::MAX);
    for streaming in [true, false] {
        let rig = Rig::informer_with(server(), options.clone().streaming_lists(streaming)).settled().await;
        rig.reconnect_into([Fault::raw(429, [""]).header("retry-after", &u64::MAX.to_string())]);
        pass(10_000.0).await;
        assert_eq!((&*rig.requests(), rig.informer().health().state), ("watch@4", kube_informer::State::Retrying));
    }
}

#[tokio::test(start_paused = true)]
async fn the_backoff_resets_only_after_two_healthy_minutes() {
    for (healthy, base) in [(100.0, 30.0), (125.0, 0.8), (1000.0, 0.8)] {
        let rig = Rig::informer_with(server_with([Fault::refuse_connection().times(8)]), WatchOptions::new());
        let rig = rig.settled().await;
        pass(healthy).await;
        rig.server.take_requests();
        rig.reconnect_into([Fault::status(429, "TooManyRequests")]);
        pass(61.0).await;
        assert_backs_off(&gaps(&rig.server.requests())[..1], base, 30.0);
    }
}

#[tokio::test(start_paused = true)]
async fn retry_after_is_a_floor_in_every_form() {
    let throttled = || Fault::status(429, "TooManyRequests");
    let dated = Fault::raw(503, ["busy"]).header("date", "Tue, 01 Sep 2026 10:00:00 GMT");
    let cases = [
        (throttled().retry_after(20), 20.0..25.1),
        (throttled().retry_after(20).as_event(), 20.0..25.1),
        (Fault::raw(429, ["slow down"]).header("retry-after", "20"), 20.0..25.1),
        (Fault::status(500, "InternalError").retry_after(20), 20.0..25.1),
        (dated.header("retry-after", "Tue, 01 Sep 2026 10:00:20 GMT"), 20.0..25.1),
        (throttled().retry_after(u32::MAX), 3600.0..4500.1),
        (throttled().retry_after(0), 0.8..1.61),
        (throttled().header("retry-after", "-5"), 0.8..1.61),
    ];
    for (fault, wait) in cases {
        let watching = Rig::watching(Subject::Informer).await;
        watching.reconnect_into([fault.clone()]);
        let starting = Rig::informer_with(server_with([fault.clone()]), WatchOptions::new());
        pass(wait.end).await;
        for rig in [watching, starting] {
            let gaps = gaps(&rig.server.requests());
            assert!(wait.contains(&gaps[0]), "{fault:?}: {gaps:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_client_that_retries_by_itself_turns_throttling_into_timeouts_and_still_recovers() {
    let server = server();
    let rig = Rig { mirror: Mirror::informer_with(server.client_with_retries(), WatchOptions::new()), server };
    let rig = rig.settled().await;
    rig.reconnect_into([Fault::status(429, "TooManyRequests").retry_after(7).times(8)]);
    put(&rig.server, "a", "second");
    rig.converges_within(70.0).await;
    assert_eq!(rig.error_kinds(), [ErrorKind::Timeout]);
    assert_eq!(rig.requests(), "watch@4 ".repeat(5) + &"list/1 ".repeat(4) + "watch@4");
}

#[tokio::test(start_paused = true)]
async fn clients_that_fail_together_come_back_spread_out() {
    fastrand::seed(1);
    let throttled = Fault::status(429, "TooManyRequests").retry_after(8);
    for (fault, from, to) in [(Fault::refuse_connection(), 0.8, 1.6), (throttled, 8.0, 10.0)] {
        let server = server_with([fault.times(400)]);
        let (client, start) = (server.client(), tokio::time::Instant::now());
        let _mirrors: Vec<_> = (0..400).map(|_| Mirror::informer_with(client.clone(), WatchOptions::new())).collect();
        pass(to + 0.1).await;
        let mut quarters = [0; 4];
        for request in &server.requests()[400..] {
            let share = ((request.at - start).as_secs_f64() - from) / (to + 0.002 - from);
            assert!((0.0..1.0).contains(&share));
            quarters[(share * 4.0) as usize] += 1;
        }
        assert!(quarters.iter().all(|count| (65..135).contains(count)), "{quarters:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn two_minutes_of_polling_reset_the_backoff_too() {
    let list = r#"{"kind":"ConfigMapList","apiVersion":"v1","items":[]}"#;
    let rounds = (0..3).flat_map(|_| [Fault::raw(200, [list]).times(15), Fault::status(500, "InternalError")]);
    let options = WatchOptions::new().streaming_lists(false).relist_every(Duration::from_secs(10));
    let rig = Rig::informer_with(server_with(rounds), options);
    pass(500.0).await;
    let gaps = gaps(&rig.server.requests());
    assert!([15, 31, 47].iter().all(|&failure| (0.8..1.61).contains(&gaps[failure])), "{gaps:?}");
}

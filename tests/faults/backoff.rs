//! How long the reflector waits between attempts.

use crate::{
    rig::*,
    subject::{Mirror, Subject},
};
use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube_informer::{
    WatchOptions,
    testing::{BodyEnd, Fault, WatchAction},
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
        Fault::after_bytes(50, BodyEnd::Cut),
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
        assert_eq!(
            (&*rig.requests(), rig.informer().health().state),
            ("check watch@4", kube_informer::State::Retrying)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn healthy_time_wears_the_backoff_down() {
    for (healthy, base) in [(1.0, 25.0), (30.0, 6.0), (100.0, 0.8), (1000.0, 0.8)] {
        let rig = Rig::informer_with(server_with([Fault::refuse_connection().times(8)]), WatchOptions::new());
        rig.informer().wait_for_sync().await.unwrap();
        pass(healthy).await;
        rig.server.take_requests();
        rig.check_into([Fault::status(429, "TooManyRequests")]);
        pass(61.0).await;
        let wait = gaps(&rig.server.requests())[0];
        assert!((base..2.4 * base).contains(&wait), "{wait} s after {healthy} healthy seconds");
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
        for (rig, checks) in [(watching, 1), (starting, 0)] {
            let gaps = gaps(&rig.server.requests());
            assert!(wait.contains(&gaps[checks]), "{fault:?}: {gaps:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn kubes_own_retries_hide_no_refusal() {
    for code in [429, 503, 504] {
        let server = server_with([Fault::status(code, "").times(2)]);
        // Any other request is retried, so this test fails if kube comes to treat the two alike.
        kube::Api::<ConfigMap>::all(server.client_with_retries()).list(&Default::default()).await.unwrap();
        assert_eq!(server.take_requests().len(), 3);

        server.inject(Fault::status(code, "").times(2));
        let rig = Rig { mirror: Mirror::informer_with(server.client_with_retries(), LISTS.options()), server };
        rig.converges_within(5.0).await;
        assert_eq!(rig.mirror.error_codes(), [code; 2]);
        assert_backs_off(&gaps(&rig.server.requests())[..2], 0.8, 30.0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_watcher_is_silent_about_a_refusal_for_at_least_as_long_as_kubes() {
    for fault in [Fault::status(429, "").retry_after(100), Fault::status(503, ""), Fault::status(504, "")] {
        let (server, start) = (server_with([fault.always()]), tokio::time::Instant::now());
        let api = kube::Api::<ConfigMap>::all(server.client_with_retries());
        let ours = kube_informer::runtime::watcher(api.clone(), Default::default());
        let ours = async { ours.any(async |item| item.is_err()).await.then(|| start.elapsed()) };
        let theirs = kube::runtime::watcher(api, Default::default());
        let theirs = async { theirs.any(async |item| item.is_err()).await.then(|| start.elapsed()) };
        let (ours, theirs) = futures::join!(ours, theirs);
        let (ours, theirs) = (ours.unwrap(), theirs.unwrap());
        assert!((theirs..theirs + Duration::from_secs(1200)).contains(&ours), "{ours:?}, and {theirs:?} with kube");
    }
}

#[tokio::test(start_paused = true)]
async fn clients_that_fail_together_come_back_spread_out() {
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

#[tokio::test(start_paused = true)]
async fn a_link_that_drops_every_minute_costs_seconds_and_a_server_that_keeps_failing_still_slows_its_clients() {
    for (period, waits) in [(60.0, 0.8..1.61), (5.0, 20.0..60.1)] {
        let rig = Rig::watching(Subject::Informer).await;
        for _ in 0..30 {
            rig.server.take_requests();
            rig.server.inject(Fault::refuse_connection());
            rig.server.on_watches(WatchAction::Cut);
            pass(0.01).await;
            while !rig.informer().health().is_current() {
                pass(0.1).await;
            }
            pass(period).await;
        }
        let wait = gaps(&rig.server.requests())[0];
        assert!(waits.contains(&wait), "{wait} s with a failure every {period} s");
    }
}

#[tokio::test(start_paused = true)]
async fn watches_that_a_balancer_keeps_cutting_count_as_healthy_time() {
    let rig = Rig::informer_with(server_with([Fault::refuse_connection().times(8)]), WatchOptions::new());
    rig.informer().wait_for_sync().await.unwrap();
    for _ in 0..40 {
        pass(3.0).await;
        rig.server.on_watches(WatchAction::Cut);
    }
    pass(3.0).await;
    rig.server.on_watches(WatchAction::Expire);
    delete(&rig.server, "a");
    rig.converges_within(1.7).await;
}

#[tokio::test(start_paused = true)]
async fn the_expiry_after_an_outage_waits_no_second_backoff() {
    for subject in [Subject::Informer, Subject::Runtime] {
        let rig = Rig::watching(subject).await;
        rig.check_into([Fault::refuse_connection().times(9)]);
        delete(&rig.server, "a");
        rig.server.compact();
        rig.converges_within(400.0).await;
        let requests = rig.server.requests().split_off(9);
        assert_eq!(requests.len(), 3, "a check, the watch that has expired, and a snapshot");
        assert!((0.8..1.61).contains(&gaps(&requests)[1]), "{subject:?}: {:?}", gaps(&requests));
    }
}

#[tokio::test(start_paused = true)]
async fn retry_now_ends_a_backoff_and_starts_it_over() {
    for fault in [Fault::refuse_connection(), Fault::status(404, "NotFound"), Fault::hang()] {
        let server = server_with([fault.always()]);
        let factory = kube_informer::InformerFactory::new(server.client());
        let informer = factory.informer::<ConfigMap>().unwrap();
        factory.start();
        pass(600.0).await;
        server.clear_faults();
        server.inject(Fault::status(429, "TooManyRequests"));
        let since = server.take_requests().pop().unwrap().at.elapsed();
        pass((3.0 - since.as_secs_f64()).max(0.0)).await;
        factory.retry_now();
        informer.wait_for_sync_within(Duration::from_secs(2)).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn retry_now_leaves_an_open_watch_and_a_retry_after_alone() {
    let rig = Rig::watching(Subject::Informer).await;
    rig.informer().retry_now();
    pass(5.0).await;
    assert_eq!(rig.requests(), "");
    rig.check_into([Fault::refuse_connection(), Fault::status(429, "TooManyRequests").retry_after(20)]);
    pass(2.0).await;
    rig.informer().retry_now();
    pass(30.0).await;
    let gaps = gaps(&rig.server.requests());
    assert!(gaps[0] >= 0.8 && gaps[1] >= 20.0, "{gaps:?}");
}

//! The requests that get a snapshot: streaming lists, their fallback, and paging.

use crate::rig::*;
use kube_informer::{
    ErrorKind, WatchOptions,
    testing::{BodyEnd, Fault, RequestKind::*, StreamingLists, WatchAction},
};
use std::time::Duration;

fn lists() -> WatchOptions {
    WatchOptions::new().streaming_lists(false)
}

/// The requests of a first sync that meets `faults`, which must end within `seconds`.
async fn first_sync(options: WatchOptions, faults: impl IntoIterator<Item = Fault>, seconds: f64) -> String {
    let rig = Rig::informer_with(server_with(faults), options);
    rig.converges_within(seconds).await;
    rig.requests()
}

/// The requests of the snapshot that follows an expired watch.
async fn relist(options: WatchOptions, faults: impl IntoIterator<Item = Fault>) -> String {
    let rig = Rig::informer_with(server(), options).settled().await;
    faults.into_iter().for_each(|fault| rig.server.inject(fault));
    rig.server.on_watches(WatchAction::Expire);
    delete(&rig.server, "a");
    rig.converges_within(200.0).await;
    rig.requests()
}

#[tokio::test(start_paused = true)]
async fn a_streaming_list_goes_on_as_the_watch() {
    let rig = Rig::informer_with(server(), WatchOptions::new().labels("!x"));
    rig.converges_within(0.1).await;
    put(&rig.server, "d", "new");
    rig.converges_within(0.1).await;
    let [request] = &rig.server.requests()[..] else { panic!("{}", rig.requests()) };
    let mut params: Vec<_> = request.params.iter().map(|(name, value)| format!("{name}={value}")).collect();
    params.retain(|param| !param.starts_with("timeoutSeconds"));
    params.sort();
    let expected = "allowWatchBookmarks=true labelSelector=!x \
        resourceVersionMatch=NotOlderThan sendInitialEvents=true watch=true";
    assert_eq!(params.join(" "), expected);
    assert_eq!(request.header("accept"), Some("application/json"));
    assert_eq!(request.header("accept-encoding"), Some("identity"));
}

#[tokio::test(start_paused = true)]
async fn one_namespace_or_a_field_selector_starts_with_pages_unless_told_otherwise() {
    let by_field = || WatchOptions::new().fields("metadata.namespace=ns");
    assert_eq!(first_sync(by_field(), [], 0.1).await, "list/500 watch@4");
    assert_eq!(first_sync(by_field().streaming_lists(true), [], 0.1).await, "stream");
    let server = server();
    let api = kube::Api::<k8s_openapi::api::core::v1::ConfigMap>::namespaced(server.client(), "ns");
    kube_informer::Informer::builder(api).spawn().wait_for_sync().await.unwrap();
    assert_eq!(summary(&server.requests()[0]), "list/500");
}

#[tokio::test(start_paused = true)]
async fn the_first_snapshot_is_a_consistent_read_unless_any_version_will_do() {
    assert_eq!(first_sync(lists(), [], 0.1).await, "list/500 watch@4");
    assert_eq!(first_sync(lists().any_version(true), [], 0.1).await, "list@0/500 brief@4");
    assert_eq!(first_sync(WatchOptions::new().any_version(true), [], 0.1).await, "stream@0 brief@4");
    assert_eq!(first_sync(WatchOptions::new().bookmarks(false), [], 0.1).await, "list/500 watch@4");
}

#[tokio::test(start_paused = true)]
async fn a_relist_is_never_older_than_the_cache_and_never_exact() {
    assert_eq!(relist(WatchOptions::new(), []).await, "stream");
    assert_eq!(relist(lists(), []).await, "list@4 brief@5");
    assert_eq!(relist(lists().any_version(true), []).await, "list@4 brief@5");
    assert_eq!(relist(lists().page_size(1), []).await, "list/1 page/1 watch@5");
}

#[tokio::test(start_paused = true)]
async fn every_spelling_of_an_unusable_version_leads_to_a_consistent_read() {
    let unusable = [
        Fault::expired(),
        Fault::status(410, "Gone"),
        Fault::status(410, ""),
        Fault::raw(410, ["gone"]),
        Fault::too_large(),
        Fault::too_large_without_reason(),
        Fault::status(504, "Timeout").message("Timeout: Too large resource version: 4, current: 2"),
        Fault::status(500, "").message("etcdserver: mvcc: required revision is a future revision"),
    ];
    for fault in unusable {
        assert_eq!(relist(lists(), [fault.clone()]).await, "list@4 list/500 watch@5", "{fault:?}");
        assert_eq!(
            relist(WatchOptions::new(), [fault.clone().times(2)]).await,
            "stream list@4 list/500 watch@5",
            "{fault:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_relist_that_is_turned_away_never_becomes_a_consistent_read() {
    for code in [429, 503, 504] {
        assert_eq!(relist(lists(), [Fault::raw(code, [""]).times(5)]).await.matches("list@4").count(), 6);
    }
}

#[tokio::test(start_paused = true)]
async fn pages_make_one_snapshot_at_the_version_of_the_first() {
    let faults = [Fault::none().on(ContinuedList).delayed(Duration::from_secs(1))];
    let rig = Rig::informer_with(server_with(faults), lists().page_size(1));
    pass(0.5).await;
    assert!(rig.names().is_empty() && !rig.informer().has_synced());
    delete(&rig.server, "c");
    rig.converges_within(1.0).await;
    assert!(rig.server.requests().iter().all(|request| request.param("resourceVersionMatch").is_none()));
    assert_eq!(rig.requests(), "list/1 page/1 page/1 watch@4");
}

#[tokio::test(start_paused = true)]
async fn an_expired_continue_token_leads_to_one_unpaged_list() {
    let faults = [Fault::expired().on(ContinuedList).always()];
    assert_eq!(first_sync(lists().page_size(1), faults, 0.1).await, "list/1 page/1 list watch@4");
}

fn page(token: &str) -> Fault {
    Fault::raw(200, [format!(r#"{{"metadata":{{"resourceVersion":"4","continue":"{token}"}},"items":[]}}"#)])
}

#[tokio::test(start_paused = true)]
async fn a_server_that_pages_version_zero_is_relisted_in_pages() {
    let rig = Rig::informer_with(server_with([page("x"), page("")]), lists().any_version(true));
    pass(2.0).await;
    rig.server.on_watches(WatchAction::Expire);
    rig.converges_within(2.0).await;
    assert_eq!(rig.requests(), "list@0/500 page/500 brief@4 watch@4 list/500 watch@4");
}

#[tokio::test(start_paused = true)]
async fn continue_tokens_that_go_round_in_a_circle_fail_the_list() {
    for circle in 1..=5 {
        let rig = Rig::informer_with(server_with((0..100).map(|n| page(&(n % circle).to_string()))), lists());
        pass(0.5).await;
        assert_eq!(rig.error_kinds(), [ErrorKind::Protocol]);
        assert!(rig.server.request_count() <= 3 * circle);
    }
}

#[tokio::test(start_paused = true)]
async fn a_list_that_cannot_get_through_changes_its_strategy() {
    let cut = || Fault::after_bytes(150, BodyEnd::Cut);
    assert_eq!(relist(lists(), [cut()]).await, "list@4 list@4 brief@5");
    assert_eq!(relist(lists(), [cut().times(2)]).await, "list@4 list@4 list/500 watch@5");

    let rig = Rig::informer_with(server_with([Fault::expired().on(Watch)]), lists().page_size(2));
    pass(2.0).await;
    assert_eq!(rig.requests(), "list/2 page/2 watch@4 list@4 brief@4");
}

#[tokio::test(start_paused = true)]
async fn a_server_without_streaming_lists_is_found_out_once_and_quietly() {
    let old_etcd = Fault::status(500, "InternalError").message("RequestWatchProgress is disabled").as_event();
    let servers = [
        (StreamingLists::Refused, Fault::none(), 0.1),
        (StreamingLists::Ignored, Fault::none(), 3.0),
        (StreamingLists::Supported, old_etcd, 0.1),
        (StreamingLists::Supported, Fault::omit_end_marker(), 3.0),
    ];
    for (mode, fault, seconds) in servers {
        let server = server_with([fault]);
        server.set_streaming_lists(mode);
        let rig = Rig::informer_with(server, WatchOptions::new());
        rig.converges_within(seconds).await;
        assert_eq!(rig.error_kinds(), []);
        rig.server.on_watches(WatchAction::Expire);
        pass(2.0).await;
        assert!(rig.requests().starts_with("stream list/500 watch@4 list@4 brief@4"), "{mode:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_ignoring_server_is_found_out_whether_it_is_empty_or_busy() {
    for names in [0, 1, 1000] {
        let server = crate::seeded::server();
        server.set_streaming_lists(StreamingLists::Ignored);
        let rig = Rig::informer_with(server, WatchOptions::new());
        for step in 0..40 {
            if names > 0 {
                put(&rig.server, &format!("n{}", step % names), "busy");
            }
            pass(0.1).await;
        }
        assert!(rig.informer().has_synced(), "{names}: {}", rig.requests());
        rig.converges_within(0.1).await;
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_bookmark_annotated_true_ends_the_initial_events() {
    let marked = r#"{"metadata":{"resourceVersion":"4","annotations":{"k8s.io/initial-events-end":"false"}}}"#;
    for line in [bookmark(4), event("BOOKMARK", marked)] {
        let fault = Fault::raw(200, [line]).then(BodyEnd::Repeat(Duration::from_secs(1)));
        assert_eq!(first_sync(WatchOptions::new(), [fault], 3.0).await, "stream list/500 watch@4");
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_stream_is_retried_or_replaced_by_a_list_as_its_error_suggests() {
    let cut = || Fault::after_bytes(250, BodyEnd::Cut);
    let cases = [
        (Fault::refuse_connection().times(3), "stream stream stream stream"),
        (Fault::status(429, "TooManyRequests").times(3), "stream stream stream stream"),
        (Fault::status(429, "TooManyRequests").as_event(), "stream stream"),
        (cut(), "stream stream"),
        (cut().times(2), "stream stream list/500 watch@4"),
        (Fault::empty(), "stream list/500 watch@4"),
        (Fault::status(503, "ServiceUnavailable"), "stream stream"),
        (Fault::status(503, "ServiceUnavailable").times(2), "stream stream list/500 watch@4"),
        (Fault::expired(), "stream list/500 watch@4"),
    ];
    for (fault, expected) in cases {
        let rig = Rig::informer_with(server_with([fault.clone()]), WatchOptions::new());
        rig.converges_within(15.0).await;
        assert_eq!(rig.requests(), expected, "{fault:?}");
        rig.server.on_watches(WatchAction::Expire);
        pass(15.0).await;
        assert_eq!(rig.requests(), "stream", "the next snapshot streams again after {fault:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_server_is_given_longer_each_time() {
    let slow = Fault::none().delayed(Duration::from_secs(200)).on(List).always();
    assert_eq!(first_sync(lists(), [slow], 500.0).await, "list/500 list/500 list/250 check");
}

//! The requests that follow a snapshot, and what each way of ending a watch leads to.

use crate::{rig::*, subject::Subject};
use kube_informer::{
    ErrorKind, State, WatchOptions,
    testing::{BodyEnd, Fault, RequestKind::*, WatchAction},
};
use std::{collections::BTreeSet, time::Duration};

async fn watching() -> Rig {
    Rig::watching(Subject::Informer).await
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_times_out_is_resumed_at_once_with_a_new_timeout() {
    let rig = watching().await;
    put(&rig.server, "a", "second");
    pass(500.0).await;
    assert_eq!(rig.requests().matches("check").count(), 1, "only the first silent watch is followed by a check");
    pass(40_000.0).await;
    let requests = rig.server.take_requests();
    let timeouts: Vec<u64> = requests.iter().map(|r| r.param("timeoutSeconds").unwrap().parse().unwrap()).collect();
    assert!(requests.iter().all(|r| summary(r) == "watch@5" && r.param("allowWatchBookmarks") == Some("true")));
    assert!(gaps(&requests).iter().zip(&timeouts).all(|(gap, &timeout)| (gap - timeout as f64).abs() < 0.01));
    let distinct = BTreeSet::from_iter(timeouts);
    assert!(distinct.len() > 60 && distinct.iter().all(|timeout| (120..=230).contains(timeout)), "{distinct:?}");
    assert_eq!(rig.error_kinds(), []);
}

#[tokio::test(start_paused = true)]
async fn the_watch_resumes_from_the_last_event_or_bookmark_even_if_that_is_lower() {
    for (line, version) in [(event("ADDED", &object("x", "x", "")), "90"), (bookmark(70), "70"), (bookmark(3), "3")] {
        let rig = Rig::informer_with(server(), WatchOptions::new().bookmarks(false)).settled().await;
        let mut listener = rig.listener();
        rig.send(&*line).await;
        assert_eq!(rig.informer().store().resource_version().unwrap(), version);
        assert_eq!(drain(&mut listener).len(), usize::from(line.contains("ADDED")));
        pass(230.0).await;
        assert_eq!(summary(&rig.server.requests()[0]), format!("watch@{version}"));
    }
}

#[tokio::test(start_paused = true)]
async fn the_made_up_events_of_a_watch_from_version_zero_are_no_place_to_resume() {
    let list = Fault::raw(200, [r#"{"metadata":{"resourceVersion":"0"},"items":[]}"#]);
    let faults = [list, Fault::after_bytes(250, BodyEnd::Close)];
    let rig = Rig::informer_with(server_with(faults), WatchOptions::new().streaming_lists(false));
    rig.converges_within(2.0).await;
    assert_eq!(rig.requests(), "list/500 watch@0 check brief@0");
}

#[tokio::test(start_paused = true)]
async fn an_event_of_another_kind_is_reported_and_moves_nothing() {
    let strays = [
        object("x", "x", "").replace("ConfigMap", "Secret"),
        object("x", "x", "").replace("v1", "v2"),
        r#"{"kind":"Table","apiVersion":"meta.k8s.io/v1","metadata":{"resourceVersion":"90"}}"#.into(),
        r#"{"metadata":{"resourceVersion":"90"}}"#.into(),
        "null".into(),
    ];
    for stray in strays {
        let rig = watching().await;
        rig.send(event("ADDED", &stray)).await;
        assert_eq!((rig.error_kinds(), rig.server.open_watches()), (vec![ErrorKind::InvalidObject], 1), "{stray}");
        rig.reconnect_into([]);
        rig.converges_within(0.1).await;
        assert_eq!(rig.requests(), "check watch@4");
    }
}

#[tokio::test(start_paused = true)]
async fn each_failure_is_reported_and_backs_off_and_then_resumes_or_relists() {
    use ErrorKind::*;
    let (resume, relist) = ("check brief@4", "stream");
    let cases = [
        (Fault::empty(), Protocol, resume),
        (Fault::raw(200, [r#"{"type":"ADDED","obj"#]), Protocol, resume),
        (Fault::status(429, "TooManyRequests"), Api, resume),
        (Fault::status(429, "TooManyRequests").as_event(), Api, resume),
        (Fault::status(401, "Unauthorized"), Api, resume),
        (Fault::refuse_connection(), Transport, resume),
        (Fault::empty().then(BodyEnd::Cut), Transport, resume),
        (Fault::hang(), Timeout, resume),
        (Fault::status(503, "ServiceUnavailable"), Api, resume),
        (Fault::status(403, "Forbidden"), Api, relist),
        (Fault::status(404, "NotFound"), Api, relist),
        (Fault::status(410, "Gone"), Api, relist),
        (Fault::expired(), Api, relist),
        (Fault::status(500, "InternalError"), Api, relist),
        (Fault::status(500, "InternalError").as_event(), Api, relist),
        (Fault::raw(204, [""]), Api, relist),
        (Fault::raw(302, [""]), Api, relist),
        (Fault::raw(200, [event("RENAMED", "{}")]), Protocol, relist),
        (Fault::raw(200, ["{\"type\":\"ADDED\"}\n"]), Protocol, relist),
        (Fault::raw(200, ["<html>"]), Protocol, relist),
        (Fault::none().header("content-type", "application/vnd.kubernetes.protobuf"), Protocol, relist),
        (Fault::raw(200, [b"\x1f\x8b\x08"]).header("content-encoding", "gzip"), Protocol, relist),
    ];
    for (fault, kind, then) in cases {
        let rig =
            Rig::informer_with(server(), WatchOptions::new().watch_timeout(Duration::from_secs(100))).settled().await;
        rig.reconnect_into([fault.clone()]);
        let wait = if kind == Timeout { 130.0 } else { 0.0 };
        pass(wait + 0.7).await;
        let health = rig.informer().health();
        assert!(health.has_synced && !health.is_current(), "{fault:?}");
        assert_eq!(health.last_error.map(|error| error.kind()), Some(kind), "{fault:?}");
        assert_eq!(rig.requests(), "check watch@4", "{fault:?}");
        assert_eq!(rig.names(), ["a", "b", "c"]);

        // The first backoff ends by 1.6 s, and the brief watch that makes the cache current lasts a second.
        pass(1.0).await;
        assert_eq!((&*rig.requests(), rig.error_kinds()), (then, vec![kind]), "{fault:?}");
        pass(1.0).await;
        assert!(rig.informer().health().is_current(), "{fault:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_third_short_empty_watch_in_a_row_leads_to_a_relist() {
    let rig = watching().await;
    rig.reconnect_into([Fault::empty().on(Watch).times(3)]);
    pass(12.0).await;
    assert_eq!(rig.requests(), "check watch@4 check brief@4 check brief@4 stream");
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_ends_at_its_marker_is_a_short_watch() {
    let rig = Rig::informer_with(server(), WatchOptions::new());
    pass(0.1).await;
    rig.reconnect_into([]);
    pass(2.0).await;
    assert!(gaps(&rig.server.requests())[0] >= 0.8);
}

#[tokio::test(start_paused = true)]
async fn a_server_that_replays_the_same_events_and_hangs_up_is_not_hammered() {
    let rig = watching().await;
    rig.reconnect_into([Fault::raw(200, [bookmark(3), bookmark(4)]).on(Watch).times(100)]);
    pass(2.0).await;
    assert_eq!(rig.requests(), "check watch@4 check brief@4");
}

#[tokio::test(start_paused = true)]
async fn a_version_check_that_keeps_failing_gives_way_to_a_snapshot() {
    for fault in [Fault::status(500, "InternalError"), Fault::hang(), Fault::after_bytes(10, BodyEnd::Cut)] {
        let rig = watching().await;
        rig.server.inject(fault.on(List).always());
        rig.server.on_watches(WatchAction::Cut);
        put(&rig.server, "a", "second");
        rig.converges_within(550.0).await;
        assert_eq!(rig.requests(), "check ".repeat(5) + "stream");
    }
}

#[tokio::test(start_paused = true)]
async fn bytes_that_are_no_event_do_not_keep_a_dead_watch_alive() {
    for filler in ["\n", "{"] {
        let options = WatchOptions::new().watch_timeout(Duration::from_secs(10));
        let rig = Rig::informer_with(server(), options).settled().await;
        rig.reconnect_into([Fault::raw(200, [filler]).then(BodyEnd::Repeat(Duration::from_secs(1)))]);
        put(&rig.server, "a", "second");
        rig.converges_within(45.0).await;
        assert_eq!(rig.error_kinds(), [ErrorKind::Timeout]);
    }
}

#[tokio::test(start_paused = true)]
async fn periodic_relists_come_on_time_even_if_the_server_ignores_timeouts() {
    let options = WatchOptions::new().relist_every(Duration::from_secs(60));
    let rig = Rig::informer_with(server(), options).settled().await;
    pass(120.0).await;
    assert_eq!(rig.requests(), "stream stream");
    rig.reconnect_into([Fault::raw(200, [bookmark(4)]).then(BodyEnd::Repeat(Duration::from_secs(1)))]);
    pass(70.0).await;
    assert_eq!((&*rig.requests(), rig.error_kinds()), ("check watch@4 stream", vec![]));
}

#[tokio::test(start_paused = true)]
async fn a_resource_that_cannot_be_watched_says_so_or_is_polled() {
    let no_watch = || Fault::status(405, "MethodNotAllowed").on(Watch).on(StreamingList).always();
    let list = |value: &str| {
        let item = format!(r#"{{"metadata":{{"name":"a"}},"data":{{"value":"{value}"}}}}"#);
        Fault::raw(200, [format!(r#"{{"kind":"ConfigMapList","apiVersion":"v1","items":[{item}]}}"#)])
    };
    for first_list in [list("1"), Fault::none()] {
        let rig = Rig::informer_with(server_with([no_watch(), first_list]), WatchOptions::new());
        pass(0.5).await;
        assert_eq!(rig.error_kinds(), [ErrorKind::NotWatchable]);
        assert!(rig.informer().has_synced());
    }

    let options = WatchOptions::new().relist_every(Duration::from_secs(10));
    let rig = Rig::informer_with(server_with([no_watch(), list("1").times(2), list("2")]), options);
    pass(1.0).await;
    let mut listener = rig.listener();
    pass(20.0).await;
    assert_eq!(rig.requests(), "stream list/500 watch list/500 list/500");
    assert_eq!(drain(&mut listener), ["updated a"]);
    assert_eq!((rig.informer().health().state, rig.error_kinds()), (State::Current, vec![]));
}

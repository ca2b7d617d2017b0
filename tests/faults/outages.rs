//! Failures of servers and networks that have left caches wrong in production. Every subject must come through them.

use crate::{
    rig::*,
    subject::{Settings, Subject},
};
use kube_informer::testing::{BodyEnd, Fault, RequestKind::*, StreamingLists, WatchAction};

on_each_subject!(
    a_watch_that_goes_silent_is_resumed,
    a_request_that_hangs_at_any_point_is_retried,
    empty_watches_cause_no_tight_loop,
    an_error_keeps_its_code_whatever_its_body,
    expiry_in_any_form_leads_to_a_relist,
    a_relist_gives_up_a_version_that_the_server_cannot_serve,
    a_lagging_replica_never_brings_a_deleted_object_back,
    a_restore_during_an_outage_is_noticed,
    a_list_that_outlasts_compaction_still_syncs,
    a_snapshot_that_breaks_at_any_byte_shows_nothing,
    a_watch_that_breaks_at_any_byte_loses_nothing,
    a_server_without_streaming_lists_syncs_within_seconds,
    a_resumed_watch_replays_nothing,
    a_name_that_is_reused_during_a_gap_has_its_new_uid,
    an_object_that_leaves_the_selector_is_evicted,
    access_can_come_late_and_go_again,
    a_resource_that_is_removed_and_reinstalled_is_followed,
    a_slow_reader_that_the_server_drops_catches_up,
    throttling_is_waited_out_without_a_relist,
    content_can_change_under_one_version,
    an_answer_that_is_no_list_never_empties_the_cache,
);

async fn a_watch_that_goes_silent_is_resumed(subject: Subject) {
    let rig = Rig::watching(subject).await;
    rig.server.on_watches(WatchAction::Silence);
    delete(&rig.server, "a");
    rig.converges_within(240.0).await;
    assert_eq!(rig.server.open_watches(), 1);
    assert!(rig.requests().replace("brief", "watch").starts_with("check watch@4"));
}

async fn a_request_that_hangs_at_any_point_is_retried(subject: Subject) {
    let endless_error = Fault::raw(500, ["{"]).then(BodyEnd::Hang);
    for fault in
        [Fault::hang(), Fault::empty().then(BodyEnd::Hang), Fault::after_bytes(250, BodyEnd::Hang), endless_error]
    {
        for settings in BOTH {
            let rig = Rig::start(subject, server_with([fault.clone()]), settings);
            rig.converges_within(95.0).await;
            pass(2.0).await;
            rig.reconnect_into([fault.clone()]);
            ["a", "b", "c"].iter().for_each(|name| put(&rig.server, name, "second"));
            rig.converges_within(265.0).await;
        }
    }
}

async fn empty_watches_cause_no_tight_loop(subject: Subject) {
    let rig = Rig::watching(subject).await;
    rig.reconnect_into([Fault::empty().on(Watch).on(StreamingList).times(500)]);
    pass(600.0).await;
    let requests = rig.requests();
    let (watches, lists) =
        (requests.matches('@').count() - requests.matches("list@").count(), requests.matches("list").count());
    assert!((10..=26).contains(&watches) && lists <= watches / 3, "{requests}");
}

async fn an_error_keeps_its_code_whatever_its_body(subject: Subject) {
    let indented = ["{\n", "  \"kind\": \"Status\",\n", "  \"code\": 403\n", "}\n"];
    let cases = [
        (Fault::raw(403, indented), 403),
        (Fault::raw(502, ["<html>\n", "Bad gateway\n</html>"]), 502),
        (Fault::raw(401, [b"\xff\xfe"]), 401),
        (Fault::raw(429, [""]), 429),
        (Fault::raw(500, [r#"{"code":"x"}"#]).then(BodyEnd::Cut), 500),
    ];
    for (fault, code) in cases {
        let rig = Rig::watching(subject).await;
        rig.reconnect_into([fault]);
        put(&rig.server, "a", "second");
        rig.converges_within(2.0).await;
        let is_ridden_out = subject == Subject::Runtime && code == 429;
        assert_eq!(rig.mirror.error_codes(), if is_ridden_out { vec![] } else { vec![code] });
    }
}

async fn expiry_in_any_form_leads_to_a_relist(subject: Subject) {
    let bare = Fault::raw(200, [event("ERROR", r#"{"code":410}"#)]);
    for fault in [Fault::expired(), Fault::status(410, "Gone").as_event(), Fault::status(410, "Gone"), bare] {
        let rig = Rig::watching(subject).await;
        rig.reconnect_into([fault.on(Watch).always()]);
        delete(&rig.server, "a");
        rig.converges_within(2.0).await;
        assert_eq!(rig.mirror.error_codes(), [410]);
    }
}

async fn a_relist_gives_up_a_version_that_the_server_cannot_serve(subject: Subject) {
    for fault in [Fault::expired(), Fault::too_large(), Fault::too_large_without_reason()] {
        for settings in BOTH {
            let rig = Rig::start(subject, server(), settings).settled().await;
            rig.server.inject(fault.clone().on(List));
            rig.server.inject(fault.clone().on(StreamingList));
            rig.server.on_watches(WatchAction::Expire);
            delete(&rig.server, "a");
            rig.converges_within(15.0).await;
            let last_list = rig.server.requests().into_iter().rfind(|request| request.kind == List);
            assert_eq!(last_list.unwrap().param("resourceVersion"), None);
        }
    }
}

async fn a_lagging_replica_never_brings_a_deleted_object_back(subject: Subject) {
    for settings in BOTH {
        let server = server_with([Fault::lagging(4).always()]);
        delete(&server, "a");
        let rig = Rig::start(subject, server, settings);
        for step in 0..200 {
            pass(0.1).await;
            assert_eq!(rig.names(), ["b", "c"]);
            if step == 20 {
                rig.server.on_watches(WatchAction::Expire);
            }
        }
        put(&rig.server, "b", "second");
        rig.converges_within(0.1).await;
    }
}

async fn a_restore_during_an_outage_is_noticed(subject: Subject) {
    for outage in [Fault::none(), Fault::refuse_connection().times(7), Fault::status(503, "").times(7), Fault::hang()] {
        let rig = Rig::watching(subject).await;
        let backup = rig.server.checkpoint();
        ["a", "d", "e"].iter().for_each(|name| put(&rig.server, name, "lost"));
        rig.converges_within(0.1).await;
        rig.server.inject(outage);
        rig.server.restore(&backup);
        // This reuses the version that the cache has for it.
        put(&rig.server, "a", "after the restore");
        rig.converges_within(200.0).await;
    }
}

async fn a_list_that_outlasts_compaction_still_syncs(subject: Subject) {
    let server = server_with([Fault::expired().on(ContinuedList).always()]);
    let rig = Rig::start(subject, server, Settings { page_size: Some(1), ..LISTS });
    rig.converges_within(2.0).await;
    assert_eq!(rig.requests(), "list/1 page/1 list watch@4");
}

async fn a_snapshot_that_breaks_at_any_byte_shows_nothing(subject: Subject) {
    for settings in BOTH {
        for (bytes, end) in (1..380).step_by(11).zip([BodyEnd::Cut, BodyEnd::Close].into_iter().cycle()) {
            let later = Fault::none().delayed(std::time::Duration::from_secs(1));
            let rig = Rig::start(subject, server_with([Fault::after_bytes(bytes, end), later]), settings);
            pass(0.5).await;
            assert!(rig.names().is_empty(), "{bytes}");
            delete(&rig.server, "a");
            rig.converges_within(3.0).await;
        }
    }
}

async fn a_watch_that_breaks_at_any_byte_loses_nothing(subject: Subject) {
    for (bytes, end) in (1..520).step_by(7).zip([BodyEnd::Cut, BodyEnd::Close].into_iter().cycle()) {
        let rig = Rig::watching(subject).await;
        rig.reconnect_into([Fault::after_bytes(bytes, end)]);
        put(&rig.server, "d", "new");
        delete(&rig.server, "a");
        put(&rig.server, "b", "second");
        rig.converges_within(2.0).await;
        assert!(!rig.requests().contains("stream"));
    }
}

async fn a_server_without_streaming_lists_syncs_within_seconds(subject: Subject) {
    for mode in [StreamingLists::Refused, StreamingLists::Ignored] {
        let server = server();
        server.set_streaming_lists(mode);
        Rig::start(subject, server, Settings::default()).converges_within(3.0).await;
    }
}

async fn a_resumed_watch_replays_nothing(subject: Subject) {
    let rig = Rig::watching(subject).await;
    pass(1000.0).await;
    assert!(rig.requests().split(' ').all(|request| request == "watch@4"));
}

async fn a_name_that_is_reused_during_a_gap_has_its_new_uid(subject: Subject) {
    let rig = Rig::watching(subject).await;
    rig.server.on_watches(WatchAction::Expire);
    delete(&rig.server, "a");
    rig.server.put_raw(&maps(), object("a", "reborn", "")).unwrap();
    rig.converges_within(2.0).await;
}

async fn an_object_that_leaves_the_selector_is_evicted(subject: Subject) {
    let rig = Rig::start(subject, server(), Settings { labels: "!hidden", ..Settings::default() }).settled().await;
    let hidden = object("a", "a", "").replace(r#""uid""#, r#""labels":{"hidden":"yes"},"uid""#);
    rig.server.put_raw(&maps(), hidden).unwrap();
    pass(0.1).await;
    assert_eq!(rig.names(), ["b", "c"]);
}

async fn access_can_come_late_and_go_again(subject: Subject) {
    let rig = Rig::start(subject, server(), Settings::default());
    for (code, cached) in [(403, 0), (401, 3), (403, 3)] {
        rig.check_into([Fault::status(code, "").always()]);
        put(&rig.server, "a", &code.to_string());
        pass(300.0).await;
        let codes = rig.mirror.error_codes();
        assert!(codes.len() > 4 && codes.iter().all(|&found| found == code), "{codes:?}");
        assert_eq!(rig.names().len(), cached);
        rig.server.clear_faults();
        rig.converges_within(62.0).await;
        pass(2.0).await;
    }
}

async fn a_resource_that_is_removed_and_reinstalled_is_followed(subject: Subject) {
    for absence in [0.0, 300.0] {
        let rig = Rig::watching(subject).await;
        rig.server.remove_resource(&maps());
        if absence > 0.0 {
            pass(absence).await;
            assert!(rig.names().is_empty() && rig.mirror.error_codes().contains(&404));
        }
        rig.server.install_resource(&maps());
        rig.server.inject(Fault::status(429, "TooManyRequests").retry_after(1));
        put(&rig.server, "d", "new");
        rig.converges_within(125.0).await;
    }
}

async fn a_slow_reader_that_the_server_drops_catches_up(subject: Subject) {
    let rig = Rig::watching(subject).await;
    rig.server.set_history(5);
    delete(&rig.server, "a");
    (0..50).for_each(|value| put(&rig.server, "b", &value.to_string()));
    rig.converges_within(2.0).await;
}

async fn throttling_is_waited_out_without_a_relist(subject: Subject) {
    let rig = Rig::watching(subject).await;
    let throttled = Fault::status(429, "TooManyRequests").retry_after(30);
    rig.reconnect_into([throttled.clone().on(Watch), throttled.as_event().on(Watch)]);
    delete(&rig.server, "a");
    rig.converges_within(80.0).await;
    let gaps = gaps(&rig.server.requests());
    assert!(gaps[1] >= 30.0 && gaps[3] >= 30.0, "{gaps:?}");
    assert!(rig.requests().replace("brief", "watch").starts_with("check watch@4 check watch@4 check watch@4"));
}

async fn content_can_change_under_one_version(subject: Subject) {
    let rig = Rig::start(subject, server(), LISTS).settled().await;
    let items = String::from_utf8(rig.server.list_raw(&maps()).join(&b',')).unwrap().replace("first", "defaulted");
    rig.server.inject(Fault::raw(200, [format!(r#"{{"metadata":{{"resourceVersion":"4"}},"items":[{items}]}}"#)]));
    rig.server.on_watches(WatchAction::Expire);
    pass(2.0).await;
    assert_eq!(rig.mirror.view()["a"], ["a", "2", "defaulted"]);
}

async fn an_answer_that_is_no_list_never_empties_the_cache(subject: Subject) {
    let bodies = [
        "",
        "{}",
        "[]",
        "null",
        r#"{"error":"upstream is down"}"#,
        r#"{"kind":"Status","apiVersion":"v1","metadata":{},"status":"Failure","code":500}"#,
        r#"{"status":"Failure","code":403}"#,
        r#"{"kind":"Table","apiVersion":"meta.k8s.io/v1","metadata":{"resourceVersion":"4"},"rows":[]}"#,
        r#"{"kind":"ConfigMapList","metadata":{"resourceVersion":"4"},"items":{}}"#,
        r#"{"kind":"APIResourceList","groupVersion":"v1","resources":[]}"#,
        r#"{"metadata":{}}"#,
        r#"{"metadata":{"name":"a","resourceVersion":"4"}}"#,
        r#"{"metadata":{"resourceVersion":"4"},"rows":[]}"#,
        &object("a", "a", ""),
    ];
    for body in bodies {
        let rig = Rig::start(subject, server(), LISTS).settled().await;
        rig.server.inject(Fault::raw(200, [body]).always());
        rig.server.on_watches(WatchAction::Expire);
        pass(20.0).await;
        assert_eq!(rig.names(), ["a", "b", "c"], "{body}");
        assert!(rig.server.request_count() > 4);
    }
}

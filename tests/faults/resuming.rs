//! Several events under one resourceVersion, and events that come twice.

use crate::{rig::*, subject::Subject};
use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use kube_informer::{
    runtime::watcher,
    testing::{BodyEnd, Fault, RequestKind::Watch, WatchAction},
};

on_each_subject!(
    a_watch_that_ends_among_the_deletes_of_one_version_loses_none,
    a_watch_that_is_cut_among_other_events_of_one_version_loses_none,
    a_link_that_never_gets_past_one_version_leads_to_a_relist,
);

async fn a_watch_that_ends_among_the_deletes_of_one_version_loses_none(subject: Subject) {
    let ends = [BodyEnd::Cut, BodyEnd::Close, BodyEnd::Hang];
    for (bytes, end) in (1..520).step_by(13).zip(ends.into_iter().cycle()) {
        let rig = Rig::watching(subject).await;
        rig.reconnect_into([Fault::after_bytes(bytes, end)]);
        rig.server.write_together(|| ["a", "b", "c"].iter().for_each(|name| delete(&rig.server, name)));
        rig.converges_within(240.0).await;
        assert!(!rig.requests().contains("stream"));
    }
}

async fn a_watch_that_is_cut_among_other_events_of_one_version_loses_none(subject: Subject) {
    for bytes in (1..520).step_by(13) {
        let rig = Rig::watching(subject).await;
        rig.reconnect_into([Fault::after_bytes(bytes, BodyEnd::Cut)]);
        rig.server.write_together(|| ["a", "d", "c"].iter().for_each(|name| put(&rig.server, name, "second")));
        rig.converges_within(2.0).await;
    }
}

async fn a_link_that_never_gets_past_one_version_leads_to_a_relist(subject: Subject) {
    let rig = Rig::watching(subject).await;
    rig.reconnect_into([Fault::after_bytes(250, BodyEnd::Hang).on(Watch).always()]);
    rig.server.write_together(|| ["a", "b", "c"].iter().for_each(|name| delete(&rig.server, name)));
    // A relist would cost a watcher's stream its deletes, so that is tried last.
    rig.converges_within(if matches!(subject, Subject::Runtime) { 4000.0 } else { 1000.0 }).await;
}

#[tokio::test(start_paused = true)]
async fn events_that_come_twice_raise_nothing() {
    let rig = Rig::watching(Subject::Informer).await;
    let mut listener = rig.listener();
    let events = watcher(Api::<ConfigMap>::all(rig.server.client()), Default::default());
    let events = tokio::spawn(events.take_until(pass(60.0)).skip(5).map(|event| event.unwrap().to_string()).collect());
    pass(2.0).await;
    rig.server.write_together(|| {
        delete(&rig.server, "a");
        rig.server.put_raw(&maps(), object("a", "reborn", "")).unwrap();
        ["second", "third"].iter().for_each(|value| put(&rig.server, "b", value));
    });
    for _ in 0..3 {
        pass(2.0).await;
        rig.server.on_watches(WatchAction::Cut);
    }
    pass(2.0).await;
    put(&rig.server, "c", "second");
    let events: Vec<String> = events.await.unwrap();
    assert_eq!(events, ["Delete(a)", "Apply(a)", "Apply(b)", "Apply(b)", "Apply(c)"]);
    assert_eq!(drain(&mut listener), ["deleted a", "added a", "updated b", "updated b", "updated c"]);
}

#[tokio::test(start_paused = true)]
async fn a_server_that_repeats_more_than_was_asked_moves_nothing_back() {
    let rig = Rig::watching(Subject::Informer).await;
    let (mut listener, mut lines) = (rig.listener(), Vec::new());
    for value in ["second", "third"] {
        put(&rig.server, "a", value);
        let stored = rig.server.get_raw(&maps(), Some("ns"), "a").unwrap();
        lines.push(event("MODIFIED", str::from_utf8(&stored).unwrap()));
    }
    rig.reconnect_into([Fault::raw(200, lines).then(BodyEnd::Hang)]);
    pass(1.0).await;
    assert_eq!(drain(&mut listener), ["updated a"; 2]);
    assert_eq!(rig.informer().store().resource_version().unwrap(), "6");
}

#[tokio::test(start_paused = true)]
async fn a_server_that_gives_every_change_one_version_loses_none_as_a_repeat() {
    let second = std::time::Duration::from_secs(1);
    let rig = Rig::informer_with(server(), kube_informer::WatchOptions::new().watch_timeout(second)).settled().await;
    let change = |value| event("MODIFIED", &object("a", "a", &format!(r#""data":{{"value":"{value}"}},"#)));
    // Each watch ends on time, so that no check comes between them.
    (1..=2).for_each(|value| rig.server.inject(Fault::raw(200, [change(value)]).delayed(second)));
    pass(3.5).await;
    assert_eq!(rig.mirror.view()["a"][2], "2");
}

#[tokio::test(start_paused = true)]
async fn a_version_is_read_again_only_while_it_may_be_incomplete() {
    // Whether the last event is a delete, how long the watch then lasts, and the next two watches.
    let cases = [(false, 2.0, "watch@5 watch@5"), (true, 2.0, "watch@4 watch@5"), (true, 40.0, "watch@5 watch@5")];
    for (is_delete, silence, expected) in cases {
        let options = kube_informer::WatchOptions::new().watch_timeout(std::time::Duration::from_secs(100));
        let rig = Rig::informer_with(server(), options.bookmarks(false)).settled().await;
        pass(98.0 - silence).await;
        if is_delete {
            delete(&rig.server, "a")
        } else {
            put(&rig.server, "a", "second")
        }
        pass(silence + 110.0).await;
        assert_eq!(rig.requests().replace(" check", ""), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn if_the_last_event_cannot_be_read_again_after_a_cut_a_relist_follows() {
    let rig = Rig::watching(Subject::Informer).await;
    put(&rig.server, "a", "second");
    rig.server.compact();
    rig.server.on_watches(WatchAction::Cut);
    pass(2.0).await;
    assert_eq!(rig.requests(), "check brief@4 stream");
}

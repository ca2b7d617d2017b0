//! Servers that are no kube-apiserver, or an unwell one.

use crate::{
    rig::*,
    subject::{Mirror, Settings, Subject},
};
use kube::{Api, Client, core::DynamicObject};
use kube_informer::{
    ErrorKind, Informer, WatchOptions,
    testing::{BodyEnd, Fault, RequestKind::*, WatchAction},
};
use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

on_each_subject!(
    a_list_without_a_version_is_followed_by_a_watch,
    a_streaming_list_that_gets_nowhere_gives_way_within_seconds,
    a_429_is_throttling_whatever_it_says,
    pages_without_end_meet_a_limit,
);

fn versionless_list(rig_server: &kube_informer::testing::ApiServer) -> Fault {
    let items = String::from_utf8(rig_server.list_raw(&maps()).join(&b',')).unwrap();
    Fault::raw(200, [format!(r#"{{"kind":"ConfigMapList","apiVersion":"v1","metadata":{{}},"items":[{items}]}}"#)])
}

async fn a_list_without_a_version_is_followed_by_a_watch(subject: Subject) {
    for action in [WatchAction::Close, WatchAction::Cut] {
        let server = server();
        server.set_bookmark_interval(None).inject(versionless_list(&server));
        let rig = Rig::start(subject, server, LISTS);
        pass(2.0).await;
        put(&rig.server, "d", "new");
        rig.converges_within(0.1).await;
        assert_eq!((&*rig.requests(), rig.mirror.error_texts()), ("list/500 watch", vec![]));

        // There is no place to resume from, so only a list can show what has gone meanwhile.
        rig.server.on_watches(action);
        delete(&rig.server, "a");
        rig.converges_within(0.1).await;
    }
}

async fn a_streaming_list_that_gets_nowhere_gives_way_within_seconds(subject: Subject) {
    let stuck = Fault::after_bytes(250, BodyEnd::Hang);
    let busy = Fault::status(503, "").retry_after(1);
    // Where even the test of streaming lists hangs, the server may be queueing every request.
    for (fault, seconds) in [(Fault::too_large().retry_after(1), 1.5), (busy, 5.0), (stuck, 5.5), (Fault::hang(), 20.5)]
    {
        let server = server_with([fault.clone().on(StreamingList).always()]);
        let rig = Rig { mirror: Mirror::start(subject, server.client_with_retries(), Settings::default()), server };
        rig.converges_within(seconds).await;
        pass(2.0).await;
        rig.server.on_watches(WatchAction::Expire);
        delete(&rig.server, "a");
        rig.converges_within(seconds + 15.0).await;
        pass(5.0).await;
        rig.server.take_requests();
        pass(60.0).await;
        assert_eq!(rig.requests(), "", "{fault:?} is still being retried");
    }
}

async fn a_429_is_throttling_whatever_it_says(subject: Subject) {
    let too_large = Fault::status(429, "TooManyRequests").message("Too large resource version: 4, current: 2");
    for fault in [too_large, Fault::status(429, "Expired")] {
        let rig = Rig::watching(subject).await;
        rig.reconnect_into([fault]);
        pass(2.0).await;
        assert_eq!(rig.requests().replace("brief", "watch"), "check watch@4 check watch@4");
    }
}

async fn pages_without_end_meet_a_limit(subject: Subject) {
    let names: [fn(usize) -> Vec<usize>; 3] = [|_| vec![], |page| vec![page], |_| (0..10).collect()];
    for names in names {
        let requests = Arc::new(AtomicUsize::new(0));
        let counter = requests.clone();
        let send = move |_| {
            let page = counter.fetch_add(1, SeqCst);
            let items: Vec<_> = names(page).iter().map(|name| object(&format!("n{name}"), "u", "")).collect();
            let metadata = format!(r#"{{"resourceVersion":"1","continue":"t{page}"}}"#);
            let body = format!(r#"{{"metadata":{metadata},"items":[{}]}}"#, items.join(","));
            async { http::Response::builder().body(kube::client::Body::from(body.into_bytes())) }
        };
        let mirror = Mirror::start(subject, Client::new(tower::service_fn(send), "ns"), LISTS);
        pass(0.5).await;
        let errors = mirror.error_texts();
        assert!(errors.len() == 1 && errors[0].contains("limit of 1000 pages"), "{errors:?}");
        assert!(requests.load(SeqCst) <= 1002 && mirror.view().is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn one_response_without_end_meets_a_limit() {
    let item = object("x", "x", "");
    for (streaming, chunks) in [(true, vec![event("ADDED", &item)]), (false, vec![r#"{"items":["#.into(), item + ","])]
    {
        let endless = Fault::raw(200, chunks).then(BodyEnd::Repeat(Duration::from_secs(1)));
        let options = WatchOptions::new().streaming_lists(streaming).page_size(100);
        let rig = Rig::informer_with(server(), options).settled().await;
        rig.server.inject(endless);
        rig.server.on_watches(WatchAction::Expire);
        delete(&rig.server, "a");
        rig.converges_within(480.0).await;
        assert_eq!(rig.error_kinds(), [ErrorKind::Api, ErrorKind::Timeout]);
    }
}

#[tokio::test(start_paused = true)]
async fn untyped_items_before_the_lists_kind_get_their_type_however_many_they_are() {
    let item = |number| format!(r#"{{"metadata":{{"name":"n{number}"}},"data":{{"value":"{}"}}}}"#, "x".repeat(10_000));
    let items = (0..200).map(item).collect::<Vec<_>>().join(",");
    let list = format!(
        r#"{{"items":[{items}],"kind":"ConfigMapList","apiVersion":"v1","metadata":{{"resourceVersion":"4"}}}}"#
    );
    let [typed, dynamic] = [(); 2].map(|()| server_with([Fault::raw(200, [&list]).on(List).always()]));
    let lists = |watch: WatchOptions| watch.streaming_lists(false);
    let rig = Rig::informer_with(typed, lists(WatchOptions::new()));
    let informer = Informer::builder(Api::<DynamicObject>::all_with(dynamic.client(), &maps())).watch(lists).spawn();
    pass(0.1).await;
    let typed_json = format!(r#"{{"kind":"ConfigMap","apiVersion":"v1",{}"#, &item(0)[1..]).into_bytes();
    assert!(rig.informer().store().get("n0").unwrap().to_json() == typed_json);
    assert!(informer.store().get("n0").unwrap().to_json() == typed_json);
    assert_eq!((rig.informer().store().len(), informer.store().len()), (200, 200));
    // Only the list can say what a dynamic type is, so there its first page is read twice.
    assert_eq!((rig.server.request_count(), dynamic.request_count()), (2, 3));
}

#[tokio::test(start_paused = true)]
async fn a_server_that_queues_a_streaming_list_and_turns_it_away_is_asked_for_no_list() {
    let queued = Fault::status(429, "TooManyRequests").delayed(Duration::from_secs(15));
    let rig = Rig::informer_with(server_with([queued.times(4)]), WatchOptions::new());
    rig.converges_within(60.0).await;
    assert_eq!(rig.requests(), "stream probe stream stream stream");
}

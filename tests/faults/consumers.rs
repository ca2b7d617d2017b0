//! Failures between an informer and its users that have happened in production.

use crate::{
    rig::*,
    subject::{Settings, Subject},
};
use futures::{FutureExt, future::join_all};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use kube_informer::{
    ErrorKind, EventHandler, Index, Informer, ListenerOptions, State, WatchOptions,
    testing::{BodyEnd, Fault, WatchAction},
};
use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

async fn watching() -> Rig {
    Rig::watching(Subject::Informer).await
}

#[tokio::test(start_paused = true)]
async fn a_relist_deletes_an_object_whose_add_is_still_queued_and_is_silent_on_the_rest() {
    let rig = watching().await;
    let (mut listener, store) = (rig.listener(), rig.informer().store());
    store.add_index("name", Index::new(|object| [object.name().to_owned()])).unwrap();
    put(&rig.server, "x", "new");
    rig.server.on_watches(WatchAction::Expire);
    delete(&rig.server, "x");
    pass(2.0).await;
    assert_eq!(drain(&mut listener), ["added x", "tombstone x"]);
    assert!(store.by_index("name", "x").unwrap().is_empty());
}

#[tokio::test(start_paused = true)]
async fn listed_and_watched_forms_are_equal() {
    let rig = Rig::informer_with(server(), WatchOptions::new().streaming_lists(false)).settled().await;
    let mut listener = rig.listener();
    put(&rig.server, "a", "second");
    rig.server.on_watches(WatchAction::Expire);
    pass(2.0).await;
    assert_eq!((drain(&mut listener), rig.requests()), (vec!["updated a".into()], "list@5 brief@5".into()));
}

#[tokio::test(start_paused = true)]
async fn a_new_uid_is_a_delete_and_an_add_however_it_is_learnt() {
    for action in [WatchAction::Expire, WatchAction::Bookmark] {
        let rig = watching().await;
        let mut listener = rig.listener();
        rig.server.on_watches(action);
        rig.server.put_raw(&maps(), object("a", "reborn", "")).unwrap();
        pass(2.0).await;
        assert_eq!(drain(&mut listener), ["tombstone a", "added a"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_filter_sees_objects_leave_and_enter_as_a_selector_does() {
    let whole = watching().await;
    let settings = Settings { labels: "!hidden", ..Settings::default() };
    let selected = Rig::start(Subject::Informer, whole.server.clone(), settings).settled().await;
    let mut filtered =
        whole.informer().subscribe_with(ListenerOptions::new().filter(|map| map.label("hidden").is_none()));
    drain(&mut filtered);
    let listener = selected.listener();
    whole
        .server
        .put_raw(&maps(), object("a", "a", "").replace(r#""uid""#, r#""labels":{"hidden":"yes"},"uid""#))
        .unwrap();
    put(&whole.server, "a", "back");
    pass(0.1).await;
    for mut listener in [filtered, listener] {
        assert_eq!(drain(&mut listener), ["deleted a", "added a"]);
    }
}

#[tokio::test(start_paused = true)]
async fn waiting_for_sync_can_give_the_reason_and_health_shows_a_later_refusal() {
    let forbidden = || Fault::status(403, "Forbidden").always();
    let rig = Rig::informer_with(server_with([forbidden()]), WatchOptions::new());
    let error = rig.informer().wait_for_sync_within(Duration::from_secs(5)).await.unwrap_err();
    assert_eq!(error.status().unwrap().code, 403);
    rig.server.clear_faults();
    rig.informer().wait_for_sync().await.unwrap();
    rig.check_into([forbidden()]);
    pass(100.0).await;
    let health = rig.informer().health();
    assert!(health.has_synced && health.state == State::Retrying);
    assert!(health.since_last_heard.unwrap() >= Duration::from_secs(100));
}

#[tokio::test(start_paused = true)]
async fn a_missing_resource_keeps_the_cache_and_is_reported_once() {
    let rig = watching().await;
    rig.check_into([Fault::raw(404, ["404 page not found\n"]).always()]);
    pass(600.0).await;
    assert_eq!((rig.informer().health().state, rig.mirror.error_codes()), (State::ResourceMissing, vec![404]));
    assert_eq!(rig.names(), ["a", "b", "c"]);
    rig.server.clear_faults();
    delete(&rig.server, "a");
    rig.converges_within(62.0).await;
    assert!(rig.informer().health().is_current());
}

#[tokio::test(start_paused = true)]
async fn a_restore_is_reported() {
    let rig = watching().await;
    let backup = rig.server.checkpoint();
    delete(&rig.server, "a");
    pass(0.1).await;
    rig.server.restore(&backup);
    rig.converges_within(0.1).await;
    assert_eq!(
        (&*rig.requests(), rig.error_kinds()),
        ("check recheck stream", vec![ErrorKind::Transport, ErrorKind::Restored])
    );
}

#[tokio::test(start_paused = true)]
async fn a_restore_that_the_server_has_outrun_is_mended_only_by_a_periodic_relist() {
    for (period, is_mended) in [(0, false), (300, true)] {
        let options = WatchOptions::new().relist_every(Duration::from_secs(period));
        let rig = Rig::informer_with(server(), options).settled().await;
        let backup = rig.server.checkpoint();
        // The cache learns of the delete from a list, so there is no event that the server would have to repeat.
        rig.server.on_watches(WatchAction::Expire);
        delete(&rig.server, "a");
        pass(2.0).await;
        rig.server.restore(&backup);
        (0..3).for_each(|_| put(&rig.server, "b", "second"));
        pass(301.0).await;
        assert_eq!(rig.mirror.view() == rig.truth(), is_mended);
    }
}

#[tokio::test(start_paused = true)]
async fn a_stalled_listener_holds_up_nobody_and_learns_what_vanished_with_no_further_event() {
    let rig = watching().await;
    let mut stalled = rig.informer().subscribe_with(ListenerOptions::new().max_events(1));
    drain(&mut stalled);
    let mut healthy = rig.listener();
    (0..100).for_each(|value| put(&rig.server, "b", &value.to_string()));
    delete(&rig.server, "a");
    rig.converges_within(0.1).await;
    assert_eq!(drain(&mut healthy).len(), 101);
    let mut events = drain(&mut stalled);
    events.sort();
    assert_eq!((events.join(", "), rig.requests()), ("tombstone a, updated b, updated b".into(), String::new()));
}

#[tokio::test(start_paused = true)]
async fn a_slow_handler_syncs_later_than_the_store() {
    let rig = watching().await;
    let handler = rig.informer().add_event_handler(EventHandler::new().on_add_async(|_, _| pass(1.0))).unwrap();
    pass(2.5).await;
    assert!(rig.informer().has_synced() && !handler.has_synced());
    pass(1.0).await;
    assert!(handler.has_synced());
}

#[tokio::test(start_paused = true)]
async fn a_stop_ends_every_wait_at_once_and_wakes_every_waiter() {
    let throttled = Fault::status(429, "TooManyRequests").retry_after(100);
    for fault in [Fault::hang(), Fault::after_bytes(250, BodyEnd::Hang), throttled, Fault::status(404, "NotFound")] {
        let rig = Rig::informer_with(server_with([fault.always()]), WatchOptions::new());
        let waiters = [(); 3]
            .map(|()| rig.informer().clone())
            .map(|informer| tokio::spawn(async move { informer.wait_for_sync().await }));
        pass(0.5).await;
        let (start, requests) = (tokio::time::Instant::now(), rig.server.request_count());
        rig.informer().shutdown().await;
        for outcome in join_all(waiters).await {
            assert_eq!(outcome.unwrap().unwrap_err().kind(), ErrorKind::Stopped);
        }
        assert_eq!((start.elapsed(), rig.server.open_watches()), (Duration::ZERO, 0));
        pass(1000.0).await;
        assert_eq!(rig.server.request_count(), requests);
    }
}

#[tokio::test(start_paused = true)]
async fn a_stuck_handler_blocks_neither_its_removal_nor_a_stop_with_a_deadline() {
    let rig = watching().await;
    let stuck = || EventHandler::new().on_add_async(|_, _| std::future::pending());
    let [removed, _kept] = [stuck(), stuck()].map(|handler| rig.informer().add_event_handler(handler).unwrap());
    pass(0.1).await;
    drop(removed);
    let error = rig.informer().shutdown_within(Duration::from_secs(1)).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Timeout);
    pass(0.1).await;
    assert!(rig.informer().shutdown().now_or_never().is_some());
}

#[tokio::test(start_paused = true)]
async fn an_informer_outlives_its_first_user() {
    let rig = watching().await;
    let (store, server) = (rig.informer().store(), rig.server.clone());
    drop(rig);
    delete(&server, "a");
    pass(0.1).await;
    assert_eq!(store.len(), 2);
    drop(store);
    pass(0.1).await;
    assert_eq!(server.open_watches(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_transform_runs_once_and_cannot_hide_an_update_by_blanking_the_version() {
    let (server, calls) = (server(), Arc::new(AtomicUsize::new(0)));
    let counter = calls.clone();
    let blank = move |map: &mut ConfigMap| {
        counter.fetch_add(1, SeqCst);
        map.metadata.resource_version = None;
    };
    let informer = Informer::builder(Api::all(server.client())).transform(blank).resync(Duration::from_secs(1)).spawn();
    let mut listener = informer.subscribe();
    for _ in 0..2 {
        pass(1.5).await;
        drain(&mut listener);
    }
    put(&server, "a", "second");
    pass(0.1).await;
    assert_eq!((drain(&mut listener), calls.load(SeqCst)), (vec!["updated a".into()], 4));
    pass(230.0).await;
    assert_eq!(summary(&server.requests()[1]), "watch@5");
}

#[tokio::test(start_paused = true)]
async fn errors_name_the_informer_and_its_selectors() {
    let server = server_with([Fault::refuse_connection()]);
    put_members(&server, "a", r#""data":tru,"#);
    let (sender, errors) = std::sync::mpsc::channel();
    let builder = Informer::builder(Api::<ConfigMap>::all(server.client())).labels("!x").fields("metadata.name=a");
    let _informer = builder.name("one").on_error(move |error| sender.send(error.to_string()).unwrap()).spawn();
    pass(2.0).await;
    let subject = r#"/api/v1/configmaps (!x; metadata.name=a) for the informer "one": "#;
    let errors: Vec<_> = errors.try_iter().collect();
    assert!(errors.len() == 2 && errors.iter().all(|error| error.contains(subject)), "{errors:?}");
}

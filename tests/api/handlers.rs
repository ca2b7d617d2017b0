//! Which callbacks a handler gets, and when.

use crate::scene::*;
use futures::FutureExt;
use k8s_openapi::api::core::v1::Pod;
use kube_informer::{
    Collection, ErrorKind, EventHandler, InformerFactory, ListenerOptions,
    testing::{Fault, WatchAction},
};
use serde_json::json;
use std::time::Duration;

fn every<K>(seconds: f64) -> ListenerOptions<K> {
    ListenerOptions::new().resync(Duration::from_secs_f64(seconds))
}

fn send(scene: &Scene, kind: &str, name: &str, step: &str, uid: Option<String>) {
    let metadata =
        json!({"namespace": "ns", "name": name, "uid": uid, "resourceVersion": "90", "labels": {"step": step}});
    let event = json!({"type": kind, "object": {"kind": "Pod", "apiVersion": "v1", "metadata": metadata}});
    scene.server.on_watches(WatchAction::Send(format!("{event}\n").into_bytes()));
}

#[tokio::test(start_paused = true)]
async fn calls_follow_the_stream_across_keys_with_nothing_merged() {
    let (scene, log) = (Scene::with(&["a"]), Log::new());
    let informer = scene.builder().spawn();
    let _registration = informer.add_event_handler(log.handler()).unwrap();
    settle().await;
    for (key, step) in [("b", 1), ("a", 2), ("b", 2), ("a", 3)] {
        scene.put(key, step);
    }
    scene.delete("a");
    scene.put("a", 4);
    settle().await;
    let calls = ["initial a1", "add b1", "update a1 a2", "update b1 b2", "update a2 a3", "delete a3", "add a4"];
    assert_eq!(log.take(), calls);
}

#[tokio::test(start_paused = true)]
async fn async_callbacks_run_one_at_a_time_and_hold_up_nothing_else() {
    let (scene, slow, quick) = (Scene::with(&["a"]), Log::new(), Log::new());
    let informer = scene.informer().await;
    let work = |log: &Log| {
        let log = log.clone();
        move |call: String| {
            let log = log.clone();
            async move {
                log.push(call);
                pass(1.0).await;
                log.push("done".into());
            }
        }
    };
    let (add, update, delete) = (work(&slow), work(&slow), work(&slow));
    let handler = EventHandler::new()
        .on_add_async(move |object, initial| add(added(&object, initial)))
        .on_update_async(move |old, new| update(updated(&old, &new)))
        .on_delete_async(move |object, unknown| delete(deleted(&object, unknown)));
    let _registrations = [handler, quick.handler()].map(|handler| informer.add_event_handler(handler).unwrap());
    scene.put("a", 2);
    scene.delete("a");
    settle().await;
    assert_eq!(slow.take(), ["initial a1"]);
    assert_eq!(quick.take(), ["initial a1", "update a1 a2", "delete a2"]);
    assert!(informer.store().is_empty());
    pass(4.0).await;
    assert_eq!(slow.take(), ["done", "update a1 a2", "done", "delete a2", "done"]);
}

#[tokio::test(start_paused = true)]
async fn the_general_callback_gets_every_event_whatever_else_is_added() {
    let (scene, log) = (Scene::with(&["a"]), Log::new());
    let (informer, rest) = (scene.informer().await, log.clone());
    let handler = EventHandler::new().on_update(|_, _| {}).on_event_async(move |event| {
        let rest = rest.clone();
        async move { rest.push(describe(event)) }
    });
    let _registration = informer.add_event_handler(handler).unwrap();
    scene.put("a", 2);
    scene.delete("a");
    settle().await;
    assert_eq!(log.take(), ["initial a1", "synced", "update a1 a2", "delete a2"]);
}

#[tokio::test(start_paused = true)]
async fn the_store_and_its_indexes_change_before_the_handler_is_called() {
    let (scene, log) = (Scene::with(&[]), Log::new());
    let informer = synced(scene.builder().index("step", kube_informer::Index::label("step"))).await;
    let (store, seen) = (informer.store(), log.clone());
    let handler = EventHandler::new().on_event(move |event| {
        seen.push(format!("{}: {:?} {:?}", describe(event), tags(store.list()), store.index_values("step").unwrap()));
    });
    let _registration = informer.add_event_handler(handler).unwrap();
    settle().await;
    scene.put("a", 1);
    settle().await;
    scene.delete("a");
    settle().await;
    assert_eq!(log.take(), ["synced: [] []", r#"add a1: ["a1"] ["1"]"#, "delete a1: [] []"]);
}

#[tokio::test(start_paused = true)]
async fn the_cache_decides_the_callback_and_not_the_type_of_the_event() {
    let (scene, log) = (Scene::with(&[]), Log::new());
    let uid = scene.put("a", 1).metadata.uid;
    let informer = scene.informer().await;
    let _registration = informer.add_event_handler(log.handler()).unwrap();
    send(&scene, "ADDED", "a", "2", uid.clone());
    send(&scene, "MODIFIED", "b", "1", None);
    send(&scene, "DELETED", "unknown", "1", None);
    send(&scene, "DELETED", "a", "3", uid);
    settle().await;
    assert_eq!(log.take(), ["initial a1", "update a1 a2", "add b1", "delete a3"]);
}

#[tokio::test(start_paused = true)]
async fn a_relist_gives_tombstones_first_then_changes_and_nothing_for_the_unchanged() {
    let (scene, log) = (Scene::with(&["changed", "same", "vanished"]), Log::new());
    let informer = scene.informer().await;
    let (version, versions) = (informer.store().get("ns/vanished").unwrap(), Log::new());
    let buried = versions.clone();
    let handlers = [log.handler(), EventHandler::new().on_delete(move |object, _| buried.push(object))];
    let _registrations = handlers.map(|handler| informer.add_event_handler(handler).unwrap());
    settle().await;
    log.take();
    let changes = || {
        scene.put("changed", 2);
        scene.put("new", 1);
        scene.put("vanished", 2);
        scene.delete("vanished");
    };
    scene.relist_after(changes).await;
    let mut calls = log.take();
    assert_eq!(calls.remove(0), "tombstone vanished1");
    assert_eq!(sorted(calls), ["add new1", "update changed1 changed2"]);
    assert_eq!(versions.take(), [version]);
}

#[tokio::test(start_paused = true)]
async fn an_object_replaced_during_a_gap_is_deleted_and_added() {
    let (scene, log) = (Scene::with(&["a"]), Log::new());
    let informer = scene.informer().await;
    let _registration = informer.add_event_handler(log.handler()).unwrap();
    let replace = || {
        scene.delete("a");
        scene.put("a", 2);
    };
    scene.relist_after(replace).await;
    assert_eq!(log.take(), ["initial a1", "tombstone a1", "add a2"]);
}

#[tokio::test(start_paused = true)]
async fn a_late_handler_gets_the_cache_and_then_every_change_once() {
    let (scene, log) = (Scene::with(&["a", "gone"]), Log::new());
    let informer = scene.informer().await;
    scene.put("a", 2);
    scene.put("b", 1);
    scene.delete("gone");
    settle().await;
    scene.put("a", 3);
    let _registration = informer.add_event_handler(log.handler()).unwrap();
    scene.put("c", 1);
    settle().await;
    let mut calls = log.take();
    assert_eq!(calls.split_off(2), ["update a2 a3", "add c1"]);
    assert_eq!(sorted(calls), ["initial a2", "initial b1"]);
}

#[tokio::test(start_paused = true)]
async fn a_registration_syncs_when_its_initial_adds_have_returned_and_the_informer_does_not_wait() {
    let scene = Scene::with(&["a", "b"]);
    let informer = scene.builder().spawn();
    let registration = informer.add_event_handler(EventHandler::new().on_add_async(|_, _| pass(1.0))).unwrap();
    pass(1.5).await;
    assert!(informer.has_synced() && !registration.has_synced());
    scene.put("later", 1);
    pass(0.6).await;
    assert!(registration.has_synced());
    informer.shutdown().await;
    registration.wait_for_sync().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn an_empty_snapshot_syncs_and_an_outage_does_not_undo_that() {
    let scene = Scene::with(&[]);
    scene.server.inject(Fault::none().delayed(Duration::from_secs(1)));
    let informer = scene.builder().spawn();
    let registration = informer.add_event_handler(EventHandler::new()).unwrap();
    settle().await;
    assert!(!informer.has_synced() && !registration.has_synced());
    registration.wait_for_sync().await.unwrap();
    scene.server.inject(Fault::refuse_connection().always());
    scene.server.on_watches(WatchAction::Expire);
    pass(100.0).await;
    assert!(informer.has_synced() && registration.has_synced() && !informer.health().is_current());
}

#[tokio::test(start_paused = true)]
async fn a_slow_handler_skips_versions_and_ends_on_the_latest() {
    let (scene, log) = (Scene::with(&["a", "b"]), Log::new());
    let informer = scene.informer().await;
    let handler = log.handler().on_add_async(|_, _| pass(1.0)).options(ListenerOptions::new().max_events(2));
    let _registration = informer.add_event_handler(handler).unwrap();
    pass(1.5).await;
    (2..=50).for_each(|step| _ = scene.put("a", step));
    scene.delete("b");
    pass(1.0).await;
    assert_eq!(sorted(log.take()), ["initial a1", "initial b1", "tombstone b1", "update a1 a50"]);
}

#[tokio::test(start_paused = true)]
async fn each_handler_resyncs_at_its_own_period_with_no_request() {
    let scene = Scene::with(&["a"]);
    let informer = synced(scene.builder().resync(Duration::from_secs(4))).await;
    let requests = scene.server.request_count();
    // The informer's period, never, raised to a second, shorter than the informer's, and longer.
    let handlers = [ListenerOptions::new(), every(0.0), every(0.01), every(3.0), every(7.0)].map(|options| {
        let log = Log::new();
        (informer.add_event_handler(log.handler().options(options)).unwrap(), log)
    });
    pass(12.5).await;
    let resyncs = handlers.map(|(_, log)| log.take().iter().filter(|call| *call == "update a1 a1").count());
    assert_eq!(resyncs, [3, 0, 12, 4, 1]);
    assert_eq!(scene.server.request_count(), requests);
}

#[tokio::test(start_paused = true)]
async fn a_resync_needs_no_period_of_the_informer_and_never_replays_an_older_state() {
    let scene = Scene::with(&["a"]);
    let informer = scene.informer().await;
    let (mut listener, mut plain) = (informer.subscribe_with(every(5.0)), informer.subscribe());
    drain(&mut listener).await;
    scene.put("a", 2);
    pass(60.0).await;
    scene.put("a", 3);
    assert_eq!(drain(&mut listener).await, ["update a1 a2", "update a2 a3", "resync a3"]);
    assert_eq!(drain(&mut plain).await, ["initial a1", "synced", "update a1 a2", "update a2 a3"]);
}

#[tokio::test(start_paused = true)]
async fn registrations_are_independent_and_dropping_one_removes_it_with_its_backlog() {
    let (scene, log) = (Scene::with(&["a"]), Log::new());
    let informer = scene.informer().await;
    let [first, _second] = [(); 2].map(|()| informer.add_event_handler(log.handler()).unwrap());
    let stalled = informer.add_event_handler(log.handler().on_add_async(|_, _| pass(5.0))).unwrap();
    scene.put("a", 2);
    settle().await;
    assert_eq!(sorted(log.take()), ["initial a1", "initial a1", "initial a1", "update a1 a2", "update a1 a2"]);
    drop((first, stalled));
    scene.put("a", 3);
    pass(10.0).await;
    assert_eq!(log.take(), ["update a2 a3"]);
    assert_eq!((informer.stats().listeners, informer.stats().versions), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn shutting_a_registration_down_waits_for_the_callback_in_progress_only() {
    let (scene, log) = (Scene::with(&["a", "b"]), Log::new());
    let (informer, finished) = (scene.informer().await, log.clone());
    let handler = EventHandler::new().on_add_async(move |object, _| {
        let finished = finished.clone();
        async move {
            pass(5.0).await;
            finished.push(tag(&object));
        }
    });
    let registration = informer.add_event_handler(handler).unwrap();
    settle().await;
    registration.shutdown().await;
    assert_eq!((log.take().len(), informer.stats().listeners), (1, 0));

    let (unstarted, _run) = scene.builder().build();
    unstarted.add_event_handler(log.handler()).unwrap().shutdown().await;
    assert_eq!(log.take(), NOTHING);
}

#[tokio::test(start_paused = true)]
async fn a_panicking_callback_is_reported_and_its_handler_syncs_and_goes_on() {
    let (scene, log) = (Scene::with(&["a"]), Log::new());
    let informer = scene.informer().await;
    let handler = log
        .handler()
        .options(ListenerOptions::new().name("fragile"))
        .on_add(|_, _| panic!("top secret"))
        .on_update_async(|_, _| async { panic!("top secret") });
    let registration = informer.add_event_handler(handler).unwrap();
    registration.wait_for_sync().await.unwrap();
    scene.put("a", 2);
    scene.delete("a");
    settle().await;
    assert_eq!(log.take(), ["initial a1", "update a1 a2", "delete a2"]);
    let errors: Vec<_> = scene.errors.take().iter().map(|error| (error.kind(), error.to_string())).collect();
    assert_eq!(
        errors,
        vec![(ErrorKind::Panic, r#"object "ns/a": in /api/v1/pods: the handler "fragile" panicked"#.to_owned()); 2]
    );
    assert!(informer.health().is_current());
}

#[tokio::test(start_paused = true)]
async fn one_informer_of_a_set_shuts_down_while_their_handler_goes_on() {
    for has_synced in [true, false] {
        let (scene, log) = (Scene::with(&[]), Log::new());
        if !has_synced {
            scene.server.inject(Fault::hang().times(2));
        }
        let factory = InformerFactory::builder(scene.server.client()).namespaces(["one", "two"]).build();
        let set = factory.informer_set(&Collection::<Pod>::new()).unwrap();
        let registration = set.add_event_handler(log.handler()).unwrap();
        factory.start();
        settle().await;
        set.informer_of("one").unwrap().shutdown_within(Duration::from_secs(1)).await.unwrap();
        let outcome = registration.wait_for_sync().now_or_never().expect("there is nothing left to wait for");
        assert_eq!(outcome.map_err(|error| error.kind()), if has_synced { Ok(()) } else { Err(ErrorKind::Stopped) });
        pass(100.0).await;
        scene.put("two/a", 1);
        settle().await;
        assert_eq!(log.take(), ["add a1"]);
    }
}

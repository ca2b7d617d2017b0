//! Listeners that see only some objects, or only some changes.

use crate::scene::*;
use futures::{StreamExt, task::ArcWake};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::Api;
use kube_informer::{ErrorKind, Informer, ListenerOptions, Paths, testing::Workload};
use serde_json::{Value, json};
use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    task::Context,
    time::Duration,
};

fn odd_steps() -> ListenerOptions<Pod> {
    ListenerOptions::new().filter(|pod| pod.label("step").unwrap().parse::<u32>().unwrap() % 2 == 1)
}

fn conditions(entries: &[(&str, &str)]) -> Value {
    let entries: Vec<_> =
        entries.iter().map(|(status, message)| json!({"status": status, "message": message})).collect();
    json!({"status": {"conditions": entries}})
}

#[tokio::test(start_paused = true)]
async fn a_filtered_handler_sees_objects_enter_and_leave() {
    let (scene, log) = (Scene::with(&["a"]), Log::new());
    scene.put("outside", 2);
    let informer = scene.informer().await;
    let _registration = informer.add_event_handler(log.handler().options(odd_steps())).unwrap();
    [3, 4, 6, 7].into_iter().for_each(|step| _ = scene.put("a", step));
    scene.put("b", 2);
    scene.put("c", 1);
    ["outside", "a"].into_iter().for_each(|key| scene.delete(key));
    settle().await;
    assert_eq!(log.take(), ["initial a1", "update a1 a3", "delete a3", "add a7", "add c1", "delete a7"]);
}

#[tokio::test(start_paused = true)]
async fn filters_add_up_and_hold_for_relists_and_resyncs() {
    let scene = Scene::with(&["a", "b", "hidden", "stays"]);
    scene.put("c", 2);
    let informer = scene.informer().await;
    let options = odd_steps().filter(|pod| pod.name() != "hidden").resync(Duration::from_secs(60));
    let mut listener = informer.subscribe_with(options);
    assert_eq!(sorted(drain(&mut listener).await), ["initial a1", "initial b1", "initial stays1", "synced"]);
    let changes = || {
        scene.put("a", 2);
        scene.put("c", 3);
        ["b", "hidden"].into_iter().for_each(|key| scene.delete(key));
    };
    scene.relist_after(changes).await;
    assert_eq!(sorted(drain(&mut listener).await), ["add c3", "delete a1", "tombstone b1"]);
    pass(60.0).await;
    assert_eq!(sorted(drain(&mut listener).await), ["resync c3", "resync stays1"]);
}

#[tokio::test(start_paused = true)]
async fn an_object_that_leaves_the_servers_selector_is_deleted() {
    let scene = Scene::with(&["a"]);
    let informer = synced(scene.builder().labels("step in (1,3)").fields("metadata.name!=b")).await;
    let mut listener = informer.subscribe();
    for (key, step) in [("a", 2), ("b", 1), ("a", 3)] {
        scene.put(key, step);
    }
    assert_eq!(drain(&mut listener).await, ["initial a1", "synced", "delete a1", "add a3"]);
}

#[tokio::test(start_paused = true)]
async fn only_the_named_paths_count_with_wildcards_over_arrays() {
    let scene = Scene::with(&[]);
    let informer = scene.informer().await;
    let mut listener = informer.subscribe_with(ListenerOptions::new().only(paths(["/status/conditions/*/status"])));
    drain(&mut listener).await;
    scene.put_with("a", 1, conditions(&[("True", "x"), ("True", "x")]));
    scene.put_with("a", 2, conditions(&[("True", "y"), ("True", "z")]));
    scene.put_with("a", 3, conditions(&[("True", "y"), ("False", "z")]));
    scene.put_with("a", 4, conditions(&[("True", "y")]));
    scene.put_with("a", 5, conditions(&[("True", "z")]));
    scene.put("a", 6);
    scene.put("a", 7);
    scene.delete("a");
    settle().await;
    assert_eq!(listener.depth(), 5);
    assert_eq!(drain(&mut listener).await, ["add a1", "update a2 a3", "update a3 a4", "update a5 a6", "delete a7"]);
}

#[tokio::test(start_paused = true)]
async fn ignored_paths_hide_an_update_only_if_nothing_else_changed() {
    let scene = Scene::with(&[]);
    let informer = scene.informer().await;
    let ignored = paths(["/metadata/labels/step", "/metadata/generation", "/status/conditions/*/message"]);
    let mut listener = informer.subscribe_with(ListenerOptions::new().ignore(ignored));
    scene.put_with("a", 1, conditions(&[("True", "x")]));
    scene.put_with("a", 2, conditions(&[("True", "y")]));
    scene.put_with("a", 3, conditions(&[("False", "z")]));
    assert_eq!(drain(&mut listener).await, ["synced", "add a1", "update a2 a3"]);
    scene.relist_after(|| _ = scene.put_with("a", 4, conditions(&[("False", "x")]))).await;
    assert_eq!(drain(&mut listener).await, NOTHING);
    assert_eq!(tags(informer.store().list()), ["a4"]);
}

#[tokio::test(start_paused = true)]
async fn path_options_add_up_in_any_order() {
    let scene = Scene::with(&[]);
    let informer = scene.informer().await;
    let (steps, all) = (paths(["/metadata/labels/step", "/metadata/generation"]), paths(["/status"]));
    let [statuses, messages] = ["/status/conditions/*/status", "/status/conditions/*/message"].map(|one| paths([one]));
    let listeners = [
        ListenerOptions::new().only(statuses).only(paths(["/spec"])),
        ListenerOptions::new().ignore(steps).ignore(messages.clone()),
        ListenerOptions::new().only(all.clone()).ignore(messages.clone()),
        ListenerOptions::new().ignore(messages).only(all),
        ListenerOptions::new().only(paths(["/status/conditions/1"])).ignore(paths(["/status/conditions/*/message"])),
        ListenerOptions::new().only(paths(["/status/conditions/*/status"])).ignore(paths(["/status/conditions/0"])),
    ]
    .map(|options| informer.subscribe_with(options));
    // Each step also changes a label, which is outside every `only`.
    scene.put_with("a", 1, conditions(&[("True", "x"), ("True", "x")]));
    scene.put_with("a", 2, conditions(&[("True", "y"), ("True", "y")]));
    scene.put_with("a", 3, conditions(&[("True", "y"), ("False", "y")]));
    for mut listener in listeners {
        assert_eq!(drain(&mut listener).await, ["synced", "add a1", "update a2 a3"], "{listener:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_object_can_leave_a_filter_by_a_change_to_an_ignored_path() {
    let scene = Scene::with(&["a"]);
    let informer = scene.informer().await;
    let mut listener = informer.subscribe_with(odd_steps().only(paths(["/spec"])));
    drain(&mut listener).await;
    [3, 4, 5].into_iter().for_each(|step| _ = scene.put("a", step));
    assert_eq!(drain(&mut listener).await, ["delete a3", "add a5"]);
}

#[derive(Default)]
struct Wakes(AtomicUsize);

impl ArcWake for Wakes {
    fn wake_by_ref(wakes: &Arc<Self>) {
        wakes.0.fetch_add(1, Relaxed);
    }
}

#[tokio::test(start_paused = true)]
async fn heartbeats_never_wake_a_listener_that_ignores_them() {
    let (server, mut workload) = (crate::seeded::server(), Workload::nodes(1, 10).heartbeats_only());
    workload.load(&server);
    let informer = synced(Informer::builder(Api::<Node>::all(server.client()))).await;
    let mut all = informer.subscribe();
    let mut quiet = informer.subscribe_with(ListenerOptions::new().ignore(Paths::heartbeats()));
    assert_eq!((drain(&mut all).await.len(), drain(&mut quiet).await.len()), (11, 11));
    let wakes = Arc::new(Wakes::default());
    assert!(quiet.poll_next_unpin(&mut Context::from_waker(&futures::task::waker(wakes.clone()))).is_pending());

    (0..200).for_each(|_| _ = workload.apply_next(&server));
    assert_eq!(drain(&mut all).await.len(), 200);
    assert_eq!((wakes.0.load(Relaxed), quiet.depth(), informer.stats().versions), (0, 0, 10));

    let mut node = server.list::<Node>().unwrap().remove(0);
    node.spec.get_or_insert_default().unschedulable = Some(true);
    server.update(&node).unwrap();
    assert_eq!((drain(&mut quiet).await.len(), wakes.0.load(Relaxed)), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn a_panicking_filter_is_reported_and_hides_only_that_version_from_that_listener() {
    let scene = Scene::with(&["a"]);
    let informer = scene.informer().await;
    let mut fragile = informer.subscribe_with(ListenerOptions::new().filter(|pod| tag(pod) != "a2" || panic!()));
    let mut other = informer.subscribe();
    [2, 3].into_iter().for_each(|step| _ = scene.put("a", step));
    assert_eq!(drain(&mut fragile).await, ["initial a1", "synced", "delete a1", "add a3"]);
    assert_eq!(drain(&mut other).await, ["initial a1", "synced", "update a1 a2", "update a2 a3"]);
    assert_eq!(scene.reported(ErrorKind::Panic), ["ns/a"]);
}

#[test]
fn a_malformed_path_is_refused_by_name() {
    for pointer in ["spec.nodeName", "", "/a~2b"] {
        let error = Paths::new(["/spec", pointer]).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
        assert!(error.to_string().starts_with(&format!("{pointer:?}")), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_skipped_update_during_a_resync_does_not_cost_the_object_its_resync() {
    let scene = Scene::with(&["a", "b", "c"]);
    let informer = scene.informer().await;
    let mut listener = informer.subscribe_with(odd_steps().only(paths(["/spec"])).resync(Duration::from_secs(60)));
    scene.put("outside", 2);
    drain(&mut listener).await;
    pass(60.0).await;
    assert_eq!(listener.try_recv().map(describe).unwrap(), "resync a1");
    scene.put("b", 3);
    scene.put("outside", 4);
    assert_eq!(drain(&mut listener).await, ["resync b3", "resync c1"]);
}

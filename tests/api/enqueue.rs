//! From events to keys in a work queue.

use crate::scene::*;
use futures::FutureExt;
use k8s_openapi::api::{
    apps::v1::ReplicaSet,
    core::v1::{Node, Pod},
};
use kube::api::PartialObjectMeta;
use kube_informer::{
    EventHandler, Interner, ListenerOptions, Object, Owner,
    workqueue::{LOW_PRIORITY, WorkQueue},
};
use serde_json::{Value, json};
use std::{pin::pin, time::Duration};

/// The keys that are ready, in order, with the low-priority ones marked.
async fn work_off(queue: &WorkQueue) -> Vec<String> {
    settle().await;
    let mut keys = Vec::new();
    while !queue.is_empty() {
        let key = queue.get().await.unwrap();
        keys.push(if key.priority() == LOW_PRIORITY { format!("low {}", *key) } else { (*key).clone() });
    }
    keys
}

fn reference(api_version: &str, kind: &str, name: &str, controller: Option<bool>) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "name": name, "uid": name, "controller": controller})
}

fn owned_by(name: &str) -> Value {
    json!({"metadata": {"ownerReferences": [reference("apps/v1", "ReplicaSet", name, Some(true))]}})
}

#[tokio::test(start_paused = true)]
async fn changes_are_queued_ahead_of_initial_adds_and_resyncs() {
    let (scene, queue) = (Scene::with(&["a", "b", "c"]), WorkQueue::new());
    let handler = EventHandler::enqueue(&queue).options(ListenerOptions::new().resync(Duration::from_secs(60)));
    let _registration = scene.informer().await.add_event_handler(handler).unwrap();
    scene.put("d", 1);
    scene.put("b", 2);
    scene.delete("c");
    assert_eq!(work_off(&queue).await, ["ns/d", "ns/b", "ns/c", "low ns/a"]);
    scene.relist_after(|| scene.delete("d")).await;
    pass(60.0).await;
    assert_eq!(work_off(&queue).await, ["ns/d", "low ns/a", "low ns/b"]);
}

#[tokio::test(start_paused = true)]
async fn neither_a_change_nor_an_initial_add_cancels_a_timer() {
    let (scene, queue) = (Scene::with(&["a"]), WorkQueue::new());
    ["ns/a", "ns/b"].into_iter().for_each(|key| queue.add_after(key.to_owned(), Duration::from_secs(5)));
    let _registration = scene.informer().await.add_event_handler(EventHandler::enqueue(&queue)).unwrap();
    scene.put("b", 1);
    assert_eq!(work_off(&queue).await, ["ns/b", "low ns/a"]);
    pass(5.0).await;
    assert_eq!(work_off(&queue).await, ["ns/a", "ns/b"]);
}

#[tokio::test(start_paused = true)]
async fn owners_are_queued_old_and_new_and_from_tombstones() {
    let (scene, queue) = (Scene::with(&["orphan"]), WorkQueue::new());
    scene.put_with("a", 1, owned_by("first"));
    let handler = EventHandler::enqueue_owner(&queue, Owner::of::<ReplicaSet>());
    let _registration = scene.informer().await.add_event_handler(handler).unwrap();
    assert_eq!(work_off(&queue).await, ["low ns/first"]);
    scene.put_with("a", 2, owned_by("second"));
    assert_eq!(work_off(&queue).await, ["ns/first", "ns/second"]);
    scene.put("a", 3);
    assert_eq!(work_off(&queue).await, ["ns/second"]);
    scene.put_with("other/b", 1, owned_by("third"));
    assert_eq!(work_off(&queue).await, ["other/third"]);
    scene.relist_after(|| scene.delete("other/b")).await;
    assert_eq!(work_off(&queue).await, ["other/third"]);
}

#[test]
fn owners_match_by_group_and_kind_and_get_the_keys_of_their_scope() {
    let references = json!([
        reference("apps/v1", "ReplicaSet", "controller", Some(true)),
        reference("apps/v1beta2", "ReplicaSet", "other-version", None),
        reference("apps/v1", "ReplicaSet", "not-controller", Some(false)),
        reference("apps/v1", "ReplicaSet", "", None),
        reference("example.com/v1", "ReplicaSet", "other-group", None),
        reference("apps/v1", "Deployment", "other-kind", None),
        "malformed",
        reference("v1", "Node", "node", None),
    ]);
    let dependent = |namespace: Option<&str>| -> Object<Pod> {
        let json = json!({"metadata": {"name": "a", "namespace": namespace, "ownerReferences": references}});
        Interner::new().intern(json.to_string().as_bytes(), None).unwrap()
    };
    let (namespaced, cluster_scoped) = (dependent(Some("ns")), dependent(None));
    assert_eq!(Owner::of::<ReplicaSet>().keys(&namespaced), ["ns/controller", "ns/other-version", "ns/not-controller"]);
    assert_eq!(Owner::of::<ReplicaSet>().controller_only().keys(&namespaced), ["ns/controller"]);
    assert_eq!(Owner::of::<ReplicaSet>().keys(&cluster_scoped), NOTHING);
    assert_eq!(Owner::namespaced("example.com", "ReplicaSet").keys(&namespaced), ["ns/other-group"]);
    for node in [Owner::of::<Node>(), Owner::of::<PartialObjectMeta<Node>>(), Owner::cluster_scoped("", "Node")] {
        assert_eq!([node.keys(&namespaced), node.keys(&cluster_scoped)], [["node"], ["node"]]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_mapper_gives_keys_of_any_type_for_both_versions() {
    let (scene, queue) = (Scene::with(&["a"]), WorkQueue::<u32>::new());
    let handler = EventHandler::enqueue_with(&queue, |pod| [0, pod.label("step").unwrap().parse().unwrap()]);
    let _registration = scene.informer().await.add_event_handler(handler).unwrap();
    scene.put("a", 2);
    settle().await;
    let keys = std::iter::from_fn(|| queue.get().now_or_never().flatten().map(|key| (*key, key.priority())));
    assert_eq!(keys.collect::<Vec<_>>(), [(0, 0), (1, 0), (2, 0)]);
}

#[tokio::test(start_paused = true)]
async fn a_key_function_decides_an_objects_own_key_and_a_mapper_those_of_its_owners() {
    let (scene, queue) = (Scene::with(&[]), WorkQueue::new());
    let builder =
        scene.builder().key(|pod| format!("east|ns/{}", pod.get("/metadata/name").unwrap().as_str().unwrap()));
    let (informer, owner) = (synced(builder).await, Owner::of::<ReplicaSet>());
    let owners =
        EventHandler::enqueue_with(&queue, move |pod| owner.keys(pod).into_iter().map(|key| format!("east|{key}")));
    let _registrations = [EventHandler::enqueue(&queue), owners].map(|one| informer.add_event_handler(one).unwrap());
    scene.put_with("a", 1, owned_by("set"));
    assert_eq!(sorted(work_off(&queue).await), ["east|ns/a", "east|ns/set"]);
}

#[tokio::test(start_paused = true)]
async fn a_flush_after_the_sync_ends_when_the_initial_keys_have_been_worked_on_even_in_vain() {
    let (scene, queue, log) = (Scene::with(&["a", "b", "c"]), WorkQueue::new(), Log::new());
    let registration = scene.builder().spawn().add_event_handler(EventHandler::enqueue(&queue)).unwrap();
    let worked = log.clone();
    tokio::spawn(queue.run(3, move |key: String| {
        let worked = worked.clone();
        async move {
            pass(if key == "ns/b" { 5.0 } else { 3.0 }).await;
            worked.push(key.clone());
            if key == "ns/a" { Err("it always fails") } else { Ok(()) }
        }
    }));
    registration.wait_for_sync().await.unwrap();
    queue.flush().await;
    assert_eq!(sorted(log.take()), ["ns/a", "ns/b", "ns/c"]);
}

#[tokio::test(start_paused = true)]
async fn a_flush_follows_a_key_that_moves_and_ignores_delayed_and_later_adds() {
    let queue = WorkQueue::new();
    queue.add_after("delayed", Duration::from_secs(5));
    assert!(queue.flush().now_or_never().is_some());
    queue.add("twice");
    let first_turn = queue.get().await;
    queue.add("twice");
    queue.add_with_priority("moved", LOW_PRIORITY);
    let mut flush = pin!(queue.flush());
    assert!(flush.as_mut().now_or_never().is_none());
    drop(first_turn);
    queue.add("moved");
    queue.add("later");
    for key in ["twice", "moved"] {
        let turn = queue.get().await.unwrap();
        assert_eq!((*turn, flush.as_mut().now_or_never()), (key, None));
    }
    assert_eq!((flush.now_or_never(), queue.len()), (Some(()), 1));
}

#[tokio::test(start_paused = true)]
async fn callbacks_and_options_that_are_added_take_nothing_away() {
    let (scene, queue, log) = (Scene::with(&["a", "b", "c"]), WorkQueue::new(), Log::new());
    let without = |name: &'static str| ListenerOptions::new().filter(move |pod: &Object<Pod>| pod.name() != name);
    let deletes = log.clone();
    let handler = EventHandler::enqueue(&queue).options(without("b")).on_delete(move |pod, _| deletes.push(tag(&pod)));
    let _registration = scene.informer().await.add_event_handler(handler.options(without("c"))).unwrap();
    assert_eq!(work_off(&queue).await, ["low ns/a"]);
    scene.delete("a");
    assert_eq!((work_off(&queue).await, log.take()), (vec!["ns/a".into()], vec!["a1".into()]));
}

#[tokio::test(start_paused = true)]
async fn owners_are_queued_under_retain_and_an_informer_that_prunes_them_refuses() {
    let (scene, queue) = (Scene::with(&[]), WorkQueue::new());
    scene.put_with("a", 1, owned_by("web"));
    let handler = || EventHandler::enqueue_owner(&queue, Owner::of::<ReplicaSet>());
    let _registration = synced(scene.builder().retain(paths(["/spec"]))).await.add_event_handler(handler()).unwrap();
    assert_eq!(work_off(&queue).await, ["low ns/web"]);
    let pruning = scene.builder().prune(paths(["/metadata/ownerReferences"])).spawn();
    assert_eq!(pruning.add_event_handler(handler()).unwrap_err().kind(), kube_informer::ErrorKind::InvalidInput);
}

//! Views and snapshots: they agree with the store, and compute no more than they must.

use crate::scene::*;
use futures::FutureExt;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::Api;
use kube_informer::{
    CacheFile, ErrorKind, Index, Informer, Object, Paths, Snapshot, Store, View, ViewSnapshot,
    testing::{Fault, Workload},
};
use serde_json::json;
use std::{collections::BTreeMap, pin::pin, sync::Arc};

fn node_of<K>(pod: &Object<K>) -> String {
    pod.get("/spec/nodeName").and_then(|node| node.as_str()).unwrap_or_default().into_owned()
}

/// The node of each Pod, and a log of the versions for which that was computed.
async fn nodes_of(store: &Store<Pod>) -> (View<Pod, String>, Log) {
    let calls = Log::new();
    let log = calls.clone();
    let view = store.view_of(paths(["/spec/nodeName"]), move |pod| {
        log.push(format!("{} {}", pod.name(), node_of(pod)));
        node_of(pod)
    });
    (view.await, calls)
}

fn rows<K>(snapshot: &ViewSnapshot<K, String>) -> Vec<String> {
    sorted(snapshot.iter().map(|(object, value)| format!("{} {value}", tag(object))).collect())
}

fn value<K>(view: &View<K, String>, key: &str) -> Option<String> {
    view.get(key).unwrap().map(Arc::unwrap_or_clone)
}

#[track_caller]
fn assert_agrees<K>(view: &View<K, String>, store: &Store<K>, function: fn(&Object<K>) -> String) {
    let snapshot = view.snapshot();
    let kept: BTreeMap<_, _> =
        snapshot.iter().map(|(object, value)| (object.key().to_owned(), value.clone())).collect();
    assert_eq!(kept, store.list().iter().map(|object| (object.key().to_owned(), function(object))).collect());
    assert_eq!(snapshot.objects().len(), kept.len());
}

/// This fails at compile time, and for any `K`.
fn _views_can_be_shared<K>(store: Store<K>, all: (View<K, u8>, ViewSnapshot<K, u8>, Snapshot<K>)) {
    fn is_shareable(_: impl Send + Sync + Unpin + Clone) {}
    fn is_send(_: impl Send) {}
    is_shareable(all);
    is_send((store.view(|_| 0), store.view_of(Paths::heartbeats(), |_| 0)));
}

#[tokio::test(start_paused = true)]
async fn a_snapshot_stays_as_it_was_through_changes_and_relists() {
    let scene = Scene::with(&["a", "b"]);
    let store = scene.informer().await.store();
    let view = store.view(tag).await;
    let (objects, values, version) = (store.snapshot(), view.snapshot(), store.resource_version());
    scene.put("a", 2);
    scene.delete("b");
    scene.relist_after(|| _ = scene.put("c", 1)).await;

    assert_eq!(rows(&view.snapshot()), ["a2 a2", "c1 c1"]);
    assert_eq!(rows(&values), ["a1 a1", "b1 b1"]);
    for snapshot in [&objects, values.objects()] {
        assert_eq!(tags(snapshot.iter().cloned()), ["a1", "b1"]);
        assert_eq!((snapshot.len(), snapshot.resource_version()), (2, version.as_deref()));
    }
}

#[tokio::test(start_paused = true)]
async fn a_value_is_computed_again_only_when_its_paths_or_the_uid_change() {
    let scene = Scene::with(&["b"]);
    scene.put_with("a", 1, on_node("one"));
    let store = scene.informer().await.store();
    let (view, calls) = nodes_of(&store).await;
    assert_eq!(sorted(calls.take()), ["a one", "b "]);

    scene.put_with("a", 2, on_node("one"));
    scene.put_with("a", 3, on_node("two"));
    scene.put("a", 4);
    scene.delete("b");
    scene.put("b", 2);
    settle().await;
    assert_eq!(calls.take(), ["a two", "a ", "b "]);
    assert_eq!(rows(&view.snapshot()), ["a4 ", "b2 "]);
}

#[tokio::test(start_paused = true)]
async fn a_view_that_reads_more_than_its_paths_is_never_out_of_date() {
    let scene = Scene::with(&[]);
    scene.put_with("a", 1, on_node("one"));
    let store = scene.informer().await.store();
    let misspelt = store.view_of(paths(["/spec/nodename"]), node_of).await;
    let labelled = store.view_of(paths(["/spec"]), tag).await;
    let decoded = store.view_of(paths(["/spec"]), |pod| format!("{:?}", pod.decode().unwrap().metadata.labels)).await;
    for (step, node) in [(2, "one"), (3, "two")] {
        scene.put_with("a", step, on_node(node));
        settle().await;
        assert_agrees(&misspelt, &store, node_of);
        assert_agrees(&labelled, &store, tag);
        assert_eq!(value(&decoded, "ns/a").unwrap(), "None");
    }
}

#[tokio::test(start_paused = true)]
async fn a_relist_computes_only_what_it_changes() {
    let scene = Scene::with(&["same", "relabelled", "moved", "reborn", "gone"]);
    let store = scene.informer().await.store();
    let (view, calls) = nodes_of(&store).await;
    calls.take();
    let changes = || {
        scene.put("relabelled", 2);
        scene.put_with("moved", 2, on_node("one"));
        ["reborn", "gone"].iter().for_each(|key| scene.delete(key));
        ["reborn", "new"].iter().for_each(|key| _ = scene.put(key, 2));
    };
    scene.relist_after(changes).await;
    assert_eq!(sorted(calls.take()), ["moved one", "new ", "reborn "]);
    assert_eq!(rows(&view.snapshot()), ["moved2 one", "new2 ", "reborn2 ", "relabelled2 ", "same1 "]);
}

#[tokio::test(start_paused = true)]
async fn a_view_is_read_by_key_and_through_the_indexes_of_its_store() {
    let scene = Scene::with(&["one/a", "one/b", "two/a"]);
    let store = scene.informer().await.store();
    let view = store.view(|pod| pod.key().to_uppercase()).await;
    store.add_index("namespace", Index::namespace()).unwrap();

    assert_eq!([value(&view, "two/a"), value(&view, "two/b")], [Some("TWO/A".into()), None]);
    assert_eq!(*view.get_in("one", "b").unwrap().unwrap(), "ONE/B");
    let found = view.by_index("namespace", "one").unwrap();
    assert_eq!(
        sorted(found.iter().map(|(pod, key)| format!("{} {key}", tag(pod))).collect()),
        ["a1 ONE/A", "b1 ONE/B"]
    );
    assert_eq!(view.by_index("node", "one").unwrap_err().kind(), ErrorKind::InvalidInput);
    assert!(!format!("{view:?} {:?}", view.snapshot()).contains("ONE"));
}

#[tokio::test(start_paused = true)]
async fn a_panic_costs_one_object_until_its_next_version() {
    let scene = Scene::with(&["a", "b"]);
    let store = scene.informer().await.store();
    store.add_index("namespace", Index::namespace()).unwrap();
    let fragile = |pod: &Object<Pod>| if node_of(pod) == "bad" { panic!("on purpose") } else { node_of(pod) };
    let view = store.view_of(paths(["/spec/nodeName"]), fragile).await;
    scene.put_with("a", 2, on_node("bad"));
    scene.put_with("b", 2, on_node("good"));
    settle().await;

    assert_eq!(scene.reported(ErrorKind::Panic), ["ns/a"]);
    assert_eq!(tags(store.list()), ["a2", "b2"]);
    assert_eq!(rows(&view.snapshot()), ["b2 good"]);
    assert_eq!(view.by_index("namespace", "ns").unwrap().len(), 1);
    assert_eq!(view.get("ns/a").unwrap_err().kind(), ErrorKind::Panic);
    assert_eq!(view.snapshot().errors().map(|error| error.key().unwrap()).collect::<Vec<_>>(), ["ns/a"]);

    scene.put_with("a", 3, on_node("good"));
    settle().await;
    assert_eq!(rows(&view.snapshot()), ["a3 good", "b2 good"]);
    assert_eq!(view.snapshot().errors().count(), 0);
}

#[tokio::test(start_paused = true)]
async fn functions_and_the_drops_of_values_may_read_the_store_and_may_panic() {
    struct Nosy(Store<Pod>, bool);
    impl Drop for Nosy {
        fn drop(&mut self) {
            assert!(self.0.len() <= 2 && !self.1, "on purpose");
        }
    }
    let scene = Scene::with(&["a", "b"]);
    let store = scene.informer().await.store();
    let inner = store.clone();
    let view = store.view(move |pod| Nosy(inner.clone(), !inner.is_empty() && tag(pod) == "a1")).await;
    scene.put("a", 2);
    scene.delete("b");
    scene.relist_after(|| _ = scene.put("a", 3)).await;
    assert_eq!(scene.reported(ErrorKind::Panic).len(), 1);
    assert_eq!(tags(view.snapshot().iter().map(|(pod, _)| pod.clone())), ["a3"]);
}

#[tokio::test(start_paused = true)]
async fn the_last_clone_of_a_view_frees_it_and_lets_the_informer_stop() {
    let scene = Scene::with(&["a", "b"]);
    let store = scene.informer().await.store();
    let token = Arc::new(());
    let (captured, inner) = (token.clone(), store.clone());
    let view = store.view(move |_| (captured.clone(), inner.len())).await;
    let clone = view.clone();
    drop((store, view));
    scene.put("c", 1);
    settle().await;
    assert_eq!((clone.snapshot().iter().count(), Arc::strong_count(&token)), (3, 5));

    drop(clone);
    assert_eq!(Arc::strong_count(&token), 1);
    settle().await;
    assert_eq!(scene.server.open_watches(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_view_is_filled_in_turns_while_the_store_changes_and_is_removed_if_cancelled() {
    const PODS: usize = 1_500;
    let scene = Scene::with(&[]);
    (0..PODS).for_each(|number| _ = scene.put_with(&format!("{number:04}"), 1, on_node("one")));
    let store = scene.informer().await.store();

    let token = Arc::new(());
    let captured = token.clone();
    let mut cancelled = Box::pin(store.view(move |_| captured.clone()));
    assert!(cancelled.as_mut().now_or_never().is_none());
    assert!((3..PODS / 2).contains(&Arc::strong_count(&token)));
    drop(cancelled);
    assert_eq!(Arc::strong_count(&token), 1);

    // One is overtaken by single changes, and the other by a relist too.
    let (mut first, mut second) = (pin!(nodes_of(&store)), pin!(nodes_of(&store)));
    assert!(first.as_mut().now_or_never().is_none() && second.as_mut().now_or_never().is_none());
    for (moved, relabelled, gone) in [("0000", "0001", "0002"), ("1400", "1401", "1402")] {
        scene.put_with(moved, 2, on_node("two"));
        scene.put_with(relabelled, 2, on_node("one"));
        scene.delete(gone);
    }
    scene.put_with("new", 1, on_node("three"));
    settle().await;
    assert_agrees(&first.await.0, &store, node_of);
    scene.relist_after(|| _ = scene.put_with("1499", 2, on_node("four"))).await;
    let (view, calls) = second.await;
    assert_agrees(&view, &store, node_of);
    assert!(calls.take().len() <= PODS + 2, "some were computed twice");
}

#[tokio::test(start_paused = true)]
async fn a_view_is_complete_whenever_during_a_first_list_it_is_added() {
    let server = crate::seeded::server();
    Workload::pods(1, 600).load(&server);
    let informer = Informer::builder(Api::<Pod>::all(server.client())).spawn();
    let (store, mut views) = (informer.store(), Vec::new());
    while !informer.has_synced() {
        // Each new view delays the commit, so they must stop coming.
        if views.len() < 12 {
            views.push(store.view(node_of).await);
        }
        tokio::task::yield_now().await;
    }
    assert!(views.len() > 4 && store.len() == 600);
    views.iter().for_each(|view| assert_agrees(view, &store, node_of));
}

#[tokio::test(start_paused = true)]
async fn a_view_covers_a_warm_start_and_the_relist_after_it() {
    let (scene, folder) = (Scene::with(&["a", "b"]), crate::seeded::folder());
    let builder = || scene.builder().cache_file(CacheFile::new(folder.path().join("cache"), "test"));
    let first = synced(builder()).await;
    first.save().await.unwrap();
    first.shutdown().await;
    scene.put_with("b", 2, on_node("one"));
    scene.server.inject(Fault::refuse_connection().always());

    let informer = builder().spawn();
    let (view, calls) = nodes_of(&informer.store()).await;
    informer.wait_for_sync().await.unwrap();
    assert_eq!(rows(&view.snapshot()), ["a1 ", "b1 "]);
    scene.server.clear_faults();
    pass(60.0).await;
    assert_eq!(rows(&view.snapshot()), ["a1 ", "b2 one"]);
    assert_eq!(sorted(calls.take()), ["a ", "b ", "b one"]);
}

#[tokio::test(start_paused = true)]
async fn views_of_any_paths_follow_a_workload_and_skip_exactly_what_leaves_them_alone() {
    let (server, mut workload) = (crate::seeded::server(), Workload::nodes(1, 12));
    workload.load(&server);
    let informer = synced(Informer::builder(Api::<Node>::all(server.client()))).await;
    let mut views = Vec::new();
    for pointer in [
        "/metadata/resourceVersion",
        "/metadata/labels",
        "/metadata/managedFields/*/time",
        "/status/conditions/*/lastHeartbeatTime",
        "/status/conditions/*/lastTransitionTime",
        "/status/conditions/*/status",
        "/status/images/*/sizeBytes",
    ] {
        let (selected, calls) = (paths([pointer]), Log::<()>::new());
        let read = move |node: &Object<Node>| {
            let fields = node.select(&selected).into_iter().map(|field| field.to_json().into_owned());
            (node.uid().map(String::from), fields.collect::<Vec<_>>())
        };
        let (function, log) = (read.clone(), calls.clone());
        let view = informer.store().view_of(paths([pointer]), move |node| (log.push(()), function(node)).1).await;
        calls.take();
        views.push((pointer, view, read, calls));
    }
    let mut events = informer.subscribe();
    drain(&mut events).await;
    for _ in 0..150 {
        let before = informer.store().snapshot();
        workload.apply_next(&server);
        settle().await;
        let event = events.try_recv().unwrap();
        let key = event.object().unwrap().key();
        let (old, new) = (before.iter().find(|node| node.key() == key), informer.store().get(key));
        for (pointer, view, read, calls) in &views {
            let expected = new.as_ref().map(read);
            assert_eq!(view.get(key).unwrap().as_deref(), expected.as_ref(), "{pointer}");
            assert_eq!(calls.take().len(), usize::from(expected.is_some() && expected != old.map(read)), "{pointer}");
        }
    }
}

#[cfg(feature = "runtime")]
mod runtime {
    use super::*;
    use kube_informer::runtime::{reflector, watcher::Event};

    fn node_name(pod: &Pod) -> String {
        pod.spec.as_ref().and_then(|spec| spec.node_name.clone()).unwrap_or_default()
    }

    #[test]
    fn typed_views_work_behind_both_writers_with_no_tokio_and_when_added_within_a_snapshot() {
        let pod = |name: &str, node: &str| -> Pod {
            serde_json::from_value(json!({"metadata": {"name": name}, "spec": on_node(node)["spec"]})).unwrap()
        };
        for (store, mut writer) in [reflector::store::<Pod>(), reflector::store_plain()] {
            let add = || wait(store.view_of(paths(["/spec/nodeName"]), node_name));
            let mut apply = |events: &[Event<Pod>]| events.iter().for_each(|event| writer.apply_watcher_event(event));
            apply(&[Event::Apply(pod("a", "one")), Event::Apply(pod("b", "one"))]);
            let (early, dropped) = (add(), add());
            apply(&[Event::Init, Event::InitApply(pod("a", "two")), Event::InitApply(pod("b", "one"))]);
            let late = add();
            drop(dropped);
            apply(&[Event::InitApply(pod("c", "one"))]);
            let last = wait(store.view(node_name));
            let views = [early, late, last];
            views.iter().for_each(|view| assert_eq!(rows(&view.snapshot()), ["a one", "b one"]));
            apply(&[Event::InitDone, Event::Apply(pod("c", "three"))]);
            views.iter().for_each(|view| assert_eq!(rows(&view.snapshot()), ["a two", "b one", "c three"]));
        }
    }

    fn wait<T>(future: impl Future<Output = T>) -> T {
        let mut future = pin!(future);
        std::iter::repeat_with(|| future.as_mut().now_or_never()).flatten().next().unwrap()
    }

    #[tokio::test(start_paused = true)]
    async fn an_object_that_does_not_decode_is_reported_once_and_has_no_value() {
        let scene = Scene::with(&["a"]);
        scene.put_with("b", 1, json!({"spec": {"nodeName": 7}}));
        let informer = scene.informer().await;
        let view = reflector::Store::from(&informer).view(node_name).await;
        assert_eq!(rows(&view.snapshot()), ["a1 "]);
        assert_eq!(view.get("ns/b").unwrap_err().kind(), ErrorKind::Decode);
        assert_eq!(scene.reported(ErrorKind::Decode), ["ns/b"]);
    }
}

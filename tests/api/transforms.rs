//! Pruning, transforms, and the types that an informer can have.

use crate::scene::*;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, CustomResource, CustomResourceExt, ResourceExt,
    api::{DynamicObject, PartialObjectMeta},
};
use kube_informer::{
    ErrorKind, Index, Informer, ListenerOptions, Store,
    testing::{BodyEnd, Fault, RequestKind, StreamingLists, WatchAction},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::time::Duration;

fn full() -> Value {
    json!({
        "metadata": {"managedFields": [{"manager": "kubelet"}], "annotations": {"a/b": "1", "c": "2"}},
        "spec": {"nodeName": "edge", "containers": [{"name": "x", "image": "i"}, {"name": "y", "image": "j"}]},
        "status": {"phase": "Running"},
    })
}

fn cached<K>(store: &Store<K>) -> Value {
    serde_json::from_slice(&store.get("ns/a").unwrap().to_json()).unwrap()
}

fn members(object: &Value) -> Vec<String> {
    sorted(object.as_object().unwrap().keys().cloned().collect())
}

#[tokio::test(start_paused = true)]
async fn pruning_drops_the_named_paths_and_nothing_else() {
    let scene = Scene::with(&[]);
    let mut expected = json!(scene.put_with("a", 1, full()));
    assert_eq!(cached(&scene.informer().await.store()), expected);

    let pruned = paths(["/metadata/annotations/a~1b", "/spec/containers/*/image", "/absent"]);
    let store = synced(scene.builder().strip_managed_fields().prune(pruned)).await.store();
    expected["metadata"].as_object_mut().unwrap().remove("managedFields").unwrap();
    expected["metadata"]["annotations"] = json!({"c": "2"});
    expected["spec"]["containers"] = json!([{"name": "x"}, {"name": "y"}]);
    assert_eq!(cached(&store), expected);

    scene.put_with("a", 2, full());
    settle().await;
    assert_eq!((tags(store.list()), &cached(&store)["spec"]), (vec!["a2".into()], &expected["spec"]));
}

#[tokio::test(start_paused = true)]
async fn retaining_keeps_the_named_paths_the_identity_and_the_labels() {
    let scene = Scene::with(&[]);
    scene.put_with("a", 1, full());
    let builder = scene.builder().retain(paths(["/spec/containers/*/name"])).retain(paths(["/metadata/annotations"]));
    let store = synced(builder.prune(paths(["/metadata/annotations/c"]))).await.store();
    let pod = cached(&store);
    assert_eq!(members(&pod), ["apiVersion", "kind", "metadata", "spec"]);
    assert_eq!(members(&pod["metadata"]), ["annotations", "labels", "name", "namespace", "resourceVersion", "uid"]);
    assert_eq!(pod["metadata"]["annotations"], json!({"a/b": "1"}));
    assert_eq!(pod["spec"], json!({"containers": [{"name": "x"}, {"name": "y"}]}));
    assert!(store.get_decoded("ns/a").unwrap().is_some());
}

#[tokio::test(start_paused = true)]
async fn transforms_run_in_order_after_pruning_and_before_indexes_and_listeners() {
    let scene = Scene::with(&[]);
    scene.put_with("a", 1, full());
    let append = |text| move |pod: &mut Pod| pod.labels_mut().get_mut("step").unwrap().push_str(text);
    let builder = scene.builder().transform(append("x")).transform(|pod| assert!(pod.status.is_none()));
    let builder = builder.transform(append("y")).prune(paths(["/status"])).index("step", Index::label("step"));
    let informer = synced(builder).await;
    let mut listener = informer.subscribe();
    assert_eq!(informer.store().index_values("step").unwrap(), ["1xy"]);
    scene.put("a", 2);
    scene.delete("a");
    assert_eq!(drain(&mut listener).await, ["initial a1xy", "synced", "update a1xy a2xy", "delete a2xy"]);
}

#[tokio::test(start_paused = true)]
async fn a_transform_runs_once_for_each_received_object_and_for_nothing_else() {
    for mode in [StreamingLists::Supported, StreamingLists::Refused] {
        let (scene, log) = (Scene::with(&["a", "b", "c"]), Log::new());
        scene.server.set_streaming_lists(mode);
        let seen = log.clone();
        let informer = synced(scene.builder().transform(move |pod| seen.push(pod.name_any()))).await;
        let mut listener = informer.subscribe_with(ListenerOptions::new().resync(Duration::from_secs(1)));
        assert_eq!(log.take(), ["a", "b", "c"]);
        scene.put("a", 2);
        scene.delete("b");
        scene.server.on_watches(WatchAction::Bookmark);
        drain(&mut listener).await;
        pass(2.0).await;
        assert!(drain(&mut listener).await.contains(&"resync c1".into()));
        assert_eq!(log.take(), ["a", "b"]);
        scene.relist_after(|| scene.delete("c")).await;
        assert!(drain(&mut listener).await.contains(&"tombstone c1".into()));
        assert_eq!(log.take(), ["a"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_transform_that_clears_the_metadata_changes_neither_identity_nor_events() {
    let scene = Scene::with(&["a"]);
    let informer = synced(scene.builder().transform(|pod| pod.metadata = Default::default())).await;
    let mut listener = informer.subscribe();
    let written = scene.put_with("a", 2, on_node("edge"));
    assert_eq!(drain(&mut listener).await, ["initial a", "synced", "update a a"]);
    let pod = informer.store().get("ns/a").unwrap();
    assert_eq!(
        (pod.resource_version().map(String::from), pod.uid().map(String::from)),
        (written.resource_version(), written.uid())
    );
    assert_eq!(pod.decode().unwrap().metadata, Default::default());
}

#[tokio::test(start_paused = true)]
async fn a_failed_transform_is_reported_and_leaves_one_object_stale_until_its_next_version() {
    let scene = Scene::with(&["a", "b"]);
    scene.put("refused", 2);
    let informer = synced(scene.builder().transform(|pod| assert_ne!(pod.labels()["step"], "2"))).await;
    let stale = || informer.health().stale.into_keys().collect::<Vec<_>>();
    assert_eq!(scene.reported(ErrorKind::Panic), ["ns/refused"]);
    scene.put("a", 2);
    scene.put_with("b", 3, json!({"spec": "not an object"}));
    settle().await;
    assert_eq!(
        scene.errors.take().iter().map(|error| error.kind()).collect::<Vec<_>>(),
        [ErrorKind::Panic, ErrorKind::Decode]
    );
    assert_eq!(tags(informer.store().list()), ["a1", "b1"]);
    assert_eq!(stale(), ["ns/a", "ns/b", "ns/refused"]);

    scene.put("a", 3);
    ["b", "refused"].into_iter().for_each(|key| scene.delete(key));
    settle().await;
    assert_eq!(tags(informer.store().list()), ["a3"]);
    assert!(informer.health().is_current());
}

#[tokio::test(start_paused = true)]
async fn the_key_function_sees_what_is_pruned_and_its_panic_costs_one_object() {
    let scene = Scene::with(&["unscheduled"]);
    scene.put_with("a", 1, on_node("edge"));
    let builder = scene.builder().key(|pod| pod.get("/spec/nodeName").unwrap().as_str().unwrap().into());
    let store = synced(builder.prune(paths(["/spec"]))).await.store();
    assert_eq!(store.keys(), ["edge"]);
    assert_eq!(scene.reported(ErrorKind::Panic), ["ns/unscheduled"]);
}

#[tokio::test(start_paused = true)]
async fn a_cached_object_whose_key_function_panics_is_stale_and_can_still_be_deleted() {
    let scene = Scene::with(&[]);
    scene.put_with("a", 1, on_node("edge"));
    let informer = synced(scene.builder().key(|pod| pod.get("/spec/nodeName").unwrap().as_str().unwrap().into())).await;
    let mut listener = informer.subscribe();
    scene.put("a", 2);
    assert_eq!(drain(&mut listener).await, ["initial a1", "synced"]);
    assert_eq!(informer.health().stale.into_keys().collect::<Vec<_>>(), ["edge"]);
    scene.relist_after(|| {}).await;
    assert_eq!(informer.store().keys(), ["edge"]);
    scene.delete("a");
    assert_eq!(drain(&mut listener).await, ["tombstone a1"]);
    assert!(informer.health().is_current());
}

#[derive(Clone, Debug, CustomResource, Deserialize, JsonSchema, Serialize)]
#[kube(group = "example.com", version = "v1", kind = "Widget", namespaced)]
struct WidgetSpec {
    size: u8,
}

#[tokio::test(start_paused = true)]
async fn custom_resources_are_mirrored_typed_and_dynamic_and_one_misfit_fails_alone() {
    let (scene, resource) = (Scene::with(&[]), Widget::api_resource());
    let put = |name: &str, size: i32| {
        let widget = json!({"metadata": {"namespace": "ns", "name": name}, "spec": {"size": size, "extra": true}});
        scene.server.apply_json(&resource, widget).unwrap();
    };
    put("a", 1);
    let typed = synced(Informer::builder(Api::<Widget>::all(scene.server.client()))).await.store();
    let dynamic = Informer::builder(Api::<DynamicObject>::all_with(scene.server.client(), &resource));
    let dynamic = synced(dynamic.transform(|widget| widget.data["seen"] = true.into())).await.store();
    put("misfit", -1);
    settle().await;

    assert_eq!(typed.get_decoded("ns/a").unwrap().unwrap().spec.size, 1);
    assert_eq!(cached(&typed)["spec"]["extra"], true);
    let error = typed.get_decoded("ns/misfit").unwrap_err();
    assert_eq!(
        (error.kind(), error.key(), error.pointer()),
        (ErrorKind::Decode, Some("ns/misfit"), Some("/spec/size"))
    );
    let misfit = dynamic.get_decoded("ns/misfit").unwrap().unwrap();
    assert_eq!(misfit.data, json!({"seen": true, "spec": {"size": -1, "extra": true}}));
    assert_eq!(misfit.types.as_ref().unwrap().kind, "Widget");
}

async fn metadata_only(scene: &Scene) -> Store<PartialObjectMeta<Pod>> {
    synced(Informer::builder(Api::all(scene.server.client()))).await.store()
}

#[tokio::test(start_paused = true)]
async fn a_metadata_informer_asks_for_metadata_only() {
    for mode in [StreamingLists::Supported, StreamingLists::Refused] {
        let scene = Scene::with(&["a"]);
        scene.server.set_streaming_lists(mode);
        let store = metadata_only(&scene).await;
        let written = scene.put_with("a", 2, full());
        settle().await;
        assert_eq!(members(&cached(&store)), ["apiVersion", "kind", "metadata"]);
        assert_eq!(store.get_decoded("ns/a").unwrap().unwrap().metadata, written.metadata);
        let requests = scene.server.requests();
        assert!(requests.iter().all(|request| request.header("accept").unwrap().contains("as=PartialObjectMetadata")));
    }
}

#[tokio::test(start_paused = true)]
async fn a_metadata_informer_cuts_down_whole_objects() {
    let scene = Scene::with(&[]);
    scene.server.set_streaming_lists(StreamingLists::Refused);
    let (first, second) = (scene.put_with("a", 1, full()), scene.put_with("a", 2, full()));
    let list = json!({"kind": "PodList", "apiVersion": "v1", "metadata": {"resourceVersion": "2"}, "items": [first]});
    let event = format!("{}\n", json!({"type": "MODIFIED", "object": second}));
    scene.server.inject(Fault::raw(200, [list.to_string()]).on(RequestKind::List));
    scene
        .server
        .inject(Fault::raw(200, [event]).then(BodyEnd::Hang).delayed(Duration::from_secs(1)).on(RequestKind::Watch));
    let store = metadata_only(&scene).await;
    for pod in [first, second] {
        let expected =
            json!({"apiVersion": "meta.k8s.io/v1", "kind": "PartialObjectMetadata", "metadata": pod.metadata});
        assert_eq!(cached(&store), expected);
        pass(2.0).await;
    }
}

#[tokio::test(start_paused = true)]
async fn an_object_that_outgrows_the_limit_keeps_the_key_that_its_contents_gave_it() {
    let scene = Scene::with(&[]);
    scene.put_with("a", 1, on_node("edge"));
    let builder = scene.builder().watch(|watch| watch.max_object_bytes(1000)).key(|pod| {
        ["/spec/nodeName", "/metadata/name"]
            .map(|path| pod.get(path).and_then(|text| text.as_str()).unwrap_or_default())
            .join("|")
    });
    let informer = synced(builder).await;
    let mut listener = informer.subscribe();
    let mut large = on_node("edge");
    large["spec"]["hostname"] = "x".repeat(2000).into();
    scene.put_with("a", 2, large);
    scene.relist_after(|| {}).await;
    assert_eq!(drain(&mut listener).await, ["initial a1", "synced"]);
    assert_eq!(informer.health().stale.into_keys().collect::<Vec<_>>(), ["edge|a"]);
    scene.delete("a");
    assert_eq!(drain(&mut listener).await, ["tombstone a1"]);
    assert!(informer.health().is_current());
}

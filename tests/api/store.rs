//! Keys, indexes, selectors and listing.

use crate::scene::*;
use k8s_openapi::{
    api::core::v1::{Node, Pod},
    apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta},
};
use kube::{Api, Resource};
use kube_informer::{
    ErrorKind, Index, Informer, Interner, ListenerOptions, NAMESPACE_INDEX, Object, Selector, Store, object_key,
    split_key,
    testing::{Fault, RequestKind, WatchAction},
};
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};
use std::{cell::Cell, sync::mpsc, time::Duration};

fn by_node<K>() -> Index<K> {
    Index::paths(paths(["/spec/nodeName"]))
}

fn by_image() -> Index<Pod> {
    Index::paths(paths(["/spec/containers/*/image"]))
}

fn images(images: &[&str]) -> Value {
    json!({"spec": {"containers": images.iter().map(|image| json!({"name": "c", "image": image})).collect::<Vec<_>>()}})
}

fn under<K>(store: &Store<K>, index: &str, value: &str) -> Vec<String> {
    tags(store.by_index(index, value).unwrap())
}

#[test]
fn keys_are_namespace_and_name_or_the_name_alone() {
    assert_eq!([Some("ns"), Some(""), None].map(|namespace| object_key(namespace, "a")), ["ns/a", "a", "a"]);
    assert_eq!(["ns/a", "a"].map(|key| split_key(key).unwrap()), [(Some("ns"), "a"), (None, "a")]);
    assert_eq!(split_key("a/b/c").unwrap_err().kind(), ErrorKind::InvalidInput);
}

#[tokio::test(start_paused = true)]
async fn reads_neither_wait_for_a_sync_nor_ask_the_server() {
    let scene = Scene::with(&["one/a", "two/a"]);
    let informer = scene.builder().spawn();
    let store = informer.store();
    assert!(store.is_empty() && store.get("one/a").is_none() && store.resource_version().is_none());
    informer.wait_for_sync().await.unwrap();
    let requests = scene.server.request_count();
    assert_eq!(sorted(store.keys()), ["one/a", "two/a"]);
    assert_eq!(store.get_in("two", "a").unwrap().key(), "two/a");
    assert_eq!(store.get_decoded("one/a").unwrap().as_deref(), scene.server.get(Some("one"), "a").unwrap().as_ref());
    assert!(store.get("a").is_none() && store.get_decoded("one/b").unwrap().is_none());
    settle().await;
    assert_eq!(scene.server.request_count(), requests);
}

#[tokio::test(start_paused = true)]
async fn an_event_overwrites_whatever_its_version() {
    let scene = Scene::with(&["a"]);
    let first = scene.put("a", 2);
    scene.put("a", 3);
    let store = scene.informer().await.store();
    scene.server.on_watches(WatchAction::Send(format!("{}\n", json!({"type": "MODIFIED", "object": first})).into()));
    settle().await;
    assert_eq!(tags(store.list()), ["a2"]);
}

#[tokio::test(start_paused = true)]
async fn the_version_moves_with_snapshots_changes_and_bookmarks() {
    let scene = Scene::with(&["a", "b"]);
    let store = scene.informer().await.store();
    let is_current = async || {
        settle().await;
        store.resource_version() == Some(scene.server.resource_version().to_string())
    };
    assert!(is_current().await);
    scene.put("a", 2);
    assert!(is_current().await);
    scene.delete("a");
    assert!(is_current().await);
    scene
        .server
        .create(&Node { metadata: ObjectMeta { name: Some("n".into()), ..Default::default() }, ..Default::default() })
        .unwrap();
    assert!(!is_current().await);
    scene.server.on_watches(WatchAction::Bookmark);
    assert!(is_current().await);
    scene.relist_after(|| scene.delete("b")).await;
    assert!(is_current().await);
}

#[tokio::test(start_paused = true)]
async fn an_index_follows_updates_deletes_and_relists_and_forgets_empty_values() {
    let scene = Scene::with(&["none"]);
    scene.put_with("b", 1, images(&["x"]));
    scene.put_with("a", 1, images(&["x", "y", "x"]));
    let store = synced(scene.builder().index("image", by_image())).await.store();
    let values = || sorted(store.index_values("image").unwrap());
    assert_eq!((under(&store, "image", "x"), values()), (vec!["a1".into(), "b1".into()], vec!["x".into(), "y".into()]));

    scene.put_with("a", 2, images(&["z"]));
    scene.put_with("0", 1, images(&["z"]));
    scene.delete("b");
    settle().await;
    assert_eq!(values(), ["z"]);
    assert_eq!(store.index_keys("image", "z").unwrap(), ["ns/0", "ns/a"]);
    assert_eq!(under(&store, "image", "x"), NOTHING);

    scene.relist_after(|| _ = (scene.delete("0"), scene.put_with("none", 2, images(&["w"])))).await;
    assert_eq!(values(), ["w", "z"]);
    assert_eq!(under(&store, "image", "z"), ["a2"]);
}

#[tokio::test(start_paused = true)]
async fn a_lookup_by_object_is_the_union_over_its_values() {
    let scene = Scene::with(&[]);
    for (name, used) in [("a", &["x", "y"][..]), ("b", &["y"]), ("c", &["z"])] {
        scene.put_with(name, 1, images(used));
    }
    let store = synced(scene.builder().index("image", by_image())).await.store();
    let mut outsider = images(&["x", "y", "unused"]);
    outsider["metadata"] = json!({"name": "outsider"});
    let outsider: Object<Pod> = Interner::new().intern(outsider.to_string().as_bytes(), None).unwrap();
    assert_eq!(tags(store.by_index_of("image", &outsider).unwrap()), ["a1", "b1"]);

    let errors = [
        store.by_index("typo", "x").unwrap_err(),
        store.by_index_of("typo", &outsider).unwrap_err(),
        store.index_keys("typo", "x").unwrap_err(),
        store.index_values("typo").unwrap_err(),
    ];
    assert!(errors.iter().all(|error| error.kind() == ErrorKind::InvalidInput && error.to_string().contains("typo")));
}

#[tokio::test(start_paused = true)]
async fn ready_made_indexes_cover_namespace_label_owner_and_any_pointer() {
    let scene = Scene::with(&["two/b"]);
    let owners = json!([{"uid": "u1"}, {"uid": "u2"}]);
    let spec = json!({"nodeName": "edge", "priority": 7, "hostname": null});
    scene.put_with("one/a", 2, json!({"metadata": {"ownerReferences": owners}, "spec": spec}));
    let store = scene.informer().await.store();
    let cases = [
        (Index::namespace(), vec!["one", "two"]),
        (Index::label("step"), vec!["1", "2"]),
        (Index::label("absent"), vec![]),
        (Index::owner(), vec!["u1", "u2"]),
        (by_node(), vec!["edge"]),
        (Index::paths(paths(["/spec/priority", "/spec/hostname"])), vec!["7"]),
        (Index::new(|pod| [pod.name().to_uppercase()]), vec!["A", "B"]),
    ];
    for (number, (index, values)) in cases.into_iter().enumerate() {
        store.add_index(number.to_string(), index).unwrap();
        assert_eq!(sorted(store.index_values(&number.to_string()).unwrap()), values);
    }

    scene
        .server
        .create(&Node { metadata: ObjectMeta { name: Some("n".into()), ..Default::default() }, ..Default::default() })
        .unwrap();
    let nodes = Informer::builder(Api::<Node>::all(scene.server.client())).index(NAMESPACE_INDEX, Index::namespace());
    assert_eq!(synced(nodes).await.store().index_keys(NAMESPACE_INDEX, "").unwrap(), ["n"]);
}

#[tokio::test(start_paused = true)]
async fn an_index_added_while_running_is_filled_at_once_and_a_taken_name_is_refused() {
    let scene = Scene::with(&["a"]);
    let store = scene.informer().await.store();
    store.add_index("step", Index::label("step")).unwrap();
    assert_eq!(store.add_index("step", by_node()).unwrap_err().kind(), ErrorKind::InvalidInput);
    assert_eq!(under(&store, "step", "1"), ["a1"]);
    scene.put("a", 2);
    settle().await;
    assert_eq!(store.index_values("step").unwrap(), ["2"]);
}

#[tokio::test(start_paused = true)]
async fn a_relist_shows_all_at_once_even_in_an_index_added_halfway() {
    let scene = Scene::with(&["a", "b", "c"]);
    let store = synced(scene.builder().watch(|watch| watch.streaming_lists(false).page_size(2))).await.store();
    // A watch that expires at once is followed by an unpaged list.
    pass(2.0).await;
    scene.server.inject(Fault::none().delayed(Duration::from_secs(10)).on(RequestKind::ContinuedList));
    scene.server.on_watches(WatchAction::Expire);
    settle().await;
    ["a", "c"].into_iter().for_each(|key| _ = scene.put(key, 2));
    pass(5.0).await;
    assert_eq!(scene.server.pending_faults(), 0);
    store.add_index("step", Index::label("step")).unwrap();
    assert_eq!(under(&store, "step", "1"), ["a1", "b1", "c1"]);
    pass(10.0).await;
    assert_eq!(under(&store, "step", "1"), ["b1"]);
    assert_eq!(under(&store, "step", "2"), ["a2", "c2"]);
}

#[tokio::test(start_paused = true)]
async fn the_watch_goes_on_while_another_thread_fills_an_index() {
    let scene = Scene::with(&["a", "b", "c"]);
    let store = scene.informer().await.store();
    let ((entered, has_entered), (resume, may_resume)) = (mpsc::channel(), mpsc::channel::<()>());
    let may_resume = std::sync::Mutex::new(may_resume);
    let index = Index::new(move |pod| {
        if tag(pod) == "a1" && entered.send(()).is_ok() {
            _ = may_resume.lock().unwrap().recv();
        }
        pod.label("step").map(String::from)
    });
    let filler = std::thread::spawn({
        let store = store.clone();
        move || store.add_index("step", index)
    });
    has_entered.recv().unwrap();
    scene.put("a", 2);
    scene.delete("b");
    scene.put("d", 2);
    settle().await;
    assert_eq!(tags(store.list()), ["a2", "c1", "d2"]);
    assert!(store.by_index("step", "1").is_err(), "a half-filled index must not answer");
    drop(resume);
    filler.join().unwrap().unwrap();
    assert_eq!(under(&store, "step", "1"), ["c1"]);
    assert_eq!(under(&store, "step", "2"), ["a2", "d2"]);
}

#[tokio::test(start_paused = true)]
async fn a_panicking_index_is_reported_and_costs_one_version_its_place_in_that_index() {
    let scene = Scene::with(&["a", "b"]);
    let fragile = Index::new(|pod| if tag(pod) == "a2" { panic!() } else { ["all".to_owned()] });
    let store = synced(scene.builder().index("fragile", fragile).index("step", Index::label("step"))).await.store();
    scene.put("a", 2);
    settle().await;
    assert_eq!(scene.reported(ErrorKind::Panic), ["ns/a"]);
    assert_eq!(under(&store, "fragile", "all"), ["b1"]);
    assert_eq!(under(&store, "step", "2"), ["a2"]);
    assert_eq!(store.by_index_of("fragile", &store.get("ns/a").unwrap()).unwrap_err().kind(), ErrorKind::Panic);
    scene.put("a", 3);
    settle().await;
    assert_eq!(under(&store, "fragile", "all"), ["a3", "b1"]);
}

#[tokio::test(start_paused = true)]
async fn selectors_have_the_whole_grammar() {
    let scene = Scene::with(&[]);
    scene.put_with("a", 1, json!({"metadata": {"labels": {"example.com/tier": "web", "empty": ""}}}));
    scene.put_with("b", 2, json!({"metadata": {"labels": {"example.com/tier": "db"}}}));
    scene.put("c", 3);
    let store = scene.informer().await.store();
    let names = |selector: &Selector| tags(store.list_matching(selector)).concat();
    let cases = [
        ("", "a1b2c3"),
        ("example.com/tier=web", "a1"),
        (" example.com/tier == web ", "a1"),
        ("example.com/tier!=web", "b2c3"),
        ("example.com/tier in (web, db)", "a1b2"),
        ("example.com/tier notin (web,db)", "c3"),
        ("example.com/tier", "a1b2"),
        ("!example.com/tier", "c3"),
        ("empty=", "a1"),
        ("step>1,step<3", "b2"),
        ("example.com/tier>0", ""),
        ("step in (1,2),!empty", "b2"),
    ];
    for (text, expected) in cases {
        let selector: Selector = text.parse().unwrap();
        assert_eq!(names(&selector), expected, "{text}");
        assert_eq!(selector.to_string().parse::<Selector>().unwrap(), selector);
    }
    assert_eq!(names(&Selector::nothing()), "");
    let expression = json!({"key": "step", "operator": "NotIn", "values": ["1"]});
    let api_form: LabelSelector = serde_json::from_value(json!({"matchExpressions": [expression]})).unwrap();
    assert_eq!(names(&api_form.try_into().unwrap()), "b2c3");
    for text in
        ["a=b,", "=b", "a in b", "a in (b", "a>b", "a b", "a=b c", "-a", "!a=b", "a/b/c", "a in (b,,)", "a\u{a0}"]
    {
        assert_eq!(text.parse::<Selector>().unwrap_err().kind(), ErrorKind::InvalidInput, "{text}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_namespace_lists_the_same_with_and_without_its_index() {
    let scene = Scene::with(&["one/a", "two/b"]);
    scene.put("one/c", 2);
    for builder in [scene.builder(), scene.builder().index(NAMESPACE_INDEX, Index::namespace())] {
        let store = synced(builder).await.store();
        let list = |namespace, selector: &str| tags(store.list_in(namespace, &selector.parse().unwrap())).concat();
        assert_eq!(
            [list("one", ""), list("one", "step=1"), list("", "step=1"), list("no", "")],
            ["a1c2", "a1", "a1b1", ""]
        );
    }
}

thread_local!(static DECODES: Cell<usize> = const { Cell::new(0) });

#[derive(Clone, Debug, Resource)]
#[resource(inherit = Pod)]
struct CountedPod {
    metadata: ObjectMeta,
}

impl<'de> Deserialize<'de> for CountedPod {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        DECODES.set(DECODES.get() + 1);
        Pod::deserialize(deserializer).map(|pod| Self { metadata: pod.metadata })
    }
}

#[tokio::test(start_paused = true)]
async fn nothing_decodes_an_object_but_asking_for_it() {
    let scene = Scene::with(&["a", "b"]);
    let builder = Informer::builder(Api::<CountedPod>::all(scene.server.client()));
    let informer = synced(builder.strip_managed_fields().index("node", by_node())).await;
    let (store, mut listener) =
        (informer.store(), informer.subscribe_with(ListenerOptions::new().only(paths(["/spec"]))));
    scene.put_with("a", 2, on_node("edge"));
    assert_eq!(drain(&mut listener).await.len(), 4);
    store.add_index("owner", Index::owner()).unwrap();
    assert_eq!(under(&store, "node", "edge"), ["a2"]);
    assert_eq!(tags(store.list_in("ns", &"step=1".parse().unwrap())), ["b1"]);
    assert_eq!(tags(store.by_index_of("node", &store.get("ns/a").unwrap()).unwrap()), ["a2"]);
    assert_eq!(DECODES.get(), 0);
    assert_eq!(store.get_decoded("ns/b").unwrap().unwrap().metadata.name.as_deref(), Some("b"));
    assert_eq!(DECODES.get(), 1);
}

#[tokio::test(start_paused = true)]
async fn another_index_under_the_name_of_the_namespace_index_changes_no_answer() {
    let store = synced(Scene::with(&["a", "b"]).builder().index(NAMESPACE_INDEX, Index::label("step"))).await.store();
    assert_eq!(tags(store.list_in("ns", &Selector::everything())), ["a1", "b1"]);
}

#[test]
fn a_selector_that_kubernetes_refuses_is_an_error_or_else_matches_nothing() {
    let expression = |key: &str, operator: &str, values: &[&str]| json!({"matchExpressions": [{"key": key, "operator": operator, "values": values}]});
    let refused = [
        json!({"matchLabels": {"a!": "x"}}),
        json!({"matchLabels": {"app": "shop,n=1"}}),
        json!({"matchLabels": {"app": "x".repeat(64)}}),
        expression("", "Exists", &[]),
        expression("a", "NotIn", &[]),
        expression("a", "In", &[]),
        expression("a", "In", &["x),b in (y"]),
    ];
    for selector in refused.iter().chain(&[expression("a", "Exists", &["x"]), expression("a", "Near", &["x"])]) {
        let api_form: LabelSelector = serde_json::from_value(selector.clone()).unwrap();
        assert_eq!(Selector::try_from(api_form.clone()).unwrap_err().kind(), ErrorKind::InvalidInput, "{selector}");
        if refused.contains(selector) {
            assert_eq!(Selector::from(kube::core::Selector::try_from(api_form).unwrap()), Selector::nothing());
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_error_handler_may_read_what_causes_an_error() {
    let (scene, calls) = (Scene::with(&[]), Log::new());
    scene.put_with("bad", 1, json!({"spec": 7}));
    let store = std::sync::Arc::new(std::sync::OnceLock::<kube_informer::runtime::reflector::Store<_>>::new());
    let (inner, log) = (store.clone(), calls.clone());
    let informer = synced(scene.builder().on_error(move |_| log.push(inner.get().unwrap().state().len()))).await;
    assert!(store.get_or_init(|| (&informer).into()).state().is_empty());
    assert_eq!(calls.take(), [0]);
    informer.shutdown().await;
}

//! Reading your own writes. Until a test awaits, the informer has not seen what the test wrote.

use crate::scene::*;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube_informer::{
    ErrorKind, Index, MutationCache, Selector,
    testing::{Fault, WatchAction},
};
use std::time::Duration;

fn read(cache: &MutationCache<Pod>, key: &str) -> Option<String> {
    cache.get(key).as_ref().map(tag)
}

fn at_version(mut pod: Pod, version: Option<&str>) -> Pod {
    pod.metadata.resource_version = version.map(String::from);
    pod
}

async fn cut_off_the_watch(scene: &Scene) {
    scene.server.inject(Fault::refuse_connection().always());
    scene.server.on_watches(WatchAction::Cut);
    settle().await;
}

#[tokio::test(start_paused = true)]
async fn the_higher_version_wins_and_the_cache_wins_a_tie() {
    let scene = Scene::with(&["a"]);
    let informer = scene.informer().await;
    let cache = MutationCache::new(&informer);
    let (second, mut third) = (scene.put("a", 2), scene.put("a", 3));
    third.labels_mut().insert("step".into(), "3 as written".into());
    cache.mutation(&third).unwrap();
    cache.mutation(&second).unwrap();
    assert_eq!(
        (read(&cache, "ns/a").unwrap(), tags(informer.store().list())),
        ("a3 as written".into(), vec!["a1".into()])
    );
    settle().await;
    assert_eq!(read(&cache, "ns/a").unwrap(), "a3");
    scene.put("a", 4);
    settle().await;
    cache.mutation(&third).unwrap();
    assert_eq!(tags(cache.list()), ["a4"]);
    assert_eq!(informer.stats().versions, 1);
}

#[tokio::test(start_paused = true)]
async fn a_created_object_shows_unless_adds_are_left_out() {
    let scene = Scene::with(&["a"]);
    let informer = scene.informer().await;
    let (plain, with_adds) = (MutationCache::new(&informer).include_adds(false), MutationCache::new(&informer));
    let created = scene.put("b", 1);
    [&plain, &with_adds].into_iter().for_each(|cache| cache.mutation(&created).unwrap());
    assert_eq!((read(&plain, "ns/b"), read(&with_adds, "ns/b")), (None, Some("b1".into())));
    assert_eq!((tags(plain.list()).concat(), tags(with_adds.list()).concat()), ("a1".into(), "a1b1".into()));
    settle().await;
    assert_eq!(tags(with_adds.list()), ["a1", "b1"]);
}

#[tokio::test(start_paused = true)]
async fn a_write_never_brings_back_a_deleted_object() {
    let scene = Scene::with(&["early", "late"]);
    let cache = MutationCache::new(&scene.informer().await);
    let (early, late) = (scene.put("early", 2), scene.put("late", 2));
    cache.mutation(&early).unwrap();
    ["early", "late"].into_iter().for_each(|key| scene.delete(key));
    settle().await;
    cache.mutation(&late).unwrap();
    assert_eq!((cache.list(), cache.get("ns/early"), cache.get("ns/late")), (vec![], None, None));

    let come_and_go = || {
        cache.mutation(&scene.put("unseen", 1)).unwrap();
        scene.delete("unseen");
        assert_eq!(tags(cache.list()), ["unseen1"]);
    };
    scene.relist_after(come_and_go).await;
    assert_eq!(cache.get("ns/unseen"), None);
}

#[tokio::test(start_paused = true)]
async fn the_delete_of_a_predecessor_does_not_hide_a_recreated_object() {
    let scene = Scene::with(&[]);
    let predecessor = scene.put("a", 1);
    let informer = scene.informer().await;
    let cache = MutationCache::new(&informer);
    scene.delete("a");
    scene.server.on_watches(WatchAction::Silence);
    cache.mutation(&scene.put("a", 2)).unwrap();
    assert_eq!(read(&cache, "ns/a").unwrap(), "a2");
    settle().await;
    cache.mutation(&predecessor).unwrap();
    assert!(informer.store().is_empty());
    assert_eq!(read(&cache, "ns/a").unwrap(), "a2");
}

#[tokio::test(start_paused = true)]
async fn lists_and_indexes_follow_a_write_into_and_out_of_their_results() {
    let scene = Scene::with(&["a", "b", "other/c"]);
    let cache =
        MutationCache::new(&synced(scene.builder().index("step", Index::label("step"))).await).include_adds(false);
    ["a", "other/c", "new"].into_iter().for_each(|key| cache.mutation(&scene.put(key, 2)).unwrap());
    assert_eq!(tags(cache.by_index("step", "1").unwrap()), ["b1"]);
    assert_eq!(tags(cache.by_index("step", "2").unwrap()), ["a2", "c2"]);
    assert_eq!(tags(cache.list_in("ns", &Selector::everything())), ["a2", "b1"]);
    assert_eq!(tags(cache.list_in("", &"step=1".parse().unwrap())), ["b1"]);
    assert_eq!(cache.by_index("typo", "1").unwrap_err().kind(), ErrorKind::InvalidInput);
}

#[tokio::test(start_paused = true)]
async fn a_write_is_keyed_pruned_and_transformed_like_the_cache() {
    let scene = Scene::with(&["a"]);
    let builder = scene.builder().key(|pod| pod.get("/metadata/name").unwrap().as_str().unwrap().to_uppercase());
    let builder = builder.prune(paths(["/spec"])).transform(|pod| pod.finalizers_mut().push("seen".into()));
    let informer = synced(builder).await;
    let cache = MutationCache::new(&informer);
    cache.mutation(&scene.put_with("a", 2, on_node("edge"))).unwrap();
    let written = cache.get("A").unwrap();
    settle().await;
    assert_eq!(informer.store().get("A"), Some(written));
}

#[tokio::test(start_paused = true)]
async fn every_write_is_kept_until_the_watch_brings_it() {
    let scene = Scene::with(&[]);
    let informer = scene.informer().await;
    let cache = MutationCache::new(&informer);
    cut_off_the_watch(&scene).await;
    (0..150).for_each(|number| cache.mutation(&scene.put(&number.to_string(), 1)).unwrap());
    pass(3600.0).await;
    assert_eq!((cache.list().len(), informer.store().len()), (150, 0));
    scene.server.clear_faults();
    pass(100.0).await;
    assert_eq!((cache.list().len(), informer.store().len(), informer.stats().versions), (150, 150, 150));
}

#[tokio::test(start_paused = true)]
async fn a_write_outside_the_selectors_hides_the_object_only_until_it_comes_back() {
    let scene = Scene::with(&["a"]);
    let cache = MutationCache::new(&synced(scene.builder().labels("step!=2").fields("spec.nodeName!=far")).await);
    let outside = [scene.put("a", 2), scene.put("b", 2), scene.put_with("c", 1, on_node("far"))];
    outside.iter().for_each(|pod| cache.mutation(pod).unwrap());
    assert_eq!(cache.list(), []);
    scene.put("a", 3);
    settle().await;
    assert_eq!(tags(cache.list()), ["a3"]);
}

#[tokio::test(start_paused = true)]
async fn a_bound_refuses_a_write_and_drops_none() {
    let scene = Scene::with(&[]);
    let cache = MutationCache::new(&scene.informer().await).capacity(2).ttl(Duration::from_secs(10));
    cut_off_the_watch(&scene).await;
    let write = |key, step| cache.mutation(&scene.put(key, step)).map_err(|error| error.kind());
    assert_eq!(
        [write("a", 1), write("b", 1), write("a", 2), write("c", 1)],
        [Ok(()), Ok(()), Ok(()), Err(ErrorKind::LimitExceeded)]
    );
    pass(11.0).await;
    assert_eq!(write("a", 3), Err(ErrorKind::Timeout));
    assert_eq!(tags(cache.list()), ["a2", "b1"]);
}

#[tokio::test(start_paused = true)]
async fn versions_of_any_length_are_ordered_and_others_are_errors() {
    let scene = Scene::with(&["a"]);
    let cache = MutationCache::new(&scene.informer().await).ttl(Duration::MAX);
    let pod = scene.put("a", 2);
    for version in [None, Some(""), Some("0"), Some("007"), Some("-1"), Some("abc")] {
        let error = cache.mutation(&at_version(pod.clone(), version)).unwrap_err();
        assert_eq!((error.kind(), error.key()), (ErrorKind::InvalidInput, Some("ns/a")), "{version:?}");
    }
    let nameless = at_version(Pod::default(), Some("5"));
    assert_eq!(cache.mutation(&nameless).unwrap_err().kind(), ErrorKind::InvalidObject);
    let huge = format!("1{}", "0".repeat(40));
    cache.mutation(&at_version(pod.clone(), Some(&huge))).unwrap();
    cache.mutation(&at_version(pod.clone(), Some(&"9".repeat(40)))).unwrap();
    assert_eq!(cache.get("ns/a").unwrap().resource_version().unwrap(), huge);

    // A cache whose version cannot be ordered wins.
    let event = serde_json::json!({"type": "MODIFIED", "object": at_version(pod, Some("opaque"))});
    scene.server.on_watches(WatchAction::Send(format!("{event}\n").into()));
    settle().await;
    assert_eq!(cache.get("ns/a").unwrap().resource_version().unwrap(), "opaque");
}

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
async fn a_created_object_shows_only_if_adds_are_included() {
    let scene = Scene::with(&["a"]);
    let informer = scene.informer().await;
    let (plain, with_adds) = (MutationCache::new(&informer), MutationCache::new(&informer).include_adds(true));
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
    let cache = MutationCache::new(&scene.informer().await).include_adds(true);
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
    let cache = MutationCache::new(&informer).include_adds(true);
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
    let cache = MutationCache::new(&synced(scene.builder().index("step", Index::label("step"))).await);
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
async fn by_default_it_keeps_the_last_hundred_objects_for_five_minutes() {
    let scene = Scene::with(&[]);
    let informer = scene.informer().await;
    let cache = MutationCache::new(&informer).include_adds(true);
    cut_off_the_watch(&scene).await;
    (0..150).for_each(|number| cache.mutation(&scene.put(&number.to_string(), 1)).unwrap());
    assert_eq!((cache.list().len(), informer.stats().versions), (100, 100));
    assert!(cache.get("ns/49").is_none() && cache.get("ns/50").is_some());
    pass(299.0).await;
    assert_eq!(cache.list().len(), 100);
    pass(2.0).await;
    assert_eq!((cache.list().len(), informer.stats().versions), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn writing_an_object_again_renews_its_place_and_its_time() {
    let scene = Scene::with(&[]);
    let cache = MutationCache::new(&scene.informer().await).include_adds(true).capacity(2).ttl(Duration::from_secs(10));
    cut_off_the_watch(&scene).await;
    for (key, step) in [("a", 1), ("b", 1), ("a", 2), ("c", 1)] {
        pass(3.0).await;
        cache.mutation(&scene.put(key, step)).unwrap();
    }
    pass(6.0).await;
    assert_eq!(tags(cache.list()), ["a2", "c1"]);
    pass(2.0).await;
    assert_eq!(tags(cache.list()), ["c1"]);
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

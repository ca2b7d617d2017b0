//! Relists that fetch only what has changed.

use super::*;
use kube_informer::{Paths, Shard, testing::StreamingLists};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

fn some_changes(server: &ApiServer) {
    put(server, "n1", "second");
    delete(server, "n2");
    delete(server, "n3");
    put_as(server, "n3", "another", "first");
    put(server, "odd,name=x", "first");
}

#[tokio::test(start_paused = true)]
async fn only_changed_objects_are_fetched_and_listeners_get_exactly_the_differences() {
    for mode in [StreamingLists::Supported, StreamingLists::Ignored] {
        let site = Site::new();
        site.server.set_streaming_lists(mode);
        let informer = site.start(site.builder()).await;
        let mut listener = informer.subscribe();
        changes(&mut listener);
        site.outage(some_changes).await;
        site.assert_mirrored_by(&informer);
        assert_eq!((site.requests(), snapshots(&informer)), ("metadata fetch*5 watch".into(), [1, 1]));
        assert_eq!(changes(&mut listener), ["added n3", "added odd,name=x", "deleted n2", "deleted n3", "updated n1"]);
    }
}

#[tokio::test(start_paused = true)]
async fn fetches_go_four_at_a_time_at_the_version_of_the_list_and_become_visible_together() {
    let site = Site::new();
    let informer = site.start(site.builder()).await;
    let before = informer.store().resource_version();
    site.server.inject(Fault::none().on(RequestKind::List));
    site.server.inject(Fault::none().on(RequestKind::List).delayed(MINUTE * 2 / 3).always());
    site.outage(|server| (0..7).for_each(|number| put(server, &format!("n1{number}"), "second"))).await;
    let listed_version = site.server.resource_version().to_string();
    put(&site.server, "n16", "third");
    let fetches = &site.server.requests()[1..];
    assert!(fetches.iter().all(|fetch| fetch.param("resourceVersion") == Some(&listed_version)));
    assert_eq!(site.requests(), "metadata fetch*8");
    assert!(
        informer.store().resource_version() == before
            && informer.store().get("ns/n10").unwrap().label("value") == Some("first")
    );
    sleep(2 * MINUTE).await;
    site.assert_mirrored_by(&informer);
    assert_eq!(snapshots(&informer), [1, 1]);
}

#[tokio::test(start_paused = true)]
async fn selectors_shards_pruning_and_keys_give_what_a_whole_list_does() {
    type Edit = fn(InformerBuilder<ConfigMap>) -> InformerBuilder<ConfigMap>;
    let edits: [Edit; 5] = [
        |builder| builder.labels("value=first").fields("metadata.name!=n5"),
        |builder| builder.watch(|watch| watch.shard(Shard::by_uid(1, 2).unwrap())),
        |builder| builder.prune(Paths::new(["/data/padding"]).unwrap()),
        |builder| builder.key(|object| object.get("/metadata/uid").unwrap().as_str().unwrap().into_owned()),
        |builder| builder.transform(|map| map.metadata = Default::default()),
    ];
    for edit in edits {
        let site = Site::new();
        let informer = site.start(edit(site.builder())).await;
        site.outage(some_changes).await;
        let fresh = site.start(edit(site.builder())).await;
        let contents = |informer: &Informer<ConfigMap>| -> std::collections::BTreeMap<_, _> {
            informer.store().list().iter().map(|object| (object.key().to_owned(), object.to_json())).collect()
        };
        assert!(fresh.store().len() > 20, "{:?}", site.take_errors());
        assert!(contents(&informer) == contents(&fresh));
        assert_eq!(snapshots(&informer), [1, 1]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_whole_list_is_taken_where_that_is_cheaper() {
    let site = Site::new();
    let informer = site.start(site.builder()).await;
    site.outage(|server| (0..30).for_each(|number| put(server, &format!("n{number}"), "second"))).await;
    site.assert_mirrored_by(&informer);
    assert_eq!(site.requests(), "metadata list watch");

    site.outage(some_changes).await;
    assert_eq!(snapshots(&informer), [2, 1], "the next time it is tried again");

    let few = site.start(site.builder().fields("metadata.name=n50")).await;
    site.outage(|_| ()).await;
    assert_eq!(snapshots(&few), [2, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_server_that_does_not_play_along_is_asked_for_a_whole_list() {
    let whole_objects = r#"{"kind":"ConfigMapList","apiVersion":"v1","items":[{"metadata":{"name":"n1"}}]}"#;
    let no_object = r#"{"kind":"ConfigMapList","apiVersion":"v1","metadata":{"resourceVersion":"9"},"items":[]}"#;
    let cases = [
        (vec![Fault::status(406, "NotAcceptable")], "metadata list watch"),
        (vec![Fault::raw(200, [whole_objects])], "metadata list watch"),
        (vec![Fault::status(500, "InternalError").times(3)], "metadata*3 list watch"),
        (vec![Fault::none(), Fault::status(400, "BadRequest")], "metadata fetch list watch"),
        (vec![Fault::none(), Fault::expired()], "metadata fetch list watch"),
        (vec![Fault::none(), Fault::raw(200, [no_object])], "metadata fetch list watch"),
    ];
    for (faults, requests) in cases {
        let site = Site::new();
        let informer = site.start(site.builder()).await;
        faults.into_iter().for_each(|fault| site.server.inject(fault));
        site.outage(|server| (1..3).for_each(|number| put(server, &format!("n{number}"), "second"))).await;
        site.assert_mirrored_by(&informer);
        assert_eq!(site.requests(), requests);
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_with_no_exact_versions_never_moves_an_object_ahead_of_the_snapshot() {
    let site = Site::new();
    site.server.set_streaming_lists(StreamingLists::Ignored);
    let informer = site.start(site.builder()).await;
    site.server.inject(Fault::none());
    site.server.inject(Fault::none().delayed(MINUTE + Duration::from_secs(10)).times(3));
    site.outage(|server| put(server, "n1", "second")).await;
    put(&site.server, "n1", "third");
    sleep(MINUTE).await;
    site.assert_mirrored_by(&informer);
    assert_eq!(site.requests(), "metadata fetch*3 list watch");
}

#[tokio::test(start_paused = true)]
async fn a_fetch_that_fails_in_passing_costs_only_itself() {
    for fault in
        [Fault::after_bytes(500, BodyEnd::Cut), Fault::hang(), Fault::status(429, ""), Fault::refuse_connection()]
    {
        let site = Site::new();
        let informer = site.start(site.builder()).await;
        site.server.inject(Fault::none().times(5));
        site.server.inject(fault);
        site.outage(some_changes).await;
        sleep(MINUTE).await;
        site.assert_mirrored_by(&informer);
        assert_eq!(snapshots(&informer), [1, 1]);
        assert_eq!(site.server.requests().iter().filter(|request| word_for(request) == "metadata").count(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn bytes_that_change_under_one_version_are_noticed_in_the_samples() {
    let (site, is_upgraded) = (Site::new(), Arc::new(AtomicBool::new(false)));
    let flag = is_upgraded.clone();
    let informer = site.start(site.builder().transform(move |map| map.immutable = Some(flag.load(SeqCst)))).await;
    site.outage(|_| is_upgraded.store(true, SeqCst)).await;
    assert_eq!(site.requests(), "metadata fetch list watch");
    assert!(informer.store().list().iter().all(|map| map.decode().unwrap().immutable == Some(true)));
}

#[tokio::test(start_paused = true)]
async fn a_refused_object_stays_stale_through_a_difference() {
    let site = Site::new();
    let informer = site.start(site.builder().watch(|watch| watch.max_object_bytes(2 * OBJECT_BYTES))).await;
    put(&site.server, "n1", &"y".repeat(2 * OBJECT_BYTES));
    sleep(MINUTE).await;
    site.outage(|_| ()).await;
    assert_eq!(informer.health().stale.keys().collect::<Vec<_>>(), ["ns/n1"]);
    assert_eq!((informer.store().len(), snapshots(&informer)), (OBJECTS, [1, 1]));
}

#[tokio::test(start_paused = true)]
async fn a_periodic_relist_is_whole_and_differences_do_not_put_it_off() {
    let site = Site::new();
    let informer = site.start(site.builder().watch(|watch| watch.relist_every(4 * MINUTE + MINUTE / 2))).await;
    for _ in 0..4 {
        site.outage(|_| ()).await;
    }
    assert_eq!(snapshots(&informer), [2, 4]);
}

#[tokio::test(start_paused = true)]
async fn a_key_that_was_refused_at_its_cached_version_is_fetched_again() {
    let site = Site::new();
    let builder = |version: &'static str| {
        let refuse = move |map: &mut ConfigMap| assert!(version == "1" || map.metadata.name.as_deref() != Some("n50"));
        site.builder().transform(refuse).cache_file(site.file().code_version(version))
    };
    for (version, stale) in [("1", 0), ("2", 1), ("2", 1)] {
        let informer = site.start(builder(version)).await;
        site.outage(|_| ()).await;
        assert_eq!(informer.health().stale.len(), stale);
        informer.shutdown().await;
    }
}

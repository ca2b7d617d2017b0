//! Layers of settings, and several namespaces behind one view.

use super::*;
use futures::{FutureExt, StreamExt};
use kube_informer::{ALL_NAMESPACES, Event, EventHandler, Paths, Selector, testing::RequestKind};

fn sent(server: &ApiServer, parameter: &str) -> Vec<String> {
    let describe = |request: &kube_informer::testing::LoggedRequest| {
        format!("{} {}", request.path.trim_start_matches("/api/v1/"), request.param(parameter).unwrap_or("-"))
    };
    let mut sent: Vec<_> =
        server.requests().iter().filter(|request| request.param("watch").is_some()).map(describe).collect();
    sent.sort();
    sent
}

#[tokio::test(start_paused = true)]
async fn each_setting_comes_from_the_most_specific_layer_that_sets_it() {
    let server = crate::seeded::server();
    let kind = Collection::<ConfigMap>::new()
        .configure_in("a", |maps| maps.labels("from=kind-a"))
        .configure_in("c", |maps| maps.labels(""))
        .configure(|maps| maps.labels("from=kind"));
    let factory = InformerFactory::builder(server.client())
        .namespaces(["a", "b", "c"])
        .kind(kind)
        .configure_in("b", |all| all.labels("from=b").watch(|watch| watch.watch_timeout(7 * SECOND)))
        .configure(|all| all.labels("from=factory").watch(|watch| watch.watch_timeout(9 * SECOND)))
        .build();
    _ = factory.informer_set(&Collection::<ConfigMap>::new()).unwrap();
    _ = factory.informer_set(&Collection::<Pod>::new()).unwrap();
    _ = factory.informer::<Node>().unwrap();
    let request = Collection::<ConfigMap>::new().namespaces(["a"]).configure(|maps| maps.labels("from=request"));
    _ = factory.informer_for(&request).unwrap();
    start(&factory).await;
    sleep(SECOND).await;
    let labels = [
        "namespaces/a/configmaps from=kind-a",
        "namespaces/a/configmaps from=request",
        "namespaces/a/pods from=factory",
        "namespaces/b/configmaps from=kind",
        "namespaces/b/pods from=b",
        "namespaces/c/configmaps -",
        "namespaces/c/pods from=factory",
        "nodes from=factory",
    ];
    assert_eq!(sent(&server, "labelSelector"), labels);
    for request in sent(&server, "timeoutSeconds") {
        assert!(request.ends_with(if request.contains("/b/") { " 7" } else { " 9" }), "{request}");
    }
}

#[tokio::test(start_paused = true)]
async fn pruning_and_transforms_add_up_unless_a_layer_wants_a_path_back() {
    let (server, paths) = (crate::seeded::server(), |pointer| Paths::new([pointer]).unwrap());
    let kind = Collection::<ConfigMap>::new()
        .configure_in("b", move |maps| maps.prune(paths("/data/b")))
        .configure_in("c", move |maps| maps.unprune(paths("/data/a")))
        .configure_in("d", |maps| maps.transform(|map| map.data.as_mut().unwrap().extend([("c".into(), "3".into())])))
        .configure_in("e", move |maps| maps.retain(paths("/immutable")));
    let namespaces = ["a", "b", "c", "d", "e"];
    let factory = InformerFactory::builder(server.client())
        .configure(move |all| all.retain(paths("/data")).prune(paths("/data/a")).resync(SECOND))
        .kind(kind.namespaces(namespaces))
        .kind(Collection::<ConfigMap>::new().configure(|maps| maps.resync(60 * SECOND)))
        .build();
    let set = factory.informer_set(&Collection::<ConfigMap>::new()).unwrap();
    namespaces.iter().for_each(|namespace| _ = put_map(&server, &format!("{namespace}/x"), "web"));
    start(&factory).await;
    let data = |namespace| set.get_in(namespace, "x").unwrap().unwrap().decode().unwrap().data.unwrap_or_default();
    assert_eq!(namespaces.map(|name| data(name).into_keys().collect::<String>()), ["b", "", "ab", "bc", ""]);
    assert_eq!(set.list_matching(&"tier=web".parse().unwrap()).unwrap().len(), 5);

    let began = Instant::now();
    set.subscribe().any(async |event| matches!(event, Event::Resync { .. })).await;
    assert_eq!(began.elapsed(), 60 * SECOND);
}

#[tokio::test(start_paused = true)]
async fn a_kind_can_widen_the_namespaces_and_bad_ones_are_refused() {
    let server = crate::seeded::server();
    let factory = InformerFactory::builder(server.client())
        .namespaces(["a", "b"])
        .kind(Collection::<Pod>::new().namespaces([ALL_NAMESPACES]))
        .kind(dynamic(&custom(1)).namespaces(["c"]))
        .build();
    _ = factory.informer::<Pod>().unwrap();
    _ = factory.informer_for(&dynamic(&custom(1))).unwrap();
    _ = factory.informer_for(&Collection::<DynamicObject>::dynamic(&custom(2), &Scope::Cluster)).unwrap();
    for (error, cause) in [
        (factory.informer::<ConfigMap>().unwrap_err(), "ask for an informer set"),
        (factory.informer_for(&dynamic(&custom(3))).unwrap_err(), "ask for an informer set"),
        (factory.informer_set(&Collection::<Node>::new().namespaces(["a"])).unwrap_err(), "cluster-scoped"),
        (factory.informer_set(&Collection::<Pod>::new().namespaces(["a,b"])).unwrap_err(), "\"a,b\" is not"),
    ] {
        assert!(error.kind() == ErrorKind::InvalidInput && error.to_string().contains(cause), "{error:?}");
    }
    start(&factory).await;
    let paths: Vec<_> = factory.health().into_iter().map(|(path, _)| path).collect();
    assert_eq!(paths, ["/api/v1/pods", "/apis/example.com/v1/namespaces/c/kind1s", "/apis/example.com/v1/kind2s"]);
}

#[tokio::test(start_paused = true)]
async fn a_set_concatenates_its_namespaces_and_refuses_to_read_others() {
    let server = crate::seeded::server();
    for (key, tier) in [("a/1", "web"), ("a/2", "db"), ("b/1", "web"), ("c/1", "web")] {
        put_map(&server, key, tier);
    }
    let factory = InformerFactory::new(server.client());
    let indexed = Collection::<ConfigMap>::new().configure(|maps| maps.index("tier", Index::label("tier")));
    let set = factory.informer_set(&indexed.namespaces(["a", "b"])).unwrap();
    start(&factory).await;
    let web: Selector = "tier=web".parse().unwrap();
    assert_eq!(keys(set.list().unwrap()), ["a/1", "a/2", "b/1"]);
    assert_eq!(keys(set.list_in(ALL_NAMESPACES, &web).unwrap()), ["a/1", "b/1"]);
    assert_eq!(keys(set.list_in("a", &web).unwrap()), ["a/1"]);
    assert_eq!(keys(set.by_index("tier", "web").unwrap()), ["a/1", "b/1"]);
    assert!(set.get("b/1").unwrap().is_some() && set.get("b/2").unwrap().is_none());
    for error in [set.get("c/1").unwrap_err(), set.get_in("c", "1").unwrap_err(), set.list_in("c", &web).unwrap_err()] {
        assert!(error.kind() == ErrorKind::InvalidInput && error.to_string().contains("no member"), "{error:?}");
    }
    assert_eq!(set.by_index("missing", "web").unwrap_err().kind(), ErrorKind::InvalidInput);
}

#[tokio::test(start_paused = true)]
async fn all_other_namespaces_leave_out_the_named_ones() {
    let server = crate::seeded::server();
    for (key, tier) in [("a/1", "db"), ("b/1", "web"), ("c/1", "web"), ("c/2", "db"), ("d/skip", "web")] {
        put_map(&server, key, tier);
    }
    let factory = InformerFactory::new(server.client());
    let collection = Collection::<ConfigMap>::new()
        .namespaces(["a", "b", ALL_NAMESPACES])
        .configure_in(ALL_NAMESPACES, |others| others.labels("tier=web").fields("metadata.name!=skip"));
    let set = factory.informer_set(&collection).unwrap();
    start(&factory).await;
    assert_eq!(
        sent(&server, "fieldSelector")[0],
        "configmaps metadata.name!=skip,metadata.namespace!=a,metadata.namespace!=b"
    );
    assert_eq!(keys(set.list().unwrap()), ["a/1", "b/1", "c/1"]);
    assert!(set.get("c/1").unwrap().is_some() && set.get("z/1").unwrap().is_none());
}

#[tokio::test(start_paused = true)]
async fn a_set_with_its_listener_and_handler_has_synced_when_its_slowest_namespace_has() {
    let (server, calls) = (crate::seeded::server(), Log::default());
    put_map(&server, "a/1", "web");
    put_map(&server, "b/1", "web");
    server.inject(Fault::none().delayed(10 * SECOND).on(RequestKind::List));
    let factory = InformerFactory::new(server.client());
    let set = factory.informer_set(&Collection::<ConfigMap>::new().namespaces(["a", "b"])).unwrap();
    let describe = |event: Event<ConfigMap>| event.object().map_or(format!("{event:?}"), |map| map.key().to_owned());
    let (events, log) = (set.subscribe(), calls.clone());
    let handler = set.add_event_handler(EventHandler::new().on_event(move |event| log.push(describe(event)))).unwrap();
    factory.start();
    sleep(SECOND).await;
    assert_eq!(keys(set.informer_of("b").unwrap().store().list()), ["b/1"]);
    assert_eq!(
        [set.list().unwrap_err(), set.get("a/1").unwrap_err()].map(|error| error.kind()),
        [ErrorKind::NotCurrent; 2]
    );
    assert!(!set.has_synced() && !handler.has_synced() && set.wait_for_sync().now_or_never().is_none());

    set.wait_for_sync().await.unwrap();
    handler.wait_for_sync().await.unwrap();
    put_map(&server, "b/2", "web");
    sleep(SECOND).await;
    assert!(set.has_synced());
    factory.shutdown().await;
    assert_eq!(calls.take(), ["b/1", "a/1", "Synced", "b/2"]);
    let mut events: Vec<_> = events.map(describe).collect().await;
    assert!(events.iter().position(|event| event == "Synced") >= Some(2), "{events:?}");
    events.sort();
    assert_eq!(events, ["Synced", "a/1", "b/1", "b/2"]);
}

#[tokio::test]
async fn a_kind_gets_a_cache_file_for_each_namespace_and_the_shutdown_saves_them() {
    let (server, folder) = (crate::seeded::server(), crate::seeded::folder());
    put_map(&server, "a/1", "web");
    put_map(&server, "b/1", "web");
    for _ in ["online", "offline"] {
        let folder = folder.path().to_owned();
        let kind = Collection::<ConfigMap>::new().configure(move |maps| {
            let file = folder.join(maps.path().replace('/', "_"));
            maps.cache_file(kube_informer::CacheFile::new(file, "test"))
        });
        let factory = InformerFactory::builder(server.client()).namespaces(["a", "b"]).kind(kind).build();
        let set = factory.informer_set(&Collection::<ConfigMap>::new()).unwrap();
        start(&factory).await;
        assert_eq!(keys(set.list().unwrap()), ["a/1", "b/1"]);
        factory.shutdown().await;
        server.inject(Fault::refuse_connection().always());
    }
}

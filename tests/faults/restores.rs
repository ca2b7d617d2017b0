//! The check for a restored server: what it costs, and when it speaks.

use crate::{
    link::Link,
    rig::*,
    subject::{Mirror, Subject},
};
use k8s_openapi::api::core::v1::{ConfigMap, Event, Node};
use kube::{
    Api, Resource,
    core::{ApiResource, DynamicObject},
};
use kube_informer::{
    ErrorKind, Informer, InformerBuilder, MutationCache, WatchOptions,
    testing::{ApiServer, Fault, LoggedRequest, RequestKind::*, WatchAction},
};
use std::time::Duration;

on_each_subject!(
    a_server_that_has_passed_the_last_version_is_known_by_the_event_that_it_lacks,
    a_restore_between_a_proper_end_and_the_next_watch_is_noticed,
);

async fn a_server_that_has_passed_the_last_version_is_known_by_the_event_that_it_lacks(subject: Subject) {
    // The lost version goes to another object, to another change of the same one, or to another resource.
    let reuses: [fn(&ApiServer); 3] = [
        |server| put(server, "x", "first"),
        |server| put(server, "lost", "other"),
        |server| _ = kube_informer::testing::Workload::nodes(1, 1).load(server),
    ];
    for reuse in reuses {
        let rig = Rig::watching(subject).await;
        let backup = rig.server.checkpoint();
        put(&rig.server, "lost", "first");
        rig.converges_within(0.1).await;
        rig.server.restore(&backup);
        reuse(&rig.server);
        put(&rig.server, "y", "first");
        rig.converges_within(5.0).await;
        assert!(rig.mirror.error_texts().iter().any(|error| error.contains("Restored")));
    }
}

async fn a_restore_between_a_proper_end_and_the_next_watch_is_noticed(subject: Subject) {
    for refusals in [0, 5] {
        let server = server();
        let rig = Rig { mirror: Mirror::start(subject, server.client_with_retries(), LISTS), server }.settled().await;
        let backup = rig.server.checkpoint();
        ["a", "d"].iter().for_each(|name| put(&rig.server, name, "lost"));
        pass(100.0).await;
        rig.check_into([Fault::none().delayed(Duration::from_secs(1)), Fault::status(503, "").times(refusals)]);
        pass(0.1).await;
        rig.server.restore(&backup);
        rig.converges_within(100.0).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_that_is_behind_is_noticed_although_every_watch_ends_on_time() {
    let period = Duration::from_secs(100);
    let rig = Rig::informer_with(server(), WatchOptions::new().watch_timeout(period)).settled().await;
    // The open watch is of a server that has gone further than the one that answers from now on.
    rig.send(event("ADDED", &object("lost", "lost", ""))).await;
    assert_eq!(rig.names(), ["a", "b", "c", "lost"]);
    rig.converges_within(250.0).await;
    assert_eq!(rig.error_kinds(), [ErrorKind::Restored]);
}

#[tokio::test(start_paused = true)]
async fn a_cache_that_is_ahead_of_the_server_is_not_current() {
    let rig = Rig::watching(Subject::Informer).await;
    rig.server.inject(Fault::hang().on(StreamingList));
    rig.check_into([Fault::raw(200, [r#"{"metadata":{"resourceVersion":"1"},"items":[]}"#]).on(List).times(2)]);
    pass(1.0).await;
    assert_eq!((&*rig.requests(), rig.informer().health().state), ("check recheck stream", kube_informer::State::Slow));
}

#[tokio::test(start_paused = true)]
async fn a_server_that_ignores_the_checks_selector_is_not_asked_again() {
    let rig = Rig::watching(Subject::Informer).await;
    let list = format!(r#"{{"metadata":{{"resourceVersion":"2"}},"items":[{}]}}"#, object("a", "a", ""));
    rig.server.inject(Fault::raw(200, [list]).on(List).always());
    for _ in 0..2 {
        rig.server.on_watches(WatchAction::Cut);
        pass(5.0).await;
    }
    assert_eq!(rig.requests(), "check brief@4 watch@4 brief@4 watch@4");
    assert!(rig.informer().health().is_current());
}

/// The request that follows a cut.
async fn check_of<K>(server: &ApiServer, builder: InformerBuilder<K>) -> LoggedRequest {
    let _informer = builder.on_error(drop).spawn();
    pass(2.0).await;
    server.take_requests();
    server.on_watches(WatchAction::Cut);
    pass(0.1).await;
    let [check, watch] = <[_; 2]>::try_from(server.take_requests()).unwrap();
    assert_eq!(watch.kind, Watch);
    check
}

#[tokio::test(start_paused = true)]
async fn the_check_asks_a_cache_for_one_absent_name_within_the_selectors() {
    let server = server();
    let all = Informer::builder(Api::<ConfigMap>::all(server.client()));
    let check = check_of(&server, all.labels("!x").fields("data.value=first")).await;
    assert_eq!((&*check.path, check.param("resourceVersion")), ("/api/v1/namespaces/ns/configmaps", Some("0")));
    assert_eq!(check.param("labelSelector"), Some("!x"));
    assert_eq!(check.param("fieldSelector"), Some("data.value=first,metadata.name=kube-informer-version-check"));
    assert!(check.header("accept").unwrap().contains("as=PartialObjectMetadataList"));

    let named = Informer::builder(Api::<ConfigMap>::namespaced(server.client(), "ns")).fields("metadata.name=a");
    let check = check_of(&server, named).await;
    assert_eq!(check.path, "/api/v1/namespaces/ns/configmaps");
    assert_eq!(check.param("fieldSelector"), Some("metadata.name=a,metadata.name!=a"));

    let odd = Informer::builder(Api::<ConfigMap>::namespaced(server.client(), "ns")).fields(r"metadata.name=a\,b");
    assert_eq!(check_of(&server, odd).await.param("fieldSelector"), Some(r"metadata.name=a\,b,metadata.name!=a\,b"));

    let dynamic = Informer::builder(Api::<DynamicObject>::all_with(server.client(), &maps()));
    assert_eq!(check_of(&server, dynamic).await.path, "/api/v1/namespaces/ns/configmaps");
    assert_eq!(check_of(&server, Informer::builder(Api::<Node>::all(server.client()))).await.path, "/api/v1/nodes");
}

#[tokio::test(start_paused = true)]
async fn a_dynamic_resource_with_no_objects_is_checked_in_a_namespace_unless_it_has_none() {
    let server = server();
    let empty = |resource| Informer::builder(Api::<DynamicObject>::all_with(server.client(), &resource)).labels("x");
    assert_eq!(check_of(&server, empty(maps())).await.path, "/api/v1/namespaces/default/configmaps");

    let nodes = empty(ApiResource::erase::<Node>(&())).spawn();
    pass(2.0).await;
    server.take_requests();
    server.inject(Fault::status(404, "NotFound"));
    server.on_watches(WatchAction::Cut);
    pass(0.5).await;
    let paths: Vec<_> = server.take_requests().into_iter().map(|request| request.path).collect();
    assert_eq!(paths, ["/api/v1/namespaces/default/nodes", "/api/v1/nodes", "/api/v1/nodes"]);
    pass(1.0).await;
    assert!(nodes.health().is_current() && nodes.stats().whole_snapshots == 1);
}

#[tokio::test(start_paused = true)]
async fn a_cache_that_lags_is_no_restore() {
    let rig = Rig::watching(Subject::Informer).await;
    rig.server.inject(Fault::lagging(2).on(List).always());
    rig.server.on_watches(WatchAction::Cut);
    pass(1.0).await;
    assert_eq!((&*rig.requests(), rig.error_kinds()), ("check recheck watch@4", vec![ErrorKind::Transport]));
}

#[tokio::test(start_paused = true)]
async fn a_server_whose_answers_mislead_is_not_called_restored_and_soon_not_asked() {
    let rig = Rig::watching(Subject::Informer).await;
    rig.server.inject(Fault::raw(200, [r#"{"metadata":{"resourceVersion":"1"},"items":[]}"#]).on(List).always());
    for _ in 0..3 {
        rig.server.on_watches(WatchAction::Cut);
        pass(2.0).await;
    }
    assert_eq!(rig.requests(), "check recheck stream check recheck stream brief@4");
    assert_eq!(rig.error_kinds(), [ErrorKind::Transport; 3]);
}

#[tokio::test(start_paused = true)]
async fn a_server_that_does_not_understand_the_check_is_resumed_without_it() {
    let rig = Rig::watching(Subject::Informer).await;
    rig.server.inject(Fault::status(400, "BadRequest").on(List).always());
    for _ in 0..2 {
        rig.server.on_watches(WatchAction::Cut);
        pass(2.0).await;
    }
    assert_eq!((&*rig.requests(), rig.mirror.error_codes()), ("check brief@4 brief@4", vec![]));
}

#[tokio::test(start_paused = true)]
async fn a_relist_of_an_uncached_resource_is_paged() {
    async fn relist<K: Resource<DynamicType = ()> + 'static>(message: &str) -> String {
        let server = crate::seeded::server();
        server.install_resource(&ApiResource::erase::<K>(&()));
        let builder = Informer::builder(Api::<K>::all(server.client())).on_error(drop);
        let _informer = builder.watch(|watch| watch.streaming_lists(false)).spawn();
        pass(2.0).await;
        server.take_requests();
        server.inject(Fault::expired().message(message).on(Watch));
        server.on_watches(WatchAction::Close);
        pass(2.0).await;
        summary(&server.requests()[2])
    }
    let (from_cache, from_etcd) =
        ("too old resource version: 1 (2)", "The resourceVersion for the provided watch is too old.");
    assert_eq!(relist::<ConfigMap>(from_cache).await, "list@1");
    assert_eq!(relist::<ConfigMap>(from_etcd).await, "list/500");
    assert_eq!(relist::<Event>(from_cache).await, "list/500");
}

#[tokio::test(start_paused = true)]
async fn own_writes_are_of_the_history_that_the_server_has_now() {
    let rig = Rig::watching(Subject::Informer).await;
    let overlay = MutationCache::new(rig.informer());
    let write = |name: &str| {
        put(&rig.server, name, "mine");
        let written = rig.server.get::<ConfigMap>(Some("ns"), name).unwrap().unwrap();
        overlay.mutation(&written).unwrap();
        written.metadata.resource_version.unwrap()
    };
    let backup = rig.server.checkpoint();
    (0..20).for_each(|round| put(&rig.server, "a", &format!("{round}")));
    write("lost");
    rig.converges_within(0.1).await;

    rig.server.inject(Fault::none().delayed(Duration::from_secs(5)).on(StreamingList));
    rig.server.restore(&backup);
    pass(2.0).await;
    let version = write("a");
    assert_eq!(overlay.get("ns/a").unwrap().resource_version(), Some(version.clone().into()));
    rig.informer().wait_for_version(&version).await.unwrap();
    assert_eq!(rig.mirror.view(), rig.truth());
    assert!(overlay.get("ns/lost").is_none());
}

#[tokio::test(start_paused = true)]
async fn a_relist_learns_that_its_version_is_too_large_however_slowly_the_refusal_arrives() {
    let rig = Rig::behind(Link::slow(25.0), Subject::Informer, server(), LISTS).settled().await;
    pass(60.0).await;
    rig.server.take_requests();
    rig.server.inject(Fault::too_large().on(List));
    rig.server.on_watches(WatchAction::Expire);
    pass(60.0).await;
    let requests = rig.requests();
    assert!(requests.starts_with("list@4 list/500"), "{requests}");
}

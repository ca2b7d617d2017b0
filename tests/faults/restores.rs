//! The check for a restored server: what it costs, and when it speaks.

use crate::{rig::*, subject::Subject};
use k8s_openapi::api::core::v1::{ConfigMap, Event, Node};
use kube::{
    Api, Resource,
    core::{ApiResource, DynamicObject},
};
use kube_informer::{
    ErrorKind, Informer, InformerBuilder,
    testing::{ApiServer, Fault, LoggedRequest, RequestKind::*, WatchAction},
};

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
    pass(1.0).await;
    let paths: Vec<_> = server.take_requests().into_iter().map(|request| request.path).collect();
    assert_eq!(paths, ["/api/v1/namespaces/default/nodes", "/api/v1/nodes", "/api/v1/nodes"]);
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
    assert_eq!(rig.requests(), "check recheck stream check recheck stream watch@4");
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
    assert_eq!((&*rig.requests(), rig.mirror.error_codes()), ("check watch@4 watch@4", vec![]));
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
        server.inject(Fault::expired().message(message));
        server.on_watches(WatchAction::Close);
        pass(2.0).await;
        summary(&server.requests()[1])
    }
    let (from_cache, from_etcd) =
        ("too old resource version: 1 (2)", "The resourceVersion for the provided watch is too old.");
    assert_eq!(relist::<ConfigMap>(from_cache).await, "list@1");
    assert_eq!(relist::<ConfigMap>(from_etcd).await, "list/500");
    assert_eq!(relist::<Event>(from_cache).await, "list/500");
}

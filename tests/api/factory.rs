//! Sharing, starting and removing the informers of a factory.

#[path = "factory/cluster_keys.rs"]
mod cluster_keys;
#[path = "factory/dynamic_sets.rs"]
mod dynamic_sets;
#[path = "factory/embedded.rs"]
mod embedded;
#[path = "factory/requests.rs"]
mod requests;
#[path = "factory/settings.rs"]
mod settings;
#[path = "factory/shutdown.rs"]
mod shutdown;

use k8s_openapi::api::core::v1::{ConfigMap, Node, Pod};
use kube::{
    core::{ApiResource, DynamicObject, GroupVersionKind, PartialObjectMeta},
    discovery::Scope,
};
use kube_informer::{
    Collection, ErrorKind, Index, InformerFactory, NAMESPACE_INDEX, Object, State,
    testing::{ApiServer, Fault},
};
use serde_json::json;
use std::{
    sync::{Arc, Mutex},
    time::Duration,
};
use tokio::time::{Instant, sleep};

const SECOND: Duration = Duration::from_secs(1);

/// Lines that callbacks write and a test reads.
#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<String>>>);

impl Log {
    fn push(&self, line: impl ToString) {
        self.0.lock().unwrap().push(line.to_string());
    }

    fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

fn maps() -> ApiResource {
    ApiResource::erase::<ConfigMap>(&())
}

fn put_map(server: &ApiServer, key: &str, tier: &str) -> u64 {
    let (namespace, name) = key.split_once('/').unwrap();
    let metadata = json!({"namespace": namespace, "name": name, "labels": {"tier": tier}});
    server.apply_json(&maps(), json!({"metadata": metadata, "data": {"a": "1", "b": "2"}})).unwrap()
}

fn keys<K>(objects: Vec<Object<K>>) -> Vec<String> {
    let mut keys: Vec<_> = objects.iter().map(|object| object.key().to_owned()).collect();
    keys.sort();
    keys
}

fn custom(number: usize) -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk("example.com", "v1", &format!("Kind{number}")))
}

fn dynamic(resource: &ApiResource) -> Collection<DynamicObject> {
    Collection::dynamic(resource, &Scope::Namespaced)
}

async fn start(factory: &InformerFactory) {
    factory.start();
    factory.wait_for_sync_within(60 * SECOND).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn there_is_one_watch_for_each_resource_type_namespace_and_selector() {
    let server = crate::seeded::server();
    put_map(&server, "a/web", "web");
    put_map(&server, "b/db", "db");
    let factory = InformerFactory::new(server.client());
    for factory in [factory.clone(), factory.clone()] {
        let all = Collection::<ConfigMap>::new();
        let typed = factory.informer::<ConfigMap>().unwrap();
        let web = factory.informer_for(&all.clone().configure(|maps| maps.labels("tier=web"))).unwrap();
        let db = factory.informer_for(&all.clone().configure(|maps| maps.fields("metadata.name=db"))).unwrap();
        let in_a = factory.informer_for(&all.namespaces(["a"])).unwrap();
        let untyped = factory.informer_for(&dynamic(&maps())).unwrap();
        let metadata = factory.informer::<PartialObjectMeta<ConfigMap>>().unwrap();
        let untyped_metadata = Collection::<PartialObjectMeta<DynamicObject>>::dynamic(&maps(), &Scope::Namespaced);
        let untyped_metadata = factory.informer_for(&untyped_metadata).unwrap();
        start(&factory).await;

        assert_eq!((server.request_count(), server.open_watches()), (7 + 2, 7), "two list first");
        assert_eq!(typed.store().index_keys(NAMESPACE_INDEX, "b").unwrap(), ["b/db"]);
        assert_eq!([web, db, in_a].map(|informer| keys(informer.store().list())), [["a/web"], ["b/db"], ["a/web"]]);
        assert_eq!(untyped.store().get("a/web").unwrap().decode().unwrap().data["data"]["a"], "1");
        assert!(metadata.store().get("a/web").unwrap().get("/data").is_none());
        assert!(untyped_metadata.store().get("a/web").unwrap().get("/data").is_none());
    }
}

#[tokio::test(start_paused = true)]
async fn a_later_request_adds_its_indexes_but_cannot_change_the_pruning() {
    let server = crate::seeded::server();
    put_map(&server, "b/web", "web");
    let factory = InformerFactory::new(server.client());
    let in_b = Collection::<ConfigMap>::new().namespaces(["b"]);
    let first = factory.informer_for(&in_b).unwrap();
    start(&factory).await;
    _ = factory.informer_for(&in_b.clone().configure(|maps| maps.index("tier", Index::label("tier")))).unwrap();
    assert_eq!(first.store().index_keys("tier", "web").unwrap(), ["b/web"]);

    let pruned = in_b.namespaces(["a", "b"]).configure(|maps| maps.strip_managed_fields());
    let error = factory.informer_set(&pruned).unwrap_err();
    assert!(error.to_string().starts_with("/api/v1/namespaces/b/configmaps is already mirrored"), "{error}");
    start(&factory).await;
    assert_eq!(server.open_watches(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_wait_that_times_out_names_each_unsynced_informer_with_its_error() {
    let server = crate::seeded::server();
    server.inject(Fault::status(403, "Forbidden").for_resource(&maps()).always());
    let factory = InformerFactory::new(server.client());
    _ = factory.informer::<Node>().unwrap();
    let web = factory.informer_for(&Collection::<ConfigMap>::new().configure(|maps| maps.labels("tier=web"))).unwrap();
    factory.start();
    let error = factory.wait_for_sync_within(5 * SECOND).await.unwrap_err();
    let message = error.to_string();
    assert_eq!(error.kind(), ErrorKind::Timeout);
    assert!(message.contains("/api/v1/configmaps (tier=web) [") && message.contains("403"), "{message}");
    assert!(!message.contains("nodes"), "{message}");
    let states: Vec<_> = factory.health().into_iter().map(|(name, health)| (name, health.state)).collect();
    let expected = [("/api/v1/nodes", State::Current), ("/api/v1/configmaps (tier=web)", State::Retrying)];
    assert_eq!(states, expected.map(|(name, state)| (name.to_owned(), state)));

    let (outcome, was_removed) = tokio::join!(factory.wait_for_sync(), async { factory.remove(&web) });
    assert!(outcome.is_ok() && was_removed);
}

#[tokio::test(start_paused = true)]
async fn a_removed_or_stopped_informer_is_replaced_and_the_others_go_on() {
    let server = crate::seeded::server();
    let factory = InformerFactory::new(server.client());
    let nodes = factory.informer::<Node>().unwrap();
    for (round, by_factory) in [true, false].into_iter().enumerate() {
        let old = factory.informer::<ConfigMap>().unwrap();
        start(&factory).await;
        if by_factory {
            assert!(factory.remove(&old));
            sleep(SECOND).await;
        } else {
            old.shutdown().await;
        }
        assert_eq!((old.health().state, server.open_watches()), (State::Stopped, 1));
        put_map(&server, &format!("a/{round}"), "web");
        let new = factory.informer::<ConfigMap>().unwrap();
        assert!(!factory.remove(&old));
        start(&factory).await;
        assert_eq!((old.store().len(), new.store().len()), (round, round + 1));
    }
    assert_eq!(nodes.health().state, State::Current);
    assert_eq!(server.requests().iter().filter(|request| request.path.ends_with("nodes")).count(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_dropped_factory_leaves_only_the_informers_that_have_handles() {
    let server = crate::seeded::server();
    let factory = InformerFactory::new(server.client());
    let (nodes, _) = (factory.informer::<Node>().unwrap(), factory.informer::<Pod>().unwrap());
    start(&factory).await;
    let unstarted = InformerFactory::new(server.client()).informer::<ConfigMap>().unwrap();
    drop(factory);
    sleep(SECOND).await;
    assert_eq!((nodes.health().state, server.open_watches()), (State::Current, 1));
    assert_eq!(unstarted.wait_for_sync().await.unwrap_err().kind(), ErrorKind::Stopped);
}

#[tokio::test(start_paused = true)]
async fn ten_informers_start_at_once_and_then_fifty_a_second() {
    for start_after_each in [false, true] {
        let server = crate::seeded::server();
        let factory = InformerFactory::new(server.client());
        let began = Instant::now();
        for number in 0..210 {
            _ = factory.informer_for(&dynamic(&custom(number))).unwrap();
            if start_after_each {
                factory.start();
            }
        }
        start(&factory).await;
        let times: Vec<_> = server.requests().iter().map(|request| (request.at - began).as_millis()).collect();
        assert_eq!(times, (0..210u128).map(|number| number.saturating_sub(9) * 20).collect::<Vec<_>>());
    }
}

#[tokio::test(start_paused = true)]
async fn a_missing_definition_is_a_state_and_one_error_each_time_that_it_goes() {
    let (server, widgets, errors) = (crate::seeded::server(), custom(0), Log::default());
    server.remove_resource(&widgets);
    let log = errors.clone();
    let factory = InformerFactory::builder(server.client())
        .configure(move |informer| {
            let log = log.clone();
            informer.on_error(move |error| log.push(format!("{:?}", error.status().map(|status| status.code))))
        })
        .build();
    let informer = factory.informer_for(&dynamic(&widgets)).unwrap();
    factory.start();
    for round in 0..2 {
        server.take_requests();
        sleep(3600 * SECOND).await;
        let health = factory.health().remove(0).1;
        assert_eq!((health.state, health.has_synced), (State::ResourceMissing, round > 0));
        assert_eq!(errors.take(), ["Some(404)"]);
        assert!(informer.store().is_empty());
        assert!(server.requests().len() < 200, "{} requests in an hour", server.requests().len());

        server.install_resource(&widgets);
        server.create_json(&widgets, json!({"metadata": {"namespace": "a", "name": "w"}})).unwrap();
        sleep(130 * SECOND).await;
        assert_eq!((informer.health().state, informer.store().len()), (State::Current, 1));
        assert!(errors.take().iter().all(|code| code == "Some(410)"));
        server.remove_resource(&widgets);
    }
}

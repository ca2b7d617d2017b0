//! The series of informers.

use crate::recorder::Recorder;
use k8s_openapi::api::{apps::v1::Deployment, core::v1::ConfigMap};
use kube::{Api, core::ApiResource};
use kube_informer::{
    Informer, InformerBuilder, ListenerOptions,
    testing::{ApiServer, Fault, WatchAction},
};
use serde_json::json;
use std::time::Duration;

const LABELS: &[(&str, &str)] = &[("name", "app"), ("group", ""), ("version", "v1"), ("resource", "configmaps")];
const GAUGES: [&str; 8] = [
    "informer_running",
    "informer_current",
    "informer_store_objects",
    "informer_store_bytes",
    "informer_store_json_bytes",
    "informer_listeners",
    "informer_listeners_lagging",
    "informer_listener_depth",
];

fn put(server: &ApiServer, namespace: &str, name: impl ToString) -> u64 {
    let map = json!({"metadata": {"namespace": namespace, "name": name.to_string()}});
    server.create_json(&ApiResource::erase::<ConfigMap>(&()), map).unwrap()
}

fn named(server: &ApiServer, namespace: &str) -> InformerBuilder<ConfigMap> {
    Informer::builder(Api::namespaced(server.client(), namespace)).name("app")
}

async fn refresh() {
    tokio::time::sleep(Duration::from_millis(1100)).await;
}

#[tokio::test(start_paused = true)]
async fn the_series_follow_the_cache_and_its_listeners() {
    let (server, recorder) = (crate::seeded::server(), Recorder::default());
    let _installed = metrics::set_default_local_recorder(&recorder);
    let gauge = |name: &str| recorder.gauge(name, LABELS) as usize;
    let counter = |name: &str| recorder.counter(name, LABELS);
    (0..3).for_each(|number| _ = put(&server, "a", number));
    let informer = named(&server, "a").spawn();
    let mut listener = informer.subscribe_with(ListenerOptions::new().max_events(2));
    refresh().await;
    while listener.try_recv().is_some() {}

    let version = (3..8).map(|number| put(&server, "a", number)).max().unwrap();
    refresh().await;
    let stats = informer.stats();
    assert_eq!(GAUGES.map(gauge), [1, 1, 8, stats.cached_bytes, stats.json_bytes, 1, 1, 2]);
    assert_eq!(gauge("informer_store_resource_version") as u64, version);
    assert_eq!(counter("informer_listener_dropped_events_total"), 3);
    assert_eq!(counter("informer_listener_catch_ups_total"), 0);
    assert_eq!(recorder.histogram("informer_processing_latency_seconds", LABELS).len(), 1 + 5);

    while listener.try_recv().is_some() {}
    server.inject(Fault::status(500, "InternalError").always());
    server.on_watches(WatchAction::Cut);
    refresh().await;
    refresh().await;
    assert_eq!(["informer_listener_depth", "informer_listeners_lagging", "informer_current"].map(gauge), [0, 0, 0]);
    assert_eq!(counter("informer_listener_catch_ups_total"), 1);
}

#[tokio::test(start_paused = true)]
async fn informers_with_one_name_add_up_and_each_takes_its_share_back() {
    let (server, recorder) = (crate::seeded::server(), Recorder::default());
    let _installed = metrics::set_default_local_recorder(&recorder);
    let gauge = |name: &str| recorder.gauge(name, LABELS);
    for (namespace, count) in [("a", 1), ("b", 2), ("c", 4)] {
        (0..count).for_each(|number| _ = put(&server, namespace, number));
    }
    let (shut_down, dropped) = (named(&server, "a").spawn(), named(&server, "b").spawn());
    let (cancelled, run) = named(&server, "c").build();
    let (run, _listener) = (tokio::spawn(run), cancelled.subscribe());
    refresh().await;
    assert_eq!(["informer_running", "informer_store_objects"].map(gauge), [3.0, 7.0]);
    shut_down.shutdown().await;
    assert_eq!(["informer_running", "informer_store_objects"].map(gauge), [2.0, 6.0]);
    drop(dropped);
    run.abort();
    refresh().await;
    assert_eq!(GAUGES.map(gauge), [0.0; 8]);
}

#[tokio::test(start_paused = true)]
async fn the_number_of_series_stays_flat_and_unnamed_informers_have_none() {
    let (server, recorder) = (crate::seeded::server(), Recorder::default());
    let _installed = metrics::set_default_local_recorder(&recorder);
    let _unnamed = [Informer::builder(Api::all(server.client())).spawn(), named(&server, "a").name("").spawn()];
    refresh().await;
    assert_eq!(recorder.series_count(), 0);
    for round in 0..100 {
        let namespace = format!("n{round}");
        let informer = named(&server, &namespace).labels(format!("round!={round}")).spawn();
        let listen = |number| informer.subscribe_with(ListenerOptions::new().name(format!("{round}-{number}")));
        let _listeners: Vec<_> = (0..10).map(listen).collect();
        put(&server, &namespace, round);
        refresh().await;
        assert_eq!((recorder.series_count(), recorder.gauge("informer_listeners", LABELS)), (15, 10.0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_group_is_a_label_and_a_long_version_keeps_its_last_fifteen_digits() {
    let (server, recorder) = (crate::seeded::server(), Recorder::default());
    let _installed = metrics::set_default_local_recorder(&recorder);
    let _informer = Informer::builder(Api::<Deployment>::all(server.client())).name("app").spawn();
    refresh().await;
    let metadata = json!({"resourceVersion": "9999999999123456789012345"});
    let object = json!({"kind": "Deployment", "apiVersion": "apps/v1", "metadata": metadata});
    server.on_watches(WatchAction::Send(format!("{}\n", json!({"type": "BOOKMARK", "object": object})).into()));
    refresh().await;
    let labels = [("name", "app"), ("group", "apps"), ("version", "v1"), ("resource", "deployments")];
    assert_eq!(recorder.gauge("informer_store_resource_version", &labels), 123_456_789_012_345.0);
}

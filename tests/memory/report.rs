//! A report's total, beside the heap that is freed when its informer is dropped.

use crate::support::*;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{Api, Resource};
use kube_informer::{
    Index, Informer, InformerBuilder, Paths,
    testing::{ApiServer, Workload},
};
use std::collections::BTreeMap;

fn of<K: Resource<DynamicType = ()>>(workload: &mut Workload) -> (ApiServer, InformerBuilder<K>) {
    let (server, client) = server();
    workload.load(&server);
    (server, Informer::builder(Api::all(client)))
}

/// `others` are the informer's other handles.
async fn assert_within<K>(factor: f64, what: &str, informer: Informer<K>, others: impl Sized) {
    settle().await;
    let (report, stats) = (informer.report(), informer.stats());
    let freed = freed_by_dropping((informer, others)).await;
    let ratio = report.total_bytes as f64 / freed as f64;
    println!("{what}: {ratio:.3} of {freed} bytes");
    assert!((1.0 / factor..=factor).contains(&ratio), "{what}: {freed} bytes were freed, of\n{report}");
    assert_eq!(stats.cached_bytes, report.total_bytes);
}

fn paths(pointer: &str) -> Paths {
    Paths::new([pointer]).unwrap()
}

#[tokio::test(start_paused = true)]
async fn the_total_is_within_15_percent_for_objects_indexes_and_a_stalled_listener() {
    let mut nodes = Workload::nodes(1, 300);
    let (server, builder) = of::<Node>(&mut nodes);
    assert_within(1.15, "Nodes", synced(builder).await, ()).await;
    let informer = synced(Informer::<Node>::builder(Api::all(server.client()))).await;
    let mut stalled = informer.subscribe();
    drain(&mut stalled);
    change(&mut nodes, &server, 2000).await;
    assert_within(1.15, "a stalled listener", informer, stalled).await;

    let (server, builder) = of::<Pod>(&mut Workload::pods(1, 1000));
    assert_within(1.15, "Pods", synced(builder).await, ()).await;
    let indexed = Informer::<Pod>::builder(Api::all(server.client()))
        .index("namespace", Index::namespace())
        .index("node", Index::paths(paths("/spec/nodeName")))
        .index("uid", Index::paths(paths("/metadata/uid")));
    assert_within(1.15, "three indexes", synced(indexed).await, ()).await;

    for count in [10, 200, 5000] {
        let (server, client) = crate::support::server();
        (0..count).for_each(|step| touch(&server, count, step));
        assert_within(1.15, &format!("{count} small ConfigMaps"), synced(crate::support::builder(&client)).await, ())
            .await;
    }
}

#[tokio::test(start_paused = true)]
async fn the_total_is_within_half_with_decoded_copies() {
    async fn check<K>(what: &str, builder: InformerBuilder<K>)
    where
        K: serde::de::DeserializeOwned + Send + Sync + 'static,
    {
        let informer = synced(builder).await;
        let store = informer.store();
        store.keys().iter().flat_map(|key| [key; 2]).for_each(|key| _ = store.get_decoded(key).unwrap());
        assert_eq!(informer.stats().decoded_objects, store.len());
        assert_within(1.5, what, informer, store).await;
    }
    let (server, nodes) = of::<Node>(&mut Workload::nodes(1, 100));
    check("Nodes", nodes).await;
    check("Nodes with no managedFields", Informer::<Node>::builder(Api::all(server.client())).strip_managed_fields())
        .await;
    let (server, pods) = of::<Pod>(&mut Workload::pods(1, 200));
    check("Pods", pods).await;
    let untyped =
        Api::<kube::api::DynamicObject>::all_with(server.client(), &kube::api::ApiResource::erase::<Pod>(&()));
    check("untyped Pods", Informer::builder(untyped)).await;
    let (server, client) = crate::support::server();
    (0..500).for_each(|step| touch(&server, 500, step));
    check("small ConfigMaps", builder(&client)).await;
}

#[tokio::test(start_paused = true)]
async fn the_total_is_within_half_with_views() {
    let (server, _) = of::<Node>(&mut Workload::nodes(1, 300));
    let nodes = async || synced(Informer::<Node>::builder(Api::all(server.client()))).await;

    let informer = nodes().await;
    let view = informer.store().view(|node| node.get("/spec/unschedulable").is_some()).await;
    assert_within(1.5, "a flag", informer, view).await;

    let informer = nodes().await;
    let labels = |node: &kube_informer::Object<Node>| -> BTreeMap<String, String> {
        node.labels().map(|(key, value)| (key.into(), value.into())).collect()
    };
    let view = informer.store().view_of(paths("/metadata/labels"), labels).await;
    assert_within(1.5, "the labels", informer, view).await;

    let (informer, names) = (nodes().await, paths("/status/images/*/names/*"));
    let images = informer.store();
    let view = images.view_of(names.clone(), move |node| -> Vec<String> {
        node.select(&names).iter().filter_map(|name| Some(name.as_str()?.into_owned())).collect()
    });
    let view = view.await;
    assert_within(1.5, "the images", informer, (images, view)).await;
}

#[cfg(feature = "runtime")]
#[tokio::test(start_paused = true)]
async fn the_total_of_a_scanned_runtime_store_is_within_half() {
    use futures::StreamExt;
    use kube_informer::runtime::{WatchStreamExt, reflector, watcher};
    let (server, _) = of::<Pod>(&mut Workload::pods(1, 300));
    let (store, writer) = reflector::store::<Pod>();
    let events = watcher(Api::all(server.client()), Default::default()).reflect(writer);
    let mut task = tokio::task::JoinSet::new();
    task.spawn(events.for_each(|_| async {}));
    store.wait_until_ready().await.unwrap();
    (0..3).for_each(|_| drop(store.state()));
    let report = store.report();
    let ratio = report.total_bytes as f64 / freed_by_dropping((store, task)).await as f64;
    assert!((1.0 / 1.5..=1.5).contains(&ratio), "{ratio} of\n{report}");
}

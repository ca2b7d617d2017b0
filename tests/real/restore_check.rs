//! What the check for a restored server costs a real one.

use crate::{cluster::Cluster, collection::Collection};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client, core::ApiResource};
use kube_informer::{ErrorKind, Informer};
use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

#[tokio::test]
#[ignore = "needs KUBEBUILDER_ASSETS"]
async fn the_check_after_a_lost_connection_reads_nothing_from_etcd_and_raises_no_alarm() {
    let cluster = Cluster::new().await;
    let maps = Collection::in_default_namespace(cluster.client(), &ApiResource::erase::<ConfigMap>(&()));
    maps.create_many(50).await;
    // Another resource moves etcd's version past that of the server's cache of ConfigMaps.
    Collection::nodes(cluster.client()).create("node").await;

    let (server, log) = (cluster.client(), Arc::new(Mutex::new(Vec::new())));
    let requests = log.clone();
    let refuse_first_watch = move |request: http::Request<_>| {
        let (server, mut requests) = (server.clone(), requests.lock().unwrap());
        requests.push(request.uri().to_string());
        let is_refused = requests.len() == 2;
        async move {
            match is_refused {
                true => Err(kube::Error::Service(std::io::Error::other("refused").into())),
                false => server.send(request).await,
            }
        }
    };
    let api = Api::<ConfigMap>::all(Client::new(tower::service_fn(refuse_first_watch), "default"));
    let (sender, errors) = std::sync::mpsc::channel();
    let builder = Informer::builder(api).labels("rare").watch(|watch| watch.streaming_lists(false));
    let builder = builder.watch(|watch| watch.backoff(Duration::from_secs(2), Duration::from_secs(2)));
    let informer = builder.on_error(move |error| sender.send(error.kind()).unwrap()).spawn();
    informer.wait_for_sync().await.unwrap();

    // Old servers do not count what they fetch.
    let fetched = async || cluster.metric("apiserver_storage_list_fetched_objects_total", "configmaps").await;
    let before = fetched().await;
    while log.lock().unwrap().len() < 4 || !informer.health().is_current() {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    assert_eq!(fetched().await, before);
    assert_eq!(errors.try_iter().collect::<Vec<_>>(), [ErrorKind::Transport]);
    let log = log.lock().unwrap();
    assert!(log[2].contains("version-check") && log.last().unwrap().contains("watch=true"), "{log:?}");
    assert!(log[3..].iter().all(|uri| uri.contains("version-check") || uri.contains("watch=true")), "{log:?}");
}

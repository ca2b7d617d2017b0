//! An informer from its first snapshot through restarts of the server.

use crate::{
    cluster::Cluster,
    collection::{Collection, events_before, impatient, next_event},
};
use k8s_openapi::api::core::v1::Node;
use kube::Api;
use kube_informer::{Informer, Listener};
use std::time::{Duration, Instant};

const OBJECTS: usize = 30;

async fn sync<K>(informer: &Informer<K>, collection: &Collection) -> Listener<K> {
    let start = Instant::now();
    informer.wait_for_sync_within(Duration::from_secs(5)).await.unwrap();
    println!("{informer:?} synced in {:?}", start.elapsed());
    let mut listener = informer.subscribe();
    assert_eq!(events_before(&mut listener, "Synced").await.len(), OBJECTS);
    collection.assert_mirrored_by(informer).await;
    listener
}

/// Any other event, as from a relist that takes unchanged objects for new ones, fails it too.
async fn follow<K>(informer: &Informer<K>, listener: &mut Listener<K>, collection: &Collection, round: usize) {
    let (new, old) = (format!("new-{round}"), format!("object-{round}"));
    collection.create(&new).await;
    assert_eq!(next_event(listener).await, format!("added {new}"));
    collection.update(&old).await;
    assert_eq!(next_event(listener).await, format!("updated {old}"));
    collection.delete(&old).await;
    assert_eq!(next_event(listener).await, format!("deleted {old}"));
    collection.assert_mirrored_by(informer).await;
}

#[tokio::test]
#[ignore = "needs KUBEBUILDER_ASSETS"]
async fn informers_sync_follow_changes_and_survive_restarts() {
    let mut cluster = Cluster::new().await;
    let widget = cluster.install_crd("Widget").await;
    let collections = |cluster: &Cluster| {
        (Collection::nodes(cluster.client()), Collection::in_default_namespace(cluster.client(), &widget))
    };
    let (nodes, widgets) = collections(&cluster);
    nodes.create_nodes(OBJECTS).await;
    widgets.create_many(OBJECTS).await;
    let node_informer = impatient(Informer::builder(Api::<Node>::all(cluster.client()))).spawn();
    let widget_informer = widgets.informer().spawn();
    let (mut node_events, mut widget_events) =
        tokio::join!(sync(&node_informer, &nodes), sync(&widget_informer, &widgets));

    for round in 0..3 {
        match round {
            0 => {}
            1 => cluster.restart().await,
            _ => cluster.expire_everything().await,
        }
        let (nodes, widgets) = collections(&cluster);
        follow(&node_informer, &mut node_events, &nodes, round).await;
        follow(&widget_informer, &mut widget_events, &widgets, round).await;
    }
    tokio::join!(node_informer.shutdown(), widget_informer.shutdown());
}

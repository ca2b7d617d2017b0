//! Restarts on a metered link.

use crate::{cluster::Cluster, collection::Collection};
use kube_informer::{CacheFile, Stats};
use serde_json::json;
use std::path::Path;

/// Starts from the folder, checks the cache against a fresh list, and stops.
async fn restart(collection: &Collection, folder: &Path) -> Stats {
    let builder = collection.informer().metered().cache_file(CacheFile::in_folder(folder, "test"));
    let informer = builder.spawn();
    collection.assert_mirrored_by(&informer).await;
    informer.shutdown().await;
    informer.stats()
}

fn snapshots(stats: &Stats) -> [u64; 2] {
    [stats.whole_snapshots, stats.difference_snapshots]
}

/// Changes a hundredth of the Nodes, and deletes a five-hundredth.
async fn change_some(nodes: &Collection, count: usize, round: usize) {
    for number in (0..count).step_by(100) {
        nodes.update(&format!("object-{number}")).await;
    }
    for number in (round..count).step_by(500) {
        nodes.delete(&format!("object-{number}")).await;
    }
}

/// A cold start, a restart with the history kept, and one with the history gone.
async fn three_starts(cluster: &mut Cluster, folder: &Path, count: usize) -> [Stats; 3] {
    let nodes = Collection::nodes(cluster.client());
    nodes.create_nodes(count).await;
    let cold = restart(&nodes, folder).await;
    change_some(&nodes, count, 1).await;
    let kept = restart(&nodes, folder).await;
    change_some(&nodes, count, 2).await;
    cluster.expire_everything().await;
    // The server moves on, and its cache of Nodes does not.
    let maps = kube::api::ApiResource::erase::<k8s_openapi::api::core::v1::ConfigMap>(&());
    Collection::in_default_namespace(cluster.client(), &maps).create_with("other", json!({})).await;
    let all = [cold, kept, restart(&Collection::nodes(cluster.client()), folder).await];
    assert_eq!(all.each_ref().map(snapshots), [[1, 0], [0, 1], [0, 1]]);
    all
}

#[tokio::test]
#[ignore = "needs KUBEBUILDER_ASSETS"]
async fn every_restart_ends_in_what_a_fresh_list_holds() {
    let (mut cluster, folder) = (Cluster::new().await, tempfile::tempdir().unwrap());
    let [cold, kept, gone] = three_starts(&mut cluster, folder.path(), 120).await;
    assert!(cold.received_bytes < cold.json_bytes as u64 / 4, "{cold:?}");
    assert!(kept.received_bytes.max(gone.received_bytes) < cold.received_bytes, "{cold:?} {kept:?} {gone:?}");

    let widgets = cluster.install_crd("Widget").await;
    let collection = Collection::in_default_namespace(cluster.client(), &widgets);
    for number in 0..20 {
        collection.create_with(&format!("w{number}"), json!({"spec": {"padding": "x".repeat(5000)}})).await;
    }
    restart(&collection, folder.path()).await;
    cluster.add_default(&widgets).await;
    let defaulted = restart(&collection, folder.path()).await;
    assert_eq!(snapshots(&defaulted), [1, 0]);

    if cluster.minor() == 34 {
        // It has the same names, and has passed the file's version.
        drop(cluster);
        let other = Cluster::new().await;
        let nodes = Collection::nodes(other.client());
        nodes.create_nodes(200).await;
        assert_eq!(snapshots(&restart(&nodes, folder.path()).await), [1, 0]);
    }
}

#[tokio::test]
#[ignore = "needs KUBEBUILDER_ASSETS, and takes minutes"]
async fn long_bytes_of_metered_restarts() {
    let (mut cluster, folder) = (Cluster::new().await, tempfile::tempdir().unwrap());
    let all = three_starts(&mut cluster, folder.path(), 5600).await;
    println!("{:.1} MB of JSON", all[0].json_bytes as f64 / 1e6);
    for (case, stats) in ["cold", "history kept", "history gone"].iter().zip(&all) {
        println!("{case}: {:.2} MB", stats.received_bytes as f64 / 1e6);
    }
}

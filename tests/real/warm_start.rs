//! A process that is killed, and starts again while the server is down.

use crate::{
    cluster::Cluster,
    collection::{Collection, contents, events_before},
};
use kube::{Client, Config, config::Kubeconfig};
use kube_informer::CacheFile;
use std::{path::Path, process::Stdio, time::Duration};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
};

const CHILD_FILE: &str = "KUBE_INFORMER_TEST_CHILD_FILE";
const OBJECTS: usize = 30;

/// Saves, says so, and waits to be killed.
async fn be_the_child(file: CacheFile) {
    let config = Config::from_custom_kubeconfig(Kubeconfig::read().unwrap(), &Default::default()).await;
    let mut config = config.unwrap();
    config.proxy_url = None;
    let informer = Collection::nodes(Client::try_from(config).unwrap()).informer().cache_file(file).spawn();
    informer.wait_for_sync_within(Duration::from_secs(30)).await.unwrap();
    informer.save().await.unwrap();
    println!("saved");
    tokio::time::sleep(Duration::from_secs(60)).await;
}

async fn save_in_a_child_and_kill_it(cluster: &Cluster, path: &Path) {
    let test = std::thread::current().name().expect("a test's thread has its name").to_owned();
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args([&test, "--exact", "--ignored", "--nocapture"]).stdout(Stdio::piped()).kill_on_drop(true);
    let mut child = command.env(CHILD_FILE, path).env("KUBECONFIG", cluster.kubeconfig()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    while !lines.next_line().await.unwrap().expect("the child saves").ends_with("saved") {}
    child.kill().await.unwrap();
    assert!(!child.wait().await.unwrap().success());
}

#[tokio::test]
#[ignore = "needs KUBEBUILDER_ASSETS"]
async fn a_killed_process_starts_from_its_file_and_then_gets_exactly_the_differences() {
    if let Some(path) = std::env::var_os(CHILD_FILE) {
        return be_the_child(CacheFile::new(path, "test")).await;
    }
    let (mut cluster, folder) = (Cluster::new().await, tempfile::tempdir().unwrap());
    let (nodes, path) = (Collection::nodes(cluster.client()), folder.path().join("nodes.cache"));
    nodes.create_nodes(OBJECTS).await;
    let listed = nodes.fresh_list().await;
    save_in_a_child_and_kill_it(&cluster, &path).await;
    cluster.stop();

    let builder = Collection::nodes(cluster.client()).informer().cache_file(CacheFile::new(&path, "test"));
    let (informer, mut run) = builder.build();
    let mut listener = informer.subscribe();
    tokio::select! {
        initial = events_before(&mut listener, "Synced") => assert_eq!(initial.len(), OBJECTS),
        () = &mut run => panic!("the informer stopped"),
    }
    assert!(contents(informer.store().list()) == listed);
    let health = informer.health();
    assert!(health.has_synced && !health.is_current() && health.disk_age.is_some(), "{health:?}");

    // The informer is not polled meanwhile, so it finds all of this in its first snapshot.
    cluster.start().await;
    let nodes = Collection::nodes(cluster.client());
    nodes.update("object-0").await;
    nodes.delete("object-1").await;
    nodes.delete("object-2").await;
    nodes.create("object-2").await;
    nodes.create("new").await;
    tokio::spawn(run);
    nodes.assert_mirrored_by(&informer).await;
    assert_eq!(informer.health().disk_age, None);
    nodes.create("last").await;
    let differences = ["added new", "added object-2", "deleted object-1", "deleted object-2", "updated object-0"];
    assert_eq!(events_before(&mut listener, "added last").await, differences);
    informer.shutdown().await;
}

//! Folders, files that several informers or processes use, and writes that are spared.

use super::*;
use std::process::{Command, Stdio};

const CHILD_FILE: &str = "KUBE_INFORMER_TEST_CHILD_FILE";

#[tokio::test(start_paused = true)]
async fn a_folder_has_a_file_for_each_identity() {
    let (disk, server) = (Disk::new(), server_with(&["a", "b"]));
    let builders = |client: Client| {
        let new = || disk.builder::<ConfigMap>(client.clone()).cache_file(CacheFile::in_folder(&disk.path, "test"));
        [new(), new().name("../other"), new().fields("metadata.name=a"), new().fields("metadata.name=../../b")]
    };
    for client in [server.client(), offline()] {
        let informers = futures::future::join_all(builders(client).map(synced)).await;
        assert_eq!(informers.iter().map(|informer| informer.store().len()).collect::<Vec<_>>(), [2, 2, 1, 0]);
        futures::future::join_all(informers.iter().map(Informer::shutdown)).await;
        assert!(disk.take_errors().is_empty());
    }
    assert_eq!((disk.names(), fs::read_dir(&disk.path).unwrap().count()), (vec!["cache".to_owned()], 4));
    // Another name would orphan the files of earlier releases.
    let names: Vec<_> = fs::read_dir(&disk.path).unwrap().map(|entry| entry.unwrap().file_name()).collect();
    assert!(names.contains(&"configmaps-106d6cc8b04bd58e570736c2b6079370.cache".into()), "{names:?}");
}

#[tokio::test(start_paused = true)]
async fn a_second_informer_on_one_file_is_refused_until_the_first_has_stopped() {
    let (disk, server) = (Disk::new(), server_with(&["a", "b"]));
    let first = synced(disk.builder::<ConfigMap>(server.client())).await;
    let roundabout = disk.folder.path().join("..").join(disk.folder.path().file_name().unwrap()).join("cache");
    let builder = disk.builder::<ConfigMap>(server.client()).fields("metadata.name=a");
    let second = synced(builder.cache_file(CacheFile::new(roundabout, "test"))).await;
    assert!(disk.take_errors()[0].to_string().contains("another running informer saves to it"));
    assert_eq!(second.save().await.unwrap_err().kind(), ErrorKind::CacheFile);
    assert!(disk.names().is_empty());
    first.shutdown().await;
    second.save().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn an_informer_that_is_dropped_or_cut_off_can_be_replaced_at_once() {
    let (disk, server) = (Disk::new(), server_with(&["a"]));
    let builder = || disk.builder::<ConfigMap>(server.client());
    let (cut_off, run) = builder().build();
    futures::FutureExt::now_or_never(run);
    drop(synced(builder()).await);
    synced(builder()).await.save().await.unwrap();
    assert!(disk.take_errors().is_empty() && !cut_off.has_synced());
}

#[tokio::test(start_paused = true)]
async fn a_relist_or_a_restart_that_changes_nothing_writes_nothing() {
    let (disk, server) = (Disk::new(), server_with(&["a"]));
    let builder = || disk.builder::<ConfigMap>(server.client()).cache_file(disk.file().save_every(MINUTE));
    run_once(builder()).await;
    let informer = synced(builder()).await;
    fs::remove_file(&disk.path).unwrap();
    sleep(MINUTE).await;
    server.on_watches(WatchAction::Expire);
    sleep(10 * MINUTE).await;
    assert!(informer.stats().whole_snapshots == 2 && disk.names().is_empty());
    server.on_watches(WatchAction::Expire);
    put(&server, "a", "second");
    sleep(2 * MINUTE).await;
    fs::remove_file(&disk.path).unwrap();
    sleep(10 * MINUTE).await;
    informer.shutdown().await;
    assert!(disk.names().is_empty());
}

#[tokio::test(start_paused = true)]
async fn processes_that_save_to_one_file_never_fail() {
    if let Some(path) = std::env::var_os(CHILD_FILE) {
        let builder = Informer::builder(Api::<ConfigMap>::all(server_with(&["a"]).client()));
        let informer = synced(builder.cache_file(CacheFile::new(path, "test"))).await;
        for _ in 0..150 {
            informer.save().await.unwrap();
        }
        return;
    }
    let (disk, test) = (Disk::new(), std::thread::current().name().expect("a test's thread has its name").to_owned());
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args([&test, "--exact"]).env(CHILD_FILE, &disk.path).stdout(Stdio::piped());
    for output in [(); 3].map(|()| command.spawn().unwrap()).map(|child| child.wait_with_output().unwrap()) {
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
    }
    assert_eq!((run_once(disk.builder::<ConfigMap>(offline())).await.len(), disk.names()), (1, vec!["cache".into()]));
}

#[cfg(target_os = "linux")]
#[tokio::test(start_paused = true)]
#[ignore = "needs the right to make a bind mount"]
async fn a_file_that_is_a_mount_says_to_mount_the_folder() {
    let (disk, server) = (Disk::new(), server_with(&["a"]));
    run_once(disk.builder::<ConfigMap>(server.client())).await;
    assert!(Command::new("mount").arg("--bind").args([&disk.path, &disk.path]).status().unwrap().success());
    let outcome = synced(disk.builder::<ConfigMap>(server.client())).await.save().await;
    assert!(Command::new("umount").arg(&disk.path).status().unwrap().success());
    assert!(outcome.unwrap_err().to_string().contains("mount the folder"));
}

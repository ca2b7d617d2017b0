//! Files that cannot be used, and paths that cannot be written.

use super::*;
use kube_informer::{Paths, Shard};

/// Asserts that the file is refused for this cause, and that none of it is visible.
pub async fn assert_refused<K>(disk: &Disk, builder: InformerBuilder<K>, cause: &str) {
    let informer = builder.spawn();
    sleep(Duration::from_secs(1)).await;
    informer.shutdown().await;
    disk.assert_one_error(cause);
    assert!(!informer.has_synced() && informer.health().disk_age.is_none());
    assert_eq!(informer.stats().versions, 0);
}

async fn good_file(disk: &Disk) -> Vec<u8> {
    run_once(disk.builder::<ConfigMap>(server_with(&["a", "b"]).client())).await;
    disk.bytes()
}

#[tokio::test(start_paused = true)]
async fn a_file_cut_at_any_length_is_called_truncated() {
    let disk = Disk::new();
    let good = good_file(&disk).await;
    for len in 0..good.len() {
        fs::write(&disk.path, &good[..len]).unwrap();
        assert_refused(&disk, disk.builder::<ConfigMap>(offline()), "truncated").await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_flipped_bit_anywhere_is_noticed() {
    let disk = Disk::new();
    let good = good_file(&disk).await;
    for at in 0..good.len() {
        let mut bad = good.clone();
        bad[at] ^= 1 << (at % 8);
        fs::write(&disk.path, bad).unwrap();
        let cause = match at {
            0..8 => "not a cache file",
            8 => "corrupt",
            9..12 => "newer",
            16..24 if good[at] >> (at % 8) & 1 == 0 => "truncated",
            16..24 => "longer than it says",
            _ => "checksum",
        };
        assert_refused(&disk, disk.builder::<ConfigMap>(offline()), cause).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_file_saved_under_other_settings_is_foreign_and_the_error_names_the_setting() {
    type Edit = fn(InformerBuilder<ConfigMap>) -> InformerBuilder<ConfigMap>;
    let edits: [(&str, Edit); 7] = [
        ("labelSelector", |builder| builder.labels("app")),
        ("fieldSelector", |builder| builder.fields("metadata.name=a")),
        ("shardSelector", |builder| builder.watch(|watch| watch.shard(Shard::by_uid(0, 2).unwrap()))),
        ("prune", |builder| builder.strip_managed_fields()),
        ("retain", |builder| builder.retain(Paths::new(["/data"]).unwrap())),
        ("keyFunction", |builder| builder.key(|_| "key".into())),
        ("transform", |builder| builder.transform(|_| {})),
    ];
    let (disk, client) = (Disk::new(), crate::seeded::server().client());
    for (setting, edit) in edits {
        run_once(edit(disk.builder(client.clone()))).await;
        assert_refused(&disk, disk.builder::<ConfigMap>(offline()), &format!("foreign: its {setting} is \"")).await;
        fs::remove_file(&disk.path).unwrap();
        good_file(&disk).await;
        assert_refused(&disk, edit(disk.builder(offline())), &format!("foreign: its {setting} is not set")).await;
        fs::remove_file(&disk.path).unwrap();
    }
    good_file(&disk).await;
    let elsewhere = disk.builder::<ConfigMap>(offline()).cache_file(CacheFile::new(&disk.path, "other"));
    assert_refused(&disk, elsewhere, r#"its cluster is "test", and this informer's is "other""#).await;
    assert_refused(&disk, disk.builder::<Node>(offline()), "its path").await;
    assert_refused(&disk, disk.builder_of(Api::<ConfigMap>::namespaced(offline(), "shop")), "its path").await;
    assert_refused(&disk, disk.builder::<PartialObjectMeta<ConfigMap>>(offline()), "its metadataOnly").await;

    let tuned = disk.builder::<ConfigMap>(offline()).watch(|watch| watch.page_size(7).streaming_lists(false));
    assert_eq!(run_once(tuned).await.len(), 2);
}

#[tokio::test(start_paused = true)]
async fn after_a_cold_start_what_may_be_of_use_to_others_is_moved_aside_and_the_rest_replaced() {
    let good = good_file(&Disk::new()).await;
    let edited = |at: usize| {
        let mut bytes = good.clone();
        bytes[at] += 1;
        bytes
    };
    let foreign = Disk::new();
    run_once(foreign.builder::<Node>(crate::seeded::server().client())).await;
    let cases = [
        (foreign.bytes(), "foreign", true),
        (edited(8), "its format is version 2", true),
        (b"apiVersion: v1\nkind: Config\n".to_vec(), "not a cache file", true),
        (edited(good.len() - 1), "corrupt", false),
        (good[..30].to_vec(), "truncated", false),
    ];
    for (bytes, cause, is_kept) in cases {
        let disk = Disk::new();
        fs::write(&disk.path, &bytes).unwrap();
        let saved = run_once(disk.builder::<ConfigMap>(server_with(&["c"]).client())).await;
        disk.assert_one_error(cause);
        assert_eq!(saved.keys().collect::<Vec<_>>(), ["shop/c"]);
        assert_eq!(run_once(disk.builder::<ConfigMap>(offline())).await, saved);
        assert_eq!(fs::read(disk.folder.path().join("cache.rejected")).ok(), is_kept.then_some(bytes), "{cause}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_object_past_a_lowered_limit_costs_only_that_object() {
    let (disk, server) = (Disk::new(), crate::seeded::server());
    for name in ["a", "b", "c"] {
        put(&server, name, &"large ".repeat(200));
    }
    put(&server, "d", "small");
    let mut saved = run_once(disk.builder::<ConfigMap>(server.client())).await;
    let informer = synced(disk.builder::<ConfigMap>(offline()).watch(|watch| watch.max_object_bytes(1000))).await;
    assert_eq!(contents(&informer), saved.split_off("shop/d"));
    assert!(informer.health().stale.keys().eq(saved.keys()));
    let kinds: Vec<_> = disk.take_errors().iter().map(Error::kind).collect();
    assert_eq!(kinds, [ErrorKind::LimitExceeded; 3]);
}

#[tokio::test(start_paused = true)]
async fn a_failed_save_is_reported_and_tried_again() {
    let (disk, server) = (Disk::new(), server_with(&["a"]));
    fs::remove_dir(disk.folder.path()).unwrap();
    let informer = synced(disk.builder::<ConfigMap>(server.client())).await;
    sleep(MINUTE).await;
    disk.assert_one_error("cannot save");
    assert!(informer.health().is_current());
    fs::create_dir(disk.folder.path()).unwrap();
    sleep(5 * MINUTE).await;
    assert_eq!(disk.names(), ["cache"]);
}

#[tokio::test(start_paused = true)]
async fn a_folder_at_the_path_is_neither_read_nor_moved() {
    let disk = Disk::new();
    fs::create_dir(&disk.path).unwrap();
    let informer = synced(disk.builder::<ConfigMap>(server_with(&["a"]).client())).await;
    disk.assert_one_error("not a regular file");
    assert!(informer.save().await.unwrap_err().to_string().contains("not a regular file"));
    assert!(disk.path.is_dir() && disk.names() == ["cache"]);
}

#[tokio::test(start_paused = true)]
async fn a_save_removes_its_own_stale_temporaries_and_nothing_else() {
    let disk = Disk::new();
    let kept = ["cache.1111111111111111.tmp", "cache.notes.tmp", "cache2.0123456789abcdef.tmp"];
    for name in kept.iter().chain(&["cache.0123456789abcdef.tmp"]) {
        fs::write(disk.folder.path().join(name), "").unwrap();
    }
    let in_use = fs::File::open(disk.folder.path().join(kept[0])).unwrap();
    in_use.lock().unwrap();
    good_file(&disk).await;
    assert_eq!(disk.names(), [&["cache"], &kept[..]].concat());
}

#[cfg(unix)]
#[tokio::test(start_paused = true)]
async fn only_the_owner_can_read_the_file() {
    use std::os::unix::fs::PermissionsExt;
    let disk = Disk::new();
    good_file(&disk).await;
    assert_eq!(fs::metadata(&disk.path).unwrap().permissions().mode() & 0o777, 0o600);
}

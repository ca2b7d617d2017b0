//! Restarts from a cache file.

use super::*;

/// Runs an informer for a minute and `meanwhile`, and leaves its file.
async fn save(site: &Site, builder: InformerBuilder<ConfigMap>, meanwhile: impl FnOnce(&ApiServer)) {
    let informer = site.start(builder).await;
    meanwhile(&site.server);
    sleep(MINUTE).await;
    informer.shutdown().await;
}

#[tokio::test(start_paused = true)]
async fn a_restart_takes_the_difference_and_raises_only_what_is_new() {
    let last_changes: [fn(&ApiServer); 3] =
        [|_| (), |server| put(server, "n9", "second"), |server| delete(server, "n9")];
    for last_change in last_changes {
        let site = Site::new();
        save(&site, site.saving(), last_change).await;
        put(&site.server, "n99", "third");
        delete(&site.server, "n2");
        site.server.take_requests();
        site.server.inject(Fault::none().delayed(MINUTE / 6));
        let informer = site.saving().spawn();
        informer.wait_for_sync().await.unwrap();
        let mut listener = informer.subscribe();
        assert!(changes(&mut listener).is_empty() && !informer.health().is_current());
        informer.wait_until_current().await.unwrap();
        site.assert_mirrored_by(&informer);
        assert_eq!(changes(&mut listener), ["deleted n2", "updated n99"]);
        assert_eq!((site.requests(), snapshots(&informer)), ("metadata fetch*3 watch".into(), [0, 1]));
        assert!(informer.stats().received_bytes < 6 * OBJECT_BYTES as u64);
        assert_eq!((informer.health().disk_age, site.take_errors()), (None, vec![]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_file_of_another_history_is_replaced_whole() {
    let histories: [fn() -> ApiServer; 4] = [
        crate::seeded::server,
        // The same names, UIDs and versions.
        || Site::server("other"),
        || {
            let server = Site::server("other");
            (0..50).for_each(|number| put(&server, &format!("n{number}"), "later"));
            server
        },
        // It has passed the saved version, and is silent about the collection.
        || {
            let (server, nodes) = (crate::seeded::server(), kube_informer::testing::Workload::nodes(1, 120));
            put(&server, "n1", "other");
            nodes.load(&server);
            server
        },
    ];
    for history in histories {
        let mut site = Site::new();
        save(&site, site.saving(), |_| ()).await;
        site.server = history();
        let informer = site.start(site.saving()).await;
        site.assert_mirrored_by(&informer);
    }
}

#[tokio::test(start_paused = true)]
async fn a_restore_that_has_passed_the_saved_version_is_noticed() {
    let last_changes: [fn(&ApiServer); 2] = [|server| put(server, "n1", "lost"), |server| delete(server, "n1")];
    for last_change in last_changes {
        let site = Site::new();
        let backup = site.server.checkpoint();
        save(&site, site.saving(), last_change).await;
        site.server.restore(&backup);
        // This gives the version of the lost change to another one.
        ["n1", "n2", "n3"].iter().for_each(|name| put(&site.server, name, "after"));
        site.assert_mirrored_by(&site.start(site.saving()).await);
    }
}

#[tokio::test(start_paused = true)]
async fn a_restored_server_that_repeats_the_last_delete_is_noticed() {
    let site = Site::new();
    let backup = site.server.checkpoint();
    let write_and_delete = |server: &ApiServer, name| {
        put(server, name, "second");
        delete(server, "n9");
    };
    save(&site, site.saving(), |server| write_and_delete(server, "n1")).await;
    site.server.restore(&backup);
    write_and_delete(&site.server, "n2");
    site.assert_mirrored_by(&site.start(site.saving()).await);
}

#[tokio::test(start_paused = true)]
async fn a_stop_between_deletes_that_share_a_version_loses_none() {
    let site = Site::new();
    let informer = site.start(site.saving()).await;
    site.server.inject(Fault::after_bytes(OBJECT_BYTES * 3 / 2, BodyEnd::Hang).on(RequestKind::Watch));
    site.server.on_watches(WatchAction::Close);
    site.server.write_together(|| ["n1", "n2", "n3"].iter().for_each(|name| delete(&site.server, name)));
    sleep(Duration::from_secs(10)).await;
    assert_eq!(informer.store().len(), OBJECTS - 1);
    informer.shutdown().await;
    let informer = site.start(site.saving()).await;
    site.assert_mirrored_by(&informer);
    assert_eq!(snapshots(&informer), [0, 1]);
}

#[tokio::test(start_paused = true)]
async fn refused_keys_come_back_as_stale() {
    let site = Site::new();
    let builder = || site.saving().watch(|watch| watch.max_object_bytes(2 * OBJECT_BYTES));
    let large = "y".repeat(2 * OBJECT_BYTES);
    save(&site, builder(), |server| {
        ["n1", "new"].iter().for_each(|name| put(server, name, &large));
        put(server, "n2", "second");
    })
    .await;
    site.server.inject(Fault::refuse_connection().always());
    let informer = site.start(builder()).await;
    assert_eq!(informer.health().stale.keys().collect::<Vec<_>>(), ["ns/n1", "ns/new"]);
    site.server.clear_faults();
    sleep(2 * MINUTE).await;
    assert_eq!(informer.health().stale.keys().collect::<Vec<_>>(), ["ns/n1", "ns/new"]);
    assert_eq!(snapshots(&informer), [0, 1]);
    informer.shutdown().await;

    site.assert_mirrored_by(&site.start(site.saving()).await);
}

#[tokio::test(start_paused = true)]
async fn objects_that_code_has_shaped_are_kept_only_under_the_same_code_version() {
    let site = Site::new();
    // The two transforms agree on the objects that are sampled.
    let builder = |version: &str, is_new: bool| {
        let mark =
            move |map: &mut ConfigMap| map.immutable = Some(is_new && map.metadata.name.as_deref() == Some("n50"));
        site.builder().transform(mark).cache_file(site.file().code_version(version))
    };
    let runs = [("", false, [1, 0]), ("", true, [1, 0]), ("1", false, [1, 0]), ("1", false, [0, 1])];
    for (version, is_new, expected) in runs {
        let informer = site.start(builder(version, is_new)).await;
        assert_eq!(informer.store().get("ns/n50").unwrap().decode().unwrap().immutable, Some(is_new));
        assert_eq!(snapshots(&informer), expected);
        informer.shutdown().await;
    }

    // A save with no server does not pass the old objects off as the new code's.
    site.server.inject(Fault::refuse_connection().always());
    let offline = site.start(builder("2", true)).await;
    offline.save().await.unwrap();
    offline.shutdown().await;
    site.server.clear_faults();
    let informer = site.start(builder("2", true)).await;
    assert_eq!(informer.store().get("ns/n50").unwrap().decode().unwrap().immutable, Some(true));
    assert_eq!(std::fs::read_dir(site.folder.path()).unwrap().count(), 1);
}

#[tokio::test(start_paused = true)]
async fn the_setting_can_be_turned_on_and_off_over_one_file() {
    let site = Site::new();
    for (is_metered, expected) in [(false, [1, 0]), (true, [1, 0]), (true, [0, 1]), (false, [1, 0])] {
        let informer = site.start(site.saving().watch(|watch| watch.metered(is_metered))).await;
        assert_eq!(snapshots(&informer), expected);
        informer.shutdown().await;
        assert_eq!((site.take_errors(), std::fs::read_dir(site.folder.path()).unwrap().count()), (vec![], 1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_restart_does_not_put_off_a_periodic_relist() {
    let site = Site::new();
    let builder = |period| site.saving().watch(|watch| watch.relist_every(period));
    // A file from a run without the setting does not say when its last whole list was.
    save(&site, site.saving().watch(|watch| watch.metered(false)), |_| ()).await;
    for expected in [[1, 0], [0, 1]] {
        let informer = site.start(builder(600 * MINUTE)).await;
        assert_eq!(snapshots(&informer), expected);
        informer.shutdown().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_restart_after_many_changes_costs_little_more_than_a_list() {
    let site = Site::new();
    let first = site.start(site.saving()).await;
    first.shutdown().await;
    (0..10 * OBJECTS).for_each(|number| put(&site.server, &format!("n{}", number % OBJECTS), &number.to_string()));
    let second = site.start(site.saving()).await;
    site.assert_mirrored_by(&second);
    assert_eq!(site.requests(), "metadata list watch");
    assert!(second.stats().received_bytes < first.stats().received_bytes + 200 * OBJECTS as u64);
}

#[tokio::test(start_paused = true)]
async fn by_default_the_difference_is_taken_daily_and_a_whole_list_weekly() {
    let site = Site::new();
    let informer = site.start(site.builder()).await;
    sleep(6 * 24 * 60 * MINUTE - 2 * MINUTE).await;
    assert!(matches!(snapshots(&informer), [1, 6..=12]), "{:?}", snapshots(&informer));
    sleep(24 * 60 * MINUTE).await;
    assert_eq!(snapshots(&informer)[0], 2);
}

//! When an informer calls itself current.

use crate::{
    link::Link,
    rig::*,
    subject::{Settings, Subject},
};
use kube_informer::{
    State, WatchOptions,
    testing::{Fault, WatchAction, Workload},
};
use tokio::time::Instant;

/// Cuts the watch, makes changes that it misses, and returns the seconds from the check until the informer is current.
async fn recovery(rig: &Rig, changes: impl FnOnce()) -> f64 {
    rig.server.on_watches(WatchAction::Cut);
    changes();
    let start = Instant::now();
    pass(0.001).await;
    assert_eq!(rig.informer().health().state, State::Retrying);
    rig.informer().wait_until_current().await.unwrap();
    start.elapsed().as_secs_f64()
}

#[tokio::test(start_paused = true)]
async fn a_backlog_on_a_slow_link_has_come_before_the_cache_is_current() {
    for link in [Link::slow(8000.0), Link::slow(200.0), Link { block: Some(4096), ..Link::slow(8000.0) }] {
        let rig = Rig::behind(link, Subject::Informer, server(), LISTS).settled().await;
        pass(10.0).await;
        recovery(&rig, || (0..50).for_each(|number| put(&rig.server, &format!("n{number}"), &"x".repeat(3000)))).await;
        assert_eq!(rig.mirror.view(), rig.truth(), "{link:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_snapshot_is_followed_by_the_writes_that_it_missed() {
    let rig = Rig::behind(Link::slow(2000.0), Subject::Informer, filled(50, 2000), Settings::default());
    pass(20.0).await;
    put(&rig.server, "late", "first");
    rig.informer().wait_until_current().await.unwrap();
    assert!(rig.informer().get_checked("ns/late").unwrap().is_some());
}

#[tokio::test(start_paused = true)]
async fn a_quiet_collection_is_current_within_seconds_although_the_server_has_moved_on() {
    for has_bookmarks in [true, false] {
        let options = WatchOptions::new().labels("nothing").bookmarks(has_bookmarks);
        let informer = Rig::informer_with(server(), options);
        pass(10.0).await;
        let seconds = recovery(&informer, || put(&informer.server, "a", "second")).await;
        assert!(seconds < 3.1, "{seconds} s");
    }
}

#[tokio::test(start_paused = true)]
async fn a_busy_collection_is_current_within_seconds() {
    let rig = Rig::watching(Subject::Informer).await;
    let server = rig.server.clone();
    tokio::spawn(async move {
        for value in 0.. {
            put(&server, "a", &format!("{value}"));
            pass(0.05).await;
        }
    });
    assert!(recovery(&rig, || ()).await < 3.1);
}

#[tokio::test(start_paused = true)]
async fn a_collection_that_falls_quiet_during_its_recovery_is_current_within_seconds() {
    for (tenths, other_kind_moves) in (1..32).flat_map(|tenths| [(tenths, false), (tenths, true)]) {
        let rig = Rig::watching(Subject::Informer).await;
        let server = rig.server.clone();
        tokio::spawn(async move {
            pass(f64::from(tenths) / 10.0).await;
            delete(&server, "a");
            if other_kind_moves {
                Workload::nodes(1, 1).load(&server);
            }
        });
        let seconds = recovery(&rig, || ()).await;
        assert!(seconds < 4.1, "{seconds} s with a delete after {tenths} tenths of a second: {}", rig.requests());
    }
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_brings_nothing_hides_a_write_for_less_than_a_day() {
    for (options, is_mended) in
        [(WatchOptions::new(), true), (WatchOptions::new().relist_every(Default::default()), false)]
    {
        let rig = Rig::informer_with(server(), options).settled().await;
        // The watch skips the write, as one from a server's cache that has lost it.
        rig.send(bookmark(5)).await;
        rig.server.on_watches(WatchAction::Cut);
        put(&rig.server, "missed", "first");
        pass(11.0 * 3600.0).await;
        assert_eq!(rig.names(), ["a", "b", "c"]);
        pass(13.0 * 3600.0).await;
        assert_eq!(rig.mirror.view() == rig.truth(), is_mended);
    }
}

#[tokio::test(start_paused = true)]
async fn a_watcher_never_relists_of_its_own_accord() {
    let rig = Rig::watching(Subject::Runtime).await;
    pass(48.0 * 3600.0).await;
    assert!(rig.requests().split(' ').all(|request| request == "watch@4"));
}

#[tokio::test(start_paused = true)]
async fn a_401_that_lasts_says_that_a_new_client_may_be_needed() {
    let rig = Rig::watching(Subject::Informer).await;
    rig.reconnect_into([Fault::status(401, "Unauthorized").times(4)]);
    pass(60.0).await;
    let advised: Vec<_> = rig.mirror.error_texts().iter().map(|text| text.contains("new `Client`")).collect();
    assert_eq!(advised, [false, false, true, true]);
}

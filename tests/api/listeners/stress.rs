//! The listener rules where they are hardest to keep: long replays, idle followers, growing stores.

use super::{
    describe, drain,
    history::{History, View, contents},
    holding, relist_after, settle, subscribe, synced,
};
use futures::{FutureExt, StreamExt};
use kube_informer::{Event, Informer, ListenerOptions};
use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

/// The most that `count` rises by while the future that the runtime blocks on waits for one turn.
async fn most_in_a_turn(count: &AtomicUsize, until: usize) -> usize {
    let mut most = 0;
    while let before = count.load(Relaxed)
        && before < until
    {
        tokio::task::yield_now().await;
        most = most.max(count.load(Relaxed) - before);
    }
    most
}

#[tokio::test(start_paused = true)]
async fn a_replay_takes_turns_with_timers_whatever_is_queued_behind_it_and_however_dear_its_filter() {
    let (mut collection, informer) = synced(2000).await;
    let (events, calls) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)));
    let (listener, counter) = (informer.subscribe(), events.clone());
    (0..400).for_each(|key| collection.touch(key));
    settle().await;
    tokio::spawn(listener.for_each(move |_| std::future::ready(_ = counter.fetch_add(1, Relaxed))));
    assert!(most_in_a_turn(&events, 2400).await <= 300);

    let counter = calls.clone();
    let filtered =
        informer.subscribe_with(ListenerOptions::new().filter(move |_| counter.fetch_add(1, Relaxed) == usize::MAX));
    tokio::spawn(filtered.count());
    assert!(most_in_a_turn(&calls, 2000).await <= 400);
}

#[tokio::test(start_paused = true)]
async fn a_stalled_listener_with_a_half_full_queue_does_not_slow_the_watch() {
    let mut collection = super::Collection::new();
    collection.server.set_history(10_000);
    let ((informer, run), polls) = (Informer::builder(collection.api()).build(), Arc::new(AtomicUsize::new(0)));
    let (mut run, counter) = (Box::pin(run), polls.clone());
    tokio::spawn(std::future::poll_fn(move |cx| (counter.fetch_add(1, Relaxed), run.poll_unpin(cx)).1));
    settle().await;
    let _stalled = subscribe(&informer, holding(2000));
    (0..1999).for_each(|_| collection.touch(0));
    settle().await;
    assert!(polls.load(Relaxed) < 100 && informer.stats().queued_events == 1999, "{polls:?}");
}

#[tokio::test(start_paused = true)]
async fn a_filtered_listener_pins_only_its_view_whether_it_is_unread_lagging_or_behind_a_relist() {
    let (mut collection, informer) = synced(300).await;
    let one_key = || holding(1).filter(|object| object.name() == "0");
    let (unread, mut lagging) = (informer.subscribe_with(one_key()), subscribe(&informer, one_key()));
    let mut follower = informer.follow("ns/1");
    follower.until(|state| state.is_some()).await.unwrap();
    [0, 0, 0].into_iter().chain(2..300).for_each(|key| collection.touch(key));
    settle().await;
    assert_eq!(informer.stats().versions, 300 + 2);
    relist_after(&mut collection, |collection| (0..300).for_each(|key| collection.touch(key))).await;
    assert_eq!(informer.stats().versions, 300 + 3);
    assert_eq!(drain(&mut lagging), ["updated 0=2 from 1", "missed 2", "updated 0=5 from 2"]);
    drop((unread, follower));
    assert_eq!(informer.stats().versions, 300);
}

#[tokio::test(start_paused = true)]
async fn a_store_that_grows_faster_than_a_listener_reads_starves_no_key() {
    let (mut collection, informer) = synced(20).await;
    let (mut listener, mut history) = (informer.subscribe_with(holding(2)), History::new(View::default(), &informer));
    let store = informer.store();
    for round in 0..40 {
        (0..40).for_each(|new| collection.touch(20 + 40 * round + new));
        collection.touch(0);
        settle().await;
        std::iter::from_fn(|| listener.try_recv()).take(20).for_each(|event| history.record(&event, &store));
        history.assert_fair(&contents(&store), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn a_relist_that_overtakes_queued_events_says_so_and_one_that_changes_nothing_leaves_them() {
    for (is_changed, expected, dropped) in [(true, "missed 2", 2), (false, "added 9=1 deleted 9=1", 0)] {
        let (mut collection, informer) = synced(3).await;
        let mut listener = informer.subscribe();
        listener.try_recv();
        collection.touch(9);
        collection.delete(9);
        relist_after(&mut collection, |collection| (0..usize::from(is_changed)).for_each(|_| collection.touch(2)))
            .await;
        let events = std::iter::from_fn(|| listener.try_recv());
        let rest = events.filter(|event| !matches!(event, Event::Added { initial: true, .. } | Event::Synced));
        assert_eq!(rest.map(|event| describe(&event)).collect::<Vec<_>>().join(" "), expected);
        assert_eq!(informer.stats().dropped_events, dropped);
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_that_leaves_the_view_and_returns_in_another_slot_during_a_catch_up_is_deleted_first() {
    let (mut collection, informer) = synced(4).await;
    let mut listener = subscribe(&informer, View { only_visible: true, only_watched: false }.options().max_events(1));
    [0, 0].into_iter().for_each(|key| collection.touch(key));
    collection.edit(3, |facts| facts.is_visible = false);
    settle().await;
    assert_eq!(std::iter::from_fn(|| listener.try_recv()).take(3).count(), 3);
    [3, 1].into_iter().for_each(|key| collection.delete(key));
    collection.touch(3);
    settle().await;
    assert_eq!(drain(&mut listener), ["tombstone 1=1", "tombstone 3=1", "added 3=1", "missed 2"]);
}

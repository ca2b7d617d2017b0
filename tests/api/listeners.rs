//! What listeners promise: by example, and under seeded random operations.

#[path = "../common/history.rs"]
mod history;
#[path = "listeners/script.rs"]
mod script;
#[path = "listeners/stress.rs"]
mod stress;

use futures::StreamExt;
use history::{Facts, History, View};
use k8s_openapi::api::core::v1::ConfigMap;
use kube_informer::{Event, Informer, Listener, ListenerOptions, testing::WatchAction};
use script::{Collection, Reached};
use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};
use tokio::time::sleep;

async fn settle() {
    sleep(Duration::from_millis(1)).await;
}

/// An informer that has synced keys `0..keys`, each at value 1.
async fn synced(keys: usize) -> (Collection, Informer<ConfigMap>) {
    let mut collection = Collection::new();
    collection.server.set_history(100_000);
    (0..keys).for_each(|key| collection.touch(key));
    let informer = Informer::builder(collection.api()).spawn();
    informer.wait_for_sync().await.unwrap();
    (collection, informer)
}

/// A listener that is past its initial replay.
fn subscribe(informer: &Informer<ConfigMap>, options: ListenerOptions<ConfigMap>) -> Listener<ConfigMap> {
    let mut listener = informer.subscribe_with(options);
    assert_eq!(drain(&mut listener).last().unwrap(), "synced");
    listener
}

fn holding(events: usize) -> ListenerOptions<ConfigMap> {
    ListenerOptions::new().max_events(events)
}

/// The kind of the event, the key and its watched values.
fn describe(event: &Event<ConfigMap>) -> String {
    let object = event.object().map(|object| format!("{}={}", object.name(), Facts::of(object).watched));
    let object = object.unwrap_or_default();
    match event {
        Event::Added { initial: true, .. } => format!("initial {object}"),
        Event::Added { .. } => format!("added {object}"),
        Event::Updated { old, .. } => format!("updated {object} from {}", Facts::of(old).watched),
        Event::Deleted { final_state_unknown: true, .. } => format!("tombstone {object}"),
        Event::Deleted { .. } => format!("deleted {object}"),
        Event::Resync { .. } => format!("resync {object}"),
        Event::Lagged { missed, .. } => format!("missed {missed}"),
        Event::Synced => "synced".into(),
        _ => panic!("unexpected {event:?}"),
    }
}

fn drain(listener: &mut Listener<ConfigMap>) -> Vec<String> {
    std::iter::from_fn(|| listener.try_recv()).map(|event| describe(&event)).collect()
}

/// Makes the informer miss the writes, and learn of them from a new snapshot.
async fn relist_after(collection: &mut Collection, writes: impl FnOnce(&mut Collection)) {
    collection.server.on_watches(WatchAction::Expire);
    settle().await;
    writes(collection);
    sleep(Duration::from_secs(40)).await;
}

#[tokio::test(start_paused = true)]
async fn a_stalled_listener_holds_up_neither_the_watch_nor_another_listener() {
    let (mut collection, informer) = synced(1).await;
    let (_stalled, mut prompt) = (subscribe(&informer, holding(1)), subscribe(&informer, holding(1)));
    for value in 2..50 {
        collection.touch(0);
        assert_eq!(describe(&prompt.next().await.unwrap()), format!("updated 0={value} from {}", value - 1));
        assert_eq!(history::contents(&informer.store()), collection.expected);
    }
    assert_eq!(informer.stats().lagging_listeners, 1);
}

#[tokio::test(start_paused = true)]
async fn a_filter_may_read_the_informer_on_the_watch_and_during_a_catch_up() {
    let (mut collection, informer) = synced(1).await;
    let inner = informer.clone();
    let options = holding(1).filter(move |_| inner.store().len() == inner.stats().objects);
    let mut listener = subscribe(&informer, options);
    (0..3).for_each(|_| collection.touch(0));
    settle().await;
    assert_eq!(drain(&mut listener), ["updated 0=2 from 1", "missed 2", "updated 0=4 from 2"]);
}

#[tokio::test(start_paused = true)]
async fn a_listener_that_keeps_up_gets_a_whole_burst_in_order_through_any_queue() {
    for options in
        [holding(0), holding(1), holding(7), holding(1024), holding(1024).max_bytes(1), holding(9).max_bytes(4_000)]
    {
        let (mut collection, informer) = synced(1).await;
        let expected: Vec<_> = (1..1_100).map(|value| format!("updated 0={} from {value}", value + 1)).collect();
        let read = || subscribe(&informer, options.clone()).map(|event| describe(&event)).take(expected.len());
        let (in_a_task, in_the_test) = (tokio::spawn(read().collect::<Vec<_>>()), read());
        for round in 0..expected.len() {
            // An update that shrinks an object still weighs what its old version does.
            collection.edit(0, |facts| (facts.watched, facts.padding) = (facts.watched + 1, round % 50 / 49 * 5_000));
        }
        let received = tokio::time::timeout(Duration::from_secs(1), in_the_test.collect::<Vec<_>>()).await;
        assert_eq!(informer.stats().dropped_events, 0, "{options:?}");
        assert!(received.unwrap() == expected && in_a_task.await.unwrap() == expected, "{options:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn replacing_a_large_object_does_not_overflow_a_listener_that_keeps_up() {
    let (mut collection, informer) = synced(2).await;
    collection.edit(1, |facts| facts.padding = 20_000);
    settle().await;
    let reader = tokio::spawn(subscribe(&informer, holding(100).max_bytes(10_000)).take(3).collect::<Vec<_>>());
    collection.touch(0);
    collection.replace(1);
    let events: Vec<_> = reader.await.unwrap().iter().map(describe).collect();
    assert_eq!(events, ["updated 0=2 from 1", "tombstone 1=1", "added 1=0"]);
}

#[tokio::test(start_paused = true)]
async fn an_overflow_is_counted_and_caught_up_from_the_cache_alone() {
    for options in [holding(2), holding(100).max_bytes(900)] {
        let (mut collection, informer) = synced(1).await;
        let mut listener = subscribe(&informer, options);
        (0..10).for_each(|_| collection.touch(0));
        settle().await;
        assert_eq!((listener.depth(), informer.stats().dropped_events), (2, 8));
        let requests = collection.server.request_count();
        let events: Vec<_> = listener.by_ref().take(4).map(|event| describe(&event)).collect().await;
        assert_eq!(events, ["updated 0=2 from 1", "updated 0=3 from 2", "missed 8", "updated 0=11 from 3"]);
        assert_eq!((collection.server.request_count(), informer.stats().catch_ups), (requests, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_catch_up_is_a_legal_history_of_each_key() {
    let (mut collection, informer) = synced(4).await;
    let mut listener = subscribe(&informer, holding(1));
    [0, 0, 0, 1, 8, 9].into_iter().for_each(|key| collection.touch(key));
    [1, 8].into_iter().for_each(|key| collection.delete(key));
    collection.replace(2);
    settle().await;
    let mut events = drain(&mut listener);
    assert_eq!(events[..4], ["updated 0=2 from 1", "missed 8", "tombstone 1=1", "tombstone 2=1"]);
    events[4..].sort();
    assert_eq!(events[4..], ["added 2=0", "added 9=1", "updated 0=4 from 2"]);
    collection.delete(3);
    assert_eq!(describe(&listener.next().await.unwrap()), "deleted 3=1");
}

#[tokio::test(start_paused = true)]
async fn a_stalled_listener_pins_one_version_of_each_key_until_it_drains_or_goes() {
    for is_dropped in [false, true] {
        let (mut collection, informer) = synced(10).await;
        let mut listener = subscribe(&informer, holding(4));
        for round in 0..100 {
            (0..10).chain([100 + round]).for_each(|key| collection.touch(key));
            collection.delete(100 + round);
            settle().await;
            assert_eq!(informer.stats().versions, if round == 0 { 10 + 10 } else { 10 + 10 + 4 });
        }
        if is_dropped {
            drop(listener)
        } else {
            drop(drain(&mut listener))
        }
        assert_eq!(informer.stats().versions, 10);
    }
}

#[tokio::test(start_paused = true)]
async fn under_endless_overload_every_key_is_delivered_in_bounded_time() {
    const KEYS: usize = 70;
    let (mut collection, informer) = synced(KEYS).await;
    let (mut listener, mut history) = (informer.subscribe_with(holding(2)), History::new(View::default(), &informer));
    let mut delivered_at: BTreeMap<String, usize> = (0..KEYS).map(|key| (key.to_string(), 0)).collect();
    for round in 0..6 * KEYS {
        // Each key changes every 14 rounds, and others come and go.
        (0..5).for_each(|offset| collection.touch((round * 5 + offset) % KEYS));
        collection.replace(KEYS + round % 3);
        settle().await;
        let event = listener.next().await.unwrap();
        history.record(&event, &informer.store());
        if let Some(at) = event.object().and_then(|object| delivered_at.get_mut(object.name())) {
            *at = round;
        }
        assert!(delivered_at.values().all(|at| round - at < KEYS + 15), "round {round}: {delivered_at:?}");
    }
    assert!(history.has_synced && history.lags > 3);
}

#[tokio::test(start_paused = true)]
async fn replays_relists_and_resyncs_pass_a_small_queue_without_an_overflow() {
    let (mut collection, informer) = synced(3).await;
    let mut listener = informer.subscribe_with(holding(1).resync(Duration::from_secs(60)));
    assert_eq!(drain(&mut listener), ["initial 0=1", "initial 1=1", "initial 2=1", "synced"]);
    relist_after(&mut collection, |collection| {
        collection.delete(0);
        [1, 1, 3].into_iter().for_each(|key| collection.touch(key));
    })
    .await;
    assert_eq!(listener.depth(), 0);
    assert_eq!(drain(&mut listener), ["tombstone 0=1", "updated 1=3 from 1", "added 3=1"]);
    let events: Vec<_> = listener.take(3).map(|event| describe(&event)).collect().await;
    assert_eq!(events, ["resync 1=3", "resync 2=1", "resync 3=1"]);
    assert_eq!(informer.stats().dropped_events, 0);
}

#[tokio::test(start_paused = true)]
async fn replayed_adds_stay_initial_through_an_overflow() {
    let (mut collection, informer) = synced(3).await;
    let mut listener = informer.subscribe_with(holding(1));
    assert_eq!(describe(&listener.next().await.unwrap()), "initial 0=1");
    [0, 1, 3].into_iter().for_each(|key| collection.touch(key));
    settle().await;
    let expected = ["missed 3", "initial 1=2", "initial 2=1", "added 3=1", "synced", "updated 0=2 from 1"];
    assert_eq!(drain(&mut listener), expected);
}

#[tokio::test(start_paused = true)]
async fn a_filtered_listener_sees_its_view_and_pins_nothing_outside_it() {
    let (mut collection, informer) = synced(1).await;
    let mut listener = subscribe(&informer, View { only_visible: true, only_watched: true }.options().max_events(3));
    (1..50).for_each(|padding| collection.edit(0, |facts| facts.padding = padding));
    settle().await;
    assert_eq!((listener.depth(), informer.stats().versions), (0, 1));
    collection.touch(0);
    collection.edit(0, |facts| facts.is_visible = false);
    (0..10).for_each(|_| collection.touch(0));
    collection.edit(0, |facts| facts.is_visible = true);
    settle().await;
    assert_eq!(drain(&mut listener), ["updated 0=2 from 1", "deleted 0=2", "added 0=12"]);
}

#[tokio::test(start_paused = true)]
async fn an_object_that_left_the_view_unseen_and_goes_during_a_catch_up_is_still_deleted() {
    let (mut collection, informer) = synced(2).await;
    let mut listener = subscribe(&informer, View { only_visible: true, only_watched: false }.options());
    relist_after(&mut collection, |collection| {
        collection.touch(0);
        collection.edit(1, |facts| facts.is_visible = false);
    })
    .await;
    assert_eq!(describe(&listener.next().await.unwrap()), "updated 0=2 from 1");
    collection.delete(1);
    settle().await;
    assert_eq!(drain(&mut listener), ["tombstone 1=1"]);
}

#[tokio::test(start_paused = true)]
async fn a_filter_that_panics_is_reported_and_costs_that_version_alone() {
    let (mut collection, errors) = (Collection::new(), Arc::new(Mutex::new(Vec::new())));
    let sink = errors.clone();
    let informer = Informer::builder(collection.api()).on_error(move |error| sink.lock().unwrap().push(error)).spawn();
    informer.wait_for_sync().await.unwrap();
    let mut listener = subscribe(&informer, holding(9).filter(|object| object.name() != "0" || panic!("on purpose")));
    (0..2).for_each(|key| collection.touch(key));
    settle().await;
    assert_eq!(drain(&mut listener), ["added 1=1"]);
    let errors: Vec<_> = errors.lock().unwrap().iter().map(ToString::to_string).collect();
    assert_eq!(errors, [r#"object "ns/0": in /api/v1/configmaps: a filter panicked"#]);
}

/// `LISTENER_SEEDS` sets how many scripts are played.
#[test]
fn random_writes_faults_and_stalls_keep_every_rule() {
    let mut reached = Reached::default();
    for seed in 0..std::env::var("LISTENER_SEEDS").map_or(30, |seeds| seeds.parse().unwrap()) {
        let mut script = [0; 1_000];
        fastrand::Rng::with_seed(seed).fill(&mut script);
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| script::play(&script, &mut reached)));
        assert!(outcome.is_ok(), "failed with seed {seed}");
    }
    assert!([reached.lags, reached.tombstones, reached.resyncs].iter().all(|&count| count > 20), "{reached:?}");
}

//! What a listener that does not read may hold, and that it gives all of it back.

use crate::{heap, support::*};
use k8s_openapi::api::core::v1::{ConfigMap, Node};
use kube::Api;
use kube_informer::{Event, Informer, Listener, ListenerOptions, Paths, testing::Workload};

fn stalled(informer: &Informer<ConfigMap>, options: ListenerOptions<ConfigMap>) -> Listener<ConfigMap> {
    let mut listener = informer.subscribe_with(options);
    assert_eq!(drain(&mut listener), informer.store().len() + 1);
    listener
}

async fn updates_over_a_hundred_keys(updates: usize) {
    let (server, client) = server();
    (0..100).for_each(|step| touch(&server, 100, step));
    let informer = synced(builder(&client)).await;
    let mut listener = stalled(&informer, ListenerOptions::new());
    let before = Mark::now().await;
    paced(0..2000, |step| touch(&server, 100, step)).await;
    let warm = Mark::now().await;
    paced(2000..updates, |step| touch(&server, 100, step)).await;

    Mark::now().await.assert_flat_since(warm, before);
    let (stats, missed) = (informer.stats(), updates as u64 - 1024);
    assert_eq!((listener.depth(), stats.lagging_listeners, stats.dropped_events), (1024, 1, missed));
    let mut events = std::iter::from_fn(|| listener.try_recv());
    assert!(matches!(events.nth(1024), Some(Event::Lagged { missed: told, .. }) if told == missed));
    assert_eq!((events.count(), informer.stats().versions), (100, 100));
    assert_at_most("what stays after draining", heap::live() - before.heap, 16 * KB);
}

#[tokio::test(start_paused = true)]
async fn a_blocked_listener_is_bounded_visible_and_released() {
    updates_over_a_hundred_keys(20_000).await;
}

#[tokio::test(start_paused = true)]
#[ignore = "slow: run with --ignored"]
async fn a_blocked_listener_is_bounded_through_a_million_updates() {
    updates_over_a_hundred_keys(1_000_000).await;
}

#[tokio::test(start_paused = true)]
async fn a_stalled_listener_holds_its_queue_and_one_old_version_of_each_key() {
    let (server, client) = server();
    let (mut rng, keys, queue) = (fastrand::Rng::with_seed(1), 200, 16);
    let mut rewrite =
        |step| put(&server, &format!("map-{}", step % keys), &format!("{:?}", random_text(&mut rng, 2000)));
    (0..keys).for_each(&mut rewrite);
    let informer = synced(builder(&client)).await;
    let listener = stalled(&informer, ListenerOptions::new().max_events(queue));
    paced(0..10 * keys, rewrite).await;

    assert!(informer.stats().versions <= 2 * keys + queue, "{:?}", informer.stats());
    let held = freed_by_dropping(listener).await;
    assert_eq!(informer.stats().versions, keys);
    let one_version = freed_by_dropping(informer).await / keys as isize;
    assert_at_most("what the listener held", held, one_version * (keys + queue) as isize);
}

#[tokio::test(start_paused = true)]
async fn objects_that_come_and_go_cost_a_stalled_listener_nothing() {
    let (server, client) = server();
    (0..100).for_each(|step| touch(&server, 100, step));
    let informer = synced(builder(&client)).await;
    let mut listener = stalled(&informer, ListenerOptions::new().max_events(2));
    let come_and_go = |step: usize| match step % 2 {
        0 => put(&server, &format!("passing-{step}"), "{}"),
        _ => delete(&server, &format!("passing-{}", step - 1)),
    };
    paced(0..100, come_and_go).await;
    let warm = Mark::now().await;
    paced(100..20_000, come_and_go).await;

    assert_at_most("the growth", heap::live() - warm.heap, 4 * KB);
    assert_eq!(drain(&mut listener), 3, "the two queued events, and the notice that it lagged");
}

#[tokio::test(start_paused = true)]
async fn the_byte_limit_bounds_a_queue_of_large_objects() {
    let (server, client) = server();
    let mut rng = fastrand::Rng::with_seed(1);
    let mut rewrite = |_| put(&server, "large", &format!("{:?}", random_text(&mut rng, 20_000)));
    rewrite(0);
    let informer = synced(builder(&client)).await;
    let listener = stalled(&informer, ListenerOptions::new().max_bytes(200_000));
    paced(0..200, rewrite).await;

    assert!(listener.depth() > 1);
    assert_at_most("what the listener held", freed_by_dropping(listener).await, 200 * KB);
}

#[tokio::test(start_paused = true)]
async fn a_listener_that_skips_heartbeats_pins_none_of_them() {
    let (server, client) = server();
    let mut workload = Workload::nodes(1, 50).heartbeats_only();
    workload.load(&server);
    let informer = synced(Informer::builder(Api::<Node>::all(client))).await;
    let mut listener = informer.subscribe_with(ListenerOptions::new().ignore(Paths::heartbeats()));
    assert_eq!(drain(&mut listener), 51);
    change(&mut workload, &server, 500).await;

    assert_eq!((listener.depth(), informer.stats().versions), (0, 50));
    assert_at_most("what the listener held", freed_by_dropping(listener).await, 8 * KB);
}

#[tokio::test(start_paused = true)]
async fn ten_thousand_listeners_at_once_are_freed_with_no_further_traffic() {
    let (server, client) = server();
    (0..10).for_each(|step| touch(&server, 10, step));
    let informer = synced(builder(&client)).await;
    let before = Mark::now().await;
    let listeners: Vec<_> = (0..10_000).map(|_| stalled(&informer, ListenerOptions::new())).collect();
    paced(0..10, |step| touch(&server, 10, step)).await;
    assert_eq!((informer.stats().listeners, informer.stats().queued_events), (10_000, 100_000));
    Mark::now().await.assert_same_tasks(before);

    drop(listeners);
    assert_eq!((informer.stats().listeners, informer.stats().versions), (0, 10));
    assert_at_most("what stays", heap::live() - before.heap, 16 * KB);
}

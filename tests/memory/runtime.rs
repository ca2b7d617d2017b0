//! The same incidents and bounds, for programs written against kube-runtime's API.

use crate::{
    heap,
    incidents::{HOURS_IN_A_WEEK, Tally, load_four_kinds, pass_troubled_hours},
    observers::Observers,
    support::*,
};
use futures::{FutureExt, Stream, StreamExt};
use k8s_openapi::api::core::v1::{ConfigMap, Node};
use kube::{Api, Client, api::DynamicObject};
use kube_informer::{
    runtime::{
        Controller, WatchStreamExt,
        controller::{Action, Config},
        reflector::{self, store::Writer},
        watcher,
    },
    testing::Workload,
};
use std::{future::ready, io, sync::Arc, time::Duration};
use tokio::{task::JoinHandle, time::sleep};

fn drive(stream: impl Stream + Send + 'static) -> JoinHandle<()> {
    tokio::spawn(stream.for_each(|_| ready(())))
}

fn controller(client: &Client) -> Controller<ConfigMap> {
    Controller::new(Api::all(client.clone()), watcher::Config::default())
}

fn retry<K, C>(_: Arc<K>, _: &io::Error, _: Arc<C>) -> Action {
    Action::requeue(MINUTE)
}

#[tokio::test(start_paused = true)]
async fn a_stalled_subscriber_does_not_grow_or_stall_the_watch() {
    let (server, client) = server();
    let mut workload = Workload::nodes(1, 20).heartbeats_only();
    workload.load(&server);
    let idle = Mark::now().await;
    let (store, writer) = reflector::store_shared::<Node>(64);
    let (stalled, events) = (writer.subscribe().unwrap(), Tally::default());
    let counted = events.clone();
    let stream = watcher(Api::all(client.clone()), watcher::Config::default()).reflect_shared(writer);
    let task = drive(stream.applied_objects().map(move |node| node.map(|_| counted.add())));
    store.wait_until_ready().await.unwrap();

    change(&mut workload, &server, 300).await;
    let warm = Mark::now().await;
    change(&mut workload, &server, 700).await;

    Mark::now().await.assert_flat_since(warm, idle);
    assert_eq!(events.get(), 1020);
    task.abort();
    drop(stalled);
    Mark::now().await.assert_same_tasks(idle);
}

#[tokio::test(start_paused = true)]
async fn a_stalled_reconciler_does_not_grow() {
    let (server, client) = server();
    (0..100).for_each(|step| touch(&server, 100, step));
    let idle = Mark::now().await;
    let controller = controller(&client).with_config(Config::default().concurrency(2));
    let store = controller.store();
    let task = drive(controller.run(|_, _| std::future::pending(), retry, Arc::new(())));
    store.wait_until_ready().await.unwrap();

    paced(0..2000, |step| touch(&server, 100, step)).await;
    let warm = Mark::now().await;
    paced(2000..8000, |step| touch(&server, 100, step)).await;

    Mark::now().await.assert_flat_since(warm, idle);
    let last = store.get(&reflector::ObjectRef::new("map-99").within("default")).unwrap();
    assert_eq!(last.data.as_ref().unwrap()["step"], "000007999");
    task.abort();
    Mark::now().await.assert_same_tasks(idle);
}

#[tokio::test(start_paused = true)]
async fn a_hundred_thousand_dropped_subscribers_leave_nothing() {
    let (server, client) = server();
    (0..5).for_each(|step| touch(&server, 5, step));
    let idle = Mark::now().await;
    let (_store, writer) = reflector::store_shared::<ConfigMap>(64);
    let first = writer.subscribe().unwrap();
    let task = drive(watcher(Api::all(client.clone()), watcher::Config::default()).reflect_shared(writer));
    let (mut warm, mut delivered) = (idle, 0);
    for round in 0..1000 {
        let mut subscribers = vec![first.clone(); 100];
        // The second half of the rounds has no traffic.
        if round < 500 {
            touch(&server, 5, round);
        }
        settle().await;
        delivered += usize::from(subscribers[0].next().now_or_never().is_some());
        drop(subscribers);
        if round == 99 {
            warm = Mark::now().await;
        }
    }
    Mark::now().await.assert_flat_since(warm, idle);
    assert!(delivered >= 500, "only {delivered} were delivered");
    task.abort();
    Mark::now().await.assert_same_tasks(idle);
}

#[tokio::test(start_paused = true)]
async fn a_week_of_requeues_and_reconnects_grows_no_log_context_and_no_series() {
    let observers = Observers::default();
    let _installed = observers.install();
    let (server, client) = server();
    (0..5).for_each(|step| touch(&server, 5, step));
    let (idle, reconciles) = (Mark::now().await, Arc::new(Tally::default()));
    let reconcile = |_, reconciles: Arc<Tally>| async move {
        tracing::info!("reconciling");
        match reconciles.add() % 7 {
            0 => Err(io::Error::other("a passing failure")),
            _ => Ok(Action::requeue(10 * MINUTE)),
        }
    };
    let task = drive(controller(&client).run(reconcile, retry, reconciles.clone()));

    pass_troubled_hours(&server, 0..10).await;
    let (warm, series, longest_line) = (Mark::now().await, observers.series(), observers.take_longest_line());
    pass_troubled_hours(&server, 10..10 + HOURS_IN_A_WEEK).await;

    Mark::now().await.assert_flat_since(warm, idle);
    assert_eq!(observers.series(), series);
    assert!((1..=longest_line + 32).contains(&observers.take_longest_line()), "log lines have grown");
    assert!(reconciles.get() > 5_000 && server.request_count() > 2_000);
    task.abort();
    Mark::now().await.assert_same_tasks(idle);
}

async fn unchanging_custom_resources(hours: usize) {
    let (server, client) = server();
    let kinds = load_four_kinds(&server);
    let idle = Mark::now().await;
    let running = kinds.map(|kind| {
        let (api, writer) = (Api::<DynamicObject>::all_with(client.clone(), &kind), Writer::new(kind));
        (writer.as_reader(), drive(watcher(api, watcher::Config::default()).default_backoff().reflect(writer)))
    });

    pass_troubled_hours(&server, 0..5).await;
    let warm = Mark::now().await;
    pass_troubled_hours(&server, 5..5 + hours).await;

    Mark::now().await.assert_flat_since(warm, idle);
    assert!(running.iter().all(|(store, _)| store.len() == 100) && server.request_count() > 50 * hours as u64);
    running.iter().for_each(|(_, task)| task.abort());
    Mark::now().await.assert_same_tasks(idle);
}

#[tokio::test(start_paused = true)]
async fn four_hundred_unchanging_custom_resources_do_not_grow_in_a_day() {
    unchanging_custom_resources(24).await;
}

#[tokio::test(start_paused = true)]
#[ignore = "slow: run with --ignored"]
async fn four_hundred_unchanging_custom_resources_do_not_grow_in_a_week() {
    unchanging_custom_resources(HOURS_IN_A_WEEK).await;
}

#[tokio::test(start_paused = true)]
async fn a_thousand_starts_and_stops_of_a_busy_controller_finish_their_work_and_leave_nothing() {
    let (server, client) = server();
    (0..5).for_each(|step| touch(&server, 5, step));
    let idle = Mark::now().await;
    let mut warm = idle;
    for cycle in 0..1000 {
        let finished = Arc::new(Tally::default());
        let reconcile = |_, finished: Arc<Tally>| async move {
            sleep(Duration::from_secs(2)).await;
            finished.add();
            Ok(Action::requeue(MINUTE))
        };
        let controller = controller(&client).graceful_shutdown_on(sleep(Duration::from_secs(1)));
        drive(controller.run(reconcile, retry, finished.clone())).await.unwrap();
        assert_eq!((finished.get(), server.open_watches()), (5, 0));
        if cycle == 9 {
            warm = Mark::now().await;
        }
    }
    Mark::now().await.assert_flat_since(warm, idle);
    warm.assert_same_tasks(idle);
}

#[tokio::test(start_paused = true)]
async fn a_store_shrinks_back_after_unique_objects() {
    let (server, client) = server();
    let (store, writer) = reflector::store::<ConfigMap>();
    drive(watcher(Api::all(client), watcher::Config::default()).reflect(writer));
    store.wait_until_ready().await.unwrap();
    let empty = Mark::now().await;
    paced(0..8000, |step| touch(&server, 8000, step)).await;
    assert_eq!(store.len(), 8000);
    paced(0..8000, |key| delete(&server, &format!("map-{key}"))).await;

    assert!(store.is_empty());
    Mark::now().await.assert_flat_since(empty, empty);
}

#[tokio::test(start_paused = true)]
async fn the_heap_falls_back_when_scans_of_the_store_stop() {
    let (server, client) = server();
    Workload::nodes(1, 100).load(&server);
    let (store, writer) = reflector::store::<Node>();
    drive(watcher(Api::all(client), watcher::Config::default()).reflect(writer));
    store.wait_until_ready().await.unwrap();
    let before = Mark::now().await;

    assert_eq!(store.state().len(), 100);
    assert_at_most("what one pass keeps", heap::live() - before.heap, 100 * KB);
    assert_eq!(store.state().len(), 100);
    assert!(heap::live() - before.heap > 2 * MB, "the copies should be what is measured");
    sleep(3 * MINUTE).await;
    Mark::now().await.assert_flat_since(before, before);
}

//! Five ways in which controllers have run out of memory, or failed to stop, in production.

use crate::{observers::Observers, support::*};
use k8s_openapi::api::core::v1::Node;
use kube::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind},
};
use kube_informer::{
    EventHandler, Informer,
    testing::{ApiServer, Fault, WatchAction, Workload},
    workqueue::WorkQueue,
};
use serde_json::Value;
use std::{
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};
use tokio::time::sleep;

pub const HOURS_IN_A_WEEK: usize = 7 * 24;

#[derive(Clone, Default)]
pub struct Tally(Arc<AtomicUsize>);

impl Tally {
    pub fn add(&self) -> usize {
        self.0.fetch_add(1, Relaxed) + 1
    }

    pub fn get(&self) -> usize {
        self.0.load(Relaxed)
    }
}

/// Each hour the watches break in one of five ways, besides timing out every few minutes.
pub async fn pass_troubled_hours(server: &ApiServer, hours: Range<usize>) {
    for hour in hours {
        match hour % 5 {
            0 => server.on_watches(WatchAction::Expire),
            1 => server.on_watches(WatchAction::Silence),
            2 => server.inject(Fault::status(500, "InternalError").times(3)),
            3 => server.inject(Fault::refuse_connection().times(3)),
            _ => server.on_watches(WatchAction::Cut),
        }
        sleep(60 * MINUTE).await;
    }
}

/// 100 custom resources of each of four kinds.
pub fn load_four_kinds(server: &ApiServer) -> [ApiResource; 4] {
    ["Queue", "Topic", "Bucket", "Role"].map(|kind| {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("messaging.example.com", "v1", kind));
        for json in Workload::custom_resources(kind.as_bytes()[0].into(), 100).objects() {
            let mut object: Value = serde_json::from_slice(json).unwrap();
            object["kind"] = kind.into();
            server.put_raw(&resource, object.to_string()).unwrap();
        }
        resource
    })
}

fn enqueue<K>(queue: &WorkQueue) -> EventHandler<K> {
    let queue = queue.clone();
    EventHandler::new().on_event(move |event| event.object().into_iter().for_each(|one| queue.add(one.key().into())))
}

async fn stalled_handler(nodes: usize, heartbeats: usize) {
    let (server, client) = server();
    let mut workload = Workload::nodes(1, nodes).heartbeats_only();
    workload.load(&server);
    let idle = Mark::now().await;
    let informer = synced(Informer::builder(Api::<Node>::all(client.clone()))).await;
    let stalled = informer.add_event_handler(EventHandler::new().on_update_async(|_, _| std::future::pending()));
    let updates = Tally::default();
    let counted = updates.clone();
    let healthy = informer.add_event_handler(EventHandler::new().on_update(move |_, _| _ = counted.add()));
    settle().await;

    let warm_up = 1100 + 8 * nodes;
    change(&mut workload, &server, warm_up).await;
    let warm = Mark::now().await;
    change(&mut workload, &server, heartbeats).await;

    Mark::now().await.assert_flat_since(warm, idle);
    assert_eq!((updates.get(), informer.stats().lagging_listeners), (warm_up + heartbeats, 1));
    drop((informer, stalled.unwrap(), healthy.unwrap()));
    Mark::now().await.assert_same_tasks(idle);
}

#[tokio::test(start_paused = true)]
async fn a_stalled_handler_does_not_grow_under_node_heartbeats() {
    stalled_handler(50, 3_000).await;
}

#[tokio::test(start_paused = true)]
#[ignore = "slow: run with --ignored"]
async fn a_stalled_handler_does_not_grow_under_heartbeats_of_5600_nodes() {
    stalled_handler(5_600, 50_000).await;
}

async fn leaked_handlers(with_traffic: bool) {
    let (server, client) = server();
    (0..5).for_each(|step| touch(&server, 5, step));
    let idle = Mark::now().await;
    let informer = synced(builder(&client)).await;
    let (calls, mut warm) = (Tally::default(), idle);
    for round in 0..1000 {
        let add = |_| {
            let calls = calls.clone();
            informer.add_event_handler(EventHandler::new().on_event(move |_| _ = calls.add())).unwrap()
        };
        // Half of them get to run, and half are dropped before their first poll.
        let mut handlers: Vec<_> = (0..50).map(add).collect();
        if with_traffic {
            touch(&server, 5, round);
        }
        settle().await;
        handlers.extend((0..50).map(add));
        assert_eq!(informer.stats().listeners, 100);
        drop(handlers);
        settle().await;
        if round == 9 {
            warm = Mark::now().await;
        }
    }
    Mark::now().await.assert_flat_since(warm, idle);
    assert_eq!(informer.stats().listeners, 0);
    assert!(calls.get() >= 50_000 * 6, "only {} calls", calls.get());
    informer.shutdown().await;
    Mark::now().await.assert_same_tasks(idle);
}

#[tokio::test(start_paused = true)]
async fn a_hundred_thousand_dropped_handlers_leave_nothing_without_traffic() {
    leaked_handlers(false).await;
}

#[tokio::test(start_paused = true)]
async fn a_hundred_thousand_dropped_handlers_leave_nothing_under_traffic() {
    leaked_handlers(true).await;
}

#[tokio::test(start_paused = true)]
async fn a_week_of_resyncs_and_reconnects_grows_no_log_context_and_no_series() {
    let observers = Observers::default();
    let _installed = observers.install();
    let (server, client) = server();
    (0..10).for_each(|step| touch(&server, 10, step));
    let idle = Mark::now().await;
    let informer = synced(builder(&client).name("maps").resync(10 * MINUTE)).await;
    let queue: WorkQueue = WorkQueue::builder().name("maps").build();
    let handler = informer.add_event_handler(enqueue(&queue)).unwrap();
    let reconciles = Tally::default();
    let counted = reconciles.clone();
    let workers = tokio::spawn(queue.run(2, move |key| {
        tracing::info!(key, "reconciling");
        std::future::ready(if counted.add().is_multiple_of(7) { Err("a passing failure") } else { Ok(()) })
    }));

    pass_troubled_hours(&server, 0..10).await;
    let (warm, series, longest_line) = (Mark::now().await, observers.series(), observers.take_longest_line());
    pass_troubled_hours(&server, 10..10 + HOURS_IN_A_WEEK).await;

    Mark::now().await.assert_flat_since(warm, idle);
    assert!(series > 0 && longest_line > 0, "nothing was observed");
    assert_eq!(observers.series(), series);
    assert!(observers.take_longest_line() <= longest_line + 32, "log lines have grown");
    assert!(reconciles.get() > 10_000 && server.request_count() > 2_500 && informer.health().is_current());
    informer.shutdown().await;
    queue.shut_down_with_drain().await;
    workers.await.unwrap();
    drop(handler);
    Mark::now().await.assert_same_tasks(idle);
}

#[tokio::test(start_paused = true)]
async fn four_hundred_unchanging_custom_resources_do_not_grow_in_a_week() {
    let (server, client) = server();
    let kinds = load_four_kinds(&server);
    let idle = Mark::now().await;
    let resyncs = Tally::default();
    let running = kinds.map(|kind| {
        let api = Api::<DynamicObject>::all_with(client.clone(), &kind);
        let (informer, resyncs) = (Informer::builder(api).resync(10 * MINUTE).spawn(), resyncs.clone());
        let handler = informer.add_event_handler(EventHandler::new().on_update(move |_, _| _ = resyncs.add()));
        (informer, handler.unwrap())
    });

    pass_troubled_hours(&server, 0..5).await;
    let warm = Mark::now().await;
    pass_troubled_hours(&server, 5..5 + HOURS_IN_A_WEEK).await;

    Mark::now().await.assert_flat_since(warm, idle);
    assert!(resyncs.get() >= 400 * 6 * HOURS_IN_A_WEEK && server.request_count() > 10_000);
    assert!(running.iter().all(|(informer, _)| informer.health().is_current() && informer.stats().versions == 100));
    drop(running);
    Mark::now().await.assert_same_tasks(idle);
}

#[tokio::test(start_paused = true)]
async fn a_thousand_starts_and_stops_with_a_busy_queue_finish_their_work_and_leave_nothing() {
    let observers = Observers::default();
    let _installed = observers.install();
    let (server, client) = server();
    (0..10).for_each(|step| touch(&server, 10, step));
    let idle = Mark::now().await;
    let mut warm = idle;
    for cycle in 0..1000 {
        let informer = synced(builder(&client).name("maps")).await;
        let queue: WorkQueue = WorkQueue::builder().name("maps").build();
        let handler = informer.add_event_handler(enqueue(&queue)).unwrap();
        let finished = Tally::default();
        let counted = finished.clone();
        let workers = tokio::spawn(queue.run(3, move |_| {
            let counted = counted.clone();
            async move {
                sleep(Duration::from_secs(1)).await;
                counted.add();
                Ok::<(), ()>(())
            }
        }));
        queue.add_after("later".into(), 60 * MINUTE);
        settle().await;
        assert_eq!((queue.in_progress().len(), queue.len()), (3, 7));

        informer.shutdown().await;
        queue.shut_down_with_drain().await;
        assert_eq!((finished.get(), server.open_watches()), (10, 0));
        workers.await.unwrap();
        Mark::now().await.assert_same_tasks(idle);
        drop((informer, queue, handler));
        if cycle == 9 {
            warm = Mark::now().await;
        }
    }
    Mark::now().await.assert_flat_since(warm, idle);
}

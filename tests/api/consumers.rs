//! The warnings that name a consumer which is stuck, keeps overflowing or piles up.

use crate::{scene::*, warnings::Warnings};
use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube_informer::{Collection, EventHandler, InformerFactory, ListenerOptions, workqueue::WorkQueue};
use std::future::pending;

const HOUR: f64 = 3600.0;

fn named(name: &str) -> EventHandler<Pod> {
    EventHandler::new().options(ListenerOptions::new().name(name).max_events(8))
}

fn here(line: u32) -> String {
    format!("{}:{line}", file!())
}

/// Changes one Pod so many times, with this pause after each.
async fn churn(scene: &Scene, changes: u32, pause: f64) {
    for step in 0..changes {
        scene.put("a", step + 2);
        pass(pause).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_stuck_handler_is_named_ever_more_seldom_though_nothing_changes() {
    let (scene, warnings) = (Scene::with(&["a"]), Warnings::capture());
    let informer = scene.informer().await;
    let _stuck = informer.add_event_handler(named("billing").on_add_async(|_, _| pending())).unwrap();
    pass(59.0).await;
    warnings.expect(&[]);
    pass(240.0).await;
    warnings.expect(&[r#"the handler "billing" has been stuck for"#]);
    pass(24.0 * HOUR).await;
    warnings.expect(&["billing"; 4]);
}

#[tokio::test(start_paused = true)]
async fn a_listener_that_leaves_its_events_waiting_goes_by_its_line() {
    let (scene, warnings) = (Scene::with(&["a"]), Warnings::capture());
    let informer = scene.informer().await;
    let (_unread, line) = (informer.subscribe(), line!());
    churn(&scene, 20, 10.0).await;
    warnings.expect(&[&format!("the listener at {} has taken none of its waiting events", here(line))]);
}

#[tokio::test(start_paused = true)]
async fn only_the_handler_that_keeps_overflowing_is_named() {
    let (scene, warnings) = (Scene::with(&["a"]), Warnings::capture());
    let informer = scene.informer().await;
    let _handlers = [("audit", 0.0), ("billing", 5.0), ("search", 0.1)]
        .map(|(name, pause)| informer.add_event_handler(named(name).on_update_async(move |_, _| pass(pause))).unwrap());
    churn(&scene, 1000, 0.25).await;
    warnings.expect(&[r#"the handler "billing" keeps overflowing"#]);
}

#[tokio::test(start_paused = true)]
async fn a_handler_of_a_set_is_named_once_and_not_for_each_member() {
    let (scene, warnings) = (Scene::with(&["x/a", "y/a", "z/a"]), Warnings::capture());
    let factory = InformerFactory::new(scene.server.client());
    let set = factory.dynamic_set::<Pod>();
    let _hold = set.hold(&Collection::new().namespaces(["x", "y", "z"])).unwrap();
    let (_stuck, line) = (set.add_event_handler(EventHandler::new().on_add_async(|_, _| pending())), line!());
    pass(299.0).await;
    warnings.expect(&[&format!("the handler at {} has been stuck", here(line))]);
}

#[tokio::test(start_paused = true)]
async fn handlers_that_pile_up_are_named_by_the_line_that_makes_them() {
    let (scene, warnings) = (Scene::with(&[]), Warnings::capture());
    let (informer, mut kept) = (scene.informer().await, Vec::new());
    for _ in 0..1000 {
        kept.push((informer.add_event_handler(EventHandler::new()).unwrap(), line!()));
        pass(1.0).await;
    }
    warnings.expect(&[&format!("handlers from {} are alive", here(kept[0].1))[..]; 2]);
}

#[tokio::test(start_paused = true)]
async fn a_stuck_worker_is_named_with_its_queue_and_its_key() {
    let warnings = Warnings::capture();
    let (queue, line): (WorkQueue, _) = (WorkQueue::new(), line!());
    ["ns/fine", "ns/stuck"].into_iter().for_each(|key| queue.add(key.into()));
    let _workers =
        tokio::spawn(queue.run(1, async |key| if key == "ns/fine" { Ok::<_, ()>(()) } else { pending().await }));
    pass(299.0).await;
    warnings.expect(&[]);
    pass(2.0).await;
    let lines = warnings.take();
    let expected = format!("a worker of the queue at {} has been stuck for 300 s", here(line));
    assert!(lines.len() == 1 && lines[0].contains(&expected) && lines[0].contains("ns/stuck"), "{lines:#?}");
}

#[tokio::test(start_paused = true)]
async fn a_healthy_program_logs_nothing() {
    let keys: Vec<_> = (0..200).map(|number| format!("p{number}")).collect();
    let (scene, warnings) = (Scene::with(&Vec::from_iter(keys.iter().map(|key| &**key))), Warnings::capture());
    let informer = scene.informer().await;
    // A long start, a burst that overflows, many handlers made at once, and a follower that nobody waits on.
    let _slow_start = informer.add_event_handler(EventHandler::new().on_add_async(|_, _| pass(1.0))).unwrap();
    let _burst = informer.add_event_handler(named("burst").on_update_async(|_, _| pass(0.5))).unwrap();
    let _many: Vec<_> = (0..150).map(|_| informer.add_event_handler(EventHandler::new()).unwrap()).collect();
    let _follower = informer.follow("ns/a");
    churn(&scene, 100, 0.01).await;

    // A listener for each client of a server, and a reconcile that waits for a rollout.
    let queue: WorkQueue = WorkQueue::new();
    let _workers = tokio::spawn(queue.run(1, async |_| {
        pass(200.0).await;
        Ok::<_, ()>(())
    }));
    for step in 0..200 {
        queue.add("ns/a".into());
        let client = tokio::spawn(informer.subscribe().count());
        scene.put("a", step);
        pass(20.0).await;
        client.abort();
    }
    pass(HOUR).await;
    assert!(informer.stats().dropped_events > 0);
    warnings.expect(&[]);
}

#[tokio::test(start_paused = true)]
async fn stuck_handlers_from_one_line_are_each_named_up_to_a_few() {
    let (scene, warnings) = (Scene::with(&["a"]), Warnings::capture());
    let informer = scene.informer().await;
    let add = |number| informer.add_event_handler(named(&format!("h{}", number / 2)).on_add_async(|_, _| pending()));
    let _stuck: Vec<_> = (0..40).map(add).collect();
    pass(299.0).await;
    warnings.expect(&["h0", "h1", "h2", "h3", "h4"]);
}

#[tokio::test(start_paused = true)]
async fn one_burst_before_a_long_quiet_is_not_a_lasting_overflow() {
    let (scene, warnings) = (Scene::with(&["a"]), Warnings::capture());
    let informer = scene.informer().await;
    let _slow = informer.add_event_handler(named("billing").on_update_async(|_, _| pass(1.0))).unwrap();
    churn(&scene, 150, 0.1).await;
    pass(HOUR).await;
    warnings.expect(&[]);
}

#[tokio::test(start_paused = true)]
async fn a_leak_of_one_listener_in_three_is_named_too() {
    let (scene, warnings) = (Scene::with(&[]), Warnings::capture());
    let (informer, mut kept) = (scene.informer().await, Vec::new());
    for number in 0..3100 {
        kept.extend(Some(informer.subscribe()).filter(|_| number % 3 == 0));
        kept.last_mut().unwrap().try_recv();
        pass(1.0).await;
    }
    warnings.expect(&["1000 listeners from"]);
}

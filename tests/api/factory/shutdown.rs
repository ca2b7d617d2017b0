//! One shutdown for informers, handlers and queues.

use super::*;
use kube_informer::{EventHandler, ListenerOptions, workqueue::WorkQueue};
use std::future::pending;

fn attached(factory: &InformerFactory, name: &str) -> WorkQueue {
    let queue = WorkQueue::builder().name(name).build();
    factory.attach(&queue);
    queue
}

#[tokio::test(start_paused = true)]
async fn it_stops_the_handlers_then_drains_the_queues_and_only_then_stops_the_caches() {
    let (server, done) = (crate::seeded::server(), Log::default());
    put_map(&server, "a/early", "web");
    let factory = InformerFactory::new(server.client());
    let (informer, queue) = (factory.informer::<ConfigMap>().unwrap(), attached(&factory, "maps"));
    queue.add_after("periodic".into(), 3600 * SECOND);
    let intake = queue.clone();
    let slow = EventHandler::<ConfigMap>::new().on_add_async(move |map, _| {
        let queue = intake.clone();
        async move {
            sleep(5 * SECOND).await;
            queue.add(map.key().into());
        }
    });
    let _handler = informer.add_event_handler(slow).unwrap();
    let (log, cache) = (done.clone(), informer.clone());
    let workers = tokio::spawn(queue.run(1, move |key| {
        let (log, cache) = (log.clone(), cache.clone());
        async move {
            sleep(10 * SECOND).await;
            log.push(cache.get_checked(&key).unwrap().unwrap().key());
            Ok::<(), ()>(())
        }
    }));
    start(&factory).await;
    sleep(SECOND).await;

    let began = Instant::now();
    let meanwhile = async {
        sleep(SECOND).await;
        put_map(&server, "a/late", "web");
        assert_eq!((server.open_watches(), queue.is_shutting_down()), (1, false));
        factory.shutdown().await;
        began.elapsed()
    };
    let (outcome, second_caller) = tokio::join!(factory.shutdown_within(60 * SECOND), meanwhile);
    outcome.unwrap();
    assert_eq!((began.elapsed(), second_caller), (14 * SECOND, 14 * SECOND));
    assert_eq!(done.take(), ["a/early"]);
    assert_eq!(keys(informer.store().list()), ["a/early", "a/late"]);
    assert_eq!((server.open_watches(), factory.health()[0].1.state), (0, State::Stopped));
    workers.await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn the_deadline_names_stuck_handlers_even_of_removed_informers() {
    let server = crate::seeded::server();
    let factory = InformerFactory::new(server.client());
    let (nodes, pods) = (factory.informer::<Node>().unwrap(), factory.informer::<Pod>().unwrap());
    let named = EventHandler::new().options(ListenerOptions::new().name("taints")).on_event_async(|_| pending());
    let _named = nodes.add_event_handler(named).unwrap();
    let (_unnamed, line) = (pods.add_event_handler(EventHandler::new().on_event_async(|_| pending())), line!());
    let _innocent = nodes.add_event_handler(EventHandler::new()).unwrap();
    let queue = attached(&factory, "idle");
    start(&factory).await;
    sleep(SECOND).await;
    factory.remove(&pods);
    drop(pods);

    let error = factory.shutdown_within(3 * SECOND).await.unwrap_err();
    let culprits = format!(r#"the handler "taints", the handler at {}:{line}"#, file!());
    let expected = format!("the shutdown was still waiting after 3s for {culprits}");
    assert_eq!((error.kind(), error.to_string()), (ErrorKind::Timeout, expected));
    assert!(queue.is_shutting_down());
    factory.shutdown_within(SECOND).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn the_deadline_names_stuck_queues_and_keys() {
    let factory = InformerFactory::new(crate::seeded::server().client());
    let [busy, deserted, _idle] = ["busy", "deserted", "idle"].map(|name| attached(&factory, name));
    busy.add("a/stuck".into());
    deserted.add("a/waiting".into());
    let _held = busy.get().await;
    let message = factory.shutdown_within(SECOND).await.unwrap_err().to_string();
    let stuck = r#"for the queue "busy" (in progress: "a/stuck"), the queue "deserted" (no worker takes its keys)"#;
    assert!(message.ends_with(stuck), "{message}");
}

#[tokio::test(start_paused = true)]
async fn a_dropped_queue_is_not_kept_or_waited_for() {
    let factory = InformerFactory::new(crate::seeded::server().client());
    let (queue, key) = (WorkQueue::new(), Arc::new(7));
    queue.add(key.clone());
    factory.attach(&queue);
    drop(queue);
    assert_eq!(Arc::strong_count(&key), 1);
    factory.shutdown_within(SECOND).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn nothing_starts_or_is_left_running_afterwards() {
    let server = crate::seeded::server();
    let factory = InformerFactory::new(server.client());
    let runtime = tokio::runtime::Handle::current().metrics();
    let tasks = runtime.num_alive_tasks();
    server.inject(Fault::hang().always());
    (0..100).for_each(|number| _ = factory.informer_for(&dynamic(&custom(number))).unwrap());
    factory.start();
    let unstarted = factory.informer::<Node>().unwrap();
    let message = factory.wait_for_sync_within(SECOND).await.unwrap_err().to_string();
    assert!(message.ends_with("kind9s, and 91 more"), "{message}");

    let (waited, ()) = tokio::join!(factory.wait_for_sync(), factory.shutdown());
    assert_eq!(waited.unwrap_err().kind(), ErrorKind::Stopped);
    assert_eq!(runtime.num_alive_tasks(), tasks);
    let requests = server.request_count();
    factory.start();
    sleep(60 * SECOND).await;
    assert_eq!((server.request_count(), unstarted.health().state), (requests, State::Stopped));
    assert_eq!(factory.informer::<Node>().unwrap_err().kind(), ErrorKind::Stopped);
    assert!(attached(&factory, "late").is_shutting_down());
}

#[tokio::test(start_paused = true)]
async fn without_a_drain_it_finishes_what_is_in_progress_and_keeps_the_rest() {
    let (factory, done) = (InformerFactory::new(crate::seeded::server().client()), Log::default());
    let [busy, standby] = ["busy", "standby"].map(|name| attached(&factory, name));
    for queue in [&busy, &standby] {
        ["first", "second"].into_iter().for_each(|key| queue.add(key.into()));
        queue.add_after("later".into(), 600 * SECOND);
    }
    let workers = busy.run(1, async |key| {
        sleep(2 * SECOND).await;
        done.push(key);
        Ok::<(), ()>(())
    });
    let began = Instant::now();
    let shutdown = async {
        sleep(SECOND).await;
        factory.shutdown_without_drain(60 * SECOND).await
    };
    tokio::join!(shutdown, workers).0.unwrap();
    assert_eq!((began.elapsed(), done.take()), (2 * SECOND, vec!["first".into()]));
    assert_eq!((busy.len(), standby.len()), (1, 2));
    assert!(attached(&factory, "late").is_shutting_down());
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_without_a_drain_cuts_a_drain_short_and_names_what_is_stuck() {
    let factory = InformerFactory::new(crate::seeded::server().client());
    let queue = attached(&factory, "pods");
    ["stuck", "waiting"].into_iter().for_each(|key| queue.add(key.into()));
    let held = queue.get().await;
    let impatient = async {
        sleep(SECOND).await;
        let message = factory.shutdown_without_drain(SECOND).await.unwrap_err().to_string();
        assert!(message.ends_with(r#"the queue "pods" (in progress: "stuck")"#), "{message}");
        drop(held);
    };
    tokio::join!(factory.shutdown_within(60 * SECOND), impatient).0.unwrap();
    assert!(queue.get().await.is_none() && queue.len() == 1);
}

#[tokio::test(start_paused = true)]
async fn a_worker_that_is_stuck_does_not_cost_the_last_save() {
    let (server, folder) = (crate::seeded::server(), crate::seeded::folder());
    let file = kube_informer::CacheFile::in_folder(folder.path(), "test").save_every(Duration::ZERO);
    let factory = InformerFactory::builder(server.client()).configure(move |all| all.cache_file(file.clone())).build();
    let (informer, queue) = (factory.informer::<ConfigMap>().unwrap(), attached(&factory, "maps"));
    start(&factory).await;
    queue.add("stuck".into());
    let _held = queue.get().await;
    factory.shutdown_within(10 * SECOND).await.unwrap_err();
    assert_eq!((std::fs::read_dir(folder.path()).unwrap().count(), informer.health().state), (1, State::Stopped));
}

#[tokio::test(start_paused = true)]
async fn a_drain_waits_for_slow_workers_but_not_for_ones_that_are_gone() {
    let (factory, warnings) =
        (InformerFactory::new(crate::seeded::server().client()), crate::warnings::Warnings::capture());
    let [slow, deserted] = ["slow", "deserted"].map(|name| attached(&factory, name));
    [&slow, &slow, &deserted].iter().zip(["a", "b", "c"]).for_each(|(queue, key)| queue.add(key.into()));
    let work = async |_| {
        sleep(25 * SECOND).await;
        Ok::<_, ()>(())
    };
    _ = tokio::time::timeout(SECOND, deserted.run(1, work)).await;
    let start = Instant::now();
    tokio::join!(slow.run(1, work), factory.shutdown());
    assert_eq!((start.elapsed(), deserted.len()), (50 * SECOND, 1));
    warnings.expect(&[r#"no worker takes the keys of the queue "deserted""#]);
}

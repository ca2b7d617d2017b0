//! Starting, stopping, and user code that misbehaves or calls back.

use crate::scene::*;
use futures::{FutureExt, StreamExt};
use k8s_openapi::api::core::v1::Pod;
use kube_informer::{ErrorKind, EventHandler, Index, Informer, ListenerOptions, Registration, State, testing::Fault};
use std::{
    any::Any,
    sync::{Arc, Mutex, mpsc},
    time::Duration,
};
use tokio::runtime::{Builder, Handle};

const MINUTE: Duration = Duration::from_secs(60);

fn tasks() -> usize {
    Handle::current().metrics().num_alive_tasks()
}

fn slow_handler(log: &Log, seconds: f64) -> EventHandler<Pod> {
    let log = log.clone();
    EventHandler::new().on_add_async(move |object, _| {
        let log = log.clone();
        async move {
            pass(seconds).await;
            log.push(tag(&object));
        }
    })
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_waits_for_the_callback_in_progress_drops_the_rest_and_leaves_nothing_running() {
    let (scene, log) = (Scene::with(&["a", "b"]), Log::new());
    let builder = scene.builder();
    let idle = tasks();
    let informer = synced(builder).await;
    let registration = informer.add_event_handler(slow_handler(&log, 5.0)).unwrap();
    settle().await;
    informer.shutdown().await;
    assert_eq!(log.take().len(), 1);
    assert!(tasks() <= idle);
    assert_eq!((scene.server.open_watches(), informer.health().state), (0, State::Stopped));
    assert_eq!(registration.wait_for_sync().await.unwrap_err().kind(), ErrorKind::Stopped);
    let requests = scene.server.request_count();
    pass(600.0).await;
    assert_eq!((log.take().len(), scene.server.request_count(), scene.errors.take().len()), (0, requests, 0));
}

#[tokio::test(start_paused = true)]
async fn after_a_shutdown_the_cache_is_readable_listeners_drain_and_handlers_are_refused() {
    let scene = Scene::with(&["a"]);
    let informer = scene.informer().await;
    let (listener, registration) = (informer.subscribe(), informer.add_event_handler(EventHandler::new()).unwrap());
    scene.put("a", 2);
    settle().await;
    tokio::join!(informer.shutdown(), informer.shutdown());
    scene.put("a", 3);
    assert_eq!(listener.map(describe).collect::<Vec<_>>().await, ["initial a1", "synced", "update a1 a2"]);
    assert_eq!(informer.subscribe().map(describe).collect::<Vec<_>>().await, ["initial a2", "synced"]);
    assert_eq!(informer.add_event_handler(EventHandler::new()).unwrap_err().kind(), ErrorKind::Stopped);
    informer.store().add_index("step", Index::label("step")).unwrap();
    assert_eq!(tags(informer.store().by_index("step", "2").unwrap()), ["a2"]);
    informer.wait_for_sync().await.unwrap();
    registration.shutdown().await;
    informer.shutdown().await;
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_with_a_deadline_names_and_cuts_off_the_stuck_handler() {
    let (scene, log) = (Scene::with(&["a"]), Log::new());
    let informer = scene.informer().await;
    let _registrations = [("stuck", 100.0), ("brief", 1.0)].map(|(name, seconds)| {
        informer.add_event_handler(slow_handler(&log, seconds).options(ListenerOptions::new().name(name))).unwrap()
    });
    settle().await;
    let error = informer.shutdown_within(MINUTE).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Timeout);
    assert!(error.to_string().ends_with(r#"for the handler "stuck""#), "{error}");
    pass(100.0).await;
    assert_eq!((log.take().len(), informer.stats().listeners), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn waiting_for_a_sync_tells_why_it_takes_long_and_ends_with_a_stop() {
    let scene = Scene::with(&[]);
    scene.server.inject(Fault::hang());
    scene.server.inject(Fault::status(403, "Forbidden").always());
    let informer = scene.builder().spawn();
    assert_eq!(informer.wait_for_sync_within(Duration::from_secs(1)).await.unwrap_err().kind(), ErrorKind::Timeout);
    assert_eq!(informer.wait_for_sync_within(MINUTE).await.unwrap_err().status().unwrap().code, 403);
    let (outcome, ()) = tokio::join!(informer.wait_for_sync(), informer.shutdown());
    assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Stopped);
}

#[tokio::test(start_paused = true)]
async fn any_handle_keeps_an_informer_running_and_dropping_the_last_one_stops_it() {
    type HandleOf = fn(&Informer<Pod>) -> Box<dyn Any>;
    let handles: [HandleOf; 4] = [
        |informer| Box::new(informer.clone()),
        |informer| Box::new(informer.store()),
        |informer| Box::new(informer.subscribe()),
        |informer| Box::new(informer.add_event_handler(EventHandler::new()).unwrap()),
    ];
    for handle_of in handles {
        let (scene, idle) = (Scene::with(&["a"]), tasks());
        let informer = scene.informer().await;
        let (handle, object) = (handle_of(&informer), informer.store().get("ns/a").unwrap());
        drop(informer);
        settle().await;
        assert_eq!(scene.server.open_watches(), 1);
        drop(handle);
        settle().await;
        assert_eq!((scene.server.open_watches(), tasks(), tag(&object)), (0, idle, "a1".into()));
    }
}

#[tokio::test(start_paused = true)]
async fn a_built_informer_runs_only_while_its_future_is_polled_and_spawns_nothing() {
    let scene = Scene::with(&["a"]);
    let (informer, mut run) = scene.builder().build();
    let idle = tasks();
    pass(10.0).await;
    assert_eq!((scene.server.request_count(), informer.health().state), (0, State::Starting));
    assert!(tokio::time::timeout(MINUTE, &mut run).await.is_err());
    assert_eq!((tags(informer.store().list()), tasks()), (vec!["a1".into()], idle));
    scene.put("a", 2);
    settle().await;
    assert_eq!(tags(informer.store().list()), ["a1"]);
    tokio::join!(informer.shutdown(), run);
    assert_eq!(scene.server.open_watches(), 0);
}

#[tokio::test(start_paused = true)]
async fn dropping_the_future_stops_the_informer_and_a_stop_before_its_first_poll_sends_nothing() {
    let scene = Scene::with(&["a"]);
    let (unstarted, run) = scene.builder().build();
    unstarted.shutdown().await;
    assert_eq!((run.now_or_never(), scene.server.request_count()), (Some(()), 0));

    let (informer, run) = scene.builder().build();
    let listener = informer.subscribe();
    assert!(tokio::time::timeout(MINUTE, run).await.is_err());
    assert_eq!((informer.health().state, scene.server.open_watches()), (State::Stopped, 0));
    assert_eq!(listener.map(describe).collect::<Vec<_>>().await, ["initial a1", "synced"]);
    informer.shutdown().await;
}

#[tokio::test(start_paused = true)]
async fn every_error_handler_gets_the_failures_and_a_panic_in_one_stops_no_retry() {
    let (scene, log) = (Scene::with(&["a"]), Log::new());
    scene.server.inject(Fault::status(429, "TooManyRequests"));
    scene.server.inject(Fault::refuse_connection());
    let seen = log.clone();
    let builder = scene.builder().on_error(move |error| {
        seen.push(error.kind());
        panic!("the error handler is broken");
    });
    let informer = synced(builder).await;
    scene.relist_after(|| _ = scene.put("a", 2)).await;
    assert_eq!(log.take()[..3], [ErrorKind::Api, ErrorKind::Transport, ErrorKind::Api]);
    assert_eq!((scene.errors.take().len(), tags(informer.store().list())), (3, vec!["a2".into()]));
}

/// A deadlock blocks the thread, and with it any timeout on the same runtime.
fn without_deadlock(test: impl AsyncFnOnce() + Send + 'static) {
    let (done, is_done) = mpsc::channel();
    std::thread::spawn(move || {
        Builder::new_current_thread().enable_time().start_paused(true).build().unwrap().block_on(test());
        done.send(()).unwrap();
    });
    is_done.recv_timeout(MINUTE).expect("the test ends without a panic");
}

#[test]
fn every_kind_of_callback_may_use_its_own_informer() {
    without_deadlock(async || {
        let (scene, log) = (Scene::with(&["a"]), Log::new());
        let own = Arc::new(Mutex::new(None::<Informer<Pod>>));
        let meddler = |name: &'static str| {
            let (own, log) = (own.clone(), log.clone());
            move || {
                let Some(informer) = own.lock().unwrap().clone() else { return };
                let (store, mut listener) = (informer.store(), informer.subscribe());
                assert!(listener.try_recv().is_some() && store.get_decoded("ns/a").unwrap().is_some());
                assert!(informer.health().has_synced && informer.stats().objects == store.list().len());
                _ = store.add_index(name, Index::label("step"));
                drop((listener, informer.add_event_handler(EventHandler::new()).unwrap()));
                log.push(name.to_owned());
            }
        };
        let names = ["error", "filter", "handler", "index", "key", "transform"];
        let [error, filter, handler, index, key, transform] = names.map(meddler);
        let builder = scene
            .builder()
            .on_error(move |_| error())
            .key(move |_| (key(), "ns/a".to_owned()).1)
            .transform(move |_| transform())
            .index("meddling", Index::new(move |_| (index(), None).1));
        let informer = synced(builder).await;
        let options = ListenerOptions::new().filter(move |_| (filter(), true).1);
        let _registration =
            informer.add_event_handler(EventHandler::new().on_event(move |_| handler()).options(options));
        *own.lock().unwrap() = Some(informer.clone());

        scene.put("a", 2);
        scene.relist_after(|| _ = scene.put("a", 3)).await;
        let mut callers = sorted(log.take());
        callers.dedup();
        assert_eq!(callers, names);
        assert!(informer.health().is_current());
        for name in names {
            assert_eq!(tags(informer.store().by_index(name, "3").unwrap()), ["a3"], "{name}");
        }
        own.lock().unwrap().take();
    });
}

#[test]
fn a_callback_may_drop_its_own_listener_or_registration() {
    without_deadlock(async || {
        let (scene, log) = (Scene::with(&[]), Log::new());
        let informer = scene.informer().await;
        let (listener, registration) = (Arc::new(Mutex::new(None)), Arc::new(Mutex::new(None::<Registration>)));
        // The filter owns another listener, which goes when the filter does.
        let (own, other) = (listener.clone(), Mutex::new(informer.subscribe()));
        let options =
            ListenerOptions::new().filter(move |_| own.lock().unwrap().take().is_some() && other.lock().is_ok());
        *listener.lock().unwrap() = Some(informer.subscribe_with(options));
        let (own, calls) = (registration.clone(), log.clone());
        let handler = EventHandler::new().on_add(move |object, _| {
            drop(own.lock().unwrap().take());
            calls.push(tag(&object));
        });
        *registration.lock().unwrap() = Some(informer.add_event_handler(handler).unwrap());
        assert_eq!(informer.stats().listeners, 3);

        ["a", "b"].into_iter().for_each(|key| _ = scene.put(key, 1));
        settle().await;
        assert_eq!((log.take(), informer.stats().listeners, informer.store().len()), (vec!["a1".into()], 0, 2));
    });
}

//! Knowing when a cache can be trusted: waiting for it, following its health, and checked reads.

use crate::scene::*;
use futures::{FutureExt, StreamExt};
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt};
use kube_informer::{
    Collection, ErrorKind, EventHandler, InformerFactory, ListenerOptions, MutationCache, State,
    testing::{Fault, RequestKind, WatchAction},
};
use serde_json::json;

#[tokio::test(start_paused = true)]
async fn health_can_be_followed_and_waited_for_through_an_outage() {
    let scene = Scene::with(&["a"]);
    let informer = scene.builder().spawn();
    let states = tokio::spawn(informer.health_changes().map(|health| health.state).collect::<Vec<_>>());
    informer.wait_until_current().await.unwrap();
    pass(500.0).await;
    scene.server.inject(Fault::refuse_connection());
    scene.server.on_watches(WatchAction::Close);
    settle().await;
    scene.put("a", 2);
    informer.wait_until_current().await.unwrap();
    assert_eq!(tags(informer.store().list()), ["a2"]);
    settle().await;
    let waiting = informer.clone();
    informer.shutdown().await;
    assert_eq!(waiting.wait_until_current().await.unwrap_err().kind(), ErrorKind::Stopped);
    let states = states.await.unwrap();
    assert!(states.ends_with(&[State::Current, State::Retrying, State::Current, State::Stopped]), "{states:?}");
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_is_accepted_after_an_outage_and_then_expires_was_never_current() {
    let scene = Scene::with(&["a"]);
    let informer = scene.informer().await;
    pass(2.0).await;
    let expiry = [String::new(), format!("{}\n", json!({"type": "ERROR", "object": {"code": 410}}))];
    scene.server.inject(Fault::refuse_connection());
    scene.server.inject(Fault::raw(200, expiry).on(RequestKind::Watch));
    scene.server.on_watches(WatchAction::Close);
    settle().await;
    scene.delete("a");
    informer.wait_until_current().await.unwrap();
    assert!(informer.store().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_checked_read_fails_where_the_answer_is_not_known() {
    let scene = Scene::with(&["a", "b"]);
    scene.server.inject(Fault::status(403, "Forbidden").times(2));
    let informer = scene.builder().watch(|watch| watch.max_object_bytes(1000)).spawn();
    let read = |key| informer.get_checked(key).map(|found| found.map(|pod| tag(&pod))).map_err(|error| error.kind());
    assert_eq!(read("ns/a"), Err(ErrorKind::NotCurrent));
    settle().await;
    assert!(informer.get_checked("ns/a").unwrap_err().to_string().contains("403"));
    informer.wait_until_current().await.unwrap();
    assert_eq!([read("ns/a"), read("ns/none")], [Ok(Some("a1".into())), Ok(None)]);

    scene.put_with("large", 1, on_node(&"x".repeat(1000)));
    settle().await;
    assert_eq!([read("ns/large"), read("ns/b")], [Err(ErrorKind::NotCurrent), Ok(Some("b1".into()))]);
    informer.shutdown().await;
    assert_eq!(read("ns/b"), Err(ErrorKind::Stopped));
}

#[tokio::test(start_paused = true)]
async fn a_set_and_its_factory_are_current_when_every_namespace_is() {
    let scene = Scene::with(&["one/a", "two/b"]);
    let factory = InformerFactory::builder(scene.server.client()).configure(|builder| builder.on_error(drop)).build();
    let set = factory.informer_set(&Collection::<Pod>::new().namespaces(["one", "two"])).unwrap();
    let (mut of_set, mut of_factory) = (set.health_changes(), factory.health_changes());
    assert!(factory.wait_until_current().now_or_never().is_none(), "nothing has been started");
    scene.server.inject(Fault::none().on(RequestKind::List));
    scene.server.inject(Fault::status(403, "Forbidden").on(RequestKind::List).always());
    factory.start();
    pass(100.0).await;
    assert_eq!(set.get("two/b").unwrap_err().kind(), ErrorKind::NotCurrent);
    assert_eq!(set.get_checked("two/b").unwrap_err().kind(), ErrorKind::NotCurrent);
    assert!(set.get_checked("one/a").unwrap().is_some() && set.wait_until_current().now_or_never().is_none());
    let states = |all: Vec<(String, kube_informer::Health)>| all.iter().map(|(_, one)| one.state).collect::<Vec<_>>();
    for changes in [of_set.next().await, of_factory.next().await] {
        assert_eq!(states(changes.unwrap()), [State::Current, State::Retrying]);
    }
    assert!(of_set.next().now_or_never().is_none());

    scene.server.clear_faults();
    futures::try_join!(set.wait_until_current(), factory.wait_until_current()).unwrap();
    assert_eq!(states(of_factory.next().await.unwrap()), [State::Current; 2]);
    factory.shutdown().await;
    assert_eq!(of_set.map(states).collect::<Vec<_>>().await, [[State::Stopped; 2]]);
    assert_eq!(of_factory.map(states).collect::<Vec<_>>().await, [[State::Stopped; 2]]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn write_wait_flush_assert_needs_no_sleep() {
    let (scene, log) = (Scene::with(&["a"]), Log::new());
    let informer = scene.informer().await;
    let (handler, listener) = (informer.add_event_handler(log.handler()).unwrap(), informer.subscribe());
    let (progress, heard) = (listener.progress(), Log::new());
    let hear = heard.clone();
    let task = tokio::spawn(listener.for_each(move |event| {
        hear.push(describe(event));
        std::future::ready(())
    }));
    for step in 2..200 {
        informer.wait_for_version(&scene.put("a", step).resource_version().unwrap()).await.unwrap();
        futures::try_join!(handler.flush(), progress.flush()).unwrap();
        let update = format!("update a{} a{step}", step - 1);
        assert_eq!([log.take().pop(), heard.take().pop()], [Some(update.clone()), Some(update)]);
    }
    assert_eq!(informer.wait_for_version("").await.unwrap_err().kind(), ErrorKind::InvalidInput);
    informer.shutdown().await;
    task.await.unwrap();
    for outcome in [informer.wait_for_version("9999").await, handler.flush().await, progress.flush().await] {
        assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Stopped);
    }
}

#[tokio::test(start_paused = true)]
async fn a_flush_waits_for_the_callback_and_ends_even_under_endless_overload() {
    let keys = ["a", "b", "c", "d", "e"];
    let (scene, log) = (Scene::with(&keys), Log::new());
    let (informer, done) = (scene.informer().await, log.clone());
    let slowly = move |event| {
        let done = done.clone();
        async move {
            pass(1.0).await;
            done.push(describe(event));
        }
    };
    let handler = EventHandler::new().options(ListenerOptions::new().max_events(1)).on_event_async(slowly);
    let handler = informer.add_event_handler(handler).unwrap();
    let overload = async {
        for step in 2..1000 {
            keys.iter().for_each(|key| _ = scene.put(key, step));
            pass(0.5).await;
        }
    };
    let check = async {
        pass(20.2).await;
        informer.wait_for_version(&scene.put("late", 1).resource_version().unwrap()).await.unwrap();
        handler.flush().await.unwrap();
    };
    tokio::select! { biased; () = overload => panic!("the flush did not end"), () = check => {} }
    assert!(log.take().contains(&"add late1".to_owned()));
}

#[tokio::test(start_paused = true)]
async fn a_listener_and_the_statistics_say_whether_events_are_still_owed() {
    let scene = Scene::with(&["a", "b"]);
    let informer = scene.builder().spawn();
    let mut listener = informer.subscribe_with(ListenerOptions::new().max_events(1));
    assert!(!listener.is_caught_up(), "it has not synced");
    let mut read_until_caught_up = async || {
        settle().await;
        let mut events = Vec::new();
        while !listener.is_caught_up() {
            assert!(informer.stats().lagging_listeners == 1 || events.len() == 2, "{events:?}");
            events.push(describe(listener.next().await.unwrap()));
        }
        assert_eq!(informer.stats().lagging_listeners, 0);
        events
    };
    assert_eq!(read_until_caught_up().await, ["initial a1", "initial b1", "synced"]);
    scene.relist_after(|| ["a", "b"].iter().for_each(|key| _ = scene.put(key, 2))).await;
    assert_eq!(read_until_caught_up().await, ["update a1 a2", "update b1 b2"]);
}

#[tokio::test(start_paused = true)]
async fn your_own_deletes_are_hidden_at_once_unless_the_object_lingers() {
    let scene = Scene::with(&["plain", "reborn"]);
    scene.put_with("held", 1, json!({"metadata": {"finalizers": ["example.com/hold"]}}));
    let informer = scene.informer().await;
    let (cache, api) =
        (MutationCache::new(&informer).include_adds(true), Api::<Pod>::namespaced(scene.server.client(), "ns"));
    scene.server.on_watches(WatchAction::Silence);
    let delete = async |name: &str| {
        let known = cache.get(&format!("ns/{name}")).unwrap().decode().unwrap();
        cache.deletion(&api.delete(name, &Default::default()).await.unwrap().left().unwrap_or(known)).unwrap();
    };
    let brief = scene.put("brief", 1);
    cache.mutation(&brief).unwrap();
    for name in ["plain", "reborn", "held", "brief"] {
        delete(name).await;
    }
    cache.mutation(&brief).unwrap();
    cache.mutation(&scene.put("reborn", 2)).unwrap();
    assert_eq!(tags(cache.list()), ["held1", "reborn2"]);
    assert_eq!((cache.get("ns/plain"), cache.get("ns/brief")), (None, None));

    let release = kube::api::Patch::Merge(json!({"metadata": {"finalizers": null}}));
    cache.mutation(&api.patch("held", &Default::default(), &release).await.unwrap()).unwrap();
    assert_eq!((tags(cache.list()), informer.store().len()), (vec!["reborn2".into()], 3));

    scene.put("plain", 3);
    pass(240.0).await;
    assert_eq!(tags(cache.list()), ["plain3", "reborn2"]);
}

#[tokio::test(start_paused = true)]
async fn before_the_sync_each_read_of_a_store_that_can_fail_does() {
    let scene = crate::scene::Scene::with(&["a"]);
    let (informer, run) = scene.builder().index("step", kube_informer::Index::label("step")).build();
    let store = informer.store();
    let view = store.view(|pod| pod.name().len()).await;
    let reads = || {
        let of_store =
            [store.get_decoded("ns/a").err(), store.by_index("step", "1").err(), store.index_values("step").err()];
        let errors = of_store.into_iter().chain([view.get("ns/a").err(), view.by_index("step", "1").err()]);
        errors.flatten().map(|error| error.kind()).collect::<Vec<_>>()
    };
    assert_eq!(reads(), [ErrorKind::NotCurrent; 5]);
    tokio::spawn(run);
    informer.wait_for_sync().await.unwrap();
    assert_eq!(reads(), []);
}

#[tokio::test(start_paused = true)]
async fn a_follower_does_not_take_a_refused_or_refiled_object_for_gone() {
    let scene = crate::scene::Scene::with(&["a"]);
    let refusing = scene.builder().watch(|watch| watch.max_object_bytes(10)).spawn();
    let refiling = scene.builder().key(|_| "elsewhere".into()).spawn();
    for (informer, kind) in [(refusing, ErrorKind::NotCurrent), (refiling, ErrorKind::InvalidInput)] {
        assert_eq!(informer.follow("ns/a").until(|pod| pod.is_none()).await.unwrap_err().kind(), kind);
    }
}

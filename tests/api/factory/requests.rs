//! A request gets all that it asked for, or an error.

use super::*;
use crate::warnings::Warnings;
use futures::StreamExt;
use kube_informer::{ALL_NAMESPACES, CacheFile, Event, Informer, InformerBuilder, Paths};

type Edit = fn(InformerBuilder<ConfigMap>) -> InformerBuilder<ConfigMap>;

fn paths(pointer: &str) -> Paths {
    Paths::new([pointer]).unwrap()
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(outcome: Result<T, kube_informer::Error>, cause: &str) {
    let error = outcome.unwrap_err();
    assert!(error.kind() == ErrorKind::InvalidInput && error.to_string().contains(cause), "{error:?}");
}

#[tokio::test(start_paused = true)]
async fn before_the_start_nothing_is_ready_and_after_it_a_request_starts_at_once() {
    let (server, warnings) = (crate::seeded::server(), Warnings::capture());
    let factory = InformerFactory::new(server.client());
    let early = factory.informer::<Node>().unwrap();
    let (name, health) = factory.health().remove(0);
    assert!(name == "/api/v1/nodes" && !health.is_current());
    let timed_out = [factory.wait_for_sync_within(SECOND).await, early.wait_for_sync_within(SECOND).await];
    let errors =
        timed_out.map(Result::unwrap_err).into_iter().chain(health.last_error).chain(early.get_checked("a").err());
    assert_eq!(errors.filter(|error| error.to_string().contains("call `InformerFactory::start`")).count(), 4);
    warnings.expect(&[]);

    let start_late = async {
        sleep(60 * SECOND).await;
        factory.start();
    };
    tokio::join!(factory.wait_for_sync(), start_late).0.unwrap();
    warnings.expect(&["has not been started"]);
    let off_the_runtime = std::thread::scope(|scope| scope.spawn(|| factory.informer::<Pod>()).join());
    factory.wait_until_current().await.unwrap();
    assert!(early.health().last_error.is_none() && off_the_runtime.unwrap().unwrap().has_synced());
}

#[tokio::test(start_paused = true)]
async fn a_later_request_with_other_settings_is_refused() {
    let factory = InformerFactory::new(crate::seeded::server().client());
    let request = |edit: Edit| factory.informer_for(&Collection::new().configure(edit));
    _ = request(|maps| maps.index("by", Index::label("tier")).watch(|watch| watch.page_size(7))).unwrap();
    let refused: [(Edit, _); 8] = [
        (|maps| maps.index("by", Index::label("zone")), "another index named \"by\""),
        (|maps| maps.cache_file(CacheFile::new("never-written", "test")), "another cache file"),
        (|maps| maps.transform(|map| map.data = None), "other transforms"),
        (|maps| maps.key(|_| String::new()), "another key function"),
        (|maps| maps.name("mine"), "another name"),
        (|maps| maps.metered(), "another `metered`"),
        (|maps| maps.watch(|watch| watch.page_size(8)), "another `page_size`"),
        (|maps| maps.watch(|watch| watch.max_object_bytes(100)), "another `max_object_bytes`"),
    ];
    refused.into_iter().for_each(|(edit, cause)| assert_refused(request(edit), cause));
    assert!(request(|maps| maps).is_ok() && request(|maps| maps.index("by", Index::label("tier"))).is_ok());
}

#[tokio::test(start_paused = true)]
async fn closures_are_equal_only_if_they_cannot_differ() {
    let factory = InformerFactory::new(crate::seeded::server().client());
    let redacting = |field: &'static str| {
        let redact = move |map: &mut ConfigMap| _ = map.data.get_or_insert_default().remove(field);
        Collection::<ConfigMap>::new().configure(move |maps| maps.transform(redact))
    };
    let first = redacting("a");
    assert!(factory.informer_for(&first).is_ok() && factory.informer_for(&first.clone()).is_ok());
    assert_refused(factory.informer_for(&redacting("b")), "other transforms");

    let indexed =
        || Collection::<Pod>::new().configure(|pods| pods.index("name", Index::new(|pod| [pod.name().into()])));
    assert!(factory.informer_for(&indexed()).is_ok() && factory.informer_for(&indexed()).is_ok());
}

#[tokio::test(start_paused = true)]
async fn each_request_has_its_error_handler_and_its_resync_period() {
    let (server, calls) = (crate::seeded::server(), Log::default());
    put_map(&server, "a/1", "web");
    server.inject(Fault::status(403, "Forbidden"));
    let reporting = |name: &'static str| {
        let calls = calls.clone();
        Collection::<ConfigMap>::new().configure(move |maps| {
            let calls = calls.clone();
            maps.on_error(move |_| calls.push(name)).resync(name.len() as u32 * SECOND)
        })
    };
    let factory = InformerFactory::new(server.client());
    let (first, second, set) = (reporting("first"), reporting("second"), factory.dynamic_set());
    let informers = [&first, &second, &second].map(|request| factory.informer_for(request).unwrap());
    let (_held, dropped) = (set.hold(&reporting("held")).unwrap(), set.hold(&reporting("gone")).unwrap());
    drop(dropped);
    start(&factory).await;
    assert_eq!(calls.take(), ["first", "second", "held"]);
    for (informer, period) in informers.iter().zip([5, 6]) {
        let began = Instant::now();
        informer.subscribe().any(async |event| matches!(event, Event::Resync { .. })).await;
        assert_eq!(began.elapsed(), period * SECOND);
    }
    let in_a_loop = (0..100).try_for_each(|_| factory.informer_for(&reporting("again")).map(drop));
    assert_refused(in_a_loop, "make the `Collection` once");
}

#[tokio::test(start_paused = true)]
async fn nothing_is_never_everything() {
    let server = crate::seeded::server();
    for (namespaces, cause) in [(vec![], "is empty"), (vec![""], "\"\" is not"), (vec!["a", ""], "\"\" is not")] {
        let factory = InformerFactory::builder(server.client()).namespaces(namespaces).build();
        assert_refused(factory.informer::<Pod>(), cause);
        assert_refused(factory.informer_set(&Collection::<Pod>::new()), cause);
        assert!(factory.informer_for(&Collection::<Pod>::new().namespaces([ALL_NAMESPACES])).is_ok());
        assert!(factory.informer::<Node>().is_ok());
    }
    let injected = kube::core::Selector::from(kube::core::Expression::Equal("tier!".into(), "none".into()));
    let lone = |api| Informer::<ConfigMap>::builder(api).on_error(drop);
    let builders = [
        (lone(kube::Api::namespaced(server.client(), "")), "not the name of a namespace"),
        (lone(kube::Api::all(server.client())).labels(&injected), "not a valid label selector"),
    ];
    for (builder, cause) in builders {
        assert_refused(builder.spawn().wait_for_sync().await, cause);
    }
    let injected = Collection::<Pod>::new().configure(move |pods| pods.labels(&injected));
    assert_refused(InformerFactory::new(server.client()).informer_for(&injected), "not a valid label selector");
    sleep(SECOND).await;
    assert_eq!(server.request_count(), 0);
}

#[tokio::test(start_paused = true)]
async fn settings_that_undo_each_other_are_refused() {
    let builder = InformerFactory::builder(crate::seeded::server().client());
    let factory = builder.configure(|all| all.prune(paths("/data"))).build();
    let refused: [(Edit, _); 3] = [
        (|maps| maps.index("a", Index::paths(paths("/data/a"))), "which the informer prunes"),
        (|maps| maps.retain(paths("/data/a")), "both retained and pruned"),
        (|maps| maps.unprune(paths("/data/a")), "cannot unprune /data/a"),
    ];
    for (edit, cause) in refused {
        assert_refused(factory.informer_for(&Collection::new().configure(edit)), cause);
    }
    let swallowed = Collection::<ConfigMap>::new().configure_in("a", |maps| maps.labels("tier=web"));
    assert_refused(factory.informer_for(&swallowed), "\"a\" has settings of its own");
    assert!(factory.health().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_removed_informer_runs_until_its_last_user_has_gone() {
    let server = crate::seeded::server();
    let factory = InformerFactory::new(server.client());
    let (mine, theirs) = (factory.informer::<ConfigMap>().unwrap(), factory.informer::<ConfigMap>().unwrap());
    let their_store = theirs.store();
    start(&factory).await;
    assert!(factory.remove(&mine) && factory.remove(&theirs));
    drop(theirs);
    put_map(&server, "a/1", "web");
    sleep(SECOND).await;
    assert_eq!((their_store.len(), factory.health().len()), (1, 1));

    drop(their_store);
    sleep(SECOND).await;
    assert_eq!((server.open_watches(), factory.health().len()), (0, 0));
    let error = mine.get_checked("a/1").unwrap_err();
    assert!(error.kind() == ErrorKind::Stopped && error.to_string().contains("last handle"), "{error:?}");
}

#[tokio::test(start_paused = true)]
async fn what_would_be_dropped_in_silence_is_refused() {
    let factory = InformerFactory::new(crate::seeded::server().client());
    let with = |edit: Edit| Collection::new().configure(edit);
    assert_refused(factory.informer_for(&with(|maps| maps.labels("tier in ("))), "selector");
    let blind = with(|maps| maps.prune(paths("/data")).transform(|_| {}).index("a", Index::paths(paths("/data/a"))));
    assert_refused(factory.informer_for(&blind), "/data/a");
    let set = factory.dynamic_set();
    let _hold = set.hold(&Collection::new()).unwrap();
    assert_refused(set.hold(&with(|maps| maps.resync(SECOND))), "another resync period");
}

//! Sets whose members come and go.

use super::*;
use futures::{FutureExt, Stream, StreamExt};
use kube_informer::{
    ALL_NAMESPACES, CacheFile, DynamicSet, Event, EventHandler, ListenerOptions, Selector, testing::RequestKind,
};
use std::{collections::BTreeMap, path::Path};

fn namespace(name: &str) -> Collection<ConfigMap> {
    Collection::new().namespaces([name])
}

fn one(key: &str) -> Collection<ConfigMap> {
    let (name_space, name) = key.split_once('/').unwrap();
    namespace(name_space).named(name)
}

/// A factory that is never started, and a set of it.
fn scene(keys: &[&str]) -> (ApiServer, InformerFactory, DynamicSet<ConfigMap>) {
    let server = crate::seeded::server();
    keys.iter().for_each(|key| _ = put_map(&server, key, "web"));
    let factory = InformerFactory::new(server.client());
    let set = factory.dynamic_set();
    (server, factory, set)
}

fn describe<K>(event: Event<K>) -> String {
    match event {
        Event::Added { object, initial: true, .. } => format!("initial {}", object.key()),
        Event::Added { object, .. } => format!("add {}", object.key()),
        Event::Updated { new, .. } => format!("update {}", new.key()),
        Event::Deleted { object, final_state_unknown: true, .. } => format!("tombstone {}", object.key()),
        Event::Deleted { object, .. } => format!("delete {}", object.key()),
        other => format!("{other:?}"),
    }
}

async fn taken<K>(events: &mut (impl Stream<Item = Event<K>> + Unpin)) -> Vec<String> {
    events.take_until(sleep(SECOND)).map(describe).collect().await
}

fn logging(log: &Log) -> EventHandler<ConfigMap> {
    let log = log.clone();
    EventHandler::new().on_event(move |event| log.push(describe(event)))
}

#[tokio::test(start_paused = true)]
async fn a_member_stays_until_its_last_hold_goes_and_then_gives_deletes() {
    let (server, _factory, set) = scene(&["a/1", "b/1", "b/2"]);
    let mut events = set.subscribe();
    let nothing = set.hold(&Collection::new().namespaces([""; 0])).unwrap();
    assert_eq!(taken(&mut events).await, ["Synced"]);
    assert_eq!((set.list().unwrap().len(), server.request_count()), (0, 0));

    let [first, second, named] = [namespace("a"), namespace("a"), one("b/2")].map(|what| set.hold(&what).unwrap());
    assert_eq!(taken(&mut events).await, ["add a/1", "add b/2"]);
    assert_eq!((keys(set.list().unwrap()), server.open_watches()), (vec!["a/1".into(), "b/2".into()], 2));
    assert_eq!(keys(set.list_in("b", &Selector::everything()).unwrap()), ["b/2"]);
    assert_eq!(keys(set.by_index(NAMESPACE_INDEX, "a").unwrap()), ["a/1"]);
    assert!(set.get("a/1").unwrap().is_some() && set.get_checked("a/2").unwrap().is_none());
    for error in [set.get("b/1").unwrap_err(), set.list_in("c", &Selector::everything()).unwrap_err()] {
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
    }

    drop((first, nothing));
    put_map(&server, "a/1", "db");
    assert_eq!(taken(&mut events).await, ["update a/1"]);
    drop(second);
    let Some(Event::Deleted { object, final_state_unknown: true, .. }) = events.next().await else { panic!() };
    assert_eq!((object.key(), object.label("tier")), ("a/1", Some("db")));
    server.delete::<ConfigMap>(Some("b"), "2").unwrap();
    assert_eq!(taken(&mut events).await, ["delete b/2"]);
    drop(named);
    assert!(taken(&mut events).await.is_empty() && set.get("a/1").is_err());
    assert_eq!((server.open_watches(), server.request_count()), (0, 4));
}

#[tokio::test(start_paused = true)]
async fn a_member_that_has_not_synced_is_an_error_and_holds_up_only_the_waits_for_it() {
    let (server, _factory, set) = scene(&["a/1", "b/1"]);
    let good = set.hold(&namespace("a")).unwrap();
    set.wait_until_current().await.unwrap();
    server.inject(Fault::status(403, "Forbidden").always());
    let forbidden = set.hold(&namespace("b")).unwrap();
    let (mut events, mut changes) = (set.subscribe(), set.health_changes());
    assert_eq!(taken(&mut events).await, ["initial a/1"]);
    for error in [set.get("b/1").unwrap_err(), set.list().unwrap_err(), set.by_index(NAMESPACE_INDEX, "a").unwrap_err()]
    {
        assert!(error.kind() == ErrorKind::NotCurrent && error.to_string().contains("403"), "{error:?}");
    }
    let message = set.wait_for_sync_within(SECOND).await.unwrap_err().to_string();
    assert!(message.contains("/b/configmaps [") && !message.contains("/a/"), "{message}");
    good.wait_for_sync().await.unwrap();
    assert!(set.get("a/1").unwrap().is_some() && !set.has_synced());
    assert_eq!(changes.next().await.unwrap().len(), 2);

    tokio::join!(set.wait_for_sync(), async { drop(forbidden) }).0.unwrap();
    assert_eq!(taken(&mut events).await, ["Synced"]);
    assert_eq!(changes.next().await.unwrap().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn members_that_could_have_the_same_object_are_refused_and_nothing_is_sent() {
    let everywhere = || Collection::<ConfigMap>::new().named("1");
    let overlapping = [
        (namespace("a"), one("a/1")),
        (namespace("a"), namespace("a").configure(|maps| maps.labels("tier=web"))),
        (namespace("a"), everywhere()),
        (one("a/1"), everywhere()),
        (one("a/1"), Collection::new()),
        (one("a/1"), namespace("a").configure(|maps| maps.fields("metadata.name=1"))),
        (namespace("b"), Collection::new().namespaces(["a", "b"]).named("1")),
        (namespace("b"), Collection::new().namespaces(["a", ALL_NAMESPACES])),
    ];
    for (first, second) in overlapping.iter().flat_map(|(one, other)| [(one, other), (other, one)]) {
        let (server, _factory, set) = scene(&[]);
        let _first = set.hold(first).unwrap();
        let members = set.informers().len();
        sleep(SECOND).await;
        server.take_requests();
        let error = set.hold(second).unwrap_err();
        assert!(error.to_string().ends_with("needs a set of its own"), "{error}");
        sleep(SECOND).await;
        assert!(server.requests().is_empty());
        assert_eq!((set.informers().len(), server.open_watches()), (members, members));
    }
    let (_server, _factory, set) = scene(&[]);
    for bad in [one("a/"), one("a/b/c")] {
        assert_eq!(set.hold(&bad).unwrap_err().kind(), ErrorKind::InvalidInput);
    }
    let apart = [everywhere(), one("a/2"), one("b/2")].map(|what| set.hold(&what));
    assert!(apart.iter().all(Result::is_ok));
}

#[tokio::test(start_paused = true)]
async fn a_name_stays_text_in_the_selector() {
    let (server, _factory, set) = scene(&["a/x"]);
    let hold = set.hold(&one("a/x,metadata.name!=y").configure(|maps| maps.fields("metadata.namespace=a"))).unwrap();
    hold.wait_for_sync().await.unwrap();
    let sent = server.requests().remove(0);
    assert_eq!(sent.param("fieldSelector"), Some(r"metadata.namespace=a,metadata.name=x\,metadata.name!\=y"));
    assert!(set.list().unwrap().is_empty());
}

#[tokio::test(start_paused = true)]
async fn kinds_come_and_go_and_a_missing_one_may_count_as_empty() {
    let (server, factory, _) = scene(&[]);
    let (set, [widgets, gadgets]) = (factory.dynamic_set::<DynamicObject>(), [0, 1].map(custom));
    server.create_json(&widgets, json!({"metadata": {"namespace": "a", "name": "1"}})).unwrap();
    server.remove_resource(&gadgets);
    let _widgets = set.hold(&dynamic(&widgets)).unwrap();
    let optional = set.hold(&dynamic(&gadgets).configure(|gadgets| gadgets.missing_as_empty())).unwrap();
    set.wait_for_sync_within(10 * SECOND).await.unwrap();
    let sizes = [&widgets, &gadgets].map(|kind| set.informer_covering(kind, "a/1").unwrap().store().len());
    assert_eq!(sizes, [1, 0]);
    assert!(set.get("a/1").unwrap_err().to_string().contains("several kinds"));
    drop(optional);
    assert!(set.get("a/1").unwrap().is_some() && set.informer_covering(&gadgets, "a/1").is_err());
}

#[tokio::test(start_paused = true)]
async fn an_informer_that_others_share_goes_on_after_it_has_left() {
    let (server, factory, set) = scene(&["a/1", "b/1"]);
    let (other_set, plain) = (factory.dynamic_set(), factory.informer_for(&namespace("a")).unwrap());
    let hold = set.hold(&Collection::new().namespaces(["a", "b"])).unwrap();
    let other_hold = other_set.hold(&namespace("b")).unwrap();
    let mut events = set.subscribe_with(ListenerOptions::new().filter(|map| map.namespace() == Some("b")));
    assert_eq!(taken(&mut events).await, ["initial b/1", "Synced"]);
    drop(hold);
    put_map(&server, "b/2", "web");
    assert_eq!(taken(&mut events).await, ["tombstone b/1"]);
    assert_eq!((other_set.list().unwrap().len(), server.open_watches(), server.request_count()), (2, 2, 4));
    drop(other_hold);
    sleep(SECOND).await;
    assert_eq!((plain.health().state, server.open_watches()), (State::Current, 1));
}

#[tokio::test(start_paused = true)]
async fn a_member_that_is_stopped_from_outside_is_not_read_and_the_next_hold_replaces_it() {
    let (server, factory, set) = scene(&["a/1"]);
    let (first, mut events) = (set.hold(&namespace("a")).unwrap(), set.subscribe());
    assert_eq!(taken(&mut events).await, ["initial a/1", "Synced"]);
    assert!(factory.remove(&set.informers()[0].1) && set.get_checked("a/1").is_ok());
    set.informers()[0].1.shutdown().await;
    assert_eq!(set.get("a/1").unwrap_err().kind(), ErrorKind::Stopped);
    drop(set.hold(&namespace("a")).unwrap());
    assert_eq!(taken(&mut events).await, ["tombstone a/1", "add a/1"]);
    assert!(set.get_checked("a/1").unwrap().is_some());
    drop(first);
    assert_eq!((taken(&mut events).await, server.open_watches()), (vec!["tombstone a/1".into()], 0));
}

#[tokio::test(start_paused = true)]
async fn a_slow_subscriber_gets_a_legal_history_that_folds_to_the_set() {
    let ((server, _factory, set), mut rng) = (scene(&[]), fastrand::Rng::with_seed(fastrand::u64(..)));
    let (mut events, mut holds) = (set.subscribe_with(ListenerOptions::new().max_events(2)), BTreeMap::new());
    let mut folded = BTreeMap::new();
    let mut fold = |event: Event<ConfigMap>| match event {
        Event::Added { object, .. } => assert_eq!(folded.insert(object.key().to_owned(), object), None),
        Event::Updated { old, new, .. } => assert_eq!(folded.insert(new.key().to_owned(), new), Some(old)),
        Event::Deleted { object, final_state_unknown, .. } => {
            assert!(folded.remove(object.key()).is_some_and(|last| last == object || !final_state_unknown));
        }
        _ => {}
    };
    for step in 0..2000 {
        let (space, name) = (["a", "b", "c"][rng.usize(..3)], rng.u8(..4).to_string());
        match rng.u8(..10) {
            0 => _ = holds.remove(space),
            1 | 2 => _ = holds.insert(space, set.hold(&namespace(space)).unwrap()),
            3 => _ = server.delete::<ConfigMap>(Some(space), &name),
            4 | 5 => _ = put_map(&server, &format!("{space}/{name}"), &step.to_string()),
            6 | 7 => events.next().now_or_never().flatten().into_iter().for_each(&mut fold),
            _ => sleep(SECOND / 50).await,
        }
    }
    let _all = set.hold(&Collection::new().namespaces(["a", "b", "c"])).unwrap();
    events.take_until(sleep(10 * SECOND)).collect::<Vec<_>>().await.into_iter().for_each(fold);
    assert_eq!(folded, set.list().unwrap().into_iter().map(|map| (map.key().to_owned(), map)).collect());
}

#[tokio::test(start_paused = true)]
async fn members_that_left_before_their_start_do_not_delay_later_ones() {
    let (server, _factory, set) = scene(&[]);
    (0..1000).for_each(|number| drop(set.hold(&one(&format!("a/{number}"))).unwrap()));
    let _last = set.hold(&one("a/last")).unwrap();
    set.wait_for_sync_within(SECOND).await.unwrap();
    assert!(server.request_count() <= 11);
}

#[tokio::test(start_paused = true)]
async fn one_handler_covers_all_members_and_a_flush_includes_the_leaves() {
    let ((_server, _factory, set), log) = (scene(&["a/1", "b/1"]), Log::default());
    let a = set.hold(&namespace("a")).unwrap();
    let calls = log.clone();
    let slow = EventHandler::new().on_event_async(move |event| {
        let calls = calls.clone();
        sleep(5 * SECOND).map(move |()| calls.push(describe(event)))
    });
    let handler = set.add_event_handler(slow).unwrap();
    handler.wait_for_sync().await.unwrap();
    let b = set.hold(&namespace("b")).unwrap();
    b.wait_for_sync().await.unwrap();
    drop(a);
    handler.flush().await.unwrap();
    assert_eq!(log.take(), ["initial a/1", "Synced", "tombstone a/1", "add b/1"]);
    drop(b);
    handler.flush().await.unwrap();
    assert_eq!(log.take(), ["tombstone b/1"]);
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_gives_no_deletes_and_waits_for_the_handlers() {
    let ((_server, factory, set), log) = (scene(&["a/1"]), Log::default());
    let hold = set.hold(&namespace("a")).unwrap();
    let (events, changes, handler) =
        (set.subscribe(), set.health_changes(), set.add_event_handler(logging(&log)).unwrap());
    let stuck = EventHandler::new().on_event_async(|_| std::future::pending());
    let _stuck = factory.dynamic_set::<Pod>().add_event_handler(stuck).unwrap();
    sleep(SECOND).await;
    let message = factory.shutdown_within(SECOND).await.unwrap_err().to_string();
    assert!(message.contains(&format!("for the handler at {}:", file!())), "{message}");
    drop(hold);
    assert_eq!(events.map(describe).collect::<Vec<_>>().await, ["initial a/1", "Synced"]);
    assert_eq!(log.take(), ["initial a/1", "Synced"]);
    assert_eq!(changes.collect::<Vec<_>>().await.pop().unwrap()[0].1.state, State::Stopped);
    assert!(set.get("a/1").unwrap().is_some());
    let refusals =
        [set.hold(&namespace("a")).err(), set.add_event_handler(logging(&log)).err(), handler.flush().await.err()];
    assert_eq!(refusals.map(|error| error.unwrap().kind()), [ErrorKind::Stopped; 3]);
}

fn put_pod(server: &ApiServer, name: &str, wants: &str) {
    let pod = json!({"metadata": {"namespace": "a", "name": name, "annotations": {"wants": wants}}});
    server.apply_json(&ApiResource::erase::<Pod>(&()), pod).unwrap();
}

fn wants(pod: &Object<Pod>) -> Vec<Collection<ConfigMap>> {
    let collection = |what: &str| if what.contains('/') { one(what) } else { namespace(what) };
    pod.annotation("wants").unwrap().split_whitespace().map(collection).collect()
}

#[tokio::test(start_paused = true)]
async fn holds_follow_the_objects_that_name_them() {
    let ((server, factory, set), errors) = (scene(&["a/1", "a/2", "a/3"]), Log::default());
    put_pod(&server, "x", "a/1 a/2");
    put_pod(&server, "y", "a/2 a/not/a/name");
    let log = errors.clone();
    let reporting = Collection::<Pod>::new().configure(move |pods| {
        let log = log.clone();
        pods.on_error(move |error| log.push(error))
    });
    let holding = set.hold_for(&factory.informer_for(&reporting).unwrap(), wants).unwrap();
    factory.start();
    holding.wait_for_sync().await.unwrap();
    let mut events = set.subscribe();
    assert_eq!(taken(&mut events).await, ["initial a/1", "initial a/2", "Synced"]);
    assert!(matches!(&errors.take()[..], [error] if error.contains("a/y") && error.contains("not the name")));

    server.delete::<Pod>(Some("a"), "y").unwrap();
    put_pod(&server, "x", "a/2 a/3");
    assert_eq!(taken(&mut events).await, ["tombstone a/1", "add a/3"]);
    assert_eq!(server.requests().iter().filter(|request| request.kind == RequestKind::List).count(), 3);

    put_pod(&server, "x", "a");
    sleep(SECOND).await;
    assert_eq!((set.list().unwrap().len(), server.open_watches(), errors.take().len()), (3, 2, 0));
    holding.shutdown().await;
    sleep(SECOND).await;
    assert_eq!((set.informers().len(), server.open_watches()), (0, 1));
}

#[tokio::test(start_paused = true)]
async fn what_is_named_before_and_after_a_relist_never_leaves() {
    let (server, factory, set) = scene(&["a/1", "a/2"]);
    put_pod(&server, "old", "a/1 a/2");
    let holding = set.hold_for(&factory.informer::<Pod>().unwrap(), wants).unwrap();
    factory.start();
    holding.wait_for_sync().await.unwrap();
    let mut events = set.subscribe();
    taken(&mut events).await;
    server.on_watches(kube_informer::testing::WatchAction::Expire);
    server.delete::<Pod>(Some("a"), "old").unwrap();
    put_pod(&server, "new", "a/1");
    sleep(10 * SECOND).await;
    assert_eq!(taken(&mut events).await, ["tombstone a/2"]);
}

#[tokio::test(start_paused = true)]
async fn a_kind_that_counts_as_empty_follows_its_crd_and_is_not_shared_with_one_that_does_not() {
    let (server, factory, set) = scene(&["a/1"]);
    let _hold = set.hold(&namespace("a").configure(|informer| informer.missing_as_empty().on_error(drop))).unwrap();
    assert_eq!(factory.informer_for(&namespace("a")).unwrap_err().kind(), ErrorKind::InvalidInput);
    let mut events = set.subscribe();
    assert_eq!(taken(&mut events).await, ["initial a/1", "Synced"]);
    server.inject(kube_informer::testing::Fault::status(404, "NotFound").always());
    server.on_watches(kube_informer::testing::WatchAction::Close);
    sleep(10 * SECOND).await;
    assert_eq!(taken(&mut events).await, ["tombstone a/1"]);
    server.clear_faults();
    factory.retry_now();
    assert_eq!(taken(&mut events).await, ["add a/1"]);
}

#[tokio::test(start_paused = true)]
async fn a_checked_read_outside_an_informers_namespace_or_name_is_refused() {
    let (_server, factory, _) = scene(&["a/1", "a/2", "b/1"]);
    let others = Collection::new().configure(|maps| maps.fields("metadata.namespace!=b"));
    let cases = [(namespace("a"), "b/1"), (one("a/1"), "a/2"), (others, "b/1")];
    for (collection, outside) in cases {
        let informer = factory.informer_for(&collection).unwrap();
        factory.start();
        informer.wait_until_current().await.unwrap();
        assert!(informer.get_checked("a/1").unwrap().is_some());
        assert_eq!(informer.get_checked(outside).unwrap_err().kind(), ErrorKind::InvalidInput);
    }
}

fn saving(server: &ApiServer, folder: &Path, errors: &Log) -> (InformerFactory, DynamicSet<ConfigMap>) {
    let (file, errors) = (CacheFile::in_folder(folder, "test"), errors.clone());
    let factory = InformerFactory::builder(server.client()).configure(move |informer| {
        let errors = errors.clone();
        let on_error = move |error: kube_informer::Error| {
            if error.kind() == ErrorKind::CacheFile {
                errors.push(error);
            }
        };
        informer.cache_file(file.clone()).on_error(on_error)
    });
    let factory = factory.build();
    (factory.clone(), factory.dynamic_set())
}

fn files(folder: &Path) -> usize {
    std::fs::read_dir(folder).unwrap().count()
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_keeps_files_a_removal_deletes_them_and_a_clean_up_finds_the_rest() {
    let ((server, ..), folder, errors) = (scene(&["a/1", "a/2", "a/3"]), crate::seeded::folder(), Log::default());
    let (factory, set) = saving(&server, folder.path(), &errors);
    let holds = ["a/1", "a/2", "a/3"].map(|key| set.hold(&one(key)).unwrap());
    set.wait_for_sync().await.unwrap();
    factory.shutdown().await;
    drop(holds);
    assert_eq!(factory.remove_unused_cache_files(folder.path()).await.unwrap_err().kind(), ErrorKind::Stopped);
    assert_eq!(files(folder.path()), 3);

    server.inject(Fault::refuse_connection().always());
    std::fs::write(folder.path().join("notes.cache"), "not ours").unwrap();
    let (factory, set) = saving(&server, folder.path(), &errors);
    let (kept, dropped) = (set.hold(&one("a/1")).unwrap(), set.hold(&one("a/2")).unwrap());
    assert_eq!(factory.remove_unused_cache_files(folder.path()).await.unwrap(), 1);
    set.wait_for_sync_within(SECOND).await.unwrap();
    assert!(set.get("a/2").unwrap().is_some() && set.get_checked("a/2").is_err());
    drop(dropped);
    sleep(4 * SECOND).await;
    factory.shutdown().await;
    drop(kept);
    assert_eq!((files(folder.path()), errors.take()), (2, vec![]));
}

#[tokio::test(start_paused = true)]
async fn a_member_that_comes_back_at_once_keeps_its_file() {
    let ((server, ..), folder, errors) = (scene(&["a/1"]), crate::seeded::folder(), Log::default());
    let (factory, set) = saving(&server, folder.path(), &errors);
    let mut hold = set.hold(&one("a/1")).unwrap();
    hold.wait_for_sync().await.unwrap();
    set.informers()[0].1.save().await.unwrap();
    for _ in 0..3 {
        drop(hold);
        hold = set.hold(&one("a/1")).unwrap();
    }
    set.wait_until_current().await.unwrap();
    sleep(60 * SECOND).await;
    assert_eq!(files(folder.path()), 1);
    factory.shutdown().await;
    assert_eq!((files(folder.path()), errors.take()), (1, vec![]));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn holds_that_race_on_several_threads_keep_their_members_and_the_history_legal() {
    let ((_server, factory, set), log) = (scene(&["a/1"]), Log::default());
    let handler = set.add_event_handler(logging(&log)).unwrap();
    let racers = [(); 3].map(|()| {
        let set = set.clone();
        tokio::spawn(async move {
            for _ in 0..15 {
                let hold = set.hold(&one("a/1")).unwrap();
                hold.wait_for_sync().await.unwrap();
                tokio::task::yield_now().await;
                assert!(set.get("a/1").unwrap().is_some());
            }
        })
    });
    futures::future::try_join_all(racers).await.unwrap();
    handler.flush().await.unwrap();
    let events = log.take();
    assert!(events[1..].chunks(2).all(|pair| pair == ["add a/1", "tombstone a/1"]), "{events:?}");
    assert!(set.informers().is_empty() && factory.health().is_empty());
}

#[tokio::test(start_paused = true)]
async fn nothing_has_synced_until_the_first_holds_are_taken() {
    let ((server, factory, set), log) = (scene(&["a/1"]), Log::default());
    put_pod(&server, "x", "a/1");
    let _holding = set.hold_for(&factory.informer::<Pod>().unwrap(), wants).unwrap();
    let handler = set.add_event_handler(logging(&log)).unwrap();
    sleep(SECOND).await;
    let unknown = [set.list().err(), set.get("a/1").err(), set.list_in("a", &Selector::everything()).err()];
    assert_eq!(unknown.map(|error| error.unwrap().kind()), [ErrorKind::NotCurrent; 3]);
    assert!(!set.has_synced() && !handler.has_synced() && !set.health()[0].1.is_current());

    factory.start();
    factory.wait_for_sync().await.unwrap();
    assert_eq!((keys(set.list().unwrap()), factory.health().len()), (vec!["a/1".into()], 2));
    handler.wait_for_sync().await.unwrap();
    assert_eq!(log.take(), ["initial a/1", "Synced"]);
}

#[tokio::test(start_paused = true)]
async fn every_wait_fails_if_a_member_or_a_source_stops_before_it_has_synced() {
    for is_source in [false, true] {
        let (server, _factory, set) = scene(&[]);
        server.inject(Fault::hang().always());
        let pods = kube_informer::Informer::builder(kube::Api::<Pod>::all(server.client())).spawn();
        let _wanted = (set.hold(&namespace("a")), set.hold(&namespace("b")), set.hold_for(&pods, wants));
        let (handler, last) = (set.add_event_handler(EventHandler::new()).unwrap(), set.informers().remove(1).1);
        let stop = async {
            sleep(SECOND).await;
            if is_source { pods.shutdown().await } else { last.shutdown().await }
        };
        let (synced, current, handled, ()) =
            tokio::join!(set.wait_for_sync(), set.wait_until_current(), handler.wait_for_sync(), stop);
        assert_eq!([synced, current, handled].map(|wait| wait.unwrap_err().kind()), [ErrorKind::Stopped; 3]);
    }
}

#[tokio::test(start_paused = true)]
async fn the_holds_are_the_same_by_watch_and_by_relist() {
    // What x and y name, before and after: a swap, a successor that overlaps, and one that is refused until x has gone.
    let changes = [(["a/1", "a/2"], ["a/2", "a/1"]), (["a/1", ""], ["", "a"]), (["a", "a/1"], ["", "a/1"])];
    for ((before, after), by_relist) in changes.into_iter().flat_map(|change| [(change, false), (change, true)]) {
        let (server, factory, set) = scene(&["a/1", "a/2"]);
        let put =
            |names: [&str; 2]| ["x", "y"].into_iter().zip(names).for_each(|(pod, names)| put_pod(&server, pod, names));
        put(before);
        let quiet = Collection::<Pod>::new().configure(|pods| pods.on_error(drop));
        let _holding = set.hold_for(&factory.informer_for(&quiet).unwrap(), wants).unwrap();
        start(&factory).await;
        let mut events = set.subscribe();
        taken(&mut events).await;
        if by_relist {
            server.on_watches_of(&ApiResource::erase::<Pod>(&()), kube_informer::testing::WatchAction::Expire);
        }
        put(after);
        sleep(60 * SECOND).await;
        let expected = if after[1] == "a/1" && after[0].is_empty() { vec!["a/1"] } else { vec!["a/1", "a/2"] };
        assert_eq!(keys(set.list().unwrap()), expected, "{before:?} to {after:?}, by relist: {by_relist}");
        if by_relist && after[0] == "a/2" {
            assert_eq!(taken(&mut events).await, [""; 0]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_refused_hold_is_taken_when_another_holder_makes_room() {
    let (server, factory, set) = scene(&["a/1", "a/2"]);
    put_pod(&server, "x", "a/1");
    let in_the_way = set.hold(&namespace("a")).unwrap();
    let pods = factory.informer_for(&Collection::<Pod>::new().configure(|pods| pods.on_error(drop))).unwrap();
    let _holding = set.hold_for(&pods, wants).unwrap();
    start(&factory).await;
    drop(in_the_way);
    sleep(SECOND).await;
    pods.shutdown().await;
    assert_eq!(keys(set.list().unwrap()), ["a/1"]);
}

#[tokio::test(start_paused = true)]
async fn a_program_that_exits_keeps_its_files_and_a_stopped_member_loses_its_own() {
    let ((server, ..), folder, errors) = (scene(&["a/1"]), crate::seeded::folder(), Log::default());
    for (ending, expected) in
        [("early return", 1), ("early return beside a task", 1), ("late shutdown", 1), ("stopped member", 0)]
    {
        let (factory, set) = saving(&server, folder.path(), &errors);
        let hold = set.hold(&one("a/1")).unwrap();
        set.wait_until_current().await.unwrap();
        if ending == "stopped member" {
            set.informers()[0].1.shutdown().await;
        }
        let _in_task = (ending == "early return beside a task").then(|| set.clone());
        drop((hold, set));
        if ending == "late shutdown" {
            factory.shutdown().await;
        }
        let _factory = Some(factory).filter(|_| !ending.starts_with("early return"));
        sleep(60 * SECOND).await;
        assert_eq!((files(folder.path()), errors.take()), (expected, vec![]), "{ending}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_start_of_many_members_gives_few_lists_of_their_health() {
    let (_server, _factory, set) = scene(&[]);
    let _hold = set.hold(&Collection::new().namespaces((0..600).map(|number| format!("n{number}")))).unwrap();
    let lists: Vec<_> = set.health_changes().take_until(sleep(60 * SECOND)).collect().await;
    assert!(lists.len() < 30, "{}", lists.len());
    assert!(lists.last().unwrap().iter().filter(|(_, health)| health.is_current()).count() == 600);
}

#[tokio::test(start_paused = true)]
async fn a_miss_under_a_key_that_could_not_be_cached_is_an_error() {
    let (_server, factory, set) = scene(&["a/1"]);
    let by_name = |map: kube_informer::Field<'_>| map.get("/metadata/name").unwrap().as_str().unwrap().into_owned();
    let _hold = set.hold(&Collection::new().configure(move |maps| maps.key(by_name))).unwrap();
    let in_shard = |index| {
        namespace("a")
            .configure(move |maps| maps.watch(|watch| watch.shard(kube_informer::Shard::by_uid(index, 2).unwrap())))
    };
    let shards = [0, 1].map(|index| factory.informer_for(&in_shard(index)).unwrap());
    let (pods, nodes) = (factory.informer::<Pod>().unwrap(), factory.informer::<Node>().unwrap());
    start(&factory).await;
    assert!(set.get_checked("1").unwrap().is_some() && set.get_checked("2").unwrap().is_none());
    let of_the_other_shard = shards.iter().find_map(|shard| shard.get_checked("a/1").err());
    let errors = [
        set.get("a/1").err(),
        set.get_checked("a/1").err(),
        pods.get_checked("web").err(),
        nodes.get_checked("a/b").err(),
        of_the_other_shard,
    ];
    assert_eq!(errors.map(|error| error.unwrap().kind()), [ErrorKind::InvalidInput; 5]);
    assert_eq!(pods.follow("web").until(|pod| pod.is_none()).await.unwrap_err().kind(), ErrorKind::InvalidInput);
}

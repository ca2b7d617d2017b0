use super::{Strict, config_map, drain};
use futures::{Stream, StreamExt};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, ResourceExt, core::ApiResource};
use kube_informer::{
    runtime::{
        WatchStreamExt, watcher,
        watcher::{Config, Error, Event, watch_object},
    },
    testing::{ApiServer, BodyEnd, Fault, RequestKind, StreamingLists, WatchAction},
};
use serde_json::json;
use std::{pin::pin, time::Duration};
use tokio::time::{Instant, sleep, timeout};

type Item<K> = watcher::Result<Event<K>>;

fn server_with(objects: &[(&str, &str)]) -> ApiServer {
    let server = crate::seeded::server();
    objects.iter().for_each(|(name, value)| put(&server, name, value));
    server
}

fn put(server: &ApiServer, name: &str, value: &str) {
    server.apply(&config_map(name, value)).unwrap();
}

fn delete(server: &ApiServer, name: &str) {
    server.delete::<ConfigMap>(Some("default"), name).unwrap();
}

fn maps(server: &ApiServer, config: Config) -> impl Stream<Item = Item<ConfigMap>> + Unpin + use<> {
    watcher(Api::all(server.client()), config).boxed()
}

fn stricts(server: &ApiServer) -> impl Stream<Item = Item<Strict>> + Unpin + use<> {
    watcher(Api::all(server.client()), Config::default()).boxed()
}

/// An event, or the variant of an error.
fn brief<K: ResourceExt>(item: &Item<K>) -> String {
    match item {
        Ok(event) => event.to_string(),
        Err(error) => format!("{error:?}").split('(').next().unwrap().to_owned(),
    }
}

async fn soon<K: ResourceExt>(stream: &mut (impl Stream<Item = Item<K>> + Unpin)) -> Vec<String> {
    drain(stream).await.iter().map(brief).collect()
}

async fn during<K: ResourceExt>(seconds: u64, stream: impl Stream<Item = Item<K>>) -> Vec<String> {
    stream.take_until(sleep(Duration::from_secs(seconds))).map(|item| brief(&item)).collect().await
}

#[tokio::test(start_paused = true)]
async fn init_comes_before_any_request_and_changes_follow_the_snapshot() {
    let server = server_with(&[("a", "1"), ("b", "1")]);
    let mut stream = maps(&server, Config::default().page_size(1));
    assert_eq!((brief(&stream.next().await.unwrap()), server.request_count()), ("Init".into(), 0));
    assert_eq!(soon(&mut stream).await, ["InitApply(a)", "InitApply(b)", "InitDone"]);
    put(&server, "a", "2");
    delete(&server, "b");
    assert_eq!(soon(&mut stream).await, ["Apply(a)", "Delete(b)"]);
    drop(stream);
    assert_eq!(server.open_watches(), 0);
}

#[tokio::test(start_paused = true)]
async fn requests_follow_the_config() {
    let server = server_with(&[("a", "1")]);
    let names = ["limit", "resourceVersion", "labelSelector", "fieldSelector", "allowWatchBookmarks"];
    let requests = async |config| {
        soon(&mut maps(&server, config)).await;
        let requests = server.take_requests();
        let timeout: u32 = requests.last().unwrap().param("timeoutSeconds").unwrap().parse().unwrap();
        let describe = |request: &kube_informer::testing::LoggedRequest| {
            format!("{:?} {}", request.kind, names.map(|name| request.param(name).unwrap_or("-")).join(" "))
        };
        (requests.iter().map(describe).collect::<Vec<_>>(), timeout)
    };
    let version = server.resource_version();
    let (sent, timeout) = requests(Config::default()).await;
    assert_eq!(sent, ["List 500 - - - -".into(), format!("Watch - {version} - - true")]);
    assert!((120..=230).contains(&timeout));

    let config = Config { page_size: None, ..Config::default() }.any_semantic().disable_bookmarks().timeout(7);
    let (sent, timeout) = requests(config.labels("value=1").fields("metadata.name=a")).await;
    assert_eq!(
        sent,
        ["List - 0 value=1 metadata.name=a -".into(), format!("Watch - {version} value=1 metadata.name=a -")]
    );
    assert_eq!(timeout, 7);

    let (sent, timeout) = requests(Config::default().streaming_lists().timeout(0)).await;
    assert_eq!(sent, ["StreamingList - - - - true"]);
    assert!((120..=230).contains(&timeout));
}

#[tokio::test(start_paused = true)]
async fn a_metered_watcher_gets_the_same_events_from_gzipped_pages() {
    let server = crate::seeded::server();
    let mut large = config_map("a", "1");
    large.data.get_or_insert_default().insert("padding".into(), "x".repeat(200_000));
    server.apply(&large).unwrap();
    put(&server, "b", "1");
    let config = Config::default().streaming_lists().page_size(1);
    let mut stream = pin!(watcher::metered_watcher(Api::<ConfigMap>::all(server.client()), config));
    let items = drain(&mut stream).await;
    assert_eq!(items.iter().map(brief).collect::<Vec<_>>(), ["Init", "InitApply(a)", "InitApply(b)", "InitDone"]);
    assert!(matches!(&items[1], Ok(Event::InitApply(listed)) if listed.data == large.data));
    put(&server, "b", "2");
    assert_eq!(soon(&mut stream).await, ["Apply(b)"]);
    let requests = server.take_requests();
    let sent: Vec<_> =
        requests.iter().map(|request| (request.kind, request.header("accept-encoding").unwrap())).collect();
    assert_eq!(
        sent,
        [(RequestKind::List, "gzip"), (RequestKind::ContinuedList, "gzip"), (RequestKind::Watch, "identity")]
    );
}

#[tokio::test(start_paused = true)]
async fn a_streaming_list_falls_back_with_one_init_and_no_error() {
    let server = server_with(&[("a", "1")]);
    server.set_streaming_lists(StreamingLists::Refused);
    assert_eq!(
        soon(&mut maps(&server, Config::default().streaming_lists())).await,
        ["Init", "InitApply(a)", "InitDone"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_delete_before_the_end_marker_starts_the_snapshot_over() {
    let server = server_with(&[("b", "1")]);
    let event = |kind| format!("{}\n", json!({"type": kind, "object": config_map("a", "1")}));
    server.inject(Fault::raw(200, [event("ADDED"), event("DELETED")]).then(BodyEnd::Hang));
    let seen = during(2, maps(&server, Config::default().streaming_lists())).await;
    assert_eq!(seen, ["Init", "InitApply(a)", "Init", "InitApply(b)", "InitDone"]);
}

#[tokio::test(start_paused = true)]
async fn failing_lists_do_not_repeat_init_so_the_backoff_grows() {
    let server = crate::seeded::server();
    server.inject(Fault::status(403, "Forbidden").always());
    let seen = during(120, maps(&server, Config::default()).default_backoff()).await;
    assert!(seen[0] == "Init" && seen[1..].iter().all(|item| item == "InitialListFailed"), "{seen:?}");
    assert!((5..=10).contains(&server.request_count()), "{seen:?}");
}

#[tokio::test(start_paused = true)]
async fn snapshots_that_keep_ending_in_an_error_slow_down_though_each_resets_the_backoff() {
    let faults = [
        Fault::status(405, "MethodNotAllowed").on(RequestKind::Watch),
        Fault::expired().as_event().on(RequestKind::Watch),
        Fault::status(500, "InternalError").on(RequestKind::ContinuedList),
    ];
    for (case, fault) in faults.into_iter().enumerate() {
        for config in [Config::default(), Config::default().streaming_lists()] {
            let server = server_with(&[("a", "1"), ("b", "1")]);
            server.set_streaming_lists(StreamingLists::Refused);
            server.inject(fault.clone().always());
            let seen = during(600, maps(&server, config.page_size(1)).default_backoff()).await;
            let snapshots = seen.iter().filter(|item| *item == "Init").count();
            assert!((10..=30).contains(&snapshots), "{snapshots} snapshots in case {case}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_is_refused_for_a_while_loses_no_delete_to_a_relist() {
    for fault in [Fault::status(403, "Forbidden"), Fault::status(500, "InternalError").as_event()] {
        let server = server_with(&[("a", "1")]);
        server.inject(fault.on(RequestKind::Watch).times(4));
        let deleting = async {
            sleep(Duration::from_secs(1)).await;
            server.delete::<ConfigMap>(Some("default"), "a").unwrap();
        };
        let (mut seen, ()) = tokio::join!(during(120, maps(&server, Config::default()).default_backoff()), deleting);
        seen.retain(|item| !item.starts_with("Watch"));
        assert_eq!(seen, ["Init", "InitApply(a)", "InitDone", "Delete(a)"]);
    }
}

#[tokio::test(start_paused = true)]
async fn backing_off_is_left_to_the_caller_but_retry_after_is_kept() {
    let server = server_with(&[("a", "1"), ("b", "1")]);
    server.inject(Fault::status(500, "InternalError").on(RequestKind::ContinuedList));
    server.inject(Fault::status(502, "").retry_after(5).on(RequestKind::Watch));
    let (mut stream, start) = (maps(&server, Config::default().page_size(1)), Instant::now());
    let seen: Vec<_> = stream.by_ref().take(8).map(|item| brief(&item)).collect().await;
    let expected = "Init InitApply(a) InitialListFailed Init InitApply(a) InitApply(b) InitDone WatchStartFailed";
    assert_eq!((seen.join(" "), start.elapsed()), (expected.into(), Duration::ZERO));
    put(&server, "c", "1");
    assert_eq!(brief(&stream.next().await.unwrap()), "Apply(c)");
    assert!(start.elapsed() >= Duration::from_secs(5));
}

#[tokio::test(start_paused = true)]
async fn an_expired_version_relists_whether_it_comes_as_an_event_or_as_a_refusal() {
    let server = server_with(&[("a", "1")]);
    server.inject(Fault::status(410, "Expired").on(RequestKind::Watch));
    let mut stream = maps(&server, Config::default());
    assert_eq!(soon(&mut stream).await[3..], ["WatchStartFailed", "Init", "InitApply(a)", "InitDone"]);
    assert_eq!(during(125, &mut stream).await, [""; 0]);
    server.on_watches(WatchAction::Expire);
    assert!(matches!(stream.next().await, Some(Err(Error::WatchError(status))) if status.code == 410));
    assert_eq!(soon(&mut stream).await, ["Init", "InitApply(a)", "InitDone"]);
}

#[tokio::test(start_paused = true)]
async fn lost_connections_are_mended_in_silence() {
    let server = crate::seeded::server();
    let mut stream = maps(&server, Config::default());
    soon(&mut stream).await;
    for (name, action) in [("a", WatchAction::Close), ("b", WatchAction::Cut), ("c", WatchAction::Silence)] {
        server.on_watches(action);
        put(&server, name, "1");
        assert_eq!(during(240, &mut stream).await, [format!("Apply({name})")]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_closes_at_once_does_not_spin() {
    let server = crate::seeded::server();
    server.inject(Fault::empty().on(RequestKind::Watch).always());
    during(60, maps(&server, Config::default())).await;
    assert!((4..=12).contains(&server.request_count()), "{:?}", server.requests());
}

#[tokio::test(start_paused = true)]
async fn a_list_that_hangs_fails_but_a_slow_caller_trips_no_deadline() {
    let server = server_with(&[("a", "1"), ("b", "1")]);
    server.inject(Fault::hang());
    let slow = maps(&server, Config::default()).then(|item| async move {
        sleep(Duration::from_secs(600)).await;
        brief(&item)
    });
    assert_eq!(
        slow.take(5).collect::<Vec<_>>().await.join(" "),
        "Init InitialListFailed InitApply(a) InitApply(b) InitDone"
    );
}

#[tokio::test(start_paused = true)]
async fn the_bad_objects_of_a_snapshot_cost_one_backoff_and_are_named_but_not_quoted() {
    let server = crate::seeded::server();
    (0..100).for_each(|number| put(&server, &format!("n{number:02}"), if number % 2 == 0 { "hunter2" } else { "1" }));
    let start = Instant::now();
    let items: Vec<_> = stricts(&server).default_backoff().take(53).collect().await;
    assert_eq!(items[50..].iter().map(brief).collect::<Vec<_>>(), ["InitApply(n99)", "InitialListFailed", "InitDone"]);
    assert!(start.elapsed() < Duration::from_secs(2));
    let message = items[51].as_ref().unwrap_err().to_string();
    assert!(message.contains("default/n00") && message.ends_with("and 34 more") && !message.contains("hunter2"));
}

#[tokio::test(start_paused = true)]
async fn bad_objects_on_the_watch_are_reported_once_and_never_lengthen_the_backoff() {
    let server = crate::seeded::server();
    let mut stream = pin!(stricts(&server).default_backoff());
    soon(&mut stream).await;
    for round in 0..20 {
        ["a", "b", "c"].iter().for_each(|name| put(&server, name, &format!("bad{round}")));
    }
    put(&server, "good", "1");
    let mut next = async || timeout(Duration::from_secs(2), stream.next()).await.unwrap().unwrap();
    assert!(next().await.unwrap_err().to_string().contains("default/a"));
    assert!(matches!(next().await, Ok(Event::Apply(good)) if good.number == 1));
    let message = next().await.unwrap_err().to_string();
    assert!(message.contains("default/b") && message.contains("default/c") && !message.contains("default/a"));

    put(&server, "d", "bad");
    assert_eq!(during(100, &mut stream).await, [""; 0]);
    assert_eq!(during(100, &mut stream).await, ["WatchFailed"], "a held report comes out on a quiet watch too");
    put(&server, "a", "1");
    put(&server, "a", "bad");
    assert_eq!(soon(&mut stream).await, ["Apply(a)", "WatchFailed"]);
}

#[tokio::test(start_paused = true)]
async fn the_delete_of_a_bad_object_is_built_from_its_metadata() {
    let server = server_with(&[("a", "1")]);
    let mut stream = maps(&server, Config::default());
    soon(&mut stream).await;
    let bad = json!({"metadata": {"name": "a", "namespace": "default", "labels": {"kept": "yes"}}, "data": 7});
    server.put_raw(&ApiResource::erase::<ConfigMap>(&()), bad.to_string()).unwrap();
    delete(&server, "a");
    let items = drain(&mut stream).await;
    assert!(matches!(&items[..], [Err(_), Ok(Event::Delete(last))] if last.labels()["kept"] == "yes"), "{items:?}");
}

#[tokio::test(start_paused = true)]
async fn a_delete_that_cannot_be_built_relists_only_if_the_object_was_delivered() {
    let server = server_with(&[("delivered", "1"), ("never", "bad")]);
    let mut stream = stricts(&server);
    soon(&mut stream).await;
    delete(&server, "never");
    assert_eq!(during(10, &mut stream).await, ["WatchFailed"]);
    put(&server, "delivered", "bad");
    delete(&server, "delivered");
    assert_eq!(during(10, &mut stream).await, ["WatchFailed", "Init", "InitDone"]);
}

#[tokio::test(start_paused = true)]
async fn one_object_is_none_only_when_it_is_absent() {
    let server = server_with(&[("other", "1"), ("bad", "bad")]);
    let watch = |name| {
        let stream = watch_object(Api::<Strict>::default_namespaced(server.client()), name);
        stream.map(|item| item.map(|found| found.map(|found| found.number)).map_err(drop)).boxed()
    };
    let mut stream = watch("a");
    assert_eq!(drain(&mut stream).await, [Ok(None)]);
    put(&server, "a", "5");
    assert_eq!(drain(&mut watch("a")).await, [Ok(Some(5))]);
    delete(&server, "a");
    assert_eq!(drain(&mut stream).await, [Ok(Some(5)), Ok(None)]);
    assert_eq!(drain(&mut watch("bad")).await, [Err(())]);
}

#[tokio::test(start_paused = true)]
#[allow(deprecated)]
async fn the_metadata_watcher_asks_for_metadata() {
    let server = server_with(&[("a", "bad")]);
    let stream = watcher::metadata_watcher(Api::<Strict>::all(server.client()), Config::default());
    assert_eq!(during(1, stream).await, ["Init", "InitApply(a)", "InitDone"]);
    assert!(
        server.requests().iter().all(|request| request.header("accept").unwrap().contains("PartialObjectMetadata"))
    );
}

#[tokio::test(start_paused = true)]
async fn a_long_list_lets_other_tasks_run() {
    let server = crate::seeded::server();
    let items: Vec<_> = (0..1000).map(|number| config_map(&format!("n{number}"), "1")).collect();
    server.inject(Fault::raw(200, [json!({"metadata": {"resourceVersion": "1"}, "items": items}).to_string()]));
    let mut stream = maps(&server, Config::default()).skip(2);
    stream.next().await;
    let other = tokio::spawn(async {});
    assert_eq!(stream.take(500).count().await, 500);
    assert!(other.is_finished());
}

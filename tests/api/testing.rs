//! What the in-process server offers beyond a real one. tests/real/conformance.rs covers what they share.

mod faults;
mod workloads;

use std::{future::poll_fn, pin::Pin, sync::Arc, time::Duration};

use futures::StreamExt;
use http_body::Body as _;
use k8s_openapi::api::core::v1::{ConfigMap, Node, Pod};
use kube::{
    Api, Client, Discovery, ResourceExt,
    api::{ApiResource, ListParams, Patch, PatchParams},
    client::Body,
    runtime::{Controller, controller::Action, finalizer},
};
use kube_informer::testing::{ApiServer, BodyEnd, Fault, RequestKind, WatchAction, Workload};
use serde_json::{Value, json};

const MAPS: &str = "/api/v1/configmaps";
const DAY: Duration = Duration::from_secs(86_400);

fn maps() -> ApiResource {
    ApiResource::erase::<ConfigMap>(&())
}

fn map(name: &str) -> ConfigMap {
    serde_json::from_value(json!({"metadata": {"name": name, "namespace": "default"}})).unwrap()
}

fn server_with(names: &[&str]) -> ApiServer {
    let server = crate::seeded::server();
    for name in names {
        server.create(&map(name)).unwrap();
    }
    server
}

fn code<T: std::fmt::Debug>(result: kube::Result<T>) -> u16 {
    match result {
        Err(kube::Error::Api(status)) => status.code,
        other => panic!("expected a refusal, got {other:?}"),
    }
}

async fn send(client: &Client, path: &str) -> kube::Result<http::Response<Body>> {
    client.send(http::Request::get(path).body(Body::empty()).unwrap()).await
}

async fn open(server: &ApiServer, query: &str) -> http::Response<Body> {
    send(&server.client(), &format!("{MAPS}?{query}")).await.unwrap()
}

/// A whole response.
struct Read {
    code: u16,
    frames: Vec<Vec<u8>>,
    end: BodyEnd,
}

/// Takes a body that stays quiet for a day to hang.
async fn read(response: http::Response<Body>) -> Read {
    let (code, mut body, mut frames) = (response.status().as_u16(), response.into_body(), Vec::new());
    loop {
        let end = match tokio::time::timeout(DAY, poll_fn(|cx| Pin::new(&mut body).poll_frame(cx))).await {
            Ok(Some(Ok(frame))) => {
                frames.push(frame.into_data().unwrap().to_vec());
                continue;
            }
            Ok(Some(Err(_))) => BodyEnd::Cut,
            Ok(None) => BodyEnd::Close,
            Err(_) => BodyEnd::Hang,
        };
        return Read { code, frames, end };
    }
}

async fn get(server: &ApiServer, query: &str) -> Read {
    read(open(server, query).await).await
}

impl Read {
    fn bytes(&self) -> Vec<u8> {
        self.frames.concat()
    }

    fn values(&self) -> Vec<Value> {
        serde_json::Deserializer::from_slice(&self.bytes()).into_iter().map(Result::unwrap).collect()
    }

    /// The names in a list.
    fn names(&self) -> String {
        let items = self.values()[0]["items"].take();
        items.as_array().unwrap().iter().map(|item| item["metadata"]["name"].as_str().unwrap()).collect()
    }

    /// Each event as its type and its version, or its code.
    fn story(&self) -> Vec<String> {
        let tell = |event: &Value| {
            let version = event["object"]["metadata"]["resourceVersion"].as_str().map(str::to_owned);
            format!("{} {}", event["type"].as_str().unwrap(), version.unwrap_or(event["object"]["code"].to_string()))
        };
        self.values().iter().map(tell).collect()
    }
}

#[test]
fn direct_writes_need_no_runtime_and_follow_the_servers_rules() {
    let server = crate::seeded::server();
    assert_eq!(code(server.update(&map("a"))), 404);
    assert_eq!(server.create(&map("a")).unwrap(), 2);
    assert_eq!(code(server.create(&map("a"))), 409);

    let mut stored: ConfigMap = server.get(Some("default"), "a").unwrap().unwrap();
    assert_eq!(server.update(&stored).unwrap(), 2);
    stored.labels_mut().insert("k".into(), "1".into());
    assert_eq!(server.update(&stored).unwrap(), 3);
    stored.labels_mut().insert("k".into(), "2".into());
    assert_eq!(code(server.update(&stored)), 409);
    assert_eq!(server.apply(&stored).unwrap(), 4);
    assert_eq!(server.list::<ConfigMap>().unwrap()[0].labels()["k"], "2");

    assert_eq!(server.delete::<ConfigMap>(Some("default"), "a").unwrap(), 5);
    assert_eq!(code(server.delete::<ConfigMap>(Some("default"), "a")), 404);
    server.apply(&map("a")).unwrap();
    assert_ne!(server.list::<ConfigMap>().unwrap()[0].uid(), stored.uid());
    assert_eq!(server.request_count(), 0);
}

#[test]
fn objects_without_a_name_are_refused() {
    let server = crate::seeded::server();
    for json in ["", "[]", "{", r#"{"metadata":7}"#, r#"{"metadata":{}}"#, r#"{"metadata":{"name":"a\"#] {
        assert!([400, 422].contains(&code(server.put_raw(&maps(), json))), "{json}");
        if let Ok(value) = serde_json::from_str(json) {
            assert!([400, 422].contains(&code(server.apply_json(&maps(), value))), "{json}");
        }
    }
    assert_eq!(server.resource_version(), 1);
}

#[tokio::test(start_paused = true)]
async fn raw_bytes_are_served_as_they_are_but_for_the_version() {
    let deep = "[".repeat(10_000) + &"]".repeat(10_000);
    let large = format!("\"{}\"", "x".repeat(9 << 20));
    let odd = b"{\"metadata\":{\"name\":\"decoy\"},\"k\":\"\xff\\ud800\\/\\\"}\",\"k\":1.50}";
    for data in [deep.as_bytes(), large.as_bytes(), odd] {
        let object =
            |version: &str| [b"{\"data\":", data, br#","metadata":{"name":"a""#, version.as_bytes(), b"}}"].concat();
        let event = |kind: &str, version: u64| {
            let object = object(&format!(r#","resourceVersion":"{version}""#));
            [format!(r#"{{"type":"{kind}","object":"#).as_bytes(), &object, b"}\n"].concat()
        };
        let server = crate::seeded::server();
        server.put_raw(&maps(), object("")).unwrap();
        server.put_raw(&maps(), object(r#","resourceVersion":"123456""#)).unwrap();
        server.delete_raw(&maps(), None, "a").unwrap();
        let frames = get(&server, "watch=1&resourceVersion=1").await.frames;
        assert!(frames == [event("ADDED", 2), event("MODIFIED", 3), event("DELETED", 4)]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_falls_behind_the_history_is_closed_and_cannot_resume() {
    let server = crate::seeded::server();
    server.set_history(2);
    let watch = open(&server, "watch=1&resourceVersion=1").await;
    for name in ["a", "b", "c"] {
        server.create(&map(name)).unwrap();
    }
    let before = tokio::time::Instant::now();
    let behind = read(watch).await;
    assert_eq!((behind.frames.len(), behind.end, before.elapsed()), (0, BodyEnd::Close, Duration::ZERO));
    assert_eq!(get(&server, "watch=1&resourceVersion=1").await.story(), ["ERROR 410"]);
    assert_eq!(get(&server, "watch=1&resourceVersion=2").await.story(), ["ADDED 3", "ADDED 4"]);
}

#[tokio::test(start_paused = true)]
async fn compaction_spares_open_watches() {
    let server = crate::seeded::server();
    let watch = open(&server, "watch=1&resourceVersion=1").await;
    server.create(&map("a")).unwrap();
    server.compact();
    assert_eq!(read(watch).await.story(), ["ADDED 2"]);
    assert_eq!(get(&server, "watch=1&resourceVersion=1").await.story(), ["ERROR 410"]);
}

#[tokio::test(start_paused = true)]
async fn bookmarks_keep_their_interval_once_something_was_written() {
    let server = crate::seeded::server();
    let query = "watch=1&resourceVersion=1&allowWatchBookmarks=true&timeoutSeconds=200";
    assert!(get(&server, query).await.frames.is_empty());
    Workload::pods(1, 1).load(&server);
    assert_eq!(get(&server, query).await.story(), ["BOOKMARK 2"; 4]);
    server.set_bookmark_interval(Some(Duration::MAX));
    assert_eq!(get(&server, query).await.story(), ["BOOKMARK 2"]);
    server.set_bookmark_interval(None);
    assert!(get(&server, query).await.frames.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_restore_reuses_versions_and_leaves_old_watchers_deaf() {
    let server = server_with(&["a"]);
    let backup = server.checkpoint();
    server.create(&map("b")).unwrap();
    let old = open(&server, "watch=1&resourceVersion=2").await;
    server.restore(&backup);
    assert_eq!(get(&server, "").await.names(), "a");
    assert_eq!(get(&server, "resourceVersion=3").await.code, 504);

    let resumed = open(&server, "watch=1&resourceVersion=3").await;
    assert_eq!(server.create(&map("c")).unwrap(), 3);
    server.create(&map("d")).unwrap();
    let old = read(old).await;
    assert_eq!((old.frames.len(), old.end), (0, BodyEnd::Cut));
    assert_eq!(read(resumed).await.story(), ["ADDED 4"]);
}

#[tokio::test(start_paused = true)]
async fn the_log_is_bounded_and_dropped_watches_are_forgotten() {
    let server = server_with(&["a", "b"]);
    server.set_request_log(4);
    get(&server, "").await;
    let token = get(&server, "limit=1").await.values()[0]["metadata"]["continue"].take();
    get(&server, &format!("continue={}", token.as_str().unwrap())).await;
    tokio::time::sleep(DAY).await;
    let watch = open(&server, "watch=true&labelSelector=a%3Db").await;
    get(&server, "watch=1&sendInitialEvents=true").await;

    let log = server.take_requests();
    let kinds: Vec<_> = log.iter().map(|request| request.kind).collect();
    assert_eq!(kinds, [RequestKind::List, RequestKind::ContinuedList, RequestKind::Watch, RequestKind::StreamingList]);
    assert_eq!((log[2].at - log[1].at, log[2].param("labelSelector"), &*log[2].path), (DAY, Some("a=b"), MAPS));
    assert_eq!((server.request_count(), server.requests().len(), server.open_watches()), (5, 0, 1));
    drop(watch);
    assert_eq!(server.open_watches(), 0);
}

#[tokio::test]
async fn field_selectors_reach_any_field() {
    let server = crate::seeded::server();
    Workload::pods(1, 40).load(&server);
    let node_of = |pod: &Pod| pod.spec.as_ref().unwrap().node_name.clone().unwrap();
    let mut expected = server.list::<Pod>().unwrap();
    let node = node_of(&expected[0]);
    expected.retain(|pod| node_of(pod) == node);
    assert!(expected.len() < 40);

    let fields = format!("spec.nodeName={node},status.phase!=Failed,spec.hostNetwork=false");
    assert_eq!(
        Api::<Pod>::all(server.client()).list(&ListParams::default().fields(&fields)).await.unwrap().items,
        expected
    );
}

#[tokio::test]
async fn shards_are_honoured_on_request() {
    let server = crate::seeded::server();
    for (name, uid) in [("a", "00000000-0000-0000-0000-000000000000"), ("b", "6f1c2a9e-3b7d-4e58-9a10-c4d2e8f7b356")] {
        server.create_json(&maps(), json!({"metadata": {"name": name, "uid": uid}})).unwrap();
    }
    let shard = |start: &str, end: &str| format!("shardSelector=shardRange(object.metadata.uid,'0x{start}','0x{end}')");
    let first = shard("7c384c6218f299f1", "dcd949efad5c20b8");
    assert_eq!(get(&server, &first).await.names(), "ab");
    server.set_shard_selector(true);
    assert_eq!(get(&server, &first).await.names(), "a");
    assert_eq!(get(&server, &shard("dcd949efad5c20b8", "10000000000000000")).await.names(), "b");
    assert_eq!(get(&server, &shard("0", "10000000000000000")).await.code, 500);
}

#[tokio::test]
async fn discovery_lists_what_is_served() {
    let server = crate::seeded::server();
    let queues = Workload::custom_resources(1, 1);
    queues.load(&server);
    server.install_resource(&ApiResource::erase::<Node>(&()));
    let discover = async || {
        let found = Discovery::new(server.client()).run().await.unwrap();
        let resources = found.groups_alphabetical().into_iter().flat_map(|group| group.recommended_resources());
        resources.map(|(resource, _)| resource).collect::<Vec<_>>()
    };
    assert_eq!(discover().await, [ApiResource::erase::<Node>(&()), queues.resource().clone()]);
    server.remove_resource(queues.resource());
    assert_eq!(discover().await.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_kube_controller_with_a_finalizer_runs_on_it() {
    let server = server_with(&["a"]);
    let api = Api::<ConfigMap>::default_namespaced(server.client());
    let reconcile = async |object: Arc<ConfigMap>, api: Arc<Api<ConfigMap>>| {
        let record = async |event| {
            let name = match event {
                finalizer::Event::Apply(_) => "applied",
                finalizer::Event::Cleanup(_) => "cleaned",
            };
            api.patch(name, &PatchParams::apply("test"), &Patch::Apply(map(name))).await.map(|_| Action::await_change())
        };
        finalizer(&api, "example.com/hold", object, record).await
    };
    let only_a = kube::runtime::watcher::Config::default().fields("metadata.name=a");
    let controller = Controller::new(api.clone(), only_a);
    tokio::spawn(controller.run(reconcile, |_, error, _| panic!("{error}"), Arc::new(api)).for_each(async |_| ()));

    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_eq!(get(&server, "").await.names(), "aapplied");
    server.delete::<ConfigMap>(Some("default"), "a").unwrap();
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_eq!(get(&server, "").await.names(), "appliedcleaned");
}

#[tokio::test]
async fn sockets_carry_writes_cuts_and_restarts() {
    let server = crate::seeded::server();
    let listening = server.listen().await.unwrap();
    let (addr, client) = (listening.addr(), listening.client().unwrap());
    assert!(addr.ip().is_loopback());
    let api = Api::<ConfigMap>::default_namespaced(client.clone());
    let watch = async || send(&client, &format!("{MAPS}?watch=1&resourceVersion=1")).await.unwrap();

    let cut = watch().await;
    api.create(&Default::default(), &map("a")).await.unwrap();
    server.on_watches(WatchAction::Cut);
    let cut = read(cut).await;
    assert_eq!((cut.story(), cut.end), (vec!["ADDED 2".to_owned()], BodyEnd::Cut));
    server.inject(Fault::after_bytes(10, BodyEnd::Cut));
    assert_eq!(read(watch().await).await.bytes().len(), 10);

    let open = watch().await;
    listening.shutdown().await;
    assert_eq!((server.open_watches(), read(open).await.end), (0, BodyEnd::Cut));
    assert!(api.get("a").await.is_err());

    let listening = server.listen_on(addr.port()).await.unwrap();
    let open = watch().await;
    drop(listening);
    assert_eq!(read(open).await.end, BodyEnd::Cut);
}

#[tokio::test(start_paused = true)]
async fn the_request_log_has_the_body_of_a_patch() {
    let server = crate::seeded::server();
    let (maps, edit) =
        (kube::Api::<ConfigMap>::namespaced(server.client(), "a"), serde_json::json!({"data": {"k": "v"}}));
    maps.patch("missing", &Default::default(), &kube::api::Patch::Merge(&edit)).await.unwrap_err();
    assert_eq!(serde_json::from_slice::<serde_json::Value>(&server.requests()[0].body).unwrap(), edit);
}

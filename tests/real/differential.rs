//! client-go and this library, side by side on one API server.
//!
//! `CLIENT_GO_PEER` names the program built from `client-go/main.go`.

use crate::cluster::Cluster;
use futures::{Stream, StreamExt, channel::mpsc, stream::BoxStream};
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, ListParams, Patch},
};
use kube_informer::{EventHandler, Informer, Object, Run};
use serde_json::{Value, json};
use std::{collections::BTreeMap, process::Stdio, time::Duration};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    process::{Child, Command},
};

const SELECTOR: &str = "watched=yes";
const PATIENCE: Duration = Duration::from_secs(60);
const NAMESPACES: [&str; 2] = ["default", "kube-system"];

/// Makes seeded writes to a few names, so that each is created, changed, relabelled and deleted many times.
struct Writer {
    client: Client,
    resource: ApiResource,
    rng: fastrand::Rng,
    markers: u32,
}

impl Writer {
    fn api(&self, namespace: &str) -> Api<DynamicObject> {
        Api::namespaced_with(self.client.clone(), namespace, &self.resource)
    }

    async fn create(&self, namespace: &str, name: &str, watched: &str) {
        let mut object = DynamicObject::new(name, &self.resource).data(json!({"spec": {"text": "<é\u{2028}>"}}));
        object.labels_mut().insert("watched".into(), watched.into());
        self.api(namespace).create(&Default::default(), &object).await.unwrap();
    }

    async fn write(&mut self, count: usize) {
        for _ in 0..count {
            let (namespace, name) = (NAMESPACES[self.rng.usize(..2)], format!("widget-{}", self.rng.u8(..10)));
            let (api, params) = (self.api(namespace), Default::default());
            let (watched, number) = (["yes", "yes", "no"][self.rng.usize(..3)], self.rng.u8(..4));
            if api.get_opt(&name).await.unwrap().is_none() {
                self.create(namespace, &name, watched).await;
                continue;
            }
            let labels = json!({"metadata": {"labels": {"watched": watched}}});
            match self.rng.u8(..8) {
                0 | 1 => api.delete(&name, &Default::default()).await.map(drop),
                2 | 3 => api.patch(&name, &params, &Patch::Merge(labels)).await.map(drop),
                4 => api.patch_status(&name, &params, &Patch::Merge(json!({"status": {"n": number}}))).await.map(drop),
                _ => api.patch(&name, &params, &Patch::Merge(json!({"spec": {"n": number}}))).await.map(drop),
            }
            .unwrap();
        }
    }

    /// Creates an object whose event comes after those of all earlier writes, and returns its key.
    async fn marker(&mut self) -> String {
        self.markers += 1;
        self.create("default", &format!("marker-{}", self.markers), "yes").await;
        format!("default/marker-{}", self.markers)
    }

    async fn stored(&self) -> BTreeMap<String, Value> {
        let api = Api::<DynamicObject>::all_with(self.client.clone(), &self.resource);
        let objects = api.list(&ListParams::default().labels(SELECTOR)).await.unwrap().into_iter();
        objects
            .map(|object| (format!("{}/{}", object.namespace().unwrap(), object.name_any()), json!(object)))
            .collect()
    }
}

struct Peer {
    child: Child,
    lines: BoxStream<'static, Value>,
}

impl Peer {
    fn start(program: &std::ffi::OsStr, cluster: &Cluster, resource: &ApiResource) -> Self {
        let mut child = Command::new(program)
            .args(["--resource", &format!("{}/{}", resource.api_version, resource.plural), "--selector", SELECTOR])
            .env("KUBECONFIG", cluster.kubeconfig())
            // The peer can hold back a list, but not a streaming one.
            .env("KUBE_FEATURE_WatchListClient", "false")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap_or_else(|error| panic!("cannot run CLIENT_GO_PEER, {}: {error}", program.display()));
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let lines = futures::stream::unfold(lines, async |mut lines| {
            Some((serde_json::from_str(&lines.next_line().await.unwrap()?).unwrap(), lines))
        });
        Self { child, lines: lines.boxed() }
    }

    /// Returns what it printed before it was done.
    async fn command(&mut self, command: &str) -> Vec<Value> {
        self.child.stdin.as_mut().unwrap().write_all(format!("{command}\n").as_bytes()).await.unwrap();
        lines_before(&mut self.lines, "event", command).await
    }
}

async fn lines_before(lines: &mut (impl Stream<Item = Value> + Unpin), field: &str, value: &str) -> Vec<Value> {
    let mut before = Vec::new();
    loop {
        match tokio::time::timeout(PATIENCE, lines.next()).await {
            Ok(Some(line)) if line[field] == value => return before,
            Ok(Some(line)) => before.push(line),
            outcome => panic!("no line with the {field} {value:?} came, but {outcome:?} after {before:#?}"),
        }
    }
}

/// Our informer runs only inside this, so that it misses what is written outside.
async fn while_running<T>(run: &mut Run, work: impl Future<Output = T>) -> T {
    tokio::select! {
        () = run => panic!("the informer stopped"),
        output = work => output,
    }
}

fn json_of(object: &Object<DynamicObject>) -> Value {
    serde_json::from_slice(&object.to_json()).unwrap()
}

/// A handler that sends its calls in the peer's form.
fn tracer(sender: &mpsc::UnboundedSender<Value>) -> EventHandler<DynamicObject> {
    let emitter = |event: &'static str| {
        let sender = sender.clone();
        move |old: Option<Object<_>>, object: Object<_>, initial: bool, unknown: bool| {
            _ = sender.unbounded_send(json!({
                "event": event, "key": object.key(), "old": old.as_ref().map(json_of), "object": json_of(&object),
                "initial": initial, "finalStateUnknown": unknown,
            }));
        }
    };
    let [added, updated, deleted] = ["added", "updated", "deleted"].map(emitter);
    EventHandler::new()
        .on_add(move |object, initial| added(None, object, initial, false))
        .on_update(move |old, new| updated(Some(old), new, false, false))
        .on_delete(move |object, unknown| deleted(None, object, false, unknown))
}

fn by_key(lines: &[Value]) -> BTreeMap<&str, Vec<&Value>> {
    let mut calls = BTreeMap::<_, Vec<_>>::new();
    lines.iter().for_each(|line| calls.entry(line["key"].as_str().unwrap_or_default()).or_default().push(line));
    calls
}

fn count(lines: &[Value], field: &str, value: impl Into<Value>) -> usize {
    let value = value.into();
    lines.iter().filter(|line| line[field] == value).count()
}

#[tokio::test]
#[ignore = "needs KUBEBUILDER_ASSETS and CLIENT_GO_PEER"]
async fn differential_handler_calls_and_caches_equal_those_of_client_go() {
    let program = std::env::var_os("CLIENT_GO_PEER")
        .expect("set CLIENT_GO_PEER to the program built from tests/real/client-go/main.go");
    let cluster = Cluster::new().await;
    let resource = cluster.install_crd("Widget").await;
    let rng = fastrand::Rng::with_seed(7);
    let mut writer = Writer { client: cluster.client(), resource: resource.clone(), rng, markers: 0 };
    writer.write(30).await;

    let mut peer = Peer::start(&program, &cluster, &resource);
    let (sender, mut ours) = mpsc::unbounded();
    let handler = tracer(&sender);
    let (informer, mut run) = Informer::builder(Api::<DynamicObject>::all_with(cluster.client(), &resource))
        .labels(SELECTOR)
        .on_error(move |error| {
            if error.status().is_some_and(|status| status.code == 410) {
                _ = sender.unbounded_send(json!({"event": "expired"}));
            }
        })
        .build();
    let _registration = informer.add_event_handler(handler).unwrap();
    while_running(&mut run, informer.wait_for_sync_within(PATIENCE)).await.unwrap();
    let mut their_calls = lines_before(&mut peer.lines, "event", "synced").await;
    their_calls.retain(|line| line["event"] != "listing");
    assert!(count(&their_calls, "initial", true) > 5);

    for round in 0..3 {
        // Unbroken watches: the same calls with the same objects.
        while_running(&mut run, writer.write(120)).await;
        let marker = writer.marker().await;
        let our_calls = while_running(&mut run, lines_before(&mut ours, "key", &marker)).await;
        their_calls.extend(lines_before(&mut peer.lines, "key", &marker).await);
        assert_eq!(by_key(&our_calls), by_key(&their_calls), "round {round}");
        let counts = ["added", "updated", "deleted"].map(|event| count(&our_calls, "event", event));
        assert!(counts.iter().all(|&count| count > 5), "{counts:?}");
        their_calls.clear();

        // Both watches expire, and both sides miss the same writes.
        peer.command("hold").await;
        cluster.expire_crd(&resource).await;
        while_running(&mut run, lines_before(&mut ours, "event", "expired")).await;
        lines_before(&mut peer.lines, "event", "listing").await;
        writer.write(40).await;
        let mut relists = [Vec::new(), peer.command("release").await];
        // The first marker may come amid the snapshot; the second follows it.
        for _ in 0..2 {
            let marker = writer.marker().await;
            relists[0].extend(while_running(&mut run, lines_before(&mut ours, "key", &marker)).await);
            relists[1].extend(lines_before(&mut peer.lines, "key", &marker).await);
        }
        let tombstones = relists.map(|calls| count(&calls, "finalStateUnknown", true));
        assert!(tombstones.iter().all(|&count| count > 0), "{tombstones:?}");

        let our_cache = informer.store().list().iter().map(|one| (one.key().to_owned(), json_of(one))).collect();
        let dump = peer.command("dump").await.into_iter();
        let their_cache = dump.map(|line| (line["key"].as_str().unwrap().to_owned(), line["object"].clone())).collect();
        let stored = writer.stored().await;
        assert_eq!(stored, our_cache, "round {round}");
        assert_eq!(stored, their_cache, "round {round}");
        println!("round {round}: {counts:?} equal calls, {tombstones:?} tombstones, {} equal objects", stored.len());
    }
}

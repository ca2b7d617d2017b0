//! kcp's wildcard watches, in which several logical clusters may use one name.

use super::*;
use kube_informer::{
    Event, EventHandler, Field, Listener,
    testing::{BodyEnd, RequestKind, WatchAction},
    workqueue::WorkQueue,
};
use serde_json::Value;

fn cluster_key(object: Field<'_>) -> String {
    let part = |pointer, separator| match object.get(pointer).and_then(Field::as_str) {
        Some(text) if !text.is_empty() => format!("{text}{separator}"),
        _ => String::new(),
    };
    part("/metadata/annotations/kcp.io~1cluster", "|") + &part("/metadata/namespace", "/") + &part("/metadata/name", "")
}

/// The test server has one cluster, so the answers are scripted.
fn map(cluster: &str, namespace: &str, version: u64) -> Value {
    json!({"kind": "ConfigMap", "apiVersion": "v1", "metadata": {
        "name": "same", "namespace": namespace, "uid": format!("{cluster}-{namespace}"),
        "resourceVersion": version.to_string(), "annotations": {"kcp.io/cluster": cluster},
    }})
}

fn event(kind: &str, object: &Value) -> String {
    format!("{}\n", json!({"type": kind, "object": object}))
}

fn script_snapshot(server: &ApiServer, is_streaming: bool, objects: &[Value]) {
    let version = server.resource_version().to_string();
    if is_streaming {
        let metadata = json!({"resourceVersion": version, "annotations": {"k8s.io/initial-events-end": "true"}});
        let end = event("BOOKMARK", &json!({"kind": "ConfigMap", "apiVersion": "v1", "metadata": metadata}));
        let events = objects.iter().map(|object| event("ADDED", object)).chain([end]);
        server.inject(Fault::raw(200, events).then(BodyEnd::Close).on(RequestKind::StreamingList));
    } else {
        let metadata = json!({"resourceVersion": version});
        let list = json!({"kind": "ConfigMapList", "apiVersion": "v1", "metadata": metadata, "items": objects});
        server.inject(Fault::raw(200, [list.to_string()]).on(RequestKind::List));
    }
}

async fn seen(listener: &mut Listener<ConfigMap>, queue: &WorkQueue) -> Vec<String> {
    sleep(20 * SECOND).await;
    let mut changes = Vec::new();
    while let Some(event) = listener.try_recv() {
        changes.push(match &event {
            Event::Added { object, .. } => (object.key().to_owned(), "added"),
            Event::Updated { new, .. } => (new.key().to_owned(), "updated"),
            Event::Deleted { object, final_state_unknown: true, .. } => (object.key().to_owned(), "tombstone"),
            Event::Deleted { object, .. } => (object.key().to_owned(), "deleted"),
            _ => continue,
        });
    }
    let mut queued = Vec::new();
    while !queue.is_empty() {
        queued.push(queue.get().await.unwrap().to_string());
    }
    changes.sort();
    queued.sort();
    assert_eq!(queued, changes.iter().map(|(key, _)| key.as_str()).collect::<Vec<_>>());
    changes.iter().map(|(key, change)| format!("{change} {key}")).collect()
}

#[tokio::test(start_paused = true)]
async fn one_name_in_several_clusters_never_collides() {
    for is_streaming in [true, false] {
        let server = crate::seeded::server();
        let objects = [map("east", "a", 1), map("west", "a", 1), map("west", "", 1), map("", "a", 1)];
        script_snapshot(&server, is_streaming, &objects);
        let factory = InformerFactory::builder(server.client())
            .configure(move |informer| {
                let cluster = |object: &Object<_>| object.annotation("kcp.io/cluster").unwrap_or_default().into_owned();
                let both =
                    move |object: &Object<_>| format!("{}/{}", cluster(object), object.namespace().unwrap_or(""));
                informer
                    .key(cluster_key)
                    .index("cluster", Index::new(move |object| [cluster(object)]))
                    .index("cluster-and-namespace", Index::new(move |object| [both(object)]))
                    .watch(|watch| watch.streaming_lists(is_streaming))
            })
            .kind(Collection::<ConfigMap>::new().configure(|maps| maps.strip_managed_fields()))
            .build();
        let (informer, queue) = (factory.informer::<ConfigMap>().unwrap(), WorkQueue::new());
        let (store, mut listener) = (informer.store(), informer.subscribe());
        let _handler = informer.add_event_handler(EventHandler::enqueue(&queue)).unwrap();
        start(&factory).await;
        let added = ["added a/same", "added east|a/same", "added west|a/same", "added west|same"];
        assert_eq!(seen(&mut listener, &queue).await, added);
        assert_eq!(store.index_keys("cluster", "west").unwrap(), ["west|a/same", "west|same"]);
        assert_eq!(store.index_keys("cluster-and-namespace", "west/").unwrap(), ["west|same"]);
        assert_eq!(store.list_in("a", &kube_informer::Selector::everything()).len(), 3);

        let changes = event("MODIFIED", &map("west", "a", 2)) + &event("DELETED", &map("", "a", 3));
        server.on_watches(WatchAction::Send(changes.into()));
        assert_eq!(seen(&mut listener, &queue).await, ["deleted a/same", "updated west|a/same"]);

        for name in ["1", "2", "3"] {
            server.create_json(&custom(0), json!({"metadata": {"name": name}})).unwrap();
        }
        script_snapshot(&server, is_streaming, &[map("west", "a", 2), map("west", "", 1)]);
        server.on_watches(WatchAction::Expire);
        assert_eq!(seen(&mut listener, &queue).await, ["tombstone east|a/same"]);
        assert_eq!(keys(store.list()), ["west|a/same", "west|same"]);
        assert_eq!(server.pending_faults(), 0);
    }
}

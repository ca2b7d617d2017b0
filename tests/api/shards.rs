//! Replicas that each mirror a part of a collection.

use futures::{FutureExt, StreamExt};
use k8s_openapi::api::core::v1::{ConfigMap, Node};
use kube::{Api, Resource, api::ApiResource, core::PartialObjectMeta};
use kube_informer::{
    ErrorKind, Event, Informer, InformerBuilder, Listener, Shard,
    testing::{ApiServer, Fault, RequestKind, StreamingLists, WatchAction, Workload},
};
use serde_json::json;
use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};
use tokio::time::sleep;

/// These hash to 0x7c38… and 0xdcd9….
const LOW_UID: &str = "00000000-0000-0000-0000-000000000000";
const HIGH_UID: &str = "6f1c2a9e-3b7d-4e58-9a10-c4d2e8f7b356";

fn by_uid(index: u32, count: u32) -> Shard {
    Shard::by_uid(index, count).unwrap()
}

fn builder<K: Resource<DynamicType = ()>>(server: &ApiServer, shard: Shard) -> InformerBuilder<K> {
    Informer::builder(Api::all(server.client())).watch(|watch| watch.shard(shard))
}

async fn settle() {
    sleep(Duration::from_secs(10)).await;
}

fn sorted_keys<'a, K: 'a>(informers: impl IntoIterator<Item = &'a Informer<K>>) -> Vec<String> {
    let mut keys: Vec<_> = informers.into_iter().flat_map(|informer| informer.store().keys()).collect();
    keys.sort();
    keys
}

fn drain<K>(listener: &mut Listener<K>) -> Vec<String> {
    let describe = |event| match event {
        Event::Added { object, .. } => Some(format!("added {}", object.uid()?)),
        Event::Deleted { object, .. } => Some(format!("deleted {}", object.uid()?)),
        Event::Synced => None,
        other => Some(format!("{other:?}")),
    };
    std::iter::from_fn(|| listener.next().now_or_never()?).filter_map(describe).collect()
}

fn config_map(namespace: &str, name: &str, uid: &str) -> serde_json::Value {
    json!({"kind": "ConfigMap", "apiVersion": "v1", "metadata": {"namespace": namespace, "name": name, "uid": uid}})
}

fn put(server: &ApiServer, namespace: &str, name: &str, uid: &str) {
    server.put_raw(&ApiResource::erase::<ConfigMap>(&()), config_map(namespace, name, uid).to_string()).unwrap();
}

#[test]
fn the_hash_is_64_bit_fnv_1a() {
    let vectors = [
        ("", 0xcbf2_9ce4_8422_2325_u64),
        ("a", 0xaf63_dc4c_8601_ec8c),
        ("foobar", 0x8594_4171_f739_67e8),
        (LOW_UID, 0x7c38_4c62_18f2_99f1),
        (HIGH_UID, 0xdcd9_49ef_ad5c_20b8),
    ];
    for (value, hash) in vectors {
        let index = (hash >> 33) as u32;
        let around = [index - 1, index, index + 1].map(|index| by_uid(index, 1 << 31).contains(value));
        assert_eq!(around, [false, true, false], "{value:?}");
    }
}

#[test]
fn the_selector_has_bounds_of_16_digits_and_ends_at_two_to_the_64() {
    let range = |field, start, end| format!("shardRange(object.metadata.{field}, '0x{start}', '0x{end}')");
    assert_eq!(by_uid(0, 1).to_string(), range("uid", "0000000000000000", "10000000000000000"));
    assert_eq!(by_uid(1, 3).to_string(), range("uid", "5555555555555555", "aaaaaaaaaaaaaaaa"));
    assert_eq!(by_uid(u32::MAX - 1, u32::MAX).to_string(), range("uid", "fffffffefffffffe", "10000000000000000"));
    let by_namespace = Shard::by_namespace(1, 256).unwrap();
    assert_eq!(by_namespace.to_string(), range("namespace", "0100000000000000", "0200000000000000"));
}

#[test]
fn every_value_is_in_exactly_one_shard() {
    let mut rng = fastrand::Rng::with_seed(1);
    for count in 1..40 {
        for value in (0..50).map(|_| format!("{:x}", rng.u128(..))) {
            assert_eq!((0..count).filter(|&index| by_uid(index, count).contains(&value)).count(), 1);
        }
    }
}

#[test]
fn an_index_must_be_below_the_count() {
    for (index, count) in [(0, 0), (4, 4), (u32::MAX, u32::MAX)] {
        assert_eq!(Shard::by_uid(index, count).unwrap_err().kind(), ErrorKind::InvalidInput);
        assert_eq!(Shard::by_namespace(index, count).unwrap_err().kind(), ErrorKind::InvalidInput);
    }
}

#[tokio::test(start_paused = true)]
async fn shards_hold_every_object_once_whether_or_not_the_server_filters() {
    async fn check<K: Resource<DynamicType = ()>>(mode: StreamingLists, server_filters: bool) {
        let (server, mut workload) = (crate::seeded::server(), Workload::nodes(1, 30));
        server.set_streaming_lists(mode).set_shard_selector(server_filters);
        workload.load(&server);
        let spawn = |index| builder::<K>(&server, by_uid(index, 3)).watch(|watch| watch.page_size(7)).spawn();
        let (shards, whole) = ([0, 1, 2].map(spawn), Informer::builder(Api::<K>::all(server.client())).spawn());
        settle().await;
        (0..100).for_each(|_| _ = workload.apply_next(&server));
        settle().await;
        assert_eq!(sorted_keys(&shards), sorted_keys([&whole]));
        for (index, shard) in (0..).zip(&shards) {
            assert!(shard.health().is_current() && !shard.store().is_empty());
            for object in shard.store().list() {
                assert!(by_uid(index, 3).contains(&object.uid().unwrap()));
                assert_eq!(whole.store().get(object.key()), Some(object));
            }
        }
    }
    for server_filters in [false, true] {
        check::<Node>(StreamingLists::Supported, server_filters).await;
        check::<Node>(StreamingLists::Refused, server_filters).await;
        check::<PartialObjectMeta<Node>>(StreamingLists::Supported, server_filters).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_with_the_feature_sends_only_the_shard() {
    let server = crate::seeded::server();
    server.set_shard_selector(true).set_streaming_lists(StreamingLists::Refused);
    (0..20).for_each(|number| put(&server, "shop", &format!("low-{number}"), LOW_UID));
    (0..3).for_each(|number| put(&server, "shop", &format!("high-{number}"), HIGH_UID));
    let shard = by_uid(1, 2);
    let informer = builder::<ConfigMap>(&server, shard).watch(|watch| watch.page_size(2)).spawn();
    settle().await;
    assert_eq!(informer.store().len(), 3);
    let requests = server.requests();
    assert_eq!(requests.len(), 4, "a refused streaming list, two pages and a watch: {requests:?}");
    assert!(requests.iter().all(|request| request.param("shardSelector") == Some(&shard.to_string())));
}

#[tokio::test(start_paused = true)]
async fn objects_of_other_shards_are_dropped_before_they_are_transformed_or_interned() {
    let server = crate::seeded::server();
    put(&server, "shop", "ours", LOW_UID);
    put(&server, "shop", "theirs", HIGH_UID);
    let transformed = Arc::new(AtomicUsize::new(0));
    let count = transformed.clone();
    let builder = builder::<ConfigMap>(&server, by_uid(0, 2)).transform(move |_| _ = count.fetch_add(1, SeqCst));
    let informer = builder.spawn();
    settle().await;
    put(&server, "shop", "theirs-too", HIGH_UID);
    settle().await;
    assert_eq!((transformed.load(SeqCst), informer.stats().versions), (1, 1));

    // Their events still move the watch on, so that it does not resume from a version that has expired.
    server.take_requests();
    server.set_bookmark_interval(None);
    tokio::time::sleep(std::time::Duration::from_secs(230)).await;
    let resumed = &server.requests()[0];
    assert_eq!(resumed.kind, RequestKind::Watch);
    assert_eq!(resumed.param("resourceVersion"), Some(&*server.resource_version().to_string()));
}

#[tokio::test(start_paused = true)]
async fn a_shard_by_namespace_keeps_each_namespace_together() {
    for server_filters in [false, true] {
        let server = crate::seeded::server();
        server.set_shard_selector(server_filters);
        // These hash to 0x8594… and 0xaf63…, and the empty namespace to 0xcbf2….
        for namespace in ["foobar", "a"] {
            put(&server, namespace, "low", LOW_UID);
            put(&server, namespace, "high", HIGH_UID);
        }
        Workload::nodes(1, 2).load(&server);
        let shards = [0, 1, 2].map(|index| Shard::by_namespace(index, 3).unwrap());
        let maps = shards.map(|shard| builder::<ConfigMap>(&server, shard).spawn());
        let nodes = shards.map(|shard| builder::<Node>(&server, shard).spawn());
        settle().await;
        let keys = maps.each_ref().map(|informer| sorted_keys([informer]).join(" "));
        assert_eq!(keys, ["", "foobar/high foobar/low", "a/high a/low"]);
        assert_eq!(nodes.map(|informer| informer.store().len()), [0, 0, 2]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_name_that_gets_a_new_uid_moves_between_shards() {
    #[derive(Clone, Copy, Debug, PartialEq)]
    enum Seen {
        OnTheWatch,
        InARelist,
        AsAnUpdate,
    }
    for (seen, server_filters) in
        [Seen::OnTheWatch, Seen::InARelist, Seen::AsAnUpdate].into_iter().flat_map(|seen| [(seen, false), (seen, true)])
    {
        let server = crate::seeded::server();
        server.set_shard_selector(server_filters);
        put(&server, "shop", "basket", LOW_UID);
        let shards = [0, 1].map(|index| builder::<ConfigMap>(&server, by_uid(index, 2)).spawn());
        let mut listeners = shards.each_ref().map(Informer::subscribe);
        settle().await;
        assert_eq!(listeners.each_mut().map(drain), [vec![format!("added {LOW_UID}")], vec![]]);

        if seen == Seen::InARelist {
            server.inject(Fault::refuse_connection().always());
            server.on_watches(WatchAction::Cut);
            settle().await;
        }
        if seen == Seen::AsAnUpdate {
            let event = json!({"type": "MODIFIED", "object": config_map("shop", "basket", HIGH_UID)});
            server.on_watches(WatchAction::Send(format!("{event}\n").into()));
        } else {
            server.delete::<ConfigMap>(Some("shop"), "basket").unwrap();
            put(&server, "shop", "basket", HIGH_UID);
        }
        if seen == Seen::InARelist {
            server.compact();
            server.clear_faults();
        }
        sleep(Duration::from_secs(100)).await;
        let expected = [[format!("deleted {LOW_UID}")], [format!("added {HIGH_UID}")]];
        assert_eq!(listeners.each_mut().map(drain), expected, "{seen:?}, filtered by the server: {server_filters}");
    }
}

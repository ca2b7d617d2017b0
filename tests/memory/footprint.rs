//! What objects, idle informers and decoded copies cost.

use crate::{heap, support::*};
use fastrand::Rng;
use k8s_openapi::api::core::v1::{ConfigMap, Node};
use kube::{Api, api::WatchParams, core::Request};
use kube_informer::{
    Informer,
    testing::{Framing, Workload},
};
use std::time::Duration;

/// Makes one element of an object's data.
type Shape = fn(&mut Rng) -> String;

const SHAPES: [(&str, Shape); 9] = [
    ("long strings", |rng| format!("{:?}", random_text(rng, 90))),
    ("short strings", |rng| format!("{:?}", random_text(rng, 4))),
    ("digits", |rng| rng.u8(..10).to_string()),
    ("large numbers", |rng| rng.u64(..).to_string()),
    ("unique keys", |rng| format!("{{{:?}:{}}}", random_text(rng, 6), rng.u16(..))),
    ("nested arrays", |rng| format!("[[[[{}],[]]]]", rng.u32(..))),
    ("escapes", |rng| format!(r#""\u{:04x}\n{}\"é""#, rng.u16(0x100..0xd000), random_text(rng, 5))),
    ("texts that come twice", |rng| format!("[{0:?},{0:?}]", random_text(rng, 20))),
    ("times", |rng| {
        format!(
            r#""{}-0{}-1{}T10:{}:{}Z""#,
            rng.u16(1000..9999),
            rng.u8(1..10),
            rng.u8(..10),
            rng.u8(10..60),
            rng.u8(10..60)
        )
    }),
];

/// Measures a whole informer, tables included, less what it costs when it is empty.
async fn assert_within_the_bound(what: &str, objects: impl Iterator<Item = String>) {
    let (server, client) = server();
    let empty = freed_by_dropping(synced(builder(&client)).await).await;
    let count = objects.inspect(|json| _ = server.put_raw(&config_maps(), json).unwrap()).count();
    let informer = synced(builder(&client)).await;
    let stats = informer.stats();
    assert_eq!(stats.objects, count);
    let allowed = stats.json_bytes * 115 / 100 + 200 * count;
    assert_at_most(what, freed_by_dropping(informer).await - empty, allowed as isize);
}

fn elements(rng: &mut Rng, bytes: usize, element: impl Fn(&mut Rng) -> String) -> String {
    let mut text = element(rng);
    while text.len() < bytes {
        text = text + "," + &element(rng);
    }
    text
}

const SIZES: [(usize, usize); 4] = [(500, 10), (150, 1_000), (10, 20_000), (1, 200_000)];

#[tokio::test(start_paused = true)]
async fn with_nothing_to_share_an_object_costs_little_more_than_its_json() {
    let rng = &mut Rng::with_seed(1);
    for (name, shape) in SHAPES {
        for (count, bytes) in SIZES {
            let object = |_| config_map(&random_text(rng, 20), &format!("[{}]", elements(rng, bytes, shape)));
            assert_within_the_bound(&format!("{count} objects with {bytes} bytes of {name}"), (0..count).map(object))
                .await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn unique_labels_cost_little_more_than_their_json() {
    let rng = &mut Rng::with_seed(1);
    for (count, bytes) in SIZES {
        let object = |_| {
            let labels = elements(rng, bytes, |rng| format!("{:?}:{:?}", random_text(rng, 8), random_text(rng, 3)));
            let [name, namespace] = [200, 60].map(|len| random_text(rng, len));
            format!(
                r#"{{"kind":"ConfigMap","apiVersion":"v1","metadata":{{"name":"{name}","namespace":"{namespace}","labels":{{{labels}}}}}}}"#
            )
        };
        assert_within_the_bound(&format!("{count} objects with {bytes} bytes of labels"), (0..count).map(object)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn texts_that_only_two_objects_share_cost_little_more_than_their_json() {
    for len in [4, 12, 40, 200] {
        let object = |index: u64| {
            let texts = elements(&mut Rng::with_seed(index / 2), 2000, |rng| format!("{:?}", random_text(rng, len)));
            config_map(&format!("map-{index:04}"), &format!("[{texts}]"))
        };
        assert_within_the_bound(&format!("pairs that share texts of {len} bytes"), (0..200).map(object)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn an_idle_informer_costs_at_most_32_kb_beyond_its_connection() {
    let (server, client) = server();
    let (mut connections, mut informers) = (Vec::new(), Vec::new());
    for _ in 0..200 {
        let request = Request::new("/api/v1/configmaps").watch(&WatchParams::default(), "0").unwrap();
        connections.push(client.request_stream(request).await.unwrap());
    }
    let connections = freed_by_dropping(connections).await;
    for _ in 0..200 {
        let informer = synced(builder(&client)).await;
        informers.push((informer.subscribe(), informer));
    }
    tokio::time::sleep(10 * MINUTE).await;

    assert_eq!(server.open_watches(), 200);
    assert_at_most(
        "an idle informer with a listener",
        (freed_by_dropping(informers).await - connections) / 200,
        32 * KB,
    );
}

#[tokio::test(start_paused = true)]
async fn buffers_shrink_after_a_burst() {
    let (server, client) = server();
    server.set_framing(Framing::Fixed(16_384));
    let informer = synced(builder(&client)).await;
    let mut listener = informer.subscribe();
    drain(&mut listener);
    put(&server, "large", &format!("{:?}", random_text(&mut Rng::with_seed(1), 2_000_000)));
    settle().await;
    paced(0..3000, |step| touch(&server, 3000, step)).await;
    assert!(drain(&mut listener) > 3000);
    paced(0..3000, |key| delete(&server, &format!("map-{key}"))).await;
    delete(&server, "large");
    settle().await;
    assert!(drain(&mut listener) > 3000);

    assert_at_most("the informer after the burst", freed_by_dropping((informer, listener)).await, 32 * KB);
}

#[tokio::test(start_paused = true)]
async fn decoded_copies_are_released_when_reads_stop() {
    let (server, client) = server();
    Workload::nodes(1, 100).load(&server);
    let informer = synced(Informer::builder(Api::<Node>::all(client))).await;
    let (store, keys) = (informer.store(), informer.store().keys());
    let read_all = || keys.iter().for_each(|key| assert!(store.get_decoded(key).unwrap().is_some()));
    let before = Mark::now().await;

    read_all();
    assert_at_most("what one pass keeps", heap::live() - before.heap, 100 * KB);
    for _ in 0..10 {
        read_all();
        tokio::time::sleep(Duration::from_secs(1)).await;
        assert_eq!(informer.stats().decoded_objects, 100);
    }
    assert!(heap::live() - before.heap > 2 * MB, "the copies should be what is measured");
    tokio::time::sleep(Duration::from_secs(3)).await;
    assert_eq!(informer.stats().decoded_objects, 0);
    Mark::now().await.assert_flat_since(before, before);
}

#[tokio::test(start_paused = true)]
async fn decoding_a_large_object_leaves_no_scratch_space_behind() {
    let (server, client) = server();
    let entries = elements(&mut Rng::with_seed(1), 1_000_000, |rng| format!(r#"{:?}:"x""#, random_text(rng, 40)));
    put(&server, "large", &format!("{{{entries}}}"));
    let store = synced(builder(&client)).await.store();
    let before = Mark::now().await;
    let decoded: ConfigMap = store.get("default/large").unwrap().decode().unwrap();
    assert!(decoded.data.unwrap().len() > 20_000);
    drop(decoded.metadata);

    Mark::now().await.assert_flat_since(before, before);
}

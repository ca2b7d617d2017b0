//! The bytes of lists and watches: any chunking, key order and whitespace, and the odd objects that servers store.

use crate::{rig::*, subject::Subject};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, core::PartialObjectMeta};
use kube_informer::{
    ErrorKind, Informer, Shard, WatchOptions,
    testing::{BodyEnd, Fault, Framing, RequestKind, WatchAction},
};
use serde_json::{Value, json};

fn lists() -> WatchOptions {
    WatchOptions::new().streaming_lists(false)
}

fn cached(rig: &Rig, name: &str) -> Vec<u8> {
    rig.informer().store().get_in("ns", name).unwrap_or_else(|| panic!("{name} is not cached")).to_json()
}

/// Writes a value with its keys in any order, some of them escaped, and any whitespace.
fn scramble(value: &Value, rng: &mut fastrand::Rng) -> String {
    let space = |rng: &mut fastrand::Rng| rng.choice(["", "", "", " ", "\n", "\r\n\t"]).unwrap();
    let text = match value {
        Value::Object(members) => {
            let mut texts = Vec::new();
            for (key, value) in members {
                let key = if rng.u8(..8) == 0 { key.replace('e', "\\u0065") } else { key.clone() };
                texts.push(format!("{}\"{key}\"{}:{}", space(rng), space(rng), scramble(value, rng)));
            }
            rng.shuffle(&mut texts);
            format!("{{{}}}", texts.join(","))
        }
        Value::Array(items) => {
            format!("[{}]", items.iter().map(|item| scramble(item, rng)).collect::<Vec<_>>().join(","))
        }
        _ => value.to_string(),
    };
    format!("{}{text}{}", space(rng), space(rng))
}

/// Full of things that look like the end of an object, the start of an event, or the real metadata.
fn tricky(name: &str, version: u64) -> Value {
    json!({
        "kind": "ConfigMap", "apiVersion": "v1",
        "metadata": {"name": name, "namespace": "ns", "resourceVersion": version.to_string(), "labels": {"name": "x"}},
        "data": {"value": "}}\n{\"type\":\"ADDED\",\"object\":{\\", "metadata": {"name": "decoy"}, "items": [[], {}, "]é"]},
    })
}

#[tokio::test(start_paused = true)]
async fn chunking_key_order_and_whitespace_change_nothing() {
    for seed in 0..150 {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let items = [tricky("a", 1), tricky("b", 2)];
        let event = |kind: &str, object: &Value| json!({"type": kind, "object": object});
        let mut events = Vec::new();
        let server = crate::seeded::server();
        if seed % 2 == 0 {
            let list = json!({"kind": "ConfigMapList", "apiVersion": "v1", "metadata": {"resourceVersion": "2"}, "items": items});
            server.inject(Fault::raw(200, [scramble(&list, rng)]));
        } else {
            let marker =
                json!({"metadata": {"resourceVersion": "2", "annotations": {"k8s.io/initial-events-end": "true"}}});
            events.extend([event("ADDED", &items[0]), event("ADDED", &items[1]), event("BOOKMARK", &marker)]);
        }
        events.extend([
            event("MODIFIED", &tricky("a", 3)),
            event("DELETED", &tricky("b", 4)),
            event("ADDED", &tricky("c", 5)),
        ]);
        let body: String = events.iter().map(|event| scramble(event, rng)).collect();
        server.inject(Fault::raw(200, [body]).then(BodyEnd::Hang));
        server.set_framing(Framing::Random { seed, max: rng.choice([1, 7, 100, 5000]).unwrap() });

        let rig = Rig::informer_with(server, WatchOptions::new().streaming_lists(seed % 2 == 1));
        pass(0.1).await;
        assert_eq!((rig.error_kinds(), rig.informer().store().len()), (vec![], 2), "seed {seed}");
        for (name, version) in [("a", 3), ("c", 5)] {
            assert_eq!(
                serde_json::from_slice::<Value>(&cached(&rig, name)).unwrap(),
                tricky(name, version),
                "seed {seed}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_line_may_hold_two_events_or_half_of_one() {
    let (x, y) = (event("ADDED", &object("x", "x", "")), event("ADDED", &object("y", "y", "")));
    let halved = event("ADDED", &object("x", "x", "").replace(r#""90"}}"#, "\"90\",\"a\":{}}\n}"));
    for text in [format!("{}{y}", x.trim()), halved + &y] {
        let rig = Rig::watching(Subject::Informer).await;
        rig.send(text).await;
        assert_eq!((rig.names().concat(), rig.error_kinds()), ("abcxy".into(), vec![]));
    }
}

#[tokio::test(start_paused = true)]
async fn an_event_comes_as_soon_as_it_is_whole_wherever_frames_end() {
    let [w, x, y, z] = ["w", "x", "y", "z"].map(|name| event("ADDED", &object(name, name, r#""data":{"a":"} "},"#)));
    let halved = x.replace(r#""90"}}"#, "\"90\",\"a\":{}}\n}");
    // The last event has no newline yet.
    for middle in [format!("{x}{y}"), format!("{}{y}", x.trim()), halved + &y] {
        let text = middle + z.trim();
        for size in (1..text.len()).step_by(7) {
            let rig = Rig::watching(Subject::Informer).await;
            rig.send(w.clone()).await;
            for frame in text.as_bytes().chunks(size) {
                rig.server.on_watches(WatchAction::Send(frame.to_vec()));
                pass(0.001).await;
            }
            assert_eq!((rig.names().concat(), rig.error_kinds()), ("abcwxyz".into(), vec![]), "frames of {size}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_event_that_lost_its_end_does_not_swallow_the_next() {
    let rig = Rig::watching(Subject::Informer).await;
    rig.send("{\"type\":\"ADDED\",\"object\":{\"metadata\":{\n").await;
    put(&rig.server, "a", "second");
    rig.converges_within(2.0).await;
    assert_eq!(rig.error_kinds(), [ErrorKind::Protocol]);
}

#[tokio::test(start_paused = true)]
async fn every_form_of_an_empty_list_is_empty() {
    let metadata = r#""metadata":{"resourceVersion":"4","continue":""}"#;
    for members in [r#""items":null,M"#, r#"M,"items":[ ]"#, "M", r#""items":[]"#, r#""metadata":null,"items":[]"#] {
        let body = format!(r#"{{"kind":"ConfigMapList",{}}}"#, members.replace('M', metadata));
        let rig = Rig::informer_with(server_with([Fault::raw(200, [body]), Fault::hang()]), lists());
        pass(0.1).await;
        assert!(rig.informer().has_synced() && rig.names().is_empty(), "{members}");
    }
}

#[tokio::test(start_paused = true)]
async fn odd_but_legal_objects_come_back_byte_for_byte_however_they_arrive() {
    let oddities: [&[u8]; 6] = [
        br#"[999999999999999,9007199254740993,1e400,-0,1.0,1.50,1E+3]"#,
        br#"{"k:{\"name\":\"x\"}":{},"\u006detadata":1,"\\":"\\"}"#,
        br#"["\ud800","\/","\u003c\u2028\b\u0008"]"#,
        b"\"\xff\x7f\"",
        br#"{"z":1,"a":2,"z":3}"#,
        br#"{"metadata":{"name":"decoy","resourceVersion":"1"}}"#,
    ];
    for oddity in oddities {
        let text = object("odd", "odd", r#""Zed":@,"#);
        let (before, after) = text.split_once('@').unwrap();
        let (server, json) = (server(), [before.as_bytes(), oddity, after.as_bytes()].concat());
        let watched = Rig::informer_with(server.clone(), WatchOptions::new()).settled().await;
        server.put_raw(&maps(), json).unwrap();
        let [listed, streamed] =
            [lists(), WatchOptions::new()].map(|options| Rig::informer_with(server.clone(), options));
        pass(0.1).await;
        for rig in [watched, listed, streamed] {
            assert_eq!(Some(cached(&rig, "odd")), server.get_raw(&maps(), Some("ns"), "odd"));
            assert_eq!(rig.error_kinds(), []);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_object_that_does_not_fit_its_type_costs_only_its_own_decode() {
    let server = server();
    put_members(&server, "a", r#""data":{"value":8589934592},"#);
    let rig = Rig::informer_with(server, lists());
    pass(0.1).await;
    let store = rig.informer().store();
    let error = store.get("ns/a").unwrap().decode().unwrap_err();
    assert_eq!((error.kind(), error.key()), (ErrorKind::Decode, Some("ns/a")));
    assert!(store.get("ns/b").unwrap().decode().is_ok() && rig.informer().health().is_current());
}

#[tokio::test(start_paused = true)]
async fn a_metadata_watch_holds_only_metadata_even_if_the_server_cannot_convert() {
    let whole = object("a", "a", r#""data":{"value":"big"},"#);
    let list = format!(
        r#"{{"kind":"ConfigMapList","apiVersion":"v1","metadata":{{"resourceVersion":"4"}},"items":[{whole}]}}"#
    );
    for fault in [Fault::none(), Fault::raw(200, [list])] {
        let server = server_with([fault]);
        let informer =
            Informer::builder(Api::<PartialObjectMeta<ConfigMap>>::all(server.client())).watch(|_| lists()).spawn();
        pass(0.1).await;
        put(&server, "d", "new");
        server.on_watches(WatchAction::Send(event("ADDED", &whole.replace("\"a\"", "\"e\"")).into()));
        pass(0.1).await;
        for key in ["ns/a", "ns/d", "ns/e"] {
            let object = informer.store().get(key).unwrap();
            assert_eq!(object.get("/kind").unwrap().as_str().unwrap(), "PartialObjectMetadata");
            assert!(object.get("/data").is_none());
        }
        for request in server.requests() {
            let form =
                if request.kind == RequestKind::List { "PartialObjectMetadataList" } else { "PartialObjectMetadata" };
            let expected = format!("application/json;as={form};g=meta.k8s.io;v=v1,application/json");
            assert_eq!(request.header("accept"), Some(&*expected));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_shard_is_the_same_whether_or_not_the_server_filters() {
    // These hash to 0x7c38… and 0xdcd9….
    let uids = ["00000000-0000-0000-0000-000000000000", "6f1c2a9e-3b7d-4e58-9a10-c4d2e8f7b356"];
    for honoured in [false, true] {
        let server = crate::seeded::server();
        server.set_shard_selector(honoured);
        for uid in uids {
            server.put_raw(&maps(), object(uid, uid, "")).unwrap();
        }
        let rig = Rig::informer_with(server, WatchOptions::new().shard(Shard::by_uid(1, 2).unwrap()));
        pass(0.1).await;
        assert_eq!(rig.names(), [uids[1]]);
        let selector = "shardRange(object.metadata.uid, '0x8000000000000000', '0x10000000000000000')";
        assert_eq!(rig.server.requests()[0].param("shardSelector"), Some(selector));
    }
}

#[tokio::test(start_paused = true)]
async fn a_list_with_nothing_but_its_version_is_empty() {
    let rig = Rig::informer_with(server_with([Fault::raw(200, [r#"{"metadata":{"resourceVersion":"4"}}"#])]), lists());
    pass(0.1).await;
    assert_eq!((rig.names().len(), rig.requests()), (0, "list/500 watch@4".into()));
}

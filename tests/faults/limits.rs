//! Objects at and past the limits, and bodies that never end.

use crate::rig::*;
use kube_informer::{
    ErrorKind, WatchOptions,
    testing::{BodyEnd, Fault, Framing, WatchAction},
};
use std::time::Duration;

/// Members that make an object this many levels deep.
fn nested(levels: usize) -> String {
    format!(r#""deep":{}{},"#, "[".repeat(levels - 1), "]".repeat(levels - 1))
}

fn stale(rig: &Rig) -> Vec<String> {
    rig.informer().health().stale.into_keys().collect()
}

#[tokio::test(start_paused = true)]
async fn a_refused_object_is_named_keeps_its_last_version_and_stops_nothing() {
    let bulk = format!(r#""data":{{"metadata":{{"name":"decoy"}},"value":"{}"}},"#, r#"\"}"#.repeat(25_000));
    let refusals = [
        (bulk, ErrorKind::LimitExceeded, "2000"),
        (nested(51), ErrorKind::LimitExceeded, "50"),
        (r#""data":{"value":tru},"#.into(), ErrorKind::InvalidObject, "JSON"),
    ];
    for (members, kind, words) in refusals {
        for (streaming, framing) in [(true, Framing::Natural), (false, Framing::Natural), (false, Framing::Fixed(999))]
        {
            let server = server();
            server.set_framing(framing);
            let options = WatchOptions::new().max_object_bytes(2000).max_depth(50).streaming_lists(streaming);
            let rig = Rig::informer_with(server, options).settled().await;
            let mut listener = rig.listener();
            ["a", "b", "new"].iter().for_each(|name| put_members(&rig.server, name, &members));
            put(&rig.server, "c", "second");
            pass(0.1).await;
            let errors = rig.mirror.errors();
            assert_eq!(errors.iter().map(|error| error.key().unwrap()).collect::<Vec<_>>(), ["ns/a", "ns/b", "ns/new"]);
            assert!(errors.iter().all(|error| error.kind() == kind && error.to_string().contains(words)), "{errors:?}");
            assert_eq!((drain(&mut listener), rig.requests()), (vec!["updated c".into()], String::new()));

            rig.server.on_watches(WatchAction::Expire);
            pass(3.0).await;
            assert_eq!(stale(&rig), ["ns/a", "ns/b", "ns/new"]);
            assert_eq!(rig.mirror.view()["a"], ["a", "2", "first"]);
            assert!(drain(&mut listener).is_empty() && !rig.informer().health().is_current());

            put(&rig.server, "a", "repaired");
            delete(&rig.server, "b");
            delete(&rig.server, "new");
            rig.converges_within(0.1).await;
            assert_eq!(drain(&mut listener), ["updated a", "tombstone b"]);
            assert!(rig.informer().health().is_current());
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_refused_object_with_a_new_uid_evicts_the_old_one() {
    let rig = Rig::informer_with(server(), WatchOptions::new().max_depth(50)).settled().await;
    rig.server.on_watches(WatchAction::Expire);
    rig.server.put_raw(&maps(), object("a", "reborn", &nested(51))).unwrap();
    pass(2.0).await;
    assert_eq!((rig.names().concat(), stale(&rig)), ("bc".into(), vec!["ns/a".into()]));
}

#[tokio::test(start_paused = true)]
async fn the_limits_are_exact() {
    let server = server();
    put_members(&server, "a", &nested(200));
    let len = server.get_raw(&maps(), Some("ns"), "a").unwrap().len();
    for (bytes, depth, is_cached) in [(len, 200, true), (len - 1, 200, false), (len, 199, false)] {
        let rig = Rig::informer_with(server.clone(), WatchOptions::new().max_object_bytes(bytes).max_depth(depth));
        pass(0.1).await;
        assert_eq!(rig.names().concat(), if is_cached { "abc" } else { "bc" });
    }
}

#[tokio::test(start_paused = true)]
async fn the_greatest_objects_that_servers_store_are_cached_by_default() {
    let keys: String = (0..100_000).map(|key| format!(r#""k{key}":"v","#)).collect();
    let string = format!(r#""data":{{"big":"{}","value":"@"}},"#, r"\u003c".repeat(1_560_000));
    let deep_maps = format!(r#""deep":{}"@"{},"#, r#"{"a":"#.repeat(9_999), "}".repeat(9_999));
    for members in [format!(r#""data":{{{keys}"value":"@"}},"#), string, nested(10_000), deep_maps] {
        let server = server();
        server.set_framing(Framing::Fixed(16_384));
        put_members(&server, "a", &members.replace('@', "listed"));
        let rig = Rig::informer_with(server, WatchOptions::new().streaming_lists(false));
        pass(0.1).await;
        let old = rig.informer().store().get("ns/a").unwrap();
        put_members(&rig.server, "a", &members.replace('@', "watched"));
        pass(0.1).await;
        let new = rig.informer().store().get("ns/a").unwrap();
        assert!(Some(new.to_json()) == rig.server.get_raw(&maps(), Some("ns"), "a"));
        assert_eq!(new.differs_at(&old, "/data") || new.differs_at(&old, "/deep"), members.contains('@'));
        assert_eq!(rig.error_kinds(), []);
    }
}

#[tokio::test(start_paused = true)]
async fn a_million_levels_cost_one_object() {
    let rig = Rig::informer_with(server(), WatchOptions::new()).settled().await;
    rig.send(event("MODIFIED", &object("a", "a", &nested(1_000_000)))).await;
    assert_eq!((rig.error_kinds(), stale(&rig)), (vec![ErrorKind::LimitExceeded], vec!["ns/a".into()]));
    assert_eq!(rig.server.open_watches(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_value_that_never_ends_leads_to_a_reconnect() {
    let (flood, trickle) = (("x".repeat(1 << 20), Duration::ZERO), ("x".to_owned(), Duration::from_secs(1)));
    let cases = [
        (true, r#"{"type":"ADDED","object":{"a":""#, &flood, ErrorKind::Protocol),
        (true, r#"{"type":"ADDED","object":{"a":""#, &trickle, ErrorKind::Timeout),
        (false, r#"{"items":[{"a":""#, &trickle, ErrorKind::Timeout),
        (false, r#"{""#, &trickle, ErrorKind::Timeout),
    ];
    for (streaming, start, (filler, pause), kind) in cases {
        let fault = Fault::raw(200, [start, filler]).then(BodyEnd::Repeat(*pause));
        // An untried stream that stalls is taken for a server without the feature, so one succeeds first.
        let options = WatchOptions::new().max_object_bytes(1000).streaming_lists(streaming);
        let rig = Rig::informer_with(server(), options).settled().await;
        rig.server.inject(fault);
        rig.server.on_watches(WatchAction::Expire);
        delete(&rig.server, "a");
        rig.converges_within(320.0).await;
        assert_eq!(rig.error_kinds(), [ErrorKind::Api, kind]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_error_body_that_never_ends_is_cut_off_and_keeps_its_code() {
    for (filler, pause, seconds) in [("x".repeat(1000), 0, 2.0), ("x".into(), 1, 33.0), ("x".into(), 6, 7.0)] {
        let fault = Fault::raw(503, [filler]).then(BodyEnd::Repeat(Duration::from_secs(pause)));
        let rig = Rig::informer_with(server_with([fault]), WatchOptions::new());
        rig.converges_within(seconds).await;
        assert_eq!(rig.mirror.error_codes(), [503]);
    }
}

//! Input that is huge or endless takes bounded memory, and input below the limits takes linear memory.

use crate::{heap, incidents::Tally, support::*};
use kube_informer::{
    ErrorKind, Interner, Object,
    testing::{BodyEnd, Fault, Framing, RequestKind},
};
use std::time::Duration;

const LIMIT: isize = 256 * KB;
/// The limit, the step by which a buffer grows, and the frames in flight.
const ALLOWED: isize = 2 * LIMIT + 256 * KB;

#[tokio::test(start_paused = true)]
async fn an_oversized_object_is_refused_in_memory_bounded_by_the_limit() {
    let large = config_map("large", &format!(r#"{{"blob":"{}"}}"#, "x".repeat(8_000_000)));
    let list = format!(
        r#"{{"kind":"ConfigMapList","apiVersion":"v1","metadata":{{"resourceVersion":"1"}},"items":[{large}]}}"#
    );
    let event = format!("{{\"type\":\"ADDED\",\"object\":{large}}}\n");
    for (request, body) in [(RequestKind::List, list), (RequestKind::Watch, event)] {
        let (server, client) = server();
        // This copy keeps the body alive, so that freeing it cannot hide the growth of the informer.
        let fault = Fault::raw(200, body.as_bytes().chunks(16_384)).on(request);
        server.inject(fault.clone());
        let idle = Mark::now().await;
        heap::take_peak();
        let options = builder(&client).watch(|watch| watch.streaming_lists(false).max_object_bytes(LIMIT as usize));
        let informer = synced(options).await;

        assert_eq!(informer.health().stale["default/large"].kind(), ErrorKind::LimitExceeded);
        assert_at_most("the peak", heap::take_peak() - idle.heap, ALLOWED);
        put(&server, "small", "{}");
        tokio::time::sleep(MINUTE).await;
        assert_eq!(informer.store().keys(), ["default/small"]);
    }
}

/// Answers one request with `start` and then `filler` for ever, and expects a new request that succeeds.
async fn endless(request: RequestKind, code: u16, start: &str, filler: &str) {
    let (server, client) = server();
    put(&server, "small", "{}");
    let chunk = filler.repeat(65_536 / filler.len());
    server.inject(Fault::raw(code, [start, &chunk]).then(BodyEnd::Repeat(Duration::from_millis(500))).on(request));
    let (errors, idle) = (Tally::default(), Mark::now().await);
    heap::take_peak();
    let counted = errors.clone();
    let informer = builder(&client)
        .watch(|watch| watch.streaming_lists(request == RequestKind::StreamingList).max_object_bytes(LIMIT as usize))
        .on_error(move |_| _ = counted.add())
        .spawn();
    tokio::time::sleep(15 * MINUTE).await;

    let what = format!("{request:?} answered {code} with {start:?} and endless {filler:?}");
    assert_at_most(&what, heap::take_peak() - idle.heap, ALLOWED);
    // A first streaming list that gets nowhere is no error: the server may not have the feature.
    let is_fallback = request == RequestKind::StreamingList && code == 200;
    assert!(server.pending_faults() == 0 && (errors.get() > 0 || is_fallback), "{what}: no error");
    assert!(informer.health().is_current() && server.open_watches() == 1, "{what}: {:?}", informer.health());
    assert_eq!(informer.store().keys(), ["default/small"]);
}

#[tokio::test(start_paused = true)]
async fn an_endless_line_leads_to_a_reconnect_in_bounded_memory() {
    let start = r#"{"type":"ADDED","object":{"metadata":{"name":"endless"},"data":"#;
    endless(RequestKind::Watch, 200, &format!("{start}\""), "x").await;
    endless(RequestKind::Watch, 200, start, "[").await;
    endless(RequestKind::StreamingList, 200, r#"{"type":"ADDED","object":{"metadata":{"name":""#, "x").await;
}

#[tokio::test(start_paused = true)]
async fn an_endless_list_item_or_token_leads_to_a_reconnect_in_bounded_memory() {
    endless(RequestKind::List, 200, r#"{"items":[{"data":""#, "x").await;
    endless(RequestKind::List, 200, r#"{"metadata":{"continue":""#, "x").await;
}

#[tokio::test(start_paused = true)]
async fn an_endless_error_body_leads_to_a_reconnect_in_bounded_memory() {
    for request in [RequestKind::List, RequestKind::StreamingList, RequestKind::Watch] {
        endless(request, 500, r#"{"kind":"Status","message":""#, "x").await;
        endless(request, 502, "<html>", "<p>Bad gateway</p>").await;
    }
}

#[test]
fn nesting_past_the_limit_is_refused_in_bounded_memory() {
    let json = config_map("deep", &("[".repeat(1_000_000) + &"]".repeat(1_000_000)));
    let before = heap::live();
    heap::take_peak();
    let outcome: Result<Object<()>, _> = Interner::new().intern(json.as_bytes(), None);
    assert_eq!(outcome.unwrap_err().kind(), ErrorKind::LimitExceeded);
    assert_at_most("the peak", heap::take_peak() - before, 2 * json.len() as isize);
}

/// Lists an object and updates it, at a tenth of the size and at all of it, under the same bounds per byte.
async fn assert_linear(what: &str, size: usize, data: impl Fn(usize, char) -> String) {
    for size in [size / 10, size] {
        let (server, client) = server();
        server.set_framing(Framing::Fixed(65_536));
        put(&server, "large", &data(size, 'a'));
        let idle = Mark::now().await;
        heap::take_peak();
        let informer = synced(builder(&client)).await;
        let json = informer.stats().json_bytes as isize;
        // The server's copy for the wire, the joined frames with room to grow, and the object while it is built.
        assert_at_most(&format!("the peak for {size} {what}"), heap::take_peak() - idle.heap, 6 * json + 256 * KB);

        put(&server, "large", &data(size, 'b'));
        settle().await;
        let cached = informer.store().get("default/large").map(|object| object.to_json());
        assert!(cached == server.get_raw(&config_maps(), Some("default"), "large"), "the update is not in the cache");
        assert_at_most(
            &format!("what {size} {what} keep"),
            freed_by_dropping(informer).await,
            json * 115 / 100 + 32 * KB,
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_map_of_a_hundred_thousand_keys_takes_linear_memory() {
    let entries = |keys, value| (0..keys).map(|key| format!(r#""key-{key}":"{value}{key}""#)).collect::<Vec<_>>();
    assert_linear("keys", 100_000, |keys, value| format!("{{{}}}", entries(keys, value).join(","))).await;
}

#[tokio::test(start_paused = true)]
async fn a_string_of_nine_megabytes_takes_linear_memory() {
    assert_linear("characters", 9_000_000, |len, last| format!(r#"{{"blob":"{}{last}"}}"#, "x".repeat(len))).await;
}

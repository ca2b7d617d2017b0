use std::{io, time::Duration};

use k8s_openapi::api::core::v1::Node;
use kube::api::ApiResource;
use kube_informer::testing::{BodyEnd, Fault, Framing, RequestKind, WatchAction};
use serde_json::json;
use tokio::time::{Instant, timeout};

use super::{DAY, MAPS, get, map, open, read, send, server_with};

const STREAMING: &str = "watch=1&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true";

#[tokio::test(start_paused = true)]
async fn faults_strike_matching_requests_in_the_order_queued() {
    let server = crate::seeded::server();
    server.inject(Fault::status(400, "Never").times(0));
    server.inject(Fault::status(401, "Elsewhere").for_resource(&ApiResource::erase::<Node>(&())));
    server.inject(Fault::status(403, "Forbidden").on(RequestKind::Watch).on(RequestKind::Get));
    server.inject(Fault::status(500, "InternalError").times(2));
    server.inject(Fault::none());
    server.inject(Fault::status(503, "ServiceUnavailable").always());

    let mut codes = Vec::new();
    for query in ["", "watch=1", "watch=1", "", "", ""] {
        codes.push(get(&server, query).await.code);
    }
    assert_eq!((codes, server.pending_faults()), (vec![500, 403, 500, 200, 503, 503], 2));
    server.clear_faults();
    assert_eq!(get(&server, "").await.code, 200);
}

#[tokio::test(start_paused = true)]
async fn a_status_goes_in_the_headers_or_in_an_event() {
    let server = crate::seeded::server();
    let throttled = Fault::status(429, "TooManyRequests").retry_after(7).message("later");
    server.inject(throttled.clone());
    let response = open(&server, "watch=1").await;
    assert_eq!(response.headers()["retry-after"], "7");
    let status = read(response).await.values().remove(0);
    assert_eq!((&status["message"], &status["details"]), (&json!("later"), &json!({"retryAfterSeconds": 7})));

    server.inject(throttled.as_event());
    let event = get(&server, "watch=1").await;
    assert_eq!((event.code, event.values()), (200, vec![json!({"type": "ERROR", "object": status})]));

    for (fault, reason) in
        [(Fault::too_large(), json!("ResourceVersionTooLarge")), (Fault::too_large_without_reason(), json!(null))]
    {
        server.inject(fault);
        let answer = get(&server, "resourceVersion=1").await;
        assert_eq!((answer.code, &answer.values()[0]["details"]["causes"][0]["reason"]), (504, &reason));
    }
}

#[tokio::test(start_paused = true)]
async fn expiry_takes_the_form_that_suits_the_request() {
    let server = server_with(&["a", "b"]);
    let token = get(&server, "limit=1").await.values()[0]["metadata"]["continue"].take();
    server.inject(Fault::expired().times(3));
    assert_eq!(get(&server, "watch=1").await.story(), ["ERROR 410"]);
    assert_eq!(get(&server, "").await.code, 410);
    let replacement = get(&server, &format!("continue={}", token.as_str().unwrap())).await.values().remove(0);
    assert_eq!(replacement["code"], 410);
    let query = format!("continue={}", replacement["metadata"]["continue"].as_str().unwrap());
    assert_eq!(get(&server, &query).await.names(), "b");
}

#[tokio::test(start_paused = true)]
async fn only_the_retrying_client_hides_throttling() {
    let server = crate::seeded::server();
    server.inject(Fault::status(429, "TooManyRequests").times(3));
    assert_eq!(send(&server.client(), MAPS).await.unwrap().status(), 429);
    assert_eq!(send(&server.client_with_retries(), MAPS).await.unwrap().status(), 200);
    assert_eq!(server.request_count(), 4);
}

#[tokio::test(start_paused = true)]
async fn a_request_can_be_refused_held_or_delayed() {
    let server = crate::seeded::server();
    let client = server.client();
    server.inject(Fault::refuse_connection());
    let Err(kube::Error::Service(error)) = send(&client, MAPS).await else { panic!("the request was not refused") };
    assert_eq!(error.downcast_ref::<io::Error>().unwrap().kind(), io::ErrorKind::ConnectionRefused);

    server.inject(Fault::hang());
    assert!(timeout(DAY, send(&client, MAPS)).await.is_err());

    server.inject(Fault::none().delayed(DAY));
    let asked = Instant::now();
    assert_eq!((send(&client, MAPS).await.unwrap().status().as_u16(), asked.elapsed()), (200, DAY));
}

#[tokio::test(start_paused = true)]
async fn bodies_end_as_scripted_under_any_framing() {
    let server = server_with(&["a"]);
    let whole = get(&server, "").await.bytes();
    for framing in [Framing::Natural, Framing::Fixed(7), Framing::Fixed(1 << 20), Framing::Random { seed: 1, max: 9 }] {
        server.set_framing(framing);
        for end in [BodyEnd::Close, BodyEnd::Cut, BodyEnd::Hang] {
            server.inject(Fault::raw(502, ["<ht", "", "ml>"]).header("content-type", "text/html").then(end));
            let response = open(&server, "").await;
            assert_eq!(response.headers()["content-type"], "text/html");
            let raw = read(response).await;
            assert_eq!((raw.code, raw.bytes(), raw.end), (502, b"<html>".to_vec(), end));

            server.inject(Fault::after_bytes(40, end));
            let part = get(&server, "").await;
            assert_eq!((part.bytes(), part.end), (whole[..40].to_vec(), end));
        }
    }
    server.inject(Fault::empty());
    let empty = get(&server, "watch=1").await;
    assert_eq!((empty.code, empty.frames.len(), empty.end), (200, 0, BodyEnd::Close));
}

#[tokio::test(start_paused = true)]
async fn an_endless_body_keeps_its_pace_and_lets_other_tasks_run() {
    let server = crate::seeded::server();
    let request = || http::Request::get(MAPS).body(Vec::new()).unwrap();
    for pause in [Duration::from_secs(1), Duration::ZERO] {
        server.inject(Fault::raw(200, ["{", "x"]).then(BodyEnd::Repeat(pause)));
        let mut body = Box::pin(server.client().request_stream(request()).await.unwrap());
        let (start, other_task, mut bytes) = (Instant::now(), tokio::spawn(async {}), [0; 1001]);
        futures::AsyncReadExt::read_exact(&mut body, &mut bytes).await.unwrap();
        assert_eq!((bytes[0], &bytes[1..], start.elapsed()), (b'{', &[b'x'; 1000][..], pause * 999));
        assert!(other_task.is_finished());
    }
}

#[tokio::test(start_paused = true)]
async fn framing_changes_the_frames_and_not_the_bytes() {
    let frames = async |framing| get(server_with(&["a", "b"]).set_framing(framing), STREAMING).await.frames;
    let whole = frames(Framing::Natural).await.concat();
    assert_eq!(frames(Framing::Fixed(16)).await, whole.chunks(16).collect::<Vec<_>>());
    let random = frames(Framing::Random { seed: 1, max: 16 }).await;
    assert_eq!(random.concat(), whole);
    assert!(random.iter().all(|frame| (1..=16).contains(&frame.len())));
    assert_eq!(random, frames(Framing::Random { seed: 1, max: 16 }).await);
    assert_ne!(random, frames(Framing::Random { seed: 2, max: 16 }).await);
}

#[tokio::test(start_paused = true)]
async fn the_end_marker_can_be_left_out() {
    let server = server_with(&["a"]);
    server.inject(Fault::omit_end_marker());
    assert_eq!(get(&server, STREAMING).await.story(), ["ADDED 2"]);
    assert_eq!(get(&server, STREAMING).await.story(), ["ADDED 2", "BOOKMARK 2"]);
}

#[tokio::test(start_paused = true)]
async fn a_lagging_replica_serves_the_past_only_to_those_who_allow_it() {
    let server = server_with(&["a", "b"]);
    server.delete_raw(&super::maps(), Some("default"), "a").unwrap();
    server.set_bookmark_interval(None).inject(Fault::lagging(2).always());
    assert_eq!(get(&server, "resourceVersion=0").await.names(), "a");
    assert_eq!(get(&server, "resourceVersion=3").await.code, 504);
    assert_eq!(get(&server, "").await.names(), "b");
    let from = async |version| get(&server, &format!("{STREAMING}&resourceVersion={version}")).await.story();
    assert_eq!(from("0").await, ["ADDED 2", "BOOKMARK 2", "ADDED 3", "DELETED 4"]);
    assert_eq!(from("3").await, ["ERROR 504"]);
    assert_eq!(from("").await, ["ADDED 3", "BOOKMARK 4"]);
}

#[tokio::test(start_paused = true)]
async fn actions_fall_between_the_changes_before_and_after_them() {
    let event = br#"{"type":"ODD","object":{"code":1}}"#.to_vec();
    for (action, rest, end) in [
        (WatchAction::Close, &[][..], BodyEnd::Close),
        (WatchAction::Cut, &[], BodyEnd::Cut),
        (WatchAction::Silence, &[], BodyEnd::Hang),
        (WatchAction::Expire, &["ERROR 410"], BodyEnd::Close),
        (WatchAction::Bookmark, &["BOOKMARK 2", "ADDED 3"], BodyEnd::Close),
        (WatchAction::Send(event), &["ODD 1", "ADDED 3"], BodyEnd::Close),
    ] {
        let server = crate::seeded::server();
        server.set_bookmark_interval(None);
        let watch = open(&server, "watch=1&resourceVersion=1&allowWatchBookmarks=true").await;
        server.on_watches_of(&ApiResource::erase::<Node>(&()), WatchAction::Cut);
        server.create(&map("a")).unwrap();
        server.on_watches(action);
        server.create(&map("b")).unwrap();

        let watch = read(watch).await;
        assert_eq!(watch.story(), [&["ADDED 2"], rest].concat());
        assert_eq!((watch.end, server.open_watches()), (end, 0));
    }
}

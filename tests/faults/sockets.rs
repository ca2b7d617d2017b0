//! Faults that live in the socket, over loopback and on the real clock.

use crate::{rig::*, subject::Mirror};
use kube_informer::{
    ErrorKind, WatchOptions,
    testing::{BodyEnd, Fault, Framing, Listening},
};
use std::time::Duration;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpListener,
};

/// Only a failure takes this long.
const PATIENCE: f64 = 30.0;

fn hasty() -> WatchOptions {
    let millis = Duration::from_millis;
    WatchOptions::new().backoff(millis(10), millis(50))
}

async fn start(faults: impl IntoIterator<Item = Fault>, options: WatchOptions) -> (Rig, Listening) {
    let server = server_with(faults);
    let listening = server.set_framing(Framing::Fixed(100)).listen().await.unwrap();
    let rig = Rig { mirror: Mirror::informer_with(listening.client().unwrap(), options), server };
    rig.converges_within(PATIENCE).await;
    (rig, listening)
}

#[tokio::test]
async fn a_connection_that_goes_silent_is_replaced() {
    let (rig, _listening) = start([], hasty().watch_timeout(Duration::from_secs(1))).await;
    rig.reconnect_into([Fault::empty().then(BodyEnd::Hang)]);
    delete(&rig.server, "a");
    rig.converges_within(PATIENCE).await;
    assert!(rig.error_kinds().contains(&ErrorKind::Timeout));
    assert!(rig.requests().contains("check brief@4"));
}

#[tokio::test]
async fn a_list_that_hangs_or_is_reset_is_retried() {
    let cases = [
        (Fault::hang(), ErrorKind::Timeout),
        (Fault::after_bytes(250, BodyEnd::Hang), ErrorKind::Timeout),
        (Fault::after_bytes(250, BodyEnd::Cut), ErrorKind::Transport),
        (Fault::refuse_connection(), ErrorKind::Transport),
    ];
    for (fault, kind) in cases {
        let timeout = Duration::from_secs_f64(if kind == ErrorKind::Timeout { 0.5 } else { PATIENCE });
        let (rig, _listening) = start([fault], hasty().streaming_lists(false).response_timeout(timeout)).await;
        assert_eq!(rig.error_kinds().first(), Some(&kind));
    }
}

#[tokio::test]
async fn a_server_that_restarts_is_resumed_unless_it_was_restored() {
    for is_restored in [false, true] {
        let (rig, listening) = start([], hasty()).await;
        let (backup, port) = (rig.server.checkpoint(), listening.addr().port());
        delete(&rig.server, "a");
        rig.converges_within(PATIENCE).await;
        listening.shutdown().await;
        rig.server.take_requests();
        pass(0.2).await;
        if is_restored {
            rig.server.restore(&backup);
        } else {
            delete(&rig.server, "b");
        }
        let _listening = rig.server.listen_on(port).await.unwrap();
        rig.converges_within(PATIENCE).await;
        assert_eq!(rig.requests(), if is_restored { "check recheck stream" } else { "check brief@4" });
        assert_eq!(rig.error_kinds().contains(&ErrorKind::Restored), is_restored);
    }
}

#[tokio::test]
async fn a_rotated_token_is_sent_with_the_next_request() {
    use std::sync::{Arc, Mutex};
    let (server, token) = (server(), Arc::new(Mutex::new("old")));
    let (listening, current) = (server.listen().await.unwrap(), token.clone());
    let authorize = tower::util::MapRequestLayer::new(move |mut request: http::Request<kube::client::Body>| {
        request.headers_mut().insert("authorization", current.lock().unwrap().parse().unwrap());
        request
    });
    let client = kube::client::ClientBuilder::try_from(listening.config()).unwrap().with_layer(&authorize).build();
    let rig = Rig { mirror: Mirror::informer_with(client, hasty()), server };
    rig.converges_within(PATIENCE).await;
    *token.lock().unwrap() = "new";
    rig.reconnect_into([Fault::status(401, "Unauthorized")]);
    delete(&rig.server, "a");
    rig.converges_within(PATIENCE).await;
    let last = rig.server.requests().pop().unwrap();
    assert_eq!((&*summary(&last), last.header("authorization")), ("brief@4", Some("new")));
    assert_eq!(rig.mirror.error_codes(), [401]);
}

#[tokio::test]
async fn a_stop_closes_the_socket_whatever_it_was_waiting_for() {
    for reply in ["", "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n"] {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let config = kube::Config::new(format!("http://{}", listener.local_addr().unwrap()).parse().unwrap());
        let client = kube::Client::try_from(config).unwrap();
        let mirror = Mirror::informer_with(
            client.clone(),
            WatchOptions::new().streaming_lists(false).response_timeout(Duration::MAX),
        );
        let (mut socket, _) = listener.accept().await.unwrap();
        assert!(socket.read(&mut [0; 4096]).await.unwrap() > 0);
        socket.write_all(reply.as_bytes()).await.unwrap();
        pass(0.1).await;
        mirror.informer().unwrap().shutdown().await;
        let closed = tokio::time::timeout(Duration::from_secs_f64(PATIENCE), socket.read_to_end(&mut Vec::new())).await;
        assert!(closed.is_ok(), "the socket is still open");
    }
}

#[tokio::test]
async fn a_connection_that_a_large_snapshot_has_grown_is_replaced_once() {
    for (options, requests) in [
        (WatchOptions::new(), "stream watch@101"),
        (WatchOptions::new().streaming_lists(false), "list/500 watch@101 watch@101"),
    ] {
        let server = filled(100, 1000);
        let listening = server.listen().await.unwrap();
        let rig = Rig { mirror: Mirror::informer_with(listening.client().unwrap(), options), server };
        rig.converges_within(PATIENCE).await;
        tokio::time::pause();
        tokio::time::advance(std::time::Duration::from_secs(15)).await;
        tokio::time::resume();
        let start = std::time::Instant::now();
        while rig.server.request_count() < requests.split(' ').count() as u64 {
            assert!(start.elapsed().as_secs_f64() < PATIENCE, "{}", rig.requests());
            pass(0.02).await;
        }
        put(&rig.server, "later", "first");
        rig.converges_within(PATIENCE).await;
        assert_eq!((rig.requests(), rig.error_kinds()), (requests.into(), vec![]));
    }
}

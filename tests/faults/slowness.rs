//! Exchanges that are slow but healthy: proxies that buffer, logins, slow links and slow callers.

use crate::{
    link::{Link, Login},
    rig::*,
    subject::{Mirror, Settings, Subject},
};
use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, ResourceExt};
use kube_informer::{
    ErrorKind, State, WatchOptions,
    runtime::{WatchStreamExt, watcher},
    testing::{BodyEnd, Fault, RequestKind::*, WatchAction},
};
use std::{
    sync::{Arc, atomic::Ordering::SeqCst},
    time::Duration,
};

on_each_subject!(
    behind_a_buffering_proxy_each_change_comes_within_a_watch_and_nothing_fails,
    a_login_of_any_length_is_made_once,
    a_slow_link_syncs_in_little_more_than_the_time_that_its_bytes_take,
    a_failure_on_a_later_page_costs_that_page,
    a_list_that_takes_a_minute_to_begin_is_waited_for,
);

async fn behind_a_buffering_proxy_each_change_comes_within_a_watch_and_nothing_fails(subject: Subject) {
    for (settings, objects) in BOTH.into_iter().flat_map(|settings| [(settings, 1), (settings, 30)]) {
        let rig = Rig::behind(Link::NGINX, subject, filled(objects, 1000), settings);
        rig.converges_within(6.0).await;
        for size in [10, 6000, 10, 20_000] {
            pass(47.0).await;
            put(&rig.server, "changed", &"x".repeat(size));
            rig.converges_within(235.0).await;
        }
        assert_eq!(rig.mirror.error_texts(), [""; 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_is_held_back_shows_in_health_until_it_moves() {
    for held in [0, 6000] {
        let options = WatchOptions::new().streaming_lists(false).watch_timeout(Duration::from_secs(100));
        let server = server();
        let rig = Rig { mirror: Mirror::informer_with(Link::NGINX.before(server.client()), options), server };
        let state_after = async |seconds| {
            pass(seconds).await;
            let health = rig.informer().health();
            (health.state, health.last_error.map(|error| error.kind()))
        };
        assert_eq!(state_after(1.0).await, (State::Current, None));
        put(&rig.server, "a", &"x".repeat(held));
        assert_eq!(state_after(28.0).await, (State::Current, None));
        assert_eq!(state_after(3.0).await, (State::Slow, Some(ErrorKind::Timeout)));
        assert_eq!(state_after(70.0).await, (State::Current, None));
        assert_eq!((rig.mirror.view(), rig.error_kinds()), (rig.truth(), vec![]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_response_timeout_of_the_users_ends_any_wait_for_headers_or_for_the_rest_of_an_event() {
    let options = WatchOptions::new().response_timeout(Duration::from_secs(10));
    for fault in [Fault::hang(), Fault::raw(200, [r#"{"type":"ADDED","#]).then(BodyEnd::Hang)] {
        let starting = Rig::informer_with(server_with([fault.clone()]), options.clone().streaming_lists(false));
        let watching = Rig::informer_with(server(), options.clone()).settled().await;
        watching.reconnect_into([fault]);
        pass(7.0).await;
        assert_eq!((starting.error_kinds(), watching.error_kinds()), (vec![], vec![]));
        pass(3.1).await;
        assert_eq!(
            (starting.error_kinds(), watching.error_kinds()),
            (vec![ErrorKind::Timeout], vec![ErrorKind::Timeout])
        );
    }
}

async fn a_login_of_any_length_is_made_once(subject: Subject) {
    for (settings, seconds) in BOTH.into_iter().flat_map(|settings| [(settings, 40), (settings, 1000)]) {
        let (server, login) = (server(), Arc::new(Login::default()));
        let mirror = Mirror::start(subject, login.before(server.client(), Duration::from_secs(seconds)), settings);
        let rig = Rig { server, mirror };
        for (round, action) in [WatchAction::Close, WatchAction::Close, WatchAction::Cut].into_iter().enumerate() {
            login.is_expired.store(true, SeqCst);
            rig.server.on_watches(action);
            put(&rig.server, "a", &round.to_string());
            rig.converges_within(seconds as f64 + 65.0).await;
            assert_eq!(login.attempts.load(SeqCst), round + 1);
            pass(2.0).await;
        }
        assert!(seconds > 40 || rig.mirror.error_texts().iter().all(|error| error.contains("Transport")));
        assert_eq!(rig.server.open_watches(), 1);
    }
}

async fn a_slow_link_syncs_in_little_more_than_the_time_that_its_bytes_take(subject: Subject) {
    const RATE: f64 = 2000.0;
    let unpaged = Settings { page_size: Some(0), any_version: true, ..LISTS };
    // What is lost is the one response that showed the link to be slow.
    for (settings, lost) in [(LISTS, 65.0), (unpaged, 65.0), (Settings::default(), 235.0)] {
        let server = filled(600, 2000);
        let floor = server.list_raw(&maps()).concat().len() as f64 / RATE;
        let rig = Rig::behind(Link::slow(RATE), subject, server, settings);
        rig.converges_within(1.05 * floor + lost).await;

        pass(2.0).await;
        rig.server.on_watches(WatchAction::Expire);
        delete(&rig.server, "n00000");
        rig.converges_within(1.05 * floor).await;
    }
}

#[tokio::test(start_paused = true)]
async fn pages_grow_again_when_the_link_allows() {
    let crawl = Fault::raw(200, [r#"{"items":["#, "{},"]).then(BodyEnd::Repeat(Duration::from_secs(10)));
    let server = filled(1000, 10);
    server.inject(crawl);
    let rig = Rig::behind(Link::default(), Subject::Informer, server, LISTS);
    rig.converges_within(80.0).await;
    assert_eq!(rig.requests(), "list/500 list/2 page/8 page/32 page/128 page/500 page/500 watch@1001");
}

async fn a_failure_on_a_later_page_costs_that_page(subject: Subject) {
    let faults = [
        Fault::after_bytes(700, BodyEnd::Cut),
        Fault::after_bytes(700, BodyEnd::Close).times(2),
        Fault::after_bytes(700, BodyEnd::Hang),
        Fault::refuse_connection().times(4),
        Fault::status(429, "TooManyRequests"),
        Fault::status(502, ""),
    ];
    for fault in faults {
        let server = filled(30, 10);
        server.inject(fault.clone().on(ContinuedList));
        let rig = Rig::start(subject, server, Settings { page_size: Some(10), ..LISTS });
        rig.converges_within(100.0).await;
        assert_eq!(rig.requests().matches("list").count(), 1, "{fault:?}");
    }
}

async fn a_list_that_takes_a_minute_to_begin_is_waited_for(subject: Subject) {
    let server = server_with([Fault::none().delayed(Duration::from_secs(59))]);
    let rig = Rig::start(subject, server, LISTS);
    pass(59.5).await;
    assert_eq!(rig.mirror.view(), rig.truth());
    assert_eq!(
        (&*rig.requests(), rig.mirror.error_texts()),
        (if subject == Subject::Runtime { "list/500 watch@4" } else { "list/500 check brief@4" }, vec![])
    );
}

/// What a caller is given up to `InitDone`, if it takes `work` over each object.
async fn first_snapshot(client: kube::Client, config: watcher::Config, work: Duration) -> Vec<String> {
    let (mut events, mut seen) = (watcher(Api::<ConfigMap>::all(client), config).default_backoff().boxed(), Vec::new());
    loop {
        seen.push(match events.next().await.unwrap() {
            Ok(watcher::Event::InitDone) => return seen,
            Ok(watcher::Event::InitApply(map)) => map.name_any(),
            other => format!("{other:?}"),
        });
        tokio::time::sleep(work).await;
        assert!(seen.len() < 2000, "the snapshot does not end");
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_callers_work_does_not_count_against_the_servers_time() {
    let unpaged = watcher::Config { page_size: None, ..Default::default() };
    for (config, work) in [(watcher::Config::default(), 0.2), (watcher::Config::default(), 50.0), (unpaged, 0.2)] {
        let client = Link::default().before(filled(700, 500).client());
        let seen = first_snapshot(client, config, Duration::from_secs_f64(work)).await;
        assert_eq!(seen[1..], (0..700).map(|number| format!("n{number:05}")).collect::<Vec<_>>());
    }
}

#[tokio::test(start_paused = true)]
async fn a_caller_is_not_given_again_what_a_cut_page_had_brought() {
    let server = filled(30, 10);
    server.inject(Fault::after_bytes(900, BodyEnd::Cut).on(ContinuedList).times(3));
    let mut seen = first_snapshot(server.client(), watcher::Config::default().page_size(10), Duration::ZERO).await;
    seen.retain(|item| !item.starts_with("Err"));
    assert_eq!(seen[1..], (0..30).map(|number| format!("n{number:05}")).collect::<Vec<_>>());
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_is_too_slow_for_a_streaming_list_gets_pages() {
    let (server, config) = (filled(600, 10), watcher::Config::default().streaming_lists());
    let seen = first_snapshot(Link::default().before(server.client()), config, Duration::from_secs(1)).await;
    assert_eq!(seen.iter().filter(|item| item.starts_with("Ok(Init")).count(), 2);
}

#[tokio::test(start_paused = true)]
async fn on_a_slow_metered_link_pages_stay_large_enough_to_be_compressed() {
    let (server, mut rng) = (crate::seeded::server(), fastrand::Rng::with_seed(1));
    for number in 0..100 {
        let noise: String = (0..1500).map(|_| rng.alphanumeric()).collect();
        put(&server, &format!("n{number}"), &(noise + &"x".repeat(8500)));
    }
    // Twenty seconds of this link are too few for a page that is compressed, and sixty are enough.
    let client = Link::slow(600.0).before(server.client());
    let mirror = Mirror::informer_with(client, kube_informer::WatchOptions::new().metered(true));
    let informer = mirror.informer().unwrap();
    informer.wait_for_sync().await.unwrap();
    assert!(informer.stats().received_bytes < 300_000, "{:?}", informer.stats());
}

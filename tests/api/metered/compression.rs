//! Gzipped pages.

use super::*;
use crate::recorder::Recorder;
use flate2::{Compression, write::GzEncoder};
use kube_informer::{ErrorKind, testing::Framing};
use std::io::Write;

fn gzip(text: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text).unwrap();
    encoder.finish().unwrap()
}

fn page_with(value: &str) -> String {
    let item =
        format!(r#"{{"metadata":{{"name":"scripted","uid":"u","resourceVersion":"2"}},"data":{{"v":"{value}"}}}}"#);
    format!(r#"{{"kind":"ConfigMapList","apiVersion":"v1","metadata":{{"resourceVersion":"101"}},"items":[{item}]}}"#)
}

fn gzipped(body: Vec<u8>) -> Fault {
    Fault::raw(200, [body]).header("content-encoding", "gzip")
}

#[tokio::test(start_paused = true)]
async fn lists_are_paged_and_gzipped_in_any_framing_and_watches_are_not() {
    for framing in [Framing::Natural, Framing::Fixed(1), Framing::Random { seed: 1, max: 50 }] {
        let site = Site::new();
        site.server.set_framing(framing);
        let informer = site.start(site.builder().watch(|watch| watch.page_size(50))).await;
        site.assert_mirrored_by(&informer);
        let requests = site.server.requests();
        let encodings: Vec<_> = requests.iter().map(|request| request.header("accept-encoding").unwrap()).collect();
        assert_eq!((encodings, site.requests()), (vec!["gzip", "gzip", "identity"], "list*2 watch".into()));
        let stats = informer.stats();
        assert!((1000..stats.json_bytes as u64 / 20).contains(&stats.received_bytes), "{stats:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn without_the_setting_nothing_is_compressed_and_the_bytes_are_counted_too() {
    let site = Site::new();
    let informer = site.start(site.builder().watch(|watch| watch.metered(false))).await;
    assert!(site.server.requests().iter().all(|request| request.header("accept-encoding") != Some("gzip")));
    assert!(informer.stats().received_bytes > informer.stats().json_bytes as u64);
    site.outage(|_| ()).await;
    assert_eq!(snapshots(&informer), [2, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_damaged_body_fails_its_page_and_shows_nothing_of_it() {
    let good = gzip(page_with("a").as_bytes());
    let flipped = |at: usize| good.iter().enumerate().map(|(i, byte)| byte ^ u8::from(i == at)).collect();
    let cases: [(Vec<u8>, &str); 6] = [
        (flipped(0), "is corrupt"),
        (flipped(good.len() - 5), "is corrupt"),
        (good[..good.len() - 1].to_vec(), "ends before its checksum"),
        (good[..30].to_vec(), "ends before its checksum"),
        (gzip((page_with("a") + &" ".repeat(100_000)).as_bytes()), "goes on after the end"),
        (gzip(&page_with("a").as_bytes()[..100]), "ended the response early"),
    ];
    for (body, cause) in cases {
        let site = Site::new();
        site.server.inject(gzipped(body));
        let informer = site.builder().spawn();
        let mut listener = informer.subscribe();
        sleep(MINUTE).await;
        site.assert_mirrored_by(&informer);
        let errors = site.take_errors();
        assert!(errors.len() == 1 && errors[0].contains(cause), "{errors:?} do not say {cause:?}");
        assert!(changes(&mut listener).is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn a_body_of_several_members_is_read_whole() {
    let (site, page) = (Site::new(), page_with("a"));
    let (start, end) = page.as_bytes().split_at(100);
    site.server.inject(gzipped([gzip(start), gzip(b""), gzip(end)].concat()));
    let informer = site.start(site.builder()).await;
    assert!(informer.store().get("scripted").is_some() && site.take_errors().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_cut_costs_one_page() {
    let site = Site::new();
    site.server.inject(Fault::after_bytes(900, BodyEnd::Cut).on(RequestKind::ContinuedList));
    let informer = site.start(site.builder().watch(|watch| watch.page_size(50))).await;
    site.assert_mirrored_by(&informer);
    assert_eq!(site.requests(), "list*3 check watch*2");
}

#[tokio::test(start_paused = true)]
async fn the_size_limit_counts_inflated_bytes() {
    let (site, body) = (Site::new(), gzip(page_with(&"x".repeat(2 << 20)).as_bytes()));
    assert!(body.len() < 100_000);
    site.server.inject(gzipped(body));
    let informer = site.start(site.builder().watch(|watch| watch.max_object_bytes(1 << 20))).await;
    assert_eq!(informer.health().stale["scripted"].kind(), ErrorKind::LimitExceeded);
}

#[tokio::test(start_paused = true)]
async fn the_metrics_show_the_bytes_and_the_snapshots() {
    let (site, recorder) = (Site::new(), Recorder::default());
    let informer = metrics::with_local_recorder(&recorder, || site.builder().name("app").spawn());
    sleep(MINUTE).await;
    site.outage(|_| ()).await;
    let labels = [("name", "app"), ("group", ""), ("version", "v1"), ("resource", "configmaps")];
    let counts = ["received_bytes", "whole_snapshots", "difference_snapshots"]
        .map(|name| recorder.counter(&format!("informer_{name}_total"), &labels));
    assert_eq!(counts, [informer.stats().received_bytes, 1, 1]);
}

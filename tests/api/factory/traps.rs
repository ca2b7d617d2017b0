//! Requests that do not get what they asked for: a plain factory says so, and a strict one does not let it happen.

use super::*;
use kube_informer::{ALL_NAMESPACES, CacheFile};
use tracing::subscriber::DefaultGuard;

impl std::io::Write for Log {
    fn write(&mut self, line: &[u8]) -> std::io::Result<usize> {
        self.push(String::from_utf8_lossy(line));
        Ok(line.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

struct Warnings(Log, #[expect(dead_code, reason = "they act by being there")] (tracing::Dispatch, DefaultGuard));

impl Warnings {
    fn new() -> Self {
        let log = Log::default();
        let writer = log.clone();
        let subscriber =
            tracing_subscriber::fmt().with_max_level(tracing::Level::WARN).with_writer(move || writer.clone());
        // Beside a subscriber that is the only one, other threads would decide for it which log lines are enabled.
        let second = tracing::Dispatch::new(tracing_subscriber::registry());
        Self(log, (second, tracing::subscriber::set_default(subscriber.finish())))
    }

    #[track_caller]
    fn expect(&self, texts: &[&str]) {
        let lines = self.0.take();
        let all_match = lines.iter().zip(texts).all(|(line, text)| line.contains(text));
        assert!(lines.len() == texts.len() && all_match, "{lines:#?}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_informer_that_missed_the_start_is_in_the_health_with_the_reason() {
    let (server, warnings) = (crate::seeded::server(), Warnings::new());
    let factory = InformerFactory::new(server.client());
    start(&factory).await;
    let late = factory.informer::<Pod>().unwrap();
    let (name, health) = factory.health().remove(0);
    assert!(name == "/api/v1/pods" && !health.is_current());
    warnings.expect(&[]);
    factory.wait_for_sync().await.unwrap();
    warnings.expect(&["must be called again"]);
    let timed_out = late.wait_for_sync_within(SECOND).await.unwrap_err();
    warnings.expect(&["must be called again"]);
    for error in [health.last_error.unwrap(), timed_out, late.get_checked("a/b").unwrap_err()] {
        assert!(error.to_string().contains("after `InformerFactory::start`"), "{error}");
    }
    start(&factory).await;
    assert!(late.health().is_current() && late.health().last_error.is_none());
    warnings.expect(&[]);
}

#[tokio::test(start_paused = true)]
async fn a_strict_factory_starts_late_requests_but_not_early_ones() {
    let server = crate::seeded::server();
    let factory = InformerFactory::builder(server.client()).strict().build();
    let early = factory.informer::<Node>().unwrap();
    assert!(early.wait_for_sync_within(SECOND).await.is_err());
    factory.start();
    let late = factory.informer::<Pod>().unwrap();
    factory.wait_for_sync().await.unwrap();
    assert!(early.has_synced() && late.has_synced());
}

#[tokio::test(start_paused = true)]
async fn a_setting_that_would_be_dropped_is_warned_of_once_or_refused() {
    let indexed = |label| Collection::<Pod>::new().configure(move |pods| pods.index("by", Index::label(label)));
    let saved = Collection::<Pod>::new().configure(|pods| pods.cache_file(CacheFile::new("never-written", "test")));
    let (server, warnings) = (crate::seeded::server(), Warnings::new());
    let plain = InformerFactory::new(server.client());
    let strict = InformerFactory::builder(server.client()).strict().build();
    for harmless in [indexed("tier"), indexed("tier"), Collection::new()] {
        assert!(plain.informer_for(&harmless).is_ok() && strict.informer_for(&harmless).is_ok());
    }
    warnings.expect(&[]);
    for (request, cause) in [(indexed("zone"), "with another index named \"by\""), (saved, "with no cache file")] {
        assert!(plain.informer_for(&request).is_ok() && plain.informer_for(&request).is_ok());
        warnings.expect(&[cause]);
        let error = strict.informer_for(&request).unwrap_err();
        assert!(error.kind() == ErrorKind::InvalidInput && error.to_string().ends_with(cause), "{error:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_empty_list_of_namespaces_is_warned_of_or_refused() {
    let (server, warnings) = (crate::seeded::server(), Warnings::new());
    let builder = || InformerFactory::builder(server.client()).namespaces([""; 0]);
    let (plain, strict) = (builder().build(), builder().strict().build());
    assert!(plain.informer::<Pod>().is_ok() && plain.informer::<Pod>().is_ok());
    warnings.expect(&["mirroring the whole cluster"]);
    assert!(strict.informer::<Pod>().unwrap_err().to_string().contains("namespaces for /api/v1/pods is empty"));
    for factory in [plain, strict] {
        assert!(factory.informer_for(&Collection::<ConfigMap>::new().namespaces([ALL_NAMESPACES])).is_ok());
        assert!(factory.informer::<Node>().is_ok());
    }
    warnings.expect(&[]);
}

#[tokio::test(start_paused = true)]
async fn a_removal_that_leaves_other_handles_behind_is_warned_of_and_in_their_health() {
    let (server, warnings) = (crate::seeded::server(), Warnings::new());
    let factory = InformerFactory::new(server.client());
    let (nodes, other) = (factory.informer::<Node>().unwrap(), factory.informer::<Pod>().unwrap());
    start(&factory).await;
    factory.remove(&nodes);
    warnings.expect(&[]);
    factory.remove(&factory.informer::<Pod>().unwrap());
    warnings.expect(&["/api/v1/pods has been removed from its factory"]);
    sleep(SECOND).await;
    let health = other.health();
    assert!(health.state == State::Stopped && health.last_error.unwrap().to_string().contains("removed"));
}

//! Makes the jitter of backoffs and watch timeouts, ours and kube's, the same in every run.

use kube_informer::testing::ApiServer;

/// A new server. It seeds this thread's generator with `TEST_SEED`, or else 1: a test must pass with any seed.
pub fn server() -> ApiServer {
    fastrand::seed(std::env::var("TEST_SEED").map_or(1, |seed| seed.parse().expect("TEST_SEED is a number")));
    ApiServer::new()
}

/// A folder whose name is this test's alone. The random part of a name repeats, since it comes from the seeded generator.
#[allow(dead_code, reason = "not every test program has files")]
pub fn folder() -> tempfile::TempDir {
    static COUNT: std::sync::atomic::AtomicU64 = std::sync::atomic::AtomicU64::new(0);
    let number = COUNT.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
    tempfile::TempDir::with_prefix(format!("kube-informer-{}-{number}-", std::process::id())).unwrap()
}

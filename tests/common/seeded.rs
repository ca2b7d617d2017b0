//! Makes the jitter of backoffs and watch timeouts, ours and kube's, the same in every run.

use kube_informer::testing::ApiServer;

/// A new server. It seeds this thread's generator with `TEST_SEED`, or else 1: a test must pass with any seed.
pub fn server() -> ApiServer {
    fastrand::seed(std::env::var("TEST_SEED").map_or(1, |seed| seed.parse().expect("TEST_SEED is a number")));
    ApiServer::new()
}

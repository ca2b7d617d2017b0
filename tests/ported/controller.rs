//! The controller's tests, for `run` in this folder to build with the features of a ported program.

#[path = "../api/runtime/controller.rs"]
mod controller;
#[path = "../api/runtime/operator.rs"]
mod operator;
#[path = "../common/seeded.rs"]
mod seeded;
#[allow(dead_code, reason = "the other tests use the rest")]
#[path = "../api/runtime/support.rs"]
mod support;
#[allow(dead_code, reason = "the other tests use the rest")]
#[path = "../api/warnings.rs"]
mod warnings;

use kube_informer::runtime;
use support::*;

#[test]
fn kube_runtime_has_no_unstable_feature() {
    // With them, it has a further field.
    assert_eq!(size_of::<runtime::reflector::ObjectRefExtra>(), size_of::<[Option<String>; 2]>());
}

#[tokio::test(start_paused = true)]
async fn an_operator_runs() {
    assert_eq!(operator::run(seeded::server().client()).await, operator::EXPECTED);
}

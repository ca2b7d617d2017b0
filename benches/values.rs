//! What the default store's check of values costs: one update, decoded and written, as a built-in and as a derived type.
//!
//! ```sh
//! cargo bench --bench values
//! ```

use criterion::Criterion;
use k8s_openapi::api::core::v1::{Pod, PodSpec, PodStatus};
use kube::{Resource, core::ObjectMeta, runtime::watcher::Event};
use kube_informer::testing::{ApiServer, Workload};
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// The same contents as a `Pod`, which is not checked.
#[derive(Clone, Resource, Serialize, Deserialize)]
#[resource(inherit = Pod)]
struct Derived {
    metadata: ObjectMeta,
    spec: PodSpec,
    status: PodStatus,
}

/// Two versions of each of some Pods, so that every write of a cycle is a change.
fn versions() -> Vec<String> {
    let server = ApiServer::new();
    Workload::pods(1, 100).load(&server);
    let pods = server.list::<Pod>().expect("the Pods decode");
    let at_version = |version: &str, mut pod: Pod| {
        pod.metadata.resource_version = Some(version.into());
        serde_json::to_string(&pod).expect("a Pod serializes")
    };
    ["1", "2"].iter().flat_map(|version| pods.iter().map(|pod| at_version(version, pod.clone()))).collect()
}

fn main() {
    // Only `cargo bench` passes this flag; `cargo test --all-targets` does not.
    if !std::env::args().any(|argument| argument == "--bench") {
        return;
    }
    let second = Duration::from_secs(1);
    let mut criterion =
        Criterion::default().warm_up_time(second).measurement_time(3 * second).nresamples(10_000).configure_from_args();
    let versions = versions();
    macro_rules! update {
        ($name:literal, $library:ident, $type:ty) => {
            let ((_, mut writer), mut next) = ($library::runtime::reflector::store::<$type>(), versions.iter().cycle());
            criterion.bench_function($name, |bencher| {
                bencher.iter(|| {
                    let object = serde_json::from_str(next.next().expect("a cycle")).expect("it decodes");
                    writer.apply_watcher_event(&Event::Apply(object));
                });
            });
        };
    }
    update!("built-in/kube-runtime", kube, Pod);
    update!("built-in/runtime", kube_informer, Pod);
    update!("derived/kube-runtime", kube, Derived);
    update!("derived/runtime", kube_informer, Derived);
    criterion.final_summary();
}

//! What a port from kube-runtime costs, by the shape of the program. It runs on a paused clock, against the in-process
//! server, whose writes and objects are not counted.
//!
//! ```sh
//! cargo bench --bench port
//! ```

#[path = "../examples/common/heap.rs"]
mod heap;
#[expect(dead_code, reason = "only the CPU time is read here")]
#[path = "../examples/common/process.rs"]
mod process;

use futures::StreamExt;
use k8s_openapi::api::core::v1::{ConfigMap, Pod, PodSpec, PodStatus};
use kube::{Api, Client, Resource, ResourceExt, core::ObjectMeta};
use kube_informer::testing::{ApiServer, Workload};
use serde::{Deserialize, Serialize};
use std::{convert::Infallible, sync::Arc, time::Duration};
use tokio::time::sleep;

const PODS: usize = 1000;
/// A Pod changes each second, and a ConfigMap each minute. The first seconds are not counted.
const WARM_UP: usize = 200;
const SECONDS: usize = 1800;
/// Programs take turns, and the quickest run of each counts.
const ROUNDS: usize = 5;

/// Starts a program. What it returns is held while it runs.
type Program = fn(Client) -> Box<dyn std::any::Any>;

/// A custom resource with the contents of a `Pod`.
#[derive(Clone, Debug, Resource, Serialize, Deserialize)]
#[resource(inherit = Pod)]
struct Derived {
    metadata: ObjectMeta,
    spec: PodSpec,
    status: PodStatus,
}

fn mounted_maps(pod: &Pod) -> Vec<String> {
    let volumes = pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten());
    let names = volumes.filter_map(|volume| Some(&volume.config_map.as_ref()?.name));
    names.map(|name| format!("{}/{name}", pod.namespace().unwrap_or_default())).collect()
}

fn key(map: &ConfigMap) -> String {
    format!("{}/{}", map.namespace().unwrap_or_default(), map.name_any())
}

/// A controller of Pods, which reconciles those that mount a ConfigMap when that changes.
macro_rules! controller {
    ($library:ident, |$store:ident| $mapper:expr) => {
        |client| {
            use $library::runtime::{Config, Controller, controller::Action};
            let controller = Controller::new(Api::<Pod>::all(client.clone()), Default::default());
            let ($store, maps) = (controller.store(), Api::<ConfigMap>::all(client));
            let mapper = $mapper;
            let checked =
                move |map| Some(mapper(map)).filter(|pods: &Vec<_>| !pods.is_empty()).expect("a Pod mounts it");
            let controller = controller.watches(maps, Default::default(), checked);
            let reconcile = async |_, _| Ok::<_, Infallible>(Action::await_change());
            let controller = controller.with_config(Config::default().concurrency(8));
            Box::new(tokio::spawn(controller.run(reconcile, |_, _, _| Action::await_change(), Arc::new(())).count()))
        }
    };
}

macro_rules! scanner {
    ($library:ident) => {
        controller!($library, |pods| move |map: ConfigMap| {
            let (key, reference) = (key(&map), $library::runtime::reflector::ObjectRef::from_obj);
            pods.state().iter().filter(|pod| mounted_maps(pod).contains(&key)).map(|pod| reference(&**pod)).collect()
        })
    };
}

macro_rules! reflector {
    ($library:ident, $kind:ty, |$events:ident, $writer:ident| $stream:expr) => {
        |client| {
            use $library::runtime::{WatchStreamExt, reflector, watcher};
            let (store, $writer) = reflector::store::<$kind>();
            let $events = watcher(Api::<$kind>::all(client), Default::default()).default_backoff();
            tokio::spawn($stream.count());
            Box::new(store)
        }
    };
}

fn annotate(object: &mut impl Resource) {
    object.annotations_mut().insert("seen".into(), "true".into());
}

/// The peak heap in bytes, and the CPU time for each change of a Pod in seconds.
async fn measure(program: Program) -> (f64, f64) {
    let (server, mut workload) = (ApiServer::new(), Workload::pods(1, PODS));
    server.set_history(16).set_request_log(1);
    workload.load(&server);
    let pod = server.list::<Pod>().expect("the Pods decode").swap_remove(0);
    let mut map = ConfigMap::default();
    (map.metadata.name, map.metadata.namespace) =
        (mounted_maps(&pod)[0].split('/').nth(1).map(String::from), pod.namespace());
    let (idle, mut cpu) = (heap::live(), 0.0);
    let _running = program(server.client());
    for second in 0..WARM_UP + SECONDS {
        if second == WARM_UP {
            (cpu, _) = (0.0, heap::take_peak());
        }
        workload.apply_next(&server);
        if second % 60 == 59 {
            map.data = Some([("second".into(), second.to_string())].into());
            server.apply(&map).expect("the ConfigMap is valid");
        }
        let start = process::cpu_seconds();
        sleep(Duration::from_secs(1)).await;
        cpu += process::cpu_seconds() - start;
    }
    ((heap::take_peak() - idle) as f64, cpu / SECONDS as f64)
}

fn compare(title: &str, programs: &[(&str, Program)]) {
    let mut best = vec![(0.0, f64::MAX); programs.len()];
    for _ in 0..ROUNDS {
        for (best, &(_, program)) in best.iter_mut().zip(programs) {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
            let (heap, cpu) = runtime.expect("a runtime").block_on(measure(program));
            *best = (heap, cpu.min(best.1));
        }
    }
    println!("| {title} | Peak heap | CPU per change |\n|---|---:|---:|");
    for ((name, _), (heap, cpu)) in programs.iter().zip(best) {
        println!("| {name} | {:.1} MB | {:.0} µs |", heap / 1e6, cpu * 1e6);
    }
    println!();
}

fn main() {
    // Only `cargo bench` passes this flag; `cargo test --all-targets` does not.
    if !std::env::args().any(|argument| argument == "--bench") {
        return;
    }
    let indexed: Program = controller!(kube_informer, |pods| {
        let by_map = pods.index(mounted_maps);
        move |map: ConfigMap| by_map.refs(&key(&map))
    });
    compare(
        "A controller with a mapper",
        &[
            ("kube-runtime", scanner!(kube)),
            ("Ported by its imports", scanner!(kube_informer)),
            ("With the index", indexed),
        ],
    );
    compare(
        "A reflector of `Pod`",
        &[
            ("kube-runtime", reflector!(kube, Pod, |events, writer| events.reflect(writer))),
            ("Ported", reflector!(kube_informer, Pod, |events, writer| events.reflect(writer))),
            (
                "Ported, with `modify`",
                reflector!(kube_informer, Pod, |events, writer| events.modify(annotate).reflect(writer)),
            ),
        ],
    );
    compare(
        "A reflector of a derived type",
        &[
            ("kube-runtime", reflector!(kube, Derived, |events, writer| events.reflect(writer))),
            ("Ported", reflector!(kube_informer, Derived, |events, writer| events.reflect(writer))),
            (
                "Ported, with `modify`",
                reflector!(kube_informer, Derived, |events, writer| events.modify(annotate).reflect(writer)),
            ),
            (
                "Ported, with `modify` and `with_serde`",
                reflector!(kube_informer, Derived, |events, writer| events
                    .modify(annotate)
                    .reflect(writer.with_serde())),
            ),
        ],
    );
}

//! A view of a dozen fields of each Node: its scan and its heap beside kube-runtime's store, and its cost to a heartbeat.

use crate::{SEED, caught_up, mirror, process::live_heap, runtime};
use criterion::{Criterion, SamplingMode, Throughput};
use k8s_openapi::api::core::v1::Node;
use kube::runtime::{reflector, watcher::Event};
use kube_informer::{
    Informer, Object, Paths, Pointer, View,
    testing::{ApiServer, Workload},
};
use serde::Deserialize;
use std::{
    cell::{LazyCell, RefCell},
    hint::black_box,
    time::{Duration, Instant},
};
use tokio::runtime::Runtime;

const NODES: usize = 5_600;
/// How many heartbeats are timed together.
const ROUND: usize = 200;

/// What an exporter reads of a Node.
#[derive(Deserialize)]
struct Summary {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Deserialize)]
struct Metadata {
    name: String,
}

#[derive(Deserialize)]
struct Spec {
    unschedulable: Option<bool>,
}

#[derive(Deserialize)]
struct Status {
    phase: Option<String>,
    conditions: Vec<Condition>,
    allocatable: Allocatable,
}

/// Not a map, whose one tree node would take more room than all the rest.
#[derive(Deserialize)]
struct Allocatable {
    cpu: String,
    memory: String,
    pods: String,
}

#[derive(Deserialize)]
struct Condition {
    r#type: String,
    status: String,
}

const SUMMARY_PATHS: [&str; 5] = [
    "/spec/unschedulable",
    "/status/phase",
    "/status/conditions/*/type",
    "/status/conditions/*/status",
    "/status/allocatable",
];

fn read_summary(Summary { metadata, spec, status }: &Summary) -> usize {
    metadata.name.len()
        + usize::from(spec.unschedulable == Some(true))
        + status.phase.as_ref().map_or(0, String::len)
        + status.conditions.iter().map(|condition| condition.r#type.len() + condition.status.len()).sum::<usize>()
        + [&status.allocatable.cpu, &status.allocatable.memory, &status.allocatable.pods]
            .map(String::len)
            .iter()
            .sum::<usize>()
}

fn read_node(node: &Node) -> Option<usize> {
    let (spec, status) = (node.spec.as_ref()?, node.status.as_ref()?);
    let amount_len = |name| Some(status.allocatable.as_ref()?.get(name)?.0.len());
    let conditions = status.conditions.iter().flatten();
    Some(
        node.metadata.name.as_ref()?.len()
            + usize::from(spec.unschedulable == Some(true))
            + status.phase.as_ref().map_or(0, String::len)
            + conditions.map(|condition| condition.type_.len() + condition.status.len()).sum::<usize>()
            + ["cpu", "memory", "pods"].into_iter().map(amount_len).sum::<Option<usize>>()?,
    )
}

/// An informer with a runtime of its own, so that it works only while it is timed.
struct Mirror {
    view: Option<View<Node, Summary>>,
    informer: Informer<Node>,
    runtime: Runtime,
}

impl Mirror {
    fn new(server: &ApiServer, has_view: bool) -> Self {
        let runtime = runtime();
        let informer = runtime.block_on(mirror::<Node>(server));
        let (store, paths) = (informer.store(), Paths::new(SUMMARY_PATHS).expect("valid paths"));
        let view = store.view_of(paths, |node| node.decode_as().expect("a Node has these fields"));
        Self { view: has_view.then(|| runtime.block_on(view)), informer, runtime }
    }

    fn catch_up(&self, server: &ApiServer) -> Duration {
        let start = Instant::now();
        self.runtime.block_on(caught_up(&self.informer, server));
        start.elapsed()
    }
}

pub fn all(criterion: &mut Criterion) {
    scans(criterion);
    heartbeats(criterion);
}

/// What `build` makes, and the megabytes of heap that it takes.
fn weighed<T>(build: impl FnOnce() -> T) -> (T, f64) {
    let before = live_heap();
    (build(), live_heap().saturating_sub(before) as f64 / 1e6)
}

fn scans(criterion: &mut Criterion) {
    let stores = LazyCell::new(|| {
        let (server, workload) = (ApiServer::new(), Workload::nodes(SEED, NODES));
        workload.load(&server);
        let (mirror, ours) = weighed(|| Mirror::new(&server, true));
        let (decoded, theirs) = weighed(|| {
            let (store, mut writer) = reflector::store::<Node>();
            let nodes = workload.objects().map(|json| serde_json::from_slice(json).expect("a Node decodes"));
            nodes.for_each(|node| writer.apply_watcher_event(&Event::Apply(node)));
            store
        });
        println!("\nHeap: {ours:.1} MB for the informer with its view, {theirs:.1} MB for kube-runtime's store");
        (mirror, decoded)
    });
    let scan_view = || {
        let view = stores.0.view.as_ref().expect("it has one");
        view.snapshot().iter().map(|(_, summary)| read_summary(summary)).sum::<usize>()
    };
    let scan_decoded = || stores.1.state().iter().filter_map(|node| read_node(node)).sum::<usize>();

    let mut group = criterion.benchmark_group("view");
    group.throughput(Throughput::Elements(NODES as u64)).sampling_mode(SamplingMode::Flat);
    for (name, scan) in [("View", &scan_view as &dyn Fn() -> usize), ("kube-runtime", &scan_decoded)] {
        group.bench_function(format!("scan/{name}"), |bencher| {
            assert_eq!(scan_view(), scan_decoded());
            bencher.iter(|| black_box(scan()));
        });
    }
    let version = Pointer::new("/status/nodeInfo/kubeletVersion").expect("a valid pointer");
    type Read<'a> = &'a dyn Fn(&Object<Node>) -> usize;
    let reads: [(_, Read<'_>); 3] = [
        ("one field", &|node| node.at(&version).and_then(|field| field.as_str()).expect("it has one").len()),
        ("decode_as", &|node| read_summary(&node.decode_as().expect("a Node has these fields"))),
        ("decode", &|node| read_node(&node.decode().expect("a Node decodes")).unwrap_or_default()),
    ];
    for (name, read) in reads {
        group.bench_function(format!("scan/{name}"), |bencher| {
            let store = stores.0.informer.store();
            bencher.iter(|| black_box(store.snapshot().iter().map(read).sum::<usize>()));
        });
    }
    group.finish();
}

/// The time runs from the in-process server's sending to the cache's write. The difference is smaller than the drift
/// of a machine, so both informers take every round, and their totals are compared too.
fn heartbeats(criterion: &mut Criterion) {
    let fixture = LazyCell::new(|| {
        let (server, workload) = (ApiServer::new(), Workload::nodes(SEED, NODES).heartbeats_only());
        workload.load(&server);
        ([false, true].map(|has_view| Mirror::new(&server, has_view)), server, RefCell::new(workload))
    });
    let (mut totals, mut rounds) = ([Duration::ZERO; 2], 0);
    let mut round = || {
        let (mirrors, server, workload) = &*fixture;
        (0..ROUND).for_each(|_| _ = workload.borrow_mut().apply_next(server));
        rounds += 1;
        // The second finds the events in the processor's cache, so they take turns at being first.
        let mut times = [Duration::ZERO; 2];
        for which in [rounds % 2, 1 - rounds % 2] {
            times[which] = mirrors[which].catch_up(server);
            totals[which] += times[which];
        }
        times
    };
    let mut group = criterion.benchmark_group("view");
    group.throughput(Throughput::Elements(ROUND as u64)).sampling_mode(SamplingMode::Flat);
    for (which, name) in ["heartbeat/without", "heartbeat/with"].into_iter().enumerate() {
        group.bench_function(name, |bencher| bencher.iter_custom(|rounds| (0..rounds).map(|_| round()[which]).sum()));
    }
    group.finish();
    if rounds > 0 {
        let [without, with] = totals.map(|total| total.as_secs_f64() * 1e6 / (rounds * ROUND) as f64);
        println!("A heartbeat, over the same rounds: {without:.2} µs without the view, {with:.2} µs with it\n");
    }
}

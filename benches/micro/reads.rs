//! Reading a store. A cold read decodes the object; a hot one finds it decoded.

use crate::{SEED, mirror, runtime};
use criterion::{Bencher, Criterion, SamplingMode};
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{
    ResourceExt,
    runtime::{reflector::ObjectRef, watcher::Event},
};
use kube_informer::{
    Index, Object, Selector, Store,
    testing::{ApiServer, Workload},
};
use std::{
    cell::LazyCell,
    future::ready,
    hint::black_box,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};
use tokio::runtime::Runtime;

const NODES: usize = 1_000;

pub fn all(criterion: &mut Criterion) {
    let runtime = runtime();
    let _entered = runtime.enter();
    nodes(criterion, &runtime);
    indexes(criterion, &runtime);
}

fn load<K: kube::Resource<DynamicType = ()>>(runtime: &Runtime, workload: Workload) -> Store<K> {
    let server = ApiServer::new();
    workload.load(&server);
    runtime.block_on(mirror::<K>(&server)).store()
}

/// Reads each key in turn, after two rounds that warm what can be warmed.
fn get_each<T>(bencher: &mut Bencher<'_>, keys: &[T], is_found: impl Fn(&T) -> bool) {
    assert!(keys.iter().chain(keys).all(&is_found));
    let mut keys = keys.iter().cycle();
    bencher.iter(|| assert!(keys.next().is_some_and(&is_found)));
}

fn scan<T>(bencher: &mut Bencher<'_>, expected: usize, read: impl Fn() -> Vec<T>) {
    let check = || assert_eq!(black_box(read()).len(), expected);
    (0..2).for_each(|_| check());
    bencher.iter(check);
}

fn nodes(criterion: &mut Criterion, runtime: &Runtime) {
    let store = load::<Node>(runtime, Workload::nodes(SEED, NODES));
    let nodes: Vec<Node> = store.list().iter().map(|node| node.decode().expect("a Node decodes")).collect();
    let (keys, references): (Vec<_>, Vec<_>) =
        nodes.iter().map(|node| (node.name_any(), ObjectRef::from_obj(node))).unzip();
    let (label, zone) = nodes[0].labels().get_key_value("topology.kubernetes.io/zone").expect("a Node has a zone");
    let in_zone = nodes.iter().filter(|node| node.labels().get(label) == Some(zone)).count();
    let selector: Selector = format!("{label}={zone}").parse().expect("a valid selector");
    let kube_selector = kube::core::Selector::from_iter([(label.clone(), zone.clone())]);
    let listed =
        || [Event::Init].into_iter().chain(nodes.iter().cloned().map(Event::InitApply)).chain([Event::InitDone]);

    let mut group = criterion.benchmark_group(format!("{NODES} nodes"));
    group.sampling_mode(SamplingMode::Flat);
    group.bench_function("get/Informer, not decoded", |bencher| {
        get_each(bencher, &keys, |key| store.get(key).is_some())
    });
    group.bench_function("get/Informer, hot", |bencher| {
        get_each(bencher, &keys, |key| store.get_decoded(key).is_ok_and(|node| node.is_some()));
    });
    group.bench_function("state/Informer, not decoded", |bencher| scan(bencher, NODES, || store.list()));
    group.bench_function("selector/Informer, not decoded", |bencher| {
        scan(bencher, in_zone, || store.list_matching(&selector))
    });

    macro_rules! reads {
        ($label:literal, $store:expr) => {
            group.bench_function(concat!("get/", $label), |bencher| {
                get_each(bencher, &references, |reference| $store.get(reference).is_some());
            });
            group.bench_function(concat!("state/", $label), |bencher| scan(bencher, NODES, || $store.state()));
            group.bench_function(concat!("selector/", $label), |bencher| {
                scan(bencher, in_zone, || $store.state_filter_selector(&kube_selector));
            });
        };
    }
    macro_rules! reflected {
        ($library:ident) => {{
            let (store, writer) = $library::runtime::reflector::store::<Node>();
            let events = stream::iter(listed().map(Ok).collect::<Vec<_>>()).chain(stream::pending());
            runtime.spawn($library::runtime::reflector(writer, events).for_each(|_| ready(())));
            runtime.block_on(store.wait_until_ready()).expect("the store fills");
            store
        }};
    }
    // Another thread rewrites 10 Nodes over and over, about 10,000 times a second, while all of them are read.
    macro_rules! during_writes {
        ($label:literal, $library:ident) => {{
            let (store, mut writer) = $library::runtime::reflector::store::<Node>();
            listed().for_each(|event| writer.apply_watcher_event(&event));
            group.bench_function(concat!("get/", $label, ", fed by hand"), |bencher| {
                get_each(bencher, &references, |reference| store.get(reference).is_some());
            });
            let version = |step: usize| {
                let mut node = nodes[step % 10].clone();
                node.metadata.resource_version = Some(step.to_string());
                Event::Apply(node)
            };
            let updates: Vec<_> = (0..20).map(version).collect();
            group.bench_function(concat!("get during writes/", $label), |bencher| {
                let is_over = AtomicBool::new(false);
                std::thread::scope(|scope| {
                    let _stop = Stop(&is_over);
                    scope.spawn(|| {
                        for update in updates.iter().cycle().take_while(|_| !is_over.load(Relaxed)) {
                            let start = std::time::Instant::now();
                            writer.apply_watcher_event(update);
                            while start.elapsed().as_micros() < 100 {}
                        }
                    });
                    get_each(bencher, &references, |reference| store.get(reference).is_some());
                });
            });
        }};
    }
    let (original, drop_in) = (reflected!(kube), reflected!(kube_informer));
    reads!("kube-runtime", original);
    reads!("drop-in, hot", drop_in);
    drop_in.set_decoded_limit(0);
    reads!("drop-in, cold", drop_in);
    during_writes!("kube-runtime", kube);
    during_writes!("drop-in", kube_informer);
    group.finish();
}

/// Stops the writing thread, after a failed check too.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

/// A lookup should cost in proportion to its result, whatever the size of the store.
fn indexes(criterion: &mut Criterion, runtime: &Runtime) {
    const RESULTS: [usize; 3] = [10, 100, 1_000];
    for pods in [5_000, 50_000] {
        // The workload numbers its objects' versions in a row, so the remainders make groups of one size.
        let group_of = move |pod: &Object<Pod>, size: usize| {
            let version: usize = pod.resource_version().and_then(|version| version.parse().ok()).expect("a number");
            version % (pods / size)
        };
        let store = LazyCell::new(|| {
            let store = load::<Pod>(runtime, Workload::pods(SEED, pods));
            for size in RESULTS {
                let index = Index::new(move |pod| [group_of(pod, size).to_string()]);
                store.add_index(size.to_string(), index).expect("a new name");
            }
            store
        });
        let mut group = criterion.benchmark_group(format!("{pods} pods"));
        for size in RESULTS {
            let (index, values) =
                (size.to_string(), (0..pods / size).map(|value| value.to_string()).collect::<Vec<_>>());
            group.bench_function(format!("index/{size} results"), |bencher| {
                get_each(bencher, &values, |value| {
                    store.by_index(&index, value).is_ok_and(|found| found.len() == size)
                });
            });
        }
        group.sampling_mode(SamplingMode::Flat).bench_function("scan without an index/10 results", |bencher| {
            scan(bencher, 10, || store.list().into_iter().filter(|pod| group_of(pod, 10) == 0).collect());
        });
        group.finish();
    }
}

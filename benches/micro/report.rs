//! What it costs to ask where the memory goes.

use crate::{SEED, mirror, runtime};
use criterion::Criterion;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube_informer::{
    Collection, EventHandler, InformerFactory,
    testing::{ApiServer, Workload},
};
use std::cell::LazyCell;

const INFORMERS: usize = 400;

/// Each informer mirrors the same 100 Pods, under a selector of its own, and has one handler.
async fn large_factory() -> (InformerFactory, impl Sized) {
    let server = ApiServer::new();
    Workload::pods(SEED, 100).load(&server);
    let factory = InformerFactory::new(server.client());
    let request = |number| {
        let informer = factory
            .informer_for(&Collection::<Pod>::new().configure(move |pods| pods.labels(format!("!absent-{number}"))));
        let informer = informer.expect("a valid request");
        (informer.add_event_handler(EventHandler::new()).expect("a running informer"), informer)
    };
    let informers: Vec<_> = (0..INFORMERS).map(request).collect();
    factory.start();
    factory.wait_for_sync().await.expect("the informers sync");
    (factory, informers)
}

pub fn all(criterion: &mut Criterion) {
    let runtime = runtime();
    let factory = LazyCell::new(|| runtime.block_on(large_factory()));
    let nodes = LazyCell::new(|| {
        let server = ApiServer::new();
        Workload::nodes(SEED, 5_600).load(&server);
        runtime.block_on(mirror::<Node>(&server))
    });
    let mut group = criterion.benchmark_group("report");
    group.bench_function(format!("{INFORMERS} informers"), |bencher| {
        let factory = &factory.0;
        bencher.iter(|| assert_eq!(factory.report().sections.len(), INFORMERS));
    });
    group.bench_function("5600 Nodes, with paths", |bencher| {
        let nodes = &*nodes;
        bencher.iter(|| runtime.block_on(nodes.report().with_paths()));
    });
    group.finish();
}

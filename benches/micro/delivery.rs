//! From the watch to listeners: fan-out, catching up, and skipping heartbeats.

use crate::{PATIENCE, SEED, caught_up, mirror, runtime};
use criterion::{Bencher, Criterion, SamplingMode, Throughput};
use futures::{Stream, StreamExt, task::ArcWake};
use k8s_openapi::api::core::v1::{ConfigMap, Node};
use kube::{Api, api::ApiResource};
use kube_informer::{
    Event, Informer, ListenerOptions, Object, Paths,
    testing::{ApiServer, Workload},
};
use std::{
    cell::LazyCell,
    future::ready,
    hint::black_box,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    task::Context,
    time::{Duration, Instant},
};
use tokio::{runtime::Runtime, sync::mpsc};

/// A round changes each of this many small objects once.
const ROUND: usize = 256;

pub fn all(criterion: &mut Criterion) {
    fan_out(criterion);
    catch_up(criterion);
    heartbeats(criterion);
}

fn write_round(server: &ApiServer, objects: usize) {
    let (resource, value) = (ApiResource::erase::<ConfigMap>(&()), server.resource_version());
    for index in 0..objects {
        let json = format!(
            r#"{{"kind":"ConfigMap","apiVersion":"v1","metadata":{{"name":"map-{index}","namespace":"default","uid":"{index}"}},"data":{{"value":"{value}"}}}}"#
        );
        server.put_raw(&resource, json).expect("a valid object");
    }
}

/// A watch with listeners, each a task that says when it has had a whole round.
struct Audience {
    server: ApiServer,
    listeners: usize,
    rounds: mpsc::UnboundedReceiver<()>,
    runtime: Runtime,
}

impl Audience {
    fn new<S: Stream + Send + 'static>(subscribe: impl FnOnce(Api<ConfigMap>) -> Vec<S>) -> Self {
        let (server, runtime, (sender, rounds)) = (ApiServer::new(), runtime(), mpsc::unbounded_channel());
        write_round(&server, ROUND);
        let streams = runtime.block_on(async { subscribe(Api::all(server.client())) });
        let listeners = streams.len();
        for (stream, sender) in streams.into_iter().zip(std::iter::repeat(sender)) {
            runtime.spawn(stream.enumerate().for_each(move |(count, _)| {
                if (count + 1) % ROUND == 0 {
                    _ = sender.send(());
                }
                ready(())
            }));
        }
        let mut audience = Self { server, listeners, rounds, runtime };
        audience.deliver();
        audience
    }

    fn deliver(&mut self) -> Duration {
        let (start, rounds) = (Instant::now(), &mut self.rounds);
        let all = async {
            for _ in 0..self.listeners {
                rounds.recv().await.expect("the listeners are running");
            }
        };
        self.runtime
            .block_on(async { tokio::time::timeout(PATIENCE, all).await })
            .expect("every listener gets every event");
        start.elapsed()
    }

    fn measure(&mut self, bencher: &mut Bencher<'_>) {
        let mut round = |_| {
            write_round(&self.server, ROUND);
            self.deliver()
        };
        bencher.iter_custom(|rounds| (0..rounds).map(&mut round).sum());
    }
}

/// The time includes the in-process server's sending, and the cache's write. Throughput is in changes.
fn fan_out(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("fan-out");
    group.throughput(Throughput::Elements(ROUND as u64)).sampling_mode(SamplingMode::Flat);
    for listeners in [1, 10, 1_000] {
        let mut audience = None;
        let subscribe = |api| {
            let informer = Informer::builder(api).spawn();
            let listen = |_| informer.subscribe().filter(|event| ready(event.object().is_some()));
            (0..listeners).map(listen).collect()
        };
        group.bench_function(format!("{listeners}/Informer"), |bencher| {
            audience.get_or_insert_with(|| Audience::new(subscribe)).measure(bencher);
        });

        macro_rules! shared {
            ($label:literal, $library:ident) => {{
                use $library::runtime::{WatchStreamExt, reflector, watcher};
                let mut audience = None;
                let subscribe = |api| {
                    let (_, writer) = reflector::store_shared::<ConfigMap>(1024);
                    let handles = (0..listeners).map(|_| writer.subscribe().expect("a shared store")).collect();
                    tokio::spawn(watcher(api, Default::default()).reflect_shared(writer).for_each(|_| ready(())));
                    handles
                };
                group.bench_function(format!("{listeners}/{}", $label), |bencher| {
                    audience.get_or_insert_with(|| Audience::new(subscribe)).measure(bencher);
                });
            }};
        }
        shared!("kube-runtime", kube);
        shared!("drop-in", kube_informer);
    }
    group.finish();
}

/// A listener whose queue overflowed catches up on some of 10,000 objects. Throughput is in changed objects.
fn catch_up(criterion: &mut Criterion) {
    let fixture = LazyCell::new(|| {
        let (server, runtime) = (ApiServer::new(), runtime());
        write_round(server.set_history(10_000), 10_000);
        (runtime.block_on(mirror::<ConfigMap>(&server)), server, runtime)
    });
    let mut group = criterion.benchmark_group("catch-up");
    for changed in [100, 10_000] {
        group.throughput(Throughput::Elements(changed as u64)).sampling_mode(SamplingMode::Flat);
        group.bench_function(format!("{changed} of 10000"), |bencher| {
            let (informer, server, runtime) = &*fixture;
            let mut listener = informer.subscribe_with(ListenerOptions::new().max_events(1));
            while listener.try_recv().is_some() {}
            let mut round = |_| {
                write_round(server, changed);
                runtime.block_on(caught_up(informer, server));
                let start = Instant::now();
                let events = std::iter::from_fn(|| listener.try_recv());
                assert_eq!(events.filter(|event| matches!(event, Event::Updated { .. })).count(), changed);
                start.elapsed()
            };
            bencher.iter_custom(|rounds| (0..rounds).map(&mut round).sum());
        });
    }
    group.finish();
}

struct Wakes(AtomicUsize);

impl ArcWake for Wakes {
    fn wake_by_ref(wakes: &Arc<Self>) {
        wakes.0.fetch_add(1, Relaxed);
    }
}

/// The old and new versions of 1,000 heartbeats, none of which woke a listener that ignores them.
async fn skipped_heartbeats() -> Vec<(Object<Node>, Object<Node>)> {
    let (server, mut workload) = (ApiServer::new(), Workload::nodes(SEED, 1_000).heartbeats_only());
    workload.load(&server);
    let informer = mirror::<Node>(&server).await;
    let (mut all, mut quiet) =
        (informer.subscribe(), informer.subscribe_with(ListenerOptions::new().ignore(Paths::heartbeats())));
    while all.try_recv().is_some() | quiet.try_recv().is_some() {}
    let wakes = Arc::new(Wakes(AtomicUsize::new(0)));
    assert!(quiet.poll_next_unpin(&mut Context::from_waker(&futures::task::waker(wakes.clone()))).is_pending());

    let mut pairs = Vec::new();
    for _ in 0..1_000 {
        workload.apply_next(&server);
        let Some(Event::Updated { old, new, .. }) = all.next().await else { panic!("a heartbeat is an update") };
        pairs.push((old, new));
    }
    assert_eq!((wakes.0.load(Relaxed), quiet.depth()), (0, 0), "a heartbeat woke the listener");
    server.delete::<Node>(None, pairs[0].0.name()).expect("the Node exists");
    caught_up(&informer, &server).await;
    assert_eq!(wakes.0.load(Relaxed), 1, "any other change should wake it");
    pairs
}

/// Deciding that an update is only a heartbeat, beside decoding the Node.
fn heartbeats(criterion: &mut Criterion) {
    let pairs = LazyCell::new(|| runtime().block_on(skipped_heartbeats()));
    let noise = Paths::heartbeats().union(&Paths::new(["/metadata/resourceVersion"]).expect("a valid path"));
    let mut group = criterion.benchmark_group("heartbeat");
    group.bench_function("decide to skip", |bencher| {
        let mut pairs = pairs.iter().cycle();
        bencher.iter(|| assert!(pairs.next().is_some_and(|(old, new)| !new.differs_outside(old, &noise))));
    });
    group.bench_function("decode the Node", |bencher| {
        let mut pairs = pairs.iter().cycle();
        bencher.iter(|| assert!(pairs.next().is_some_and(|(_, new)| black_box(new.decode()).is_ok())));
    });
    group.finish();
}

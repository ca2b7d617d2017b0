//! The programs that are compared. Each has its library's default settings, but for the scanner's expiry.

use crate::{
    child::Meter,
    protocol::{Contender, Job, Program, Source},
};
use futures::{AsyncBufReadExt, StreamExt};
use k8s_openapi::api::core::v1::{ConfigMap, Node, Pod};
use kube::{
    Api, Client, Resource,
    api::{DynamicObject, WatchParams},
    core::Request,
};
use kube_informer::{CacheFile, Event, Index, Informer, Listener, ListenerOptions, Paths};
use serde::{Serialize, de::DeserializeOwned};
use std::{
    convert::Infallible,
    fmt::Debug,
    hash::Hash,
    hint::black_box,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};
use tokio::sync::Notify;

/// How long the scanner's decoded copies may go unread. The default would make the benchmark wait for minutes.
pub const SCANNER_EXPIRY: Duration = Duration::from_secs(2);

/// The queue of each listener of the indexed informer.
pub const SHORT_QUEUE: usize = 16;
/// Its slow listener reads again after this many changes.
pub const SLOW_PERIOD: usize = 64;

trait Kind: Resource<DynamicType: Clone + Debug + Eq + Hash + Unpin + Send + Sync> + Data {}
impl<K: Resource<DynamicType: Clone + Debug + Eq + Hash + Unpin + Send + Sync> + Data> Kind for K {}

trait Data: Clone + Debug + Serialize + DeserializeOwned + Send + Sync + 'static {}
impl<K: Clone + Debug + Serialize + DeserializeOwned + Send + Sync + 'static> Data for K {}

pub fn start(job: &Job, source: &Source, client: Client, meter: Meter) {
    match source.resource.kind.as_str() {
        "Node" => start_as::<Node>(job, source, client, (), meter),
        "Pod" => start_as::<Pod>(job, source, client, (), meter),
        "ConfigMap" => start_as::<ConfigMap>(job, source, client, (), meter),
        _ => start_as::<DynamicObject>(job, source, client, source.resource.clone(), meter),
    }
}

fn start_as<K: Kind>(job: &Job, source: &Source, client: Client, kind: K::DynamicType, meter: Meter) {
    let (api, source, tasks) = (Api::<K>::all_with(client, &kind), source.clone(), meter.clone());
    match job.contender {
        Contender::Floor => tasks.spawn(floor(api, source.objects, meter)),
        Contender::DropIn(program) => tasks.spawn(drop_in::run(program, api, kind, source, meter)),
        Contender::Kube(program) => tasks.spawn(original::run(program, api, kind, source, meter)),
        Contender::IndexedInformer => start_indexed(api, meter),
        contender => {
            let mut builder = Informer::builder(api).labels(source.labels);
            if let Some(path) = &job.cache_file {
                builder = builder.cache_file(CacheFile::new(path, "benchmark"));
            }
            let (informer, run) = builder.build();
            tasks.spawn(run);
            tasks.spawn(listen(contender, informer, meter));
        }
    }
}

/// For ConfigMaps. The indexes have a few large sets, many small ones, and a value that every change replaces.
fn start_indexed<K: Kind>(api: Api<K>, meter: Meter) {
    let (informer, run) = Informer::builder(api)
        .index("namespace", Index::namespace())
        .index("tens", Index::new(|map| map.name().get(..map.name().len() - 1).map(String::from)))
        .index("value", Index::paths(Paths::new(["/data/value"]).expect("a valid path")))
        .build();
    let [mut prompt, slow] = [(); 2].map(|()| informer.subscribe_with(ListenerOptions::new().max_events(SHORT_QUEUE)));
    let (turn, tasks) = (Arc::new(Notify::new()), meter.clone());
    tasks.spawn(run);
    tasks.spawn(read_in_spells(slow, turn.clone()));
    tasks.spawn(async move {
        let mut changes = 0;
        while let Some(event) = prompt.next().await {
            match event {
                Event::Synced => {
                    let store = informer.store();
                    meter.synced(move || store.len());
                }
                Event::Added { initial: true, .. } => {}
                Event::Lagged { .. } => panic!("a listener that keeps up has lagged"),
                _ => {
                    meter.changed();
                    changes += 1;
                    if changes % SLOW_PERIOD == 0 {
                        turn.notify_one();
                    }
                }
            }
        }
    });
}

/// Reads all that there is, and then nothing until its next turn.
async fn read_in_spells<K>(mut listener: Listener<K>, turn: Arc<Notify>) {
    let (mut spells, mut lags) = (0, 0);
    while let Some(event) = listener.next().await {
        lags += usize::from(matches!(event, Event::Lagged { .. }));
        if listener.is_caught_up() {
            spells += 1;
            assert!(spells < 10 || lags >= spells / 2, "the slow listener should keep overflowing");
            turn.notified().await;
        }
    }
}

/// A streaming list is a line for each object and one for the end, and then a line for each change.
async fn floor<K: Kind>(api: Api<K>, objects: usize, meter: Meter) {
    let (path, client) = (api.resource_url().to_owned(), api.into_client());
    for attempt in 0.. {
        let request = Request::new(&path).watch(&WatchParams::streaming_lists(), "0").expect("a valid request");
        let (mut body, mut lines) = (Box::pin(client.request_stream(request).await.expect("a watch")), 0);
        while let bytes @ [_, ..] = body.fill_buf().await.expect("an unbroken body") {
            for _ in memchr::memchr_iter(b'\n', bytes) {
                lines += 1;
                match lines {
                    _ if lines <= objects => {}
                    _ if lines == objects + 1 && attempt == 0 => meter.synced(move || objects),
                    // The line that expires a watch is no change.
                    _ if bytes.starts_with(br#"{"type":"ERROR""#) => {}
                    _ => meter.changed(),
                }
            }
            let len = bytes.len();
            body.consume_unpin(len);
        }
        // As the others do, which lets the parent see when the relist begins.
        tokio::time::sleep(Duration::from_millis(800)).await;
    }
}

async fn listen<K: Kind>(contender: Contender, informer: Informer<K>, meter: Meter) {
    let mut events = informer.subscribe();
    let mut stalled = (contender == Contender::StalledInformer).then(|| informer.subscribe());
    while let Some(event) = events.next().await {
        if let Some(object) = event.object().filter(|_| contender == Contender::DecodingInformer) {
            black_box(object.decode().expect("every object decodes"));
        }
        match event {
            Event::Synced => {
                while stalled.as_mut().and_then(|stalled| stalled.try_recv()).is_some() {}
                if contender == Contender::SavingInformer {
                    informer.save().await.expect("the file is saved");
                }
                let store = informer.store();
                meter.synced(move || store.len());
            }
            Event::Added { initial: true, .. } => {}
            Event::Lagged { .. } => panic!("a listener that keeps up has lagged"),
            _ => meter.changed(),
        }
    }
}

macro_rules! programs {
    ($name:ident, $library:ident, $shorten_expiry:expr) => {
        mod $name {
            use super::*;
            use $library::runtime::{
                Controller, WatchStreamExt,
                controller::{Action, Config},
                reflector::{Store, store::Writer},
                watcher,
            };

            pub async fn run<K: Kind>(
                program: Program,
                api: Api<K>,
                kind: K::DynamicType,
                source: Source,
                meter: Meter,
            ) {
                let mut config = watcher::Config::default();
                config.label_selector = Some(source.labels).filter(|labels| !labels.is_empty());
                if let Program::Controller { concurrency } = program {
                    let controller =
                        Controller::new_with(api, config, kind).with_config(Config::default().concurrency(concurrency));
                    return control(controller, source.objects, meter).await;
                }
                let writer = Writer::new(kind);
                let store: Store<K> = writer.as_reader();
                if program == Program::Scanner {
                    $shorten_expiry(&store);
                }
                let mut events = watcher(api, config).default_backoff().reflect(writer).boxed();
                let (mut has_synced, mut queue) = (false, Vec::new());
                while let Some(event) = events.next().await {
                    match event {
                        Ok(watcher::Event::InitDone) if !has_synced => {
                            has_synced = true;
                            let store = store.clone();
                            meter.synced(move || store.len());
                        }
                        Ok(watcher::Event::InitDone) => meter.changed(),
                        Ok(watcher::Event::Apply(object) | watcher::Event::Delete(object)) => {
                            match program {
                                Program::UnboundedQueue => queue.push(object),
                                Program::Scanner => {
                                    (0..2).for_each(|_| assert_eq!(store.state().len(), source.objects))
                                }
                                _ => {}
                            }
                            meter.changed();
                        }
                        Ok(watcher::Event::Init | watcher::Event::InitApply(_)) => {}
                        Err(watcher::Error::WatchError(status)) if status.code == 410 => {}
                        Err(error) => panic!("{error}"),
                    }
                }
                black_box(queue);
            }

            /// It counts as synced once it has reconciled every object.
            async fn control<K: Kind>(controller: Controller<K>, objects: usize, meter: Meter) {
                let (store, reconciled) = (controller.store(), AtomicUsize::new(0));
                let reconcile = |object: Arc<K>, _| async move {
                    assert!(object.meta().name.is_some());
                    Ok::<_, Infallible>(Action::await_change())
                };
                let outcomes = controller.run(reconcile, |_, _, _| Action::await_change(), Arc::new(()));
                outcomes
                    .for_each(|outcome| {
                        outcome.expect("every reconcile succeeds");
                        if reconciled.fetch_add(1, Relaxed) + 1 == objects {
                            let store = store.clone();
                            meter.synced(move || store.len());
                        }
                        std::future::ready(())
                    })
                    .await;
            }
        }
    };
}

programs!(original, kube, |_| ());
programs!(drop_in, kube_informer, |store: &Store<K>| store.set_decoded_expiry(SCANNER_EXPIRY));

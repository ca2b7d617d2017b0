//! Programs that are compiled against both runtimes. Each returns what it saw.

use super::runtime::{
    WatchStreamExt, applier,
    controller::{self, Action},
    predicates, reflector,
    reflector::{ObjectRef, Store, store::Writer},
    watcher,
    watcher::Event,
};
use crate::runtime::{config_map, drain};
use futures::{FutureExt, StreamExt, future, stream};
use k8s_openapi::api::core::v1::{ConfigMap, Node};
use kube::{
    Api, ResourceExt,
    core::{DynamicObject, Expression},
};
use kube_informer::testing::{ApiServer, WatchAction, Workload};
use serde_json::{Value, json};
use std::{hash::Hash, io, pin::pin, sync::Arc, time::Duration};

/// Every public path of the runtime.
#[allow(unused_imports, deprecated, reason = "that the imports resolve is the test")]
mod paths {
    use super::super::runtime::{
        self, Config, Controller, Predicate, PredicateConfig, WatchStreamExt, applier, conditions,
        controller::{
            Action, Config as _, Controller as _, Error, ReconcileReason, ReconcileRequest, RunnerError, applier as _,
            trigger_owners, trigger_self, trigger_with,
        },
        events::Recorder,
        finalizer::finalizer,
        metadata_watcher, predicates,
        reflector::{
            Lookup, ObjectRef, ObjectRefExtra, ReflectHandle, Store, reflector,
            store::{Store as _, Writer, WriterDropped, store, store_shared as _},
            store_shared,
        },
        scheduler::{debounced_scheduler, scheduler},
        utils::{
            Backoff, CancelableJoinHandle, EventDecode, EventModify, Predicate as _, PredicateConfig as _,
            PredicateFilter, Reflect, ResetTimerBackoff, StreamBackoff, WatchStreamExt as _, predicates as _,
        },
        wait::await_condition,
        watcher::{
            Config as _, DefaultBackoff, Error as _, Event, ExponentialBackoff, InitialListStrategy, ListSemantic,
            Result, metadata_watcher as _, watch_object, watcher,
        },
    };
}

fn sorted<K: ResourceExt + serde::Serialize>(mut objects: Vec<Arc<K>>) -> Value {
    objects.sort_by_key(|object| (object.namespace(), object.name_any()));
    objects.iter().map(|object| json!(**object)).collect()
}

fn contents<K>(store: &Store<K>) -> Value
where
    K: kube::Resource<DynamicType: Eq + Hash + Clone> + Clone + serde::Serialize,
{
    json!([store.len(), store.is_empty(), sorted(store.state())])
}

pub async fn reflector_behind_a_reader() -> Vec<Value> {
    let (server, mut workload) = (crate::seeded::server(), Workload::nodes(1, 8));
    workload.load(&server);
    let (reader, writer) = reflector::store();
    let events = watcher(Api::<Node>::all(server.client()), watcher::Config::default().page_size(3))
        .default_backoff()
        .modify(|node| node.managed_fields_mut().clear());
    let stream = reflector(writer, events).touched_objects().filter_map(|node| future::ready(node.ok()));
    let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
    let task = tokio::spawn(stream.map(|node| node.name_any()).take_until(stopped).collect::<Vec<_>>());
    reader.wait_until_ready().await.unwrap();
    let mut seen = vec![contents(&reader)];
    for _ in 0..30 {
        workload.apply_next(&server);
    }
    tokio::time::sleep(Duration::from_secs(1)).await;
    seen.push(contents(&reader));
    server.on_watches(WatchAction::Expire);
    server.delete::<Node>(None, &server.list::<Node>().unwrap()[0].name_any()).unwrap();
    tokio::time::sleep(Duration::from_secs(10)).await;
    drop(stop);
    seen.extend([json!(task.await.unwrap()), contents(&reader)]);
    seen
}

pub async fn hand_fed_writer() -> Vec<Value> {
    let mut writer = Writer::<ConfigMap>::default();
    let reader = writer.as_reader();
    let mut global = config_map("global", "1");
    global.metadata.namespace = None;
    let events = [
        Event::Apply(config_map("early", "1")),
        Event::InitApply(config_map("discarded", "1")),
        Event::Init,
        Event::InitApply(config_map("a", "1")),
        Event::Apply(config_map("between", "2")),
        Event::InitApply(config_map("between", "1")),
        Event::InitApply(config_map("a", "2")),
        Event::InitApply(global),
        Event::InitDone,
        Event::Apply(config_map("a", "3")),
        Event::Delete(config_map("unknown", "1")),
        Event::Delete(config_map("a", "3")),
        Event::InitDone,
    ];
    let mut seen = Vec::new();
    for event in &events {
        writer.apply_watcher_event(event);
        let get = |name| reader.get(&ObjectRef::new(name).within("default")).map(|found| json!(*found));
        seen.push(json!([
            contents(&reader),
            [get("a"), get("between"), get("global")],
            reader.get(&ObjectRef::new("a")).is_some(),
            reader.find(|found| found.labels()["value"] == "3").map(|found| found.name_any()),
            sorted(reader.state_filter(|found| found.namespace().is_some())),
            sorted(reader.state_filter_selector(&Expression::Equal("value".into(), "1".into()).into())),
            reader.wait_until_ready().now_or_never().is_some(),
        ]));
    }
    let (orphan, _) = reflector::store::<ConfigMap>();
    seen.push(json!([writer.subscribe().is_none(), orphan.wait_until_ready().await.unwrap_err().to_string()]));
    seen
}

pub async fn dynamic_reflector() -> Vec<Value> {
    let (server, mut workload) = (crate::seeded::server(), Workload::custom_resources(1, 6));
    workload.load(&server);
    let resource = workload.resource().clone();
    let writer = Writer::<DynamicObject>::new(resource.clone());
    let reader = writer.as_reader();
    let api = Api::all_with(server.client(), &resource);
    let stream = watcher(api, watcher::Config::default().streaming_lists()).reflect(writer).applied_objects();
    let mut stream = pin!(stream.predicate_filter(predicates::resource_version, Default::default()));
    let mut seen = Vec::new();
    for _ in 0..10 {
        for object in drain(&mut stream).await {
            let key = ObjectRef::from_obj_with(&object.unwrap(), resource.clone());
            seen.push(json!(*reader.get(&key).unwrap()));
        }
        workload.apply_next(&server);
    }
    seen.push(contents(&reader));
    seen
}

pub async fn shared_streams() -> Vec<Value> {
    let server = crate::seeded::server();
    let (reader, writer) = reflector::store_shared(16);
    let mut subscriber = writer.subscribe().unwrap();
    let controller = controller::Controller::for_shared_stream(subscriber.clone(), reader);
    let reconcile = |_, _| future::ok::<_, io::Error>(Action::await_change());
    let mut outcomes = pin!(controller.run(reconcile, |_, _, _| Action::await_change(), Arc::new(())));
    let events = watcher(Api::<ConfigMap>::all(server.client()), Default::default());
    let task = tokio::spawn(events.reflect_shared(writer).for_each(|_| async {}));
    let mut seen = Vec::new();
    for (name, value) in [("a", "1"), ("b", "1"), ("a", "2")] {
        server.apply(&config_map(name, value)).unwrap();
        seen.push(sorted(drain(&mut subscriber).await));
        seen.extend(drain(&mut outcomes).await.iter().map(|outcome| json!(format!("{outcome:?}"))));
    }
    server.delete::<ConfigMap>(Some("default"), "b").unwrap();
    seen.push(sorted(drain(&mut subscriber).await));
    task.abort();
    seen.push(json!(subscriber.next().await.is_none()));
    seen
}

pub async fn bare_applier() -> Vec<Value> {
    let mut seen = Vec::new();
    for becomes_ready in [true, false] {
        let (reader, mut writer) = reflector::store();
        let requests = ["good", "bad", "missing"].map(|name| Ok(ObjectRef::new(name).within("default")));
        let queue = stream::iter(requests).chain(stream::iter([Err(io::Error::other("lost"))]));
        let reconcile = |object: Arc<ConfigMap>, _| {
            future::ready(if object.name_any() == "good" { Ok(Action::await_change()) } else { Err(std::fmt::Error) })
        };
        let (policy, queue) = (|_, _: &_, _| Action::await_change(), queue.chain(stream::pending()));
        let mut outcomes = pin!(applier(reconcile, policy, Arc::new(()), reader, queue, Default::default()));
        let mut note = async || {
            let mut lines: Vec<_> = drain(&mut outcomes).await.iter().map(|outcome| format!("{outcome:?}")).collect();
            lines.sort();
            seen.push(json!(lines));
        };
        writer.apply_watcher_event(&Event::Apply(config_map("good", "1")));
        note().await;
        if becomes_ready {
            ["good", "bad"]
                .iter()
                .for_each(|name| writer.apply_watcher_event(&Event::InitApply(config_map(name, "1"))));
            writer.apply_watcher_event(&Event::InitDone);
        }
        drop(writer);
        note().await;
    }
    seen
}

/// A delete comes after its object has been made anew: on a writer that is not shared, that is, and that has a subscriber.
pub async fn late_deletes() -> Vec<Value> {
    let with_uid = |uid: &str| {
        let mut object = config_map("a", uid);
        object.metadata.uid = Some(uid.into());
        object
    };
    let stores = [(reflector::store(), false), (reflector::store_shared(8), false), (reflector::store_shared(8), true)];
    let late_delete = |((reader, mut writer), subscribes): ((Store<ConfigMap>, Writer<_>), bool)| {
        let _subscriber = subscribes.then(|| writer.subscribe());
        writer.apply_watcher_event(&Event::Apply(with_uid("new")));
        writer.apply_watcher_event(&Event::Delete(with_uid("old")));
        contents(&reader)
    };
    stores.map(late_delete).into()
}

/// A controller that discards its errors, for ten seconds.
pub async fn careless(client: kube::Client, is_streaming: bool) {
    let config = watcher::Config::default();
    let config = if is_streaming { config.streaming_lists() } else { config.page_size(1) };
    let reconcile = |_, _| future::ok::<_, io::Error>(Action::await_change());
    let controller = controller::Controller::new(Api::<ConfigMap>::all(client), config);
    let outcomes = controller.run(reconcile, |_, _, _| Action::await_change(), Arc::new(()));
    outcomes.take_until(tokio::time::sleep(Duration::from_secs(10))).count().await;
}

/// Changes an object once the list is done, and watches until that arrives.
pub async fn until_changed(client: kube::Client, server: &ApiServer) {
    let mut events = pin!(watcher(Api::<ConfigMap>::all(client), Default::default()));
    loop {
        match events.next().await.unwrap() {
            Ok(Event::InitDone) => _ = server.apply(&config_map("a", "changed")).unwrap(),
            Ok(Event::Apply(_)) => return,
            _ => {}
        }
    }
}

/// When each reconcile starts and when the controller ends, in hundredths of a second. Each request is a time and a
/// name. `plan` gives a reconcile's length, its requeue and whether it fails, by its name and its number.
async fn timeline(
    config: controller::Config,
    requests: Vec<(u64, &'static str)>,
    stop_at: u64,
    plan: impl Fn(&str, usize) -> (u64, Option<u64>, bool),
) -> Vec<(String, u128)> {
    let (start, ticks) = (tokio::time::Instant::now(), |ticks| Duration::from_millis(10 * ticks));
    let (reader, mut writer) = reflector::store();
    requests.iter().for_each(|(_, name)| writer.apply_watcher_event(&Event::InitApply(config_map(name, "1"))));
    writer.apply_watcher_event(&Event::InitDone);
    let requests = stream::iter(requests).then(move |(at, name)| {
        tokio::time::sleep_until(start + ticks(at)).map(move |()| ObjectRef::new(name).within("default"))
    });
    let (mut log, now) = (Vec::<(String, u128)>::new(), || start.elapsed().as_millis() / 10);
    let reconcile = |object: Arc<ConfigMap>, _| {
        let name = object.name_any();
        let (length, requeue, fails) = plan(&name, log.iter().filter(|(earlier, _)| *earlier == name).count());
        log.push((name, now()));
        let action = requeue.map_or(Action::await_change(), |delay| Action::requeue(ticks(delay)));
        tokio::time::sleep(ticks(length)).map(move |()| if fails { Err(Retry(action)) } else { Ok(action) })
    };
    let controller = controller::Controller::for_stream(stream::pending(), reader)
        .reconcile_on(requests)
        .with_config(config)
        .graceful_shutdown_on(tokio::time::sleep(ticks(stop_at)));
    controller.run(reconcile, |_, Retry(action), _| action.clone(), Arc::new(())).count().await;
    log.push(("end".into(), now()));
    log
}

#[derive(Debug, thiserror::Error)]
#[error("retry")]
struct Retry(Action);

/// Seeded requests, lengths, requeues and failures, with or without a debounce, until a shutdown.
pub async fn random_timeline(seed: u64) -> Vec<(String, u128)> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut requests: Vec<_> = (0..30).map(|_| (rng.u64(..100_000), ["a", "b", "c"][rng.usize(..3)])).collect();
    requests.sort();
    let config = controller::Config::default().debounce(Duration::from_secs(seed % 3 * 20));
    let plan = |name: &str, number: usize| {
        let mut rng = fastrand::Rng::with_seed(seed << 32 | u64::from(name.as_bytes()[0]) << 16 | number as u64);
        (rng.u64(1..6_000), rng.bool().then(|| rng.u64(..12_000)), rng.bool())
    };
    timeline(config, requests, 90_000, plan).await
}

/// More requests than two reconciles at a time can serve, and a shutdown while some still wait.
pub async fn limited_concurrency() -> Vec<(String, u128)> {
    let requests = vec![(1, "a"), (2, "b"), (3, "c"), (4, "d"), (5, "c"), (6, "e"), (150, "a"), (160, "f"), (170, "g")];
    let plan = |name: &str, _| (100, (name == "b").then_some(20), false);
    timeline(controller::Config::default().concurrency(2), requests, 350, plan).await
}

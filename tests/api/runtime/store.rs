use super::{ALIVE, Counted, DECODES, MOST_ALIVE, Strict, Tally, config_map, drain};
use futures::{FutureExt, StreamExt, stream};
use k8s_openapi::{
    api::{
        apps::v1::ControllerRevision,
        coordination::v1::{Lease, LeaseSpec},
        core::v1::ConfigMap,
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::{
        CustomResourceDefinition, CustomResourceDefinitionVersion, CustomResourceValidation, JSONSchemaProps,
    },
    apimachinery::pkg::{
        apis::meta::v1::{MicroTime, Time},
        runtime::RawExtension,
    },
    jiff::Timestamp,
};
use kube::{
    Api, Resource, ResourceExt,
    core::{DeserializeGuard, Expression, ObjectMeta, Selector},
};
use kube_informer::{
    Index, Informer, Paths,
    runtime::{
        WatchStreamExt,
        reflector::{self, ObjectRef, Store, store::Writer},
        watcher::{self, Event},
    },
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::json;
use std::{collections::BTreeMap, sync::Arc, time::Duration};
use tokio::time::sleep;

pub fn counted(name: usize, value: &str) -> Counted {
    Counted { metadata: config_map(&name.to_string(), value).metadata, data: Tally::new(value) }
}

fn key<K: Resource<DynamicType = ()>>(name: &str) -> ObjectRef<K> {
    ObjectRef::new(name).within("default")
}

pub fn value_is(value: &str) -> Selector {
    Expression::Equal("value".into(), value.into()).into()
}

/// Twenty objects, whose values are their numbers modulo ten.
pub fn filled() -> (Store<Counted>, Writer<Counted>) {
    let (reader, writer) = reflector::store();
    let mut writer = writer.with_serde();
    (0..20).for_each(|name| writer.apply_watcher_event(&Event::InitApply(counted(name, &(name % 10).to_string()))));
    writer.apply_watcher_event(&Event::InitDone);
    DECODES.set(0);
    (reader, writer)
}

#[tokio::test(start_paused = true)]
async fn one_pass_keeps_nothing_decoded_and_repeated_reads_decode_nothing() {
    let (reader, mut writer) = filled();
    assert_eq!(reader.state().len(), 20);
    assert_eq!((DECODES.take(), ALIVE.get()), (20, 0));
    assert_eq!(reader.state().len(), 20);
    assert_eq!((DECODES.take(), ALIVE.get()), (20, 20));
    assert!(Arc::ptr_eq(&reader.get(&key("3")).unwrap(), &reader.get(&key("3")).unwrap()));
    assert_eq!((reader.state().len(), DECODES.take()), (20, 0));

    writer.apply_watcher_event(&Event::Apply(counted(3, "new")));
    writer.apply_watcher_event(&Event::Delete(counted(4, "4")));
    assert_eq!(ALIVE.get(), 18);
    assert_eq!(reader.get(&key("3")).unwrap().data.value, "new");
    writer.apply_watcher_event(&Event::InitApply(counted(5, "relisted")));
    writer.apply_watcher_event(&Event::InitDone);
    assert_eq!(ALIVE.get(), 0);
    assert_eq!(reader.get(&key("5")).unwrap().data.value, "relisted");
}

#[tokio::test(start_paused = true)]
async fn a_reflector_expires_the_copies_that_go_unread_with_no_event_and_no_read() {
    let (reader, writer) = filled();
    tokio::spawn(stream::pending().reflect(writer).for_each(|_| async {}));
    drop((reader.state(), reader.state()));
    DECODES.set(0);
    sleep(Duration::from_secs(89)).await;
    assert_eq!((ALIVE.get(), DECODES.get()), (20, 0));
    for _ in 0..20 {
        assert!(reader.get(&key("3")).is_some());
        sleep(Duration::from_secs(1)).await;
    }
    assert_eq!((ALIVE.get(), DECODES.get()), (1, 2), "the one hot object has had to earn its place");
    sleep(Duration::from_secs(4)).await;
    assert_eq!(ALIVE.get(), 0);
}

#[tokio::test(start_paused = true)]
async fn scans_every_two_minutes_decode_only_what_has_changed_and_rarer_ones_keep_nothing() {
    let scans: [fn(&Store<Counted>); 4] = [
        |store| drop(store.state()),
        |store| drop(store.state_filter(|_| false)),
        |store| drop(store.find(|_| false)),
        |store| drop(store.state_in("default")),
    ];
    for (scan, (period, decodes, alive)) in
        scans.into_iter().flat_map(|scan| [(scan, (125, 1, 20)), (scan, (200, 20, 0))])
    {
        let (reader, mut writer) = filled();
        for round in 0..6 {
            writer.apply_watcher_event(&Event::Apply(counted(3, &round.to_string())));
            DECODES.set(0);
            scan(&reader);
            sleep(Duration::from_secs(period)).await;
            assert!(round < 2 || (DECODES.get(), ALIVE.get()) == (decodes, alive), "every {period} s");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn one_burst_of_scans_is_forgotten_sooner_than_bursts_that_repeat() {
    let (reader, _writer) = filled();
    for alive_two_minutes_later in [0, 20, 20] {
        (0..3).for_each(|_| drop(reader.state()));
        sleep(Duration::from_secs(85)).await;
        assert_eq!(ALIVE.get(), 20);
        sleep(Duration::from_secs(35)).await;
        assert_eq!(ALIVE.get(), alive_two_minutes_later);
    }
}

#[tokio::test(start_paused = true)]
async fn lookups_at_each_resync_keep_nothing_even_after_a_busy_start() {
    let (reader, _writer) = filled();
    let by_value = reader.index(|object| [object.data.value.clone()]);
    let passes: [&dyn Fn(&str); 3] =
        [&|value| drop(reader.get(&key(value))), &|value| drop(by_value.get(value)), &|value| {
            drop(reader.state_filter_selector(&value_is(value)))
        }];
    for pass in passes {
        (0..30).for_each(|value| pass(&(value % 10).to_string()));
        assert!(ALIVE.get() >= 10);
        for _ in 0..5 {
            sleep(Duration::from_secs(5)).await;
            (0..10).for_each(|value| pass(&value.to_string()));
            assert!(ALIVE.get() <= 1, "only the version that was indexed last may stay");
        }
    }
}

async fn tasks() -> usize {
    sleep(Duration::from_millis(1)).await;
    tokio::runtime::Handle::current().metrics().num_alive_tasks()
}

#[tokio::test(start_paused = true)]
async fn an_idle_store_expires_its_copies_on_a_timer_that_ends_with_the_last() {
    let (reader, mut writer) = filled();
    assert_eq!((reader.state().len(), tasks().await), (20, 0));
    assert_eq!((reader.state().len(), tasks().await), (20, 1));
    sleep(Duration::from_secs(89)).await;
    assert_eq!(ALIVE.get(), 20);
    sleep(Duration::from_secs(3)).await;
    assert_eq!((ALIVE.get(), tasks().await), (0, 0));

    let warm = || drop((reader.get(&key("3")), reader.get(&key("3"))));
    warm();
    reader.set_decoded_expiry(Duration::from_secs(2));
    assert_eq!((ALIVE.get(), tasks().await), (1, 1));
    sleep(Duration::from_secs(4)).await;
    assert_eq!((ALIVE.get(), tasks().await), (0, 0));
    warm();
    reader.release_decoded();
    assert_eq!(tasks().await, 0);
    warm();
    writer.apply_watcher_event(&Event::Apply(counted(3, "new")));
    assert_eq!(tasks().await, 0);
    warm();
    drop((reader, writer));
    assert_eq!((ALIVE.get(), tasks().await), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn copies_expire_during_a_backoff_though_they_were_read_outside_the_runtime() {
    let (reader, writer) = reflector::store();
    let events = [Ok(Event::Apply(config_map("a", "1"))), Err(watcher::Error::NoResourceVersion)];
    struct Hourly;
    impl Iterator for Hourly {
        type Item = Duration;
        fn next(&mut self) -> Option<Duration> {
            Some(Duration::from_secs(3600))
        }
    }
    impl kube_informer::runtime::utils::Backoff for Hourly {
        fn reset(&mut self) {}
    }
    tokio::spawn(stream::iter(events).reflect(writer).backoff(Hourly).count());
    sleep(Duration::from_secs(1)).await;
    let read_twice = || (reader.state(), Arc::downgrade(&reader.state()[0])).1;
    let copy = std::thread::scope(|scope| scope.spawn(read_twice).join().unwrap());
    assert_eq!(copy.strong_count(), 1);
    sleep(Duration::from_secs(152)).await;
    assert_eq!(copy.strong_count(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_hand_fed_store_expires_copies_on_writes_and_on_reads() {
    let (reader, mut writer) = filled();
    reader.set_decoded_expiry(Duration::from_secs(2));
    drop((reader.state(), reader.state()));
    sleep(Duration::from_secs(4)).await;
    writer.apply_watcher_event(&Event::Apply(counted(0, "new")));
    assert_eq!(ALIVE.get(), 0);
    drop((reader.state(), reader.state()));
    sleep(Duration::from_secs(4)).await;
    assert!(reader.get(&key("3")).is_some());
    assert!(ALIVE.get() <= 1);
}

#[test]
fn copies_can_be_capped_and_released_outside_any_runtime() {
    let (reader, _writer) = filled();
    reader.set_decoded_limit(5);
    drop((reader.state(), reader.state()));
    assert_eq!(ALIVE.get(), 5);
    reader.release_decoded();
    assert_eq!(ALIVE.get(), 0);

    let (reader, writer) = reflector::store();
    let events = stream::iter([Ok(Event::Apply(config_map("a", "1")))]).reflect(writer);
    assert_eq!(poll_all(events), 1);
    assert_eq!(reader.len(), 1);
}

fn poll_all(stream: impl futures::Stream) -> usize {
    stream.count().now_or_never().unwrap()
}

#[test]
fn predicates_see_one_object_at_a_time_and_may_write_to_the_store() {
    let (reader, writer) = filled();
    let writer = std::cell::RefCell::new(writer);
    MOST_ALIVE.set(0);
    assert!(reader.state_filter(|_| false).is_empty());
    assert_eq!((MOST_ALIVE.get(), DECODES.take()), (1, 20));
    let found = reader.find(|object| {
        writer.borrow_mut().apply_watcher_event(&Event::Delete(object.clone()));
        true
    });
    assert_eq!((found.is_some(), DECODES.take(), reader.len()), (true, 1, 19));
}

#[test]
fn selectors_and_indexes_decode_only_what_is_asked_for() {
    let (reader, mut writer) = filled();
    assert_eq!((reader.state_filter_selector(&value_is("3")).len(), DECODES.take()), (2, 2));
    reader.objects().add_index("value", Index::label("value")).unwrap();
    writer.apply_watcher_event(&Event::Apply(counted(7, "3")));
    DECODES.set(0);
    assert_eq!(reader.objects().index_keys("value", "3").unwrap(), ["default/13", "default/3", "default/7"]);
    assert_eq!(DECODES.get(), 0);
}

#[test]
fn an_object_that_fails_the_round_trip_is_kept_as_it_is() {
    #[derive(Clone, Debug, PartialEq, Resource, Serialize, Deserialize)]
    #[resource(inherit = ConfigMap)]
    struct Awkward {
        metadata: ObjectMeta,
        /// Infinity is written as `null`, which does not decode.
        ratio: f64,
        /// Keys that are not strings cannot be written.
        pairs: BTreeMap<(u8, u8), u8>,
    }
    let (reader, writer) = reflector::store();
    let mut writer = writer.with_serde();
    let awkward = |name, ratio, pairs: &[_]| Awkward {
        metadata: config_map(name, "1").metadata,
        ratio,
        pairs: pairs.iter().copied().collect(),
    };
    let versions = [
        awkward("a", f64::INFINITY, &[]),
        awkward("a", f64::NEG_INFINITY, &[]),
        awkward("a", 1.0, &[]),
        awkward("a", 1.0, &[((1, 2), 3)]),
    ];
    for object in versions {
        writer.apply_watcher_event(&Event::Apply(object.clone()));
        reader.release_decoded();
        assert_eq!(*reader.get(&key("a")).unwrap(), object);
        assert_eq!(reader.state_filter_selector(&value_is("1")), [Arc::new(object)]);
    }
}

/// Writes the object as a first version, as an update and beside its like, since each is interned in another way.
/// Checks that every read gives it back, and that it is kept decoded exactly if its JSON does not decode, as returned.
fn is_kept_decoded<K>(mut object: K) -> bool
where
    K: Resource<DynamicType = ()> + Serialize + DeserializeOwned + Send + Sync + 'static + Clone + PartialEq,
{
    let (reader, mut writer) = reflector::store_shared(8);
    let mut subscriber = writer.subscribe().unwrap();
    let decodes = serde_json::from_slice::<K>(&serde_json::to_vec(&object).unwrap()).is_ok();
    for (version, name) in ["a", "a", "b", "c", "d", "a"].into_iter().enumerate() {
        let meta = object.meta_mut();
        (meta.name, meta.resource_version) = (Some(name.into()), Some(version.to_string()));
        if version < 5 {
            writer.apply_watcher_event(&Event::Apply(object.clone()));
        } else {
            writer.apply_watcher_event(&Event::InitApply(object.clone()));
            writer.apply_watcher_event(&Event::InitDone);
        }
        let read = || {
            reader.release_decoded();
            reader.get(&ObjectRef::new(name)).expect("the object is lost")
        };
        assert!(*read() == object && reader.state().len() == reader.len());
        assert_eq!(Arc::ptr_eq(&read(), &read()), !decodes, "version {version}");
        let heard: Vec<_> = std::iter::from_fn(|| subscriber.next().now_or_never().flatten()).collect();
        assert!(heard.contains(&read()));
    }
    !decodes
}

#[test]
fn built_in_objects_that_nest_too_deeply_to_decode_are_kept_as_they_are() {
    // Large objects go to another decoder than small ones.
    for padding in ["", &"x".repeat(4096)] {
        let revision = |depth| {
            let data = (0..depth).fold(json!(padding), |inner, _| json!([inner]));
            ControllerRevision { data: Some(RawExtension(data)), ..Default::default() }
        };
        let kept = [1, 125, 126, 127, 128, 300].map(|depth| is_kept_decoded(revision(depth)));
        assert_eq!(kept, [false, false, false, true, true, true]);
    }
    let definition = |depth| {
        let negate = |inner, _| JSONSchemaProps { not: Some(Box::new(inner)), ..Default::default() };
        let open_api_v3_schema = Some((0..depth).fold(JSONSchemaProps::default(), negate));
        let schema = Some(CustomResourceValidation { open_api_v3_schema });
        let mut definition = CustomResourceDefinition::default();
        definition.spec.versions.push(CustomResourceDefinitionVersion { schema, ..Default::default() });
        definition
    };
    // Unoptimized, the decoder of a schema has large frames.
    let check = move || [3, 130].map(|depth| is_kept_decoded(definition(depth)));
    assert_eq!(std::thread::Builder::new().stack_size(32 << 20).spawn(check).unwrap().join().unwrap(), [false, true]);
}

#[test]
fn built_in_objects_with_a_time_before_the_year_0_are_kept_as_they_are() {
    let years = ["-009998", "-000001", "0000", "0001", "9999"];
    let times = years.map(|year| format!("{year}-06-01T00:00:00Z").parse::<Timestamp>().unwrap());
    let created = |time| ConfigMap {
        metadata: ObjectMeta { creation_timestamp: Some(Time(time)), ..Default::default() },
        ..Default::default()
    };
    let renewed = |time| Lease {
        spec: Some(LeaseSpec { renew_time: Some(MicroTime(time)), ..Default::default() }),
        ..Default::default()
    };
    assert_eq!(times.map(created).map(is_kept_decoded), [true, true, false, false, false]);
    assert_eq!(times.map(renewed).map(is_kept_decoded), [true, true, false, false, false]);
}

#[test]
fn guards_are_kept_decoded_when_fed_by_hand_and_read_right() {
    for (reader, mut writer) in [reflector::store::<DeserializeGuard<ConfigMap>>(), reflector::store_plain()] {
        for (name, data) in [("good", json!({"a": "b"})), ("bad", json!(5))] {
            let guard = serde_json::from_value(json!({"metadata": config_map(name, name).metadata, "data": data}));
            writer.apply_watcher_event(&Event::Apply(guard.unwrap()));
        }
        assert!(reader.get(&key("good")).unwrap().0.is_ok() && reader.get(&key("bad")).unwrap().0.is_err());
        assert!(Arc::ptr_eq(&reader.state_filter_selector(&value_is("bad"))[0], &reader.get(&key("bad")).unwrap()));
        assert_eq!(reader.objects().get("default/bad").unwrap().label("value"), Some("bad"));
        assert_eq!(reader.objects().get("default/good").unwrap().get("/data/a").unwrap().as_str().unwrap(), "b");
    }
}

#[test]
fn objects_that_are_kept_decoded_have_all_their_json_for_every_read() {
    for (reader, mut writer) in [reflector::store::<Counted>(), reflector::store_plain()] {
        writer.apply_watcher_event(&Event::Apply(counted(1, "early")));
        writer.apply_watcher_event(&Event::InitApply(counted(1, "staged")));
        let objects = reader.objects();
        objects.add_index("data", Index::paths(Paths::new(["/data/value"]).unwrap())).unwrap();
        let view = objects.view(|object| object.label("value").map(String::from)).now_or_never().unwrap();
        let check = |value: &str| {
            assert_eq!(objects.list_matching(&format!("value={value}").parse().unwrap()).len(), 1);
            assert!(objects.list_matching(&"!value".parse().unwrap()).is_empty());
            assert_eq!(objects.by_index("data", value).unwrap()[0].decode().unwrap().data.value, value);
            assert_eq!(
                objects.snapshot().iter().next().unwrap().to_json(),
                serde_json::to_vec(&counted(1, value)).unwrap()
            );
            assert_eq!(view.get("default/1").unwrap().unwrap().as_deref(), Some(value));
        };
        check("early");
        writer.apply_watcher_event(&Event::InitDone);
        check("staged");
        objects.add_index("label", Index::label("value")).unwrap();
        writer.apply_watcher_event(&Event::Apply(counted(1, "late")));
        check("late");
        assert_eq!(reader.state_filter_selector(&value_is("late")).len(), 1);
    }
}

#[test]
fn an_object_with_no_name_is_left_out() {
    for (reader, mut writer) in [reflector::store(), reflector::store_plain()] {
        writer.apply_watcher_event(&Event::Apply(ConfigMap::default()));
        writer.apply_watcher_event(&Event::Delete(ConfigMap::default()));
        assert!(reader.is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn a_stalled_subscriber_holds_nobody_up_and_a_prompt_one_misses_nothing() {
    for (_, writer) in [reflector::store_shared(4), reflector::store_plain_shared(4)] {
        let stalled = writer.subscribe().unwrap();
        let describe = |object: Arc<ConfigMap>| format!("{}={}", object.name_any(), object.labels()["value"]);
        let prompt = tokio::spawn(stalled.clone().map(describe).collect::<Vec<_>>());
        let updates = (0..200).map(|value| Event::Apply(config_map("b", &value.to_string())));
        let events = [Event::Apply(config_map("a", "0"))].into_iter().chain(updates);
        let events = events.chain([Event::Delete(config_map("a", "0"))]).map(Ok);
        assert_eq!(stream::iter(events).reflect_shared(writer).count().await, 202);

        let prompt = prompt.await.unwrap();
        assert_eq!((prompt.len(), &*prompt[201]), (202, "a=0"));
        assert!(stalled.reader().get(&key("a")).is_none());
        let mut late = drain(&mut stalled.map(describe)).await;
        late[4..].sort();
        assert_eq!(late, ["a=0", "b=0", "b=1", "b=2", "a=0", "b=199"]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_informer_gives_a_store_that_keeps_it_running() {
    let server = crate::seeded::server();
    server.apply(&config_map("bad", "x")).unwrap();
    let reader = Store::from(&Informer::builder(Api::<Strict>::all(server.client())).spawn());
    reader.wait_until_ready().await.unwrap();
    server.apply(&config_map("good", "1")).unwrap();
    sleep(Duration::from_secs(1)).await;
    assert_eq!(reader.get(&key("good")).unwrap().number, 1);
    assert_eq!((reader.len(), reader.state().len(), reader.get(&key("bad")).is_none()), (2, 1, true));
    drop(reader);
    sleep(Duration::from_secs(1)).await;
    assert_eq!(server.open_watches(), 0);
}

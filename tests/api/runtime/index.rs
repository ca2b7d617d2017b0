//! The lookups that replace a scan.

use super::{
    ALIVE, Counted, DECODES, Strict, Warnings, config_map,
    store::{counted, filled, value_is},
};
use futures::StreamExt;
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::{Api, ResourceExt};
use kube_informer::{
    Index, Informer,
    runtime::{
        Controller, WatchStreamExt,
        controller::Action,
        reflector::{self, ObjectRef, Store},
        watcher,
        watcher::Event,
    },
    testing::{WatchAction, Workload},
};
use std::{io, sync::Arc, time::Duration};
use tokio::time::sleep;

fn names<K: ResourceExt>(objects: Vec<Arc<K>>) -> String {
    let mut names: Vec<_> = objects.iter().map(|object| object.name_any()).collect();
    names.sort();
    names.join(" ")
}

fn value(object: &Counted) -> [String; 1] {
    [object.data.value.clone()]
}

#[test]
fn an_index_agrees_with_a_scan_whenever_it_is_made_and_whatever_others_come_and_go() {
    for seed in 0..20 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (store, mut writer) = if seed % 2 == 0 { reflector::store() } else { reflector::store_plain() };
        let digits = |map: &ConfigMap| map.labels()["value"].chars().map(String::from).collect::<Vec<_>>();
        let mut indexes = Vec::new();
        for _ in 0..300 {
            let map = config_map(&random.u8(..12).to_string(), &random.u8(..).to_string());
            match random.u8(..20) {
                0 => writer.apply_watcher_event(&Event::Init),
                1 => writer.apply_watcher_event(&Event::InitDone),
                2 | 3 => indexes.push(store.index(digits)),
                4 | 5 if !indexes.is_empty() => drop(indexes.remove(random.usize(..indexes.len()))),
                6 | 7 => writer.apply_watcher_event(&Event::Delete(map)),
                8..14 => writer.apply_watcher_event(&Event::InitApply(map)),
                _ => writer.apply_watcher_event(&Event::Apply(map)),
            }
            let digit = random.u8(..10).to_string();
            let expected = names(store.state_filter(|map| digits(map).contains(&digit)));
            indexes.iter().for_each(|index| assert_eq!(names(index.get(&digit)), expected, "seed {seed}"));
        }
    }
}

#[test]
fn a_lookup_decodes_what_it_finds_and_references_decode_nothing() {
    let (store, mut writer) = filled();
    let by_value = store.index(value);
    assert!(DECODES.take() == 20 && ALIVE.get() <= 1);
    assert_eq!((names(by_value.get("3")), DECODES.take()), ("13 3".into(), 2));

    let mut object = counted(7, "new");
    object.metadata.uid = Some("u-7".into());
    writer.apply_watcher_event(&Event::Apply(object.clone()));
    DECODES.set(0);
    let found = by_value.refs("new");
    assert_eq!((&found, DECODES.get()), (&vec![ObjectRef::from_obj(&object)], 0));
    assert_eq!(found[0].extra.uid.as_deref(), Some("u-7"));
    assert_eq!(by_value.refs_with("new", ()), found);
    assert!(by_value.refs("").is_empty());
}

#[test]
fn a_dropped_index_frees_its_function_and_one_that_panics_costs_one_object() {
    let (store, mut writer) = filled();
    let (held, warnings) = (Arc::new(store.clone()), Warnings::capture());
    let own = held.clone();
    let index = store.index(move |object| {
        assert!(object.data.value != "bad" && !own.is_empty());
        value(object)
    });
    writer.apply_watcher_event(&Event::Apply(counted(3, "bad")));
    assert_eq!((names(index.clone().get("3")), store.len()), ("13".into(), 20));
    assert!(matches!(&warnings.take()[..], [line] if line.contains("index.rs") && line.contains("default/3")));
    drop(index);
    assert_eq!(Arc::strong_count(&held), 1);
}

#[tokio::test(start_paused = true)]
async fn an_index_serves_a_controller_and_an_informer_and_a_relist_indexes_only_what_has_changed() {
    let server = crate::seeded::server();
    [("a", "1"), ("b", "1"), ("bad", "x")].iter().for_each(|(name, value)| _ = server.apply(&config_map(name, value)));
    let api = Api::<Strict>::all(server.client());
    let controller = Controller::new(api.clone(), Default::default());
    let calls = Arc::new(std::sync::Mutex::new(0));
    let indexes = [controller.store(), Store::from(&Informer::builder(api).on_error(drop).spawn())].map(|store| {
        let calls = calls.clone();
        store.index(move |object| {
            *calls.lock().unwrap() += 1;
            [object.number.to_string()]
        })
    });
    let reconcile = async |_, _| Ok::<_, io::Error>(Action::await_change());
    tokio::spawn(controller.run(reconcile, |_, _, _| Action::await_change(), Arc::new(())).count());
    sleep(Duration::from_secs(5)).await;
    assert!(indexes.iter().all(|index| names(index.get("1")) == "a b"));

    server.on_watches(WatchAction::Expire);
    server.apply(&config_map("b", "2")).unwrap();
    sleep(Duration::from_secs(60)).await;
    assert!(indexes.iter().all(|index| [names(index.get("1")), names(index.get("2"))] == ["a", "b"]));
    assert_eq!(*calls.lock().unwrap(), 2 * 3);
}

#[test]
fn lookups_by_namespace_and_labels_decode_only_their_matches_with_or_without_an_index() {
    for is_indexed in [false, true] {
        let (store, mut writer) = filled();
        if is_indexed {
            store.objects().add_index("a", Index::namespace()).unwrap();
            store.objects().add_index("b", Index::label("value")).unwrap();
        }
        for (name, namespace) in [(30, Some("other")), (31, None)] {
            let mut object = counted(name, "3");
            object.metadata.namespace = namespace.map(String::from);
            writer.apply_watcher_event(&Event::Apply(object));
        }
        store.set_decoded_limit(0);
        DECODES.set(0);
        assert_eq!(
            [names(store.state_in("other")), names(store.state_in("")), names(store.state_in("none"))],
            ["30", "31", ""]
        );
        assert_eq!(names(store.state_filter_selector_in("default", &value_is("3"))), "13 3");
        assert_eq!(names(store.state_filter_selector(&value_is("3"))), "13 3 30 31");
        assert_eq!(DECODES.get(), 8);
    }
}

#[test]
fn a_selector_finds_the_same_through_an_index_on_its_label() {
    let [scanned, indexed] = [filled().0, filled().0];
    indexed.objects().add_index("any name", Index::label("value")).unwrap();
    let selectors =
        ["value=3", "value in (3,4,none)", "value!=3", "value", "!value", "value=3,value=4", "value=3,other"];
    let counts =
        |store: &Store<Counted>| selectors.map(|text| store.objects().list_matching(&text.parse().unwrap()).len());
    assert_eq!([counts(&scanned), counts(&indexed)], [[2, 4, 18, 20, 0, 0, 0]; 2]);
}

#[tokio::test(start_paused = true)]
async fn scans_that_keep_a_large_store_decoded_are_logged_once_with_their_caller() {
    let (server, log) = (crate::seeded::server(), Warnings::down_to(tracing::Level::INFO));
    Workload::pods(1, 200).load(&server);
    let (large, writer) = reflector::store::<Pod>();
    tokio::spawn(watcher(Api::all(server.client()), Default::default()).reflect(writer).count());
    large.wait_until_ready().await.unwrap();
    let (small, _writer) = filled();
    log.take();

    drop((small.state(), small.state(), large.state()));
    assert!(log.take().is_empty());
    let (_, line) = (large.state_filter(|_| false), line!());
    drop(large.state());
    let [notice] = &log.take()[..] else { panic!("one line") };
    let parts = ["INFO", &format!("index.rs:{line}:"), "objects=200", "bytes=", "Store::index"];
    assert!(parts.iter().all(|part| notice.contains(part)), "{notice}");
}

//! What a unit test builds from typed values. None of these has a runtime.

use k8s_openapi::api::core::v1::Pod;
use kube_informer::{
    ErrorKind, Event, Index, ListenerOptions, State,
    testing::fixture::{self, FakeStore},
};
use serde_json::json;

fn pod(name: &str, tier: &str) -> Pod {
    serde_json::from_value(json!({"metadata": {"namespace": "a", "name": name, "labels": {"tier": tier}}})).unwrap()
}

#[test]
fn a_fake_store_keeps_its_indexes_and_listeners_in_step() {
    let mut fake = FakeStore::new();
    let store = fake.store();
    fake.put(&pod("1", "web"));
    store.add_index("tier", Index::label("tier")).unwrap();
    let mut listener = fake.subscribe_with(ListenerOptions::new());
    fake.put(&pod("2", "web"));
    fake.put(&pod("2", "web"));
    fake.put(&pod("1", "db"));
    assert_eq!(store.index_keys("tier", "web").unwrap(), ["a/2"]);
    assert_eq!((fake.remove("a/2"), fake.remove("a/2")), (Some(fixture::object(&pod("2", "web"))), None));
    drop(fake);
    assert_eq!((store.len(), &*store.get_decoded("a/1").unwrap().unwrap()), (1, &pod("1", "db")));

    let expected = [
        fixture::added(&pod("1", "web"), true),
        Event::Synced,
        fixture::added(&pod("2", "web"), false),
        fixture::updated(&pod("1", "web"), &pod("1", "db")),
        fixture::deleted(&pod("2", "web"), false),
    ];
    let describe = |event: Event<Pod>| (format!("{event:?}"), event.object().cloned());
    assert_eq!(std::iter::from_fn(|| listener.try_recv()).map(describe).collect::<Vec<_>>(), expected.map(describe));
}

#[test]
fn the_other_events_and_health_can_be_built() {
    assert!(matches!(fixture::resync(&pod("1", "web")), Event::Resync { object, .. } if object.key() == "a/1"));
    assert!(matches!(fixture::lagged::<Pod>(3), Event::Lagged { missed: 3, .. }));
    let mut health = fixture::health(State::Current);
    assert!(health.is_current() && health.has_synced && !fixture::health(State::Starting).has_synced);
    health.stale.insert("a/1".into(), fixture::error(ErrorKind::LimitExceeded, "too large"));
    assert!(!health.is_current());
}

#[test]
#[should_panic = "no metadata.name"]
fn a_value_with_no_name_is_refused() {
    fixture::object(&Pod::default());
}

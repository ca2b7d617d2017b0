//! What is read from a store, or after a transform, is what was written.

use super::{Warnings, config_map};
use k8s_openapi::{
    api::{
        apps::v1::ControllerRevision,
        batch::v1::Job,
        core::v1::{ConfigMap, Node, Pod},
    },
    apimachinery::pkg::runtime::RawExtension,
};
use kube::{
    Api, Resource,
    core::{ApiResource, DynamicObject, ObjectMeta},
};
use kube_informer::{
    Informer,
    runtime::{reflector::store::Writer, watcher::Event},
    testing::{WatchAction, Workload, check_round_trip},
};
use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{DeserializeOwned, MapAccess, Visitor},
    ser::SerializeStruct,
};
use serde_json::{Value, json};
use std::{
    borrow::Cow,
    collections::{BTreeMap, HashMap, HashSet},
    fmt::{self, Debug},
    sync::Arc,
    time::Duration,
};

trait Serde: Serialize + DeserializeOwned + Send + Sync + 'static {}
impl<T: Serialize + DeserializeOwned + Send + Sync + 'static> Serde for T {}

/// A ConfigMap with any spec.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct With<T> {
    metadata: ObjectMeta,
    spec: T,
}

impl<T> Resource for With<T> {
    type DynamicType = ();
    type Scope = <ConfigMap as Resource>::Scope;

    fn kind(_: &()) -> Cow<'_, str> {
        "ConfigMap".into()
    }
    fn group(_: &()) -> Cow<'_, str> {
        "".into()
    }
    fn version(_: &()) -> Cow<'_, str> {
        "v1".into()
    }
    fn plural(_: &()) -> Cow<'_, str> {
        "configmaps".into()
    }
    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }
    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

fn with<T>(spec: T) -> With<T> {
    With { metadata: config_map("a", "1").metadata, spec }
}

/// Writes the object twice, checks that it is read back, and returns its stored JSON unless it is kept decoded.
fn stored<K>(object: K, dyntype: K::DynamicType) -> Option<String>
where
    K: Resource + Serde + Clone + PartialEq + Debug,
{
    let (mut writer, warnings) = (Writer::new(dyntype).with_serde(), Warnings::down_to(tracing::Level::INFO));
    (0..2).for_each(|_| writer.apply_watcher_event(&Event::Apply(object.clone())));
    let reader = writer.as_reader();
    reader.set_decoded_limit(0);
    assert_eq!(*reader.state()[0], object);
    let is_kept = Arc::ptr_eq(&reader.state()[0], &reader.state()[0]);
    assert_eq!(warnings.take().len(), usize::from(is_kept));
    (!is_kept).then(|| String::from_utf8(reader.objects().list()[0].to_json()).unwrap())
}

fn stored_spec<T: Serde + Clone + PartialEq + Debug>(spec: T) -> Option<String> {
    let json = stored(with(spec), ())?;
    Some(json[json.find(r#""spec":"#).unwrap() + 7..json.len() - 1].to_owned())
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Lopsided {
    #[serde(default = "yes", skip_serializing_if = "std::ops::Not::not")]
    tls: bool,
    #[serde(default, deserialize_with = "seconds_as_millis")]
    timeout: u64,
    #[serde(default)]
    note: String,
}

fn yes() -> bool {
    true
}

fn seconds_as_millis<'de, D: Deserializer<'de>>(from: D) -> Result<u64, D::Error> {
    Ok(u64::deserialize(from)? * 1000)
}

/// A map that keeps the order of its entries.
#[derive(Clone, Debug, PartialEq)]
struct Ordered(Vec<(String, u8)>);

impl Serialize for Ordered {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_map(self.0.iter().map(|(key, value)| (key, value)))
    }
}

impl<'de> Deserialize<'de> for Ordered {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_map(Ordered(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Ordered {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect::<Result<_, _>>().map(Self)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Flattened<T> {
    z: u8,
    #[serde(flatten)]
    rest: T,
    a: u8,
}

#[test]
fn an_object_that_would_come_back_changed_is_kept_decoded_and_logged_once() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Host(String);
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Path(String);
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    #[serde(untagged)]
    enum Either {
        Host(Host),
        Path(Path),
    }
    let lopsided = |tls, timeout| stored_spec(Lopsided { tls, timeout, note: String::new() }).is_some();
    assert_eq!([lopsided(true, 0), lopsided(false, 0), lopsided(true, 5000)], [true, false, false]);
    assert_eq!([None, Some(None), Some(Some(1))].map(|spec| stored_spec(spec).is_some()), [true, false, true]);
    assert_eq!([Some(0.5), Some(f64::INFINITY)].map(|spec| stored_spec(spec).is_some()), [true, false]);
    let eithers = [Either::Host(Host("a".into())), Either::Path(Path("a".into()))];
    assert_eq!(eithers.map(|spec| stored_spec(spec).is_some()), [true, false]);
}

#[test]
fn types_that_are_taken_at_their_word_come_back_too() {
    let revision =
        |data| ControllerRevision { metadata: with(()).metadata, data: Some(RawExtension(data)), revision: 1 };
    assert!(stored(revision(Value::Null), ()).is_none());
    // serde_json reads some of these one bit off.
    (1..100).for_each(|number| _ = stored(revision(json!([f64::from(number) / 997.0])), ()));

    let kind = ApiResource::erase::<ConfigMap>(&());
    let is_interned = |data| stored(DynamicObject::new("a", &kind).data(data), kind.clone()).is_some();
    assert_eq!([json!({"spec": null}), Value::Null, json!({"metadata": {}})].map(is_interned), [true, false, false]);
}

#[test]
fn a_fraction_of_a_second_is_kept_wherever_the_time_is() {
    let time = "2026-01-02T03:04:05Z";
    let state = json!({"running": {"startedAt": time}, "terminated": {"startedAt": time, "finishedAt": time}});
    let containers = json!([{"state": state, "lastState": state}]);
    let object = json!({
        "metadata": {"name": "a", "creationTimestamp": time, "deletionTimestamp": time, "managedFields": [{"time": time}]},
        "spec": {"taints": [{"timeAdded": time}]},
        "status": {
            "startTime": time,
            "conditions": [{"lastProbeTime": time, "lastHeartbeatTime": time, "lastTransitionTime": time}],
            "initContainerStatuses": containers, "containerStatuses": containers,
        },
    });
    /// How many of the places are times of `K`.
    fn places<K: Resource<DynamicType = ()> + Serde + Clone + PartialEq + Debug>(json: &str) -> usize {
        let is_kept = |json: &str| stored(serde_json::from_str::<K>(json).unwrap(), ()).is_none();
        assert!(!is_kept(json));
        json.match_indices("Z\"").filter(|&(at, _)| is_kept(&format!("{}.5{}", &json[..at], &json[at..]))).count()
    }
    let json = object.to_string();
    assert_eq!([places::<Pod>, places::<Node>, places::<Job>, places::<ConfigMap>].map(|of| of(&json)), [18, 6, 6, 3]);
}

#[test]
fn hash_maps_and_sets_are_stored_sorted_and_all_else_in_its_own_order() {
    let entries = |count| (0..count).map(|number: u8| (format!("k{number:02}"), number));
    for count in [2, 20].repeat(10) {
        let (hashed, sorted) = (HashMap::<_, _>::from_iter(entries(count)), BTreeMap::from_iter(entries(count)));
        assert_eq!(stored_spec([Some(hashed.clone())]).unwrap(), json!([sorted]).to_string());
        assert_eq!(
            stored_spec(HashSet::<_>::from_iter(entries(count))).unwrap(),
            json!(Vec::from_iter(entries(count))).to_string()
        );
        let expected = serde_json::to_string(&Flattened { z: 1, rest: sorted, a: 2 }).unwrap();
        assert_eq!(stored_spec(Flattened { z: 1, rest: hashed, a: 2 }).unwrap(), expected);
    }
    let backwards = Ordered(entries(2).rev().collect());
    assert_eq!(stored_spec(backwards.clone()).unwrap(), r#"{"k01":1,"k00":0}"#);
    assert_eq!(stored_spec(Flattened { z: 1, rest: backwards, a: 2 }), None);
}

#[test]
fn the_stored_json_is_serde_jsons() {
    #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
    enum Variant {
        Unit,
        Newtype(()),
        Tuple(i8, char),
        Struct { list: Vec<u8> },
        Empty {},
    }
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Pair(u128, f32);
    let variants = [
        Variant::Unit,
        Variant::Newtype(()),
        Variant::Tuple(-1, '"'),
        Variant::Struct { list: vec![] },
        Variant::Empty {},
    ];
    let keys = (BTreeMap::from([(-1, 1)]), BTreeMap::from([(true, 1)]), BTreeMap::from([(Variant::Unit, 1)]));
    let spec = (
        variants,
        keys,
        Pair(u128::MAX, 0.1),
        ["", ",", "é\u{7f}", "\\", "\n\u{1}"].map(String::from),
        std::ffi::CString::from(c"ab"),
    );
    assert_eq!(stored_spec(spec.clone()).unwrap(), serde_json::to_string(&spec).unwrap());

    /// Written as serde_json's `RawValue` is.
    #[derive(Clone, Debug, PartialEq, Deserialize)]
    #[serde(transparent)]
    struct Raw(Value);
    impl Serialize for Raw {
        fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
            let mut raw = to.serialize_struct("$serde_json::private::RawValue", 1)?;
            raw.serialize_field("$serde_json::private::RawValue", &self.0.to_string())?;
            raw.end()
        }
    }
    assert_eq!(stored_spec([Raw(json!({"a": "b"}))]).unwrap(), r#"[{"a":"b"}]"#);

    let server = crate::seeded::server();
    Workload::nodes(1, 1).load(&server);
    let node = server.list::<Node>().unwrap().remove(0);
    assert_eq!(stored(node.clone(), ()).unwrap(), serde_json::to_string(&node).unwrap());
}

#[test]
fn the_helper_says_whether_a_store_would_notice() {
    #[derive(PartialEq, Serialize, Deserialize)]
    struct Redacted(#[serde(serialize_with = "stars")] String);
    fn stars<S: Serializer>(_: &str, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str("***")
    }
    check_round_trip(&with(HashSet::from([1, 2, 3]))).unwrap();
    let unnoticed = check_round_trip(&Redacted("hunter2".into())).unwrap_err().to_string();
    assert!(unnoticed.contains("cannot notice") && !unnoticed.contains("hunter2"), "{unnoticed}");
    let lopsided = Lopsided { tls: false, timeout: 0, note: String::new() };
    for noticed in
        [check_round_trip(&lopsided), check_round_trip(&f64::NAN), check_round_trip(&HashMap::from([((), ())]))]
    {
        assert!(noticed.unwrap_err().to_string().contains("keeps it decoded"));
    }
}

/// The spec as a reader gets it after the edit, and how many warnings there were. An unchanged relist must be silent.
async fn transformed<T: Serde + Clone>(spec: Value, edit: fn(&mut T)) -> (T, usize) {
    let (server, warnings) = (crate::seeded::server(), Warnings::capture());
    server.apply_json(&ApiResource::erase::<ConfigMap>(&()), json!(with(spec))).unwrap();
    let builder = Informer::builder(Api::<With<T>>::all(server.client())).on_error(drop);
    let informer = builder.transform(move |object| edit(&mut object.spec)).spawn();
    informer.wait_for_sync().await.unwrap();
    let (mut listener, requests) = (informer.subscribe(), server.request_count());
    while listener.try_recv().is_some() {}
    server.on_watches(WatchAction::Expire);
    tokio::time::sleep(Duration::from_secs(70)).await;
    assert!(server.request_count() > requests && listener.try_recv().is_none());
    (informer.store().list()[0].decode().unwrap().spec, warnings.take().len())
}

#[tokio::test(start_paused = true)]
async fn a_transform_changes_only_what_it_edits_or_else_warns() {
    let map: HashMap<_, _> = (0..20).map(|number| (number.to_string(), number)).collect();
    assert_eq!(transformed(json!(map), |_| {}).await, (map, 0));

    let received = json!([{"tls": false, "timeout": 5, "note": "long"}]);
    let shorten = |spec: &mut Vec<Lopsided>| spec[0].note = "short".into();
    let expected = Lopsided { tls: false, timeout: 5000, note: "short".into() };
    assert_eq!(transformed(received, shorten).await, (vec![expected], 0));
    // No JSON decodes to this.
    assert_eq!(transformed(json!({}), |spec: &mut Lopsided| spec.timeout = 1).await.1, 1);
}

#[tokio::test(start_paused = true)]
async fn a_transform_of_a_lopsided_type_still_drops_what_the_type_lacks() {
    let server = crate::seeded::server();
    let spec = json!([{"tls": false, "timeout": 5, "note": "", "password": "x"}, {"tls": false, "token": "y"}]);
    server.apply_json(&ApiResource::erase::<ConfigMap>(&()), json!(with(spec))).unwrap();
    let informer = Informer::builder(Api::<With<Vec<Lopsided>>>::all(server.client())).transform(|_| {}).spawn();
    informer.wait_for_sync().await.unwrap();
    let object = informer.store().list().remove(0);
    assert!(object.get("/spec/0/password").or(object.get("/spec/1/token")).is_none());
    assert!(object.decode().unwrap().spec.iter().all(|element| !element.tls));
}

#[test]
fn a_flattened_hash_map_does_not_vouch_for_a_flattened_ordered_one() {
    let _warnings = Warnings::capture();
    let hashed: HashMap<_, _> = (0..20).map(|number| (number.to_string(), number)).collect();
    let ordered = Ordered(vec![("y".into(), 1), ("x".into(), 2)]);
    let both = (Flattened { z: 0, rest: hashed, a: 0 }, Flattened { z: 0, rest: ordered, a: 0 });
    assert_eq!(stored_spec(both), None);
}

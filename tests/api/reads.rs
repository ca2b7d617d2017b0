//! Reads that skip most of an object give what reading all of it would, however the object happens to be stored.

use crate::objects::types;
use k8s_openapi::api::core::v1::{Node, NodeCondition, Pod};
use kube_informer::{ErrorKind, Field, Interner, Object, Paths, Pointer, Selector, testing::Workload};
use serde::{Deserialize, Deserializer, de::DeserializeOwned};
use serde_json::{Value, json};
use std::{cell::Cell, collections::BTreeMap, fmt::Debug};

/// The same members beside a name of their own: at first as text, later shared, and last in an update.
fn stored_forms(members: &str) -> Vec<Object<Value>> {
    let (interner, mut objects) = (Interner::new(), Vec::new());
    for (name, version) in [("a", 1), ("b", 2), ("c", 3), ("d", 4), ("e", 5), ("f", 6), ("f", 70)] {
        let json = format!(r#"{{"metadata":{{"name":"{name}","resourceVersion":"{version}"}},{members}}}"#);
        objects.push(interner.intern(json.replace("$NAME", name).as_bytes(), objects.last()).unwrap());
    }
    objects
}

fn intern(value: &Value) -> Object<Value> {
    Interner::new().intern(value.to_string().as_bytes(), None).unwrap()
}

fn text(field: Option<Field<'_>>) -> Option<String> {
    Some(String::from_utf8(field?.to_json().into_owned()).unwrap())
}

#[test]
fn every_kind_of_type_decodes_as_with_serde_json() {
    let specs = r#"0 -0 1.5 1e400 18446744073709551616 null true "Off" "\u004fff" "\ud800" "é" "2026-01-02T03:04:05Z"
        "$NAME" [] {} [null,[1],{"a":2}] {"Off":null} {"Level":1} {"Level":1,"b":2} {"Pair":[1,0.1]} {"Range":[1]}
        {"Range":{"from":1}} {"type":"Range","from":3} {"type":"Off"} {"a":"Level","b":0.3} {"a":{"name":99},"name":3}
        {"a":1,"b":[1,"c"],"name":"$NAME"} {"a":"x","a":"y"} {"1":2,"-3":[]} {"b":[1,300],"at":"2026-01-02T03:04:05Z"}
        ["0a1b2c3d-0000-4000-8000-00000000000f","sha256:0123456789abcdef01$NAME","$NAME"]"#;
    let mut fits = 0;
    for (seed, spec) in (0..).step_by(16).zip(specs.split_whitespace()) {
        for (round, object) in (0..).zip(stored_forms(&format!(r#""spec":{spec},"after":[1,2]"#))) {
            fits += types::check_field(object.get("/spec").unwrap(), seed + round);
            types::check_object(&object, seed + round);
        }
    }
    assert!(fits > 500, "{fits}");
}

#[test]
fn neither_size_nor_a_swallowed_error_changes_what_is_decoded() {
    fn lenient<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
        Ok(String::deserialize(from).ok())
    }
    #[derive(Debug, Deserialize, PartialEq)]
    struct Spec {
        #[serde(default, deserialize_with = "lenient")]
        image: Option<String>,
        replicas: f64,
    }
    #[derive(Debug, Deserialize, PartialEq)]
    struct Widget {
        spec: Spec,
    }
    let floats = (1..=100).map(|number| json!({"replicas": f64::from(number) / 997.0}));
    for spec in floats.chain([json!({"image": {"replicas": 99}, "replicas": 3}), json!({"image": 7, "replicas": 3})]) {
        for padding in [0, 4096] {
            let value = json!({"metadata": {"name": "a"}, "pad": "x".repeat(padding), "spec": spec});
            assert_eq!(intern(&value).decode_as::<Widget>().ok(), serde_json::from_str(&value.to_string()).ok());
        }
    }
}

#[test]
fn ordinary_objects_are_deserialized_once_even_after_a_deep_one() {
    thread_local!(static RUNS: Cell<usize> = const { Cell::new(0) });
    struct Counted<T>(T);
    impl<'de, T: Deserialize<'de>> Deserialize<'de> for Counted<T> {
        fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
            RUNS.set(RUNS.get() + 1);
            T::deserialize(from).map(Self)
        }
    }
    fn check<K: DeserializeOwned + PartialEq + Debug>(workload: Workload) {
        let (interner, mut last) = (Interner::new(), None::<Object<K>>);
        let deep = format!(r#"{{"metadata":{{"name":"deep"}},"spec":{}{}}}"#, "[".repeat(500), "]".repeat(500));
        let _deep = interner.intern::<K>(deep.as_bytes(), None).unwrap();
        for json in workload.objects() {
            let object = interner.intern(json, last.as_ref()).unwrap();
            assert_eq!(object.decode_as::<Counted<K>>().unwrap().0, serde_json::from_slice(json).unwrap());
            assert_eq!(RUNS.take(), 1);
            assert_eq!(serde_json::to_vec(&object).unwrap(), json);
            last = Some(object);
        }
    }
    check::<Node>(Workload::nodes(1, 20));
    check::<Pod>(Workload::pods(1, 20));
}

#[test]
fn serde_json_decides_what_is_too_deep() {
    for levels in [110, 125, 126, 127, 128] {
        for object in stored_forms(&format!(r#""spec":{}{}"#, "[".repeat(levels), "]".repeat(levels))) {
            assert_eq!(object.decode().ok(), serde_json::from_slice::<Value>(&object.to_json()).ok());
            assert_eq!(serde_json::to_vec(&object).ok(), (levels < 127).then(|| object.to_json()));
        }
    }
}

#[test]
fn many_packed_strings_decode() {
    let times: Vec<_> =
        (0..3_000).map(|second| format!("2026-01-01T00:{:02}:{:02}Z", second / 60, second % 60)).collect();
    let object = intern(&json!({"metadata": {"name": "a"}, "times": times}));
    assert_eq!(object.get("/times").unwrap().decode::<Vec<String>>().unwrap(), times);
}

#[test]
fn the_last_of_two_keys_is_found_wherever_they_lie() {
    let filler = r#""one":"a text that makes this worth sharing","two":"and long enough to have an outline""#;
    for between in
        [filler.to_owned(), format!(r#"{filler},"me":"$NAME",{}"#, filler.replace("\"t", "\"u").replace("\"o", "\"p"))]
    {
        for again in ["key", r"k\u0065y"] {
            for object in stored_forms(&format!(r#""spec":{{"key":"first",{between},"{again}":"last","z":1}}"#)) {
                assert_eq!(text(object.get("/spec/key")).unwrap(), r#""last""#);
                assert_eq!(object.select(&Paths::new(["/spec/key"]).unwrap()).len(), 2);
            }
        }
    }
}

#[test]
fn a_key_that_an_update_repeats_is_noticed() {
    let json = |labels: &str| format!(r#"{{"metadata":{{"name":"a","labels":{{"app":"shop","host":"a"{labels}}}}}}}"#);
    let (interner, mut objects) = (Interner::new(), Vec::<Object<()>>::new());
    for (labels, app) in [("", "shop"), (r#","app":"cart""#, "cart"), (r#","app":"till""#, "till"), ("", "shop")] {
        let object = interner.intern(json(labels).as_bytes(), objects.last()).unwrap();
        assert_eq!(object.label("app"), Some(app));
        assert!(format!("app={app},host").parse::<Selector>().unwrap().matches(&object));
        objects.push(object);
    }
}

#[test]
fn a_lookup_steps_over_containers_of_any_size() {
    for count in [1, 41, 42, 43, 44, 10_921, 10_922, 10_923, 12_000] {
        let times = vec!["2026-01-02T03:04:05Z"; count];
        let object = intern(&json!({"metadata": {"name": "a"}, "spec": {"a": {"times": times}, "b": "a"}, "z": 1}));
        assert_eq!(
            (text(object.get("/spec/b")).unwrap(), text(object.get("/z")).unwrap()),
            (r#""a""#.into(), "1".into())
        );
        assert_eq!(object.get("/spec/a/times").unwrap().elements().count(), count);
    }
}

#[test]
fn threads_may_race_to_the_first_lookup() {
    let members: BTreeMap<_, _> =
        (0..50).map(|key| (format!("key-{key}"), format!("the value of key {key}"))).collect();
    let objects = stored_forms(&format!(r#""spec":{}"#, json!(members)));
    let start = std::sync::Barrier::new(objects.len());
    std::thread::scope(|scope| {
        for object in &objects {
            scope.spawn(|| {
                start.wait();
                assert_eq!(object.get("/spec/key-37").unwrap().as_str().unwrap(), "the value of key 37");
            });
        }
    });
}

#[test]
fn a_pointer_is_checked_once_and_then_finds_what_get_finds() {
    let object = intern(&json!({"metadata": {"name": "a"}, "data": {"v": [1, {"a/b~": 2}], "": 3}}));
    for (pointer, expected) in [("/data/v/1/a~1b~0", Some("2")), ("/data/", Some("3")), ("/data/v/01", None)] {
        let checked: Pointer = pointer.parse().unwrap();
        assert_eq!((text(object.at(&checked)).as_deref(), &*checked.to_string()), (expected, pointer));
    }
    assert_eq!(object.at(&Pointer::new("").unwrap()).unwrap().to_json(), object.to_json());
    assert_eq!(object.get("/data").unwrap().at(&Pointer::new("/v/0").unwrap()).unwrap().as_i64(), Some(1));
    for mistake in ["data/v", "/data/a~b", "/data/*/a"] {
        let error = Pointer::new(mistake).unwrap_err();
        assert!(error.kind() == ErrorKind::InvalidInput && error.to_string().contains(mistake), "{error}");
    }
}

#[test]
fn one_pass_says_which_path_each_value_is_from() {
    let paths = Paths::new(["/spec/ports/*/port", "/spec/ports/1", "/spec/absent", "/spec/*/1/port", "/n"]).unwrap();
    for object in stored_forms(r#""spec":{"ports":[{"port":80},{"port":443}]},"n":1"#) {
        let found = object
            .select_with_paths(&paths)
            .into_iter()
            .map(|(path, value)| format!("{path}={}", text(Some(value)).unwrap()));
        let expected = [
            "/spec/ports/*/port=80",
            r#"/spec/ports/1={"port":443}"#,
            "/spec/*/1/port=443",
            "/spec/ports/*/port=443",
            "/n=1",
        ];
        assert_eq!(found.collect::<Vec<_>>(), expected);
    }
}

#[test]
fn deletion_finalizers_and_conditions_are_read_without_decoding() {
    let object = intern(&json!({
        "metadata": {"name": "a", "deletionTimestamp": "2026-01-02T03:04:05Z", "finalizers": ["a/b", "c"]},
        "status": {"conditions": [7, {"status": "False", "type": "Full"}, {"status": "True", "type": "Ready"}]},
    }));
    assert_eq!(object.deletion_timestamp().unwrap().0, "2026-01-02T03:04:05Z".parse().unwrap());
    assert_eq!(object.finalizers().collect::<Vec<_>>(), ["a/b", "c"]);
    assert_eq!(object.condition("Ready").unwrap().decode::<NodeCondition>().unwrap().status, "True");
    assert!(object.condition("ready").is_none());

    let bare = intern(&json!({"metadata": {"name": "a", "deletionTimestamp": null, "finalizers": null}, "status": {}}));
    assert!(bare.deletion_timestamp().is_none() && bare.finalizers().count() == 0 && bare.condition("Ready").is_none());
}

#[test]
fn an_object_serializes_with_its_order_and_its_unknown_fields() {
    let members = r#""z":[-0.0,-7,18446744073709551615,0.1,true,null,{}],"a":"\"é\n","at":"2026-01-02T03:04:05Z""#;
    for object in stored_forms(members) {
        assert_eq!(serde_json::to_vec(&object).unwrap(), object.to_json());
    }
    let error = serde_json::to_vec(&stored_forms(r#""secret":1e400"#)[0]).unwrap_err().to_string();
    assert!(error.contains("too large") && !error.contains("400"), "{error}");
}

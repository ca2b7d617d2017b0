//! Objects give back their bytes, and every read agrees with a plain parser.

#[path = "objects/family.rs"]
mod family;
#[path = "objects/forms.rs"]
mod forms;
#[path = "objects/oracle.rs"]
mod oracle;
#[path = "objects/properties.rs"]
mod properties;
#[path = "objects/tree.rs"]
mod tree;
pub(crate) mod types;

use k8s_openapi::api::core::v1::Pod;
use kube_informer::{ErrorKind, Field, Interner, Object, Paths};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use std::{collections::BTreeMap, fmt::Debug, io::BufRead};
use tree::Tree;

const POD: &str = concat!(
    r#"{"kind":"Pod","apiVersion":"v1","metadata":{"name":"web-0","namespace":"shop","#,
    r#""uid":"6f1c2a9e-3b7d-4c55-9a10-0e2f4d6b8c71","resourceVersion":"42","generation":7,"#,
    r#""labels":{"app":"web","example.com/tier":"fr\u006fnt"},"annotations":{"note":"two\nlines","a~b":"tilde"},"#,
    r#""ownerReferences":[{"apiVersion":"apps/v1","kind":"StatefulSet","name":"web","uid":"1"}]},"#,
    r#""spec":{"hostNetwork":true,"priority":-3,"overhead":null,"containers":[{"name":"app"},{"name":"proxy"}]},"#,
    r#""status":{"conditions":[{"type":"Ready","status":"True","lastHeartbeatTime":"2026-01-02T03:04:05Z"}]}}"#,
);

fn intern<K>(json: impl AsRef<[u8]>) -> Object<K> {
    Interner::new().intern(json.as_ref(), None).unwrap()
}

fn with_spec(name: &str, spec: impl AsRef<[u8]>) -> Vec<u8> {
    [format!(r#"{{"metadata":{{"name":"{name}"}},"spec":"#).as_bytes(), spec.as_ref(), b"}"].concat()
}

/// Round-trips a value alone, beside neighbours that come to share it, and as an update. Returns the last object.
fn round_trip(spec: impl AsRef<[u8]>) -> Object<Value> {
    let (interner, mut objects) = (Interner::new(), Vec::new());
    for name in ["a", "b", "c", "c"] {
        let json = with_spec(name, &spec);
        let object = interner.intern(&json, objects.last()).unwrap();
        assert!(object.to_json() == json && object.json_len() == json.len(), "{name} came back changed");
        objects.push(object);
    }
    objects.pop().unwrap()
}

fn nested(levels: usize) -> String {
    "[".repeat(levels) + &"]".repeat(levels)
}

#[test]
fn an_object_is_one_pointer_that_any_thread_may_hold() {
    fn is_shareable<T: Send + Sync + Unpin>() {}
    is_shareable::<Object<std::rc::Rc<()>>>();
    is_shareable::<(Field<'_>, Interner, Paths)>();
    assert_eq!(size_of::<Object<Pod>>(), size_of::<usize>());
    assert_eq!(size_of::<Option<Object<Pod>>>(), size_of::<usize>());
}

#[test]
fn metadata_is_read_without_decoding() {
    let pod: Object<()> = intern(POD);
    assert_eq!((pod.key(), pod.namespace(), pod.name()), ("shop/web-0", Some("shop"), "web-0"));
    assert_eq!(pod.uid().unwrap(), "6f1c2a9e-3b7d-4c55-9a10-0e2f4d6b8c71");
    assert_eq!((pod.resource_version().as_deref(), pod.generation()), (Some("42"), Some(7)));
    assert_eq!((pod.label("example.com/tier"), pod.label("tier")), (Some("front"), None));
    assert_eq!(pod.labels().collect::<Vec<_>>(), [("app", "web"), ("example.com/tier", "front")]);
    assert_eq!((pod.annotation("note").as_deref(), pod.annotation("app")), (Some("two\nlines"), None));
    assert_eq!(pod.annotations().map(|(key, _)| key).collect::<Vec<_>>(), ["note", "a~b"]);
    assert_eq!(pod.owners().map(|owner| owner.kind).collect::<Vec<_>>(), ["StatefulSet"]);
}

#[test]
fn metadata_that_is_absent_or_malformed_reads_as_nothing() {
    let malformed = r#","namespace":1,"uid":null,"generation":"1","labels":[],"annotations":3,"ownerReferences":[7]"#;
    for rest in ["", malformed] {
        let node: Object<()> = intern(format!(r#"{{"metadata":{{"name":"edge-1"{rest}}}}}"#));
        assert_eq!((node.key(), node.namespace(), node.generation()), ("edge-1", None, None));
        assert_eq!((node.uid(), node.resource_version()), (None, None));
        assert_eq!(node.labels().count() + node.annotations().count() + node.owners().count(), 0);
    }
}

#[test]
fn pointers_and_wildcards_reach_any_value() {
    let pod: Object<()> = intern(POD);
    let text = |pointer| pod.get(pointer)?.as_str();
    assert_eq!(text("/spec/containers/1/name").unwrap(), "proxy");
    assert_eq!(text("/metadata/labels/example.com~1tier").unwrap(), "front");
    assert_eq!(text("/metadata/annotations/a~0b").unwrap(), "tilde");
    assert_eq!(text("/status/conditions/0/lastHeartbeatTime").unwrap(), "2026-01-02T03:04:05Z");
    for absent in ["spec", "/spec/", "/spec/containers/2", "/spec/containers/01", "/spec/containers/+1", "/kind/0"] {
        assert_eq!(pod.get(absent), None, "{absent}");
    }
    let spec = pod.get("/spec").unwrap();
    let priority = spec.member("priority").unwrap();
    assert_eq!((priority.as_i64(), priority.as_f64(), priority.as_str()), (Some(-3), Some(-3.0), None));
    assert_eq!(spec.get("/hostNetwork").unwrap().as_bool(), Some(true));
    assert!(spec.member("overhead").unwrap().is_null() && !spec.is_null());
    let names = pod.select(&Paths::new(["/spec/containers/*/name", "/kind"]).unwrap());
    assert_eq!(names.iter().map(|name| name.as_str().unwrap()).collect::<Vec<_>>(), ["Pod", "app", "proxy"]);
    assert_eq!(spec.select(&Paths::new(["/*/*/name"]).unwrap()), names[1..]);
}

#[test]
fn a_malformed_path_is_refused_with_its_text() {
    for path in ["", "spec", "/a~", "/a~2"] {
        let error = Paths::new(["/spec", path]).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
        assert!(error.to_string().contains(&format!("{path:?}")), "{error}");
    }
}

#[test]
fn differences_are_found_only_where_they_are() {
    let interner = Interner::new();
    let old: Object<()> = interner.intern(POD.as_bytes(), None).unwrap();
    let beat = POD.replace("04:05Z", "04:15Z").replace(r#""42""#, r#""43""#);
    let [beat, unready] =
        [beat.clone(), beat.replace("True", "False")].map(|json| interner.intern(json.as_bytes(), Some(&old)).unwrap());
    assert!(beat.differs_at(&old, "/status") && !beat.differs_at(&old, "/spec") && !beat.differs_at(&old, "/absent"));
    assert!(old.differs_at(&old, "spec"), "a mistyped pointer hides no change");
    let (heartbeats, statuses) = (Paths::heartbeats(), Paths::new(["/status/conditions/*/status"]).unwrap());
    assert!(!beat.differs_outside(&old, &heartbeats) && unready.differs_outside(&old, &heartbeats));
    assert!(!beat.differs_within(&old, &statuses) && unready.differs_within(&old, &statuses));
    assert!(!unready.differs_outside(&old, &heartbeats.union(&statuses)));
    assert!(old != beat && old == old.clone() && old == intern(POD.replace(',', " ,\n")));
}

#[test]
fn the_whole_or_a_part_decodes_into_any_type() {
    #[derive(Deserialize)]
    struct Kind {
        kind: String,
    }
    let pod: Object<Pod> = intern(POD);
    assert_eq!(pod.decode().unwrap(), serde_json::from_str(POD).unwrap());
    assert_eq!(pod.decode_as::<Kind>().unwrap().kind, "Pod");
    assert_eq!(pod.get("/metadata/ownerReferences/0").unwrap().decode::<Kind>().unwrap().kind, "StatefulSet");
}

#[test]
fn neither_errors_nor_debug_output_show_contents() {
    let json = POD.replace(":-3", r#":"hunter2""#);
    let (interner, pod) = (Interner::new(), intern::<Pod>(&json));
    let error = pod.decode().unwrap_err();
    assert_eq!((error.kind(), error.key()), (ErrorKind::Decode, Some("shop/web-0")));
    assert_eq!(error.pointer(), Some("/spec/priority"));
    let invalid = interner.intern::<Pod>(json.replace(r#""hunter2""#, "hunter2").as_bytes(), None).unwrap_err();
    assert_eq!((invalid.kind(), invalid.key()), (ErrorKind::InvalidObject, Some("shop/web-0")));
    let field = pod.get("/spec/priority").unwrap();
    let printed = format!("{error} {error:?} {invalid:?} {pod:?} {field:?} {:?} {interner:?}", field.decode::<u8>());
    assert!(!printed.contains("hunter2"), "{printed}");
}

#[test]
fn large_objects_decode_exactly_as_small_ones_do() {
    #[derive(Debug, Deserialize, PartialEq)]
    enum Mode {
        Off,
        Level(u8),
        Range { from: u8 },
    }
    #[derive(Debug, Deserialize, PartialEq)]
    struct Whole<T> {
        spec: T,
        after: Option<u8>,
    }
    fn differences<T: DeserializeOwned + Debug + PartialEq>() -> Vec<String> {
        let specs = r#"0 -0 -0.0 1.0 1e2 256 -1 0.1 16777217 18446744073709551615 18446744073709551616 1e400 null true
            "" "a" "ab" "1" "Off" [] [1] [1,2] [1,2,3] [1,2,"after",4] [[1,2,3],[4]] {} {"1":2} {"01":2} {"true":2}
            {"Off":null} {"Off":1} {"Level":1} {"Level":1,"after":2} {"Range":{"from":1}} {"Range":[1]} "Level"
            {"Range":{"from":1,"from":2}} {"a":1,"a":2}"#;
        let differs = |spec: &&str| {
            let json = with_spec("a", format!(r#"{spec},"after":1,"padding":"{}""#, "x".repeat(4096)));
            intern::<Whole<T>>(&json).decode().ok() != serde_json::from_slice(&json).ok()
        };
        specs
            .split_whitespace()
            .filter(differs)
            .map(|spec| format!("{spec} as {}", std::any::type_name::<T>()))
            .collect()
    }
    let found = [
        differences::<Value>(),
        differences::<u8>(),
        differences::<i64>(),
        differences::<u64>(),
        differences::<i128>(),
        differences::<f32>(),
        differences::<f64>(),
        differences::<bool>(),
        differences::<char>(),
        differences::<()>(),
        differences::<Option<String>>(),
        differences::<Mode>(),
        differences::<(u8, u8)>(),
        differences::<Vec<[u8; 1]>>(),
        differences::<BTreeMap<u8, u8>>(),
        differences::<BTreeMap<bool, u8>>(),
        differences::<BTreeMap<String, u8>>(),
    ];
    assert_eq!(found.concat(), [""; 0]);
}

#[test]
fn spellings_come_back_as_they_were_sent() {
    let far_apart = format!("[ \"{}\" ]", "x".repeat(200));
    let specs: [&[u8]; 9] = [
        far_apart.as_bytes(),
        b"[0,-0,1.0,1.10,1e2,1E+02,0.1e-0,1e400,123456789012345678901234567890]",
        br#"["\u0041A","\/","/","\u00E9\u00e9","\ud83e\udd80","\u0000","\\\"\\"]"#,
        b"{\"\xff\":\"\xc3\x28 \xed\xa0\x80 \x7f\"}",
        br#"["\ud800","\udc00\ud800","\ud800\u0041"]"#,
        br#"{"a":1,"a":2,"\u0061":3,"":{"":[]}}"#,
        b" {\n\t\"a b\" : [ 1 ,\r\n2 ] , \"c\" : { } } ",
        br#"["2026-01-02T03:04:05Z","0000-00-00T00:00:00Z","2026-19-39T39:69:69Z","2026-01-02t03:04:05z"]"#,
        br#"["00000000-0000-0000-0000-00000000000A","0123456789ABCDEF01","0123456789abcdef0","c"]"#,
    ];
    for spec in specs {
        oracle::check_reads(&round_trip(spec), &Tree::parse(&with_spec("c", spec)).unwrap());
    }
}

#[test]
fn broken_unicode_is_replaced_and_the_last_duplicate_wins() {
    let object = round_trip(b"{\"bytes\":\"a\xffb\",\"half\":\"a\\ud800b\",\"twice\":1,\"tw\\u0069ce\":2}");
    assert_eq!(object.get("/spec/bytes").unwrap().as_str().unwrap(), "a\u{fffd}b");
    assert_eq!(object.get("/spec/half").unwrap().as_str().unwrap(), "a\u{fffd}b");
    assert_eq!(object.get("/spec/twice").unwrap().as_i64(), Some(2));
    assert_eq!(object.decode().unwrap_err().kind(), ErrorKind::Decode);
}

#[test]
fn invalid_json_and_nameless_objects_are_refused() {
    let specs =
        "01 1. .5 +1 1e - tru nulll NaN 'a' \"\\x\" \"\\u12\" \"\u{1}\" [1,] [,1] [1} {,} {1:2} {\"a\"} {\"a\":} 1}";
    let wholes = ["", "null", "[]", "{}", r#"{"metadata":{"name":""}}"#, r#"{"metadata":{"name":1}}"#];
    for json in specs.split(' ').map(|spec| with_spec("a", spec)).chain(wholes.map(Vec::from)) {
        let error = Interner::new().intern::<()>(&json, None).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidObject, "{}", json.escape_ascii());
    }
}

#[test]
fn ten_thousand_levels_are_kept_and_never_recursed_into() {
    #[derive(Deserialize)]
    struct Shallow {
        metadata: Value,
    }
    for spec in [nested(10_000), r#"{"a":"#.repeat(10_000) + "1" + &"}".repeat(10_000)] {
        let object = round_trip(&spec);
        assert_eq!(object.get("/spec").unwrap().to_json(), spec.as_bytes());
        assert_eq!(object.decode().unwrap_err().kind(), ErrorKind::Decode);
        assert_eq!(object.decode_as::<Shallow>().unwrap().metadata, json!({"name": "c"}));
        assert!(object.differs_outside(&intern(with_spec("c", nested(9_999))), &Paths::heartbeats()));
    }
}

#[test]
fn the_depth_limit_is_exact_even_for_a_value_that_is_already_shared() {
    let (interner, deepest) = (Interner::new(), nested(10_099));
    let kept = ["a", "b", "c"].map(|name| interner.intern::<()>(&with_spec(name, &deepest), None).unwrap());
    for similar in [None, Some(&kept[0]), Some(&kept[2])] {
        let error = interner.intern(&with_spec("c", format!("[{deepest}]")), similar).unwrap_err();
        assert_eq!((error.kind(), error.key()), (ErrorKind::LimitExceeded, Some("c")));
        assert!(error.to_string().contains("10100"), "{error}");
    }
}

#[test]
fn a_hundred_thousand_keys_come_back() {
    let members: Vec<_> = (0..100_000).map(|number| format!(r#""key-{number}":{number}"#)).collect();
    let object = round_trip(format!("{{{}}}", members.join(",")));
    assert_eq!(object.get("/spec").unwrap().members().count(), 100_000);
    assert_eq!(object.get("/spec/key-99999").unwrap().as_i64(), Some(99_999));
}

#[test]
fn a_string_of_nine_megabytes_comes_back() {
    let object = round_trip(format!("\"{}\"", "some text".repeat(1 << 20)));
    assert_eq!(object.get("/spec").unwrap().to_json().len(), (9 << 20) + 2);
}

#[test]
fn more_shared_texts_than_short_ids_can_name_come_back() {
    let interner = Interner::new();
    let json = |number: usize| {
        let texts: Vec<_> = (0..500).map(|item| format!(r#""{:x>60}-{item}","{number}""#, number / 3)).collect();
        with_spec(&format!("object-{number}"), format!("[{}]", texts.join(",")))
    };
    let objects: Vec<Object<()>> = (0..270).map(|number| interner.intern(&json(number), None).unwrap()).collect();
    let shared = objects.iter().filter(|object| object.cached_len() < object.json_len() / 2).count();
    assert!(shared * 500 > 40_000, "only {shared} objects share their texts");
    for (number, object) in objects.into_iter().enumerate() {
        oracle::assert_bytes(&object.to_json(), &json(number));
    }
}

#[test]
fn an_object_with_nothing_to_share_costs_little_more_than_its_json() {
    let mut rng = fastrand::Rng::with_seed(1);
    let words: Vec<_> = (0..2_000).map(|_| format!(r#"{{"{}":[{}]}}"#, rng.u32(..), rng.u8(..))).collect();
    for spec in ["1".to_owned(), nested(5_000), format!("[{}]", words.join(",")), format!("[{}0]", "0,".repeat(9_000))]
    {
        let object: Object<()> = intern(with_spec("a", spec));
        assert!(object.cached_len() <= object.json_len() * 115 / 100 + 200, "{} bytes", object.cached_len());
    }
}

#[test]
#[ignore = "needs a folder of *.jsonl files, one object to a line, named by OBJECT_SAMPLES"]
fn every_sample_comes_back_byte_for_byte() {
    let folder = std::env::var_os("OBJECT_SAMPLES").expect("OBJECT_SAMPLES names a folder");
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut total = 0;
    for path in paths.filter(|path| path.extension().is_some_and(|extension| extension == "jsonl")) {
        let (interner, mut objects) = (Interner::new(), Vec::<Object<Value>>::new());
        let lines = || std::io::BufReader::new(std::fs::File::open(&path).unwrap()).split(b'\n').map(Result::unwrap);
        for line in lines() {
            objects.push(interner.intern(&line, objects.last()).unwrap());
        }
        for (index, (object, line)) in objects.iter().zip(lines()).enumerate() {
            let update = interner.intern(&line, Some(object)).unwrap();
            assert!(object.to_json() == line && update.to_json() == line, "{object:?} in {}", path.display());
            if index % (objects.len() / 20 + 1) == 0 {
                oracle::check_reads(object, &Tree::parse(&line).unwrap());
            }
        }
        println!("{}: {} objects", path.display(), objects.len());
        total += objects.len();
    }
    assert!(total > 0, "the folder has no samples");
}

//! Holds every read of an object to a plain tree and to serde_json. The fuzzers use these checks too.

use super::tree::{Tree, is_valid, unquote};
use kube_informer::{ErrorKind, Field, Interner, Object, Paths, Pointer};
use serde_json::Value;

/// Unescaped segments.
pub type Path = Vec<String>;

pub fn pointer(path: &[String]) -> String {
    path.iter().map(|segment| format!("/{}", segment.replace('~', "~0").replace('/', "~1"))).collect()
}

pub fn to_paths(paths: &[Path]) -> Paths {
    Paths::new(paths.iter().map(|path| pointer(path))).unwrap()
}

#[track_caller]
pub fn assert_bytes(found: &[u8], expected: &[u8]) {
    assert!(found == expected, "\n   found {}\nexpected {}", found.escape_ascii(), expected.escape_ascii());
}

/// The namespace, name, UID and resourceVersion in the first `metadata` that is an object; empty where there is no
/// string. `None` if one of them is there twice, since either may then count.
pub fn identity(tree: &Tree) -> Option<[String; 4]> {
    let metadata = tree.children().find(|(key, value)| key == "metadata" && matches!(value, Tree::Object(_)));
    let [namespace, name, uid, version] = ["namespace", "name", "uid", "resourceVersion"].map(|field| {
        let mut found = metadata.iter().flat_map(|(_, metadata)| metadata.children()).filter(|(key, _)| key == field);
        let text = found.next().and_then(|(_, value)| value.text()).unwrap_or_default();
        found.next().is_none().then_some(text)
    });
    Some([namespace?, name?, uid?, version?])
}

/// Interns `json`, and checks that it is accepted exactly if it is valid and has a name, and that it comes back.
pub fn intern(interner: &Interner, json: &[u8], similar: Option<&Object<Value>>) -> Option<Object<Value>> {
    let result = interner.intern(json, similar);
    let is_acceptable = match Tree::parse(json).as_ref().and_then(identity) {
        Some([_, name, ..]) => !name.is_empty(),
        None => is_valid(json) && result.is_ok(),
    };
    assert_eq!(result.is_ok(), is_acceptable, "{result:?} for {}", json.escape_ascii());
    let object = result.inspect_err(|error| assert_eq!(error.kind(), ErrorKind::InvalidObject)).ok()?;
    assert_bytes(&object.to_json(), json);
    assert_eq!(object.json_len(), json.len());
    Some(object)
}

/// Checks every read that takes one object.
pub fn check_reads(object: &Object<Value>, tree: &Tree) {
    if let Some([namespace, name, uid, version]) = identity(tree) {
        assert_eq!((object.name(), object.namespace().unwrap_or_default()), (&*name, &*namespace));
        assert_eq!(object.key(), if namespace.is_empty() { name } else { format!("{namespace}/{name}") });
        assert_eq!(object.uid().unwrap_or_default(), uid);
        assert_eq!(object.resource_version().unwrap_or_default(), version);
    }
    let strings = |map: &str| -> Vec<(String, Option<String>)> {
        let map = tree.get(&["metadata", map]).filter(|map| matches!(map, Tree::Object(_)));
        map.into_iter().flat_map(Tree::children).map(|(key, value)| (key, value.text())).collect()
    };
    let (labels, annotations) = (strings("labels"), strings("annotations"));
    let last = |map: &[(String, Option<String>)], key: &str| map.iter().rfind(|entry| entry.0 == key)?.1.clone();
    for (key, _) in &labels {
        assert_eq!(object.label(key), last(&labels, key).as_deref());
    }
    for (key, _) in &annotations {
        assert_eq!(object.annotation(key).as_deref(), last(&annotations, key).as_deref());
    }
    // Collected into a map, the labels must say what lookups say.
    let listed: Vec<_> = object.labels().map(|(key, value)| (key.to_owned(), Some(value.to_owned()))).collect();
    assert_eq!(listed.len(), labels.iter().filter(|(_, value)| value.is_some()).count());
    assert!(labels.iter().all(|(key, _)| last(&labels, key).is_none_or(|value| last(&listed, key) == Some(value))));
    let listed = object.annotations().map(|(key, value)| (key.into_owned(), Some(value.into_owned())));
    assert!(listed.eq(annotations.into_iter().filter(|(_, value)| value.is_some())));

    check_field(object.get("").unwrap(), tree);
    match (object.decode(), serde_json::from_slice::<Value>(&tree.compact())) {
        (Ok(found), Ok(expected)) => {
            assert_eq!(found, expected);
            assert_same_value(&serde_json::to_value(object).unwrap(), &expected);
        }
        (Err(error), Err(_)) => assert_eq!((error.kind(), error.key()), (ErrorKind::Decode, Some(object.key()))),
        (found, expected) => panic!("decoded {found:?}, expected {expected:?}"),
    }
}

fn check_field(field: Field<'_>, tree: &Tree) {
    assert_bytes(&field.to_json(), &tree.compact());
    let scalar = if let Tree::Scalar(text) = tree { String::from_utf8_lossy(text) } else { "".into() };
    assert_eq!(field.as_str().as_deref(), tree.text().as_deref());
    assert_eq!((field.as_i64(), field.as_f64()), (scalar.parse().ok(), scalar.parse().ok()));
    assert_eq!((field.as_bool(), field.is_null()), (scalar.parse().ok(), scalar == "null"));
    let members = field.members().map(|(key, value)| (Some(key.into_owned()), value));
    let found: Vec<_> = members.chain(field.elements().map(|value| (None, value))).collect();
    assert_eq!(found.len(), tree.items().count());
    for ((key, value), (expected_key, expected)) in found.into_iter().zip(tree.items()) {
        assert_eq!(key, expected_key.and_then(unquote));
        check_field(value, expected);
    }
    // What a lookup finds is read through outlines, which iterating does not use.
    check_lookups(field, tree, 2);
}

fn check_lookups(field: Field<'_>, tree: &Tree, levels: usize) {
    let names = tree.children().map(|(name, _)| name).take(40).chain(["absent".to_owned(), "99".to_owned()]);
    for path in names.filter(|_| levels > 0).map(|name| [name]) {
        let (found, expected) = (field.get(&pointer(&path)), tree.get(&path));
        assert_eq!(found.map(|field| field.to_json().into_owned()), expected.map(Tree::compact), "{path:?}");
        found.zip(expected).into_iter().for_each(|(found, expected)| check_lookups(found, expected, levels - 1));
    }
}

/// serde_json's own floats may be off in the last places.
pub fn assert_same_value(found: &Value, expected: &Value) {
    match (found, expected) {
        (Value::Number(a), Value::Number(b)) if a.is_f64() && b.is_f64() => {
            let (a, b) = (a.as_f64().unwrap(), b.as_f64().unwrap());
            assert!((a - b).abs() <= b.abs() * 1e-14 + 1e-320, "decoded {a:e}, expected {b:e}");
        }
        (Value::Array(a), Value::Array(b)) if a.len() == b.len() => {
            a.iter().zip(b).for_each(|(a, b)| assert_same_value(a, b));
        }
        (Value::Object(a), Value::Object(b)) if a.len() == b.len() => {
            b.iter().for_each(|(key, b)| assert_same_value(&a[key], b));
        }
        _ => assert_eq!(found, expected),
    }
}

/// What is left of the paths that lead into the child with this name.
pub fn below<'a>(paths: &[&'a [String]], name: &str) -> Vec<&'a [String]> {
    paths.iter().filter(|path| path[0] == name || path[0] == "*").map(|path| &path[1..]).collect()
}

fn select(tree: &Tree, paths: &[&[String]]) -> Vec<Vec<u8>> {
    if paths.iter().any(|path| path.is_empty()) {
        return vec![tree.compact()];
    }
    let children = tree.children().filter(|_| !paths.is_empty());
    children.flat_map(|(name, child)| select(child, &below(paths, &name))).collect()
}

/// The part inside or outside the paths, with each element beside its position. What holds nothing of it vanishes.
fn part(tree: &Tree, paths: &[&[String]], inside: bool) -> Option<Tree> {
    let is_covered = paths.iter().any(|path| path.is_empty());
    if is_covered || paths.is_empty() || matches!(tree, Tree::Scalar(_)) {
        return (is_covered == inside).then(|| Tree::Array(vec![tree.clone()]));
    }
    let parts = tree.items().zip(tree.children()).filter_map(|((key, _), (name, child))| {
        Some((key.unwrap_or(name.as_bytes()).to_vec(), part(child, &below(paths, &name), inside)?))
    });
    Some(parts.collect::<Vec<_>>()).filter(|parts| !parts.is_empty()).map(Tree::Object)
}

/// Checks reads by path, and every comparison of two objects.
pub fn check_paths((a, tree_a): (&Object<Value>, &Tree), (b, tree_b): (&Object<Value>, &Tree), paths: &[Path]) {
    let context = || format!("{paths:?}\n{}\n{}", a.to_json().escape_ascii(), b.to_json().escape_ascii());
    assert_eq!(a == b, tree_a == tree_b, "{}", context());
    let value = serde_json::from_slice::<Value>(&a.to_json()).ok();
    for path in paths {
        let (pointer, expected) = (pointer(path), tree_a.get(path));
        let found = a.get(&pointer);
        let json = found.map(|field| field.to_json().into_owned());
        let Ok(checked) = Pointer::new(&pointer) else {
            assert!(path.iter().any(|segment| segment == "*"));
            let named = select(tree_a, &[path]);
            assert!(json.map_or(named.is_empty(), |json| named.contains(&json)), "{}", context());
            let differs = part(tree_a, &[path], true) != part(tree_b, &[path], true);
            assert_eq!(a.differs_at(b, &pointer), differs, "{}", context());
            continue;
        };
        assert_eq!(json, expected.map(Tree::compact), "{}", context());
        assert!(a.at(&checked) == found, "{}", context());
        assert_eq!(a.differs_at(b, &pointer), expected != tree_b.get(path), "{}", context());
        if let Some(value) = &value {
            assert_eq!(found.map(|field| field.decode::<Value>().unwrap()).as_ref(), value.pointer(&pointer));
        }
    }
    let (parsed, paths) = (to_paths(paths), paths.iter().map(Vec::as_slice).collect::<Vec<_>>());
    let selected: Vec<_> = a.select(&parsed).into_iter().map(|field| field.to_json().into_owned()).collect();
    assert_eq!(selected, select(tree_a, &paths), "{}", context());
    let named = a.select_with_paths(&parsed);
    for path in &paths {
        let found = named.iter().filter(|(name, _)| *name == pointer(path)).map(|(_, field)| field.to_json());
        assert_eq!(found.collect::<Vec<_>>(), select(tree_a, &[path]), "{}", context());
    }
    let differs = |inside| part(tree_a, &paths, inside) != part(tree_b, &paths, inside);
    assert_eq!(a.differs_within(b, &parsed), differs(true), "{}", context());
    assert_eq!(a.differs_outside(b, &parsed), differs(false), "{}", context());
}

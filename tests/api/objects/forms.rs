//! Each form that a value can be stored in gives its bytes back, as does what narrowly misses that form.

use super::{oracle, tree::Tree};
use base64::{Engine, engine::general_purpose::STANDARD};
use kube_informer::{Interner, Object, Paths};
use serde_json::Value;

/// A literal of seven digits, with its tag.
const NUMBER_COST: usize = 8;

fn json(number: usize, version: usize, spec: &str) -> String {
    format!(r#"{{"metadata":{{"name":"object-{number}","resourceVersion":"{version}"}},"spec":{spec}}}"#)
}

fn checked(interner: &Interner, json: &str, similar: Option<&Object<Value>>) -> Object<Value> {
    let object = oracle::intern(interner, json.as_bytes(), similar).unwrap();
    oracle::check_reads(&object, &Tree::parse(json.as_bytes()).unwrap());
    assert_eq!(object.decode_as::<Value>().unwrap(), serde_json::from_str::<Value>(json).unwrap());
    object
}

/// Stores each spec as a new object, as a repeat of itself, and as an update of the one before. Returns what the last
/// spec takes as a new object.
fn cost_of_last(specs: impl IntoIterator<Item = String>) -> usize {
    let (interner, paths) = (Interner::new(), Paths::new(["/spec"]).unwrap());
    let (mut objects, mut updates, mut last_spec) = (Vec::<Object<Value>>::new(), Vec::new(), String::new());
    // The first objects teach the dictionary what lies around the spec, and the last of them shows what that takes.
    for (number, spec) in (100..).zip((1_000_000..1_000_060).map(|number| number.to_string()).chain(specs)) {
        let object = checked(&interner, &json(number, 1, &spec), objects.last());
        assert!(!checked(&interner, &json(number, 2, &spec), Some(&object)).differs_within(&object, &paths));
        if let Some(before) = objects.last() {
            let updated = checked(&interner, &json(number - 1, 2, &spec), Some(before));
            assert_eq!(updated.differs_within(before, &paths), spec != last_spec);
            // A fragment would go with the update that brought it.
            updates.push(updated);
        }
        objects.push(object);
        last_spec = spec;
    }
    objects.last().unwrap().cached_len() + NUMBER_COST - objects[59].cached_len()
}

fn quoted(texts: &str) -> impl Iterator<Item = String> {
    texts.split_whitespace().map(|text| format!(r#""{text}""#))
}

fn noise(seed: usize, len: usize) -> Vec<u8> {
    let mut rng = fastrand::Rng::with_seed(seed as u64);
    std::iter::repeat_with(|| rng.u8(..)).take(len).collect()
}

fn letters(seed: usize, len: usize) -> String {
    noise(seed, len).into_iter().map(|byte| char::from(b'g' + byte % 20)).collect()
}

#[test]
fn addresses_keep_their_spelling() {
    let misses = "01.2.3.4 1.2.3.256 1.2.3 1.2.3. 1..2.3 1.2.3.4.5 1.2.3/4 1/2.3.4 1.2.3.4/ 1.2.3.4/08 1.2.3.4/2/3";
    let hits = "0.0.0.0 255.255.255.255/255 10.0.100.9/0 192.168.100.200";
    assert!(cost_of_last(quoted(misses).chain(quoted(hits))) <= 5);
}

#[test]
fn times_of_any_century_come_back() {
    let times = "0001-01-01T00:00:00Z 1999-12-31T23:59:59Z 2100-01-01T00:00:00Z 3026-01-01T00:00:00Z \
                 2026-16-32T32:64:64Z 2000-00-00T00:00:00Z 2063-12-31T23:59:59Z 2099-15-31T31:63:63Z";
    assert!(cost_of_last(quoted(times)) <= 5);
}

#[test]
fn literals_and_objects_of_every_small_length_come_back() {
    cost_of_last((0..300).map(|len| format!(r#"{{"at":"2026-01-02T03:04:05Z","text":"{}."}}"#, letters(len, len))));
}

#[test]
fn digests_share_what_comes_before_them() {
    let digest = |seed, len| noise(seed, len).iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    assert!(cost_of_last((0..12).map(|seed| format!(r#""containerd://{}""#, digest(seed, 32)))) <= 37);
    cost_of_last((0..8).map(|seed| format!(r#""{}/{}""#, letters(0, 300), digest(seed, 300))));
}

#[test]
fn a_string_that_differs_from_its_neighbour_in_one_stretch_stores_only_that() {
    let id = |number| format!(r#""cloud://0000-1111-2222-3333/pool-40880789/machines/{number}/disk-0""#);
    assert!(cost_of_last((500..512).map(id)) <= 7);
    // The stretch may be empty, may be long, and may cut an escape.
    cost_of_last((0..24).map(|n| format!(r#""{}\"{}\\{}""#, letters(0, 900), letters(n, n % 3 * 150), letters(1, 9))));
}

#[test]
fn a_long_string_that_is_like_its_neighbour_stores_the_differences() {
    let document = |seed: usize| {
        let lines = (0..8).map(|line| format!(r"{}: {}\n", letters(line, 120), letters(seed * 8 + line + 99, 6)));
        format!(r#""{}""#, lines.collect::<String>())
    };
    assert!(cost_of_last((0..8).map(document)) < 200);
}

#[test]
fn a_string_that_could_be_compressed_alone_stores_the_differences_too() {
    let document = |seed: usize| {
        let line = |n| format!(r"{}: {}\n{}", letters(n, 120), letters(seed * 8 + n + 99, 6), "and so on, ".repeat(9));
        format!(r#""{}""#, (0..8).map(line).collect::<String>())
    };
    assert!(cost_of_last((0..8).map(document)) < 300);
}

#[test]
fn base64_keeps_its_spelling() {
    let body = STANDARD.encode(noise(1, 300));
    let endings = ["", "QQ==", "QR==", "QUI=", "QUJ=", "QQ", "QQ=", "QQ==QQ==", "====", r"\n", "-_-_", r"\/\/"];
    cost_of_last(endings.map(|ending| format!(r#""{body}{ending}""#)));
    cost_of_last(endings.map(|ending| format!(r#""{}""#, STANDARD.encode(format!("{body}{ending}")))));
    let layered = |layers| (0..layers).fold(noise(2, 3000), |bytes, _| STANDARD.encode(bytes).into_bytes());
    let cost = |layers| cost_of_last(quoted(str::from_utf8(&layered(layers)).unwrap()));
    assert!(cost(1) < 3020 && cost(2) < 3020 && cost(3) < 4020);
    assert!(cost_of_last(quoted(&STANDARD.encode("a line of a file\n".repeat(500)))) < 200);
}

#[test]
fn long_texts_are_compressed_and_can_be_read_inside() {
    assert!(cost_of_last([format!(r#""{}""#, r"a \u00e9 line\n".repeat(500))]) < 200);
    let spec = |seed| {
        let member = |n| format!(r#""{}":{{"description":"what the field is for","enum":[{n},null]}}"#, letters(n, 5));
        let schema = |first: usize| (first..first + 30).map(member).collect::<Vec<_>>().join(",");
        format!(r#"{{"versions":[{{"schema":{{{}}},"others":[2,{{{}}}]}}]}}"#, schema(seed), schema(seed + 500))
    };
    assert!(cost_of_last([spec(0)]) < spec(0).len() / 2);
    cost_of_last([0, 0, 1, 100, 0].map(spec));

    let object: Object<Value> = Interner::new().intern(json(1, 1, &spec(0)).as_bytes(), None).unwrap();
    let paths = Paths::new(["/spec/versions/*/*/*/enum/0"]).unwrap();
    assert!(object.select(&paths).iter().map(|field| field.as_i64().unwrap()).eq(0..30));
}

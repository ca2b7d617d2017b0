//! The watch and list decoders in any chunking, against serde_json and a plain parser.
//!
//! The first byte of the input sets the size limit, the second the chunking, and the rest is the body.
#![no_main]

#[expect(dead_code)]
#[path = "../../tests/api/objects/oracle.rs"]
mod oracle;
#[path = "../../tests/api/objects/tree.rs"]
mod tree;

use kube_informer::fuzzing::{self, Part};
use serde::de::IgnoredAny;
use tree::Tree;

fn text(tree: &Tree, path: &[&str]) -> String {
    tree.get(path).and_then(Tree::text).unwrap_or_default()
}

/// Whether this is an object in which no key repeats, down to `levels`.
fn is_plain(tree: &Tree, levels: usize) -> bool {
    let keys: std::collections::BTreeSet<_> = tree.children().map(|(key, _)| key).collect();
    let is_plain_below = |(_, child): (_, &Tree)| !matches!(child, Tree::Object(_)) || is_plain(child, levels - 1);
    matches!(tree, Tree::Object(members) if members.len() == keys.len())
        && (levels == 0 || tree.items().all(is_plain_below))
}

/// `expected` is the object with its type filled in, and `sent` the lengths between which it was on the wire.
fn check_object(part: Option<&Part>, expected_kind: &str, expected: &Tree, sent: [usize; 2], limit: usize) {
    let Some(Part::Object { kind, key, json }) = part else { panic!("expected an object, found {part:?}") };
    assert_eq!(*kind, expected_kind);
    match json {
        Some(json) => assert!(sent[0] <= limit && Tree::parse(json).as_ref() == Some(expected), "{part:?}"),
        None => assert!(sent[1] > limit, "refused below the limit"),
    }
    let is_readable = json.is_some() || (is_plain(expected, 1) && !expected.compact().contains(&b'\\'));
    if let Some([namespace, name, ..]) = oracle::identity(expected).filter(|_| is_readable && sent[1] < 4000) {
        assert_eq!(*key, if namespace.is_empty() { name } else { format!("{namespace}/{name}") });
    }
}

/// Every event up to the first that is not well formed must come out, whatever follows it.
fn check_watch(body: &[u8], parts: &[Part], limit: usize) -> Option<()> {
    let (mut values, mut parts) = (serde_json::Deserializer::from_slice(body).into_iter::<IgnoredAny>(), parts.iter());
    loop {
        let start = values.byte_offset();
        let Some(value) = values.next() else {
            assert_eq!(parts.next(), None);
            return Some(());
        };
        let raw = value.ok().map(|_| body[start..values.byte_offset()].trim_ascii())?;
        let event = Tree::parse(raw).filter(|event| is_plain(event, 0))?;
        let object = event.get(&["object"]).filter(|object| matches!(object, Tree::Object(_)))?;
        // A line that starts like an event is taken for one, and the skimmer of large events reads no escaped keys.
        if raw.windows(10).any(|window| window == b"\n{\"type\":\"") || (raw.len() > limit && raw.contains(&b'\\')) {
            return None;
        }
        // Once the server has ended a line, what is on the last and unfinished one may still be waiting for the newline.
        let (before, after) = body.split_at(values.byte_offset());
        if before.contains(&b'\n') && !after.contains(&b'\n') && !body.trim_ascii_end().ends_with(b"}") {
            return None;
        }
        let part = parts.next();
        match &*text(&event, &["type"]) {
            kind @ ("ADDED" | "MODIFIED" | "DELETED") => {
                check_object(part, kind, object, [object.compact().len(), raw.len()], limit);
            }
            "BOOKMARK" if raw.len() <= limit && is_plain(object, 2) => {
                let version = text(object, &["metadata", "resourceVersion"]);
                let marker = text(object, &["metadata", "annotations", "k8s.io/initial-events-end"]);
                assert_eq!(part, Some(&Part::Bookmark { version, ends_initial_events: marker == "true" }));
            }
            "BOOKMARK" => assert!(matches!(part, Some(Part::Bookmark { .. }))),
            "ERROR" => assert_eq!(part, Some(&Part::Status)),
            _ => {
                assert_eq!(part, Some(&Part::Malformed));
                return Some(());
            }
        }
    }
}

fn check_list(body: &[u8], parts: &[Part], limit: usize) -> Option<()> {
    let list = Tree::parse(body).filter(|list| is_plain(list, 0))?;
    let (kind, api_version) = (text(&list, &["kind"]), text(&list, &["apiVersion"]));
    let kind = kind.strip_suffix("List").filter(|kind| !kind.is_empty() && !api_version.is_empty())?;
    let metadata =
        list.get(&["metadata"]).filter(|metadata| is_plain(metadata, 0) && metadata.compact().len() < 256)?;
    let Tree::Array(items) = list.get(&["items"])? else { return None };
    let end = Part::End { version: text(metadata, &["resourceVersion"]), next_token: text(metadata, &["continue"]) };
    assert_eq!(parts.get(items.len()..), Some(&[end][..]));
    let spacing = body.len() - list.compact().len();
    for (item, part) in items.iter().zip(parts) {
        let (mut expected, len) = (item.clone(), item.compact().len());
        let Some([_, name, ..]) = oracle::identity(item) else { continue };
        if let Tree::Object(members) = &mut expected {
            for (key, value) in [("apiVersion", &*api_version), ("kind", kind)] {
                if !name.is_empty() && item.get(&[key]).is_none() {
                    let [key, value] = [key, value].map(|text| serde_json::to_vec(text).unwrap());
                    members.insert(0, (key, Tree::Scalar(value)));
                }
            }
        }
        check_object(Some(part), "", &expected, [len, len + spacing], limit);
    }
    Some(())
}

fn run(input: &[u8]) {
    let [limit, chunking, body @ ..] = input else { return };
    let limit = if limit % 4 == 0 { usize::from(*limit) } else { 1 << 20 };
    let (mut rng, mut rest) = (fastrand::Rng::with_seed((*chunking).into()), body);
    let frame = || rest.split_off(..rng.usize(..=usize::from(*chunking) + 1).min(rest.len()));
    let mut frames: Vec<_> = std::iter::from_fn(frame).take(body.len()).collect();
    frames.push(rest);
    for frames in [&frames[..], &[body]] {
        check_watch(body, &fuzzing::watch(frames, limit), limit);
    }
    let parts = fuzzing::list(&frames, limit);
    assert_eq!(parts, fuzzing::list(&[body], limit), "the chunking changed the result");
    check_list(body, &parts, limit);
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| run(input));

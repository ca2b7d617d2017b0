//! Interns, edits, copies and drops objects in one dictionary, and holds each to serde_json and a plain parser.
//!
//! Each line of the input is one step: a letter, a byte that picks a living object, and the rest.
#![no_main]

#[path = "../../tests/api/objects/oracle.rs"]
mod oracle;
#[path = "../../tests/api/objects/tree.rs"]
mod tree;

use base64::{Engine, engine::general_purpose::STANDARD};
use kube_informer::{Interner, Object, fuzzing};
use serde_json::Value;
use tree::Tree;

fn replace_all(mut text: &[u8], old: &[u8], new: &[u8]) -> Vec<u8> {
    let mut replaced = Vec::new();
    while let Some(at) = text.windows(old.len()).position(|window| window == old) {
        replaced.extend([&text[..at], new].concat());
        text = &text[at + old.len()..];
    }
    [&replaced, text].concat()
}

fn run(input: &[u8]) {
    let (interner, mut alive) = (Interner::new(), Vec::<(Object<Value>, Vec<u8>)>::new());
    for line in input.split(|&byte| byte == b'\n').take(24) {
        let [step, pick, rest @ ..] = line else { continue };
        let pick = alive.len().saturating_sub(1 + usize::from(*pick % 16));
        let mut similar = alive.get(pick).map(|(object, _)| object.clone());
        let texts = match (step, rest, alive.get(pick)) {
            (b'd', _, Some(_)) => {
                let (object, json) = alive.remove(pick);
                oracle::assert_bytes(&object.to_json(), &json);
                continue;
            }
            (b'a', _, Some((object, json))) => {
                if let Some(again) = fuzzing::encode_again(object, &alive[alive.len() - 1].0) {
                    oracle::assert_bytes(&again.to_json(), json);
                    alive[pick].0 = again;
                }
                continue;
            }
            // Neighbours under other names, which makes their common parts shared.
            (b'n', _, Some((object, json))) if json.len() < 8192 => {
                let name = |last| [&rest[..rest.len().min(16)], &[last]].concat();
                b"xyz".map(|last| replace_all(json, object.name().as_bytes(), &name(last))).into()
            }
            // An edit: where, how many bytes go, and what comes.
            (b'e', [high, low, gone, new @ ..], Some((_, json))) => {
                let (before, after) = json.split_at(usize::from(u16::from_be_bytes([*high, *low])) % json.len());
                vec![[before, new, after.get(usize::from(gone % 48)..).unwrap_or_default()].concat()]
            }
            // A long text, which a fuzzer would hardly find: layers of base64, or repeats at the level that is compressed.
            (b'l', [count, layers, part @ ..], _) if part.len() <= 256 => {
                let repeated = vec![part; usize::from(count % 32) + 1].join(&b',');
                let value = match layers % 4 {
                    0 => [b"[[[[", &*repeated, b"]]]]"].concat(),
                    layers => {
                        let encoded = (0..layers).fold(repeated, |text, _| STANDARD.encode(text).into_bytes());
                        [b"\"", &*encoded, b"\""].concat()
                    }
                };
                vec![[br#"{"metadata":{"name":"long-text"},"spec":"#, &*value, b"}"].concat()]
            }
            _ => vec![rest.to_vec()],
        };
        let before = alive.len();
        for json in texts {
            if let Some(object) = oracle::intern(&interner, &json, similar.as_ref()) {
                similar = Some(object.clone());
                alive.push((object, json));
            }
        }
        if let Some((object, json)) = alive[before..].last()
            && let Some(tree) = Tree::parse(json)
        {
            // Unlike `decode`, these go by the pieces.
            if let Ok(expected) = serde_json::from_slice(json) {
                oracle::assert_same_value(&object.decode_as().unwrap(), &expected);
            }
            if let Some((other, json)) = alive.get(pick)
                && let Some(other_tree) = Tree::parse(json)
            {
                let inside = ["spec", "*", "*", "*", "0"].map(String::from).to_vec();
                oracle::check_paths((object, &tree), (other, &other_tree), &[inside]);
            }
            oracle::check_reads(object, &tree);
        }
    }
    for (object, json) in alive {
        oracle::assert_bytes(&object.to_json(), &json);
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| run(input));

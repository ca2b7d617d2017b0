//! Deserializing from the stored form, serializing, and lookups, against serde_json and a plain parser.
//!
//! The first two lines of the input are two values of `spec`, and each further line is a path below it. The whole input
//! seeds a type that reads erratically.
#![no_main]

#[allow(dead_code, reason = "each target uses a part")]
#[path = "../../tests/api/objects/oracle.rs"]
mod oracle;
#[path = "../../tests/api/objects/tree.rs"]
mod tree;
#[path = "../../tests/api/objects/types.rs"]
mod types;

use kube_informer::{Field, Interner};
use tree::Tree;

fn check_decodes(field: Field<'_>, seed: u64, levels: usize) {
    types::check_field(field, seed);
    for child in field.members().map(|(_, value)| value).chain(field.elements()).take(3).filter(|_| levels > 0) {
        check_decodes(child, seed + 1, levels - 1);
    }
}

fn run(input: &[u8]) -> Option<()> {
    let mut lines = input.split(|&byte| byte == b'\n');
    let first = lines.next()?;
    let second = lines.next().unwrap_or(first);
    let seed = input.iter().fold(0u32, |seed, &byte| seed.wrapping_mul(31).wrapping_add(byte.into())).into();
    let json = |name: &str, spec| [br#"{"metadata":{"name":""#, name.as_bytes(), br#""},"spec":"#, spec, b"}"].concat();

    // These are stored as literals, as one fragment, as runs around what differs, and as an update.
    let (interner, mut known) = (Interner::new(), Vec::new());
    for (name, spec) in [("a", first), ("b", first), ("c", first), ("d", second), ("object", first), ("object", second)]
    {
        known.push(oracle::intern(&interner, &json(name, spec), known.last())?);
    }
    let object = &known[[0, 2, 3, 4, 5][seed as usize % 5]];
    types::check_object(object, seed);
    check_decodes(object.get("/spec")?, seed, 2);
    let (tree, first_tree) = (Tree::parse(&object.to_json())?, Tree::parse(&known[0].to_json())?);
    oracle::check_reads(object, &tree);
    let path = |line| format!("spec{}", String::from_utf8_lossy(line)).split('/').take(8).map(String::from).collect();
    oracle::check_paths((object, &tree), (&known[0], &first_tree), &lines.take(3).map(path).collect::<Vec<_>>());
    Some(())
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    _ = run(input);
});

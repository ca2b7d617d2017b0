//! Path reads, differences and pruning, against serde_json and a plain parser.
//!
//! The first two lines of the input are two values of `spec`, and each further line is a path below it.
#![no_main]

#[expect(dead_code)]
#[path = "../../tests/api/objects/oracle.rs"]
mod oracle;
#[path = "../../tests/api/objects/tree.rs"]
mod tree;

use kube_informer::{Interner, fuzzing};
use oracle::Path;
use tree::Tree;

/// What is inside or outside the paths, and every container that they lead into.
fn prune(tree: &Tree, paths: &[&[String]], inside: bool) -> Option<Tree> {
    let is_covered = paths.iter().any(|path| path.is_empty());
    if is_covered || paths.is_empty() || matches!(tree, Tree::Scalar(_)) {
        return (is_covered == inside).then(|| tree.clone());
    }
    let kept = tree.items().zip(tree.children()).filter_map(|((key, _), (name, child))| {
        Some((key.unwrap_or_default().to_vec(), prune(child, &oracle::below(paths, &name), inside)?))
    });
    Some(match tree {
        Tree::Object(_) => Tree::Object(kept.collect()),
        _ => Tree::Array(kept.map(|(_, value)| value).collect()),
    })
}

fn run(input: &[u8]) -> Option<()> {
    let mut lines = input.split(|&byte| byte == b'\n');
    let (old, new) = (lines.next()?, lines.next()?);
    let path = |line| format!("spec{}", String::from_utf8_lossy(line)).split('/').take(8).map(String::from).collect();
    let paths: Vec<Path> = lines.take(6).map(path).collect();
    let json = |name: &str, spec| [br#"{"metadata":{"name":""#, name.as_bytes(), br#""},"spec":"#, spec, b"}"].concat();

    let (text, slices) = (json("d", new), paths.iter().map(Vec::as_slice).collect::<Vec<_>>());
    let tree = Tree::parse(&text);
    for inside in [false, true] {
        let pruned = fuzzing::prune(&text, oracle::to_paths(&paths), inside);
        if let Some(tree) = tree.as_ref().filter(|_| !paths.is_empty()) {
            assert_eq!(Tree::parse(&pruned.unwrap()), prune(tree, &slices, inside));
        }
    }

    // The first neighbour shares nothing, and the last as much as it can.
    let (interner, tree, mut known) = (Interner::new(), tree?, Vec::new());
    for name in ["a", "b", "c", "d"] {
        known.push(oracle::intern(&interner, &json(name, old), known.last())?);
    }
    let update = oracle::intern(&interner, &text, known.last())?;
    for (name, object) in [("a", &known[0]), ("d", &known[3])] {
        let old_tree = Tree::parse(&json(name, old))?;
        oracle::check_paths((&update, &tree), (object, &old_tree), &paths);
        oracle::check_paths((object, &old_tree), (&update, &tree), &paths);
    }
    Some(())
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    _ = run(input);
});

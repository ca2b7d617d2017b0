//! Families of similar, changed and damaged objects, interned and dropped in any order.

use super::{family::Family, oracle, tree::Tree, types};
use kube_informer::{Interner, Object};
use serde_json::Value;

#[derive(Default, Debug)]
struct Seen {
    refused: usize,
    accepted: usize,
    large: usize,
    mostly_shared: usize,
}

/// Says which seed to rerun when a check fails.
struct Seed(u64);

impl Drop for Seed {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("failed with seed {}", self.0);
        }
    }
}

fn run_family(seed: u64, seen: &mut Seen) {
    let _seed = Seed(seed);
    let (mut family, interner, stranger) = (Family::new(seed), Interner::new(), Interner::new());
    let ancestor = family.ancestor();
    let mut alive: Vec<(Object<Value>, Tree, Vec<u8>)> = Vec::new();
    for step in 0..60 {
        let parent = alive.get(family.rng.usize(..alive.len().max(1))).cloned();
        let mut tree = parent.as_ref().map_or(&ancestor, |(_, tree, _)| tree).clone();
        if step < 12 || family.rng.u8(..3) == 0 {
            family.rename(&mut tree, step);
        }
        if family.rng.u8(..8) > 0 {
            family.next_version(&mut tree);
        }
        let changes = family.rng.choice([0, 1, 1, 1, 2, 6]).unwrap();
        let changed = (0..changes).map(|_| family.mutate(&mut tree)).collect();
        let json = if family.rng.u8(..10) == 0 { family.spaced(&tree) } else { tree.compact() };
        let similar = parent.as_ref().map(|(object, ..)| object).filter(|_| family.rng.u8(..10) > 0);

        for _ in 0..3 {
            let mut damaged = json.clone();
            family.corrupt(&mut damaged);
            seen.refused += usize::from(oracle::intern(&interner, &damaged, similar).is_none());
        }
        let interner = if family.rng.u8(..20) == 0 { &stranger } else { &interner };
        let Some(object) = oracle::intern(interner, &json, similar) else { continue };
        seen.accepted += 1;
        seen.large += usize::from(json.len() >= 2048);
        seen.mostly_shared += usize::from(object.cached_len() < json.len() / 2);
        if step % 3 == 0 {
            oracle::check_reads(&object, &tree);
            types::check_object(&object, family.rng.u64(..));
        }
        if let Some((old, old_tree, _)) = &parent {
            oracle::check_paths((&object, &tree), (old, old_tree), &family.paths(&tree, changed));
        }
        alive.push((object, tree, json));
        while !alive.is_empty() && family.rng.usize(..40) < alive.len() {
            let (object, _, json) = alive.swap_remove(family.rng.usize(..alive.len()));
            oracle::assert_bytes(&object.to_json(), &json);
        }
    }
    drop((interner, stranger));
    family.rng.shuffle(&mut alive);
    for (object, _, json) in alive {
        oracle::assert_bytes(&object.to_json(), &json);
    }
}

/// `OBJECT_SEEDS` sets how many families there are.
#[test]
fn families_of_objects_are_accepted_kept_and_read_as_a_plain_parser_would() {
    let mut seen = Seen::default();
    let seeds = std::env::var("OBJECT_SEEDS").map_or(18, |seeds| seeds.parse().unwrap());
    (0..seeds).for_each(|seed| run_family(seed, &mut seen));
    assert!([seen.refused, seen.large, seen.mostly_shared].iter().all(|&count| count > seen.accepted / 10), "{seen:?}");
}

#[test]
fn every_change_of_one_byte_is_noticed_where_the_rest_matches_a_known_object() {
    let json = |name: &str| {
        let rest = r#""spec":{"ports":[80,443,1234567],"on":true,"pairs":[{"left":"some text","right":[]},null]},"#;
        let unique = format!(r#""at":"2026-01-02T03:04:05Z","digest":"sha256:0123456789abcdef0{name}","n":10"#);
        format!(r#"{{"metadata":{{"name":"{name}"}},{rest}{unique}}}"#).into_bytes()
    };
    let (interner, mut known) = (Interner::new(), Vec::new());
    for name in ["a", "b", "c", "d", "e", "f"] {
        known.push(oracle::intern(&interner, &json(name), known.last()).unwrap());
    }
    let original = json("f");
    for (at, &byte) in (0..original.len()).flat_map(|at| b"{}[],:\"\\0 ".iter().map(move |byte| (at, byte))) {
        let (before, after) = original.split_at(at);
        for damaged in [[before, &[byte], after], [before, &[byte], &after[1..]], [before, &[], &after[1..]]] {
            for similar in &known[4..] {
                oracle::intern(&interner, &damaged.concat(), Some(similar));
            }
        }
    }
}

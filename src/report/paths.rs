//! Finds the paths that take the most memory.
//!
//! The length of a path's JSON says little, since what objects have in common is stored once. So a sample is stored
//! again without each candidate, and the difference is what that one costs.

use super::Part;
use crate::{
    json::{self, Paths, Selection},
    object::{Field, Interned, Interner, Stored},
    store::{Cache, Tally},
    wire::IDENTITY,
};
use std::{borrow::Cow, cmp::Reverse, collections::BTreeMap, sync::Arc};

const MAX_SAMPLE: usize = 256;
const MAX_SAMPLE_BYTES: usize = 2 << 20;
const MAX_CANDIDATES: usize = 16;
/// A path that would save less than one part in so many is not named.
const SMALLEST_SHARE: f64 = 100.0;
const BYTES_PER_TURN: usize = 128 << 10;
/// The keys of other members, such as `data` or the annotations, are contents too, and may not be named.
const SECTIONS: [&str; 3] = ["metadata", "spec", "status"];
const LAST_APPLIED: &str = "/metadata/annotations/kubectl.kubernetes.io~1last-applied-configuration";

pub(super) async fn weigh(cache: Arc<Cache>) -> Vec<Part> {
    let ((objects, json_bytes), footprint) = (cache.size(), cache.footprint());
    let wanted = (MAX_SAMPLE_BYTES * objects / json_bytes.max(1)).clamp(2, MAX_SAMPLE);
    let step = objects.div_ceil(wanted).max(1);
    let sample: Vec<_> = cache.snapshot().iter().step_by(step).map(|(_, entry)| entry.interned.clone()).collect();
    drop(cache);

    let (whole, actual) = (project(&sample, None, objects).await, footprint.objects.bytes + footprint.dictionary.bytes);
    let mut parts = Vec::new();
    for (path, occurrences) in candidates(&sample).await {
        let without = project(&sample, Some(Selection::Except(Paths::trusted([&path]))), objects).await;
        let share = (whole - without) / whole;
        if share * SMALLEST_SHARE >= 1.0 {
            let saved = Tally { count: occurrences * objects / sample.len(), bytes: (share * actual as f64) as usize };
            parts.push(Part::estimated(path, saved));
        }
    }
    parts.sort_by_key(|part| Reverse(part.bytes));
    parts
}

/// The paths with the most JSON, each with the number of the objects that have it.
async fn candidates(sample: &[Interned]) -> Vec<(String, usize)> {
    let (mut found, mut turn) = (BTreeMap::<String, Tally>::new(), Turn(0));
    for object in sample {
        let escape = |key: Cow<'_, str>| key.replace('~', "~0").replace('/', "~1");
        let mut note = |path: String, value: Field<'_>| {
            let tally = found.entry(path).or_insert(Tally { count: 0, bytes: 0 });
            *tally = Tally { count: tally.count + 1, bytes: tally.bytes + value.to_json().len() };
        };
        for (key, value) in object.root().members() {
            if SECTIONS.contains(&&*key) {
                value.members().for_each(|(inner, value)| note(format!("/{key}/{}", escape(inner)), value));
            } else {
                note(format!("/{}", escape(key)), value);
            }
        }
        object.root().get(LAST_APPLIED).into_iter().for_each(|value| note(LAST_APPLIED.into(), value));
        turn.spend(object).await;
    }
    let mut found: Vec<_> = found.into_iter().filter(|(path, _)| !IDENTITY.contains(&&**path)).collect();
    found.sort_by_key(|(_, tally)| Reverse(tally.bytes));
    found.into_iter().take(MAX_CANDIDATES).map(|(path, tally)| (path, tally.count)).collect()
}

/// The memory that so many objects would take, if they were like this part of the sample. By its second half the
/// dictionary has what is common, so that half shows the cost of each further object.
async fn project(sample: &[Interned], part: Option<Selection>, objects: usize) -> f64 {
    let (interner, mut turn) = (Interner::new(), Turn(0));
    let bytes = || {
        let usage = interner.usage();
        (usage.tape_bytes + usage.tapes * Stored::OVERHEAD + usage.dictionary_bytes) as f64
    };
    let (mut stored, mut at_half, half) = (Vec::<Interned>::new(), 0.0, sample.len() / 2);
    for (position, object) in sample.iter().enumerate() {
        if position == half {
            at_half = bytes();
        }
        let whole = object.compact_json();
        let json = part.as_ref().and_then(|part| json::prune(&whole, part)).unwrap_or(whole);
        let copy = interner.intern_item(&json, &object.head(), object.key(), stored.last().map(|last| &**last), None);
        stored.extend(copy);
        turn.spend(object).await;
    }
    let per_object = (bytes() - at_half) / (sample.len() - half).max(1) as f64;
    bytes() + per_object * objects.saturating_sub(sample.len()) as f64
}

/// The JSON that has been worked through since the last yield.
struct Turn(usize);

impl Turn {
    async fn spend(&mut self, object: &Stored) {
        self.0 += object.json_len();
        if self.0 >= BYTES_PER_TURN {
            self.0 = 0;
            tokio::task::yield_now().await;
        }
    }
}

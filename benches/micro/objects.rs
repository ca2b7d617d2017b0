//! From JSON to a cached object, and from there to a typed one. Times are for a batch; throughput is in objects.

use crate::SEED;
use criterion::{BatchSize, Criterion, SamplingMode, Throughput};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{Resource, api::DynamicObject, runtime::watcher::Event};
use kube_informer::{
    Interner, Object,
    testing::{Change, Workload},
};
use serde::{Serialize, de::DeserializeOwned};
use std::{collections::HashMap, fmt::Debug, hash::Hash, hint::black_box};

const BATCH: usize = 1_000;

pub fn all(criterion: &mut Criterion) {
    let custom = Workload::custom_resources(SEED, BATCH);
    kind::<Node>(criterion, "nodes", Workload::nodes(SEED, BATCH), ());
    kind::<Pod>(criterion, "pods", Workload::pods(SEED, BATCH), ());
    let resource = custom.resource().clone();
    kind::<DynamicObject>(criterion, "custom", custom, resource);
}

/// Each object is interned with the one before it as a hint, as in a list.
fn intern_all<K>(interner: &Interner, jsons: &[Vec<u8>]) -> Vec<Object<K>> {
    let mut objects = Vec::with_capacity(jsons.len());
    for json in jsons {
        objects.push(interner.intern(json, objects.last()).expect("a valid object"));
    }
    objects
}

fn parse<K: DeserializeOwned>(json: &[u8]) -> K {
    serde_json::from_slice(json).expect("a valid object")
}

fn kind<K>(criterion: &mut Criterion, name: &str, mut workload: Workload, kind: K::DynamicType)
where
    K: Resource<DynamicType: Clone + Eq + Hash + Send + Sync> + Clone + Debug + PartialEq + Send + Sync + 'static,
    K: Serialize + DeserializeOwned,
{
    let first: Vec<_> = workload.objects().map(<[u8]>::to_vec).collect();
    let changes = std::iter::repeat_with(|| match workload.next_change() {
        Change::Create(json) | Change::Update(json) => Some(json.to_vec()),
        _ => None,
    });
    let updates: Vec<_> = changes.flatten().take(BATCH).collect();
    let objects = intern_all::<K>(&Interner::new(), &first);
    let places: HashMap<_, _> = objects.iter().enumerate().map(|(place, object)| (object.key(), place)).collect();
    let place = |json: &Vec<u8>| places[Interner::new().intern::<K>(json, None).expect("a valid object").key()];
    let places: Vec<_> = updates.iter().map(place).collect();
    let update_all = |interner: &Interner, objects: &mut Vec<Object<K>>| {
        for (json, &place) in updates.iter().zip(&places) {
            objects[place] = interner.intern(json, Some(&objects[place])).expect("a valid object");
        }
    };
    let interned = || {
        let interner = Interner::new();
        (intern_all::<K>(&interner, &first), interner)
    };

    let (mut updated, interner) = interned();
    update_all(&interner, &mut updated);
    let mut latest = first.clone();
    updates.iter().zip(&places).for_each(|(json, &place)| latest[place].clone_from(json));
    assert!(
        objects.iter().map(Object::to_json).eq(first.iter().cloned()) && updated.iter().map(Object::to_json).eq(latest)
    );
    assert!(
        objects.iter().zip(&first).all(|(object, json)| object.decode().is_ok_and(|typed| typed == parse::<K>(json)))
    );

    let mut group = criterion.benchmark_group(name);
    group.throughput(Throughput::Elements(BATCH as u64)).sampling_mode(SamplingMode::Flat);
    group.bench_function("first sight/Interner", |bencher| {
        bencher.iter_batched(|| (), |()| interned(), BatchSize::PerIteration)
    });
    group.bench_function("update/Interner", |bencher| {
        bencher.iter_batched_ref(
            interned,
            |(objects, interner)| update_all(interner, objects),
            BatchSize::PerIteration,
        );
    });

    // What a reflector does with each event: decode it, and give it to the writer.
    macro_rules! writer {
        ($label:literal, $library:ident) => {
            let apply = |writer: &mut $library::runtime::reflector::store::Writer<K>, jsons: &[Vec<u8>]| {
                jsons.iter().for_each(|json| writer.apply_watcher_event(&Event::Apply(parse(json))));
                assert_eq!(writer.as_reader().len(), BATCH);
            };
            let filled = || {
                let mut writer = $library::runtime::reflector::store::Writer::new(kind.clone());
                apply(&mut writer, &first);
                writer
            };
            group.bench_function(concat!("first sight/", $label), |bencher| {
                bencher.iter_batched(|| (), |()| filled(), BatchSize::PerIteration);
            });
            group.bench_function(concat!("update/", $label), |bencher| {
                bencher.iter_batched_ref(filled, |writer| apply(writer, &updates), BatchSize::PerIteration);
            });
        };
    }
    writer!("kube-runtime", kube);
    writer!("drop-in fed by hand", kube_informer);

    group.bench_function("decode/Object", |bencher| {
        bencher.iter(|| objects.iter().for_each(|object| drop(black_box(object.decode().expect("it decodes")))));
    });
    group.bench_function("decode/serde_json", |bencher| {
        bencher.iter(|| first.iter().for_each(|json| drop(black_box(parse::<K>(json)))));
    });
    // At its best, with everything reused. It parses in place, so it needs a copy of the JSON.
    group.bench_function("decode/simd-json", |bencher| {
        let (mut copy, mut buffers) = (Vec::new(), simd_json::Buffers::default());
        let mut parse = |json: &[u8]| {
            json.clone_into(&mut copy);
            simd_json::serde::from_slice_with_buffers::<K>(&mut copy, &mut buffers).expect("it decodes")
        };
        bencher.iter(|| first.iter().for_each(|json| drop(black_box(parse(json)))));
    });
    group.finish();
}

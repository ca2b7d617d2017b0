use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::{Node, Pod};
use kube_informer::testing::{ApiServer, Change, Workload};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

const GENERATORS: [fn(u64, usize) -> Workload; 3] = [Workload::nodes, Workload::pods, Workload::custom_resources];

fn parse(json: &[u8]) -> Value {
    serde_json::from_slice(json).unwrap()
}

fn after_changes(mut workload: Workload, changes: usize) -> Vec<Vec<u8>> {
    for _ in 0..changes {
        workload.next_change();
    }
    workload.objects().map(<[u8]>::to_vec).collect()
}

#[test]
fn a_seed_decides_every_byte() {
    for generate in GENERATORS {
        assert!(after_changes(generate(1, 5), 200) == after_changes(generate(1, 5), 200));
        assert!(after_changes(generate(1, 5), 0) != after_changes(generate(2, 5), 0));
    }
}

#[test]
fn nodes_and_pods_hold_only_fields_that_kubernetes_knows() {
    fn check<K: Serialize + DeserializeOwned>(workload: Workload) {
        for json in after_changes(workload, 400) {
            let text = String::from_utf8(json).unwrap().replace(r#""lastProbeTime":null,"#, "");
            let typed: K = serde_json::from_str(&text).unwrap();
            assert_eq!(serde_json::to_value(typed).unwrap(), parse(text.as_bytes()));
        }
    }
    check::<Node>(Workload::nodes(1, 30));
    check::<Pod>(Workload::pods(1, 30));
}

#[test]
fn custom_resources_are_in_a_servers_key_order() {
    let workload = Workload::custom_resources(1, 20);
    let resource = workload.resource().clone();
    for json in after_changes(workload, 400) {
        let (encoded, verbatim) = (crate::seeded::server(), crate::seeded::server());
        encoded.create_json(&resource, parse(&json)).unwrap();
        verbatim.put_raw(&resource, &json).unwrap();
        let text = |server: &ApiServer| String::from_utf8(server.list_raw(&resource).remove(0)).unwrap();
        assert_eq!(text(&encoded), text(&verbatim));
    }
}

#[test]
fn a_server_that_takes_every_change_holds_the_workloads_objects() {
    for generate in GENERATORS {
        let (server, mut workload) = (crate::seeded::server(), generate(3, 20));
        assert_eq!(workload.load(&server), 21);
        for version in 22..500 {
            assert_eq!(workload.apply_next(&server), version);
        }
        let stored: BTreeSet<_> = server.list_raw(workload.resource()).into_iter().collect();
        assert!(stored == workload.objects().map(<[u8]>::to_vec).collect());
    }
}

#[test]
fn a_deleted_object_returns_under_its_name_with_a_new_uid() {
    for generate in GENERATORS {
        let mut workload = generate(1, 1);
        let before = parse(workload.objects().next().unwrap())["metadata"].take();
        assert!(
            (0..2000).any(|_| matches!(workload.next_change(), Change::Delete { name, .. } if before["name"] == name))
        );
        assert_eq!(workload.objects().count(), 0);
        let Change::Create(json) = workload.next_change() else { panic!("the object did not return") };
        let after = parse(json)["metadata"].take();
        assert_eq!((&after["name"], &after["namespace"]), (&before["name"], &before["namespace"]));
        assert_ne!(after["uid"], before["uid"]);
    }
}

#[test]
fn heartbeats_change_digits_alone() {
    let letters = |json: &[u8]| json.iter().copied().filter(|byte| !byte.is_ascii_digit()).collect::<Vec<_>>();
    for generate in GENERATORS {
        let mut workload = generate(1, 1).heartbeats_only();
        let mut last = workload.objects().next().unwrap().to_vec();
        for _ in 0..40 {
            let Change::Update(json) = workload.next_change() else { panic!("not an update") };
            assert!(letters(json) == letters(&last) && parse(json)["status"] != parse(&last)["status"]);
            last = json.to_vec();
        }
    }
}

/// No cache that interns whole strings can keep less than the distinct ones. The floors are nine tenths of that
/// figure for samples of the same size of realistic Nodes, Pods and custom resources.
#[test]
fn objects_are_as_large_and_as_varied_as_real_ones() {
    fn collect(value: Value, seen: &mut BTreeSet<String>) {
        match value {
            Value::Object(members) => members.into_iter().for_each(|(name, value)| {
                seen.insert(name);
                collect(value, seen);
            }),
            Value::Array(items) => items.into_iter().for_each(|item| collect(item, seen)),
            Value::String(text) => drop(seen.insert(text)),
            scalar => drop(seen.insert(scalar.to_string())),
        }
    }
    for (workload, count, sizes, floor) in [
        (Workload::nodes(1, 300), 300, 15_000..17_000, 1090),
        (Workload::pods(1, 239), 239, 6_500..7_700, 820),
        (Workload::custom_resources(1, 300), 300, 4_500..5_500, 950),
    ] {
        let mut seen = BTreeSet::new();
        workload.objects().for_each(|json| collect(parse(json), &mut seen));
        let size = workload.objects().map(<[u8]>::len).sum::<usize>() / count;
        let distinct = seen.iter().map(String::len).sum::<usize>() / count;
        assert!(sizes.contains(&size) && distinct >= floor, "{workload:?}: {size} bytes, {distinct} distinct");
    }
}

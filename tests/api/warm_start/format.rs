//! Holds the reader to `docs/file-format.md`, with files that the library's writer did not just make.

use super::{bad_files::assert_refused, *};
use std::time::SystemTime;

/// It uses every operation, and stands for the files that users have: never write it again.
const VERSION_1: &[u8] = include_bytes!("version-1.cache");
const VERSION_1_OBJECTS: &str = include_str!("version-1.jsonl");

fn number(value: u64) -> Vec<u8> {
    if value < 0x80 { vec![value as u8] } else { [vec![value as u8 | 0x80], number(value >> 7)].concat() }
}

fn text(text: &str) -> Vec<u8> {
    [&number(text.len() as u64), text.as_bytes()].concat()
}

fn inline(kind: u64, argument: u64, operand: &[u8]) -> Vec<u8> {
    [&number(argument << 6 | kind << 3 | 2), operand].concat()
}

fn literal(text: &str) -> Vec<u8> {
    inline(0, text.len() as u64, text.as_bytes())
}

/// The lengths of a record that has a name of one byte, and no other identity.
fn lengths(json: u64) -> Vec<u8> {
    [vec![0, 0, 1, 0, 0], number(json)].concat()
}

fn file(confirmed_millis: u64, count: u64, records: &[u8]) -> Vec<u8> {
    let settings = ["cluster", "test", "path", "/api/v1/configmaps"].map(text).concat();
    let body = [&number(2), &settings, &number(confirmed_millis), &text("7"), &number(count), records].concat();
    let (checksum, len) = (crc32fast::hash(&body).to_le_bytes(), (body.len() as u64).to_le_bytes());
    [&b"\x89KUBINF\n\x01\0\0\0"[..], &checksum, &len, &body].concat()
}

fn now_millis() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64
}

#[tokio::test(start_paused = true)]
async fn a_file_of_version_1_loads() {
    let disk = Disk::new();
    fs::write(&disk.path, VERSION_1).unwrap();
    let builder = disk.builder::<ConfigMap>(offline()).labels("app=shop").fields("metadata.name!=x");
    let shard = kube_informer::Shard::by_namespace(0, 1).unwrap();
    let informer = synced(builder.strip_managed_fields().watch(|watch| watch.shard(shard))).await;
    assert_eq!(informer.store().len(), 16);
    for line in VERSION_1_OBJECTS.lines() {
        let metadata = serde_json::from_str::<ConfigMap>(line).unwrap().metadata;
        let object = informer.store().get_in(&metadata.namespace.unwrap(), &metadata.name.unwrap()).unwrap();
        assert_eq!(object.to_json(), line.as_bytes());
        assert_eq!(object.uid().as_deref(), metadata.uid.as_deref());
        assert_eq!(object.resource_version().as_deref(), metadata.resource_version.as_deref());
    }
}

#[tokio::test(start_paused = true)]
async fn every_operation_means_what_the_manual_says() {
    let json = r#"["ab",1,1,"ab","00ff","00010203-0405-0607-0809-0a0b0c0d0e0f","2026-01-02T03:04:05Z"]"#;
    let (comma, quoted) = (1, 4);
    let with = |flags: u8, mut operation: Vec<u8>| (operation[0] |= flags, operation).1;
    let record = [
        vec![2, 1, 2, 1, 1, json.len() as u8],
        literal("knabu9["),
        with(quoted, inline(2, 2, &[2])),
        with(comma, inline(1, 1, b"1")),
        vec![comma],
        with(comma | quoted, literal("ab")),
        with(comma | quoted, inline(3, 2, &[0, 0xff])),
        with(comma | quoted, inline(4, 0, &Vec::from_iter(0..16))),
        with(comma | quoted, inline(5, 0, &[0x20, 0x26, 1, 2, 3, 4, 5])),
        literal("]"),
    ];
    let disk = Disk::new();
    fs::write(&disk.path, file(0, 1, &record.concat())).unwrap();
    let identity = r#"(Some("n"), "ab", Some("u"), Some("9"))"#;
    let expected = Contents::from([("k".into(), (identity.into(), json.into()))]);
    assert_eq!(run_once(disk.builder::<ConfigMap>(offline())).await, expected);
}

#[tokio::test(start_paused = true)]
async fn data_from_disk_keeps_its_age_until_a_server_confirms_it() {
    let (disk, day) = (Disk::new(), 24 * 60 * MINUTE);
    fs::write(&disk.path, file(now_millis() - day.as_millis() as u64, 0, &[])).unwrap();
    let age_and_save = async || {
        let informer = synced(disk.builder::<ConfigMap>(offline())).await;
        informer.save().await.unwrap();
        informer.health().disk_age.unwrap()
    };
    for _ in 0..2 {
        assert!((day..day + 10 * MINUTE).contains(&age_and_save().await));
    }
    let online = disk.builder::<ConfigMap>(crate::seeded::server().client()).spawn();
    sleep(MINUTE).await;
    online.shutdown().await;
    assert!(age_and_save().await < 10 * MINUTE);
}

#[tokio::test(start_paused = true)]
async fn a_file_from_the_future_ages_from_when_it_was_loaded() {
    let disk = Disk::new();
    fs::write(&disk.path, file(u64::MAX, 0, &[])).unwrap();
    let informer = synced(disk.builder::<ConfigMap>(offline())).await;
    sleep(MINUTE).await;
    assert_eq!(informer.health().disk_age, Some(MINUTE));
}

#[tokio::test(start_paused = true)]
async fn a_right_checksum_earns_no_trust() {
    let good = [lengths(2), literal("a{}")].concat();
    let doubling = (0..24).flat_map(|power| inline(2, 1 << power, &[1]));
    let cases = [
        ("ends in the middle", vec![]),
        ("ends in the middle", [lengths(2), inline(0, 1 << 57, b"")].concat()),
        ("ends in the middle", [lengths(2), inline(3, (1 << 58) - 1, b"")].concat()),
        ("number is too large", vec![0xff; 11]),
        ("number is too large", [vec![0x80; 9], vec![2]].concat()),
        ("identity is too long", [number(u64::MAX), number(u64::MAX), vec![0; 4]].concat()),
        ("identity is not UTF-8", [lengths(2), inline(0, 3, b"\xff{}")].concat()),
        ("expands too far", lengths(u64::MAX)),
        ("expands too far", [lengths(1 << 24), literal("a1"), doubling.collect()].concat()),
        ("not defined", [lengths(2), vec![0]].concat()),
        ("reaches past", [lengths(2), literal("a"), inline(2, 2, &[0])].concat()),
        ("reaches past", [lengths(2), literal("a"), inline(2, 1, &number(u64::MAX))].concat()),
        ("is empty", [lengths(2), literal("")].concat()),
        ("runs past", [lengths(2), literal("a{} ")].concat()),
        ("unknown", [lengths(2), inline(6, 0, b"")].concat()),
        ("not a valid object", [lengths(9), literal("a{hunter2}")].concat()),
        ("follow the last record", [&good[..], &[0]].concat()),
    ];
    let disk = Disk::new();
    for (cause, record) in cases {
        fs::write(&disk.path, file(0, 2, &[&good[..], &record].concat())).unwrap();
        assert_refused(&disk, disk.builder::<ConfigMap>(offline()), cause).await;
    }
    fs::write(&disk.path, file(0, u64::MAX, &good)).unwrap();
    assert_refused(&disk, disk.builder::<ConfigMap>(offline()), "ends in the middle").await;
}

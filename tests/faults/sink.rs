//! The public `Reflector`, and the calls that its `Sink` gets.

use crate::rig::*;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use kube_informer::{
    Error, WatchOptions,
    reflector::{Reflector, Sink},
    testing::{ApiServer, BodyEnd, Fault, WatchAction},
};

#[derive(Default)]
struct Calls(Vec<String>);

fn version(json: &[u8]) -> String {
    serde_json::from_slice::<ConfigMap>(json).unwrap().metadata.resource_version.unwrap()
}

impl Sink for Calls {
    fn begin_snapshot(&mut self) {
        self.0.push("begin".into());
    }

    fn stage(&mut self, key: &str, json: &[u8]) {
        self.0.push(format!("stage {key}@{}", version(json)));
    }

    fn keep(&mut self, key: &str, uid: &str) {
        self.0.push(format!("keep {key} of {uid}"));
    }

    fn commit_snapshot(&mut self, resource_version: &str) {
        self.0.push(format!("commit {resource_version}"));
    }

    fn apply(&mut self, key: &str, json: &[u8]) {
        self.0.push(format!("apply {key}@{}", version(json)));
    }

    fn delete(&mut self, key: &str, json: Option<&[u8]>) {
        self.0.push(format!("delete {key}@{}", json.map_or("?".into(), version)));
    }

    fn bookmark(&mut self, resource_version: &str) {
        self.0.push(format!("bookmark {resource_version}"));
    }

    fn error(&mut self, error: Error) {
        self.0.push(format!("{:?} {}", error.kind(), error.key().unwrap_or("error")));
    }
}

const SNAPSHOT: &str = "begin, stage ns/a@2, stage ns/b@3, stage ns/c@4, commit 4";

/// Runs a reflector for 5 s, then `act`, then 5 s more.
async fn calls(server: &ApiServer, options: WatchOptions, act: impl FnOnce()) -> String {
    let mut calls = Calls::default();
    let script = async {
        pass(5.0).await;
        act();
        pass(5.0).await;
    };
    tokio::select! {
        never = Reflector::new(Api::<ConfigMap>::all(server.client()), options).run(&mut calls) => match never {},
        () = script => {}
    }
    assert_eq!(server.open_watches(), 0, "dropping the future closes the watch");
    calls.0.join(", ")
}

#[tokio::test(start_paused = true)]
async fn a_sink_gets_a_snapshot_and_then_every_change_in_order() {
    for options in [WatchOptions::new(), WatchOptions::new().streaming_lists(false).page_size(2)] {
        let server = server();
        let act = || {
            put(&server, "d", "new");
            delete(&server, "a");
            server.on_watches(WatchAction::Bookmark);
            server.on_watches(WatchAction::Expire);
        };
        let relist = "begin, stage ns/b@3, stage ns/c@4, stage ns/d@5, commit 6";
        let expected = format!("{SNAPSHOT}, apply ns/d@5, delete ns/a@6, bookmark 6, Api error, {relist}");
        assert_eq!(calls(&server, options, act).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_broken_snapshot_is_never_committed() {
    let server = server_with([Fault::after_bytes(250, BodyEnd::Cut)]);
    assert_eq!(
        calls(&server, WatchOptions::new(), || {}).await,
        format!("begin, stage ns/a@2, Transport error, {SNAPSHOT}")
    );
}

#[tokio::test(start_paused = true)]
async fn a_delete_among_the_initial_events_starts_the_snapshot_over() {
    let events = ["ADDED", "DELETED"].map(|kind| event(kind, &object("x", "x", "")));
    let server = server_with([Fault::raw(200, events).then(BodyEnd::Hang)]);
    assert_eq!(calls(&server, WatchOptions::new(), || {}).await, format!("begin, stage ns/x@90, {SNAPSHOT}"));
}

#[tokio::test(start_paused = true)]
async fn a_refused_object_reaches_a_sink_only_as_an_error_and_a_delete() {
    let server = server();
    let act = || {
        put(&server, "a", &"x".repeat(1000));
        put_members(&server, "b", r#""data":[1,,2],"#);
        delete(&server, "a");
    };
    let expected = format!("{SNAPSHOT}, LimitExceeded ns/a, InvalidObject ns/b, LimitExceeded ns/a, delete ns/a@?");
    assert_eq!(calls(&server, WatchOptions::new().max_object_bytes(500), act).await, expected);
}

#[tokio::test(start_paused = true)]
async fn a_sink_is_told_to_keep_an_object_that_a_relist_refuses() {
    let server = crate::seeded::server();
    server.put_raw(&maps(), object("a", "u-1", "")).unwrap();
    let act = || {
        server.put_raw(&maps(), object("a", "u-1", r#""data":[1,,2],"#)).unwrap();
        server.on_watches(WatchAction::Expire);
    };
    let relist = "Api error, begin, InvalidObject ns/a, keep ns/a of u-1, commit 3";
    let expected = format!("begin, stage ns/a@2, commit 2, InvalidObject ns/a, {relist}");
    assert_eq!(calls(&server, WatchOptions::new(), act).await, expected);
}

#[tokio::test(start_paused = true)]
async fn a_key_that_passes_to_another_shard_is_deleted_and_other_foreign_objects_raise_nothing() {
    let [low, high] = ["00000000-0000-0000-0000-000000000000", "6f1c2a9e-3b7d-4e58-9a10-c4d2e8f7b356"];
    let server = crate::seeded::server();
    let put = |name, uid| _ = server.put_raw(&maps(), object(name, uid, "")).unwrap();
    put("a", low);
    let options = WatchOptions::new().shard(kube_informer::Shard::by_uid(0, 2).unwrap());
    let seen = calls(&server, options, || {
        [("b", high), ("a", high), ("a", high)].into_iter().for_each(|(name, uid)| put(name, uid))
    });
    assert_eq!(seen.await, "begin, stage ns/a@2, commit 2, delete ns/a@?");
}

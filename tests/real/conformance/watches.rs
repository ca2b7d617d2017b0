use std::time::Duration;

use serde_json::json;
use tokio::time::Instant;

use super::subject::{FUTURE, STREAMING, Scope, version_of};

pub async fn changes_arrive_in_order(scope: &Scope<'_>) {
    for plural in ["configmaps", "widgets"] {
        let start = scope.create(plural, "before", json!({})).await.version();
        let added = scope.create(plural, "a", json!({})).await.version();
        let watch = scope.watch(plural, start, "").await;
        let modified = scope.label(&format!("{plural}/a"), json!({"k": "v"})).await.version();
        scope.delete(&format!("{plural}/a")).await;

        let answer = watch.lines(3).await;
        assert_eq!(answer.story(), ["ADDED a", "MODIFIED a", "DELETED a"]);
        let objects: Vec<_> = answer.events().iter().map(|event| event["object"].clone()).collect();
        assert_eq!([version_of(&objects[0]), version_of(&objects[1])], [added, modified]);
        assert!(version_of(&objects[2]) > modified);
        assert_eq!(objects[2]["metadata"]["labels"], json!({"k": "v"}));
    }
}

pub async fn objects_enter_and_leave_a_selector(scope: &Scope<'_>) {
    let start = scope.create("configmaps", "a", json!({})).await.version();
    let watch = scope.watch("configmaps", start, "labelSelector=in%3Dyes").await;
    scope.label("configmaps/a", json!({"other": "1"})).await;
    scope.label("configmaps/a", json!({"in": "yes"})).await;
    scope.label("configmaps/a", json!({"other": "2"})).await;
    let left = scope.label("configmaps/a", json!({"in": null})).await.version();

    let answer = watch.lines(3).await;
    assert_eq!(answer.story(), ["ADDED a", "MODIFIED a", "DELETED a"]);
    let last = &answer.events()[2]["object"];
    assert_eq!((version_of(last), &last["metadata"]["labels"]["in"]), (left, &json!("yes")));
}

pub async fn streaming_lists_depend_on_the_release(scope: &Scope<'_>) {
    let query = format!("{STREAMING}&timeoutSeconds=2");
    for plural in ["configmaps", "widgets"] {
        let empty = scope.open_as(plural, &query, "*/*").await.lines(1).await;
        let version = scope.create(plural, "a", json!({})).await.version();
        let filled = scope.open_as(plural, &query, "*/*").await.lines(2).await;
        match scope.subject.minor {
            34 => {
                assert_eq!(empty.story()[..1], ["END"]);
                assert_eq!(filled.story()[..2], ["ADDED a", "END"]);
                let events = filled.events();
                assert!(version_of(&events[1]["object"]) >= version);
                assert_eq!(events[1]["object"]["kind"], events[0]["object"]["kind"]);
            }
            30 => assert_eq!([empty.invalid_fields(), filled.invalid_fields()], [["sendInitialEvents"]; 2]),
            _ => {
                assert!(empty.story().iter().all(|event| event == "BOOKMARK"), "{}", empty.text);
                assert_eq!(filled.story().iter().filter(|event| *event != "BOOKMARK").collect::<Vec<_>>(), ["ADDED a"]);
            }
        }
    }
    if scope.subject.minor == 34 {
        let future = scope.get("configmaps", &format!("{STREAMING}&resourceVersion={FUTURE}")).await;
        assert_eq!((future.story(), future.retry_after), (vec!["ERROR".to_owned()], None));
        let status = &future.events()[0]["object"];
        assert_eq!((&status["code"], &status["details"]["retryAfterSeconds"]), (&json!(504), &json!(1)));
    }
}

pub async fn a_probe_tells_the_releases_apart(scope: &Scope<'_>) {
    let answer = scope.get("configmaps", "watch=1&sendInitialEvents=true&timeoutSeconds=1").await;
    match scope.subject.minor {
        34 => assert_eq!(answer.invalid_fields(), ["resourceVersionMatch"]),
        30 => assert_eq!(answer.invalid_fields(), ["resourceVersionMatch", "sendInitialEvents"]),
        _ => assert_eq!(answer.expect(200).text, ""),
    }
}

pub async fn a_watch_from_zero_starts_with_the_state(scope: &Scope<'_>) {
    scope.create("configmaps", "a", json!({})).await;
    let version = scope.label("configmaps/a", json!({"k": "v"})).await.version();
    // This waits for the watch cache.
    scope.get("configmaps", &format!("resourceVersion={version}")).await.expect(200);

    assert_eq!(scope.watch("configmaps", 0, "timeoutSeconds=2").await.finish().await.story(), ["ADDED a"]);
    let mut story =
        scope.watch("configmaps", 0, "timeoutSeconds=2&allowWatchBookmarks=true").await.finish().await.story();
    story.retain(|event| event != "BOOKMARK");
    assert_eq!(story, ["ADDED a", "END"][..if scope.subject.minor == 34 { 2 } else { 1 }]);
}

pub async fn a_bookmark_precedes_the_timeout(scope: &Scope<'_>) {
    let start = scope.create("configmaps", "a", json!({})).await.version();
    let opened = Instant::now();
    let with = scope.watch("configmaps", start, "timeoutSeconds=8&allowWatchBookmarks=true&labelSelector=absent").await;
    let without = scope.watch("configmaps", start, "timeoutSeconds=8&labelSelector=absent").await;
    let unseen = scope.create("configmaps", "b", json!({})).await.version();

    let answer = with.finish().await;
    assert!(opened.elapsed() >= Duration::from_secs(8));
    let mut story = answer.story();
    story.dedup();
    assert_eq!(story, ["BOOKMARK"]);
    let bookmark = answer.events().pop().unwrap()["object"].take();
    assert_eq!((&bookmark["kind"], &bookmark["apiVersion"]), (&json!("ConfigMap"), &json!("v1")));
    assert!(version_of(&bookmark) >= unseen);
    assert_eq!(without.finish().await.text, "");
}

pub async fn a_future_version_is_silent(scope: &Scope<'_>) {
    let watch = scope.watch("configmaps", FUTURE, "timeoutSeconds=4&allowWatchBookmarks=true").await;
    scope.create("configmaps", "a", json!({})).await;
    assert_eq!(watch.finish().await.expect(200).text, "");
}

pub async fn metadata_comes_alone(scope: &Scope<'_>) {
    let single = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";
    for plural in ["configmaps", "widgets"] {
        let query = format!("watch=1&resourceVersion={}", scope.get(plural, "").await.version());
        let object = scope.create(plural, "a", json!({"data": {"k": "v"}})).await.json();
        let item =
            json!({"kind": "PartialObjectMetadata", "apiVersion": "meta.k8s.io/v1", "metadata": object["metadata"]});
        assert_eq!(scope.open_as(plural, &query, single).await.lines(1).await.events()[0]["object"], item);

        let list = single.replace("Metadata", "MetadataList");
        assert_eq!(scope.open_as(plural, &query, &list).await.finish().await.expect(200).text, "");
    }
}

pub async fn a_removed_resource_ends_its_watches(scope: &Scope<'_>) {
    scope.subject.install("Gadget").await;
    let start = scope.create("gadgets", "a", json!({})).await.version();
    let watch = scope.watch("gadgets", start, "").await;
    scope.subject.remove("Gadget").await;
    assert_eq!(watch.finish().await.story(), ["DELETED a"]);
    for query in ["", "watch=1"] {
        assert_eq!(scope.get("gadgets", query).await.expect(404).text, "404 page not found\n");
    }

    scope.subject.install("Gadget").await;
    assert!(scope.get("gadgets", "").await.names().is_empty());
    scope.watch("gadgets", start, "").await.finish().await.assert_expired_event();
}

pub async fn an_edited_definition_expires_its_watches(scope: &Scope<'_>) {
    scope.subject.install("Gizmo").await;
    let start = scope.get("gizmos", "").await.version();
    let watch = scope.watch("gizmos", start, "").await;
    scope.subject.redefine("Gizmo").await;
    assert_eq!(watch.finish().await.expect(200).text, "");
    scope.watch("gizmos", start, "").await.finish().await.assert_expired_event();
}

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;

use super::subject::{FUTURE, Scope, version_of};

pub async fn built_in_items_lack_their_type(scope: &Scope<'_>) {
    let empty = scope.get("configmaps", "").await;
    assert!(empty.text.ends_with("},\"items\":[]}\n"), "{}", empty.text);

    scope.create("configmaps", "a", json!({"data": {"z": "1", "b": "2"}})).await;
    let object = scope.get("configmaps/a", "").await.text;
    let untyped = object.trim_end().strip_prefix(r#"{"kind":"ConfigMap","apiVersion":"v1","#).expect(&object);
    assert!(untyped.starts_with(r#""metadata":{"name":"a","namespace":"#), "{untyped}");
    assert!(untyped.ends_with(r#""data":{"b":"2","z":"1"}}"#), "{untyped}");

    let list = scope.get("configmaps", "").await.text;
    assert!(list.starts_with(r#"{"kind":"ConfigMapList","apiVersion":"v1","metadata":{"#), "{list}");
    assert!(list.ends_with(&format!("\"items\":[{{{untyped}]}}\n")), "{list}");
    let event = scope.watch("configmaps", empty.version(), "").await.lines(1).await.text;
    assert_eq!(event, format!("{{\"type\":\"ADDED\",\"object\":{}}}\n", object.trim_end()));
}

pub async fn custom_lists_are_sorted_with_metadata_last(scope: &Scope<'_>) {
    let before = scope.get("widgets", "").await.version();
    scope.create("widgets", "a", json!({"Zed": 1, "data": {"metadata": {"name": "inner"}}})).await;
    let object = scope.get("widgets/a", "").await.text.trim_end().to_owned();
    let start = r#"{"Zed":1,"apiVersion":"example.com/v1","data":{"metadata":{"name":"inner"}},"kind":"Widget","metadata":{"creationTimestamp":"#;
    assert!(object.starts_with(start), "{object}");

    let list = scope.get("widgets", "").await.text;
    let start = format!(
        r#"{{"apiVersion":"example.com/v1","items":[{object}],"kind":"WidgetList","metadata":{{"continue":"","resourceVersion":""#
    );
    assert!(list.starts_with(&start), "{list}");
    let event = scope.watch("widgets", before, "").await.lines(1).await.text;
    assert_eq!(event, format!("{{\"type\":\"ADDED\",\"object\":{object}}}\n"));
}

pub async fn strings_are_escaped_for_html(scope: &Scope<'_>) {
    let object = scope.create("configmaps", "a", json!({"data": {"k": "<&>\u{2028}é/\n\u{7f}\u{1}"}})).await.text;
    assert!(object.contains("\"\\u003c\\u0026\\u003e\\u2028é/\\n\u{7f}\\u0001\""), "{object}");
}

pub async fn pages_show_one_moment(scope: &Scope<'_>) {
    for plural in ["configmaps", "widgets"] {
        for name in ["e", "a", "c", "b", "d"] {
            scope.create(plural, name, json!({})).await;
        }
        let first = scope.get(plural, "limit=2").await;
        assert_eq!(first.names(), ["a", "b"]);
        scope.delete(&format!("{plural}/c")).await;
        scope.create(plural, "bb", json!({})).await;
        scope.label(&format!("{plural}/d"), json!({"late": "yes"})).await;

        let second = scope.get(plural, &format!("limit=2&continue={}", first.token())).await;
        assert_eq!(second.names(), ["c", "d"]);
        assert_eq!(second.json()["items"][1]["metadata"]["labels"], Value::Null);
        let last = scope.get(plural, &format!("limit=2&continue={}", second.token())).await;
        assert_eq!((last.names(), last.token()), (vec!["e".to_owned()], String::new()));
        assert_eq!([second.version(), last.version()], [first.version(); 2]);
        assert_eq!(scope.get(plural, "limit=5").await.token(), "");
    }
}

pub async fn versions_choose_the_state(scope: &Scope<'_>) {
    let old = scope.create("configmaps", "a", json!({})).await.version();
    let new = scope.create("configmaps", "b", json!({})).await.version();
    assert_eq!(scope.get("configmaps", &format!("resourceVersion={new}")).await.sorted_names(), ["a", "b"]);
    assert_eq!(scope.get("configmaps", &format!("resourceVersion={old}")).await.sorted_names(), ["a", "b"]);
    assert_eq!(scope.get("configmaps", "resourceVersion=0&limit=1").await.sorted_names(), ["a", "b"]);

    let exact = scope.get("configmaps", &format!("resourceVersion={old}&limit=9")).await;
    assert_eq!((exact.names(), exact.version()), (vec!["a".to_owned()], old));
    let exact = scope.get("configmaps", &format!("resourceVersion={old}&resourceVersionMatch=Exact")).await;
    assert_eq!(exact.names().len(), if scope.subject.minor == 17 { 2 } else { 1 });
}

pub async fn one_name_can_be_listed_at_an_exact_version(scope: &Scope<'_>) {
    let old = scope.create("configmaps", "a", json!({})).await.version();
    scope.create("configmaps", "b", json!({})).await;
    let new = scope.label("configmaps/a", json!({"x": "y"})).await.version();
    let query = format!("resourceVersion={old}&resourceVersionMatch=Exact&limit=2&fieldSelector=metadata.name%3Da");
    let answer = scope.get("configmaps", &query).await;
    assert_eq!(answer.names(), ["a"]);
    assert_eq!(version_of(&answer.json()["items"][0]), if scope.subject.minor == 17 { new } else { old });
}

pub async fn large_lists_are_gzipped_for_the_bare_token(scope: &Scope<'_>) {
    scope.create("configmaps", "a", json!({"data": {"v": "x".repeat(120_000)}})).await;
    assert!(!scope.is_gzipped("configmaps", "", "gzip").await);
    scope.create("configmaps", "b", json!({"data": {"v": "x".repeat(12_000)}})).await;
    assert!(scope.is_gzipped("configmaps", "", "gzip").await);
    assert!(scope.is_gzipped("configmaps", "", "br, gzip").await);
    assert!(!scope.is_gzipped("configmaps", "", "gzip;q=1").await);
    assert!(!scope.is_gzipped("configmaps", "limit=1", "gzip").await);
    assert!(!scope.is_gzipped("configmaps", "watch=1", "gzip").await);
}

pub async fn a_future_version_is_too_large(scope: &Scope<'_>) {
    let asked = Instant::now();
    let answer = scope.get("configmaps", &format!("resourceVersion={FUTURE}")).await;
    assert!(asked.elapsed() >= Duration::from_secs(3));
    answer.assert_status(504, "Timeout");
    assert_eq!(answer.retry_after, Some(1));
    let mut cause = json!({"message": "Too large resource version"});
    if scope.subject.minor > 17 {
        cause["reason"] = "ResourceVersionTooLarge".into();
    }
    assert_eq!(answer.json()["details"], json!({"causes": [cause], "retryAfterSeconds": 1}));
    assert!(answer.text.contains(&format!("Timeout: Too large resource version: {FUTURE}, current: ")));

    let exact = scope.get("configmaps", &format!("resourceVersion={FUTURE}&limit=1")).await;
    if scope.subject.minor == 34 {
        exact.assert_status(504, "Timeout");
    } else {
        exact.assert_status(500, "");
        assert_eq!(exact.json()["message"], "etcdserver: mvcc: required revision is a future revision");
    }
}

fn query(name: &str, value: &str) -> String {
    form_urlencoded::Serializer::new(String::new()).append_pair(name, value).finish()
}

pub async fn selectors_filter(scope: &Scope<'_>) {
    let labels = [json!({"tier": "web", "n": "1"}), json!({"tier": "db", "n": "10"}), json!({"x.io/e": ""}), json!({})];
    for (name, labels) in ["a", "b", "c", "d"].into_iter().zip(labels) {
        scope.create("configmaps", name, json!({"metadata": {"labels": labels}})).await;
    }
    let here = format!("metadata.namespace={},metadata.name!=a", scope.namespace);
    for (parameter, selector, expected) in [
        ("labelSelector", "", "abcd"),
        ("labelSelector", "tier=web", "a"),
        ("labelSelector", " tier == db ", "b"),
        ("labelSelector", "tier!=web", "bcd"),
        ("labelSelector", "tier", "ab"),
        ("labelSelector", "!tier", "cd"),
        ("labelSelector", "tier in (web, db),n!=1", "b"),
        ("labelSelector", "tier notin (web,cache)", "bcd"),
        ("labelSelector", "n>2", "b"),
        ("labelSelector", "n<2", "a"),
        ("labelSelector", "x.io/e=", "c"),
        ("labelSelector", "x.io/e in ()", "c"),
        ("fieldSelector", "metadata.name=b", "b"),
        ("fieldSelector", "metadata.name==c", "c"),
        ("fieldSelector", r"metadata.name!=a\,b", "abcd"),
        ("fieldSelector", &here, "bcd"),
        ("shardSelector", "nonsense", "abcd"),
    ] {
        assert_eq!(scope.get("configmaps", &query(parameter, selector)).await.names().concat(), expected, "{selector}");
    }
    let page = scope.get("configmaps", "labelSelector=!tier&limit=1").await;
    assert_eq!(page.names(), ["c"]);
    let rest = format!("labelSelector=!tier&limit=1&continue={}", page.token());
    assert_eq!(scope.get("configmaps", &rest).await.names(), ["d"]);
}

pub async fn bad_options_are_refused(scope: &Scope<'_>) {
    for selector in ["a in b", "a b", "=b", "a=b,", "!a=b", "a>x", "a in (b", "a=b=c"] {
        scope.get("configmaps", &query("labelSelector", selector)).await.assert_status(400, "BadRequest");
    }
    for options in ["fieldSelector=metadata.name", "continue=nonsense", "limit=many"] {
        scope.get("configmaps", options).await.assert_status(400, "BadRequest");
    }
    scope.get("configmaps", "watch=1&resourceVersion=soon").await.expect(500);
    let unversioned = scope.get("configmaps", "resourceVersionMatch=NotOlderThan").await;
    if scope.subject.minor == 17 {
        unversioned.expect(200);
    } else {
        assert_eq!(unversioned.invalid_fields(), ["resourceVersionMatch"]);
    }
}

pub async fn metadata_comes_alone(scope: &Scope<'_>) {
    let list = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";
    let start = r#"{"kind":"PartialObjectMetadataList","apiVersion":"meta.k8s.io/v1","metadata":{"#;
    for plural in ["configmaps", "widgets"] {
        let empty = scope.open_as(plural, "", list).await.finish().await.text;
        assert!(empty.starts_with(start) && empty.ends_with("\"items\":null}\n"), "{empty}");

        let object = scope.create(plural, "a", json!({"data": {"k": "v"}})).await.json();
        let items = scope.open_as(plural, "", list).await.finish().await.json()["items"].take();
        let item =
            json!({"kind": "PartialObjectMetadata", "apiVersion": "meta.k8s.io/v1", "metadata": object["metadata"]});
        assert_eq!(items, json!([item]));
        scope.open_as(plural, "", &list.replace("List", "")).await.finish().await.expect(406);
    }
}

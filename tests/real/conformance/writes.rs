use serde_json::{Value, json};

use super::subject::Scope;

pub async fn stale_writes_conflict(scope: &Scope<'_>) {
    let first = scope.create("configmaps", "a", json!({"data": {"k": "1"}})).await;
    let again = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}});
    scope.send("POST", "configmaps", again).await.assert_status(409, "AlreadyExists");
    assert_eq!(scope.send("PUT", "configmaps/a", first.json()).await.version(), first.version());

    let mut changed = first.json();
    changed["data"]["k"] = "2".into();
    let second = scope.send("PUT", "configmaps/a", changed.clone()).await.expect(200);
    assert!(second.version() > first.version());
    assert_eq!(second.json()["metadata"]["uid"], first.json()["metadata"]["uid"]);
    scope.send("PUT", "configmaps/a", changed.clone()).await.assert_status(409, "Conflict");
    scope.send("PUT", "configmaps/b", changed).await.assert_status(400, "BadRequest");

    let stale = json!({"resourceVersion": first.version().to_string()});
    scope.send("PATCH", "configmaps/a", json!({"metadata": stale})).await.assert_status(409, "Conflict");
    scope.send("DELETE", "configmaps/a", json!({"preconditions": stale})).await.assert_status(409, "Conflict");
    scope.send("PATCH", "configmaps/a", json!([{"op": "test", "path": "/data/k", "value": "1"}])).await.expect(422);
    for method in ["GET", "DELETE"] {
        scope.send(method, "configmaps/b", Value::Null).await.assert_status(404, "NotFound");
    }
}

pub async fn status_and_generation_are_kept_apart(scope: &Scope<'_>) {
    let both = |n: u32| json!({"spec": {"n": n}, "status": {"n": n}});
    let view = |object: Value| json!([object["metadata"]["generation"], object["spec"]["n"], object["status"]["n"]]);
    assert_eq!(view(scope.create("widgets", "a", both(1)).await.json()), json!([1, 1, null]));
    assert_eq!(view(scope.send("PATCH", "widgets/a/status", both(2)).await.json()), json!([1, 1, 2]));
    assert_eq!(view(scope.send("PATCH", "widgets/a", both(3)).await.json()), json!([2, 3, 2]));
    assert_eq!(view(scope.label("widgets/a", json!({"k": "v"})).await.json()), json!([2, 3, 2]));
}

pub async fn finalizers_hold_a_delete(scope: &Scope<'_>) {
    scope.create("widgets", "a", json!({})).await;
    let path = "/metadata/finalizers";
    let add = json!([{"op": "test", "path": path, "value": null}, {"op": "add", "path": path, "value": ["example.com/hold"]}]);
    let start = scope.send("PATCH", "widgets/a", add.clone()).await.expect(200).version();
    scope.send("PATCH", "widgets/a", add).await.expect(422);
    let watch = scope.watch("widgets", start, "").await;
    scope.delete("widgets/a").await;
    scope.delete("widgets/a").await;
    let held = scope.get("widgets/a", "").await.json();
    assert!(held["metadata"]["deletionTimestamp"].is_string());
    assert_eq!(held["metadata"]["generation"], 2);

    scope.send("PATCH", "widgets/a", json!([{"op": "remove", "path": "/metadata/finalizers/0"}])).await.expect(200);
    scope.get("widgets/a", "").await.assert_status(404, "NotFound");
    assert_eq!(watch.lines(2).await.story(), ["MODIFIED a", "DELETED a"]);
}

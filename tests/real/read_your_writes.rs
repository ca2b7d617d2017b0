//! A controller with `track_writes`, whose watches are late.

use crate::{cluster::Cluster, late_watches};
use futures::{StreamExt, future};
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Namespace, Pod, ServiceAccount},
};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{DeleteParams, DynamicObject, ListParams, Patch, PostParams},
    core::{ApiResource, ObjectMeta},
};
use kube_informer::{
    Index, Informer, Store,
    runtime::{
        Config, Controller,
        controller::{Action, backoff, track_writes},
    },
    testing::ApiServer,
};
use serde_json::{Value, from_value, json};
use std::{collections::BTreeSet, sync::Arc, time::Duration};
use tokio::sync::mpsc;

const OWNERS: usize = 200;
const PATIENCE: Duration = Duration::from_secs(120);

fn named(name: &str) -> ObjectMeta {
    ObjectMeta { name: Some(name.into()), ..Default::default() }
}

/// Gives each ServiceAccount of a namespace one ConfigMap with a generated name. It stops once it has made
/// `most_children`, or has found the child of every owner.
async fn run_operator(direct: &Client, namespace: &str, wrap: fn(Client) -> Client, most_children: usize) {
    let client = wrap(late_watches::client(direct.clone(), Duration::from_secs(2)));
    let api = Api::<ConfigMap>::namespaced(client.clone(), namespace);
    let children = Informer::builder(api.clone()).index("owner", Index::owner()).spawn();
    let reconcile = async |owner: Arc<ServiceAccount>, context: Arc<(Api<ConfigMap>, Store<ConfigMap>)>| {
        if !context.1.by_index("owner", &owner.uid().unwrap()).unwrap().is_empty() {
            return Ok(Action::await_change());
        }
        let metadata =
            json!({"generateName": format!("{}-", owner.name_any()), "ownerReferences": [owner.owner_ref(&())]});
        context.0.create(&Default::default(), &from_value(json!({ "metadata": metadata })).unwrap()).await?;
        Ok::<_, kube::Error>(Action::requeue(Duration::from_millis(500)))
    };
    let stop = tokio_util::sync::CancellationToken::new();
    let outcomes = Controller::new(Api::namespaced(client, namespace), Default::default())
        .owns_informer(&children)
        .with_config(Config::default().concurrency(8))
        .graceful_shutdown_on(stop.clone().cancelled_owned())
        .run(reconcile, backoff(Duration::from_millis(5), PATIENCE), Arc::new((api, children.store())));
    let (mut made, mut settled) = (0, BTreeSet::new());
    let run = outcomes.for_each(|outcome| {
        let (owner, action) = outcome.unwrap();
        made += usize::from(action != Action::await_change());
        settled.extend((action == Action::await_change()).then_some(owner.name));
        if made >= most_children || settled.len() == OWNERS {
            stop.cancel();
        }
        future::ready(())
    });
    tokio::time::timeout(PATIENCE, run).await.unwrap();
}

/// How many children there are after an operator that is restarted when it has made half of them.
async fn children_after_a_restart(client: &Client, namespace: &str, wrap: fn(Client) -> Client) -> usize {
    let (post, owners) = (PostParams::default(), Api::namespaced(client.clone(), namespace));
    Api::all(client.clone())
        .create(&post, &Namespace { metadata: named(namespace), ..Default::default() })
        .await
        .unwrap();
    for number in 0..OWNERS {
        owners
            .create(&post, &ServiceAccount { metadata: named(&format!("o{number}")), ..Default::default() })
            .await
            .unwrap();
    }
    let children = Api::<ConfigMap>::namespaced(client.clone(), namespace);
    let count = async || children.list(&Default::default()).await.unwrap().items.len();
    run_operator(client, namespace, wrap, OWNERS / 2).await;
    assert!((OWNERS / 2..OWNERS).contains(&count().await));
    run_operator(client, namespace, wrap, 2 * OWNERS).await;
    count().await
}

async fn compare(client: Client) {
    let tracked = children_after_a_restart(&client, "tracked", track_writes).await;
    let untracked = children_after_a_restart(&client, "untracked", |client| client).await;
    println!("{OWNERS} owners have {tracked} children with track_writes, and {untracked} without");
    assert!(tracked == OWNERS && untracked > OWNERS);
}

#[tokio::test(start_paused = true)]
async fn each_owner_gets_one_child_on_the_in_process_server() {
    compare(ApiServer::new().client()).await;
}

#[tokio::test]
#[ignore = "needs KUBEBUILDER_ASSETS"]
async fn each_owner_gets_one_child_on_a_real_server() {
    compare(Cluster::new().await.client()).await;
}

/// One write, to the object `x` or to its collection.
#[derive(Clone, Debug)]
enum Write {
    Create(Value),
    Patch(Value),
    Scale,
    Delete(DeleteParams),
    DeleteCollection,
}

async fn send(api: &Api<DynamicObject>, write: Write) -> kube::Result<()> {
    let params = Default::default();
    match write {
        Write::Create(object) => api.create(&Default::default(), &from_value(object).unwrap()).await.map(drop),
        Write::Patch(patch) => api.patch("x", &params, &Patch::Merge(patch)).await.map(drop),
        Write::Scale => api.patch_scale("x", &params, &Patch::Merge(json!({"spec": {"replicas": 3}}))).await.map(drop),
        Write::Delete(params) => api.delete("x", &params).await.map(drop),
        Write::DeleteCollection => api.delete_collection(&Default::default(), &ListParams::default()).await.map(drop),
    }
}

/// Makes one write in each reconcile, and checks at the start of the next that the cache is as the server is.
async fn check_writes(cluster: &Cluster, resource: ApiResource, writes: Vec<Write>) {
    let client = track_writes(late_watches::client(cluster.client(), Duration::from_millis(200)));
    let api = match &*resource.kind {
        "Namespace" => Api::<DynamicObject>::all_with(client.clone(), &resource),
        _ => Api::namespaced_with(client.clone(), "default", &resource),
    };
    let informer = Informer::builder(api.clone()).labels("!hidden").spawn();
    let (sender, mut checks) = mpsc::unbounded_channel();
    let (store, mut remaining) = (informer.store(), writes.clone().into_iter());
    let reconcile = move |_, _| {
        let cached = store.get("default/x").or_else(|| store.get("x"));
        let cached = cached.and_then(|object| Some(object.resource_version()?.into_owned()));
        let (api, sender, write) = (api.clone(), sender.clone(), remaining.next());
        async move {
            let live = api.get_opt("x").await?.filter(|object| !object.labels().contains_key("hidden"));
            _ = sender.send((cached, live.and_then(|object| object.resource_version())));
            let Some(write) = write else { return Ok(Action::await_change()) };
            send(&api, write).await.map(|()| Action::requeue(Duration::ZERO))
        }
    };
    let one_object = kube_informer::runtime::watcher::Config::default().fields("metadata.name=kube-system");
    let outcomes = Controller::new(Api::<Namespace>::all(client), one_object)
        .watches_informer_with(&informer, |_| None, resource.clone())
        .run(reconcile, |_, error, _| panic!("{error}"), Arc::new(()));
    // A write that was waited for in vain would take five minutes.
    tokio::time::timeout(Duration::from_secs(40), outcomes.take(writes.len() + 1).count()).await.expect(&resource.kind);
    checks.recv().await.unwrap();
    for write in writes {
        let (cached, live) = checks.recv().await.unwrap();
        assert_eq!(cached, live, "{} after {write:?}", resource.kind);
    }
}

#[tokio::test]
#[ignore = "needs KUBEBUILDER_ASSETS"]
async fn the_answers_of_a_real_server_to_every_kind_of_write_are_understood() {
    let cluster = Cluster::new().await;
    let custom = cluster.install_crd("Widget").await;
    let create = |resource: &ApiResource, spec: Value| {
        Write::Create(
            json!({"apiVersion": resource.api_version, "kind": resource.kind, "metadata": {"name": "x"}, "spec": spec}),
        )
    };
    let edit = |metadata: Value| Write::Patch(json!({ "metadata": metadata }));
    let delete = || Write::Delete(DeleteParams::default());
    let life = |resource: ApiResource| {
        let (create, hold) = (create(&resource, json!({})), edit(json!({"finalizers": ["example.com/hold"]})));
        let (release, dry_run) = (edit(json!({"finalizers": null})), Write::Delete(DeleteParams::default().dry_run()));
        let (hide, show) = (edit(json!({"labels": {"hidden": "1"}})), edit(json!({"labels": null})));
        let writes = [
            vec![create.clone(), dry_run, hide, edit(json!({"labels": {"a": "b"}})), show, delete()],
            vec![create.clone(), hold.clone(), delete(), delete(), release.clone()],
            vec![create.clone(), Write::DeleteCollection, create, hold, Write::DeleteCollection, release],
        ];
        check_writes(&cluster, resource, writes.concat())
    };
    let (pods, deployments) = (ApiResource::erase::<Pod>(&()), ApiResource::erase::<Deployment>(&()));
    let namespaces = ApiResource::erase::<Namespace>(&());
    let pod = json!({"nodeName": "n", "containers": [{"name": "c", "image": "i"}]});
    let template = json!({"metadata": {"labels": {"a": "b"}}, "spec": pod});
    let deployment = json!({"selector": {"matchLabels": {"a": "b"}}, "template": template});
    let force = Write::Delete(DeleteParams::default().grace_period(0));
    tokio::join!(
        life(ApiResource::erase::<ConfigMap>(&())),
        life(custom),
        check_writes(&cluster, pods.clone(), vec![create(&pods, pod), delete(), force]),
        check_writes(&cluster, deployments.clone(), vec![create(&deployments, deployment), Write::Scale, delete()]),
        check_writes(
            &cluster,
            namespaces.clone(),
            vec![create(&namespaces, json!({})), delete(), edit(json!({"labels": {"a": "b"}}))]
        ),
    );
}

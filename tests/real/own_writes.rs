//! Reading your own writes, with the watch racing them.

use crate::cluster::Cluster;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, ResourceExt, api::Patch};
use kube_informer::{EventHandler, Informer, MutationCache};
use serde_json::{from_value, json};
use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs KUBEBUILDER_ASSETS"]
async fn each_of_a_thousand_creates_updates_and_deletes_is_read_back_at_once() {
    let cluster = Cluster::new().await;
    let api = Api::<ConfigMap>::namespaced(cluster.client(), "default");
    let informer = Informer::builder(api.clone()).spawn();
    informer.wait_until_current().await.unwrap();
    let (cache, handled) = (MutationCache::new(&informer).include_adds(true), Arc::new(Mutex::new(HashMap::new())));
    let log = handled.clone();
    let handler = EventHandler::new().on_event(move |event| {
        let versions = event.object().map(|map| (map.name().to_owned(), map.resource_version().unwrap().into_owned()));
        log.lock().unwrap().extend(versions);
    });
    let (handler, mut rng) = (informer.add_event_handler(handler).unwrap(), fastrand::Rng::with_seed(1));
    let patch = async |name: &str, patch| api.patch(name, &Default::default(), &Patch::Merge(patch)).await.unwrap();

    let (mut truth, mut kinds) = (HashMap::<String, ConfigMap>::new(), HashMap::<&str, usize>::new());
    for step in 0..1000 {
        let name = format!("map-{}", rng.u8(..4));
        let (kind, answer, exists) = match truth.remove(&name) {
            None => {
                let finalizers = rng.bool().then_some(["example.com/hold"]);
                let map = from_value(json!({"metadata": {"name": name, "finalizers": finalizers}})).unwrap();
                ("create", api.create(&Default::default(), &map).await.unwrap(), true)
            }
            Some(_) if rng.u8(..3) == 0 => {
                ("update", patch(&name, json!({"data": {"step": step.to_string()}})).await, true)
            }
            Some(old) if old.metadata.deletion_timestamp.is_some() => {
                ("release", patch(&name, json!({"metadata": {"finalizers": null}})).await, false)
            }
            Some(old) => {
                let lingers = !old.finalizers().is_empty();
                ("delete", api.delete(&name, &Default::default()).await.unwrap().left().unwrap_or(old), lingers)
            }
        };
        if kind == "delete" { cache.deletion(&answer) } else { cache.mutation(&answer) }.unwrap();
        let read = cache.get(&format!("default/{name}")).map(|map| map.decode().unwrap());
        assert_eq!(read.as_ref(), exists.then_some(&answer), "after the {kind} of step {step}");
        *kinds.entry(kind).or_default() += 1;

        if exists && step % 2 == 0 {
            let version = answer.resource_version().unwrap();
            informer.wait_for_version(&version).await.unwrap();
            handler.flush().await.unwrap();
            assert_eq!(informer.get_checked(&format!("default/{name}")).unwrap().unwrap().decode().unwrap(), answer);
            assert_eq!(handled.lock().unwrap()[&name], version);
        }
        truth.extend(exists.then_some((name, answer)));
    }
    assert!(kinds.len() == 4 && kinds.values().all(|&count| count > 50), "{kinds:?}");
}

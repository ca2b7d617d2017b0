//! The edge agent, in what a real server cannot be made to do quickly.

#[expect(dead_code, reason = "its `main` is not called")]
#[path = "../../../examples/embedded.rs"]
mod example;

use super::*;
use k8s_openapi::api::coordination::v1::Lease;
use kube_informer::testing::RequestKind;
use tokio::sync::oneshot;

fn put_pod(server: &ApiServer, name: &str, map: &str) {
    let spec = json!({"nodeName": "n", "containers": [], "volumes": [{"name": "v", "configMap": {"name": map}}]});
    let pod = json!({"metadata": {"namespace": "a", "name": name}, "spec": spec});
    server.apply_json(&ApiResource::erase::<Pod>(&()), pod).unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_cannot_renew_stops_working_and_goes_on_when_it_has_the_lease_again() {
    let (server, folder, lines) = (crate::seeded::server(), crate::seeded::folder(), Log::default());
    let leases = ApiResource::erase::<Lease>(&());
    server.install_resource(&leases);
    put_pod(&server, "early", "missing");
    let (node, replica, cluster) = ("n".into(), "one".into(), "test".into());
    let settings = example::Settings { node, replica, folder: folder.path().into(), cluster };
    let (log, (stop, stopped)) = (lines.clone(), oneshot::channel::<()>());
    let agent = tokio::spawn(example::run(server.client(), settings, Arc::new(move |line| log.push(line)), stopped));
    sleep(5 * SECOND).await;
    assert!(lines.take().contains(&"a/early stamped with configmaps/a/missing@absent".into()));

    server.inject(Fault::status(500, "InternalError").on(RequestKind::Write).for_resource(&leases).always());
    sleep(60 * SECOND).await;
    let version = put_map(&server, "a/missing", "web");
    sleep(60 * SECOND).await;
    assert_eq!(lines.take(), ["standing by", "configmaps/a/missing came"]);

    server.clear_faults();
    sleep(5 * SECOND).await;
    assert_eq!(lines.take(), ["leading", &format!("a/early stamped with configmaps/a/missing@{version}")]);

    drop(stop);
    agent.await.unwrap().unwrap();
    let lease = server.get::<Lease>(Some("default"), "edge-agent-n").unwrap().unwrap();
    assert_eq!((lease.spec.unwrap().holder_identity, server.open_watches()), (None, 0));
}

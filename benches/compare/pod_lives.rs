//! Pods that are created, bound to a Node, started and deleted. Each step changes far more than a heartbeat does.

use kube::{api::ApiResource, core::PartialObjectMeta};
use kube_informer::testing::{ApiServer, Change, Workload};

/// How many Pods are alive at a time, as in a rollout.
const WAVE: usize = 50;
/// Each Pod has five versions, and is then deleted.
pub const CHANGES_PER_WAVE: usize = WAVE * 6;

/// Each call makes the next change. The Pods are further replicas of those in `workload`.
pub fn changes(mut workload: Workload) -> impl FnMut(&ApiServer) + Send {
    let (resource, mut wave, mut step) = (workload.resource().clone(), Vec::new(), 0);
    move |server| {
        if step % CHANGES_PER_WAVE == 0 {
            wave = (step..step + WAVE).map(|number| versions(&replica(&mut workload, number))).collect();
        }
        let versions = &wave[step % WAVE];
        match versions.get(step % CHANGES_PER_WAVE / WAVE) {
            Some(json) => _ = server.put_raw(&resource, json.as_bytes()).expect("a valid Pod"),
            None => delete(server, &resource, &versions[0]),
        }
        step += 1;
    }
}

/// A running Pod with a name, a UID and addresses of its own.
fn replica(workload: &mut Workload, number: usize) -> String {
    loop {
        if let Change::Create(json) = workload.next_change() {
            let json = str::from_utf8(json).expect("JSON is text");
            return splice(json, r#"","generateName""#, r#"","generateName""#, &format!("-{number}"));
        }
    }
}

fn versions(running: &str) -> [String; 5] {
    const TIME: &str = "2026-01-01T00:00:00Z";
    let pending = |conditions: &str| {
        let json = splice(running, r#",{"manager":"kubelet""#, r#"]},"spec""#, "");
        splice(&json, r#""phase":"Running""#, r#""qosClass""#, &format!(r#""phase":"Pending",{conditions}"#))
    };
    let created = splice(&pending(""), r#""nodeName""#, r#""securityContext""#, "");
    let bound = pending(&format!(
        r#""conditions":[{{"type":"PodScheduled","status":"True","lastProbeTime":null,"lastTransitionTime":"{TIME}"}}],"#
    ));
    let starting = splice(running, r#""podIP":"#, r#""startTime""#, "")
        .replace(r#""phase":"Running""#, r#""phase":"Pending""#)
        .replace(r#"Ready","status":"True""#, r#"Ready","status":"False","reason":"ContainersNotReady""#)
        .replace(r#""ready":true"#, r#""ready":false"#);
    let deletion = format!(r#""deletionTimestamp":"{TIME}","deletionGracePeriodSeconds":30,"#);
    let terminating = splice(running, r#""labels""#, r#""labels""#, &deletion);
    [created, bound, starting, running.to_owned(), terminating]
}

/// Puts `text` in place of all from the first `from` up to the next `until`.
fn splice(json: &str, from: &str, until: &str, text: &str) -> String {
    let (before, rest) = json.split_at(json.find(from).expect("a generated Pod has this member"));
    [before, text, &rest[rest.find(until).expect("a generated Pod has this member")..]].concat()
}

fn delete(server: &ApiServer, resource: &ApiResource, json: &str) {
    let PartialObjectMeta::<()> { metadata, .. } = serde_json::from_str(json).expect("a valid Pod");
    let name = metadata.name.expect("a Pod has a name");
    server.delete_raw(resource, metadata.namespace.as_deref(), &name).expect("the Pod exists");
}

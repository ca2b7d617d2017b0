//! Just enough discovery for kube's `Discovery`: it lists the resources that have been named so far.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{
    request::Call,
    state::{Collection, State, StreamingLists},
};

const CLUSTER_KINDS: &str = "Node Namespace PersistentVolume ClusterRole ClusterRoleBinding StorageClass \
    CustomResourceDefinition PriorityClass IngressClass RuntimeClass CSINode CSIDriver VolumeAttachment";
const NAMESPACED_KINDS: &str = "ConfigMap ServiceAccount PersistentVolumeClaim PodTemplate ReplicaSet StatefulSet \
    DaemonSet ControllerRevision CronJob Endpoints EndpointSlice Ingress NetworkPolicy RoleBinding ResourceQuota \
    LimitRange ReplicationController PodDisruptionBudget HorizontalPodAutoscaler";

/// The likely kind of a resource, and whether it is namespaced. The first write settles both.
pub(super) fn guess(plural: &str) -> (String, bool) {
    let singular = plural.strip_suffix("ies").map(|stem| format!("{stem}y"));
    let singular = singular.as_deref().or(plural.strip_suffix('s')).unwrap_or(plural);
    let fits = |kind: &&str| {
        [plural, singular, plural.trim_end_matches("es")].iter().any(|name| kind.eq_ignore_ascii_case(name))
    };
    if let Some(kind) = CLUSTER_KINDS.split(' ').find(fits) {
        return (kind.to_owned(), false);
    }
    let capitalised =
        || singular.chars().take(1).flat_map(char::to_uppercase).chain(singular.chars().skip(1)).collect();
    (NAMESPACED_KINDS.split(' ').find(fits).map_or_else(capitalised, str::to_owned), true)
}

pub(super) fn is_built_in(api_version: &str) -> bool {
    let group = api_version.split_once('/').map_or("", |(group, _)| group);
    let installed_as_crd = ["gateway.networking.k8s.io", "snapshot.storage.k8s.io", "autoscaling.k8s.io"];
    !group.contains('.') || group.ends_with(".k8s.io") && !installed_as_crd.contains(&group)
}

pub(super) fn document(state: &State, call: &Call) -> Option<Value> {
    let served = || state.collections.values().filter(|collection| !collection.removed);
    let mut groups = BTreeMap::<_, BTreeSet<_>>::new();
    for (group, version) in served().filter_map(|collection| collection.api_version.split_once('/')) {
        groups.entry(group).or_default().insert(version);
    }
    let group = |(name, versions): (&&str, &BTreeSet<&str>)| {
        let version = |version| json!({"groupVersion": format!("{name}/{version}"), "version": version});
        let versions: Vec<_> = versions.iter().map(version).collect();
        json!({"kind": "APIGroup", "apiVersion": "v1", "name": name, "preferredVersion": versions[0], "versions": versions})
    };
    let resource = |c: &Collection| {
        let verbs = ["create", "delete", "deletecollection", "get", "list", "patch", "update", "watch"];
        json!({"name": c.plural, "singularName": c.kind.to_lowercase(), "namespaced": c.namespaced, "kind": c.kind, "verbs": verbs})
    };
    match call.request.path.trim_end_matches('/') {
        "/version" => {
            let minor = match state.streaming_lists {
                StreamingLists::Supported => "34",
                StreamingLists::Refused => "30",
                StreamingLists::Ignored => "17",
            };
            Some(json!({
                "major": "1", "minor": minor, "gitVersion": format!("v1.{minor}.0"), "gitCommit": "",
                "gitTreeState": "", "buildDate": "", "goVersion": "", "compiler": "", "platform": "",
            }))
        }
        "/api" => Some(json!({"kind": "APIVersions", "versions": ["v1"], "serverAddressByClientCIDRs": []})),
        "/apis" => {
            let groups: Vec<_> = groups.iter().map(group).collect();
            Some(json!({"kind": "APIGroupList", "apiVersion": "v1", "groups": groups}))
        }
        path if call.route.api_version.is_empty() => groups.get_key_value(path.strip_prefix("/apis/")?).map(group),
        _ => {
            let version = &call.route.api_version;
            let resources: Vec<_> = served().filter(|c| c.api_version == *version).map(resource).collect();
            (version == "v1" || !resources.is_empty()).then(
                || json!({"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": version, "resources": resources}),
            )
        }
    }
}

//! The types that are known to read what they write: k8s-openapi's stable kinds, their metadata, and `DynamicObject`.
//!
//! kube's stores ask nothing of serde, so such a type is recognized by its identity, and not by a bound.

use super::codec::Codec;
use crate::{object::decode_slice, serialize::Serialized, store::decode};
use k8s_openapi::{
    api::core::v1::{Node, Pod},
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube_client::{
    Resource,
    core::{DynamicObject, PartialObjectMeta},
};
use serde::{Serialize, de::DeserializeOwned};
use std::any::Any;

/// The codec of `K`, if it is such a type.
pub(super) fn codec<K: 'static>() -> Option<Codec<K>> {
    macro_rules! kinds {
        ($($($module:ident)::+ [$($kind:ident)+])+) => {
            None$(.or_else(|| {
                use k8s_openapi::$($module)::+ as group;
                None$(.or_else(of_kind::<K, group::$kind>))+
            }))+
        };
    }
    let built_in = kinds! {
        api::admissionregistration::v1 [MutatingWebhookConfiguration ValidatingAdmissionPolicy
            ValidatingAdmissionPolicyBinding ValidatingWebhookConfiguration]
        api::apps::v1 [ControllerRevision DaemonSet Deployment ReplicaSet StatefulSet]
        api::autoscaling::v1 [HorizontalPodAutoscaler]
        api::autoscaling::v2 [HorizontalPodAutoscaler]
        api::batch::v1 [CronJob Job]
        api::certificates::v1 [CertificateSigningRequest]
        api::coordination::v1 [Lease]
        api::core::v1 [ConfigMap Endpoints Event LimitRange Namespace Node PersistentVolume PersistentVolumeClaim Pod
            PodTemplate ReplicationController ResourceQuota Secret Service ServiceAccount]
        api::discovery::v1 [EndpointSlice]
        api::events::v1 [Event]
        api::flowcontrol::v1 [FlowSchema PriorityLevelConfiguration]
        api::networking::v1 [IPAddress Ingress IngressClass NetworkPolicy ServiceCIDR]
        api::node::v1 [RuntimeClass]
        api::policy::v1 [PodDisruptionBudget]
        api::rbac::v1 [ClusterRole ClusterRoleBinding Role RoleBinding]
        api::scheduling::v1 [PriorityClass]
        api::storage::v1 [CSIDriver CSINode CSIStorageCapacity StorageClass VolumeAttachment]
        apiextensions_apiserver::pkg::apis::apiextensions::v1 [CustomResourceDefinition]
        kube_aggregator::pkg::apis::apiregistration::v1 [APIService]
    };
    built_in.or_else(of_kind::<K, DynamicObject>)
}

/// The codec of `K`, if that is `Kind` or its metadata.
fn of_kind<K: 'static, Kind>() -> Option<Codec<K>>
where
    Kind: Resource + Serialize + DeserializeOwned + PartialEq + 'static,
{
    // Sizes are compared early enough that a program does not compile serde's code for all the other kinds.
    if const { size_of::<K>() == size_of::<Kind>() }
        && let Some(codec) = cast(Codec { encode: |object, len| encode(object, len, Kind::eq), decode: decode::<Kind> })
    {
        return Some(codec);
    }
    if const { size_of::<K>() == size_of::<PartialObjectMeta<Kind>>() } {
        let encode = |object: &PartialObjectMeta<Kind>, len| {
            encode(object, len, |a, b| a.types == b.types && a.metadata == b.metadata)
        };
        return cast(Codec { encode, decode });
    }
    None
}

fn cast<From: 'static, To: 'static>(codec: Codec<From>) -> Option<Codec<To>> {
    (&mut Some(codec) as &mut dyn Any).downcast_mut::<Option<Codec<To>>>()?.take()
}

/// Most objects have nothing that JSON can lose. The others are decoded and compared.
fn encode<K>(object: &K, expected_len: usize, is_equal: fn(&K, &K) -> bool) -> Option<Vec<u8>>
where
    K: Resource + Serialize + DeserializeOwned + 'static,
{
    let serialized = Serialized::of(object, expected_len)?;
    let is_sure = serialized.is_plain() && whole_times(object) == serialized.times && !has_odd_data(object);
    (is_sure || decode_slice::<K>(&serialized.json).is_ok_and(|copy| is_equal(&copy, object)))
        .then_some(serialized.json)
}

/// The `data` of a `DynamicObject` is flattened: it comes back as a map, and without the keys of the other fields.
fn has_odd_data(object: &dyn Any) -> bool {
    object.downcast_ref().is_some_and(|DynamicObject { data, .. }| {
        data.as_object().is_none_or(|data| ["apiVersion", "kind", "metadata"].iter().any(|key| data.contains_key(*key)))
    })
}

/// How many of the object's times are known to have no fraction of a second, which JSON drops unseen by a serializer.
///
/// It looks in the metadata, and in the status of the two kinds that change most. A time that it misses costs a decode.
fn whole_times<K: Resource + 'static>(object: &K) -> usize {
    let mut count = 0;
    let mut see = |times: &[&Option<Time>]| {
        count += times.iter().copied().flatten().filter(|time| time.0.subsec_nanosecond() == 0).count();
    };
    let (metadata, object) = (object.meta(), object as &dyn Any);
    see(&[&metadata.creation_timestamp, &metadata.deletion_timestamp]);
    metadata.managed_fields.iter().flatten().for_each(|entry| see(&[&entry.time]));
    if let Some(Node { spec, status, .. }) = object.downcast_ref() {
        spec.iter().flat_map(|spec| spec.taints.iter().flatten()).for_each(|taint| see(&[&taint.time_added]));
        for condition in status.iter().flat_map(|status| status.conditions.iter().flatten()) {
            see(&[&condition.last_heartbeat_time, &condition.last_transition_time]);
        }
    }
    if let Some(Pod { status: Some(status), .. }) = object.downcast_ref() {
        see(&[&status.start_time]);
        for condition in status.conditions.iter().flatten() {
            see(&[&condition.last_probe_time, &condition.last_transition_time]);
        }
        let containers = status.init_container_statuses.iter().chain(&status.container_statuses).flatten();
        for state in containers.flat_map(|container| container.state.iter().chain(&container.last_state)) {
            state.running.iter().for_each(|running| see(&[&running.started_at]));
            state.terminated.iter().for_each(|ended| see(&[&ended.started_at, &ended.finished_at]));
        }
    }
    count
}

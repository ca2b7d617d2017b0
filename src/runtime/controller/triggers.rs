//! The streams that say what to reconcile.

use super::{ReconcileReason, ReconcileRequest};
use crate::{
    Event as Change, Informer, Object,
    object::Stored,
    runtime::{
        reflector::{ObjectRef, Store},
        watcher,
    },
};
use futures::{Stream, StreamExt, stream};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube_client::Resource;
use std::borrow::Borrow;

pub(super) type Trigger<K> = watcher::Result<ReconcileRequest<K>>;

pub(super) fn updated<K: Resource>(object: &Stored, dyntype: K::DynamicType) -> ReconcileRequest<K> {
    ReconcileRequest { obj_ref: reference(object, dyntype), reason: ReconcileReason::ObjectUpdated }
}

/// A request for each object that is in the store now. Each is built when it is asked for, from the key alone.
pub(super) fn everything<K: Resource<DynamicType: Clone>>(
    store: &Store<K>,
    dyntype: K::DynamicType,
    reason: ReconcileReason,
) -> impl Iterator<Item = ReconcileRequest<K>> + use<K> {
    let snapshot = store.cache().snapshot();
    (0..snapshot.span()).filter_map(move |slot| {
        let obj_ref = reference(&snapshot.get(slot)?.interned, dyntype.clone());
        Some(ReconcileRequest { obj_ref, reason: reason.clone() })
    })
}

/// A request for each object that an informer has, adds or changes.
pub(super) fn informed<K: Resource<DynamicType: Clone>>(
    informer: &Informer<K>,
    dyntype: K::DynamicType,
) -> impl Stream<Item = Trigger<K>> + use<K> {
    informer.subscribe().filter_map(move |change| {
        std::future::ready(match change {
            Change::Added { object, .. } | Change::Updated { new: object, .. } | Change::Resync { object } => {
                Some(Ok(updated(&object.interned, dyntype.clone())))
            }
            Change::Deleted { .. } | Change::Synced | Change::Lagged { .. } => None,
        })
    })
}

/// Requests for whatever `mapper` relates to each changed object of an informer: to both versions, for an update.
pub(super) fn related_informed<K, Other, I, M>(
    informer: &Informer<Other>,
    dyntype: Other::DynamicType,
    mapper: M,
) -> impl Stream<Item = Trigger<K>> + use<K, Other, I, M>
where
    K: Resource<DynamicType: Eq>,
    Other: Resource<DynamicType: Clone>,
    I: IntoIterator<Item = ObjectRef<K>>,
    M: Fn(&Object<Other>) -> I,
{
    informer.subscribe().flat_map(move |change| {
        let requests = change.object().map(|object| {
            let mut targets: Vec<_> = mapper(object).into_iter().collect();
            if let Change::Updated { old, .. } = &change {
                let earlier: Vec<_> = mapper(old).into_iter().collect();
                // The scheduler merges any that are in both, but mostly they all are.
                if earlier != targets {
                    targets.extend(earlier);
                }
            }
            because_of(reference::<Other>(&object.interned, dyntype.clone()), targets)
        });
        stream::iter(requests.into_iter().flatten().map(Ok))
    })
}

/// Requests for whatever `mapper` relates to each object of a stream.
pub(super) fn related<K, Other, T, I>(
    objects: impl Stream<Item = watcher::Result<T>>,
    dyntype: Other::DynamicType,
    mapper: impl Fn(T) -> I,
) -> impl Stream<Item = Trigger<K>>
where
    K: Resource,
    Other: Resource<DynamicType: Clone>,
    T: Borrow<Other>,
    I: IntoIterator<Item = ObjectRef<K>>,
{
    super::trigger_with(objects, move |object: T| {
        because_of(ObjectRef::<Other>::from_obj_with(object.borrow(), dyntype.clone()), mapper(object))
    })
}

/// Those of a child's owners that are of the kind `K`.
pub(super) fn owners<K: Resource<DynamicType: Clone>>(
    namespace: Option<&str>,
    owners: impl Iterator<Item: Borrow<OwnerReference>>,
    dyntype: &K::DynamicType,
) -> Vec<ObjectRef<K>> {
    owners.filter_map(|owner| ObjectRef::from_owner_ref(namespace, owner.borrow(), dyntype.clone())).collect()
}

fn because_of<K: Resource, Other: Resource>(
    cause: ObjectRef<Other>,
    targets: impl IntoIterator<Item = ObjectRef<K>>,
) -> impl Iterator<Item = ReconcileRequest<K>> {
    let reason = ReconcileReason::RelatedObjectUpdated { obj_ref: Box::new(cause.erase()) };
    targets.into_iter().map(move |obj_ref| ReconcileRequest { obj_ref, reason: reason.clone() })
}

pub(super) fn reference<K: Resource>(object: &Stored, dyntype: K::DynamicType) -> ObjectRef<K> {
    let present = |text: &str| (!text.is_empty()).then(|| text.to_owned());
    let mut reference = ObjectRef::new_with(object.name(), dyntype);
    reference.namespace = present(object.namespace());
    reference.extra.resource_version = present(object.version());
    reference.extra.uid = present(&object.uid());
    reference
}

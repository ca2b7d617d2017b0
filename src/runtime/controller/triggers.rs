//! Turns changes into requests.

use super::{ReconcileReason, ReconcileRequest, trigger_with};
use crate::{
    Event as Change, Object,
    runtime::{
        reflector::{ObjectRef, Store, reference},
        watcher,
    },
};
use futures::{Stream, TryStream, TryStreamExt, stream};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube_client::{Resource, ResourceExt, core::DynamicObject};
use serde::de::{DeserializeOwned, Error as _};
use std::{borrow::Borrow, collections::HashMap};

pub(super) struct Request<K: Resource> {
    pub request: ReconcileRequest<K>,
    /// Something has changed. Such a request goes before those of an initial list or a resync.
    pub is_fresh: bool,
}

impl<K: Resource> Request<K> {
    pub fn fresh(request: ReconcileRequest<K>) -> Self {
        Self { request, is_fresh: true }
    }
}

pub(super) type Signal<K> = watcher::Result<Request<K>>;

/// The error item for an object that does not decode.
pub(super) fn decode_error(error: &crate::Error) -> watcher::Error {
    watcher::Error::WatchFailed(kube_client::Error::SerdeError(serde_json::Error::custom(error)))
}

/// The signals that `map` makes of each change.
pub(super) fn signals<K: Resource, Other, I: IntoIterator<Item = Signal<K>>>(
    changes: impl Stream<Item = watcher::Result<Change<Other>>>,
    mut map: impl FnMut(&Change<Other>) -> I,
) -> impl Stream<Item = Signal<K>> {
    changes.map_ok(move |change| stream::iter(map(&change))).try_flatten()
}

fn signal<K: Resource, Other>(change: &Change<Other>, obj_ref: ObjectRef<K>, reason: ReconcileReason) -> Signal<K> {
    let is_fresh = !matches!(change, Change::Added { initial: true, .. } | Change::Resync { .. });
    Ok(Request { request: ReconcileRequest { obj_ref, reason }, is_fresh })
}

/// Requests the changed object itself, unless it was deleted.
pub(super) fn itself<K: Resource<DynamicType: Clone>>(
    dyntype: K::DynamicType,
) -> impl Fn(&Change<K>) -> Option<Signal<K>> {
    move |change| {
        let object = change.object().filter(|_| !matches!(change, Change::Deleted { .. }))?;
        Some(signal(change, reference(&object.interned, dyntype.clone()), ReconcileReason::ObjectUpdated))
    }
}

/// Requests whatever `mapper` relates to the changed object: to both versions, for an update.
pub(super) fn both_versions<K, Other, I>(
    dyntype: Other::DynamicType,
    mapper: impl Fn(&Object<Other>) -> I,
) -> impl Fn(&Change<Other>) -> Vec<Signal<K>>
where
    K: Resource<DynamicType: Eq>,
    Other: Resource<DynamicType: Clone>,
    I: IntoIterator<Item = ObjectRef<K>>,
{
    move |change| {
        let mut targets: Vec<_> = change.object().into_iter().flat_map(&mapper).collect();
        if let Change::Updated { old, .. } = change {
            let earlier: Vec<_> = mapper(old).into_iter().collect();
            // The queue merges any that are in both, but mostly they all are.
            if earlier != targets {
                targets.extend(earlier);
            }
        }
        because_of(change, &dyntype, targets)
    }
}

/// Requests whatever `mapper` relates to the changed object, once that is decoded.
///
/// An object that stops decoding is reported once, and its delete is mapped with its last version that decoded.
pub(super) fn decoded<K, Other, I>(
    dyntype: Other::DynamicType,
    mapper: impl Fn(Other) -> I,
) -> impl FnMut(&Change<Other>) -> Vec<Signal<K>>
where
    K: Resource,
    Other: Resource<DynamicType: Clone> + DeserializeOwned,
    I: IntoIterator<Item = ObjectRef<K>>,
{
    let mut last_good_of_bad = HashMap::<String, Option<Object<Other>>>::new();
    move |change| {
        let Some(object) = change.object() else { return Vec::new() };
        let known_bad = last_good_of_bad.remove(object.key());
        let decoded = match (object.decode(), change) {
            (Ok(decoded), _) => Some(decoded),
            (Err(_), Change::Deleted { .. }) => known_bad.flatten().and_then(|last_good| last_good.decode().ok()),
            (Err(error), _) => {
                let is_news = known_bad.is_none();
                let before = if let Change::Updated { old, .. } = change { Some(old.clone()) } else { None };
                last_good_of_bad.insert(object.key().to_owned(), known_bad.unwrap_or(before));
                return Vec::from_iter(is_news.then(|| {
                    tracing::warn!(%error, "the controller left out an object that it watches");
                    Err(decode_error(&error))
                }));
            }
        };
        because_of(change, &dyntype, decoded.into_iter().flat_map(&mapper))
    }
}

fn because_of<K: Resource, Other: Resource<DynamicType: Clone>>(
    change: &Change<Other>,
    dyntype: &Other::DynamicType,
    targets: impl IntoIterator<Item = ObjectRef<K>>,
) -> Vec<Signal<K>> {
    let Some(cause) = change.object() else { return Vec::new() };
    let reason = || caused_by(reference::<Other>(&cause.interned, dyntype.clone()).erase());
    targets.into_iter().map(|target| signal(change, target, reason())).collect()
}

fn caused_by(cause: ObjectRef<DynamicObject>) -> ReconcileReason {
    ReconcileReason::RelatedObjectUpdated { obj_ref: Box::new(cause) }
}

/// A request for each object that is in the store now. Each is built when it is asked for, from the key alone.
pub(super) fn everything<K: Resource<DynamicType: Clone>>(
    store: &Store<K>,
    dyntype: K::DynamicType,
) -> impl Iterator<Item = Signal<K>> + use<K> {
    let snapshot = store.cache().snapshot();
    (0..snapshot.span()).filter_map(move |slot| {
        let obj_ref = reference(&snapshot.get(slot)?.interned, dyntype.clone());
        let request = ReconcileRequest { obj_ref, reason: ReconcileReason::BulkReconcile };
        Some(Ok(Request { request, is_fresh: false }))
    })
}

/// A subscriber of a shared store first gives what the store has, and does not say where that ends. Any version that
/// is newer than all that the store had at the first item is a fresh change.
pub(super) fn is_newer_than_first_contents<K: Resource>(store: Store<K>) -> impl FnMut(&ObjectRef<K>) -> bool {
    let mut newest = None::<Option<u64>>;
    move |object| {
        let find =
            || store.cache().snapshot().iter().filter_map(|(_, entry)| entry.interned.version().parse().ok()).max();
        let version = object.extra.resource_version.as_ref().and_then(|version| version.parse().ok());
        version.is_none() || version > *newest.get_or_insert_with(find)
    }
}

/// Requests for whatever `mapper` relates to each object of a stream.
pub(super) fn related<K, Other, S, I>(
    objects: S,
    dyntype: Other::DynamicType,
    mapper: impl Fn(S::Ok) -> I,
) -> impl Stream<Item = Result<ReconcileRequest<K>, S::Error>>
where
    K: Resource,
    Other: Resource<DynamicType: Clone>,
    S: TryStream<Ok: Borrow<Other>>,
    I: IntoIterator<Item = ObjectRef<K>>,
{
    trigger_with(objects, move |object: S::Ok| {
        let reason = caused_by(ObjectRef::<Other>::from_obj_with(object.borrow(), dyntype.clone()).erase());
        mapper(object).into_iter().map(move |obj_ref| ReconcileRequest { obj_ref, reason: reason.clone() })
    })
}

/// Requests the owners of each object of a stream that are of the group and kind of `KOwner`, in any version.
///
/// # Errors
///
/// Those of the stream are passed on.
pub fn trigger_owners<KOwner, S>(
    stream: S,
    owner_type: KOwner::DynamicType,
    child_type: <S::Ok as Resource>::DynamicType,
) -> impl Stream<Item = Result<ReconcileRequest<KOwner>, S::Error>>
where
    S: TryStream<Ok: Resource<DynamicType: Clone>>,
    KOwner: Resource<DynamicType: Clone>,
{
    related::<KOwner, S::Ok, _, _>(stream, child_type, move |child| owners_of_decoded(&child, &owner_type))
}

pub(super) fn owners_of_decoded<K: Resource<DynamicType: Clone>>(
    child: &impl Resource,
    dyntype: &K::DynamicType,
) -> Vec<ObjectRef<K>> {
    owners(child.meta().namespace.as_deref(), child.owner_references().iter(), dyntype)
}

/// Those of a child's owners that are of the group and kind of `K`. A child keeps the version under which its owner
/// made it, which may be one that the operator has left behind.
pub(super) fn owners<K: Resource<DynamicType: Clone>>(
    namespace: Option<&str>,
    owners: impl Iterator<Item: Borrow<OwnerReference>>,
    dyntype: &K::DynamicType,
) -> Vec<ObjectRef<K>> {
    let reference = |owner: &OwnerReference| {
        let group = owner.api_version.split_once('/').map_or("", |(group, _)| group);
        (owner.kind == K::kind(dyntype) && group == K::group(dyntype)).then(|| {
            let mut reference = ObjectRef::new_with(&owner.name, dyntype.clone());
            reference.namespace = namespace.map(Into::into);
            reference.extra.uid = Some(owner.uid.clone());
            reference
        })
    };
    owners.filter_map(|owner| reference(owner.borrow())).collect()
}

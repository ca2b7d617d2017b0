//! The runner by itself, for a program that brings its own store and requests.

use super::{
    Action, Config, Error, ReconcileRequest,
    caches::Caches,
    own_writes::Writes,
    readiness,
    runner::{self, Setup},
    triggers::Request,
};
use crate::runtime::reflector::{ObjectRef, Store};
use futures::{Stream, TryFuture, TryFutureExt, TryStream, TryStreamExt};
use kube_client::Resource;
use std::{fmt::Debug, hash::Hash, sync::Arc};

/// Runs `reconciler` for each request in `queue`, once `store` is ready. [`Controller`](super::Controller) is the
/// usual way to set this up, and adds metrics and [`track_writes`](super::track_writes).
///
/// Requests for one object are merged, and never run at the same time, whatever namespaces they give for one that is
/// cluster-scoped. An object is decoded when its reconcile starts, and the same `Arc` goes to `error_policy` if that
/// fails. When `queue` ends, the running reconciles finish and the stream ends.
///
/// # Errors
///
/// An item is `ObjectNotFound` if the object is not in the store when its turn comes, and `RunnerError` if the store's
/// writer is dropped before it is ready. Errors of the reconciler and the queue are passed on.
#[expect(clippy::type_complexity, reason = "it is kube-runtime's signature")]
pub fn applier<K, QueueStream, ReconcilerFut, Ctx>(
    mut reconciler: impl FnMut(Arc<K>, Arc<Ctx>) -> ReconcilerFut,
    error_policy: impl Fn(Arc<K>, &ReconcilerFut::Error, Arc<Ctx>) -> Action,
    context: Arc<Ctx>,
    store: Store<K>,
    queue: QueueStream,
    config: Config,
) -> impl Stream<Item = Result<(ObjectRef<K>, Action), Error<ReconcilerFut::Error, QueueStream::Error>>>
where
    K: Clone + Resource + 'static,
    K::DynamicType: Debug + Eq + Hash + Clone + Unpin,
    ReconcilerFut: TryFuture<Ok = Action> + Unpin,
    ReconcilerFut::Error: std::error::Error + 'static,
    QueueStream: TryStream,
    QueueStream::Ok: Into<ReconcileRequest<K>>,
    QueueStream::Error: std::error::Error + 'static,
{
    let mut caches = Caches::new(String::new());
    caches.add_informer_behind(&store);
    let caches = Arc::new(caches);
    let gate = readiness::gate(store.hub().clone(), caches.clone(), Vec::new());
    let policy_context = context.clone();
    runner::run(
        Setup { store, config, caches, gate, undecodable: |_| None },
        queue.map_ok(|request| Request::fresh(request.into())),
        move |object, _: Writes| TryFutureExt::into_future(reconciler(object, context.clone())),
        move |object, error| error_policy(object, error, policy_context.clone()),
    )
}

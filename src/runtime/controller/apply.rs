//! kube-runtime's scheduler and runner, reading from this crate's store.

use super::{
    Action, Config, Error, ReconcileRequest,
    stand_in::{Address, StandIn, Unstarted},
    stand_ins::StandIns,
};
use crate::runtime::reflector::{ObjectRef, Store};
use futures::{Stream, StreamExt, TryFuture, TryFutureExt, TryStream, TryStreamExt, future, future::Either};
use kube_client::Resource;
use std::{
    fmt::{self, Debug},
    hash::Hash,
    sync::Arc,
};

/// Runs `reconciler` for each request in `queue`, once `store` is ready. [`Controller`](super::Controller) is the
/// usual way to set this up.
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
    reconciler: impl FnMut(Arc<K>, Arc<Ctx>) -> ReconcilerFut,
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
    apply(reconciler, error_policy, context, store, queue, config, |_| None)
}

/// [`applier`], with `undecodable` to make the error item for an object that does not decode.
#[expect(clippy::type_complexity, reason = "it is kube-runtime's signature")]
pub(super) fn apply<K, QueueStream, ReconcilerFut, Ctx>(
    mut reconciler: impl FnMut(Arc<K>, Arc<Ctx>) -> ReconcilerFut,
    error_policy: impl Fn(Arc<K>, &ReconcilerFut::Error, Arc<Ctx>) -> Action,
    context: Arc<Ctx>,
    store: Store<K>,
    queue: QueueStream,
    config: Config,
    undecodable: fn(&crate::Error) -> Option<QueueStream::Error>,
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
    let (stand_ins, misdirected) = StandIns::new(store.clone());
    let has_custom_keys = store.has_custom_keys();
    let stand_in_store = stand_ins.reader();
    let queue = stand_ins.admit_all(queue.map_ok(Into::into));
    let reconcile = move |stand_in: Arc<StandIn<K>>, context| match stand_in.start(&store) {
        Ok(object) => {
            Either::Left(reconciler(object.clone(), context).map_err(|error| Failed::Reconciler(object, error)))
        }
        Err(cause) => {
            if matches!(cause, Unstarted::Misdirected) {
                _ = misdirected.send(stand_in.address().clone());
            }
            Either::Right(future::err(Failed::Unstarted(cause)))
        }
    };
    let on_error = move |_, failed: &Failed<K, ReconcilerFut::Error>, context| match failed {
        Failed::Reconciler(object, error) => error_policy(object.clone(), error, context),
        Failed::Unstarted(_) => Action::await_change(),
    };
    let translate = move |outcome| {
        Some(Err(match outcome {
            Ok((key, action)) => return Some(Ok((StandIn::real_key(key, has_custom_keys), action))),
            Err(Error::ReconcilerFailed(failed, mut key)) => {
                Address::restore(&mut key, has_custom_keys);
                match failed {
                    Failed::Reconciler(_, error) => Error::ReconcilerFailed(error, key),
                    Failed::Unstarted(Unstarted::Misdirected) => return None,
                    Failed::Unstarted(Unstarted::Gone) => Error::ObjectNotFound(key),
                    Failed::Unstarted(Unstarted::Undecodable(error)) => {
                        undecodable(&error).map_or(Error::ObjectNotFound(key), Error::QueueError)
                    }
                }
            }
            Err(Error::ObjectNotFound(mut key)) => {
                Address::restore(&mut key, has_custom_keys);
                Error::ObjectNotFound(key)
            }
            Err(Error::QueueError(error)) => Error::QueueError(error),
            Err(Error::RunnerError(error)) => Error::RunnerError(error),
        }))
    };
    let outcomes = kube_runtime::applier(reconcile, on_error, context, stand_in_store, queue, config);
    outcomes.filter_map(move |outcome| future::ready(translate(outcome)))
}

/// Carries the decoded object from a reconcile to the error policy. It never reaches the caller.
#[derive(thiserror::Error)]
enum Failed<K, E> {
    #[error("the reconciler failed")]
    Reconciler(Arc<K>, E),
    #[error("the reconcile did not start")]
    Unstarted(Unstarted),
}

impl<K, E> Debug for Failed<K, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

//! kube-runtime's scheduler and runner, reading from this crate's store.

use super::{
    Action, Config, Error, ReconcileRequest,
    stand_in::{StandIn, StandIns},
};
use crate::runtime::reflector::{ObjectRef, Store};
use futures::{Stream, StreamExt, TryFuture, TryFutureExt, TryStream, future, future::Either, stream};
use kube_client::Resource;
use std::{
    fmt::{self, Debug},
    hash::Hash,
    sync::Arc,
};

/// Runs `reconciler` for each request in `queue`, once `store` is ready. [`Controller`](super::Controller) is the
/// usual way to set this up.
///
/// Requests for one object are merged, and never run at the same time. An object is decoded when its reconcile starts,
/// and the same `Arc` goes to `error_policy` if that fails. When `queue` ends, the running reconciles finish and the
/// stream ends.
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
    let mut stand_ins = StandIns::new(store.clone());
    let stand_in_store = stand_ins.reader();
    let mut queue = Box::pin(queue);
    let queue = stream::poll_fn(move |cx| {
        let request = queue.as_mut().try_poll_next(cx);
        stand_ins.keep_up(cx);
        request.map_ok(|request| stand_ins.admit(request.into()))
    });
    let reconcile = move |stand_in: Arc<StandIn<K>>, context| match stand_in.start(&store) {
        Some(object) => {
            Either::Left(reconciler(object.clone(), context).map_err(|error| Failed::Reconciler(object, error)))
        }
        None => Either::Right(future::err(Failed::Vanished)),
    };
    let on_error = move |_, failed: &Failed<K, ReconcilerFut::Error>, context| match failed {
        Failed::Reconciler(object, error) => error_policy(object.clone(), error, context),
        Failed::Vanished => Action::await_change(),
    };
    kube_runtime::applier(reconcile, on_error, context, stand_in_store, queue, config).map(|result| match result {
        Ok((key, action)) => Ok((StandIn::real_key(key), action)),
        Err(Error::ReconcilerFailed(Failed::Reconciler(_, error), key)) => Err(Error::ReconcilerFailed(error, key)),
        Err(Error::ReconcilerFailed(Failed::Vanished, key) | Error::ObjectNotFound(key)) => {
            Err(Error::ObjectNotFound(key))
        }
        Err(Error::QueueError(error)) => Err(Error::QueueError(error)),
        Err(Error::RunnerError(error)) => Err(Error::RunnerError(error)),
    })
}

/// Carries the decoded object from a reconcile to the error policy. It never reaches the caller.
#[derive(thiserror::Error)]
enum Failed<K, E> {
    #[error("the reconciler failed")]
    Reconciler(Arc<K>, E),
    #[error("the object is gone")]
    Vanished,
}

impl<K, E> Debug for Failed<K, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

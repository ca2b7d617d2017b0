//! Logs failures at the levels that kube does. Many programs discard the error items, and have only this.

use super::Error;
use crate::ErrorKind;
use std::{error::Error as StdError, io};

pub(super) fn failure(error: &Error, collection: &str) {
    match warning(error) {
        Some(message) => tracing::warn!(%error, collection, "{message}"),
        None => tracing::debug!(%error, collection, "a request of the watcher failed"),
    }
}

/// kube-runtime warns of the first of these, and kube-client, on its behalf, of the others.
fn warning(error: &Error) -> Option<&'static str> {
    use kube_client::Error::{Api, Service};
    match error {
        Error::WatchError(status)
        | Error::InitialListFailed(Api(status))
        | Error::WatchStartFailed(Api(status))
        | Error::WatchFailed(Api(status)) => {
            (status.is_forbidden() || status.code == 403).then_some("the watcher lacks a permission (403)")
        }
        Error::InitialListFailed(Service(cause)) => {
            let kind = cause.downcast_ref().map(crate::Error::kind);
            matches!(kind, Some(ErrorKind::Protocol | ErrorKind::InvalidObject)).then_some("a list cannot be read")
        }
        Error::WatchFailed(cause) => ends_too_soon(cause).then_some("a watch was cut off"),
        _ => None,
    }
}

fn ends_too_soon(error: &(dyn StdError + 'static)) -> bool {
    let causes = std::iter::successors(Some(error), |&error| error.source());
    // A chain of sources may be a circle.
    causes
        .take(16)
        .filter_map(|cause| cause.downcast_ref())
        .any(|cause: &io::Error| cause.kind() == io::ErrorKind::UnexpectedEof)
}

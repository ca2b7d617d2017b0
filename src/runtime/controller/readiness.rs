//! Keeps reconciles from reading an informer that has not synced, or that has only old data from a file.

use super::caches::Caches;
use crate::{Health, Informer, State, listener::Hub, runtime::reflector::store::WriterDropped};
use futures::{
    FutureExt, StreamExt,
    future::{self, BoxFuture},
};
use k8s_openapi::api::core::v1::Namespace;
use kube_client::core::PartialObjectMeta;
use std::{sync::Arc, time::Duration};
use tokio::{
    sync::oneshot,
    time::{Instant, timeout},
};

/// A server that has been out of reach for this long is offline. One lost connection is not enough to act on a file.
const OFFLINE_AFTER: Duration = Duration::from_secs(5);
/// The passing of time, and a member that leaves its set, change no informer's health.
const RECHECK: Duration = Duration::from_secs(1);

/// Resolves when the store and every informer are fit to read, and the listeners have given their initial objects.
pub(super) fn gate(
    store: Arc<Hub>,
    caches: Arc<Caches>,
    listeners: Vec<oneshot::Receiver<()>>,
) -> BoxFuture<'static, Result<(), WriterDropped>> {
    Box::pin(async move {
        let informers = || caches.wait_until_fit(|| caches.all_informers().find(|one| !caches.is_fit(&one.health())));
        // A set may gain members until its listener has synced, and their data may be from files.
        let listeners = async { future::try_join_all(listeners).await.is_ok() && informers().await };
        if informers().await && listeners.await && store.synced().await {
            return Ok(());
        }
        // Only one of kube's own stores can make this error.
        let (orphan, _) = kube_runtime::reflector::store::<PartialObjectMeta<Namespace>>();
        orphan.wait_until_ready().await
    })
}

impl Caches {
    /// What a reconcile in this namespace must wait for after the start: a member that has just joined a set, or the
    /// first snapshot from a server that has come back. Other namespaces go on meanwhile.
    pub fn wait_for_namespace(self: &Arc<Self>, namespace: &str) -> Option<impl Future<Output = ()> + use<>> {
        _ = self.unfit_in(namespace)?;
        let (caches, namespace) = (self.clone(), namespace.to_owned());
        Some(async move { caches.wait_until_fit(|| caches.unfit_in(&namespace)).map(drop).await })
    }

    /// One that has stopped will get no better, so the reconcile goes ahead and finds out from its reads.
    fn unfit_in(&self, namespace: &str) -> Option<Informer<()>> {
        self.informers.iter().filter_map(|members| members.of_namespace(namespace)).find(|informer| {
            let health = informer.health();
            !self.is_fit(&health) && health.state != State::Stopped
        })
    }

    /// Waits until `unfit` finds no informer. False if it finds one that has stopped.
    async fn wait_until_fit(&self, unfit: impl Fn() -> Option<Informer<()>>) -> bool {
        let since = Instant::now();
        while let Some(informer) = unfit() {
            let mut changes = informer.health_changes();
            let Some(health) = changes.next().await.filter(|health| !self.is_fit(health)) else { continue };
            if health.state == State::Stopped {
                return false;
            }
            if self.should_warn(since) {
                let cause = health.last_error.as_ref().map(tracing::field::display);
                let (controller, informer) = (&*self.controller, &*informer.shared().description);
                tracing::warn!(controller, informer, cause, "reconciles are waiting for an informer to sync");
            }
            _ = timeout(RECHECK, changes.next()).await;
        }
        true
    }

    fn is_fit(&self, health: &Health) -> bool {
        health.has_synced && (health.disk_age.is_none() || self.is_offline(health))
    }

    fn is_offline(&self, health: &Health) -> bool {
        // With 502, 503 and 504, a gateway says that the server is out of its reach.
        let is_unanswered = |error: &crate::Error| error.status().is_none_or(|status| matches!(status.code, 502..=504));
        let silence = health.since_last_heard.unwrap_or_else(|| self.created_at.elapsed());
        health.last_error.as_ref().is_some_and(is_unanswered) && silence >= OFFLINE_AFTER
    }
}

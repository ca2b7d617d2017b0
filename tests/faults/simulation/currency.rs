//! Checks that an informer which becomes current has every write from before its start, or from before the end of its
//! outage. An outage ends with the first request after the last failure.

use crate::{
    rig::summary,
    subject::{View, facts},
};
use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube_informer::{
    ErrorKind, Informer, State,
    testing::{ApiServer, LoggedRequest},
};
use tokio::{task::JoinHandle, time::Instant};

/// A time, and how many requests the server had had by then.
#[derive(Clone, Copy)]
pub struct Moment(pub Instant, usize);

impl Moment {
    pub fn now(server: &ApiServer) -> Self {
        Self(Instant::now(), server.request_count() as usize)
    }
}

/// One moment at which an informer became current.
pub struct Claim {
    /// The informer's start, or its last failure.
    failure: Moment,
    made: Moment,
    cached: View,
}

/// Collects the claims of an informer, until it stops.
pub fn record_claims(informer: &Informer<ConfigMap>, server: &ApiServer, start: Moment) -> JoinHandle<Vec<Claim>> {
    let (server, store, mut changes) = (server.clone(), informer.store(), informer.health_changes());
    tokio::spawn(async move {
        let (mut claims, mut last_failure) = (Vec::new(), Some(start));
        while let Some(health) = changes.next().await {
            match (health.last_error.map(|error| error.kind()), last_failure) {
                (None, Some(failure)) if health.state == State::Current => {
                    let cached = store.list().iter().map(|object| (object.name().into(), facts(object))).collect();
                    claims.push(Claim { failure, made: Moment::now(&server), cached });
                    last_failure = None;
                }
                // That error may come with the end of the snapshot that has mended the cache.
                (None, _) | (Some(ErrorKind::Restored), Some(_)) => {}
                (Some(_), _) => last_failure = Some(Moment::now(&server)),
            }
        }
        claims
    })
}

#[derive(Default)]
pub struct Currency {
    /// What the informer should have held after each write, oldest first.
    pub truths: Vec<(Instant, View)>,
    pub claims: Vec<Claim>,
    pub unnoticeable_restore_at: Option<Instant>,
}

impl Currency {
    /// Describes the first claim that was false.
    pub fn false_claim(&self, requests: &[LoggedRequest]) -> Option<String> {
        let is_binding = |claim: &&Claim| self.unnoticeable_restore_at.is_none_or(|at| claim.made.0 < at);
        self.claims.iter().filter(is_binding).find_map(
            |Claim { failure: Moment(failed_at, earlier_requests), made: Moment(made_at, sent), cached }| {
                // A slow watch that ends may be followed by a claim and then, in the same instant, by the next watch.
                let retried_at = requests[..*sent].get(*earlier_requests).map(|request| request.at);
                let outage_end = retried_at.unwrap_or(*failed_at);
                // A write at the very instant of a request may have come after it.
                let oldest = self.truths.partition_point(|(at, _)| *at < outage_end).saturating_sub(1);
                let allowed = &self.truths[oldest..self.truths.partition_point(|(at, _)| at <= made_at)];
                let is_outdated =
                    |name: &&String| allowed.iter().all(|(_, truth)| truth.get(*name) != cached.get(*name));
                let name = cached.keys().chain(allowed[0].1.keys()).find(is_outdated)?;
                let (has, had) = (cached.get(name), allowed[0].1.get(name));
                let before = requests.iter().rev().filter(|request| request.at <= *made_at).take(12);
                let before: Vec<_> = before.map(|request| (*made_at - request.at, summary(request))).collect();
                let since = *made_at - *failed_at;
                Some(format!("current {since:?} after a failure with {name} at {has:?}, not {had:?}, after {before:?}"))
            },
        )
    }
}

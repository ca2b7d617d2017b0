//! Just enough leader election for an example. Every write names the resourceVersion that it saw, so only one wins.

use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
    jiff::Timestamp,
};
use kube::{Api, Client, core::ObjectMeta};
use kube_informer::{Collection, Error, Informer, InformerFactory};
use std::time::Duration;
use tokio::time::{Instant, sleep, timeout, timeout_at};

/// A standby takes a Lease that it has seen unchanged for this long.
const DURATION: Duration = Duration::from_secs(60);
/// A leader steps down this long after its last renewal. The rest of `DURATION` is for its work in progress.
const STEP_DOWN_AFTER: Duration = Duration::from_secs(45);
const RENEW_EVERY: Duration = Duration::from_secs(15);
const RETRY_EVERY: Duration = Duration::from_secs(2);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// An exit waits no longer for the server. The Lease then runs out by itself.
const RELEASE_TIMEOUT: Duration = Duration::from_millis(500);
const NAMESPACE: &str = "default";

pub struct Election {
    api: Api<Lease>,
    /// A standby watches, so it takes over at once and does not poll.
    informer: Informer<Lease>,
    name: String,
    identity: String,
    /// When this replica began its last write of the Lease, while it holds it.
    held: Option<Instant>,
}

fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

impl Election {
    pub fn new(client: Client, factory: &InformerFactory, name: String, identity: String) -> Result<Self, Error> {
        let informer = factory.informer_for(&Collection::new().namespaces([NAMESPACE]).named(&name))?;
        Ok(Self { api: Api::namespaced(client, NAMESPACE), informer, name, identity, held: None })
    }

    /// Waits until this replica holds the Lease. It fails if the factory is shut down first.
    pub async fn win(&mut self) -> Result<(), Error> {
        let mut states = self.informer.follow(format!("{NAMESPACE}/{}", self.name));
        let mut seen = states.until(|_| true).await?;
        loop {
            let lease = seen.as_ref().and_then(|lease| lease.decode().inspect_err(|error| eprintln!("{error}")).ok());
            let is_taken = lease.as_ref().and_then(holder).is_some_and(|holder| holder != self.identity);
            if !is_taken && self.claim(lease.clone()).await {
                return Ok(());
            }
            let patience = if is_taken { DURATION } else { RETRY_EVERY };
            match timeout(patience, states.until(|now| now != seen.as_ref())).await {
                Ok(changed) => seen = changed?,
                Err(_) if is_taken && self.claim(lease).await => return Ok(()),
                Err(_) => {}
            }
        }
    }

    /// Renews the Lease, and returns once it may have been lost.
    pub async fn keep(&mut self) {
        while let Some(renewed) = self.held {
            let renew = async {
                sleep(RENEW_EVERY).await;
                // Read again, since a renewal whose answer was lost has changed the version.
                loop {
                    match self.api.get_opt(&self.name).await {
                        Ok(lease) if lease.as_ref().and_then(holder) != Some(&self.identity) => return false,
                        Ok(lease) if self.claim(lease.clone()).await => return true,
                        _ => sleep(RETRY_EVERY).await,
                    }
                }
            };
            if timeout_at(renewed + STEP_DOWN_AFTER, renew).await != Ok(true) {
                self.held = None;
            }
        }
    }

    /// Lets a standby take over at once. Call it only when no work is in progress.
    pub async fn resign(self) {
        // Read again, since a write that the stop cut off may have landed all the same.
        let release = async {
            let lease = self.api.get(&self.name).await.ok().filter(|lease| holder(lease) == Some(&self.identity))?;
            let free = Lease { spec: Some(LeaseSpec::default()), ..lease };
            self.api.replace(&self.name, &Default::default(), &free).await.ok()
        };
        _ = timeout(RELEASE_TIMEOUT, release).await;
    }

    async fn claim(&mut self, seen: Option<Lease>) -> bool {
        let (began, params) = (Instant::now(), Default::default());
        let spec = Some(LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: Some(DURATION.as_secs() as i32),
            renew_time: Some(MicroTime(Timestamp::now())),
            ..Default::default()
        });
        let write = async {
            let metadata = ObjectMeta { name: Some(self.name.clone()), ..Default::default() };
            match seen {
                Some(lease) => self.api.replace(&self.name, &params, &Lease { spec, ..lease }).await,
                None => self.api.create(&params, &Lease { metadata, spec }).await,
            }
        };
        match timeout(REQUEST_TIMEOUT, write).await {
            Ok(Ok(_)) => {
                self.held = Some(began);
                return true;
            }
            Ok(Err(kube::Error::Api(status))) if status.code == 409 => {}
            Ok(Err(error)) => eprintln!("cannot write the Lease: {error}"),
            Err(_) => eprintln!("cannot write the Lease: no answer within {REQUEST_TIMEOUT:?}"),
        }
        false
    }
}

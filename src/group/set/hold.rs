//! Counted claims on the members of a set.

use super::{
    DynamicSet, Inner,
    roster::{Place, place},
};
use crate::{
    error::Error,
    group::{Asker, Collection, Group, Share},
    informer::{Claim, ErrorHandler, Informer},
};
use kube_client::Resource;
use std::{fmt, sync::Arc, time::Duration};
use tokio::runtime::Handle;

/// A program that is on its way out drops its holds just before it drops its factory, or shuts it down.
const EXIT_GRACE: Duration = Duration::from_secs(3);

/// Keeps a collection in a [`DynamicSet`]. A member leaves when its last hold is dropped.
///
/// Its informer then stops, unless another set or a request to the factory shares it. Its
/// [`CacheFile`](crate::CacheFile) is deleted three seconds later, unless the factory has been shut down or dropped by
/// then: a program that exits keeps its files.
#[must_use = "the members leave the set when their last hold is dropped"]
pub struct Hold<K> {
    set: Arc<Inner>,
    resource: String,
    members: Vec<(Place, Informer<K>)>,
    runtime: Handle,
    _error_handlers: Vec<Arc<ErrorHandler>>,
}

impl<K: Resource + 'static> DynamicSet<K> {
    /// Adds a member for each namespace of the collection, or counts one more hold on it. An empty list of namespaces
    /// adds none.
    ///
    /// A new informer starts without [`InformerFactory::start`](crate::InformerFactory::start), at the same pace.
    ///
    /// # Errors
    ///
    /// As for [`InformerFactory::informer_set`](crate::InformerFactory::informer_set). Also
    /// [`ErrorKind::InvalidInput`](crate::ErrorKind::InvalidInput) if another member could have the same objects, going
    /// by resource, namespace and name: a namespace and one name in it, or one namespace under two selectors.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    pub fn hold(&self, collection: &Collection<K>) -> Result<Hold<K>, Error> {
        let (Inner { group, roster, roll }, resource, runtime) = (&*self.inner, collection.path(), Handle::current());
        let shares = group.obtain::<K>(group.settings.resolve(collection)?, Asker::Hold)?;
        let replaced = roster.lock().hold(&resource, &shares, Asker::Hold, roll);
        drop(replaced?);
        group.start(shares.iter().map(|share| share.number), &runtime);
        let member = |share: &Share| (place(&share.extent.namespace, &share.extent.name), share.handle(Asker::Hold));
        let members = shares.iter().map(member).collect();
        let _error_handlers = shares.into_iter().flat_map(|share| share.error_handlers).collect();
        Ok(Hold { set: self.inner.clone(), resource, members, runtime, _error_handlers })
    }
}

impl<K> Hold<K> {
    /// Waits until its own members have synced, whatever the others do. It is cancel safe.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Stopped`](crate::ErrorKind::Stopped) if one of them stops first.
    pub async fn wait_for_sync(&self) -> Result<(), Error> {
        let waits = self.members.iter().map(|(_, informer)| informer.wait_for_sync());
        futures::future::try_join_all(waits).await.map(drop)
    }
}

impl<K> Drop for Hold<K> {
    fn drop(&mut self) {
        let Inner { group, roster, roll } = &*self.set;
        // A shutdown is no removal: subscribers get no deletes, and the keys in progress can still read the set.
        if group.exiting.is_cancelled() {
            return;
        }
        let left = roster.lock().release(&self.resource, self.members.iter().map(|(place, _)| place), roll);
        for last_claim in left.into_iter().filter_map(|seat| Arc::into_inner(seat.claim)) {
            discard(last_claim, group, &self.runtime);
        }
    }
}

/// Stops an informer that nobody wants any more, and deletes its file, since that may have a Secret.
fn discard(last_claim: Claim, group: &Group, runtime: &Handle) {
    let Claim(shared) = &last_claim;
    let Some(keeper) = shared.keeper.clone() else { return };
    let exiting = if group.orphaned.is_cancelled() { &group.exiting } else { &group.orphaned };
    let (job, exiting) = (shared.begin_file_job(), exiting.clone());
    runtime.spawn(async move {
        if tokio::time::timeout(EXIT_GRACE, exiting.cancelled()).await.is_err() {
            keeper.remove().await;
        }
        drop(job);
    });
}

impl<K> fmt::Debug for Hold<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let members: Vec<_> = self.members.iter().map(|(_, informer)| &informer.shared().description).collect();
        f.debug_tuple("Hold").field(&members).finish()
    }
}

//! List and watch, without a cache.
//!
//! Informers and the `runtime` module are built on this. Use a [`Reflector`] yourself to mirror a collection into
//! something else, such as a database.

mod backoff;
mod driver;
mod ending;
mod failure;
mod machine;
mod options;
mod response;
mod screen;
mod shard;
mod source;

pub(crate) use driver::{Driver, LastHeard, Step};
#[cfg(feature = "runtime")]
pub(crate) use failure::{Cause, During, Failure};
pub(crate) use machine::compare_versions;
pub use options::WatchOptions;
pub use shard::Shard;
pub(crate) use source::Source;

use crate::{error::Error, object::check, wire::EventType};
use kube_client::{Api, Resource};
use std::{convert::Infallible, fmt};

/// Where a [`Reflector`] puts what it receives.
///
/// Keys are `namespace/name`, or the name alone. All JSON is structurally valid, and is borrowed from the network's
/// buffers. The watch waits for each call, so none should block.
pub trait Sink {
    /// A snapshot begins. Discard what an earlier one brought if it was not committed.
    fn begin_snapshot(&mut self);

    /// An object of the snapshot. A key may come again, with a later version.
    fn stage(&mut self, key: &str, json: &[u8]);

    /// The snapshot is complete: the collection is exactly what was staged.
    fn commit_snapshot(&mut self, resource_version: &str);

    /// An object was added or changed.
    fn apply(&mut self, key: &str, json: &[u8]);

    /// An object was deleted, or left the selectors. `json` is its final state, unless that was refused.
    fn delete(&mut self, key: &str, json: Option<&[u8]>);

    /// The collection has not changed up to this version.
    fn bookmark(&mut self, _resource_version: &str) {}

    /// A request failed and will be retried or, if the error has a [key](Error::key), that object was refused. A
    /// refused object is neither staged nor applied. The default logs the error.
    fn error(&mut self, error: Error) {
        tracing::warn!(%error, "the reflector met an error");
    }
}

/// Mirrors one collection into a [`Sink`], with the same retries, deadlines and limits as an informer.
pub struct Reflector {
    driver: Driver,
    max_depth: usize,
}

impl Reflector {
    /// A reflector for the collection of `api`. It sends nothing until it is run.
    pub fn new<K: Resource<DynamicType: 'static>>(api: Api<K>, mut options: WatchOptions) -> Self {
        options.kind = options.kind.or_else(Source::static_kind::<K>);
        Self { max_depth: options.max_depth, driver: Driver::new(Source::new(api), options) }
    }

    /// Lists and watches for ever: no error is fatal.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future is the way to stop. It closes the request, and never interrupts a call of the sink.
    pub async fn run(mut self, sink: &mut (impl Sink + ?Sized)) -> Infallible {
        loop {
            match self.driver.next().await {
                Step::SnapshotStart => sink.begin_snapshot(),
                Step::SnapshotEnd { version } => sink.commit_snapshot(&version),
                Step::Bookmark { version } => sink.bookmark(&version),
                Step::Skipped(error) => sink.error(error),
                Step::Failed(failure) => sink.error(failure.into_error(self.driver.path())),
                Step::Watching | Step::Foreign { .. } => {}
                Step::Object { kind: EventType::Deleted, in_snapshot: true, .. } => self.driver.relist(),
                Step::Object { kind, item, in_snapshot } => {
                    let key = item.head.key();
                    let json = match self.driver.check_size(&item).and_then(|()| check(&item.json, self.max_depth)) {
                        Ok(_) => Some(&*item.json),
                        Err(_) if self.driver.recut() => continue,
                        Err(error) => {
                            sink.error(error.with_key(key));
                            None
                        }
                    };
                    match json {
                        _ if kind == EventType::Deleted => sink.delete(key, json),
                        Some(json) if in_snapshot => sink.stage(key, json),
                        Some(json) => sink.apply(key, json),
                        None => {}
                    }
                }
            }
            tokio::task::coop::consume_budget().await;
        }
    }
}

impl fmt::Debug for Reflector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reflector").field("path", &self.driver.path()).finish_non_exhaustive()
    }
}

//! The public face of the reflector: a collection mirrored into storage of the user's.

use super::{Driver, Notice, Receiver, Source, Step, WatchOptions};
use crate::{error::Error, object::check, wire::Item};
use kube_client::{Api, Resource};
use std::{collections::HashSet, convert::Infallible, fmt};

/// Where a [`Reflector`] puts what it receives.
///
/// Keys are `namespace/name`, or the name alone. All JSON is structurally valid, and is borrowed from the network's
/// buffers. The watch waits for each call, so none should block.
pub trait Sink {
    /// A snapshot begins. Discard what an earlier one brought if it was not committed.
    fn begin_snapshot(&mut self);

    /// An object of the snapshot. A key may come again, with a later version.
    fn stage(&mut self, key: &str, json: &[u8]);

    /// An object of the snapshot was refused, but it exists. If the key has not been staged and you hold a version with
    /// this UID, stage that last good version.
    fn keep(&mut self, key: &str, uid: &str);

    /// The snapshot is complete: the collection is exactly what was staged or kept.
    fn commit_snapshot(&mut self, resource_version: &str);

    /// An object was added or changed.
    fn apply(&mut self, key: &str, json: &[u8]);

    /// An object was deleted, or left the selectors or the shard. `json` is its final state, if that is known
    /// and was not refused.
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
    validator: Validator,
}

struct Validator {
    max_depth: usize,
    /// Only for a shard: the keys that the sink has, so that it can be told when one passes to another shard.
    keys: Option<HashSet<String>>,
}

impl Receiver for Validator {
    type Object = ();
    type Refusal = Error;

    fn read(&mut self, item: &Item) -> Result<(), Error> {
        let checked = item.check_size().and_then(|()| check(&item.json, self.max_depth));
        checked.map(drop).map_err(|error| error.with_key(item.head.key()))
    }

    fn holds_key_of(&mut self, item: &Item) -> bool {
        self.keys.as_ref().is_some_and(|keys| keys.contains(item.head.key()))
    }
}

impl Validator {
    fn note_key(&mut self, key: &str, is_held: bool) {
        match &mut self.keys {
            Some(keys) if !is_held => _ = keys.remove(key),
            Some(keys) if !keys.contains(key) => _ = keys.insert(key.to_owned()),
            _ => {}
        }
    }
}

impl Reflector {
    /// A reflector for the collection of `api`. It sends nothing until it is run.
    pub fn new<K: Resource<DynamicType: 'static>>(api: Api<K>, mut options: WatchOptions) -> Self {
        options.kind = options.kind.or_else(Source::static_kind::<K>);
        let validator = Validator { max_depth: options.max_depth, keys: options.shard.map(|_| HashSet::new()) };
        Self { validator, driver: Driver::new(Source::new(api), options) }
    }

    /// Lists and watches for ever: no error is fatal. With a malformed namespace or label selector it sends
    /// nothing, and the sink gets one [`ErrorKind::InvalidInput`](crate::ErrorKind::InvalidInput).
    ///
    /// # Cancel safety
    ///
    /// Dropping the future is the way to stop. It closes the request, and never interrupts a call of the sink.
    pub async fn run(mut self, sink: &mut (impl Sink + ?Sized)) -> Infallible {
        let subject = self.driver.describe();
        if let Err(error) = self.driver.check() {
            sink.error(error.within(&subject));
            return std::future::pending().await;
        }
        loop {
            let step = self.driver.next(&mut self.validator).await;
            self.pass_on(step, sink, &subject);
            tokio::task::coop::consume_budget().await;
        }
    }

    fn pass_on(&mut self, step: Step<(), Error>, sink: &mut (impl Sink + ?Sized), subject: &str) {
        match step {
            Step::Staged(item, Ok(())) => {
                self.validator.note_key(item.head.key(), true);
                sink.stage(item.head.key(), &item.json);
            }
            Step::Added(item, Ok(())) | Step::Modified(item, Ok(())) => {
                self.validator.note_key(item.head.key(), true);
                sink.apply(item.head.key(), &item.json);
            }
            Step::Deleted(item, read) => {
                self.validator.note_key(item.head.key(), false);
                let json = read.map(|()| &*item.json).map_err(|error| sink.error(error.within(subject)));
                sink.delete(item.head.key(), json.ok());
            }
            Step::Displaced(item) => {
                self.validator.note_key(item.head.key(), false);
                sink.delete(item.head.key(), None);
            }
            Step::Staged(item, Err(error)) => {
                sink.error(error.within(subject));
                if !item.head.name().is_empty() {
                    self.validator.note_key(item.head.key(), true);
                    sink.keep(item.head.key(), item.head.uid());
                }
            }
            Step::Added(_, Err(error)) | Step::Modified(_, Err(error)) | Step::Skipped(error) => {
                sink.error(error.within(subject));
            }
            Step::Notice(Notice::SnapshotStart) => {
                self.validator.keys.iter_mut().for_each(HashSet::clear);
                sink.begin_snapshot();
            }
            Step::Notice(Notice::SnapshotEnd { version, .. }) => sink.commit_snapshot(&version),
            Step::Notice(Notice::Bookmark { version }) => sink.bookmark(&version),
            Step::Notice(Notice::Failed(failure)) => sink.error(failure.into_error(subject)),
            Step::Notice(Notice::Current | Notice::Slow(_)) | Step::Elsewhere(_) => {}
        }
    }
}

impl fmt::Debug for Reflector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reflector").field("path", &self.driver.describe()).finish_non_exhaustive()
    }
}

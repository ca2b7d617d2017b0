//! Streams of the changes to a collection, with no cache.

mod deferrals;
mod log;
mod reader;
mod refusals;
mod relapses;
mod watch;

pub use kube_runtime::watcher::{
    Config, DefaultBackoff, Error, Event, ExponentialBackoff, InitialListStrategy, ListSemantic, Result,
};

pub(super) use reader::Reader;
pub(super) use watch::options;

use crate::{WatchOptions, reflector::Source, wire::name_selector};
use futures::{Stream, StreamExt, stream};
use kube_client::{Api, Resource, core::PartialObjectMeta};
use reader::Decoder;
use serde::de::DeserializeOwned;
use std::{
    fmt::Debug,
    future::ready,
    marker::PhantomData,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};
use watch::Watch;

/// kube's default backoff starts over after this long without an error.
pub(super) const BACKOFF_RESET: Duration = Duration::from_secs(121);

/// Lists and watches a collection for ever. It loses no event, and does nothing unless it is polled.
///
/// Each snapshot is `Init`, an `InitApply` for each object, and `InitDone`; changes follow as `Apply` and `Delete`.
///
/// # Errors
///
/// No error item ends the stream. The next poll tries again, at once unless the server sent `Retry-After`, so add a
/// [backoff](super::WatchStreamExt::default_backoff). Good items reset that backoff, so if snapshots keep ending in an
/// error the stream also waits by itself, for up to a minute. A lost connection that the next one mends is no error.
/// Nor are 429, 503 and 504, for as long as kube's default client would retry them: eight minutes or more.
/// Each failure is logged too: a missing permission as a warning, and most others for debugging.
///
/// An object that does not decode as `K` is left out, and named in a `SerdeError` once, not for each of its versions.
/// Since every error item costs the caller a backoff, the bad objects of one snapshot share an item, which comes just
/// before `InitDone`, and so do those that follow one another on the watch. A store keeps the last version that decoded,
/// and through a relist too unless a channel or a buffer holds `InitDone` back from its writer.
///
/// # Cancel safety
///
/// Dropping a pending `next()` loses no event.
pub fn watcher<K: Resource + Clone + DeserializeOwned + Debug + Send + 'static>(
    api: Api<K>,
    watcher_config: Config,
) -> impl Stream<Item = Result<Event<K>>> + Send {
    Events::new(Source::new(api), options(watcher_config))
}

/// Like [`watcher`], for a link that is paid for by the byte: lists come in gzipped pages, and are never streamed.
///
/// A watcher keeps no objects, so each relist still fetches them all. A [metered](WatchOptions::metered) informer
/// fetches only what has changed, and can stand behind a store or a controller.
///
/// Errors and cancel safety are as for [`watcher`].
pub fn metered_watcher<K: Resource + Clone + DeserializeOwned + Debug + Send + 'static>(
    api: Api<K>,
    watcher_config: Config,
) -> impl Stream<Item = Result<Event<K>>> + Send {
    Events::new(Source::new(api), options(watcher_config).streaming_lists(false).metered(true))
}

/// Like [`watcher`], but asks the server for metadata only.
#[deprecated(note = "call `watcher` with an `Api<PartialObjectMeta<K>>`")]
pub fn metadata_watcher<K: Resource + Clone + DeserializeOwned + Debug + Send + 'static>(
    api: Api<K>,
    watcher_config: Config,
) -> impl Stream<Item = Result<Event<PartialObjectMeta<K>>>> + Send {
    let mut source = Source::new(api);
    source.metadata_only = true;
    Events::new(source, options(watcher_config))
}

/// Watches one object: `Some` for each version, and `None` when it is deleted or a snapshot lacks it.
///
/// Errors are as for [`watcher`]. An object that does not decode is an error, and never `None`.
pub fn watch_object<K: Resource + Clone + DeserializeOwned + Debug + Send + 'static>(
    api: Api<K>,
    name: &str,
) -> impl Stream<Item = Result<Option<K>>> + Send + use<K> {
    let mut is_listed = false;
    watcher(api, Config::default().fields(&name_selector(name))).filter_map(move |event| {
        let was_listed = is_listed;
        is_listed = match &event {
            Ok(event) => matches!(event, Event::InitApply(_)),
            Err(error) => matches!(error, Error::InitialListFailed(kube_client::Error::SerdeError(_))),
        };
        ready(match event {
            Ok(Event::Apply(object) | Event::InitApply(object)) => Some(Ok(Some(object))),
            Ok(Event::InitDone) if was_listed => None,
            Ok(Event::Delete(_) | Event::InitDone) => Some(Ok(None)),
            Ok(Event::Init) => None,
            Err(error) => Some(Err(error)),
        })
    })
}

/// The stream of a watcher. A writer [knows it by its name](super::handover::is_unaltered).
pub(super) struct Events<K>(stream::BoxStream<'static, Result<Event<K>>>);

impl<K: DeserializeOwned + Send + 'static> Events<K> {
    fn new(source: Source, options: WatchOptions) -> Self {
        Self(events(source, options, Decoder(PhantomData)).boxed())
    }
}

impl<K> Stream for Events<K> {
    type Item = Result<Event<K>>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.poll_next_unpin(cx)
    }
}

/// The events of a collection, with what `reader` makes of each object.
pub(super) fn events<R: Reader<Object: Send> + Send + 'static>(
    source: Source,
    options: WatchOptions,
    reader: R,
) -> impl Stream<Item = Result<Event<R::Object>>> + Send {
    // Boxed, so that the state is not moved for each event.
    let watch = Box::new(Watch::new(source, options, reader));
    stream::unfold(watch, |mut watch| async { Some((watch.next().await, watch)) })
}

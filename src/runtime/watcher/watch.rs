//! Turns the steps of the reflector into kube-runtime's events and errors.

use super::{Config, Error, Event, InitialListStrategy, ListSemantic, Result, refusals::Refusals, relapses::Relapses};
use crate::{
    error::ErrorKind,
    object::{Field, decode_slice},
    reflector::{Cause, Driver, During, Failure, Notice, Receiver, Source, Step, WatchOptions},
    wire::Item,
};
use serde::de::DeserializeOwned;
use serde_json::json;
use std::{marker::PhantomData, time::Duration};

struct Decoder<K>(PhantomData<fn() -> K>);

impl<K: DeserializeOwned> Receiver for Decoder<K> {
    type Object = K;
    type Refusal = crate::Error;

    fn read(&mut self, item: &Item) -> std::result::Result<K, crate::Error> {
        item.check_size().and_then(|()| decode_slice(&item.json)).map_err(|error| error.with_key(item.head.key()))
    }

    /// A watcher's `Config` has no shards.
    fn holds_key_of(&mut self, _: &Item) -> bool {
        false
    }
}

pub(super) struct Watch<K, T> {
    driver: Driver,
    /// What errors call the collection.
    subject: String,
    keep: fn(K, Item) -> T,
    refusals: Refusals,
    relapses: Relapses,
    phase: Phase,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Unstarted,
    /// No event has followed `Init`. To repeat it would reset the caller's backoff while lists keep failing.
    Announced,
    Listing,
    /// `InitDone` is next.
    Listed,
    Watching,
}

impl<K: DeserializeOwned, T> Watch<K, T> {
    pub fn new(source: Source, config: Config, keep: fn(K, Item) -> T) -> Self {
        let driver = Driver::new(source, options(config));
        let (subject, refusals) = (driver.describe(), Refusals::new(driver.describe()));
        Self { driver, subject, keep, refusals, relapses: Relapses::default(), phase: Phase::Unstarted }
    }

    pub async fn next(&mut self) -> Result<Event<T>> {
        loop {
            if let Some(item) = self.owed() {
                return item;
            }
            tokio::task::coop::consume_budget().await;
            let decoder = &mut Decoder(PhantomData);
            let step = match self.refusals.due_at().filter(|_| self.phase == Phase::Watching) {
                Some(due) => match Box::pin(tokio::time::timeout_at(due, self.driver.next(decoder))).await {
                    Ok(step) => step,
                    Err(_) => continue,
                },
                None => self.driver.next(decoder).await,
            };
            if let Some(item) = self.translate(step) {
                self.refusals.note_item(item.is_ok());
                return item;
            }
        }
    }

    /// An item that needs nothing more from the server.
    fn owed(&mut self) -> Option<Result<Event<T>>> {
        match self.phase {
            Phase::Unstarted => {
                self.phase = Phase::Announced;
                Some(Ok(Event::Init))
            }
            Phase::Listed => Some(match self.refusals.take() {
                Some(error) => Err(Error::InitialListFailed(error)),
                None => {
                    self.phase = Phase::Watching;
                    self.refusals.note_item(true);
                    Ok(Event::InitDone)
                }
            }),
            Phase::Watching => self.refusals.take_if_due().map(|error| Err(Error::WatchFailed(error))),
            Phase::Announced | Phase::Listing => None,
        }
    }

    fn translate(&mut self, step: Step<K, crate::Error>) -> Option<Result<Event<T>>> {
        match step {
            Step::Staged(item, Ok(object)) => {
                self.phase = Phase::Listing;
                self.relapses.note_listed();
                return Some(Ok(Event::InitApply(self.accept(object, item))));
            }
            Step::Added(item, Ok(object)) | Step::Modified(item, Ok(object)) => {
                return Some(Ok(Event::Apply(self.accept(object, item))));
            }
            Step::Deleted(item, last) => {
                return match last.or_else(|error| hollow(&item).ok_or(error)) {
                    Ok(object) => Some(Ok(Event::Delete(self.accept(object, item)))),
                    Err(error) => self.lose_delete(item.head.key(), &error),
                };
            }
            Step::Staged(item, Err(error)) | Step::Added(item, Err(error)) => {
                self.refusals.refuse(item.head.key(), false, &error);
            }
            Step::Modified(item, Err(error)) => self.refusals.refuse(item.head.key(), true, &error),
            Step::Skipped(error) => self.refusals.hold(&error),
            Step::Notice(notice) => return self.take_notice(notice),
            Step::Displaced(_) | Step::Elsewhere(_) => {}
        }
        None
    }

    fn accept(&mut self, object: K, item: Item) -> T {
        self.refusals.forget(item.head.key());
        (self.keep)(object, item)
    }

    fn take_notice(&mut self, notice: Notice) -> Option<Result<Event<T>>> {
        match notice {
            Notice::SnapshotStart => {
                self.refusals.clear();
                let phase = std::mem::replace(&mut self.phase, Phase::Announced);
                return (phase != Phase::Announced).then_some(Ok(Event::Init));
            }
            Notice::SnapshotEnd { .. } => {
                self.phase = Phase::Listed;
                self.relapses.note_listed();
            }
            Notice::Failed(failure) if failure.is_routine => {
                let error = failure.into_error(&self.subject);
                tracing::debug!(%error, "the watcher is reconnecting");
            }
            Notice::Failed(failure) => {
                if !self.relapses.note_failure() {
                    self.driver.skip_backoff();
                }
                return Some(Err(kube_error(failure, &self.subject)));
            }
            Notice::Slow(error) => {
                tracing::debug!(error = %error.within(&self.subject), "the watcher's request is slow")
            }
            Notice::Bookmark { .. } | Notice::Watching | Notice::Moving => {}
        }
        None
    }

    /// With no `K` to put in a `Delete`, only a new snapshot can take the object out of the caller's store.
    fn lose_delete(&mut self, key: &str, error: &crate::Error) -> Option<Result<Event<T>>> {
        self.refusals.hold(error);
        if !self.refusals.forget(key) {
            return None;
        }
        self.driver.relist();
        self.refusals.take().map(|error| Err(Error::WatchFailed(error)))
    }
}

/// A `K` of the item's type and metadata alone or, failing that, of its identity.
fn hollow<K: DeserializeOwned>(item: &Item) -> Option<K> {
    let head = &item.head;
    let types = [("apiVersion", head.api_version()), ("kind", head.kind())];
    let types = types.iter().filter(|(_, value)| !value.is_empty());
    let types: String = types.map(|(field, value)| format!(r#""{field}":{},"#, json!(value))).collect();
    let decode =
        |metadata: &[u8]| decode_slice(&[b"{", types.as_bytes(), br#""metadata":"#, metadata, b"}"].concat()).ok();
    let metadata = Field::of_text(&item.json).members().find(|(key, _)| key == "metadata");
    metadata
        .and_then(|(_, metadata)| decode(&metadata.to_json()))
        .or_else(|| decode(crate::runtime::reflector::identity(head).to_string().as_bytes()))
}

fn options(config: Config) -> WatchOptions {
    WatchOptions {
        labels: config.label_selector.unwrap_or_default(),
        fields: config.field_selector.unwrap_or_default(),
        streaming: config.initial_list_strategy == InitialListStrategy::StreamingList,
        page_size: Some(config.page_size.unwrap_or(0)),
        any_version: config.list_semantic == ListSemantic::Any,
        always_latest: config.list_semantic == ListSemantic::MostRecent,
        bookmarks: config.bookmarks,
        watch_timeout: config.timeout.filter(|&seconds| seconds > 0).map(|seconds| Duration::from_secs(seconds.into())),
        ..WatchOptions::default()
    }
}

fn kube_error(failure: Failure, subject: &str) -> Error {
    let error = match failure.cause {
        Cause::Status(status) if failure.during == During::Watch => return Error::WatchError(status),
        Cause::Status(status) => kube_client::Error::Api(status),
        Cause::Client(error) => error,
        Cause::Own(error) => match error.status() {
            Some(status) => kube_client::Error::Api(Box::new(status.clone())),
            None if error.kind() == ErrorKind::NotWatchable => return Error::NoResourceVersion,
            None => kube_client::Error::Service(Box::new(error.within(subject))),
        },
    };
    match failure.during {
        During::List => Error::InitialListFailed(error),
        During::WatchStart => Error::WatchStartFailed(error),
        During::Watch => Error::WatchFailed(error),
    }
}

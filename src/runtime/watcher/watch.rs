//! Turns the steps of the reflector into kube-runtime's events and errors.

use super::{Config, Error, Event, InitialListStrategy, ListSemantic, Result, refusals::Refusals, relapses::Relapses};
use crate::{
    error::ErrorKind,
    object::{Field, decode_slice},
    reflector::{Cause, Driver, During, Failure, Source, Step, WatchOptions},
    wire::{EventType, Item},
};
use serde::de::DeserializeOwned;
use serde_json::json;
use std::time::Duration;

pub(super) struct Watch<K, T> {
    driver: Driver,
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
        Self { driver, keep, refusals: Refusals::default(), relapses: Relapses::default(), phase: Phase::Unstarted }
    }

    pub async fn next(&mut self) -> Result<Event<T>> {
        loop {
            if let Some(item) = self.owed() {
                return item;
            }
            tokio::task::coop::consume_budget().await;
            let step = self.driver.next().await;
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

    fn translate(&mut self, step: Step) -> Option<Result<Event<T>>> {
        match step {
            Step::SnapshotStart => {
                self.refusals = Refusals::default();
                let phase = std::mem::replace(&mut self.phase, Phase::Announced);
                return (phase != Phase::Announced).then_some(Ok(Event::Init));
            }
            Step::SnapshotEnd { .. } => {
                self.phase = Phase::Listed;
                self.relapses.note_listed();
            }
            Step::Object { kind: EventType::Deleted, in_snapshot: true, .. } => self.driver.relist(),
            Step::Object { kind, item, in_snapshot } => return self.receive(kind, item, in_snapshot),
            Step::Skipped(error) => self.refusals.hold(&error),
            Step::Failed(failure) if failure.is_routine => {
                let error = failure.into_error(self.driver.path());
                tracing::debug!(%error, "the watcher is reconnecting");
            }
            Step::Failed(failure) => {
                if !self.relapses.note_failure() {
                    self.driver.skip_backoff();
                }
                return Some(Err(kube_error(failure)));
            }
            Step::Bookmark { .. } | Step::Watching | Step::Foreign { .. } => {}
        }
        None
    }

    fn receive(&mut self, kind: EventType, item: Item, in_snapshot: bool) -> Option<Result<Event<T>>> {
        let key = item.head.key();
        let object = match self.driver.check_size(&item).and_then(|()| decode_slice(&item.json)) {
            Ok(object) => object,
            Err(_) if self.driver.recut() => return None,
            Err(error) if kind != EventType::Deleted => {
                self.refusals.refuse(key, kind == EventType::Modified, &error.with_key(key));
                return None;
            }
            Err(error) => match hollow(&item) {
                Some(object) => object,
                None => return self.lose_delete(key, &error.with_key(key)),
            },
        };
        self.refusals.forget(key);
        let object = (self.keep)(object, item);
        Some(Ok(match kind {
            _ if in_snapshot => {
                self.phase = Phase::Listing;
                self.relapses.note_listed();
                Event::InitApply(object)
            }
            EventType::Deleted => Event::Delete(object),
            _ => Event::Apply(object),
        }))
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

fn kube_error(failure: Failure) -> Error {
    let error = match failure.cause {
        Cause::Status(status) if failure.during == During::Watch => return Error::WatchError(status),
        Cause::Status(status) => kube_client::Error::Api(status),
        Cause::Client(error) => error,
        Cause::Own(error) => match error.status() {
            Some(status) => kube_client::Error::Api(Box::new(status.clone())),
            None if error.kind() == ErrorKind::NotWatchable => return Error::NoResourceVersion,
            None => kube_client::Error::Service(Box::new(error)),
        },
    };
    match failure.during {
        During::List => Error::InitialListFailed(error),
        During::WatchStart => Error::WatchStartFailed(error),
        During::Watch => Error::WatchFailed(error),
    }
}

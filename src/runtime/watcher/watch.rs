//! Turns the steps of the reflector into kube-runtime's events and errors.

use super::{
    Config, Error, Event, InitialListStrategy, ListSemantic, Reader, Result, deferrals::Deferrals, log,
    refusals::Refusals, relapses::Relapses,
};
use crate::{
    error::ErrorKind,
    reflector::{Cause, Driver, During, Failure, Notice, Relists, Source, Step, WatchOptions},
    runtime::handover,
    wire::{Head, Item},
};
use std::{sync::Arc, time::Duration};

pub(super) struct Watch<R> {
    driver: Driver,
    /// What errors call the collection.
    subject: String,
    reader: R,
    refusals: Refusals,
    /// The refused objects of the snapshot, until the poll after its `InitDone`.
    left_out: Arc<Vec<Head>>,
    /// The caller may have a version of any object, from an earlier snapshot.
    has_synced: bool,
    relapses: Relapses,
    deferrals: Deferrals,
    phase: Phase,
    /// The snapshot in progress may be a streaming list, and nothing has been said to be wrong with it.
    is_streaming_well: bool,
    wants_streaming: bool,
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

impl<R: Reader> Watch<R> {
    pub fn new(source: Source, options: WatchOptions, reader: R) -> Self {
        let wants_streaming = options.streaming == Some(true);
        let driver = Driver::new(source, options);
        let (subject, refusals) = (driver.describe(), Refusals::new(driver.describe()));
        let (relapses, phase) = (Relapses::default(), Phase::Unstarted);
        Self {
            driver,
            subject,
            reader,
            refusals,
            left_out: Arc::default(),
            has_synced: false,
            relapses,
            deferrals: Deferrals::default(),
            phase,
            is_streaming_well: false,
            wants_streaming,
        }
    }

    pub async fn next(&mut self) -> Result<Event<R::Object>> {
        loop {
            if let Some(item) = self.owed() {
                return item;
            }
            tokio::task::coop::consume_budget().await;
            let reader = &mut self.reader;
            let step = match self.refusals.due_at().filter(|_| self.phase == Phase::Watching) {
                Some(due) => match Box::pin(tokio::time::timeout_at(due, self.driver.next(reader))).await {
                    Ok(step) => step,
                    Err(_) => continue,
                },
                None => self.driver.next(reader).await,
            };
            if let Some(item) = self.translate(step) {
                self.refusals.note_item(item.is_ok());
                return item;
            }
        }
    }

    /// An item that needs nothing more from the server.
    fn owed(&mut self) -> Option<Result<Event<R::Object>>> {
        match self.phase {
            Phase::Unstarted => {
                self.phase = Phase::Announced;
                Some(Ok(Event::Init))
            }
            Phase::Listed => Some(match self.refusals.take() {
                Some(error) => Err(Error::InitialListFailed(error)),
                None => {
                    (self.phase, self.has_synced) = (Phase::Watching, true);
                    handover::offer_left_out(&self.left_out);
                    self.refusals.note_item(true);
                    Ok(Event::InitDone)
                }
            }),
            Phase::Watching => {
                self.forget_left_out();
                self.refusals.take_if_due().map(|error| Err(Error::WatchFailed(error)))
            }
            Phase::Announced | Phase::Listing => None,
        }
    }

    fn translate(&mut self, step: Step<R::Object, crate::Error>) -> Option<Result<Event<R::Object>>> {
        match step {
            Step::Staged(item, Ok(object)) => {
                self.phase = Phase::Listing;
                self.deferrals = Deferrals::default();
                self.relapses.note_listed();
                return Some(Ok(Event::InitApply(self.accept(object, &item))));
            }
            Step::Added(item, Ok(object)) | Step::Modified(item, Ok(object)) => {
                return Some(Ok(Event::Apply(self.accept(object, &item))));
            }
            Step::Deleted(item, last) => {
                return match last.or_else(|error| self.reader.hollow(&item).ok_or(error)) {
                    Ok(object) => Some(Ok(Event::Delete(self.accept(object, &item)))),
                    Err(error) => self.lose_delete(item.head.key(), &error),
                };
            }
            Step::Staged(item, Err(error)) => {
                self.refusals.refuse(item.head.key(), self.has_synced, &error);
                Arc::make_mut(&mut self.left_out).push(item.head);
            }
            Step::Added(item, Err(error)) => self.refusals.refuse(item.head.key(), false, &error),
            Step::Modified(item, Err(error)) => self.refusals.refuse(item.head.key(), true, &error),
            Step::Skipped(error) => self.refusals.hold(&error),
            Step::Notice(notice) => return self.take_notice(notice),
            Step::Displaced(_) | Step::Elsewhere(_) => {}
        }
        None
    }

    fn accept(&mut self, object: R::Object, item: &Item) -> R::Object {
        self.refusals.forget(item.head.key());
        self.reader.hand_over(item);
        object
    }

    fn forget_left_out(&mut self) {
        if !self.left_out.is_empty() {
            self.left_out = Arc::default();
        }
    }

    fn take_notice(&mut self, notice: Notice) -> Option<Result<Event<R::Object>>> {
        match notice {
            Notice::SnapshotStart => {
                self.deferrals = Deferrals::default();
                self.refusals.clear();
                self.forget_left_out();
                let phase = std::mem::replace(&mut self.phase, Phase::Announced);
                if std::mem::replace(&mut self.is_streaming_well, self.wants_streaming) && phase == Phase::Listing {
                    tracing::error!(collection = self.subject, "a streaming list went astray; listing instead");
                }
                return (phase != Phase::Announced).then_some(Ok(Event::Init));
            }
            Notice::SnapshotEnd { version, .. } => {
                self.reader.note_snapshot(version);
                self.phase = Phase::Listed;
                self.relapses.note_listed();
            }
            Notice::Failed(failure) => return self.fail(failure).map(Err),
            Notice::Slow(error) => {
                tracing::debug!(error = %error.within(&self.subject), "the watcher's request is slow")
            }
            Notice::Current => self.deferrals = Deferrals::default(),
            Notice::Bookmark { .. } => {}
        }
        None
    }

    /// The error item, unless the next request mends the failure.
    fn fail(&mut self, failure: Failure) -> Option<Error> {
        self.is_streaming_well = false;
        let is_routine = self.deferrals.hides(&failure) || failure.is_routine;
        let error = kube_error(failure, &self.subject);
        log::failure(&error, &self.subject);
        if !is_routine && !self.relapses.note_failure() {
            self.driver.skip_backoff();
        }
        (!is_routine).then_some(error)
    }

    /// With no `K` to put in a `Delete`, only a new snapshot can take the object out of the caller's store.
    fn lose_delete(&mut self, key: &str, error: &crate::Error) -> Option<Result<Event<R::Object>>> {
        self.refusals.hold(error);
        if !self.refusals.forget(key) {
            return None;
        }
        self.driver.relist();
        self.refusals.take().map(|error| Err(Error::WatchFailed(error)))
    }
}

pub(in crate::runtime) fn options(config: Config) -> WatchOptions {
    WatchOptions {
        labels: config.label_selector.unwrap_or_default(),
        fields: config.field_selector.unwrap_or_default(),
        streaming: Some(config.initial_list_strategy == InitialListStrategy::StreamingList),
        page_size: Some(config.page_size.unwrap_or(0)),
        any_version: config.list_semantic == ListSemantic::Any,
        always_latest: config.list_semantic == ListSemantic::MostRecent,
        bookmarks: config.bookmarks,
        watch_timeout: config.timeout.filter(|&seconds| seconds > 0).map(|seconds| Duration::from_secs(seconds.into())),
        // A relist shows in the stream.
        relists: Relists::Never,
        needs_every_delete: true,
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

//! Runs the state machine against a server. Nothing happens unless [`Driver::next`] is being awaited.

use super::{
    WatchOptions,
    ending::{Class, Ending, Severity},
    failure::{self, Cause, During, Failure, Interruption},
    machine::{Machine, Request},
    response::{Patience, Response},
    screen::{Screened, screen},
    source::Source,
};
use crate::{
    error::{Error, ErrorKind},
    time::{self, FOREVER},
    wire::{EventType, Item, ListDecoder, ListPart, Malformed, Page, WatchDecoder, WatchPart},
};
use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};
use tokio::time::Instant;

/// A streaming list that has never worked on this server is given up after this much silence...
const UNTRIED_STREAM_SILENCE: Duration = Duration::from_millis(2500);
/// ...and if it is still busy after this long, the server is asked whether it knows the parameters at all.
const UNTRIED_STREAM_TEST: Duration = Duration::from_secs(3);
/// How long after the server should have ended a watch its connection counts as dead.
const WATCH_GRACE: Duration = Duration::from_secs(5);
/// One object may take this many response timeouts to arrive.
const TIMEOUTS_PER_OBJECT: u32 = 10;

pub(crate) enum Step {
    /// What an unfinished snapshot has brought is void.
    SnapshotStart,
    /// The object is not validated. Unless the receiver finds it valid, it must call [`Driver::recut`].
    Object {
        kind: EventType,
        item: Item,
        in_snapshot: bool,
    },
    /// An object of another shard.
    Foreign {
        item: Item,
        in_snapshot: bool,
    },
    /// Something that is no object of this collection.
    Skipped(Error),
    SnapshotEnd {
        version: String,
    },
    Bookmark {
        version: String,
    },
    /// A watch has been resumed.
    Watching,
    Failed(Failure),
}

/// When the server last sent anything successful.
pub(crate) struct LastHeard {
    start: Instant,
    /// Since `start`, plus one; zero for never.
    micros: AtomicU64,
}

impl LastHeard {
    fn note(&self) {
        self.micros.store(self.start.elapsed().as_micros() as u64 + 1, Relaxed);
    }

    pub fn elapsed(&self) -> Option<Duration> {
        let at = Duration::from_micros(self.micros.load(Relaxed).checked_sub(1)?);
        Some(self.start.elapsed().saturating_sub(at))
    }
}

#[expect(clippy::large_enum_variant, reason = "there is one for each reflector, and it is nearly always a watch")]
enum Reading {
    Nothing,
    List {
        response: Response,
        decoder: Box<ListDecoder>,
        is_version_check: bool,
    },
    Watch(Watch),
    /// The last list had no version to watch from.
    NotWatchable,
}

struct Watch {
    response: Response,
    decoder: WatchDecoder,
    ends_at: Instant,
    /// Until the end marker of a streaming list.
    initial: Option<Initial>,
}

struct Initial {
    test_at: Option<Instant>,
    /// Only ADDED events come before the marker. After any other, more of them are no sign that it is near.
    is_suspect: bool,
}

pub(crate) struct Driver {
    source: Source,
    machine: Machine,
    reading: Reading,
    last_heard: Arc<LastHeard>,
    during: During,
}

impl Driver {
    pub fn new(source: Source, options: WatchOptions) -> Self {
        let last_heard = Arc::new(LastHeard { start: Instant::now(), micros: AtomicU64::new(0) });
        let machine = Machine::new(options, fastrand::Rng::new());
        Self { source, machine, reading: Reading::Nothing, last_heard, during: During::List }
    }

    pub fn path(&self) -> &str {
        &self.source.path
    }

    pub fn last_heard(&self) -> Arc<LastHeard> {
        self.last_heard.clone()
    }

    /// An error if the item is past the size limit.
    pub fn check_size(&self, item: &Item) -> Result<(), Error> {
        if !item.oversized {
            return Ok(());
        }
        let message = format!("larger than the limit of {} bytes", self.machine.options.max_object_bytes);
        Err(Error::new(ErrorKind::LimitExceeded, message).with_key(item.head.key()))
    }

    /// Checks where the last object was cut from the stream. If that was wrong, returns true, and it will come again.
    pub fn recut(&mut self) -> bool {
        let Reading::Watch(watch) = &mut self.reading else { return false };
        let was_wrong = watch.decoder.recut();
        if was_wrong && watch.initial.is_none() {
            self.machine.undo_event();
        }
        was_wrong
    }

    /// Leaves the wait after the last failure to the caller, except for what the server asked for.
    #[cfg(feature = "runtime")]
    pub fn skip_backoff(&mut self) {
        self.machine.pause().backoff = Duration::ZERO;
    }

    /// Ends the watch, and takes a new snapshot after a backoff. A streaming list in progress is replaced by a list.
    pub fn relist(&mut self) {
        let is_streaming = matches!(&self.reading, Reading::Watch(Watch { initial: Some(_), .. }));
        self.reading = Reading::Nothing;
        self.machine.ended(if is_streaming { Ending::NotStreaming } else { Ending::Malformed }, self.now());
    }

    /// Makes the first snapshot a consistent read, whatever the options say.
    pub fn require_latest(&mut self) {
        self.machine.relist_latest();
    }

    fn now(&self) -> Duration {
        self.last_heard.start.elapsed()
    }

    /// Not cancel safe: dropping the future can shorten a backoff, though it loses no event.
    pub async fn next(&mut self) -> Step {
        loop {
            let outcome = match self.reading {
                // Boxed, so that an idle watch does not carry the room that opening takes.
                Reading::Nothing => Box::pin(self.open()).await,
                Reading::List { .. } => self.read_list().await,
                Reading::Watch(_) => self.read_watch().await,
                Reading::NotWatchable => {
                    let ending =
                        Ending::Status { class: Class::MethodNotAllowed, in_body: false, retry_after: Duration::ZERO };
                    Err(failure::protocol(ending, "its list has no resourceVersion"))
                }
            };
            match outcome {
                Ok(Some(step)) => return step,
                Ok(None) => {}
                Err(interruption) => {
                    if let Some(failure) = self.interrupted(interruption) {
                        return Step::Failed(failure);
                    }
                }
            }
        }
    }

    fn interrupted(&mut self, (ending, mut cause): Interruption) -> Option<Failure> {
        self.reading = Reading::Nothing;
        let severity = self.machine.ended(ending, self.now());
        if severity == Severity::NotWatchable {
            let error = Error::new(ErrorKind::NotWatchable, "the resource can be listed but not watched");
            cause = Cause::Own(if let Cause::Status(status) = cause { error.with_status(status) } else { error });
        }
        (severity != Severity::None).then(|| Failure {
            cause,
            during: self.during,
            is_routine: severity == Severity::Routine,
        })
    }

    async fn open(&mut self) -> Result<Option<Step>, Interruption> {
        let pause = std::mem::take(self.machine.pause());
        if pause != Default::default() {
            tokio::time::sleep_until(time::after(pause.backoff.max(pause.floor))).await;
        }
        let request = self.machine.request(self.now());
        self.during = if matches!(request, Request::List { .. }) { During::List } else { During::WatchStart };
        let (source, options) = (&self.source, &self.machine.options);
        let response = Response::new(source.open(&request, options, self.machine.response_timeout()).await?);
        self.last_heard.note();
        let (limit, is_cluster_scoped) = (self.machine.options.max_object_bytes, self.source.is_cluster_scoped);
        let watch = |response, timeout, initial| {
            Reading::Watch(Watch {
                response,
                decoder: WatchDecoder::new(limit).cluster_scoped(is_cluster_scoped),
                ends_at: time::after(timeout),
                initial,
            })
        };
        let list = |response, is_version_check| Reading::List {
            response,
            decoder: Box::new(ListDecoder::new(limit).cluster_scoped(is_cluster_scoped)),
            is_version_check,
        };
        let step;
        (self.reading, step) = match request {
            Request::List { token, .. } => (list(response, false), token.is_empty().then_some(Step::SnapshotStart)),
            Request::CurrentVersion => (list(response, true), None),
            Request::Stream { timeout, .. } => {
                let test_at = self.machine.streaming_is_untried().then(|| time::after(UNTRIED_STREAM_TEST));
                (watch(response, timeout, Some(Initial { test_at, is_suspect: false })), Some(Step::SnapshotStart))
            }
            Request::Watch { timeout, .. } => {
                self.machine.watch_opened(self.now());
                (watch(response, timeout, None), Some(Step::Watching))
            }
        };
        if matches!(self.reading, Reading::Watch(_)) {
            self.during = During::Watch;
        }
        Ok(step)
    }

    async fn read_list(&mut self) -> Result<Option<Step>, Interruption> {
        let Reading::List { response, decoder, is_version_check } = &mut self.reading else { return Ok(None) };
        let Some(part) = decoder.next().map_err(malformed)? else {
            let for_bytes = self.machine.response_timeout();
            let patience = Patience { for_bytes, for_progress: for_bytes * TIMEOUTS_PER_OBJECT, not_before: None };
            decoder.push(response.frame(patience).await?);
            self.last_heard.note();
            return Ok(None);
        };
        response.note_progress();
        match part {
            ListPart::Error(status) => Err(failure::refusal(status, true, Duration::ZERO)),
            ListPart::Item(_) if *is_version_check => Ok(None),
            ListPart::Item(item) => self.object(EventType::Added, item, true),
            ListPart::End(page) if *is_version_check => Ok(self.version_checked(&page)),
            ListPart::End(page) if self.machine.repeats_token(&page) => {
                Err(failure::protocol(Ending::Malformed, "the server repeats a continue token"))
            }
            ListPart::End(page) => {
                let version = self.machine.page_completed(page, self.last_heard.start.elapsed());
                self.reading = if version.as_deref() == Some("") { Reading::NotWatchable } else { Reading::Nothing };
                Ok(version.map(|version| Step::SnapshotEnd { version }))
            }
        }
    }

    fn version_checked(&mut self, page: &Page) -> Option<Step> {
        self.reading = Reading::Nothing;
        let ours = self.machine.version_checked(&page.version)?;
        let message = format!("the server is at resourceVersion {}, behind the cache at {ours}", page.version);
        let cause = Cause::Own(Error::new(ErrorKind::Restored, message));
        Some(Step::Failed(Failure { cause, during: self.during, is_routine: false }))
    }

    async fn read_watch(&mut self) -> Result<Option<Step>, Interruption> {
        let Reading::Watch(watch) = &mut self.reading else { return Ok(None) };
        let Some(part) = watch.decoder.next().map_err(malformed)? else {
            if let Some(initial) = &mut watch.initial
                && initial.test_at.take_if(|at| *at <= Instant::now()).is_some()
                && Box::pin(self.source.ignores_streaming(&self.machine.options)).await
            {
                return Err(failure::protocol(Ending::NotStreaming, "the server ignores streaming lists"));
            }
            // A periodic relist waits for the end of the watch, which a busy server that ignores timeouts never sends.
            if self.machine.options.relist_period.is_some()
                && watch.initial.is_none()
                && Instant::now() > watch.ends_at + WATCH_GRACE
            {
                return Err(failure::protocol(Ending::Closed, "the watch has outlived its timeout"));
            }
            let patience = watch.patience(&self.machine);
            watch.decoder.push(watch.response.frame(patience).await?);
            self.last_heard.note();
            return Ok(None);
        };
        match &mut watch.initial {
            Some(initial) => {
                initial.is_suspect |= matches!(part, WatchPart::Event(EventType::Modified | EventType::Deleted, _));
                if !initial.is_suspect && matches!(part, WatchPart::Event(..)) {
                    watch.response.note_progress();
                }
                self.machine.stream_advanced();
            }
            None => watch.response.note_progress(),
        }
        let in_snapshot = watch.initial.is_some();
        match part {
            WatchPart::Error(status) => Err(failure::refusal(status, true, Duration::ZERO)),
            WatchPart::Event(kind, item) => self.object(kind, item, in_snapshot),
            WatchPart::Bookmark { version, ends_initial_events: true } if in_snapshot => {
                if version.is_empty() {
                    return Err(failure::protocol(Ending::NotStreaming, "the end marker has no resourceVersion"));
                }
                watch.initial = None;
                watch.response.note_progress();
                self.machine.stream_completed(&version, self.now());
                Ok(Some(Step::SnapshotEnd { version }))
            }
            WatchPart::Bookmark { .. } if in_snapshot => Ok(None),
            WatchPart::Bookmark { version, .. } => {
                self.machine.event(None, &version);
                Ok(Some(Step::Bookmark { version }))
            }
        }
    }

    fn object(&mut self, kind: EventType, item: Item, in_snapshot: bool) -> Result<Option<Step>, Interruption> {
        let (is_event, recut) = match &mut self.reading {
            Reading::Watch(watch) => (true, Some(&mut watch.decoder)),
            _ => (false, None),
        };
        let recut = || recut.is_some_and(WatchDecoder::recut);
        let step = match screen(item, &self.machine.options, self.source.metadata_only, is_event, recut) {
            Screened::Miscut => return Ok(None),
            Screened::Unreadable(error) if !in_snapshot => return Err((Ending::Malformed, Cause::Own(error))),
            Screened::Unreadable(error) | Screened::Stray(error) => return Ok(Some(Step::Skipped(error))),
            Screened::Foreign(item) => Step::Foreign { item, in_snapshot },
            Screened::Ours(item) => Step::Object { kind, item, in_snapshot },
        };
        if let Step::Object { item, in_snapshot: false, .. } | Step::Foreign { item, in_snapshot: false } = &step {
            self.machine.event(Some(kind), item.head.version());
        }
        Ok(Some(step))
    }
}

impl Watch {
    fn patience(&self, machine: &Machine) -> Patience {
        let timeout = machine.response_timeout();
        let (for_bytes, for_progress, not_before) = match (&self.initial, self.decoder.is_mid_event()) {
            (Some(_), true) => (timeout, timeout * TIMEOUTS_PER_OBJECT, None),
            (Some(_), false) if machine.streaming_is_untried() => (FOREVER, timeout.min(UNTRIED_STREAM_SILENCE), None),
            (Some(_), false) => (FOREVER, timeout, None),
            (None, true) => (timeout, timeout, Some(self.ends_at)),
            (None, false) => (FOREVER, WATCH_GRACE, Some(self.ends_at)),
        };
        Patience { for_bytes, for_progress, not_before }
    }
}

fn malformed(Malformed(problem): Malformed) -> Interruption {
    failure::protocol(Ending::Malformed, problem)
}

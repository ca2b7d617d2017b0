//! Decides what to ask the server next, when, and when to stop waiting. It does no I/O and reads no clock.
//!
//! Time is a distance from any fixed start. The caller goes round this loop:
//!
//! 1. It takes every [`Output`] from [`Machine::poll_output`], and acts on each in order.
//! 2. It reports one thing that happened: a `handle_*` method for the request in flight, a command such as
//!    [`Machine::retry_now`], or [`Machine::handle_timeout`] once [`Machine::poll_timeout`] has come.
//!
//! A response is reported as `handle_headers`, then any number of `handle_bytes` with the objects that those complete,
//! then `handle_page` or `handle_end`. Before each wait for bytes come `handle_drained` and `handle_wait`.
//!
//! | From | To | When |
//! |---|---|---|
//! | `Stream` | `List` | It is refused, ignored or too slow |
//! | `List` | `Fetch` | A list of metadata has shown which objects the receiver lacks |
//! | `Stream`, `List`, `Fetch` | `Watch` | The snapshot is complete |
//! | `Watch` | `Check` | The connection was lost, so the server may have been replaced |
//! | `Check` | `Watch` | The server is not behind the receiver |
//! | `Fetch` | `List` | A whole list is cheaper or safer |
//! | `Watch`, `Check` | `Stream`, `List` | The receiver's version is of no more use |

mod backoff;
mod difference;
mod listing;
mod page_size;
mod position;
mod repeats;
mod replay;
mod shedding;
mod sizes;
mod snapshots;
mod strategy;
#[cfg(test)]
mod tests;
mod watchdog;
mod watching;

pub(super) use difference::Purpose;
pub(crate) use replay::{Inheritance, Witness};
pub(crate) use sizes::Sizes;

use super::{
    WatchOptions,
    ending::Ending,
    failure::{self, Cause, During, Failure, Interruption},
    pulse::Sort,
    receiver::Notice,
    request::Request,
};
use crate::{
    error::{Error, ErrorKind},
    wire::{EventType, Item, Page},
};
use backoff::Backoff;
use difference::{Comparison, Differences, Fetching};
use listing::Listing;
use position::Position;
use replay::Replay;
use shedding::Shedding;
use snapshots::Stream;
use std::{collections::VecDeque, time::Duration};
use strategy::{Strategy, Streaming};
use watchdog::{Alarm, Watchdog};
use watching::{Recovery, RestoreCheck, Watches};

const WATCH_SECONDS: std::ops::RangeInclusive<u64> = 120..=230;
/// A mistaken `Retry-After` must not end the watch for good.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);
/// Deadlines double after each timeout in a row, this many times.
const MAX_DOUBLINGS: u32 = 2;
/// `retry_now` replaces a retry that has had no answer for this long.
const HOPELESS_RETRY: Duration = Duration::from_secs(3);

pub(super) enum Output {
    Send(Request),
    /// Send these a few at a time. Together they count as one request.
    Fetch(Vec<Request>),
    /// Stop reading the request in flight.
    Close,
    /// Find out, beside the streaming list in flight, whether the server knows its parameters at all.
    TestStreaming,
    Count(Sort),
    Notify(Notice),
}

/// What an object is to the receiver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    InSnapshot,
    Change,
    /// Its request has just been given up.
    Void,
}

/// What the request in flight is for, or else the next one.
enum Stage {
    Stream(Stream),
    List(Box<Listing>),
    Fetch(Box<Fetching>),
    /// Asks whether the server has been restored to an older version.
    Check {
        is_consistent: bool,
    },
    Watch,
}

/// When the next request may go.
#[derive(Default)]
struct Pause {
    backoff_until: Duration,
    /// What the server or the polling period asks for. Nothing shortens it.
    floor_until: Duration,
    /// A request has failed, and none has been answered since.
    is_retry: bool,
    /// `retry_now` came while a request was in flight, which may yet fail for the old reason.
    is_waived: bool,
}

/// Who needs to know about an ending.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Severity {
    /// Nothing went wrong.
    None,
    /// It happens all the time, and the next request mends it.
    Routine,
    Error,
    NotWatchable,
}

pub(super) struct Machine {
    options: WatchOptions,
    stage: Stage,
    /// Set while a request is in flight.
    watchdog: Option<Watchdog>,
    pause: Pause,
    backoff: Backoff,
    /// Requests that have timed out since the last snapshot or watch that worked.
    timeouts: u32,
    position: Position,
    strategy: Strategy,
    watches: Watches,
    restores: RestoreCheck,
    differences: Differences,
    replay: Option<Replay>,
    shedding: Shedding,
    rng: fastrand::Rng,
    outputs: VecDeque<Output>,
}

impl Machine {
    pub fn new(options: WatchOptions, is_uncached: bool, rng: fastrand::Rng) -> Self {
        let mut machine = Self {
            stage: Stage::Watch,
            watchdog: None,
            pause: Pause::default(),
            backoff: Backoff::new(options.backoff),
            timeouts: 0,
            position: Position::default(),
            strategy: Strategy::new(&options, is_uncached),
            watches: Watches::default(),
            restores: RestoreCheck::default(),
            differences: Differences::default(),
            replay: None,
            shedding: Shedding::default(),
            rng,
            outputs: VecDeque::new(),
            options,
        };
        machine.start_snapshot();
        machine
    }

    pub fn options(&self) -> &WatchOptions {
        &self.options
    }

    pub fn poll_output(&mut self) -> Option<Output> {
        self.outputs.pop_front()
    }

    /// When to call [`Self::handle_timeout`], if nothing else happens first.
    pub fn poll_timeout(&self) -> Option<Duration> {
        match &self.watchdog {
            Some(watchdog) => {
                let own = [self.streaming_test_at(), self.caught_up_at(), self.witness_due_at(), self.shed_at()];
                own.into_iter().flatten().chain(watchdog.poll_timeout()).min()
            }
            None => Some(self.pause.backoff_until.max(self.pause.floor_until)),
        }
    }

    /// It does no harm to call this early.
    pub fn handle_timeout(&mut self, now: Duration) {
        let Some(watchdog) = &mut self.watchdog else {
            if self.poll_timeout().is_some_and(|at| at <= now) {
                self.send(now);
            }
            return;
        };
        let what = if watchdog.is_answered() { "the response made no progress" } else { "no response" };
        let timeout = |time: Duration| {
            Error::new(
                ErrorKind::Timeout,
                format!("{what} within {:?}", Duration::from_millis(time.as_millis() as u64)),
            )
        };
        match watchdog.handle_timeout(now) {
            Some(Alarm::GiveUp(ending, time)) => self.handle_end((ending, Cause::Own(timeout(time))), now),
            Some(Alarm::Slow(time)) => self.notify(Notice::Slow(timeout(time).context("still waiting"))),
            None if self.witness_due_at().is_some_and(|at| at <= now) => self.doubt_history(),
            None if self.caught_up_at().is_some_and(|at| at <= now) => self.report_caught_up(),
            None if self.shed_at().is_some_and(|at| at <= now) => self.shed(now),
            None => self.test_streaming_if_due(now),
        }
    }

    fn send(&mut self, now: Duration) {
        let request = match &mut self.stage {
            Stage::Stream(stream) => {
                let version = self.strategy.version(&self.options, self.position.version()).to_owned();
                *stream = Stream::new(position::is_place(&version));
                Request::Stream { version, timeout: self.watch_timeout(Duration::ZERO) }
            }
            Stage::List(listing) => {
                if listing.token().is_none() {
                    self.differences.is_trusted &= !self.watches.is_relist_due(&self.options, now);
                    let is_difference = self.differences.is_worthwhile(strategy::ceiling(&self.options));
                    listing.comparison = is_difference.then(Comparison::default);
                }
                let (is_metadata, sizes) = (listing.comparison.is_some(), &self.differences.sizes);
                let (version, limit) = self.strategy.page(&self.options, self.position.version(), listing, sizes);
                listing.note_request(version, limit);
                let token = listing.token().unwrap_or_default().into();
                Request::List { version: version.to_owned(), limit, token, is_metadata }
            }
            Stage::Fetch(fetching) => {
                let requests = Self::fetch_requests(fetching);
                self.guard(&requests[0], now);
                // Each has its own headers, so that only silence on all of them can be timed.
                self.watch_over(|watchdog| watchdog.note_headers(now));
                return self.outputs.push_back(Output::Fetch(requests));
            }
            &mut Stage::Check { is_consistent } => Request::CurrentVersion { is_consistent },
            Stage::Watch => {
                self.watches.began_at = self.position.mark();
                let timeout = self.watch_timeout(self.watches.whole_snapshot_age(now));
                Request::Watch { version: self.start_replay().unwrap_or_else(|| self.position.resume()), timeout }
            }
        };
        self.guard(&request, now);
        self.outputs.push_back(Output::Send(request));
    }

    fn guard(&mut self, request: &Request, now: Duration) {
        let (is_untried, leniency) =
            (self.strategy.streaming == Streaming::Untried, 1 << self.timeouts.min(MAX_DOUBLINGS));
        self.watchdog = Some(Watchdog::new(request, is_untried, self.options.response_timeout, leniency, now));
        self.pause.is_waived = false;
    }

    /// Ends the watch in time for the next periodic relist, given how old the snapshot is.
    fn watch_timeout(&mut self, age: Duration) -> Duration {
        let timeout = self.options.watch_timeout.unwrap_or_else(|| Duration::from_secs(self.rng.u64(WATCH_SECONDS)));
        let until_relist = self.options.relist_period.map_or(timeout, |period| period.saturating_sub(age));
        Duration::from_secs((timeout.min(until_relist).as_secs_f64().ceil() as u64).max(1))
    }

    /// The server has accepted the request.
    pub fn handle_headers(&mut self, now: Duration) {
        self.watch_over(|watchdog| watchdog.note_headers(now));
        (self.pause.is_retry, self.pause.is_waived) = (false, false);
        self.handle_progress();
        match &mut self.stage {
            Stage::Stream(stream) => {
                stream.note_headers(self.strategy.streaming, now);
                self.snapshot_accepted(now);
            }
            Stage::List(listing) if listing.token().is_none() => self.snapshot_accepted(now),
            Stage::Watch => self.watch_accepted(),
            Stage::List(_) | Stage::Fetch(_) | Stage::Check { .. } => {}
        }
    }

    /// Everything complete has been read. `unfinished` is how much has come of the next value.
    pub fn handle_drained(&mut self, unfinished: usize) {
        self.watch_over(|watchdog| watchdog.note_drained(unfinished));
    }

    /// No bytes are ready.
    pub fn handle_wait(&mut self, now: Duration) {
        self.watch_over(|watchdog| watchdog.note_wait(now));
    }

    pub fn handle_bytes(&mut self, now: Duration) {
        self.watch_over(|watchdog| watchdog.note_bytes(now));
        self.end_overdue_watch(now);
    }

    /// Something that was waited for has come, even if it cannot be passed on yet.
    pub fn handle_progress(&mut self) {
        if self.watchdog.as_mut().is_some_and(Watchdog::note_progress) {
            self.notify(Notice::Moving);
        }
    }

    /// Whether [`Self::handle_if_repeat`] can be true.
    pub fn expects_repeats(&self) -> bool {
        match &self.stage {
            Stage::Watch => self.position.expects_repeats(),
            Stage::List(listing) => listing.expects_repeats(),
            Stage::Stream(_) | Stage::Fetch(_) | Stage::Check { .. } => false,
        }
    }

    /// Deals with the item, and returns true, if the receiver has had it already.
    pub fn handle_if_repeat(&mut self, kind: EventType, item: &Item, now: Duration) -> bool {
        let is_repeat = match &mut self.stage {
            Stage::Watch => self.position.is_repeat(kind, item),
            Stage::List(listing) => listing.is_repeat(item),
            Stage::Stream(_) | Stage::Fetch(_) | Stage::Check { .. } => false,
        };
        if is_repeat {
            self.handle_skipped(item.head.key(), now);
        }
        is_repeat
    }

    /// An item that is not for the receiver, and says nothing about the position.
    pub fn handle_skipped(&mut self, key: &str, now: Duration) {
        match self.stage {
            Stage::Stream(_) => _ = self.streamed(EventType::Added, now),
            Stage::List(_) => _ = self.listed(key, now),
            Stage::Watch => self.handle_progress(),
            Stage::Fetch(_) | Stage::Check { .. } => {}
        }
    }

    /// An object of the collection, whether or not the receiver can read it. A listed one counts as added.
    pub fn handle_object(&mut self, kind: EventType, item: &Item, now: Duration) -> Role {
        if self.replay.is_some() && !self.is_replayed(item.head.version()) && !self.pass_replay() {
            return Role::Void;
        }
        match &mut self.stage {
            Stage::Watch => {
                if self.options.metered {
                    self.differences.note_change(kind, item);
                }
                self.position.note_event(kind, item);
                self.handle_progress();
                self.report_if_caught_up();
                Role::Change
            }
            Stage::Stream(_) => self.streamed(kind, now),
            Stage::List(listing) => {
                listing.note_passed(item);
                if self.options.metered && listing.comparison.is_none() {
                    self.differences.sizes.note_item(item);
                }
                self.listed(item.head.key(), now)
            }
            Stage::Fetch(_) | Stage::Check { .. } => Role::Void,
        }
    }

    pub fn is_watching(&self) -> bool {
        matches!(self.stage, Stage::Watch)
    }

    pub fn handle_bookmark(&mut self, version: String, ends_initial_events: bool, now: Duration) {
        if self.is_watching() {
            self.handle_progress();
            if self.replay_bookmark(&version) && self.position.note_bookmark(&version) {
                self.shedding.note_bookmark(now);
                self.notify(Notice::Bookmark { version });
                self.report_if_caught_up();
            }
        } else if ends_initial_events {
            self.stream_completed(version, now);
        }
    }

    /// The closing brace of a list has come.
    pub fn handle_page(&mut self, page: Page, now: Duration) {
        match self.stage {
            Stage::Check { is_consistent } => self.version_checked(&page.version, is_consistent),
            _ => self.page_completed(page, now),
        }
    }

    /// The request has ended in any other way than by a complete list.
    pub fn handle_end(&mut self, (ending, mut cause): Interruption, now: Duration) {
        let Some(watchdog) = self.close() else { return };
        if let Ending::Status { retry_after, .. } = ending {
            // Clients that were all told the same must not all come back at once.
            self.pause.floor_until = now + retry_after.min(MAX_RETRY_AFTER).mul_f64(1.0 + self.rng.f64() / 4.0);
        }
        let during = match self.stage {
            Stage::List(_) | Stage::Fetch(_) => During::List,
            Stage::Stream(_) | Stage::Watch if watchdog.is_answered() => During::Watch,
            _ => During::WatchStart,
        };
        let severity = match self.stage {
            Stage::Stream(_) => self.stream_ended(ending, &watchdog, now),
            Stage::List(_) => {
                self.comparison_failed(ending).unwrap_or_else(|| self.list_failed(ending, &watchdog, now))
            }
            Stage::Fetch(_) => self.fetch_failed(ending, now),
            Stage::Check { .. } => self.check_failed(ending, now),
            Stage::Watch => {
                self.replay_ended(ending, &watchdog, now).unwrap_or_else(|| self.watch_ended(ending, &watchdog, now))
            }
        };
        if severity == Severity::NotWatchable {
            cause = failure::not_watchable(cause, self.watches.list_had_no_version);
        }
        if severity != Severity::None {
            self.watches.recovery = Some(Recovery::default());
            let keeps_snapshot = match &self.stage {
                Stage::List(listing) => listing.token().is_some(),
                stage => matches!(stage, Stage::Fetch(_)),
            };
            let is_routine = severity == Severity::Routine;
            self.notify(Notice::Failed(Failure { cause, during, is_routine, keeps_snapshot }));
        }
    }

    /// Command: whatever made requests fail is over, so try again without waiting.
    pub fn retry_now(&mut self, now: Duration) {
        match &self.watchdog {
            Some(watchdog) if watchdog.is_answered() => return,
            Some(watchdog) if watchdog.is_slow() || (self.pause.is_retry && watchdog.age(now) >= HOPELESS_RETRY) => {
                self.close();
                if self.is_watching() {
                    self.check_for_restore();
                }
            }
            Some(_) => self.pause.is_waived = true,
            None => {}
        }
        self.backoff.reset();
        self.skip_backoff();
    }

    /// Command: the wait after the last failure is the caller's, except for what the server asked for.
    pub fn skip_backoff(&mut self) {
        self.pause.backoff_until = Duration::ZERO;
    }

    /// Command: the receiver could not follow the watch, and needs a new snapshot. That comes after a backoff.
    #[cfg(any(feature = "runtime", test))]
    pub fn relist(&mut self, now: Duration) {
        self.close();
        self.require_latest();
        self.back_off(now);
    }

    /// Command: the receiver keeps its objects, so on a metered link it can be told only the difference.
    pub fn allow_differences(&mut self) {
        self.differences.is_possible = self.options.metered;
    }

    /// The response in flight is compressed.
    pub fn handle_compressed(&mut self) {
        self.strategy.server_compresses = true;
    }

    /// Command: the next snapshot is a consistent read, whatever the options say. No request may be in flight.
    pub fn require_latest(&mut self) {
        debug_assert!(self.watchdog.is_none());
        self.strategy.needs_latest = true;
        self.start_snapshot();
    }

    fn back_off(&mut self, now: Duration) {
        let wait = self.backoff.next_wait(self.rng.f64());
        self.pause.is_retry = true;
        if !std::mem::take(&mut self.pause.is_waived) {
            self.pause.backoff_until = now + wait;
        }
    }

    /// Ends the request in flight, if there is one.
    fn close(&mut self) -> Option<Watchdog> {
        let watchdog = self.watchdog.take()?;
        self.outputs.push_back(Output::Close);
        Some(watchdog)
    }

    fn watch_over(&mut self, note: impl FnOnce(&mut Watchdog)) {
        debug_assert!(self.watchdog.is_some(), "no request is in flight");
        if let Some(watchdog) = &mut self.watchdog {
            note(watchdog);
        }
    }

    fn notify(&mut self, notice: Notice) {
        self.outputs.push_back(Output::Notify(notice));
    }
}

//! Decides what to ask the server next, when, and when to stop waiting. It does no I/O and reads no clock.
//!
//! Time is a distance from the machine's making. The caller goes round this loop:
//!
//! 1. It takes every [`Output`] from [`Machine::poll_output`], and acts on each in order.
//! 2. It reports one thing that happened: a `handle_*` method for the request in flight, a command such as
//!    [`Machine::retry_now`], or [`Machine::handle_timeout`] once [`Machine::poll_timeout`] has come.
//!
//! A response is reported as `handle_headers`, then any number of `handle_bytes` with the objects that those complete,
//! then `handle_page` or `handle_end`. Before each wait for bytes come `handle_drained` and `handle_wait`.
//!
//! This file only connects the parts. Each part owns its state, and gives a [`Verdict`] where something has to change.
//! [`Machine::follow`] carries verdicts out, and alone changes the stage. [`Machine::timers`] has every timer.
//! To see what follows a failure, read the `judge` of its stage: [`Streams`], [`Lists`], [`Fetches`], [`Checks`] or
//! [`Watches`].

mod checks;
mod difference;
mod evidence;
mod listing;
mod lists;
mod pacing;
mod page_size;
mod position;
mod repeats;
mod schedule;
mod shedding;
mod sizes;
mod streams;
#[cfg(test)]
mod tests;
mod verdict;
mod watchdog;
mod watches;

pub(crate) use sizes::Sizes;

use super::{
    Location, WatchOptions,
    ending::{Class, Ending},
    failure::{self, Cause, During, Failure, Interruption},
    receiver::Notice,
    request::Request,
};
use crate::{
    error::{Error, ErrorKind},
    wire::{EventType, Item, Page, compare_versions},
};
use checks::Checks;
use difference::{Comparison, Differences, Fetches, Purpose};
use evidence::Evidence;
use listing::Listing;
use lists::Lists;
use pacing::Pacing;
use position::{Position, Sighting, is_place};
use schedule::Schedule;
use shedding::Shedding;
use std::{cmp::Ordering, collections::VecDeque, ops::RangeInclusive, time::Duration};
use streams::{Stream, Streams, Support, TEST_DELAY};
use verdict::{Next, Severity, Verdict, Wait};
use watchdog::{Outcome, Watchdog};
use watches::Watches;

/// Below the idle limits of common load balancers.
const WATCH_SECONDS: RangeInclusive<u64> = 120..=230;
const MAX_OBJECTS: u64 = 10_000_000;
/// `retry_now` replaces a retry that has had no answer for this long.
const HOPELESS_RETRY: Duration = Duration::from_secs(3);
/// Timers stand still while a computer is suspended, so the wall clock is looked at this often.
const CLOCK_PERIOD: Duration = Duration::from_secs(5);
/// A smaller jump of the wall clock is taken for a correction of its time.
const SUSPENSION: Duration = Duration::from_secs(10);
/// A server keeps at least 75 s of history.
const RESUMABLE_AGE: Duration = Duration::from_secs(60);
/// A watch that is quiet for this long has probably brought its backlog.
const BACKLOG_PAUSE: Duration = Duration::from_secs(1);
/// A token that is merely being rotated gets past a 401 sooner than this.
const LASTING_401: u8 = 3;

pub(super) enum Output {
    Send(Request),
    /// Send these a few at a time. Together they count as one request.
    Fetch(Vec<Request>),
    /// Stop reading the request in flight.
    Close,
    /// Send a [`Request::StreamingTest`] beside the streaming list in flight.
    TestStreaming,
    Notify(Notice),
}

/// What an object is to the receiver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    InSnapshot,
    Change,
    /// The receiver has it already, or its request has just been given up.
    Void,
}

/// What a receiver has from an earlier run, and would make again of the same bytes.
pub(crate) struct Inheritance {
    pub version: String,
    pub objects: u64,
    pub sizes: Sizes,
    pub whole_list_age: Option<Duration>,
}

/// What the request in flight is for, or else the next one.
enum Stage {
    Stream(Stream),
    List(Box<Listing>),
    Fetch(Box<Fetches>),
    Check { is_consistent: bool },
    Watch,
}

#[derive(Clone, Copy)]
enum Timer {
    Relist,
    Send,
    Deadline,
    Slow,
    OldSnapshot,
    GoalNeeded,
    TestStreaming,
    Shed,
    Clock,
}

pub(super) struct Machine {
    options: WatchOptions,
    /// What the log and errors call the collection.
    subject: String,
    stage: Stage,
    /// Set while a request is in flight.
    watchdog: Option<Watchdog>,
    pacing: Pacing,
    position: Position,
    streams: Streams,
    lists: Lists,
    differences: Differences,
    checks: Checks,
    watches: Watches,
    evidence: Evidence,
    schedule: Schedule,
    shedding: Shedding,
    /// Requests that have timed out since the last snapshot or watch that worked.
    timeouts: u32,
    /// Requests in a row that were answered with 401.
    unauthorized: u8,
    clock_read_at: Duration,
    rng: fastrand::Rng,
    outputs: VecDeque<Output>,
}

/// Setting up, and commands.
impl Machine {
    pub fn new(options: WatchOptions, location: &Location, is_namespaced: Option<bool>, subject: String) -> Self {
        let mut rng = fastrand::Rng::new();
        let mut machine = Self {
            stage: Stage::Watch,
            watchdog: None,
            pacing: Pacing::new(options.backoff, rng.fork()),
            position: Position::default(),
            streams: Streams::new(options.wants_streaming(location)),
            lists: Lists::default(),
            differences: Differences::default(),
            checks: Checks::new(if location.namespace.is_some() { Some(false) } else { is_namespaced }),
            watches: Watches::default(),
            evidence: Evidence::default(),
            schedule: Schedule::new(options.relists, rng.fork()),
            shedding: Shedding::default(),
            timeouts: 0,
            unauthorized: 0,
            clock_read_at: Duration::ZERO,
            rng,
            outputs: VecDeque::new(),
            options,
            subject,
        };
        // API servers keep no cache of Events.
        machine.lists.is_uncached = location.is_of(&["", "events.k8s.io"], "events");
        machine.follow(Next::Snapshot.because("the reflector starts"), Duration::ZERO);
        machine
    }

    pub fn options(&self) -> &WatchOptions {
        &self.options
    }

    pub fn subject(&self) -> &str {
        &self.subject
    }

    /// Before the first request: the receiver is a cache, which keeps its objects and vouches for them.
    pub fn serve_cache(&mut self, has_whole_objects: bool) {
        self.evidence = Evidence::wanted();
        self.differences.is_possible = self.options.metered && has_whole_objects;
    }

    /// Before the first request: the receiver has objects from an earlier run, and must not move back in time.
    pub fn inherit(&mut self, inheritance: Option<Inheritance>) {
        self.lists.needs_latest = true;
        if let Some(Inheritance { version, objects, sizes, whole_list_age }) = inheritance {
            self.position.note_snapshot(&version);
            self.schedule.inherit(whole_list_age);
            self.differences.note_snapshot(objects);
            self.differences.sizes = sizes;
        }
    }

    /// Whatever made requests fail is over, so try again without waiting.
    pub fn retry_now(&mut self, now: Duration) {
        match &self.watchdog {
            Some(watchdog) if watchdog.is_answered() => return,
            Some(watchdog)
                if watchdog.is_slow() || (self.pacing.is_retrying && watchdog.age(now) >= HOPELESS_RETRY) =>
            {
                let next = if self.is_watching() { self.watches.reconnect() } else { Next::SameStage };
                self.follow(next.because("the user has asked for a retry"), now);
            }
            Some(_) => self.pacing.skips_next_backoff = true,
            None => {}
        }
        self.pacing.start_over();
    }

    /// The wait after the last failure is the caller's, except for what the server asked for.
    #[cfg(feature = "runtime")]
    pub fn skip_backoff(&mut self) {
        self.pacing.skip_backoff();
    }

    /// The receiver could not follow the watch, and needs a new snapshot. That comes after a backoff.
    #[cfg(any(feature = "runtime", test))]
    pub fn relist(&mut self, now: Duration) {
        self.follow(Next::LatestSnapshot.because("the receiver has asked for a snapshot").waiting(Wait::Backoff), now);
    }
}

/// Moves, timers and requests.
impl Machine {
    /// Ends the request in flight, and sets up the next.
    fn follow(&mut self, Verdict { next, wait, severity, reason }: Verdict, now: Duration) {
        // The other severities need the cause of a failure, so `handle_end` has reported them.
        match severity {
            Severity::Doubt => self.report_slow(Error::new(ErrorKind::NotCurrent, reason)),
            Severity::Restored => self.report_failure(Failure::restored(reason.into())),
            _ => {}
        }
        if !matches!(next, Next::SameResponse) && self.watchdog.take().is_some() {
            self.outputs.push_back(Output::Close);
        }
        self.pacing.start(wait, now);
        self.watches.follows_backoff |= wait == Wait::Backoff;
        self.lists.needs_latest |= matches!(next, Next::LatestSnapshot | Next::WholeSnapshot);
        self.differences.is_trusted &= !matches!(next, Next::WholeSnapshot);
        if matches!(next, Next::Reconnect) {
            self.position.note_reconnection();
        }
        let from = self.stage.name();
        self.stage = match next {
            Next::SameStage => std::mem::replace(&mut self.stage, Stage::Watch),
            Next::Snapshot | Next::LatestSnapshot | Next::WholeSnapshot if self.streams.support != Support::Useless => {
                Stage::Stream(Stream::default())
            }
            Next::Snapshot | Next::LatestSnapshot | Next::WholeSnapshot | Next::List => {
                Stage::List(Listing::new(false))
            }
            Next::UnpagedList => Stage::List(Listing::new(true)),
            Next::Fetch(fetches) => Stage::Fetch(fetches),
            Next::SameResponse | Next::UncheckedWatch => Stage::Watch,
            _ if self.checks.are_useless => Stage::Watch,
            _ if self.evidence.needs_consistent_goal() => Stage::Check { is_consistent: true },
            Next::Check { is_consistent } => Stage::Check { is_consistent },
            Next::Watch if !self.evidence.lacks_goal() => Stage::Watch,
            Next::Watch | Next::Reconnect => Stage::Check { is_consistent: false },
        };
        let wait = self.pacing.ready_at().saturating_sub(now);
        tracing::debug!(collection = self.subject, from, to = self.stage.name(), ?wait, "{reason}");
    }

    /// When each timer is due, if it is running. Of several that are due, the first fires.
    fn timers(&self) -> [(Timer, Option<Duration>); 9] {
        let watchdog = self.watchdog.as_ref();
        // A relist is dearer than a watch, so it never takes the place of one that has failed.
        let may_relist = self.is_watching() && !self.pacing.is_retrying;
        // Between two events, a watch can be closed at no loss.
        let quiet_since = watchdog.filter(|_| self.is_watching()).and_then(Watchdog::quiet_since);
        // A watch that is still repeating events would start over, and on a slow link might never get past them.
        let needs_check = self.evidence.lacks_goal() && !self.position.is_looking_back;
        let check_at = quiet_since.filter(|_| needs_check).map(|since| since + self.watches.pause_before_check);
        let can_resume = is_place(self.position.version()) && !self.watches.list_had_no_version;
        let test_at = if let Stage::Stream(stream) = &self.stage { stream.test_at } else { None };
        let may_shed = can_resume && self.evidence.is_current();
        [
            (Timer::Relist, self.schedule.due_at().filter(|_| may_relist)),
            (Timer::Send, watchdog.is_none().then(|| self.pacing.ready_at())),
            (Timer::Deadline, watchdog.and_then(Watchdog::give_up_at)),
            (Timer::Slow, watchdog.and_then(Watchdog::slow_at)),
            (Timer::OldSnapshot, self.evidence.expires_at()),
            (Timer::GoalNeeded, check_at),
            (Timer::TestStreaming, watchdog.and(test_at)),
            (Timer::Shed, quiet_since.filter(|_| may_shed).and_then(|since| self.shedding.due_at(since))),
            (Timer::Clock, watchdog.map(|_| self.clock_read_at + CLOCK_PERIOD)),
        ]
    }

    pub fn poll_output(&mut self) -> Option<Output> {
        self.outputs.pop_front()
    }

    /// When to call [`Self::handle_timeout`], if nothing else happens first.
    pub fn poll_timeout(&self) -> Duration {
        self.timers().into_iter().filter_map(|(_, at)| at).min().unwrap_or_default()
    }

    /// `jump` is how much further than the machine's time the wall clock has moved since the last call.
    pub fn handle_timeout(&mut self, now: Duration, jump: Duration) {
        self.clock_read_at = now;
        if jump >= SUSPENSION {
            self.schedule.note_suspension(jump);
            let error = Error::new(ErrorKind::Timeout, format!("the computer was suspended for {} s", jump.as_secs()));
            return self.handle_end((Ending::Cut, Cause::Own(error)), now);
        }
        let Some((timer, _)) = self.timers().into_iter().find(|(_, at)| at.is_some_and(|at| at <= now)) else { return };
        match (timer, &mut self.watchdog, &mut self.stage) {
            (Timer::Relist, ..) => self.follow(Next::LatestSnapshot.because("a periodic snapshot is due"), now),
            (Timer::Send, ..) => self.send(now),
            (Timer::Deadline, Some(watchdog), _) => {
                watchdog.give_up(now).into_iter().for_each(|interruption| self.handle_end(interruption, now));
            }
            (Timer::Slow, Some(watchdog), _) => {
                let error = watchdog.call_slow(now);
                self.report_slow(error);
            }
            (Timer::OldSnapshot, ..) => self.report_slow(Error::new(ErrorKind::Timeout, "a snapshot is taking long")),
            (Timer::GoalNeeded, ..) => self.follow(Next::Watch.because("a slow watch has moved again"), now),
            (Timer::TestStreaming, _, Stage::Stream(stream)) => {
                stream.test_at = None;
                self.outputs.push_back(Output::TestStreaming);
            }
            (Timer::Shed, ..) => self.shedding.judge(now).into_iter().for_each(|verdict| self.follow(verdict, now)),
            (Timer::Deadline | Timer::Slow | Timer::TestStreaming | Timer::Clock, ..) => {}
        }
    }

    fn send(&mut self, now: Duration) {
        let usual_timeout =
            self.options.watch_timeout.unwrap_or_else(|| Duration::from_secs(self.rng.u64(WATCH_SECONDS)));
        let request = match &mut self.stage {
            Stage::Stream(stream) => {
                // A server that has just turned a request away is spared the test.
                *stream = Stream { objects: 0, test_at: (!self.pacing.is_retrying).then(|| now + TEST_DELAY) };
                // A server streams from its cache either way, so the latest state costs it next to nothing more.
                let is_consistent = self.lists.least_version(&self.options, self.position.version()) != "0";
                self.note_snapshot_request(is_consistent, now);
                Request::Stream { is_consistent, timeout: usual_timeout }
            }
            Stage::List(listing) => {
                let is_first_page = listing.is_first_page();
                if is_first_page {
                    let is_difference = self.differences.is_worthwhile(self.options.page_limit());
                    listing.comparison =
                        (is_difference && !self.schedule.needs_whole_list(now)).then(Comparison::default);
                }
                let request =
                    self.lists.next_page(&self.options, self.position.version(), listing, &self.differences.sizes);
                let is_consistent = listing.asked_version.is_empty();
                if is_first_page {
                    self.note_snapshot_request(is_consistent, now);
                }
                request
            }
            Stage::Fetch(fetches) => {
                let requests = fetches.requests();
                // Each fetch has its own headers, so that only silence on all of them can be timed.
                self.start_watchdog(&requests[0], now).note_headers(now);
                return self.outputs.push_back(Output::Fetch(requests));
            }
            &mut Stage::Check { is_consistent } => self.checks.request(is_consistent),
            Stage::Watch => {
                if self.evidence.lacks_goal() {
                    // No check has got through.
                    self.evidence.note_check(None, false);
                }
                let timeout = self.evidence.brief_timeout(&self.position).unwrap_or(usual_timeout);
                Request::Watch { version: self.position.resume(), timeout }
            }
        };
        self.start_watchdog(&request, now);
        self.outputs.push_back(Output::Send(request));
    }

    fn start_watchdog(&mut self, request: &Request, now: Duration) -> &mut Watchdog {
        self.pacing.skips_next_backoff = false;
        let is_untried = self.streams.support == Support::Untried;
        self.watchdog.insert(Watchdog::new(request, is_untried, self.options.response_timeout, self.timeouts, now))
    }

    fn note_snapshot_request(&mut self, is_consistent: bool, now: Duration) {
        self.evidence.note_snapshot_request(now);
        self.shedding.note_snapshot_request(is_consistent, now);
        self.schedule.is_consistent = is_consistent;
    }
}

/// The progress of a response.
impl Machine {
    pub fn handle_headers(&mut self, is_compressed: bool, now: Duration) {
        self.with_watchdog(|watchdog| watchdog.note_headers(now));
        self.pacing.note_answer();
        self.unauthorized = 0;
        self.lists.server_compresses |= is_compressed;
        match &mut self.stage {
            Stage::Stream(stream) => {
                stream.test_at = self.streams.test_at(now);
                self.notify(Notice::SnapshotStart);
            }
            Stage::List(listing) if listing.is_first_page() => self.notify(Notice::SnapshotStart),
            Stage::Watch if self.evidence.is_current() => self.notify(Notice::Current),
            _ => {}
        }
    }

    pub fn handle_bytes(&mut self, now: Duration) {
        self.with_watchdog(|watchdog| watchdog.note_bytes(now));
    }

    /// Something that was waited for has come, even if it cannot be passed on yet.
    pub fn handle_progress(&mut self) {
        self.with_watchdog(Watchdog::note_progress);
    }

    /// Everything complete has been read. `unfinished` is how much has come of the next value.
    pub fn handle_drained(&mut self, unfinished: usize) {
        self.with_watchdog(|watchdog| watchdog.unfinished = unfinished);
    }

    /// No bytes are ready.
    pub fn handle_wait(&mut self, now: Duration) {
        self.with_watchdog(|watchdog| watchdog.note_wait(now));
    }

    /// The response in flight is large enough to have grown its connection's buffer.
    pub fn handle_large_response(&mut self) {
        if !self.is_watching() {
            self.shedding.note_large_response();
        }
    }

    /// The test of streaming lists has its answer: `None` if the server has accepted the test.
    pub fn handle_streaming_test(&mut self, refusal: Option<Ending>, now: Duration) {
        match (&self.stage, refusal.map(Ending::class)) {
            (Stage::Stream(_), None) => {
                let verdict = self.streams.give_up("the server ignores the streaming parameters");
                self.follow(verdict, now);
            }
            (Stage::Stream(_), Some(Some(Class::Rejected))) => self.with_watchdog(|dog| dog.note_overtaken(now)),
            _ => {}
        }
    }

    /// Whether to take the rest of this page off the server's hands before the receiver gets any more of it.
    pub fn wants_read_ahead(&mut self, now: Duration) -> bool {
        let (Stage::List(_), Some(watchdog)) = (&self.stage, &self.watchdog) else { return false };
        self.lists.note_receiver_time(watchdog.receiver_time(now))
    }

    /// Whether items go to [`Self::handle_metadata`], and not to [`Self::handle_object`].
    pub fn expects_metadata(&self) -> bool {
        match &self.stage {
            Stage::List(listing) => listing.comparison.is_some(),
            stage => matches!(stage, Stage::Check { .. }),
        }
    }

    /// An object of the collection, whether or not the receiver can read it. A listed one counts as added.
    pub fn handle_object(&mut self, kind: EventType, item: &Item, now: Duration) -> Role {
        self.checks.note_namespace(item.head.namespace());
        if self.options.metered && !self.expects_metadata() {
            self.differences.sizes.note_item(item);
        }
        let is_repeat = match &mut self.stage {
            Stage::Watch => return self.take_event(kind, item, now),
            Stage::Stream(_) if kind != EventType::Added => {
                let verdict = self.streams.give_up("a change has come before the end marker");
                return self.abandon(verdict, now);
            }
            Stage::List(listing) => listing.is_repeat(item),
            Stage::Stream(_) | Stage::Fetch(_) | Stage::Check { .. } => false,
        };
        if self.handle_item(item.head.key(), now) && !is_repeat { Role::InSnapshot } else { Role::Void }
    }

    /// Any item at all, even one that is no object. Returns whether its request goes on.
    pub fn handle_item(&mut self, key: &str, now: Duration) -> bool {
        self.handle_progress();
        let objects = match (&mut self.stage, &mut self.watchdog) {
            (Stage::Stream(stream), _) => {
                stream.objects += 1;
                stream.objects
            }
            (Stage::List(listing), Some(watchdog)) => {
                listing.count(key);
                // A response with more than was asked for may have no end.
                if listing.received > listing.asked_limit {
                    watchdog.max_link_time = self.lists.unbounded_list_time();
                }
                listing.objects
            }
            _ => 0,
        };
        if objects > MAX_OBJECTS {
            self.handle_end(
                failure::malformed(format!("the snapshot is past the limit of {MAX_OBJECTS} objects")),
                now,
            );
        }
        objects <= MAX_OBJECTS
    }

    /// An item that may be any object. A snapshot goes on without it, so the error is handed back. A watch cannot.
    pub fn handle_unreadable(&mut self, error: Error, now: Duration) -> Option<Error> {
        if !self.is_watching() {
            return self.handle_item("", now).then_some(error);
        }
        self.handle_end((Ending::Malformed, Cause::Own(error)), now);
        None
    }

    /// An item of a list of metadata. `is_held` if the receiver has this version of the object.
    pub fn handle_metadata(&mut self, item: &Item, is_held: bool, now: Duration) -> Role {
        let verdict = if matches!(self.stage, Stage::Check { .. }) {
            // Such a server may also give a list the version of the newest item in it.
            self.checks.give_up("the server ignores the check's selector")
        } else if !difference::is_comparable(&item.head) {
            self.differences.give_up()
        } else {
            let is_foreign = self.options.shard.is_some_and(|shard| !shard.holds(&item.head));
            let role = self.handle_object(EventType::Added, item, now);
            let (Role::InSnapshot, false, Stage::List(listing)) = (role, is_foreign, &mut self.stage) else {
                return Role::Void;
            };
            let affordable = self.differences.affordable_fetches(listing.objects, self.options.page_limit());
            match listing.comparison.as_mut().and_then(|comparison| comparison.note(&item.head, is_held, affordable)) {
                Some(verdict) => verdict,
                None => return role,
            }
        };
        self.abandon(verdict, now)
    }

    /// The answer to one fetch, if it had one. `is_held` if the receiver has an object with the same bytes.
    pub fn handle_fetched(&mut self, item: Option<&Item>, is_held: bool, now: Duration) -> Role {
        self.handle_progress();
        let Stage::Fetch(fetches) = &mut self.stage else { return Role::Void };
        let purpose = match fetches.take(item, is_held) {
            Ok(purpose) => purpose,
            Err(verdict) => return self.abandon(verdict, now),
        };
        self.pacing.forgive(std::mem::take(&mut fetches.failures));
        item.into_iter().for_each(|item| self.differences.sizes.note_item(item));
        self.complete_if_fetched(now);
        if purpose == Purpose::Changed { Role::InSnapshot } else { Role::Void }
    }

    fn take_event(&mut self, kind: EventType, item: &Item, now: Duration) -> Role {
        self.handle_progress();
        let role = match self.position.note_event(kind, item) {
            Sighting::OtherHistory => return self.abandon(watches::missing_witness(), now),
            Sighting::Repeat => Role::Void,
            Sighting::New => {
                self.differences.note_change(kind);
                Role::Change
            }
        };
        self.weigh_position(false);
        role
    }

    pub fn handle_bookmark(&mut self, version: String, ends_initial_events: bool, now: Duration) {
        match self.stage {
            Stage::Watch => {
                self.handle_progress();
                self.evidence.missed_bookmarks = 0;
                match self.position.note_bookmark(&version) {
                    Sighting::OtherHistory => self.follow(watches::missing_witness(), now),
                    Sighting::Repeat => {}
                    Sighting::New => {
                        self.shedding.note_bookmark(now);
                        self.notify(Notice::Bookmark { version });
                        self.weigh_position(true);
                    }
                }
            }
            Stage::Stream(_) if ends_initial_events && version.is_empty() => self.handle_streaming_test(None, now),
            Stage::Stream(Stream { objects, .. }) if ends_initial_events => {
                self.streams.note_complete();
                self.with_watchdog(Watchdog::note_end_marker);
                self.complete_snapshot(version, objects, now);
            }
            _ => {}
        }
    }

    fn weigh_position(&mut self, is_drained: bool) {
        if self.evidence.note_position(&self.position, is_drained) {
            self.notify(Notice::Current);
        }
    }
}

/// The end of a response.
impl Machine {
    /// The closing brace of a list has come.
    pub fn handle_page(&mut self, page: Page, now: Duration) {
        let verdict = match (&mut self.stage, &self.watchdog) {
            (&mut Stage::Check { is_consistent }, _) => {
                let order = compare_versions(&page.version, self.position.version());
                if order != Some(Ordering::Less) {
                    self.evidence.note_check(order.map(|_| &*page.version), is_consistent);
                    self.weigh_position(false);
                }
                self.checks.judge_answer(&page.version, self.position.version(), is_consistent)
            }
            (Stage::List(listing), Some(watchdog)) => {
                // A cache ignores the limit of a list from version 0.
                self.lists.is_uncached |= listing.asked_version == "0" && !page.next_token.is_empty();
                self.lists.note_page(&self.options, listing, watchdog.link_time);
                self.pacing.forgive(listing.failures);
                let objects = listing.objects;
                match listing.turn(page) {
                    Ok(None) => Next::SameStage.because("the list has another page"),
                    Ok(Some(version)) => match listing.comparison.take() {
                        Some(comparison) => self.judge_comparison(comparison, version, objects),
                        None => return self.complete_snapshot(version, objects, now),
                    },
                    Err(problem) => return self.handle_end(failure::malformed(problem), now),
                }
            }
            _ => return,
        };
        self.follow(verdict, now);
        self.complete_if_fetched(now);
    }

    /// The page in flight is complete, but its items could not all be passed on before the list had named their type.
    pub fn handle_untyped_page(&mut self, now: Duration) {
        if let Stage::List(listing) = &mut self.stage {
            listing.expect_repeats();
            self.follow(Next::SameStage.because("the page is read again, now that its type is known"), now);
        }
    }

    fn judge_comparison(&mut self, comparison: Comparison, version: String, objects: u64) -> Verdict {
        if version.is_empty() {
            self.differences.give_up()
        } else if compare_versions(&version, self.position.version()) == Some(Ordering::Less) {
            self.checks.suspect_restore()
        } else {
            let affordable = self.differences.affordable_fetches(objects, self.options.page_limit());
            Next::Fetch(comparison.into_fetches(version, objects, affordable)).because("the metadata has been compared")
        }
    }

    fn complete_if_fetched(&mut self, now: Duration) {
        if let Stage::Fetch(fetches) = &self.stage
            && fetches.are_done()
        {
            self.complete_snapshot(fetches.version.clone(), fetches.objects, now);
        }
    }

    fn complete_snapshot(&mut self, version: String, objects: u64, now: Duration) {
        let ours = self.position.version();
        if self.checks.note_snapshot(&version, ours) {
            let message = format!("the server is at resourceVersion {version}, behind the cache at {ours}");
            self.notify(Notice::Failed(Failure::restored(message)));
        }
        let is_whole = !matches!(self.stage, Stage::Fetch(_));
        self.timeouts = 0;
        self.position.note_snapshot(&version);
        self.lists.note_snapshot();
        self.differences.note_snapshot(objects);
        self.schedule.note_snapshot(is_whole, now);
        self.watches.note_snapshot(&version);
        let is_last_word = version.is_empty() || self.watches.polled_every.is_some();
        self.evidence.note_snapshot(&version, self.schedule.is_consistent, is_last_word);
        // A polled resource whose lists have no version is not asked for a watch again.
        let poll = self.watches.poll().filter(|_| version.is_empty());
        let next = match (&self.stage, &self.watchdog) {
            (Stage::Stream(_), _) if self.evidence.is_current() => Next::SameResponse,
            // Its version may have expired, so the check waits until the changes that it holds have come.
            (Stage::Stream(_), Some(watchdog)) if watchdog.age(now) > RESUMABLE_AGE => {
                self.watches.pause_before_check = BACKLOG_PAUSE;
                Next::SameResponse
            }
            _ => Next::Watch,
        };
        self.follow(poll.unwrap_or(next.because("the snapshot is complete")), now);
        self.notify(Notice::SnapshotEnd { version, is_whole, is_current: self.evidence.is_current() });
    }

    /// The request has ended in any other way than by a complete list.
    pub fn handle_end(&mut self, (ending, cause): Interruption, now: Duration) {
        let Some(outcome) = self.watchdog.as_ref().map(|watchdog| watchdog.outcome(ending, now)) else { return };
        if let Ending::Status { retry_after, .. } = ending {
            self.pacing.note_retry_after(retry_after, now);
        }
        if matches!(ending, Ending::NoHeaders | Ending::Stalled) && !matches!(self.stage, Stage::Check { .. }) {
            self.timeouts = self.timeouts.saturating_add(1);
        }
        let is_unauthorized = ending.class() == Some(Class::Unauthorized);
        self.unauthorized = if is_unauthorized { self.unauthorized.saturating_add(1) } else { 0 };
        let verdict = match &mut self.stage {
            Stage::Stream(stream) => {
                self.lists.note_stream_end(&outcome, stream.objects);
                self.streams.judge(&outcome, stream.objects, self.lists.needs_pages())
            }
            Stage::List(listing) => match listing.comparison.as_ref().and_then(|_| self.differences.judge(ending)) {
                Some(verdict) => verdict,
                None => self.lists.judge(&outcome, listing, &self.options),
            },
            Stage::Fetch(fetches) => fetches.judge(ending),
            Stage::Check { .. } => self.checks.judge_failure(ending),
            Stage::Watch => self.judge_watch(&outcome),
        };
        self.report(&verdict, &outcome, cause);
        self.follow(verdict, now);
    }

    fn judge_watch(&mut self, outcome: &Outcome) -> Verdict {
        if outcome.is_answered {
            self.pacing.note_healthy(outcome.age);
            self.timeouts = 0;
        }
        self.checks.follows_snapshot = false;
        self.lists.note_watch_end(outcome);
        self.position.note_watch_end(outcome);
        self.shedding.note_watch_end(outcome.ending.is_expiry() && !self.position.has_advanced());
        let verdict = self.watches.judge(outcome, &self.position, &self.options);
        if self.watches.polled_every.is_some() {
            self.streams.support = Support::Useless;
        }
        let expects_bookmarks = self.options.bookmarks && !self.lists.is_uncached;
        if self.evidence.note_watch_end(outcome, &self.position, expects_bookmarks) {
            self.notify(Notice::Current);
        }
        verdict
    }

    fn report(&mut self, verdict: &Verdict, outcome: &Outcome, cause: Cause) {
        let cause = match verdict.severity {
            Severity::None | Severity::Doubt | Severity::Restored => return,
            Severity::NotWatchable => cause.into_not_watchable(self.watches.list_had_no_version),
            _ if self.unauthorized >= LASTING_401 => cause.with_login_advice(),
            Severity::Routine | Severity::Error => cause,
        };
        let during = match self.stage {
            Stage::List(_) | Stage::Fetch(_) => During::List,
            Stage::Stream(_) | Stage::Watch if outcome.is_answered => During::Watch,
            _ => During::WatchStart,
        };
        self.report_failure(Failure {
            cause,
            during,
            ending: outcome.ending,
            is_routine: verdict.severity == Severity::Routine,
            keeps_snapshot: during == During::List && matches!(verdict.next, Next::SameStage),
        });
    }

    fn report_slow(&mut self, error: Error) {
        self.evidence.discard();
        self.notify(Notice::Slow(error));
    }

    fn report_failure(&mut self, failure: Failure) {
        self.evidence.discard();
        self.notify(Notice::Failed(failure));
    }

    /// Follows a verdict that an object has brought about. The object is then of no use.
    fn abandon(&mut self, verdict: Verdict, now: Duration) -> Role {
        self.follow(verdict, now);
        Role::Void
    }

    fn is_watching(&self) -> bool {
        matches!(self.stage, Stage::Watch)
    }

    fn with_watchdog(&mut self, note: impl FnOnce(&mut Watchdog)) {
        debug_assert!(self.watchdog.is_some(), "no request is in flight");
        self.watchdog.as_mut().map(note);
    }

    fn notify(&mut self, notice: Notice) {
        self.outputs.push_back(Output::Notify(notice));
    }
}

impl Stage {
    fn name(&self) -> &'static str {
        match self {
            Self::Stream(_) => "streaming list",
            Self::List(_) => "list",
            Self::Fetch(_) => "fetch",
            Self::Check { is_consistent: false } => "check",
            Self::Check { is_consistent: true } => "consistent check",
            Self::Watch => "watch",
        }
    }
}

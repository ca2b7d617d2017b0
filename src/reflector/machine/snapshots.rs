//! The machine's part in getting a snapshot: streaming lists, their fallback, and pages.

use super::{
    Machine, Output, Role, Severity, Stage,
    listing::{Listing, MAX_OBJECTS, Turn},
    page_size::PAGE_TIME,
    position::is_place,
    strategy::Streaming,
    watchdog::Watchdog,
    watching::SHORT_WATCH,
};
use crate::{
    reflector::{
        ending::{Class, Ending},
        failure,
        pulse::Sort,
        receiver::Notice,
    },
    wire::{EventType, Page},
};
use std::time::Duration;

/// If an untried streaming list is still busy after this long, the server is asked whether it knows the parameters.
const STREAMING_TEST_DELAY: Duration = Duration::from_secs(3);
const BROKEN_STREAMS_BEFORE_LIST: u8 = 2;
/// By then its token has probably expired, or is itself the trouble.
const FAILURES_OF_A_PAGE_BEFORE_RESTART: u8 = 8;
/// A slow link or a proxy can lose the body in which a 504 says that the version is too large.
const TIMED_OUT_LISTS_BEFORE_LATEST: u8 = 3;
/// How much of the 60 s that a server allows for a page the receiver may use up before the page is read ahead.
const MAX_RECEIVER_TIME: Duration = Duration::from_secs(10);

/// A streaming list, up to its end marker.
#[derive(Default)]
pub(super) struct Stream {
    has_version: bool,
    objects: u64,
    test_at: Option<Duration>,
    /// Only ADDED events come before the marker. After any other, more of them are no sign that it is near.
    is_suspect: bool,
}

impl Stream {
    pub fn new(has_version: bool) -> Self {
        Self { has_version, ..Self::default() }
    }

    pub fn note_headers(&mut self, streaming: Streaming, now: Duration) {
        self.test_at = (streaming == Streaming::Untried).then(|| now + STREAMING_TEST_DELAY);
    }
}

impl Machine {
    pub(super) fn start_snapshot(&mut self) {
        self.restores.note_snapshot_start();
        self.replay = None;
        self.strategy.broken_streams = self.strategy.broken_streams.min(BROKEN_STREAMS_BEFORE_LIST - 1);
        match self.strategy.streaming {
            Streaming::Useless => self.start_list(),
            Streaming::Untried | Streaming::Works => self.stage = Stage::Stream(Stream::default()),
        }
    }

    pub(super) fn snapshot_accepted(&mut self, now: Duration) {
        let is_latest = self.strategy.version(&self.options, self.position.version()).is_empty();
        self.shedding.note_snapshot_start(is_latest, now);
        self.notify(Notice::SnapshotStart);
    }

    fn start_list(&mut self) {
        self.stage = Stage::List(Listing::new(self.strategy.must_not_page));
    }

    fn give_up_streaming(&mut self) {
        self.close();
        self.strategy.streaming = Streaming::Useless;
        self.start_list();
    }

    pub(super) fn streaming_test_at(&self) -> Option<Duration> {
        if let Stage::Stream(stream) = &self.stage { stream.test_at } else { None }
    }

    pub(super) fn test_streaming_if_due(&mut self, now: Duration) {
        if let Stage::Stream(stream) = &mut self.stage
            && stream.test_at.take_if(|at| *at <= now).is_some()
        {
            self.outputs.push_back(Output::TestStreaming);
        }
    }

    /// The test has shown that the server takes a streaming list for a plain watch.
    pub fn handle_streaming_ignored(&mut self) {
        if matches!(self.stage, Stage::Stream(_)) {
            self.give_up_streaming();
        }
    }

    pub(super) fn streamed(&mut self, kind: EventType, now: Duration) -> Role {
        let Stage::Stream(stream) = &mut self.stage else { return Role::Void };
        // Not every receiver can take an object back out of a snapshot, and a true streaming list never asks that.
        if kind == EventType::Deleted {
            self.give_up_streaming();
            return Role::Void;
        }
        stream.objects += 1;
        stream.is_suspect |= kind == EventType::Modified;
        if stream.objects > MAX_OBJECTS {
            return self.refuse_endless_snapshot(now);
        }
        if !stream.is_suspect {
            self.handle_progress();
        }
        Role::InSnapshot
    }

    pub(super) fn stream_completed(&mut self, version: String, now: Duration) {
        if version.is_empty() {
            return self.give_up_streaming();
        }
        (self.strategy.streaming, self.strategy.broken_streams) = (Streaming::Works, 0);
        self.strategy.last_was_paged = false;
        self.watch_over(|watchdog| watchdog.note_end_marker(now));
        self.handle_progress();
        self.whole_snapshot_completed(version, now);
    }

    pub(super) fn stream_ended(&mut self, ending: Ending, watchdog: &Watchdog, now: Duration) -> Severity {
        let Stage::Stream(Stream { has_version, objects, .. }) = self.stage else { return Severity::Error };
        let is_untried = self.strategy.streaming == Streaming::Untried;
        // With the user's own timeout, silence is an error like any other.
        let is_impatient = self.options.response_timeout.is_none();
        if ending.broke_off() && watchdog.age(now) >= PAGE_TIME && objects > 0 {
            self.note_receiver_time(watchdog, now);
            self.strategy.page_size.note_cut(objects as u32, watchdog.link_time());
            self.strategy.must_page = true;
        }
        match ending {
            Ending::Refused | Ending::Status { class: Class::Throttled, .. } => self.back_off(now),
            _ if ending.rejects_version() && has_version => self.strategy.needs_latest = true,
            Ending::Status { class: Class::Rejected, .. } => return self.stream_is_useless(),
            Ending::Stalled | Ending::Status { class: Class::ServerError, in_body: true, .. } if is_untried => {
                return self.stream_is_useless();
            }
            // The collection takes longer than a watch lasts, and a second try would too.
            Ending::Closed if objects > 0 && watchdog.is_at_timeout(now) => return self.stream_is_useless(),
            Ending::Status { class, .. } => {
                self.start_list();
                // A server may list what it cannot watch, so the list has the last word.
                if matches!(class, Class::NotFound | Class::MethodNotAllowed) {
                    return Severity::None;
                }
            }
            // A proxy, a login, or a status that the client hides by retrying. A list does no worse with any of them.
            Ending::NoHeaders if is_impatient => {
                self.strategy.needs_latest |= has_version;
                self.start_list();
                return Severity::None;
            }
            Ending::Stalled if is_impatient => {
                self.strategy.broken_streams += 1;
                if self.strategy.broken_streams >= BROKEN_STREAMS_BEFORE_LIST {
                    return self.stream_is_useless();
                }
                self.start_list();
                return Severity::Routine;
            }
            Ending::Closed if objects == 0 && watchdog.age(now) < SHORT_WATCH => {
                self.start_list();
                return Severity::Routine;
            }
            Ending::Unsent | Ending::NoHeaders | Ending::Closed | Ending::Cut | Ending::Stalled | Ending::Malformed => {
                if ending == Ending::NoHeaders {
                    self.note_snapshot_timeout(has_version);
                }
                self.back_off(now);
                self.strategy.broken_streams += 1;
                if self.strategy.broken_streams >= BROKEN_STREAMS_BEFORE_LIST || self.strategy.must_page {
                    self.start_list();
                }
                if matches!(ending, Ending::Closed | Ending::Cut) {
                    return Severity::Routine;
                }
            }
        }
        Severity::Error
    }

    fn stream_is_useless(&mut self) -> Severity {
        self.give_up_streaming();
        Severity::None
    }

    /// A client that retries by itself hides "version too large" behind a timeout, so the version is given up.
    fn note_snapshot_timeout(&mut self, has_version: bool) {
        self.strategy.needs_latest |= has_version;
        self.timeouts = self.timeouts.saturating_add(1);
    }

    fn note_receiver_time(&mut self, watchdog: &Watchdog, now: Duration) {
        self.strategy.is_receiver_slow |= watchdog.receiver_time(now) > MAX_RECEIVER_TIME;
    }

    /// Whether to take the rest of this page off the server's hands before the receiver gets any more of it.
    pub fn wants_read_ahead(&mut self, now: Duration) -> bool {
        let (Stage::List(_), Some(watchdog)) = (&self.stage, &self.watchdog) else { return false };
        self.strategy.is_receiver_slow |= watchdog.receiver_time(now) > MAX_RECEIVER_TIME;
        self.strategy.is_receiver_slow
    }

    pub(super) fn listed(&mut self, key: &str, now: Duration) -> Role {
        let Stage::List(listing) = &mut self.stage else { return Role::Void };
        listing.count(key);
        if listing.is_past_object_limit() {
            return self.refuse_endless_snapshot(now);
        }
        if listing.is_unbounded() {
            let time = self.strategy.unbounded_list_time();
            self.watch_over(|watchdog| watchdog.limit_waiting_to(time));
        }
        self.handle_progress();
        Role::InSnapshot
    }

    fn refuse_endless_snapshot(&mut self, now: Duration) -> Role {
        self.handle_end(failure::malformed(format!("the snapshot is past the limit of {MAX_OBJECTS} objects")), now);
        Role::Void
    }

    /// Command: the page in flight is complete, but could not all be passed on. It is asked for again, at once.
    pub fn repeat_page(&mut self) {
        self.close();
        match &mut self.stage {
            Stage::List(listing) if listing.token().is_some() => listing.ask_again(),
            Stage::List(listing) => *listing = Listing::new(listing.is_unpaged),
            _ => {}
        }
    }

    pub(super) fn page_completed(&mut self, page: Page, now: Duration) {
        let (Stage::List(listing), Some(watchdog)) = (&mut self.stage, &self.watchdog) else { return };
        self.strategy.is_uncached |= listing.asked_version == "0" && !page.next_token.is_empty();
        self.strategy.note_page(&self.options, listing, watchdog.link_time());
        self.backoff.forgive(listing.failures);
        let (turn, objects) = (listing.turn(page), listing.objects());
        let comparison = listing.comparison.take_if(|_| matches!(turn, Turn::Complete { .. }));
        self.handle_progress();
        match turn {
            Turn::NextPage => _ = self.close(),
            Turn::Endless(problem) => self.handle_end(failure::malformed(problem), now),
            Turn::Complete { version } => {
                self.close();
                if let Some(comparison) = comparison {
                    return self.start_fetching(comparison, objects, version);
                }
                self.differences.note_snapshot(objects);
                self.whole_snapshot_completed(version, now);
                self.poll_if_unwatchable(now);
            }
        }
    }

    pub(super) fn list_failed(&mut self, ending: Ending, watchdog: &Watchdog, now: Duration) -> Severity {
        self.note_receiver_time(watchdog, now);
        let Stage::List(listing) = &mut self.stage else { return Severity::Error };
        let (is_later_page, has_version) = (listing.token().is_some(), is_place(&listing.asked_version));
        if ending.is_expiry() && is_later_page && !listing.is_unpaged {
            // Pages take longer than the server keeps their version. One response needs no token.
            self.stage = Stage::List(Listing::new(true));
            return Severity::Error;
        }
        if ending.rejects_version() && !listing.asked_version.is_empty() {
            self.strategy.needs_latest = true;
            self.start_list();
            return Severity::Error;
        }
        if has_version && ending.class() == Some(Class::TimedOut) {
            self.strategy.timed_out_lists = self.strategy.timed_out_lists.saturating_add(1);
            self.strategy.needs_latest |= self.strategy.timed_out_lists >= TIMED_OUT_LISTS_BEFORE_LATEST;
        }
        let took_too_long = ending.is_outage() && watchdog.age(now) >= PAGE_TIME && ending != Ending::Unsent;
        if ending.broke_off() || took_too_long || ending == Ending::NoHeaders {
            self.strategy.note_broken_list(listing, watchdog.link_time());
            // The consistent read that follows is paged, unless the user wants to spare the server such reads.
            self.strategy.needs_latest |= listing.asked_limit == 0 && !self.options.any_version;
        }
        listing.failures += 1;
        let has_brought_objects = listing.received > 0;
        let keeps_earlier_pages = is_later_page
            && listing.failures < FAILURES_OF_A_PAGE_BEFORE_RESTART
            && (ending.broke_off() || ending.is_outage() || ending.is_deferral());
        if keeps_earlier_pages {
            listing.ask_again();
        } else if self.strategy.must_page {
            self.start_list();
        } else {
            self.start_snapshot();
        }
        if matches!(ending, Ending::NoHeaders | Ending::Stalled) {
            self.note_snapshot_timeout(has_version);
        }
        self.back_off(now);
        if keeps_earlier_pages && has_brought_objects { Severity::Routine } else { Severity::Error }
    }

    fn whole_snapshot_completed(&mut self, version: String, now: Duration) {
        self.watches.note_whole_snapshot(now);
        self.outputs.push_back(Output::Count(Sort::Whole));
        self.snapshot_completed(version);
    }

    pub(super) fn snapshot_completed(&mut self, version: String) {
        self.report_restore(&version);
        self.position.note_snapshot(&version);
        self.strategy.note_complete();
        self.watches.note_snapshot(&self.position);
        (self.stage, self.timeouts) = (Stage::Watch, 0);
        self.notify(Notice::SnapshotEnd { version });
    }
}

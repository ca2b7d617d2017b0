//! Decides what to ask the server next, and when. It does no I/O and reads no clock: it is told what happened, and
//! the time as a distance from any fixed start.

use super::{
    WatchOptions,
    backoff::Backoff,
    ending::{Class, Ending, Severity},
};
use crate::wire::{EventType, Page};
use std::{cmp::Ordering, time::Duration};

const DEFAULT_PAGE_SIZE: u32 = 500;
const WATCH_SECONDS: std::ops::RangeInclusive<u64> = 120..=230;
/// A watch that ends sooner than this, and has brought nothing new, counts as a failure.
const SHORT_WATCH: Duration = Duration::from_secs(1);
const SHORT_WATCHES_BEFORE_RELIST: u8 = 3;
const BROKEN_STREAMS_BEFORE_LIST: u8 = 2;
/// A server may be able to watch what it cannot list, so a version check must not hold up the cache for ever.
const FAILED_CHECKS_BEFORE_RELIST: u8 = 5;
/// A mistaken `Retry-After` must not end the watch for good.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Request {
    /// An empty `version` asks for the latest state.
    Stream {
        version: String,
        timeout: Duration,
    },
    /// A `limit` of zero asks for everything.
    List {
        version: String,
        limit: u32,
        token: String,
    },
    Watch {
        version: String,
        timeout: Duration,
    },
    /// A consistent list of one item, for its resourceVersion.
    CurrentVersion,
}

#[derive(Debug, PartialEq, Eq)]
enum Stage {
    Stream,
    /// Asks for the latest state in one response if `unpaged`.
    List {
        unpaged: bool,
    },
    /// A later page. `version` is the first page's.
    Page {
        version: String,
        limit: u32,
        token: String,
    },
    CheckVersion,
    Watch,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Streaming {
    Untried,
    Works,
    Unsupported,
}

/// How long to pause before the next request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Pause {
    pub backoff: Duration,
    /// What the server or the polling period asks for.
    pub floor: Duration,
}

pub(super) struct Machine {
    pub options: WatchOptions,
    stage: Stage,
    /// The version that the sink is at, and the one before the latest event.
    version: String,
    previous_version: String,
    /// Set when `version` is of no use for the next snapshot.
    needs_latest: bool,
    streaming: Streaming,
    broken_streams: u8,
    /// Pages of this list so far, and the token of the last one whose number was a power of two.
    pages: u64,
    landmark: String,
    /// The server has no cache to serve an unpaged list from.
    server_pages: bool,
    /// The last list was out of date by the time that it ended.
    list_was_too_slow: bool,
    short_watches: u8,
    failed_checks: u8,
    snapshot_timeouts: u32,
    snapshot_at: Duration,
    backoff: Backoff,
    pause: Pause,
    rng: fastrand::Rng,
    /// The request in flight.
    asked_version: String,
    asked_limit: u32,
    began_at: Duration,
    /// Where the watch began. One that ends there too has brought nothing new, whatever it sent.
    began_at_version: String,
    stream_has_advanced: bool,
    is_first_watch_after_list: bool,
}

impl Machine {
    pub fn new(options: WatchOptions, rng: fastrand::Rng) -> Self {
        let mut machine = Self {
            stage: Stage::Stream,
            version: String::new(),
            previous_version: String::new(),
            needs_latest: false,
            streaming: if options.streaming && options.bookmarks { Streaming::Untried } else { Streaming::Unsupported },
            broken_streams: 0,
            pages: 0,
            landmark: String::new(),
            server_pages: false,
            list_was_too_slow: false,
            short_watches: 0,
            failed_checks: 0,
            snapshot_timeouts: 0,
            snapshot_at: Duration::ZERO,
            backoff: Backoff::new(options.backoff.0, options.backoff.1),
            pause: Pause::default(),
            rng,
            asked_version: String::new(),
            asked_limit: 0,
            began_at: Duration::ZERO,
            began_at_version: String::new(),
            stream_has_advanced: false,
            is_first_watch_after_list: false,
            options,
        };
        machine.start_snapshot();
        machine
    }

    pub fn pause(&mut self) -> &mut Pause {
        &mut self.pause
    }

    pub fn streaming_is_untried(&self) -> bool {
        self.streaming == Streaming::Untried
    }

    /// How long to wait for headers, or for the next bytes of something that has begun.
    pub fn response_timeout(&self) -> Duration {
        self.options.response_timeout * (1 << self.snapshot_timeouts.min(2))
    }

    pub fn request(&mut self, now: Duration) -> Request {
        self.begin(now);
        let snapshot_version = match self.version.as_str() {
            _ if self.needs_latest => "",
            "" if self.options.any_version => "0",
            _ if self.options.always_latest => "",
            version => version,
        };
        snapshot_version.clone_into(&mut self.asked_version);
        match &self.stage {
            Stage::Stream => Request::Stream { version: self.asked_version.clone(), timeout: self.watch_timeout(None) },
            &Stage::List { unpaged } => {
                let is_relist = !matches!(&*self.asked_version, "" | "0");
                let default = if is_relist && !self.server_pages { 0 } else { DEFAULT_PAGE_SIZE };
                self.asked_limit = if unpaged { 0 } else { self.options.page_size.unwrap_or(default) };
                if is_relist && self.asked_limit > 0 {
                    // With a limit, a version means exactly that version: the very one that has just expired.
                    self.asked_version.clear();
                }
                Request::List { version: self.asked_version.clone(), limit: self.asked_limit, token: String::new() }
            }
            Stage::Page { limit, token, .. } => {
                Request::List { version: String::new(), limit: *limit, token: token.clone() }
            }
            Stage::CheckVersion => Request::CurrentVersion,
            Stage::Watch => Request::Watch { version: self.version.clone(), timeout: self.watch_timeout(Some(now)) },
        }
    }

    fn begin(&mut self, now: Duration) {
        (self.began_at, self.stream_has_advanced) = (now, false);
        self.began_at_version.clone_from(&self.version);
    }

    /// Ends the watch in time for the next periodic relist.
    fn watch_timeout(&mut self, now: Option<Duration>) -> Duration {
        let timeout = self.options.watch_timeout.unwrap_or_else(|| Duration::from_secs(self.rng.u64(WATCH_SECONDS)));
        let age = now.map_or(Duration::ZERO, |now| now.saturating_sub(self.snapshot_at));
        let until_relist = self.options.relist_period.map_or(timeout, |period| period.saturating_sub(age));
        Duration::from_secs((timeout.min(until_relist).as_secs_f64().ceil() as u64).max(1))
    }

    pub fn watch_opened(&mut self, now: Duration) {
        self.backoff.note_healthy(now);
    }

    /// Notes an event of a live watch, or a bookmark if `kind` is `None`.
    pub fn event(&mut self, kind: Option<EventType>, version: &str) {
        self.previous_version.clone_from(&self.version);
        // A watch from version 0 begins with the current objects, in no order.
        let is_made_up = self.version == "0" && kind == Some(EventType::Added);
        if !version.is_empty() && !is_made_up {
            version.clone_into(&mut self.version);
        }
    }

    /// The latest event will be read again.
    pub fn undo_event(&mut self) {
        self.version.clone_from(&self.previous_version);
    }

    /// The end marker of a streaming list has come, and the same response goes on as the watch.
    pub fn stream_completed(&mut self, version: &str, now: Duration) {
        (self.streaming, self.broken_streams) = (Streaming::Works, 0);
        self.snapshot_completed(version, now);
        self.is_first_watch_after_list = false;
        self.begin(now);
        self.watch_opened(now);
    }

    /// Returns the version of the snapshot if this page completes it. An empty one cannot be watched from: call
    /// [`Self::ended`] with [`Class::MethodNotAllowed`].
    pub fn page_completed(&mut self, page: Page, now: Duration) -> Option<String> {
        let version = match &mut self.stage {
            Stage::Page { version, .. } => std::mem::take(version),
            _ => {
                self.server_pages |= self.asked_version == "0" && !page.next_token.is_empty();
                self.pages = 0;
                page.version
            }
        };
        if !page.next_token.is_empty() {
            self.pages += 1;
            if self.pages.is_power_of_two() {
                self.landmark.clone_from(&page.next_token);
            }
            self.stage = Stage::Page { version, limit: self.asked_limit, token: page.next_token };
            return None;
        }
        self.snapshot_completed(&version, now);
        self.is_first_watch_after_list = true;
        Some(version)
    }

    /// Whether the server's tokens go round in a circle, so that it would page for ever.
    pub fn repeats_token(&self, page: &Page) -> bool {
        matches!(self.stage, Stage::Page { .. }) && self.landmark == page.next_token
    }

    fn snapshot_completed(&mut self, version: &str, now: Duration) {
        version.clone_into(&mut self.version);
        (self.stage, self.snapshot_at) = (Stage::Watch, now);
        (self.needs_latest, self.list_was_too_slow, self.short_watches, self.snapshot_timeouts) = (false, false, 0, 0);
    }

    /// Takes the server's current version. If that is behind ours, returns ours.
    pub fn version_checked(&mut self, current: &str) -> Option<String> {
        if compare_versions(current, &self.version) == Some(Ordering::Less) {
            self.relist_latest();
            return Some(self.version.clone());
        }
        (self.stage, self.failed_checks) = (Stage::Watch, 0);
        None
    }

    pub fn relist_latest(&mut self) {
        self.needs_latest = true;
        self.start_snapshot();
    }

    fn start_snapshot(&mut self) {
        self.failed_checks = 0;
        self.broken_streams = self.broken_streams.min(BROKEN_STREAMS_BEFORE_LIST - 1);
        self.stage = if self.streaming == Streaming::Unsupported { self.list() } else { Stage::Stream };
    }

    fn list(&self) -> Stage {
        Stage::List { unpaged: self.list_was_too_slow }
    }

    fn back_off(&mut self) {
        self.pause.backoff = self.backoff.next_wait(self.rng.f64());
    }

    pub fn ended(&mut self, ending: Ending, now: Duration) -> Severity {
        let has_advanced = self.stream_has_advanced || self.version != self.began_at_version;
        let is_short = !has_advanced && now.saturating_sub(self.began_at) < SHORT_WATCH;
        let is_poll = self.options.relist_period.is_some()
            && matches!(ending, Ending::Status { class: Class::MethodNotAllowed, .. });
        if is_poll && self.stage == Stage::Watch {
            self.backoff.note_healthy(now);
        } else if ending != Ending::Closed || is_short || self.stage != Stage::Watch {
            self.backoff.note_failure(now);
        }
        if let Ending::Status { retry_after, .. } = ending {
            // Clients that were all told the same must not all come back at once.
            self.pause.floor = retry_after.min(MAX_RETRY_AFTER).mul_f64(1.0 + self.rng.f64() / 4.0);
        }
        match self.stage {
            Stage::Stream => self.stream_ended(ending, is_short),
            Stage::List { .. } | Stage::Page { .. } => self.list_failed(ending),
            Stage::CheckVersion => self.check_failed(ending),
            Stage::Watch => self.watch_ended(ending, is_short, now),
        }
    }

    /// Notes that a streaming list is getting somewhere.
    pub fn stream_advanced(&mut self) {
        self.stream_has_advanced = true;
    }

    /// A client that retries by itself hides "version too large" behind a timeout, so the version is given up.
    fn snapshot_timed_out(&mut self) {
        self.needs_latest = true;
        self.snapshot_timeouts = self.snapshot_timeouts.saturating_add(1);
    }

    fn stream_ended(&mut self, ending: Ending, is_short: bool) -> Severity {
        let is_untried = self.streaming == Streaming::Untried;
        match ending {
            Ending::Refused | Ending::Status { class: Class::Throttled, .. } => self.back_off(),
            Ending::Status { class: Class::Expired | Class::TooLarge, .. } if !self.asked_version.is_empty() => {
                self.needs_latest = true;
            }
            Ending::NotStreaming | Ending::Status { class: Class::Rejected, .. } => return self.give_up_streaming(),
            Ending::Stalled | Ending::Status { class: Class::ServerError, in_body: true, .. } if is_untried => {
                return self.give_up_streaming();
            }
            Ending::Status { class, .. } => {
                self.stage = self.list();
                // A server may list what it cannot watch, so the list has the last word.
                if matches!(class, Class::NotFound | Class::MethodNotAllowed) {
                    return Severity::None;
                }
            }
            Ending::Closed if is_short => {
                self.stage = self.list();
                return Severity::Routine;
            }
            Ending::Unsent | Ending::NoHeaders | Ending::Closed | Ending::Cut | Ending::Stalled | Ending::Malformed => {
                if ending == Ending::NoHeaders {
                    self.snapshot_timed_out();
                }
                self.back_off();
                self.broken_streams += 1;
                if self.broken_streams >= BROKEN_STREAMS_BEFORE_LIST {
                    self.stage = self.list();
                }
                if matches!(ending, Ending::Closed | Ending::Cut) {
                    return Severity::Routine;
                }
            }
        }
        Severity::Error
    }

    fn give_up_streaming(&mut self) -> Severity {
        self.streaming = Streaming::Unsupported;
        self.stage = self.list();
        Severity::None
    }

    fn list_failed(&mut self, ending: Ending) -> Severity {
        let is_later_page = matches!(self.stage, Stage::Page { .. });
        match ending {
            Ending::Status { class: Class::Expired, .. } if is_later_page && self.asked_limit > 0 => {
                self.stage = Stage::List { unpaged: true };
            }
            Ending::Status { class: Class::Expired | Class::TooLarge, .. }
                if !is_later_page && !self.asked_version.is_empty() =>
            {
                self.needs_latest = true;
                self.stage = self.list();
            }
            _ => {
                if matches!(ending, Ending::NoHeaders | Ending::Stalled) {
                    self.snapshot_timed_out();
                }
                // A response that is too long to get through may do so in pages.
                if matches!(ending, Ending::NoHeaders | Ending::Stalled | Ending::Cut | Ending::Closed)
                    && self.asked_limit == 0
                {
                    (self.needs_latest, self.list_was_too_slow) = (true, false);
                }
                self.back_off();
                self.start_snapshot();
            }
        }
        Severity::Error
    }

    fn check_failed(&mut self, ending: Ending) -> Severity {
        self.back_off();
        match ending {
            Ending::Refused | Ending::Unsent | Ending::Status { class: Class::Throttled | Class::Unauthorized, .. } => {
            }
            Ending::Status { class, .. } if class != Class::ServerError => self.relist_latest(),
            Ending::Malformed => self.relist_latest(),
            _ => self.failed_checks += 1,
        }
        if self.failed_checks >= FAILED_CHECKS_BEFORE_RELIST {
            self.start_snapshot();
        }
        Severity::Error
    }

    fn watch_ended(&mut self, ending: Ending, is_short: bool, now: Duration) -> Severity {
        let is_first = std::mem::take(&mut self.is_first_watch_after_list);
        let mut severity = Severity::Error;
        match ending {
            Ending::Closed | Ending::Cut | Ending::Stalled | Ending::NotStreaming => {
                severity = if ending == Ending::Closed && !is_short { Severity::None } else { Severity::Routine };
                if ending != Ending::Closed {
                    self.stage = Stage::CheckVersion;
                }
                self.short_watches = if is_short { self.short_watches.saturating_add(1) } else { 0 };
                if self.short_watches >= SHORT_WATCHES_BEFORE_RELIST {
                    self.start_snapshot();
                }
                if self.options.relist_period.is_some_and(|period| now.saturating_sub(self.snapshot_at) >= period) {
                    self.relist_latest();
                }
                if !is_short {
                    return severity;
                }
            }
            Ending::Refused | Ending::Unsent | Ending::NoHeaders => self.stage = Stage::CheckVersion,
            Ending::Status { class: Class::Throttled | Class::Unauthorized, .. } => {}
            Ending::Status { class: Class::MethodNotAllowed, .. } => {
                if let Some(period) = self.options.relist_period {
                    (self.streaming, self.pause.floor) = (Streaming::Unsupported, period.max(self.pause.floor));
                    self.relist_latest();
                    return Severity::None;
                }
                self.relist_latest();
                severity = Severity::NotWatchable;
            }
            Ending::Malformed => self.relist_latest(),
            Ending::Status { class, .. } => {
                self.list_was_too_slow = class == Class::Expired && is_first && is_short && self.asked_limit > 0;
                self.start_snapshot();
            }
        }
        self.back_off();
        severity
    }
}

/// Orders two resourceVersions of one resource, if both are numbers. They may be of any length.
pub(crate) fn compare_versions(a: &str, b: &str) -> Option<Ordering> {
    let is_number =
        |text: &str| text.starts_with(|first| first != '0') && text.bytes().all(|byte| byte.is_ascii_digit());
    (is_number(a) && is_number(b)).then(|| a.len().cmp(&b.len()).then_with(|| a.cmp(b)))
}

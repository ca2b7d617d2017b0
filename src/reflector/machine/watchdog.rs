//! The deadlines of one request.
//!
//! Slow is not dead: proxies hold bytes back, logins wait for people, and links crawl. So a request is given up only
//! when it cannot still succeed, or when a better one can take its place. Until then it is merely called slow.
//! Only time spent waiting for the server counts, and not the time that the receiver takes.

use crate::{
    reflector::{ending::Ending, request::Request},
    time::FOREVER,
};
use std::time::Duration;

const SECOND: Duration = Duration::from_secs(1);
/// What kube allows for connecting, and the measure of every wait that has no better one.
const PATIENCE: Duration = Duration::from_secs(30);
/// That, and the 60 s in which a server must finish a list.
const LIST_PATIENCE: Duration = Duration::from_secs(90);
/// A list can take the place of a streaming list at any time, so that is not waited for long...
const STREAM_PATIENCE: Duration = Duration::from_secs(5);
/// ...least of all between two events, on a server where it has never worked.
const UNTRIED_STREAM_PATIENCE: Duration = Duration::from_millis(2500);
/// How long after the server should have ended a watch its connection counts as dead.
const WATCH_GRACE: Duration = Duration::from_secs(5);
/// An object of a snapshot may take this many times the patience, and besides `TIME_PER_BYTE` for what has come of it.
const PATIENCE_PER_OBJECT: u32 = 10;
const TIME_PER_BYTE: Duration = Duration::from_millis(1);
/// A request moves on only while it is polled. If the caller was away when its time ran out, it gets a little more.
const MAX_REPRIEVES: u8 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Body {
    Page,
    /// A streaming list, up to its end marker.
    InitialEvents {
        is_untried: bool,
    },
    Watch,
}

pub(super) enum Alarm {
    Slow(Duration),
    GiveUp(Ending, Duration),
}

pub(super) struct Watchdog {
    body: Body,
    began_at: Duration,
    /// A streaming list has taken all the time that the server allows, so the watch after it ends at once.
    pub snapshot_used_timeout: bool,
    /// How long the server was asked to keep the watch open.
    timeout: Duration,
    /// The user's `response_timeout`. Like the defaults, it is multiplied by `leniency`.
    custom: Option<Duration>,
    leniency: u32,
    headers_by: Duration,
    reprieves: u8,
    answered_at: Option<Duration>,
    /// When the present wait for bytes began.
    silent_since: Option<Duration>,
    /// When the first wait after the latest progress began. Bytes that complete nothing do not reset it.
    starved_since: Option<Duration>,
    /// How much has come of a value that is not complete.
    unfinished: usize,
    /// The waits for the body that bytes have ended, and how much that may come to.
    waited: Duration,
    max_waited: Duration,
    is_slow: bool,
}

impl Watchdog {
    /// `leniency` is greater after timeouts, so that each try has a better chance than the last.
    pub fn new(request: &Request, is_untried: bool, custom: Option<Duration>, leniency: u32, now: Duration) -> Self {
        let (body, timeout, for_headers) = match request {
            Request::Stream { timeout, .. } => (Body::InitialEvents { is_untried }, *timeout, STREAM_PATIENCE),
            // A proxy may hold even the headers back until the watch ends.
            Request::Watch { timeout, .. } => (Body::Watch, *timeout, *timeout + PATIENCE * leniency),
            // A client that retries by itself hides "version too large", and the latest state can be asked for instead.
            Request::List { version, .. } if super::position::is_place(version) => {
                (Body::Page, Duration::ZERO, PATIENCE * leniency)
            }
            Request::List { .. } | Request::Object { .. } | Request::CurrentVersion { .. } => {
                (Body::Page, Duration::ZERO, LIST_PATIENCE * leniency)
            }
        };
        // The server ends a streaming list at its timeout, and what it has sent by then may take as long again.
        let max_waited = if matches!(body, Body::InitialEvents { .. }) { 2 * timeout + WATCH_GRACE } else { FOREVER };
        Self {
            body,
            began_at: now,
            snapshot_used_timeout: false,
            timeout,
            custom,
            leniency,
            headers_by: now + custom.map_or(for_headers, |custom| custom * leniency),
            reprieves: 0,
            answered_at: None,
            silent_since: None,
            starved_since: None,
            unfinished: 0,
            waited: Duration::ZERO,
            max_waited,
            is_slow: false,
        }
    }

    pub fn note_headers(&mut self, now: Duration) {
        self.answered_at = Some(now);
    }

    /// The end marker of a streaming list has come, and the same response goes on as the watch.
    pub fn note_end_marker(&mut self, now: Duration) {
        self.snapshot_used_timeout = self.is_at_timeout(now) && self.age(now) >= SECOND;
        (self.body, self.began_at, self.max_waited) = (Body::Watch, now, FOREVER);
    }

    pub fn note_drained(&mut self, unfinished: usize) {
        self.unfinished = unfinished;
    }

    pub fn note_wait(&mut self, now: Duration) {
        self.silent_since.get_or_insert(now);
        self.starved_since.get_or_insert(now);
    }

    pub fn note_bytes(&mut self, now: Duration) {
        self.waited += self.silence(now);
        self.silent_since = None;
    }

    /// Returns whether this ends a slow spell.
    pub fn note_progress(&mut self) -> bool {
        self.starved_since = None;
        std::mem::take(&mut self.is_slow)
    }

    pub fn limit_waiting_to(&mut self, total: Duration) {
        self.max_waited = total;
    }

    pub fn is_answered(&self) -> bool {
        self.answered_at.is_some()
    }

    pub fn answered_at(&self) -> Option<Duration> {
        self.answered_at
    }

    /// When the present wait began, if it is between two values.
    pub fn quiet_since(&self) -> Option<Duration> {
        self.silent_since.filter(|_| !self.is_mid_value())
    }

    pub fn is_slow(&self) -> bool {
        self.is_slow
    }

    pub fn is_mid_value(&self) -> bool {
        self.unfinished > 0
    }

    pub fn age(&self, now: Duration) -> Duration {
        now.saturating_sub(self.began_at)
    }

    pub fn silence(&self, now: Duration) -> Duration {
        self.silent_since.map_or(Duration::ZERO, |since| now.saturating_sub(since))
    }

    /// The time that the link has taken for the body so far.
    pub fn link_time(&self) -> Duration {
        self.waited
    }

    /// The time for which the body has not been read, because the receiver was busy.
    pub fn receiver_time(&self, now: Duration) -> Duration {
        now.saturating_sub(self.answered_at.unwrap_or(now) + self.waited + self.silence(now))
    }

    /// Whether the server's own clock has run out.
    pub fn is_at_timeout(&self, now: Duration) -> bool {
        self.age(now) + SECOND >= self.timeout
    }

    /// Whether the server should have ended this watch, by a margin.
    pub fn is_overdue(&self, now: Duration) -> bool {
        self.body == Body::Watch && self.answered_at.is_some_and(|at| now > at + self.timeout + WATCH_GRACE)
    }

    pub fn poll_timeout(&self) -> Option<Duration> {
        self.slow_at().into_iter().chain(self.give_up_at()).min()
    }

    pub fn handle_timeout(&mut self, now: Duration) -> Option<Alarm> {
        let waiting_for = if self.is_answered() { now.saturating_sub(self.starved_since?) } else { self.age(now) };
        if self.give_up_at().is_some_and(|at| at <= now) {
            if self.is_answered() {
                return Some(Alarm::GiveUp(Ending::Stalled, waiting_for));
            }
            if now <= self.headers_by + SECOND || self.reprieves == MAX_REPRIEVES {
                return Some(Alarm::GiveUp(Ending::NoHeaders, waiting_for));
            }
            self.reprieves += 1;
            self.headers_by = now + self.patience(PATIENCE) / u32::from(MAX_REPRIEVES);
        }
        self.slow_at().filter(|&at| at <= now)?;
        self.is_slow = true;
        Some(Alarm::Slow(waiting_for))
    }

    fn patience(&self, default: Duration) -> Duration {
        self.custom.unwrap_or(default) * self.leniency
    }

    /// Silence between the events of a watch is no sign of anything.
    fn slow_at(&self) -> Option<Duration> {
        let since = match self.answered_at {
            _ if self.is_slow => None,
            None => Some(self.began_at),
            Some(_) => self.starved_since.filter(|_| self.body != Body::Watch || self.is_mid_value()),
        };
        Some(since? + PATIENCE)
    }

    fn give_up_at(&self) -> Option<Duration> {
        let Some(answered_at) = self.answered_at else { return Some(self.headers_by) };
        let (silent_since, starved_since) = (self.silent_since?, self.starved_since?);
        let patience = self.patience(PATIENCE);
        let for_bytes_so_far = TIME_PER_BYTE * u32::try_from(self.unfinished).unwrap_or(u32::MAX);
        let object_by = starved_since + patience * PATIENCE_PER_OBJECT + for_bytes_so_far;
        let deadline = match self.body {
            Body::Page => object_by.min(silent_since + self.patience(LIST_PATIENCE)),
            Body::InitialEvents { is_untried } => {
                // The more has been invested in it, the longer it is worth waiting for.
                let invested = starved_since.saturating_sub(answered_at);
                let patience = self.custom.map_or(invested.clamp(STREAM_PATIENCE, PATIENCE), |_| patience);
                match (self.is_mid_value(), is_untried) {
                    (true, _) => object_by.min(silent_since + patience),
                    (false, true) => starved_since + patience.min(UNTRIED_STREAM_PATIENCE),
                    (false, false) => starved_since + patience,
                }
            }
            Body::Watch => {
                let ends_at = answered_at + self.timeout;
                let late_since = starved_since.max(ends_at);
                let next_bytes_by = match self.custom {
                    Some(_) => silent_since + patience,
                    None => (silent_since + patience).max(ends_at + WATCH_GRACE),
                };
                match self.is_mid_value() {
                    true => next_bytes_by.min(late_since + patience + for_bytes_so_far),
                    false => late_since + WATCH_GRACE,
                }
            }
        };
        Some(deadline.min(silent_since + self.max_waited.saturating_sub(self.waited)))
    }
}

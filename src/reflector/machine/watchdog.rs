//! The deadlines of one request, and the measure of how it went.
//!
//! Slow is not dead: proxies hold bytes back, logins wait for people, and links crawl. So a request is given up only
//! when it cannot still succeed, or when a better one can take its place. Until then it is merely called slow.
//! Only time spent waiting for the server counts, and not the time that the receiver takes.

use crate::{
    error::{Error, ErrorKind},
    reflector::{
        ending::Ending,
        failure::{Cause, Interruption},
        request::Request,
    },
    time::FOREVER,
};
use std::time::Duration;

const SECOND: Duration = Duration::from_secs(1);
/// What kube allows for connecting, and the measure of every wait that has no better one.
pub(super) const PATIENCE: Duration = Duration::from_secs(30);
/// That, and the 60 s in which a server must finish a list.
const LIST_PATIENCE: Duration = Duration::from_secs(90);
/// Priority and Fairness queues a request for up to 15 s, so shorter silence says nothing about streaming lists.
pub(super) const STREAM_HEADERS_PATIENCE: Duration = Duration::from_secs(20);
/// A list can take the place of a streaming list at any time, so its bytes are not waited for long...
const STREAM_PATIENCE: Duration = Duration::from_secs(5);
/// ...least of all between two events, on a server where it has never worked.
const UNTRIED_STREAM_PATIENCE: Duration = Duration::from_millis(2500);
/// How long after the server should have ended a watch its connection counts as dead.
const WATCH_GRACE: Duration = Duration::from_secs(5);
/// An object of a snapshot may take this many times the patience, and besides `TIME_PER_BYTE` for what has come of it.
const PATIENCE_PER_OBJECT: u32 = 10;
const TIME_PER_BYTE: Duration = Duration::from_millis(1);
/// Deadlines double after each timeout in a row, this many times, so that each try has a better chance than the last.
const MAX_DOUBLINGS: u32 = 2;
/// A request moves on only while it is polled. If the caller was away when its time ran out, it gets a little more.
const MAX_REPRIEVES: u8 = 4;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Body {
    #[default]
    Page,
    /// A streaming list, up to its end marker.
    InitialEvents {
        is_untried: bool,
    },
    Watch,
}

#[derive(Default)]
pub(super) struct Watchdog {
    body: Body,
    began_at: Duration,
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
    /// How much has come of a value that is not complete, and when the first wait for its rest began.
    pub unfinished: usize,
    unfinished_since: Option<Duration>,
    /// The waits for the body that bytes have ended, and how much they may come to.
    pub link_time: Duration,
    pub max_link_time: Duration,
    is_slow: bool,
}

/// How a request went, once it has ended.
pub(super) struct Outcome {
    pub ending: Ending,
    pub is_answered: bool,
    pub is_mid_value: bool,
    pub age: Duration,
    pub timeout: Duration,
    /// The wait between the last bytes and the end.
    pub silence: Duration,
    pub link_time: Duration,
    pub receiver_time: Duration,
}

impl Outcome {
    pub fn is_short(&self) -> bool {
        self.age < SECOND.min(self.timeout / 2)
    }

    pub fn was_long(&self) -> bool {
        self.age.min(self.timeout) > WATCH_GRACE
    }

    pub fn was_busy(&self) -> bool {
        self.is_mid_value || self.silence < SECOND
    }

    /// Whether the body ended properly, between two events.
    pub fn is_clean(&self) -> bool {
        self.ending == Ending::Closed && !self.is_mid_value
    }

    /// Whether the server's own clock has run out. That clock starts later than ours, but may run a little faster.
    pub fn has_timed_out(&self) -> bool {
        self.age >= self.timeout.mul_f64(0.99)
    }

    /// Whether the watch ended when it was asked to, so that nothing suggests a restart of the server or a delay.
    pub fn is_on_time(&self) -> bool {
        self.is_clean() && self.has_timed_out() && self.age <= self.timeout + WATCH_GRACE
    }

    /// A server with a backlog sends the end of the body right behind the last event, however slow the link is.
    pub fn is_idle(&self) -> bool {
        self.is_clean() && self.silence >= SECOND / 2
    }

    /// Whether the watch brought all that the server had. Behind a proxy that holds the body back there is no silence
    /// to be seen, but a long watch with nothing new says as much.
    pub fn is_drained(&self, has_new_events: bool) -> bool {
        self.is_idle() || (self.is_on_time() && self.was_long() && !has_new_events)
    }
}

impl Watchdog {
    pub fn new(request: &Request, is_untried: bool, custom: Option<Duration>, timeouts: u32, now: Duration) -> Self {
        let leniency = 1 << timeouts.min(MAX_DOUBLINGS);
        let (body, timeout, for_headers) = match *request {
            Request::Stream { timeout, .. } => (Body::InitialEvents { is_untried }, timeout, STREAM_HEADERS_PATIENCE),
            // A proxy may hold even the headers back until the watch ends.
            Request::Watch { timeout, .. } => (Body::Watch, timeout, timeout + PATIENCE * leniency),
            _ => (Body::Page, Duration::ZERO, LIST_PATIENCE * leniency),
        };
        // The server ends a streaming list at its timeout, and what it has sent by then may take as long again.
        let max_link_time =
            if matches!(body, Body::InitialEvents { .. }) { 2 * timeout + WATCH_GRACE } else { FOREVER };
        let headers_by = now + custom.map_or(for_headers, |custom| custom * leniency);
        Self { body, began_at: now, timeout, custom, leniency, headers_by, max_link_time, ..Self::default() }
    }

    pub fn note_headers(&mut self, now: Duration) {
        self.answered_at = Some(now);
        self.note_progress();
    }

    /// A later request has been answered, so this one is in no queue of the server.
    pub fn note_overtaken(&mut self, now: Duration) {
        self.headers_by = self.headers_by.min(now + 2 * SECOND);
    }

    /// The end marker of a streaming list has come, and the same response goes on as the watch.
    pub fn note_end_marker(&mut self) {
        self.body = Body::Watch;
        self.max_link_time = FOREVER;
        self.note_progress();
    }

    pub fn note_wait(&mut self, now: Duration) {
        self.silent_since.get_or_insert(now);
        self.starved_since.get_or_insert(now);
        self.unfinished_since = (self.unfinished > 0).then(|| self.unfinished_since.unwrap_or(now));
    }

    pub fn note_bytes(&mut self, now: Duration) {
        self.link_time += self.silence(now);
        self.silent_since = None;
    }

    pub fn note_progress(&mut self) {
        self.starved_since = None;
        self.unfinished_since = None;
        self.is_slow = false;
    }

    pub fn is_answered(&self) -> bool {
        self.answered_at.is_some()
    }

    pub fn is_slow(&self) -> bool {
        self.is_slow
    }

    /// When the present wait began, if it is between two values.
    pub fn quiet_since(&self) -> Option<Duration> {
        self.silent_since.filter(|_| self.unfinished == 0)
    }

    pub fn age(&self, now: Duration) -> Duration {
        now.saturating_sub(self.began_at)
    }

    fn silence(&self, now: Duration) -> Duration {
        now.saturating_sub(self.silent_since.unwrap_or(now))
    }

    /// The time for which the body has not been read, because the receiver was busy.
    pub fn receiver_time(&self, now: Duration) -> Duration {
        now.saturating_sub(self.answered_at.unwrap_or(now) + self.link_time + self.silence(now))
    }

    pub fn outcome(&self, ending: Ending, now: Duration) -> Outcome {
        Outcome {
            ending,
            is_answered: self.is_answered(),
            is_mid_value: self.unfinished > 0,
            age: self.age(now),
            timeout: self.timeout,
            silence: self.silence(now),
            link_time: self.link_time,
            receiver_time: self.receiver_time(now),
        }
    }

    /// Silence between the events of a watch is no sign of anything.
    pub fn slow_at(&self) -> Option<Duration> {
        let since = match self.answered_at {
            _ if self.is_slow => None,
            None => Some(self.began_at),
            Some(_) if self.body == Body::Watch => self.unfinished_since,
            Some(_) => self.starved_since,
        };
        Some(since? + PATIENCE)
    }

    pub fn call_slow(&mut self, now: Duration) -> Error {
        self.is_slow = true;
        self.timeout_error(now).context("still waiting")
    }

    /// Call it at [`Self::give_up_at`]. Returns `None` for a reprieve.
    pub fn give_up(&mut self, now: Duration) -> Option<Interruption> {
        if !self.is_answered() && now > self.headers_by + SECOND && self.reprieves < MAX_REPRIEVES {
            self.reprieves += 1;
            self.headers_by = now + self.patience(PATIENCE) / u32::from(MAX_REPRIEVES);
            return None;
        }
        let ending = if self.is_answered() { Ending::Stalled } else { Ending::NoHeaders };
        Some((ending, Cause::Own(self.timeout_error(now))))
    }

    fn timeout_error(&self, now: Duration) -> Error {
        let what = if self.is_answered() { "the response made no progress" } else { "no response" };
        let time = now.saturating_sub(self.starved_since.unwrap_or(self.began_at));
        Error::new(ErrorKind::Timeout, format!("{what} within {:?}", Duration::from_millis(time.as_millis() as u64)))
    }

    fn patience(&self, default: Duration) -> Duration {
        self.custom.unwrap_or(default) * self.leniency
    }

    pub fn give_up_at(&self) -> Option<Duration> {
        let Some(answered_at) = self.answered_at else { return Some(self.headers_by) };
        let (silent_since, starved_since) = self.silent_since.zip(self.starved_since)?;
        let patience = self.patience(PATIENCE);
        let for_bytes_so_far = TIME_PER_BYTE * u32::try_from(self.unfinished).unwrap_or(u32::MAX);
        let object_by = starved_since + patience * PATIENCE_PER_OBJECT + for_bytes_so_far;
        // The more has been invested in a streaming list, the longer it is worth waiting for.
        let invested = starved_since.saturating_sub(answered_at);
        let stream_patience = self.custom.map_or(invested.clamp(STREAM_PATIENCE, PATIENCE), |_| patience);
        let watch_ends_at = answered_at + self.timeout;
        let late_since = starved_since.max(watch_ends_at);
        let deadline = match (self.body, self.unfinished > 0) {
            (Body::Page, _) => object_by.min(silent_since + self.patience(LIST_PATIENCE)),
            (Body::InitialEvents { .. }, true) => object_by.min(silent_since + stream_patience),
            (Body::InitialEvents { is_untried: true }, _) => {
                starved_since + stream_patience.min(UNTRIED_STREAM_PATIENCE)
            }
            (Body::InitialEvents { .. }, false) => starved_since + stream_patience,
            (Body::Watch, false) => late_since + WATCH_GRACE,
            (Body::Watch, true) => {
                // A proxy may hold the rest of an event until the watch ends, unless the user has ruled that out.
                let held_until = self.custom.map_or(watch_ends_at + WATCH_GRACE, |_| Duration::ZERO);
                (silent_since + patience).max(held_until).min(late_since + patience + for_bytes_so_far)
            }
        };
        Some(deadline.min(silent_since + self.max_link_time.saturating_sub(self.link_time)))
    }
}

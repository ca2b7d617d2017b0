//! The machine's part in following a snapshot: what comes after each watch, and the check for a restored server.

use super::{
    Machine, Severity, Stage,
    position::{Mark, Position},
    strategy::Streaming,
    watchdog::Watchdog,
};
use crate::{
    error::{Error, ErrorKind},
    reflector::{
        WatchOptions,
        ending::{Class, Ending},
        failure::{Cause, During, Failure},
        receiver::Notice,
    },
    wire::compare_versions,
};
use std::{cmp::Ordering, time::Duration};

/// A watch that ends sooner than this, and has brought nothing new, counts as a failure.
pub(super) const SHORT_WATCH: Duration = Duration::from_secs(1);
/// A server sends what a resumed watch has missed without a pause of this length.
pub(super) const QUIET_TIME: Duration = Duration::from_millis(250);
/// A watch that never goes quiet, and has no version to reach, is given this long.
const MAX_CATCH_UP_TIME: Duration = Duration::from_secs(5);
const FRUITLESS_WATCHES_BEFORE_RELIST: u8 = 3;
/// A server may be able to watch what it cannot list, so the check must not hold up the cache for ever. An outage
/// behind a proxy is the likelier cause of a 503, and a relist would be dear, so that is waited out for longer.
const FAILED_CHECKS_BEFORE_RELIST: u8 = 5;
const UNAVAILABLE_CHECKS_BEFORE_RELIST: u8 = 20;
const FALSE_ALARMS_BEFORE_NO_CHECKS: u8 = 2;

/// The watches since the last snapshot.
#[derive(Default)]
pub(super) struct Watches {
    whole_snapshot_at: Duration,
    /// Until this run has had a whole snapshot, how old the last one was at its start.
    pub inherited_age: Duration,
    /// Where the latest one began.
    pub began_at: Mark,
    pub list_had_no_version: bool,
    /// The server has said that it cannot watch this resource, and it is polled.
    is_polled: bool,
    has_ended_one: bool,
    fruitless: u8,
    /// The last one failed, and a backoff has been waited out since.
    follows_outage: bool,
    pub recovery: Option<Recovery>,
}

/// After a failure, a watch that is accepted may yet turn out to be expired, or have much to catch up on. It counts as
/// following the server once it has reached the server's version, or has gone quiet.
#[derive(Default)]
pub(super) struct Recovery {
    /// As the check found it, if there was one.
    server_version: Option<String>,
}

impl Watches {
    pub fn note_snapshot(&mut self, position: &Position) {
        let (began_at, list_had_no_version) = (position.mark(), position.version().is_empty());
        let Self { whole_snapshot_at, inherited_age, is_polled, .. } = *self;
        *self = Self { whole_snapshot_at, inherited_age, began_at, list_had_no_version, is_polled, ..Self::default() };
    }

    pub fn note_whole_snapshot(&mut self, now: Duration) {
        (self.whole_snapshot_at, self.inherited_age) = (now, Duration::ZERO);
    }

    pub fn whole_snapshot_age(&self, now: Duration) -> Duration {
        now.saturating_sub(self.whole_snapshot_at).saturating_add(self.inherited_age)
    }

    pub fn is_relist_due(&self, options: &WatchOptions, now: Duration) -> bool {
        options.relist_period.is_some_and(|period| self.whole_snapshot_age(now) >= period)
    }
}

/// A server that was restored from backup says nothing to a watch from a version that it has not reached.
#[derive(Default)]
pub(super) struct RestoreCheck {
    failures: u8,
    /// The receiver's version, if the check found the server behind it. The next snapshot shows whether that is true.
    suspected_at: Option<String>,
    false_alarms: u8,
    /// The server does not understand the check, or its answers mean nothing.
    is_useless: bool,
}

impl RestoreCheck {
    pub fn note_snapshot_start(&mut self) {
        self.failures = 0;
    }
}

impl Machine {
    pub(super) fn check_for_restore(&mut self) {
        if self.watches.list_had_no_version {
            // Nothing says that this server can resume, so what happened meanwhile may be lost.
            self.start_snapshot();
        } else if !self.restores.is_useless {
            self.stage = Stage::Check { is_consistent: false };
        }
    }

    /// A cache answers for nothing, but may lag. So only if it is behind is etcd asked.
    pub(super) fn version_checked(&mut self, current: &str, was_consistent: bool) {
        self.handle_progress();
        self.close();
        if compare_versions(current, self.position.version()) != Some(Ordering::Less) {
            (self.stage, self.restores.failures) = (Stage::Watch, 0);
            let server_version = compare_versions(current, self.position.version()).map(|_| current.to_owned());
            self.watches.recovery = Some(Recovery { server_version });
        } else if was_consistent {
            self.restores.suspected_at = Some(self.position.version().to_owned());
            // A restored server hands out the same versions again.
            self.differences.is_trusted = false;
            self.require_latest();
        } else {
            self.stage = Stage::Check { is_consistent: true };
        }
    }

    pub(super) fn report_restore(&mut self, snapshot_version: &str) {
        let Some(ours) = self.restores.suspected_at.take() else { return };
        if compare_versions(snapshot_version, &ours) == Some(Ordering::Less) {
            self.restores.false_alarms = 0;
            let message = format!("the server is at resourceVersion {snapshot_version}, behind the cache at {ours}");
            let cause = Cause::Own(Error::new(ErrorKind::Restored, message));
            let failure = Failure { cause, during: During::List, is_routine: false, keeps_snapshot: true };
            self.notify(Notice::Failed(failure));
        } else {
            self.restores.false_alarms += 1;
            self.restores.is_useless = self.restores.false_alarms >= FALSE_ALARMS_BEFORE_NO_CHECKS;
        }
    }

    pub(super) fn check_failed(&mut self, ending: Ending, now: Duration) -> Severity {
        if matches!(ending.class(), Some(Class::Rejected | Class::MethodNotAllowed)) {
            (self.stage, self.restores.is_useless) = (Stage::Watch, true);
            return Severity::None;
        }
        self.back_off(now);
        self.watches.follows_outage = true;
        let max_failures = match ending {
            Ending::Refused | Ending::Unsent => return Severity::Error,
            _ if ending.is_deferral() => return Severity::Error,
            Ending::Status { class: Class::Unavailable | Class::TimedOut, .. } => UNAVAILABLE_CHECKS_BEFORE_RELIST,
            Ending::Status { class: Class::ServerError, .. } => FAILED_CHECKS_BEFORE_RELIST,
            Ending::Status { .. } | Ending::Malformed => {
                self.require_latest();
                return Severity::Error;
            }
            Ending::NoHeaders | Ending::Closed | Ending::Cut | Ending::Stalled => FAILED_CHECKS_BEFORE_RELIST,
        };
        self.restores.failures += 1;
        if self.restores.failures >= max_failures {
            self.start_snapshot();
        }
        Severity::Error
    }

    pub(super) fn watch_accepted(&mut self) {
        match self.watches.recovery {
            Some(_) => self.report_if_caught_up(),
            None => self.notify(Notice::Watching),
        }
    }

    pub(super) fn report_if_caught_up(&mut self) {
        if let Some(Recovery { server_version: Some(goal) }) = &self.watches.recovery
            && compare_versions(self.position.version(), goal).is_some_and(Ordering::is_ge)
            && !self.position.may_lack_siblings()
            && self.replay.is_none()
        {
            self.report_caught_up();
        }
    }

    pub(super) fn caught_up_at(&self) -> Option<Duration> {
        let (recovery, watchdog) = (self.watches.recovery.as_ref()?, self.watchdog.as_ref()?);
        let answered_at = watchdog.answered_at().filter(|_| self.is_watching() && !self.awaits_witness())?;
        let at_the_latest = recovery.server_version.is_none().then(|| answered_at + MAX_CATCH_UP_TIME);
        watchdog.quiet_since().map(|since| since + QUIET_TIME).into_iter().chain(at_the_latest).min()
    }

    pub(super) fn report_caught_up(&mut self) {
        self.watches.recovery = None;
        self.notify(Notice::Watching);
    }

    /// A periodic relist waits for the end of the watch, which a busy server that ignores timeouts never sends.
    pub(super) fn end_overdue_watch(&mut self, now: Duration) {
        if self.options.relist_period.is_some()
            && let Some(watchdog) = self.watchdog.as_ref().filter(|watchdog| watchdog.is_overdue(now))
        {
            self.backoff.note_healthy(watchdog.age(now));
            self.close();
            self.relist_if_due(now);
        }
    }

    fn relist_if_due(&mut self, now: Duration) {
        if self.watches.is_relist_due(&self.options, now) {
            self.require_latest();
        }
    }

    pub(super) fn watch_ended(&mut self, ending: Ending, watchdog: &Watchdog, now: Duration) -> Severity {
        let is_first = !std::mem::replace(&mut self.watches.has_ended_one, true);
        let follows_outage = std::mem::take(&mut self.watches.follows_outage);
        let has_advanced = self.position.mark() != self.watches.began_at;
        let is_short = !has_advanced && watchdog.age(now) < SHORT_WATCH;
        self.shedding.note_watch_end(ending.is_expiry() && !has_advanced);
        if watchdog.is_answered() {
            self.backoff.note_healthy(watchdog.age(now));
            self.timeouts = 0;
        }
        match ending {
            Ending::Closed | Ending::Cut | Ending::Stalled => {
                return self.watch_broke_off(ending, has_advanced, watchdog, now);
            }
            _ if ending.is_outage() => {
                self.timeouts = self.timeouts.saturating_add((ending == Ending::NoHeaders).into());
                self.check_for_restore();
            }
            _ if ending.is_deferral() => {}
            _ if self.shows_not_watchable(ending, has_advanced) => return self.poll_instead(now),
            Ending::Malformed => self.require_latest(),
            _ if ending.is_expiry() && self.position.give_up_looking_back() => {
                self.watches.follows_outage = follows_outage;
                return Severity::None;
            }
            _ if ending.is_expiry() => {
                self.strategy.is_uncached |= ending.class() == Some(Class::ExpiredInStorage);
                self.strategy.must_not_page =
                    is_first && is_short && self.strategy.last_was_paged && !self.strategy.is_uncached;
                self.start_snapshot();
                if follows_outage && !has_advanced {
                    // The outage has already slowed the clients down and spread them out, and this was to be expected.
                    self.pause.backoff_until = now + self.backoff.first_wait(self.rng.f64());
                    return Severity::Routine;
                }
            }
            _ => self.start_snapshot(),
        }
        self.watches.follows_outage = true;
        self.back_off(now);
        Severity::Error
    }

    fn watch_broke_off(&mut self, ending: Ending, has_advanced: bool, watchdog: &Watchdog, now: Duration) -> Severity {
        let is_clean = ending == Ending::Closed && !watchdog.is_mid_value();
        // A link that never gets past the events that it has to repeat would otherwise hold the cache back for ever.
        let was_still_repeating = self.position.is_stepped_back()
            && !is_clean
            && (watchdog.is_mid_value() || watchdog.silence(now) < SHORT_WATCH);
        let is_too_short = watchdog.age(now) < SHORT_WATCH && !(is_clean && watchdog.snapshot_used_timeout);
        let is_fruitless = !has_advanced && (is_too_short || was_still_repeating);
        self.position.note_end(is_clean.then(|| watchdog.silence(now)));
        self.watches.fruitless = if is_fruitless { self.watches.fruitless.saturating_add(1) } else { 0 };

        if self.watches.fruitless >= FRUITLESS_WATCHES_BEFORE_RELIST || self.position.version().is_empty() {
            self.start_snapshot();
        } else if ending != Ending::Closed {
            self.check_for_restore();
        }
        self.relist_if_due(now);
        // A proxy that holds the whole response back leaves no pause to be noticed.
        if is_clean && !is_fruitless && self.watches.recovery.is_some() && !self.awaits_witness() {
            self.report_caught_up();
        }
        if is_fruitless {
            self.back_off(now);
        }
        if ending == Ending::Closed && !is_fruitless { Severity::None } else { Severity::Routine }
    }

    /// A list with no version is a hint that there is no watch, so any refusal to understand one then confirms it.
    fn shows_not_watchable(&self, ending: Ending, has_advanced: bool) -> bool {
        let is_hinted = self.watches.list_had_no_version && !has_advanced;
        match ending {
            Ending::Status { class: Class::MethodNotAllowed, .. } => true,
            Ending::Status { class: Class::Forbidden, .. } => false,
            Ending::Status { in_body, .. } => is_hinted && !in_body,
            _ => is_hinted,
        }
    }

    fn poll_instead(&mut self, now: Duration) -> Severity {
        let Some(period) = self.options.relist_period else {
            self.require_latest();
            self.back_off(now);
            return Severity::NotWatchable;
        };
        (self.strategy.streaming, self.watches.is_polled) = (Streaming::Useless, true);
        self.pause.floor_until = self.pause.floor_until.max(now + period);
        self.backoff.note_healthy(period);
        self.require_latest();
        Severity::None
    }

    /// A polled resource whose lists have no version is not asked for a watch again.
    pub(super) fn poll_if_unwatchable(&mut self, now: Duration) {
        if self.watches.is_polled && self.watches.list_had_no_version {
            self.poll_instead(now);
        }
    }
}

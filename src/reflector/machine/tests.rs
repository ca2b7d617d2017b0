//! The machine alone, on scripts. Each is what the server does, and is held to what the machine then asks and says.

mod parts;

use super::{Inheritance, Machine, Output};
use crate::{
    error::{Error, ErrorKind},
    reflector::{
        Location, WatchOptions,
        ending::{Class, Ending},
        failure::Cause,
        receiver::Notice,
        request::Request,
    },
    wire::{EventType, Head, Item, Page},
};
use std::time::Duration;

#[derive(Clone, Copy)]
enum Act {
    Headers,
    /// This many objects of a snapshot, over this many seconds.
    Objects(u32, u64),
    Event(EventType, &'static str),
    /// The last event once more.
    Again,
    Marker(&'static str),
    /// The end of a page: its version and token.
    End(&'static str, &'static str),
    Fail(Ending),
    Status(Class),
    TestRefused(Class),
    /// The start of a value, and no more.
    Fragment,
    /// Nothing comes for this many seconds, or until the machine gives up.
    Silence(u64),
    /// The receiver is busy for this many seconds.
    Busy(u64),
    /// The wall clock jumps by this many seconds.
    Suspend(u64),
    /// The response has grown its connection's buffer.
    Large,
    RetryNow,
    Relist,
}
use Act::*;

struct Run {
    machine: Machine,
    now: Duration,
    log: Vec<String>,
    in_flight: bool,
    objects: u32,
    last_event: (EventType, &'static str),
    is_current: bool,
}

impl Run {
    fn new(options: WatchOptions, is_cache: bool) -> Self {
        fastrand::seed(1);
        let mut machine = Machine::new(options, &Location::parse("/api/v1/nodes"), Some(false), String::new());
        if is_cache {
            machine.serve_cache(true);
        }
        let (now, log, last_event) = (Duration::ZERO, Vec::new(), (EventType::Added, ""));
        Self { machine, now, log, in_flight: false, objects: 0, last_event, is_current: !is_cache }
    }

    fn note_current(&mut self, is_current: bool) {
        if is_current && !std::mem::replace(&mut self.is_current, true) {
            self.log.push("CURRENT".into());
        }
    }

    /// Takes the outputs, and then waits for the next request unless one is in flight.
    fn settle(&mut self, next: Option<&Act>) {
        loop {
            self.take_outputs();
            if self.in_flight || matches!(next, Some(RetryNow)) {
                return;
            }
            let at = self.machine.poll_timeout().max(self.now);
            if at > self.now {
                self.log.push("wait".into());
            }
            self.now = at;
            self.machine.handle_timeout(at, Duration::ZERO);
        }
    }

    fn take_outputs(&mut self) {
        while let Some(output) = self.machine.poll_output() {
            let at = |version: &str| if version.is_empty() { String::new() } else { format!("@{version}") };
            self.in_flight = matches!(output, Output::Send(_)) || (self.in_flight && !matches!(output, Output::Close));
            self.is_current &= self.machine.evidence.is_current();
            let mut is_current = false;
            self.log.extend(match output {
                Output::Send(Request::Stream { .. }) => Some("stream".into()),
                Output::Send(Request::Watch { version, timeout }) => {
                    Some(format!("{}{}", if timeout.as_secs() < 100 { "brief" } else { "watch" }, at(&version)))
                }
                Output::Send(Request::List { version, limit, token, is_metadata }) => {
                    Some(format!("{}{}/{limit}{token}", if is_metadata { "metadata" } else { "list" }, at(&version)))
                }
                Output::Send(Request::Check { is_consistent, .. }) => {
                    Some(if is_consistent { "recheck" } else { "check" }.into())
                }
                Output::TestStreaming => Some("test".into()),
                Output::Notify(Notice::SnapshotEnd { is_current: is_end_current, .. }) => {
                    is_current = is_end_current;
                    Some("SYNCED".into())
                }
                Output::Notify(Notice::Current) => {
                    is_current = true;
                    None
                }
                Output::Notify(Notice::Slow(_)) => Some("SLOW".into()),
                Output::Notify(Notice::Failed(failure)) => {
                    Some(if failure.is_routine { "ROUTINE" } else { "ERROR" }.into())
                }
                _ => None,
            });
            self.note_current(is_current);
        }
    }

    fn wait_for(&mut self, time: Duration) {
        let (since, until) = (self.now, self.now + time);
        self.machine.handle_wait(since);
        while let Some(at) = Some(self.machine.poll_timeout()).filter(|&at| self.in_flight && at <= until) {
            self.now = at.max(self.now);
            self.machine.handle_timeout(self.now, Duration::ZERO);
            self.take_outputs();
        }
        if self.in_flight {
            self.now = until;
        } else {
            self.log.push(format!("({:?})", self.now - since));
        }
    }

    fn object(&mut self, kind: EventType, version: &'static str) {
        self.objects += 1;
        self.last_event = (kind, version);
        let item =
            Item { head: Head::new("", &self.objects.to_string(), "", version), json: "{}".into(), past_limit: None };
        self.machine.handle_bytes(self.now);
        self.machine.handle_object(kind, &item, self.now);
    }

    fn act(&mut self, act: Act) {
        let now = self.now;
        match act {
            Headers => self.machine.handle_headers(false, now),
            Objects(count, seconds) => (0..count).for_each(|_| {
                self.wait_for(Duration::from_secs(seconds) / count);
                self.object(EventType::Added, "1");
            }),
            Event(kind, version) => self.object(kind, version),
            Again => {
                self.objects -= 1;
                self.object(self.last_event.0, self.last_event.1);
            }
            Suspend(seconds) => self.machine.handle_timeout(now, Duration::from_secs(seconds)),
            Marker(version) => {
                self.machine.handle_bytes(now);
                self.machine.handle_bookmark(version.into(), true, now);
            }
            End(version, token) => {
                self.machine.handle_page(Page { version: version.into(), next_token: token.into() }, now)
            }
            Fail(ending) => self.machine.handle_end((ending, Cause::Own(Error::new(ErrorKind::Protocol, ""))), now),
            Status(class) => self.act(Fail(Ending::Status { class, in_body: false, retry_after: Duration::ZERO })),
            TestRefused(class) => {
                let refusal = Ending::Status { class, in_body: false, retry_after: Duration::ZERO };
                self.machine.handle_streaming_test(Some(refusal), now);
            }
            Fragment => self.machine.handle_drained(100),
            Silence(seconds) => self.wait_for(Duration::from_secs(seconds)),
            Busy(seconds) => {
                self.now += Duration::from_secs(seconds);
                self.log.extend(self.machine.wants_read_ahead(self.now).then(|| "ahead".into()));
            }
            Large => self.machine.handle_large_response(),
            RetryNow => self.machine.retry_now(now),
            Relist => self.machine.relist(now),
        }
    }
}

/// Plays `start`, and then holds what follows each script to its log. Watches last 100 s.
#[track_caller]
fn check(options: WatchOptions, start: &[Act], cases: &[(&[Act], &str)]) {
    check_for(false, options, start, cases);
}

#[track_caller]
fn check_for(is_cache: bool, options: WatchOptions, start: &[Act], cases: &[(&[Act], &str)]) {
    let mut differences = Vec::new();
    for (script, expected) in cases {
        let mut run = Run::new(options.clone().watch_timeout(Duration::from_secs(100)), is_cache);
        for (position, act) in start.iter().chain(*script).enumerate() {
            run.settle(Some(act));
            if position == start.len() {
                run.log.clear();
            }
            run.act(*act);
        }
        run.settle(None);
        differences.extend(Some((run.log.join(" "), expected)).filter(|(log, expected)| log != *expected));
    }
    assert!(differences.is_empty(), "found, and expected: {differences:?}");
}

const CUT: Act = Fail(Ending::Cut);
const CLOSE: Act = Fail(Ending::Closed);
const REFUSE: Act = Fail(Ending::Refused);
const FOR_EVER: Act = Silence(10_000);
const WATCHING: &[Act] = &[Headers, Marker("7"), Silence(10)];

fn lists() -> WatchOptions {
    WatchOptions::new().streaming_lists(false)
}

#[test]
fn what_follows_a_first_streaming_list() {
    #[rustfmt::skip]
    check(WatchOptions::new(), &[], &[
        (&[Headers, Marker("7"), Silence(10), CLOSE], "SYNCED check"),
        (&[Status(Class::Rejected)], "list/500"),
        (&[Status(Class::Throttled)], "ERROR wait stream"),
        (&[FOR_EVER], "test SLOW (20s) list/500"),
        (&[Silence(3), TestRefused(Class::Rejected), FOR_EVER], "test (2s) list/500"),
        (&[Silence(15), TestRefused(Class::Throttled), Silence(3), Status(Class::Throttled), FOR_EVER], "test ERROR wait stream SLOW (20s) list/500"),
        (&[Headers, FOR_EVER], "(2.5s) list/500"),
        (&[Headers, Fragment, FOR_EVER], "test (5s) list/500"),
        (&[Headers, Event(EventType::Deleted, "3")], "list/500"),
        (&[Headers, Objects(2, 0), CUT, Headers, Objects(2, 0), CUT], "ROUTINE wait stream ROUTINE wait list/500"),
        (&[Headers, Objects(200, 100), CLOSE], "test list/40"),
        (&[Headers, Objects(200, 100), Marker("7"), CLOSE], "test SYNCED watch@7"),
        (&[Headers, Objects(60, 30), CUT], "test ROUTINE wait list/30"),
    ]);
}

#[test]
fn streaming_lists_that_keep_timing_out_are_given_up_although_one_has_worked() {
    const UNANSWERED: &[Act] = &[Status(Class::Expired), FOR_EVER, Headers, End("9", "")];
    #[rustfmt::skip]
    check(WatchOptions::new(), &[WATCHING, UNANSWERED, UNANSWERED].concat(), &[
        (&[Status(Class::Expired)], "ERROR wait stream"),
        (&[UNANSWERED, &[Status(Class::Expired)]].concat(), "ERROR wait stream SLOW (20s) list@9/0 SYNCED watch@9 ERROR wait list@9/0"),
    ]);
}

#[test]
fn a_slow_watch_gives_way_to_a_check_only_once_it_is_past_the_events_that_it_repeats() {
    let start = [WATCHING, &[Silence(90), Event(EventType::Deleted, "9"), CLOSE, Silence(40), Headers, Again]].concat();
    #[rustfmt::skip]
    check_for(true, WatchOptions::new(), &start, &[
        (&[Silence(20)], ""),
        (&[Event(EventType::Added, "10"), Silence(20)], "(0ns) check"),
    ]);
}

#[test]
fn with_no_check_a_brief_watch_that_is_busy_to_its_end_proves_nothing() {
    const BUSY_END: &[Act] = &[Event(EventType::Modified, "9"), CLOSE];
    #[rustfmt::skip]
    check_for(true, WatchOptions::new(), &[WATCHING, &[CUT, Status(Class::Rejected), Headers, Silence(3)]].concat(), &[
        (BUSY_END, "watch@9"),
        (&[BUSY_END, &[Headers, Silence(100), Event(EventType::Added, "10"), CLOSE]].concat(), "watch@9 CURRENT watch@10"),
    ]);
}

#[test]
fn what_follows_a_page() {
    #[rustfmt::skip]
    check(lists(), &[Headers, Objects(500, 1), End("7", "a")], &[
        (&[Headers, End("9", "")], "SYNCED watch@7"),
        (&[Headers, Objects(500, 50), End("7", "b")], "list/200b"),
        (&[Headers, Objects(90, 60), CUT], "ROUTINE wait list/30a"),
        (&[Headers, Objects(90, 0), CUT, Headers, Objects(90, 0), CUT], "ROUTINE wait list/500a ROUTINE wait list/45a"),
        (&[REFUSE], "ERROR wait list/500a"),
        (&[Status(Class::Expired)], "ERROR list/0"),
        (&[Status(Class::ServerError)], "ERROR wait list/500"),
        (&[Headers, End("7", "a")], "ERROR wait list/500"),
        (&[FOR_EVER, FOR_EVER], "SLOW ERROR (90s) wait list/500a SLOW ERROR (180s) wait list/250a"),
        (&[Headers, Busy(9), Busy(2), End("7", "b"), Headers, Busy(0)], "ahead list/500b ahead"),
    ]);
}

#[test]
fn what_follows_a_watch() {
    #[rustfmt::skip]
    check(WatchOptions::new(), WATCHING, &[
        (&[Silence(90), CLOSE], "watch@7"),
        (&[CLOSE], "check"),
        (&[CUT, Headers, End("7", "")], "ROUTINE check watch@7"),
        (&[FOR_EVER], "ROUTINE (95s) check"),
        (&[Silence(90), CLOSE, FOR_EVER], "watch@7 SLOW ERROR (130s) wait check"),
        (&[Silence(90), CLOSE, Headers, Fragment, FOR_EVER], "watch@7 SLOW ROUTINE (105s) check"),
        (&[Silence(90), Event(EventType::Modified, "9"), CLOSE], "watch@9"),
        (&[Silence(90), Event(EventType::Deleted, "9"), CLOSE], "watch@8"),
        (&[Silence(40), Fragment, Silence(29)], ""),
        (&[Silence(40), Fragment, Silence(31)], "SLOW"),
        (&[Silence(90), Marker("9"), CLOSE, Headers, Silence(100), CLOSE, Headers, End("9", ""), Headers, Silence(100), CLOSE], "watch@9 check watch@9 watch@9"),
        (&[Silence(90), Event(EventType::Deleted, "opaque"), CLOSE], "watch@7"),
        (&[Status(Class::Expired)], "ERROR wait stream"),
        (&[Status(Class::Unavailable)], "ERROR wait check"),
        (&[Status(Class::Unauthorized)], "ERROR wait check"),
        (&[Relist], "wait stream"),
    ]);
}

#[test]
fn what_follows_a_check() {
    const BEHIND: [Act; 4] = [Headers, End("5", ""), Headers, End("5", "")];
    #[rustfmt::skip]
    check(WatchOptions::new(), &[WATCHING, &[CUT]].concat(), &[
        (&[Headers, End("5", ""), Headers, End("8", "")], "recheck watch@7"),
        (&[&BEHIND[..], &[Headers, Marker("5")]].concat(), "recheck SLOW stream ERROR SYNCED"),
        (&[&BEHIND[..], &[Headers, Marker("7")]].concat(), "recheck SLOW stream SYNCED"),
        (&[Status(Class::Rejected)], "watch@7"),
        (&[Status(Class::Forbidden)], "ERROR wait stream"),
        (&[REFUSE, Headers, End("9", ""), Status(Class::Expired)], "ERROR wait check watch@7 ROUTINE wait stream"),
        (&[REFUSE, RetryNow], "ERROR check"),
        (&[Silence(1), RetryNow, REFUSE], "ERROR check"),
        (&[REFUSE, Silence(4), RetryNow], "ERROR wait check check"),
    ]);
}

#[test]
fn what_follows_a_large_snapshot() {
    const AGAIN: &[Act] = &[Headers, Large, Marker("9"), Marker("10"), Silence(40)];
    #[rustfmt::skip]
    check(WatchOptions::new(), &[Headers, Large], &[
        (&[Marker("7"), Silence(20), Headers, Silence(90)], "SYNCED (15s) watch@7"),
        (&[Objects(20, 20), Marker("7"), Silence(1)], "test SYNCED (250ms) watch@7"),
        (&[Marker("7"), Fragment, Silence(20)], "SYNCED"),
        (&[Marker("0"), Silence(20)], "SYNCED"),
        (&[Objects(40, 40), Marker("7"), Silence(20), Marker("8"), Silence(20)], "test SYNCED (15s) watch@8"),
        (&[&[Marker("7"), Silence(20), Status(Class::Expired)], AGAIN].concat(), "SYNCED (15s) watch@7 ERROR wait stream SYNCED"),
    ]);
}

#[test]
fn what_a_watch_must_repeat_after_a_reconnection() {
    let start = [WATCHING, &[Event(EventType::Modified, "9"), CUT, Headers, End("12", ""), Headers]].concat();
    #[rustfmt::skip]
    check(WatchOptions::new(), &start, &[
        (&[Again, Event(EventType::Added, "10"), Silence(100), CLOSE], "watch@10"),
        (&[Event(EventType::Modified, "9")], "ERROR stream"),
        (&[Event(EventType::Modified, "10")], "ERROR stream"),
        (&[Marker("12")], "ERROR stream"),
        (&[Silence(100), CLOSE], "ERROR stream"),
        (&[Silence(10), CUT, Headers, End("12", "")], "ROUTINE check watch@8"),
    ]);
}

#[test]
fn what_makes_a_cache_current_at_its_start() {
    #[rustfmt::skip]
    check_for(true, WatchOptions::new(), &[Headers], &[
        (&[Marker("7")], "SYNCED CURRENT"),
        (&[Objects(40, 40), Marker("7"), Headers, End("7", ""), Headers, Marker("7")], "test SLOW SYNCED check brief@7 CURRENT"),
        (&[Objects(40, 40), Marker("7"), Status(Class::Forbidden), Headers, Marker("8")], "test SLOW SYNCED check brief@7 CURRENT"),
        (&[Objects(80, 80), Marker("7"), Event(EventType::Modified, "9"), Silence(5)], "test SLOW SYNCED (1s) check"),
    ]);
    #[rustfmt::skip]
    check_for(true, WatchOptions::new().any_version(true), &[Headers], &[
        (&[Marker("7"), Headers, Silence(1), CLOSE], "SYNCED brief@7 CURRENT watch@7"),
    ]);
}

#[test]
fn what_makes_a_cache_current_after_an_outage() {
    const CHANGE: Act = Event(EventType::Modified, "9");
    #[rustfmt::skip]
    check_for(true, WatchOptions::new(), &[WATCHING, &[CUT, Headers, End("9", ""), Headers]].concat(), &[
        (&[Silence(2)], ""),
        (&[Marker("8")], ""),
        (&[Marker("9")], "CURRENT"),
        (&[CHANGE], ""),
        (&[CHANGE, Silence(3), CLOSE], "CURRENT watch@9"),
        (&[Silence(3), CLOSE, Headers, End("9", ""), Headers, CHANGE], "recheck brief@7 CURRENT"),
        (&[Silence(3), CLOSE, Headers, End("9", ""), Headers, Silence(3), CLOSE, Headers, Silence(100), CLOSE],
            "recheck brief@7 watch@7 CURRENT watch@7"),
    ]);
}

#[test]
fn a_cache_becomes_current_with_no_bookmarks_and_no_long_watch() {
    const BRIEF: &[Act] = &[Headers, End("9", ""), Headers, Silence(3), CLOSE];
    const CUT_SHORT: &[Act] = &[Headers, End("9", ""), Headers, Silence(60), CUT];
    let start = [WATCHING, &[CUT], BRIEF, CUT_SHORT, BRIEF, CUT_SHORT].concat();
    check_for(true, WatchOptions::new(), &start, &[(BRIEF, "brief@7 CURRENT watch@7")]);
}

#[test]
fn what_follows_a_suspension() {
    #[rustfmt::skip]
    check_for(true, WatchOptions::new(), WATCHING, &[
        (&[Suspend(9)], ""),
        (&[Suspend(600), Headers, End("7", ""), Headers, Marker("7")], "ROUTINE check brief@7 CURRENT"),
        (&[Suspend(86_400), Headers, End("7", "")], "ROUTINE check stream"),
    ]);
}

#[test]
fn what_a_restart_from_a_file_begins_with() {
    let hours = |hours: u64| Duration::from_secs(hours * 3600);
    // The age of the last whole list, the period of relists, and the first request.
    let cases = [
        (Some(23), Some(24), "metadata/500"),
        (Some(24), Some(24), "list/500"),
        (Some(5 * 24), None, "metadata/500"),
        (Some(6 * 24), None, "list/500"),
        (None, None, "list/500"),
        (None, Some(0), "metadata/500"),
    ];
    for (age, period, expected) in cases {
        let options = period.map(hours).into_iter().fold(WatchOptions::new().metered(true), WatchOptions::relist_every);
        let (mut run, whole_list_age) = (Run::new(options, true), age.map(hours));
        let inheritance = Inheritance { version: "7".into(), objects: 1000, sizes: Default::default(), whole_list_age };
        run.machine.inherit(Some(inheritance));
        run.settle(None);
        assert_eq!(run.log.join(" "), expected);
    }
}

//! The machine alone, on scripts. Each is what the server does, and is held to what the machine then asks and says.

use super::{Inheritance, Machine, Output, Witness};
use crate::{
    error::{Error, ErrorKind},
    reflector::{
        WatchOptions,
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
    Marker(&'static str),
    /// The end of a page: its version and token.
    End(&'static str, &'static str),
    Fail(Ending),
    Status(Class),
    /// The start of a value, and no more.
    Fragment,
    /// Nothing comes for this many seconds, or until the machine gives up.
    Silence(u64),
    /// The receiver is busy for this many seconds.
    Busy(u64),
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
}

impl Run {
    /// Takes the outputs, and then waits for the next request unless one is in flight.
    fn settle(&mut self, next: Option<&Act>) {
        loop {
            self.take_outputs();
            if self.in_flight || matches!(next, Some(RetryNow)) {
                return;
            }
            let at = self.machine.poll_timeout().unwrap().max(self.now);
            if at > self.now {
                self.log.push("wait".into());
            }
            self.now = at;
            self.machine.handle_timeout(at);
        }
    }

    fn take_outputs(&mut self) {
        while let Some(output) = self.machine.poll_output() {
            let at = |version: &str| if version.is_empty() { String::new() } else { format!("@{version}") };
            self.in_flight = matches!(output, Output::Send(_)) || (self.in_flight && !matches!(output, Output::Close));
            self.log.push(match output {
                Output::Send(Request::Stream { version, .. }) => format!("stream{}", at(&version)),
                Output::Send(Request::Watch { version, .. }) => format!("watch{}", at(&version)),
                Output::Send(Request::List { version, limit, token, .. }) => {
                    format!("list{}/{limit}{token}", at(&version))
                }
                Output::Send(Request::CurrentVersion { is_consistent }) => {
                    ["check", "recheck"][is_consistent as usize].into()
                }
                Output::TestStreaming => "test".into(),
                Output::Notify(Notice::SnapshotEnd { .. }) => "SYNCED".into(),
                Output::Notify(Notice::Slow(_)) => "SLOW".into(),
                Output::Notify(Notice::Failed(failure)) => if failure.is_routine { "ROUTINE" } else { "ERROR" }.into(),
                Output::Fetch(requests) => format!("fetch*{}", requests.len()),
                Output::Send(Request::Object { .. }) | Output::Close | Output::Count(_) | Output::Notify(_) => continue,
            });
        }
    }

    fn wait_for(&mut self, time: Duration) {
        let (since, until) = (self.now, self.now + time);
        self.machine.handle_wait(since);
        while let Some(at) = self.machine.poll_timeout().filter(|&at| self.in_flight && at <= until) {
            self.now = at.max(self.now);
            self.machine.handle_timeout(self.now);
            self.take_outputs();
        }
        if self.in_flight {
            self.now = until;
        } else {
            self.log.push(format!("({:?})", self.now - since));
        }
    }

    fn object(&mut self, kind: EventType, version: &str) {
        self.objects += 1;
        let item =
            Item { head: Head::new("", &self.objects.to_string(), "", version), json: "{}".into(), past_limit: None };
        self.machine.handle_bytes(self.now);
        self.machine.handle_object(kind, &item, self.now);
    }

    fn act(&mut self, act: Act) {
        let now = self.now;
        match act {
            Headers => self.machine.handle_headers(now),
            Objects(count, seconds) => (0..count).for_each(|_| {
                self.wait_for(Duration::from_secs(seconds) / count);
                self.object(EventType::Added, "1");
            }),
            Event(kind, version) => self.object(kind, version),
            Marker(version) => {
                self.machine.handle_bytes(now);
                self.machine.handle_bookmark(version.into(), true, now);
            }
            End(version, token) => {
                self.machine.handle_page(Page { version: version.into(), next_token: token.into() }, now)
            }
            Fail(ending) => self.machine.handle_end((ending, Cause::Own(Error::new(ErrorKind::Protocol, ""))), now),
            Status(class) => self.act(Fail(Ending::Status { class, in_body: false, retry_after: Duration::ZERO })),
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
    for (script, expected) in cases {
        let options = options.clone().watch_timeout(Duration::from_secs(100));
        let machine = Machine::new(options, false, fastrand::Rng::with_seed(1));
        let mut run = Run { machine, now: Duration::ZERO, log: Vec::new(), in_flight: false, objects: 0 };
        for (position, act) in start.iter().chain(*script).enumerate() {
            run.settle(Some(act));
            if position == start.len() {
                run.log.clear();
            }
            run.act(*act);
        }
        run.settle(None);
        assert_eq!(run.log.join(" "), *expected);
    }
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
        (&[Headers, Marker("7"), Silence(10), CLOSE], "SYNCED watch@7"),
        (&[Status(Class::Rejected)], "list/500"),
        (&[Status(Class::Throttled)], "ERROR wait stream"),
        (&[FOR_EVER], "(5s) list/500"),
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
        (&[CLOSE], "watch@7"),
        (&[CUT, Headers, End("7", "")], "ROUTINE check watch@7"),
        (&[FOR_EVER], "ROUTINE (95s) check"),
        (&[CLOSE, FOR_EVER], "watch@7 SLOW ERROR (130s) wait check"),
        (&[CLOSE, Headers, Fragment, FOR_EVER], "watch@7 SLOW ROUTINE (105s) check"),
        (&[Event(EventType::Modified, "9"), CLOSE], "watch@9"),
        (&[Event(EventType::Deleted, "9"), CLOSE], "watch@8"),
        (&[Event(EventType::Deleted, "opaque"), CLOSE], "watch@7"),
        (&[Status(Class::Expired)], "ERROR wait stream@7"),
        (&[Status(Class::Unavailable)], "ERROR wait check"),
        (&[Status(Class::Unauthorized)], "ERROR wait watch@7"),
        (&[Relist], "wait stream"),
    ]);
}

#[test]
fn what_follows_a_check() {
    const BEHIND: [Act; 4] = [Headers, End("5", ""), Headers, End("5", "")];
    #[rustfmt::skip]
    check(WatchOptions::new(), &[WATCHING, &[CUT]].concat(), &[
        (&[Headers, End("5", ""), Headers, End("8", "")], "recheck watch@7"),
        (&[&BEHIND[..], &[Headers, Marker("5")]].concat(), "recheck stream ERROR SYNCED"),
        (&[&BEHIND[..], &[Headers, Marker("7")]].concat(), "recheck stream SYNCED"),
        (&[Status(Class::Rejected)], "watch@7"),
        (&[Status(Class::Forbidden)], "ERROR wait stream"),
        (&[REFUSE, Headers, End("9", ""), Status(Class::Expired)], "ERROR wait check watch@7 ROUTINE wait stream@7"),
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
        (&[&[Marker("7"), Silence(20), Status(Class::Expired)], AGAIN].concat(), "SYNCED (15s) watch@7 ERROR wait stream@7 SYNCED"),
    ]);
}

#[test]
fn what_a_restart_from_a_file_begins_with() {
    let hours = |hours: u64| Duration::from_secs(hours * 3600);
    // The age of the last whole list, whether the server has no cache of the resource, and the requests.
    let cases = [
        (Some(23), false, "check"),
        (Some(24), false, "list/500"),
        (None, false, "list/500"),
        (Some(23), true, "list/500"),
    ];
    for (age, is_uncached, expected) in cases {
        let options = WatchOptions::new().metered(true).relist_every(hours(24));
        let mut machine = Machine::new(options, is_uncached, fastrand::Rng::with_seed(1));
        let resume_at = Some(("7".into(), Witness { version: "7".into(), uid: "u".into() }));
        machine.inherit(Inheritance {
            objects: 1,
            sizes: Default::default(),
            whole_list_age: age.map(hours),
            resume_at,
        });
        let mut run = Run { machine, now: Duration::ZERO, log: Vec::new(), in_flight: false, objects: 0 };
        run.settle(None);
        assert_eq!(run.log.join(" "), expected);
    }
}

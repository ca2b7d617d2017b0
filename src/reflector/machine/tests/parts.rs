//! The parts of the machine, each alone.

use super::super::{
    checks::Checks,
    difference::Differences,
    evidence::Evidence,
    listing::Listing,
    lists::Lists,
    pacing::Pacing,
    page_size::PageSize,
    position::{Position, Sighting},
    schedule::Schedule,
    shedding::Shedding,
    streams::{Streams, Support},
    verdict::{Next, Wait},
    watchdog::{Outcome, Watchdog},
    watches::Watches,
};
use crate::{
    reflector::{
        WatchOptions,
        ending::{Class, Ending},
        options::Relists,
        request::Request,
    },
    wire::{EventType, Head, Item, Page},
};
use std::time::Duration;

const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_secs(3600);
const REFUSALS: [Class; 3] = [Class::Throttled, Class::Unauthorized, Class::Unavailable];

fn status(class: Class) -> Ending {
    Ending::Status { class, in_body: false, retry_after: Duration::ZERO }
}

fn watch() -> Watchdog {
    Watchdog::new(&Request::Watch { version: "7".into(), timeout: 100 * SECOND }, false, None, 0, Duration::ZERO)
}

fn outcome(ending: Ending, seconds: u32) -> Outcome {
    watch().outcome(ending, seconds * SECOND)
}

fn item(name: &str, version: &str) -> Item {
    Item { head: Head::new("", name, "", version), json: "{}".into(), past_limit: None }
}

fn at(version: &str) -> Position {
    let mut position = Position::default();
    position.note_snapshot(version);
    position
}

#[test]
fn checks_never_answer_a_server_in_trouble_with_a_snapshot() {
    for ending in REFUSALS.map(status) {
        let mut checks = Checks::new(None);
        assert!((0..300).all(|_| matches!(checks.judge_failure(ending).next, Next::SameStage)));
    }
}

#[test]
fn checks_stop_after_two_false_alarms_in_a_row() {
    let mut checks = Checks::new(None);
    for (snapshot, is_restored, are_useless) in [("9", 0, 0), ("5", 1, 0), ("9", 0, 0), ("9", 0, 1)] {
        assert!(matches!(checks.judge_answer("5", "7", true).next, Next::WholeSnapshot));
        assert_eq!((checks.note_snapshot(snapshot, "7"), checks.are_useless), (is_restored > 0, are_useless > 0));
    }
}

#[test]
fn differences_are_only_for_collections_where_they_save() {
    for (objects, is_worthwhile) in [(0, false), (3, false), (1000, true)] {
        let mut differences = Differences::default();
        differences.is_possible = true;
        differences.note_snapshot(objects);
        assert_eq!(differences.is_worthwhile(500), is_worthwhile);
    }
}

#[test]
fn evidence_from_a_cache_needs_a_drained_watch_and_from_etcd_does_not() {
    for (is_consistent, version, is_drained, is_current) in
        [(false, "9", false, false), (false, "9", true, true), (true, "9", false, true), (true, "8", true, false)]
    {
        let mut evidence = Evidence::wanted();
        evidence.note_check(Some("9"), is_consistent);
        assert_eq!(evidence.note_position(&at(version), is_drained), is_current);
    }
}

#[test]
fn a_listing_keeps_the_version_of_its_first_page() {
    let mut listing = Listing::new(false);
    assert_eq!(listing.turn(Page { version: "7".into(), next_token: "a".into() }), Ok(None));
    assert_eq!(listing.turn(Page { version: "9".into(), next_token: String::new() }), Ok(Some("7".into())));
}

#[test]
fn lists_that_are_turned_away_are_asked_for_again_unchanged() {
    for class in REFUSALS {
        let (mut lists, options) = (Lists::default(), WatchOptions::new());
        for _ in 0..20 {
            let mut listing = Listing::new(false);
            let request = lists.next_page(&options, "7", &mut listing, &Default::default());
            assert!(matches!(request, Request::List { version, limit: 0, .. } if version == "7"));
            assert!(matches!(lists.judge(&outcome(status(class), 15), &mut listing, &options).next, Next::List));
        }
    }
}

#[test]
fn pacing_can_skip_a_backoff_but_not_what_the_server_asked_for() {
    let mut pacing = Pacing::new((HOUR, HOUR), fastrand::Rng::with_seed(1));
    pacing.note_retry_after(20 * SECOND, Duration::ZERO);
    pacing.start(Wait::Backoff, Duration::ZERO);
    assert!((HOUR..2 * HOUR).contains(&pacing.ready_at()));
    pacing.start_over();
    assert!((20 * SECOND..25 * SECOND).contains(&pacing.ready_at()));
}

#[test]
fn the_page_size_falls_at_once_and_grows_by_steps() {
    let mut size = PageSize::default();
    assert!(size.note_cut(90, 60 * SECOND));
    assert_eq!(size.cap(500), 30);
    size.note_page(30, SECOND / 10, 500);
    assert_eq!(size.cap(500), 120);
}

#[test]
fn a_position_knows_its_witness_from_another_object_of_the_same_version() {
    for (name, sighting) in [("a", Sighting::Repeat), ("b", Sighting::OtherHistory)] {
        let mut position = at("7");
        assert_eq!(position.note_event(EventType::Added, &item("a", "9")), Sighting::New);
        position.note_reconnection();
        assert_eq!(position.resume(), "8");
        assert_eq!(position.note_event(EventType::Added, &item(name, "9")), sighting);
    }
}

#[test]
fn the_schedule_is_spread_over_half_a_day_and_put_off_only_by_a_consistent_read() {
    let schedule = |seed| Schedule::new(Relists::Daily, fastrand::Rng::with_seed(seed));
    let hours: std::collections::BTreeSet<_> =
        (0..200).map(|seed| schedule(seed).due_at().unwrap().as_secs() / 3600).collect();
    assert_eq!(hours, (12..23).collect());
    for is_consistent in [false, true] {
        let mut schedule = schedule(1);
        schedule.is_consistent = is_consistent;
        schedule.note_snapshot(true, 12 * HOUR);
        assert_eq!(schedule.due_at().unwrap() >= 24 * HOUR, is_consistent);
    }
}

#[test]
fn shedding_waits_for_a_bookmark_if_the_version_may_have_expired() {
    let mut shedding = Shedding::default();
    shedding.note_snapshot_request(false, Duration::ZERO);
    shedding.note_large_response();
    assert_eq!(shedding.due_at(SECOND), None);
    shedding.note_bookmark(60 * SECOND);
    assert_eq!(shedding.due_at(SECOND), Some(75 * SECOND));
}

#[test]
fn streams_are_given_up_for_good_only_if_the_server_rejects_them() {
    for (class, support) in [(Class::Rejected, Support::Useless), (Class::Forbidden, Support::Untried)] {
        let mut streams = Streams::new(true);
        assert!(matches!(streams.judge(&outcome(status(class), 0), 0, false).next, Next::List));
        assert_eq!(streams.support, support);
    }
}

#[test]
fn the_watchdog_counts_no_time_against_a_server_while_nothing_waits_for_it() {
    let mut watchdog = watch();
    watchdog.note_headers(Duration::ZERO);
    assert_eq!(watchdog.give_up_at(), None);
    watchdog.note_wait(HOUR);
    assert_eq!(watchdog.give_up_at(), Some(HOUR + 5 * SECOND));
}

#[test]
fn watches_trust_only_an_end_that_comes_on_time() {
    for (seconds, is_trusted) in [(50, false), (100, true), (200, false)] {
        let verdict = Watches::default().judge(&outcome(Ending::Closed, seconds), &at("7"), &WatchOptions::new());
        assert!(if is_trusted { matches!(verdict.next, Next::Watch) } else { matches!(verdict.next, Next::Reconnect) });
    }
}

//! The same programs, with only the import changed, see the same things and give the same warnings.
#![allow(clippy::duplicate_mod)]

use super::config_map;
use kube_informer::testing::{BodyEnd, Fault, RequestKind};
use serde_json::json;

#[path = "."]
mod theirs {
    use kube::runtime;
    pub mod operator;
    pub mod programs;
}

#[path = "."]
mod ours {
    use kube_informer::runtime;
    pub mod operator;
    pub mod programs;
}

/// What a program returns, and the level of each warning or error that it logs.
async fn observe<T>(program: impl Future<Output = T>) -> (T, Vec<String>) {
    let warnings = super::Warnings::capture();
    let seen = program.await;
    (seen, warnings.take().iter().map(|line| line.split(' ').next().unwrap().to_owned()).collect())
}

macro_rules! same {
    ($($test:ident: $program:ident sees $count:literal things;)*) => {$(
        #[tokio::test(start_paused = true)]
        async fn $test() {
            let (seen, warnings) = observe(ours::programs::$program()).await;
            assert_eq!(seen.len(), $count);
            assert_eq!((seen, warnings), observe(theirs::programs::$program()).await);
        }
    )*};
}

same! {
    a_reflector_behind_a_reader_is_the_same: reflector_behind_a_reader sees 4 things;
    a_hand_fed_writer_is_the_same: hand_fed_writer sees 14 things;
    a_dynamic_reflector_is_the_same: dynamic_reflector sees 16 things;
    shared_streams_are_the_same: shared_streams sees 8 things;
    late_deletes_are_the_same: late_deletes sees 3 things;
    a_bare_applier_is_the_same: bare_applier sees 4 things;
    limited_concurrency_is_the_same: limited_concurrency sees 9 things;
}

#[tokio::test(start_paused = true)]
async fn debounce_requeues_and_shutdown_are_the_same() {
    for seed in 0..30 {
        let timeline = ours::programs::random_timeline(seed).await;
        assert!(timeline.len() > 10, "seed {seed}: {timeline:?}");
        assert_eq!(timeline, theirs::programs::random_timeline(seed).await, "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_operator_is_the_same() {
    let (their_log, their_warnings) = observe(theirs::operator::run(crate::seeded::server().client())).await;
    let (our_log, our_warnings) = observe(ours::operator::run(crate::seeded::server().client())).await;
    assert_eq!(their_log, theirs::operator::EXPECTED);
    assert_eq!(our_log, ours::operator::EXPECTED);
    assert_eq!(our_warnings, their_warnings);
}

#[tokio::test(start_paused = true)]
async fn a_program_that_discards_errors_is_warned_of_the_same_failures() {
    use RequestKind::{ContinuedList, List, StreamingList, Watch};
    let forbidden = || Fault::status(403, "Forbidden");
    let event = |kind| format!("{}\n", json!({"type": kind, "object": config_map("a", "1")}));
    let faults = [
        (forbidden(), List, Some("WARN")),
        (forbidden(), ContinuedList, Some("WARN")),
        (forbidden(), Watch, Some("WARN")),
        (forbidden(), StreamingList, Some("WARN")),
        (forbidden().as_event(), Watch, Some("WARN")),
        (forbidden().as_event(), StreamingList, Some("WARN")),
        (Fault::raw(403, ["no entry"]), List, Some("WARN")),
        (Fault::raw(200, ["<html>"]), List, Some("WARN")),
        (Fault::raw(200, [event("ADDED"), event("DELETED")]).then(BodyEnd::Hang), StreamingList, Some("ERROR")),
        (Fault::status(401, "Unauthorized"), List, None),
        (Fault::status(404, "NotFound"), List, None),
        (Fault::status(500, "InternalError"), ContinuedList, None),
        (Fault::status(500, "InternalError"), Watch, None),
        (Fault::expired().as_event(), Watch, None),
        (Fault::refuse_connection(), List, None),
        (Fault::after_bytes(0, BodyEnd::Cut), Watch, None),
    ];
    for (case, (fault, kind, level)) in faults.into_iter().enumerate() {
        let client = || {
            let server = crate::seeded::server();
            ["a", "b"].iter().for_each(|name| _ = server.apply(&config_map(name, "1")).unwrap());
            server.inject(fault.clone().on(kind));
            server.client()
        };
        let (is_streaming, expected) = (kind == StreamingList, Vec::from_iter(level));
        assert_eq!(observe(theirs::programs::careless(client(), is_streaming)).await.1, expected, "kube, case {case}");
        assert_eq!(observe(ours::programs::careless(client(), is_streaming)).await.1, expected, "case {case}");
    }
}

/// Only a real connection ends in the middle of a chunk.
#[tokio::test]
async fn a_watch_that_is_cut_off_gives_the_same_warning() {
    macro_rules! warnings {
        ($runtime:ident) => {{
            let server = crate::seeded::server();
            let listening = server.listen().await.unwrap();
            server.inject(Fault::after_bytes(10, BodyEnd::Cut).on(RequestKind::Watch));
            server.apply(&config_map("a", "1")).unwrap();
            observe($runtime::programs::until_changed(listening.client().unwrap(), &server)).await.1
        }};
    }
    assert_eq!([warnings!(theirs), warnings!(ours)], [["WARN"]; 2]);
}

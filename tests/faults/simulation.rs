//! Seeded runs on simulated time that mix writes with every fault.
//!
//! `SIMULATION_SEEDS` is the number of runs for each subject, and `SIMULATION_FIRST_SEED` the seed of the first.

mod currency;
#[path = "../common/history.rs"]
mod history;
mod pacing;
mod reader;
mod restarts;
mod world;

use crate::subject::Subject;
use std::panic::catch_unwind;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} is not a number")))
}

fn simulate(subject: Subject, is_metered: bool) {
    let first = setting("SIMULATION_FIRST_SEED", 0);
    for seed in first..first + setting("SIMULATION_SEEDS", 100) {
        let outcome = catch_unwind(|| {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
            runtime.unwrap().block_on(world::run(subject, is_metered, seed));
        });
        assert!(outcome.is_ok(), "to repeat this failure, set SIMULATION_FIRST_SEED={seed} SIMULATION_SEEDS=1");
    }
}

#[test]
fn an_informer_and_its_listeners_converge() {
    simulate(Subject::Informer, false);
}

#[test]
fn a_metered_informer_converges_through_restarts() {
    simulate(Subject::Informer, true);
}

#[test]
fn a_watcher_and_its_store_converge() {
    simulate(Subject::Runtime, false);
}

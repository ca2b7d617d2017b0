//! Runs the library's threads in many orders, with shuttle. A lost wake-up shows as a deadlock.
//!
//! Threads switch at the library's locks. Atomics and tokio's primitives are taken to be correct.

mod dictionary;
mod listeners;
pub(crate) mod locks;
mod shutdown;

use shuttle::{
    Config, MaxSteps, Runner,
    scheduler::{PctScheduler, RandomScheduler},
};

/// Tries `schedules` random orders, and as many with a few long preemptions. `MODEL_CHECK_FACTOR` multiplies that.
fn check(schedules: usize, model: fn()) {
    let schedules = schedules * std::env::var("MODEL_CHECK_FACTOR").map_or(1, |factor| factor.parse().unwrap());
    let mut config = Config::new();
    (config.stack_size, config.max_steps) = (1 << 20, MaxSteps::FailAfter(50_000));
    locks::IS_CHECKING.set(true);
    Runner::new(RandomScheduler::new_from_seed(1, schedules), config.clone()).run(model);
    Runner::new(PctScheduler::new_from_seed(1, 3, schedules), config).run(model);
    locks::IS_CHECKING.set(false);
}

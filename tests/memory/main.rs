//! Bounds on live heap and tasks. Each test has a thread and a current-thread runtime, and is counted alone.

#[path = "../../examples/common/heap.rs"]
mod heap;
#[path = "../common/seeded.rs"]
mod seeded;
mod support;

mod churn;
mod density;
mod footprint;
mod incidents;
mod limits;
mod listeners;
mod observers;
mod report;
#[cfg(feature = "runtime")]
mod runtime;
mod sets;
mod views;

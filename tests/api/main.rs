//! Behaviour, through the public API.

mod recorder;
mod testing;
mod workqueue;
mod workqueue_limiters;
mod workqueue_metrics;

//! Behaviour, through the public API.

mod objects;
mod recorder;
mod testing;
mod warm_start;
mod workqueue;
mod workqueue_limiters;
mod workqueue_metrics;

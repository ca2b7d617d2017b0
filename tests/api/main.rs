//! Behaviour, through the public API.

mod recorder;
mod workqueue;
mod workqueue_limiters;
mod workqueue_metrics;

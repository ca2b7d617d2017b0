//! Behaviour, through the public API.

mod auto_traits;
mod consumers;
mod enqueue;
mod factory;
mod filters;
mod fixtures;
mod handlers;
mod informer_metrics;
#[path = "../common/late_watches.rs"]
mod late_watches;
mod lifecycle;
mod listeners;
mod metered;
mod mutation;
mod objects;
mod reads;
mod recorder;
mod report;
mod runtime;
mod scene;
#[path = "../common/seeded.rs"]
mod seeded;
mod shards;
mod store;
mod testing;
mod transforms;
mod trust;
mod until;
mod views;
mod warm_start;
mod warnings;
mod workqueue;
mod workqueue_limiters;
mod workqueue_metrics;
mod workqueue_stopping;

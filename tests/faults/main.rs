//! The reflector under faults: what it asks for, when, and whether the cache ends up right.

/// Makes a test on paused time of each `async fn(Subject)`, once for each subject.
macro_rules! on_each_subject {
    ($($script:ident),* $(,)?) => {
        on_each_subject!(informer: Informer, $($script),*);
        on_each_subject!(runtime: Runtime, $($script),*);
    };
    ($module:ident: $subject:ident, $($script:ident),*) => {
        mod $module {
            $(#[tokio::test(start_paused = true)]
            async fn $script() {
                super::$script(crate::subject::Subject::$subject).await;
            })*
        }
    };
}

mod backoff;
mod bodies;
mod consumers;
mod currency;
mod limits;
mod link;
mod odd_servers;
mod outages;
mod restores;
mod resuming;
mod rig;
mod secrecy;
#[path = "../common/seeded.rs"]
mod seeded;
mod simulation;
mod sink;
mod slowness;
mod snapshots;
mod sockets;
mod subject;
mod watches;

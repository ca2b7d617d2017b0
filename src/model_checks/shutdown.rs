//! A shutdown waits for all work that was accepted, and then returns.

use super::{check, locks::switch};
use crate::{EventHandler, Informer, State, testing::ApiServer, workqueue::WorkQueue};
use k8s_openapi::api::core::v1::Node;
use kube_client::{Api, core::ApiResource};
use shuttle::{future::block_on, thread};
use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
};

#[test]
fn no_callback_or_listener_outlives_the_shutdown_of_an_informer() {
    check(100, || {
        // Only this thread runs the tasks, and the others call in, as the threads of an application do.
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        let _context = runtime.enter();
        let server = ApiServer::new();
        server.put_raw(&ApiResource::erase::<Node>(&()), r#"{"metadata":{"name":"a"}}"#).unwrap();
        let informer = Informer::builder(Api::<Node>::all(server.client())).spawn();
        runtime.block_on(informer.wait_for_sync()).unwrap();

        let [has_returned, was_late] = [(); 2].map(|()| Arc::new(AtomicBool::new(false)));
        let [early, racing] = [(); 2].map(|()| {
            let (has_returned, was_late) = (has_returned.clone(), was_late.clone());
            EventHandler::new().on_event(move |_| {
                switch();
                was_late.fetch_or(has_returned.load(SeqCst), SeqCst);
            })
        });
        let _early = informer.add_event_handler(early).unwrap();
        let (adding, stopping, returned) = (informer.clone(), informer.clone(), has_returned.clone());
        let adder = thread::spawn(move || adding.add_event_handler(racing));
        let stopper = thread::spawn(move || {
            block_on(stopping.shutdown());
            returned.store(true, SeqCst);
            (stopping.stats().listeners, stopping.health().state)
        });
        while !has_returned.load(SeqCst) {
            runtime.block_on(tokio::task::yield_now());
            thread::yield_now();
        }
        let _racing = adder.join().unwrap();
        assert_eq!(stopper.join().unwrap(), (0, State::Stopped));
        runtime.block_on(tokio::task::yield_now());
        assert!(!was_late.load(SeqCst), "a callback ran after the shutdown");
    });
}

/// Workers that count the keys that they finish, and never hold the same key at once.
fn workers(queue: &WorkQueue<usize>, done: &Arc<[AtomicUsize; 2]>) -> [thread::JoinHandle<()>; 2] {
    let busy = Arc::new([const { AtomicBool::new(false) }; 2]);
    [(); 2].map(|()| {
        let (queue, done, busy) = (queue.clone(), done.clone(), busy.clone());
        thread::spawn(move || {
            while let Some(key) = block_on(queue.get()) {
                assert!(!busy[*key].swap(true, SeqCst), "two workers have one key");
                switch();
                done[*key].fetch_add(1, SeqCst);
                busy[*key].store(false, SeqCst);
            }
        })
    })
}

#[test]
fn a_drain_returns_once_every_accepted_key_is_done_and_releases_the_workers() {
    check(300, || {
        let (queue, done) = (WorkQueue::new(), Arc::default());
        let workers = workers(&queue, &done);
        let counts = || done.each_ref().map(|count: &AtomicUsize| count.load(SeqCst));
        queue.add(0);
        queue.add(1);
        let before_second_add = counts()[0];
        queue.add(0);
        block_on(queue.shut_down_with_drain());
        let at_return = counts();
        assert!(at_return[0] > before_second_add && at_return[1] == 1, "{at_return:?}");
        workers.into_iter().for_each(|worker| worker.join().unwrap());
        assert_eq!(counts(), at_return);
    });
}

#[test]
fn an_add_wakes_a_worker_and_a_plain_shutdown_wakes_them_all() {
    check(300, || {
        let (queue, done) = (WorkQueue::new(), Arc::default());
        let workers = workers(&queue, &done);
        (0..2).for_each(|key| queue.add(key));
        block_on(queue.flush());
        assert!(done.iter().all(|count| count.load(SeqCst) == 1));
        queue.shut_down();
        workers.into_iter().for_each(|worker| worker.join().unwrap());
    });
}

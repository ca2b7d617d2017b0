//! A listener on another thread is woken for whatever the publisher does, and its history stays legal.

use super::check;
use crate::{Event, Interner, Listener, ListenerOptions, listener::Publisher, object::Interned, store::Cache};
use futures::StreamExt;
use shuttle::{future::block_on, thread};
use std::collections::BTreeMap;

fn object(name: &str, generation: i64) -> Interned {
    let json = format!(r#"{{"metadata":{{"name":"{name}","generation":{generation}}}}}"#);
    Interner::new().intern::<()>(json.as_bytes(), None).unwrap().interned
}

fn commit(publisher: &mut Publisher, objects: &[(&str, i64)]) {
    objects.iter().for_each(|&(name, generation)| publisher.writer().stage(object(name, generation)));
    publisher.commit("1");
}

/// A thread subscribes at any moment during `writes`, and reads until it has synced and holds `expected`. The publisher
/// stays open meanwhile, so that only the wake-up for the last write can end the wait.
fn converge(options: ListenerOptions<()>, writes: fn(&mut Publisher), expected: &'static [(&str, i64)]) {
    let mut publisher = Publisher::new(Cache::new(String::new(), |error| panic!("{error}")).into());
    let hub = publisher.hub().clone();
    let reader = thread::spawn(move || {
        let (mut listener, mut held, mut has_synced) = (Listener::new(hub, options, None), BTreeMap::new(), false);
        while !(has_synced && held.iter().map(|(name, at)| (String::as_str(name), *at)).eq(expected.iter().copied())) {
            let event = block_on(listener.next()).unwrap();
            let (name, now) = event.object().map(|object| (object.name().to_owned(), object.generation())).unzip();
            let before = name.clone().zip(now.flatten()).and_then(|(name, now)| held.insert(name, now));
            match event {
                Event::Added { .. } => assert_eq!(before, None),
                Event::Updated { old, .. } => assert!(before == old.generation() && before < now.flatten()),
                Event::Deleted { .. } => assert!(held.remove(&name.unwrap()).is_some() && before.is_some()),
                Event::Synced => assert!(!std::mem::replace(&mut has_synced, true)),
                _ => {}
            }
        }
        listener
    });
    writes(&mut publisher);
    assert!(reader.join().unwrap().try_recv().is_none_or(|event| matches!(event, Event::Lagged { .. })));
}

fn burst(publisher: &mut Publisher) {
    commit(publisher, &[("a", 1), ("b", 1)]);
    publisher.put(object("a", 2));
    publisher.remove("b", None, "2");
    publisher.put(object("c", 3));
    publisher.put(object("a", 4));
}

#[test]
fn a_change_wakes_the_listener() {
    check(200, || converge(ListenerOptions::new(), burst, &[("a", 4), ("c", 3)]));
}

#[test]
fn an_overflow_needs_no_later_change_to_be_caught_up() {
    check(200, || converge(ListenerOptions::new().max_events(1), burst, &[("a", 4), ("c", 3)]));
}

#[test]
fn a_filter_applies_to_a_listener_that_joins_in_the_middle_of_a_change() {
    check(200, || {
        let options = ListenerOptions::new().max_events(1).filter(|object| object.name() == "a");
        converge(options, burst, &[("a", 4)]);
    });
}

#[test]
fn a_snapshot_wakes_the_listener() {
    fn writes(publisher: &mut Publisher) {
        commit(publisher, &[("a", 1), ("b", 1)]);
        publisher.put(object("a", 2));
        commit(publisher, &[("a", 3), ("c", 3)]);
    }
    check(200, || converge(ListenerOptions::new(), writes, &[("a", 3), ("c", 3)]));
}

#[test]
fn closing_ends_a_listener_after_its_events_and_a_wait_for_sync_that_never_comes() {
    check(200, || {
        let mut publisher = Publisher::new(Cache::new(String::new(), |error| panic!("{error}")).into());
        let (hub, other) = (publisher.hub().clone(), publisher.hub().clone());
        let reader = thread::spawn(move || block_on(Listener::<()>::new(hub, ListenerOptions::new(), None).count()));
        let waiter = thread::spawn(move || block_on(other.synced()));
        publisher.put(object("a", 1));
        drop(publisher);
        assert_eq!((reader.join().unwrap(), waiter.join().unwrap()), (1, false));
    });
}

//! Dictionary entries live exactly as long as their users, whichever threads encode and drop.

use super::{check, locks::switch};
use crate::{Interner, Object};
use shuttle::thread;

fn json(name: &str, flavour: usize) -> String {
    let text = ["apple", "lemon"][flavour].repeat(40);
    format!(r#"{{"metadata":{{"name":"{name}"}},"spec":{{"text":"{text}","again":["{text}",1]}}}}"#)
}

fn intern(interner: &Interner, json: String, similar: Option<&Object<()>>) -> Object<()> {
    let object = interner.intern(json.as_bytes(), similar).unwrap();
    switch();
    assert_eq!(object.to_json(), json.as_bytes());
    object
}

/// Objects that hold the dictionary's first entries. Admission is lossy, so it can take more than the usual few.
fn first_users(interner: &Interner) -> Vec<Object<()>> {
    let mut users = Vec::new();
    while interner.usage().fragments == 0 {
        users.push(intern(interner, json(&users.len().to_string(), 0), users.last()));
    }
    users
}

#[test]
fn an_entry_is_released_with_its_last_user_while_other_threads_encode() {
    check(100, || {
        let interner = Interner::new();
        let users = first_users(&interner);
        let encoders = [(users.last().cloned(), 0), (None, 0), (None, 1)].map(|(mut similar, flavour)| {
            let interner = interner.clone();
            // The other flavour takes over any id that is freed too early.
            thread::spawn(move || {
                for name in ["a", "b", "c"] {
                    let earlier = similar.take();
                    similar = Some(intern(&interner, json(name, flavour), earlier.as_ref()));
                }
            })
        });
        drop(users);
        encoders.into_iter().for_each(|encoder| encoder.join().unwrap());
        let usage = interner.usage();
        assert_eq!((usage.tapes, usage.fragments, usage.tape_bytes), (0, 0, 0));
    });
}

#[test]
fn versions_that_differ_in_a_timestamp_may_be_dropped_in_any_order() {
    fn beat(second: usize) -> String {
        let plain = json("beating", 0);
        format!(r#"{},"at":"2026-01-01T00:00:{second:02}Z"}}"#, &plain[..plain.len() - 1])
    }
    check(100, || {
        let interner = Interner::new();
        let users = first_users(&interner);
        let mut versions = vec![intern(&interner, beat(0), users.last())];
        (1..4).for_each(|second| versions.push(intern(&interner, beat(second), versions.last())));
        drop(users);
        let readers = versions.into_iter().enumerate().map(|(second, version)| {
            let interner = interner.clone();
            thread::spawn(move || {
                switch();
                assert!(interner.usage().fragments > 0);
                assert_eq!(version.to_json(), beat(second).as_bytes());
            })
        });
        readers.collect::<Vec<_>>().into_iter().for_each(|reader| reader.join().unwrap());
        let usage = interner.usage();
        assert_eq!((usage.tapes, usage.fragments), (0, 0));
    });
}

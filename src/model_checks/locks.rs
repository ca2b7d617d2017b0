//! parking_lot's locks, which inside a model check let shuttle switch threads before and after each hold.
//!
//! shuttle runs all its threads on the one that started it, so other tests are not affected.

use std::{
    cell::Cell,
    ops::{Deref, DerefMut},
};

thread_local! {
    pub(super) static IS_CHECKING: Cell<bool> = const { Cell::new(false) };
}

fn is_checking() -> bool {
    IS_CHECKING.get() && !std::thread::panicking()
}

/// Lets any other thread run.
pub(super) fn switch() {
    if is_checking() {
        shuttle::thread::sleep(std::time::Duration::ZERO);
    }
}

/// A deadlock shows as a check that runs out of steps.
fn acquire<G>(attempt: impl Fn() -> Option<G>, wait: impl FnOnce() -> G) -> Guard<G> {
    switch();
    while is_checking() {
        match attempt() {
            Some(guard) => return Guard(Some(guard)),
            None => shuttle::thread::yield_now(),
        }
    }
    Guard(Some(wait()))
}

pub(crate) struct Guard<G>(Option<G>);

impl<G> Drop for Guard<G> {
    fn drop(&mut self) {
        self.0 = None;
        switch();
    }
}

impl<G: Deref> Deref for Guard<G> {
    type Target = G::Target;

    fn deref(&self) -> &G::Target {
        self.0.as_ref().unwrap()
    }
}

impl<G: DerefMut> DerefMut for Guard<G> {
    fn deref_mut(&mut self) -> &mut G::Target {
        self.0.as_mut().unwrap()
    }
}

pub(crate) type MutexGuard<'a, T> = Guard<parking_lot::MutexGuard<'a, T>>;

#[derive(Debug, Default)]
pub(crate) struct Mutex<T>(parking_lot::Mutex<T>);

impl<T> Mutex<T> {
    pub const fn new(value: T) -> Self {
        Self(parking_lot::Mutex::new(value))
    }

    pub fn lock(&self) -> MutexGuard<'_, T> {
        acquire(|| self.0.try_lock(), || self.0.lock())
    }
}

#[derive(Debug, Default)]
pub(crate) struct RwLock<T>(parking_lot::RwLock<T>);

impl<T> RwLock<T> {
    pub fn read(&self) -> Guard<parking_lot::RwLockReadGuard<'_, T>> {
        acquire(|| self.0.try_read(), || self.0.read())
    }

    pub fn write(&self) -> Guard<parking_lot::RwLockWriteGuard<'_, T>> {
        acquire(|| self.0.try_write(), || self.0.write())
    }
}

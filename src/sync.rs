//! The locks of the library, in one place so that a model checker can replace them.

#[cfg(test)]
pub(crate) use crate::model_checks::locks::{Mutex, MutexGuard, RwLock};
#[cfg(not(test))]
pub(crate) use parking_lot::{Mutex, MutexGuard, RwLock};

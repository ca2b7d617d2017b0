//! The locks of the library, in one place so that a model checker can replace them.

pub(crate) use parking_lot::{Mutex, MutexGuard, RwLock};

//! The crate's locks, named in one place so that a model checker can stand in for them.
#[allow(unused_imports)]
pub(crate) use parking_lot::{Mutex, RwLock};

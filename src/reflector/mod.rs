//! List and watch, without a cache.
//!
//! Informers and the `runtime` module are built on this. Use a [`Reflector`] yourself to mirror a collection into
//! something else, such as a database.

mod driver;
mod ending;
mod failure;
mod fetch;
mod link;
mod location;
mod machine;
mod options;
mod pulse;
mod receiver;
mod request;
mod response;
mod screen;
mod selection;
mod shard;
mod sink;
mod source;

pub(crate) use driver::Driver;
pub(crate) use failure::Failure;
pub(crate) use location::{Location, check_namespace};
pub(crate) use machine::{Inheritance, Sizes};
pub use options::WatchOptions;
pub(crate) use pulse::Pulse;
pub(crate) use receiver::{Notice, Receiver, Step};
pub use shard::Shard;
pub use sink::{Reflector, Sink};
pub(crate) use source::Source;
#[cfg(feature = "runtime")]
pub(crate) use {
    ending::Ending,
    failure::{Cause, During},
    options::Relists,
};

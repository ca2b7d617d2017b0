//! What the targets in `fuzz/` need from inside the library. It is no part of the API.

pub use crate::informer::cache_file::oracle::check_cache_file;

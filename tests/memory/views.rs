//! What views hold.

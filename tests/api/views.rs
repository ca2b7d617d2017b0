//! Views and snapshots of a store.

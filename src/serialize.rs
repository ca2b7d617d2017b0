//! Typed objects to JSON.

//! Restarts on a metered link.

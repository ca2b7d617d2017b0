//! Metered links.

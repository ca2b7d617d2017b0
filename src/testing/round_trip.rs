//! Checks that a type survives being stored as JSON.

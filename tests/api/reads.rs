//! Reads of the stored form.

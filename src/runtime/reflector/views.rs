//! Views of a runtime store.

//! An in-process API server and seeded workloads.

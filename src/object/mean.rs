//! A running mean of sizes.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

#[derive(Default)]
pub(crate) struct Mean {
    sum: AtomicU64,
    count: AtomicU64,
}

impl Mean {
    pub fn note(&self, size: usize) {
        self.sum.fetch_add(size as u64, Relaxed);
        self.count.fetch_add(1, Relaxed);
    }

    pub fn get(&self) -> Option<usize> {
        self.sum.load(Relaxed).checked_div(self.count.load(Relaxed)).map(|mean| mean as usize)
    }
}

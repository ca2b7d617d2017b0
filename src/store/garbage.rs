//! What snapshots have made obsolete. Freeing a large store at once would block the runtime.

/// About a millisecond's worth of small allocations.
const FREED_PER_TURN: usize = 2048;

/// Each step of an iterator frees something, and gives about how many allocations that was.
#[derive(Default)]
pub(super) struct Garbage(Vec<Box<dyn Iterator<Item = usize> + Send + Sync>>);

impl Garbage {
    /// Each item counts as `weight` allocations.
    pub fn add<I>(&mut self, items: I, weight: usize)
    where
        I: IntoIterator<IntoIter: Send + Sync + 'static>,
    {
        let items = items.into_iter();
        if items.size_hint().1 != Some(0) {
            self.0.push(Box::new(items.map(move |_| weight)));
        }
    }

    /// Frees a turn's worth, and returns whether more is left.
    pub fn free_some(&mut self) -> bool {
        let mut freed = 0;
        while let Some(items) = self.0.last_mut() {
            match items.next() {
                Some(weight) if freed + weight >= FREED_PER_TURN => {
                    let_allocator_catch_up();
                    return true;
                }
                Some(weight) => freed += weight,
                None => drop(self.0.pop()),
            }
        }
        self.0.shrink_to_fit();
        false
    }
}

/// glibc puts off merging small free blocks until the next large request, and then merges them all: for a large store,
/// tens of milliseconds in one poll. A large request in each turn spreads that work too.
fn let_allocator_catch_up() {
    drop(std::hint::black_box(Vec::<u8>::with_capacity(4096)));
}

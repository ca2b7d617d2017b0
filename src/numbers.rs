//! Hands out small numbers, such as the slots of a store and the ids of a dictionary.

const WORD: usize = u64::BITS as usize;

/// The numbers that are in use, at a bit each.
#[derive(Default)]
pub(crate) struct Numbers {
    used: Vec<u64>,
    /// A bit for each word of `used` that has no number left.
    full: Vec<u64>,
}

impl Numbers {
    pub fn bytes(&self) -> usize {
        (self.used.capacity() + self.full.capacity()) * size_of::<u64>()
    }

    pub fn is_free(&self, number: usize) -> bool {
        self.used.get(number / WORD).is_none_or(|bits| bits >> (number % WORD) & 1 == 0)
    }

    /// Taking the lowest lets whatever is indexed by these numbers shrink when they are given back.
    pub fn lowest_free(&self) -> usize {
        self.lowest_free_past(0)
    }

    /// Leaves out the first `skipped` numbers, which must be a small multiple of 64.
    pub fn lowest_free_past(&self, skipped: usize) -> usize {
        debug_assert!(skipped.is_multiple_of(WORD) && skipped < WORD * WORD);
        let word = |words: &[u64], index: usize| words.get(index).copied().unwrap_or(0);
        let full = |index: usize| word(&self.full, index) | if index == 0 { (1 << (skipped / WORD)) - 1 } else { 0 };
        let group = (0..).take_while(|&index| full(index) == u64::MAX).count();
        let index = group * WORD + full(group).trailing_ones() as usize;
        index * WORD + word(&self.used, index).trailing_ones() as usize
    }

    pub fn take(&mut self, number: usize) {
        if set(&mut self.used, number) == u64::MAX {
            set(&mut self.full, number / WORD);
        }
    }

    pub fn give_back(&mut self, number: usize) {
        clear(&mut self.used, number);
        clear(&mut self.full, number / WORD);
    }
}

/// Returns the word that has the bit.
fn set(words: &mut Vec<u64>, bit: usize) -> u64 {
    words.resize(words.len().max(bit / WORD + 1), 0);
    words[bit / WORD] |= 1 << (bit % WORD);
    words[bit / WORD]
}

fn clear(words: &mut Vec<u64>, bit: usize) {
    if let Some(word) = words.get_mut(bit / WORD) {
        *word &= !(1 << (bit % WORD));
        trim(words, |&bits| bits == 0);
    }
}

/// Removes the vacant items at the end, and gives the memory back once most of it is spare.
pub(crate) fn trim<T>(items: &mut Vec<T>, is_vacant: impl Fn(&T) -> bool) {
    while items.pop_if(|item| is_vacant(item)).is_some() {}
    if items.len() <= items.capacity() / 4 {
        items.shrink_to(items.len() * 2);
    }
}

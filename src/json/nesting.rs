//! Finds the end of an object or array 64 bytes at a time, across any number of chunks.

use wide::u8x16;

pub(super) const BLOCK: usize = 64;

/// One bit for each byte of a block.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Masks {
    pub quotes: u64,
    pub backslashes: u64,
    pub opens: u64,
    pub closes: u64,
}

/// The state of a scan that began at an opening bracket. It counts brackets and validates nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Nesting {
    depth: u64,
    /// All ones inside a string.
    in_string: u64,
    /// One if the next byte follows a backslash.
    escaped: u64,
}

impl Nesting {
    /// Scans the next chunk, and returns the offset just past the closing bracket if it is there.
    pub fn advance(&mut self, bytes: &[u8]) -> Option<usize> {
        #[cfg(target_arch = "x86_64")]
        if let Some(avx2) = super::avx2::Avx2::detect() {
            return avx2.advance(self, bytes);
        }
        self.advance_portable(bytes)
    }

    /// With the 128-bit vectors that the target always has: SSE2, NEON, or none.
    fn advance_portable(&mut self, bytes: &[u8]) -> Option<usize> {
        self.advance_with(bytes, classify, prefix_xor)
    }

    #[inline(always)]
    pub(super) fn advance_with(
        &mut self,
        bytes: &[u8],
        classify: impl Fn(&[u8; BLOCK]) -> Masks,
        prefix_xor: impl Fn(u64) -> u64,
    ) -> Option<usize> {
        let (blocks, tail) = bytes.as_chunks::<BLOCK>();
        let mut state = *self;
        for (index, block) in blocks.iter().enumerate() {
            if let Some(end) = state.step(classify(block), BLOCK, &prefix_xor) {
                return Some(index * BLOCK + end);
            }
        }
        *self = state;
        if tail.is_empty() {
            return None;
        }
        let mut padded = [b' '; BLOCK];
        padded[..tail.len()].copy_from_slice(tail);
        self.step(classify(&padded), tail.len(), &prefix_xor).map(|end| blocks.len() * BLOCK + end)
    }

    #[inline(always)]
    fn step(&mut self, masks: Masks, len: usize, prefix_xor: impl Fn(u64) -> u64) -> Option<usize> {
        let mut quotes = masks.quotes;
        if masks.backslashes | self.escaped != 0 {
            // A run of backslashes escapes the next byte if its length is odd, that is, if that byte and the start of
            // the run differ in parity. Adding the start to the run carries to that byte.
            const EVEN: u64 = 0x5555_5555_5555_5555;
            let runs = masks.backslashes & !self.escaped;
            let starts = runs & !(runs << 1);
            let after_even_start = runs.wrapping_add(starts & EVEN) & !runs;
            let (after_odd_start, ends_mid_escape) = runs.overflowing_add(starts & !EVEN);
            let escaped = (after_even_start & !EVEN) | (after_odd_start & !runs & EVEN) | self.escaped;
            quotes &= !escaped;
            self.escaped = if len == BLOCK { ends_mid_escape.into() } else { escaped >> len & 1 };
        }
        let in_string = prefix_xor(quotes) ^ self.in_string;
        self.in_string = 0u64.wrapping_sub(in_string >> 63);
        let (opens, closes) = (masks.opens & !in_string, masks.closes & !in_string);
        let closed = u64::from(closes.count_ones());
        if closes != 0 && closed >= self.depth {
            let (mut pending, mut nth) = (closes, 1);
            while pending != 0 {
                let before = (pending - 1) & !pending;
                if self.depth + u64::from((opens & before).count_ones()) <= nth {
                    return Some(pending.trailing_zeros() as usize + 1);
                }
                pending &= pending - 1;
                nth += 1;
            }
        }
        self.depth = self.depth + u64::from(opens.count_ones()) - closed;
        None
    }
}

fn classify(block: &[u8; BLOCK]) -> Masks {
    let mut masks = Masks::default();
    for (index, lane) in block.as_chunks::<16>().0.iter().enumerate() {
        let bytes = u8x16::from_array(*lane);
        // Square and curly brackets differ in this one bit.
        let folded = bytes | u8x16::splat(0x20);
        let find = |bytes: u8x16, byte| u64::from(bytes.simd_eq(u8x16::splat(byte)).to_bitmask()) << (index * 16);
        masks.quotes |= find(bytes, b'"');
        masks.backslashes |= find(bytes, b'\\');
        masks.opens |= find(folded, b'{');
        masks.closes |= find(folded, b'}');
    }
    masks
}

fn prefix_xor(bits: u64) -> u64 {
    [1, 2, 4, 8, 16, 32].into_iter().fold(bits, |bits, shift| bits ^ bits << shift)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bytewise(bytes: &[u8]) -> Option<usize> {
        let (mut depth, mut in_string, mut escaped) = (0, false, false);
        for (at, &byte) in bytes.iter().enumerate() {
            match byte {
                b'"' if !escaped => in_string = !in_string,
                b'{' | b'[' if !in_string => depth += 1,
                b'}' | b']' if !in_string && depth == 1 => return Some(at + 1),
                b'}' | b']' if !in_string => depth -= 1,
                _ => {}
            }
            escaped = byte == b'\\' && !escaped;
        }
        None
    }

    #[test]
    fn vector_scans_agree_with_a_bytewise_scan_in_any_chunking() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut found = 0;
        for _ in 0..20_000 {
            let mut bytes = b"[[[[[[".to_vec();
            bytes.extend((0..rng.usize(..400)).map(|_| rng.choice(*b"{[}]]\"\\\\a;\xdb").unwrap()));
            let expected = bytewise(&bytes);
            found += usize::from(expected.is_some());
            let size = rng.usize(1..200);
            for advance in [Nesting::advance, Nesting::advance_portable] {
                let mut nesting = Nesting::default();
                let mut chunks = bytes.chunks(size).enumerate();
                let end = chunks.find_map(|(index, chunk)| Some(index * size + advance(&mut nesting, chunk)?));
                assert_eq!(end, expected, "{} in chunks of {size}", bytes.escape_ascii());
            }
        }
        assert!((1_000..19_000).contains(&found));
    }
}

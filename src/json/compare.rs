//! Compares texts that are mostly short, where a call to `memcmp` would cost more than the comparison.

use wide::u8x16;

#[inline(always)]
pub(crate) fn same(a: &[u8], b: &[u8]) -> bool {
    /// The first and the last `N` bytes, which may overlap.
    #[inline(always)]
    fn ends<const N: usize>(text: &[u8]) -> Option<([u8; N], [u8; N])> {
        Some((*text.first_chunk()?, *text.last_chunk()?))
    }
    let lanes_differ = |at: usize| {
        let lane = |text: &[u8]| u8x16::from_array(text[at..].first_chunk().copied().unwrap_or_default());
        lane(a) ^ lane(b)
    };
    let is_zero = |lane: u8x16| lane.simd_eq(u8x16::splat(0)).all();
    match a.len() {
        len if len != b.len() => false,
        65.. => a == b,
        len @ 33.. => is_zero(lanes_differ(0) | lanes_differ(16) | lanes_differ(len - 32) | lanes_differ(len - 16)),
        len @ 16.. => is_zero(lanes_differ(0) | lanes_differ(len - 16)),
        8.. => ends::<8>(a) == ends::<8>(b),
        4.. => ends::<4>(a) == ends::<4>(b),
        2.. => ends::<2>(a) == ends::<2>(b),
        _ => a.first() == b.first(),
    }
}

#[inline(always)]
pub(crate) fn strip_prefix<'a>(text: &'a [u8], prefix: &[u8]) -> Option<&'a [u8]> {
    let (start, rest) = text.split_at_checked(prefix.len())?;
    same(start, prefix).then_some(rest)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_difference_is_found_at_any_place_in_any_length() {
        for len in 0..100 {
            let text: Vec<u8> = (0..len).collect();
            assert!(super::same(&text, &text) && !super::same(&text, &[&text[..], &[0]].concat()));
            for at in 0..text.len() {
                let mut other = text.clone();
                other[at] ^= 0x80;
                assert!(!super::same(&text, &other), "{at} of {len}");
            }
        }
    }
}

//! Reads a string that is plain ASCII, as nearly all are, in one pass where its end and its encoding would take two.
#![allow(unsafe_code)]

use wide::u8x16;

/// The contents of the string that `bytes` starts with, if they are ASCII and have no escape.
#[inline]
pub(crate) fn ascii_string(bytes: &[u8]) -> Option<&str> {
    let text = bytes.strip_prefix(b"\"")?;
    let len = first_stop(text).filter(|&len| text[len] == b'"')?;
    debug_assert!(text[..len].is_ascii());
    // SAFETY: every byte with its top bit set is a stop, so all before the first stop are ASCII.
    Some(unsafe { str::from_utf8_unchecked(&text[..len]) })
}

/// The first quote, backslash or byte that is not ASCII.
#[inline(always)]
fn first_stop(text: &[u8]) -> Option<usize> {
    let stop_in = |lane: &[u8; 16]| {
        let lane = u8x16::from_array(*lane);
        let high = lane.max(u8x16::splat(0x80)).simd_eq(lane);
        let stops = (lane.simd_eq(u8x16::splat(b'"')) | lane.simd_eq(u8x16::splat(b'\\')) | high).to_bitmask();
        (stops != 0).then(|| stops.trailing_zeros() as usize)
    };
    let Some(last) = text.last_chunk() else {
        return text.iter().position(|byte| matches!(byte, b'"' | b'\\' | 0x80..));
    };
    let mut lanes = text.as_chunks().0.iter().enumerate();
    // The last lane overlaps bytes that have no stop.
    lanes.find_map(|(index, lane)| Some(index * 16 + stop_in(lane)?)).or_else(|| Some(text.len() - 16 + stop_in(last)?))
}

#[cfg(test)]
mod tests {
    use super::ascii_string;

    #[test]
    fn a_string_is_plain_only_with_no_odd_byte_at_any_place() {
        for (len, after) in (0..50).flat_map(|len| [(len, ""), (len, ",\"é\\\" and then some more\"")]) {
            let text = format!("\"{}\"{after}", "x".repeat(len)).into_bytes();
            assert_eq!(ascii_string(&text), Some(&*"x".repeat(len)));
            for (at, odd) in (1..=len).flat_map(|at| [(at, b'\\'), (at, 0x80), (at, 0xff)]) {
                let mut text = text.clone();
                text[at] = odd;
                assert_eq!(ascii_string(&text), None);
            }
        }
    }
}

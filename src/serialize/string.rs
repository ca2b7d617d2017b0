//! Writes strings that need no escape. Nearly all are short, so a loop or a call of `memcpy` would cost more than they do.

use wide::u8x16;

/// Appends `text` in quotes, unless it needs an escape.
#[inline]
pub(super) fn write_if_plain(json: &mut Vec<u8>, text: &[u8]) -> bool {
    match text.len() {
        1 => write_ends::<1>(json, text),
        2..4 => write_ends::<2>(json, text),
        4..8 => write_ends::<4>(json, text),
        8..16 => write_ends::<8>(json, text),
        16..=32 => write_ends::<16>(json, text),
        _ => write_long(json, text),
    }
}

/// For a text that its first and its last `N` bytes cover between them. Every move then has a fixed size.
#[inline(always)]
fn write_ends<const N: usize>(json: &mut Vec<u8>, text: &[u8]) -> bool {
    let (Some(first), Some(last)) = (text.first_chunk::<N>(), text.last_chunk::<N>()) else { return false };
    if needs_escape(first) | needs_escape(last) {
        return false;
    }
    let start = json.len();
    json.extend_from_slice(&[b'"'; 34]);
    let contents = &mut json[start + 1..][..text.len()];
    contents[..N].copy_from_slice(first);
    contents[text.len() - N..].copy_from_slice(last);
    json.truncate(start + text.len() + 2);
    true
}

fn write_long(json: &mut Vec<u8>, text: &[u8]) -> bool {
    let mut lanes = text.as_chunks::<16>().0.iter().chain(text.last_chunk());
    if lanes.any(needs_escape) {
        return false;
    }
    json.push(b'"');
    json.extend_from_slice(text);
    json.push(b'"');
    true
}

#[inline(always)]
fn needs_escape<const N: usize>(bytes: &[u8; N]) -> bool {
    let mut lane = [0; 16];
    lane[..N].copy_from_slice(bytes);
    let lane = u8x16::from_array(lane);
    let is_control = lane.min(u8x16::splat(0x1f)).simd_eq(lane);
    let found = is_control | lane.simd_eq(u8x16::splat(b'"')) | lane.simd_eq(u8x16::splat(b'\\'));
    found.to_bitmask() & ((1 << N) - 1) != 0
}

#[cfg(test)]
mod tests {
    use super::write_if_plain;

    #[test]
    fn a_string_is_written_whole_unless_any_byte_needs_an_escape() {
        for len in 0..70 {
            let (text, mut json) = (Vec::from_iter((b'a'..=0xff).take(len)), b"[".to_vec());
            assert!(write_if_plain(&mut json, &text));
            let expected = [b"[\"", &text[..], b"\""].concat();
            for (at, odd) in (0..len).flat_map(|at| [0, 0x1f, b'"', b'\\'].map(|odd| (at, odd))) {
                let mut text = text.clone();
                text[at] = odd;
                assert!(!write_if_plain(&mut json, &text));
            }
            assert_eq!(json, expected);
        }
    }
}

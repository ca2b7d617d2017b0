//! Takes the whitespace out of valid JSON, and puts it back.
//!
//! The record of what was taken is one byte for each whitespace character: its kind in the top two bits, and in the
//! other six the number of bytes since the previous one. A distance of 63 stands for that many bytes and no character.

use super::{is_space, string_end};

const KINDS: [u8; 4] = *b" \n\r\t";
const FAR: usize = 63;

/// The text without whitespace between its tokens, and the record that restores it.
pub(crate) fn compact(mut text: &[u8]) -> (Vec<u8>, Box<[u8]>) {
    let (mut compact, mut record, mut previous) = (Vec::with_capacity(text.len()), Vec::new(), 0);
    while let Some(&byte) = text.first() {
        let len = if byte == b'"' { string_end(text).unwrap_or(text.len()) } else { 1 };
        if is_space(byte) {
            let distance = compact.len() - std::mem::replace(&mut previous, compact.len());
            let kind = KINDS.iter().take_while(|&&kind| kind != byte).count();
            record.extend(std::iter::repeat_n(FAR as u8, distance / FAR));
            record.push(((kind << 6) | (distance % FAR)) as u8);
        } else {
            compact.extend_from_slice(&text[..len]);
        }
        text = &text[len..];
    }
    (compact, record.into())
}

/// How many characters a record stands for.
pub(crate) fn spacing_len(record: &[u8]) -> usize {
    record.iter().filter(|&&entry| usize::from(entry) != FAR).count()
}

/// The inverse of [`compact`].
pub(crate) fn restore_spacing(mut compact: &[u8], record: &[u8]) -> Vec<u8> {
    let mut text = Vec::with_capacity(compact.len() + record.len());
    for &entry in record {
        let distance = usize::from(entry) & FAR;
        text.extend_from_slice(compact.split_off(..distance).unwrap_or_default());
        if distance != FAR {
            text.push(KINDS[usize::from(entry >> 6)]);
        }
    }
    text.extend_from_slice(compact);
    text
}

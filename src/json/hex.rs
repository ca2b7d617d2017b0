//! Digests and UUIDs in lower-case hex, at two digits to a byte. The tape and the cache file both keep them so.

const NOT_HEX: u8 = 0xff;
const DIGITS: &[u8; 16] = b"0123456789abcdef";
const VALUES: [u8; 256] = {
    let (mut values, mut value) = ([NOT_HEX; 256], 0);
    while value < 16 {
        values[DIGITS[value] as usize] = value as u8;
        value += 1;
    }
    values
};

/// Shorter digests save too little.
const MIN_DIGEST: usize = 16;
const QUOTED_UUID: [u8; 38] = *b"\"00000000-0000-0000-0000-000000000000\"";
/// Where each pair of digits lies in that.
const UUID_PAIRS: [usize; 16] = [1, 3, 5, 7, 10, 12, 15, 17, 20, 22, 25, 27, 29, 31, 33, 35];

#[inline]
fn value(digit: u8) -> u8 {
    VALUES[usize::from(digit)]
}

#[inline]
pub(crate) fn is_digit(byte: u8) -> bool {
    value(byte) != NOT_HEX
}

/// The two digits of a byte.
#[inline]
pub(crate) fn pair(byte: u8) -> [u8; 2] {
    [DIGITS[usize::from(byte >> 4)], DIGITS[usize::from(byte & 15)]]
}

/// The bytes that an even number of digits stand for.
#[inline]
pub(crate) fn pack(digits: &[u8]) -> impl Iterator<Item = u8> {
    debug_assert!(digits.len().is_multiple_of(2) && digits.iter().copied().all(is_digit));
    digits.as_chunks().0.iter().map(|&[high, low]| value(high) << 4 | value(low))
}

/// Splits off the digest that `text` ends in, if that is worth packing. It has an even number of digits, at most `max`.
#[inline]
pub(crate) fn split_digest(text: &[u8], max: usize) -> Option<(&[u8], &[u8])> {
    let len = text.iter().rev().take(max).take_while(|&&byte| is_digit(byte)).count() / 2 * 2;
    (len >= MIN_DIGEST).then(|| text.split_at(text.len() - len))
}

/// The 16 bytes of a UUID in its usual spelling, without quotes.
#[inline]
pub(crate) fn pack_uuid(text: &[u8]) -> Option<[u8; 16]> {
    let text: &[u8; 36] = text.try_into().ok()?;
    let mut seen = 0;
    let bytes = UUID_PAIRS.map(|at| {
        let (high, low) = (value(text[at - 1]), value(text[at]));
        seen |= high | low;
        high << 4 | low
    });
    (seen != NOT_HEX && [8, 13, 18, 23].iter().all(|&at| text[at] == b'-')).then_some(bytes)
}

/// The inverse of [`pack_uuid`], with quotes.
#[inline]
pub(crate) fn unpack_uuid(bytes: &[u8]) -> [u8; 38] {
    let mut text = QUOTED_UUID;
    for (at, &byte) in UUID_PAIRS.into_iter().zip(bytes) {
        [text[at], text[at + 1]] = pair(byte);
    }
    text
}

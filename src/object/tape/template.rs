//! Long strings that differ between objects only in the object's name and in words with digits, as ids, URLs and
//! embedded JSON do. What is left without those is a template, and can be shared.
#![deny(unsafe_code)]

use crate::json::hex;
use wide::u8x16;

/// Marks in a template. JSON strings have no control characters, so no text is mistaken for a template.
const NAME: u8 = 1;
const WORD: u8 = 2;
/// Ends a template that is the start of a string, without its quote. The words are then a packed digest.
pub(super) const DIGEST: u8 = 3;
/// Lies between the words of one string.
const WORD_END: u8 = 0;
const WORTHWHILE: std::ops::Range<usize> = 40..64 * 1024;
const MAX_WORDS_LEN: usize = u8::MAX as usize;
/// A shorter name would be found by chance.
const MIN_NAME: usize = 6;

/// Less text than this is not worth a fragment.
const MIN_TEXT: usize = 6;

/// A valid string, cut in two.
pub(in crate::object) struct Template {
    /// What other objects may have too, with marks where the rest goes.
    pub text: Vec<u8>,
    pub words: Vec<u8>,
}

impl Template {
    /// Takes out the name and each word with a digit, if that leaves most of the quoted string.
    pub fn of_words(text: &[u8], name: Option<&[u8]>) -> Option<Self> {
        if !WORTHWHILE.contains(&text.len()) {
            return None;
        }
        let (mut template, mut words, mut at) = (Vec::with_capacity(text.len()), Vec::with_capacity(MAX_WORDS_LEN), 0);
        if let Some(name) = name.filter(|name| name.len() >= MIN_NAME) {
            while let Some(found) = find_name(&text[at..], name).map(|found| at + found) {
                take_words(&text[at..found], &mut template, &mut words)?;
                template.push(NAME);
                at = found + name.len();
            }
        }
        take_words(&text[at..], &mut template, &mut words)?;
        let has_words = words.pop().is_some();
        ((at > 0 || has_words) && words.len() * 2 < text.len()).then_some(Self { text: template, words })
    }

    /// Takes out the stretch in which a quoted string differs from another, if that is shorter than `max_len`. The
    /// stretch is widened to whole words, so that a third string is likely to give the same template.
    pub fn of_difference(text: &[u8], other: &[u8], max_len: usize) -> Option<Self> {
        let same_start = text.iter().zip(other).take_while(|(one, other)| one == other).count();
        let ends = text[same_start..].iter().rev().zip(other[same_start..].iter().rev());
        let same_end = ends.take_while(|(one, other)| one == other).count();
        let is_boundary = |byte: &u8| !byte.is_ascii_alphanumeric();
        let start = text[..same_start].iter().rposition(is_boundary)? + 1;
        let end = text.len() - same_end + text[text.len() - same_end..].iter().position(is_boundary)?;
        let make = || Self { text: [&text[..start], &[WORD], &text[end..]].concat(), words: text[start..end].into() };
        (end - start < max_len).then(make)
    }

    /// For the contents of a string that ends in a digest.
    pub fn of_digest(start: &[u8], digest: &[u8]) -> Option<Self> {
        (start.len() >= MIN_TEXT)
            .then(|| Self { text: [start, &[DIGEST]].concat(), words: hex::pack(digest).collect() })
    }
}

/// `memmem` would spend longer on preparing for the name than on searching a string of this size.
fn find_name(text: &[u8], name: &[u8]) -> Option<usize> {
    let (firsts, lasts) = (text.get(..text.len().checked_sub(name.len() - 1)?)?, &text[name.len() - 1..]);
    let is_match = |&at: &usize| text[at..].starts_with(name);
    let lanes = firsts.as_chunks().0.iter().zip(lasts.as_chunks().0).enumerate();
    let is = |lane: &[u8; 16], byte| u8x16::from_array(*lane).simd_eq(u8x16::splat(byte));
    let mut likely = lanes.filter(|(_, (first, last))| (is(first, name[0]) & is(last, name[name.len() - 1])).any());
    let in_lanes =
        likely.find_map(|(lane, _)| (lane * 16..lane * 16 + 16).find(|at| text[*at] == name[0] && is_match(at)));
    in_lanes.or_else(|| (firsts.len() / 16 * 16..firsts.len()).find(|at| text[*at] == name[0] && is_match(at)))
}

/// The position of the first byte in `low..=high`.
#[inline]
fn find_between(text: &[u8], low: u8, high: u8) -> Option<usize> {
    let (lanes, tail) = text.as_chunks::<16>();
    let matches = |lane: &[u8; 16]| {
        let offset = u8x16::from_array(*lane) - u8x16::splat(low);
        offset.min(u8x16::splat(high - low)).simd_eq(offset).to_bitmask()
    };
    match lanes.iter().map(matches).enumerate().find(|(_, found)| *found != 0) {
        Some((lane, found)) => Some(lane * 16 + found.trailing_zeros() as usize),
        None => Some(lanes.len() * 16 + tail.iter().position(|byte| (low..=high).contains(byte))?),
    }
}

fn take_words(mut text: &[u8], template: &mut Vec<u8>, words: &mut Vec<u8>) -> Option<()> {
    while let Some(digit) = find_between(text, b'0', b'9') {
        let start = text[..digit].iter().rposition(|byte| !byte.is_ascii_alphanumeric()).map_or(0, |before| before + 1);
        // Random text is one endless word, and slow to step through.
        let end = digit + text[digit..].iter().take(MAX_WORDS_LEN).take_while(|c| c.is_ascii_alphanumeric()).count();
        if words.len() + end - start >= MAX_WORDS_LEN {
            return None;
        }
        template.extend_from_slice(&text[..start]);
        template.push(WORD);
        words.extend_from_slice(&text[start..end]);
        words.push(WORD_END);
        text = &text[end..];
    }
    template.extend_from_slice(text);
    Some(())
}

/// The parts of the string in order, starting with one from the template and alternating with what fills it.
#[inline]
pub(super) fn parts<'a>(template: &'a [u8], words: &'a [u8], name: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
    let (mut words, mut rest, mut filling) = (words.split(|&byte| byte == WORD_END), Some(template), None);
    std::iter::from_fn(move || {
        filling.take().or_else(|| {
            let template = rest.take()?;
            let Some(mark) = find_between(template, NAME, WORD) else { return Some(template) };
            filling = if template[mark] == NAME { Some(name) } else { words.next() };
            rest = Some(&template[mark + 1..]);
            Some(&template[..mark])
        })
    })
}

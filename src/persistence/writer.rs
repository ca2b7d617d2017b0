//! Turns objects into a file. How it chooses its operations is free to change.

use super::format::*;
use crate::{
    json::{self, hex},
    object::Stored,
};
use std::{
    collections::HashMap,
    io::{self, Seek, Write},
    ops::Range,
};

const FLUSH_AT: usize = 64 << 10;
/// Shorter text takes no more room as a literal.
const MIN_COPY: usize = 4;

/// The objects must be `header.records` in number, and from one interner.
pub(super) fn write<'a>(
    file: &mut (impl Write + Seek),
    header: &Header,
    objects: impl Iterator<Item = &'a Stored>,
) -> io::Result<()> {
    file.write_all(&[0; PREAMBLE_LEN])?;
    let mut encoder = Encoder { out: header.binding.to_bytes(), ..Encoder::default() };
    put_number(&mut encoder.out, header.confirmed_millis);
    put_text(&mut encoder.out, &header.resource_version);
    put_number(&mut encoder.out, header.records);
    let (mut text, mut shared) = (Vec::new(), Vec::new());
    for object in objects {
        encoder.record(object, &mut text, &mut shared);
        if encoder.out.len() >= FLUSH_AT {
            encoder.flush(file)?;
        }
    }
    encoder.flush(file)?;
    file.rewind()?;
    file.write_all(&preamble(encoder.checksum.finalize(), encoder.flushed))
}

#[derive(Default)]
struct Encoder {
    out: Vec<u8>,
    flushed: u64,
    checksum: crc32fast::Hasher,
    /// The file's number for each of the interner's fragments.
    fragments: HashMap<u64, u64, ahash::RandomState>,
    /// The length of the records before this one.
    expanded: u64,
    /// How much of this record's text the operations so far stand for.
    done: usize,
}

impl Encoder {
    fn flush(&mut self, file: &mut impl Write) -> io::Result<()> {
        self.checksum.update(&self.out);
        self.flushed += self.out.len() as u64;
        file.write_all(&self.out)?;
        self.out.clear();
        Ok(())
    }

    /// `text` and `shared` are scratch space.
    fn record(&mut self, object: &Stored, text: &mut Vec<u8>, shared: &mut Vec<(u64, Range<usize>)>) {
        let head = object.head();
        let key = Some(object.key()).filter(|key| *key != head.key());
        text.clear();
        let identity =
            [key.unwrap_or_default(), head.namespace(), head.name(), head.uid(), head.version()].map(|field| {
                text.extend_from_slice(field.as_bytes());
                text.len() - field.len()..text.len()
            });
        let json_start = text.len();
        object.write_json_noting_shared(text, |id, span| shared.push((id, span)));
        put_number(&mut self.out, key.map_or(0, |key| key.len() as u64 + 1));
        for len in identity[1..].iter().map(Range::len).chain([text.len() - json_start]) {
            put_number(&mut self.out, len as u64);
        }

        self.done = 0;
        self.patterned(text, identity[3].clone(), 0);
        let mut gap_start = json_start;
        for (id, span) in shared.drain(..).filter(|(_, span)| !span.is_empty()) {
            self.strings(text, gap_start..span.start, &identity);
            gap_start = span.end;
            self.fragment(text, id, span);
        }
        self.strings(text, gap_start..text.len(), &identity);
        self.literal(&text[self.done..]);
        self.expanded += text.len() as u64;
    }

    /// Whether a reference may stand for the text up to `end`. If not, it goes out as a literal, which earns room.
    fn may_expand_to(&self, end: usize) -> bool {
        self.expanded + end as u64 <= (self.flushed + self.out.len() as u64) * MAX_EXPANSION
    }

    fn fragment(&mut self, text: &[u8], id: u64, span: Range<usize>) {
        match self.fragments.get(&id) {
            Some(&number) if self.may_expand_to(span.end) => {
                let comma = self.advance(text, span);
                put_number(&mut self.out, number << FRAGMENT_SHIFT | comma);
            }
            // Written now, so that the room which it earns counts for the rest of the record.
            Some(_) => {
                self.literal(&text[self.done..span.end]);
                self.done = span.end;
            }
            None => {
                self.fragments.insert(id, self.fragments.len() as u64);
                let comma = self.advance(text, span.clone());
                self.operation(DEFINE, span.len(), comma);
                self.out.extend_from_slice(&text[span]);
            }
        }
    }

    /// Shortens the strings in `gap` that repeat the identity or are regular. The rest waits to become a literal.
    fn strings(&mut self, text: &[u8], mut gap: Range<usize>, identity: &[Range<usize>]) {
        // Between two shared parts of one string, a gap is a single word.
        if self.copy(text, gap.clone(), identity, 0) {
            return;
        }
        while let Some(string) = next_string(text, gap.clone()) {
            gap.start = string.end + 1;
            if !self.copy(text, string.clone(), identity, QUOTED)
                && !self.patterned(text, string.clone(), QUOTED)
                && let Some((start, digest)) = hex::split_digest(&text[string.clone()], usize::MAX)
            {
                let quoted = if start.is_empty() { QUOTED } else { 0 };
                self.packed(text, string.start + start.len()..string.end, HEX, digest.len() / 2, quoted);
                self.out.extend(hex::pack(digest));
            }
        }
    }

    /// Writes a copy, if `span` repeats a field of the identity.
    fn copy(&mut self, text: &[u8], span: Range<usize>, identity: &[Range<usize>], quoted: u64) -> bool {
        let quote = usize::from(quoted != 0);
        let is_original =
            |field: &&Range<usize>| span.len() >= MIN_COPY && text[(*field).clone()] == text[span.clone()];
        let Some(original) = identity.iter().find(is_original).filter(|_| self.may_expand_to(span.end + quote)) else {
            return false;
        };
        let comma = self.advance(text, span.start - quote..span.end + quote);
        self.operation(COPY, span.len(), comma | quoted);
        put_number(&mut self.out, original.start as u64);
        true
    }

    /// Writes a UUID or a time, if `span` is one.
    fn patterned(&mut self, text: &[u8], span: Range<usize>, quoted: u64) -> bool {
        if let Some(uuid) = hex::pack_uuid(&text[span.clone()]) {
            self.packed(text, span, UUID, 0, quoted);
            self.out.extend(uuid);
        } else if let Some(digits) = time_digits(&text[span.clone()]) {
            self.packed(text, span, TIME, 0, quoted);
            self.out.extend(hex::pack(&digits));
        } else {
            return false;
        }
        true
    }

    /// Writes the operation for `span`. Its packed digits must follow.
    fn packed(&mut self, text: &[u8], span: Range<usize>, kind: u64, argument: usize, quoted: u64) {
        let quote = usize::from(quoted != 0);
        let comma = self.advance(text, span.start - quote..span.end + quote);
        self.operation(kind, argument, comma | quoted);
    }

    /// Writes what is waiting before `span`, and returns the comma bit for the operation that must now follow.
    fn advance(&mut self, text: &[u8], span: Range<usize>) -> u64 {
        let waiting = &text[self.done..span.start];
        let without_comma = waiting.strip_suffix(b",");
        self.literal(without_comma.unwrap_or(waiting));
        self.done = span.end;
        if without_comma.is_some() { COMMA } else { 0 }
    }

    fn literal(&mut self, text: &[u8]) {
        let (text, flags) = match text {
            [] => return,
            [b',', b'"', inner @ .., b'"'] if !inner.is_empty() => (inner, COMMA | QUOTED),
            [b'"', inner @ .., b'"'] if !inner.is_empty() => (inner, QUOTED),
            [b',', rest @ ..] if !rest.is_empty() => (rest, COMMA),
            text => (text, 0),
        };
        self.operation(LITERAL, text.len(), flags);
        self.out.extend_from_slice(text);
    }

    fn operation(&mut self, kind: u64, argument: usize, flags: u64) {
        put_number(&mut self.out, (argument as u64) << ARGUMENT_SHIFT | kind << KIND_SHIFT | INLINE | flags);
    }
}

fn time_digits(text: &[u8]) -> Option<[u8; 14]> {
    let fits = |(&byte, &wanted): (&u8, &u8)| if wanted == b'x' { hex::is_digit(byte) } else { byte == wanted };
    let is_time = text.len() == TIME_PATTERN.len() && text.iter().zip(TIME_PATTERN).all(fits);
    let mut digits = text.iter().copied().filter(|&byte| hex::is_digit(byte));
    is_time.then(|| std::array::from_fn(|_| digits.next().unwrap_or_default()))
}

/// What lies between the quotes of the first string in `within`.
fn next_string(text: &[u8], within: Range<usize>) -> Option<Range<usize>> {
    let quote = within.start + memchr::memchr(b'"', &text[within.clone()])?;
    Some(quote + 1..quote + json::string_end(&text[quote..within.end])? - 1)
}

//! Steps over JSON text without validating it: exact on valid input, harmless on any other.

use super::{Nesting, string_end};

pub(crate) fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\n' | b'\r' | b'\t')
}

/// The length of the value that `bytes` starts with.
#[inline]
pub(crate) fn value_end(bytes: &[u8]) -> Option<usize> {
    match bytes {
        [b'"', ..] => string_end(bytes),
        [b'{', b'}', ..] | [b'[', b']', ..] => Some(2),
        [b'{' | b'[', ..] => Nesting::default().advance(bytes),
        _ => {
            let end = bytes.iter().position(|&byte| matches!(byte, b',' | b'}' | b']') || is_space(byte));
            Some(end.unwrap_or(bytes.len())).filter(|&end| end > 0)
        }
    }
}

/// A position in JSON text. Each method skips the whitespace before what it reads.
#[derive(Clone, Copy, Default)]
pub(crate) struct Cursor<'a> {
    rest: &'a [u8],
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a [u8]) -> Self {
        Self { rest: text }
    }

    pub fn len(&self) -> usize {
        self.rest.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.rest.is_empty()
    }

    #[inline]
    pub fn peek(&mut self) -> Option<u8> {
        while let [first, rest @ ..] = self.rest {
            if !is_space(*first) {
                return Some(*first);
            }
            self.rest = rest;
        }
        None
    }

    /// Consumes `byte` if it comes next.
    #[inline]
    pub fn eat(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        if found {
            self.rest = &self.rest[1..];
        }
        found
    }

    /// The next member's key with its quotes, leaving the cursor at its value.
    #[inline]
    pub fn key(&mut self) -> Option<&'a [u8]> {
        self.eat(b',');
        if self.peek()? != b'"' {
            return None;
        }
        let key = self.rest.split_off(..string_end(self.rest)?)?;
        self.eat(b':').then_some(key)
    }

    /// The value at the cursor, or the next element of an array.
    #[inline]
    pub fn value(&mut self) -> Option<&'a [u8]> {
        self.eat(b',');
        self.peek()?;
        self.rest.split_off(..value_end(self.rest)?)
    }
}

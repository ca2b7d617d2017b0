//! Checks JSON against the grammar, at any depth.

use super::{
    is_space,
    string::{code_unit, next_special},
};

/// Why a text is not acceptable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Invalid {
    Syntax { at: usize },
    TooDeep,
}

/// What validation learns about a valid text.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Shape {
    pub depth: usize,
    /// Whether there is whitespace between tokens.
    pub spaced: bool,
}

/// The length of the valid string that `bytes` starts with.
#[inline]
pub(crate) fn checked_string_end(bytes: &[u8]) -> Option<usize> {
    if *bytes.first()? != b'"' {
        return None;
    }
    let mut at = 1;
    loop {
        at = next_special(bytes, at)?;
        at += match &bytes[at..] {
            [b'"', ..] => return Some(at + 1),
            [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => 2,
            escape => code_unit(escape).map(|_| 6)?,
        };
    }
}

/// The length of the valid string, number or keyword that `bytes` starts with.
#[inline]
pub(crate) fn checked_scalar_end(bytes: &[u8]) -> Option<usize> {
    match bytes {
        [b'"', ..] => checked_string_end(bytes),
        [b't', b'r', b'u', b'e', ..] | [b'n', b'u', b'l', b'l', ..] => Some(4),
        [b'f', b'a', b'l', b's', b'e', ..] => Some(5),
        _ => number_end(bytes),
    }
}

fn number_end(bytes: &[u8]) -> Option<usize> {
    let digits_end = |from: usize| {
        let count = bytes.get(from..)?.iter().take_while(|byte| byte.is_ascii_digit()).count();
        (count > 0).then_some(from + count)
    };
    let mut at = usize::from(bytes.first() == Some(&b'-'));
    at = if bytes.get(at) == Some(&b'0') { at + 1 } else { digits_end(at)? };
    if bytes.get(at) == Some(&b'.') {
        at = digits_end(at + 1)?;
    }
    if matches!(bytes.get(at), Some(b'e' | b'E')) {
        at = digits_end(at + 1 + usize::from(matches!(bytes.get(at + 1), Some(b'+' | b'-'))))?;
    }
    Some(at)
}

/// Checks that `text` is exactly one value, nested at most `max_depth` levels.
pub(crate) fn validate(text: &[u8], max_depth: usize) -> Result<Shape, Invalid> {
    let mut scan = Scan { text, at: 0, shape: Shape::default() };
    let mut closers = Vec::new();
    loop {
        if let Some(opener @ (b'{' | b'[')) = scan.peek() {
            if closers.len() == max_depth {
                return Err(Invalid::TooDeep);
            }
            scan.at += 1;
            closers.push(opener + 2);
            scan.shape.depth = scan.shape.depth.max(closers.len());
            if scan.peek() != Some(opener + 2) {
                if opener == b'{' {
                    scan.key()?;
                }
                continue;
            }
        } else {
            scan.token(checked_scalar_end)?;
        }
        while closers.last().is_some_and(|&closer| scan.peek() == Some(closer)) {
            scan.at += 1;
            closers.pop();
        }
        let Some(&closer) = closers.last() else {
            return if scan.peek().is_none() { Ok(scan.shape) } else { Err(Invalid::Syntax { at: scan.at }) };
        };
        scan.punctuation(b',')?;
        if closer == b'}' {
            scan.key()?;
        }
    }
}

struct Scan<'a> {
    text: &'a [u8],
    at: usize,
    shape: Shape,
}

impl Scan<'_> {
    #[inline]
    fn peek(&mut self) -> Option<u8> {
        while is_space(*self.text.get(self.at)?) {
            self.shape.spaced = true;
            self.at += 1;
        }
        Some(self.text[self.at])
    }

    #[inline]
    fn token(&mut self, end: impl Fn(&[u8]) -> Option<usize>) -> Result<(), Invalid> {
        self.peek();
        self.at += end(&self.text[self.at..]).ok_or(Invalid::Syntax { at: self.at })?;
        Ok(())
    }

    #[inline]
    fn punctuation(&mut self, byte: u8) -> Result<(), Invalid> {
        self.token(|rest| (rest.first() == Some(&byte)).then_some(1))
    }

    #[inline]
    fn key(&mut self) -> Result<(), Invalid> {
        self.token(checked_string_end)?;
        self.punctuation(b':')
    }
}

//! Turns a file back into objects. It trusts nothing, since a checksum is easily forged.

use super::{binding::Binding, format::*};
use crate::{
    error::{Error, ErrorKind},
    json::hex,
    object::{Interned, Interner},
    wire::Head,
};

/// The checksum and the length of the body, from the first [`PREAMBLE_LEN`] bytes of a file, or all if it has fewer.
pub(super) fn read_preamble(start: &[u8]) -> Result<(u32, u64), Error> {
    if !start.iter().zip(&MAGIC).all(|(found, wanted)| found == wanted) {
        return Err(problem("it is not a cache file"));
    }
    fn field<const N: usize>(start: &[u8], at: usize) -> Result<[u8; N], Error> {
        let field = start.get(at..).and_then(<[u8]>::first_chunk).copied();
        field.ok_or_else(|| problem(format!("it is truncated, to {} bytes", start.len())))
    }
    match u32::from_le_bytes(field(start, 8)?) {
        0 => Err(corrupt("its version is 0")),
        VERSION => Ok((u32::from_le_bytes(field(start, 12)?), u64::from_le_bytes(field(start, 16)?))),
        newer => Err(problem(format!("it is newer: its format is version {newer}, and this library reads {VERSION}"))),
    }
}

pub(crate) struct Reader<'a> {
    rest: &'a [u8],
    records_left: u64,
    expansion_left: u64,
    max_object_bytes: usize,
    fragments: Vec<&'a [u8]>,
    text: Vec<u8>,
    previous: Option<Interned>,
}

pub(crate) enum Record {
    Object(Interned),
    /// The object under this key is past a limit, which may have been lowered since the file was saved.
    Refused(String, Error),
}

impl<'a> Reader<'a> {
    /// `body` has passed its checksum.
    pub fn new(body: &'a [u8], max_object_bytes: usize) -> Result<(Header, Self), Error> {
        let mut reader = Self {
            rest: body,
            records_left: 0,
            expansion_left: (body.len() as u64).saturating_mul(MAX_EXPANSION),
            max_object_bytes,
            fragments: Vec::new(),
            text: Vec::new(),
            previous: None,
        };
        let mut binding = Binding(Vec::new());
        for _ in 0..reader.number()? {
            let setting = (reader.string()?, reader.string()?);
            if binding.0.last().is_some_and(|last| *last >= setting) {
                return Err(corrupt("its settings are out of order"));
            }
            binding.0.push(setting);
        }
        let (confirmed_millis, resource_version) = (reader.number()?, reader.string()?);
        reader.records_left = reader.number()?;
        Ok((Header { binding, confirmed_millis, resource_version, records: reader.records_left }, reader))
    }

    pub fn next(&mut self, interner: &Interner) -> Result<Option<Record>, Error> {
        if self.records_left == 0 {
            return if self.rest.is_empty() { Ok(None) } else { Err(corrupt("bytes follow the last record")) };
        }
        self.records_left -= 1;
        let key_field = self.number()?;
        let lens = [key_field.saturating_sub(1), self.number()?, self.number()?, self.number()?, self.number()?];
        let (identity_len, json_len) = (lens.into_iter().fold(0, u64::saturating_add), self.number()?);
        if identity_len > MAX_IDENTITY {
            return Err(corrupt("an identity is too long"));
        }
        let len = identity_len.saturating_add(json_len);
        self.expansion_left = self.expansion_left.checked_sub(len).ok_or_else(|| corrupt("it expands too far"))?;
        let is_oversized = json_len > self.max_object_bytes as u64;
        self.expand(len, if is_oversized { identity_len } else { len })?;

        let mut rest = &self.text[..];
        let [key, namespace, name, uid, version] = lens.map(|len| {
            let field = rest.split_off(..len as usize).and_then(|field| str::from_utf8(field).ok());
            field.ok_or_else(|| corrupt("an identity is not UTF-8"))
        });
        let (key, head) = (key?, Head::new(namespace?, name?, uid?, version?));
        let key = if key_field == 0 { head.key() } else { key };
        let object = if is_oversized {
            let message = format!("larger than the limit of {} bytes", self.max_object_bytes);
            Err(Error::new(ErrorKind::LimitExceeded, message))
        } else {
            interner.intern_item(rest, &head, key, self.previous.as_deref(), None)
        };
        match object {
            Ok(object) => Ok(Some(Record::Object(self.previous.insert(object).clone()))),
            Err(error) if error.kind() == ErrorKind::LimitExceeded => {
                Ok(Some(Record::Refused(key.to_owned(), error.with_key(key))))
            }
            Err(_) => Err(corrupt("a record is not a valid object").with_key(key)),
        }
    }

    /// Runs the operations of a record of `len` bytes. It stops adding to `text` once that has `wanted` of them.
    fn expand(&mut self, len: u64, wanted: u64) -> Result<(), Error> {
        self.text.clear();
        let mut done = 0;
        while done < len {
            let operation = self.number()?;
            let (piece, piece_len) = self.piece(operation, done)?;
            let (comma, quoted) = (operation & COMMA != 0, operation & (INLINE | QUOTED) == INLINE | QUOTED);
            let is_wanted = done < wanted;
            done += u64::from(comma) + 2 * u64::from(quoted) + piece_len;
            if piece_len == 0 || done > len {
                return Err(corrupt("an operation is empty, or runs past its record"));
            }
            if !is_wanted {
                continue;
            }
            let text = &mut self.text;
            text.extend(comma.then_some(b','));
            text.extend(quoted.then_some(b'"'));
            match piece {
                Piece::Text(bytes) => text.extend_from_slice(bytes),
                Piece::Copy { start } => text.extend_from_within(start as usize..(start + piece_len) as usize),
                Piece::Hex(bytes) => text.extend(bytes.iter().flat_map(|&byte| hex::pair(byte))),
                Piece::Uuid(bytes) => text.extend_from_slice(&hex::unpack_uuid(bytes)[1..=UUID_LEN]),
                Piece::Time(bytes) => {
                    let mut digits = bytes.iter().flat_map(|&byte| hex::pair(byte));
                    text.extend(
                        TIME_PATTERN.iter().map(|&byte| if byte == b'x' { digits.next().unwrap_or(0) } else { byte }),
                    );
                }
            }
            text.extend(quoted.then_some(b'"'));
        }
        Ok(())
    }

    /// What an operation stands for and how long that is, when the record so far has `done` bytes.
    #[inline]
    fn piece(&mut self, operation: u64, done: u64) -> Result<(Piece<'a>, u64), Error> {
        if operation & INLINE == 0 {
            let fragment = usize::try_from(operation >> FRAGMENT_SHIFT).ok().and_then(|at| self.fragments.get(at));
            let fragment = fragment.ok_or_else(|| corrupt("a fragment is not defined"))?;
            return Ok((Piece::Text(fragment), fragment.len() as u64));
        }
        Ok(match (operation >> KIND_SHIFT & KIND_MASK, operation >> ARGUMENT_SHIFT) {
            (LITERAL, len) => (Piece::Text(self.bytes(len)?), len),
            (DEFINE, len) => {
                let fragment = self.bytes(len)?;
                self.fragments.push(fragment);
                (Piece::Text(fragment), len)
            }
            (COPY, len) => match self.number()? {
                start if start.saturating_add(len) <= done => (Piece::Copy { start }, len),
                _ => return Err(corrupt("a copy reaches past what is there")),
            },
            (HEX, len) => (Piece::Hex(self.bytes(len)?), 2 * len),
            (UUID, 0) => (Piece::Uuid(self.bytes(16)?), UUID_LEN as u64),
            (TIME, 0) => (Piece::Time(self.bytes(7)?), TIME_PATTERN.len() as u64),
            _ => return Err(corrupt("an operation is unknown")),
        })
    }

    #[inline]
    fn number(&mut self) -> Result<u64, Error> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let byte = *self.rest.split_off_first().ok_or_else(ends_early)?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 && (shift < 63 || byte <= 1) {
                return Ok(number);
            }
        }
        Err(corrupt("a number is too large"))
    }

    #[inline]
    fn bytes(&mut self, len: u64) -> Result<&'a [u8], Error> {
        usize::try_from(len).ok().and_then(|len| self.rest.split_off(..len)).ok_or_else(ends_early)
    }

    fn string(&mut self) -> Result<String, Error> {
        let len = self.number()?;
        str::from_utf8(self.bytes(len)?).map(str::to_owned).map_err(|_| corrupt("its header is not UTF-8"))
    }
}

enum Piece<'a> {
    Text(&'a [u8]),
    Copy { start: u64 },
    Hex(&'a [u8]),
    Uuid(&'a [u8]),
    Time(&'a [u8]),
}

fn ends_early() -> Error {
    corrupt("it ends in the middle of a field")
}

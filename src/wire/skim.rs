//! Picks the identity out of an object or event that is too large to keep, wherever in it `metadata` lies.

use crate::json::StringScan;

const CONTAINERS: [&[u8]; 2] = [b"\"object\"", b"\"metadata\""];
const STRINGS: [&[u8]; 7] =
    [b"\"type\"", b"\"kind\"", b"\"apiVersion\"", b"\"name\"", b"\"namespace\"", b"\"uid\"", b"\"resourceVersion\""];
const MAX_STRING: usize = 4096;
const MAX_KEPT: usize = 64 * 1024;

/// Builds a small JSON object with only the members that are named above.
#[derive(Default)]
pub(super) struct Skimmer {
    kept: Vec<u8>,
    /// Open containers whose members are candidates, and open containers inside those that are being skipped.
    entered: usize,
    skipped: usize,
    in_string: bool,
    scan: StringScan,
    string: Vec<u8>,
    /// The key whose value comes next.
    key: Vec<u8>,
}

impl Skimmer {
    pub fn feed(&mut self, mut bytes: &[u8]) {
        while let Some(&byte) = bytes.first() {
            let len = if self.in_string {
                self.string_bytes(bytes)
            } else {
                self.structure(byte);
                1
            };
            bytes = &bytes[len..];
        }
    }

    pub fn finish(self) -> Vec<u8> {
        self.kept
    }

    fn string_bytes(&mut self, bytes: &[u8]) -> usize {
        let end = self.scan.advance(bytes);
        let len = end.unwrap_or(bytes.len());
        self.string.extend_from_slice(&bytes[..len.min(MAX_STRING - self.string.len())]);
        self.in_string = end.is_none();
        if !self.in_string && self.string.len() < MAX_STRING && self.wants(&STRINGS) {
            let value = std::mem::take(&mut self.string);
            self.keep_member(&value);
        }
        len
    }

    fn structure(&mut self, byte: u8) {
        match byte {
            b'"' => {
                self.in_string = true;
                self.string.clear();
                self.string.push(byte);
            }
            b':' => return std::mem::swap(&mut self.key, &mut self.string),
            b'{' if self.kept.is_empty() && self.skipped == 0 => {
                self.entered += 1;
                self.kept.push(byte);
            }
            b'{' if self.wants(&CONTAINERS) => {
                self.entered += 1;
                self.keep_member(b"{");
            }
            b'{' | b'[' => self.skipped += 1,
            b'}' | b']' if self.skipped > 0 => self.skipped -= 1,
            b'}' if self.entered > 0 => {
                self.entered -= 1;
                self.kept.push(byte);
            }
            _ => {}
        }
        if matches!(byte, b'{' | b'[' | b',') {
            self.key.clear();
        }
    }

    fn wants(&self, keys: &[&[u8]]) -> bool {
        self.skipped == 0 && self.kept.len() < MAX_KEPT && keys.contains(&&self.key[..])
    }

    fn keep_member(&mut self, value: &[u8]) {
        if self.kept.last() != Some(&b'{') {
            self.kept.push(b',');
        }
        self.kept.append(&mut self.key);
        self.kept.push(b':');
        self.kept.extend_from_slice(value);
    }
}

//! A plain JSON tree that keeps every spelling, as the reference for reads.

use serde::de::IgnoredAny;

#[derive(Clone, Debug, PartialEq)]
pub enum Tree {
    Scalar(Vec<u8>),
    Array(Vec<Tree>),
    /// Keys keep their quotes and escapes, and may repeat.
    Object(Vec<(Vec<u8>, Tree)>),
}

/// When it skips a value, serde_json checks the grammar at any depth, and not the encoding of strings.
pub fn is_valid(json: &[u8]) -> bool {
    serde_json::from_slice::<IgnoredAny>(json).is_ok()
}

/// The text of a valid quoted string, with U+FFFD for what is not Unicode.
pub fn unquote(quoted: &[u8]) -> Option<String> {
    let text = String::from_utf8_lossy(quoted.strip_prefix(b"\"")?.strip_suffix(b"\"")?);
    let (mut characters, mut units) = (text.chars(), Vec::new());
    while let Some(character) = characters.next() {
        match (character == '\\').then(|| characters.next().unwrap()) {
            None => units.extend_from_slice(character.encode_utf16(&mut [0; 2])),
            Some('u') => units.push(u16::from_str_radix(&characters.by_ref().take(4).collect::<String>(), 16).unwrap()),
            Some(escape) => units.push(b"\"\\/\x08\x0c\n\r\t"["\"\\/bfnrt".find(escape).unwrap()].into()),
        }
    }
    Some(String::from_utf16_lossy(&units))
}

impl Tree {
    /// `None` if the text is invalid, or too deep to recurse on.
    pub fn parse(mut json: &[u8]) -> Option<Self> {
        is_valid(json).then(|| Self::read(&mut json, 200))?
    }

    fn read(json: &mut &[u8], levels: usize) -> Option<Self> {
        let mut first = token(json);
        let (mut elements, mut members) = (Vec::new(), Vec::new());
        let is_object = match first {
            b"{" | b"[" => first == b"{",
            scalar => return Some(Self::Scalar(scalar.to_vec())),
        };
        loop {
            first = token(&mut { *json });
            if matches!(first, b"}" | b"]") {
                token(json);
                return Some(if is_object { Self::Object(members) } else { Self::Array(elements) });
            } else if is_object {
                members.push((token(json).to_vec(), Self::read(json, levels.checked_sub(1)?)?));
            } else {
                elements.push(Self::read(json, levels.checked_sub(1)?)?);
            }
        }
    }

    pub fn compact(&self) -> Vec<u8> {
        let mut json = Vec::new();
        self.write(&mut json, &mut |_| {});
        json
    }

    /// Calls `gap` wherever whitespace may stand.
    pub fn write(&self, out: &mut Vec<u8>, gap: &mut dyn FnMut(&mut Vec<u8>)) {
        gap(out);
        let brackets = match self {
            Self::Scalar(text) => {
                out.extend_from_slice(text);
                return gap(out);
            }
            Self::Array(_) => b"[]",
            Self::Object(_) => b"{}",
        };
        out.push(brackets[0]);
        for (index, (key, value)) in self.items().enumerate() {
            if index > 0 {
                out.push(b',');
            }
            if let Some(key) = key {
                gap(out);
                out.extend_from_slice(key);
                gap(out);
                out.push(b':');
            }
            value.write(out, gap);
        }
        gap(out);
        out.push(brackets[1]);
        gap(out);
    }

    /// The members with their quoted keys, or the elements.
    pub fn items(&self) -> impl Iterator<Item = (Option<&[u8]>, &Tree)> {
        let (elements, members): (&[_], &[_]) = match self {
            Self::Scalar(_) => (&[], &[]),
            Self::Array(elements) => (elements, &[]),
            Self::Object(members) => (&[], members),
        };
        elements.iter().map(|value| (None, value)).chain(members.iter().map(|(key, value)| (Some(&key[..]), value)))
    }

    /// The items, each with the unescaped pointer segment that names it.
    pub fn children(&self) -> impl Iterator<Item = (String, &Tree)> {
        self.items()
            .enumerate()
            .map(|(index, (key, value))| (key.and_then(unquote).unwrap_or(index.to_string()), value))
    }

    pub fn get(&self, path: &[impl AsRef<str>]) -> Option<&Tree> {
        path.iter().try_fold(self, |parent, segment| {
            parent.children().filter(|(name, _)| name == segment.as_ref()).last().map(|(_, value)| value)
        })
    }

    pub fn text(&self) -> Option<String> {
        if let Self::Scalar(text) = self { unquote(text) } else { None }
    }
}

/// The next token of valid JSON, other than a comma or a colon.
fn token<'a>(json: &mut &'a [u8]) -> &'a [u8] {
    let is_gap = |byte: &u8| b" \n\r\t,:".contains(byte);
    *json = &json[json.iter().take_while(|byte| is_gap(byte)).count()..];
    let mut len = 1;
    if json[0] == b'"' {
        while json[len] != b'"' {
            len += if json[len] == b'\\' { 2 } else { 1 };
        }
        len += 1;
    } else if !b"{}[]".contains(&json[0]) {
        len = json.iter().take_while(|byte| !is_gap(byte) && !b"}]".contains(byte)).count();
    }
    json.split_off(..len).unwrap()
}

//! Seeded families of objects that resemble each other, as the objects of one collection do.

use super::{oracle::Path, tree::Tree};
use fastrand::Rng;

#[rustfmt::skip]
const KEYS: &[&str] = &[
    "a", "b", "", "0", "1", "*", "name", "uid", "labels", "metadata", "conditions", "lastHeartbeatTime", "a/b~c",
    "topology.kubernetes.io/zone", r#"quote\":"#, r"slash\\", r"\u0061", "größe", "{[,:]}",
];
#[rustfmt::skip]
const SCALARS: &[&str] = &[
    "0", "-0", "1", "12", "123456", "1234567", "-1", "1.0", "1.50", "1e3", "1E+3", "0.1e-7", "-0.0", "123456.5",
    "9223372036854775807", "9223372036854775808", "-9223372036854775808", "18446744073709551615", "true", "false",
    "null", r#""""#, r#""x""#, r#""key\":""#, r#""ends in \\""#, r#""\b\f\n\r\t\/\u0000\u00e9""#, r#""a, b: [c] {d}""#,
    r#""日本語 🦀""#, r#""object-0""#, r#""object-1""#, r#""1""#, r#""kubelet is posting ready status""#,
    r#""9999-99-99T99:99:99Z""#, r#""2026-01-02T03:04:05.678Z""#, r#""0A1B2C3D-0000-4000-8000-00000000000F""#,
];
/// Each of these sends typed decoding down another path, or makes it fail, so only some families have them.
#[rustfmt::skip]
const ODD_SCALARS: &[&[u8]] = &[
    b"1e400", b"1e-400", b"18446744073709551616", b"-9223372036854775809", b"123456789012345678901234567890",
    b"0.1234567890123456789012345", br#""\ud83e\udd80""#, br#""lone \ud800""#, br#""\udc00\ud800\u0041""#,
    b"\"bad \xff\xc3\"", b"\"\xed\xa0\x80\"",
];

pub struct Family {
    pub rng: Rng,
    is_odd: bool,
    /// Values that turn up in many places and objects, so that they come to be shared.
    stock: Vec<Tree>,
    versions: u64,
}

fn quoted(text: &str) -> Vec<u8> {
    format!("\"{text}\"").into_bytes()
}

fn string(text: &str) -> Tree {
    Tree::Scalar(quoted(text))
}

fn object<const N: usize>(members: [(&str, Tree); N]) -> Tree {
    Tree::Object(members.map(|(key, value)| (quoted(key), value)).into())
}

impl Family {
    pub fn new(seed: u64) -> Self {
        Self { rng: Rng::with_seed(seed), is_odd: seed % 3 == 2, stock: Vec::new(), versions: 0 }
    }

    pub fn ancestor(&mut self) -> Tree {
        let (labels, annotations) = (self.map(0), self.map(0));
        let [name, uid, version] = [""; 3].map(string);
        let metadata = object([
            ("name", name),
            ("namespace", string(self.rng.choice(["", "default"]).unwrap())),
            ("uid", uid),
            ("resourceVersion", version),
            ("labels", labels),
            ("annotations", annotations),
        ]);
        let levels = self.rng.usize(1..4);
        let mut tree = object([("metadata", metadata), ("spec", self.map(levels)), ("status", self.map(levels))]);
        self.rename(&mut tree, 0);
        tree
    }

    pub fn rename(&mut self, tree: &mut Tree, number: usize) {
        let uid = if self.rng.u8(..4) > 0 { self.uuid() } else { format!("uid-{number}") };
        if self.rng.u8(..4) > 0 {
            rename_mentions(tree, &format!("/object-{number}/"));
        }
        set_metadata(tree, "name", &format!("object-{number}"));
        set_metadata(tree, "uid", &uid);
    }

    pub fn next_version(&mut self, tree: &mut Tree) {
        self.versions += 1;
        set_metadata(tree, "resourceVersion", &self.versions.to_string());
    }

    fn hex(&mut self, len: usize) -> String {
        (0..len).map(|_| self.rng.digit(16)).collect()
    }

    fn uuid(&mut self) -> String {
        [8, 4, 4, 4, 12].map(|len| self.hex(len)).join("-")
    }

    fn key(&mut self) -> Vec<u8> {
        match self.rng.u8(..30) {
            0 if self.is_odd => self.rng.choice([&b"\"\xff\""[..], br#""\ud800""#]).unwrap().to_vec(),
            0..15 => quoted(&format!("field{}", self.rng.u8(..40))),
            _ => quoted(self.rng.choice(KEYS).unwrap()),
        }
    }

    fn scalar(&mut self) -> Tree {
        let len = self.rng.choice([15, 16, 17, 64, 109, 110, 111, 255, 256, 530]).unwrap();
        match self.rng.u8(..24) {
            0 if self.is_odd => Tree::Scalar(self.rng.choice(ODD_SCALARS).unwrap().to_vec()),
            0..3 => string(&format!("2026-12-{:02}T23:59:{:02}Z", self.rng.u8(..33), self.rng.u8(..66))),
            3 => string(&self.uuid()),
            4 => string(&format!("sha256:{}", self.hex(len))),
            5 => string(&format!("{}{}", "z".repeat(len), self.hex(16))),
            7 => string(&format!(r"https://example.com/object-0/some\tlong/path/{}?and=more", self.hex(len % 7))),
            6 => Tree::Scalar(self.rng.i64(..).to_string().into()),
            _ => Tree::Scalar(self.rng.choice(SCALARS).unwrap().as_bytes().to_vec()),
        }
    }

    fn map(&mut self, levels: usize) -> Tree {
        Tree::Object((0..self.rng.usize(..9)).map(|_| (self.key(), self.value(levels))).collect())
    }

    fn value(&mut self, levels: usize) -> Tree {
        let value = match self.rng.u8(..16) {
            _ if levels == 0 => return self.scalar(),
            0..2 if !self.stock.is_empty() => return self.stock[self.rng.usize(..self.stock.len())].clone(),
            0..5 => self.map(levels - 1),
            5..8 => Tree::Array((0..self.rng.usize(..7)).map(|_| self.value(levels - 1)).collect()),
            8 => (0..self.rng.usize(..16)).fold(self.value(levels - 1), |inner, _| {
                if self.rng.bool() { Tree::Array(vec![inner]) } else { Tree::Object(vec![(self.key(), inner)]) }
            }),
            _ => return self.scalar(),
        };
        if levels == 1 {
            self.stock.push(value.clone());
        }
        value
    }

    /// Makes one change at a random place, and returns a path that leads there.
    pub fn mutate(&mut self, tree: &mut Tree) -> Path {
        let len = tree.items().count();
        let (at, other) = (self.rng.usize(..len.max(1)), self.rng.usize(..len.max(1)));
        let mut path: Path = tree.children().nth(at).map(|(name, _)| name).into_iter().collect();
        match (self.rng.u8(..32), tree) {
            (_, tree @ Tree::Scalar(_)) => *tree = if self.rng.u8(..5) > 0 { self.scalar() } else { self.value(2) },
            (0, Tree::Array(items)) if len > 0 => drop(items.remove(at)),
            (0, Tree::Object(items)) if len > 3 => drop(items.remove(at)),
            (1, Tree::Array(items)) if len > 0 => items.swap(at, other),
            (1, Tree::Object(items)) if len > 0 => items.swap(at, other),
            (2, Tree::Array(items)) if len > 0 => items.insert(other, items[at].clone()),
            (2, Tree::Object(items)) if len > 3 => items[at].0 = self.key(),
            (3, Tree::Array(items)) if len > 0 => items[at] = self.value(1),
            (3, Tree::Object(items)) if len > 3 => items[at].1 = self.value(1),
            (6.., Tree::Array(items)) if len > 0 => path.extend(self.mutate(&mut items[at])),
            (6.., Tree::Object(items)) if len > 0 => path.extend(self.mutate(&mut items[at].1)),
            (_, Tree::Array(items)) => items.insert(self.rng.usize(..=len), self.value(1)),
            (_, Tree::Object(items)) => items.insert(self.rng.usize(..=len), (self.key(), self.value(1))),
        }
        path
    }

    /// Paths near the given ones, and elsewhere in the tree: shortened, lengthened, or with wildcards.
    pub fn paths(&mut self, tree: &Tree, mut paths: Vec<Path>) -> Vec<Path> {
        paths.extend((0..self.rng.usize(..3)).map(|_| self.mutate(&mut tree.clone())));
        paths.push(vec!["metadata".into(), "resourceVersion".into()]);
        paths.retain(|path| !path.is_empty() && self.rng.u8(..6) > 0);
        for path in &mut paths {
            let at = self.rng.usize(..path.len());
            match self.rng.u8(..8) {
                0 => path.truncate(at + 1),
                1 => path.push(self.rng.choice(["a", "0", "00", "*"]).unwrap().into()),
                2 => path[at] = "*".into(),
                3 | 4 => path.iter_mut().filter(|name| name.parse::<u8>().is_ok()).for_each(|name| *name = "*".into()),
                _ => {}
            }
        }
        paths
    }

    pub fn spaced(&mut self, tree: &Tree) -> Vec<u8> {
        let (mut json, rarity) = (Vec::new(), self.rng.choice([2, 10, 200]).unwrap());
        tree.write(&mut json, &mut |json| {
            while self.rng.u8(..rarity) == 0 {
                json.push(self.rng.choice(*b" \n\r\t").unwrap());
            }
        });
        json
    }

    /// Damages the text, mostly where its structure is. The result may still be valid.
    pub fn corrupt(&mut self, json: &mut Vec<u8>) {
        let mut at = self.rng.usize(..json.len());
        if self.rng.bool() {
            at += json[at..].iter().position(|byte| b",:{}[]".contains(byte)).unwrap_or(0);
        }
        let (end, byte) =
            (json.len().min(at + self.rng.usize(1..40)), self.rng.choice(*b"{}[],:\"\\0e.- \n\0u").unwrap());
        match self.rng.u8(..8) {
            0 => json.truncate(at),
            1 => drop(json.drain(at..end)),
            2 => drop(json.splice(at..at, json[at..end].to_vec())),
            3 => json.push(byte),
            4 => drop(json.remove(at)),
            5 => json[at] = byte,
            _ => json.insert(at, byte),
        }
    }
}

/// Objects often have their own name inside longer strings.
fn rename_mentions(tree: &mut Tree, mention: &str) {
    match tree {
        Tree::Array(elements) => elements.iter_mut().for_each(|value| rename_mentions(value, mention)),
        Tree::Object(members) => members.iter_mut().for_each(|(_, value)| rename_mentions(value, mention)),
        Tree::Scalar(text) => {
            let parts = str::from_utf8(text).ok().and_then(|text| text.split_once("/object-"));
            if let Some((before, (_, after))) = parts.and_then(|(before, rest)| Some((before, rest.split_once('/')?))) {
                *text = [before, mention, after].concat().into();
            }
        }
    }
}

fn set_metadata(tree: &mut Tree, field: &str, text: &str) {
    fn member<'a>(tree: &'a mut Tree, key: &str) -> Option<&'a mut Tree> {
        let Tree::Object(members) = tree else { return None };
        members.iter_mut().find(|(other, _)| *other == quoted(key)).map(|(_, value)| value)
    }
    if let Some(value) = member(tree, "metadata").and_then(|metadata| member(metadata, field)) {
        *value = string(text);
    }
}

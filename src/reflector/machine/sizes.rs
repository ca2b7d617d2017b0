//! Estimates what a collection costs on the link, in each form.

use crate::{json::Cursor, wire::Item};

/// A server compresses a response only if it is larger than this.
const GZIP_THRESHOLD: u64 = 128 << 10;
/// Lists of whole objects shrink 6 to 12 times, and those of metadata no less.
const GZIP_RATIO: u64 = 8;
/// The headers of a request and its answer, and the envelope of a list.
const REQUEST_BYTES: u64 = 1000;
/// The type that a listed object's metadata is wrapped in.
const METADATA_WRAPPER_BYTES: u64 = 75;
/// After this many objects only every so many is measured, and older ones count for less and less.
const SAMPLING: u64 = 16;

/// The mean size of an object's JSON.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sizes {
    whole: u64,
    metadata: u64,
    seen: u64,
}

impl Default for Sizes {
    /// Those of a Pod, until an object has been seen.
    fn default() -> Self {
        Self { whole: 8000, metadata: 4000, seen: 0 }
    }
}

impl Sizes {
    pub(super) fn note_item(&mut self, item: &Item) {
        if self.seen < SAMPLING || self.seen.is_multiple_of(SAMPLING) {
            self.note(&item.json);
        } else {
            self.seen += 1;
        }
    }

    /// Measures an object as the server sent it.
    pub fn note(&mut self, json: &[u8]) {
        let mut cursor = Cursor::new(json);
        cursor.eat(b'{');
        let mut members = std::iter::from_fn(|| cursor.key().zip(cursor.value()));
        let metadata = members.find(|(key, _)| *key == b"\"metadata\"").map_or(json.len(), |(_, value)| value.len());
        self.seen += 1;
        let weight = self.seen.min(SAMPLING);
        let mean = |old: u64, new: u64| ((old * (weight - 1) + new) / weight).max(1);
        self.whole = mean(self.whole, json.len() as u64);
        self.metadata = mean(self.metadata, metadata as u64 + METADATA_WRAPPER_BYTES);
    }

    fn of(&self, is_metadata: bool) -> u64 {
        if is_metadata { self.metadata } else { self.whole }
    }

    /// The bytes of a list in pages of `limit`, or in one if that is zero.
    pub(super) fn list_cost(&self, objects: u64, limit: u32, is_metadata: bool) -> u64 {
        let page = |objects: u64| match objects * self.of(is_metadata) {
            bytes if bytes > GZIP_THRESHOLD => REQUEST_BYTES + bytes / GZIP_RATIO,
            bytes => REQUEST_BYTES + bytes,
        };
        let limit = if limit == 0 { u64::MAX } else { limit.into() };
        objects / limit * page(objects.min(limit)) + page(objects % limit)
    }

    /// The bytes of asking for one object alone.
    pub(super) fn fetch_cost(&self) -> u64 {
        self.list_cost(1, 0, false)
    }

    /// The fewest objects that make a page which is compressed, with a margin.
    pub(super) fn smallest_compressed_page(&self, is_metadata: bool) -> u32 {
        (GZIP_THRESHOLD * 5 / 4).div_ceil(self.of(is_metadata)) as u32
    }
}

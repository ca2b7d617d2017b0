//! One list in progress, page by page: where it goes on, and whether it will ever end.

use super::{difference::Comparison, repeats::Repeats};
use crate::{
    reflector::request::Request,
    wire::{EventType, Item, Page},
};

const MAX_PAGES: u32 = 100_000;
/// A page is thin if it has fewer objects than this, and fewer than were asked for. A server that filters after paging
/// sends some, but so does one that hands out tokens for ever.
const THIN_PAGE: u32 = 10;
const MAX_THIN_PAGES: u32 = 1000;

#[derive(Default)]
pub(super) struct Listing {
    /// Asks for everything in one response, whatever the page size.
    pub is_unpaged: bool,
    /// Set if the list is one of metadata.
    pub comparison: Option<Comparison>,
    /// What the request in flight asks for.
    pub asked_version: String,
    pub asked_limit: u32,
    /// The items of the response in flight, and those of all responses.
    pub received: u32,
    pub objects: u64,
    /// Tries of this page that have failed.
    pub failures: u8,
    /// The version of the first page, and the token of the next. Both are empty until the first is complete.
    version: String,
    token: String,
    /// The token of the last page whose number was a power of two. A circle of any length comes back to one of those.
    landmark: String,
    pages: u32,
    thin_pages: u32,
    last_key: String,
    previous_last_key: String,
    repeats: Repeats,
}

impl Listing {
    pub fn new(is_unpaged: bool) -> Box<Self> {
        Box::new(Self { is_unpaged, ..Self::default() })
    }

    pub fn is_first_page(&self) -> bool {
        self.token.is_empty()
    }

    pub fn ask(&mut self, version: &str, limit: u32) -> Request {
        version.clone_into(&mut self.asked_version);
        self.asked_limit = limit;
        self.received = 0;
        let is_metadata = self.comparison.is_some();
        Request::List { version: version.to_owned(), limit, token: self.token.clone(), is_metadata }
    }

    /// Whether the receiver has had this object, in an earlier try of the page.
    pub fn is_repeat(&mut self, item: &Item) -> bool {
        let is_repeat = self.repeats.take(EventType::Added, item);
        // A first page that fails starts a new snapshot, so its objects need not be remembered.
        if !is_repeat && !self.is_first_page() {
            self.repeats.note(EventType::Added, item);
        }
        is_repeat
    }

    /// Counts an item of the response, be it new, a repeat or no object at all.
    pub fn count(&mut self, key: &str) {
        self.received = self.received.saturating_add(1);
        self.objects += 1;
        key.clone_into(&mut self.last_key);
    }

    pub fn expect_repeats(&mut self) {
        self.repeats.rewind();
    }

    /// Goes on to the next page. Returns the list's version if there is none, and an error if there is no end to them.
    pub fn turn(&mut self, page: Page) -> Result<Option<String>, String> {
        if self.is_first_page() {
            self.version = page.version;
        }
        if page.next_token.is_empty() {
            return Ok(Some(std::mem::take(&mut self.version)));
        }
        if page.next_token == self.landmark {
            return Err("the server repeats a continue token".into());
        }
        self.pages += 1;
        let is_thin = self.received < THIN_PAGE && self.received != self.asked_limit.max(1);
        self.thin_pages += u32::from(is_thin || self.last_key == self.previous_last_key);
        if self.thin_pages > MAX_THIN_PAGES {
            return Err(format!("the list is past the limit of {MAX_THIN_PAGES} pages with next to nothing new"));
        }
        if self.pages >= MAX_PAGES {
            return Err(format!("the list is past the limit of {MAX_PAGES} pages"));
        }
        if self.pages.is_power_of_two() {
            self.landmark.clone_from(&page.next_token);
        }
        self.previous_last_key.clone_from(&self.last_key);
        self.token = page.next_token;
        self.failures = 0;
        // A page that failed may have reached further than the smaller ones that replace it.
        if !self.repeats.expects_any() {
            self.repeats.keep_latest(0);
        }
        Ok(None)
    }
}

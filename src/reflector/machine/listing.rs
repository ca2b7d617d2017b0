//! One list in progress, page by page: where it goes on, and whether it will ever end.

use super::{difference::Comparison, repeats::Repeats};
use crate::wire::{EventType, Item, Page};

pub(super) const MAX_OBJECTS: u64 = 10_000_000;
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
    /// The version of the first page, and the token of the next. Both are empty until the first is complete.
    version: String,
    token: String,
    /// The token of the last page whose number was a power of two. A circle of any length comes back to one of those.
    landmark: String,
    pages: u32,
    thin_pages: u32,
    objects: u64,
    /// The objects of the response in flight.
    pub received: u32,
    last_key: String,
    previous_last_key: String,
    /// Tries of this page that have failed.
    pub failures: u8,
    repeats: Repeats,
}

pub(super) enum Turn {
    NextPage,
    Complete { version: String },
    Endless(String),
}

impl Listing {
    pub fn new(is_unpaged: bool) -> Box<Self> {
        Box::new(Self { is_unpaged, ..Self::default() })
    }

    /// `None` on the first page.
    pub fn token(&self) -> Option<&str> {
        Some(&*self.token).filter(|token| !token.is_empty())
    }

    pub fn note_request(&mut self, version: &str, limit: u32) {
        version.clone_into(&mut self.asked_version);
        (self.asked_limit, self.received) = (limit, 0);
    }

    pub fn expects_repeats(&self) -> bool {
        self.repeats.expects_any()
    }

    pub fn is_repeat(&mut self, item: &Item) -> bool {
        self.repeats.take(EventType::Added, item)
    }

    /// Counts an item of the response, be it new, a repeat or no object at all.
    pub fn count(&mut self, key: &str) {
        self.received = self.received.saturating_add(1);
        self.objects += 1;
        key.clone_into(&mut self.last_key);
    }

    /// Remembers an object, in case its page has to be asked for again. A first page starts a new snapshot instead.
    pub fn note_passed(&mut self, item: &Item) {
        if self.token().is_some() {
            self.repeats.note(EventType::Added, item);
        }
    }

    pub fn objects(&self) -> u64 {
        self.objects
    }

    pub fn is_past_object_limit(&self) -> bool {
        self.objects > MAX_OBJECTS
    }

    /// Whether the server sends more than was asked for, so that the response may have no end.
    pub fn is_unbounded(&self) -> bool {
        self.received > self.asked_limit
    }

    pub fn ask_again(&mut self) {
        self.repeats.rewind();
    }

    pub fn turn(&mut self, page: Page) -> Turn {
        if self.token().is_none() {
            self.version = page.version;
        }
        if page.next_token.is_empty() {
            return Turn::Complete { version: std::mem::take(&mut self.version) };
        }
        if page.next_token == self.landmark {
            return Turn::Endless("the server repeats a continue token".into());
        }
        self.pages += 1;
        let is_thin = self.received < THIN_PAGE && self.received != self.asked_limit.max(1);
        self.thin_pages += u32::from(is_thin || self.last_key == self.previous_last_key);
        if self.thin_pages > MAX_THIN_PAGES {
            return Turn::Endless(format!(
                "the list is past the limit of {MAX_THIN_PAGES} pages with next to nothing new"
            ));
        }
        if self.pages >= MAX_PAGES {
            return Turn::Endless(format!("the list is past the limit of {MAX_PAGES} pages"));
        }
        if self.pages.is_power_of_two() {
            self.landmark.clone_from(&page.next_token);
        }
        self.previous_last_key.clone_from(&self.last_key);
        (self.token, self.failures) = (page.next_token, 0);
        // A page that failed may have reached further than the smaller ones that replace it.
        if !self.repeats.expects_any() {
            self.repeats.keep_latest(0);
        }
        Turn::NextPage
    }
}

//! How the next snapshot is asked for: what has been learnt about the server, the link and the receiver.

use super::{
    listing::Listing,
    page_size::{PAGE_TIME, PageSize},
    position::is_place,
    sizes::Sizes,
};
use crate::reflector::WatchOptions;
use std::time::Duration;

const DEFAULT_PAGE_SIZE: u32 = 500;
/// A response that ignores the page size is given this long, and twice as long after each time that it was too short.
const UNBOUNDED_LIST_TIME: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Streaming {
    Untried,
    Works,
    /// The server lacks it, or it cannot get through.
    Useless,
}

pub(super) struct Strategy {
    pub streaming: Streaming,
    /// Streaming lists that have broken off since the last one that was complete.
    pub broken_streams: u8,
    /// The receiver's version is of no use for the next snapshot.
    pub needs_latest: bool,
    /// The server has no cache of this resource, so an unpaged list would be one large read of etcd.
    pub is_uncached: bool,
    /// The collection does not get through in one response.
    pub must_page: bool,
    /// The last paged list was out of date by the time that it ended.
    pub must_not_page: bool,
    /// The receiver takes so long over each object that pages are read ahead of it.
    pub is_receiver_slow: bool,
    pub server_compresses: bool,
    pub last_was_paged: bool,
    pub page_size: PageSize,
    /// Lists that have broken off or timed out since the last complete page.
    pub broken_lists: u8,
    /// Lists from a version that got a 504, since the last snapshot.
    pub timed_out_lists: u8,
    /// The time that the link has taken for the pages of this snapshot.
    link_time: Duration,
}

impl Strategy {
    pub fn new(options: &WatchOptions, is_uncached: bool) -> Self {
        // Servers do not compress a streaming list.
        let may_stream = options.streaming && options.bookmarks && !options.metered;
        Self {
            streaming: if may_stream { Streaming::Untried } else { Streaming::Useless },
            broken_streams: 0,
            needs_latest: false,
            is_uncached,
            must_page: false,
            must_not_page: false,
            is_receiver_slow: false,
            server_compresses: false,
            last_was_paged: false,
            page_size: PageSize::new(),
            broken_lists: 0,
            timed_out_lists: 0,
            link_time: Duration::ZERO,
        }
    }

    /// The version that a snapshot must not be older than, for a receiver at `current`. Empty means the latest.
    pub fn version<'a>(&self, options: &WatchOptions, current: &'a str) -> &'a str {
        match current {
            _ if self.needs_latest => "",
            "" if options.any_version => "0",
            _ if options.always_latest => "",
            version => version,
        }
    }

    /// The version and the limit for the next page of `listing`.
    pub fn page<'a>(
        &mut self,
        options: &WatchOptions,
        current: &'a str,
        listing: &Listing,
        sizes: &Sizes,
    ) -> (&'a str, u32) {
        let mut limit = self.page_size.cap(ceiling(options));
        // A page that is too small to be compressed takes longer than a larger one, and the next would shrink again.
        if self.server_compresses && self.broken_lists <= 1 {
            limit = limit.max(sizes.smallest_compressed_page(listing.comparison.is_some()).min(ceiling(options)));
        }
        if listing.token().is_some() {
            return ("", limit);
        }
        self.link_time = Duration::ZERO;
        let version = self.version(options, current);
        // A relist comes from the server's cache only if it is unpaged.
        let wants_pages =
            options.page_size.map_or(!is_place(version) || self.is_uncached || options.metered, |size| size > 0);
        if listing.is_unpaged || !(wants_pages || self.must_page) {
            (version, 0)
        } else if is_place(version) || self.must_page {
            // With a limit, a version means exactly that one, which has just expired; and with 0 the limit is ignored.
            ("", limit)
        } else {
            (version, limit)
        }
    }

    pub fn note_page(&mut self, options: &WatchOptions, listing: &Listing, link_time: Duration) {
        (self.broken_lists, self.last_was_paged) = (0, listing.asked_limit > 0);
        self.link_time += link_time;
        if self.last_was_paged {
            // What broke a slow receiver's page was its size, which a quick transfer says nothing about.
            let ceiling = if self.is_receiver_slow { listing.asked_limit } else { ceiling(options) };
            self.page_size.note_page(listing.received, link_time, ceiling);
        }
    }

    /// Notes a list that broke off or timed out, so that the next is smaller if its size may have been the cause.
    pub fn note_broken_list(&mut self, listing: &Listing, link_time: Duration) {
        self.broken_lists = self.broken_lists.saturating_add(1);
        let is_measured = self.page_size.note_cut(listing.received, link_time);
        let is_suspect = self.broken_lists > 1 || self.is_receiver_slow;
        if is_suspect && !is_measured && listing.asked_limit > 0 {
            let reached = if listing.received > 0 { listing.received } else { listing.asked_limit };
            self.page_size.halve(reached.min(listing.asked_limit));
        }
        if is_measured || is_suspect {
            self.must_page = true;
        }
        self.must_not_page = false;
    }

    pub fn unbounded_list_time(&self) -> Duration {
        UNBOUNDED_LIST_TIME * (1 << self.broken_lists.min(8))
    }

    pub fn note_complete(&mut self) {
        self.must_page = self.link_time > 2 * PAGE_TIME && self.last_was_paged;
        (self.needs_latest, self.must_not_page, self.is_receiver_slow) = (false, false, false);
        self.timed_out_lists = 0;
    }
}

pub(super) fn ceiling(options: &WatchOptions) -> u32 {
    options.page_size.filter(|&size| size > 0).unwrap_or(DEFAULT_PAGE_SIZE)
}

//! How lists are asked for, from what has been learnt about the server, the link and the receiver; and what follows
//! when one fails.
//!
//! A list from a version comes from the server's cache, but only if it is unpaged. A paged one is a consistent read,
//! which before Kubernetes 1.34 scans etcd. So being turned away never leads from the first kind to the second.

use super::{
    listing::Listing,
    page_size::{PAGE_TIME, PageSize},
    position::is_place,
    sizes::Sizes,
    verdict::{Next, Severity, Verdict},
    watchdog::Outcome,
};
use crate::reflector::{
    WatchOptions,
    ending::{Class, Ending},
    request::Request,
};
use std::time::Duration;

/// A response that ignores the page size is given this long, and twice as long after each time that it was too short.
const UNBOUNDED_LIST_TIME: Duration = Duration::from_secs(300);
/// By then the page's token has probably expired, or is itself the trouble.
const FAILURES_OF_A_PAGE_BEFORE_RESTART: u8 = 8;
/// How much of the 60 s that a server allows for a page the receiver may use up before the page is read ahead.
const MAX_RECEIVER_TIME: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Paging {
    #[default]
    AsConfigured,
    /// The collection does not get through in one response.
    Always,
    /// The last paged list was out of date by the time that it ended.
    Never,
}

#[derive(Default)]
pub(super) struct Lists {
    /// The receiver's version is of no use for the next snapshot.
    pub needs_latest: bool,
    /// The server has no cache of this resource, so an unpaged list would be one large read of etcd.
    pub is_uncached: bool,
    pub server_compresses: bool,
    /// The receiver takes so long over each object that pages are read ahead of it.
    is_receiver_slow: bool,
    /// The latest complete response was a page, and no watch has ended since.
    was_just_paged: bool,
    paging: Paging,
    page_size: PageSize,
    /// Lists that have broken off or timed out since the last complete page.
    broken: u8,
    /// The time that the link has taken for the pages of this snapshot.
    link_time: Duration,
}

impl Lists {
    /// The version that a snapshot must not be older than, for a receiver at `current`. Empty means the latest.
    pub fn least_version<'a>(&self, options: &WatchOptions, current: &'a str) -> &'a str {
        match current {
            _ if self.needs_latest => "",
            "" if options.any_version => "0",
            _ if options.always_latest => "",
            version => version,
        }
    }

    pub fn next_page(
        &mut self,
        options: &WatchOptions,
        current: &str,
        listing: &mut Listing,
        sizes: &Sizes,
    ) -> Request {
        let is_metadata = listing.comparison.is_some();
        let mut limit = self.page_size.cap(options.page_limit());
        // A page that is too small to be compressed takes longer than a larger one, and the next would shrink again.
        if self.server_compresses && self.broken <= 1 {
            limit = limit.max(sizes.smallest_compressed_page(is_metadata).min(options.page_limit()));
        }
        if !listing.is_first_page() {
            return listing.ask("", limit);
        }
        self.link_time = Duration::ZERO;
        let version = self.least_version(options, current);
        let is_paged_by_default = !is_place(version) || self.is_uncached || options.metered;
        match self.paging {
            _ if listing.is_unpaged => listing.ask(version, 0),
            Paging::Never => listing.ask(version, 0),
            Paging::AsConfigured if !options.page_size.map_or(is_paged_by_default, |size| size > 0) => {
                listing.ask(version, 0)
            }
            Paging::AsConfigured if !is_place(version) => listing.ask(version, limit),
            // With a limit, a version means exactly that one, which has just expired; and with 0 the limit is ignored.
            Paging::AsConfigured | Paging::Always => listing.ask("", limit),
        }
    }

    pub fn needs_pages(&self) -> bool {
        self.paging == Paging::Always
    }

    pub fn unbounded_list_time(&self) -> Duration {
        UNBOUNDED_LIST_TIME * (1 << self.broken.min(8))
    }

    /// Takes how long the receiver has held up the response in flight. Returns whether the receiver counts as slow.
    pub fn note_receiver_time(&mut self, time: Duration) -> bool {
        self.is_receiver_slow |= time > MAX_RECEIVER_TIME;
        self.is_receiver_slow
    }

    pub fn note_page(&mut self, options: &WatchOptions, listing: &Listing, link_time: Duration) {
        self.broken = 0;
        self.was_just_paged = listing.asked_limit > 0;
        if self.was_just_paged {
            self.link_time += link_time;
            // What broke a slow receiver's page was its size, which a quick transfer says nothing about.
            let ceiling = if self.is_receiver_slow { listing.asked_limit } else { options.page_limit() };
            self.page_size.note_page(listing.received, link_time, ceiling);
        }
    }

    /// Notes a complete snapshot of any form.
    pub fn note_snapshot(&mut self) {
        let was_slow = std::mem::take(&mut self.link_time) > 2 * PAGE_TIME;
        self.paging = if was_slow { Paging::Always } else { Paging::AsConfigured };
        self.needs_latest = false;
        self.is_receiver_slow = false;
    }

    /// A streaming list that broke off after a long time has measured the link.
    pub fn note_stream_end(&mut self, outcome: &Outcome, objects: u64) {
        if outcome.ending.broke_off() && outcome.age >= PAGE_TIME && objects > 0 {
            self.note_receiver_time(outcome.receiver_time);
            self.page_size.note_cut(objects as u32, outcome.link_time);
            self.paging = Paging::Always;
        }
    }

    pub fn note_watch_end(&mut self, outcome: &Outcome) {
        self.is_uncached |= outcome.ending.class() == Some(Class::ExpiredInStorage);
        let was_just_paged = std::mem::take(&mut self.was_just_paged);
        if was_just_paged && outcome.ending.is_expiry() && outcome.is_short() && !self.is_uncached {
            self.paging = Paging::Never;
        }
    }

    pub fn judge(&mut self, outcome: &Outcome, listing: &mut Listing, options: &WatchOptions) -> Verdict {
        let ending = outcome.ending;
        if ending.is_expiry() && !listing.is_first_page() && !listing.is_unpaged {
            return Next::UnpagedList.because("the pages outlasted their version").reported_as(Severity::Error);
        }
        if ending.rejects_version() && !listing.asked_version.is_empty() {
            self.needs_latest = true;
            return Next::List.because("the server cannot serve the receiver's version").reported_as(Severity::Error);
        }
        let may_be_too_large = match ending {
            Ending::NoHeaders => listing.asked_limit > 0 || !options.any_version,
            Ending::Status { class: Class::Unavailable, .. } => listing.asked_limit > 0 && outcome.age >= PAGE_TIME,
            _ => ending.broke_off(),
        };
        if may_be_too_large {
            self.shrink_pages(outcome, listing);
        }
        listing.failures += 1;
        if ending.may_pass() && !listing.is_first_page() && listing.failures < FAILURES_OF_A_PAGE_BEFORE_RESTART {
            listing.expect_repeats();
            Next::SameStage.after_failure("only this page has failed").routine_if(listing.received > 0)
        } else if self.needs_pages() || ending.is_outage() || ending.is_deferral() {
            Next::List.after_failure("the list did not get through")
        } else {
            Next::Snapshot.after_failure("the list has failed")
        }
    }

    /// One quick failure may be chance. A second, or one that took long enough to give a rate, is not.
    fn shrink_pages(&mut self, outcome: &Outcome, listing: &Listing) {
        self.broken = self.broken.saturating_add(1);
        let is_measured = self.page_size.note_cut(listing.received, outcome.link_time);
        let is_suspect = self.note_receiver_time(outcome.receiver_time) || self.broken > 1;
        if is_suspect && !is_measured && listing.asked_limit > 0 {
            let reached = if listing.received > 0 { listing.received } else { listing.asked_limit };
            self.page_size.halve(reached.min(listing.asked_limit));
        }
        if is_measured || is_suspect {
            self.paging = Paging::Always;
        }
    }
}

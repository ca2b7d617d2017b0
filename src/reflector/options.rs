//! What to watch, and how.

use super::{Location, Shard};
use crate::{error::Error, object::DEFAULT_MAX_DEPTH, store::AsSelector, time::FOREVER};
use std::time::Duration;

/// client-go's constants: waits start at 0.8 to 1.6 s, and end at 30 to 60 s.
const DEFAULT_BACKOFF: (Duration, Duration) = (Duration::from_millis(800), Duration::from_secs(30));
const DEFAULT_PAGE_SIZE: u32 = 500;

/// When a snapshot is taken although nothing has failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Relists {
    Daily,
    Every(Duration),
    Never,
}

impl Relists {
    pub fn period(self) -> Option<Duration> {
        if let Self::Every(period) = self { Some(period) } else { None }
    }
}

/// How a collection is listed and watched. The defaults suit nearly every program.
#[derive(Clone, Debug)]
pub struct WatchOptions {
    pub(crate) labels: String,
    /// Why the label selector must not be sent.
    pub(crate) bad_labels: Option<Error>,
    pub(crate) fields: String,
    pub(crate) shard: Option<Shard>,
    pub(crate) kind: Option<(String, String)>,
    pub(crate) streaming: Option<bool>,
    pub(crate) metered: bool,
    pub(crate) page_size: Option<u32>,
    pub(crate) any_version: bool,
    /// Never lets a relist be served from a cache that is only as new as the last version seen.
    pub(crate) always_latest: bool,
    pub(crate) bookmarks: bool,
    pub(crate) watch_timeout: Option<Duration>,
    pub(crate) response_timeout: Option<Duration>,
    pub(crate) backoff: (Duration, Duration),
    pub(crate) relists: Relists,
    /// The receiver may keep no objects, and then cannot tell from a snapshot what was deleted.
    pub(crate) needs_every_delete: bool,
    pub(crate) max_object_bytes: usize,
    pub(crate) max_depth: usize,
}

impl Default for WatchOptions {
    fn default() -> Self {
        Self {
            labels: String::new(),
            bad_labels: None,
            fields: String::new(),
            shard: None,
            kind: None,
            streaming: None,
            metered: false,
            page_size: None,
            any_version: false,
            always_latest: false,
            bookmarks: true,
            watch_timeout: None,
            response_timeout: None,
            backoff: DEFAULT_BACKOFF,
            relists: Relists::Daily,
            needs_every_delete: false,
            max_object_bytes: 32 << 20,
            max_depth: DEFAULT_MAX_DEPTH,
        }
    }
}

impl WatchOptions {
    /// The whole collection, with the default settings.
    pub fn new() -> Self {
        Self::default()
    }

    /// Only objects that match a label selector: its text, or a [`Selector`](crate::Selector).
    /// It replaces an earlier one.
    #[must_use]
    pub fn labels(self, selector: impl AsSelector) -> Self {
        match selector.selector_text() {
            Ok(labels) => Self { labels, bad_labels: None, ..self },
            Err(error) => Self { labels: String::new(), bad_labels: Some(error), ..self },
        }
    }

    /// Only objects that match a field selector, such as `spec.nodeName=edge-1`.
    /// It replaces an earlier one.
    #[must_use]
    pub fn fields(self, selector: impl Into<String>) -> Self {
        Self { fields: selector.into(), ..self }
    }

    /// Only one part of the collection.
    #[must_use]
    pub fn shard(self, shard: Shard) -> Self {
        Self { shard: Some(shard), ..self }
    }

    /// Skips, and reports, watch events of any other type. Typed resources have this set already.
    #[must_use]
    pub fn expect_kind(self, api_version: impl Into<String>, kind: impl Into<String>) -> Self {
        Self { kind: Some((api_version.into(), kind.into())), ..self }
    }

    /// Whether to try a streaming list before a paged one. By default one is tried, except for one namespace or with a
    /// field selector: a server goes through every object of the kind to stream those, but has an index for pages.
    #[must_use]
    pub fn streaming_lists(self, streaming: bool) -> Self {
        Self { streaming: Some(streaming), ..self }
    }

    /// Spends as few bytes as it can. Lists come in gzipped pages, and never as streaming lists. An informer also
    /// fetches only what has changed, in a relist and at a start from its [`CacheFile`](crate::CacheFile). The default
    /// is false. `docs/metered.md` gives the costs and the limits.
    #[must_use]
    pub fn metered(self, metered: bool) -> Self {
        Self { metered, ..self }
    }

    /// The most objects in a page of any list; zero asks for no paging. By default the first list has pages of 500,
    /// and a relist comes unpaged from the server's cache, if it has one. Where responses of that size do not get
    /// through in the time that the server allows, pages that fit the link take their place.
    #[must_use]
    pub fn page_size(self, objects: u32) -> Self {
        Self { page_size: Some(objects), ..self }
    }

    /// Lets the first snapshot come from any server's cache (`resourceVersion=0`). That is cheaper for the server,
    /// but may be older than what an earlier run of the program saw. The default is false.
    #[must_use]
    pub fn any_version(self, any_version: bool) -> Self {
        Self { any_version, ..self }
    }

    /// Whether to ask for bookmarks, which spare quiet watches a relist. The default is true. Streaming lists need
    /// them, and are not tried without.
    #[must_use]
    pub fn bookmarks(self, bookmarks: bool) -> Self {
        Self { bookmarks, ..self }
    }

    /// How long the server keeps each watch open, in whole seconds. A dead connection is noticed 5 s after that.
    /// By default each watch draws its own from 120 to 230 s, which is below the idle limit of common load balancers.
    #[must_use]
    pub fn watch_timeout(self, timeout: Duration) -> Self {
        Self { watch_timeout: Some(timeout.clamp(Duration::from_secs(1), FOREVER)), ..self }
    }

    /// How long to wait for a connection and its headers, or for the next bytes of a snapshot or an event. It doubles,
    /// up to twice, while requests keep timing out.
    ///
    /// By default a list is given 90 s, and a watch as long as its own timeout, because proxies hold bytes back and
    /// logins wait for people. Set this only where neither can happen.
    #[must_use]
    pub fn response_timeout(self, timeout: Duration) -> Self {
        Self { response_timeout: Some(timeout.clamp(Duration::from_millis(1), FOREVER)), ..self }
    }

    /// The first and the greatest base of the backoff. Each wait is between the base and twice that, and the base
    /// then doubles. It halves again for each 15 s that a watch lasts. The defaults are 0.8 s and 30 s.
    #[must_use]
    pub fn backoff(self, first: Duration, max: Duration) -> Self {
        let first = first.clamp(Duration::from_millis(1), FOREVER);
        Self { backoff: (first, max.clamp(first, FOREVER)), ..self }
    }

    /// Takes a consistent, whole snapshot this often; zero means never. That bounds how long a fault that cannot be
    /// noticed leaves the cache wrong, and it polls resources that cannot be watched.
    ///
    /// By default a snapshot is taken at a random time, every 12 to 23 hours. A metered informer then takes the
    /// difference, and a whole list once a week.
    #[must_use]
    pub fn relist_every(self, period: Duration) -> Self {
        let every = Relists::Every(period.clamp(Duration::from_secs(1), FOREVER));
        Self { relists: if period.is_zero() { Relists::Never } else { every }, ..self }
    }

    /// Refuses objects with more JSON than this. The default is 32 MiB.
    #[must_use]
    pub fn max_object_bytes(self, max_object_bytes: usize) -> Self {
        Self { max_object_bytes, ..self }
    }

    /// Refuses objects that are nested deeper than this. The default is 10,100 levels.
    #[must_use]
    pub fn max_depth(self, max_depth: usize) -> Self {
        Self { max_depth, ..self }
    }

    /// The size of a page, if there are to be pages.
    pub(super) fn page_limit(&self) -> u32 {
        self.page_size.filter(|&size| size > 0).unwrap_or(DEFAULT_PAGE_SIZE)
    }

    /// A streaming list ends in a bookmark, and servers do not compress it.
    pub(super) fn wants_streaming(&self, location: &Location) -> bool {
        let is_narrow = location.namespace.is_some() || !self.fields.is_empty();
        self.streaming.unwrap_or(!is_narrow) && self.bookmarks && !self.metered
    }

    /// The first setting in which these options fall short of `wanted`, selectors and shards aside.
    pub(crate) fn first_unmet(&self, wanted: &Self) -> Option<&'static str> {
        let default = Self::default();
        // How the objects travel is no concern of a request that says nothing about it. What is cached is.
        macro_rules! unmet {
            (contents $field:ident) => {
                self.$field != wanted.$field
            };
            (transport $field:ident) => {
                self.$field != wanted.$field && wanted.$field != default.$field
            };
        }
        let settings = [
            ("any_version", unmet!(contents any_version)),
            ("max_object_bytes", unmet!(contents max_object_bytes)),
            ("max_depth", unmet!(contents max_depth)),
            ("expect_kind", unmet!(contents kind)),
            ("streaming_lists", unmet!(transport streaming)),
            ("metered", unmet!(transport metered)),
            ("page_size", unmet!(transport page_size)),
            ("bookmarks", unmet!(transport bookmarks)),
            ("watch_timeout", unmet!(transport watch_timeout)),
            ("response_timeout", unmet!(transport response_timeout)),
            ("backoff", unmet!(transport backoff)),
            ("relist_every", unmet!(transport relists)),
        ];
        settings.into_iter().find_map(|(name, is_unmet)| is_unmet.then_some(name))
    }
}

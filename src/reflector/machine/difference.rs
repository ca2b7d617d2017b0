//! The machine's part in relisting only the difference: a list of metadata, and then a fetch of each changed object.
//!
//! Whatever goes against that ends in a whole list, so that it can cost bytes but never leave the receiver wrong.

use super::{Machine, Output, Severity, Stage, listing::Listing, sizes::Sizes, strategy::ceiling};
use crate::{
    reflector::{
        ending::{Class, Ending},
        location::is_namespace_name,
        pulse::Sort,
        request::Request,
    },
    wire::{EventType, Head, Item, compare_versions},
};
use std::{cmp::Ordering, collections::BTreeMap, time::Duration};

/// A server would rather send some pages than answer more requests than this, whatever the bytes.
const MAX_FETCHES: u64 = 2000;
/// The newest and the oldest of the kept objects are always compared with the server's bytes.
const FIXED_SAMPLES: u64 = 2;
/// So are up to this many others, while they cost less than a twentieth of a whole list.
const MAX_RANDOM_SAMPLES: u64 = 14;
const SERVER_ERRORS_BEFORE_WHOLE_LIST: u8 = 3;
/// By then the list's version has probably expired.
const FAILED_FETCHES_BEFORE_WHOLE_LIST: u8 = 8;

/// What decides between a difference and a whole list.
#[derive(Default)]
pub(super) struct Differences {
    /// The receiver keeps its objects, and the server has not refused any part of the method.
    pub is_possible: bool,
    /// The receiver's objects are what the server would send for their versions, for all that is known.
    pub is_trusted: bool,
    /// About how many objects a list would have.
    pub objects: u64,
    pub sizes: Sizes,
    server_errors: u8,
}

/// The findings of a list of metadata so far.
#[derive(Default)]
pub(super) struct Comparison {
    changed: Vec<Head>,
    kept: u64,
    /// If a restore has handed out the versions of any kept objects again, then also that of the newest.
    newest: Option<Head>,
    /// It is the likeliest to lack a field that has gained a default.
    oldest: Option<Head>,
    random: Vec<Head>,
}

/// The objects that a snapshot still needs, by their key.
pub(super) struct Fetching {
    version: String,
    wanted: BTreeMap<String, (Head, Purpose)>,
    objects: u64,
    /// Tries in a row that brought nothing.
    failures: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::reflector) enum Purpose {
    /// The receiver has this version, and should find the same bytes.
    Sample,
    Changed,
}

impl Differences {
    pub fn note_change(&mut self, kind: EventType, item: &Item) {
        self.sizes.note_item(item);
        match kind {
            EventType::Added => self.objects += 1,
            EventType::Deleted => self.objects = self.objects.saturating_sub(1),
            EventType::Modified => {}
        }
    }

    pub fn note_snapshot(&mut self, objects: u64) {
        (self.objects, self.is_trusted, self.server_errors) = (objects, true, 0);
    }

    /// Whether the next list should be one of metadata: only if that saves a quarter where nothing has changed.
    pub fn is_worthwhile(&self, limit: u32) -> bool {
        let least = self.sizes.list_cost(self.objects, limit, true) + FIXED_SAMPLES * self.sizes.fetch_cost();
        self.is_possible && self.is_trusted && least * 4 < self.sizes.list_cost(self.objects, limit, false) * 3
    }

    /// How many objects can be fetched one by one for the bytes of a whole list.
    fn affordable_fetches(&self, listed: u64, limit: u32) -> u64 {
        (self.sizes.list_cost(self.objects.max(listed), limit, false) / self.sizes.fetch_cost()).min(MAX_FETCHES)
    }
}

impl Comparison {
    fn note_kept(&mut self, head: &Head, rng: &mut fastrand::Rng) {
        for (sample, order) in [(&mut self.newest, Ordering::Greater), (&mut self.oldest, Ordering::Less)] {
            if sample.as_ref().is_none_or(|sample| compare_versions(head.version(), sample.version()) == Some(order)) {
                *sample = Some(head.clone());
            }
        }
        // Reservoir sampling: each kept object is as likely as any other to be there in the end.
        self.kept += 1;
        if self.kept <= MAX_RANDOM_SAMPLES {
            self.random.push(head.clone());
        } else if let Some(sample) = self.random.get_mut(rng.u64(..self.kept) as usize) {
            sample.clone_from(head);
        }
    }
}

impl Machine {
    /// Whether the request in flight is for a list of metadata, whose items are to be compared with the receiver's.
    pub fn is_comparing(&self) -> bool {
        matches!(&self.stage, Stage::List(listing) if listing.comparison.is_some())
    }

    /// An object of the list of metadata, after [`Self::handle_object`]. `is_held` if the receiver has this version.
    pub fn handle_compared(&mut self, head: &Head, is_held: bool) {
        let Stage::List(listing) = &mut self.stage else { return };
        let affordable = self.differences.affordable_fetches(listing.objects(), ceiling(&self.options));
        let Some(comparison) = &mut listing.comparison else { return };
        if head.uid().is_empty()
            || head.version().is_empty()
            || !(head.namespace().is_empty() || is_namespace_name(head.namespace()))
        {
            return self.handle_difference_refused();
        }
        if is_held {
            return comparison.note_kept(head, &mut self.rng);
        }
        comparison.changed.push(head.clone());
        if comparison.changed.len() as u64 + FIXED_SAMPLES > affordable {
            self.take_whole_list("that is cheaper");
        }
    }

    /// The server does not do its part, and is not asked to again.
    pub fn handle_difference_refused(&mut self) {
        self.differences.is_possible = false;
        self.take_whole_list("the server does not serve the difference");
    }

    /// The receiver has other bytes than the server under one version, so any of its objects may be wrong.
    pub fn handle_other_bytes(&mut self) {
        self.take_whole_list("an object has changed under one resourceVersion");
    }

    fn take_whole_list(&mut self, reason: &str) {
        tracing::debug!("taking a whole list, because {reason}");
        self.close();
        self.differences.is_trusted = false;
        self.require_latest();
    }

    /// Returns `None` unless the failure is one that only a list of metadata would meet.
    pub(super) fn comparison_failed(&mut self, ending: Ending) -> Option<Severity> {
        match ending.class().filter(|_| self.is_comparing())? {
            Class::Rejected | Class::Other => {
                self.handle_difference_refused();
                return Some(Severity::None);
            }
            Class::ServerError => self.differences.server_errors = self.differences.server_errors.saturating_add(1),
            _ => {}
        }
        self.differences.is_trusted &= self.differences.server_errors < SERVER_ERRORS_BEFORE_WHOLE_LIST;
        None
    }

    pub(super) fn start_fetching(&mut self, comparison: Comparison, objects: u64, version: String) {
        if version.is_empty() {
            return self.handle_difference_refused();
        }
        let Comparison { changed, newest, oldest, mut random, .. } = comparison;
        self.rng.shuffle(&mut random);
        random.truncate((self.differences.affordable_fetches(objects, ceiling(&self.options)) / 20) as usize);
        let samples = newest.into_iter().chain(oldest).chain(random).map(|head| (head, Purpose::Sample));
        let wanted = samples.chain(changed.into_iter().map(|head| (head, Purpose::Changed)));
        let wanted = wanted.map(|wanted| (wanted.0.key().to_owned(), wanted)).collect();
        self.stage = Stage::Fetch(Box::new(Fetching { version, wanted, objects, failures: 0 }));
        self.complete_if_fetched();
    }

    /// The samples go first, since a wrong one makes the rest needless.
    pub(super) fn fetch_requests(fetching: &Fetching) -> Vec<Request> {
        let mut wanted: Vec<_> = fetching.wanted.values().collect();
        wanted.sort_by_key(|(_, purpose)| *purpose);
        let request = |(head, _): &(Head, Purpose)| Request::Object {
            version: fetching.version.clone(),
            namespace: head.namespace().to_owned(),
            name: head.name().to_owned(),
        };
        wanted.into_iter().map(request).collect()
    }

    /// The answer to one fetch. If it is the version that was listed, returns what it is for.
    ///
    /// A server before 1.19 knows no exact versions, so its answer is right only if nothing has changed since.
    pub fn handle_fetched(&mut self, item: Option<&Item>) -> Option<Purpose> {
        let Stage::Fetch(fetching) = &mut self.stage else { return None };
        let wanted = item.and_then(|item| Some((item, fetching.wanted.remove(item.head.key())?)));
        let is_as_listed =
            |item: &Item, head: &Head| (item.head.uid(), item.head.version()) == (head.uid(), head.version());
        let Some((item, (_, purpose))) = wanted.filter(|(item, (head, _))| is_as_listed(item, head)) else {
            self.take_whole_list("an object did not come in the version that was listed");
            return None;
        };
        self.backoff.forgive(std::mem::take(&mut fetching.failures));
        self.differences.sizes.note_item(item);
        self.handle_progress();
        Some(purpose)
    }

    /// Ends the snapshot, if every fetch has been answered and the receiver has had the answers.
    pub fn complete_if_fetched(&mut self) {
        if let Stage::Fetch(fetching) = &mut self.stage
            && fetching.wanted.is_empty()
        {
            let (version, objects) = (std::mem::take(&mut fetching.version), fetching.objects);
            self.close();
            self.differences.note_snapshot(objects);
            self.outputs.push_back(Output::Count(Sort::Difference));
            self.snapshot_completed(version);
        }
    }

    pub(super) fn fetch_failed(&mut self, ending: Ending, now: Duration) -> Severity {
        let Stage::Fetch(fetching) = &mut self.stage else { return Severity::Error };
        fetching.failures += 1;
        let may_pass = ending.broke_off()
            || ending.is_outage()
            || ending.is_deferral()
            || matches!(ending.class(), Some(Class::TooLarge | Class::ServerError));
        if !may_pass {
            self.take_whole_list("the server refused a fetch");
            return Severity::None;
        }
        let is_first = fetching.failures == 1;
        if fetching.failures >= FAILED_FETCHES_BEFORE_WHOLE_LIST {
            // After an outage the difference is as good a plan as before, but not where the fetches themselves fail.
            self.differences.is_trusted &= ending.is_outage() || ending.is_deferral();
            self.stage = Stage::List(Listing::new(false));
        }
        self.back_off(now);
        if is_first && ending.broke_off() { Severity::Routine } else { Severity::Error }
    }
}

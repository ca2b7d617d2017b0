//! Relists only the difference: a list of metadata, and then a fetch of each changed object.
//!
//! Whatever goes against that ends in a whole list, so that it can cost bytes but never leave the receiver wrong.

use super::{
    sizes::Sizes,
    verdict::{Next, Verdict},
};
use crate::{
    reflector::{
        ending::{Class, Ending},
        location::is_namespace_name,
        request::Request,
    },
    wire::{EventType, Head, Item, compare_versions},
};
use std::{cmp::Ordering, collections::BTreeMap};

/// A server would rather send some pages than answer more requests than this, whatever the bytes.
const MAX_FETCHES: u64 = 2000;
/// Bytes can change under one version. So the newest and the oldest of the kept objects are fetched too, as samples.
const FIXED_SAMPLES: u64 = 2;
/// So are up to this many others, while they cost less than a twentieth of a whole list.
const MAX_RANDOM_SAMPLES: u64 = 14;
const SERVER_ERRORS_BEFORE_WHOLE_LIST: u8 = 3;
/// By then the list's version has probably expired.
const FAILED_FETCHES_BEFORE_RELIST: u8 = 8;

/// What decides between a difference and a whole list.
#[derive(Default)]
pub(super) struct Differences {
    /// The receiver keeps its objects, and the server has not refused any part of the method.
    pub is_possible: bool,
    /// The receiver's objects are what the server would send for their versions, for all that is known.
    pub is_trusted: bool,
    pub sizes: Sizes,
    /// About how many objects a list would have.
    objects: u64,
    server_errors: u8,
}

/// The findings of a list of metadata so far.
#[derive(Default)]
pub(super) struct Comparison {
    changed: Vec<Head>,
    kept: u64,
    /// If a restore has handed out the versions of any kept objects again, then also that of the newest.
    newest: Option<Head>,
    /// The oldest object is the likeliest to lack a field that has gained a default.
    oldest: Option<Head>,
    random: Vec<Head>,
    rng: fastrand::Rng,
}

/// The objects that a snapshot still needs, by their key.
pub(super) struct Fetches {
    pub version: String,
    pub objects: u64,
    /// Tries in a row that brought nothing.
    pub failures: u8,
    wanted: BTreeMap<String, (Purpose, Head)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Purpose {
    /// The receiver has this version, and should find the same bytes.
    Sample,
    Changed,
}

impl Differences {
    pub fn note_change(&mut self, kind: EventType) {
        match kind {
            EventType::Added => self.objects += 1,
            EventType::Deleted => self.objects = self.objects.saturating_sub(1),
            EventType::Modified => {}
        }
    }

    pub fn note_snapshot(&mut self, objects: u64) {
        *self = Self { objects, is_trusted: true, server_errors: 0, ..*self };
    }

    /// Whether the next list should be one of metadata: only if that saves a quarter where nothing has changed.
    pub fn is_worthwhile(&self, limit: u32) -> bool {
        let least = self.sizes.list_cost(self.objects, limit, true) + FIXED_SAMPLES * self.sizes.fetch_cost();
        self.is_possible && self.is_trusted && least * 4 < self.sizes.list_cost(self.objects, limit, false) * 3
    }

    /// How many objects can be fetched one by one for the bytes of a whole list.
    pub fn affordable_fetches(&self, listed: u64, limit: u32) -> u64 {
        (self.sizes.list_cost(self.objects.max(listed), limit, false) / self.sizes.fetch_cost()).min(MAX_FETCHES)
    }

    pub fn give_up(&mut self) -> Verdict {
        self.is_possible = false;
        Next::WholeSnapshot.because("the server does not serve the difference")
    }

    /// The verdict on a failed list of metadata, if the failure is one that a whole list might not meet.
    pub fn judge(&mut self, ending: Ending) -> Option<Verdict> {
        if ending.class()? == Class::ServerError {
            self.server_errors = self.server_errors.saturating_add(1);
            self.is_trusted &= self.server_errors < SERVER_ERRORS_BEFORE_WHOLE_LIST;
        }
        matches!(ending.class()?, Class::Rejected | Class::Other).then(|| self.give_up())
    }
}

/// Whether an item of a list of metadata says enough for its object to be recognized and fetched.
pub(super) fn is_comparable(head: &Head) -> bool {
    head.kind() == "PartialObjectMetadata"
        && ![head.name(), head.uid(), head.version()].contains(&"")
        && (head.namespace().is_empty() || is_namespace_name(head.namespace()))
}

impl Comparison {
    /// `is_held` if the receiver has this version. There is a verdict once the fetches would cost too much.
    pub fn note(&mut self, head: &Head, is_held: bool, affordable: u64) -> Option<Verdict> {
        if !is_held {
            self.changed.push(head.clone());
            let is_too_dear = self.changed.len() as u64 + FIXED_SAMPLES > affordable;
            return is_too_dear.then(|| Next::WholeSnapshot.because("a whole list is cheaper than the fetches"));
        }
        for (sample, order) in [(&mut self.newest, Ordering::Greater), (&mut self.oldest, Ordering::Less)] {
            if sample.as_ref().is_none_or(|sample| compare_versions(head.version(), sample.version()) == Some(order)) {
                *sample = Some(head.clone());
            }
        }
        // Reservoir sampling: each kept object is as likely as any other to be there in the end.
        self.kept += 1;
        if self.kept <= MAX_RANDOM_SAMPLES {
            self.random.push(head.clone());
        } else if let Some(sample) = self.random.get_mut(self.rng.u64(..self.kept) as usize) {
            sample.clone_from(head);
        }
        None
    }

    pub fn into_fetches(mut self, version: String, objects: u64, affordable: u64) -> Box<Fetches> {
        self.rng.shuffle(&mut self.random);
        self.random.truncate(affordable as usize / 20);
        let samples = self.newest.into_iter().chain(self.oldest).chain(self.random).map(|head| (Purpose::Sample, head));
        let wanted = samples.chain(self.changed.into_iter().map(|head| (Purpose::Changed, head)));
        let wanted = wanted.map(|wanted| (wanted.1.key().to_owned(), wanted)).collect();
        Box::new(Fetches { version, objects, failures: 0, wanted })
    }
}

impl Fetches {
    pub fn are_done(&self) -> bool {
        self.wanted.is_empty()
    }

    /// The samples go first, since a wrong one makes the rest needless.
    pub fn requests(&self) -> Vec<Request> {
        let mut wanted: Vec<_> = self.wanted.values().collect();
        wanted.sort_by_key(|(purpose, _)| *purpose);
        let request = |(_, head): &(Purpose, Head)| Request::Object {
            version: self.version.clone(),
            namespace: head.namespace().to_owned(),
            name: head.name().to_owned(),
        };
        wanted.into_iter().map(request).collect()
    }

    /// Takes the answer to one fetch. `is_held` if the receiver has the same bytes.
    pub fn take(&mut self, item: Option<&Item>, is_held: bool) -> Result<Purpose, Verdict> {
        match item.and_then(|item| Some((&item.head, self.wanted.remove(item.head.key())?))) {
            Some((_, (Purpose::Sample, _))) if !is_held => {
                Err(Next::WholeSnapshot.because("a sample differs from the receiver's object"))
            }
            Some((head, (purpose, listed))) if (head.uid(), head.version()) == (listed.uid(), listed.version()) => {
                Ok(purpose)
            }
            // A server before 1.19 knows no exact versions, so its answer is right only if nothing has changed since.
            _ => Err(Next::WholeSnapshot.because("an object did not come in the version that was listed")),
        }
    }

    pub fn judge(&mut self, ending: Ending) -> Verdict {
        self.failures += 1;
        if !ending.may_pass() && !matches!(ending.class(), Some(Class::TooLarge | Class::ServerError)) {
            Next::WholeSnapshot.because("the server has refused a fetch")
        } else if self.failures < FAILED_FETCHES_BEFORE_RELIST {
            Next::SameStage.after_failure("a fetch has failed").routine_if(self.failures == 1 && ending.broke_off())
        } else if ending.is_outage() || ending.is_deferral() {
            Next::List.after_failure("the fetches have outlasted their version")
        } else {
            Next::WholeSnapshot.after_failure("the fetches keep failing")
        }
    }
}

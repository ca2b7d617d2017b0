//! Who the members of a set are, and what each subscriber has yet to learn of that.

use crate::{
    error::{Error, ErrorKind},
    informer::{
        Informer,
        factory::{Extent, Identity, Share},
    },
};
use kube_client::core::DynamicObject;
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    task::Waker,
};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

/// An informer's time in a set. One that leaves and comes back is a new member.
pub(super) struct Member {
    pub serial: u64,
    pub identity: Identity,
    pub informer: Informer<DynamicObject>,
    pub left: CancellationToken,
}

impl Member {
    pub fn is_stopped(&self) -> bool {
        self.informer.shared().stopping.is_cancelled()
    }
}

struct Seat {
    member: Arc<Member>,
    share: Arc<Share>,
    holds: usize,
}

/// The seats of one resource. No two of them can have the same object.
#[derive(Default)]
struct Seats(BTreeMap<Extent, Seat>);

/// What has changed since a subscriber last looked. A member that came and went meanwhile is in neither.
#[derive(Default)]
pub(super) struct News {
    pub joined: BTreeMap<u64, Arc<Member>>,
    pub left: BTreeSet<u64>,
}

#[derive(Default)]
pub(super) struct Inbox {
    pub news: News,
    pub waker: Option<Waker>,
}

#[derive(Default)]
pub(super) struct Roster {
    /// By the path of the resource in all namespaces.
    resources: BTreeMap<String, Seats>,
    pub inboxes: BTreeMap<u64, Inbox>,
    last_serial: u64,
    /// Counts the joins and the leaves.
    pub revision: u64,
}

/// What a change leaves to do once the lock is let go: dropping a member may run user code, and so may a waker.
#[derive(Default)]
#[must_use]
pub(super) struct Aftermath {
    left: Vec<Seat>,
    wakers: Vec<Waker>,
    is_changed: bool,
}

impl Aftermath {
    pub fn finish(self, changed: &Notify) {
        for Seat { member, share, .. } in self.left {
            // In this order, so that nobody takes the informer's stop for a failure.
            member.left.cancel();
            drop(share);
        }
        self.wakers.into_iter().for_each(Waker::wake);
        if self.is_changed {
            changed.notify_waiters();
        }
    }
}

fn extent(namespace: &str, name: &str) -> Extent {
    Extent { namespace: namespace.into(), name: name.into() }
}

impl Seats {
    /// The member that has everything in this extent.
    fn covering(&self, namespace: &str, name: &str) -> Option<&Arc<Member>> {
        let wider = [(namespace, name), (namespace, ""), ("", name), ("", "")];
        wider.into_iter().find_map(|(namespace, name)| Some(&self.0.get(&extent(namespace, name))?.member))
    }

    fn in_namespace<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = (&'a Extent, &'a Seat)> {
        self.0.range(extent(namespace, "")..).take_while(move |(extent, _)| extent.namespace == namespace)
    }

    /// The members that may have an object of this namespace, which is not the empty one.
    fn touching<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = &'a Arc<Member>> {
        self.in_namespace(namespace).chain(self.in_namespace("")).map(|(_, seat)| &seat.member)
    }

    /// Some member that may have an object of `new`.
    fn overlapping<'a>(&'a self, new: &'a Extent) -> Option<&'a Arc<Member>> {
        self.covering(&new.namespace, &new.name).or_else(|| match (&*new.namespace, &*new.name) {
            ("", "") => self.0.values().next().map(|seat| &seat.member),
            // Leaves out those of no namespace, which is all of them if the resource is cluster-scoped.
            ("", name) => (self.0.range(extent("\0", "")..))
                .find(|(other, _)| other.name.is_empty() || other.name == name)
                .map(|(_, seat)| &seat.member),
            (namespace, "") => self.touching(namespace).next(),
            _ => None,
        })
    }
}

impl Roster {
    pub fn members(&self) -> impl Iterator<Item = &Arc<Member>> {
        self.resources.values().flat_map(|seats| seats.0.values()).map(|seat| &seat.member)
    }

    /// The members that would have this object: one at most for each resource, or for the one that is given.
    pub fn covering(&self, resource: Option<&str>, namespace: &str, name: &str) -> Vec<Arc<Member>> {
        let covering = |seats: &Seats| seats.covering(namespace, name).cloned();
        match resource {
            Some(resource) => self.resources.get(resource).and_then(covering).into_iter().collect(),
            None => self.resources.values().filter_map(covering).collect(),
        }
    }

    pub fn touching(&self, namespace: &str) -> Vec<Arc<Member>> {
        self.resources.values().flat_map(|seats| seats.touching(namespace)).cloned().collect()
    }

    /// Counts a hold on each of `shares`, or on none.
    pub fn hold(&mut self, resource: &str, shares: &[(Extent, Arc<Share>)]) -> Result<Aftermath, Error> {
        self.check_for_overlaps(resource, shares)?;
        let mut aftermath = Aftermath::default();
        for (extent, share) in shares {
            let seat = match self.resources.get_mut(resource).and_then(|seats| seats.0.remove(extent)) {
                Some(seat) if !seat.member.is_stopped() => Seat { holds: seat.holds + 1, ..seat },
                // An informer that was stopped from outside is replaced, for its earlier holders too.
                stopped => {
                    let holds = stopped.as_ref().map_or(0, |seat| seat.holds) + 1;
                    stopped.into_iter().for_each(|seat| self.note_left(seat, &mut aftermath));
                    Seat { member: self.note_joined(share, &mut aftermath), share: share.clone(), holds }
                }
            };
            self.resources.entry(resource.into()).or_default().0.insert(extent.clone(), seat);
        }
        Ok(aftermath)
    }

    /// Two members with one object would each tell its history, and the first to leave would report it deleted.
    fn check_for_overlaps(&self, resource: &str, shares: &[(Extent, Arc<Share>)]) -> Result<(), Error> {
        let refuse = |new: &Identity, other: &Identity| {
            let message = format!("{new} may have objects in common with {other}, so it needs a set of its own");
            Err(Error::new(ErrorKind::InvalidInput, message))
        };
        // They are sorted, so one for all namespaces is the first.
        if let [(all, first), (_, second), ..] = shares
            && all.namespace.is_empty()
        {
            return refuse(&second.identity, &first.identity);
        }
        for (extent, share) in shares {
            let other = self.resources.get(resource).and_then(|seats| seats.overlapping(extent));
            let is_seated = || self.resources.get(resource).is_some_and(|seats| seats.0.contains_key(extent));
            if let Some(other) = other.filter(|other| other.identity != share.identity || !is_seated()) {
                return refuse(&share.identity, &other.identity);
            }
        }
        Ok(())
    }

    pub fn release<'a>(&mut self, resource: &str, extents: impl Iterator<Item = &'a Extent>) -> Aftermath {
        let mut aftermath = Aftermath::default();
        let Some((resource, mut seats)) = self.resources.remove_entry(resource) else { return aftermath };
        for extent in extents {
            let seat = seats.0.get_mut(extent);
            debug_assert!(seat.is_some(), "a seat stays until its last hold goes");
            let holds_left = seat.map(|seat| {
                seat.holds -= 1;
                seat.holds
            });
            if holds_left == Some(0)
                && let Some(seat) = seats.0.remove(extent)
            {
                self.note_left(seat, &mut aftermath);
            }
        }
        if !seats.0.is_empty() {
            self.resources.insert(resource, seats);
        }
        aftermath
    }

    fn next_serial(&mut self) -> u64 {
        self.last_serial += 1;
        self.last_serial
    }

    fn note_joined(&mut self, share: &Share, aftermath: &mut Aftermath) -> Arc<Member> {
        let (identity, informer) = (share.identity.clone(), share.informer.clone());
        let member =
            Arc::new(Member { serial: self.next_serial(), identity, informer, left: CancellationToken::new() });
        self.tell(aftermath, |news| _ = news.joined.insert(member.serial, member.clone()));
        member
    }

    fn note_left(&mut self, seat: Seat, aftermath: &mut Aftermath) {
        let member = &seat.member;
        self.tell(aftermath, |news| {
            if news.joined.remove(&member.serial).is_none() {
                news.left.insert(member.serial);
            }
        });
        aftermath.left.push(seat);
    }

    fn tell(&mut self, aftermath: &mut Aftermath, edit: impl Fn(&mut News)) {
        self.revision += 1;
        aftermath.is_changed = true;
        for inbox in self.inboxes.values_mut() {
            edit(&mut inbox.news);
            aftermath.wakers.extend(inbox.waker.take());
        }
    }

    /// Opens an inbox for the changes from now on, and returns its number.
    pub fn open_inbox(&mut self) -> u64 {
        let number = self.next_serial();
        self.inboxes.insert(number, Inbox::default());
        number
    }
}

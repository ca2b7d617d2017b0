//! Which member of a set has which objects, and how many holds keep it there.

use crate::{
    error::Error,
    group::{
        Asker, Identity, Share,
        roll::{Entry, Roll},
        settings::Extent,
    },
    informer::{Claim, Informer},
};
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

/// A namespace and a name, either of which is empty for all.
pub(super) type Place = (String, String);

pub(super) struct Seat {
    /// In the set's roll.
    number: u64,
    identity: Identity,
    /// The namespaces that a seat for all leaves to others.
    except: BTreeSet<String>,
    informer: Informer<()>,
    pub claim: Arc<Claim>,
    resync: Duration,
    holds: usize,
}

/// The seats of one resource. No two of them can have the same object.
#[derive(Default)]
struct Seats(BTreeMap<Place, Seat>);

/// The seats of each resource, by its path in all namespaces. The roll is told of a change under the roster's lock, so
/// that a member has left it before a successor joins.
#[derive(Default)]
pub(super) struct Roster(BTreeMap<String, Seats>);

pub(super) fn place(namespace: &str, name: &str) -> Place {
    (namespace.into(), name.into())
}

impl Seats {
    /// The seat that has everything in this place.
    fn covering(&self, namespace: &str, name: &str) -> Option<&Seat> {
        let wider = [(namespace, name), (namespace, ""), ("", name), ("", "")];
        let mut seats = wider.into_iter().filter_map(|(namespace, name)| self.0.get(&place(namespace, name)));
        seats.find(|seat| !seat.except.contains(namespace))
    }

    fn in_namespace(&self, namespace: &str) -> impl Iterator<Item = &Seat> {
        self.0.range(place(namespace, "")..).take_while(move |((own, _), _)| own == namespace).map(|(_, seat)| seat)
    }

    /// The seats that may have an object of this namespace, which is not the empty one.
    fn touching(&self, namespace: &str) -> impl Iterator<Item = &Seat> {
        self.in_namespace(namespace).chain(self.in_namespace("").filter(move |seat| !seat.except.contains(namespace)))
    }

    /// Some seat that may have an object of the extent.
    fn overlapping<'a>(&'a self, Extent { namespace, name, except }: &'a Extent) -> Option<&'a Seat> {
        self.covering(namespace, name).or_else(|| match (&**namespace, &**name) {
            // For one name, this skips the seats of no namespace, which is all if the resource is cluster-scoped.
            ("", name) => (self.0.range(place(if name.is_empty() { "" } else { "\0" }, "")..))
                .filter(|((namespace, _), _)| !except.contains(namespace))
                .find(|((_, other), _)| name.is_empty() || other.is_empty() || other == name)
                .map(|(_, seat)| seat),
            (namespace, "") => self.touching(namespace).next(),
            _ => None,
        })
    }

    /// Two members with one object would each tell its history, and the first to leave would report it deleted.
    fn check_room_for(&self, Share { extent, identity, claim, resync, .. }: &Share) -> Result<(), Error> {
        let own = self.0.get(&place(&extent.namespace, &extent.name)).filter(|seat| seat.identity == *identity);
        if own.is_some_and(|seat| seat.resync != *resync && !resync.is_zero()) {
            return Err(Error::invalid(format!("{} is already held with another resync period", claim.0.description)));
        }
        let Some(other) = self.overlapping(extent).filter(|_| own.is_none()) else { return Ok(()) };
        let (new, other) = (&claim.0.description, &other.claim.0.description);
        Err(Error::invalid(format!("{new} may have objects in common with {other}, so it needs a set of its own")))
    }
}

impl Roster {
    /// The members that would have this object: one at most for each resource, or for the one that is given.
    pub fn covering(&self, resource: Option<&str>, namespace: &str, name: &str) -> Vec<Informer<()>> {
        let covering = |seats: &Seats| Some(seats.covering(namespace, name)?.informer.clone());
        match resource {
            Some(resource) => self.0.get(resource).and_then(covering).into_iter().collect(),
            None => self.0.values().filter_map(covering).collect(),
        }
    }

    pub fn touching(&self, namespace: &str) -> Vec<Informer<()>> {
        self.0.values().flat_map(|seats| seats.touching(namespace)).map(|seat| seat.informer.clone()).collect()
    }

    /// Counts a hold on each of `shares`, or on none. Gives the seats that the caller must drop outside the lock.
    pub fn hold(&mut self, resource: &str, shares: &[Share], asker: Asker, roll: &Roll) -> Result<Vec<Seat>, Error> {
        if let Some(seats) = self.0.get(resource) {
            shares.iter().try_for_each(|share| seats.check_room_for(share))?;
        }
        let mut replaced = Vec::new();
        for share @ Share { extent, identity, claim, .. } in shares {
            let (Seats(seats), place) =
                (self.0.entry(resource.into()).or_default(), place(&extent.namespace, &extent.name));
            if let Some(seat) = seats.get_mut(&place).filter(|seat| !seat.claim.0.stopping.is_cancelled()) {
                seat.holds += 1;
                continue;
            }
            // An informer that was stopped from outside is replaced, for its earlier holders too.
            let stopped = seats.remove(&place).inspect(|seat| roll.leave(seat.number));
            let holds = stopped.as_ref().map_or(0, |seat| seat.holds) + 1;
            let entry = Entry { informer: share.handle(asker), is_placeholder: false };
            let (number, identity, except) = (roll.join(&entry), identity.clone(), extent.except.clone());
            let (informer, claim, resync) = (entry.informer, claim.clone(), share.resync);
            seats.insert(place, Seat { number, identity, except, informer, claim, resync, holds });
            replaced.extend(stopped);
        }
        Ok(replaced)
    }

    /// Gives the seats that have lost their last hold.
    #[must_use]
    pub fn release<'a>(&mut self, resource: &str, places: impl Iterator<Item = &'a Place>, roll: &Roll) -> Vec<Seat> {
        let Some(Seats(seats)) = self.0.get_mut(resource) else { return Vec::new() };
        let mut left = Vec::new();
        for place in places {
            debug_assert!(seats.contains_key(place), "a seat stays until its last hold goes");
            seats.get_mut(place).into_iter().for_each(|seat| seat.holds -= 1);
            if seats.get(place).is_some_and(|seat| seat.holds == 0) {
                left.extend(seats.remove(place).inspect(|seat| roll.leave(seat.number)));
            }
        }
        if seats.is_empty() {
            self.0.remove(resource);
        }
        left
    }
}

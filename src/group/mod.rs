//! One group of counted informers. The factory and the sets are faces on it.
//!
//! An informer runs for as long as it has a [`Claim`]. A request's handle is one, and so is a seat in a set. The factory
//! adds a pin for each request, until `remove`. Dropping a claim may stop an informer and so re-enter the group, and may
//! run user code: none is dropped under a lock.

mod factory;
mod roll;
mod set;
mod settings;
mod shutdown;

pub use factory::InformerFactory;
pub use set::{DynamicSet, Hold, InformerSet};
pub use settings::{Collection, FactoryBuilder};

use crate::{
    error::{Error, ErrorKind},
    informer::{Claim, ErrorHandler, Informer, Plan, Run, Shared, Ties, jobs::Jobs},
    object::Dictionaries,
    reflector::Shard,
    sync::Mutex,
    workqueue::Drain,
};
use roll::{Entry, Roll, Signals};
use settings::{Extent, Part};
use std::{
    any::TypeId,
    collections::{BTreeMap, HashMap},
    sync::{Arc, Weak},
    time::Duration,
};
use tokio::{runtime::Handle, time::Instant};
use tokio_util::sync::CancellationToken;

/// This many informers may start at once, and then one each `START_INTERVAL`.
const START_BURST: u32 = 10;
const START_INTERVAL: Duration = Duration::from_millis(20);

struct Group {
    settings: FactoryBuilder,
    state: Mutex<State>,
    /// The members, and the holds that the sets still expect.
    roll: Arc<Roll>,
    jobs: Arc<Jobs>,
    /// A shutdown has begun, or the group is gone: the program is on its way out.
    exiting: CancellationToken,
    /// The same, or the factory has been dropped. A task may keep a set, and so the group, through an early exit.
    orphaned: CancellationToken,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    #[default]
    Open,
    /// The handlers have been dismissed, and may still add keys.
    Dismissing,
    Draining,
    Closed,
}

#[derive(Default)]
struct State {
    phase: Phase,
    members: HashMap<Identity, Member>,
    dictionaries: Dictionaries,
    /// By the member's number in the roll, which is the order of the requests.
    unstarted: BTreeMap<u64, (Identity, Run)>,
    /// Where `start` was called.
    runtime: Option<Handle>,
    /// When the starts so far would have ended, had there been no burst.
    starts_end: Option<Instant>,
    queues: Vec<Weak<dyn Drain>>,
    /// Whether the shutdown leaves the keys in the queues.
    is_halting: bool,
}

impl State {
    fn live_queues(&self) -> Vec<Arc<dyn Drain>> {
        self.queues.iter().filter_map(Weak::upgrade).collect()
    }
}

/// Requests with the same identity share an informer.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Identity {
    rust_type: TypeId,
    path: String,
    labels: String,
    fields: String,
    shard: Option<Shard>,
}

impl Identity {
    fn of<K: 'static>(plan: &Plan) -> Self {
        let (path, watch) = (plan.source.location.path.clone(), &plan.settings.watch);
        let (labels, fields) = (watch.labels.clone(), watch.fields.clone());
        Self { rust_type: TypeId::of::<K>(), path, labels, fields, shard: watch.shard }
    }
}

struct Member {
    number: u64,
    shared: Arc<Shared>,
    claim: Weak<Claim>,
    pin: Option<Arc<Claim>>,
    /// When it sends its first request.
    starts_at: Option<Instant>,
    /// Makes a request wait for an index that another is still filling.
    indexing: Arc<Mutex<()>>,
}

/// Who wants an informer.
#[derive(Clone, Copy, PartialEq)]
enum Asker {
    Request,
    Hold,
}

/// One asker's part in an informer.
struct Share {
    extent: Extent,
    identity: Identity,
    number: u64,
    claim: Arc<Claim>,
    resync: Duration,
    /// The informer calls these for as long as they are kept.
    error_handlers: Vec<Arc<ErrorHandler>>,
}

impl Share {
    /// A hold's handles are no claims, or its informer could not be stopped by dropping the hold.
    fn handle<K>(&self, asker: Asker) -> Informer<K> {
        Informer::new(self.claim.0.clone(), self.resync, (asker == Asker::Request).then(|| self.claim.clone()))
    }
}

impl Group {
    fn new(settings: FactoryBuilder) -> Arc<Self> {
        let jobs = Arc::new(Jobs::default());
        let (roll, exiting) = (Roll::new(Arc::new(Signals::default())), jobs.dismissed.child_token());
        Arc::new(Self { settings, state: Mutex::default(), roll, jobs, orphaned: exiting.child_token(), exiting })
    }

    /// Finds or makes the informer of every part, or of none. New ones wait for [`Self::start`].
    fn obtain<K: 'static>(self: &Arc<Self>, parts: Vec<Part>, asker: Asker) -> Result<Vec<Share>, Error> {
        // Declared before the lock, so that they are dropped after it.
        let (mut found, mut replaced, mut shares, mut additions) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        let mut state = self.state.lock();
        if state.phase == Phase::Closed {
            return Err(shut_down());
        }
        for Part { plan, .. } in &parts {
            let identity = Identity::of::<K>(plan);
            let running = state.members.get(&identity).filter(|member| !member.shared.stopping.is_cancelled());
            found.push((running.and_then(|member| member.claim.upgrade()), identity));
            if let Some((Some(claim), _)) = found.last() {
                plan.check_against(&claim.0)?;
            }
        }
        for (Part { extent, mut plan }, (claim, identity)) in parts.into_iter().zip(found) {
            let (resync, handlers) = (plan.resync, std::mem::take(&mut plan.error_handlers));
            let (claim, unused) = match claim {
                Some(claim) => (claim, Some(plan)),
                None => {
                    replaced.extend(self.forget(&mut state, &identity));
                    (self.admit(&mut state, &identity, plan), None)
                }
            };
            let member = state.members.get_mut(&identity).expect("it has been found or admitted");
            member.pin = member.pin.take().or((asker == Asker::Request).then(|| claim.clone()));
            additions.push((handlers, unused, member.indexing.clone()));
            shares.push(Share { extent, identity, number: member.number, claim, resync, error_handlers: Vec::new() });
        }
        drop(state);
        for (share, (handlers, unused, indexing)) in shares.iter_mut().zip(additions) {
            share.error_handlers = share.claim.0.monitor.add_handlers(&handlers, asker == Asker::Request)?;
            let _indexing = indexing.lock();
            unused.map_or(Ok(()), |plan| plan.add_indexes_to(&share.claim.0))?;
        }
        Ok(shares)
    }

    fn admit(self: &Arc<Self>, state: &mut State, identity: &Identity, plan: Plan) -> Arc<Claim> {
        let (group, own_identity) = (Arc::downgrade(self), identity.clone());
        let signals = self.roll.signals.clone();
        let on_stop = Box::new(move |shared: &Shared, show_stop: &dyn Fn()| {
            // In this order, so that the factory's waits do not take a departure for a failure.
            group.upgrade().inspect(|group| group.note_stopping(&own_identity, shared));
            show_stop();
            signals.note_stop();
        });
        let interner = state.dictionaries.interner(&plan.source.location.group, &plan.source.location.plural);
        let ties = Ties { jobs: self.jobs.clone(), changed: self.roll.signals.changed.clone(), on_stop, interner };
        let (shared, run) = plan.build(Some(ties));
        shared.monitor.note_unstarted(true);
        let informer = Informer::new(shared.clone(), Duration::ZERO, None);
        let (number, claim) =
            (self.roll.join(&Entry { informer, is_placeholder: false }), Arc::new(Claim(shared.clone())));
        let (pin, starts_at, indexing) = Default::default();
        let member = Member { number, shared, claim: Arc::downgrade(&claim), pin, starts_at, indexing };
        state.members.insert(identity.clone(), member);
        state.unstarted.insert(number, (identity.clone(), run));
        claim
    }

    /// After a shutdown the members stay, so that the health shows them as stopped.
    fn note_stopping(&self, identity: &Identity, shared: &Shared) {
        let mut state = self.state.lock();
        let is_member = state.members.get(identity).is_some_and(|member| std::ptr::eq(&*member.shared, shared));
        let forgotten = (is_member && state.phase != Phase::Closed).then(|| self.forget(&mut state, identity));
        drop(state);
        drop(forgotten);
    }

    /// Gives what the caller must drop once it has let go of the lock.
    #[must_use]
    fn forget(&self, state: &mut State, identity: &Identity) -> Option<(Member, Option<(Identity, Run)>)> {
        let member = state.members.remove(identity)?;
        self.roll.leave(member.number);
        // It sent nothing, so members that come and go must not push the starts of later ones ever further out.
        if member.starts_at.is_some_and(|at| at > Instant::now()) {
            state.starts_end = state.starts_end.and_then(|end| end.checked_sub(START_INTERVAL));
        }
        let run = state.unstarted.remove(&member.number);
        Some((member, run))
    }

    /// Spawns those of these members that have not been started. The pace holds across calls.
    fn start(&self, numbers: impl IntoIterator<Item = u64>, runtime: &Handle) {
        // A paused clock belongs to its runtime.
        let now = (runtime.enter(), Instant::now()).1;
        for number in numbers {
            let mut state = self.state.lock();
            let Some((identity, run)) = state.unstarted.remove(&number) else { continue };
            let end = state.starts_end.map_or(now, |end| end.max(now)) + START_INTERVAL;
            let delay = (end - now).saturating_sub(START_INTERVAL * START_BURST);
            state.starts_end = Some(end);
            state.members.entry(identity).and_modify(|member| member.starts_at = Some(now + delay));
            drop(state);
            run.spawn_on(runtime, delay);
        }
    }

    fn members(&self) -> Vec<Arc<Shared>> {
        self.state.lock().members.values().map(|member| member.shared.clone()).collect()
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.exiting.cancel();
        self.roll.signals.closed.cancel();
    }
}

fn shut_down() -> Error {
    Error::new(ErrorKind::Stopped, "the factory has been shut down")
}

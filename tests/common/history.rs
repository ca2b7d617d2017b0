//! A plain model of one listener, which holds its events to the listener rules.

use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube_informer::{Event, Informer, Listener, ListenerOptions, Object, Paths, Store};
use std::{
    collections::{BTreeMap, BTreeSet},
    future::poll_fn,
};

/// What the model knows of an object. It holds no `Object`, so it keeps no version alive.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Facts {
    pub uid: u64,
    pub version: u64,
    pub is_visible: bool,
    pub watched: u64,
    pub padding: usize,
}

impl Facts {
    pub fn of(object: &Object<ConfigMap>) -> Self {
        let mut data = object.get("/data").unwrap().members().map(|(_, value)| value.as_str().unwrap());
        Self {
            uid: object.uid().unwrap().parse().unwrap(),
            version: object.resource_version().unwrap().parse().unwrap(),
            is_visible: object.label("visible") == Some("true"),
            watched: data.next().unwrap().parse().unwrap(),
            padding: data.next().unwrap().len(),
        }
    }

    pub fn json(&self, name: &str) -> String {
        let (Self { uid, is_visible, watched, .. }, padding) = (self, "x".repeat(self.padding));
        let metadata =
            format!(r#""name":"{name}","namespace":"ns","uid":"{uid}","labels":{{"visible":"{is_visible}"}}"#);
        let data = format!(r#""value":"{watched}","padding":"{padding}""#);
        format!(r#"{{"kind":"ConfigMap","apiVersion":"v1","metadata":{{{metadata}}},"data":{{{data}}}}}"#)
    }
}

/// By name.
pub type Contents = BTreeMap<String, Facts>;

pub fn contents(store: &Store<ConfigMap>) -> Contents {
    store.list().iter().map(|object| (object.name().to_owned(), Facts::of(object))).collect()
}

#[derive(Clone, Copy, Debug, Default)]
pub struct View {
    pub only_visible: bool,
    pub only_watched: bool,
}

impl View {
    pub fn options(self) -> ListenerOptions<ConfigMap> {
        let mut options = ListenerOptions::new();
        if self.only_visible {
            options = options.filter(|object| object.label("visible") == Some("true"));
        }
        if self.only_watched { options.only(Paths::new(["/data/value"]).unwrap()) } else { options }
    }

    fn contains(self, facts: &Facts) -> bool {
        facts.is_visible || !self.only_visible
    }

    /// The facts that the listener must be right about.
    fn part(self, facts: &Facts) -> Facts {
        let Facts { uid, watched, .. } = *facts;
        if self.only_watched { Facts { uid, watched, ..Facts::default() } } else { facts.clone() }
    }
}

#[derive(Debug, Default)]
pub struct History {
    view: View,
    held: Contents,
    /// The store when the listener was made, if that had synced.
    at_start: Option<Contents>,
    /// The latest version of each key, kept after a deletion too.
    latest: BTreeMap<String, u64>,
    /// The server may be restored, so versions can go back and come twice.
    pub allows_restores: bool,
    /// The store's version when the listener was made, and the versions that it has been given.
    start_version: u64,
    given: BTreeSet<u64>,
    missed: u64,
    events: usize,
    /// For each key on which the listener is behind the store, the count of events by which its turn must come.
    due: BTreeMap<String, usize>,
    most_keys: usize,
    pub has_synced: bool,
    pub lags: usize,
    pub tombstones: usize,
    pub resyncs: usize,
}

impl History {
    /// For a listener that is being made now.
    pub fn new(view: View, informer: &Informer<ConfigMap>) -> Self {
        let (store, has_synced) = (informer.store(), informer.has_synced());
        let start_version = store.resource_version().map_or(0, |version| version.parse().unwrap());
        Self { view, at_start: has_synced.then(|| contents(&store)), start_version, ..Self::default() }
    }

    /// Checks that the event may come next.
    pub fn record(&mut self, event: &Event<ConfigMap>, store: &Store<ConfigMap>) {
        let view = self.view;
        self.events += 1;
        let Some((name, facts)) = event.object().map(|object| (object.name().to_owned(), Facts::of(object))) else {
            return match event {
                Event::Synced => self.record_sync(store),
                Event::Lagged { missed: missed @ 1.., .. } => {
                    (self.lags, self.missed) = (self.lags + 1, self.missed + missed)
                }
                _ => panic!("unexpected {event:?}"),
            };
        };
        let held = self.held.remove(&name).map(|held| view.part(&held));
        let latest = self.latest.insert(name.clone(), facts.version);
        assert!(latest <= Some(facts.version) || self.allows_restores, "{event:?} goes back from {latest:?}");
        self.given.insert(facts.version);
        self.due.remove(&name);
        match event {
            Event::Added { initial, .. } => {
                assert_eq!(held, None, "{event:?}");
                assert!(!(*initial && self.has_synced), "{event:?} after Synced");
                if let Some(at_start) = self.at_start.as_ref().filter(|_| !self.allows_restores) {
                    let was = at_start.get(&name);
                    assert!(!initial || was.is_some_and(|was| was.uid == facts.uid), "{event:?} is not initial");
                    assert!(*initial || was != Some(&facts), "{event:?} is initial");
                }
            }
            Event::Updated { old, .. } => {
                let old = Facts::of(old);
                assert_eq!(held, Some(view.part(&old)), "{event:?}");
                // A restore can bring back the very version that a stalled listener has, and it may be told so.
                let is_change = view.part(&old) != view.part(&facts) || (self.allows_restores && !view.only_watched);
                assert!(old.uid == facts.uid && is_change, "{event:?}");
            }
            Event::Resync { .. } => {
                assert_eq!(held, Some(view.part(&facts)), "{event:?}");
                self.resyncs += 1;
            }
            Event::Deleted { final_state_unknown, .. } => {
                assert_eq!(held.as_ref().map(|held| held.uid), Some(facts.uid), "{event:?}");
                assert!(!final_state_unknown || held == Some(view.part(&facts)), "{event:?} is not {held:?}");
                return self.tombstones += usize::from(*final_state_unknown);
            }
            _ => panic!("unexpected {event:?}"),
        }
        assert!(view.contains(&facts), "{event:?} is outside the view");
        self.held.insert(name, facts);
    }

    fn record_sync(&mut self, store: &Store<ConfigMap>) {
        assert!(!std::mem::replace(&mut self.has_synced, true), "Synced came twice");
        let now = contents(store);
        for (name, facts) in self.at_start.iter().flatten().filter(|_| !self.allows_restores) {
            let is_due = now.get(name) == Some(facts) && self.view.contains(facts);
            assert!(!is_due || self.held.contains_key(name), "Synced came before {name}");
        }
    }

    /// The most old versions that the listener may keep alive: one for each key that it has been given, and two for
    /// each event that is queued or half delivered.
    pub fn may_pin(&self, listener: &Listener<ConfigMap>) -> usize {
        self.held.len() + 2 * (listener.depth() + 1)
    }

    /// Checks that no key has waited for more than the queue and two laps of a catch-up, with their deletions.
    pub fn assert_fair(&mut self, contents: &Contents, max_events: usize) {
        self.most_keys = self.most_keys.max(contents.len()).max(self.held.len());
        let part =
            |facts: Option<&Facts>| facts.filter(|facts| self.view.contains(facts)).map(|facts| self.view.part(facts));
        let is_behind = |name: &&String| part(self.held.get(*name)) != part(contents.get(*name));
        let deadline = self.events + 2 * max_events + 6 * self.most_keys + 10;
        let behind = contents.keys().chain(self.held.keys()).filter(is_behind);
        self.due = behind.map(|name| (name.clone(), *self.due.get(name).unwrap_or(&deadline))).collect();
        let overdue = self.due.iter().find(|(_, due)| **due < self.events);
        assert_eq!(overdue, None, "a key starves after {} events", self.events);
    }

    /// Checks that a listener that has drained was told of every event from the watch that it was not given.
    pub fn assert_told_of_losses(&self, journal: &Journal) {
        let is_noticed = |(old, new): &&(Option<Facts>, Facts)| {
            let old = old.as_ref().filter(|old| self.view.contains(old));
            self.view.contains(new) && old.map(|old| self.view.part(old)) != Some(self.view.part(new))
        };
        let noticed = journal.0.iter().filter(is_noticed).map(|(_, new)| new.version);
        let lost: Vec<_> =
            noticed.filter(|version| *version > self.start_version && !self.given.contains(version)).collect();
        assert!(lost.len() as u64 <= self.missed || self.allows_restores, "told of {}, but lost {lost:?}", self.missed);
    }

    #[track_caller]
    pub fn assert_folds_to(&self, contents: &Contents) {
        let seen = |contents: &Contents| -> Contents {
            let inside = contents.iter().filter(|(_, facts)| self.view.contains(facts));
            inside.map(|(name, facts)| (name.clone(), self.view.part(facts))).collect()
        };
        assert_eq!(seen(&self.held), seen(contents), "{:?}", self.view);
    }
}

/// The adds and updates that came on the watch, and not from a snapshot, each with the version before it.
#[derive(Default)]
pub struct Journal(Vec<(Option<Facts>, Facts)>);

/// Reads every event as soon as it is there, until the informer stops.
pub fn keep_up(informer: &Informer<ConfigMap>) -> impl Future<Output = (History, Journal)> + use<> {
    let (mut history, mut journal) = (History::new(View::default(), informer), Journal::default());
    let (mut listener, store) = (informer.subscribe(), informer.store());
    history.allows_restores = true;
    async move {
        loop {
            let mut depth = 0;
            let next = poll_fn(|cx| {
                depth = listener.depth();
                listener.poll_next_unpin(cx)
            });
            let Some(event) = next.await else { return (history, journal) };
            history.record(&event, &store);
            assert_eq!(history.lags, 0, "a listener that keeps up has lagged");
            match &event {
                _ if listener.depth() == depth => {}
                Event::Added { object, .. } => journal.0.push((None, Facts::of(object))),
                Event::Updated { old, new, .. } => journal.0.push((Some(Facts::of(old)), Facts::of(new))),
                _ => {}
            }
        }
    }
}

//! A plain model of one listener: the version of each key that it was last given.

use k8s_openapi::api::core::v1::ConfigMap;
use kube_informer::{Event, ListenerOptions, Object, Paths, Store};
use std::collections::BTreeMap;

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
        let data = format!(r#""watched":"{watched}","padding":"{padding}""#);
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
        if self.only_watched { options.only(Paths::new(["/data/watched"]).unwrap()) } else { options }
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
    pub has_synced: bool,
    pub lags: usize,
    pub tombstones: usize,
    pub resyncs: usize,
}

impl History {
    pub fn new(view: View, at_start: Option<Contents>) -> Self {
        Self { view, at_start, ..Self::default() }
    }

    /// Checks that the event may come next.
    pub fn record(&mut self, event: &Event<ConfigMap>, store: &Store<ConfigMap>) {
        let view = self.view;
        let Some((name, facts)) = event.object().map(|object| (object.name().to_owned(), Facts::of(object))) else {
            return match event {
                Event::Synced => self.record_sync(store),
                Event::Lagged { missed: 1.., .. } => self.lags += 1,
                _ => panic!("unexpected {event:?}"),
            };
        };
        let held = self.held.remove(&name).map(|held| view.part(&held));
        let latest = self.latest.insert(name.clone(), facts.version);
        assert!(latest <= Some(facts.version), "{event:?} goes back from {latest:?}");
        match event {
            Event::Added { initial, .. } => {
                assert_eq!(held, None, "{event:?}");
                assert!(!(*initial && self.has_synced), "{event:?} after Synced");
                if let Some(at_start) = &self.at_start {
                    let was = at_start.get(&name);
                    assert!(!initial || was.is_some_and(|was| was.uid == facts.uid), "{event:?} is not initial");
                    assert!(*initial || was != Some(&facts), "{event:?} is initial");
                }
            }
            Event::Updated { old, .. } => {
                let old = Facts::of(old);
                assert_eq!(held, Some(view.part(&old)), "{event:?}");
                assert!(old.uid == facts.uid && view.part(&old) != view.part(&facts), "{event:?}");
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
        for (name, facts) in self.at_start.iter().flatten() {
            let is_due = now.get(name) == Some(facts) && self.view.contains(facts);
            assert!(!is_due || self.held.contains_key(name), "Synced came before {name}");
        }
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

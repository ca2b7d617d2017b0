//! The things under test, behind one face.

use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client};
use kube_informer::{
    Error, Informer, Object, WatchOptions,
    runtime::{WatchStreamExt, reflector, watcher},
};
use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};
use tokio::task::JoinSet;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Subject {
    Informer,
    /// `runtime::watcher` with the default backoff, feeding `runtime::reflector`.
    Runtime,
    /// The same, with a caller that takes this long over each event.
    SlowRuntime(Duration),
}

/// The settings that every subject has.
#[derive(Clone, Copy, Debug, Default)]
pub struct Settings {
    pub lists_only: bool,
    pub page_size: Option<u32>,
    pub any_version: bool,
    pub labels: &'static str,
}

impl Settings {
    pub fn options(self) -> WatchOptions {
        let options = WatchOptions::new().streaming_lists(!self.lists_only).any_version(self.any_version);
        self.page_size.into_iter().fold(options.labels(self.labels), WatchOptions::page_size)
    }

    fn config(self) -> watcher::Config {
        let config = watcher::Config::default().labels(self.labels);
        let config = if self.lists_only { config } else { config.streaming_lists() };
        let config = if self.any_version { config.any_semantic() } else { config };
        self.page_size.into_iter().fold(config, watcher::Config::page_size)
    }
}

/// For each name: the UID, the resourceVersion and `data.value`.
pub type View = BTreeMap<String, [String; 3]>;

pub fn view_of<'a>(maps: impl IntoIterator<Item = &'a ConfigMap>) -> View {
    let entry = |map: &ConfigMap| {
        let value = map.data.as_ref().and_then(|data| data.get("value").cloned());
        let facts = [map.metadata.uid.clone(), map.metadata.resource_version.clone(), value];
        (map.metadata.name.clone().unwrap(), facts.map(Option::unwrap_or_default))
    };
    maps.into_iter().map(entry).collect()
}

pub fn facts(object: &Object<ConfigMap>) -> [String; 3] {
    let value = object.get("/data/value").and_then(|value| value.as_str());
    [object.uid(), object.resource_version(), value].map(|fact| fact.unwrap_or_default().into_owned())
}

/// A running subject. Dropping it stops it.
pub enum Mirror {
    Informer(Informer<ConfigMap>, Arc<Mutex<Vec<Error>>>),
    Runtime { store: reflector::Store<ConfigMap>, errors: Arc<Mutex<Vec<watcher::Error>>>, _task: JoinSet<()> },
}

impl Mirror {
    pub fn start(subject: Subject, client: Client, settings: Settings) -> Self {
        match subject {
            Subject::Informer => Self::informer_with(client, settings.options()),
            Subject::Runtime => Self::runtime_with(client, settings.config(), Duration::ZERO),
            Subject::SlowRuntime(work) => Self::runtime_with(client, settings.config(), work),
        }
    }

    /// An event out of order ends the task, so that the store never converges.
    fn runtime_with(client: Client, config: watcher::Config, work: Duration) -> Self {
        let ((store, writer), errors) = (reflector::store(), Arc::new(Mutex::new(Vec::new())));
        let (log, mut is_listing, mut task) = (errors.clone(), false, JoinSet::new());
        task.spawn(reflector(writer, watcher(Api::all(client), config).default_backoff()).for_each(move |item| {
            match item {
                Ok(watcher::Event::Init) => is_listing = true,
                Ok(watcher::Event::InitApply(_)) => assert!(is_listing),
                Ok(watcher::Event::InitDone) => assert!(std::mem::take(&mut is_listing)),
                Ok(watcher::Event::Apply(_) | watcher::Event::Delete(_)) => assert!(!is_listing),
                Err(error) => log.lock().unwrap().push(error),
            }
            async move {
                if !work.is_zero() {
                    tokio::time::sleep(work).await;
                }
            }
        }));
        Self::Runtime { store, errors, _task: task }
    }

    pub fn informer_with(client: Client, options: WatchOptions) -> Self {
        let errors = Arc::new(Mutex::new(Vec::new()));
        let log = errors.clone();
        let builder = Informer::builder(Api::all(client)).watch(|_| options);
        Self::Informer(builder.on_error(move |error| log.lock().unwrap().push(error)).spawn(), errors)
    }

    pub fn informer(&self) -> Option<&Informer<ConfigMap>> {
        match self {
            Self::Informer(informer, _) => Some(informer),
            Self::Runtime { .. } => None,
        }
    }

    pub fn view(&self) -> View {
        match self {
            Self::Informer(informer, _) => {
                informer.store().list().iter().map(|object| (object.name().to_owned(), facts(object))).collect()
            }
            Self::Runtime { store, .. } => view_of(store.state().iter().map(AsRef::as_ref)),
        }
    }

    /// Takes what an informer's error handler has been given.
    pub fn errors(&self) -> Vec<Error> {
        let Self::Informer(_, errors) = self else { panic!("the subject is not an informer") };
        take(errors)
    }

    /// Takes the errors so far, in both printed forms.
    pub fn error_texts(&self) -> Vec<String> {
        match self {
            Self::Informer(..) => self.errors().iter().map(|error| format!("{error} {error:?}")).collect(),
            Self::Runtime { errors, .. } => take(errors).iter().map(|error| format!("{error} {error:?}")).collect(),
        }
    }

    /// Takes the errors so far, and gives the HTTP code of those that have one.
    pub fn error_codes(&self) -> Vec<u16> {
        match self {
            Self::Informer(..) => self.errors().iter().filter_map(|error| Some(error.status()?.code)).collect(),
            Self::Runtime { errors, .. } => take(errors).into_iter().filter_map(code_of).collect(),
        }
    }
}

fn take<T>(errors: &Mutex<Vec<T>>) -> Vec<T> {
    std::mem::take(&mut errors.lock().unwrap())
}

fn code_of(error: watcher::Error) -> Option<u16> {
    use {kube::Error::Api, watcher::Error::*};
    match error {
        InitialListFailed(Api(status)) | WatchStartFailed(Api(status)) | WatchError(status) => Some(status.code),
        _ => None,
    }
}

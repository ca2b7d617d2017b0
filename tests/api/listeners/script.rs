//! Plays any string of bytes as writes, faults and reads, and holds every listener to its model. A fuzzer plays it too.

use super::history::{Contents, Facts, History, View, contents, keep_up};
use futures::{FutureExt, StreamExt};
use k8s_openapi::api::core::v1::ConfigMap;
use kube_client::{Api, core::ApiResource};
use kube_informer::{
    Informer, Listener,
    testing::{ApiServer, BodyEnd, Fault, Framing, StreamingLists, WatchAction},
};
use std::time::Duration;
use tokio::time::sleep;

/// A collection on a server, and what it should hold.
pub struct Collection {
    pub server: ApiServer,
    pub expected: Contents,
    uids: u64,
}

impl Collection {
    pub fn new() -> Self {
        Self { server: ApiServer::new(), expected: Contents::new(), uids: 0 }
    }

    pub fn api(&self) -> Api<ConfigMap> {
        Api::all(self.server.client())
    }

    /// Creates or updates an object.
    pub fn edit(&mut self, key: usize, edit: impl FnOnce(&mut Facts)) {
        let name = key.to_string();
        self.uids += 1;
        let new = Facts { uid: self.uids, is_visible: true, ..Facts::default() };
        let facts = self.expected.entry(name.clone()).or_insert(new);
        edit(facts);
        facts.version = self.server.put_raw(&ApiResource::erase::<ConfigMap>(&()), facts.json(&name)).unwrap();
    }

    pub fn touch(&mut self, key: usize) {
        self.edit(key, |facts| facts.watched += 1);
    }

    /// Gives the key a new UID, with no deletion in between.
    pub fn replace(&mut self, key: usize) {
        self.expected.remove(&key.to_string());
        self.edit(key, |_| {});
    }

    pub fn delete(&mut self, key: usize) {
        if self.expected.remove(&key.to_string()).is_some() {
            self.server.delete_raw(&ApiResource::erase::<ConfigMap>(&()), Some("ns"), &key.to_string()).unwrap();
        }
    }
}

/// What a run reached, so that a test can tell that it was not idle.
#[derive(Debug, Default)]
pub struct Reached {
    pub lags: usize,
    pub tombstones: usize,
    pub resyncs: usize,
}

struct Reader {
    listener: Listener<ConfigMap>,
    history: History,
    max_events: usize,
}

struct Choices<'a>(&'a [u8]);

impl Choices<'_> {
    fn below(&mut self, bound: usize) -> usize {
        usize::from(self.0.split_off_first().copied().unwrap_or(0)) % bound
    }

    fn of<T: Copy>(&mut self, options: &[T]) -> T {
        options[self.below(options.len())]
    }

    fn reader(&mut self, informer: &Informer<ConfigMap>) -> Reader {
        let view = View { only_visible: self.below(2) == 1, only_watched: self.below(3) == 1 };
        let (max_events, max_bytes) = (self.of(&[0, 1, 2, 5, 30, 1024]), self.of(&[0, 700, 1_500, 1 << 20, 1 << 20]));
        let resync = Duration::from_secs(self.of(&[0, 0, 2, 30]));
        let history = History::new(view, informer);
        let options = view.options().max_events(max_events).max_bytes(max_bytes).resync(resync);
        Reader { listener: informer.subscribe_with(options), history, max_events }
    }

    fn write(&mut self, collection: &mut Collection, key: usize) {
        match self.below(10) {
            0..3 => collection.touch(key),
            3 | 4 => collection.edit(key, |facts| facts.is_visible = !facts.is_visible),
            5 | 6 => collection.edit(key, |facts| facts.padding = self.of(&[0, 1, 2, 300, 1_600])),
            7 => collection.replace(key),
            _ => collection.delete(key),
        }
    }

    fn disturb(&mut self, server: &ApiServer) {
        match self.below(8) {
            0 => server.on_watches(WatchAction::Close),
            1 => server.on_watches(WatchAction::Cut),
            2 => server.on_watches(WatchAction::Bookmark),
            3 => server.inject(Fault::status(self.of(&[410, 429, 500]), "Injected")),
            4 => server.inject(Fault::after_bytes(self.below(256) * 16, BodyEnd::Cut)),
            5 => server.compact(),
            _ => server.on_watches(WatchAction::Expire),
        }
    }
}

pub fn play(script: &[u8], reached: &mut Reached) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    fastrand::seed(1);
    runtime.block_on(run(Choices(script), reached));
}

async fn run(mut choices: Choices<'_>, reached: &mut Reached) {
    let (mut collection, keys) = (Collection::new(), choices.of(&[2, 3, 6, 6, 20, 70, 135]));
    collection.server.set_streaming_lists(choices.of(&[StreamingLists::Supported, StreamingLists::Refused]));
    collection.server.set_framing(choices.of(&[Framing::Natural, Framing::Fixed(500), Framing::Fixed(1 << 16)]));
    (0..choices.of(&[0, keys / 2, keys])).for_each(|key| collection.touch(key));
    let pause = Duration::from_secs(1);
    let builder = Informer::builder(collection.api()).watch(|watch| watch.backoff(pause, pause).page_size(50));
    let informer = builder.spawn();
    let store = informer.store();

    let Reader { mut listener, mut history, .. } = choices.reader(&informer);
    let store_of_prompt = store.clone();
    let prompt = tokio::spawn(async move {
        while let Some(event) = listener.next().await {
            history.record(&event, &store_of_prompt);
            assert_eq!(history.lags, 0, "a listener that keeps up has lagged");
        }
        history
    });

    let witness = tokio::spawn(keep_up(&informer));

    let mut readers = vec![choices.reader(&informer)];
    while !choices.0.is_empty() {
        let (key, chosen, has_room) = (choices.below(keys), choices.below(readers.len()), readers.len() < 6);
        let Reader { listener, history, max_events } = &mut readers[chosen];
        match choices.below(32) {
            0..10 => choices.write(&mut collection, key),
            10..13 => (0..3).for_each(|_| choices.write(&mut collection, key)),
            13 => (key..keys).take(choices.below(100)).for_each(|key| collection.touch(key)),
            14 => (key..keys).take(choices.below(100)).for_each(|key| collection.delete(key)),
            15 | 16 => choices.disturb(&collection.server),
            17 => sleep(pause * 3).await,
            18 if has_room => readers.push(choices.reader(&informer)),
            18 | 19 => readers[chosen] = choices.reader(&informer),
            20 => {
                std::iter::from_fn(|| listener.try_recv()).for_each(|event| history.record(&event, &store));
                assert_eq!(history.has_synced, informer.has_synced());
                history.assert_folds_to(&contents(&store));
            }
            _ => {
                let events = std::iter::from_fn(|| listener.next().now_or_never().flatten());
                events.take(choices.of(&[1, 1, 2, 5, 40])).for_each(|event| history.record(&event, &store));
                history.assert_fair(&contents(&store), *max_events);
            }
        }
        if choices.below(4) > 0 {
            sleep(Duration::from_millis(1)).await;
            let (stats, may_pin) =
                (informer.stats(), readers.iter().map(|one| one.history.may_pin(&one.listener)).sum());
            let is_staging = !informer.health().is_current();
            assert!(
                stats.versions - stats.objects <= may_pin || is_staging,
                "{stats:?}, though {may_pin} may be pinned"
            );
        }
        assert!(readers.iter().all(|reader| reader.listener.depth() <= reader.max_events.max(1)));
    }

    collection.server.clear_faults();
    sleep(pause * 20).await;
    assert_eq!(contents(&store), collection.expected);
    informer.shutdown().await;
    prompt.await.unwrap().assert_folds_to(&collection.expected);
    let (_, journal) = witness.await.unwrap();
    for Reader { listener, history, .. } in &mut readers {
        while let Some(event) = listener.next().await {
            history.record(&event, &store);
        }
        assert!(history.has_synced);
        history.assert_folds_to(&collection.expected);
        history.assert_told_of_losses(&journal);
        reached.lags += history.lags;
        reached.tombstones += history.tombstones;
        reached.resyncs += history.resyncs;
    }
    let stats = informer.stats();
    assert_eq!((stats.versions, stats.queued_events), (stats.objects, 0), "drained listeners hold nothing");
}

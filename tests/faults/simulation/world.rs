//! One run: a server, a subject, and a random series of things that happen to them.

use super::{
    currency::{Claim, Currency, Moment, record_claims},
    history::{Facts, History, Journal, contents, keep_up},
    pacing,
    reader::Reader,
    restarts::Restarts,
};
use crate::{
    link::Link,
    rig::{maps, pass, summary},
    subject::{Mirror, Settings, Subject, View},
};
use fastrand::Rng;
use kube::core::ApiResource;
use kube_informer::{
    State,
    testing::{ApiServer, BodyEnd, Checkpoint, Fault, Framing, RequestKind, StreamingLists, WatchAction},
};
use std::{collections::HashSet, time::Duration};
use tokio::{task::JoinHandle, time::Instant};

const NAMES: usize = 8;
const STEPS: usize = 60;
/// The size of an object with no padding.
const OBJECT_BYTES: usize = 200;
/// A watch that hangs for as long as is ever allowed, the longest backoff, and a snapshot and a watch through a proxy.
const RECOVERY_SECONDS: f64 = 1200.0;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Restores {
    Never,
    /// The restore cuts a healthy watch, and the server stays behind the subject until that has reconnected.
    Noticeable,
    /// The server may pass the subject's version unseen. Only `relist_every` mends that.
    AtAnyTime,
}

/// The UID of each name, and whether it has the label that a selector may ask for; the resourceVersion and the value.
type Objects = [Option<(u32, bool, u64, u32)>; NAMES];

struct World {
    rng: Rng,
    server: ApiServer,
    resource: ApiResource,
    settings: Settings,
    link: Link,
    may_lag: bool,
    restores: Restores,
    mirror: Mirror,
    /// Set for a metered informer.
    restarts: Option<Restarts>,
    /// It makes a difference cheaper than a whole list, or else makes a list large enough to be compressed.
    padding: usize,
    /// The subject may yet show what a restore has undone, and then go back from there.
    may_go_back: bool,
    eager: Option<JoinHandle<(History, Journal)>>,
    claims: Option<JoinHandle<Vec<Claim>>>,
    currency: Currency,
    readers: Vec<Reader>,
    objects: Objects,
    backup: (Checkpoint, Objects),
    writes: u32,
    /// The UID and value of everything that the server has ever held.
    written: HashSet<[String; 2]>,
    /// The highest version that the subject has shown for each name, since the last restore.
    newest: [u64; NAMES],
    /// When something gave the subject a reason to reconnect at once.
    provocations: Vec<Instant>,
}

pub async fn run(subject: Subject, is_metered: bool, seed: u64) {
    fastrand::seed(seed);
    let mut world = World::new(subject, is_metered, Rng::with_seed(!seed)).await;
    for _ in 0..STEPS {
        world.step().await;
        world.check_view();
    }
    world.server.clear_faults();
    pass(RECOVERY_SECONDS).await;

    let truth = world.truth();
    assert_eq!(world.mirror.view(), truth, "the store differs from the server: {}", world.describe());
    let stored: Vec<_> = world.server.list_raw(&world.resource);
    assert_eq!(stored.len(), world.objects.iter().flatten().count(), "the model differs from the server");
    assert!(world.server.open_watches() <= 1, "a watch was left open: {}", world.describe());
    let requests = world.server.requests();
    pacing::check_bursts(&requests, &world.provocations);
    if let Some((informer, eager)) = world.mirror.informer().zip(world.eager.take()) {
        let store = informer.store().list();
        assert!(store.iter().all(|object| stored.contains(&object.to_json())), "the bytes differ from the server's");
        let health = informer.health();
        let is_held_back = (world.link.block.is_some() || world.may_lag) && health.state == State::Slow;
        assert!(health.is_current() || is_held_back, "{}", world.describe());
        let (stats, may_pin) = (informer.stats(), world.readers.iter().map(Reader::may_pin).sum());
        assert!(stats.versions - stats.objects <= may_pin, "{stats:?}, though {may_pin} may be pinned");
        informer.shutdown().await;
        world.currency.claims.extend(world.claims.take().unwrap().await.unwrap());
        assert_eq!(world.currency.false_claim(&requests), None, "{}", world.describe());
        let ((mut history, journal), contents) = (eager.await.unwrap(), contents(&informer.store()));
        for reader in &mut world.readers {
            reader.read(usize::MAX);
        }
        for history in world.readers.iter_mut().map(|reader| &mut reader.history).chain([&mut history]) {
            assert!(history.has_synced);
            history.assert_folds_to(&contents);
            history.assert_told_of_losses(&journal);
        }
        assert_eq!(world.server.open_watches(), 0);
    }
}

impl World {
    async fn new(subject: Subject, is_metered: bool, mut rng: Rng) -> Self {
        use StreamingLists::{Ignored, Refused, Supported};
        let server = ApiServer::new();
        let padding = if is_metered { rng.choice([0, 3000, 3000, 3000, 3000, 3000, 3000, 30_000]).unwrap() } else { 0 };
        let scale = 1 + padding / OBJECT_BYTES;
        let random = Framing::Random { seed: rng.u64(..), max: rng.usize(30..600) * scale };
        server
            .set_streaming_lists(rng.choice([Supported, Supported, Refused, Ignored]).unwrap())
            .set_history(rng.choice([3, 20, 1000]).unwrap())
            .set_bookmark_interval(rng.bool().then_some(Duration::from_secs(60)))
            .set_framing(if rng.bool() { random } else { Framing::Natural })
            .set_request_log(usize::MAX);
        let settings = Settings {
            lists_only: rng.u8(..4) == 0,
            page_size: rng.bool().then(|| rng.u32(..5)),
            any_version: rng.u8(..4) == 0,
            labels: if rng.u8(..3) == 0 { "shown=true" } else { "" },
        };
        let kinds = [Restores::Never, Restores::Noticeable, Restores::AtAnyTime];
        let restores = kinds[rng.usize(..if subject == Subject::Informer { 3 } else { 2 })];
        let mut link = if rng.bool() { Link::default() } else { Link::drawn(&mut rng) };
        link.bytes_per_second = link.bytes_per_second.map(|rate| rate * scale as f64);
        let subject = match subject {
            Subject::Runtime if rng.u8(..4) == 0 => Subject::SlowRuntime(Duration::from_millis(rng.u64(..20_000))),
            subject => subject,
        };
        let client = link.before(server.client());
        let period = if restores == Restores::AtAnyTime { rng.u64(60..200) } else { 0 };
        let options = settings.options().relist_every(Duration::from_secs(period));
        let start = Moment::now(&server);
        let restarts = is_metered.then(|| Restarts::new(client.clone(), options.clone()));
        let mirror = match &restarts {
            Some(restarts) => restarts.start().await,
            None if subject == Subject::Informer => Mirror::informer_with(client, options),
            None => Mirror::start(subject, client, settings),
        };
        let mut world = Self {
            backup: (server.checkpoint(), [None; NAMES]),
            resource: maps(),
            restarts,
            padding,
            may_go_back: restores == Restores::AtAnyTime,
            eager: mirror.informer().map(|informer| tokio::spawn(keep_up(informer))),
            claims: mirror.informer().map(|informer| record_claims(informer, &server, start)),
            currency: Currency { truths: vec![(start.0, View::new())], ..Currency::default() },
            readers: Vec::new(),
            objects: [None; NAMES],
            writes: 0,
            written: HashSet::new(),
            newest: [0; NAMES],
            provocations: Vec::new(),
            rng,
            server,
            settings,
            link,
            may_lag: link.bytes_per_second.is_some() || matches!(subject, Subject::SlowRuntime(_)),
            restores,
            mirror,
        };
        world.server.install_resource(&world.resource);
        (0..world.rng.usize(..12)).for_each(|_| world.write());
        world
    }

    async fn step(&mut self) {
        match self.rng.u8(..if self.restarts.is_some() { 110 } else { 100 }) {
            100.. => self.restart().await,
            0..18 => self.write(),
            18..22 => self.delete_together(),
            22..25 => {
                // The watch fails over to a replica that is behind.
                self.server.clear_faults();
                let version = self.server.resource_version().saturating_sub(self.rng.u64(1..20));
                self.server.inject(Fault::lagging(version).times(3));
                self.server.on_watches(WatchAction::Expire);
                self.provocations.push(Instant::now());
            }
            25..29 => (0..self.rng.usize(3..12)).for_each(|_| self.write()),
            29..41 => {
                use WatchAction::{Bookmark, Close, Cut, Expire, Silence};
                self.server.on_watches(self.rng.choice([Close, Cut, Cut, Expire, Silence, Bookmark]).unwrap());
                self.provocations.push(Instant::now());
            }
            41..53 => {
                let fault = self.fault();
                self.server.inject(fault.times(self.rng.usize(1..3)));
            }
            53..56 => self.server.compact(),
            56..58 => {
                self.provocations.push(Instant::now());
                pacing::check_outage(&self.server, self.link, &mut self.rng).await;
            }
            58..61 => self.backup = (self.server.checkpoint(), self.objects),
            61..63 => self.restore().await,
            63..69 if self.readers.len() < 4 => {
                let join = |informer| Reader::join(informer, self.restores != Restores::Never, &mut self.rng);
                self.readers.extend(self.mirror.informer().map(join));
            }
            69 if !self.readers.is_empty() => drop(self.readers.swap_remove(self.rng.usize(..self.readers.len()))),
            70..85 if !self.readers.is_empty() => {
                let reader = self.rng.usize(..self.readers.len());
                self.readers[reader].read(self.rng.usize(1..12));
            }
            _ => pass(self.rng.f64() * self.rng.choice([2.0, 10.0, 60.0, 200.0]).unwrap()).await,
        }
        // Stops the subject at any point of its work, or lets it finish.
        match self.rng.u8(..4) {
            0 => {}
            1 => tokio::task::yield_now().await,
            _ => pass(self.rng.f64()).await,
        }
    }

    /// Anything may happen while the informer is down, and it must find out by itself.
    async fn restart(&mut self) {
        let restarts = self.restarts.take().unwrap();
        restarts.stop(self.mirror.informer().unwrap(), &mut self.rng).await;
        self.eager.take().unwrap().await.unwrap();
        self.currency.claims.extend(self.claims.take().unwrap().await.unwrap());
        self.readers.clear();
        for _ in 0..self.rng.usize(..6) {
            match self.rng.u8(..10) {
                0 => self.server.compact(),
                1 => self.delete_together(),
                2 | 3 if self.restores != Restores::Never => self.go_back_to_backup(),
                _ => self.write(),
            }
        }
        // A crash can bring back a file from before a restore.
        self.may_go_back |= self.restores != Restores::Never;
        self.newest = [0; NAMES];
        self.provocations.push(Instant::now());
        // So that the writes count as coming before the start.
        pass(0.001).await;
        let start = Moment::now(&self.server);
        self.mirror = restarts.start().await;
        self.claims = self.mirror.informer().map(|informer| record_claims(informer, &self.server, start));
        self.provocations.push(Instant::now());
        self.eager = self.mirror.informer().map(|informer| tokio::spawn(keep_up(informer)));
        self.restarts = Some(restarts);
    }

    fn go_back_to_backup(&mut self) {
        self.server.restore(&self.backup.0);
        self.objects = self.backup.1;
        self.note_truth();
    }

    fn write(&mut self) {
        let name = self.rng.usize(..NAMES);
        if self.objects[name].is_some() && self.rng.u8(..4) == 0 {
            self.server.delete_raw(&self.resource, Some("ns"), &format!("n{name}")).unwrap();
            self.objects[name] = None;
            self.note_truth();
        } else {
            let (is_shown, keeps_value) = (self.rng.u8(..4) > 0, self.rng.u8(..3) == 0);
            self.put(name, is_shown, keeps_value);
        }
    }

    /// Deletes several objects under one version, and may end the watch somewhere among their events.
    fn delete_together(&mut self) {
        if self.rng.bool() {
            let end = self.rng.choice([BodyEnd::Close, BodyEnd::Cut, BodyEnd::Hang]).unwrap();
            self.server
                .inject(Fault::after_bytes(self.rng.usize(150..700 + 3 * self.padding), end).on(RequestKind::Watch));
            self.server.on_watches(WatchAction::Close);
            self.provocations.push(Instant::now());
        }
        self.server.write_together(|| {
            for (name, object) in self.objects.iter_mut().enumerate() {
                if self.rng.bool() && object.take().is_some() {
                    self.server.delete_raw(&self.resource, Some("ns"), &format!("n{name}")).unwrap();
                }
            }
        });
        self.note_truth();
    }

    fn put(&mut self, name: usize, is_shown: bool, keeps_value: bool) {
        self.writes += 1;
        let (write, old) = (self.writes, self.objects[name]);
        let uid = old.map_or(write, |old| old.0);
        let value = old.filter(|_| keeps_value).map_or(write, |old| old.3);
        let (is_visible, padding) = (value % 2 == 0, self.padding);
        let facts = Facts { uid: uid.into(), watched: value.into(), is_visible, padding, ..Facts::default() };
        let labels = format!(r#""labels":{{"shown":"{is_shown}","write":"{write}","#);
        let json = facts.json(&format!("n{name}")).replace(r#""labels":{"#, &labels);
        let version = self.server.put_raw(&self.resource, json).unwrap();
        self.objects[name] = Some((uid, is_shown, version, value));
        self.written.insert([uid.to_string(), value.to_string()]);
        self.note_truth();
    }

    fn fault(&mut self) -> Fault {
        use RequestKind::{ContinuedList, List, StreamingList, Watch};
        let rng = &mut self.rng;
        let fault = match rng.u8(..13) {
            0 => Fault::refuse_connection(),
            1 => Fault::hang(),
            2 => Fault::empty(),
            3 => Fault::expired(),
            4 => Fault::too_large(),
            5 => Fault::status(429, "TooManyRequests").retry_after(rng.u32(..20)),
            6 => Fault::status(rng.choice([401, 403, 404, 500, 503]).unwrap(), ""),
            7 => Fault::status(rng.choice([429, 500]).unwrap(), "").as_event(),
            8 => return Fault::omit_end_marker(),
            9 => Fault::lagging(self.server.resource_version().saturating_sub(rng.u64(1..10))),
            10 => Fault::none().delayed(Duration::from_millis(rng.u64(..20_000))),
            _ => Fault::after_bytes(
                rng.usize(..1200 + self.padding),
                rng.choice([BodyEnd::Close, BodyEnd::Cut, BodyEnd::Hang]).unwrap(),
            ),
        };
        if rng.bool() { fault.on(rng.choice([List, ContinuedList, Watch, StreamingList]).unwrap()) } else { fault }
    }

    async fn restore(&mut self) {
        if self.restores == Restores::Never {
            return;
        }
        if self.restores == Restores::Noticeable {
            self.server.clear_faults();
            self.put(0, true, false);
            self.recover().await;
            // A subject that lags behind its watch may find that it ended properly, just before the restore.
            let least = usize::from(self.may_lag);
            self.server.inject(Fault::refuse_connection().times(self.rng.usize(least..3)));
        }
        self.go_back_to_backup();
        self.provocations.push(Instant::now());
        if self.restores == Restores::Noticeable {
            self.recover().await;
            self.newest = [0; NAMES];
        } else {
            self.currency.unnoticeable_restore_at.get_or_insert(Instant::now());
        }
    }

    /// Waits until the subject equals the server and has a watch open.
    async fn recover(&self) {
        let (truth, start) = (self.truth(), Instant::now());
        loop {
            pass(1.0 + start.elapsed().as_secs_f64() / 2.0).await;
            // A watch may be timing out at this very instant.
            for _ in 0..8 {
                tokio::task::yield_now().await;
            }
            if self.server.open_watches() == 1 && self.mirror.view() == truth {
                return;
            }
            assert!(
                start.elapsed().as_secs_f64() < RECOVERY_SECONDS,
                "still {:?}, not {truth:?}: {}",
                self.mirror.view(),
                self.describe()
            );
        }
    }

    /// The setup, and the latest requests with how many seconds ago they came.
    fn describe(&self) -> String {
        let requests = self.server.requests();
        let latest = requests[requests.len().saturating_sub(25)..].iter();
        let latest: Vec<_> =
            latest.map(|request| format!("{}:{}", request.at.elapsed().as_secs(), summary(request))).collect();
        let health = self.mirror.informer().map(|informer| informer.health());
        format!("{:?} {:?} {:?} {health:?} {}", self.link, self.settings, self.restores, latest.join(" "))
    }

    fn note_truth(&mut self) {
        self.currency.truths.push((Instant::now(), self.truth()));
    }

    fn truth(&self) -> View {
        let entries = self.objects.iter().enumerate().filter_map(|(name, object)| {
            let (uid, _, version, value) = object.filter(|object| object.1 || self.settings.labels.is_empty())?;
            Some((format!("n{name}"), [uid.to_string(), version.to_string(), value.to_string()]))
        });
        entries.collect()
    }

    fn check_view(&mut self) {
        for (name, [uid, version, value]) in self.mirror.view() {
            assert!(self.written.contains(&[uid, value]), "the server never held this {name}");
            let (newest, version) = (&mut self.newest[name[1..].parse::<usize>().unwrap()], version.parse().unwrap());
            assert!(version >= *newest || self.may_go_back, "{name} went back in time");
            *newest = version;
        }
    }
}

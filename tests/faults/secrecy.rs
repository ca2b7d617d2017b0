//! The contents of objects never reach a log, an error or `Debug` output.

use crate::{
    rig::*,
    subject::{Mirror, Settings, Subject},
};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use kube_informer::{
    Error, EventHandler, Index, Informer, Interner, ListenerOptions, WatchOptions,
    testing::{ApiServer, BodyEnd, Fault, RequestKind, WatchAction},
};
use std::{
    io,
    sync::{Arc, Mutex},
};

const CANARY: &str = "CANARY";

#[derive(Clone, Default)]
struct Transcript(Arc<Mutex<String>>);

impl Transcript {
    fn note(&self, text: &str) {
        self.0.lock().unwrap().extend([text, "\n"]);
    }

    fn note_error(&self, error: &Error) {
        for error in std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source()) {
            self.note(&format!("{error} {error:?} {error:#?}"));
        }
    }
}

impl io::Write for Transcript {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.note(&String::from_utf8_lossy(bytes));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Puts the canary in the keys and values of every sort of good and bad object, and in broken bodies.
async fn misbehave(server: &ApiServer) {
    let members = [
        r#""data":{"CANARY":"CANARY"},"#.to_owned(),
        r#""data":{"CANARY":["CANARY"]},"#.into(),
        r#""immutable":"CANARY","#.into(),
        r#""binaryData":{"CANARY":"CANARY!"},"#.into(),
        r#""data":{"CANARY":CANARY},"#.into(),
        r#""data":{"CANARY":"CANARY\ud800"},"#.into(),
        format!(r#""data":{{"CANARY":"{}"}},"#, CANARY.repeat(1000)),
        format!(r#""deep":{}1{},"#, r#"{"CANARY":"#.repeat(200), "}".repeat(200)),
    ];
    for (name, members) in members.iter().enumerate() {
        let metadata = r#""labels":{"CANARY":"CANARY"},"annotations":{"CANARY":"CANARY"},"uid""#;
        server.put_raw(&maps(), object(&name.to_string(), "u", members).replace(r#""uid""#, metadata)).unwrap();
    }
    let good = object("x", "x", &members[0]);
    let bodies = [
        good.clone(),
        good[..good.len() - 9].to_owned(),
        CANARY.to_owned(),
        event(CANARY, &good),
        event("ERROR", &good),
        event("ADDED", &good.replace("ConfigMap", "Secret")),
        event("ADDED", r#"{"CANARY":"CANARY"}"#),
        event("ADDED", r#""CANARY""#),
        format!(r#"{{"items":[{good} {good}]}}"#),
    ];
    let mut faults: Vec<_> = bodies.iter().map(|body| Fault::raw(200, [body]).then(BodyEnd::Cut)).collect();
    faults.push(Fault::raw(500, [&good]));
    faults.push(Fault::status(500, "InternalError").message(format!("conversion failed for {good}")));
    faults.push(Fault::status(500, "").message("illegal base64 data, error found in #10 byte of ...|CANARY|..."));
    for fault in faults {
        pass(200.0).await;
        for kind in [RequestKind::Watch, RequestKind::StreamingList, RequestKind::List] {
            server.inject(fault.clone().on(kind));
        }
        server.on_watches(WatchAction::Close);
    }
    pass(600.0).await;
}

#[tokio::test(start_paused = true)]
async fn no_log_line_error_or_debug_output_shows_an_object() {
    let transcript = Transcript::default();
    let writer = transcript.clone();
    let subscriber =
        tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE).with_writer(move || writer.clone());
    // Beside a subscriber that is the only one, other threads would decide for it which log lines are enabled.
    let _second = tracing::Dispatch::new(tracing_subscriber::registry());
    let _guard = tracing::subscriber::set_default(subscriber.finish());

    let servers = [(); 3].map(|()| server());
    let builder = |server: &ApiServer| {
        let options = WatchOptions::new().max_object_bytes(5000).max_depth(150);
        // Unlike `panic!`, this prints nothing itself.
        let panics = |_: &_| -> [String; 0] { std::panic::resume_unwind(Box::new(CANARY)) };
        Informer::builder(Api::<ConfigMap>::all(server.client())).watch(|_| options).index("panics", Index::new(panics))
    };
    let errors = transcript.clone();
    let logging = builder(&servers[0]).spawn();
    let handling = builder(&servers[1]).transform(|_| {}).on_error(move |error| errors.note_error(&error)).spawn();
    let other = Mirror::start(Subject::Runtime, servers[2].client(), Settings::default());
    let events = transcript.clone();
    let handler = EventHandler::new().on_event(move |event| events.note(&format!("{event:?} {event:#?}")));
    let registration = logging.add_event_handler(handler).unwrap();
    let stalled = logging.subscribe_with(ListenerOptions::new().max_events(2));
    futures::future::join_all(servers.iter().map(misbehave)).await;

    for informer in [&logging, &handling] {
        let (store, health) = (informer.store(), informer.health());
        transcript.note(&format!("{informer:#?} {store:#?} {health:#?} {:#?}", informer.stats()));
        for object in store.list() {
            transcript.note(&format!(
                "{object:#?} {:#?} {:#?}",
                object.get("/data"),
                object.get("/metadata/labels/CANARY")
            ));
            let errors = [object.decode().err(), object.decode_as::<u8>().err(), store.get_decoded(object.key()).err()];
            errors.iter().flatten().for_each(|error| transcript.note_error(error));
        }
    }
    transcript.note(&format!("{registration:#?} {stalled:#?} {:?}", other.error_texts()));
    transcript.note_error(&Interner::new().intern::<ConfigMap>(br#"{"CANARY":CANARY}"#, None).unwrap_err());

    let text = transcript.0.lock().unwrap();
    for sign in ["WARN", "DEBUG", "Decode", "LimitExceeded", "InvalidObject", "Protocol", "Panic", "conversion failed"]
    {
        assert!(text.contains(sign), "nothing led to {sign}");
    }
    let as_numbers = format!("{:?}", CANARY.as_bytes());
    assert_eq!(
        text.lines().find(|line| line.contains(CANARY) || line.contains(as_numbers.trim_matches(['[', ']']))),
        None
    );
}

//! Objects, types and observers that the tests of the runtime share.

use futures::{Stream, StreamExt};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Resource, core::ObjectMeta};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::json;
use std::{
    cell::Cell,
    io,
    sync::{Arc, LazyLock, Mutex},
    time::Duration,
};
use tracing::{
    Dispatch, Level,
    subscriber::{DefaultGuard, NoSubscriber},
};

pub fn config_map(name: &str, value: &str) -> ConfigMap {
    let metadata = json!({"name": name, "namespace": "default", "labels": {"value": value}});
    serde_json::from_value(json!({"metadata": metadata, "data": {"value": value}})).unwrap()
}

/// What a stream yields until it has been quiet for a second.
pub async fn drain<S: Stream + Unpin>(stream: &mut S) -> Vec<S::Item> {
    let mut items = Vec::new();
    while let Ok(Some(item)) = tokio::time::timeout(Duration::from_secs(1), stream.next()).await {
        items.push(item);
    }
    items
}

/// A ConfigMap that counts its decodes and its live copies, for each thread.
#[derive(Clone, Debug, Resource, Serialize, Deserialize)]
#[resource(inherit = ConfigMap)]
pub struct Counted {
    pub metadata: ObjectMeta,
    pub data: Tally,
}

#[derive(Debug, Serialize)]
pub struct Tally {
    pub value: String,
}

thread_local! {
    pub static DECODES: Cell<usize> = const { Cell::new(0) };
    pub static ALIVE: Cell<usize> = const { Cell::new(0) };
    pub static MOST_ALIVE: Cell<usize> = const { Cell::new(0) };
}

impl Tally {
    pub fn new(value: &str) -> Self {
        ALIVE.set(ALIVE.get() + 1);
        MOST_ALIVE.set(MOST_ALIVE.get().max(ALIVE.get()));
        Self { value: value.into() }
    }
}

impl Clone for Tally {
    fn clone(&self) -> Self {
        Self::new(&self.value)
    }
}

impl Drop for Tally {
    fn drop(&mut self) {
        ALIVE.set(ALIVE.get() - 1);
    }
}

impl<'de> Deserialize<'de> for Tally {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        DECODES.set(DECODES.get() + 1);
        Ok(Self::new(serde_json::Value::deserialize(deserializer)?["value"].as_str().unwrap_or_default()))
    }
}

/// A ConfigMap that decodes only if its value is a number, and so not from its metadata alone.
#[derive(Clone, Debug, Resource, Deserialize)]
#[resource(inherit = ConfigMap)]
pub struct Strict {
    pub metadata: ObjectMeta,
    #[serde(rename = "data", deserialize_with = "number")]
    pub number: u32,
}

fn number<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u32, D::Error> {
    let data = serde_json::Value::deserialize(deserializer)?;
    let value = data["value"].as_str().unwrap_or_default();
    value.parse().map_err(|_| serde::de::Error::custom(format!("{value} is no number")))
}

/// The warnings and errors that this thread logs while it lives.
pub struct Warnings {
    text: Text,
    _installed: DefaultGuard,
}

#[derive(Clone, Default)]
struct Text(Arc<Mutex<Vec<u8>>>);

impl io::Write for Text {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Warnings {
    pub fn capture() -> Self {
        Self::down_to(Level::WARN)
    }

    pub fn down_to(level: Level) -> Self {
        // While there is only one subscriber, tracing lets a thread that has none turn a log line off for all.
        static SECOND: LazyLock<Dispatch> = LazyLock::new(|| Dispatch::new(NoSubscriber::new()));
        LazyLock::force(&SECOND);
        let text = Text::default();
        let writer = text.clone();
        let subscriber = tracing_subscriber::fmt().with_max_level(level).without_time();
        Self {
            text,
            _installed: tracing::subscriber::set_default(subscriber.with_writer(move || writer.clone()).finish()),
        }
    }

    /// The lines since the last call. Each starts with its level.
    pub fn take(&self) -> Vec<String> {
        let text = String::from_utf8(std::mem::take(&mut self.text.0.lock().unwrap())).unwrap();
        text.lines().map(|line| line.trim().to_owned()).collect()
    }
}

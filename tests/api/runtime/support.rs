//! Objects, types and observers that the tests of the runtime share.

pub use crate::warnings::Warnings;
use futures::{Stream, StreamExt};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Resource, core::ObjectMeta};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::json;
use std::{cell::Cell, time::Duration};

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

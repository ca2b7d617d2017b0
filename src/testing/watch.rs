//! Serves watches and streaming lists.

use std::{collections::VecDeque, io, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{StreamExt, stream};
use serde_json::json;
use tokio::{sync::Notify, time::Instant};

use super::{
    body::{self, Chunks},
    entry::{Entry, Form},
    fault::WatchAction,
    list::{CATCH_UP_WAIT, visible},
    request::Call,
    selector::Selector,
    server::ApiServer,
    state::{Collection, Id, Record, StreamingLists, Watcher},
    status::{Failure, Outcome},
};

const DEFAULT_TIMEOUT_SECONDS: u64 = 30 * 60;
const LAST_BOOKMARK_LEAD: Duration = Duration::from_secs(2);

fn validate(call: &Call, mode: StreamingLists) -> Outcome<()> {
    let (send, matching) = (call.param("sendInitialEvents").is_some(), call.param("resourceVersionMatch"));
    let mut refused = Vec::new();
    if send && matching != Some("NotOlderThan") {
        refused
            .push(("resourceVersionMatch", "sendInitialEvents requires setting resourceVersionMatch to NotOlderThan"));
    }
    if send && mode == StreamingLists::Refused {
        let why = "sendInitialEvents is forbidden for watch unless the WatchList feature gate is enabled";
        refused.push(("sendInitialEvents", why));
    }
    if !send && matching.is_some() {
        let why = "resourceVersionMatch is forbidden for watch unless sendInitialEvents is provided";
        refused.push(("resourceVersionMatch", why));
    }
    if refused.is_empty() || mode == StreamingLists::Ignored {
        return Ok(());
    }
    Err(Failure::forbidden_options(&refused).into())
}

pub(super) fn serve(server: &ApiServer, call: &Call, id: &Id, lag: Option<u64>, marker: bool) -> Outcome<Chunks> {
    let mut state = server.state();
    let mode = state.streaming_lists;
    validate(call, mode)?;
    let selector = Selector::of(call, state.honour_shards)?;
    let wanted = call.number("resourceVersion")?;
    let timeout = call.number("timeoutSeconds")?.filter(|&seconds| seconds > 0).unwrap_or(DEFAULT_TIMEOUT_SECONDS);
    let from = wanted.unwrap_or(0);
    let explicit = mode == StreamingLists::Supported && call.param("sendInitialEvents").is_some();
    let with_initial = if explicit { call.flag("sendInitialEvents") } else { from == 0 };
    let current = visible(&state, id, wanted, lag);

    if with_initial && from > current {
        let event = Failure::too_large(from, current, true).to_event();
        return Ok(stream::once(tokio::time::sleep(CATCH_UP_WAIT)).map(move |()| Ok(event.clone())).boxed());
    }
    let cursor = if with_initial || from == 0 { current } else { from };
    if cursor < state.oldest(id) {
        return Ok(body::of([Failure::expired(cursor, state.oldest(id)).to_event()]));
    }
    let initial = if with_initial { state.collections[id].at(cursor, &selector, "", usize::MAX) } else { Vec::new() };

    let collection = &state.collections[id];
    let last_record = collection.since(cursor).next().map_or(collection.records, |record| record.number - 1);

    let bookmarks = call.flag("allowWatchBookmarks");
    let interval = state.bookmark_interval.filter(|_| bookmarks);
    let deadline = Instant::now() + Duration::from_secs(timeout.min(u32::MAX.into()));
    let wake = Arc::new(Notify::new());
    let number = state.watchers.last_key_value().map_or(0, |(last, _)| last + 1);
    state.watchers.insert(number, Watcher { collection: id.clone(), wake: wake.clone(), actions: VecDeque::new() });
    drop(state);

    let mut watch = Watch {
        server: server.clone(),
        number,
        id: id.clone(),
        wake,
        selector,
        form: if call.convert_to() == Some("PartialObjectMetadata") { Form::Metadata } else { Form::Whole },
        unencodable: call.convert_to() == Some("PartialObjectMetadataList"),
        initial: initial.into_iter(),
        marker_due: marker && with_initial && bookmarks && mode == StreamingLists::Supported,
        began_at: cursor,
        cursor,
        last_record,
        bookmarks,
        interval,
        next_bookmark: None,
        deadline,
        finished: false,
    };
    watch.schedule_bookmark();
    Ok(stream::unfold(watch, |mut watch| async { Some((watch.next().await?, watch)) }).boxed())
}

struct Watch {
    server: ApiServer,
    number: u64,
    id: Id,
    wake: Arc<Notify>,
    selector: Selector,
    form: Form,
    /// The client asked for a list kind, so the first event ends the watch instead.
    unencodable: bool,
    initial: std::vec::IntoIter<Arc<Entry>>,
    marker_due: bool,
    began_at: u64,
    /// Every change up to this version has been dealt with.
    cursor: u64,
    /// The number of the last record that has been dealt with. More of its version may follow.
    last_record: u64,
    bookmarks: bool,
    interval: Option<Duration>,
    next_bookmark: Option<Instant>,
    deadline: Instant,
    finished: bool,
}

enum Outgoing {
    Send(Bytes),
    Wait,
    Close,
    Cut,
    Silence,
}

impl Watch {
    async fn next(&mut self) -> Option<io::Result<Bytes>> {
        loop {
            match self.outgoing() {
                Outgoing::Send(_) if self.unencodable => return None,
                Outgoing::Send(bytes) => return Some(Ok(bytes)),
                Outgoing::Close => return None,
                Outgoing::Cut => {
                    self.finished = true;
                    return Some(Err(body::reset().await));
                }
                Outgoing::Silence => std::future::pending().await,
                Outgoing::Wait => {
                    let until = self.next_bookmark.unwrap_or(self.deadline);
                    let _ = tokio::time::timeout_at(until, self.wake.notified()).await;
                }
            }
        }
    }

    fn outgoing(&mut self) -> Outgoing {
        let now = Instant::now();
        let server = self.server.clone();
        let state = &mut *server.state();
        let collection = &state.collections[&self.id];
        let Some(watcher) = state.watchers.get_mut(&self.number).filter(|_| !self.finished) else {
            return Outgoing::Close;
        };
        if now >= self.deadline {
            return Outgoing::Close;
        }
        if let Some(entry) = self.initial.next() {
            return Outgoing::Send(self.event("ADDED", &entry, entry.version));
        }
        // A client that counts its heap would take the emptied list for its own.
        self.initial = Default::default();
        if std::mem::take(&mut self.marker_due) {
            return Outgoing::Send(self.bookmark(collection, true));
        }

        loop {
            let until = watcher.actions.front().map_or(state.version, |(version, _)| *version);
            let forgotten_records = collection.records - collection.history.len() as u64;
            let behind = self.last_record < forgotten_records
                && self.cursor.max(self.began_at + 1) <= collection.forgotten.min(until);
            if !behind {
                let unsent =
                    collection.history.iter().skip(self.last_record.saturating_sub(forgotten_records) as usize);
                for record in unsent.take_while(|record| record.version <= until) {
                    self.last_record = record.number;
                    // A watch from the future skips what lies before its version.
                    if record.version > self.began_at {
                        self.cursor = record.version;
                        if let Some(event) = self.change(record) {
                            return Outgoing::Send(event);
                        }
                    }
                }
                self.cursor = self.cursor.max(until);
            }
            match watcher.actions.pop_front().map(|(_, action)| action) {
                Some(WatchAction::Close) => return Outgoing::Close,
                Some(WatchAction::Cut) => return Outgoing::Cut,
                Some(WatchAction::Silence) => return Outgoing::Silence,
                Some(WatchAction::Expire) => {
                    self.finished = true;
                    return Outgoing::Send(Failure::expired(self.cursor, until).to_event());
                }
                Some(WatchAction::Send(bytes)) => return Outgoing::Send(bytes.into()),
                Some(WatchAction::Bookmark) if self.bookmarks && !behind => {
                    return Outgoing::Send(self.bookmark(collection, false));
                }
                Some(WatchAction::Bookmark) => {}
                None if behind => return Outgoing::Close,
                None => break,
            }
        }

        if self.next_bookmark.is_some_and(|due| due <= now) {
            self.schedule_bookmark();
            // Bookmarks are no heartbeat: none is sent until the server has passed the version that the watch began at.
            if self.cursor > self.began_at {
                return Outgoing::Send(self.bookmark(collection, false));
            }
        }
        Outgoing::Wait
    }

    fn schedule_bookmark(&mut self) {
        let now = Instant::now();
        let last = self.deadline.checked_sub(LAST_BOOKMARK_LEAD).filter(|&last| last > now);
        self.next_bookmark = self.interval.zip(last).map(|(interval, last)| now + interval.min(last - now));
    }

    fn change(&self, record: &Record) -> Option<Bytes> {
        let [old, new] = [&record.old, &record.new].map(|entry| entry.as_ref().filter(|e| self.selector.matches(e)));
        let (kind, entry) = match (old, new) {
            (None, new) => ("ADDED", new?),
            (Some(_), Some(new)) => ("MODIFIED", new),
            (Some(old), None) => ("DELETED", old),
        };
        Some(self.event(kind, entry, record.version))
    }

    fn event(&self, kind: &str, entry: &Entry, version: u64) -> Bytes {
        let mut out = [b"{\"type\":\"", kind.as_bytes(), b"\",\"object\":"].concat();
        entry.write(&mut out, self.form, version);
        out.extend_from_slice(b"}\n");
        out.into()
    }

    fn bookmark(&self, collection: &Collection, ends_initial_events: bool) -> Bytes {
        let mut metadata = vec![format!(r#""resourceVersion":"{}""#, self.cursor)];
        if ends_initial_events {
            metadata.push(r#""annotations":{"k8s.io/initial-events-end":"true"}"#.to_owned());
        }
        let (kind, api_version) = (json!(collection.kind), json!(collection.api_version));
        let types = if self.form == Form::Metadata {
            r#""kind":"PartialObjectMetadata","apiVersion":"meta.k8s.io/v1""#.to_owned()
        } else if collection.built_in {
            format!(r#""kind":{kind},"apiVersion":{api_version}"#)
        } else {
            metadata.sort();
            format!(r#""apiVersion":{api_version},"kind":{kind}"#)
        };
        format!("{{\"type\":\"BOOKMARK\",\"object\":{{{types},\"metadata\":{{{}}}}}}}\n", metadata.join(",")).into()
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.server.state().watchers.remove(&self.number);
    }
}

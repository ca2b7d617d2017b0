//! What the state machine can ask of a server.

use std::time::Duration;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Request {
    /// A streaming list. An empty `version` asks for the latest state.
    Stream {
        version: String,
        timeout: Duration,
    },
    /// A `limit` of zero asks for everything.
    List {
        version: String,
        limit: u32,
        token: String,
        is_metadata: bool,
    },
    /// A list of one object, at exactly this version. Unlike a `get`, it needs no further permission.
    Object {
        version: String,
        namespace: String,
        name: String,
    },
    Watch {
        version: String,
        timeout: Duration,
    },
    /// A list that selects no object, for its resourceVersion. Unless it `is_consistent`, any cache may answer.
    CurrentVersion {
        is_consistent: bool,
    },
}

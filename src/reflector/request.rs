//! What the state machine can ask of a server.

use std::time::Duration;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Request {
    /// A streaming list. Unless it `is_consistent`, any cache may answer.
    Stream { is_consistent: bool, timeout: Duration },
    /// `sendInitialEvents` without `resourceVersionMatch`. Only a server that ignores the parameters accepts that.
    StreamingTest,
    /// A `limit` of zero asks for everything, and an empty `version` for the latest state.
    List { version: String, limit: u32, token: String, is_metadata: bool },
    /// A list of one object, at exactly this version. Unlike a `get`, it needs no further permission.
    Object { version: String, namespace: String, name: String },
    /// A list that selects no object, for its resourceVersion.
    Check { is_consistent: bool, namespace: Option<String> },
    /// The changes after this version.
    Watch { version: String, timeout: Duration },
}

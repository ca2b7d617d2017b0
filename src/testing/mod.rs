//! An in-process API server with scripted faults, and seeded workloads to fill it with. For unit tests that need no
//! server, see [`fixture`].
//!
//! This module needs the feature `testing`.
//!
//! ```
//! use k8s_openapi::api::core::v1::Node;
//! use kube::Api;
//! use kube_informer::testing::{ApiServer, Fault, RequestKind, Workload};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), kube::Error> {
//! let server = ApiServer::new();
//! Workload::nodes(1, 3).load(&server);
//! server.inject(Fault::status(403, "Forbidden").on(RequestKind::List));
//!
//! let nodes = Api::<Node>::all(server.client());
//! assert!(nodes.list(&Default::default()).await.is_err());
//! assert_eq!(nodes.list(&Default::default()).await?.items.len(), 3);
//! # Ok(())
//! # }
//! ```

mod body;
mod direct;
mod discovery;
mod encode;
mod entry;
mod fault;
pub mod fixture;
#[cfg(feature = "runtime")]
mod idle;
mod list;
mod listen;
mod request;
mod round_trip;
mod selector;
mod serve;
mod server;
mod state;
mod status;
mod watch;
mod workload;
mod write;

pub use body::{BodyEnd, Framing};
pub use fault::{Fault, WatchAction};
pub use listen::Listening;
pub use request::{LoggedRequest, RequestKind};
pub use round_trip::check_round_trip;
pub use server::{ApiServer, Checkpoint};
pub use state::StreamingLists;
pub use workload::{Change, Workload};

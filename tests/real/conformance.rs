//! One set of cases for the in-process server and for real ones, so that the two cannot drift apart.

mod lists;
mod subject;
mod watches;
mod writes;

use std::panic::AssertUnwindSafe;

use futures::{FutureExt, future::join_all};
use kube_informer::testing::{ApiServer, StreamingLists};
use serde_json::json;

use crate::cluster::Cluster;
use subject::{Server, Subject};

#[tokio::test(start_paused = true)]
async fn the_in_process_server_conforms_with_streaming_lists() {
    in_process(StreamingLists::Supported, 34).await;
}

#[tokio::test(start_paused = true)]
async fn the_in_process_server_conforms_when_it_refuses_streaming_lists() {
    in_process(StreamingLists::Refused, 30).await;
}

#[tokio::test(start_paused = true)]
async fn the_in_process_server_conforms_when_it_ignores_streaming_lists() {
    in_process(StreamingLists::Ignored, 17).await;
}

#[tokio::test]
#[ignore = "needs KUBEBUILDER_ASSETS"]
async fn a_real_server_conforms() {
    let cluster = Cluster::new().await;
    let (client, minor) = (cluster.client_without_retries(), cluster.minor());
    assert!([17, 30, 34].contains(&minor), "the cases know the answers of 1.17, 1.30 and 1.34, not of 1.{minor}");
    run(Subject { client, minor, server: Server::Real(cluster.into()) }).await;
}

async fn in_process(mode: StreamingLists, minor: u32) {
    let server = ApiServer::new();
    server.set_streaming_lists(mode);
    run(Subject { client: server.client(), minor, server: Server::InProcess(server) }).await;
}

async fn run(mut subject: Subject) {
    assert_eq!(
        subject.client.apiserver_version().await.unwrap().minor.trim_end_matches('+'),
        subject.minor.to_string()
    );
    subject.install("Widget").await;

    // The cases run side by side, each in a namespace of its own.
    macro_rules! failures {
        ($($case:path),* $(,)?) => {{
            let outcomes = [$(async {
                let scope = subject.scope(stringify!($case)).await;
                AssertUnwindSafe($case(&scope)).catch_unwind().await.err().map(|_| stringify!($case))
            }.boxed_local()),*];
            join_all(outcomes).await.into_iter().flatten().collect::<Vec<_>>()
        }};
    }
    let failed = failures![
        lists::built_in_items_lack_their_type,
        lists::custom_lists_are_sorted_with_metadata_last,
        lists::strings_are_escaped_for_html,
        lists::pages_show_one_moment,
        lists::versions_choose_the_state,
        lists::one_name_can_be_listed_at_an_exact_version,
        lists::large_lists_are_gzipped_for_the_bare_token,
        lists::a_future_version_is_too_large,
        lists::selectors_filter,
        lists::bad_options_are_refused,
        lists::metadata_comes_alone,
        watches::changes_arrive_in_order,
        watches::objects_enter_and_leave_a_selector,
        watches::streaming_lists_depend_on_the_release,
        watches::a_probe_tells_the_releases_apart,
        watches::a_watch_from_zero_starts_with_the_state,
        watches::a_bookmark_precedes_the_timeout,
        watches::a_future_version_is_silent,
        watches::metadata_comes_alone,
        watches::a_removed_resource_ends_its_watches,
        watches::an_edited_definition_expires_its_watches,
        writes::stale_writes_conflict,
        writes::status_and_generation_are_kept_apart,
        writes::finalizers_hold_a_delete,
    ];
    assert!(failed.is_empty(), "failed on 1.{}: {failed:#?}", subject.minor);

    old_versions_expire(&mut subject).await;
    subject.restart().await;
    assert_eq!(subject.scope("expiry").await.get("configmaps", "").await.names(), ["a", "b"]);
}

async fn old_versions_expire(subject: &mut Subject) {
    let scope = subject.scope("expiry").await;
    let old = scope.create("configmaps", "a", json!({})).await.version();
    scope.create("configmaps", "b", json!({})).await;
    let token = scope.get("configmaps", "limit=1").await.token();
    subject.expire_everything().await;
    let scope = subject.scope("expiry").await;

    scope.get("configmaps", &format!("watch=1&resourceVersion={old}")).await.assert_expired_event();
    scope.get("configmaps", &format!("limit=5&resourceVersion={old}")).await.assert_status(410, "Expired");
    assert_eq!(scope.get("configmaps", &format!("resourceVersion={old}")).await.sorted_names(), ["a", "b"]);

    let page = scope.get("configmaps", &format!("limit=1&continue={token}")).await;
    page.assert_status(410, "Expired");
    assert_eq!(page.retry_after, None);
    assert_eq!(scope.get("configmaps", &format!("limit=1&continue={}", page.token())).await.names(), ["b"]);
}

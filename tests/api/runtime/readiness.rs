//! What a controller waits for before it reconciles.

use super::{
    Warnings, config_map,
    controller::{child_of, names, reconciled, server_with},
};
use futures::{Stream, StreamExt, future};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{Api, core::ApiResource};
use kube_informer::{
    CacheFile, Collection, Informer, InformerBuilder, InformerFactory,
    runtime::{Controller, reflector::ObjectRef},
    testing::{ApiServer, Fault, RequestKind},
};
use std::{path::Path, time::Duration};
use tokio::time::{Instant, sleep};

const SECOND: Duration = Duration::from_secs(1);

fn for_secrets(fault: Fault) -> Fault {
    fault.for_resource(&ApiResource::erase::<Secret>(&()))
}

async fn during(seconds: u32, names: &mut (impl Stream<Item = String> + Unpin)) -> Vec<String> {
    let mut names: Vec<_> = names.take_until(sleep(seconds * SECOND)).collect().await;
    names.sort();
    names
}

#[tokio::test(start_paused = true)]
async fn nothing_starts_before_every_informer_has_synced_and_the_log_names_the_late_one() {
    for way in 0..3 {
        let (server, warnings) = (server_with(1), Warnings::capture());
        server.apply(&child_of::<ConfigMap>("0")).unwrap();
        server.inject(for_secrets(Fault::status(403, "Forbidden").always()));
        let secrets = Informer::builder(Api::<Secret>::all(server.client())).on_error(drop).spawn();
        let controller = Controller::new(Api::<ConfigMap>::all(server.client()), Default::default());
        let mut names = names(match way {
            0 => controller.owns_informer(&secrets),
            1 => controller.watches_informer(&secrets, |_| None),
            _ => controller.watches_named(&secrets, |_| None),
        });
        assert_eq!((during(9, &mut names).await, warnings.take()), (vec![], vec![]));
        assert!(during(100, &mut names).await.is_empty());
        let warnings = warnings.take();
        let says_why = |line: &String| line.contains("/api/v1/secrets") && line.contains("403");
        assert!(warnings.len() == 2 && warnings.iter().all(says_why), "{warnings:?}");
        server.clear_faults();
        assert_eq!(during(100, &mut names).await, ["0"]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_informer_that_stops_before_it_has_synced_ends_the_controller_with_an_error() {
    let server = server_with(1);
    server.inject(for_secrets(Fault::hang()));
    let secrets = Informer::builder(Api::<Secret>::all(server.client())).spawn();
    let mut names =
        names(Controller::new(Api::<ConfigMap>::all(server.client()), Default::default()).owns_informer(&secrets));
    assert!(reconciled(&mut names).await.is_empty());
    secrets.shutdown().await;
    assert_eq!(names.collect::<Vec<_>>().await, ["error"]);
}

#[tokio::test(start_paused = true)]
async fn a_namespace_that_joins_a_set_holds_up_only_its_own_objects() {
    let server = server_with(0);
    let factory = InformerFactory::new(server.client());
    let secrets = factory.dynamic_set::<Secret>();
    let mut names =
        names(Controller::new(Api::<ConfigMap>::all(server.client()), Default::default()).owns_informer(&secrets));
    assert!(reconciled(&mut names).await.is_empty());
    server.inject(for_secrets(Fault::none().delayed(4 * SECOND)));
    let _hold = secrets.hold(&Collection::new().namespaces(["default"])).unwrap();
    let mut elsewhere = config_map("elsewhere", "1");
    elsewhere.metadata.namespace = Some("other".into());
    [config_map("here", "1"), elsewhere].iter().for_each(|map| _ = server.apply(map).unwrap());
    assert_eq!(during(3, &mut names).await, ["elsewhere"]);
    assert_eq!(during(2, &mut names).await, ["here"]);
}

fn with_file(server: &ApiServer, folder: &Path, is_metered: bool) -> InformerBuilder<ConfigMap> {
    let builder = Informer::builder(Api::all(server.client())).watch(move |watch| watch.metered(is_metered));
    builder.cache_file(CacheFile::in_folder(folder, "1")).on_error(drop)
}

/// A server with the object `1`, and a folder whose file also has the object `0`.
async fn with_outdated_file(is_metered: bool) -> (ApiServer, tempfile::TempDir) {
    let (server, folder) = (server_with(2), crate::seeded::folder());
    let earlier = with_file(&server, folder.path(), is_metered).spawn();
    earlier.wait_until_current().await.unwrap();
    earlier.shutdown().await;
    server.delete::<ConfigMap>(Some("default"), "0").unwrap();
    (server, folder)
}

#[tokio::test(start_paused = true)]
async fn while_the_server_answers_nothing_is_reconciled_from_a_file() {
    let troubles = [
        Fault::none(),
        Fault::none().delayed(8 * SECOND),
        Fault::refuse_connection(),
        Fault::status(429, "TooManyRequests").times(6),
        Fault::status(403, "Forbidden").times(6),
    ];
    for (case, trouble) in troubles.into_iter().enumerate() {
        for (is_metered, is_behind_a_store) in [(false, false), (true, false), (false, true)] {
            let (server, folder) = with_outdated_file(is_metered).await;
            server.inject(trouble.clone());
            let maps = with_file(&server, folder.path(), is_metered).spawn();
            let requests = futures::stream::iter(["0", "1"].map(|name| ObjectRef::new(name).within("default")));
            let mut names = names(match is_behind_a_store {
                true => Controller::for_stream(futures::stream::pending(), (&maps).into()).reconcile_on(requests),
                false => Controller::for_informer(&maps),
            })
            .filter(|name| future::ready(!name.starts_with("no ")));
            assert_eq!(during(600, &mut names).await, ["1"], "case {case}, {is_metered}, {is_behind_a_store}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_metered_start_from_a_file_must_catch_up_first() {
    let (server, folder) = with_outdated_file(true).await;
    server.inject(Fault::none().delayed(2 * SECOND).on(RequestKind::List));
    let names = names(Controller::for_informer(&with_file(&server, folder.path(), true).spawn()));
    let mut names = names.filter(|name| future::ready(!name.starts_with("no ")));
    assert_eq!(during(60, &mut names).await, ["1"]);
}

#[tokio::test(start_paused = true)]
async fn an_offline_start_reconciles_what_the_file_has() {
    for (outage, within) in
        [(Fault::refuse_connection(), 7), (Fault::status(502, "BadGateway"), 40), (Fault::hang(), 40)]
    {
        let (server, folder) = with_outdated_file(false).await;
        server.inject(outage.always());
        let start = Instant::now();
        let names = names(Controller::for_informer(&with_file(&server, folder.path(), false).spawn()));
        let mut first: Vec<_> = names.take(2).take_until(sleep(within * SECOND)).collect().await;
        first.sort();
        assert_eq!(first, ["0", "1"], "after {:?}", start.elapsed());
    }
}

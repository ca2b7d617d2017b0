//! What a report says. How true its bytes are is tested beside a counting allocator, in `tests/memory`.

use crate::scene::*;
use k8s_openapi::api::core::v1::{ConfigMap, Node, Pod};
use kube::Api;
use kube_informer::{
    EventHandler, Index, Informer, InformerFactory, ListenerOptions,
    report::{Part, Section},
    testing::Workload,
    workqueue::WorkQueue,
};
use serde_json::json;
use std::future::pending;

fn part<'a>(section: &'a Section, name: &str) -> &'a Part {
    section.parts.iter().find(|part| part.name == name).unwrap_or_else(|| panic!("no {name} in {section:#?}"))
}

#[tokio::test(start_paused = true)]
async fn each_part_has_a_line_and_the_lines_add_up() {
    let scene = Scene::with(&["x/a", "x/b", "y/a"]);
    let informer = synced(scene.builder().index("namespace", Index::namespace())).await;
    let _view = informer.store().view(|pod| pod.name().len()).await;
    let _held = informer.store().get("x/a");
    scene.put("x/a", 2);
    settle().await;
    (0..2).for_each(|_| _ = informer.store().get_decoded("y/a"));

    let report = informer.report();
    let [section] = &report.sections[..] else { panic!("{report}") };
    let counts = ["objects", "old versions", "index namespace", "view of usize", "decoded copies"]
        .map(|name| part(section, name))
        .map(|part| (part.count, part.bytes > 0, part.is_estimate));
    assert_eq!(counts, [(3, true, false), (1, true, false), (2, true, true), (3, true, true), (1, true, true)]);
    let sum: usize = section.parts.iter().map(|part| part.bytes).sum();
    assert_eq!([section.total_bytes, report.total_bytes, informer.stats().cached_bytes], [sum; 3]);

    let (table, json) = (report.to_string(), serde_json::to_value(&report).unwrap());
    assert!(table.starts_with("/api/v1/pods: ") && table.lines().any(|line| line.ends_with(" 1  old versions")));
    assert_eq!((&json["total_bytes"], &json["sections"][0]["parts"][0]["name"]), (&json!(sum), &json!("objects")));
}

#[tokio::test(start_paused = true)]
async fn the_consumer_that_pins_most_comes_first_with_its_lag_and_its_call() {
    let scene = Scene::with(&["a"]);
    let informer = scene.informer().await;
    let named = |name: &str| EventHandler::new().options(ListenerOptions::new().name(name));
    let _audits = [(); 3].map(|()| informer.add_event_handler(named("audit")).unwrap());
    let _stuck = informer.add_event_handler(named("billing").on_update_async(|_, _| pending())).unwrap();
    for step in 2..12 {
        settle().await;
        scene.put("a", step);
    }
    pass(30.0).await;

    let report = informer.report();
    let [stuck, healthy] = &report.sections[0].consumers[..] else { panic!("{report}") };
    let seconds = stuck.busy_seconds.map(f64::round);
    assert_eq!((&*stuck.name, stuck.count, stuck.behind, seconds), (r#"the handler "billing""#, 1, 10, Some(30.0)));
    assert_eq!((&*healthy.name, healthy.count, healthy.behind), (r#"the handler "audit""#, 3, 0));
    let old_versions = part(&report.sections[0], "old versions");
    assert!(healthy.busy_seconds.is_none() && stuck.pinned_bytes > healthy.pinned_bytes + old_versions.bytes / 2);
}

#[tokio::test(start_paused = true)]
async fn a_factory_reports_its_informers_and_queues_and_a_report_keeps_none_alive() {
    let scene = Scene::with(&["a", "b"]);
    let factory = InformerFactory::new(scene.server.client());
    let informers = (factory.informer::<Pod>().unwrap(), factory.informer::<ConfigMap>().unwrap());
    let queue: WorkQueue = WorkQueue::builder().name("work").build();
    factory.attach(&queue);
    factory.start();
    factory.wait_for_sync().await.unwrap();
    ["a", "b", "c"].into_iter().for_each(|key| queue.add(key.into()));
    let in_progress = queue.get().await;
    pass(7.0).await;

    let report = factory.report();
    let names = sorted(report.sections.iter().map(|section| section.name.clone()).collect());
    assert_eq!(names, ["/api/v1/configmaps", "/api/v1/pods", r#"the queue "work""#]);
    let of_queue = report.sections.iter().find(|section| section.name.contains("work")).unwrap();
    let of_informers = informers.0.stats().cached_bytes + informers.1.stats().cached_bytes;
    assert_eq!(report.total_bytes, of_informers + of_queue.total_bytes);
    let workers = &of_queue.consumers[0];
    assert_eq!((workers.count, workers.behind, workers.busy_seconds), (1, 2, Some(7.0)));

    drop((in_progress, informers, factory));
    settle().await;
    assert!(report.with_paths().await.sections.iter().all(|section| section.paths.is_empty()));
}

#[tokio::test(start_paused = true)]
async fn the_first_path_says_about_what_pruning_it_saves() {
    let server = crate::seeded::server();
    Workload::nodes(1, 100).load(&server);
    let builder = || Informer::builder(Api::<Node>::all(server.client()));
    let whole = synced(builder()).await;
    let report = whole.report().with_paths().await;
    let first = &report.sections[0].paths[0];

    let pruned = synced(builder().prune(paths([&first.name]))).await;
    let saved = report.total_bytes - pruned.report().total_bytes;
    assert!((saved * 2 / 3..saved * 3 / 2).contains(&first.bytes), "pruning saved {saved} bytes of\n{report}");
}

#[tokio::test(start_paused = true)]
async fn paths_name_no_value_and_no_key_of_data_or_annotations() {
    let (server, mut random) = (crate::seeded::server(), fastrand::Rng::with_seed(1));
    for number in 0..10 {
        let mut text = || format!("hidden{}", String::from_iter((0..2000).map(|_| random.alphanumeric())));
        let metadata =
            json!({"name": format!("hidden{number}"), "namespace": "hidden", "annotations": {"hidden": text()}});
        let map = json!({"metadata": metadata, "data": {"hidden": text() + &text()}});
        server.apply(&serde_json::from_value::<ConfigMap>(map).unwrap()).unwrap();
    }
    let informer = synced(Informer::builder(Api::<ConfigMap>::all(server.client()))).await;
    let report = informer.report().with_paths().await;
    let names = Vec::from_iter(report.sections[0].paths.iter().map(|path| &*path.name));
    assert_eq!(names, ["/data", "/metadata/annotations"]);
    assert!(!format!("{report} {report:?} {}", json!(report)).contains("hidden"));
}

#[cfg(feature = "runtime")]
#[tokio::test(start_paused = true)]
async fn a_controller_reports_each_cache_once_and_names_its_stuck_reconcile() {
    use futures::StreamExt;
    use kube_informer::runtime::{Controller, controller::Action};
    let (scene, warnings) = (Scene::with(&["a"]), crate::warnings::Warnings::capture());
    scene.server.install_resource(&kube::api::ApiResource::erase::<ConfigMap>(&()));
    let maps = Informer::builder(Api::<ConfigMap>::all(scene.server.client())).spawn();
    let controller = Controller::new(Api::<Pod>::all(scene.server.client()), Default::default());
    let reporter = controller.reporter();
    let controller = controller.owns_informer(&maps).watches_informer(&maps, |_| None);
    let reconcile = |_, _| pending::<Result<_, std::io::Error>>();
    let task = tokio::spawn(controller.run(reconcile, |_, _, _| Action::await_change(), ().into()).count());
    pass(400.0).await;

    let report = reporter();
    let mut sections = report.sections.clone();
    sections.sort_by_key(|section| section.name.clone());
    let [of_maps, of_queue, of_pods] = &sections[..] else { panic!("{report}") };
    assert_eq!((&*of_maps.consumers[0].name, of_maps.consumers[0].count), (r#"the listener "pod controller""#, 2));
    assert!(of_queue.consumers[0].busy_seconds > Some(300.0) && part(of_pods, "objects").bytes > 0, "{report}");
    warnings.expect(&[r#"a worker of the queue "pod" has been stuck"#]);
    task.abort();
    settle().await;
    assert_eq!(reporter().total_bytes, 0);
}

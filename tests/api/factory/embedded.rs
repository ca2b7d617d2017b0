//! The embedding example.

#[expect(dead_code, reason = "its `main` is not called")]
#[path = "../../../examples/embedded.rs"]
mod example;

use super::*;
use example::Command;
use kube_informer::{Error, testing::RequestKind};
use tokio::{sync::mpsc, task::JoinHandle};

fn put_node(server: &ApiServer, is_cordoned: bool) {
    let node = json!({"metadata": {"name": "n"}, "spec": {"unschedulable": is_cordoned}});
    server.apply_json(&ApiResource::erase::<Node>(&()), node).unwrap();
}

fn put_pod(server: &ApiServer, name: &str) {
    let pod = json!({"metadata": {"namespace": "a", "name": name}, "spec": {"nodeName": "n"}});
    server.apply_json(&ApiResource::erase::<Pod>(&()), pod).unwrap();
}

fn launch(server: &ApiServer, stuck: bool) -> (Log, mpsc::Sender<Command>, JoinHandle<Result<(), Error>>) {
    let (lines, (sender, mut receiver)) = (Log::default(), mpsc::channel(1));
    let (log, commands) = (lines.clone(), futures::stream::poll_fn(move |cx| receiver.poll_recv(cx)));
    (lines, sender, tokio::spawn(example::run(server.client(), Arc::new(move |line| log.push(line)), commands, stuck)))
}

async fn settled(lines: &Log) -> Vec<String> {
    sleep(SECOND).await;
    let mut lines = lines.take();
    lines.sort();
    lines
}

#[tokio::test(start_paused = true)]
async fn one_controller_restarts_without_touching_the_others_and_all_stop_cleanly() {
    let server = crate::seeded::server();
    put_node(&server, false);
    put_pod(&server, "1");
    let config = format!("config a/c is at {}", put_map(&server, "a/c", "web"));
    let (lines, commands, program) = launch(&server, false);
    assert_eq!(settled(&lines).await, [&config, "node n has 1 pods", "node n is schedulable"]);
    assert!(server.take_requests().iter().all(|request| request.kind == RequestKind::StreamingList));

    commands.send(Command::RestartConfig).await.unwrap();
    assert_eq!(settled(&lines).await, [config]);
    assert_eq!(server.requests().iter().map(|request| &request.path).collect::<Vec<_>>(), ["/api/v1/configmaps"]);
    assert_eq!(server.open_watches(), 3);

    put_node(&server, true);
    put_pod(&server, "2");
    server.delete::<ConfigMap>(Some("a"), "c").unwrap();
    assert_eq!(settled(&lines).await, ["config a/c is gone", "node n has 2 pods", "node n is cordoned"]);

    commands.send(Command::Stop).await.unwrap();
    program.await.unwrap().unwrap();
    assert_eq!((server.open_watches(), settled(&lines).await.len()), (0, 0));
    assert_eq!(tokio::runtime::Handle::current().metrics().num_alive_tasks(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_stuck_handler_holds_up_nothing_and_is_named_at_the_deadline() {
    let server = crate::seeded::server();
    put_node(&server, false);
    let (lines, commands, program) = launch(&server, true);
    assert_eq!(settled(&lines).await, ["node n is schedulable"]);
    let began = Instant::now();
    commands.send(Command::Stop).await.unwrap();
    let message = program.await.unwrap().unwrap_err().to_string();
    assert!(message.ends_with(r#"for the handler "stuck""#), "{message}");
    assert_eq!(began.elapsed(), example::DEADLINE);
}

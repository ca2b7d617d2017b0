//! Saves that are killed, or run out of room. Each test runs itself again as the child that does the saving.
#![cfg(unix)]

use super::*;
use std::{
    io::{BufRead, BufReader},
    process::{Command, Stdio},
};

const CHILD_FILE: &str = "KUBE_INFORMER_TEST_CHILD_FILE";
const OBJECTS: usize = 40;

fn child(disk: &Disk) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    let test = std::thread::current().name().expect("a test's thread has its name").to_owned();
    command.args([&test, "--exact", "--nocapture"]).env(CHILD_FILE, &disk.path).stdout(Stdio::piped());
    command
}

/// Objects that share nothing, so that the file takes several writes.
fn bulky_server() -> ApiServer {
    let (server, mut rng) = (crate::seeded::server(), fastrand::Rng::with_seed(1));
    for number in 0..OBJECTS {
        put(&server, &format!("object-{number}"), &(0..8000).map(|_| rng.uppercase()).collect::<String>());
    }
    server
}

/// In the child, an informer that has synced from a server.
async fn informer_of_child() -> Option<Informer<ConfigMap>> {
    let file = CacheFile::new(std::env::var_os(CHILD_FILE)?, "test");
    let informer = Informer::builder(Api::all(bulky_server().client())).cache_file(file).spawn();
    sleep(Duration::from_secs(1)).await;
    assert!(informer.health().is_current());
    Some(informer)
}

#[tokio::test(start_paused = true)]
async fn a_kill_at_any_point_of_a_save_leaves_a_readable_file() {
    if let Some(informer) = informer_of_child().await {
        // This ends by itself if the parent does, since printing then fails.
        loop {
            let start = std::time::Instant::now();
            informer.save().await.unwrap();
            println!("saved in {}", start.elapsed().as_micros());
        }
    }
    let (disk, mut rng) = (Disk::new(), fastrand::Rng::with_seed(2));
    let mut kills_within_a_write = 0;
    for round in 0.. {
        let mut child = child(&disk).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let micros = lines.find_map(|line| line.unwrap().split_once("saved in ")?.1.parse::<u64>().ok());
        std::thread::sleep(Duration::from_micros(rng.u64(..=micros.expect("the child saves"))));
        child.kill().unwrap();
        child.wait().unwrap();

        assert_eq!(run_once(disk.builder::<ConfigMap>(offline())).await.len(), OBJECTS);
        assert!(disk.take_errors().is_empty());
        let temporaries = disk.names().len() - 1;
        assert!(temporaries <= 1, "temporaries pile up: {:?}", disk.names());
        kills_within_a_write += temporaries;
        if kills_within_a_write == 12 {
            break;
        }
        assert!(round < 200, "the kills keep missing the writes");
    }
}

#[tokio::test(start_paused = true)]
async fn a_save_that_runs_out_of_room_leaves_the_last_good_file() {
    if let Some(informer) = informer_of_child().await {
        let limit = libc::rlimit { rlim_cur: 100_000, rlim_max: 100_000 };
        // SAFETY: ignoring a signal runs no code, and the pointer is to a live `rlimit`.
        let outcome = unsafe {
            libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
            libc::setrlimit(libc::RLIMIT_FSIZE, &limit)
        };
        assert_eq!(outcome, 0);
        let error = informer.save().await.unwrap_err();
        let cause = std::error::Error::source(&error).and_then(|cause| cause.downcast_ref::<std::io::Error>());
        return println!("{:?} from {:?}", error.kind(), cause.unwrap().kind());
    }
    let disk = Disk::new();
    run_once(disk.builder::<ConfigMap>(server_with(&["a"]).client())).await;
    let good = disk.bytes();
    let output = child(&disk).output().unwrap();
    assert!(output.status.success() && String::from_utf8_lossy(&output.stdout).contains("CacheFile from FileTooLarge"));
    assert_eq!((disk.bytes(), disk.names()), (good, vec!["cache".to_owned()]));
}

//! Mirrors a changing collection with one healthy and one stalled listener, and shows what that costs.

mod cluster;
mod follower;
#[path = "../common/heap.rs"]
mod heap;
mod resolve;
mod screen;
mod simulated;

use screen::Screen;
use std::{error::Error, io, process::ExitCode};

const USAGE: &str = "\
usage: demo                       5,600 changing Nodes from an in-process server
       demo --cluster [RESOURCE]  a resource of the current kubeconfig's cluster, read-only; nodes by default

RESOURCE is written as for kubectl: pods, deploy, Secret, certificates.cert-manager.io, deployments.v1.apps";

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

async fn demo(screen: &mut Screen) -> Result<()> {
    let arguments: Vec<_> = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned()).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [] => simulated::run(screen).await,
        ["--help" | "-h"] | ["--cluster", "--help" | "-h"] => screen.say(USAGE),
        ["--cluster"] => cluster::run(screen, "nodes").await,
        ["--cluster", resource] if !resource.starts_with('-') => cluster::run(screen, resource).await,
        [word] if let Some(resource) = word.strip_prefix("--cluster=") => cluster::run(screen, resource).await,
        _ => Err(format!("cannot understand {:?}\n\n{USAGE}", arguments.join(" ")).into()),
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    match demo(&mut Screen::new()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            if error.downcast_ref::<io::Error>().is_none_or(|error| error.kind() != io::ErrorKind::BrokenPipe) {
                eprintln!("demo: {error}");
            }
            ExitCode::FAILURE
        }
    }
}

//! Compares whole programs, each in a process of its own, against a server on loopback. It prints Markdown.
//!
//! ```sh
//! cargo bench --bench compare                # the default sections
//! cargo bench --bench compare -- mirror warm # only those whose names start so
//! ```

mod chart;
mod child;
mod contenders;
mod parent;
mod pod_lives;
#[path = "../../examples/common/process.rs"]
mod process;
mod protocol;
mod samples;
mod sections;
mod table;

use std::process::ExitCode;

struct Section {
    name: &'static str,
    about: &'static str,
    is_default: bool,
    run: fn(),
}

const fn section(name: &'static str, about: &'static str, is_default: bool, run: fn()) -> Section {
    Section { name, about, is_default, run }
}

const SECTIONS: [Section; 11] = [
    section("mirror", "Sync, follow changes and relist", true, sections::mirror),
    section("pod-life", "Pods from their creation to their deletion", true, sections::pod_life),
    section("latency", "Latency from the server to the listener", true, sections::latency),
    section("controller", "A controller over 5,600 Nodes", true, sections::controller),
    section("scans", "A program that keeps scanning its store", true, sections::scans),
    section("warm", "Starting from a file", true, sections::warm),
    section("growth", "Ten times the objects", true, sections::growth),
    section("growth-indexed", "Ten times the objects, with indexes and short queues", true, sections::indexed_growth),
    section("samples", "The collections in the folder OBJECT_SAMPLES", false, samples::settled_heaps),
    section("chart", "A stalled consumer; rewrites docs/stalled-consumer.svg", false, chart::stalled_consumer),
    section("idle", "200 idle watches of the cluster in KUBECONFIG, read-only", false, sections::idle),
];

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    if let [flag, job] = &arguments[..]
        && flag == protocol::CHILD_FLAG
    {
        child::run(serde_json::from_str(job).expect("a job from the parent"));
    }
    // Only `cargo bench` passes this flag; `cargo test --all-targets` does not.
    if !arguments.iter().any(|argument| argument == "--bench") {
        return ExitCode::SUCCESS;
    }
    let names: Vec<_> = arguments.iter().filter(|argument| *argument != "--bench").collect();
    if let Some(unknown) = names.iter().find(|name| SECTIONS.iter().all(|section| !section.name.starts_with(**name))) {
        eprintln!("There is no section {unknown:?}. Name any of these; those with a star run by default.");
        for Section { name, about, is_default, .. } in SECTIONS {
            eprintln!("  {} {name:<14} {about}", if is_default { '*' } else { ' ' });
        }
        return ExitCode::FAILURE;
    }
    if process::live_heap() == 0 || process::peak_rss() == 0 {
        eprintln!("This benchmark reads memory from glibc and /proc, so it needs GNU/Linux.");
        return ExitCode::FAILURE;
    }
    for section in SECTIONS {
        if names.iter().any(|name| section.name.starts_with(*name)) || (names.is_empty() && section.is_default) {
            println!("## {}\n", section.about);
            (section.run)();
        }
    }
    ExitCode::SUCCESS
}

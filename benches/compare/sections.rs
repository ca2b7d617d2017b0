//! The measurements. Each checks that the contender ended with the server's number of objects.

use crate::{
    contenders::{SCANNER_EXPIRY, SHORT_QUEUE, SLOW_PERIOD},
    parent::{Data, Running, Served},
    pod_lives::CHANGES_PER_WAVE,
    protocol::{Contender, Goal, Job, Program, Report, Source},
    table::{beside, head, number, row, since_base, size, time},
};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::ApiResource;
use kube_informer::testing::Fault;
use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread::sleep,
    time::{Duration, SystemTime},
};

pub const NODES: usize = 5_600;
const CHANGES: usize = 20_000;
/// How many runs a median is taken over.
const ROUNDS: usize = 3;
const KUBE: Contender = Contender::Kube(Program::Reflector);
const DROP_IN: Contender = Contender::DropIn(Program::Reflector);

/// The results of each subject, which take turns so that a slow spell of the machine falls on all of them.
fn in_turns<S: Copy, T, const N: usize>(rounds: usize, subjects: [S; N], mut run: impl FnMut(S) -> T) -> [Vec<T>; N] {
    let mut results = subjects.map(|_| Vec::new());
    for _ in 0..rounds {
        results.iter_mut().zip(subjects).for_each(|(results, subject)| results.push(run(subject)));
    }
    results
}

fn median<T>(results: &[T], figure: impl Fn(&T) -> f64) -> f64 {
    let mut figures: Vec<_> = results.iter().map(figure).collect();
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}

/// One contender's sync, burst of changes, and relist.
struct Life {
    json_bytes: f64,
    synced: Report,
    changed: Report,
    relisted: Report,
}

fn live(contender: Contender, data: Data, objects: usize) -> Life {
    let mut served = Served::new(data, objects);
    let mut running = Running::start(contender, &served);
    let synced = running.after(0);
    assert_eq!(synced.objects, objects);
    served.await_watch();
    served.burst(CHANGES);
    // Ends between two objects' lives, so that the relist has every object and one update.
    let mut changes = CHANGES;
    while served.len() != objects {
        served.change();
        changes += 1;
    }
    let changed = running.after(changes);
    served.force_relist();
    assert_eq!(served.len(), objects, "the change behind the relist should be an update");
    let relisted = running.after(changes + 1);
    assert_eq!((changed.objects, relisted.objects), (objects, objects));
    Life { json_bytes: served.json_bytes, synced, changed, relisted }
}

impl Life {
    fn cpu_per_change(&self) -> f64 {
        self.changed.cpu_seconds / CHANGES as f64
    }

    fn longest_poll(&self) -> f64 {
        self.synced.longest_poll_seconds.max(self.changed.longest_poll_seconds).max(self.relisted.longest_poll_seconds)
    }
}

pub fn mirror() {
    println!("Each contender syncs, takes a burst of {} changes, and relists, on one thread.", number(CHANGES));
    println!("In brackets is kube-runtime's cost divided by the contender's: below 1, kube-runtime wins.\n");
    let collections = [
        (Data::Nodes, NODES, "Nodes"),
        (Data::CustomResources, 4_000, "custom resources, as `DynamicObject`"),
        (Data::Pods, 239, "Pods"),
        (Data::Random(4_000), 2_000, "ConfigMaps of random text, with nothing to share"),
    ];
    for (data, objects, what) in collections {
        let contenders = [KUBE, Contender::Informer, Contender::DecodingInformer, DROP_IN, Contender::Floor];
        let lives = in_turns(ROUNDS, contenders, |contender| live(contender, data, objects));
        println!("### {} {what} ({} of JSON)\n", number(objects), size(lives[0][0].json_bytes));
        head(&[
            "",
            "Heap at sync",
            "Heap after changes",
            "Peak RSS",
            "Sync CPU",
            "CPU per change",
            "Relist CPU",
            "Longest poll",
        ]);
        for (contender, own) in contenders.iter().zip(&lives) {
            let cell = |show, figure: fn(&Life) -> f64| beside(show, median(own, figure), median(&lives[0], figure));
            let cells = [
                cell(size, |life| life.synced.heap),
                cell(size, |life| life.changed.heap),
                cell(size, |life| life.relisted.peak_rss),
                cell(time, |life| life.synced.cpu_seconds),
                cell(time, Life::cpu_per_change),
                cell(time, |life| life.relisted.cpu_seconds),
                time(median(own, Life::longest_poll)),
            ];
            row(contender.name(), &cells);
        }
        println!();
    }
}

pub fn pod_life() {
    const RESIDENTS: usize = 239;
    let changes = CHANGES.next_multiple_of(CHANGES_PER_WAVE);
    println!("Each Pod is created, bound, given two statuses, marked for deletion and deleted.\n");
    head(&["", "CPU per change", "Heap afterwards"]);
    let contenders = [KUBE, Contender::Informer, Contender::DecodingInformer, DROP_IN, Contender::Floor];
    let reports = in_turns(ROUNDS, contenders, |contender| {
        let mut served = Served::new(Data::PodLives, RESIDENTS);
        let mut running = Running::start(contender, &served);
        running.after(0);
        served.await_watch();
        served.burst(changes);
        let report = running.after(changes);
        assert_eq!((report.objects, served.len()), (RESIDENTS, RESIDENTS));
        report
    });
    let cpu = |reports: &[Report]| median(reports, |report| report.cpu_seconds) / changes as f64;
    let heap = |reports: &[Report]| median(reports, |report| report.heap);
    for (contender, own) in contenders.iter().zip(&reports) {
        row(contender.name(), &[beside(time, cpu(own), cpu(&reports[0])), beside(size, heap(own), heap(&reports[0]))]);
    }
    println!();
}

/// The median, the 99th percentile and the number of samples.
fn spread(mut seconds: Vec<f64>) -> [String; 3] {
    assert!(!seconds.is_empty(), "no change fell into the period");
    seconds.sort_by(f64::total_cmp);
    let percentile = |percent: usize| time(seconds[(seconds.len() * percent).div_ceil(100) - 1]);
    [percentile(50), percentile(99), number(seconds.len())]
}

pub fn latency() {
    const RELISTS: usize = 4;
    println!(
        "A Node changes about every millisecond. The time runs from the server's write until the listener has the"
    );
    println!("event, so the last row is the share of the server and the socket. A watch has no events during its own");
    println!(
        "relist; the right half is taken while another watch on the same thread relists {} Nodes.\n",
        number(NODES)
    );
    head(&["", "Median", "p99", "Samples", "Median in a relist", "p99 in a relist", "Samples"]);
    for contender in [KUBE, Contender::Informer, DROP_IN, Contender::Floor] {
        let (mut large, mut timed) = (Served::steady(Data::Nodes, NODES), Served::steady(Data::Nodes, 500));
        let sources = vec![large.source.clone(), timed.source.clone()];
        let mut running = Running::with(Job { contender, sources, cache_file: None });
        assert_eq!(running.after(0).objects, NODES);
        timed.await_watch();
        let (is_over, server) = (AtomicBool::new(false), large.server.clone());
        // For each change: when it was written, and how many requests the relisting watch had made by then.
        let mut writes: Vec<(SystemTime, u64)> = Vec::new();
        let (quiet_until, relists) = std::thread::scope(|scope| {
            scope.spawn(|| {
                while !is_over.load(Relaxed) {
                    let requests = server.request_count();
                    writes.push((SystemTime::now(), requests));
                    timed.change();
                    sleep(Duration::from_millis(1));
                }
            });
            sleep(Duration::from_secs(2));
            let quiet_until = SystemTime::now();
            let relists = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
                std::array::from_fn::<_, RELISTS, _>(|index| {
                    large.await_watch();
                    let requests = large.server.request_count();
                    large.force_relist();
                    (requests, running.after(index + 1).reached_at)
                })
            }));
            is_over.store(true, Relaxed);
            (quiet_until, relists.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        });
        let arrivals = running.reach(Goal { changes: RELISTS, arrivals: writes.len() }).arrivals;
        assert_eq!(arrivals.len(), writes.len());
        let samples = |is_wanted: &dyn Fn(SystemTime, u64) -> bool| {
            let wanted = writes.iter().zip(&arrivals).filter(|((at, requests), _)| is_wanted(*at, *requests));
            spread(
                wanted
                    .map(|((at, _), arrival)| arrival.duration_since(*at).expect("a steady clock").as_secs_f64())
                    .collect(),
            )
        };
        let quiet = samples(&|at, _| at < quiet_until);
        let busy = samples(&|at, requests| relists.iter().any(|&(before, end)| requests > before && at < end));
        row(contender.name(), &[quiet, busy].concat());
    }
    println!();
}

pub fn controller() {
    println!("The controller has reconciled every Node once, and has then been idle for a second.\n");
    head(&["", "Concurrency", "Heap", "Peak RSS", "CPU"]);
    let served = Served::new(Data::Nodes, NODES);
    for (concurrency, limit) in [(0, "unlimited"), (8, "8")] {
        let contenders =
            [Contender::Kube, Contender::DropIn].map(|library| library(Program::Controller { concurrency }));
        let results = contenders.map(|contender| {
            let mut running = Running::start(contender, &served);
            let cpu = running.after(0).cpu_seconds;
            sleep(Duration::from_secs(1));
            let settled = running.after(0);
            assert_eq!(settled.objects, NODES);
            [settled.heap, settled.peak_rss, cpu]
        });
        for (contender, result) in contenders.iter().zip(results) {
            let cell = |show, index: usize| beside(show, result[index], results[0][index]);
            row(contender.name(), &[limit.into(), cell(size, 0), cell(size, 1), cell(time, 2)]);
        }
    }
    println!();
}

pub fn scans() {
    const SCANS: usize = 500;
    println!(
        "The program calls `state()` twice after each change to {} Nodes, which keeps them all decoded.",
        number(NODES)
    );
    println!("Then the changes stop. Decoded copies expire after {SCANNER_EXPIRY:?} here; the default is 150 s.\n");
    head(&["", "CPU of the first change", "CPU per later change", "Heap while scanning", "Heap afterwards"]);
    let contenders = [Contender::Kube(Program::Scanner), Contender::DropIn(Program::Scanner)];
    let results = contenders.map(|contender| {
        let mut served = Served::steady(Data::Nodes, NODES);
        let mut running = Running::start(contender, &served);
        running.after(0);
        served.await_watch();
        served.change();
        let first = running.after(1);
        served.burst(SCANS);
        let later = running.after(1 + SCANS);
        sleep(2 * SCANNER_EXPIRY);
        [first.cpu_seconds, later.cpu_seconds / SCANS as f64, later.heap, running.after(0).heap]
    });
    for (contender, result) in contenders.iter().zip(results) {
        let cell = |show, index: usize| beside(show, result[index], results[0][index]);
        row(contender.name(), &[cell(time, 0), cell(time, 1), cell(size, 2), cell(size, 3)]);
    }
    println!();
}

pub fn warm() {
    let (served, folder) = (Served::new(Data::Nodes, NODES), tempfile::tempdir().expect("a temporary folder"));
    let path = folder.path().join("nodes.cache");
    let starts = [(Contender::Informer, false), (Contender::SavingInformer, false), (Contender::Informer, true)];
    let [cold, saving, warm] = in_turns(3 * ROUNDS, starts, |(contender, is_warm)| {
        served.server.clear_faults();
        if is_warm {
            served.server.inject(Fault::hang().always());
        } else if contender == Contender::SavingInformer {
            _ = std::fs::remove_file(&path);
        }
        let cache_file = (is_warm || contender == Contender::SavingInformer).then(|| path.clone());
        let report = Running::with(Job { contender, sources: vec![served.source.clone()], cache_file }).after(0);
        assert_eq!(report.objects, NODES);
        report
    });
    let file = size(path.metadata().expect("the file was saved").len() as f64);
    println!("Until a listener has all {} Nodes. The file takes {file}. After starting from it, an", number(NODES));
    println!("informer still relists once the server answers.\n");
    head(&["", "CPU", "Heap", "Peak RSS"]);
    for (name, reports) in
        [("From the server", cold), ("From the server, and saving the file", saving), ("From the file", warm)]
    {
        let of = |figure: fn(&Report) -> f64| median(&reports, figure);
        row(name, &[time(of(|run| run.cpu_seconds)), size(of(|run| run.heap)), size(of(|run| run.peak_rss))]);
    }
    println!();
}

pub fn growth() {
    println!("An `Informer`'s costs per object. In brackets is the change from the base size.\n");
    head(&["", "Heap", "Sync CPU", "CPU per change", "Relist CPU", "Longest poll: sync", "changes", "relist"]);
    for (data, base, what) in [(Data::Nodes, NODES, "Nodes"), (Data::Random(32), 50_000, "small ConfigMaps")] {
        let mut first = None;
        let sizes = [base, 10 * base];
        let lives = in_turns(ROUNDS, sizes, |objects| live(Contender::Informer, data, objects));
        for (objects, lives) in sizes.into_iter().zip(lives) {
            let each = |total: fn(&Life) -> f64| median(&lives, total) / objects as f64;
            let figures = [
                each(|life| life.synced.heap),
                each(|life| life.synced.cpu_seconds),
                median(&lives, Life::cpu_per_change),
                each(|life| life.relisted.cpu_seconds),
            ];
            let first = *first.get_or_insert(figures);
            let cell = |show, index: usize| since_base(show, figures[index], first[index]);
            let poll = |phase: fn(&Life) -> &Report| time(median(&lives, |life| phase(life).longest_poll_seconds));
            let polls = [poll(|life| &life.synced), poll(|life| &life.changed), poll(|life| &life.relisted)];
            let cells = [&[cell(size, 0), cell(time, 1), cell(time, 2), cell(time, 3)][..], &polls].concat();
            row(&format!("{} {what}", number(objects)), &cells);
        }
    }
    println!();
}

pub fn indexed_growth() {
    println!(
        "Small ConfigMaps, with three indexes and two listeners that have queues of {SHORT_QUEUE}. One keeps up. The"
    );
    println!(
        "other reads after every {SLOW_PERIOD} changes, so it overflows each time. In the second relist every object has"
    );
    println!("changed. Costs are medians, and each poll is the longest of all runs.\n");
    head(&["", "Heap", "CPU per change", "Longest poll: sync", "changes", "relist", "second relist"]);
    let sizes = [50_000, 500_000];
    let runs = in_turns(ROUNDS, sizes, |objects| {
        let mut served = Served::new(Data::Random(32), objects);
        let mut running = Running::start(Contender::IndexedInformer, &served);
        let synced = running.after(0);
        served.await_watch();
        served.burst(CHANGES);
        let (changed, mut changes) = (running.after(CHANGES), CHANGES);
        let [relisted, rewritten] = [1, objects].map(|more| {
            served.force_relist_of(more);
            changes += more;
            let told = running.after(changes);
            // The old contents are still being freed when the listener has its events.
            sleep(Duration::from_secs(2));
            let freed = running.after(changes);
            Report { longest_poll_seconds: told.longest_poll_seconds.max(freed.longest_poll_seconds), ..freed }
        });
        let reports = [synced, changed, relisted, rewritten];
        assert!(reports.iter().all(|report| report.objects == objects));
        reports
    });
    let per_change = |runs: &[[Report; 4]]| median(runs, |[_, changed, ..]| changed.cpu_seconds) / CHANGES as f64;
    for (objects, own) in sizes.into_iter().zip(&runs) {
        let heap = size(median(own, |[synced, ..]| synced.heap) / objects as f64);
        let longest = |phase: usize| time(own.iter().map(|run| run[phase].longest_poll_seconds).fold(0.0, f64::max));
        let cpu = since_base(time, per_change(own), per_change(&runs[0]));
        row(&number(objects), &[heap, cpu, longest(0), longest(1), longest(2), longest(3)]);
    }
    println!();
}

pub fn idle() {
    const WATCHES: usize = 200;
    println!("Each watches ConfigMaps with a selector that matches none. Connections are counted.\n");
    let (resource, labels) = (ApiResource::erase::<ConfigMap>(&()), "example.com/matches=nothing".to_owned());
    let sources = vec![Source { url: None, resource, labels, objects: 0 }; WATCHES];
    let contenders = [KUBE, Contender::Informer, DROP_IN];
    let reports = contenders.map(|contender| {
        let mut running = Running::with(Job { contender, sources: sources.clone(), cache_file: None });
        assert_eq!(running.after(0).objects, 0);
        // A reflector opens its watch only after its list.
        sleep(Duration::from_secs(3));
        running.after(0)
    });
    head(&["", "Heap", "Heap per watch", "Peak RSS"]);
    for (contender, report) in contenders.iter().zip(&reports) {
        let (heap, rss) =
            (beside(size, report.heap, reports[0].heap), beside(size, report.peak_rss, reports[0].peak_rss));
        row(contender.name(), &[heap, size(report.heap / WATCHES as f64), rss]);
    }
    println!();
}

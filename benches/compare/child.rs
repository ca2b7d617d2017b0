//! A contender's process: one thread that watches, and reports whenever the parent asks.

use crate::{
    contenders, process,
    protocol::{Goal, Job, Report},
};
use kube::{Client, Config};
use parking_lot::Mutex;
use std::{
    collections::HashMap,
    pin::pin,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};
use tokio::sync::{Notify, mpsc};

type Count = Box<dyn Fn() -> usize + Send>;

#[derive(Default)]
struct Progress {
    unsynced: usize,
    changes: usize,
    arrivals: Vec<SystemTime>,
    longest_poll: Duration,
    count: Option<Count>,
    goal: Option<Goal>,
}

#[derive(Default)]
struct Shared {
    progress: Mutex<Progress>,
    reached: Notify,
}

/// Where one watch says what it has handled.
#[derive(Clone)]
pub struct Meter {
    shared: Arc<Shared>,
    is_first: bool,
}

impl Shared {
    fn update(&self, edit: impl FnOnce(&mut Progress)) {
        let progress = &mut *self.progress.lock();
        edit(progress);
        let is_reached = |goal: &mut Goal| {
            progress.unsynced == 0 && progress.changes >= goal.changes && progress.arrivals.len() >= goal.arrivals
        };
        if progress.goal.take_if(is_reached).is_some() {
            self.reached.notify_one();
        }
    }
}

impl Meter {
    /// `count` gives the number of objects in the watch's store.
    pub fn synced(&self, count: impl Fn() -> usize + Send + 'static) {
        self.shared.update(|progress| {
            progress.unsynced -= 1;
            if self.is_first {
                progress.count = Some(Box::new(count));
            }
        });
    }

    pub fn changed(&self) {
        self.shared.update(|progress| match self.is_first {
            true => progress.changes += 1,
            false => progress.arrivals.push(SystemTime::now()),
        });
    }

    /// Spawns a task whose polls are timed.
    pub fn spawn(&self, task: impl Future + Send + 'static) {
        let shared = self.shared.clone();
        tokio::spawn(async move {
            let mut task = pin!(task);
            let timed = std::future::poll_fn(|cx| {
                let start = Instant::now();
                let outcome = task.as_mut().poll(cx).map(drop);
                let longest = &mut shared.progress.lock().longest_poll;
                *longest = start.elapsed().max(*longest);
                outcome
            });
            timed.await;
        });
    }
}

async fn connect(url: Option<&str>) -> Client {
    let config = match url {
        Some(url) => Config::new(url.parse().expect("the parent's URL")),
        None => Config::from_kubeconfig(&Default::default()).await.expect("a usable kubeconfig"),
    };
    Client::try_from(config).expect("a client")
}

async fn serve(job: Job, mut goals: mpsc::UnboundedReceiver<Goal>) {
    let mut clients = HashMap::new();
    for source in &job.sources {
        if !clients.contains_key(&source.url) {
            clients.insert(source.url.clone(), connect(source.url.as_deref()).await);
        }
    }
    let shared = Arc::new(Shared::default());
    shared.progress.lock().unsynced = job.sources.len();
    let (idle_heap, mut cpu) = (process::live_heap(), process::cpu_seconds());
    for (index, source) in job.sources.iter().enumerate() {
        let meter = Meter { shared: shared.clone(), is_first: index == 0 };
        contenders::start(&job, source, clients[&source.url].clone(), meter);
    }
    while let Some(goal) = goals.recv().await {
        shared.update(|progress| progress.goal = Some(goal));
        shared.reached.notified().await;
        let (cpu_seconds, reached_at) = (process::cpu_seconds() - cpu, SystemTime::now());
        let progress = &mut *shared.progress.lock();
        let report = Report {
            cpu_seconds,
            longest_poll_seconds: std::mem::take(&mut progress.longest_poll).as_secs_f64(),
            heap: process::live_heap().saturating_sub(idle_heap) as f64,
            peak_rss: process::peak_rss() as f64,
            objects: progress.count.as_ref().map_or(0, |count| count()),
            reached_at,
            arrivals: progress.arrivals.clone(),
        };
        println!("{}", serde_json::to_string(&report).expect("a report is JSON"));
        cpu = process::cpu_seconds();
    }
}

/// Runs until standard input ends. A panic in any task ends the process, so that the parent does not wait for it.
pub fn run(job: Job) -> ! {
    let report_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report_panic(panic);
        std::process::exit(1);
    }));
    let (sender, goals) = mpsc::unbounded_channel();
    std::thread::spawn(move || {
        for line in std::io::stdin().lines().map_while(Result::ok) {
            _ = sender.send(serde_json::from_str(&line).expect("a goal from the parent"));
        }
        std::process::exit(0);
    });
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime");
    runtime.block_on(serve(job, goals));
    std::process::exit(0)
}

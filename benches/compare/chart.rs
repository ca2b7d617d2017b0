//! Records the heap over time behind a consumer that has stopped reading, and draws it.

use crate::{
    parent::{Data, Running, Served},
    protocol::{Contender, Program},
    sections::NODES,
    table::{head, number, row, size},
};
use std::time::{Duration, Instant};

const STEPS: u32 = 30;
const STEP: Duration = Duration::from_millis(500);
const CHANGES_PER_STEP: usize = 1_000;

const LEFT: f64 = 70.0;
const RIGHT: f64 = 690.0;
const TOP: f64 = 70.0;
const BOTTOM: f64 = 300.0;
// The page's colour is unknown, so each of these has a contrast of about 4 or more with both white and near-black.
const GREY: &str = "#737b85";
const RED: &str = "#d9480f";
const BLUE: &str = "#1c7ed6";

/// Seconds since the stall, and bytes.
type Series = Vec<(f64, f64)>;

fn record(contender: Contender) -> Series {
    let mut served = Served::new(Data::Nodes, NODES);
    let mut running = Running::start(contender, &served);
    let synced = running.after(0);
    assert_eq!(synced.objects, NODES);
    served.await_watch();
    let start = Instant::now();
    let steps = (1..=STEPS).map(|step| {
        served.burst(CHANGES_PER_STEP);
        std::thread::sleep((STEP * step).saturating_sub(start.elapsed()));
        let heap = running.after(step as usize * CHANGES_PER_STEP).heap;
        (start.elapsed().as_secs_f64(), heap)
    });
    std::iter::once((0.0, synced.heap)).chain(steps).collect()
}

/// The distance between about five ticks: 1, 2 or 5 times a power of ten.
fn tick_step(most: f64) -> f64 {
    let power = 10_f64.powf((most / 5.0).log10().floor());
    [1.0, 2.0, 5.0].map(|factor| factor * power).into_iter().find(|step| most / step <= 5.0).unwrap_or(10.0 * power)
}

fn draw(lines: &[(&str, &str, Series); 2]) -> String {
    let points = || lines.iter().flat_map(|(_, _, series)| series);
    let (seconds, bytes) = points().fold((0_f64, 0_f64), |most, point| (most.0.max(point.0), most.1.max(point.1)));
    let (x_step, y_step) = (tick_step(seconds), tick_step(bytes));
    let y_ticks = (bytes / y_step).ceil();
    let x = |value: f64| LEFT + (RIGHT - LEFT) * value / seconds;
    let y = |value: f64| BOTTOM - (BOTTOM - TOP) * value / (y_ticks * y_step);
    let text =
        |x: f64, y: f64, style: &str, text: &str| format!("<text x=\"{x:.0}\" y=\"{y:.0}\" {style}>{text}</text>\n");

    let rate = number((CHANGES_PER_STEP as f64 / STEP.as_secs_f64()) as usize);
    let title = format!("Heap behind a stalled consumer: {} Nodes, {rate} changes a second", number(NODES));
    let mut svg = format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 720 350\" width=\"720\" height=\"350\" role=\"img\" \
         font-family=\"system-ui, sans-serif\" font-size=\"14\" fill=\"{GREY}\">\n<title>{title}</title>\n"
    );
    svg += &text(LEFT, 28.0, r#"font-size="16" font-weight="600""#, &title);
    for value in (0..=y_ticks as u32).map(|tick| f64::from(tick) * y_step) {
        svg += &format!("<path d=\"M{LEFT} {:.0}H{RIGHT}\" stroke=\"{GREY}\" stroke-opacity=\"0.3\"/>\n", y(value));
        svg += &text(LEFT - 8.0, y(value) + 5.0, r#"text-anchor="end""#, &format!("{} GB", value / 1e9));
    }
    for value in (0..=(seconds / x_step) as u32).map(|tick| f64::from(tick) * x_step) {
        svg += &text(x(value), BOTTOM + 20.0, r#"text-anchor="middle""#, &value.to_string());
    }
    svg += &text(
        (LEFT + RIGHT) / 2.0,
        BOTTOM + 42.0,
        r#"text-anchor="middle""#,
        "seconds since the consumer stopped reading",
    );
    for (name, colour, series) in lines {
        let path: Vec<_> = series.iter().map(|&(at, heap)| format!("{:.1},{:.1}", x(at), y(heap))).collect();
        svg += &format!(
            "<polyline points=\"{}\" fill=\"none\" stroke=\"{colour}\" stroke-width=\"3\"/>\n",
            path.join(" ")
        );
        let last = series[series.len() - 1].1;
        let style = format!(r#"text-anchor="end" font-weight="600" fill="{colour}""#);
        svg += &text(RIGHT, y(last) - 10.0, &style, &format!("{name}: {}", size(last)));
    }
    svg + "</svg>\n"
}

pub fn stalled_consumer() {
    let lines = [
        ("Decoded cache and unbounded queue", RED, record(Contender::Kube(Program::UnboundedQueue))),
        ("kube-informer", BLUE, record(Contender::StalledInformer)),
    ];
    println!(
        "The first row is a kube-runtime reflector that feeds an unbounded queue, as client-go feeds a handler.\n"
    );
    let changes = STEPS as usize * CHANGES_PER_STEP;
    head(&[
        "",
        "Heap at sync",
        &format!("After {} changes", number(changes / 2)),
        &format!("After {}", number(changes)),
    ]);
    for (name, _, series) in &lines {
        row(name, &[0, STEPS / 2, STEPS].map(|step| size(series[step as usize].1)));
    }
    println!();
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/stalled-consumer.svg");
    std::fs::write(path, draw(&lines)).expect("the docs folder is writable");
}

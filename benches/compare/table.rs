//! Markdown tables, and the figures in them.

/// Prints the head of a table. Columns after the first hold figures.
pub fn head(columns: &[&str]) {
    println!("| {} |\n|---|{}", columns.join(" | "), "---:|".repeat(columns.len() - 1));
}

pub fn row(name: &str, cells: &[String]) {
    println!("| {name} | {} |", cells.join(" | "));
}

/// Three digits, in the largest unit that leaves at least 1.
fn scaled(value: f64, units: &[(f64, &str)]) -> String {
    let (factor, unit) = units.iter().find(|(factor, _)| value >= *factor).unwrap_or(&units[units.len() - 1]);
    format!("{} {unit}", digits(value / factor))
}

fn digits(value: f64) -> String {
    let decimals = [99.95, 9.995, 0.0095].iter().filter(|&&limit| value < limit).count();
    format!("{value:.decimals$}")
}

pub fn size(bytes: f64) -> String {
    scaled(bytes, &[(1e9, "GB"), (1e6, "MB"), (1e3, "KB"), (1.0, "B")])
}

pub fn time(seconds: f64) -> String {
    scaled(seconds, &[(1.0, "s"), (1e-3, "ms"), (1e-6, "µs")])
}

/// A cost, and how many times it goes into the baseline's. Below 1, the baseline wins.
pub fn beside(show: fn(f64) -> String, value: f64, baseline: f64) -> String {
    if value == baseline { show(value) } else { format!("{} ({}×)", show(value), digits(baseline / value)) }
}

/// A cost, and its change from that at the base size.
pub fn since_base(show: fn(f64) -> String, value: f64, base: f64) -> String {
    if value == base { show(value) } else { format!("{} ({:+.0}%)", show(value), (value / base - 1.0) * 100.0) }
}

pub fn number(value: usize) -> String {
    if value < 1000 { value.to_string() } else { format!("{},{:03}", number(value / 1000), value % 1000) }
}

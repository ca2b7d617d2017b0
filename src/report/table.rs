//! A report as text.

use super::{Consumer, Part, Report, Section};
use std::fmt;

/// Bytes in decimal units, to three digits.
struct Size(usize);

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [(1e9, "GB"), (1e6, "MB"), (1e3, "KB")];
        let Some((unit, symbol)) = units.into_iter().find(|(unit, _)| self.0 as f64 >= *unit) else {
            return f.pad(&format!("{} B", self.0));
        };
        let value = self.0 as f64 / unit;
        let decimals = 2usize.saturating_sub(value.log10() as usize);
        f.pad(&format!("{value:.decimals$} {symbol}"))
    }
}

/// Names come last, since they may be of any length.
impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Section { name, total_bytes, parts, consumers, paths, .. } in &self.sections {
            writeln!(f, "{name}: {}", Size(*total_bytes))?;
            write_parts(f, "part", parts)?;
            write_parts(f, "path, and what pruning it would save", paths)?;
            write_consumers(f, consumers)?;
            writeln!(f)?;
        }
        write!(f, "Total: {}. A ~ marks an estimate.", Size(self.total_bytes))
    }
}

fn write_parts(f: &mut fmt::Formatter<'_>, heading: &str, parts: &[Part]) -> fmt::Result {
    if !parts.is_empty() {
        writeln!(f, "{:>11} {:>9}  {heading}", "bytes", "count")?;
    }
    parts.iter().try_for_each(|Part { name, count, bytes, is_estimate }| {
        let size = format!("{}{}", if *is_estimate && *bytes > 0 { "~" } else { "" }, Size(*bytes));
        writeln!(f, "{size:>11} {count:>9}  {name}")
    })
}

fn write_consumers(f: &mut fmt::Formatter<'_>, consumers: &[Consumer]) -> fmt::Result {
    if !consumers.is_empty() {
        writeln!(f, "{:>11} {:>9} {:>9} {:>9}  consumer", "pins", "count", "behind", "busy")?;
    }
    consumers.iter().try_for_each(|Consumer { name, count, behind, busy_seconds, pinned_bytes }| {
        let busy = busy_seconds.map_or("-".into(), |seconds| format!("{seconds:.1} s"));
        writeln!(f, "{:>11} {count:>9} {behind:>9} {busy:>9}  {name}", Size(*pinned_bytes))
    })
}

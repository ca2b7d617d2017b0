//! Output that reads the same in a terminal and in a pipe, but for colour.

use crate::Result;
use std::io::{IsTerminal, Write, stdout};

pub const BOLD: &str = "1";
pub const RED: &str = "31";
pub const GREEN: &str = "32";

pub struct Screen {
    has_colour: bool,
    failures: usize,
}

impl Screen {
    pub fn new() -> Self {
        let is_refused = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
            || std::env::var_os("TERM").is_none_or(|terminal| terminal == "dumb");
        Self { has_colour: stdout().is_terminal() && !is_refused, failures: 0 }
    }

    pub fn paint(&self, style: &str, text: impl AsRef<str>) -> String {
        let text = text.as_ref();
        if self.has_colour { format!("\x1b[{style}m{text}\x1b[0m") } else { text.to_owned() }
    }

    pub fn say(&self, line: impl AsRef<str>) -> Result<()> {
        Ok(writeln!(stdout(), "{}", line.as_ref())?)
    }

    pub fn check(&mut self, holds: bool, claim: impl AsRef<str>) -> Result<()> {
        self.failures += usize::from(!holds);
        let mark = if holds { self.paint(GREEN, "    ok") } else { self.paint(RED, "FAILED") };
        self.say(format!("{mark}  {}", claim.as_ref()))
    }

    /// An error if any check has failed.
    pub fn verdict(&self) -> Result<()> {
        match self.failures {
            0 => self.say(self.paint(BOLD, "\nEvery check passed.")),
            failures => Err(format!("{failures} of the checks failed").into()),
        }
    }
}

pub fn size(bytes: f64) -> String {
    match bytes {
        1e9.. => format!("{:.2} GB", bytes / 1e9),
        1e6.. => format!("{:.1} MB", bytes / 1e6),
        1e3.. => format!("{:.1} KB", bytes / 1e3),
        _ => format!("{bytes:.0} B"),
    }
}

pub fn number(value: u64) -> String {
    if value < 1000 { value.to_string() } else { format!("{},{:03}", number(value / 1000), value % 1000) }
}

/// A bar of up to `width` cells, in eighths of a cell.
pub fn bar(fraction: f64, width: usize) -> String {
    let eighths = (fraction.clamp(0.0, 1.0) * (width * 8) as f64).ceil() as usize;
    "█".repeat(eighths / 8) + ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"][eighths % 8]
}

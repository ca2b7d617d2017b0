//! Fits pages to the link, so that each arrives well within the time that the server allows.

use std::time::Duration;

/// A third of a server's 60 s, which leaves room for larger objects and a worse moment.
pub(super) const PAGE_TIME: Duration = Duration::from_secs(20);
/// A shorter transfer says nothing about the rate.
const MEASURABLE: Duration = Duration::from_secs(1);
const MAX_GROWTH: u32 = 4;

pub(super) struct PageSize {
    /// Set while pages must be smaller than the user asks for.
    fitted: Option<u32>,
    /// How long a page should take. It is less than `PAGE_TIME` where something cuts responses sooner.
    target: Duration,
}

impl Default for PageSize {
    fn default() -> Self {
        Self { fitted: None, target: PAGE_TIME }
    }
}

impl PageSize {
    pub fn cap(&self, limit: u32) -> u32 {
        self.fitted.map_or(limit, |fitted| fitted.min(limit))
    }

    fn objects_in_target(&self, objects: u32, took: Duration) -> u32 {
        (f64::from(objects) * self.target.div_duration_f64(took.max(Duration::from_millis(1)))).max(1.0) as u32
    }

    /// Notes a response that brought `objects` in `took`, and broke off. Returns whether that gave a rate to go by.
    pub fn note_cut(&mut self, objects: u32, took: Duration) -> bool {
        if took >= MEASURABLE {
            self.target = PAGE_TIME.min(took / 2);
            self.fitted = Some(self.objects_in_target(objects, took));
        }
        took >= MEASURABLE
    }

    /// For failures that say no more than that `objects` were too many.
    pub fn halve(&mut self, objects: u32) {
        self.fitted = Some((objects / 2).max(1));
    }

    /// Notes a complete page. `ceiling` is the size that the user wants, or the present one if it must not grow.
    pub fn note_page(&mut self, objects: u32, took: Duration, ceiling: u32) {
        let fitting = self.objects_in_target(objects, took);
        self.fitted = match self.fitted {
            _ if took > self.target && objects > 0 => Some(fitting),
            Some(fitted) => Some(fitting.clamp(fitted, fitted.saturating_mul(MAX_GROWTH))),
            None => None,
        }
        .map(|fitted| fitted.min(ceiling.max(1)));
        // Slowly, since a proxy with a short limit is still there.
        self.target = PAGE_TIME.min(self.target.mul_f64(1.1));
    }
}

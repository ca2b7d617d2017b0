//! Time arithmetic that cannot overflow.

use std::time::Duration;
use tokio::time::Instant;

/// Long enough to mean "never", and short enough to add to an `Instant`.
pub(crate) const FOREVER: Duration = Duration::from_secs(30 * 365 * 24 * 3600);

pub(crate) fn after(delay: Duration) -> Instant {
    Instant::now() + delay.min(FOREVER)
}

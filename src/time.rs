//! Time arithmetic that cannot overflow, and sharing time with other tasks.

use std::{
    pin::pin,
    task::{Context, Poll, ready},
    time::{Duration, SystemTime},
};
use tokio::time::Instant;

/// Long enough to mean "never", and short enough to add to an `Instant`.
pub(crate) const FOREVER: Duration = Duration::from_secs(30 * 365 * 24 * 3600);

pub(crate) fn after(delay: Duration) -> Instant {
    Instant::now() + delay.min(FOREVER)
}

/// Tells when the computer has been suspended: the wall clock then goes on, while the steady clock stands still.
///
/// The steady clock is the system's and not tokio's, which a test may have paused.
pub(crate) struct WallClock {
    wall: SystemTime,
    steady: std::time::Instant,
}

impl WallClock {
    pub fn now() -> Self {
        Self { wall: SystemTime::now(), steady: std::time::Instant::now() }
    }

    /// How much further than the steady clock the wall clock has moved since the last call.
    pub fn take_jump(&mut self) -> Duration {
        let before = std::mem::replace(self, Self::now());
        self.wall.duration_since(before.wall).unwrap_or_default().saturating_sub(self.steady - before.steady)
    }
}

/// Ends the task's turn. Unlike waking at once, this lets tokio run its timers, its sockets and the future that it
/// blocks on first.
pub(crate) fn end_turn<T>(cx: &mut Context<'_>) -> Poll<T> {
    if pin!(tokio::task::yield_now()).poll(cx).is_ready() {
        cx.waker().wake_by_ref();
    }
    Poll::Pending
}

/// Counts each item against the task's budget. It is for a merge of listeners, each of which limits only its own turn.
pub(crate) fn within_budget<T>(cx: &mut Context<'_>, poll: impl FnOnce(&mut Context<'_>) -> Poll<T>) -> Poll<T> {
    let budget = ready!(tokio::task::coop::poll_proceed(cx));
    let item = ready!(poll(cx));
    budget.made_progress();
    Poll::Ready(item)
}

/// Spaces the repeats of a warning ever further apart, up to a day.
#[derive(Default)]
pub(crate) struct Reminder {
    /// When the warning was last given, and how long it must now wait.
    last: Option<(Instant, Duration)>,
}

impl Reminder {
    const FIRST_PAUSE: Duration = Duration::from_secs(300);
    const LONGEST_PAUSE: Duration = Duration::from_secs(24 * 3600);

    pub fn is_due(&self, now: Instant) -> bool {
        self.last.is_none_or(|(at, pause)| now >= at + pause)
    }

    pub fn note_given(&mut self, now: Instant) {
        let pause = self.last.map_or(Self::FIRST_PAUSE, |(_, pause)| (4 * pause).min(Self::LONGEST_PAUSE));
        self.last = Some((now, pause));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_forward_jump_of_the_wall_clock_counts_and_only_once() {
        let hour = Duration::from_secs(3600);
        let mut suspended = WallClock { wall: SystemTime::now() - hour, ..WallClock::now() };
        assert!(suspended.take_jump().abs_diff(hour) < hour / 100);
        assert!(suspended.take_jump() < hour / 100);
        let mut set_back = WallClock { wall: SystemTime::now() + hour, ..WallClock::now() };
        assert_eq!(set_back.take_jump(), Duration::ZERO);
    }
}

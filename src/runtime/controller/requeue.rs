//! When an object is reconciled again.

use super::Action;
use std::{sync::Arc, time::Duration};

/// For an `Action` that cannot be read. An early reconcile does no harm, and a lost one does.
const FALLBACK_DELAY: Duration = Duration::from_secs(30);

tokio::task_local! {
    /// While an error policy runs: how many reconciles of its object failed in a row before this one.
    pub(super) static EARLIER_FAILURES: u32;
}

/// An error policy that retries each object after `first`, and doubles that with each failure up to `longest`.
///
/// A reconcile that succeeds starts its object over. A change is reconciled at once, whatever the delay.
/// controller-runtime's delays are 5 ms and 1000 s.
///
/// The controller does the counting, so a policy of your own can call this one for the errors that deserve a retry:
///
/// ```
/// # use {k8s_openapi::api::core::v1::Pod, std::{sync::Arc, time::Duration}};
/// use kube_informer::runtime::controller::{Action, backoff};
///
/// fn error_policy(pod: Arc<Pod>, error: &kube::Error, context: Arc<()>) -> Action {
///     match error {
///         kube::Error::Api(status) if status.code == 422 => Action::await_change(),
///         _ => backoff(Duration::from_secs(1), Duration::from_secs(300))(pod, error, context),
///     }
/// }
/// ```
pub fn backoff<K, E, Ctx>(first: Duration, longest: Duration) -> impl Fn(Arc<K>, &E, Arc<Ctx>) -> Action + Copy {
    move |_, _, _| {
        let earlier = EARLIER_FAILURES.try_with(|count| *count).unwrap_or(0);
        Action::requeue(first.saturating_mul(2_u32.saturating_pow(earlier)).min(longest))
    }
}

/// The delay that an action asks for. kube's type has no getter, so its `Debug` form is read and checked with `==`.
pub(super) fn delay_of(action: &Action) -> Option<Duration> {
    if *action == Action::await_change() {
        return None;
    }
    let delay = first_duration_in(&format!("{action:?}")).filter(|&delay| Action::requeue(delay) == *action);
    Some(delay.unwrap_or_else(|| {
        tracing::error!(?action, delay = ?FALLBACK_DELAY, "cannot read the delay of an action; using another");
        FALLBACK_DELAY
    }))
}

/// Reads a `Duration` as `Debug` writes it, such as `1.5ms`. That form has every digit.
fn first_duration_in(text: &str) -> Option<Duration> {
    let text = text.trim_start_matches(|character: char| !character.is_ascii_digit());
    let (number, rest) = text.split_at(text.find(char::is_alphabetic)?);
    let units = [("ns", 0), ("µs", 3), ("ms", 6), ("s", 9)];
    let (_, decimals) = units.into_iter().find(|(unit, _)| rest.starts_with(unit))?;
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let nanos: u128 = format!("{whole}{fraction:0<decimals$}").parse().ok()?;
    (nanos <= Duration::MAX.as_nanos()).then(|| Duration::from_nanos_u128(nanos))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// It fails if kube changes how an `Action` prints.
    #[test]
    fn the_delay_of_every_action_is_read_exactly() {
        assert_eq!(delay_of(&Action::await_change()), None);
        let mut rng = fastrand::Rng::with_seed(1);
        let random = (0..10_000).map(|_| Duration::from_nanos(rng.u64(..) >> rng.u32(..64)));
        let round = (0..19).map(|power| Duration::from_nanos(10_u64.pow(power)));
        for delay in random.chain(round).chain([Duration::ZERO, Duration::MAX]) {
            assert_eq!(delay_of(&Action::requeue(delay)), Some(delay));
        }
    }
}

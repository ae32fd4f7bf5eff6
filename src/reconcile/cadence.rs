//! When to ask whether a write is done: seldom, and most often around the time that writes take.

use std::collections::VecDeque;
use std::time::Duration;

/// How many recent writes are remembered. The quickest of them sets the expectation.
const MEMORY: usize = 8;
const SHORTEST_PAUSE: Duration = Duration::from_millis(200);
/// Past this, the load balancer is probably stuck.
const PATIENCE: Duration = Duration::from_secs(120);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

#[derive(Clone, Debug)]
pub(super) struct Cadence {
    /// The pause while nothing is known.
    base: Duration,
    /// For each recent write, the last time at which it was still pending.
    lower_bounds: VecDeque<Duration>,
}

impl Cadence {
    pub fn for_creates() -> Self {
        Self {
            base: Duration::from_millis(750),
            lower_bounds: VecDeque::new(),
        }
    }

    pub fn for_changes() -> Self {
        Self {
            base: Duration::from_millis(600),
            ..Self::for_creates()
        }
    }

    /// When to poll next, given that the write was still pending `elapsed` after it began.
    pub fn next(&self, elapsed: Duration) -> Duration {
        let blind = match elapsed < PATIENCE {
            true => (elapsed * 6 / 100).clamp(self.base, Duration::from_secs(2)),
            false => (elapsed / 30).min(LONGEST_PAUSE),
        };
        let Some(&expected) = self.lower_bounds.iter().min() else {
            return elapsed + blind;
        };
        // The early polls notice a cloud that has become quicker.
        let mut early = [expected / 2, expected * 17 / 20, expected].into_iter();
        early
            .find(|at| *at >= elapsed + SHORTEST_PAUSE)
            .unwrap_or_else(|| {
                let overdue = elapsed.saturating_sub(expected);
                elapsed
                    + (expected / 100)
                        .max(overdue / 2)
                        .clamp(SHORTEST_PAUSE, blind)
            })
    }

    /// Notes a write that was last seen pending at `pending`, or never, and seen done at `done`.
    pub fn learn(&mut self, pending: Duration, done: Duration) {
        if done < PATIENCE * 10 {
            self.lower_bounds.push_front(pending.max(done / 2));
            self.lower_bounds.truncate(MEMORY);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Follows one write, and returns the polls that it took and how late the last one was.
    fn follow(cadence: &mut Cadence, seconds: f64) -> (usize, f64) {
        let (mut pending, mut polls) = (Duration::ZERO, 1);
        while cadence.next(pending).as_secs_f64() < seconds {
            (pending, polls) = (cadence.next(pending), polls + 1);
        }
        let done = cadence.next(pending);
        cadence.learn(pending, done);
        (polls, done.as_secs_f64() - seconds)
    }

    #[test]
    fn a_write_of_four_seconds_takes_under_ten_polls_and_is_noticed_sooner_once_known() {
        let mut cadence = Cadence::for_changes();
        let (polls, late) = follow(&mut cadence, 4.6);
        assert!(polls < 10 && late < 0.55, "{polls} polls, {late} s late");
        for seconds in [4.5, 4.9, 4.4, 5.0, 4.6] {
            let (polls, late) = follow(&mut cadence, seconds);
            assert!(
                polls < 10 && late < 0.3,
                "{seconds} s: {polls} polls, {late} s late"
            );
        }
    }

    #[test]
    fn a_create_of_a_minute_takes_under_sixty_polls() {
        let mut cadence = Cadence::for_creates();
        for seconds in [58.0, 72.0, 57.0, 64.0] {
            let (polls, late) = follow(&mut cadence, seconds);
            assert!(
                polls < 60 && late <= 2.0,
                "{seconds} s: {polls} polls, {late} s late"
            );
        }
    }

    #[test]
    fn a_cloud_that_becomes_quicker_is_followed() {
        let mut cadence = Cadence::for_changes();
        follow(&mut cadence, 30.0);
        let late: Vec<_> = (0..6).map(|_| follow(&mut cadence, 1.0).1).collect();
        assert!(late.last().is_some_and(|late| *late < 0.3), "{late:?}");
    }

    #[test]
    fn a_stuck_load_balancer_is_polled_twice_a_minute() {
        let day = Duration::from_secs(86_400);
        assert_eq!(Cadence::for_changes().next(day), day + LONGEST_PAUSE);
    }
}

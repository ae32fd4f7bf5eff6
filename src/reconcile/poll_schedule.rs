//! Picks the times at which to poll a pending write: most often when recent writes ended. Pure.

use std::collections::VecDeque;
use std::time::Duration;

/// How many recent writes are remembered.
const MEMORY: usize = 8;
/// The first pause, until a write has been timed.
const FIRST_PAUSE: Duration = Duration::from_millis(800);
/// The longest pause before an expected end. A small load balancer may finish well before it.
const LONGEST_EARLY_PAUSE: Duration = Duration::from_millis(1900);
const SHORTEST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// A write that took this long was stuck, and is not remembered.
const STUCK: Duration = Duration::from_secs(600);

#[derive(Clone, Debug)]
pub(super) struct PollSchedule {
    /// How long a write takes on a typical cloud with amphorae.
    presumed: Duration,
    /// For each recent write, a time at which it was probably still pending.
    recent: VecDeque<Duration>,
    /// True if the newest write ended during a long pause. The next write then replaces its time.
    newest_is_guess: bool,
}

impl PollSchedule {
    pub fn for_creates() -> Self {
        Self::presuming(Duration::from_secs(57))
    }

    pub fn for_changes() -> Self {
        Self::presuming(Duration::from_millis(4200))
    }

    fn presuming(presumed: Duration) -> Self {
        Self {
            presumed,
            recent: VecDeque::new(),
            newest_is_guess: false,
        }
    }

    /// When to poll next, given that the write was still pending `elapsed` after it began.
    pub fn next(&self, elapsed: Duration) -> Duration {
        let is_ahead = |time: &Duration| *time >= elapsed + SHORTEST_PAUSE;
        let ahead = self.expected().filter(is_ahead).min();
        let passed = self.expected().filter(|time| !is_ahead(time)).max();
        let just_passed = passed.is_some_and(|time| elapsed < time * 4 / 3);
        let pause = match ahead.filter(|_| !just_passed) {
            // The early polls notice a write that is quicker than any expected.
            Some(time) => {
                let quickest = self.recent.iter().min();
                let first = quickest.map_or(FIRST_PAUSE, |time| *time * 45 / 100);
                (first + elapsed)
                    .min(LONGEST_EARLY_PAUSE)
                    .min(time - elapsed)
            }
            None => {
                let time = passed.unwrap_or_default();
                let overdue = elapsed.saturating_sub(time);
                (overdue / 3)
                    .max(tolerance(time) / 2)
                    .min(tolerance(elapsed))
            }
        };
        elapsed + pause.max(SHORTEST_PAUSE)
    }

    /// As [`Self::next`], with longer pauses, for writes that share polls. Some write is always
    /// near its end, which would otherwise keep the polls at their fastest.
    pub fn next_among_others(&self, elapsed: Duration) -> Duration {
        let soonest = self.expected().fold(self.presumed, Duration::min);
        let least = tolerance(elapsed.max(soonest));
        self.next(elapsed).max(elapsed + least)
    }

    /// Records a write that was last seen pending at `pending` (zero if never) and done at `done`.
    pub fn learn(&mut self, pending: Duration, done: Duration) {
        if done >= STUCK {
            return;
        }
        let guess = done * 4 / 5;
        if std::mem::replace(&mut self.newest_is_guess, guess > pending) {
            self.recent.pop_front();
        }
        self.recent.push_front(pending.max(guess));
        self.recent.truncate(MEMORY);
    }

    /// The likely lengths of a write: the recent ones, and the presumed one if it is longer.
    fn expected(&self) -> impl Iterator<Item = Duration> {
        let all_quicker = self.recent.iter().all(|time| *time < self.presumed);
        (self.recent.iter().copied()).chain(all_quicker.then_some(self.presumed))
    }
}

/// How late the end of a write of this length may be noticed. The average delay is half of it.
fn tolerance(length: Duration) -> Duration {
    let for_long_writes = (length * 3 / 100).clamp(Duration::from_millis(1250), LONGEST_PAUSE);
    (length * 14 / 100).min(for_long_writes)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Follows one write, and returns the polls that it took and how late the last one was.
    fn follow(schedule: &mut PollSchedule, seconds: f64) -> (usize, f64) {
        let (mut pending, mut polls) = (Duration::ZERO, 1);
        while schedule.next(pending).as_secs_f64() < seconds {
            (pending, polls) = (schedule.next(pending), polls + 1);
        }
        let done = schedule.next(pending);
        schedule.learn(pending, done);
        (polls, done.as_secs_f64() - seconds)
    }

    /// The times of the polls, for writes that begin at these times and never end. One poll serves all.
    fn shared_polls(
        schedule: &PollSchedule,
        begins: &[Duration],
        until: Duration,
    ) -> Vec<Duration> {
        let next = |now: &Duration| {
            let due = |began: &Duration| match now.checked_sub(*began) {
                Some(elapsed) => *began + schedule.next_among_others(elapsed),
                None => *began + schedule.next(Duration::ZERO),
            };
            begins.iter().map(due).min()
        };
        let polls = std::iter::successors(Some(Duration::ZERO), next);
        polls.skip(1).take_while(|at| *at < until).collect()
    }

    #[test]
    fn a_write_of_four_seconds_takes_under_ten_polls_and_is_noticed_within_a_tenth() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut schedule = PollSchedule::for_changes();
        for _ in 0..100 {
            let seconds = 4.0 + random.f64();
            let (polls, late) = follow(&mut schedule, seconds);
            assert!(
                polls < 10 && late < seconds / 10.0,
                "{seconds} s: {polls} polls, {late} s late"
            );
        }
    }

    #[test]
    fn a_write_of_four_seconds_takes_under_ten_polls_whatever_went_before() {
        for before in [0.1, 0.4, 1.0, 30.0] {
            let mut schedule = PollSchedule::for_changes();
            for _ in 0..MEMORY {
                follow(&mut schedule, before);
            }
            for _ in 0..MEMORY {
                let (polls, _) = follow(&mut schedule, 4.4);
                assert!(polls < 10, "after {before} s: {polls} polls");
            }
        }
    }

    #[test]
    fn writes_of_any_steady_length_are_soon_noticed_within_a_tenth() {
        for seconds in [2.0, 2.9, 3.5, 7.0, 12.0, 30.0] {
            let mut schedule = PollSchedule::for_changes();
            let late = (0..30).map(|_| follow(&mut schedule, seconds).1);
            let worst = late.skip(3).fold(0.0, f64::max);
            assert!(worst <= seconds / 10.0, "{seconds} s: {worst} s late");
        }
    }

    #[test]
    fn a_create_of_a_minute_takes_under_sixty_polls_whatever_went_before() {
        for before in [None, Some(2.0), Some(58.0), Some(300.0)] {
            for seconds in [57.0, 58.0, 64.0] {
                let mut schedule = PollSchedule::for_creates();
                before.map(|seconds| follow(&mut schedule, seconds));
                let (polls, late) = follow(&mut schedule, seconds);
                assert!(
                    polls < 60 && late <= 2.0,
                    "{seconds} s after {before:?}: {polls} polls, {late} s late"
                );
            }
        }
    }

    #[test]
    fn a_hundred_writes_that_overlap_share_as_few_polls() {
        let cases = [
            (PollSchedule::for_changes(), Duration::from_millis(4500), 10),
            (PollSchedule::for_creates(), Duration::from_secs(60), 60),
        ];
        for (schedule, length, limit) in cases {
            let begins: Vec<_> = (0..100).map(|n| length * n / 50).collect();
            let polls = shared_polls(&schedule, &begins, length * 3);
            for began in begins {
                let during = |at: &&Duration| (began..began + length).contains(*at);
                let count = polls.iter().filter(during).count() + 1;
                assert!(count < limit, "{count} polls in {length:?} from {began:?}");
            }
        }
    }

    #[test]
    fn a_cloud_that_becomes_quicker_is_followed() {
        let mut schedule = PollSchedule::for_changes();
        follow(&mut schedule, 30.0);
        let late: Vec<_> = (0..4).map(|_| follow(&mut schedule, 1.0).1).collect();
        assert!(late[0] < 1.0 && late[3] < 0.3, "{late:?}");
    }

    #[test]
    fn a_stuck_load_balancer_is_polled_twice_a_minute() {
        let day = Duration::from_secs(86_400);
        let schedule = PollSchedule::for_changes();
        assert_eq!(schedule.next(day), day + LONGEST_PAUSE);
    }
}

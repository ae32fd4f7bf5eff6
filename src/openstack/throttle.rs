//! Decides when a request may start.
//!
//! Requests queue first come, first served for a slot and then for their turn under the rate cap.
//! Background requests join that queue one at a time, at half the rate, and hold only a few of the
//! slots. So a normal request never waits behind more than one of them, and neither kind starves.
//! Each service has its own slots, so that one that hangs holds up no other.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::time::Duration;

use tokio::sync::{Mutex, Semaphore, SemaphorePermit};
use tokio::time::{Instant, sleep, sleep_until};

use super::Service;

const SLOTS: usize = 16;
const BACKGROUND_SLOTS: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Priority {
    Normal,
    Background,
}

pub struct Throttle {
    lanes: [Lane; 4],
    spacing: Duration,
    /// How early a request may start. It lets the few calls of an edit through without a pause.
    slack: Duration,
    next_start: Mutex<Instant>,
    paused_until: Mutex<BTreeMap<Service, Instant>>,
}

struct Lane {
    slots: Semaphore,
    background_slots: Semaphore,
    /// When the next background request may queue.
    background_door: Mutex<Instant>,
}

/// The permits that a request holds while it is in flight.
pub struct Admission<'a> {
    // The semaphores are never closed, so an absent permit is one that was not needed.
    _permits: [Option<SemaphorePermit<'a>>; 2],
}

impl Throttle {
    pub fn new(per_second: NonZeroU32) -> Self {
        // The burst comes out of the steady rate, so that no second holds more than the cap.
        let burst = per_second.get() / 10;
        let spacing = Duration::from_secs(1) / (per_second.get() - burst);
        Self {
            lanes: std::array::from_fn(|_| Lane {
                slots: Semaphore::new(SLOTS),
                background_slots: Semaphore::new(BACKGROUND_SLOTS),
                background_door: Mutex::new(Instant::now()),
            }),
            spacing,
            slack: spacing * burst,
            next_start: Mutex::new(Instant::now()),
            paused_until: Mutex::default(),
        }
    }

    pub async fn admit(&self, service: Service, priority: Priority) -> Admission<'_> {
        loop {
            // Holds nothing meanwhile, so that the other services carry on.
            while let Some(end) = self.pause_end(service).await {
                sleep_until(end).await;
            }
            let admission = self.queue(service, priority).await;
            if self.pause_end(service).await.is_none() {
                return admission;
            }
        }
    }

    /// Admits no request to `service` for `length`.
    pub async fn pause(&self, service: Service, length: Duration) {
        let end = Instant::now() + length;
        let mut pauses = self.paused_until.lock().await;
        let known = pauses.entry(service).or_insert(end);
        *known = end.max(*known);
    }

    async fn pause_end(&self, service: Service) -> Option<Instant> {
        let end = self.paused_until.lock().await.get(&service).copied();
        end.filter(|end| *end > Instant::now())
    }

    async fn queue(&self, service: Service, priority: Priority) -> Admission<'_> {
        let [identity, load_balancer, network, key_manager] = &self.lanes;
        let lane = match service {
            Service::Identity => identity,
            Service::LoadBalancer => load_balancer,
            Service::Network => network,
            Service::KeyManager => key_manager,
        };
        if priority == Priority::Normal {
            return self.take_turn(lane, None).await;
        }
        let background_slot = lane.background_slots.acquire().await.ok();
        let mut door = lane.background_door.lock().await;
        sleep_until(*door).await;
        let admission = self.take_turn(lane, background_slot).await;
        *door = Instant::now() + self.spacing * 2;
        admission
    }

    async fn take_turn<'a>(
        &self,
        lane: &'a Lane,
        background_slot: Option<SemaphorePermit<'a>>,
    ) -> Admission<'a> {
        let slot = lane.slots.acquire().await.ok();
        let mut next_start = self.next_start.lock().await;
        sleep(next_start.saturating_duration_since(Instant::now() + self.slack)).await;
        *next_start = Instant::now().max(*next_start) + self.spacing;
        Admission {
            _permits: [slot, background_slot],
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;

    use super::*;

    const TICK: Duration = Duration::from_millis(100);

    /// One request in each tick, and a burst of one more.
    fn throttle() -> Throttle {
        Throttle::new(NonZeroU32::new(11).unwrap())
    }

    /// How long each request waits, if all arrive at once and each then takes `lasting`.
    async fn waits(throttle: &Throttle, requests: &[Priority], lasting: Duration) -> Vec<Duration> {
        let start = Instant::now();
        join_all(requests.iter().map(|&priority| async move {
            let _admission = throttle.admit(Service::Network, priority).await;
            let waited = start.elapsed();
            sleep(lasting).await;
            waited
        }))
        .await
    }

    #[tokio::test(start_paused = true)]
    async fn requests_start_no_faster_than_the_cap() {
        for cap in [1, 5, 10, 50, 333] {
            let throttle = Throttle::new(NonZeroU32::new(cap).unwrap());
            let cap = cap as usize;
            let starts = waits(&throttle, &vec![Priority::Normal; 3 * cap], Duration::ZERO).await;
            let spans = starts.windows(cap + 1).map(|run| run[cap] - run[0]);
            assert!(spans.min().unwrap() >= Duration::from_millis(999), "{cap}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_short_burst_does_not_wait() {
        let waits = waits(&throttle(), &[Priority::Normal; 4], Duration::ZERO).await;
        assert_eq!(waits, [Duration::ZERO, Duration::ZERO, TICK, 2 * TICK]);
    }

    #[tokio::test(start_paused = true)]
    async fn the_background_takes_half_the_rate() {
        let waits = waits(&throttle(), &[Priority::Background; 3], Duration::ZERO).await;
        assert_eq!(waits, [Duration::ZERO, 2 * TICK, 4 * TICK]);
    }

    #[tokio::test(start_paused = true)]
    async fn requests_in_flight_are_bounded() {
        let waits = waits(&throttle(), &[Priority::Normal; SLOTS + 1], 100 * TICK).await;
        assert!(waits[SLOTS - 1] < 100 * TICK && waits[SLOTS] >= 100 * TICK);
    }

    #[tokio::test(start_paused = true)]
    async fn a_normal_request_overtakes_a_backlog_of_background_ones() {
        let requests = [vec![Priority::Background; 25], vec![Priority::Normal]].concat();
        for lasting in [Duration::ZERO, 100 * TICK] {
            assert!(waits(&throttle(), &requests, lasting).await[25] <= 2 * TICK);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_service_that_hangs_holds_up_no_other() {
        let throttle = throttle();
        let hung = (0..SLOTS).map(|_| throttle.admit(Service::KeyManager, Priority::Normal));
        let _hung = futures::future::join_all(hung).await;
        assert!(waits(&throttle, &[Priority::Background], TICK).await[0] <= TICK);
    }

    #[tokio::test(start_paused = true)]
    async fn a_pause_holds_back_only_its_service() {
        let throttle = throttle();
        throttle.pause(Service::LoadBalancer, 90 * TICK).await;
        assert_eq!(
            waits(&throttle, &[Priority::Normal], Duration::ZERO).await,
            [Duration::ZERO]
        );
        throttle.pause(Service::Network, 30 * TICK).await;
        assert_eq!(
            waits(&throttle, &[Priority::Normal], Duration::ZERO).await,
            [30 * TICK]
        );
    }
}

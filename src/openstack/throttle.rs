//! Decides when a request may start.
//!
//! Requests queue first come, first served for a slot and then for their turn under the rate cap.
//! Background requests join that queue one at a time and hold only a few of the slots, so a normal
//! request never waits behind more than one of them, and neither kind starves. Each service has its
//! own slots, so that one that hangs holds up no other.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::time::Duration;

use tokio::sync::{Mutex, Semaphore, SemaphorePermit};
use tokio::time::{Instant, sleep_until};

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
    next_start: Mutex<Instant>,
    paused_until: Mutex<BTreeMap<Service, Instant>>,
}

struct Lane {
    slots: Semaphore,
    background_slots: Semaphore,
    background_door: Mutex<()>,
}

/// Held while the request is in flight.
pub struct Admission<'a> {
    // The semaphores are never closed, so an absent permit is one that was not needed.
    _permits: [Option<SemaphorePermit<'a>>; 2],
}

impl Throttle {
    pub fn new(per_second: NonZeroU32) -> Self {
        Self {
            lanes: std::array::from_fn(|_| Lane {
                slots: Semaphore::new(SLOTS),
                background_slots: Semaphore::new(BACKGROUND_SLOTS),
                background_door: Mutex::new(()),
            }),
            spacing: Duration::from_secs(1) / per_second.get(),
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
        let (background_slot, _door) = match priority {
            Priority::Normal => (None, None),
            Priority::Background => (
                lane.background_slots.acquire().await.ok(),
                Some(lane.background_door.lock().await),
            ),
        };
        let slot = lane.slots.acquire().await.ok();
        let mut next_start = self.next_start.lock().await;
        sleep_until(*next_start).await;
        *next_start = Instant::now() + self.spacing;
        Admission {
            _permits: [slot, background_slot],
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;
    use tokio::time::sleep;

    use super::*;

    const TICK: Duration = Duration::from_millis(100);

    fn throttle() -> Throttle {
        Throttle::new(NonZeroU32::new(10).unwrap())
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
        let waits = waits(&throttle(), &[Priority::Normal; 3], Duration::ZERO).await;
        assert_eq!(waits, [Duration::ZERO, TICK, 2 * TICK]);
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

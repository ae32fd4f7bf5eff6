//! Elects a leader with a Lease.
//!
//! No two clocks are compared. A standby takes over once it has itself seen the Lease unchanged for
//! the Lease's duration. The leader stops well before that, counting from when it began its last
//! successful renewal. Every write carries the resource version that it was decided on.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use http::Method;
use jiff::Timestamp;
use k8s_openapi::List;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use tokio::sync::watch::Sender;
use tokio::time::{Instant, sleep, timeout};

use super::Cluster;
use super::api::{Call, Resource, checked};
use super::error::{Error, found};

const LEASES: Resource = Resource("coordination.k8s.io/v1", "leases");

const DURATION_SECONDS: i32 = 15;
const RENEW_DEADLINE: Duration = Duration::from_secs(10);
const RENEW_EVERY: Duration = Duration::from_secs(2);
const RETRY_EVERY: Duration = Duration::from_secs(1);
/// The deadline for one attempt. It is short, so that a dead connection leaves time for another.
const ATTEMPT_LIMIT: Duration = Duration::from_secs(3);
const RESIGN_LIMIT: Duration = Duration::from_secs(2);

impl Cluster {
    /// Waits for the Lease, then runs `work` while renewing it. If leadership is lost, drops `work`
    /// and returns `None`. Tasks that `work` spawns are not stopped.
    pub async fn lead<T>(&self, lease_name: &str, work: impl Future<Output = T>) -> Option<T> {
        let mut candidate = Candidate::new(&self.identity);
        run_as_leader(async || self.claim(lease_name, &mut candidate).await, work).await
    }

    /// Frees the Lease if we hold it, so that a standby need not wait. Stop the work first.
    pub async fn resign(&self, lease_name: &str) {
        let resigning = async {
            loop {
                match self.release(lease_name).await {
                    // A renewal that timed out has been applied after all.
                    Err(error) if error.is_conflict() => {}
                    outcome => return outcome,
                }
            }
        };
        let call = Call::new(Method::PUT, lease_name);
        if let Err(error) = call.within(RESIGN_LIMIT, resigning).await {
            tracing::warn!(%error, "Cannot free the Lease; it will expire");
        }
    }

    /// Returns the process that is renewing the Lease. If a holder died without freeing the Lease,
    /// this waits until the Lease expires.
    pub async fn leader(&self, lease_name: &str) -> Result<Option<String>, Error> {
        let first = self.leases_named(lease_name).await?;
        let began = Instant::now();
        let term = Duration::from_secs(DURATION_SECONDS.unsigned_abs().into());
        while first.iter().any(|lease| holder(lease).is_some()) && began.elapsed() < term {
            sleep(RETRY_EVERY).await;
            let now = self.leases_named(lease_name).await?;
            let mut renewed = now.iter().filter(|lease| !first.contains(lease));
            if let Some(leader) = renewed.find_map(holder) {
                return Ok(Some(leader.to_owned()));
            }
        }
        Ok(None)
    }

    /// Finds the Lease in any namespace, as a command outside the cluster does not know the pod's.
    async fn leases_named(&self, name: &str) -> Result<Vec<Lease>, Error> {
        let (all, name) = (LEASES.everywhere(), checked(name)?);
        let anywhere = format!("{all}?fieldSelector=metadata.name%3D{name}");
        match self.api.get::<List<Lease>>(&anywhere).await {
            Err(error) if error.status() == Some(403) => {
                let own = LEASES.object(&self.lease_namespace, name)?;
                Ok(found(self.api.get(&own).await)?.into_iter().collect())
            }
            list => Ok(list?.items),
        }
    }

    async fn release(&self, name: &str) -> Result<(), Error> {
        let path = LEASES.object(&self.lease_namespace, name)?;
        let lease: Option<Lease> = found(self.api.get(&path).await)?;
        if let Some(mut lease) = lease.filter(|lease| holder(lease) == Some(&self.identity)) {
            lease.spec.get_or_insert_default().holder_identity = None;
            let _: Lease = self.api.send(Method::PUT, &path, &lease).await?;
        }
        Ok(())
    }

    /// Takes or renews the Lease, unless another process holds it.
    async fn claim(&self, name: &str, candidate: &mut Candidate<'_>) -> Result<Claim, Error> {
        let path = LEASES.object(&self.lease_namespace, name)?;
        let attempt = async {
            let lease: Option<Lease> = found(self.api.get(&path).await)?;
            if let Some(other) = candidate.observe(lease.as_ref()) {
                return Ok(Claim::HeldBy(other.to_owned()));
            }
            let (method, path) = match lease {
                Some(_) => (Method::PUT, path.clone()),
                None => (Method::POST, LEASES.within(&self.lease_namespace)?),
            };
            let mut lease = lease.unwrap_or_default();
            lease.metadata.name = Some(name.to_owned());
            renew(lease.spec.get_or_insert_default(), &self.identity);
            let _: Lease = self.api.send(method, &path, &lease).await?;
            Ok(Claim::Ours)
        };
        let call = Call::new(Method::PUT, &path);
        call.within(ATTEMPT_LIMIT, attempt).await
    }
}

enum Claim {
    Ours,
    HeldBy(String),
}

async fn run_as_leader<T>(
    mut claim: impl AsyncFnMut() -> Result<Claim, Error>,
    work: impl Future<Output = T>,
) -> Option<T> {
    let renewed = Sender::new(acquire(&mut claim).await);
    tracing::info!("Leading");
    let time_left = || {
        let left = RENEW_DEADLINE.saturating_sub(renewed.borrow().elapsed());
        (!left.is_zero()).then_some(left)
    };
    let mut work = pin!(work);
    // The clock is read at each poll, as a process that was paused resumes before its timers fire.
    let guarded = poll_fn(|context| match time_left() {
        Some(_) => work.as_mut().poll(context).map(Some),
        None => Poll::Ready(None),
    });
    let renewing = async {
        let mut pause = RENEW_EVERY;
        loop {
            sleep(pause.min(time_left()?)).await;
            let began = Instant::now();
            match timeout(time_left()?, claim()).await.ok()? {
                Ok(Claim::Ours) => {
                    renewed.send_replace(began);
                    pause = RENEW_EVERY;
                }
                Ok(Claim::HeldBy(_)) => return None,
                Err(error) => {
                    tracing::warn!(%error, "Cannot renew the Lease");
                    pause = RETRY_EVERY;
                }
            }
        }
    };
    let outcome = tokio::select! {
        biased;
        lost = renewing => lost,
        outcome = guarded => outcome,
    };
    if outcome.is_none() {
        tracing::warn!("Lost the Lease");
    }
    outcome
}

/// Retries until the Lease is ours, and returns the time at which the successful attempt began.
async fn acquire(claim: &mut impl AsyncFnMut() -> Result<Claim, Error>) -> Instant {
    let mut logged = String::new();
    let mut log_once = |text: String| std::mem::replace(&mut logged, text) != logged;
    loop {
        let began = Instant::now();
        match claim().await {
            Ok(Claim::Ours) => return began,
            Ok(Claim::HeldBy(leader)) if log_once(leader.clone()) => {
                tracing::info!(leader, "Standing by");
            }
            // A conflict only means that another candidate was quicker.
            Err(error) if !error.is_conflict() && log_once(error.to_string()) => {
                tracing::warn!(%error, "Cannot take the Lease");
            }
            Ok(_) | Err(_) => {}
        }
        sleep(RETRY_EVERY).await;
    }
}

fn holder(lease: &Lease) -> Option<&str> {
    let holder = lease.spec.as_ref()?.holder_identity.as_deref();
    holder.filter(|holder| !holder.is_empty())
}

fn renew(spec: &mut LeaseSpec, identity: &str) {
    let now = Some(MicroTime(Timestamp::now()));
    if spec.holder_identity.as_deref() != Some(identity) {
        spec.holder_identity = Some(identity.to_owned());
        spec.acquire_time.clone_from(&now);
        spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |n| n.saturating_add(1)));
    }
    spec.lease_duration_seconds = Some(DURATION_SECONDS);
    spec.renew_time = now;
}

/// What one process has seen of the Lease.
struct Candidate<'a> {
    identity: &'a str,
    seen: Option<Lease>,
    /// The latest moment at which the holder in `seen` can have renewed.
    seen_since: Instant,
    deleted: bool,
}

impl<'a> Candidate<'a> {
    fn new(identity: &'a str) -> Self {
        Self {
            identity,
            seen: None,
            seen_since: Instant::now(),
            deleted: false,
        }
    }

    /// Records the Lease that was just read, and returns the other process that may still lead. The
    /// holder of a deleted Lease has not noticed yet, so it keeps its full duration.
    fn observe(&mut self, lease: Option<&Lease>) -> Option<&str> {
        let changed = lease.map_or(!self.deleted, |lease| self.seen.as_ref() != Some(lease));
        if changed {
            self.seen_since = Instant::now();
            self.seen = lease.cloned().or(self.seen.take());
        }
        self.deleted = lease.is_none();
        let seen = self.seen.as_ref()?;
        let seconds = seen.spec.as_ref()?.lease_duration_seconds;
        let term = Duration::from_secs(seconds.unwrap_or(DURATION_SECONDS).unsigned_abs().into());
        holder(seen).filter(|&holder| holder != self.identity && self.seen_since.elapsed() < term)
    }
}

#[cfg(test)]
mod tests;

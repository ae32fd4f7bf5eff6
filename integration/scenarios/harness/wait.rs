//! Waiting on conditions.

use std::fmt::Debug;
use std::time::{Duration, Instant};

const INTERVAL: Duration = Duration::from_millis(200);

/// The limit of one wait, or `SCENARIO_TIMEOUT` seconds. It is long, as scenarios share the
/// processor.
pub(super) fn patience() -> Duration {
    let seconds = std::env::var("SCENARIO_TIMEOUT").map(|text| text.parse().expect("seconds"));
    Duration::from_secs(seconds.unwrap_or(180))
}

/// Polls until the probe succeeds. Its last error explains a time-out.
pub async fn eventually_within<T, E: Debug>(
    limit: Duration,
    what: &str,
    mut probe: impl AsyncFnMut() -> Result<T, E>,
) -> T {
    let began = Instant::now();
    loop {
        match probe().await {
            Ok(value) => return value,
            Err(last) if began.elapsed() > limit => {
                panic!("waited {limit:?} for {what}; last saw {last:#?}")
            }
            Err(_) => tokio::time::sleep(INTERVAL).await,
        }
    }
}

pub async fn eventually<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    eventually_within(patience(), what, async || probe().await.ok_or("nothing")).await
}

pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    eventually(what, async || holds().await.then_some(())).await;
}

pub async fn eventually_eq<T: PartialEq<U> + Debug, U: Debug>(
    what: &str,
    expected: U,
    mut probe: impl AsyncFnMut() -> T,
) {
    let what = format!("{what} to be {expected:?}");
    eventually_within(patience(), &what, async || match probe().await {
        seen if seen == expected => Ok(()),
        seen => Err(seen),
    })
    .await;
}

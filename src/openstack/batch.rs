//! Lets reads that are asked for at the same moment share one list.
//!
//! This is no cache: the list begins after the last of its readers has asked.

use std::fmt::Display;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use tokio::sync::{Mutex, OnceCell};
use tokio::time::sleep;
use tracing::debug;

use super::throttle::Priority;

/// A batch closes once no reader has joined it for this long.
const QUIET_TIME: Duration = Duration::from_millis(2);

pub struct Batcher<T> {
    /// The number of readers from which one list is cheaper than separate reads.
    min_readers: usize,
    // Each priority has its own batch, so that no edit waits for a background list.
    normal: Mutex<Weak<Batch<T>>>,
    background: Mutex<Weak<Batch<T>>>,
}

struct Batch<T> {
    /// Whether the batch has enough readers. Set when the batch closes.
    is_full: OnceLock<bool>,
    answer: OnceCell<Option<Arc<T>>>,
}

impl<T> Batcher<T> {
    pub fn new(min_readers: usize) -> Self {
        Self {
            min_readers,
            normal: Mutex::default(),
            background: Mutex::default(),
        }
    }

    /// Runs the `list` of one reader for all of them. `None` if each is to read by itself: too few
    /// have asked, or the list failed, which may be the fault of someone else's load balancer.
    pub async fn share<E: Display>(
        &self,
        priority: Priority,
        list: impl AsyncFnOnce() -> Result<T, E>,
    ) -> Option<Arc<T>> {
        let batch = self.join(priority).await;
        let readers = || Arc::strong_count(&batch);
        while batch.is_full.get().is_none() {
            let before = readers();
            sleep(QUIET_TIME).await;
            if readers() <= before {
                batch.is_full.get_or_init(|| readers() >= self.min_readers);
            }
        }
        if batch.is_full.get() != Some(&true) {
            return None;
        }
        let answer = batch.answer.get_or_init(|| async {
            let listed = list().await.map(Arc::new);
            listed
                .inspect_err(|error| debug!(%error, "cannot share a list"))
                .ok()
        });
        answer.await.clone()
    }

    async fn join(&self, priority: Priority) -> Arc<Batch<T>> {
        let mut latest = match priority {
            Priority::Normal => self.normal.lock().await,
            Priority::Background => self.background.lock().await,
        };
        let open = latest.upgrade().filter(|it| it.is_full.get().is_none());
        let batch = open.unwrap_or_else(|| {
            Arc::new(Batch {
                is_full: OnceLock::new(),
                answer: OnceCell::new(),
            })
        });
        *latest = Arc::downgrade(&batch);
        batch
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;
    use tokio::time::timeout;

    use super::Priority::{Background, Normal};
    use super::*;

    const LIST_TIME: Duration = Duration::from_secs(1);

    /// Asks after `millis`, with a list whose answer is `number`.
    async fn ask(
        batcher: &Batcher<usize>,
        number: usize,
        (millis, priority): (u64, Priority),
    ) -> Option<usize> {
        sleep(Duration::from_millis(millis)).await;
        let list = async || {
            sleep(LIST_TIME).await;
            Ok::<_, String>(number)
        };
        batcher.share(priority, list).await.as_deref().copied()
    }

    /// For each reader, whose list it gets.
    async fn answers(readers: &[(u64, Priority)]) -> Vec<Option<usize>> {
        let batcher = &Batcher::new(2);
        let readers = readers.iter().enumerate();
        join_all(readers.map(|(number, reader)| ask(batcher, number, *reader))).await
    }

    #[tokio::test(start_paused = true)]
    async fn readers_that_follow_each_other_closely_share_one_list() {
        let answers = answers(&[0, 1, 2, 3, 4].map(|millis| (millis, Normal))).await;
        assert!(answers[0].is_some());
        assert_eq!(answers, [answers[0]; 5]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_list_that_has_begun_answers_no_later_reader() {
        let answers = answers(&[0, 0, 100, 200, 200].map(|millis| (millis, Normal))).await;
        assert!(matches!(
            answers[..],
            [Some(0 | 1), _, None, Some(3 | 4), _]
        ));
    }

    #[tokio::test(start_paused = true)]
    async fn an_edit_does_not_share_with_the_background() {
        let answers = answers(&[(0, Background), (0, Background), (0, Normal)]).await;
        assert!(matches!(answers[..], [Some(_), Some(_), None]));
    }

    #[tokio::test(start_paused = true)]
    async fn a_reader_that_gives_up_fails_no_other() {
        let batcher = &Batcher::new(2);
        let [first, second] = [0, 1].map(|number| ask(batcher, number, (0, Normal)));
        let (first, second) = tokio::join!(biased; timeout(LIST_TIME / 2, first), second);
        assert!(first.is_err());
        assert_eq!(second, Some(1));
    }
}

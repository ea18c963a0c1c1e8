//! Reads the log directories again while some topic id has no name.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::{Instant, sleep_until};
use tracing::debug;

use crate::kafka::log_dirs;
use crate::model::{Observation, TopicSource};

/// A client can keep an unknown id in use for ever, so scans rest this many times their length.
const REST_FACTOR: u32 = 30;
const MIN_REST: Duration = Duration::from_millis(50);

pub struct TopicScan {
    dirs: Arc<[PathBuf]>,
    rest_until: Instant,
    running: Option<(Instant, JoinHandle<Vec<Observation>>)>,
}

impl TopicScan {
    pub fn new(dirs: &[PathBuf]) -> Self {
        Self { dirs: dirs.into(), rest_until: Instant::now(), running: None }
    }

    /// The result of the next scan, which starts only if it is `needed`. Safe to cancel.
    pub async fn next(&mut self, needed: bool) -> Vec<Observation> {
        if self.running.is_none() {
            if !needed || self.dirs.is_empty() {
                return std::future::pending().await;
            }
            sleep_until(self.rest_until).await;
        }
        let (started, task) = self.running.get_or_insert_with(|| {
            let dirs = self.dirs.clone();
            let readable = |dir| scan(dir).inspect_err(|error| debug!("{error:#}")).ok();
            (
                Instant::now(),
                spawn_blocking(move || {
                    dirs.iter().cloned().filter_map(readable).flatten().collect()
                }),
            )
        });
        let topics = task.await.unwrap_or_default();
        self.rest_until = Instant::now() + (started.elapsed() * REST_FACTOR).max(MIN_REST);
        self.running = None;
        topics
    }
}

pub fn scan(dir: impl AsRef<std::path::Path>) -> Result<Vec<Observation>> {
    let dir = dir.as_ref();
    let topics = log_dirs::topics(dir).with_context(|| {
        format!("cannot read {}: `log_dirs` should list the broker's `log.dirs`", dir.display())
    })?;
    Ok(topics
        .into_iter()
        .map(|(id, name)| Observation::TopicName { id, name, source: TopicSource::LogDir })
        .collect())
}

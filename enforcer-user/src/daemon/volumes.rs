//! Watches the free space in `log_dirs`, on a thread of its own, so that a hung disk delays nothing.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};

use crate::model::{Bytes, Policy, Volume, Watermarks};

const INTERVAL: Duration = Duration::from_millis(50);
const HUNG: Duration = Duration::from_secs(5);

pub struct Volumes {
    readings: mpsc::Receiver<Vec<Result<Volume>>>,
    last_read: Instant,
    failure: Option<String>,
}

fn read(dir: &Path, marks: Watermarks) -> Result<Volume> {
    let found = rustix::fs::statvfs(dir)
        .with_context(|| format!("cannot tell the free space in {}", dir.display()))?;
    let [size, free] = [found.f_blocks, found.f_bavail].map(|count| Bytes(count * found.f_frsize));
    let volume = Volume { size, free };
    ensure!(
        marks.stop.of(volume) < size,
        "{} is not watched, since its whole volume, {size}, is no more than `stop`",
        dir.display()
    );
    Ok(volume)
}

impl Volumes {
    /// Without `disk_free`, it never has a reading.
    pub fn watch(policy: &Policy) -> Result<Self> {
        let ((tell, readings), dirs) = (mpsc::channel(1), policy.log_dirs.clone());
        if let Some(marks) = policy.protect.disk_free {
            std::thread::Builder::new().spawn(move || {
                while tell.blocking_send(dirs.iter().map(|dir| read(dir, marks)).collect()).is_ok()
                {
                    std::thread::sleep(INTERVAL);
                }
            })?;
        }
        Ok(Self { readings, last_read: Instant::now(), failure: None })
    }

    /// Those that could be read. Safe to cancel.
    pub async fn next(&mut self) -> Option<Vec<Volume>> {
        let all =
            timeout_at(self.last_read + HUNG, self.readings.recv()).await.unwrap_or_else(|_| {
                Some(vec![Err(anyhow!(
                    "a volume in `log_dirs` does not answer, so none is watched"
                ))])
            })?;
        self.failure =
            all.iter().find_map(|one| one.as_ref().err()).map(|error| format!("{error:#}"));
        self.last_read = Instant::now();
        Some(all.into_iter().flatten().collect())
    }

    pub fn fault(&self) -> Option<String> {
        self.failure.clone()
    }
}

//! Reads the configuration and all that it points to: at the start, and for each reload.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{SyncSender, TrySendError, sync_channel};

use anyhow::{Context, Result};
use tokio::sync::mpsc;

use super::control::Call;
use super::topic_scan;
use crate::config::{self, Config, Source};
use crate::kafka::Cluster;
use crate::kernel::probes;
use crate::model::{Observation, Policy, UserId};

const MAX_WAITING: usize = 16;

pub struct Setup {
    pub policy: Arc<Policy>,
    pub warnings: Vec<String>,
    pub source: Source,
    pub references: References,
}

impl Setup {
    pub fn load(file: &Path, scanned: &[PathBuf]) -> Result<Self> {
        let Config { policy, warnings, source } = config::load(file, probes::speed)?;
        let references = References::look_up(&policy, scanned)?;
        Ok(Self { policy: policy.into(), warnings, source, references })
    }
}

/// What the file names on this machine.
pub struct References {
    pub socket_group: Option<u32>,
    pub broker_user: Option<UserId>,
    pub cluster: Option<Cluster>,
    pub topics: Vec<Observation>,
}

impl References {
    /// Scans the log directories that are not among those `scanned` already.
    pub fn look_up(policy: &Policy, scanned: &[PathBuf]) -> Result<Self> {
        let dirs = policy.log_dirs.iter().filter(|dir| !scanned.contains(dir));
        Ok(Self {
            topics: dirs.map(topic_scan::scan).collect::<Result<Vec<_>>>()?.concat(),
            cluster: policy.cluster.as_ref().map(Cluster::new).transpose()?,
            socket_group: policy.socket_group.as_deref().map(group_id).transpose()?,
            broker_user: policy.broker_user.as_deref().map(user_id).transpose()?,
        })
    }
}

/// To `chown`, the highest id means no change.
fn numeric_id(text: &str) -> Option<u32> {
    text.parse().ok().filter(|id| *id != u32::MAX)
}

fn group_id(group: &str) -> Result<u32> {
    let id = numeric_id(group).or_else(|| Some(uzers::get_group_by_name(group)?.gid()));
    id.with_context(|| {
        format!("there is no group {group:?}: create it, or give `socket_group` as a number")
    })
}

fn user_id(user: &str) -> Result<UserId> {
    let id = numeric_id(user).or_else(|| Some(uzers::get_user_by_name(user)?.uid()));
    id.map(UserId).with_context(|| {
        format!("there is no user {user:?}: correct `broker_user`, or give it as a number")
    })
}

/// Reads on a thread of its own, so that a large file or a hung disk delays nothing.
pub struct Reloader {
    requests: SyncSender<(Option<Call>, Arc<Policy>)>,
    results: mpsc::Receiver<(Option<Call>, Result<Setup>)>,
}

impl Reloader {
    pub fn start(file: &Path) -> Result<Self> {
        let (requests, waiting) = sync_channel::<(_, Arc<Policy>)>(MAX_WAITING);
        let (file, (done, results)) = (file.to_owned(), mpsc::channel(1));
        std::thread::Builder::new().spawn(move || {
            let load = |(call, old): (_, Arc<Policy>)| (call, Setup::load(&file, &old.log_dirs));
            waiting.into_iter().map(load).all(|result| done.blocking_send(result).is_ok())
        })?;
        Ok(Self { requests, results })
    }

    /// Gives the call back if too many are waiting.
    pub fn ask(&self, call: Option<Call>, current: &Arc<Policy>) -> Option<Call> {
        let (TrySendError::Full((call, _)) | TrySendError::Disconnected((call, _))) =
            self.requests.try_send((call, current.clone())).err()?;
        call
    }

    pub async fn next(&mut self) -> Option<(Option<Call>, Result<Setup>)> {
        self.results.recv().await
    }
}

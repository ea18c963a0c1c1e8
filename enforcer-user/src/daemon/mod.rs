//! Wires the engine to the kernel, the log directories and the control socket.

pub mod control;
mod topic_scan;

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use control::{Request, Response, Server};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{MissedTickBehavior, interval};
use topic_scan::TopicScan;
use tracing::{info, warn};

use crate::engine::{self, Engine};
use crate::kernel::{Datapath, Events};
use crate::model::{Change, Direction, Endpoints, Observation, PerDirection, Policy};

/// How often counters are read and weights retuned.
const MEASURE_INTERVAL: Duration = Duration::from_millis(100);
const EXPIRE_INTERVAL: Duration = Duration::from_secs(5);
/// A fault that lasts is logged this often.
const WARN_INTERVAL: Duration = Duration::from_secs(60);

/// Enforces `policy` until told to stop, and then restores the interface.
pub async fn run(policy: Policy, warnings: &[String], state_dir: &Path) -> Result<()> {
    // From here on a signal waits its turn, and cannot leave things half installed.
    let stops = [SignalKind::terminate(), SignalKind::interrupt(), SignalKind::quit()];
    let [terminate, interrupt, quit] = stops.map(signal);
    let (mut terminate, mut interrupt, mut quit) = (terminate?, interrupt?, quit?);
    let mut hangup = signal(SignalKind::hangup())?;

    let policy = Arc::new(policy);
    let shapes = PerDirection::from_fn(|direction| engine::shape(&policy, direction));
    let prepared = Datapath::prepare(&policy).await?;
    let (mut scan, topics) = TopicScan::start(&policy.log_dirs)?;
    let mut server = Server::bind(state_dir)?;
    let (datapath, events, log) = prepared.install(&policy, shapes).await?;
    tokio::spawn(log.forward());
    let mut daemon = Daemon {
        engine: Engine::new(policy.clone()),
        datapath,
        events,
        strays: HashSet::new(),
        warned: None,
    };
    daemon.observe(topics).await;
    warnings.iter().for_each(|warning| warn!("{warning}"));
    info!(
        "enforcing {} classes on {}",
        policy.leaves().filter(|id| !id.is_system()).count(),
        policy.interface
    );

    let [mut measure, mut expire] = [MEASURE_INTERVAL, EXPIRE_INTERVAL].map(|period| {
        let mut timer = interval(period);
        timer.set_missed_tick_behavior(MissedTickBehavior::Delay);
        timer
    });
    let detach = loop {
        tokio::select! {
            observations = daemon.events.next() => match observations {
                Ok(observations) => daemon.observe(observations).await,
                Err(error) => daemon.warn(error),
            },
            topics = scan.next(daemon.engine.unnamed_topics() > 0) => daemon.observe(topics).await,
            _ = measure.tick() => daemon.measure().await,
            _ = expire.tick() => daemon.expire().await,
            call = server.next() => match call.request {
                Request::Status => call.answer(daemon.status()),
                Request::Detach => break Some(call),
            },
            _ = hangup.recv() => warn!("SIGHUP is ignored: restart to apply a changed file"),
            _ = terminate.recv() => break None,
            _ = interrupt.recv() => break None,
            _ = quit.recv() => break None,
        }
    };

    let removed = daemon.datapath.remove().await;
    drop(server);
    if let Some(call) = detach {
        let response = removed.as_ref().map(|()| Response::Detached(policy.interface.clone()));
        call.answer_last(response.unwrap_or_else(|error| Response::Failed(format!("{error:#}"))))
            .await;
    }
    removed.inspect(|()| info!("{} is as it was", policy.interface))
}

struct Daemon {
    engine: Engine,
    datapath: Datapath,
    events: Events,
    /// Connections in the kernel that the engine did not know at the last look.
    strays: HashSet<Endpoints>,
    warned: Option<Instant>,
}

impl Daemon {
    /// Nothing that fails while running is a reason to stop protecting the rest.
    fn warn(&mut self, error: anyhow::Error) {
        if self.warned.is_none_or(|at| at.elapsed() >= WARN_INTERVAL) {
            self.warned = Some(Instant::now());
            warn!("{error:#}");
        }
    }

    async fn apply(&mut self, changes: Vec<Change>) {
        for change in changes {
            if let Err(error) = self.datapath.apply(change).await {
                self.warn(error);
            }
        }
    }

    async fn observe(&mut self, observations: Vec<Observation>) {
        let changes = self.engine.observe(Instant::now(), observations);
        self.apply(changes).await;
    }

    async fn measure(&mut self) {
        for direction in Direction::BOTH {
            match self.datapath.read(direction).await {
                Ok(readings) => {
                    let changes = self.engine.measure(Instant::now(), direction, readings);
                    self.apply(changes).await;
                }
                Err(error) => self.warn(error),
            }
        }
    }

    /// Also clears out connections whose every event found the ring full.
    async fn expire(&mut self) {
        let mut changes = self.engine.expire(Instant::now());
        match self.datapath.connections() {
            Ok(all) => {
                let unknown: HashSet<_> =
                    all.into_iter().filter(|one| !self.engine.knows(one)).collect();
                changes.extend(unknown.intersection(&self.strays).copied().map(Change::Forget));
                self.strays = unknown;
            }
            Err(error) => self.warn(error),
        }
        self.apply(changes).await;
    }

    fn status(&self) -> Response {
        match self.datapath.troubles() {
            Ok(troubles) => Response::Status(self.engine.snapshot(troubles)),
            Err(error) => Response::Failed(format!("{error:#}")),
        }
    }
}

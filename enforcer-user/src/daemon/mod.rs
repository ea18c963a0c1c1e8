//! Wires the engine to the kernel, Kafka and the control socket.

mod cluster_poll;
pub mod control;
mod topic_scan;

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use cluster_poll::ClusterPoll;
use control::{Call, Request, Server};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{MissedTickBehavior, interval};
use topic_scan::TopicScan;
use tracing::{info, warn};

use crate::engine::{self, Engine};
use crate::kafka::Cluster;
use crate::kernel::{Datapath, Events};
use crate::model::{Change, Direction, Endpoints, Observation, Policy};

/// How often counters are read and shares retuned: while anything is held back, and otherwise.
const MEASURE_INTERVAL: Duration = Duration::from_millis(25);
const CALM_INTERVAL: Duration = Duration::from_millis(90);
/// In a large tree, measuring waits this many times as long as it took.
const MEASURE_REST: u32 = 10;
/// Well inside the time for which the kernel keeps pressures.
const LONGEST_REST: Duration = Duration::from_millis(400);
/// The last bytes of a partition that falls silent are collected this long after its last event.
const SILENCE: Duration = Duration::from_millis(1500);
const COLLECT_INTERVAL: Duration = Duration::from_millis(500);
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
    let prepared = Datapath::prepare(&policy).await?;
    let (mut scan, topics) = TopicScan::start(&policy.log_dirs)?;
    let mut poll = ClusterPoll::start(policy.cluster.as_ref().map(Cluster::new).transpose()?)?;
    let mut server = Server::bind(state_dir)?;
    let (datapath, events, log) = prepared.install(&policy, engine::plan(&policy)).await?;
    tokio::spawn(log.forward());
    let mut daemon = Daemon {
        engine: Engine::new(policy.clone()),
        datapath,
        events,
        strays: HashSet::new(),
        warned: None,
        measured: (Instant::now(), Duration::ZERO),
    };
    daemon.observe(topics).await;
    warnings.iter().for_each(|warning| warn!("{warning}"));
    info!(
        "enforcing {} classes on {}",
        policy.leaves().filter(|id| !id.is_system()).count(),
        policy.interface
    );

    let [mut measure, mut collect, mut expire] =
        [MEASURE_INTERVAL, COLLECT_INTERVAL, EXPIRE_INTERVAL].map(|period| {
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
            Some(answers) = poll.next() => daemon.observe(answers).await,
            _ = measure.tick() => {
                daemon.measure().await;
                poll.ask(daemon.engine.questions(Instant::now()));
            }
            _ = collect.tick() => {
                let rest = daemon.events.collect_silent(SILENCE);
                daemon.observe(rest).await;
            }
            _ = expire.tick() => daemon.expire().await,
            call = server.next() => if let Some(detach) = daemon.answer(call) {
                break Some(detach);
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
        call.answer(
            removed.as_ref().map(|()| &policy.interface).map_err(|error| anyhow!("{error:#}")),
        )
        .await?;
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
    /// When the counters were last read, and how long that round took.
    measured: (Instant, Duration),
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
        let was_full = self.engine.is_link_full();
        let changes = self.engine.observe(Instant::now(), observations);
        self.apply(changes).await;
        if !was_full && self.engine.is_link_full() {
            self.measure().await;
        }
    }

    async fn measure(&mut self) {
        let (start, (last, took)) = (Instant::now(), self.measured);
        let is_due = start - last >= (took * MEASURE_REST).min(LONGEST_REST)
            && (start - last >= CALM_INTERVAL
                || self.engine.is_link_full()
                || self.datapath.has_backlog().await);
        if !is_due {
            return;
        }
        let mut changes = Vec::new();
        for direction in Direction::BOTH {
            let now = Instant::now();
            let readings = self.datapath.read(direction).await.unwrap_or_else(|error| {
                self.warn(error);
                self.datapath.read_meters(direction)
            });
            changes.extend(self.engine.measure(now, direction, readings));
        }
        if let Err(error) = self.datapath.pulse() {
            self.warn(error);
        }
        self.apply(changes).await;
        self.measured = (start, start.elapsed());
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

    /// Gives back a call to detach, which is answered only when that is done.
    fn answer(&self, call: Call) -> Option<Call> {
        let (engine, now) = (&self.engine, Instant::now());
        match call.request.clone() {
            Request::Detach => return Some(call),
            Request::Status => call.answer(self.datapath.troubles().map(|troubles| engine.snapshot(troubles))),
            Request::Connections => call.answer(Ok(engine.connections(now))),
            Request::Topics => call.answer(Ok(engine.topics(now))),
            Request::ExplainFacts(facts) => call.answer(engine.explain_facts(&facts)),
            Request::ExplainConnection(peer) => call.answer(engine.explain_connection(now, peer).with_context(|| {
                format!("no open connection from {peer} has been seen: `kafka-enforcer connections` lists them")
            })),
        };
        None
    }
}

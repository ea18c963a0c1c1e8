//! Wires the engine to the kernel, Kafka and the control socket.

mod agents;
mod answers;
mod cluster_poll;
pub mod control;
mod duties;
mod endpoint;
mod exchange;
mod feeds;
pub mod overrides;
mod overriding;
mod reload;
mod setup;
mod socket_file;
mod splitting;
pub mod state_dir;
mod topic_scan;
mod volumes;

use std::path::Path;
use std::time::Instant;

use agents::Agents;
use anyhow::Result;
use control::{Call, Server};
use duties::{Duties, ROUND};
use endpoint::Endpoint;
use feeds::Feeds;
use overrides::{Overrides, Store};
use overriding::Expiry;
use sd_notify::NotifyState;
pub use setup::References;
use setup::{Reloader, Setup};
use splitting::Splitting;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio::time::{MissedTickBehavior, interval};
use tracing::{info, warn};

use crate::config::Source;
use crate::engine::Engine;
use crate::kernel::{self, Prepared};
use crate::model::{ConfigurationStatus, Policy};

enum End {
    /// Restore the interface, and then answer the call.
    Stop(Option<Box<Call>>),
    /// Leave all in place for the next daemon.
    Leave,
}

struct Daemon {
    duties: Duties,
    server: Server,
    reloader: Reloader,
    feeds: Feeds,
    endpoint: Endpoint,
    source: Source,
    /// Without its hash, which is that of `source`.
    configuration: ConfigurationStatus,
    overrides: Overrides,
    store: Store,
    expiry: Expiry,
}

/// Enforces the file `config` until told to stop.
pub async fn run(config: &Path, state_dir: &Path, keep_on_exit: bool) -> Result<()> {
    // From here on a signal waits its turn.
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let (mut quit, mut hangup) = (signal(SignalKind::quit())?, signal(SignalKind::hangup())?);
    let mut restart = signal(SignalKind::user_defined2())?;

    let mut daemon = Daemon::start(config, state_dir)?;
    notify(NotifyState::Ready);
    let (mut round, mut splitting) = (interval(ROUND), Splitting::default());
    round.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let end = loop {
        let Daemon { duties, server, reloader, feeds, endpoint, .. } = &mut daemon;
        let Feeds { scan, poll, exchange, volumes } = feeds;
        tokio::select! {
            observations = duties.events.next() => duties.observe(observations),
            reports = duties.agents.next() => duties.hear(reports),
            topics = scan.next(duties.engine.unnamed_topics() > 0) => duties.observe(Ok(topics)),
            Some(answers) = poll.next() => duties.observe(Ok(answers)),
            Some(news) = exchange.next() => duties.engine.hear_cluster(Instant::now(), news),
            _ = round.tick() => {
                duties.round();
                splitting.round(duties).into_iter().for_each(|bulletin| exchange.post(bulletin));
                poll.ask(duties.engine.questions(Instant::now()));
                daemon.expire_overrides();
            }
            Some(volumes) = volumes.next() => duties.engine.measure_disks(&volumes),
            scrape = endpoint.next() => daemon.scrape(scrape),
            call = server.next() => if let Some(end) = daemon.answer(call) {
                break end;
            },
            _ = hangup.recv() => daemon.ask_for_reload(None),
            Some((call, setup)) = reloader.next() => {
                let outcome = daemon.reload(setup);
                call.into_iter().for_each(|call| daemon.server.answer(call, &outcome));
            }
            _ = restart.recv() => break End::Leave,
            _ = terminate.recv() => break if keep_on_exit { End::Leave } else { End::Stop(None) },
            _ = interrupt.recv() => break End::Stop(None),
            _ = quit.recv() => break End::Stop(None),
        }
        // A source that is always ready must not keep the timer and the sockets from being polled.
        tokio::task::yield_now().await;
    };
    notify(NotifyState::Stopping);
    daemon.end(end, state_dir).await
}

/// Runs `work` until nobody listens to `results`. It has a thread of its own, so that a login or a
/// large answer delays no classing.
fn background<T: Send + 'static>(
    results: mpsc::Sender<T>,
    work: impl AsyncFnOnce() + Send + 'static,
) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let until_dropped = async move || {
        tokio::select! {
            () = work() => {}
            () = results.closed() => {}
        }
    };
    std::thread::Builder::new().spawn(move || runtime.block_on(until_dropped()))?;
    Ok(())
}

/// Does nothing unless systemd has asked to be told.
fn notify(state: NotifyState) {
    let _ = sd_notify::notify(&[state]);
}

fn class_count(policy: &Policy) -> usize {
    policy.leaves().filter(|id| !id.is_system()).count()
}

fn summary(policy: &Policy) -> String {
    format!("{} {} classes on {}", policy.mode.doing(), class_count(policy), policy.interface)
}

impl Daemon {
    fn start(config: &Path, state_dir: &Path) -> Result<Self> {
        let Setup { policy, mut warnings, source, references } = Setup::load(config, &[])?;
        let References { socket_group, broker_user, cluster, topics } = references;
        let store = Store::new(state_dir);
        let mut overrides = store.load();
        let policy = overrides.fit(&source).unwrap_or(policy);
        let prepared = Prepared::new(&policy)?;
        let feeds = Feeds::start(&policy, cluster)?;
        let mut server = Server::bind(state_dir)?;
        server.share_with(socket_group)?;
        let (reloader, agents) = (Reloader::start(config)?, Agents::bind(state_dir)?);
        let mut endpoint = Endpoint::start()?;
        endpoint.listen(policy.metrics)?;

        let mut engine = Engine::new(policy.clone());
        let (loaded, mut inheritance, events, log) = prepared.load(policy.clone())?;
        tokio::spawn(log.forward());
        inheritance.observations.extend(topics);
        let changes = engine.inherit(Instant::now(), inheritance);
        let datapath = loaded.install(engine.plan())?;
        let mut duties = Duties::new(engine, datapath, events, agents);
        duties.broker_user = broker_user;
        duties.follow_plan(changes);

        // The last daemon here may have had another interface, or one that is gone.
        let before = state_dir::interface(state_dir);
        let cleaned = kernel::remove_leftovers(before.as_deref());
        if let Err(error) = cleaned.and(state_dir::note_interface(state_dir, &policy.interface)) {
            warn!("{error:#}");
        }
        warnings.extend(overrides.warnings());
        warnings.iter().for_each(|warning| warn!("{warning}"));
        overrides.in_force().iter().for_each(|one| info!("override kept: {one}"));
        info!("{}", summary(&policy));
        Ok(Self {
            duties,
            server,
            reloader,
            feeds,
            endpoint,
            configuration: ConfigurationStatus::default(),
            source,
            overrides,
            store,
            expiry: Expiry::default(),
        })
    }

    async fn end(self, end: End, state_dir: &Path) -> Result<()> {
        let (Duties { engine, datapath, agents, .. }, server) = (self.duties, self.server);
        // Before the next daemon can start, and make its own.
        drop(agents);
        let interface = &engine.policy().interface;
        let call = match end {
            End::Leave if datapath.outlives_daemon() => {
                info!("leaving all in place on {interface} for the next daemon");
                return Ok(());
            }
            End::Leave => None,
            End::Stop(call) => call.map(|call| *call),
        };
        let removed = datapath.remove().map(|()| interface);
        removed.iter().for_each(|_| state_dir::forget_interface(state_dir));
        server.close(call, &removed).await;
        removed.map(|interface| info!("{interface} is as it was"))
    }
}

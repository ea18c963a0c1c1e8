//! What the daemon does for the kernel, and how often.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use enforcer_ebpf::maps::Trouble;
use sd_notify::NotifyState;
use tracing::warn;

use super::agents::{AgentId, Agents};
use crate::engine::Engine;
use crate::kernel::{Datapath, Events};
use crate::model::*;

/// How often counters are read and shares retuned: while anything is held back, and otherwise.
pub const ROUND: Duration = Duration::from_millis(25);
const CALM_INTERVAL: Duration = Duration::from_millis(90);
/// In a large tree, measuring waits so many times as long as it took, in those two cases.
const MEASURE_REST: (u32, u32) = (20, 100);
/// Well inside the time for which the kernel keeps pressures.
const LONGEST_REST: Duration = Duration::from_millis(400);
/// The last bytes of a partition that falls silent are collected this long after its last event.
const SILENCE: Duration = Duration::from_millis(1500);
const COLLECT_INTERVAL: Duration = Duration::from_millis(500);
const EXPIRE_INTERVAL: Duration = Duration::from_secs(5);
/// How often the devices and programs are checked, and how often every HTB class.
const REPAIR_INTERVAL: (Duration, Duration) = (Duration::from_millis(400), Duration::from_secs(10));
/// Well inside the time for which an agent keeps its orders.
const PULSE_INTERVAL: Duration = Duration::from_millis(200);
/// A fault that lasts is logged this often.
const WARN_INTERVAL: Duration = Duration::from_secs(60);
/// So many different faults are logged in that time.
const MAX_WARNINGS: usize = 16;

/// What stays the same while a fault lasts.
pub fn gist(fault: &str) -> String {
    fault.replace(|c: char| !c.is_alphabetic(), "")
}

/// When something was last done.
#[derive(Default)]
pub struct Last(pub Option<Instant>);

impl Last {
    /// Whether to do it now.
    pub fn was_over(&mut self, interval: Duration) -> bool {
        let is_due = self.0.is_none_or(|at| at.elapsed() >= interval);
        self.0 = is_due.then(Instant::now).or(self.0);
        is_due
    }
}

#[derive(Default)]
struct Times {
    /// By each fault's [`gist`], so that one which lasts hides no other.
    warnings: HashMap<String, Instant>,
    collection: Last,
    expiry: Last,
    pulse: Last,
    repair: Last,
    thorough_repair: Last,
}

pub struct Duties {
    pub engine: Engine,
    pub datapath: Datapath,
    pub events: Events,
    pub agents: Agents,
    /// As the file has it.
    pub broker_user: Option<UserId>,
    /// How many events had found the ring full at the last look.
    refused: u64,
    last: Times,
    /// When the counters were last read, and how long that took.
    measured: (Instant, Duration),
}

impl Duties {
    pub fn new(engine: Engine, datapath: Datapath, events: Events, agents: Agents) -> Self {
        let (broker_user, refused, last) = Default::default();
        Self {
            engine,
            datapath,
            events,
            agents,
            broker_user,
            refused,
            last,
            measured: (Instant::now(), Duration::ZERO),
        }
    }

    /// Nothing that fails while running is a reason to stop protecting the rest.
    fn note<T>(&mut self, result: Result<T>) -> Option<T> {
        if let Err(error) = &result {
            let (warnings, gist) = (&mut self.last.warnings, gist(&error.to_string()));
            warnings.retain(|_, at| at.elapsed() < WARN_INTERVAL);
            if warnings.len() < MAX_WARNINGS && !warnings.contains_key(&gist) {
                warnings.insert(gist, Instant::now());
                warn!("{error:#}");
            }
        }
        result.ok()
    }

    pub fn apply(&mut self, changes: Vec<Change>) {
        for change in changes {
            self.agents.follow(&change);
            let applied = self.datapath.apply(change);
            self.note(applied);
        }
        self.agents.flush();
    }

    pub fn reload(&mut self, policy: Arc<Policy>) -> Result<()> {
        if policy.listeners != self.engine.policy().listeners {
            self.agents.dismiss();
        }
        let changes = self.engine.reload(Instant::now(), policy.clone());
        let enacted = self.datapath.enact(policy, self.engine.plan());
        self.follow_plan(changes);
        release_free_memory();
        enacted.context("the new policy is in force only in part, and the rest will be tried again")
    }

    /// Moves connections to the classes of a new plan.
    pub fn follow_plan(&mut self, changes: Vec<Change>) {
        self.apply(changes);
        self.measure();
    }

    pub fn observe(&mut self, observations: Result<Vec<Observation>>) {
        let Some(observations) = self.note(observations) else { return };
        let was_full = self.engine.is_link_full();
        let changes = self.engine.observe(Instant::now(), observations);
        self.apply(changes);
        if !was_full && self.engine.is_link_full() {
            self.measure_if_due();
        }
    }

    pub fn hear(&mut self, reports: Vec<(AgentId, Report)>) {
        // The kernel meets a connection before the broker does.
        let earlier = self.events.take_ready();
        self.observe(Ok(earlier));
        let now = Instant::now();
        for (agent, report) in reports {
            self.agents.answer(agent, report.session, self.engine.hear(now, report));
        }
        self.observe(Ok(Vec::new()));
    }

    pub fn snapshot(&self) -> Result<Snapshot> {
        let mut snapshot =
            self.engine.snapshot(Instant::now(), self.datapath.health()?, self.agents.processes());
        // Without TLS, few want an agent.
        if !snapshot.tls.is_empty() || self.broker_user.is_some() {
            snapshot.health.faults.extend(self.agents.fault.clone());
        }
        Ok(snapshot)
    }

    /// Does what is due.
    pub fn round(&mut self) {
        if self.last.pulse.was_over(PULSE_INTERVAL) {
            self.agents.pulse(self.engine.policy().mode, self.datapath.leisure());
            let noted = self.datapath.set_has_agent(self.agents.count() > 0);
            self.note(noted);
        }
        let routine = self.events.take_ready();
        self.observe(Ok(routine));
        let changes = self.engine.catch_up(Instant::now());
        self.apply(changes);
        self.measure_if_due();

        // What walks all connections slows down as their reports do.
        let leisure = self.datapath.leisure();
        if self.last.collection.was_over(COLLECT_INTERVAL + leisure / 4) {
            let rest = self.events.collect_silent(SILENCE + leisure * 3 / 2);
            self.observe(Ok(rest));
            self.make_up_for_events();
        }
        if self.last.expiry.was_over(EXPIRE_INTERVAL + leisure) {
            let changes = self.engine.expire(Instant::now());
            self.apply(changes);
            release_free_memory();
        }
        if self.last.repair.was_over(REPAIR_INTERVAL.0) {
            self.datapath.repair(self.last.thorough_repair.was_over(REPAIR_INTERVAL.1));
            let drained = self.datapath.drain();
            self.note(drained);
            let user = self.broker_user.map(|user| Ok(Some(user)));
            self.agents.admit(user.unwrap_or_else(|| self.datapath.broker_user()));
            super::notify(NotifyState::Watchdog);
        }
    }

    fn measure_if_due(&mut self) {
        let (since, took) = (self.measured.0.elapsed(), self.measured.1);
        let has_rested = |times| since >= Duration::min(took * times, LONGEST_REST);
        let is_busy = || {
            self.engine.is_link_full() || self.engine.is_watchful() || self.datapath.has_backlog()
        };
        if (since >= CALM_INTERVAL && has_rested(MEASURE_REST.1))
            || (has_rested(MEASURE_REST.0) && is_busy())
        {
            self.measure();
        }
    }

    fn measure(&mut self) {
        let (start, readings) = (Instant::now(), self.datapath.read());
        let Some(mut readings) = self.note(readings) else { return };
        let pulsed = self.datapath.pulse();
        self.note(pulsed);
        for direction in Direction::BOTH {
            let changes =
                self.engine.measure(start, direction, std::mem::take(&mut readings[direction]));
            self.apply(changes);
        }
        if self.engine.policy().protect.latency.is_some() {
            let waits = self.datapath.waits();
            self.note(waits)
                .into_iter()
                .for_each(|waits| self.engine.measure_latency(start, waits));
        }
        // One round that the scheduler has interrupted is no reason to rest.
        self.measured =
            (start, start.elapsed().min(self.measured.1 * 3 / 2 + Duration::from_micros(100)));
    }

    fn make_up_for_events(&mut self) {
        let health = self.datapath.health().unwrap_or_default();
        let refused = health.troubles.get(Trouble::EventsFull.name()).copied().unwrap_or(0);
        if refused != std::mem::replace(&mut self.refused, refused) {
            let all = self.datapath.sweep(&mut self.events);
            self.observe(all);
        }
    }
}

/// glibc keeps what a start, a reload or a growing table has freed, which is tens of megabytes.
fn release_free_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it has no preconditions.
    unsafe {
        libc::malloc_trim(0)
    };
}

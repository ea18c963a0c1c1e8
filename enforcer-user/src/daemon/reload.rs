//! Takes up a new file in a running daemon.

use anyhow::{Context, Result, ensure};
use tracing::{info, warn};

use super::control::Call;
use super::feeds::Feeds;
use super::overrides::Overrides;
use super::setup::Setup;
use super::{Daemon, class_count, summary};
use crate::model::{Observation, Reloaded};

impl Daemon {
    pub(super) fn ask_for_reload(&mut self, call: Option<Call>) {
        if let Some(call) = self.reloader.ask(call, self.duties.engine.policy()) {
            self.server.refuse(call, "too many reloads are waiting for the file to be read");
        }
    }

    pub(super) fn reload(&mut self, setup: Result<Setup>) -> Result<Reloaded> {
        let outcome = self.take_up(setup).inspect_err(|error| warn!("{error:#}"));
        let counts = &mut self.configuration;
        counts.last_reload_failed = outcome.is_err();
        *if outcome.is_ok() { &mut counts.reloads } else { &mut counts.failed_reloads } += 1;
        outcome
    }

    fn take_up(&mut self, setup: Result<Setup>) -> Result<Reloaded> {
        let admitted = setup.and_then(|setup| self.admit(setup));
        let (setup, overrides, feeds) = admitted.context("the old policy stays in force")?;
        let Setup { policy, mut warnings, source, references } = setup;
        (self.source, self.overrides, self.feeds) = (source, overrides, feeds);
        self.duties.broker_user = references.broker_user;
        let enacted = self.duties.reload(policy.clone());
        let mut topics = references.topics;
        topics.extend(policy.cluster.is_none().then_some(Observation::Members(Vec::new())));
        self.duties.observe(Ok(topics));

        warnings.extend(self.overrides.warnings());
        for one in self.overrides.in_force() {
            warnings.push(format!("the override {one} still holds, whatever the file says"));
        }
        warnings.iter().for_each(|warning| warn!("{warning}"));
        info!("reloaded: {}", summary(&policy));
        enacted.map(|()| Reloaded { classes: class_count(&policy), warnings })
    }

    /// Does all that can refuse a file, and changes nothing if it fails.
    fn admit(&mut self, mut setup: Setup) -> Result<(Setup, Overrides, Feeds)> {
        let current = self.duties.engine.policy().clone();
        let (old, new) = (&current.interface, &setup.policy.interface);
        ensure!(old == new, "`interface` has changed from {old} to {new}, which takes a restart");
        let mut overrides = self.overrides.clone();
        setup.policy = overrides.fit(&setup.source).unwrap_or(setup.policy);
        self.duties.datapath.admit(&setup.policy)?;
        let feeds = Feeds::start(&setup.policy, setup.references.cluster.take())?;
        self.endpoint.listen(setup.policy.metrics)?;
        let shared = self.server.share_with(setup.references.socket_group);
        shared.inspect_err(|_| _ = self.endpoint.listen(current.metrics))?;
        Ok((setup, overrides, feeds))
    }
}

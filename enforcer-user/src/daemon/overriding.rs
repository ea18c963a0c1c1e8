//! Sets and ends overrides in a running daemon.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Error, Result, ensure};
use tracing::{info, warn};

use super::Daemon;
use super::duties::Last;
use super::overrides::{self, Overrides};
use crate::model::*;

/// Any more belong in the file.
const MAX_OVERRIDES: usize = 256;
/// A change of mode that the interface does not take is tried again this often.
const RETRY: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Expiry {
    retry: Last,
    /// Why an override could not be ended.
    pub failure: Option<String>,
}

impl Daemon {
    pub(super) fn set(&mut self, new: Vec<Override>) -> Result<Overridden> {
        let mut overrides = self.overrides.clone();
        overrides.0.retain(|(old, _)| !new.iter().any(|one| one.replaces(old)));
        overrides.0.extend(new.iter().map(|one| (one.clone(), None)));
        ensure!(
            overrides.0.len() <= MAX_OVERRIDES,
            "there are {MAX_OVERRIDES} overrides: move some to the file, and clear them"
        );
        let checked = self.source.with(&overrides.in_force()).map_err(Error::msg)?;
        // The new ones may make room for one that is suspended.
        let has_suspended = overrides.warnings().next().is_some();
        let policy = has_suspended
            .then(|| overrides.fit(&self.source))
            .flatten()
            .unwrap_or_else(|| checked.into());
        let warning = new.first().and_then(|one| self.caveat(&policy, one.class.as_ref()?));
        let mut outcome = self.enact(overrides, policy)?;
        new.iter().for_each(|one| info!("override set: {one}"));
        outcome.warnings.extend(warning);
        Ok(outcome)
    }

    /// Why an override of `path` may not do what is meant.
    fn caveat(&self, policy: &Policy, path: &str) -> Option<String> {
        let is_split = |class: &Class| class.path == path && class.scope == Scope::Cluster;
        if self.duties.engine.find(path).is_none() {
            Some(format!(
                "no connection is in `{path}` now, so this applies when one is: is the name right?"
            ))
        } else if policy.mode == Mode::Observe {
            Some("the mode is observe, so nothing is enforced: see `set --mode enforce`".into())
        } else {
            policy.classes.iter().any(is_split).then(|| {
                format!("the rates of `{path}` are for the cluster: set the same on every broker")
            })
        }
    }

    pub(super) fn clear(&mut self, path: Option<String>) -> Result<Overridden> {
        ensure!(
            self.overrides.0.iter().any(|(one, _)| one.class == path),
            "{} has no override: `kafka-enforcer status` lists them",
            path.as_ref().map_or("the mode".into(), |path| format!("`{path}`"))
        );
        self.end_overrides("cleared", |one| one.class == path)
    }

    /// The mode's ends apart from the others, since the interface may not take it.
    pub(super) fn expire_overrides(&mut self) {
        let now = overrides::now();
        for is_of_mode in [false, true] {
            let ends = |one: &Override| one.until <= now && one.class.is_none() == is_of_mode;
            if !self.overrides.0.iter().any(|(one, _)| ends(one)) {
                self.expiry.failure.take_if(|_| is_of_mode);
            } else if !is_of_mode
                || self.expiry.failure.is_none()
                || self.expiry.retry.was_over(RETRY)
            {
                match self.end_overrides("over", ends) {
                    Ok(outcome) => outcome.warnings.iter().for_each(|warning| warn!("{warning}")),
                    Err(error) => warn!(
                        "{}",
                        self.expiry.failure.insert(format!("cannot end an override: {error:#}"))
                    ),
                }
            }
        }
    }

    pub(super) fn end_overrides(
        &mut self,
        how: &str,
        ends: impl Fn(&Override) -> bool,
    ) -> Result<Overridden> {
        let (ended, kept) =
            self.overrides.0.iter().cloned().partition::<Vec<_>, _>(|(one, _)| ends(one));
        let mut overrides = Overrides(kept);
        let policy = match overrides.fit(&self.source) {
            Some(policy) => policy,
            None => self.source.with(&[]).map_err(Error::msg)?.into(),
        };
        let mut outcome = self.enact(overrides, policy)?;
        ended.iter().for_each(|(one, _)| info!("override {how}: {one}"));
        outcome.warnings.extend(self.overrides.warnings());
        Ok(outcome)
    }

    fn enact(&mut self, overrides: Overrides, policy: Arc<Policy>) -> Result<Overridden> {
        self.duties.datapath.admit(&policy)?;
        self.overrides = overrides;
        let unsaved = self.store.save(&self.overrides).err().map(|error| format!("{error:#}"));
        self.duties.reload(policy)?;
        Ok(Overridden { overrides: self.overrides.status(), warnings: Vec::from_iter(unsaved) })
    }
}

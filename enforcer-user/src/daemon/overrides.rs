//! The overrides, and the file in the state directory that keeps them for the next daemon.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use anyhow::{Context, Result};
use tracing::warn;

use crate::config::Source;
use crate::model::{Override, OverrideStatus, Policy, UnixTime};

/// A list of [`Override`]s. The name carries the format's number.
const FILE: &str = "overrides-v1.json";

pub fn now() -> UnixTime {
    UnixTime(UNIX_EPOCH.elapsed().unwrap_or_default().as_secs())
}

/// The oldest first, each with why it is suspended.
#[derive(Clone, Default)]
pub struct Overrides(pub Vec<(Override, Option<String>)>);

impl Overrides {
    /// Suspends those that do not fit `source`, and resumes those that do. None if none does.
    pub fn fit(&mut self, source: &Source) -> Option<Arc<Policy>> {
        let wanted: Vec<_> = self.0.drain(..).map(|(one, _)| one).collect();
        let (policy, problems) = source.with_those_that_fit(&wanted);
        self.0.extend(wanted.into_iter().zip(problems));
        policy.map(Arc::new)
    }

    pub fn in_force(&self) -> Vec<Override> {
        self.0.iter().filter(|(_, problem)| problem.is_none()).map(|(one, _)| one.clone()).collect()
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let warning = |(one, why): &(_, Option<_>)| {
            Some(format!("the override {one} is suspended: {}", why.as_ref()?))
        };
        self.0.iter().filter_map(warning)
    }

    pub fn status(&self) -> Vec<OverrideStatus> {
        let status = |(wanted, suspended): (Override, _)| OverrideStatus {
            seconds_left: wanted.until.0.saturating_sub(now().0),
            wanted,
            suspended,
        };
        self.0.iter().cloned().map(status).collect()
    }
}

pub struct Store(PathBuf);

impl Store {
    pub fn new(state_dir: &Path) -> Self {
        Self(state_dir.join(FILE))
    }

    /// A file that cannot be read is put aside, and is no reason to leave the broker unprotected.
    pub fn load(&self) -> Overrides {
        let stored = match fs::read(&self.0) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            read => read
                .map_err(anyhow::Error::from)
                .and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)),
        };
        let stored: Vec<Override> = stored.unwrap_or_else(|error| {
            let aside = self.0.with_extension("unread");
            let _ = fs::rename(&self.0, &aside);
            warn!(
                "the overrides cannot be read ({error}), so none is in force: see {}",
                aside.display()
            );
            Vec::new()
        });
        Overrides(
            stored.into_iter().filter(|one| one.until > now()).map(|one| (one, None)).collect(),
        )
    }

    pub fn save(&self, overrides: &Overrides) -> Result<()> {
        let (all, new) =
            (Vec::from_iter(overrides.0.iter().map(|(one, _)| one)), self.0.with_extension("new"));
        let saved =
            fs::write(&new, serde_json::to_vec(&all)?).and_then(|()| fs::rename(&new, &self.0));
        saved.with_context(|| {
            format!("cannot write {}, so a restart would undo this", self.0.display())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_opens_without_what_has_expired_and_a_damaged_file_is_kept() {
        let dir = tempfile::tempdir().unwrap();
        let (store, file) = (Store::new(dir.path()), dir.path().join("overrides-v1.json"));
        let text = r#"[{"class":"default/job","setting":"soft_limit","direction":"fetch","value":"5 MB/s","until":99999999999},
            {"class":null,"setting":"mode","direction":null,"value":"observe","until":99999999999},
            {"class":"a","setting":"weight","direction":null,"value":"2","until":1}]"#;
        fs::write(&file, text).unwrap();
        store.save(&store.load()).unwrap();
        let shown: Vec<_> = store.load().in_force().iter().map(Override::to_string).collect();
        assert_eq!(shown, ["`default/job`: fetch soft_limit 5 MB/s", "mode observe"]);

        fs::write(&file, &text[..40]).unwrap();
        assert!(store.load().0.is_empty());
        assert_eq!(fs::read_to_string(file.with_extension("unread")).unwrap(), text[..40]);
    }
}

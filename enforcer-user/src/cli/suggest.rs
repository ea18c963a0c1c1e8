use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, ensure};
use clap::Args;
use indicatif::{ProgressBar, ProgressStyle};
use tokio::signal::unix::{SignalKind, signal};

use super::{ask, block_on, duration, print, warn};
use crate::config;
use crate::daemon::control::Request;
use crate::engine::Survey;
use crate::kernel::probes;
use crate::model::{Grouping, WatchId, Watched};

const POLL: Duration = Duration::from_millis(500);
/// A daemon that is gone for so many polls is not just restarting.
const MAX_FAILURES: u32 = 600;

#[derive(Args)]
pub struct Suggest {
    /// How long to watch, such as 10m or 24h. Ctrl-C ends it early, and writes what was seen.
    #[arg(long = "for", value_name = "TIME", default_value = "10m", value_parser = duration)]
    time: Duration,
    /// What gets a class.
    #[arg(long, value_name = "KEY", default_value = "application")]
    by: Grouping,
    /// A new file to write, in place of standard output.
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
}

impl Suggest {
    pub fn run(self, state_dir: &Path) -> Result<()> {
        let head: String = ask(state_dir, &Request::Head)?;
        let text = match &self.output {
            None => self.compose(state_dir, &head).and_then(|text| print(&text).map(|()| text))?,
            Some(path) => {
                // Before the hours of watching, and not after them.
                let mut file = File::create_new(path)
                    .with_context(|| format!("cannot create {}", path.display()))?;
                let text = self
                    .compose(state_dir, &head)
                    .inspect_err(|_| _ = std::fs::remove_file(path))?;
                let written = file.write_all(text.as_bytes()).inspect_err(|_| _ = print(&text));
                written.with_context(|| {
                    format!("cannot write {}, so the text is on standard output", path.display())
                })?;
                text
            }
        };
        let checked = config::parse_on(&text, probes::speed)
            .map_err(|why| anyhow!("the file does not pass `check`: {why}"))?;
        warn(&checked.warnings);
        Ok(())
    }

    fn compose(&self, state_dir: &Path, head: &str) -> Result<String> {
        let policy = config::parse_on(head, probes::speed).map_err(Error::msg)?.policy;
        let (survey, was_held_back) = block_on(self.watch(state_dir))?;
        let (classes, left_out) = survey.classes(&policy);
        let time = humantime::format_duration(Duration::from_secs(survey.seconds));
        let remarks = [
            Some(format!("Suggested from {time} of this broker's traffic. The other keys are those of the running file.")),
            Some("A reservation is a tenant's median second, and a limit 1.5 to 2 times the p99 of its busy ones.".into()),
            Some("Reserve more for those that matter most: no measurement can tell which they are.".into()),
            (survey.seconds < self.time.as_secs()).then(|| "The watch ended early: it was stopped, or the daemon was gone.".into()),
            (left_out > 0).then(|| format!("{left_out} smaller tenants are left to share `default`.")),
            classes.is_empty().then(|| "No tenant reached 200 kB/s, which a class takes: watch at a busier time, or by another key.".into()),
            was_held_back.then(|| "Some traffic was held back meanwhile, so its numbers are too low: watch with `mode: observe`.".into()),
        ];
        let remarks: String =
            remarks.into_iter().flatten().map(|remark| format!("# {remark}\n")).collect();
        Ok(format!("{remarks}\n{head}\n{}", config::write_classes(&classes)?))
    }

    async fn watch(&self, state_dir: &Path) -> Result<(Survey, bool)> {
        let (mut terminate, mut interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        // A file can be written with no terminal.
        let _ignored = self.output.as_ref().map(|_| signal(SignalKind::hangup())).transpose()?;
        let id = WatchId(std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ()));
        let collect = || ask::<Watched>(state_dir, &Request::Watch(id, self.by));
        collect()?;
        let style = ProgressStyle::with_template("watching {wide_bar} {pos} of {len} s {msg}")?;
        let bar = ProgressBar::new(self.time.as_secs()).with_style(style);
        let (mut survey, mut was_held_back, mut failures) = (Survey::default(), false, 0);
        while survey.seconds < self.time.as_secs() && failures < MAX_FAILURES {
            tokio::select! {
                () = tokio::time::sleep(POLL) => {}
                _ = terminate.recv() => break,
                _ = interrupt.recv() => break,
            }
            let watched = collect();
            failures = if watched.is_ok() { 0 } else { failures + 1 };
            let Watched { seconds, is_held_back } = watched.unwrap_or_default();
            seconds
                .into_iter()
                .take((self.time.as_secs() - survey.seconds) as usize)
                .for_each(|second| survey.add(second));
            was_held_back |= is_held_back;
            bar.set_position(survey.seconds);
            bar.set_message(if failures > 0 { "(the daemon does not answer)" } else { "" });
        }
        bar.finish_and_clear();
        ensure!(survey.seconds > 0, "it ended before a whole second was seen");
        Ok((survey, was_held_back))
    }
}

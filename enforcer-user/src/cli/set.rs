use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{ArgGroup, Args};

use super::{Format, ask, duration};
use crate::daemon::control::Request;
use crate::daemon::overrides;
use crate::model::{Direction, Overridden, Override, Setting, UnixTime};
use crate::report;

#[derive(Args)]
#[command(group = ArgGroup::new("rate").multiple(true).args(["limit", "reservation", "soft_limit"]).requires("path"))]
#[command(group = ArgGroup::new("change").multiple(true).required(true).args(["limit", "reservation", "soft_limit", "weight", "mode", "clear", "clear_mode"]))]
pub struct Set {
    /// A class or a copy, as `status` shows it, such as payments/orders or default/job.
    path: Option<String>,
    /// A rate or a percentage, as in the file, or `none`.
    #[arg(long, value_name = "RATE")]
    limit: Option<String>,
    /// Likewise.
    #[arg(long, value_name = "RATE")]
    reservation: Option<String>,
    /// Likewise.
    #[arg(long, value_name = "RATE")]
    soft_limit: Option<String>,
    /// From 1 to 1000.
    #[arg(long, requires = "path")]
    weight: Option<String>,
    /// Set the rates only for produce, or only for fetch.
    #[arg(long, requires = "rate")]
    direction: Option<Direction>,
    /// For all classes, so without a path.
    #[arg(long, value_parser = ["enforce", "observe"], conflicts_with_all = ["path", "rate", "weight"])]
    mode: Option<String>,
    /// How long it holds, such as 90s, 10m or 2h.
    #[arg(long = "for", value_name = "TIME", default_value = "1h", value_parser = duration)]
    time: Duration,
    /// End the overrides of the path, or without one, all.
    #[arg(long, conflicts_with_all = ["rate", "weight", "mode", "time"])]
    clear: bool,
    /// End only that of the mode.
    #[arg(long, conflicts_with_all = ["path", "mode", "time", "clear"])]
    clear_mode: bool,
    #[command(flatten)]
    format: Format,
}

impl Set {
    pub fn run(self, state_dir: &Path) -> Result<()> {
        let settings = [
            (Setting::Reservation, self.direction, self.reservation),
            (Setting::Limit, self.direction, self.limit),
            (Setting::SoftLimit, self.direction, self.soft_limit),
            (Setting::Weight, None, self.weight),
            (Setting::Mode, None, self.mode),
        ];
        let mut texts = settings.iter().filter_map(|(.., value)| value.as_ref()).chain(&self.path);
        ensure!(
            !texts.any(|text| text.contains(char::is_control)),
            "give the path as `status` shows it, and no control characters"
        );
        // The second that has begun does not count.
        let until = UnixTime(overrides::now().0 + self.time.as_secs() + 1);
        let one = |(setting, direction, value): (_, _, Option<String>)| {
            Some(Override {
                class: self.path.clone(),
                setting,
                direction,
                value: value?.trim().into(),
                until,
            })
        };
        let request = match &self.path {
            None if self.clear => Request::ClearAll,
            path if self.clear || self.clear_mode => Request::Clear(path.clone()),
            _ => Request::Set(settings.into_iter().filter_map(one).collect()),
        };
        let outcome: Overridden = ask(state_dir, &request)?;
        self.format.warn(&outcome.warnings);
        self.format.print(&outcome, |outcome| report::overrides(&outcome.overrides))
    }
}

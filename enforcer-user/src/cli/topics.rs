use std::cmp::Reverse;
use std::path::Path;

use anyhow::Result;
use clap::{Args, ValueEnum};

use super::{Format, ask, glob};
use crate::daemon::control::Request;
use crate::model::{Globs, TopicStatus};
use crate::report;

#[derive(Args)]
pub struct Topics {
    /// Only topics with this name.
    #[arg(value_name = "GLOB", value_parser = glob)]
    topic: Option<Globs>,
    /// Show each partition too.
    #[arg(long)]
    partitions: bool,
    /// Numbers sort with the largest first.
    #[arg(long, value_name = "KEY", default_value = "rate")]
    sort: Order,
    #[command(flatten)]
    format: Format,
}

#[derive(Clone, Copy, ValueEnum)]
enum Order {
    Rate,
    Produce,
    Fetch,
    Lag,
    Name,
}

impl Topics {
    pub fn run(self, state_dir: &Path) -> Result<()> {
        let mut all: Vec<TopicStatus> = ask(state_dir, &Request::Topics)?;
        all.retain(|one| self.topic.as_ref().is_none_or(|glob| glob.matches(&one.topic)));
        // They come by name, and the sort is stable.
        all.sort_by_key(|TopicStatus { total, .. }| {
            Reverse(match self.sort {
                Order::Rate => total.rate.total().0,
                Order::Produce => total.rate.produce.0,
                Order::Fetch => total.rate.fetch.0,
                Order::Lag => total.lag.unwrap_or(0),
                Order::Name => 0,
            })
        });
        self.format.print(&all, |all| report::topics(all, self.partitions))
    }
}

use std::cmp::Reverse;
use std::path::Path;

use anyhow::Result;
use clap::{Args, ValueEnum};
use ipnet::IpNet;

use super::{Format, ask, glob};
use crate::daemon::control::Request;
use crate::model::{ConnectionStatus, Globs};
use crate::{config, report};

#[derive(Args)]
pub struct Connections {
    /// Only those in this class, or below it.
    #[arg(long, value_name = "PATH")]
    class: Option<String>,
    /// Only those from this address or network.
    #[arg(long, value_name = "NETWORK", value_parser = config::network)]
    source: Option<IpNet>,
    /// Only those of this user.
    #[arg(long, value_name = "GLOB", value_parser = glob)]
    user: Option<Globs>,
    /// Only those with this client id.
    #[arg(long, value_name = "GLOB", value_parser = glob)]
    client_id: Option<Globs>,
    /// Only those that may be in this group.
    #[arg(long, value_name = "GLOB", value_parser = glob)]
    group: Option<Globs>,
    /// Only those that use this topic.
    #[arg(long, value_name = "GLOB", value_parser = glob)]
    topic: Option<Globs>,
    /// Numbers sort with the largest first.
    #[arg(long, value_name = "KEY", default_value = "rate")]
    sort: Order,
    /// Show only the first so many.
    #[arg(long, value_name = "COUNT")]
    limit: Option<usize>,
    #[command(flatten)]
    format: Format,
}

#[derive(Clone, Copy, ValueEnum)]
enum Order {
    Rate,
    Produce,
    Fetch,
    Lag,
    Peer,
    User,
    ClientId,
    Group,
    Class,
}

impl Connections {
    pub fn run(self, state_dir: &Path) -> Result<()> {
        let mut all: Vec<ConnectionStatus> = ask(state_dir, &Request::Connections)?;
        all.retain(|one| self.wants(one));
        all.sort_by_cached_key(|one| one.peer);
        match self.sort {
            Order::Rate => all.sort_by_cached_key(|one| Reverse(one.rate.total())),
            Order::Produce => all.sort_by_cached_key(|one| Reverse(one.rate.produce)),
            Order::Fetch => all.sort_by_cached_key(|one| Reverse(one.rate.fetch)),
            Order::Lag => all.sort_by_cached_key(|one| Reverse(one.lag)),
            Order::Peer => {}
            Order::User => all.sort_by(|a, b| a.user.cmp(&b.user)),
            Order::ClientId => all.sort_by(|a, b| a.client_id.cmp(&b.client_id)),
            Order::Group => all.sort_by(|a, b| a.groups.cmp(&b.groups)),
            Order::Class => all.sort_by(|a, b| a.class.cmp(&b.class)),
        }
        all.truncate(self.limit.unwrap_or(usize::MAX));
        self.format.print(&all, |all| report::connections(all))
    }

    fn wants(&self, one: &ConnectionStatus) -> bool {
        let names = [
            (&self.user, one.user.as_slice()),
            (&self.client_id, one.client_id.as_slice()),
            (&self.group, &one.groups),
            (&self.topic, &one.topics),
        ];
        names.iter().all(|(glob, names)| {
            glob.as_ref().is_none_or(|glob| names.iter().any(|name| glob.matches(name)))
        }) && self.source.is_none_or(|network| network.contains(&one.peer.ip()))
            && self.class.as_ref().is_none_or(|class| Path::new(&one.class).starts_with(class))
    }
}

use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;

use super::{Format, ask};
use crate::daemon::control::Request;
use crate::kernel::probes;
use crate::model::{Direction, Explanation, Facts, Name};
use crate::{config, engine, report};

#[derive(Args)]
#[command(arg_required_else_help = true)]
pub struct Explain {
    /// A live connection, by its peer as `connections` shows it.
    #[arg(value_name = "ADDRESS:PORT", conflicts_with_all = ["Given", "config"])]
    peer: Option<SocketAddr>,
    /// Match the given facts against this file, with no daemon.
    #[arg(long, short, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    format: Format,
    #[command(flatten, next_help_heading = "Facts, in place of a connection")]
    given: Given,
}

#[derive(Args)]
struct Given {
    #[arg(long)]
    topic: Option<String>,
    #[arg(long)]
    partition: Option<u32>,
    /// produce or fetch.
    #[arg(long)]
    direction: Option<Direction>,
    #[arg(long)]
    group: Option<String>,
    #[arg(long)]
    client_id: Option<String>,
    #[arg(long)]
    user: Option<String>,
    #[arg(long, value_name = "ADDRESS")]
    source: Option<IpAddr>,
    #[arg(long, value_name = "PORT")]
    listener: Option<u16>,
    #[arg(long, value_name = "HOST")]
    sni: Option<String>,
    #[arg(long, value_name = "RECORDS")]
    lag: Option<u64>,
    /// The peer of the host's own traffic, which has no other facts.
    #[arg(long, value_name = "ADDRESS", conflicts_with_all = [
        "topic", "partition", "direction", "group", "client_id", "user", "source", "listener", "sni", "lag",
    ])]
    destination: Option<IpAddr>,
}

impl From<Given> for Facts {
    fn from(given: Given) -> Self {
        Self {
            is_peer: false,
            network: None,
            source: given.source.map(|address| address.to_canonical()),
            listener: given.listener,
            sni: given.sni.map(|name| name.to_ascii_lowercase().as_str().into()),
            user: given.user.as_deref().map(|user| config::without_principal_type(user).into()),
            client_id: given.client_id.as_deref().map(Name::from),
            group: given.group.as_deref().map(Name::from),
            topic: given.topic.as_deref().map(Name::from),
            partition: given.partition,
            direction: given.direction,
            lag: given.lag,
            destination: given.destination.map(|address| address.to_canonical().into()),
        }
    }
}

impl Explain {
    pub fn run(self, state_dir: &Path) -> Result<()> {
        let explanation: Explanation = match (self.peer, self.config) {
            (Some(peer), _) => ask(state_dir, &Request::ExplainConnection(peer))?,
            (None, Some(file)) => engine::explain_facts(
                &config::load(&file, probes::speed)?.policy,
                &self.given.into(),
            )?,
            (None, None) => ask(state_dir, &Request::ExplainFacts(self.given.into()))?,
        };
        self.format.print(&explanation, report::explanation)
    }
}

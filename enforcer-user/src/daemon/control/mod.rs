//! The control socket: one line of JSON each way, and then the connection closes.

mod client;
mod server;

use std::net::SocketAddr;
use std::time::Duration;

pub use client::{call, is_served};
use serde::{Deserialize, Serialize};
pub use server::{Call, Server};

use crate::model::{Facts, Grouping, Override, WatchId};

const SOCKET: &str = "control.sock";
/// How long either side waits for the other.
const PATIENCE: Duration = Duration::from_secs(15);

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    Status,
    ClusterStatus,
    Connections,
    Topics,
    ExplainConnection(SocketAddr),
    ExplainFacts(Facts),
    /// Of the class with this path.
    Contents(String),
    Watch(WatchId, Grouping),
    /// Answered with the file in force, without its classes.
    Head,
    Set(Vec<Override>),
    /// The overrides of a class, or with none, of the mode.
    Clear(Option<String>),
    ClearAll,
    Reload,
    /// Answered with the interface's name.
    Detach,
}

impl Request {
    pub fn changes_anything(&self) -> bool {
        matches!(self, Self::Set(_) | Self::Clear(_) | Self::ClearAll | Self::Reload | Self::Detach)
    }
}

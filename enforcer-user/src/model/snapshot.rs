//! What `status` and `reload` report. These types are also their JSON.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::*;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Colours {
    pub green: Bytes,
    pub yellow: Bytes,
    pub red: Bytes,
}

impl Colours {
    pub fn total(self) -> Bytes {
        self.green + self.yellow + self.red
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LinkSummary {
    pub capacity: Rate,
    pub usable: Rate,
}

/// The answer of `status`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    pub interface: String,
    #[serde(default)]
    pub mode: Mode,
    pub link: PerDirection<LinkSummary>,
    /// A parent's figures are the sums of its children's, or of its copies', which follow it.
    pub classes: Vec<ClassStatus>,
    /// Topic ids in use whose names are not known, and which no `topic` rule can therefore match.
    pub unnamed_topics: usize,
    /// The brokers whose agents are connected.
    #[serde(default)]
    pub agents: Vec<ProcessId>,
    #[serde(default)]
    pub tls: Vec<TlsStatus>,
    /// The most that may be borrowed to produce, while that gives way to replication.
    #[serde(default)]
    pub produce_borrowing: Option<Rate>,
    #[serde(default)]
    pub broker: BrokerCondition,
    /// The payload of clients that have shown no client id, user or topic.
    #[serde(default)]
    pub unidentified: PerDirection<Bytes>,
    #[serde(default)]
    pub overrides: Vec<OverrideStatus>,
    #[serde(default)]
    pub configuration: ConfigurationStatus,
    #[serde(flatten)]
    pub health: Health,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ConfigurationStatus {
    /// Of what the file in force says, whatever its comments and layout. It has 48 bits, so that a
    /// metric holds it exactly.
    pub hash: u64,
    pub reloads: u64,
    pub failed_reloads: u64,
    pub last_reload_failed: bool,
}

/// A client listener that only an agent can see into.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TlsStatus {
    pub port: u16,
    pub has_agent: bool,
    pub identified: Portion,
    /// Known by listener, source and SNI alone.
    pub unidentified: Portion,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Portion {
    pub connections: usize,
    pub rate: PerDirection<Rate>,
}

impl fmt::Display for TlsStatus {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Portion { connections, rate } = self.unidentified;
        write!(
            f,
            "port {} has TLS and {} agent, and {connections} of {} connections are unidentified ({} produced, {} fetched)",
            self.port,
            if self.has_agent { "an" } else { "no" },
            connections + self.identified.connections,
            rate.produce,
            rate.fetch
        )
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Health {
    /// Counts of what did not go as it should, since the start.
    pub troubles: BTreeMap<String, u64>,
    /// What is not as it should be now, and could not be repaired.
    #[serde(default)]
    pub faults: Vec<String>,
}

/// The answer of `reload`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reloaded {
    pub classes: usize,
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ClassStatus {
    pub path: String,
    #[serde(default)]
    pub parent: Option<String>,
    #[serde(default)]
    pub is_copy: bool,
    pub weight: u32,
    /// If it is the cluster, the reservations and limits here are this broker's parts.
    #[serde(default)]
    pub scope: Scope,
    pub connections: usize,
    #[serde(flatten)]
    pub frequencies: Frequencies,
    #[serde(flatten)]
    pub directions: PerDirection<Traffic>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Traffic {
    /// Over the last second.
    pub rate: Rate,
    pub reservation: Rate,
    pub limit: Option<Rate>,
    pub bytes: Colours,
    /// The part of the red bytes that passed ahead of the class's rate.
    pub credit: Bytes,
    pub backlog: Bytes,
    pub drops: u64,
    /// In the produce direction, where they travel: so far, and over the last second.
    pub requests: u64,
    pub requests_per_second: u64,
    /// Connections that were reset for being over a limit.
    pub disconnects: u64,
    /// For a parent, the longest below it.
    pub queue_delay_seconds: f64,
    pub held_back: Option<Reason>,
    /// For the reasons that there have been.
    pub held_back_seconds: BTreeMap<Reason, f64>,
    /// While it wanted more.
    pub below_reservation_seconds: f64,
    /// Busy connections that are so slow that a client at its defaults may time out.
    pub near_timeout: u32,
}

/// Why a class, or something in it, gets less than it wants. Of several, the first is shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    OwnLimit,
    ParentLimit,
    SoftLimit,
    LinkFull,
    Replication,
    BrokerLatency,
    DiskFree,
    RequestRate,
    WarmUp,
    MutationRate,
    ConnectionRate,
    ChildLimit,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

//! The answers of `connections`, `topics` and `explain`. These types are also their JSON, and every
//! name in them is already escaped.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use super::{Bytes, PerDirection, Rate, Reason};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ConnectionStatus {
    pub peer: SocketAddr,
    pub listener: u16,
    pub tls: bool,
    /// The broker's agent has told who it is.
    #[serde(default)]
    pub agent: bool,
    /// Its handshake was not seen, so its SNI cannot be known, and only the agent knows its user.
    pub met_mid_stream: bool,
    pub sni: Option<String>,
    pub user: Option<String>,
    pub client_id: Option<String>,
    pub software: Option<String>,
    /// More than one means that they cannot be told apart.
    pub groups: Vec<String>,
    /// The busiest first.
    pub topics: Vec<String>,
    pub class: String,
    /// Its topics belong to more than one class.
    pub mixed: bool,
    pub rate: PerDirection<Rate>,
    /// Records, over all partitions that it fetches.
    pub lag: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TopicStatus {
    pub topic: String,
    #[serde(flatten)]
    pub total: Throughput,
    pub partitions: Vec<PartitionStatus>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PartitionStatus {
    pub partition: u32,
    #[serde(flatten)]
    pub total: Throughput,
}

/// Of record batches, without the requests around them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Throughput {
    pub rate: PerDirection<Rate>,
    pub bytes: PerDirection<Bytes>,
    /// Records that the furthest-behind reader of each partition has yet to fetch.
    pub lag: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Explanation {
    pub class: String,
    pub facts: Vec<Fact>,
    /// From the top of the tree down.
    pub steps: Vec<Decision>,
    /// For a connection whose topics belong to several classes: each one's part of its recent bytes.
    pub mix: Vec<(String, f64)>,
    /// The lowest on its class or above it. If no direction is given, each is that of such traffic.
    #[serde(default)]
    pub limit: PerDirection<Option<AppliedLimit>>,
    /// None without a daemon.
    pub held_back: Option<PerDirection<Hold>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fact {
    pub key: String,
    pub value: Option<String>,
    /// Where it came from, or why it is not known.
    pub source: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Decision {
    pub class: String,
    pub reason: String,
}

/// What keeps a class from getting more.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "by", rename_all = "snake_case")]
pub enum Hold {
    Nothing,
    OwnLimit {
        limit: Rate,
    },
    ParentLimit {
        class: String,
        limit: Rate,
    },
    SoftLimit {
        class: String,
        limit: Rate,
    },
    LinkFull {
        share: Rate,
    },
    Replication {
        share: Rate,
    },
    /// One of the rates that are not of bytes, `warm_up` or `protect`.
    Protection {
        reason: Reason,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AppliedLimit {
    pub class: String,
    pub rate: Rate,
}

/// What is in a class and below it, for `top`. Each list has only the busiest, and those first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Contents {
    pub connections: Vec<ConnectionStatus>,
    /// With this class's part of their traffic.
    pub topics: Vec<(String, PerDirection<Rate>)>,
}

//! What the daemons of a cluster tell each other, and what `status --cluster` makes of it.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Name, PathHash, PerDirection, Rate, Scope};

/// The client id of the daemon's own connections.
pub const CLIENT_ID: &str = "kafka-enforcer";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct BrokerId(pub i32);

impl fmt::Display for BrokerId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Whether a class wants more than it gets on a broker, and what keeps it from that.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Want {
    #[default]
    Content,
    /// The link is full, or a class above it is at its limit.
    Crowded,
    /// So is this one, and the link has no room for its part of a cluster's reservation.
    Short,
    /// Its own limit.
    Limited,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Demand {
    pub rate: Rate,
    pub want: Want,
}

/// All that one daemon has to tell. Each replaces the one before.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bulletin {
    pub broker: BrokerId,
    /// How far its writer had read the partition that it is in. This stands in for a clock.
    pub position: u64,
    /// Until its next.
    pub interval: Duration,
    /// A hash of what must be the same on every broker.
    pub configuration: u64,
    /// Of the classes that have traffic.
    pub demands: Vec<(PathHash, PerDirection<Demand>)>,
}

/// A topic, and the leader of each partition that has one.
pub type TopicLeaders = (Name, Vec<BrokerId>);

/// How many partitions each broker leads.
pub type Led = BTreeMap<BrokerId, u32>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Leadership {
    pub of_all: Led,
    /// For the classes that are about certain topics.
    pub by_class: HashMap<PathHash, Led>,
}

/// What comes of the exchange.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum News {
    /// Those that are in the cluster now. This daemon's own may not be.
    Brokers {
        own: Option<BrokerId>,
        live: Vec<BrokerId>,
    },
    Leadership(Leadership),
    Posted {
        partition: u32,
        offset: u64,
        bulletin: Bulletin,
    },
    /// A record in the topic is no bulletin.
    Malformed,
    Failure(String),
}

/// The answer of `status --cluster`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ClusterStatus {
    pub brokers: Vec<BrokerStatus>,
    pub classes: Vec<ClusterClass>,
    pub faults: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BrokerStatus {
    pub id: BrokerId,
    pub is_own: bool,
    /// None if its daemon has never been heard.
    pub silent_seconds: Option<f64>,
    /// Its traffic is then left out.
    pub is_stale: bool,
    pub has_other_configuration: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClusterClass {
    pub path: String,
    pub scope: Scope,
    #[serde(flatten)]
    pub directions: PerDirection<ClusterTraffic>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClusterTraffic {
    pub rate: Rate,
    /// As the file has them.
    pub reservation: Rate,
    pub limit: Option<Rate>,
    /// Those where it has traffic.
    pub brokers: Vec<BrokerDemand>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BrokerDemand {
    pub id: BrokerId,
    #[serde(flatten)]
    pub demand: Demand,
}

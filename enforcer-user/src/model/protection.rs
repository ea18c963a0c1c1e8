//! What protects a broker whose bottleneck is not its link.

use std::fmt;
use std::ops::RangeInclusive;
use std::time::Duration;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::{Bytes, ClassId, PathHash};

/// Millionths of an event a second. Its JSON is in whole events.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "f64", from = "f64")]
pub struct Frequency(pub u64);

impl Frequency {
    /// Those that the file takes.
    pub const RANGE: RangeInclusive<f64> = 1e-3..=1e6;
}

impl From<f64> for Frequency {
    fn from(per_second: f64) -> Self {
        Self((per_second * 1e6).round() as u64)
    }
}

impl From<Frequency> for f64 {
    fn from(frequency: Frequency) -> Self {
        frequency.0 as f64 / 1e6
    }
}

impl fmt::Display for Frequency {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}/s", f64::from(*self))
    }
}

/// The most that a class may do of what is not counted in bytes, on this broker.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Frequencies {
    pub request_rate: Option<Frequency>,
    pub connection_rate: Option<Frequency>,
    /// Partitions created or deleted.
    pub mutation_rate: Option<Frequency>,
}

impl Frequencies {
    /// Those that are set, with their keys.
    pub fn listed(self) -> impl Iterator<Item = (&'static str, Frequency)> {
        let all = [
            ("request_rate", self.request_rate),
            ("connection_rate", self.connection_rate),
            ("mutation_rate", self.mutation_rate),
        ];
        all.into_iter().filter_map(|(key, rate)| Some((key, rate?)))
    }
}

/// An amount of free space.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Watermark {
    Percent(f64),
    Bytes(Bytes),
}

impl Watermark {
    pub fn of(self, volume: Volume) -> Bytes {
        match self {
            Self::Percent(percent) => Bytes((volume.size.0 as f64 * percent / 100.0) as u64),
            Self::Bytes(bytes) => bytes,
        }
    }
}

impl fmt::Display for Watermark {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Percent(percent) => write!(f, "{percent}%"),
            Self::Bytes(bytes) => bytes.fmt(f),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Watermarks {
    pub slow: Watermark,
    pub stop: Watermark,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Protection {
    pub latency: Option<Duration>,
    pub disk_free: Option<Watermarks>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Volume {
    pub size: Bytes,
    pub free: Bytes,
}

/// What a request does to a topic's partitions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mutation {
    AtLeast(u32),
    Delete,
}

/// The connection rates that hold for the clients of one network on one listener.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entrance {
    pub port: u16,
    pub source: IpNet,
    pub leaf: ClassId,
    pub gates: Vec<Gate>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gate {
    /// The same through reloads and restarts.
    pub id: PathHash,
    pub rate: Frequency,
    /// Whether each source, and each listener, has that rate for itself.
    pub by_source: bool,
    pub by_listener: bool,
}

/// How the broker fares, as far as `protect` has it watched.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct BrokerCondition {
    pub latency: Option<Latency>,
    pub disk: Option<Disk>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Latency {
    pub seconds: f64,
    pub target_seconds: f64,
    /// The most that may be borrowed in each direction, while that is less than the link.
    pub borrowing: Option<super::Rate>,
}

/// Of the volume that is closest to its watermarks.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Disk {
    #[serde(flatten)]
    pub volume: Volume,
    /// From 1 at the `slow` watermark and above to 0 at `stop` and below.
    pub room: f64,
}

impl Disk {
    pub fn is_low(self) -> bool {
        self.room < 1.0
    }

    pub fn is_full(self) -> bool {
        self.room <= 0.0
    }
}

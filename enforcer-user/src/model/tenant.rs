//! What `suggest` watches.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::{Name, PerDirection, Rate};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
pub enum Grouping {
    Application,
    User,
    #[value(name = "client_id", alias = "client-id")]
    ClientId,
    Group,
    Topic,
}

/// Client ids are without their trailing counters.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Tenant {
    User(Name),
    Group(Name),
    Topic(Name),
    ClientId(Name),
    /// With the client id, which is a library's default, if that is known.
    Source(IpAddr, Option<Name>),
}

/// Tells one caller's watch from another's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct WatchId(pub u64);

/// One second of traffic.
pub type Sample = Vec<(Tenant, PerDirection<Rate>)>;

/// What a watch has seen since it was last asked.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Watched {
    pub seconds: Vec<Sample>,
    /// Whether anything is being slowed down, and so wants more than is seen.
    pub is_held_back: bool,
}

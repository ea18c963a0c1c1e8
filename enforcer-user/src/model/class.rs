//! A class, and what it is promised and allowed.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use enforcer_ebpf::maps::{
    CONTROL_CLASS, CONTROLLER_CLASS, CREDIT_CLASS, HOST_CLASS, REPLICATION_CLASS,
};
use serde::{Deserialize, Serialize};

use super::{
    Bytes, Direction, Frequencies, Name, NameKey, PathHash, PerDirection, Rate, Rule, stable_hash,
};

/// A class's position in [`super::Policy::classes`], and in the kernel's maps. The copies that `each`
/// makes come after the policy's own classes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClassId(pub u32);

impl ClassId {
    pub const CONTROL: Self = Self(CONTROL_CLASS);
    pub const HOST: Self = Self(HOST_CLASS);
    pub const CONTROLLER: Self = Self(CONTROLLER_CLASS);
    pub const REPLICATION: Self = Self(REPLICATION_CLASS);
    pub const CREDIT: Self = Self(CREDIT_CLASS);
    pub const SYSTEM: [Self; 5] =
        [Self::CONTROL, Self::HOST, Self::CONTROLLER, Self::REPLICATION, Self::CREDIT];

    pub fn index(self) -> usize {
        self.0 as usize
    }

    pub fn is_system(self) -> bool {
        self.index() < Self::SYSTEM.len()
    }

    pub fn precedence(self) -> Precedence {
        match self {
            Self::CONTROL | Self::CONTROLLER => Precedence::Urgent,
            Self::REPLICATION => Precedence::Replication,
            _ => Precedence::Ordinary,
        }
    }
}

/// Who borrows first, whatever the classes' priorities. The kernel keeps this order by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Precedence {
    Urgent,
    Replication,
    Ordinary,
}

#[derive(Debug)]
pub struct Class {
    /// Such as `payments/orders`.
    pub path: String,
    pub parent: Option<ClassId>,
    /// In the order in which they are tried, so the level's default is last. Only a class without
    /// children holds connections.
    pub children: Vec<ClassId>,
    /// Any one must hold. A class with none matches what its children do.
    pub rules: Vec<Rule>,
    pub terms: Terms,
    pub scope: Scope,
    pub each: Option<Each>,
    /// Whether its connections are reset, rather than made to wait for a limit.
    pub disconnects: bool,
}

impl Class {
    pub fn hash(&self) -> PathHash {
        PathHash(stable_hash(&self.path))
    }

    /// Its own, and those of its copies.
    pub fn frequencies(&self) -> impl Iterator<Item = Frequencies> {
        self.each.iter().map(|each| each.frequencies).chain([self.terms.frequencies])
    }
}

/// What a class's reservation and limits are for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    #[default]
    Broker,
    Cluster,
}

/// What a class is promised, and what it is allowed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Terms {
    pub reservation: PerDirection<Rate>,
    pub weight: u32,
    pub priority: i32,
    pub limit: PerDirection<Option<Rate>>,
    pub soft_limit: PerDirection<Option<Rate>>,
    pub burst: PerDirection<Option<Bytes>>,
    pub frequencies: Frequencies,
    pub warm_up: Option<Duration>,
}

impl Terms {
    /// Those that `scope: cluster` splits. The order is part of a bulletin's hash of the configuration.
    pub fn rates(&self) -> impl Iterator<Item = Option<Rate>> {
        Direction::BOTH
            .into_iter()
            .flat_map(|one| [Some(self.reservation[one]), self.limit[one], self.soft_limit[one]])
    }
}

impl Default for Terms {
    fn default() -> Self {
        let (reservation, limit, soft_limit, burst, frequencies, warm_up) = Default::default();
        Self { reservation, weight: 1, priority: 0, limit, soft_limit, burst, frequencies, warm_up }
    }
}

/// How a class is divided among names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Each {
    pub by: Vec<EachKey>,
    /// For each copy.
    pub limit: PerDirection<Option<Rate>>,
    pub frequencies: Frequencies,
    /// For the copies that `set` has given other terms, by their names as they print.
    pub overridden: BTreeMap<String, Terms>,
}

impl Each {
    pub fn new(by: Vec<EachKey>, limit: PerDirection<Option<Rate>>) -> Self {
        Self { by, limit, frequencies: Frequencies::default(), overridden: BTreeMap::new() }
    }

    /// What a copy goes by in its path. Connections that have no copy of their own share one.
    pub fn label(name: Option<&Name>) -> String {
        name.map_or("(others)".into(), Name::to_string)
    }

    pub fn terms(&self, label: &str) -> Terms {
        self.overridden.get(label).copied().unwrap_or(Terms {
            limit: self.limit,
            frequencies: self.frequencies,
            ..Terms::default()
        })
    }

    /// Whether a connection's copy depends on where most of its records go.
    pub fn follows_records(&self) -> bool {
        self.by.iter().any(|key| matches!(key, EachKey::Name(NameKey::Topic) | EachKey::Partition))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EachKey {
    Application,
    Name(NameKey),
    Source,
    Listener,
    Partition,
}

impl EachKey {
    pub const ALL: [Self; 9] = [
        Self::Application,
        Self::Name(NameKey::User),
        Self::Name(NameKey::ClientId),
        Self::Name(NameKey::Group),
        Self::Name(NameKey::Topic),
        Self::Partition,
        Self::Source,
        Self::Listener,
        Self::Name(NameKey::Sni),
    ];
}

impl fmt::Display for EachKey {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Application => f.write_str("application"),
            Self::Name(key) => key.fmt(f),
            Self::Source => f.write_str("source"),
            Self::Listener => f.write_str("listener"),
            Self::Partition => f.write_str("partition"),
        }
    }
}

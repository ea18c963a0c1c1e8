//! A configuration that has passed its checks.

use std::collections::BTreeMap;
use std::fmt;
use std::net::SocketAddr;
use std::ops::Index;
use std::path::PathBuf;
use std::time::Duration;

use enforcer_ebpf::maps::{
    CONTROL_CLASS, CONTROLLER_CLASS, CREDIT_CLASS, HOST_CLASS, REPLICATION_CLASS,
};
use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::*;

/// A class's position in [`Policy::classes`], and in the kernel's maps. The copies that `each`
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Client,
    Replication,
    Controller,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Listener {
    pub port: u16,
    pub role: Role,
    pub tls: bool,
}

impl Listener {
    /// Whether its frames are parsed.
    pub fn is_read(self) -> bool {
        self.role == Role::Client && !self.tls
    }
}

/// How the daemon may ask the cluster.
#[derive(Debug)]
pub struct ClusterAccess {
    /// Each as `host:port`. If there is none, `properties` has them.
    pub bootstrap: Vec<String>,
    pub properties: Option<PathBuf>,
    /// None if the daemons exchange nothing.
    pub usage_topic: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    #[default]
    Enforce,
    /// Count and colour, but touch no qdisc and no packet.
    Observe,
}

#[derive(Debug)]
pub struct Policy {
    pub interface: String,
    pub mode: Mode,
    /// Whose members may ask the daemon, by name or number.
    pub socket_group: Option<String>,
    /// Whose agent may report, by name or number. If none, it is the listeners' owner.
    pub broker_user: Option<String>,
    pub capacity: PerDirection<Capacity>,
    pub dscp: bool,
    pub protect: Protection,
    /// Where they are served.
    pub metrics: Option<SocketAddr>,
    pub listeners: Vec<Listener>,
    pub log_dirs: Vec<PathBuf>,
    pub cluster: Option<ClusterAccess>,
    /// Other brokers, beside those that the cluster names.
    pub peers: Vec<IpNet>,
    pub replication_factor: Option<u32>,
    /// The system classes, then the tree with each parent before its children.
    pub classes: Vec<Class>,
    /// The configured top level, its default last.
    pub top: Vec<ClassId>,
}

impl Policy {
    pub fn ids(&self) -> impl DoubleEndedIterator<Item = ClassId> + use<> {
        (0..self.classes.len() as u32).map(ClassId)
    }

    pub fn leaves(&self) -> impl Iterator<Item = ClassId> {
        self.ids().filter(|&id| self[id].children.is_empty())
    }

    /// In the order in which tables list them.
    pub fn shown(&self) -> impl Iterator<Item = ClassId> {
        let configured = self.ids().filter(|id| !id.is_system());
        configured.chain(ClassId::SYSTEM).filter(|&id| self.is_in_use(id))
    }

    /// `id`, its parent, and so on up.
    pub fn lineage(&self, id: ClassId) -> impl Iterator<Item = ClassId> + Clone {
        std::iter::successors(Some(id), |&id| self[id].parent)
    }

    /// What the configured classes can count on together.
    pub fn usable(&self, direction: Direction) -> Rate {
        let reserved = ClassId::SYSTEM.map(|id| self[id].terms.reservation[direction]);
        self.capacity[direction].shaped() - reserved.into_iter().sum()
    }

    /// How many followers each record that is produced here goes to, as far as the file says.
    pub fn followers(&self) -> u64 {
        self.replication_factor.map_or(0, |factor| u64::from(factor) - 1)
    }

    /// What replication needs in each direction for what is `produced` here, if the other brokers
    /// take as much.
    pub fn copies_of(&self, produced: Rate) -> Rate {
        produced.scaled(self.followers(), 1)
    }

    /// What `siblings` reserve of this broker's link, whatever the others do.
    pub fn reserved_here(&self, siblings: &[ClassId], direction: Direction) -> Rate {
        let local = siblings.iter().filter(|&&id| self[id].scope == Scope::Broker);
        local.map(|&id| self[id].terms.reservation[direction]).sum()
    }

    pub fn usage_topic(&self) -> Option<&str> {
        self.cluster.as_ref()?.usage_topic.as_deref()
    }

    fn has_role(&self, role: Role) -> bool {
        self.listeners.iter().any(|listener| listener.role == role)
    }

    fn knows_peers(&self) -> bool {
        self.cluster.is_some() || !self.peers.is_empty()
    }

    /// Whether brokers replicate through the listeners of clients, and are told apart by address.
    pub fn shares_listeners(&self) -> bool {
        self.knows_peers() && !self.has_role(Role::Replication)
    }

    /// False for a system class that nothing leads to.
    pub fn is_in_use(&self, id: ClassId) -> bool {
        match id {
            ClassId::CONTROLLER => self.has_role(Role::Controller),
            ClassId::REPLICATION => self.has_role(Role::Replication) || self.knows_peers(),
            _ => true,
        }
    }

    /// The port of a connection's listener: the broker's own, or else that of the peer it called.
    pub fn listener_of(&self, endpoints: &Endpoints) -> u16 {
        let (local, peer) = (endpoints.local.port(), endpoints.peer.port());
        if self.role(local).is_some() { local } else { peer }
    }

    /// None if neither end is on a listener. A broker calls a peer's only to replicate.
    pub fn listener_at(&self, endpoints: &Endpoints) -> Option<Listener> {
        self.listener(endpoints.local.port()).or_else(|| {
            let called = self.listener(endpoints.peer.port())?;
            match called.role {
                Role::Client => self
                    .shares_listeners()
                    .then_some(Listener { role: Role::Replication, ..called }),
                Role::Replication | Role::Controller => Some(called),
            }
        })
    }

    pub fn listener(&self, port: u16) -> Option<Listener> {
        self.listeners.iter().copied().find(|listener| listener.port == port)
    }

    pub fn role(&self, port: u16) -> Option<Role> {
        self.listener(port).map(|listener| listener.role)
    }

    pub fn is_tls(&self, port: u16) -> bool {
        self.listener(port).is_some_and(|listener| listener.tls)
    }

    /// Whether any class, or its copies, has such a rate.
    pub fn has(&self, rate: impl Fn(Frequencies) -> Option<Frequency>) -> bool {
        self.classes.iter().flat_map(Class::frequencies).any(|all| rate(all).is_some())
    }

    /// Where a connection goes of which nothing is known.
    pub fn default_class(&self) -> ClassId {
        let defaults = std::iter::successors(self.top.last(), |&&id| self[id].children.last());
        *defaults.last().expect("every level has a default")
    }
}

impl Index<ClassId> for Policy {
    type Output = Class;

    fn index(&self, id: ClassId) -> &Class {
        &self.classes[id.index()]
    }
}

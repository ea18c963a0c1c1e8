//! A configuration that has passed its checks.

use std::net::SocketAddr;
use std::ops::Index;
use std::path::PathBuf;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::*;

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

impl Mode {
    pub fn doing(self) -> &'static str {
        match self {
            Self::Enforce => "enforcing",
            Self::Observe => "observing",
        }
    }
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

    /// False for a system class that nothing leads to.
    pub fn is_in_use(&self, id: ClassId) -> bool {
        match id {
            ClassId::CONTROLLER => self.has_role(Role::Controller),
            ClassId::REPLICATION => self.has_role(Role::Replication) || self.knows_peers(),
            _ => true,
        }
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

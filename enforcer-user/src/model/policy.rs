//! A configuration that has passed its checks.

use std::collections::BTreeSet;
use std::ops::Index;
use std::path::PathBuf;

use enforcer_ebpf::maps::{CONTROL_CLASS, HOST_CLASS};
use ipnet::IpNet;

use super::{Capacity, Condition, PerDirection, Rate, Rule};

/// A class's position in [`Policy::classes`], and in the kernel's maps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClassId(pub u32);

impl ClassId {
    pub const CONTROL: Self = Self(CONTROL_CLASS);
    pub const HOST: Self = Self(HOST_CLASS);

    pub fn index(self) -> usize {
        self.0 as usize
    }

    pub fn is_system(self) -> bool {
        self == Self::CONTROL || self == Self::HOST
    }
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
    pub reservation: PerDirection<Rate>,
    pub weight: u32,
    pub limit: PerDirection<Option<Rate>>,
}

#[derive(Clone, Copy, Debug)]
pub struct Listener {
    pub port: u16,
    pub tls: bool,
}

/// How the daemon may ask the cluster.
#[derive(Debug)]
pub struct ClusterAccess {
    /// Each as `host:port`. If there is none, `properties` has them.
    pub bootstrap: Vec<String>,
    pub properties: Option<PathBuf>,
}

#[derive(Debug)]
pub struct Policy {
    pub interface: String,
    pub capacity: PerDirection<Capacity>,
    pub listeners: Vec<Listener>,
    pub log_dirs: Vec<PathBuf>,
    pub cluster: Option<ClusterAccess>,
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

    /// `id`, its parent, and so on up.
    pub fn lineage(&self, id: ClassId) -> impl Iterator<Item = ClassId> + Clone {
        std::iter::successors(Some(id), |&id| self[id].parent)
    }

    pub fn is_tls(&self, port: u16) -> bool {
        self.listeners.iter().any(|listener| listener.port == port && listener.tls)
    }

    fn conditions(&self) -> impl Iterator<Item = &Condition> {
        self.classes.iter().flat_map(|class| &class.rules).flat_map(Rule::conditions)
    }

    /// Every network that a `destination` names.
    pub fn destinations(&self) -> BTreeSet<IpNet> {
        let networks = self.conditions().filter_map(|one| {
            if let Condition::Destination(networks) = one { Some(networks) } else { None }
        });
        networks.flatten().copied().collect()
    }

    /// Every number that a `lag_above` names, in order.
    pub fn lag_thresholds(&self) -> Vec<u64> {
        let lags = self.conditions().filter_map(|one| {
            if let Condition::LagAbove(records) = one { Some(*records) } else { None }
        });
        BTreeSet::from_iter(lags).into_iter().collect()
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

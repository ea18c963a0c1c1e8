//! A configuration that has passed its checks.

use std::ops::Index;
use std::path::PathBuf;

use enforcer_ebpf::maps::{CONTROL_CLASS, HOST_CLASS};

use super::{Capacity, PerDirection, Rate, Rule};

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

#[derive(Debug)]
pub struct Policy {
    pub interface: String,
    pub capacity: PerDirection<Capacity>,
    pub listeners: Vec<u16>,
    pub log_dirs: Vec<PathBuf>,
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

//! The classes that share a link: the policy's, and below those with `each`, their copies.

use std::ops::Index;

use crate::model::{Capacity, ClassId, Direction, Each, Name, PerDirection, Policy, Rate, Terms};

#[derive(Debug)]
pub struct Node {
    pub parent: Option<ClassId>,
    pub children: Vec<ClassId>,
    pub terms: Terms,
    pub is_copy: bool,
    /// Whether only the host's own traffic can be in it.
    pub is_for_host: bool,
}

/// Parents come before their children. It only grows: a copy that is no longer needed is reused.
#[derive(Debug)]
pub struct Tree {
    pub capacity: PerDirection<Capacity>,
    /// The system classes included.
    pub top: Vec<ClassId>,
    nodes: Vec<Node>,
}

pub fn copy_terms(policy: &Policy, class: ClassId, name: Option<&Name>) -> Terms {
    policy[class].each.as_ref().map(|each| each.terms(&Each::label(name))).unwrap_or_default()
}

impl Tree {
    /// Each class with `each` starts with one copy, for connections that have no other.
    pub fn new(policy: &Policy) -> Self {
        let node = |id: ClassId| Node {
            parent: policy[id].parent,
            children: policy[id].children.clone(),
            terms: policy[id].terms,
            is_copy: false,
            is_for_host: policy.lineage(id).any(|above| {
                let rules = &policy[above].rules;
                !rules.is_empty() && rules.iter().all(|rule| rule.is_for_host())
            }),
        };
        let mut tree = Self {
            capacity: policy.capacity,
            top: policy.ids().filter(|&id| policy[id].parent.is_none()).collect(),
            nodes: policy.ids().map(node).collect(),
        };
        for id in policy.ids().filter(|&id| policy[id].each.is_some()) {
            tree.add_copy(id, copy_terms(policy, id, None));
        }
        tree
    }

    pub fn add_copy(&mut self, class: ClassId, terms: Terms) -> ClassId {
        let id = ClassId(self.nodes.len() as u32);
        self.nodes.push(Node {
            parent: Some(class),
            children: Vec::new(),
            terms,
            is_copy: true,
            is_for_host: self[class].is_for_host,
        });
        self.nodes[class.index()].children.push(id);
        id
    }

    pub fn set_terms(&mut self, id: ClassId, terms: Terms) {
        self.nodes[id.index()].terms = terms;
    }

    pub fn lift_copy_limits(&mut self) {
        self.nodes
            .iter_mut()
            .filter(|node| node.is_copy)
            .for_each(|copy| copy.terms = Terms::default());
    }

    /// The leaf for what the rules put in `class`, if it has no copy of its own.
    pub fn leaf_of(&self, class: ClassId) -> ClassId {
        self[class].children.first().copied().unwrap_or(class)
    }

    pub fn size(&self) -> usize {
        self.nodes.len()
    }

    pub fn ids(&self) -> impl DoubleEndedIterator<Item = ClassId> + use<> {
        (0..self.nodes.len() as u32).map(ClassId)
    }

    pub fn leaves(&self) -> impl Iterator<Item = ClassId> {
        self.ids().filter(|&id| self[id].children.is_empty())
    }

    /// `id`, its parent, and so on up.
    pub fn lineage(&self, id: ClassId) -> impl Iterator<Item = ClassId> + Clone {
        std::iter::successors(Some(id), |&id| self[id].parent)
    }

    /// By [`ClassId`]: the `join` of what `of_leaf` gives for all leaves at and below each class.
    pub fn gather<T: Copy + Default>(
        &self,
        of_leaf: impl Fn(ClassId) -> T,
        join: impl Fn(T, T) -> T,
    ) -> Vec<T> {
        let mut all = vec![T::default(); self.size()];
        for leaf in self.leaves() {
            let own = of_leaf(leaf);
            self.lineage(leaf).for_each(|id| all[id.index()] = join(all[id.index()], own));
        }
        all
    }

    /// Adds up the `rate` of the configured top level: what lies within its reservations, and the rest.
    pub fn split_by_reservation(
        &self,
        direction: Direction,
        rate: impl Fn(ClassId) -> Rate,
    ) -> (Rate, Rate) {
        self.top.iter().filter(|id| !id.is_system()).fold(
            (Rate::ZERO, Rate::ZERO),
            |(reserved, borrowed), &id| {
                let (all, reservation) = (rate(id), self[id].terms.reservation[direction]);
                (reserved + all.min(reservation), borrowed + (all - reservation))
            },
        )
    }

    /// The lowest limit on `id` or above it.
    pub fn tightest_limit(&self, id: ClassId, direction: Direction) -> Option<Rate> {
        self.lineage(id).filter_map(|above| self[above].terms.limit[direction]).min()
    }
}

impl Index<ClassId> for Tree {
    type Output = Node;

    fn index(&self, id: ClassId) -> &Node {
        &self.nodes[id.index()]
    }
}

//! One direction's loop, from the kernel's readings to ceilings, turns and pressures.

mod debts;
mod impatience;
mod ledger;
pub mod mutations;
pub mod outlook;
pub mod pressure;
mod requests;
pub mod restraints;
mod trims;
pub mod tuner;
mod upstream;
mod usage;
mod warmth;
mod window;

use std::ops::Add;
use std::time::Instant;

use impatience::Impatience;
use ledger::Ledger;
use outlook::Outlook;
use pressure::Pressures;
use tuner::Tuner;
use usage::Usage;

use super::connections::Connections;
use super::connections::census::Census;
use super::keys::Renumbering;
use super::shape;
use super::tree::Tree;
use crate::model::{Change, ClassId, ClassShape, Direction, Queue, Rate, Reading, Shape};

pub struct Control {
    pub usage: Usage,
    pub outlook: Outlook,
    /// With all changes that have been asked of the kernel.
    pub shape: Shape,
    pub ledger: Ledger,
    planned: usize,
    tuner: Tuner,
    pub pressures: Pressures,
    impatience: Impatience,
}

impl Control {
    /// For a tree that has no named copies yet.
    pub fn new(tree: &Tree, direction: Direction) -> Self {
        let (usage, ledger, tuner, pressures, impatience) = Default::default();
        Self {
            usage,
            outlook: Outlook::new(direction),
            shape: shape::shape(tree, direction),
            ledger,
            planned: tree.size(),
            tuner,
            pressures,
            impatience,
        }
    }

    /// Carries on from `old`, so that a reload forgives no debt and opens no window.
    pub fn succeed(&mut self, old: Self, ids: &Renumbering) {
        (self.usage, self.outlook) = (old.usage, old.outlook);
        (self.ledger, self.tuner) = (old.ledger, old.tuner);
        self.usage.renumber(ids);
        self.outlook.renumber(ids);
        self.tuner.renumber(ids);
        self.ledger.renumber(ids);
    }

    /// How many of the tree's classes it knows.
    pub fn size(&self) -> usize {
        self.shape.classes.len()
    }

    /// Shapes the tree's next copy.
    pub fn add_copy(&mut self, tree: &Tree) -> ClassShape {
        let (id, nth) = (ClassId(self.size() as u32), self.size() - self.planned + 1);
        let parent = &self.shape.classes[tree[id].parent.expect("a copy has a parent").index()];
        let shape = shape::copy(tree, id, self.outlook.direction, parent, nth as u64);
        self.shape.classes.push(shape);
        shape
    }

    /// Follows the new terms of the classes that are `changed`, by [`ClassId`].
    pub fn reshape(&mut self, tree: &Tree, changed: &[bool]) -> Vec<Change> {
        let direction = self.outlook.direction;
        let is_changed = |id: &ClassId| tree.lineage(*id).any(|above| changed[above.index()]);
        let wanted = shape::shape(tree, direction).classes;
        let change = |id: ClassId| {
            let (old, new) = (&mut self.shape.classes[id.index()], wanted[id.index()]);
            // A queue that shrank would drop what it holds.
            let queue = old.queue.zip(new.queue).map(|(old, new)| Queue {
                size: old.size.max(new.size),
                tuning: old.tuning,
                ..new
            });
            let new = ClassShape { queue, ..new };
            (std::mem::replace(old, new) != new).then(|| Change::Reshape(direction, id, new.into()))
        };
        tree.ids().filter(is_changed).filter_map(change).collect()
    }

    /// A copy's new name inherits nothing from the old.
    pub fn start_afresh(&mut self, id: ClassId) {
        self.outlook.forget(id);
        self.ledger.start_afresh(id);
    }

    /// What the configured classes have lately sent beyond their reservations.
    pub fn borrowed(&self, tree: &Tree) -> Rate {
        let sent = tree.gather(|leaf| self.usage.arrivals(leaf), Rate::add);
        tree.split_by_reservation(self.outlook.direction, |id| sent[id.index()]).1
    }

    /// Resets the connections that have waited too long for a limit, where their class wants that.
    pub fn disconnect(&mut self, now: Instant, all: &Connections) -> Vec<Change> {
        let culprits = self.impatience.update(now, all, &self.outlook);
        culprits.iter().for_each(|one| self.ledger.note_disconnect(&all.copies.tree, one.leaf));
        culprits.iter().map(|one| Change::Disconnect(one.state.endpoints)).collect()
    }

    pub fn measure(
        &mut self,
        now: Instant,
        tree: &Tree,
        census: &Census,
        readings: Vec<Reading>,
    ) -> Vec<Change> {
        self.usage.record(now, tree, readings);
        self.outlook.update(now, tree, &self.usage, census);
        self.ledger.update(tree, &self.usage, &self.outlook);
        let (usage, outlook, shapes) = (&self.usage, &self.outlook, &mut self.shape.classes);
        let mut changes = self.pressures.update(tree, usage, outlook, census, shapes);
        changes.extend(self.tuner.retune(tree, usage, outlook, shapes));
        changes
    }
}

//! One direction's loop, from the kernel's readings to ceilings, turns and pressures.

use std::time::Instant;

use super::census::Census;
use super::outlook::Outlook;
use super::pressure::Pressures;
use super::shape;
use super::tree::Tree;
use super::tuner::Tuner;
use super::usage::Usage;
use crate::model::{Change, ClassId, ClassShape, Direction, Reading};

pub struct Control {
    pub usage: Usage,
    pub outlook: Outlook,
    /// By [`ClassId`], as they were installed.
    shapes: Vec<ClassShape>,
    planned: usize,
    tuner: Tuner,
    pressures: Pressures,
}

impl Control {
    pub fn new(tree: &Tree, direction: Direction) -> Self {
        let (shapes, mut tuner) = (shape::shape(tree, direction).classes, Tuner::default());
        shapes.iter().for_each(|shape| tuner.add(shape));
        let (usage, pressures) = Default::default();
        Self {
            usage,
            outlook: Outlook::new(direction),
            planned: shapes.len(),
            shapes,
            tuner,
            pressures,
        }
    }

    /// How many of the tree's classes it knows.
    pub fn size(&self) -> usize {
        self.shapes.len()
    }

    /// Shapes the tree's next copy.
    pub fn add_copy(&mut self, tree: &Tree) -> ClassShape {
        let (id, nth) = (ClassId(self.size() as u32), self.size() - self.planned + 1);
        let parent = &self.shapes[tree[id].parent.expect("a copy has a parent").index()];
        let shape = shape::copy(tree, id, self.outlook.direction, parent, nth as u64);
        self.tuner.add(&shape);
        self.shapes.push(shape);
        shape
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
        let mut changes =
            self.pressures.update(tree, &self.usage, &self.outlook, census, &self.shapes);
        changes.extend(self.tuner.retune(tree, &self.usage, &self.outlook));
        changes
    }
}

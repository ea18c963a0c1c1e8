//! Lets the borrowing of a class with a `warm_up` rise only so fast, and follow its traffic down as slowly.

use std::ops::{Add, BitOr};

use super::usage::Usage;
use crate::engine::keys::Renumbering;
use crate::engine::tree::Tree;
use crate::model::{ClassId, Direction, Rate};

/// The part of what it could borrow that a cold class starts with, and that any has to spare.
const COLD: f64 = 0.05;

/// By [`ClassId`]: the part that each may borrow.
#[derive(Default)]
pub struct Warmth(Vec<Option<f64>>);

impl Warmth {
    pub fn renumber(&mut self, ids: &Renumbering) {
        ids.apply(&mut self.0, None);
    }

    /// Gives the most that each class may have which is not fully warm.
    pub fn update(
        &mut self,
        tree: &Tree,
        direction: Direction,
        usage: &Usage,
        is_hungry: impl Fn(ClassId) -> bool,
    ) -> Vec<(ClassId, Rate)> {
        let warming: Vec<_> =
            tree.ids().filter_map(|id| Some((id, tree[id].terms.warm_up?))).collect();
        // A class starts as warm as its traffic, which takes two readings to tell.
        if warming.is_empty() || usage.interval().is_zero() {
            return Vec::new();
        }
        self.0.resize(tree.size(), None);
        let rates = tree.gather(|leaf| usage.arrivals(leaf), Rate::add);
        let wants_more = tree.gather(is_hungry, bool::bitor);
        let link = tree.capacity[direction].shaped();
        let cap = |(id, time): (ClassId, _)| {
            let (reservation, rate) = (tree[id].terms.reservation[direction], rates[id.index()]);
            let most = tree.tightest_limit(id, direction).unwrap_or(link).min(link) - reservation;
            let used = (rate - reservation).0 as f64 / most.0.max(1) as f64;
            // One that waits for a full link is no warmer for that.
            let (aim, step) = (
                used * if wants_more[id.index()] { 2.0 } else { 1.0 } + COLD,
                usage.interval().div_duration_f64(time),
            );
            let part = self.0[id.index()]
                .map_or(used + COLD, |part| aim.clamp(part - step, part + step))
                .min(1.0);
            self.0[id.index()] = Some(part);
            (part < 1.0).then(|| (id, reservation + most.times(part)))
        };
        warming.into_iter().filter_map(cap).collect()
    }
}

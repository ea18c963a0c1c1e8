//! What classes owe for frames that passed on credit, and how they repay it.
//!
//! A frame is owed by its own class, against that class's share, and by every class above it that
//! has a limit. Each repays with the part of its rate that it does not use.

use std::time::Duration;

use super::usage::Usage;
use crate::engine::keys::Renumbering;
use crate::engine::shape::own_part;
use crate::engine::shares::Share;
use crate::engine::tree::Tree;
use crate::model::{Bytes, ClassId, Direction, Rate};

/// What a class in debt keeps of its limit. It must be little: a client that cannot wait resends
/// the start of its next frame until the debt is paid.
const LEAST_WHILE_OVER_LIMIT: f64 = 1.0 / 16.0;
/// And of a share. Its clients are not told to wait, so they must be able to go on.
const LEAST_WHILE_BORROWING: f64 = 0.5;
/// The last of a debt goes gently, so that a small one is no stop.
const MOST: f64 = 0.75;

#[derive(Clone, Copy, Debug)]
pub struct Debt {
    bytes: Bytes,
    /// What the class may have meanwhile.
    pub allowed: Rate,
    /// How long it must be silent to repay, if it is a limit that it has exceeded.
    pub over_limit: Option<Duration>,
}

/// By [`ClassId`].
#[derive(Default)]
pub struct Debts(Vec<Option<Debt>>);

impl Debts {
    pub fn of(&self, id: ClassId) -> Option<Debt> {
        *self.0.get(id.index())?
    }

    pub fn forgive(&mut self, id: ClassId) {
        self.0.get_mut(id.index()).map(Option::take);
    }

    pub fn renumber(&mut self, ids: &Renumbering) {
        ids.apply(&mut self.0, None);
    }

    /// `offer` is what a leaf may have.
    pub fn update(
        &mut self,
        tree: &Tree,
        direction: Direction,
        usage: &Usage,
        shares: &[Share],
        offer: impl Fn(ClassId) -> Rate,
    ) {
        self.0.resize(tree.size(), None);
        // With all below each: what went on credit, and what went the usual way.
        let mut moved = vec![(0, 0); tree.size()];
        for id in tree.ids().rev() {
            let (own, terms) = (usage.last_moved(id), &tree[id].terms);
            let (borrowed, paced) = (moved[id.index()].0 + own.0.0, moved[id.index()].1 + own.1.0);
            if let Some(parent) = tree[id].parent {
                moved[parent.index()].0 += borrowed;
                moved[parent.index()].1 += paced;
            }
            let rate =
                if tree[id].children.is_empty() { Some(offer(id)) } else { terms.limit[direction] };
            let (Some(rate), before) = (rate, self.of(id).map_or(0, |debt| debt.bytes.0)) else {
                self.forgive(id);
                continue;
            };
            let bytes =
                Bytes((before + borrowed + paced).saturating_sub(rate.during(usage.interval()).0));
            self.0[id.index()] = (before + borrowed > 0 && bytes > Bytes(0)).then(|| {
                let (time, is_limit) = (rate.time_for(bytes), shares[id.index()].bound == Some(id));
                let least = if is_limit { LEAST_WHILE_OVER_LIMIT } else { LEAST_WHILE_BORROWING };
                let allowed = rate.times((MOST - time.as_secs_f64()).max(least));
                let allowed = allowed.max(own_part(terms.reservation[direction])).max(Rate(1));
                Debt { bytes, allowed, over_limit: is_limit.then_some(time) }
            });
        }
    }
}

//! Makes HTB give each class its share.
//!
//! HTB knows no weights above its leaves, and its turns are too coarse for small shares. So turns
//! follow the shares as far as they can, and hungry classes that compete get a ceiling near theirs.
//! Reservations and limits hold without any of this.

use std::time::Duration;

use super::outlook::Outlook;
use super::shape;
use super::tree::Tree;
use super::trims::Trims;
use super::upstream::Upstream;
use super::usage::Usage;
use crate::model::*;

/// HTB sends at least one packet a turn, so quanta below a 64 KiB aggregate and its headers would
/// all count the same.
const MIN_QUANTUM: Bytes = Bytes(72 << 10);
/// How long all turns take together. Every other borrower waits while a leaf has its own.
const ROUND: Duration = Duration::from_millis(4);
/// Above this, a class's packets are so small that it gets less than its limit.
const MAX_FRAMING: f64 = 1.5;
/// How far off a setting may be before it is worth a netlink message.
const LIMIT_TOLERANCE: f64 = 1.002;
const SHARE_TOLERANCE: f64 = 1.01;
const BUSY_QUANTUM_TOLERANCE: f64 = 1.1;
const IDLE_QUANTUM_TOLERANCE: f64 = 3.0;
/// Keeps one round short in a large tree. The rest follow in the next.
const MAX_CHANGES: usize = 128;

/// The turn of a class that borrows `spare`.
pub fn quantum(spare: Rate) -> Bytes {
    framed(spare).during(ROUND).max(MIN_QUANTUM)
}

/// The larger of two numbers over the smaller.
pub fn disparity(a: u64, b: u64) -> f64 {
    a.max(b).max(1) as f64 / a.min(b).max(1) as f64
}

#[derive(Default)]
pub struct Tuner {
    /// What the kernel has, by [`ClassId`].
    ceilings: Vec<Rate>,
    quanta: Vec<Bytes>,
    link: Option<Rate>,
    trims: Trims,
    upstream: Upstream,
}

impl Tuner {
    /// Takes note of the next class.
    pub fn add(&mut self, shape: &ClassShape) {
        self.ceilings.push(shape.ceiling.rate);
        self.quanta.push(shape.queue.map_or(Bytes(0), |queue| queue.quantum));
    }

    pub fn retune(&mut self, tree: &Tree, usage: &Usage, outlook: &Outlook) -> Vec<Change> {
        let (direction, link) = (outlook.direction, tree.capacity[outlook.direction].shaped());
        self.trims.update(tree, self.link.unwrap_or(link), usage, outlook);
        let eased = self.upstream.update(tree, usage, outlook);
        let mut is_pressed = vec![false; tree.size()];
        for id in tree.leaves().filter(|&id| outlook.was_hungry(id)).flat_map(|id| tree.lineage(id))
        {
            is_pressed[id.index()] = true;
        }

        let mut wanted = Vec::new();
        if eased != self.link.replace(eased).unwrap_or(link) {
            wanted.push((f64::INFINITY, Change::Link(direction, shape::link(eased))));
        }
        for id in tree.ids() {
            let terms = &tree[id].terms;
            // A class is not granted room for small packets until it needs it.
            let most_framing = if is_pressed[id.index()] { MAX_FRAMING } else { FRAMING };
            let framing = usage.framing(id).unwrap_or(FRAMING).min(most_framing);
            let limit = terms.limit[direction].filter(|limit| *limit < link);
            let mut ceiling = limit.map_or(framed(link), |limit| limit.times(framing));
            let mut tolerance = LIMIT_TOLERANCE;
            let (offer, reservation) = (outlook.offer(id), terms.reservation[direction]);
            let held = match (outlook.debts.of(id), id) {
                (Some(debt), _) => Some(debt.allowed),
                (_, ClassId::REPLICATION) => {
                    outlook.left_by_replication(tree).map(|left| (offer - left).max(reservation))
                }
                _ => self.trims.get(id).map(|trim| offer.times(trim).max(reservation)),
            };
            if let Some(rate) = held {
                (ceiling, tolerance) = (ceiling.min(rate.times(framing)), SHARE_TOLERANCE);
            }
            let off = disparity(ceiling.0, self.ceilings[id.index()].0);
            if off > tolerance {
                wanted.push((
                    off,
                    Change::Ceiling(direction, id, shape::ceiling(terms, direction, ceiling)),
                ));
            }
            if !tree[id].children.is_empty() {
                continue;
            }

            let quantum = quantum(outlook.spare(tree, id));
            let is_busy =
                outlook.competes(id) || (outlook.is_link_full() && usage.arrivals(id) > Rate::ZERO);
            let off = disparity(quantum.0, self.quanta[id.index()].0);
            if is_busy && off > BUSY_QUANTUM_TOLERANCE {
                wanted.push((off, Change::Quantum(direction, id, quantum)));
            } else if outlook.is_link_full() && off > IDLE_QUANTUM_TOLERANCE {
                wanted.push((1.0, Change::Quantum(direction, id, quantum)));
            }
        }

        wanted.sort_by(|a, b| b.0.total_cmp(&a.0));
        let changes: Vec<_> =
            wanted.into_iter().take(MAX_CHANGES).map(|(_, change)| change).collect();
        for change in &changes {
            match *change {
                Change::Ceiling(_, id, ceiling) => self.ceilings[id.index()] = ceiling.rate,
                Change::Quantum(_, id, quantum) => self.quanta[id.index()] = quantum,
                _ => {}
            }
        }
        changes
    }
}

//! Makes HTB give each class its share.
//!
//! HTB knows no weights above its leaves, and its turns are too coarse for small shares. So turns
//! follow the shares as far as they can, and hungry classes that compete get a ceiling near theirs.
//! Reservations and limits hold without any of this.

use std::ops::BitOr;
use std::time::Duration;

use super::outlook::Outlook;
use super::trims::Trims;
use super::usage::Usage;
use crate::engine::keys::Renumbering;
use crate::engine::shape;
use crate::engine::tree::Tree;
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
    trims: Trims,
}

impl Tuner {
    pub fn renumber(&mut self, ids: &Renumbering) {
        self.trims.renumber(ids);
    }

    /// Gives the changes that `shapes` needs most, and makes them there.
    pub fn retune(
        &mut self,
        tree: &Tree,
        usage: &Usage,
        outlook: &Outlook,
        shapes: &mut [ClassShape],
    ) -> Vec<Change> {
        let (direction, link) = (outlook.direction, tree.capacity[outlook.direction].shaped());
        self.trims.update(tree, usage, outlook);
        let is_pressed = tree.gather(|leaf| outlook.was_hungry(leaf), bool::bitor);
        let is_contested = tree.leaves().any(|id| outlook.competes(id));
        let mut wanted = Vec::new();
        for (id, installed) in tree.ids().zip(&*shapes) {
            let terms = &tree[id].terms;
            // A class is not granted room for small packets until it needs it.
            let most_framing = if is_pressed[id.index()] { MAX_FRAMING } else { FRAMING };
            let framing = usage.framing(id).unwrap_or(FRAMING).min(most_framing);
            let limit = terms.limit[direction].filter(|limit| *limit < link);
            let most = limit.map_or(framed(link), |limit| limit.times(framing));
            let off = disparity(most.0, installed.ceiling.rate.0);
            if off > LIMIT_TOLERANCE {
                let ceiling = shape::ceiling(terms, direction, most);
                wanted.push((off, Change::Ceiling(direction, id, ceiling)));
            }
            let Some(Queue { tuning, .. }) = installed.queue else { continue };
            // It has no share, and goes on at the pace that it had while others want the rest.
            if outlook.deserted[id.index()] && is_contested {
                continue;
            }

            // What counts for these is that so many requests pass, however small.
            let is_counted = outlook.capped(tree, id) == Some(Reason::RequestRate);
            let framing = usage.framing(id).filter(|_| is_counted).unwrap_or(framing);
            let held = self.held(tree, usage, outlook, id).map(|rate| rate.times(framing));
            let held = held.filter(|rate| *rate < most);
            let ceiling_off =
                disparity(held.unwrap_or(most).0, tuning.ceiling.map_or(most, |one| one.rate).0);
            let quantum = quantum(outlook.spare(tree, id));
            let quantum_off = disparity(quantum.0, tuning.quantum.0);
            let is_busy =
                outlook.competes(id) || (outlook.is_link_full() && usage.arrivals(id) > Rate::ZERO);
            let is_quantum_due = (is_busy && quantum_off > BUSY_QUANTUM_TOLERANCE)
                || (outlook.is_link_full() && quantum_off > IDLE_QUANTUM_TOLERANCE);
            let is_lifted = held.is_none() && tuning.ceiling.is_some();
            if ceiling_off > SHARE_TOLERANCE || is_lifted || is_quantum_due {
                let tuning = Tuning {
                    quantum: if is_quantum_due { quantum } else { tuning.quantum },
                    ceiling: held.map(|rate| shape::ceiling(terms, direction, rate)),
                };
                let off = if is_busy { ceiling_off.max(quantum_off) } else { ceiling_off };
                wanted.push((off, Change::Tune(direction, id, tuning)));
            }
        }

        wanted.sort_by(|a, b| b.0.total_cmp(&a.0));
        let changes: Vec<_> =
            wanted.into_iter().take(MAX_CHANGES).map(|(_, change)| change).collect();
        for change in &changes {
            match *change {
                Change::Ceiling(_, id, ceiling) => shapes[id.index()].ceiling = ceiling,
                Change::Tune(_, id, tuning) => shapes[id.index()].tune(tuning),
                _ => {}
            }
        }
        changes
    }

    /// The payload that a leaf must be held to for now, if anything but its limits should hold it.
    fn held(&self, tree: &Tree, usage: &Usage, outlook: &Outlook, id: ClassId) -> Option<Rate> {
        let (offer, reservation) =
            (outlook.offer(id), tree[id].terms.reservation[outlook.direction]);
        let is_active = outlook.was_hungry(id) || usage.arrivals(id) > Rate::ZERO;
        let by_share = match id {
            ClassId::REPLICATION => outlook.left_by_replication(tree).map(|left| offer - left),
            _ => self.trims.get(id).map(|trim| offer.times(trim)),
        };
        let eases =
            outlook.upstream.cut() > 0.0 && is_active && id.precedence() != Precedence::Urgent;
        let by_switch = eases.then(|| {
            let rate = outlook.shares[id.index()].rate;
            let eased = rate.times(1.0 - outlook.upstream.cut());
            if rate == Rate::ZERO { offer } else { eased.max(outlook.reserved(tree, id, rate)) }
        });
        let by_broker = outlook.gives_way(tree, id).filter(|_| is_active).map(|_| offer);
        let borrowing = [by_share, by_switch, by_broker].into_iter().flatten();
        let borrowing = borrowing.map(|rate| rate.max(reservation));
        // Each leaf below a class in debt gives up the same part of its share.
        let by_debt =
            tree.lineage(id).filter(|&above| is_active || above == id).filter_map(|above| {
                let part =
                    outlook.debts.of(above)?.allowed.0 as f64 / outlook.offer(above).0 as f64;
                Some(offer.times(part).max(shape::own_part(reservation)).max(Rate(1)))
            });
        // A cold class must meet its ceiling with its first packet.
        let by_cap = outlook
            .capped(tree, id)
            .filter(|reason| is_active || *reason != Reason::DiskFree)
            .map(|_| offer);
        borrowing.chain(by_debt).chain(by_cap).min()
    }
}

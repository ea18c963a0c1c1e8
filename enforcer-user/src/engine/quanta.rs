//! Turns weights into HTB quanta.
//!
//! HTB shares spare bandwidth among busy leaves by their quanta, and ignores the classes above
//! them. So a leaf's quantum must follow which of its relatives are busy.

use super::shares::{self, Share};
use crate::model::{Bytes, Change, ClassId, Direction, Policy, Rate};

/// HTB sends at least one packet a turn, so quanta below a 64 KiB aggregate and its headers would
/// all count the same.
pub const MIN_QUANTUM: Bytes = Bytes(72 << 10);
/// The whole range of weights. Beyond it, others would wait too long for one leaf's turn to end.
const MAX_RATIO: f64 = 1000.0;
/// How far off a quantum may be before it is worth a netlink message.
const BUSY_TOLERANCE: f64 = 1.02;
const IDLE_TOLERANCE: f64 = 2.0;
/// Keeps one round short in a large tree. The rest follow in the next.
const MAX_CHANGES: usize = 128;

/// The quanta when every class is busy, by [`ClassId`].
pub fn initial(policy: &Policy, direction: Direction) -> Vec<Bytes> {
    let shares = shares::allocate(policy, direction, |_| Rate::UNLIMITED);
    scale(&shares, policy.leaves()).expect("there is always a default")
}

/// Scales pulls so that the weakest of `busy` has the least quantum, which keeps turns short.
fn scale(shares: &[Share], busy: impl Iterator<Item = ClassId>) -> Option<Vec<Bytes>> {
    let weakest = busy.map(|id| shares[id.index()].pull).reduce(f64::min)?;
    let quantum =
        |share: &Share| (share.pull / weakest).clamp(1.0, MAX_RATIO) * MIN_QUANTUM.0 as f64;
    Some(shares.iter().map(|share| Bytes(quantum(share).round() as u64)).collect())
}

pub struct Tuner {
    direction: Direction,
    current: Vec<Bytes>,
}

impl Tuner {
    pub fn new(policy: &Policy, direction: Direction) -> Self {
        Self { direction, current: initial(policy, direction) }
    }

    pub fn retune(&mut self, policy: &Policy, demand: impl Fn(ClassId) -> Rate) -> Vec<Change> {
        let is_busy = |id: &ClassId| demand(*id) == Rate::UNLIMITED;
        if !policy.leaves().any(|id| is_busy(&id)) {
            return Vec::new();
        }
        let shares = shares::allocate(policy, self.direction, &demand);
        let Some(wanted) = scale(&shares, policy.leaves().filter(is_busy)) else {
            return Vec::new();
        };
        let is_off = |id: &ClassId| {
            let ratio = wanted[id.index()].0 as f64 / self.current[id.index()].0 as f64;
            ratio.max(1.0 / ratio)
                > if demand(*id) > Rate::ZERO { BUSY_TOLERANCE } else { IDLE_TOLERANCE }
        };
        let mut off: Vec<_> = policy.leaves().filter(is_off).collect();
        off.sort_by_key(|&id| std::cmp::Reverse(demand(id)));
        off.truncate(MAX_CHANGES);
        let change = |id: ClassId| {
            self.current[id.index()] = wanted[id.index()];
            Change::Quantum(self.direction, id, wanted[id.index()])
        };
        off.into_iter().map(change).collect()
    }
}

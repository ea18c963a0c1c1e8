//! Turns weights into HTB quanta.
//!
//! HTB shares spare bandwidth among busy leaves by their quanta, and ignores the classes above
//! them, so a leaf's quantum must follow which of its relatives are busy. HTB also keeps one turn
//! pointer in a node for all that the node lends and borrows, which skews the turns of a class with
//! a reservation. So each quantum is corrected by how far its class has drifted from its share.

use std::time::Duration;

use super::shares::{self, Share};
use super::usage::Usage;
use crate::model::{Bytes, Change, ClassId, Direction, Policy, Rate, Turn, framed};

/// HTB sends at least one packet a turn, so quanta below a 64 KiB aggregate and its headers would
/// all count the same.
pub const MIN_QUANTUM: f64 = 72.0 * 1024.0;
/// Every other borrower waits while a leaf has its turn. A class too light to be served by quanta
/// within this gets a ceiling instead.
const LONGEST_TURN: Duration = Duration::from_millis(20);
/// HTB remembers debt when a ceiling lifts, so one packet must not cost more than a second.
const LOWEST_CEILING: Rate = Rate(MIN_QUANTUM as u64);
/// However slow the link, quanta span this much.
const LEAST_RANGE: f64 = 8.0;
/// How much of a drift is corrected in one round, and how far the corrections may go.
const CORRECTION: f64 = 0.3;
const MAX_GAIN: f64 = 4.0;
/// How far off a quantum may be before it is worth a netlink message.
const BUSY_TOLERANCE: f64 = 1.02;
const IDLE_TOLERANCE: f64 = 2.0;
/// Keeps one round short in a large tree. The rest follow in the next.
const MAX_CHANGES: usize = 128;

/// The turns when every class is busy, by [`ClassId`]. None has a ceiling yet.
pub fn initial(policy: &Policy, direction: Direction) -> Vec<Turn> {
    let shares = shares::allocate(policy, direction, |_| Rate::UNLIMITED);
    let busy: Vec<_> = policy.leaves().filter(|&id| id != ClassId::CONTROL).collect();
    let turns = turns(policy, direction, &shares, &busy).into_iter();
    turns.map(|turn| Turn { ceiling: None, ..turn }).collect()
}

/// Scales pulls so that turns are as short as the `busy` classes allow.
fn turns(policy: &Policy, direction: Direction, shares: &[Share], busy: &[ClassId]) -> Vec<Turn> {
    let longest =
        (policy.capacity[direction].0.during(LONGEST_TURN).0 as f64).max(LEAST_RANGE * MIN_QUANTUM);
    let pulls = busy.iter().map(|id| shares[id.index()].pull);
    let scale = (MIN_QUANTUM / pulls.clone().fold(f64::MAX, f64::min))
        .min(longest / pulls.fold(f64::MIN_POSITIVE, f64::max));
    let turn = |share: &Share| Turn {
        quantum: Bytes((share.pull * scale).clamp(MIN_QUANTUM, longest).round() as u64),
        ceiling: None,
    };
    let mut turns: Vec<_> = shares.iter().map(turn).collect();
    for id in busy {
        let share = shares[id.index()];
        turns[id.index()].ceiling = (share.pull * scale * BUSY_TOLERANCE < MIN_QUANTUM)
            .then(|| framed(share.rate).max(LOWEST_CEILING));
    }
    turns
}

pub struct Tuner {
    direction: Direction,
    current: Vec<Turn>,
    /// The logarithm of each quantum's correction.
    gains: Vec<f64>,
}

impl Tuner {
    pub fn new(policy: &Policy, direction: Direction) -> Self {
        Self {
            direction,
            current: initial(policy, direction),
            gains: vec![0.0; policy.classes.len()],
        }
    }

    pub fn retune(&mut self, policy: &Policy, usage: &Usage) -> Vec<Change> {
        // The control class borrows ahead of the others, so its quantum competes with none.
        let is_busy =
            |id: &ClassId| *id != ClassId::CONTROL && usage.demand(*id) == Rate::UNLIMITED;
        let busy: Vec<_> = policy.leaves().filter(is_busy).collect();
        let wanted = if busy.is_empty() {
            self.current.iter().map(|turn| Turn { ceiling: None, ..*turn }).collect()
        } else {
            let mut shares = shares::allocate(policy, self.direction, |id| usage.demand(id));
            self.correct(policy, usage, &shares, &busy);
            shares.iter_mut().zip(&self.gains).for_each(|(share, gain)| share.pull *= gain.exp());
            turns(policy, self.direction, &shares, &busy)
        };

        let is_off = |id: &ClassId| {
            let (wanted, current): (Turn, Turn) = (wanted[id.index()], self.current[id.index()]);
            let ratio = wanted.quantum.0 as f64 / current.quantum.0 as f64;
            let tolerance =
                if usage.demand(*id) > Rate::ZERO { BUSY_TOLERANCE } else { IDLE_TOLERANCE };
            ratio.max(1.0 / ratio) > tolerance || wanted.ceiling != current.ceiling
        };
        let mut off: Vec<_> = policy.leaves().filter(is_off).collect();
        off.sort_by_key(|&id| {
            (self.current[id.index()].ceiling.is_none(), std::cmp::Reverse(usage.demand(id)))
        });
        off.truncate(MAX_CHANGES);
        let change = |id: ClassId| {
            self.current[id.index()] = wanted[id.index()];
            Change::Turn(self.direction, id, wanted[id.index()])
        };
        off.into_iter().map(change).collect()
    }

    fn correct(&mut self, policy: &Policy, usage: &Usage, shares: &[Share], busy: &[ClassId]) {
        let mut gains = vec![0.0; self.gains.len()];
        for &id in busy {
            let Some((sent, time)) = usage.last_sent(id) else { continue };
            let share = shares[id.index()].rate;
            let borrowed = framed(share - policy[id].reservation[self.direction]).during(time);
            let behind = framed(share).during(time).0 as f64 - sent.0 as f64;
            // Turns make a class run ahead and behind by a quantum, which is no drift.
            let yardstick = borrowed.0.max(4 * self.current[id.index()].quantum.0) as f64;
            gains[id.index()] = self.gains[id.index()] + CORRECTION * behind / yardstick;
        }
        // When all are behind, the link is slow, and no quantum can help that.
        let common = busy.iter().map(|id| gains[id.index()]).sum::<f64>() / busy.len() as f64;
        for id in busy {
            gains[id.index()] = (gains[id.index()] - common).clamp(-MAX_GAIN.ln(), MAX_GAIN.ln());
        }
        self.gains = gains;
    }
}

//! Holds classes to their request rates, with the ceilings that hold them to bytes.
//!
//! The rates are shared out as bytes are. A leaf that runs ahead of its part gets a ceiling of that part
//! times the size of its requests, which is corrected by how far ahead it is.

use super::usage::Usage;
use crate::engine::keys::Renumbering;
use crate::engine::shares::{self, Contract};
use crate::engine::tree::Tree;
use crate::model::*;

/// In seconds of its rate: how much a leaf can save up, and how much it can owe.
const BALANCE: (f64, f64) = (0.25, 3.0);
/// The ceiling is set to clear a balance in so many seconds, within these factors.
const CLEARING: (f64, f64, f64) = (1.0, 0.25, 1.25);
/// For so many seconds after its last excess a ceiling stays, so that a pause does not open it.
const LINGER: f64 = 5.0;
const SIZE_HALF_LIFE: f64 = 0.15;
/// A header and an empty client id.
const SMALLEST: f64 = 14.0;

#[derive(Clone, Copy, Default)]
struct Account {
    /// The requests that it is ahead of its rate.
    owed: f64,
    /// Seconds until its ceiling goes.
    held_for: f64,
    /// Of late.
    bytes: f64,
    requests: f64,
}

/// By [`ClassId`]. Empty if no class has a request rate.
#[derive(Default)]
pub struct Requests(Vec<Account>);

impl Requests {
    pub fn is_in_use(&self) -> bool {
        !self.0.is_empty()
    }

    pub fn renumber(&mut self, ids: &Renumbering) {
        ids.apply(&mut self.0, Account::default());
    }

    pub fn forgive(&mut self, id: ClassId) {
        self.0.get_mut(id.index()).map(std::mem::take);
    }

    /// Gives the payload that each leaf which is ahead may have.
    pub fn update(&mut self, tree: &Tree, usage: &Usage) -> Vec<(ClassId, Rate)> {
        let limit = |id: ClassId| tree[id].terms.frequencies.request_rate.map(|rate| Rate(rate.0));
        let has_any = tree.ids().any(|id| limit(id).is_some());
        self.0.resize(if has_any { tree.size() } else { 0 }, Account::default());
        if !has_any {
            return Vec::new();
        }
        let contract = |id: ClassId| Contract {
            limit: limit(id),
            weight: tree[id].terms.weight,
            ..Contract::default()
        };
        let demand = |id: ClassId| {
            if tree.lineage(id).all(|above| limit(above).is_none()) {
                Rate::ZERO
            } else if self.0[id.index()].owed > 0.0 || usage.has_queue(id, Bytes(0)) {
                Rate::UNLIMITED
            } else {
                Rate(Frequency::from(usage.requests(id) as f64).0)
            }
        };
        let shares = shares::allocate_by(tree, Rate(u64::MAX / 2), demand, contract);
        let seconds = usage.interval().as_secs_f64();
        let kept = (-seconds / SIZE_HALF_LIFE).exp2();
        let cap = |id: ClassId| {
            let (account, share) = (&mut self.0[id.index()], shares[id.index()]);
            let (rate, made) = (
                share.bound.map(|_| f64::from(Frequency(share.offer.0.max(1))))?,
                usage.last_count(id, |reading| reading.requests) as f64,
            );
            let (credit, paced) = usage.last_moved(id);
            if made > 0.0 || paced > Bytes(0) {
                account.bytes = account.bytes * kept + (credit.0 + paced.0) as f64;
                account.requests = account.requests * kept + made;
            }
            // Any rate lets a few requests come together.
            let saved = (rate * BALANCE.0).max(5.0);
            account.owed = (account.owed + made - rate * seconds).clamp(-saved, rate * BALANCE.1);
            account.held_for = if account.owed > 0.0 { LINGER } else { account.held_for - seconds };
            let factor =
                (1.0 - account.owed / (rate * CLEARING.0).max(saved)).clamp(CLEARING.1, CLEARING.2);
            let size = (account.bytes / account.requests.max(0.01)).max(SMALLEST);
            (account.held_for > 0.0).then(|| (id, Rate((rate * factor * size) as u64).max(Rate(1))))
        };
        tree.leaves().filter_map(cap).collect()
    }
}

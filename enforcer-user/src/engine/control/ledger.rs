//! Each class's totals in one direction, with all below it. They never go down, whatever becomes of
//! its children, since a counter that does is read as a restart.

use std::collections::BTreeMap;
use std::time::Duration;

use super::outlook::{Cause, Outlook};
use super::usage::Usage;
use crate::engine::keys::Renumbering;
use crate::engine::tree::Tree;
use crate::model::*;

/// A reason is shown for this long after it held, so that it does not flicker.
const SHOWN: Duration = Duration::from_millis(500);
/// A reservation is judged over this much time and this much of it, so that whole packets even out.
const TRIAL: (Duration, Bytes) = (Duration::from_secs(1), Bytes(1 << 20));
const MET: f64 = 0.9;

#[derive(Clone, Default)]
struct Account {
    bytes: Colours,
    credit: Bytes,
    drops: u64,
    requests: u64,
    disconnects: u64,
    /// For how long each has held, and how long ago it last did.
    held: BTreeMap<Reason, (Duration, Duration)>,
    below_reservation: Duration,
    /// For how long it has wanted more since it was last judged, what it was due then, and what it got.
    trial: (Duration, Bytes, Bytes),
}

/// By [`ClassId`].
#[derive(Default)]
pub struct Ledger {
    accounts: Vec<Account>,
    /// The leaves' counters as they were last booked. [`Usage`] counts from its first reading, and
    /// these from zero, so that totals include what passed before that, as under an earlier daemon.
    booked: Vec<Reading>,
}

impl Ledger {
    pub fn renumber(&mut self, ids: &Renumbering) {
        ids.apply(&mut self.accounts, Account::default());
        ids.apply(&mut self.booked, Reading::default());
    }

    pub fn start_afresh(&mut self, id: ClassId) {
        self.accounts.get_mut(id.index()).map(std::mem::take);
    }

    pub fn update(&mut self, tree: &Tree, usage: &Usage, outlook: &Outlook) {
        self.accounts.resize(tree.size(), Account::default());
        self.booked.resize(tree.size(), Reading::default());
        let interval = usage.interval();
        for (_, ago) in self.accounts.iter_mut().flat_map(|account| account.held.values_mut()) {
            *ago += interval;
        }
        let (mut sent, mut reasons) = (vec![0; tree.size()], Vec::new());
        for leaf in tree.leaves() {
            let new = usage.latest(leaf);
            let old = std::mem::replace(&mut self.booked[leaf.index()], new);
            let grown = |count: fn(&Reading) -> u64| count(&new).saturating_sub(count(&old));
            let (green, yellow) = (grown(|one| one.bytes.green.0), grown(|one| one.bytes.yellow.0));
            let credit = grown(|one| one.credit.0);
            let (red, drops) = (grown(|one| one.bytes.red.0) + credit, grown(|one| one.drops));
            let (cause, mut is_above) = (outlook.cause(tree, leaf), false);
            for id in tree.lineage(leaf) {
                let account = &mut self.accounts[id.index()];
                account.bytes.green.0 += green;
                account.bytes.yellow.0 += yellow;
                account.bytes.red.0 += red;
                account.credit.0 += credit;
                account.drops += drops;
                account.requests += grown(|one| one.requests);
                sent[id.index()] += green + yellow + red;
                reasons.extend(cause.map(|cause| (id, reason(cause, id, is_above))));
                is_above |=
                    matches!(cause, Some(Cause::Limit(at) | Cause::SoftLimit(at)) if at == id);
            }
        }
        reasons.sort_unstable();
        reasons.dedup();
        for of_class in reasons.chunk_by(|a, b| a.0 == b.0) {
            let (id, foremost) = of_class[0];
            let account = &mut self.accounts[id.index()];
            for (_, reason) in of_class {
                let (time, ago) = account.held.entry(*reason).or_default();
                (*time, *ago) = (*time + interval, Duration::ZERO);
            }
            // The later reasons are meant to cut into it, and a class in debt has had it in advance.
            if foremost <= Reason::BrokerLatency
                && tree.lineage(id).all(|id| outlook.debts.of(id).is_none())
            {
                let due = tree[id].terms.reservation[outlook.direction].during(interval);
                account.judge(interval, due, Bytes(sent[id.index()]));
            }
        }
    }

    pub fn note_disconnect(&mut self, tree: &Tree, leaf: ClassId) {
        tree.lineage(leaf).for_each(|id| self.accounts[id.index()].disconnects += 1);
    }

    /// Fills in the totals.
    pub fn tell(&self, id: ClassId, traffic: &mut Traffic) {
        let Some(account) = self.accounts.get(id.index()) else { return };
        (traffic.bytes, traffic.credit, traffic.drops) =
            (account.bytes, account.credit, account.drops);
        (traffic.requests, traffic.disconnects) = (account.requests, account.disconnects);
        let held = || account.held.iter();
        traffic.held_back = held().find(|(_, (_, ago))| *ago < SHOWN).map(|(reason, _)| *reason);
        traffic.held_back_seconds =
            held().map(|(reason, (time, _))| (*reason, time.as_secs_f64())).collect();
        traffic.below_reservation_seconds = account.below_reservation.as_secs_f64();
    }
}

impl Account {
    fn judge(&mut self, interval: Duration, due: Bytes, got: Bytes) {
        if due == Bytes(0) {
            return;
        }
        let (time, all_due, all_got) = self.trial;
        let (time, due, got) = (time + interval, all_due + due, all_got + got);
        let is_over = time >= TRIAL.0 && due >= TRIAL.1;
        if is_over && (got.0 as f64) < due.0 as f64 * MET {
            self.below_reservation += time;
        }
        self.trial = if is_over { Default::default() } else { (time, due, got) };
    }
}

/// As the class `id` sees it, which may be above the one whose limit it is.
fn reason(cause: Cause, id: ClassId, is_above: bool) -> Reason {
    match cause {
        _ if is_above => Reason::ChildLimit,
        Cause::Limit(at) if at == id => Reason::OwnLimit,
        Cause::Limit(_) => Reason::ParentLimit,
        Cause::SoftLimit(_) => Reason::SoftLimit,
        Cause::Other(reason) => reason,
    }
}

//! Judges from one direction's usage who wants more, and what each should get.

use std::time::{Duration, Instant};

use enforcer_ebpf::pressure::Surge;

use super::debts::Debts;
use super::restraints::{Cap, Restraints};
use super::upstream::Upstream;
use super::usage::Usage;
use super::window::Sizing;
use crate::engine::connections::census::Census;
use crate::engine::keys::Renumbering;
use crate::engine::shares::{self, Contract, Share};
use crate::engine::tree::Tree;
use crate::model::{Bytes, ClassId, Direction, Precedence, Rate, Reason};

/// A class with no queue that sends this much of its share is taking from others.
const EXCESS: f64 = 1.02;
/// While the queue is in the switch, a class is taken to want this many times what gets through.
const HIDDEN_DEMAND: f64 = 2.0;
/// Pressure stays this long after its cause, so that a pause does not open the windows.
const LINGER: Duration = Duration::from_secs(1);
/// A surge counts as a full link until the kernel could have told of the next.
const SURGE: Duration = Duration::from_nanos(2 * Surge::ALARM_INTERVAL);
/// Senders that start together queue in the switch, where reserved traffic waits too, and the headroom
/// drains that slowly. So when a calm link fills, windows start short and grow for this long.
const ONSET: Duration = Duration::from_millis(150);
/// A link that carries this much is full, though the queue may still be in the switch.
const FULL: f64 = 0.95;
/// However low their priority, the classes that are left nothing share this part of the link, so
/// that their clients stay alive.
const LOWEST_PART: f64 = 0.002;
const LEFT_BY_REPLICATION: f64 = 0.02;
/// Below a limit, each has at most this part of that.
const LOWEST_PART_OF_LIMIT: f64 = 0.01;
/// Senders beyond the reach of windows flood the link from this part of their share, or of the
/// link, whichever is more.
const FLOOD: (f64, f64) = (0.9, 0.05);

const UNKNOWN: Share = Share { rate: Rate::ZERO, offer: Rate::UNLIMITED, bound: None };

/// What keeps a leaf from more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// Of this class, which is the leaf or above it.
    Limit(ClassId),
    SoftLimit(ClassId),
    Other(Reason),
}

fn lingers(now: Option<Instant>, last: Option<Instant>) -> bool {
    now < last.map(|at| at + LINGER)
}

pub struct Outlook {
    pub direction: Direction,
    /// All by [`ClassId`].
    pub shares: Vec<Share>,
    /// Leaves that want more than they get.
    pub hungry: Vec<bool>,
    /// Leaves whose connections have closed, and left a queue behind.
    pub deserted: Vec<bool>,
    pub debts: Debts,
    pub upstream: Upstream,
    pub restraints: Restraints,
    is_giving_way: bool,
    last_hungry: Vec<Option<Instant>>,
    last_queued: Vec<Option<Instant>>,
    full_until: Option<Instant>,
    filled_at: Option<Instant>,
    flooded_until: Option<Instant>,
    lowest: Rate,
    now: Option<Instant>,
}

impl Outlook {
    pub fn new(direction: Direction) -> Self {
        let (shares, hungry, deserted, last_hungry, last_queued) = Default::default();
        Self {
            direction,
            shares,
            hungry,
            deserted,
            last_hungry,
            last_queued,
            debts: Debts::default(),
            upstream: Upstream::default(),
            restraints: Restraints::default(),
            is_giving_way: false,
            full_until: None,
            filled_at: None,
            flooded_until: None,
            lowest: Rate::ZERO,
            now: None,
        }
    }

    /// Who is hungry is judged anew with the next reading.
    pub fn renumber(&mut self, ids: &Renumbering) {
        self.hungry.clear();
        ids.apply(&mut self.shares, UNKNOWN);
        ids.apply(&mut self.last_hungry, None);
        ids.apply(&mut self.last_queued, None);
        self.debts.renumber(ids);
        self.restraints.renumber(ids);
    }

    pub fn forget(&mut self, id: ClassId) {
        self.debts.forgive(id);
        self.restraints.forgive(id);
        self.last_hungry.get_mut(id.index()).map(Option::take);
    }

    pub fn update(&mut self, now: Instant, tree: &Tree, usage: &Usage, census: &Census) {
        self.now = Some(now);
        self.shares.resize(tree.size(), UNKNOWN);
        self.hungry.resize(tree.size(), false);
        self.deserted.resize(tree.size(), false);
        self.last_hungry.resize(tree.size(), None);
        self.last_queued.resize(tree.size(), None);

        let (is_flooded, room) = (self.is_flooded(), self.upstream.room());
        self.upstream.update(tree, self.direction, usage, &self.shares, is_flooded);
        let demands = self.judge_demands(now, tree, usage, census, room);
        let link = tree.capacity[self.direction].shaped();
        let was_hungry = |id: ClassId| lingers(self.now, self.last_hungry[id.index()]);
        self.restraints.update(now, tree, self.direction, usage, was_hungry);
        self.shares = self.allocate(tree, link, |id| demands[id.index()]);
        self.give_way(tree, &demands);

        for id in tree.leaves() {
            let share = self.shares[id.index()];
            self.hungry[id.index()] = demands[id.index()] > share.offer.times(EXCESS);
            if self.hungry[id.index()] {
                self.last_hungry[id.index()] = Some(now);
            }
        }
        let is_starved =
            |id: &ClassId| self.was_hungry(*id) && self.shares[id.index()].offer == Rate::ZERO;
        let left = self.left_by_replication(tree).unwrap_or(link.times(LOWEST_PART));
        self.lowest = left.times(1.0 / tree.leaves().filter(is_starved).count().max(1) as f64);
        self.judge_link(now, tree, usage);
        let mut debts = std::mem::take(&mut self.debts);
        debts.update(tree, self.direction, usage, &self.shares, |id| self.offer(id));
        self.debts = debts;
    }

    /// What each leaf wants, by [`ClassId`]. Also notes which have a queue, and which are deserted.
    /// Windows had so much `room` during the reading.
    fn judge_demands(
        &mut self,
        now: Instant,
        tree: &Tree,
        usage: &Usage,
        census: &Census,
        room: f64,
    ) -> Vec<Rate> {
        let is_queue_in_switch = self.upstream.cut() > 0.0
            || (self.upstream.is_saturated() && !tree.leaves().any(|id| self.was_hungry(id)));

        let mut demands = vec![Rate::ZERO; tree.size()];
        for id in tree.leaves() {
            let rate = self.shares[id.index()].offer;
            let least =
                Sizing { rate, reserved: self.reserved(tree, id, rate), room }.hungry_backlog();
            // What closed connections have left behind would hold a share for as long as it drains.
            let has_left = census.is_deserted(id) && usage.last_moved(id).1 == Bytes(0);
            self.deserted[id.index()] = has_left && usage.latest(id).backlog > Bytes(0);
            let has_queue =
                id.precedence() != Precedence::Urgent && !has_left && usage.has_queue(id, least);
            // What a class with a queue got says nothing of what it wants.
            let calm = self.last_queued[id.index()].map_or(Duration::MAX, |at| now - at);
            demands[id.index()] = if has_queue {
                Rate::UNLIMITED
            } else if is_queue_in_switch {
                usage.arrivals_within(id, usage.interval()).times(HIDDEN_DEMAND)
            } else {
                usage.arrivals_within(id, calm)
            };
            if has_queue {
                self.last_queued[id.index()] = Some(now);
            }
        }
        demands
    }

    /// Notes whether the link is full, and whether it is flooded.
    fn judge_link(&mut self, now: Instant, tree: &Tree, usage: &Usage) {
        let link = tree.capacity[self.direction].shaped();
        let is_link_short = |id: ClassId| {
            self.hungry[id.index()]
                && self.shares[id.index()].bound.is_none()
                && self.capped(tree, id).is_none()
        };
        let arrivals: Rate = tree.leaves().map(|id| usage.arrivals(id)).sum();
        if arrivals >= link.times(FULL) || tree.leaves().any(is_link_short) {
            self.full_until = Some(now + LINGER);
        }
        let floods = |id: ClassId| {
            let least = self.shares[id.index()].offer.times(FLOOD.0).max(link.times(FLOOD.1));
            id != ClassId::CREDIT
                && usage.is_beyond_reach(id)
                && usage.arrivals(id) >= least
                && self.shares[id.index()].bound.is_none()
        };
        if self.direction == Direction::Produce && tree.leaves().any(floods) {
            self.flooded_until = Some(now + LINGER);
        }
    }

    fn allocate(&self, tree: &Tree, supply: Rate, demand: impl Fn(ClassId) -> Rate) -> Vec<Share> {
        shares::allocate_by(tree, supply, demand, |id| Contract {
            cap: self.restraints.cap(id).map(|cap| cap.rate),
            ..Contract::of(&tree[id].terms, self.direction)
        })
    }

    /// Why a cap on a leaf, or above it, bounds its share.
    pub fn capped(&self, tree: &Tree, leaf: ClassId) -> Option<Reason> {
        tree.lineage(leaf).find_map(|id| self.binding_cap(id)).map(|cap| cap.reason)
    }

    fn binding_cap(&self, id: ClassId) -> Option<Cap> {
        self.restraints.cap(id).filter(|cap| self.shares[id.index()].offer >= cap.rate)
    }

    /// Shares out anew among the configured classes, as if the link left them only `borrowing`.
    fn give_way(&mut self, tree: &Tree, demands: &[Rate]) {
        let yielding =
            |id, rate| if self.restraints.must_yield(tree, id) { rate } else { Rate::ZERO };
        let (reserved, borrowed) = tree
            .split_by_reservation(self.direction, |id| yielding(id, self.shares[id.index()].rate));
        // A disk that is filling cannot wait for a flood to show itself.
        let binding = self
            .restraints
            .borrowing
            .filter(|cap| cap.rate < borrowed || cap.reason == Reason::DiskFree);
        if let Some(cap) = binding {
            let shares =
                self.allocate(tree, reserved + cap.rate, |id| yielding(id, demands[id.index()]));
            for id in tree.ids() {
                if self.restraints.must_yield(tree, id) {
                    self.shares[id.index()] = shares[id.index()];
                }
            }
        }
        self.is_giving_way = binding.is_some();
    }

    /// What bounds a leaf's borrowing, if that is not this link.
    pub fn gives_way(&self, tree: &Tree, id: ClassId) -> Option<Reason> {
        self.restraints
            .borrowing
            .filter(|_| self.is_giving_way && self.restraints.must_yield(tree, id))
            .map(|cap| cap.reason)
    }

    pub fn cause(&self, tree: &Tree, leaf: ClassId) -> Option<Cause> {
        if self.hungry.get(leaf.index()) != Some(&true) {
            // Clients that are told to wait have no queue.
            let is_repaying =
                |id: &ClassId| self.debts.of(*id).is_some_and(|debt| debt.over_limit.is_some());
            let by_debt = tree.lineage(leaf).find(is_repaying).map(Cause::Limit);
            return by_debt
                .or_else(|| self.restraints.awaited(self.now, tree, leaf).map(Cause::Other));
        }
        if let Some(reason) = self.capped(tree, leaf) {
            return Some(Cause::Other(reason));
        }
        let is_at_soft_limit = |id: &ClassId| {
            tree[*id].terms.soft_limit[self.direction] == Some(self.shares[id.index()].offer)
        };
        let soft = tree.lineage(leaf).find(is_at_soft_limit).map(Cause::SoftLimit);
        let link = Cause::Other(self.gives_way(tree, leaf).unwrap_or(Reason::LinkFull));
        Some(soft.or(self.shares[leaf.index()].bound.map(Cause::Limit)).unwrap_or(link))
    }

    /// Whether a leaf wants more, and has no precedence that gets it that.
    pub fn competes(&self, id: ClassId) -> bool {
        self.hungry[id.index()]
            && id.precedence() == Precedence::Ordinary
            && self.binding_cap(id).is_none()
    }

    /// What a class may have. Never nothing.
    pub fn offer(&self, id: ClassId) -> Rate {
        let Share { offer, bound, .. } = self.shares[id.index()];
        let within = bound.map_or(Rate::UNLIMITED, |above| {
            self.shares[above.index()].offer.times(LOWEST_PART_OF_LIMIT)
        });
        if offer == Rate::ZERO { self.lowest.min(within).max(Rate(1)) } else { offer }
    }

    /// What is promised of a leaf's `rate`: by its own reservation, or by its part of one above it.
    pub fn reserved(&self, tree: &Tree, leaf: ClassId, rate: Rate) -> Rate {
        let reservation = |id: ClassId| tree[id].terms.reservation[self.direction];
        let by_parent = |id: ClassId| {
            let all = self.shares[id.index()].offer.max(reservation(id)).max(Rate(1));
            rate.scaled(reservation(id).0, all.0)
        };
        tree.lineage(leaf).skip(1).map(by_parent).fold(reservation(leaf), Rate::max)
    }

    /// What a class may borrow.
    pub fn spare(&self, tree: &Tree, id: ClassId) -> Rate {
        self.shares[id.index()].offer - tree[id].terms.reservation[self.direction]
    }

    pub fn note_surge(&mut self, now: Instant) {
        if self.now.is_some() && Some(now) >= self.full_until {
            self.filled_at = Some(now);
        }
        self.full_until = self.full_until.max(Some(now + SURGE));
    }

    /// The part of the [`ONSET`] that has passed, if this is one.
    pub fn onset(&self) -> Option<f64> {
        Some((self.now? - self.filled_at?).div_duration_f64(ONSET)).filter(|part| *part < 1.0)
    }

    pub fn is_link_full(&self) -> bool {
        self.now < self.full_until
    }

    pub fn was_hungry(&self, id: ClassId) -> bool {
        lingers(self.now, self.last_hungry[id.index()])
    }

    /// Whether senders that cannot be held back are filling the switch's queue. Small windows would
    /// only hand them the link.
    pub fn is_flooded(&self) -> bool {
        self.now < self.flooded_until
    }

    /// What replication must leave, so that the classes which it leaves nothing have their least.
    pub fn left_by_replication(&self, tree: &Tree) -> Option<Rate> {
        let is_needed =
            self.hungry[ClassId::REPLICATION.index()] && tree.leaves().any(|id| self.competes(id));
        is_needed.then(|| tree.capacity[self.direction].shaped().times(LEFT_BY_REPLICATION))
    }
}

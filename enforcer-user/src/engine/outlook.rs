//! Judges from one direction's usage who wants more, and what each should get.

use std::time::{Duration, Instant};

use enforcer_ebpf::pressure::Surge;

use super::census::Census;
use super::debts::Debts;
use super::disk::Taper;
use super::keys::Renumbering;
use super::mutations::Mutations;
use super::requests::Requests;
use super::shares::{self, Contract, Share};
use super::tree::Tree;
use super::upstream::Upstream;
use super::usage::Usage;
use super::warmth::Warmth;
use crate::model::{Bytes, ClassId, Direction, Precedence, Rate, Reason};

/// A class that wants more keeps its windows' worth waiting. One that only waits for its turn has
/// less than half of that.
const HUNGRY_QUEUE: Duration = Duration::from_millis(4);
/// A connection with small buffers cannot queue much, however fast its class.
const HUNGRY_BYTES: Bytes = Bytes(32 << 10);
/// A class with no queue that sends this much of its share is taking from others.
const EXCESS: f64 = 1.02;
/// While the queue is in the switch, a class is taken to want this many times what gets through.
const HIDDEN_DEMAND: f64 = 2.0;
/// Pressure stays this long after its cause, so that a pause does not open the windows.
const LINGER: Duration = Duration::from_secs(1);
/// A surge counts as a full link until the kernel could have told of the next.
const SURGE: Duration = Duration::from_nanos(2 * Surge::ALARM_INTERVAL);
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

/// A sender repeats a SYN within this time at first, and records within that of its client's timeout.
const REPEATED: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(30));

const UNKNOWN: Share = Share { rate: Rate::ZERO, offer: Rate::UNLIMITED, bound: None };

/// What keeps a leaf from more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// Of this class, which is the leaf or above it.
    Limit(ClassId),
    SoftLimit(ClassId),
    Other(Reason),
}

/// A bound for now, which is none of the file's limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cap {
    pub rate: Rate,
    pub reason: Reason,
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
    /// What the configured classes may borrow together, if that is less than the link leaves them.
    pub borrowing: Option<Cap>,
    pub taper: Option<Taper>,
    pub requests: Requests,
    pub mutations: Mutations,
    warmth: Warmth,
    caps: Vec<Option<Cap>>,
    /// Until when a leaf's senders are taken to be waiting to repeat a packet, and why.
    turned_away: Vec<Option<(Instant, Reason)>>,
    is_giving_way: bool,
    last_hungry: Vec<Option<Instant>>,
    last_queued: Vec<Option<Instant>>,
    full_until: Option<Instant>,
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
            borrowing: None,
            taper: None,
            requests: Requests::default(),
            mutations: Mutations::default(),
            warmth: Warmth::default(),
            caps: Vec::new(),
            turned_away: Vec::new(),
            is_giving_way: false,
            full_until: None,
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
        ids.apply(&mut self.caps, None);
        ids.apply(&mut self.turned_away, None);
        self.debts.renumber(ids);
        self.requests.renumber(ids);
        self.mutations.renumber(ids);
        self.warmth.renumber(ids);
    }

    pub fn forget(&mut self, id: ClassId) {
        self.debts.forgive(id);
        self.requests.forgive(id);
        self.mutations.forgive(id);
        self.last_hungry.get_mut(id.index()).map(Option::take);
    }

    pub fn update(&mut self, now: Instant, tree: &Tree, usage: &Usage, census: &Census) {
        self.now = Some(now);
        self.shares.resize(tree.size(), UNKNOWN);
        self.hungry.resize(tree.size(), false);
        self.deserted.resize(tree.size(), false);
        self.last_hungry.resize(tree.size(), None);
        self.last_queued.resize(tree.size(), None);

        let is_flooded = self.is_flooded();
        self.upstream.update(tree, self.direction, usage, is_flooded);
        // Only incoming traffic can fill the link before it is queued here.
        let is_queue_in_switch = self.upstream.cut() > 0.0
            || (self.direction == Direction::Produce
                && self.upstream.is_saturated()
                && !tree.leaves().any(|id| self.was_hungry(id)));

        let mut demands = vec![Rate::ZERO; tree.size()];
        for id in tree.leaves() {
            let least = self.shares[id.index()].offer.during(HUNGRY_QUEUE).min(HUNGRY_BYTES);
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
        let link = tree.capacity[self.direction].shaped();
        self.set_caps(tree, usage);
        if self.direction == Direction::Produce {
            self.note_turned_away(now, tree, usage);
        }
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
        let mut debts = std::mem::take(&mut self.debts);
        debts.update(tree, self.direction, usage, &self.shares, |id| self.offer(id));
        self.debts = debts;
    }

    fn set_caps(&mut self, tree: &Tree, usage: &Usage) {
        let mut warmth = std::mem::take(&mut self.warmth);
        let mut caps = vec![(
            Reason::WarmUp,
            warmth.update(tree, self.direction, usage, |id| self.was_hungry(id)),
        )];
        self.warmth = warmth;
        if self.direction == Direction::Produce {
            caps.push((Reason::RequestRate, self.requests.update(tree, usage)));
        }
        if let Some(part) = self.taper.and_then(Taper::reserved) {
            let reserved = tree
                .ids()
                .filter(|&id| !id.is_system() && !tree[id].is_for_host)
                .map(|id| (id, tree[id].terms.reservation.produce.times(part)));
            caps.push((
                Reason::DiskFree,
                reserved.filter(|(_, rate)| *rate > Rate::ZERO).collect(),
            ));
        }
        self.caps = vec![None; tree.size()];
        for (reason, (id, rate)) in
            caps.into_iter().flat_map(|(reason, all)| all.into_iter().map(move |one| (reason, one)))
        {
            let cap = &mut self.caps[id.index()];
            *cap = cap.iter().copied().chain([Cap { rate, reason }]).min();
        }
    }

    /// Notes whose packets the kernel has dropped, for their senders to repeat.
    fn note_turned_away(&mut self, now: Instant, tree: &Tree, usage: &Usage) {
        self.turned_away.resize(tree.size(), None);
        for id in tree.leaves() {
            let waiting = &mut self.turned_away[id.index()];
            waiting.take_if(|(until, reason)| {
                *until < now || (*reason == Reason::DiskFree && self.taper != Some(Taper::Stop))
            });
            if usage.last_count(id, |reading| reading.stopped) > 0 {
                *waiting = Some((now + REPEATED.1, Reason::DiskFree));
            } else if usage.last_count(id, |reading| reading.gated) > 0 {
                *waiting = Some((now + REPEATED.0, Reason::ConnectionRate));
            }
        }
    }

    fn allocate(&self, tree: &Tree, supply: Rate, demand: impl Fn(ClassId) -> Rate) -> Vec<Share> {
        shares::allocate_by(tree, supply, demand, |id| Contract {
            cap: self.caps[id.index()].map(|cap| cap.rate),
            ..Contract::of(&tree[id].terms, self.direction)
        })
    }

    /// Why a cap on a leaf, or above it, bounds its share.
    pub fn capped(&self, tree: &Tree, leaf: ClassId) -> Option<Reason> {
        tree.lineage(leaf).find_map(|id| self.binding_cap(id)).map(|cap| cap.reason)
    }

    fn binding_cap(&self, id: ClassId) -> Option<Cap> {
        (*self.caps.get(id.index())?).filter(|cap| self.shares[id.index()].offer >= cap.rate)
    }

    /// Shares out anew among the configured classes, as if the link left them only `borrowing`.
    fn give_way(&mut self, tree: &Tree, demands: &[Rate]) {
        let yielding = |id, rate| if self.must_yield(tree, id) { rate } else { Rate::ZERO };
        let (reserved, borrowed) = tree
            .split_by_reservation(self.direction, |id| yielding(id, self.shares[id.index()].rate));
        // A disk that is filling cannot wait for a flood to show itself.
        let binding =
            self.borrowing.filter(|cap| cap.rate < borrowed || cap.reason == Reason::DiskFree);
        if let Some(cap) = binding {
            let shares =
                self.allocate(tree, reserved + cap.rate, |id| yielding(id, demands[id.index()]));
            for id in tree.ids() {
                if self.must_yield(tree, id) {
                    self.shares[id.index()] = shares[id.index()];
                }
            }
        }
        self.is_giving_way = binding.is_some();
    }

    /// What the host itself receives, as from tiered storage, does not fill the log.
    fn must_yield(&self, tree: &Tree, id: ClassId) -> bool {
        let is_for_disk = self.borrowing.is_some_and(|cap| cap.reason == Reason::DiskFree);
        !(id.is_system() || is_for_disk && tree[id].is_for_host)
    }

    /// What bounds a leaf's borrowing, if that is not this link.
    pub fn gives_way(&self, tree: &Tree, id: ClassId) -> Option<Reason> {
        self.borrowing
            .filter(|_| self.is_giving_way && self.must_yield(tree, id))
            .map(|cap| cap.reason)
    }

    pub fn cause(&self, tree: &Tree, leaf: ClassId) -> Option<Cause> {
        if self.hungry.get(leaf.index()) != Some(&true) {
            // Clients that are told to wait have no queue.
            let is_repaying =
                |id: &ClassId| self.debts.of(*id).is_some_and(|debt| debt.over_limit.is_some());
            let turned_away = self.turned_away.get(leaf.index()).and_then(|one| Some((*one)?.1));
            let mutating =
                (self.mutations.next_turn(tree, leaf) > self.now).then_some(Reason::MutationRate);
            return tree
                .lineage(leaf)
                .find(is_repaying)
                .map(Cause::Limit)
                .or(turned_away.or(mutating).map(Cause::Other));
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

    /// What a class may borrow.
    pub fn spare(&self, tree: &Tree, id: ClassId) -> Rate {
        self.shares[id.index()].offer - tree[id].terms.reservation[self.direction]
    }

    pub fn note_surge(&mut self, now: Instant) {
        self.full_until = self.full_until.max(Some(now + SURGE));
    }

    pub fn is_link_full(&self) -> bool {
        self.now < self.full_until
    }

    pub fn was_hungry(&self, id: ClassId) -> bool {
        self.now < self.last_hungry[id.index()].map(|at| at + LINGER)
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

//! What holds one direction's classes below their shares of the link: warm-ups, the rates that are
//! not of bytes, and the broker's own condition.

use std::time::{Duration, Instant};

use super::mutations::Mutations;
use super::requests::Requests;
use super::usage::Usage;
use super::warmth::Warmth;
use crate::engine::disk::Taper;
use crate::engine::keys::Renumbering;
use crate::engine::tree::Tree;
use crate::model::{ClassId, Direction, Rate, Reason};

/// A sender repeats a SYN within this time at first, and records within that of its client's timeout.
const REPEATED: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(30));

/// A bound for now, which is none of the file's limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cap {
    pub rate: Rate,
    pub reason: Reason,
}

#[derive(Default)]
pub struct Restraints {
    /// What the configured classes may borrow together, if that is less than the link leaves them.
    pub borrowing: Option<Cap>,
    pub taper: Option<Taper>,
    pub requests: Requests,
    pub mutations: Mutations,
    warmth: Warmth,
    /// By [`ClassId`], the lowest that each has.
    caps: Vec<Option<Cap>>,
    /// Until when a leaf's senders are taken to be waiting to repeat a packet, and why.
    turned_away: Vec<Option<(Instant, Reason)>>,
}

impl Restraints {
    pub fn renumber(&mut self, ids: &Renumbering) {
        ids.apply(&mut self.caps, None);
        ids.apply(&mut self.turned_away, None);
        self.requests.renumber(ids);
        self.mutations.renumber(ids);
        self.warmth.renumber(ids);
    }

    pub fn forgive(&mut self, id: ClassId) {
        self.requests.forgive(id);
        self.mutations.forgive(id);
    }

    pub fn update(
        &mut self,
        now: Instant,
        tree: &Tree,
        direction: Direction,
        usage: &Usage,
        is_hungry: impl Fn(ClassId) -> bool,
    ) {
        self.caps = vec![None; tree.size()];
        let warming = self.warmth.update(tree, direction, usage, is_hungry);
        self.lower(Reason::WarmUp, warming);
        if direction == Direction::Produce {
            let ahead = self.requests.update(tree, usage);
            self.lower(Reason::RequestRate, ahead);
            self.note_turned_away(now, tree, usage);
        }
        if let Some(part) = self.taper.and_then(Taper::reserved) {
            let writers = tree.ids().filter(|&id| !id.is_system() && !tree[id].is_for_host);
            let reserved = writers.map(|id| (id, tree[id].terms.reservation.produce.times(part)));
            self.lower(Reason::DiskFree, reserved.filter(|(_, rate)| *rate > Rate::ZERO));
        }
    }

    fn lower(&mut self, reason: Reason, rates: impl IntoIterator<Item = (ClassId, Rate)>) {
        for (id, rate) in rates {
            let (cap, new) = (&mut self.caps[id.index()], Cap { rate, reason });
            *cap = Some(cap.map_or(new, |old| old.min(new)));
        }
    }

    /// Notes whose packets the kernel has dropped, for their senders to repeat.
    fn note_turned_away(&mut self, now: Instant, tree: &Tree, usage: &Usage) {
        let is_stopped = self.is_stopped();
        self.turned_away.resize(tree.size(), None);
        for id in tree.leaves() {
            let waiting = &mut self.turned_away[id.index()];
            waiting.take_if(|(until, reason)| {
                *until < now || (*reason == Reason::DiskFree && !is_stopped)
            });
            if usage.last_count(id, |reading| reading.stopped) > 0 {
                *waiting = Some((now + REPEATED.1, Reason::DiskFree));
            } else if usage.last_count(id, |reading| reading.gated) > 0 {
                *waiting = Some((now + REPEATED.0, Reason::ConnectionRate));
            }
        }
    }

    pub fn cap(&self, id: ClassId) -> Option<Cap> {
        *self.caps.get(id.index())?
    }

    /// Whether the kernel must keep records out.
    pub fn is_stopped(&self) -> bool {
        self.taper == Some(Taper::Stop)
    }

    /// Whether `borrowing` bounds a class.
    /// What the host itself receives, as from tiered storage, does not fill the log.
    pub fn must_yield(&self, tree: &Tree, id: ClassId) -> bool {
        let is_for_disk = self.borrowing.is_some_and(|cap| cap.reason == Reason::DiskFree);
        !(id.is_system() || is_for_disk && tree[id].is_for_host)
    }

    /// What a leaf's clients are waiting for, though it has no queue.
    pub fn awaited(&self, now: Option<Instant>, tree: &Tree, leaf: ClassId) -> Option<Reason> {
        let turned_away = self.turned_away.get(leaf.index()).and_then(|one| Some((*one)?.1));
        let must_wait = self.mutations.next_turn(tree, leaf) > now;
        turned_away.or(must_wait.then_some(Reason::MutationRate))
    }
}

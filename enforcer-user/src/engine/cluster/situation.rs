//! From what is known of one class across the cluster to this broker's part of it.

use std::collections::HashMap;

use super::split::{self, Claim};
use crate::model::*;

/// In a fallback, a broker that leads nothing still has one part in this many of an even share. The
/// same part of its fallback is left to it, whatever silent brokers may be using.
const LEAST: u64 = 4;

/// One broker's part of a class's rates in one direction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Part {
    pub reservation: Rate,
    /// As much of that as there is traffic for.
    pub needed: Rate,
    pub limit: Option<Rate>,
    pub soft_limit: Option<Rate>,
}

impl Part {
    /// The same `share` of each rate.
    pub fn of(terms: &Terms, direction: Direction, share: impl Fn(Rate) -> Rate) -> Self {
        let [limit, soft_limit] = [terms.limit, terms.soft_limit]
            .map(|cap| cap[direction].map(|whole| share(whole).max(MIN_RATE)));
        let reservation = share(terms.reservation[direction]);
        Self { reservation, needed: reservation, limit, soft_limit }
    }
}

pub struct Situation<'a> {
    pub own: Option<BrokerId>,
    pub brokers: usize,
    pub led: &'a Led,
    /// None if this daemon is out of touch with the others.
    pub here: Option<PerDirection<Demand>>,
    pub heard: Vec<PerDirection<Demand>>,
    pub silent: &'a [BrokerId],
    pub last_heard: HashMap<BrokerId, PerDirection<Demand>>,
}

impl Situation<'_> {
    pub fn part(&self, terms: &Terms, direction: Direction) -> Part {
        let whole = terms.reservation[direction];
        let (limit, soft_limit) = (terms.limit[direction], terms.soft_limit[direction]);
        let Some(Demand { rate, want }) = self.here.map(|here| here[direction]) else {
            return Part::of(terms, direction, |whole| self.fallback(whole));
        };
        let others = |wants_more: fn(Want) -> bool| {
            let demands = self.heard.iter().map(move |one| one[direction]);
            demands.map(move |one| Claim { rate: one.rate, wants_more: wants_more(one.want) })
        };
        let cap = |total: Rate, wants_more: fn(Want) -> bool| {
            let left = total - self.unheard(total, direction);
            let own = Claim { rate, wants_more: wants_more(want) };
            let least =
                if left < total { self.fallback(total).scaled(1, LEAST) } else { Rate::ZERO };
            split::part(left, own, others(wants_more), self.brokers).max(least).max(MIN_RATE)
        };
        // What another broker is short of is free for this one. Its own lack it must go on telling.
        let own = Claim { rate, wants_more: want != Want::Content };
        let rivals = others(|want| matches!(want, Want::Crowded | Want::Limited));
        let reservation = split::part(whole, own, rivals, self.brokers);
        Part {
            reservation,
            needed: if own.wants_more { reservation } else { reservation.min(rate) },
            limit: limit.map(|total| cap(total, |want| want == Want::Limited)),
            soft_limit: soft_limit.map(|total| cap(total, |want| want != Want::Content)),
        }
    }

    fn by_leadership(&self, total: Rate) -> impl Fn(BrokerId) -> Rate {
        let all: u32 = self.led.values().sum();
        move |broker| match all {
            0 => total.scaled(1, self.brokers as u64),
            _ => total.scaled(self.led.get(&broker).copied().unwrap_or(0).into(), all.into()),
        }
    }

    /// All of it, until the cluster has been heard of.
    fn fallback(&self, total: Rate) -> Rate {
        let led = self.own.map_or(total.scaled(1, self.brokers as u64), self.by_leadership(total));
        led.max(total.scaled(1, LEAST * self.brokers as u64))
    }

    /// A silent daemon is at its fallback, or has died and left its last part in force.
    fn unheard(&self, total: Rate, direction: Direction) -> Rate {
        if self.silent.is_empty() {
            return Rate::ZERO;
        }
        let fallback = self.by_leadership(total);
        let presumed = |broker: &BrokerId| {
            let last = self.last_heard.get(broker).filter(|_| self.led.contains_key(broker));
            fallback(*broker).max(last.map_or(Rate::ZERO, |one| one[direction].rate))
        };
        self.silent.iter().map(presumed).sum()
    }
}

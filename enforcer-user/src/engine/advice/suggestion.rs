//! From tenants' traffic over time to classes for them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use crate::engine::connections::application::COUNTER;
use crate::model::*;

/// A second with less is idle: empty fetches, heartbeats and acknowledgements.
const BUSY: Rate = Rate(10_000);
/// A limit for less than this would gain the others nothing, and could make clients time out.
const WORTH_A_LIMIT: Rate = Rate(200_000);
/// The part of the usable capacity that may be reserved. The rest is for those without a class.
const RESERVABLE: f64 = 0.8;
/// More would not be read by anyone.
const MAX_CLASSES: usize = 200;
/// Past this, those that were busy least often are forgotten.
const MAX_TENANTS: usize = 20_000;

/// For how many seconds each rate was seen, to three digits.
#[derive(Default)]
struct Histogram(BTreeMap<Rate, u64>);

fn cut_to(digits: u32, rate: Rate) -> Rate {
    let step = 10u64.pow((rate.0.checked_ilog10().unwrap_or(0) + 1).saturating_sub(digits));
    Rate(rate.0 / step * step)
}

impl Histogram {
    fn seconds(&self) -> u64 {
        self.0.values().sum()
    }

    /// The highest rate but for `above` seconds.
    fn highest_but(&self, above: u64) -> Rate {
        let mut seen = 0;
        let found = self.0.iter().rev().find(|(_, seconds)| {
            seen += **seconds;
            seen > above
        });
        found.map_or(Rate::ZERO, |(rate, _)| *rate)
    }

    /// Of its busy seconds alone, or a nightly job would get a limit for doing nothing.
    fn p99(&self) -> Rate {
        self.highest_but(self.seconds() / 100)
    }
}

#[derive(Default)]
pub struct Survey {
    pub seconds: u64,
    tenants: HashMap<Tenant, PerDirection<Histogram>>,
    has_users: bool,
}

impl Survey {
    pub fn add(&mut self, second: Sample) {
        self.seconds += 1;
        for (tenant, rates) in second {
            self.has_users |= matches!(tenant, Tenant::User(_));
            for direction in Direction::BOTH.into_iter().filter(|&one| rates[one] >= BUSY) {
                let histogram = &mut self.tenants.entry(tenant.clone()).or_default()[direction];
                *histogram.0.entry(cut_to(3, rates[direction])).or_default() += 1;
            }
        }
        if self.tenants.len() > MAX_TENANTS {
            let busy =
                |both: &PerDirection<Histogram>| both.produce.seconds() + both.fetch.seconds();
            let mut all: Vec<_> = self.tenants.values().map(busy).collect();
            let median = *all.select_nth_unstable(MAX_TENANTS / 2).1;
            self.tenants.retain(|_, both| busy(both) > median);
        }
    }

    /// For the link of `policy`. Also gives the number of busy tenants that get none.
    pub fn classes(&self, policy: &Policy) -> (Vec<Draft>, usize) {
        let peak = |both: &PerDirection<Histogram>| both.produce.p99().max(both.fetch.p99());
        let large = self.tenants.iter().filter(|(_, both)| peak(both) >= WORTH_A_LIMIT);
        let mut chosen: Vec<_> =
            large.filter_map(|(tenant, both)| Some((tenant, both, self.rule(tenant)?))).collect();
        chosen.sort_by_cached_key(|(tenant, both, _)| (Reverse(peak(both)), *tenant));
        chosen.truncate(MAX_CLASSES);
        // The glob for `job` would also take `job_2_7`, which is one of `job_2`.
        chosen.sort_by_key(|(tenant, ..)| match tenant {
            Tenant::ClientId(name) | Tenant::Source(_, Some(name)) => {
                (1, Reverse(name.raw().len()))
            }
            _ => (0, Reverse(0)),
        });

        let typical = PerDirection::from_fn(|direction| {
            Vec::from_iter(
                chosen.iter().map(|(_, both, _)| both[direction].highest_but(self.seconds / 2)),
            )
        });
        // What is produced also comes in and goes out as copies.
        let room = PerDirection::from_fn(|direction| policy.usable(direction).times(RESERVABLE));
        let for_copies = room.fetch.scaled(1, policy.followers() + 1);
        let for_producers = room.produce.scaled(1, policy.followers() + 1);
        let produce = fit(
            &typical.produce,
            if policy.followers() > 0 { for_producers.min(for_copies) } else { for_producers },
        );
        let fetch =
            fit(&typical.fetch, room.fetch - policy.copies_of(produce.iter().copied().sum()));
        let reserved = PerDirection { produce, fetch };

        let draft = |(nth, (tenant, both, rule)): (usize, (_, &PerDirection<Histogram>, _))| {
            let remark = |one: Direction| {
                self.remark(one, &both[one], typical[one][nth], reserved[one][nth])
            };
            Draft {
                title: title(tenant),
                remarks: Direction::BOTH.into_iter().filter_map(remark).collect(),
                rules: vec![rule],
                reservation: PerDirection::from_fn(|one| {
                    Some(reserved[one][nth]).filter(|rate| *rate >= MIN_RATE)
                }),
                limit: PerDirection::from_fn(|one| limit(both[one].p99())),
                ..Draft::default()
            }
        };
        let left_out = self.tenants.len() - chosen.len();
        (chosen.into_iter().enumerate().map(draft).collect(), left_out)
    }

    /// None for a direction in which the tenant was never busy.
    fn remark(
        &self,
        direction: Direction,
        histogram: &Histogram,
        typical: Rate,
        reserved: Rate,
    ) -> Option<String> {
        let is_cut = reserved < cut_to(2, typical);
        (histogram.seconds() > 0).then(|| {
            format!(
                "{direction}: busy {}% of the time, median {typical}, p99 {}, peak {}{}",
                (histogram.seconds() * 100).div_ceil(self.seconds),
                histogram.p99(),
                histogram.highest_but(0),
                if is_cut { "; the link has no room to reserve the median" } else { "" }
            )
        })
    }

    /// None for a name that no rule can hold.
    fn rule(&self, tenant: &Tenant) -> Option<Vec<Clause>> {
        let globs = |key, name: &Name, endings: &[&str]| {
            let patterns = endings.iter().map(|rest| Globs::literal(key, name.raw(), rest));
            Some(Clause::Globs(key, patterns.collect::<Option<_>>()?))
        };
        let counted = |name| globs(NameKey::ClientId, name, &["", COUNTER]);
        let mut clauses = match tenant {
            Tenant::User(name) => return Some(vec![globs(NameKey::User, name, &[""])?]),
            Tenant::Group(name) => vec![globs(NameKey::Group, name, &[""])?],
            Tenant::Topic(name) => {
                vec![globs(NameKey::Topic, name, &[""]).filter(|_| is_topic_name(name.raw()))?]
            }
            Tenant::ClientId(name) => vec![counted(name)?],
            Tenant::Source(address, Some(name)) => vec![Clause::Source(*address), counted(name)?],
            Tenant::Source(address, None) => {
                return Some(vec![Clause::Source(*address), Clause::Without(NameKey::ClientId)]);
            }
        };
        clauses.extend(self.has_users.then_some(Clause::Without(NameKey::User)));
        Some(clauses)
    }
}

fn title(tenant: &Tenant) -> String {
    match tenant {
        Tenant::User(name) | Tenant::Group(name) | Tenant::Topic(name) | Tenant::ClientId(name) => {
            name.raw().into()
        }
        Tenant::Source(address, None) => address.to_string(),
        Tenant::Source(address, Some(name)) => format!("{}@{address}", name.raw()),
    }
}

/// The roundest number from one and a half to two times `p99`.
fn limit(p99: Rate) -> Option<Rate> {
    let round = [1, 2].map(|digits| cut_to(digits, p99.scaled(2, 1)));
    round.into_iter().find(|limit| p99 >= WORTH_A_LIMIT && *limit >= p99.times(1.52))
}

/// If not all fit, the largest give way, so that a flood takes nothing from the modest.
fn fit(wanted: &[Rate], mut room: Rate) -> Vec<Rate> {
    let (mut order, mut given) = (Vec::from_iter(0..wanted.len()), wanted.to_vec());
    order.sort_by_key(|&nth| wanted[nth]);
    for (served, nth) in order.into_iter().enumerate() {
        given[nth] = cut_to(2, wanted[nth].min(room.scaled(1, (wanted.len() - served) as u64)));
        room = room - given[nth];
    }
    given
}

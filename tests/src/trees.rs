//! Random trees under random demand, held against the allocator's answer.

use std::ops::Range;

use anyhow::{Result, anyhow};
use enforcer_user::config;
use enforcer_user::engine::shares;
use enforcer_user::engine::tree::Tree;
use enforcer_user::model::{ClassId, Direction, Policy, Rate};
use fastrand::Rng;

use crate::broker::PORT_V4;
use crate::clock::{Seconds, now, pass};
use crate::enforcer::{self, Enforcer};
use crate::lab::{BROKER_V4, Lab};
use crate::streams::Streams;

const MAX_CLASSES: usize = 30;
const MAX_DEPTH: u32 = 4;
const FIRST_HOST: u8 = 10;
/// The largest aggregate.
const PACKET: f64 = 65_536.0;
const SAMPLE_INTERVAL: Seconds = 0.02;
/// Shares have settled at the start of the first span of this length in which all are right.
const SETTLED_SPAN: Seconds = 0.5;

struct Gardener {
    rng: Rng,
    link: u64,
    classes: usize,
    leaves: u8,
}

impl Gardener {
    /// YAML for a level whose reservations fit in `budget`. Leaves are named after their sources.
    fn level(&mut self, depth: u32, mut budget: u64) -> String {
        let mut classes = Vec::new();
        for _ in 0..self.rng.usize(2..=if depth == 1 { 6 } else { 4 }) {
            if self.classes == MAX_CLASSES {
                break;
            }
            self.classes += 1;
            let reserved = if self.rng.bool() {
                self.rng.u64(0..=budget * 2 / 3) / 10_000 * 10_000
            } else {
                0
            };
            budget -= reserved;
            let mut class = format!("reservation: {reserved}, weight: {}", self.rng.u32(1..=10));
            let cap = reserved + self.rng.u64(self.link / 100..self.link / 3);
            match self.rng.u32(0..20) {
                0..4 => class += &format!(", limit: {cap}"),
                4 => class += &format!(", soft_limit: {cap}"),
                5 => class += ", priority: 1",
                _ => {}
            }
            if depth < MAX_DEPTH && self.classes < MAX_CLASSES && self.rng.u32(0..5) < 2 {
                class += &format!(", name: p{}, classes: ", self.classes);
                class += &self.level(depth + 1, reserved);
            } else {
                let host = FIRST_HOST + self.leaves;
                class += &format!(", name: {host}, match: {{ source: 10.77.1.{host} }}");
                self.leaves += 1;
            }
            classes.push(format!("{{ {class} }}"));
        }
        format!("[{}]", classes.join(", "))
    }

    fn demand(&mut self) -> Rate {
        match self.rng.u32(0..10) {
            0..2 => Rate::ZERO,
            2..5 => Rate(self.rng.u64(self.link / 500..self.link / 8)),
            _ => Rate::UNLIMITED,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Outcome {
    pub classes: usize,
    pub connections: usize,
    /// The worst class's error, where 1 is 3% of its share or 0.3% of the link, and its figures.
    pub error: f64,
    pub worst: String,
    /// After the change in demand. Infinite if shares never settled.
    pub settled: Seconds,
    /// The least that a busy class got in any second, plus one packet, over its reservation.
    pub reservation: f64,
}

/// Every class's bytes so far, with all below it, at each sampling.
struct Record(Vec<(Seconds, Vec<u64>)>);

impl Record {
    fn rate(&self, id: ClassId, span: Range<Seconds>) -> f64 {
        let at = |time| &self.0[self.0.partition_point(|(at, _)| *at < time).min(self.0.len() - 1)];
        let ((start, before), (end, after)) = (at(span.start), at(span.end));
        (after[id.index()] - before[id.index()]) as f64 / (end - start)
    }

    fn starts(&self, span: Range<Seconds>) -> impl Iterator<Item = Seconds> {
        self.0.iter().map(|(at, _)| *at).filter(move |at| span.contains(at))
    }
}

/// Runs one random demand for `measure` seconds, and then another.
pub fn run(lab: &Lab, seed: u64, direction: Direction, measure: Seconds) -> Result<Outcome> {
    let link = u64::from(lab.link.megabits) * 1_000_000 / 8;
    let mut gardener = Gardener { rng: Rng::with_seed(seed), link, classes: 0, leaves: 0 };
    let text = enforcer::config(lab, &gardener.level(1, link * 9 / 10))?;
    let policy = config::parse(&text).map_err(|error| anyhow!("{error} in {text}"))?.policy;
    let enforcer = Enforcer::with_config(lab, &text)?;

    let host = |id: ClassId| policy[id].path.rsplit('/').next()?.parse::<u8>().ok();
    let (mut leaves, mut connections) = (Vec::new(), 0);
    for (id, host) in policy.ids().filter_map(|id| Some((id, host(id)?))) {
        let count = 2f64.powf(gardener.rng.f64() * 6.0).round() as usize;
        let streams = Streams::open(
            lab,
            Some(lab.source(host)?),
            (BROKER_V4, PORT_V4).into(),
            direction,
            count,
        )?;
        // A stream stops by a reset, since what its buffers hold would still be demand.
        let first = gardener.demand();
        let second = match (gardener.rng.bool(), first) {
            (false, _) => first,
            (true, Rate::ZERO) => gardener.demand(),
            (true, _) => {
                if gardener.rng.bool() {
                    Rate::ZERO
                } else {
                    Rate::UNLIMITED
                }
            }
        };
        connections += count;
        leaves.push((id, Some(streams), [first, second]));
    }

    let mut outcome = Outcome {
        classes: gardener.classes,
        connections,
        error: 0.0,
        worst: String::new(),
        settled: 0.0,
        reservation: f64::INFINITY,
    };
    for phase in 0..2 {
        let mut demands = vec![Rate::ZERO; Tree::new(&policy).size()];
        for (id, streams, demand) in &mut leaves {
            demands[id.index()] = demand[phase];
            streams.take_if(|_| phase == 1 && demand[phase] == Rate::ZERO);
        }
        let (start, mut record) = (now(), Record(Vec::new()));
        for (id, streams, _) in &leaves {
            streams.iter().for_each(|streams| streams.want(demands[id.index()]));
        }
        while now() < start + 1.0 + measure {
            let mut bytes = vec![0; policy.classes.len()];
            for (leaf, streams, _) in &leaves {
                let received = streams.as_ref().map_or(0, Streams::received);
                policy.lineage(*leaf).for_each(|id| bytes[id.index()] += received);
            }
            record.0.push((now() - start, bytes));
            pass(SAMPLE_INTERVAL);
        }
        judge(&policy, direction, &demands, &record, phase == 1, &mut outcome);
    }
    drop(leaves);
    enforcer.stop()?;
    Ok(outcome)
}

fn judge(
    policy: &Policy,
    direction: Direction,
    demands: &[Rate],
    record: &Record,
    is_change: bool,
    outcome: &mut Outcome,
) {
    let (link, end) = (policy.capacity[direction].shaped(), record.0[record.0.len() - 1].0);
    let shares = shares::allocate(&Tree::new(policy), direction, link, |id| demands[id.index()]);
    let error = |id: ClassId, span: Range<Seconds>, slack: f64| {
        let (got, due) = (record.rate(id, span), shares[id.index()].rate.0 as f64);
        ((got - due).abs() - slack) / (0.03 * due).max(0.003 * link.0 as f64)
    };
    for id in policy.ids() {
        let (due, reserved) = (shares[id.index()].rate, policy[id].terms.reservation[direction]);
        if error(id, 1.0..end, 0.0) > outcome.error {
            outcome.error = error(id, 1.0..end, 0.0);
            outcome.worst = format!(
                "{}: {} for {due}",
                policy[id].path,
                Rate(record.rate(id, 1.0..end) as u64)
            );
        }
        if reserved > Rate::ZERO && due >= reserved {
            // The first phase starts with a thousand new connections, none of them classed.
            let starts = record.starts(if is_change { 0.0 } else { 1.0 }..end - 1.0);
            let least =
                starts.map(|at| record.rate(id, at..at + 1.0)).fold(f64::INFINITY, f64::min);
            outcome.reservation = outcome.reservation.min((least + PACKET) / reserved.0 as f64);
        }
    }
    if is_change {
        let is_right = |at: &Seconds| {
            policy.ids().all(|id| error(id, *at..at + SETTLED_SPAN, PACKET / SETTLED_SPAN) <= 1.0)
        };
        outcome.settled =
            record.starts(0.0..end - SETTLED_SPAN).find(is_right).unwrap_or(f64::INFINITY);
    }
}

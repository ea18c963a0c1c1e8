//! Splits the rates that are for the whole cluster, from what the daemons tell each other.

mod board;
mod demand;
mod leadership;
mod overview;
mod promises;
mod situation;
mod split;

use std::time::{Duration, Instant};

pub use board::Board;
use demand::Tally;
pub use leadership::Leaders;
use promises::Promises;
use situation::Part;

use super::control::Control;
use super::tree::Tree;
use crate::model::*;

/// The least and the most time between a daemon's bulletins.
const INTERVAL: (Duration, Duration) = (Duration::from_millis(200), Duration::from_secs(120));
/// What all daemons together may write, and so what each must read.
const BUDGET: Rate = Rate(750_000);

/// When the next bulletin may follow one that took `size` in the topic.
pub fn interval(size: Bytes, brokers: usize) -> Duration {
    BUDGET.time_for(Bytes(size.0 * brokers as u64)).clamp(INTERVAL.0, INTERVAL.1)
}

/// The terms on a broker that has all of the cluster's traffic.
pub fn alone(policy: &Policy) -> Vec<Terms> {
    let whole = |class: &Class| {
        let part = |direction| Part::of(&class.terms, direction, |whole| whole);
        (class.scope == Scope::Cluster).then(|| PerDirection::from_fn(part))
    };
    promises::fit(policy, &policy.classes.iter().map(whole).collect::<Vec<_>>()).terms
}

#[derive(Default)]
pub struct Exchange {
    pub board: Board,
    configuration: u64,
    tallies: PerDirection<Tally>,
    shortfalls: Vec<(ClassId, Direction, Rate)>,
}

impl Exchange {
    /// Keeps what the other brokers have said.
    pub fn follow(&mut self, policy: &Policy) {
        let mut board = std::mem::take(&mut self.board);
        if policy.usage_topic().is_none() {
            board = Board::default();
        }
        *self = Self { board, configuration: configuration(policy), ..Self::default() };
    }

    pub fn count(&mut self, tree: &Tree, control: &Control) {
        self.tallies[control.outlook.direction].add(tree, control);
    }

    /// Of the time since the last. Its position and interval are for the writer to fill in.
    pub fn bulletin(&mut self, policy: &Policy, tree: &Tree) -> Option<Bulletin> {
        if self.tallies.produce.time.is_zero() || self.tallies.fetch.time.is_zero() {
            return None;
        }
        let tallies = std::mem::take(&mut self.tallies);
        let demand = |id: ClassId| {
            let both = PerDirection::from_fn(|direction| {
                let found =
                    self.shortfalls.binary_search_by_key(&(id, direction), |one| (one.0, one.1));
                let is_short = found.is_ok();
                tallies[direction].demand(id, tree[id].terms.limit[direction], is_short)
            });
            (both != PerDirection::default()).then(|| (policy[id].hash(), both))
        };
        Some(Bulletin {
            broker: self.board.own.filter(|own| self.board.is_live(*own))?,
            position: 0,
            interval: Duration::ZERO,
            configuration: self.configuration,
            demands: policy.ids().filter_map(demand).collect(),
        })
    }

    /// This broker's terms for each of the policy's classes.
    pub fn terms(&mut self, now: Instant, policy: &Policy) -> Vec<Terms> {
        let is_split = |class: &&Class| class.scope == Scope::Cluster;
        let split = policy.classes.iter().filter(is_split);
        let split: Vec<_> = split.map(|class| (class.hash(), &class.terms)).collect();
        let mut parts = self.board.parts(now, &split).into_iter();
        let parts: Vec<_> =
            policy.classes.iter().map(|class| is_split(&class).then(|| parts.next())?).collect();
        let Promises { terms, shortfalls } = promises::fit(policy, &parts);
        self.shortfalls = shortfalls;
        terms
    }

    pub fn faults(&self, now: Instant, policy: &Policy) -> Vec<String> {
        let Some(topic) = policy.usage_topic() else { return Vec::new() };
        if !self.board.is_in_touch(now) {
            let why = self.board.failure.as_deref().unwrap_or("no answer yet");
            let split = match self.board.own {
                Some(_) => "are split by partition leadership",
                None if self.board.live.is_empty() => "apply to this broker in full",
                None => "are split evenly",
            };
            return vec![format!(
                "cannot exchange demand through {topic} ({why}), so the cluster's rates {split}"
            )];
        }
        let shortfall = |&(id, direction, needed): &(ClassId, Direction, Rate)| {
            format!(
                "`{}` needs {needed} of its {direction} reservation on this broker, and the link has no room \
                 for that: spread its partitions, or lower the reservations",
                policy[id].path
            )
        };
        self.shortfalls.iter().map(shortfall).collect()
    }
}

/// Leaves out what may rightly differ between brokers, such as a percentage of their links.
fn configuration(policy: &Policy) -> u64 {
    let line = |class: &Class| {
        let rules: Vec<_> = class.rules.iter().map(Rule::to_string).collect();
        let rates = class.terms.rates().filter(|_| class.scope == Scope::Cluster);
        let rates: Vec<_> = rates.map(|rate| rate.unwrap_or_default().0.to_string()).collect();
        format!("{} {} {}\n", class.path, rules.join(" "), rates.join(" "))
    };
    stable_hash(policy.classes.iter().map(line).collect::<String>())
}

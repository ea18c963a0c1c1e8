//! The daemons' own splitting code and format, for a cluster that no lab can hold.
//!
//! Each broker sends the least of its demand and its part of a limit. All read the same records, so
//! one board serves for each of them in turn.

use std::time::{Duration, Instant};

use enforcer_user::engine::cluster::{self, Board};
use enforcer_user::kafka::bulletins;
use enforcer_user::model::*;
use fastrand::Rng;

const LIMIT: Rate = Rate(100_000_000);
const BUSY_ON: usize = 10;
const CHANGES_A_SECOND: f64 = 0.1;

/// A class on one broker.
#[derive(Clone, Copy)]
struct Load {
    class: usize,
    demand: Rate,
    part: Rate,
}

pub struct Simulation {
    /// By broker.
    loads: Vec<Vec<Load>>,
    classes: usize,
    board: Board,
    rng: Rng,
    now: Instant,
    offset: u64,
    /// The longest of any broker's, which is the length of a round.
    pub interval: Duration,
    /// What every daemon reads, when each writes as often as it may.
    pub traffic: Rate,
}

/// On average a class wants half as much again as its limit.
fn demand(rng: &mut Rng) -> Rate {
    LIMIT.times(rng.f64().powi(2) * 4.5 / BUSY_ON as f64)
}

impl Simulation {
    pub fn new(brokers: usize, classes: usize) -> Self {
        let (mut rng, mut loads) = (Rng::with_seed(1), vec![Vec::new(); brokers]);
        for class in 0..classes {
            for broker in rng.choose_multiple(0..brokers, BUSY_ON) {
                loads[broker].push(Load { class, demand: demand(&mut rng), part: Rate::ZERO });
            }
        }
        let (board, offset, interval, traffic) = Default::default();
        let mut all =
            Self { loads, classes, board, rng, now: Instant::now(), offset, interval, traffic };
        all.split();
        all
    }

    fn split(&mut self) {
        let terms =
            Terms { limit: PerDirection { produce: Some(LIMIT), fetch: None }, ..Terms::default() };
        let classes: Vec<_> =
            (0..self.classes).map(|class| (PathHash(class as u64), &terms)).collect();
        let live: Vec<_> = (0..self.loads.len() as i32).map(BrokerId).collect();
        for (own, loads) in live.iter().copied().zip(&mut self.loads) {
            self.board.hear(self.now, News::Brokers { own: Some(own), live: live.clone() });
            let parts = self.board.parts(self.now, &classes);
            loads
                .iter_mut()
                .for_each(|load| load.part = parts[load.class].produce.limit.expect("it has one"));
        }
    }

    /// Changes as many demands as one round's time brings.
    pub fn churn(&mut self) {
        let chance = CHANGES_A_SECOND * self.interval.as_secs_f64();
        for load in self.loads.iter_mut().flatten() {
            if self.rng.f64() < chance {
                load.demand = demand(&mut self.rng);
            }
        }
    }

    pub fn round(&mut self) {
        self.now += std::mem::take(&mut self.interval);
        self.traffic = Rate::ZERO;
        let (position, configuration) = (self.offset, 0);
        for (loads, broker) in self.loads.iter().zip((0..).map(BrokerId)) {
            let told = |load: &Load| {
                let want = if load.demand >= load.part { Want::Limited } else { Want::Content };
                let produce = Demand { rate: load.demand.min(load.part), want };
                let responses = Demand { rate: produce.rate.scaled(1, 100), want: Want::Content };
                (PathHash(load.class as u64), PerDirection { produce, fetch: responses })
            };
            let (demands, interval) = (loads.iter().map(told).collect(), Duration::ZERO);
            let mut bulletin = Bulletin { broker, position, interval, configuration, demands };
            bulletin.interval = cluster::interval(bulletins::size(&bulletin), self.loads.len());
            self.interval = self.interval.max(bulletin.interval);
            self.traffic = self.traffic + Rate::of(bulletins::size(&bulletin), bulletin.interval);
            let bulletin =
                bulletins::decode(&bulletins::encode(&bulletin)).expect("it is well formed");
            self.board.hear(self.now, News::Posted { partition: 0, offset: self.offset, bulletin });
            self.offset += 1;
        }
        self.split();
    }

    /// For each class, how far its sum is from the least of its demand and its limit.
    pub fn errors(&self) -> Vec<f64> {
        let mut sums = vec![(Rate::ZERO, Rate::ZERO); self.classes];
        for load in self.loads.iter().flatten() {
            let (wanted, sent) = sums[load.class];
            sums[load.class] = (wanted + load.demand, sent + load.demand.min(load.part));
        }
        sums.into_iter()
            .map(|(wanted, sent)| sent.0 as f64 / wanted.min(LIMIT).0 as f64 - 1.0)
            .collect()
    }

    /// The rounds until every class is within 3%, with no further change. None if it takes over ten.
    pub fn settle(&mut self) -> Option<u32> {
        (1..=10).find(|_| {
            self.round();
            self.errors().iter().all(|error| error.abs() <= 0.03)
        })
    }
}

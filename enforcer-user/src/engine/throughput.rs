//! Bytes by partition, whichever connections carried them.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use super::gauge::Gauge;
use super::topics::Topics;
use crate::model::*;

/// Clients can invent partitions, so only those that carried records are kept, and only so many.
const MAX_PARTITIONS: usize = 200_000;
const IDLE: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct Partitions(HashMap<Subject, PerDirection<Gauge>>);

impl Partitions {
    pub fn add(&mut self, now: Instant, direction: Direction, subject: &Subject, bytes: Bytes) {
        if let Some(gauges) = self.0.get_mut(subject) {
            gauges[direction].add(now, bytes);
        } else if bytes > Bytes(0) && self.0.len() < MAX_PARTITIONS {
            self.0
                .entry(subject.clone())
                .or_insert(PerDirection::from_fn(|_| Gauge::new(now, Bytes(0))))[direction]
                .add(now, bytes);
        }
    }

    pub fn expire(&mut self, now: Instant) {
        self.0.retain(|_, gauges| {
            Direction::BOTH.iter().any(|&direction| gauges[direction].idle(now) < IDLE)
        });
    }

    pub fn subjects(&self) -> impl Iterator<Item = &Subject> {
        self.0.keys()
    }

    /// `lags` has each reader's lag on each of its partitions.
    pub fn list<'a>(
        &self,
        now: Instant,
        leisure: Duration,
        topics: &Topics,
        lags: impl Iterator<Item = (&'a Subject, u64)>,
    ) -> Vec<TopicStatus> {
        // One topic may be known by its name and by the ids of several incarnations.
        let mut table = BTreeMap::<String, BTreeMap<u32, Throughput>>::new();
        let mut merge = |subject: &Subject, part: Throughput| {
            let sum = table
                .entry(topics.label(&subject.topic))
                .or_default()
                .entry(subject.partition.unwrap_or(0))
                .or_default();
            *sum = Throughput { lag: sum.lag.max(part.lag), ..add(*sum, part) };
        };
        for (subject, gauges) in &self.0 {
            let rate = PerDirection::from_fn(|direction| gauges[direction].rate(now, leisure));
            merge(
                subject,
                Throughput {
                    rate,
                    bytes: PerDirection::from_fn(|direction| gauges[direction].total()),
                    lag: None,
                },
            );
        }
        lags.for_each(|(subject, lag)| {
            merge(subject, Throughput { lag: Some(lag), ..Throughput::default() })
        });

        let topic = |(topic, partitions): (String, BTreeMap<u32, Throughput>)| TopicStatus {
            topic,
            total: partitions.values().copied().fold(Throughput::default(), add),
            partitions: partitions
                .into_iter()
                .map(|(partition, total)| PartitionStatus { partition, total })
                .collect(),
        };
        table.into_iter().map(topic).collect()
    }
}

fn add(a: Throughput, b: Throughput) -> Throughput {
    Throughput {
        rate: PerDirection::from_fn(|direction| a.rate[direction] + b.rate[direction]),
        bytes: PerDirection::from_fn(|direction| {
            Bytes(a.bytes[direction].0 + b.bytes[direction].0)
        }),
        lag: a.lag.into_iter().chain(b.lag).reduce(u64::saturating_add),
    }
}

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
        let measured = self.0.iter().map(|(subject, gauges)| {
            let rate = PerDirection::from_fn(|direction| gauges[direction].rate(now, leisure));
            let bytes = PerDirection::from_fn(|direction| gauges[direction].total());
            (subject, Throughput { rate, bytes, lag: None })
        });
        let lags = lags.map(|(subject, lag)| {
            (subject, Throughput { lag: Some(lag), ..Throughput::default() })
        });
        let mut by_reference = HashMap::<_, Vec<_>>::new();
        for (subject, part) in measured.chain(lags) {
            let row = (subject.partition.unwrap_or(0), part);
            by_reference.entry(&subject.topic).or_default().push(row);
        }
        // One topic may be known by its name and by the ids of several incarnations.
        let mut by_label = BTreeMap::<_, Vec<_>>::new();
        for (topic, rows) in by_reference {
            by_label.entry(topics.label(topic)).or_default().extend(rows);
        }

        let partition = |rows: &[(u32, Throughput)]| {
            let merge = |sum: Throughput, (_, part): &(_, Throughput)| Throughput {
                lag: sum.lag.max(part.lag),
                ..add(sum, *part)
            };
            PartitionStatus {
                partition: rows[0].0,
                total: rows.iter().fold(Throughput::default(), merge),
            }
        };
        let topic = |(topic, mut rows): (String, Vec<(u32, Throughput)>)| {
            rows.sort_unstable_by_key(|(partition, _)| *partition);
            let mut partitions: Vec<_> = rows.chunk_by(|a, b| a.0 == b.0).map(partition).collect();
            partitions.shrink_to_fit();
            let total = partitions.iter().map(|one| one.total).fold(Throughput::default(), add);
            TopicStatus { topic, total, partitions }
        };
        by_label.into_iter().map(topic).collect()
    }
}

fn add(a: Throughput, b: Throughput) -> Throughput {
    Throughput {
        rate: a.rate + b.rate,
        bytes: a.bytes + b.bytes,
        lag: a.lag.into_iter().chain(b.lag).reduce(u64::saturating_add),
    }
}

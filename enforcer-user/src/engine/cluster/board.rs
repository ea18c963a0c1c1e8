//! The latest word from each broker, and this broker's parts that follow from it.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::time::{Duration, Instant};

use super::situation::{Part, Situation};
use crate::model::*;

/// A bulletin counts for this long, or for so many of its writer's intervals.
const LEASE: (Duration, u32) = (Duration::from_secs(3), 3);
/// How finely, and for how long, it is remembered when each offset was read.
const HISTORY: (Duration, Duration) = (Duration::from_millis(250), Duration::from_secs(600));

#[derive(Default)]
pub struct Board {
    pub own: Option<BrokerId>,
    /// In order.
    pub live: Vec<BrokerId>,
    leadership: Leadership,
    latest: BTreeMap<BrokerId, (Instant, Bulletin)>,
    /// For each partition, when it had been read up to each offset.
    history: HashMap<u32, VecDeque<(Instant, u64)>>,
    pub malformed: u64,
    pub stale: u64,
    pub failure: Option<String>,
}

fn lease(bulletin: &Bulletin) -> Duration {
    LEASE.0.max(bulletin.interval * LEASE.1)
}

impl Board {
    pub fn hear(&mut self, now: Instant, news: News) {
        match news {
            News::Brokers { own, mut live } => {
                live.sort_unstable();
                self.latest.retain(|id, _| live.binary_search(id).is_ok());
                (self.own, self.live) = (own, live);
            }
            News::Leadership(leadership) => self.leadership = leadership,
            News::Malformed => self.malformed += 1,
            News::Failure(why) => self.failure = Some(why),
            News::Posted { partition, offset, bulletin } => {
                if self.is_current(now, partition, offset, &bulletin) {
                    self.failure.take_if(|_| Some(bulletin.broker) == self.own);
                    self.latest.insert(bulletin.broker, (now, bulletin));
                } else {
                    self.stale += 1;
                }
            }
        }
    }

    /// Clocks may differ, so a bulletin's age is how long ago this daemon read on from its position.
    fn is_current(&mut self, now: Instant, partition: u32, offset: u64, new: &Bulletin) -> bool {
        let history = self.history.entry(partition).or_default();
        if history.back().is_some_and(|(_, read)| offset < *read) {
            // The topic is new, or has lost records.
            history.clear();
        }
        let passed = history.get(history.partition_point(|(_, read)| *read < new.position));
        let is_late = passed.is_some_and(|(at, _)| now - *at > lease(new));
        if history.back().is_none_or(|(at, _)| now - *at >= HISTORY.0) {
            history.push_back((now, offset));
            history.pop_front_if(|(at, _)| now - *at > HISTORY.1);
        }
        let is_overtaken =
            self.fresh(now, new.broker).is_some_and(|old| new.position < old.position);
        !is_late && !is_overtaken && new.position <= offset && self.is_live(new.broker)
    }

    pub fn is_live(&self, broker: BrokerId) -> bool {
        self.live.binary_search(&broker).is_ok()
    }

    pub fn last_word(&self, broker: BrokerId) -> Option<&(Instant, Bulletin)> {
        self.latest.get(&broker)
    }

    pub fn fresh(&self, now: Instant, broker: BrokerId) -> Option<&Bulletin> {
        let (at, bulletin) = self.latest.get(&broker)?;
        (now - *at <= lease(bulletin)).then_some(bulletin)
    }

    /// Whether this daemon's own bulletins come back, so that the others hear them too.
    pub fn is_in_touch(&self, now: Instant) -> bool {
        self.own.is_some_and(|own| self.fresh(now, own).is_some())
    }

    /// This broker's part of each class. It goes by what is in the topic, as every other does.
    pub fn parts(&self, now: Instant, classes: &[(PathHash, &Terms)]) -> Vec<PerDirection<Part>> {
        let index: HashMap<_, usize> =
            classes.iter().zip(0..).map(|((path, _), at)| (*path, at)).collect();
        let silent: Vec<_> =
            self.live.iter().copied().filter(|&one| self.fresh(now, one).is_none()).collect();
        let is_in_touch = self.is_in_touch(now);
        let blank = |(path, _): &(PathHash, _)| Situation {
            own: self.own,
            brokers: self.live.len().max(1),
            led: self.leadership.by_class.get(path).unwrap_or(&self.leadership.of_all),
            here: is_in_touch.then(PerDirection::default),
            heard: Vec::new(),
            silent: &silent,
            last_heard: HashMap::new(),
        };
        let mut situations: Vec<_> = classes.iter().map(blank).collect();
        for (&broker, (_, bulletin)) in self.latest.iter().filter(|_| is_in_touch) {
            let is_fresh = self.fresh(now, broker).is_some();
            for (path, demand) in &bulletin.demands {
                let Some(situation) = index.get(path).map(|&at| &mut situations[at]) else {
                    continue;
                };
                if Some(broker) == self.own {
                    situation.here = Some(*demand);
                } else if is_fresh {
                    situation.heard.push(*demand);
                } else {
                    situation.last_heard.insert(broker, *demand);
                }
            }
        }
        let parts = |((_, terms), situation): (&(_, &Terms), Situation)| {
            PerDirection::from_fn(|direction| situation.part(terms, direction))
        };
        classes.iter().zip(situations).map(parts).collect()
    }
}

//! Counts the partitions that requests create and delete, against the classes' mutation rates.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use crate::engine::keys::Renumbering;
use crate::engine::tree::Tree;
use crate::model::{ClassId, Mutation, Name};

/// How much of its rate a class can save up. It is about what Kafka's quota allows, and covers the
/// wait for a dropped request to be repeated.
const BURST: Duration = Duration::from_secs(10);
/// A request that the broker refuses, as for a billion partitions, locks nobody out for longer.
const LONGEST_DEBT: Duration = Duration::from_secs(600);
/// What a request has asked for counts over what the cluster says for this long, while it may wait or be retried.
const PENDING: Duration = Duration::from_secs(120);
/// Past this many, the names in requests are forgotten.
const MAX_ASKED: usize = 10_000;

/// How many partitions each topic has.
#[derive(Default)]
pub struct Sizes {
    known: HashMap<Name, u32>,
    /// With the class that asked.
    asked: HashMap<Name, (Instant, u32, ClassId)>,
}

impl Sizes {
    pub fn replace(&mut self, now: Instant, all: Vec<(Name, u32)>) {
        self.known = all.into_iter().collect();
        self.asked.retain(|_, (at, ..)| now - *at < PENDING);
    }

    /// Gives the number of partitions that are created or deleted. Asking for what is there costs nothing.
    pub fn change(
        &mut self,
        now: Instant,
        by: ClassId,
        topic: Option<&Name>,
        mutation: Mutation,
    ) -> u32 {
        let size = |name| {
            // The broker may have refused another class's partitions, which must not cost this one.
            let counts = |(_, size, asker): &&(_, u32, ClassId)| {
                *asker == by || *size == 0 || !matches!(mutation, Mutation::Delete)
            };
            let asked = self.asked.get(name).filter(counts).map(|(_, size, _)| size);
            asked.or(self.known.get(name)).copied()
        };
        let (cost, after) = match (mutation, topic.and_then(size)) {
            (Mutation::Delete, size) => (size.unwrap_or(1), 0),
            (Mutation::AtLeast(wanted), size) => (wanted.saturating_sub(size.unwrap_or(0)), wanted),
        };
        if self.asked.len() >= MAX_ASKED {
            self.asked.clear();
        }
        if cost > 0 {
            self.asked.extend(topic.map(|name| (name.clone(), (now, after, by))));
        } else if let Some((at, ..)) = topic.and_then(|name| self.asked.get_mut(name)) {
            // Or a request that keeps timing out would be charged again, and wait for ever.
            *at = now;
        }
        cost
    }
}

/// By [`ClassId`]: when each has saved up its whole burst again.
#[derive(Default)]
pub struct Mutations(Vec<Option<Instant>>);

impl Mutations {
    pub fn renumber(&mut self, ids: &Renumbering) {
        ids.apply(&mut self.0, None);
    }

    pub fn forgive(&mut self, id: ClassId) {
        self.0.get_mut(id.index()).map(Option::take);
    }

    pub fn charge(&mut self, now: Instant, tree: &Tree, leaf: ClassId, partitions: u32) {
        self.0.resize(tree.size(), None);
        for id in tree.lineage(leaf) {
            let Some(rate) = tree[id].terms.frequencies.mutation_rate else { continue };
            let cost =
                Duration::from_secs_f64(f64::from(partitions) / f64::from(rate)).min(LONGEST_DEBT);
            let rested = self.0[id.index()].map_or(now, |at| at.max(now)) + cost;
            self.0[id.index()] = Some(rested.min(now + BURST + LONGEST_DEBT));
        }
    }

    fn repaid_at(&self, id: ClassId) -> Option<Instant> {
        (*self.0.get(id.index())?)?.checked_sub(BURST)
    }

    pub fn is_in_debt(&self, now: Instant, id: ClassId) -> bool {
        self.repaid_at(id) > Some(now)
    }

    /// When a leaf's next request may pass, however large it is.
    pub fn next_turn(&self, tree: &Tree, leaf: ClassId) -> Option<Instant> {
        if self.0.is_empty() {
            return None;
        }
        let limited =
            tree.lineage(leaf).filter(|&id| tree[id].terms.frequencies.mutation_rate.is_some());
        limited.filter_map(|id| self.repaid_at(id)).max()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ONE: ClassId = ClassId(10);

    #[test]
    fn a_class_does_not_pay_for_what_another_has_asked_for() {
        let (mut sizes, now, topic) = (Sizes::default(), Instant::now(), Name::from("orders"));
        sizes.replace(now, vec![(topic.clone(), 12)]);
        sizes.change(now, ClassId(11), Some(&topic), Mutation::AtLeast(100_000));
        assert_eq!(sizes.change(now, ONE, Some(&topic), Mutation::Delete), 12);
    }

    #[test]
    fn only_what_changes_is_counted() {
        let (mut sizes, now, [old, new]) =
            (Sizes::default(), Instant::now(), ["old", "new"].map(Name::from));
        sizes.replace(now, vec![(old.clone(), 12)]);
        let steps = [
            (Some(&old), Mutation::AtLeast(12), 0),
            (Some(&old), Mutation::AtLeast(1), 0),
            (Some(&old), Mutation::AtLeast(20), 8),
            (Some(&old), Mutation::Delete, 20),
            (Some(&old), Mutation::Delete, 0),
            (Some(&new), Mutation::AtLeast(50), 50),
            (Some(&new), Mutation::AtLeast(50), 0),
            (None, Mutation::Delete, 1),
        ];
        for (topic, mutation, cost) in steps {
            assert_eq!(sizes.change(now, ONE, topic, mutation), cost, "{topic:?} {mutation:?}");
        }
        for retry in (1..20).map(|nth| now + PENDING / 4 * nth) {
            sizes.replace(retry, Vec::new());
            assert_eq!(sizes.change(retry, ONE, Some(&new), Mutation::AtLeast(50)), 0);
        }
    }
}

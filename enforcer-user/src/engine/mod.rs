//! Every decision of the daemon's, free of I/O and of clocks.
//!
//! Observations and readings go in with the time; changes for the kernel and snapshots come out.

mod advice;
mod answers;
pub mod cluster;
mod connections;
mod control;
mod copies;
mod deference;
mod disk;
mod gates;
mod keys;
mod overload;
mod protection;
mod resplit;
mod shape;
pub mod shares;
pub mod tree;

use std::sync::Arc;
use std::time::Instant;

pub use advice::{Survey, diagnose, import};
pub use answers::{Roster, explain_facts, forecast};
use cluster::Exchange;
use connections::Connections;
pub use connections::Heard;
use control::mutations::Sizes;
use control::{Control, pressure};
use copies::Copies;
use deference::Deference;
use keys::Renumbering;
use overload::Overload;

use crate::model::*;

/// The most topic ids that the cluster is asked for at once.
const MAX_QUESTIONS: usize = 1000;

pub struct Engine {
    policy: Arc<Policy>,
    connections: Connections,
    controls: PerDirection<Control>,
    deference: Deference,
    overload: Overload,
    disk: Option<Disk>,
    sizes: Sizes,
    exchange: Exchange,
}

impl Engine {
    pub fn new(policy: Arc<Policy>) -> Self {
        let connections = Connections::new(policy.clone());
        let controls = PerDirection::from_fn(|one| Control::new(&connections.copies.tree, one));
        let mut exchange = Exchange::default();
        exchange.follow(&policy);
        let (deference, overload, disk, sizes) = Default::default();
        Self { policy, connections, controls, deference, overload, disk, sizes, exchange }
    }

    pub fn policy(&self) -> &Arc<Policy> {
        &self.policy
    }

    pub fn plan(&self) -> Plan {
        let (policy, copies) = (&self.policy, &self.connections.copies);
        let leaf = |(network, class)| (network, copies.tree.leaf_of(class));
        Plan {
            keys: keys::all(policy, copies),
            shapes: PerDirection::from_fn(|direction| self.controls[direction].shape.clone()),
            destinations: policy.host_classes().map(leaf).collect(),
            entrances: gates::entrances(policy, &copies.tree),
            surge: shape::surge(policy.capacity.produce),
            default_class: copies.tree.leaf_of(policy.default_class()),
        }
    }

    /// Takes over from an earlier daemon. Gives the changes that are to follow the new [`Plan`].
    pub fn inherit(&mut self, now: Instant, inheritance: Inheritance) -> Vec<Change> {
        inheritance.observations.into_iter().for_each(|one| self.connections.observe(now, one));
        if !inheritance.classes.is_empty() {
            // Windows stay lowered until there are readings to go by.
            Direction::BOTH.iter().for_each(|&one| self.controls[one].outlook.note_surge(now));
        }
        self.connections.inherit(now, inheritance.classes);
        self.replan(now)
    }

    /// Gives the changes that are to follow the new [`Plan`].
    pub fn reload(&mut self, now: Instant, policy: Arc<Policy>) -> Vec<Change> {
        let old_keys = keys::all(&self.policy, &self.connections.copies);
        let copies = Copies::new(&policy);
        let controls = PerDirection::from_fn(|direction| Control::new(&copies.tree, direction));
        let old = std::mem::replace(&mut self.controls, controls);
        self.policy = policy.clone();
        self.exchange.follow(&policy);
        self.connections.reload(now, policy, copies);
        let changes = self.replan(now);
        let ids = Renumbering::new(&old_keys, &keys::all(&self.policy, &self.connections.copies));
        self.controls.produce.succeed(old.produce, &ids);
        self.controls.fetch.succeed(old.fetch, &ids);
        if self.policy.mode == Mode::Observe {
            self.deference = Deference::default();
        }
        self.restrain();
        changes
    }

    /// Leaves out the changes that a new plan has, and tells every connection's class.
    fn replan(&mut self, now: Instant) -> Vec<Change> {
        let mut changes = self.catch_up(now);
        changes
            .retain(|one| !matches!(one, Change::Add(_) | Change::Rename(..) | Change::Assign(..)));
        changes.extend(self.connections.assignments());
        changes.extend(self.connections.peers.for_kernel(&self.policy).map(Change::Peers));
        self.split_anew(now);
        self.connections.copies.rested_at = Some(now);
        changes
    }

    /// Does the next part of the work that a reload or a restart has left.
    pub fn catch_up(&mut self, now: Instant) -> Vec<Change> {
        self.connections.catch_up(now);
        self.observe(now, [])
    }

    /// Classes the connections that `observations` tell something new of.
    pub fn observe(
        &mut self,
        now: Instant,
        observations: impl IntoIterator<Item = Observation>,
    ) -> Vec<Change> {
        let mut mutations = Vec::new();
        for observation in observations {
            match observation {
                Observation::Surge => self.controls.produce.outlook.note_surge(now),
                Observation::TopicSizes(all) => self.sizes.replace(now, all),
                Observation::Mutation { connection, topic, mutation } => {
                    mutations.push((connection, topic, mutation))
                }
                other => self.connections.observe(now, other),
            }
        }
        let changes = self.connections.settle(now);
        let mut changes = self.after_new_copies(changes);
        // A connection's first request also tells whose it is.
        changes.extend(self.charge(now, mutations));
        changes
    }

    /// Takes in an agent's report. The next [`Self::observe`] draws the conclusions.
    pub fn hear(&mut self, now: Instant, report: Report) -> Heard {
        self.connections.hear(now, report)
    }

    /// A copy must exist before a connection is sent to it.
    fn after_new_copies(&mut self, changes: Vec<Change>) -> Vec<Change> {
        let copies = &mut self.connections.copies;
        let mut first = Vec::new();
        for id in copies.tree.ids().skip(self.controls.produce.size()) {
            let shapes = PerDirection::from_fn(|one| self.controls[one].add_copy(&copies.tree));
            first.push(Change::Add(shapes.into()));
            first.extend(pressure::at_birth(&copies.tree, &self.controls.produce.outlook, id));
        }
        for id in std::mem::take(&mut copies.renamed) {
            Direction::BOTH.iter().for_each(|&one| self.controls[one].start_afresh(id));
            first.push(Change::Rename(id, keys::key(&self.policy, copies, id)));
        }
        if !copies.reshaped.is_empty() {
            let mut changed = vec![false; copies.tree.size()];
            copies.reshaped.drain(..).for_each(|id| changed[id.index()] = true);
            first.extend(
                Direction::BOTH
                    .iter()
                    .flat_map(|&one| self.controls[one].reshape(&copies.tree, &changed)),
            );
        }
        first.extend(changes);
        first
    }

    /// Follows a direction's latest readings, which are by [`ClassId`].
    pub fn measure(
        &mut self,
        now: Instant,
        direction: Direction,
        readings: Vec<Reading>,
    ) -> Vec<Change> {
        let (Connections { copies, census, .. }, control) =
            (&mut self.connections, &mut self.controls[direction]);
        let mut changes = control.measure(now, &copies.tree, census, readings);
        // A name cannot shed its debt by staying away.
        for id in copies.tree.ids().filter(|&id| {
            control.outlook.debts.of(id).is_some()
                || control.outlook.restraints.mutations.is_in_debt(now, id)
        }) {
            copies.touch(now, id);
        }
        if self.policy.usage_topic().is_some() {
            self.exchange.count(&copies.tree, control);
        }
        if self.policy.mode == Mode::Enforce {
            changes.extend(self.controls[direction].disconnect(now, &self.connections));
            if direction == Direction::Fetch {
                self.deference.update(
                    &self.connections.copies.tree,
                    self.policy.followers(),
                    &self.controls,
                );
                self.restrain();
            }
        }
        changes
    }

    /// Whether a flood of requests could begin unnoticed, since it fills no link and no queue.
    pub fn is_watchful(&self) -> bool {
        self.controls.produce.outlook.restraints.requests.is_in_use()
    }

    /// Whether shares must be followed closely, even if nothing is queued.
    pub fn is_link_full(&self) -> bool {
        Direction::BOTH.iter().any(|&direction| self.controls[direction].outlook.is_link_full())
    }

    /// Lets go of what has ended or has long been idle.
    pub fn expire(&mut self, now: Instant) -> Vec<Change> {
        let changes = self.connections.expire(now);
        self.after_new_copies(changes)
    }

    pub fn unnamed_topics(&self) -> usize {
        self.connections.topics.unnamed().len()
    }

    pub fn questions(&self, now: Instant) -> Questions {
        let topic_ids = self.connections.topics.unnamed().take(MAX_QUESTIONS).collect();
        Questions { topic_ids, new_consumers: self.connections.has_new_consumer(now) }
    }
}

#[cfg(test)]
mod tests;

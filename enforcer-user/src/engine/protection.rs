//! Joins what the broker's latency, its disks and its followers allow, and books mutations.

use std::time::Instant;

use super::control::restraints::Cap;
use super::{Engine, disk};
use crate::model::*;

impl Engine {
    /// Follows the kernel's sums, after both directions have been measured.
    pub fn measure_latency(&mut self, now: Instant, waits: Waits) {
        let (tree, Some(target)) = (&self.connections.copies.tree, self.policy.protect.latency)
        else {
            return;
        };
        let borrowed = Direction::BOTH.map(|one| self.controls[one].borrowed(tree));
        let links = Direction::BOTH.map(|one| tree.capacity[one].shaped());
        self.overload.update(
            now,
            waits,
            target,
            borrowed[0].max(borrowed[1]),
            links[0].max(links[1]),
        );
        self.restrain();
    }

    pub fn measure_disks(&mut self, volumes: &[Volume]) {
        self.disk = self.policy.protect.disk_free.and_then(|marks| disk::fullest(marks, volumes));
        self.restrain();
    }

    /// Tells each direction the least that anything allows.
    pub(super) fn restrain(&mut self) {
        let (protect, is_enforcing) = (self.policy.protect, self.policy.mode == Mode::Enforce);
        self.disk.take_if(|_| protect.disk_free.is_none());
        self.overload.allowed.take_if(|_| protect.latency.is_none() || !is_enforcing);
        let taper = self
            .disk
            .filter(|_| is_enforcing)
            .and_then(|disk| disk::taper(disk, self.policy.capacity.produce));
        let cap = |rate: Option<Rate>, reason| rate.map(|rate| Cap { rate, reason });
        let by_latency = cap(self.overload.allowed, Reason::BrokerLatency);
        let others = [
            cap(self.deference.allowed, Reason::Replication),
            cap(taper.map(disk::Taper::borrowing), Reason::DiskFree),
        ];
        self.controls.produce.outlook.restraints.borrowing =
            others.into_iter().chain([by_latency]).flatten().min();
        self.controls.produce.outlook.restraints.taper = taper;
        self.controls.fetch.outlook.restraints.borrowing = by_latency;
    }

    /// Books requests to create and delete partitions, and makes the next ones wait at once.
    pub(super) fn charge(
        &mut self,
        now: Instant,
        asked: Vec<(ConnectionId, TopicRef, Mutation)>,
    ) -> Vec<Change> {
        let (all, control) = (&self.connections, &mut self.controls.produce);
        if asked.is_empty() || !self.policy.has(|rates| rates.mutation_rate) {
            return Vec::new();
        }
        for (connection, topic, mutation) in asked {
            let Some(leaf) = all.get(connection).map(|one| one.leaf) else { continue };
            let partitions = self.sizes.change(now, leaf, all.topics.name(&topic), mutation);
            control.outlook.restraints.mutations.charge(now, &all.copies.tree, leaf, partitions);
        }
        control.pressures.postpone(&all.copies.tree, &control.outlook)
    }
}

//! Every decision of the daemon's, free of I/O and of clocks.
//!
//! Observations and readings go in with the time; changes for the kernel and snapshots come out.

mod connection;
mod connections;
mod explain;
mod gauge;
mod groups;
mod mix;
mod quanta;
mod rules;
mod shape;
pub mod shares;
mod throughput;
mod topics;
mod usage;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use connections::Connections;
use quanta::Tuner;
use usage::Usage;

use crate::model::*;

/// The most topic ids that the cluster is asked for at once.
const MAX_QUESTIONS: usize = 1000;

pub struct Engine {
    policy: Arc<Policy>,
    connections: Connections,
    usage: PerDirection<Usage>,
    tuners: PerDirection<Tuner>,
}

impl Engine {
    pub fn new(policy: Arc<Policy>) -> Self {
        Self {
            connections: Connections::new(policy.clone()),
            usage: PerDirection::default(),
            tuners: PerDirection::from_fn(|direction| Tuner::new(&policy, direction)),
            policy,
        }
    }

    /// Classes the connections that `observations` tell something new of.
    pub fn observe(
        &mut self,
        now: Instant,
        observations: impl IntoIterator<Item = Observation>,
    ) -> Vec<Change> {
        for observation in observations {
            self.connections.observe(now, observation);
        }
        self.connections.settle(now)
    }

    /// Retunes a direction's weights to its latest readings, which are by [`ClassId`].
    pub fn measure(
        &mut self,
        now: Instant,
        direction: Direction,
        readings: Vec<Reading>,
    ) -> Vec<Change> {
        let usage = &mut self.usage[direction];
        usage.record(now, readings);
        self.tuners[direction].retune(&self.policy, usage)
    }

    /// Lets go of what has ended or has long been idle.
    pub fn expire(&mut self, now: Instant) -> Vec<Change> {
        self.connections.expire(now)
    }

    pub fn knows(&self, endpoints: &Endpoints) -> bool {
        self.connections.knows(endpoints)
    }

    pub fn unnamed_topics(&self) -> usize {
        self.connections.topics.unnamed().len()
    }

    pub fn questions(&self, now: Instant) -> Questions {
        let topic_ids = self.connections.topics.unnamed().take(MAX_QUESTIONS).collect();
        Questions { topic_ids, new_consumers: self.connections.has_new_consumer(now) }
    }

    pub fn connections(&self, now: Instant) -> Vec<ConnectionStatus> {
        self.connections
            .open()
            .map(|one| explain::status(now, &self.policy, &self.connections.topics, one))
            .collect()
    }

    pub fn topics(&self, now: Instant) -> Vec<TopicStatus> {
        let uses = self.connections.open().flat_map(|connection| &connection.uses);
        let lags = uses.filter_map(|((_, subject), used)| Some((subject, used.lag()?)));
        self.connections.partitions.list(now, &self.connections.topics, lags)
    }

    pub fn explain_connection(&self, now: Instant, peer: SocketAddr) -> Option<Explanation> {
        let peer = SocketAddr::new(peer.ip().to_canonical(), peer.port());
        let connection = self.connections.open().find(|one| one.state.endpoints.peer == peer)?;
        Some(self.with_holds(
            connection.class,
            explain::of_connection(now, &self.policy, &self.connections.topics, connection),
        ))
    }

    pub fn explain_facts(&self, facts: &Facts) -> Result<Explanation> {
        explain::check_possible(&self.policy, facts)?;
        let (class, explanation) = explain::of_facts(&self.policy, facts);
        Ok(self.with_holds(class, explanation))
    }

    fn with_holds(&self, class: ClassId, explanation: Explanation) -> Explanation {
        let hold =
            |direction| explain::hold(&self.policy, direction, &self.usage[direction], class);
        Explanation { held_back: Some(PerDirection::from_fn(hold)), ..explanation }
    }

    pub fn snapshot(&self, troubles: BTreeMap<String, u64>) -> Snapshot {
        let policy = &*self.policy;
        let blank = |class: &Class| ClassStatus {
            path: class.path.clone(),
            weight: class.weight,
            connections: 0,
            directions: PerDirection::from_fn(|direction| Traffic {
                reservation: class.reservation[direction],
                limit: class.limit[direction],
                ..Traffic::default()
            }),
        };
        let mut classes: Vec<_> = policy.classes.iter().map(blank).collect();
        for id in self.connections.open().flat_map(|connection| policy.lineage(connection.class)) {
            classes[id.index()].connections += 1;
        }
        for leaf in policy.leaves() {
            for (id, direction) in
                policy.lineage(leaf).flat_map(|id| Direction::BOTH.map(|d| (id, d)))
            {
                self.usage[direction].add_to(leaf, &mut classes[id.index()].directions[direction]);
            }
        }
        classes.rotate_left(policy.ids().take_while(|id| id.is_system()).count());
        Snapshot {
            interface: policy.interface.clone(),
            link: link_summary(policy),
            classes,
            unnamed_topics: self.unnamed_topics(),
            troubles,
        }
    }
}

pub fn plan(policy: &Policy) -> Plan {
    Plan {
        shapes: PerDirection::from_fn(|direction| shape::shape(policy, direction)),
        destinations: rules::destinations(policy),
    }
}

/// For a policy that no daemon is enforcing.
pub fn explain_facts(policy: &Policy, facts: &Facts) -> Result<Explanation> {
    explain::check_possible(policy, facts)?;
    Ok(explain::of_facts(policy, facts).1)
}

fn link_summary(policy: &Policy) -> PerDirection<LinkSummary> {
    PerDirection::from_fn(|direction| {
        let capacity = policy.capacity[direction];
        LinkSummary { capacity: capacity.0, usable: capacity.usable() }
    })
}

/// What each configured class gets when all are busy.
pub fn forecast(policy: &Policy, warnings: Vec<String>) -> Forecast {
    let shares = PerDirection::from_fn(|direction| {
        // The system classes use their reservations and no more.
        let demand = |id: ClassId| {
            if id.is_system() { policy[id].reservation[direction] } else { Rate::UNLIMITED }
        };
        shares::allocate(policy, direction, demand)
    });
    let class = |id: ClassId| ClassForecast {
        path: policy[id].path.clone(),
        weight: policy[id].weight,
        rules: policy[id].rules.iter().map(Rule::to_string).collect(),
        directions: PerDirection::from_fn(|direction| ShareForecast {
            reservation: policy[id].reservation[direction],
            limit: policy[id].limit[direction],
            all_busy: shares[direction][id.index()].rate,
        }),
    };
    let classes = policy.ids().filter(|id| !id.is_system()).map(class).collect();
    Forecast { interface: policy.interface.clone(), link: link_summary(policy), classes, warnings }
}

#[cfg(test)]
mod tests;

//! What the commands ask of the engine.

mod explain;
mod forecast;
mod listing;
mod roster;
pub mod status;

use std::net::SocketAddr;
use std::time::Instant;

use anyhow::Result;
pub use forecast::forecast;
pub use roster::Roster;

use super::Engine;
use super::connections::Connections;
use crate::model::*;

impl Engine {
    pub fn open_connections(&self) -> Vec<ConnectionId> {
        self.connections.open_ids()
    }

    pub fn connection(&self, now: Instant, id: ConnectionId) -> Option<ConnectionStatus> {
        Some(listing::connection(now, &self.connections, self.connections.get(id)?))
    }

    pub fn topics(&self, now: Instant) -> Vec<TopicStatus> {
        let clients = self.connections.open().filter(|one| one.class != ClassId::REPLICATION);
        let uses = clients.flat_map(|connection| &connection.uses);
        let lags = uses.filter_map(|((_, subject), used)| Some((subject, used.lag()?)));
        self.connections.partitions.list(
            now,
            self.connections.copies.leisure,
            &self.connections.topics,
            lags,
        )
    }

    /// None if no class or copy has this path now.
    pub fn contents(&self, now: Instant, path: &str) -> Option<Contents> {
        Some(listing::contents(now, &self.connections, self.find(path)?))
    }

    pub fn find(&self, path: &str) -> Option<ClassId> {
        let copies = &self.connections.copies;
        copies.tree.ids().find(|&id| status::path(&self.policy, copies, id) == path)
    }

    /// Starts a watch, or gives what it has seen since the last call.
    pub fn watch(&mut self, now: Instant, id: WatchId, grouping: Grouping) -> Result<Watched> {
        let is_held = |one: &Direction| self.controls[*one].outlook.hungry.contains(&true);
        Ok(Watched {
            seconds: self.connections.watches.collect(now, id, grouping)?,
            is_held_back: self.policy.mode == Mode::Enforce && Direction::BOTH.iter().any(is_held),
        })
    }

    pub fn explain_connection(&self, now: Instant, peer: SocketAddr) -> Option<Explanation> {
        let peer = SocketAddr::new(peer.ip().to_canonical(), peer.port());
        let connection = self.connections.open().find(|one| one.state.endpoints.peer == peer)?;
        let explanation = explain::of_connection(now, &self.connections, connection);
        Some(self.with_holds(Some(connection.leaf), explanation))
    }

    pub fn explain_facts(&self, facts: &Facts, has_agent: bool) -> Result<Explanation> {
        explain::check_possible(&self.policy, facts, has_agent)?;
        let (class, name, explanation) = explain::of_facts(&self.policy, facts);
        let copies = &self.connections.copies;
        let leaf = name.map_or(Some(copies.tree.leaf_of(class)), |name| copies.find(class, &name));
        Ok(self.with_holds(leaf, explanation))
    }

    /// A name that has no copy is not sending.
    fn with_holds(&self, leaf: Option<ClassId>, explanation: Explanation) -> Explanation {
        let (policy, copies) = (&self.policy, &self.connections.copies);
        let hold = |direction| {
            let outlook = &self.controls[direction].outlook;
            leaf.map_or(Hold::Nothing, |leaf| explain::hold(policy, copies, outlook, leaf))
        };
        Explanation { held_back: Some(PerDirection::from_fn(hold)), ..explanation }
    }

    pub fn snapshot(&self, now: Instant, mut health: Health, agents: Vec<ProcessId>) -> Snapshot {
        let Connections { policy, copies, census, .. } = &self.connections;
        health.faults.extend(self.cluster_faults(now));
        health.troubles.insert("malformed_usage_records".into(), self.exchange.board.malformed);
        health.troubles.insert("stale_usage_records".into(), self.exchange.board.stale);
        let produce = &self.controls.produce.outlook;
        Snapshot {
            interface: policy.interface.clone(),
            mode: policy.mode,
            link: status::link(policy),
            classes: status::classes(policy, copies, census, &self.controls),
            unnamed_topics: self.unnamed_topics(),
            tls: status::tls(now, &self.connections, agents.len()),
            agents,
            produce_borrowing: self.deference.allowed.filter(|_| {
                produce.gives_way(&self.connections.copies.tree, policy.default_class())
                    == Some(Reason::Replication)
            }),
            broker: BrokerCondition {
                latency: policy.protect.latency.map(|target| self.overload.status(target)),
                disk: self.disk,
            },
            unidentified: self.connections.unidentified,
            overrides: Vec::new(),
            configuration: ConfigurationStatus::default(),
            health,
        }
    }
}

/// For a policy that no daemon is enforcing, and whose broker may well have the agent.
pub fn explain_facts(policy: &Policy, facts: &Facts) -> Result<Explanation> {
    explain::check_possible(policy, facts, true)?;
    Ok(explain::of_facts(policy, facts).2)
}

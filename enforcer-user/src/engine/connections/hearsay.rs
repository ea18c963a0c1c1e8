//! Joins what an agent reports to what the kernel has seen.

use std::time::Instant;

use super::Connections;
use crate::model::*;

/// What was taken from a report.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Heard {
    /// The kernel has not shown the connection, and may yet.
    Nothing,
    /// No more than this is of use: the kernel reads the rest itself, or it is no client of ours.
    Identity,
    /// With the leaf that the connection is in so far.
    All(ConnectionId, ClassId),
}

impl Connections {
    pub fn hear(&mut self, now: Instant, report: Report) -> Heard {
        let is_shaped = |ends: &Endpoints| {
            self.policy.role(ends.local.port()) == Some(Role::Client)
                && ends.peer.ip() != ends.local.ip()
                && !ends.peer.ip().is_loopback()
        };
        let Some(endpoints) = report.endpoints.filter(is_shaped) else { return Heard::Identity };
        let Some(id) = self.find(&endpoints) else { return Heard::Nothing };
        let is_hidden = self.policy.is_tls(endpoints.local.port());
        // The last words of one connection may come when another has its port.
        let connection = self.all.get_mut(&id).filter(|one| one.state.closed || !report.is_closed);
        let Some(connection) = connection else { return Heard::Nothing };

        self.to_choose.extend((!connection.has_agent).then_some(id));
        connection.has_agent = true;
        connection.has_principal |= report.identity.user.is_some();
        let client_id = report.identity.client_id.filter(|_| is_hidden);
        let identity = Identity { client_id, ..report.identity };
        let state = ConnectionState { identity, ..connection.state.clone() };
        self.update(now, id, state);
        if !is_hidden {
            return Heard::Identity;
        }
        for deed in report.deeds {
            let observation = match deed {
                Deed::Partition(direction, subject, progress) => {
                    Observation::Partition { connection: id, direction, subject, progress }
                }
                Deed::Group(group, subject) => {
                    Observation::Group { connection: id, group, subject }
                }
                Deed::Naming(id, name) => {
                    Observation::TopicName { id, name, source: TopicSource::Agent }
                }
            };
            self.observe(now, observation);
        }
        Heard::All(id, self.all[&id].leaf)
    }
}

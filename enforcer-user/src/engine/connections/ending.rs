//! Lets go of connections that have ended, and of what has long been idle.

use std::time::{Duration, Instant};

use super::Connections;
use crate::model::{Change, ConnectionId, Endpoints};

/// A closed connection keeps its class while its last bytes drain.
const LINGER: Duration = Duration::from_secs(5);
/// For connections that vanished without a word. One that Kafka leaves open for longer than its usual
/// ten minutes has a keep-alive probe every two hours.
const IDLE: Duration = Duration::from_hours(3);

impl Connections {
    pub(super) fn remove(&mut self, id: ConnectionId) {
        let Some(connection) = self.all.remove(&id) else { return };
        if let Some(key) = connection.client_key() {
            self.groups.leave(&key, id, &mut self.to_identify);
        }
        self.copies.leave(connection.leaf, id);
        self.census.leave(&connection);
        self.uses -= connection.uses.len();
        self.changes.push(Change::Unassign(id));
    }

    pub(super) fn forget(&mut self, id: ConnectionId, endpoints: Endpoints) {
        self.remove(id);
        self.by_endpoints.remove(&self.key_of(&endpoints));
        self.changes.push(Change::Forget(endpoints));
    }

    /// Costs nothing for the connections that are open.
    pub(super) fn forget_closed(&mut self, now: Instant) {
        while let Some((at, id)) = self.closed.pop_front_if(|(at, _)| now - *at > LINGER) {
            if let Some(one) =
                self.all.get(&id).filter(|one| one.state.closed && one.last_seen <= at)
            {
                self.forget(id, one.state.endpoints);
            }
        }
    }

    pub fn expire(&mut self, now: Instant) -> Vec<Change> {
        self.forget_closed(now);
        let mut ended = Vec::new();
        self.uses = 0;
        for (&id, connection) in &mut self.all {
            if now - connection.last_seen > IDLE {
                ended.push((id, connection.state.endpoints));
            }
            self.to_choose.extend(connection.expire(now).then_some(id));
            self.uses += connection.uses.len();
        }
        for (id, endpoints) in ended {
            self.forget(id, endpoints);
        }
        self.copies.expire(now);
        self.shelter_homeless();
        self.partitions.expire(now);
        self.precedents.expire(now);
        self.watches.expire(now);
        self.groups.expire(now, &mut self.to_identify);

        let subjects = self
            .all
            .values()
            .flat_map(|connection| connection.uses.keys().map(|(_, subject)| subject));
        let in_use = subjects.chain(self.partitions.subjects()).map(|subject| &subject.topic);
        self.topics.retain(|id| self.all.contains_key(&id), in_use);
        self.settle(now)
    }
}

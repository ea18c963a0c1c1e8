//! Takes in observations, and notes whose class they put in doubt.

use std::net::IpAddr;
use std::time::Instant;

use super::Connections;
use super::connection::Connection;
use super::topics::Learnt;
use crate::model::*;

/// Bounds on what clients can make us remember. Further partitions are matched anew each time.
const MAX_USES_EACH: usize = 16_384;
const MAX_USES_IN_ALL: usize = 500_000;
/// The kernel tells of the rest again within two seconds.
const MAX_EARLY_GROUPS: usize = 16;

impl Connections {
    pub fn observe(&mut self, now: Instant, observation: Observation) {
        match observation {
            Observation::Connection(id, mut state) => {
                state.identity.user.take_if(|_| self.get(id).is_some_and(|one| one.has_principal));
                self.update(now, id, state)
            }
            Observation::Partition { connection, direction, subject, progress } => {
                if self.get(connection).is_none_or(|one| one.class != ClassId::REPLICATION) {
                    self.partitions.add(now, direction, &subject, progress.bytes);
                }
                self.count(now, connection, (direction, subject), progress);
            }
            Observation::Group { connection, group, subject } => {
                self.note_group(now, connection, group, subject)
            }
            Observation::Surge | Observation::Mutation { .. } | Observation::TopicSizes(_) => {}
            Observation::Brokers(brokers) => self.locate(brokers),
            Observation::Members(members) => {
                self.groups.replace_members(now, members, &mut self.to_identify)
            }
            Observation::TopicName { id, name, source } => {
                let concerned = match self.topics.learn(id, name, source) {
                    Learnt::For(connections) => connections,
                    Learnt::Correction => self.all.keys().copied().collect(),
                };
                self.to_identify.extend(&concerned);
                self.to_rematch.extend(concerned);
            }
        }
    }

    fn locate(&mut self, brokers: Vec<(BrokerId, Vec<IpAddr>)>) {
        if !self.peers.learn(brokers) {
            return;
        }
        self.changes.extend(self.peers.for_kernel(&self.policy).map(Change::Peers));
        for (&id, connection) in &mut self.all {
            let is_at_broker = self.peers.has(connection.state.endpoints.peer.ip());
            if std::mem::replace(&mut connection.is_at_broker, is_at_broker) != is_at_broker {
                self.to_rematch.insert(id);
            }
        }
    }

    pub(super) fn update(&mut self, now: Instant, id: ConnectionId, state: ConnectionState) {
        // A sweep repeats what is known, which must not keep a closed connection alive.
        if state.closed
            && self
                .all
                .get(&id)
                .is_some_and(|known| known.state.closed && known.state.bytes == state.bytes)
        {
            return;
        }
        if !self.all.contains_key(&id) {
            if let Some(replaced) = self.by_endpoints.insert(self.key_of(&state.endpoints), id) {
                self.remove(replaced);
            }
            self.to_choose.insert(id);
            self.changes.extend((!state.from_start).then_some(Change::Survey(id, state.endpoints)));
        }
        let connection = self.all.entry(id).or_insert_with(|| {
            let class = self.policy.default_class();
            let leaf = self.copies.tree.leaf_of(class);
            let is_at_broker = self.peers.has(state.endpoints.peer.ip());
            let mut connection = Connection::new(now, &state, class, leaf);
            connection.is_at_broker = is_at_broker;
            self.census.enter(&connection);
            connection.into()
        });
        if !self.copies.touch(now, connection.leaf) && connection.leaf != connection.class {
            self.to_place.insert(id);
        }
        self.closed.extend(state.closed.then_some((now, id)));
        let before = connection.client_key();
        let (since, old) = (connection.last_seen, connection.state.bytes);
        self.census.leave(connection);
        self.to_rematch.extend(connection.update(now, state).then_some(id));
        self.census.enter(connection);
        if !connection.class.is_system() {
            let new = connection.state.bytes;
            let moved = PerDirection::from_fn(|one| Bytes(new[one].0.saturating_sub(old[one].0)));
            if !connection.is_identified() {
                self.unidentified = self.unidentified + moved;
            }
            self.watches.count(since..now, moved, || {
                connection.leading_facts(now, &self.policy, &self.topics)
            });
        }
        let after = connection.client_key();
        let early_groups = std::mem::take(&mut connection.early_groups);
        if before != after {
            if let Some(key) = before {
                self.groups.leave(&key, id, &mut self.to_identify);
            }
            if let Some(key) = after {
                self.groups.join(key, id);
                self.to_identify.insert(id);
            }
        }
        for (group, subject) in early_groups {
            self.note_group(now, id, group, subject);
        }
    }

    fn note_group(
        &mut self,
        now: Instant,
        id: ConnectionId,
        group: Name,
        subject: Option<Subject>,
    ) {
        let Some(connection) = self.all.get_mut(&id) else { return };
        match connection.client_key() {
            Some(key) => self.groups.note(now, &key, id, group, subject, &mut self.to_identify),
            None if connection.early_groups.len() < MAX_EARLY_GROUPS => {
                connection.early_groups.push((group, subject))
            }
            None => {}
        }
    }

    fn count(
        &mut self,
        now: Instant,
        id: ConnectionId,
        key: (Direction, Subject),
        progress: Progress,
    ) {
        let Some(connection) = self.all.get_mut(&id) else { return };
        let room = connection.uses.len() < MAX_USES_EACH && self.uses < MAX_USES_IN_ALL;
        if room && !connection.uses.contains_key(&key) {
            self.uses += 1;
            self.topics.used_by(&key.1.topic, id);
            if key.0 == Direction::Fetch {
                self.to_identify.insert(id);
                self.newest_consumer = Some(now);
            }
        }
        connection.count(
            (now, self.copies.leisure),
            &self.policy,
            &self.topics,
            key,
            progress,
            room,
        );
        self.to_choose.insert(id);
    }
}

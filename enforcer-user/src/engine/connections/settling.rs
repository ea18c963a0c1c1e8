//! Gives a group, a class and a leaf to each connection of which something new is known.

use std::time::{Duration, Instant};

use super::succession::Inherited;
use super::{Connections, groups};
use crate::model::{Change, ClassId, ConnectionId, Each};

/// For each so many connections and partitions in use, light ones are reported a second later.
/// That keeps the rate of events level.
const PER_SECOND_OF_LEISURE: usize = 4000;
/// Well inside the times after which a copy, a lag or an assignment is forgotten.
const MOST_LEISURE: Duration = Duration::from_secs(25);

impl Connections {
    /// Draws the conclusions from all that was observed since the last call.
    pub fn settle(&mut self, now: Instant) -> Vec<Change> {
        for id in std::mem::take(&mut self.to_identify) {
            self.identify(id);
        }
        let to_rematch = std::mem::take(&mut self.to_rematch);
        for &id in std::mem::take(&mut self.to_choose).union(&to_rematch) {
            let Some(connection) = self.all.get_mut(&id) else { continue };
            if connection.hold_lag(&self.lag_thresholds) || to_rematch.contains(&id) {
                connection.rematch(now, &self.policy, &self.topics);
            }
            let is_hidden =
                connection.has_agent && self.policy.is_tls(connection.state.endpoints.local.port());
            let presumed = is_hidden.then(|| self.precedents.class_of(connection)).flatten();
            let by_topic = connection.mix.choose(connection.class).or(presumed);
            let mut class =
                by_topic.unwrap_or_else(|| connection.classify(&self.policy, &self.topics, None).1);
            if let Some(Inherited { connections, .. }) = &mut self.inherited {
                if class == connection.class {
                    connections.remove(&id);
                } else if connections.contains(&id) {
                    class = connection.class;
                }
            }
            let follows_records =
                self.policy[class].each.as_ref().is_some_and(Each::follows_records);
            if class != connection.class || follows_records || to_rematch.contains(&id) {
                connection.class = class;
                self.to_place.insert(id);
            }
            if is_hidden {
                self.precedents.note(now, &self.copies.tree, connection);
            }
        }
        for id in std::mem::take(&mut self.to_place) {
            self.place(now, id);
        }
        let seconds = (self.all.len() + self.uses) / PER_SECOND_OF_LEISURE;
        let leisure = Duration::from_secs(seconds as u64).min(MOST_LEISURE);
        if leisure != std::mem::replace(&mut self.copies.leisure, leisure) {
            self.changes.push(Change::Leisure(leisure));
        }
        std::mem::take(&mut self.changes)
    }

    /// Gives a connection its class's leaf, or its copy's.
    fn place(&mut self, now: Instant, id: ConnectionId) {
        let Some(connection) = self.all.get_mut(&id) else { return };
        let name = connection.copy_name(now, &self.policy, &self.topics);
        self.copies.leave(connection.leaf, id);
        let leaf = self.copies.join(now, &self.policy, connection.class, name, id);
        self.assign(id, leaf);
        self.shelter_homeless();
    }

    /// They get a copy again when they are next heard of.
    pub(super) fn shelter_homeless(&mut self) {
        for id in std::mem::take(&mut self.copies.homeless) {
            let Some(connection) = self.all.get(&id) else { continue };
            self.assign(id, self.copies.tree.leaf_of(connection.class));
        }
    }

    fn assign(&mut self, id: ConnectionId, leaf: ClassId) {
        let Some(connection) = self.all.get_mut(&id).filter(|one| one.leaf != leaf) else { return };
        self.census.leave(connection);
        connection.leaf = leaf;
        self.census.enter(connection);
        self.changes.push(Change::Assign(id, leaf));
    }

    fn identify(&mut self, id: ConnectionId) {
        let Some(connection) = self.get(id) else { return };
        let Some(key) = connection.client_key() else { return };
        let user = |id: &ConnectionId| self.get(*id)?.state.identity.user.as_ref();
        let is_stranger = |other: &_| user(other).zip(user(&id)).is_some_and(|(a, b)| a != b);
        let mut belonging =
            self.groups.of(&key, id, &connection.fetched(), &self.topics, is_stranger);
        if belonging.groups.is_empty() {
            // A group outlasts a reconnection to its coordinator, but not evidence against it.
            belonging = connection.belonging.clone();
            belonging.groups.retain(|group| !self.groups.has(&key, group));
        }
        if belonging.groups.is_empty() {
            belonging = groups::named_in(&key.1).unwrap_or_default();
        }
        self.to_rematch.extend((belonging.groups != connection.belonging.groups).then_some(id));
        self.all.entry(id).and_modify(|connection| connection.belonging = belonging);
    }
}

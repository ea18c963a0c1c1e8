//! Finds the group of a fetching connection.
//!
//! A Fetch request names no group, and most clients keep their group traffic on another
//! connection. What the two have in common is an address, a client id and topics.

use std::collections::{BTreeMap, HashSet};

use super::topics::Topics;
use crate::model::{ConnectionId, Name, TopicRef};

/// Bounds on what one client can make us remember.
const MAX_GROUPS: usize = 1024;
const MAX_TOPICS: usize = 4096;

/// The connections from one address with one client id, and the groups seen on them.
#[derive(Default)]
pub struct Client {
    pub connections: HashSet<ConnectionId>,
    groups: BTreeMap<Name, Membership>,
}

#[derive(Default)]
struct Membership {
    seen_on: HashSet<ConnectionId>,
    topics: HashSet<TopicRef>,
}

impl Client {
    /// True if this is news.
    pub fn note(&mut self, connection: ConnectionId, group: Name, topic: Option<TopicRef>) -> bool {
        if self.groups.len() >= MAX_GROUPS && !self.groups.contains_key(&group) {
            return false;
        }
        let membership = self.groups.entry(group).or_default();
        let has_room = membership.topics.len() < MAX_TOPICS;
        membership.seen_on.insert(connection)
            | topic.is_some_and(|topic| has_room && membership.topics.insert(topic))
    }

    /// Drops a connection, and the groups that only it showed. True if there were any.
    pub fn leave(&mut self, connection: ConnectionId) -> bool {
        self.connections.remove(&connection);
        let before = self.groups.len();
        self.groups.retain(|_, membership| {
            membership.seen_on.remove(&connection);
            !membership.seen_on.is_empty()
        });
        self.groups.len() < before
    }

    /// The groups that `connection`, which fetches the topics `fetched`, may belong to.
    pub fn groups_of(
        &self,
        connection: ConnectionId,
        fetched: &[&TopicRef],
        topics: &Topics,
    ) -> Vec<Name> {
        let names: HashSet<_> = fetched.iter().filter_map(|topic| topics.name(topic)).collect();
        let may_fetch = |membership: &Membership| {
            let overlaps = |topic| topics.name(topic).is_none_or(|name| names.contains(name));
            !fetched.is_empty()
                && (names.is_empty()
                    || membership.topics.is_empty()
                    || membership.topics.iter().any(overlaps))
        };
        let matching = |test: &dyn Fn(&Membership) -> bool| -> Vec<Name> {
            let found = self.groups.iter().filter(|(_, membership)| test(membership));
            found.map(|(group, _)| group.clone()).collect()
        };
        let own = matching(&|membership| membership.seen_on.contains(&connection));
        if own.len() == 1 { own } else { matching(&may_fetch) }
    }
}

/// The group in a Java consumer's default client id, `consumer-<group>-<number>`.
pub fn named_in(client_id: &Name) -> Option<Name> {
    let (group, number) = client_id.raw().strip_prefix("consumer-")?.rsplit_once('-')?;
    // A consumer without a group has "null" in its place.
    (number.parse::<u32>().is_ok() && group != "null").then(|| group.into())
}

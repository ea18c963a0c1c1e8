//! The table of connections, and the class of each.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::groups::{self, Client};
use super::mix::{Mix, Recent};
use super::rules;
use super::topics::{Learnt, Topics};
use crate::model::*;

/// A closed connection keeps its class while its last bytes drain.
const LINGER: Duration = Duration::from_secs(5);
/// For connections that vanished without a word. Kafka closes idle ones after ten minutes.
const IDLE: Duration = Duration::from_secs(3600);
const TOPIC_IDLE: Duration = Duration::from_secs(600);
/// Bounds on what clients can make us remember. Further topics count as unknown ones.
const MAX_TOPICS_EACH: usize = 16_384;
const MAX_TOPICS_IN_ALL: usize = 500_000;
/// What asking for a topic weighs, in bytes. It decides only while no records flow.
const MENTION: f64 = 0.001;

type ClientKey = (IpAddr, Name);

struct Connection {
    endpoints: Endpoints,
    client_id: Option<Name>,
    /// Several, if they cannot be told apart.
    groups: Vec<Name>,
    closed: bool,
    last_seen: Instant,
    topics: HashMap<(Direction, TopicRef), TopicUse>,
    mix: Mix,
    /// What the kernel has.
    class: ClassId,
}

struct TopicUse {
    recent: Recent,
    class: ClassId,
}

impl Connection {
    fn client_key(&self) -> Option<ClientKey> {
        Some((self.endpoints.peer.ip(), self.client_id.clone().filter(|_| !self.closed)?))
    }

    fn classify(&self, policy: &Policy, topic: Option<&Name>) -> ClassId {
        let facts = Facts {
            source: self.endpoints.peer.ip(),
            listener: self.endpoints.local.port(),
            client_id: self.client_id.as_ref(),
            group: None,
            topic,
        };
        // Groups that cannot be told apart count only if they all lead to one class.
        let class_in = |group| rules::classify(policy, &Facts { group, ..facts });
        let mut classes = self.groups.iter().map(Some).map(class_in);
        let agreed = classes.next().filter(|first| classes.all(|class| class == *first));
        agreed.unwrap_or_else(|| class_in(None))
    }
}

pub struct Connections {
    policy: Arc<Policy>,
    all: HashMap<ConnectionId, Connection>,
    by_endpoints: HashMap<Endpoints, ConnectionId>,
    clients: HashMap<ClientKey, Client>,
    topics: Topics,
    topic_uses: usize,
    /// Those whose group may have changed.
    to_identify: HashSet<ConnectionId>,
    /// Those whose topics must be matched again.
    to_rematch: HashSet<ConnectionId>,
    /// Those whose mix has changed.
    to_choose: HashSet<ConnectionId>,
    changes: Vec<Change>,
}

impl Connections {
    pub fn new(policy: Arc<Policy>) -> Self {
        Self {
            policy,
            all: HashMap::new(),
            by_endpoints: HashMap::new(),
            clients: HashMap::new(),
            topics: Topics::default(),
            topic_uses: 0,
            to_identify: HashSet::new(),
            to_rematch: HashSet::new(),
            to_choose: HashSet::new(),
            changes: Vec::new(),
        }
    }

    pub fn knows(&self, endpoints: &Endpoints) -> bool {
        self.by_endpoints.contains_key(endpoints)
    }

    pub fn topics(&self) -> &Topics {
        &self.topics
    }

    pub fn open_classes(&self) -> impl Iterator<Item = ClassId> {
        self.all.values().filter(|connection| !connection.closed).map(|connection| connection.class)
    }

    pub fn observe(&mut self, now: Instant, observation: Observation) {
        match observation {
            Observation::Connection { id, endpoints, client_id, closed } => {
                self.admit(now, id, endpoints);
                self.update(now, id, client_id, closed);
            }
            Observation::Topic { connection, direction, topic, bytes } => {
                self.count(now, connection, (direction, topic), bytes as f64 + MENTION);
            }
            Observation::Group { connection, group, topic } => {
                let key = self.all.get(&connection).and_then(Connection::client_key);
                if let Some(client) = key.and_then(|key| self.clients.get_mut(&key))
                    && client.note(connection, group, topic)
                {
                    self.to_identify.extend(&client.connections);
                }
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

    fn admit(&mut self, now: Instant, id: ConnectionId, endpoints: Endpoints) {
        if self.all.contains_key(&id) {
            return;
        }
        if let Some(replaced) = self.by_endpoints.insert(endpoints, id) {
            self.remove(now, replaced);
        }
        let connection = Connection {
            endpoints,
            client_id: None,
            groups: Vec::new(),
            closed: false,
            last_seen: now,
            topics: HashMap::new(),
            mix: Mix::default(),
            class: self.policy.default_class(),
        };
        self.all.insert(id, connection);
        self.to_choose.insert(id);
    }

    fn update(&mut self, now: Instant, id: ConnectionId, client_id: Option<Name>, closed: bool) {
        let Some(connection) = self.all.get_mut(&id) else { return };
        let before = connection.client_key();
        (connection.last_seen, connection.closed) = (now, closed);
        if client_id.is_some() && client_id != connection.client_id {
            (connection.client_id, connection.groups) = (client_id, Vec::new());
            self.to_rematch.insert(id);
        }
        let after = connection.client_key();
        if before == after {
            return;
        }
        if let Some(key) = before
            && let Some(client) = self.clients.get_mut(&key)
        {
            if client.leave(id) {
                self.to_identify.extend(&client.connections);
            }
            if client.connections.is_empty() {
                self.clients.remove(&key);
            }
        }
        if let Some(key) = after {
            self.clients.entry(key).or_default().connections.insert(id);
            self.to_identify.insert(id);
        }
    }

    fn count(&mut self, now: Instant, id: ConnectionId, key: (Direction, TopicRef), bytes: f64) {
        let Some(connection) = self.all.get_mut(&id) else { return };
        let class = if let Some(known) = connection.topics.get_mut(&key) {
            known.recent.add(now, bytes);
            known.class
        } else {
            let class = connection.classify(&self.policy, self.topics.name(&key.1));
            if connection.topics.len() < MAX_TOPICS_EACH && self.topic_uses < MAX_TOPICS_IN_ALL {
                self.topic_uses += 1;
                self.topics.used_by(&key.1, id);
                self.to_identify.extend((key.0 == Direction::Fetch).then_some(id));
                let mut recent = Recent::new(now);
                recent.add(now, bytes);
                connection.topics.insert(key, TopicUse { recent, class });
            }
            class
        };
        connection.mix.add(now, class, bytes);
        self.to_choose.insert(id);
    }

    /// Draws the conclusions from all that was observed since the last call.
    pub fn settle(&mut self, now: Instant) -> Vec<Change> {
        for id in std::mem::take(&mut self.to_identify) {
            self.identify(id);
        }
        for id in std::mem::take(&mut self.to_rematch) {
            self.rematch(now, id);
        }
        for id in std::mem::take(&mut self.to_choose) {
            let Some(connection) = self.all.get_mut(&id) else { continue };
            let by_topic = connection.mix.choose(now, connection.class);
            let class = by_topic.unwrap_or_else(|| connection.classify(&self.policy, None));
            if class != connection.class {
                connection.class = class;
                self.changes.push(Change::Assign(id, class));
            }
        }
        std::mem::take(&mut self.changes)
    }

    fn identify(&mut self, id: ConnectionId) {
        let Some(connection) = self.all.get_mut(&id) else { return };
        let Some(key) = connection.client_key() else { return };
        let fetched: Vec<_> = connection
            .topics
            .keys()
            .filter(|key| key.0 == Direction::Fetch)
            .map(|key| &key.1)
            .collect();
        let mut groups = self.clients[&key].groups_of(id, &fetched, &self.topics);
        if groups.is_empty() && connection.groups.is_empty() {
            groups.extend(groups::named_in(&key.1));
        }
        // A group outlasts a reconnection to its coordinator.
        if !groups.is_empty() && groups != connection.groups {
            connection.groups = groups;
            self.to_rematch.insert(id);
        }
    }

    fn rematch(&mut self, now: Instant, id: ConnectionId) {
        let Some(connection) = self.all.get_mut(&id) else { return };
        let mut topics = std::mem::take(&mut connection.topics);
        connection.mix = Mix::default();
        for ((_, topic), used) in &mut topics {
            used.class = connection.classify(&self.policy, self.topics.name(topic));
            connection.mix.add(now, used.class, used.recent.get(now));
        }
        connection.topics = topics;
        self.to_choose.insert(id);
    }

    fn remove(&mut self, now: Instant, id: ConnectionId) {
        self.update(now, id, None, true);
        if let Some(connection) = self.all.remove(&id) {
            self.topic_uses -= connection.topics.len();
            self.changes.push(Change::Unassign(id));
        }
    }

    pub fn expire(&mut self, now: Instant) -> Vec<Change> {
        let mut ended = Vec::new();
        for (&id, connection) in &mut self.all {
            if now - connection.last_seen > if connection.closed { LINGER } else { IDLE } {
                ended.push((id, connection.endpoints));
            }
            let before = connection.topics.len();
            connection.topics.retain(|_, used| now - used.recent.last_added() < TOPIC_IDLE);
            self.topic_uses -= before - connection.topics.len();
        }
        for (id, endpoints) in ended {
            self.remove(now, id);
            self.by_endpoints.remove(&endpoints);
            self.changes.push(Change::Forget(endpoints));
        }

        let all = &self.all;
        let uses = |connection, id| {
            let has = |direction| {
                all.get(&connection)
                    .is_some_and(|c| c.topics.contains_key(&(direction, TopicRef::Id(id))))
            };
            Direction::BOTH.into_iter().any(has)
        };
        let in_use = || {
            let id = |(_, topic): &(Direction, TopicRef)| {
                if let TopicRef::Id(id) = topic { Some(*id) } else { None }
            };
            all.values().flat_map(|connection| connection.topics.keys().filter_map(id)).collect()
        };
        self.topics.retain(uses, in_use);
        self.settle(now)
    }
}

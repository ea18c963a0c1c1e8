//! The table of connections, kept classed as observations come in.

mod hearsay;
mod succession;

use std::collections::{HashMap, HashSet, VecDeque};
use std::hash::BuildHasher;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use hearsay::Heard;
use succession::Inherited;

use super::census::Census;
use super::connection::Connection;
use super::copies::Copies;
use super::groups::{self, Groups};
use super::peers::Peers;
use super::precedents::Precedents;
use super::throughput::Partitions;
use super::topics::{Learnt, Topics};
use super::watch::Watches;
use crate::model::*;

/// A closed connection keeps its class while its last bytes drain.
const LINGER: Duration = Duration::from_secs(5);
/// For connections that vanished without a word. Kafka closes idle ones after ten minutes.
const IDLE: Duration = Duration::from_secs(3600);
/// Bounds on what clients can make us remember. Further partitions are matched anew each time.
const MAX_USES_EACH: usize = 16_384;
const MAX_USES_IN_ALL: usize = 500_000;
/// The kernel tells of the rest again within two seconds.
const MAX_EARLY_GROUPS: usize = 16;
/// How long after a consumer's first fetch the cluster is asked often for its group.
const NEW_CONSUMER: Duration = Duration::from_secs(3);
/// For each so many connections and partitions in use, light ones are reported a second later.
/// That keeps the rate of events level.
const PER_SECOND_OF_LEISURE: usize = 4000;
/// Well inside the times after which a copy, a lag or an assignment is forgotten.
const MOST_LEISURE: Duration = Duration::from_secs(25);

pub struct Connections {
    pub policy: Arc<Policy>,
    lag_thresholds: Vec<u64>,
    all: HashMap<ConnectionId, Box<Connection>>,
    /// By a keyed hash, which is an eighth of their size.
    by_endpoints: HashMap<u64, ConnectionId>,
    groups: Groups,
    precedents: Precedents,
    pub peers: Peers,
    pub copies: Copies,
    pub census: Census,
    pub topics: Topics,
    pub partitions: Partitions,
    pub watches: Watches,
    pub unidentified: PerDirection<Bytes>,
    uses: usize,
    /// When each closed, the earliest first.
    closed: VecDeque<(Instant, ConnectionId)>,
    inherited: Option<Inherited>,
    /// Those that are yet to be matched against a new policy, the most pressing last.
    stale: Vec<ConnectionId>,
    newest_consumer: Option<Instant>,
    /// Those whose group may have changed.
    to_identify: HashSet<ConnectionId>,
    /// Those whose partitions must be matched again.
    to_rematch: HashSet<ConnectionId>,
    /// Those whose mix or lag has changed.
    to_choose: HashSet<ConnectionId>,
    /// Those whose copy may have changed.
    to_place: HashSet<ConnectionId>,
    changes: Vec<Change>,
}

impl Connections {
    pub fn new(policy: Arc<Policy>) -> Self {
        Self {
            lag_thresholds: policy.lag_thresholds(),
            copies: Copies::new(&policy),
            policy,
            all: HashMap::new(),
            by_endpoints: HashMap::new(),
            census: Census::default(),
            groups: Groups::default(),
            precedents: Precedents::default(),
            peers: Peers::default(),
            topics: Topics::default(),
            partitions: Partitions::default(),
            watches: Watches::default(),
            unidentified: PerDirection::default(),
            uses: 0,
            closed: VecDeque::new(),
            inherited: None,
            stale: Vec::new(),
            newest_consumer: None,
            to_identify: HashSet::new(),
            to_rematch: HashSet::new(),
            to_choose: HashSet::new(),
            to_place: HashSet::new(),
            changes: Vec::new(),
        }
    }

    pub fn open_ids(&self) -> Vec<ConnectionId> {
        self.all.iter().filter(|(_, one)| !one.state.closed).map(|(id, _)| *id).collect()
    }

    pub fn get(&self, id: ConnectionId) -> Option<&Connection> {
        self.all.get(&id).map(Box::as_ref)
    }

    fn find(&self, endpoints: &Endpoints) -> Option<ConnectionId> {
        self.by_endpoints.get(&self.all.hasher().hash_one(endpoints)).copied()
    }

    pub fn open(&self) -> impl Iterator<Item = &Connection> {
        self.all.values().map(Box::as_ref).filter(|connection| !connection.state.closed)
    }

    pub fn has_new_consumer(&self, now: Instant) -> bool {
        self.newest_consumer.is_some_and(|at| now - at < NEW_CONSUMER)
    }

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

    fn update(&mut self, now: Instant, id: ConnectionId, state: ConnectionState) {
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
            if let Some(replaced) =
                self.by_endpoints.insert(self.all.hasher().hash_one(state.endpoints), id)
            {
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
    fn shelter_homeless(&mut self) {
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

    fn remove(&mut self, id: ConnectionId) {
        let Some(connection) = self.all.remove(&id) else { return };
        if let Some(key) = connection.client_key() {
            self.groups.leave(&key, id, &mut self.to_identify);
        }
        self.copies.leave(connection.leaf, id);
        self.census.leave(&connection);
        self.uses -= connection.uses.len();
        self.changes.push(Change::Unassign(id));
    }

    fn forget(&mut self, id: ConnectionId, endpoints: Endpoints) {
        self.remove(id);
        self.by_endpoints.remove(&self.all.hasher().hash_one(endpoints));
        self.changes.push(Change::Forget(endpoints));
    }

    /// Costs nothing for the connections that are open.
    fn forget_closed(&mut self, now: Instant) {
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

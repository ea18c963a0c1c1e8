//! The table of connections, kept classed as observations come in.

pub mod application;
pub mod census;
pub mod connection;
mod ending;
mod gauge;
pub mod groups;
mod hearsay;
mod intake;
mod mix;
mod peers;
mod precedents;
mod settling;
mod succession;
mod throughput;
pub mod topics;
mod watch;

use std::collections::{HashMap, HashSet, VecDeque};
use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::{Duration, Instant};

use census::Census;
use connection::Connection;
use groups::Groups;
pub use hearsay::Heard;
use peers::Peers;
use precedents::Precedents;
use succession::Inherited;
use throughput::Partitions;
use topics::Topics;
use watch::Watches;

use super::copies::Copies;
use crate::model::*;

/// How long after a consumer's first fetch the cluster is asked often for its group.
const NEW_CONSUMER: Duration = Duration::from_secs(3);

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

    fn key_of(&self, endpoints: &Endpoints) -> u64 {
        self.all.hasher().hash_one(endpoints)
    }

    fn find(&self, endpoints: &Endpoints) -> Option<ConnectionId> {
        self.by_endpoints.get(&self.key_of(endpoints)).copied()
    }

    pub fn open(&self) -> impl Iterator<Item = &Connection> {
        self.all.values().map(Box::as_ref).filter(|connection| !connection.state.closed)
    }

    pub fn has_new_consumer(&self, now: Instant) -> bool {
        self.newest_consumer.is_some_and(|at| now - at < NEW_CONSUMER)
    }
}

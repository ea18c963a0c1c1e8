//! What is learnt about connections.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::{BrokerId, Bytes, ClassKey, Direction, Mutation, NameKey, PerDirection};

/// A name from the wire. It is untrusted, so it prints with anything unusual escaped.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Name(Arc<str>);

impl Name {
    pub fn from_wire(bytes: &[u8]) -> Self {
        Self(String::from_utf8_lossy(bytes).into())
    }

    /// For matching. Not for printing.
    pub fn raw(&self) -> &str {
        &self.0
    }
}

impl From<&str> for Name {
    fn from(name: &str) -> Self {
        Self(name.into())
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.escape_debug().fmt(f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TopicId(pub [u8; 16]);

impl TopicId {
    /// From the form in which Kafka prints it.
    pub fn parse(text: &str) -> Option<Self> {
        Some(Self(URL_SAFE_NO_PAD.decode(text).ok()?.try_into().ok()?))
    }
}

impl fmt::Display for TopicId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&URL_SAFE_NO_PAD.encode(self.0))
    }
}

/// A topic, as a client referred to it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum TopicRef {
    Name(Name),
    Id(TopicId),
}

/// A topic, or one of its partitions.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Subject {
    pub topic: TopicRef,
    pub partition: Option<u32>,
}

/// Never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnectionId(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Endpoints {
    pub peer: SocketAddr,
    pub local: SocketAddr,
}

/// The names that a connection has given.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Identity {
    pub client_id: Option<Name>,
    /// Only one that the broker has accepted.
    pub user: Option<Name>,
    pub software: Option<Name>,
    pub sni: Option<Name>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConnectionState {
    pub endpoints: Endpoints,
    pub identity: Identity,
    /// Payload so far.
    pub bytes: PerDirection<Bytes>,
    /// Its handshake was seen, and so would a login have been.
    pub from_start: bool,
    pub closed: bool,
}

/// What has happened to a partition on a connection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    /// Of records, since the last observation.
    pub bytes: Bytes,
    /// Where the latest fetch started, and where the partition then ended.
    pub offset: Option<u64>,
    pub watermark: Option<u64>,
}

/// A member of a group, as its coordinator describes it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    pub group: Name,
    pub host: IpAddr,
    pub client_id: Name,
    /// Empty if that is not known.
    pub assigned: Vec<Subject>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Observation {
    /// A connection is new, has changed, or is still active.
    Connection(ConnectionId, ConnectionState),
    /// A partition was asked for, or its records passed.
    Partition {
        connection: ConnectionId,
        direction: Direction,
        subject: Subject,
        progress: Progress,
    },
    /// A connection carried a group's membership or offsets.
    Group {
        connection: ConnectionId,
        group: Name,
        subject: Option<Subject>,
    },
    /// A connection asked for partitions to be created or deleted.
    Mutation {
        connection: ConnectionId,
        topic: TopicRef,
        mutation: Mutation,
    },
    /// How many partitions each of the cluster's topics has.
    TopicSizes(Vec<(Name, u32)>),
    TopicName {
        id: TopicId,
        name: Name,
        source: TopicSource,
    },
    /// All that the cluster knows of, in place of what it said before.
    Members(Vec<Member>),
    /// Where the cluster's live brokers are.
    Brokers(Vec<(BrokerId, Vec<IpAddr>)>),
    /// Incoming traffic is close to filling the link.
    Surge,
}

/// What an earlier daemon has left in the kernel.
#[derive(Debug, Default)]
pub struct Inheritance {
    pub observations: Vec<Observation>,
    /// Where it had put connections.
    pub classes: Vec<(ConnectionId, ClassKey)>,
}

/// Who said what a topic id is called, the least trusted first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TopicSource {
    Metadata,
    Agent,
    Cluster,
    LogDir,
}

/// What only the cluster can tell.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Questions {
    pub topic_ids: Vec<TopicId>,
    /// A consumer has just begun to fetch, and its coordinator may be another broker.
    pub new_consumers: bool,
}

/// What rules are matched against: a connection and one of its partitions, or a peer of the host's
/// own traffic. What is not known is none.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Facts {
    pub source: Option<IpAddr>,
    pub listener: Option<u16>,
    pub sni: Option<Name>,
    pub user: Option<Name>,
    pub client_id: Option<Name>,
    pub group: Option<Name>,
    pub topic: Option<Name>,
    pub partition: Option<u32>,
    pub direction: Option<Direction>,
    pub lag: Option<u64>,
    pub destination: Option<IpNet>,
    /// In place of `source`: any of this network's addresses that no narrower rule names.
    #[serde(skip)]
    pub network: Option<IpNet>,
    /// It is another broker, or its daemon.
    #[serde(default)]
    pub is_peer: bool,
}

impl Facts {
    pub fn name(&self, key: NameKey) -> Option<&Name> {
        match key {
            NameKey::Topic => self.topic.as_ref(),
            NameKey::Group => self.group.as_ref(),
            NameKey::ClientId => self.client_id.as_ref(),
            NameKey::User => self.user.as_ref(),
            NameKey::Sni => self.sni.as_ref(),
        }
    }
}

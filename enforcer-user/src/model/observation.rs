//! What the kernel, the log directories and the cluster tell the engine.

use std::net::IpAddr;

use super::*;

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

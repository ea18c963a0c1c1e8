//! What is learnt about connections.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

/// A name from the wire. It is untrusted, so it prints with anything unusual escaped.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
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

/// A topic, as a client referred to it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum TopicRef {
    Name(Name),
    Id(TopicId),
}

/// Never reused while the programs are loaded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnectionId(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Endpoints {
    pub peer: SocketAddr,
    pub local: SocketAddr,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Observation {
    /// A connection is new, has changed, or is still active.
    Connection {
        id: ConnectionId,
        endpoints: Endpoints,
        client_id: Option<Name>,
        closed: bool,
    },
    /// A topic was asked for, or `bytes` of its records passed.
    Topic {
        connection: ConnectionId,
        direction: super::Direction,
        topic: TopicRef,
        bytes: u64,
    },
    /// A connection carried a group's membership or offsets.
    Group {
        connection: ConnectionId,
        group: Name,
        topic: Option<TopicRef>,
    },
    TopicName {
        id: TopicId,
        name: Name,
        source: TopicSource,
    },
}

/// Who said what a topic id is called, the least trusted first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TopicSource {
    Metadata,
    LogDir,
}

/// What rules are matched against: a connection, and one of its topics.
#[derive(Clone, Copy, Debug)]
pub struct Facts<'a> {
    pub source: IpAddr,
    pub listener: u16,
    pub client_id: Option<&'a Name>,
    pub group: Option<&'a Name>,
    pub topic: Option<&'a Name>,
}

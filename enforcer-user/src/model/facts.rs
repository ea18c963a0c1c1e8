//! Names from the wire, and the facts that rules are matched against.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::{Direction, NameKey};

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

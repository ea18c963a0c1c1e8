//! What passes between the daemon and the agent in a broker.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{
    Bytes, ClassId, Direction, Endpoints, Identity, Name, Pressure, Progress, Subject, TopicId,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct UserId(pub u32);

impl UserId {
    pub const ROOT: Self = Self(0);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProcessId(pub i32);

impl ProcessId {
    /// One in a namespace that cannot be seen from here.
    pub const HIDDEN: Self = Self(0);
}

/// An agent's own number for a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Session(pub u64);

/// Who a connection is, and what it has done since its last report.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Report {
    pub session: Session,
    /// None if Kafka's name for the connection does not tell them.
    pub endpoints: Option<Endpoints>,
    pub is_closed: bool,
    pub identity: Identity,
    pub deeds: Vec<Deed>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Deed {
    Partition(Direction, Subject, Progress),
    Group(Name, Option<Subject>),
    Naming(TopicId, Name),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// Keeps all orders in force. Without a size for first fetches, none applies.
    Pulse {
        first_fetch: Option<Bytes>,
        leisure: Duration,
    },
    /// Without a class, only the connection's identity is wanted.
    Place(Session, Option<ClassId>),
    Terms(ClassId, Direction, Pressure),
}

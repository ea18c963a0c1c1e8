//! What the engine wants of the kernel, and what the kernel measures for it.

use ipnet::IpNet;

use super::{Bytes, ClassId, Colours, ConnectionId, Direction, Endpoints, PerDirection, Rate};

/// A token bucket's size and rate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Allowance {
    pub rate: Rate,
    pub burst: Bytes,
}

/// All that is installed at the start.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plan {
    pub shapes: PerDirection<Shape>,
    /// The class of the host's own traffic, by the longest match on its peer.
    pub destinations: Vec<(IpNet, ClassId)>,
}

/// One direction's meters and HTB tree. HTB's figures count whole frames, and the meters' payload.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shape {
    pub link: Allowance,
    /// By [`ClassId`].
    pub classes: Vec<ClassShape>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClassShape {
    pub parent: Option<ClassId>,
    /// HTB's `rate` and `ceil`.
    pub assured: Allowance,
    pub ceiling: Allowance,
    /// The meter's two buckets.
    pub committed: Allowance,
    pub peak: Option<Allowance>,
    /// Only for classes that hold connections.
    pub lanes: Option<Lanes>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lanes {
    /// What may skip the queue.
    pub green: Allowance,
    /// The most that may wait in the borrowing leaf.
    pub queue: Bytes,
    /// The part of the reservation that is the borrowing leaf's own.
    pub assured: Allowance,
    pub turn: Turn,
    /// Borrows ahead of all other classes.
    pub urgent: bool,
}

/// A borrowing leaf's claim on spare bandwidth.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Turn {
    pub quantum: Bytes,
    /// Holds back a class for which even the least quantum is too much.
    pub ceiling: Option<Rate>,
}

/// One change to a running tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Assign(ConnectionId, ClassId),
    /// Drops a connection's class.
    Unassign(ConnectionId),
    /// Drops the kernel's state for a connection that has ended.
    Forget(Endpoints),
    Turn(Direction, ClassId, Turn),
}

/// A class's counters in one direction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reading {
    pub bytes: Colours,
    /// What has left its leaves, in whole frames. Not read while nothing is queued.
    pub sent: Option<Bytes>,
    pub backlog: Bytes,
    pub drops: u64,
}

//! What the engine wants of the kernel, and what the kernel measures for it.

use std::time::{Duration, Instant};

pub use enforcer_ebpf::pressure::Bars;
pub use enforcer_ebpf::service::Waits;
pub use enforcer_ebpf::stored::ClassKey;
use ipnet::IpNet;

use super::{
    Bytes, ClassId, Colours, ConnectionId, Direction, Endpoints, Entrance, PerDirection, Rate,
};

/// A token bucket's size and rate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Allowance {
    pub rate: Rate,
    pub burst: Bytes,
}

/// All that should be installed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    /// By [`ClassId`].
    pub keys: Vec<ClassKey>,
    pub shapes: PerDirection<Shape>,
    /// The class of the host's own traffic, by the longest match on its peer.
    pub destinations: Vec<(IpNet, ClassId)>,
    /// Empty if no class has a connection rate.
    pub entrances: Vec<Entrance>,
    /// For connections that are not classed yet.
    pub default_class: ClassId,
    /// Incoming traffic beyond this wakes the daemon.
    pub surge: Allowance,
}

/// One direction's meters and HTB tree. HTB's figures count whole frames, and the meters' payload.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Shape {
    pub link: Allowance,
    /// By [`ClassId`].
    pub classes: Vec<ClassShape>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClassShape {
    pub parent: Option<ClassId>,
    /// A copy draws on its parent's reservation and green lane.
    pub is_copy: bool,
    /// HTB's `rate` and `ceil`.
    pub assured: Allowance,
    pub ceiling: Allowance,
    /// The meter's two buckets.
    pub committed: Allowance,
    pub peak: Option<Allowance>,
    /// What may skip the queue.
    pub green: Allowance,
    /// The most that a Fetch may ask for under its limits.
    pub fetch_bytes: Option<Bytes>,
    /// The most that those and the link allow.
    pub fastest: Rate,
    /// Only for classes that hold connections.
    pub queue: Option<Queue>,
}

impl ClassShape {
    /// A leaf that the daemon has given no ceiling. Only its packets may pass the queue by.
    pub fn is_open_leaf(&self) -> bool {
        self.queue.is_some_and(|queue| queue.tuning.ceiling.is_none())
    }

    pub fn tune(&mut self, tuning: Tuning) {
        self.queue.iter_mut().for_each(|queue| queue.tuning = tuning);
    }
}

/// A borrowing leaf.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Queue {
    /// The most that may wait in it.
    pub size: Bytes,
    /// The part of the reservation that is its own.
    pub assured: Allowance,
    /// Its turn at the spare bandwidth when all are busy.
    pub quantum: Bytes,
    pub tuning: Tuning,
}

/// What follows demand. It lapses if the daemon dies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tuning {
    pub quantum: Bytes,
    pub ceiling: Option<Allowance>,
}

/// How the kernel eases a class's clients into what it gets. It lapses if the daemon dies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Pressure {
    /// What each connection's window should carry, and how much of that may wait in the queue.
    pub window: Option<Allowance>,
    /// How long a packet may wait in the queue, if senders would repeat it by then.
    pub queue_wait: Option<Duration>,
    pub throttle: Option<Throttle>,
    pub fetch_bytes: Option<Bytes>,
    pub credit: Option<Credit>,
    pub bars: Bars,
    /// When its next request to create or delete partitions may pass.
    pub mutations_from: Option<Instant>,
}

/// What to tell the clients of a class that a limit holds back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Throttle {
    pub limit: Rate,
    /// While they are being paced, and while the class owes for credit.
    pub wait: Option<Duration>,
    pub debt: Option<Duration>,
}

/// The terms on which a frame may pass ahead of its class's rate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Credit {
    /// For frames with more than this to go. None while there is a debt.
    pub oversize: Option<Bytes>,
    /// In this class and all below it, one frame at a time has credit.
    pub desk: ClassId,
}

/// One change to a running tree.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    Assign(ConnectionId, ClassId),
    /// Drops a connection's class.
    Unassign(ConnectionId),
    /// Drops the kernel's state for a connection that has ended.
    Forget(Endpoints),
    /// Resets a connection.
    Disconnect(Endpoints),
    /// Asks a connection's socket for what its handshake would have told.
    Survey(ConnectionId, Endpoints),
    /// Adds a copy, which has the next id.
    Add(Box<PerDirection<ClassShape>>),
    /// A copy has a new name, or none.
    Rename(ClassId, ClassKey),
    /// A limit in frames, for the framing that is measured.
    Ceiling(Direction, ClassId, Allowance),
    /// A class has a new part of a cluster's rates, or is below one that has.
    Reshape(Direction, ClassId, Box<ClassShape>),
    /// All the brokers whose client listeners this one replicates from.
    Peers(Vec<IpNet>),
    Tune(Direction, ClassId, Tuning),
    /// How much later than others a light connection may be reported.
    Leisure(Duration),
    Press(Direction, ClassId, Pressure),
}

/// A class's counters in one direction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reading {
    pub bytes: Colours,
    /// What the frames around `bytes` took.
    pub headers: Bytes,
    /// What has passed in the credit class instead, and the part of that which is owed.
    pub credit: Bytes,
    pub owed: Bytes,
    /// The most that one connection has sent since the last reading.
    pub busiest: Bytes,
    /// The least that any of its connections was delayed on the way here, in that time.
    pub delay: Option<Duration>,
    /// The percentage of the time that its most pressed follower has been receiving responses.
    pub strain: u8,
    pub requests: u64,
    /// Packets that their senders must repeat: with records, and SYNs.
    pub stopped: u64,
    pub gated: u64,
    pub backlog: Bytes,
    pub drops: u64,
}

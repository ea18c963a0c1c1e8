//! What the tc programs and the daemon exchange: keys, values, events and their bounds.

use bytemuck::{Pod, Zeroable};

use crate::meter::{Nanos, Pace, Slot};
use crate::packet::Address;

/// Classes in the tree, the built-in ones included.
pub const MAX_CLASSES: usize = 4096;
/// Named copies of all `each` classes together.
pub const MAX_COPIES: usize = 2048;
/// Room for a tree with all its copies, and for much of the one before a reload, which must drain.
/// Each seat takes four of HTB's 65,535 ids.
pub const MAX_SEATS: usize = 16_000;
pub const SLOTS: usize = 2 * MAX_SEATS;
/// Connections followed at once. Memory is taken as they come; later ones get the default class.
pub const MAX_FLOWS: usize = 131_072;
/// Connections between their SYN-ACK and their first request. The oldest give way to a SYN flood,
/// and are then picked up as if met mid-stream. Before Linux 6.16, each CPU holds up to 128 back.
pub const MAX_HANDSHAKES: usize = 32_768;
/// Names that the daemon may not have read yet. One that is evicted returns with its next use.
pub const MAX_NAMES: usize = 16_384;
/// Users and server names. They are said only once, so no client id or topic may evict them.
pub const MAX_USERS: usize = 16_384;
/// Topic ids whose names have passed in Metadata responses, kept for the next daemon.
pub const MAX_TOPICS: usize = 65_536;
/// Partitions in use whose bytes are being added up, counted once for each connection. Further ones
/// cost an event each time.
pub const MAX_TALLIES: usize = 262_144;
/// Networks in `destination` rules.
pub const MAX_DESTINATIONS: usize = 4096;
/// Addresses and networks of other brokers.
pub const MAX_PEERS: usize = 8192;
/// Pairs of a listener and a network in a `source` rule, where any class has a connection rate.
pub const MAX_ENTRANCES: usize = 16_384;
/// Addresses whose rate of connections is remembered. The least recent starts afresh.
pub const MAX_CALLERS: usize = 16_384;
/// Room for some 20,000 events. When it is full, reports are put off, not lost.
pub const EVENT_RING_BYTES: usize = 2 << 20;

/// A class's seat: its place in the maps and in HTB, which it keeps through reloads and restarts.
pub type ClassIndex = u32;

/// Handshakes, bare ACKs, link upkeep, and Kafka's small talk.
pub const CONTROL_CLASS: ClassIndex = 0;
/// All that is not on a Kafka listener.
pub const HOST_CLASS: ClassIndex = 1;
pub const CONTROLLER_CLASS: ClassIndex = 2;
pub const REPLICATION_CLASS: ClassIndex = 3;
/// Frames that their own class could not carry before the client gives up.
pub const CREDIT_CLASS: ClassIndex = 4;

#[inline(always)]
pub const fn slot(class: ClassIndex, incoming: bool) -> Slot {
    class.wrapping_mul(2) + if incoming { 0 } else { 1 }
}

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Settings {
    /// Keys the hash of names, so that a client cannot craft a collision. Also the first flow id.
    pub seed: u64,
    /// The broker's interface.
    pub interface: u32,
    /// The veth whose HTB shapes incoming packets, or zero to leave them alone.
    pub detour: u32,
    /// The priority that makes HTB send a packet without queueing it.
    pub unqueued: u32,
    /// For connections that the daemon has not classed.
    pub default_class: ClassIndex,
    /// Zero spares the host's own packets a look-up.
    pub destinations: u32,
    /// Whether outgoing packets carry their colour.
    pub dscp: u32,
    /// Whether packets may be changed at all.
    pub is_enforcing: u32,
    /// The interface's, which bounds a segment.
    pub mtu: u32,
    /// Incoming traffic beyond this is a surge.
    pub surge: Pace,
    /// How much later than others a light connection or partition is reported.
    pub leisure: Nanos,
    /// The daemon's sign of life. Nothing that it has tuned outlasts this.
    pub lease: Nanos,
    /// Goes up with each reading of the meters.
    pub tick: u32,
    /// Whether the interface's root qdisc is ours.
    pub is_steering: u32,
    /// Whether an agent can size fetches and tell clients to wait, on TLS.
    pub has_agent: u32,
    /// In microseconds: no wait for the broker's answer counts for more. At zero, none is timed.
    pub longest_wait: u32,
    /// Goes up whenever a connection may have a new class. Zero is for one that has never looked.
    pub classing: u64,
}

/// What a port is to Kafka.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Port(u32);

impl Port {
    pub const OTHER: Self = Self(0);
    pub const PLAINTEXT: Self = Self(1);
    pub const TLS: Self = Self(2);
    pub const CONTROLLER: Self = Self(3);
    pub const REPLICATION: Self = Self(4);
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct FlowKey {
    pub peer: Address,
    pub local: Address,
    pub peer_port: u16,
    pub local_port: u16,
}

/// Tells apart connections that reuse one [`FlowKey`].
pub type FlowId = u64;

/// Stands for a name in [`Name`]'s map. Zero is no name.
pub type NameHash = u64;

/// A topic's name is at most 249 bytes. Longer client and group ids are cut here.
pub const NAME_BYTES: usize = 256;

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Name {
    pub words: [u64; NAME_BYTES / 8],
    pub len: u64,
}

impl Name {
    pub fn new(bytes: &[u8]) -> Self {
        let (mut name, len) = (Self::zeroed(), bytes.len().min(NAME_BYTES));
        bytemuck::bytes_of_mut(&mut name.words)[..len].copy_from_slice(&bytes[..len]);
        Self { len: len as u64, ..name }
    }

    pub fn as_bytes(&self) -> &[u8] {
        &bytemuck::bytes_of(&self.words)[..NAME_BYTES.min(self.len as usize)]
    }
}

/// A topic as the wire gave it: by id, by name, by both in a Metadata response, or not at all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct Topic {
    /// The id's 16 bytes as they were sent, or zeros.
    pub id: [u64; 2],
    pub name: NameHash,
}

/// Why a topic or group appeared on a connection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct Activity(pub u32);

impl Activity {
    pub const PRODUCE: Self = Self(0);
    pub const FETCH: Self = Self(1);
    /// Membership or offsets of a group.
    pub const GROUP: Self = Self(2);
    /// The broker told which name a topic id has.
    pub const NAMING: Self = Self(3);
    /// A request for a topic to have so many partitions, to have this one, or to be deleted.
    pub const SIZING: Self = Self(4);
    pub const PLACING: Self = Self(5);
    pub const DELETING: Self = Self(6);

    /// Each of these is reported by itself.
    #[inline(always)]
    pub fn is_mutation(self) -> bool {
        self.0 >= Self::SIZING.0
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct Sighting {
    pub flow: FlowId,
    pub topic: Topic,
    pub group: NameHash,
    /// Negative if there is none.
    pub partition: i32,
    pub activity: Activity,
}

/// What one [`Sighting`] tells, or several together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Amount {
    /// Of records.
    pub bytes: u64,
    /// Where a fetch starts, and where the partition ends. Negative if not told.
    pub offset: i64,
    pub watermark: i64,
}

/// The names that a connection has given. Zero is none.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Identity {
    pub client_id: NameHash,
    /// Only once the broker has accepted it.
    pub user: NameHash,
    pub software_name: NameHash,
    pub software_version: NameHash,
    pub server_name: NameHash,
}

/// Sent when a connection is new or changes, and repeated while it is active.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct FlowEvent {
    pub id: FlowId,
    pub identity: Identity,
    /// Payload so far.
    pub bytes_in: u64,
    pub bytes_out: u64,
    pub key: FlowKey,
    pub flags: u32,
}

impl FlowEvent {
    pub const CLOSED: u32 = 1;
    /// Its handshake was seen, and so would a login have been.
    pub const FROM_START: u32 = 2;
    /// The user's name has SCRAM's escapes.
    pub const SCRAM: u32 = 4;
}

/// Sent when a [`Sighting`] is new, and repeated while it recurs.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct SightingEvent {
    pub sighting: Sighting,
    /// Since the last such event.
    pub amount: Amount,
}

/// Sent when incoming traffic surges, so that windows are lowered before they overflow the switch.
pub type SurgeEvent = u64;

// Events share one ring, and their size tells them apart.
const _: () = assert!(size_of::<FlowEvent>() != size_of::<SightingEvent>());

/// What did not go as it should. None of these stops a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Trouble {
    /// The frame boundary was lost, to a gap or to bytes that are not Kafka's.
    LostBoundary,
    /// A frame did not fit its layout, or part of it was missed.
    SkippedFrame,
    /// A frame of a known API came in a version with no layout.
    UnknownVersion,
    /// A packet's connection found no room in the map.
    FlowsFull,
    /// An event found no room in the ring.
    EventsFull,
    /// An incoming packet went unshaped, because the veth pair is not working or IPsec has decrypted it.
    Unshaped,
}

impl Trouble {
    pub const ALL: [Self; 6] = [
        Self::LostBoundary,
        Self::SkippedFrame,
        Self::UnknownVersion,
        Self::FlowsFull,
        Self::EventsFull,
        Self::Unshaped,
    ];

    /// As `status` shows it.
    pub fn name(self) -> &'static str {
        match self {
            Self::LostBoundary => "lost_boundaries",
            Self::SkippedFrame => "skipped_frames",
            Self::UnknownVersion => "unknown_versions",
            Self::FlowsFull => "untracked_packets",
            Self::EventsFull => "delayed_events",
            Self::Unshaped => "unshaped_packets",
        }
    }
}

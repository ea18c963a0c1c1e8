//! What the parser remembers between packets.

use bytemuck::{Pod, Zeroable};

use super::program::NESTING;
use crate::arch::Shared;
use crate::flow::Handshake;
use crate::maps::{FlowId, Name, NameHash, Topic};
use crate::meter::Bucket;
use crate::packet::Seq;

/// Requests whose responses will be read. Clients keep one fetch in flight on a connection.
pub(super) const PENDING: usize = 8;

/// How far the place in the stream can be trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(transparent)]
pub(super) struct Footing(u32);

impl Footing {
    /// No boundary is known. A zeroed stream starts here.
    pub const HUNTING: Self = Self(0);
    /// Some bytes looked like a header. Nothing is reported.
    pub const GUESSED: Self = Self(1);
    /// A segment was exactly one frame. Names are reported, and bytes are not.
    pub const ALIGNED: Self = Self(2);
    /// Reached from the handshake, or confirmed.
    pub const SURE: Self = Self(3);
}

/// One direction of a connection.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Stream {
    /// The field being read, which may arrive in pieces.
    pub field: Name,
    pub topic: Topic,
    pub group: NameHash,
    /// Set while a CPU is parsing. Another that finds it set treats its packet as missed.
    pub busy: Shared,
    pub footing: Footing,
    /// The next byte that the parser needs.
    pub want: Seq,
    pub frame_end: Seq,
    pub frame_bytes: u32,
    /// The operation to run next.
    pub at: u32,
    /// Bytes of the field read so far.
    pub have: u32,
    /// The varint so far, or the whole length of the name being read.
    pub value: u32,
    pub items_left: [u32; NESTING],
    /// The latest frame's correlation id.
    pub correlation: u32,
    /// Frames that have, or are, a response.
    pub turns: u32,
    /// The correlation id of the first frame since the boundary was guessed.
    pub guessed_correlation: u32,
    /// Frames since then, and where the first one started.
    pub guessed_frames: u32,
    pub guessed_at: Seq,
    /// The latest Produce expects no response.
    pub unanswered: u32,
    /// The response that the guess was last held against, by its turn.
    pub checked_turn: u32,
    /// Guesses that the broker's answers have disproved.
    pub disproved: u32,
    /// While `may_resume`, a boundary that was sure when its bytes went missing.
    pub resume_at: Seq,
    pub may_resume: u32,
    /// Whether this response is certainly the answer to the request that it was paired with.
    pub exactly_paired: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Pending {
    pub correlation: u32,
    pub turn: u32,
    /// The response's first operation, or zero.
    pub response: u32,
}

/// Both directions of a connection.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Conversation {
    // The streams come first: the verifier bounds a copy into `field` by its largest offset plus
    // its largest length, which must still lie inside the map's value.
    pub(super) responses: Stream,
    pub(super) requests: Stream,
    pub(super) pending: [Pending; PENDING],
    /// Every byte since the handshake has been followed.
    pub(super) unbroken: u64,
    /// Bounds the search for a boundary in a stream that has none.
    pub(super) search_budget: Bucket,
    pub flow: FlowId,
    pub client_id: NameHash,
}

impl Conversation {
    /// Starts both directions at their first byte.
    #[inline(always)]
    pub fn open(&mut self, handshake: &Handshake) {
        self.requests.start_at(handshake.first_request, Footing::SURE);
        self.responses.start_at(handshake.first_response, Footing::SURE);
        self.unbroken = 1;
    }

    /// The size of the latest frame in one direction, or zero if it is not known.
    #[inline(always)]
    pub fn frame_bytes(&self, incoming: bool) -> u32 {
        if incoming { self.requests.frame_bytes } else { self.responses.frame_bytes }
    }
}

impl Stream {
    /// Expects a frame at `boundary`.
    #[inline(always)]
    pub fn start_at(&mut self, boundary: Seq, footing: Footing) {
        self.footing = footing;
        self.guessed_frames = 0;
        self.guessed_at = boundary;
        self.unanswered = 0;
        self.frame_end = boundary;
        self.end_frame();
    }

    #[inline(always)]
    pub fn confirm(&mut self) {
        self.footing = Footing::SURE;
        self.may_resume = 0;
    }

    /// Skips what is left of the frame.
    #[inline(always)]
    pub fn end_frame(&mut self) {
        self.want = self.frame_end;
        self.at = u32::from(super::program::HEADER);
        self.have = 0;
    }
}

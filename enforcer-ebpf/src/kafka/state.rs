//! What the parser remembers between packets.

use bytemuck::{Pod, Zeroable};

use super::asked::Asked;
use super::login::Login;
use super::program::{CLIENT_HELLO, HEADER, NESTING};
use crate::arch::Shared;
use crate::flow::Handshake;
use crate::maps::{FlowEvent, FlowId, Identity, Name, NameHash, Topic};
use crate::meter::Bucket;
use crate::packet::{Segment, Seq};

/// Requests whose responses will be read. Clients keep one fetch in flight on a connection.
pub(super) const PENDING: usize = 8;

/// Kafka's default limit.
pub(super) const MAX_REQUEST: u32 = 100 << 20;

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

/// Whether the latest request will be answered. Only a Produce with `acks=0` is not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub(super) struct Answer(u32);

impl Answer {
    pub const DUE: Self = Self(0);
    pub const NONE: Self = Self(1);
    pub const UNREAD: Self = Self(2);
}

/// Which of the fields that may be changed a [`Spot`] is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct SpotKind(pub u32);

impl SpotKind {
    pub const NONE: Self = Self(0);
    pub const MAX_BYTES: Self = Self(1);
    /// `throttle_time_ms`, in the answer to a Fetch and to a Produce.
    pub const FETCH_THROTTLE: Self = Self(2);
    pub const PRODUCE_THROTTLE: Self = Self(3);
}

/// A 32-bit field that lies whole in the latest segment, at a place that is beyond doubt.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Spot {
    pub kind: SpotKind,
    pub at: Seq,
    pub value: u32,
}

/// One direction of a connection.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Stream {
    /// The field being read, which may arrive in pieces.
    pub field: Name,
    pub topic: Topic,
    pub group: NameHash,
    /// The offset or watermark of the partition being read, or negative.
    pub position: i64,
    /// Set while a CPU is parsing. Another that finds it set treats its packet as missed.
    pub busy: Shared,
    pub partition: i32,
    /// How many of the next frames are SASL tokens without a Kafka header.
    pub bare_tokens: u32,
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
    pub answer: Answer,
    /// The response that the guess was last held against, by its turn.
    pub checked_turn: u32,
    /// Guesses that the broker's answers have disproved.
    pub disproved: u32,
    /// While `may_resume`, a boundary that was sure when its bytes went missing.
    pub resume_at: Seq,
    pub may_resume: u32,
    /// Whether this response is certainly the answer to the request that it was paired with.
    pub exactly_paired: u32,
    /// Whether the latest frame is of a kind that carries no records.
    pub is_small_talk: u32,
    /// Whether it is a request with records, or answers one that was read.
    pub is_recognised: u32,
    pub spot: Spot,
    padding: u32,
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
    pub flow: FlowId,
    pub identity: Identity,
    /// As in [`FlowEvent`].
    pub flags: u32,
    pub closed: u32,
    // The streams come early: the verifier bounds a copy into `field` by its largest offset plus
    // its largest length, which must still lie inside the map's value.
    pub(super) responses: Stream,
    pub(super) requests: Stream,
    pub(super) pending: [Pending; PENDING],
    pub(super) login: Login,
    pub asked: Asked,
    /// Zero once the daemon has been told of the connection again, and may need the name again.
    pub stored_client_id: NameHash,
    /// Bounds the search for a boundary in a stream that has none.
    pub(super) search_budget: Bucket,
    /// Every frame since the handshake has been counted.
    pub(super) unbroken: u32,
    /// Both boundaries follow from the handshake, or from a clean exchange. See `prove`.
    pub(super) proven: u32,
    /// How much of the responses the client had when it sent the latest request.
    pub(super) asked_at: Seq,
    pub is_tls: u32,
    /// Produce responses are read only while there may be something to write in them.
    pub is_throttled: u32,
    /// Goes up when `identity` changes.
    pub revision: u32,
}

impl Conversation {
    /// Prepares a zeroed conversation. With a handshake, it is followed from its first byte.
    #[inline(always)]
    pub fn open(&mut self, is_tls: bool, handshake: Option<&Handshake>) {
        self.is_tls = u32::from(is_tls);
        let Some(handshake) = handshake else { return };
        self.requests.start_at(handshake.first_request, Footing::SURE);
        self.responses.start_at(handshake.first_response, Footing::SURE);
        (self.unbroken, self.proven) = (1, 1);
        self.flags = FlowEvent::FROM_START;
        if is_tls {
            const LARGEST_RECORD: u32 = 5 + (1 << 14);
            self.requests.at = u32::from(CLIENT_HELLO);
            self.requests.frame_end = handshake.first_request.plus(LARGEST_RECORD);
        }
    }

    #[inline(always)]
    fn stream(&self, incoming: bool) -> &Stream {
        if incoming { &self.requests } else { &self.responses }
    }

    /// Of a TLS stream, only the start of the client's first message can be read.
    #[inline(always)]
    pub(super) fn is_encrypted(&self, incoming: bool) -> bool {
        self.is_tls != 0 && (!incoming || self.requests.at == u32::from(HEADER))
    }

    /// Whether `segment` has nothing to read, as one of nothing but records has.
    #[inline(always)]
    pub fn can_skip(&self, segment: &Segment, incoming: bool) -> bool {
        let Stream { footing, want, .. } = *self.stream(incoming);
        self.is_encrypted(incoming) || (footing == Footing::SURE && !want.before(segment.end()))
    }

    /// Whether its requests are being followed.
    #[inline(always)]
    pub fn is_read(&self) -> bool {
        self.is_tls == 0 && self.requests.footing == Footing::SURE
    }

    /// The size of the latest frame in one direction, or zero if it is not known.
    #[inline(always)]
    pub fn frame_bytes(&self, incoming: bool) -> u32 {
        // Almost any bytes pass for a response's header.
        if self.requests.footing == Footing::HUNTING {
            0
        } else {
            self.stream(incoming).frame_bytes
        }
    }

    /// Where the frame ends that all of `segment` lies in, if that is sure.
    #[inline(always)]
    fn frame_around(&self, segment: &Segment, incoming: bool) -> Option<Seq> {
        let Stream { footing, frame_end, frame_bytes, .. } = *self.stream(incoming);
        let left = frame_end.since(segment.seq);
        (footing == Footing::SURE && segment.len <= left && left <= frame_bytes)
            .then_some(frame_end)
    }

    /// The same, if the frame may have credit: it is surely Kafka's, and no larger than Kafka takes.
    #[inline(always)]
    pub fn creditable_frame(&self, segment: &Segment, incoming: bool) -> Option<Seq> {
        let Stream { is_recognised, frame_bytes, .. } = *self.stream(incoming);
        self.frame_around(segment, incoming)
            .filter(|_| is_recognised != 0 && frame_bytes <= MAX_REQUEST)
    }

    /// Whether all of `segment` is group, metadata or other traffic without records.
    #[inline(always)]
    pub fn is_small_talk(&self, segment: &Segment, incoming: bool) -> bool {
        self.stream(incoming).is_small_talk & self.proven != 0
            && self.frame_around(segment, incoming).is_some()
    }

    /// The field that the latest segment offers for change, once.
    #[inline(always)]
    pub fn take_spot(&mut self, incoming: bool) -> Spot {
        let spot = if incoming { &mut self.requests.spot } else { &mut self.responses.spot };
        Spot { kind: core::mem::take(&mut spot.kind), ..*spot }
    }
}

impl Stream {
    /// Expects a frame at `boundary`.
    #[inline(always)]
    pub fn start_at(&mut self, boundary: Seq, footing: Footing) {
        self.footing = footing;
        self.guessed_frames = 0;
        self.guessed_at = boundary;
        self.answer = Answer::DUE;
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
        self.at = u32::from(HEADER);
        self.have = 0;
    }
}

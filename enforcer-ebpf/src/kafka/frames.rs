//! Keeps the parser's place in a stream whose packets may be missing, repeated or out of order,
//! and pairs responses with requests.

use super::Host;
use super::asked::{FETCH_KEY, PRODUCE_KEY, SHARE_FETCH_KEY};
use super::program::{self, CLIENT_ID_ALONE, END};
use super::state::{Answer, Conversation, Footing, PENDING, Pending, Stream};
use crate::arch::masked;
use crate::maps::{Topic, Trouble};
use crate::packet::{Segment, Seq};

/// No layout takes more, so padding cannot hide a topic. Only the search can run out.
const STEPS_PER_BYTE: u32 = 4;
const SPARE_STEPS: u32 = 32;
/// A turn of the loop is a call, which costs as much as a step. The verifier checks each step in it.
const STEPS_A_TURN: u32 = 2;
/// Far above Kafka's default of 100 MiB, and well inside half the sequence space.
const MAX_FRAME: u32 = 1 << 30;
/// How far a request's correlation id can be ahead of the latest response's. Java counts across
/// all brokers.
const MAX_IN_FLIGHT: u32 = 1 << 16;
/// With `acks=0` nothing is ever answered, so this many frames in a row confirm a guess too.
const FRAMES_TO_CONFIRM: u32 = 3;
/// The same, once an answer has disproved a guess.
const FRAMES_AFTER_DOUBT: u32 = 1000;

/// Parses one packet: of requests if `INCOMING`, else of responses.
pub struct Reader<'a, H, const INCOMING: bool> {
    pub(super) host: &'a H,
    pub(super) talk: &'a mut Conversation,
    pub(super) segment: &'a Segment,
}

/// The fixed start of a frame. Responses have no key or version.
#[derive(Clone, Copy)]
pub(super) struct Header {
    pub size: u32,
    pub key: u32,
    pub version: u32,
    pub correlation: u32,
}

impl<'a, H: Host, const INCOMING: bool> Reader<'a, H, INCOMING> {
    pub(super) const HEADER_BYTES: u32 = if INCOMING { 12 } else { 8 };

    /// Reads what `segment` adds to the conversation, and tells `host` what it finds.
    #[inline(always)]
    pub fn read(host: &'a H, talk: &'a mut Conversation, segment: &'a Segment) {
        let mut reader = Self { host, talk, segment };
        if reader.talk.can_skip(segment, INCOMING) || reader.stream().busy.swap(1) != 0 {
            return;
        }
        if reader.find_place() {
            H::repeat(STEPS_PER_BYTE * segment.len + SPARE_STEPS, || reader.turn());
            let stream = reader.stream();
            let has_more = stream.footing != Footing::HUNTING && stream.want.before(segment.end());
            if has_more && !reader.talk.is_encrypted(INCOMING) {
                reader.abandon_frame();
            }
        }
        reader.stream().busy.swap(0);
    }

    #[inline(always)]
    pub(super) fn stream(&mut self) -> &mut Stream {
        if INCOMING { &mut self.talk.requests } else { &mut self.talk.responses }
    }

    #[inline(always)]
    fn turn(&mut self) -> bool {
        for _ in 0..STEPS_A_TURN {
            if self.stream().footing == Footing::HUNTING {
                return self.search();
            }
            if self.talk.is_encrypted(INCOMING) || !self.step() {
                return false;
            }
        }
        true
    }

    /// Moves the stream to where this packet can be read. False if it has nothing to read.
    #[inline(always)]
    fn find_place(&mut self) -> bool {
        if INCOMING {
            if self.talk.is_tls != 0 {
                return self.segment.covers(self.talk.requests.want);
            }
            self.check_guess();
        }
        let (start, end) = (self.segment.seq, self.segment.end());
        let Stream { footing, want, frame_end, resume_at, may_resume, .. } = *self.stream();
        if footing != Footing::SURE && may_resume != 0 && self.segment.covers(resume_at) {
            let stream = self.stream();
            stream.may_resume = 0;
            stream.start_at(resume_at, Footing::SURE);
            return true;
        }
        if footing != Footing::HUNTING {
            if !want.before(start) {
                return want.before(end);
            }
            // The bytes wanted are missing. They may still come, until the next frame is due.
            if !frame_end.before(end) && want.before(frame_end) {
                return false;
            }
            if self.segment.covers(frame_end) {
                self.abandon_frame();
                return true;
            }
            self.lose_boundary();
            if footing == Footing::SURE {
                let stream = self.stream();
                stream.resume_at = frame_end;
                stream.may_resume = 1;
            }
        }
        self.start_hunt()
    }

    /// Holds a boundary that was not reached from the handshake against the broker's latest answer.
    /// Records can imitate requests, but the broker answers only real ones, and in order.
    #[inline(always)]
    fn check_guess(&mut self) {
        let Conversation { requests, responses, unbroken, .. } = self.talk;
        if *unbroken != 0 || requests.checked_turn == responses.turns {
            return;
        }
        requests.checked_turn = responses.turns;
        if requests.footing == Footing::HUNTING || requests.guessed_frames == 0 {
            return;
        }
        let unanswered = requests.correlation.wrapping_sub(responses.correlation);
        if unanswered > MAX_IN_FLIGHT {
            requests.disproved += 1;
            self.lose_boundary();
        } else if !Seq(responses.correlation).before(Seq(requests.guessed_correlation)) {
            requests.confirm();
            requests.disproved = 0;
        }
    }

    #[inline(always)]
    pub(super) fn lose_boundary(&mut self) {
        if self.stream().footing == Footing::SURE {
            self.host.trouble(Trouble::LostBoundary);
        }
        (self.talk.unbroken, self.talk.proven) = (0, 0);
        let guessed_at = self.stream().guessed_at;
        let is_fresh_guess =
            self.stream().footing != Footing::SURE && self.segment.covers(guessed_at);
        let stream = self.stream();
        if is_fresh_guess {
            // The real header may overlap the false one.
            stream.want = guessed_at.plus(1);
        }
        stream.footing = Footing::HUNTING;
        stream.frame_bytes = 0;
    }

    /// Gives up on the rest of a frame. A guess does not survive that.
    #[inline(always)]
    pub(super) fn abandon_frame(&mut self) {
        if self.stream().footing == Footing::SURE {
            if self.talk.is_tls == 0 {
                self.host.trouble(Trouble::SkippedFrame);
            }
            self.stream().end_frame();
        } else {
            self.lose_boundary();
        }
    }

    #[inline(always)]
    pub(super) fn decode_header(words: [u32; 3]) -> Header {
        let [size, second, third] =
            [u32::from_be(words[0]), u32::from_be(words[1]), u32::from_be(words[2])];
        if INCOMING {
            Header { size, key: second >> 16, version: second & 0xffff, correlation: third }
        } else {
            Header { size, key: 0, version: 0, correlation: second }
        }
    }

    #[inline(always)]
    pub(super) fn is_plausible(header: Header) -> bool {
        let smallest = if INCOMING { 10 } else { 4 };
        (smallest..=MAX_FRAME).contains(&header.size) && header.key < 256 && header.version < 64
    }

    #[inline(always)]
    pub(super) fn pending(&mut self, correlation: u32) -> &mut Pending {
        &mut self.talk.pending[masked::<PENDING>(correlation)]
    }

    /// Starts the frame whose header was just read, and gives its first operation.
    #[inline(always)]
    pub(super) fn begin_frame(&mut self, header: Header) -> u16 {
        let stream = self.stream();
        stream.frame_bytes = header.size + 4;
        stream.frame_end = stream.want.plus(stream.frame_bytes.wrapping_sub(Self::HEADER_BYTES));
        (stream.topic, stream.is_recognised) = (Topic::default(), 0);
        (stream.group, stream.partition, stream.position) = (0, -1, -1);
        stream.turns = stream.turns.wrapping_add(1);
        if stream.footing != Footing::SURE {
            if stream.guessed_frames == 0
                || !Seq(stream.correlation).before(Seq(header.correlation))
            {
                stream.guessed_correlation = header.correlation;
                stream.guessed_frames = 0;
            }
            stream.guessed_frames += 1;
            let needed = if stream.disproved == 0 { FRAMES_TO_CONFIRM } else { FRAMES_AFTER_DOUBT };
            if (!INCOMING || stream.answer == Answer::NONE) && stream.guessed_frames > needed {
                stream.confirm();
            }
        }
        stream.correlation = header.correlation;
        let turn = stream.turns;
        if INCOMING { self.begin_request(header, turn) } else { self.begin_response(header, turn) }
    }

    #[inline(always)]
    fn begin_request(&mut self, header: Header, turn: u32) -> u16 {
        if self.talk.requests.answer == Answer::UNREAD {
            self.talk.unbroken = 0;
        }
        self.talk.requests.answer =
            if header.key == PRODUCE_KEY { Answer::UNREAD } else { Answer::DUE };
        self.talk.requests.is_small_talk =
            u32::from(!matches!(header.key, PRODUCE_KEY | FETCH_KEY | SHARE_FETCH_KEY));
        self.talk.asked_at = self.segment.ack;
        let Conversation { requests, asked, .. } = self.talk;
        // Records can pass for any header, but a wrong Produce among them does no harm.
        if requests.footing == Footing::SURE || header.key == PRODUCE_KEY {
            asked.note(header.key, requests.want, requests.frame_end);
        }
        // Nothing makes a client change its correlation id.
        let earlier = self.pending(header.correlation);
        if earlier.correlation == header.correlation {
            earlier.response = 0;
        }
        let entry = program::entry(header.key, header.version);
        if entry.request == 0 {
            if program::entry(header.key, 0).request != 0 && self.stream().footing == Footing::SURE
            {
                self.host.trouble(Trouble::UnknownVersion);
            }
            return CLIENT_ID_ALONE;
        }
        if entry.response != 0 {
            let (correlation, response) = (header.correlation, u32::from(entry.response));
            *self.pending(correlation) = Pending { correlation, turn, response };
        }
        entry.request
    }

    /// Settles both boundaries by a clean exchange: the response starts where the client's request
    /// said that the stream stood, repeats its correlation id, and acknowledges exactly its end.
    ///
    /// Records can imitate headers and foresee ids, but they do not choose when TCP falls silent.
    /// A client that stages all this gets nothing changed but its own stream.
    #[inline(always)]
    fn prove(&mut self, header: Header) {
        let Conversation { requests, responses, proven, asked_at, .. } = self.talk;
        if *proven == 0
            && requests.footing != Footing::HUNTING
            && requests.correlation == header.correlation
            && requests.frame_end == self.segment.ack
            && *asked_at == self.segment.seq
            && asked_at.plus(responses.frame_bytes) == responses.frame_end
        {
            *proven = 1;
        }
    }

    #[inline(always)]
    fn begin_response(&mut self, header: Header, turn: u32) -> u16 {
        self.prove(header);
        let Conversation { requests, responses, unbroken, .. } = self.talk;
        let answers_latest = header.correlation == requests.correlation
            && (*unbroken == 0 || requests.turns == turn);
        responses.is_small_talk = if answers_latest { requests.is_small_talk } else { 0 };

        let request = *self.pending(header.correlation);
        if request.response == 0 || request.correlation != header.correlation {
            return END;
        }
        // A client picks its correlation ids, so by repeating one it can have a response read as
        // another kind. Counting turns since the handshake rules that out.
        let exact = self.talk.unbroken != 0 && request.turn == turn;
        let stream = self.stream();
        stream.exactly_paired = u32::from(exact);
        (stream.footing, stream.is_recognised) = (Footing::SURE, 1);
        request.response as u16
    }
}

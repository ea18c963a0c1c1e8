//! Runs one operation of the compiled layouts.

use super::frames::Reader;
use super::program::{self, Act, END, NESTING, Op, Read};
use super::state::{Answer, Footing, MAX_REQUEST, Spot, SpotKind};
use super::{Host, PEEK};
use crate::arch::{masked, word};
use crate::maps::{Activity, Amount, NAME_BYTES, Sighting};
use crate::packet::Seq;

/// Kafka reads at most this many bytes of a 32-bit varint, padded or not.
const VARINT_BYTES: u32 = 5;
/// The layouts of Produce and Fetch leave only a few short fields unread.
const MAX_UNREAD_GUESS: u32 = 64;

/// How far reading an operand got.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Progress {
    Complete,
    /// The packet ended first.
    Starved,
    /// A varint has another byte.
    Partial,
    /// It does not fit in its frame.
    Malformed,
}

impl<H: Host, const INCOMING: bool> Reader<'_, H, INCOMING> {
    /// False when the packet is used up.
    #[inline(always)]
    pub(super) fn step(&mut self) -> bool {
        let op = program::op(self.stream().at);
        match self.read_operand(op.read) {
            Progress::Starved => return false,
            Progress::Partial => {}
            Progress::Malformed => self.abandon_frame(),
            Progress::Complete => self.act(op),
        }
        true
    }

    /// Leaves a number in the stream's `value`, and bytes in its `field`.
    #[inline(always)]
    fn read_operand(&mut self, read: Read) -> Progress {
        let stream = self.stream();
        let (bytes, have) = match read {
            Read::Nothing => return Progress::Complete,
            Read::Header if stream.bare_tokens != 0 => (4, stream.have),
            Read::Header => (Self::HEADER_BYTES, stream.have),
            Read::Byte => (1, 0),
            Read::I64 => (8, stream.have),
            Read::I16 => (2, stream.have),
            Read::I32 => (4, stream.have),
            Read::Uuid => (16, stream.have),
            Read::Name => (stream.value.min(NAME_BYTES as u32), stream.have),
            Read::Compact | Read::Varint => (1, 0),
        };
        let missing = bytes.wrapping_sub(have);
        if read != Read::Header && !self.fits(u64::from(missing)) {
            return Progress::Malformed;
        }
        if missing != 0 {
            let got = self.gather(have, missing);
            if got < missing {
                self.stream().have += got;
                return Progress::Starved;
            }
        }
        let stream = self.stream();
        let first = (stream.field.words[0].to_be() >> 32) as u32;
        match read {
            Read::Byte => stream.value = first >> 24,
            Read::I16 => stream.value = (first as i32 >> 16).max(-1) as u32,
            Read::I32 => stream.value = (first as i32).max(-1) as u32,
            Read::Compact | Read::Varint => {
                let (byte, before) = (first >> 24, stream.have);
                let low = if before == 0 { 0 } else { stream.value };
                stream.value = low | (byte & 0x7f).wrapping_shl(before.wrapping_mul(7));
                if byte & 0x80 != 0 {
                    stream.have = before + 1;
                    return if stream.have < VARINT_BYTES {
                        Progress::Partial
                    } else {
                        Progress::Malformed
                    };
                }
                stream.value = stream.value.wrapping_sub(u32::from(read == Read::Compact));
            }
            _ => {}
        }
        stream.have = 0;
        Progress::Complete
    }

    /// Copies up to `missing` bytes to `field` at `have`, and tells how many the packet had.
    #[inline(always)]
    fn gather(&mut self, have: u32, missing: u32) -> u32 {
        let (host, segment) = (self.host, self.segment);
        let stream = self.stream();
        let skipped = stream.want.since(segment.seq);
        if skipped >= segment.len {
            return 0;
        }
        let got = missing.min(segment.len - skipped);
        if have == 0 && got <= PEEK as u32 {
            let Some(words) = host.peek(segment.offset + skipped, got) else { return 0 };
            let mut bits = 8 * got;
            for (to, from) in stream.field.words.iter_mut().zip(words) {
                if bits <= 64 {
                    // What follows the field may be a secret.
                    *to = word(from) & u64::MAX.wrapping_shr(64 - bits).to_le();
                    break;
                }
                (*to, bits) = (word(from), bits - 64);
            }
        } else {
            let start = masked::<NAME_BYTES>(have);
            let len = masked::<NAME_BYTES>(got.wrapping_sub(1)) + 1;
            let field = bytemuck::bytes_of_mut(&mut stream.field.words);
            let Some(into) = field.get_mut(start..start + len) else { return 0 };
            if !host.read(segment.offset + skipped, into) {
                return 0;
            }
        }
        stream.want = stream.want.plus(got);
        got
    }

    /// Whether the frame has `bytes` left.
    #[inline(always)]
    fn fits(&mut self, bytes: u64) -> bool {
        let stream = self.stream();
        !stream.frame_end.before(stream.want)
            && bytes <= u64::from(stream.frame_end.since(stream.want))
    }

    #[inline(always)]
    fn act(&mut self, op: &Op) {
        let stream = self.stream();
        let value = stream.value;
        // Null counts as empty.
        let length = if value == u32::MAX { 0 } else { value };
        let mut next = stream.at + 1;
        let mut skip = 0;
        match op.act {
            Act::End => {
                // Stray bytes can pass for an empty request whose size would skip megabytes.
                let unread = stream.frame_end.since(stream.want);
                let is_doubtful = stream.footing == Footing::GUESSED && unread > MAX_UNREAD_GUESS;
                return if is_doubtful { self.lose_boundary() } else { stream.end_frame() };
            }
            Act::Ignore => {}
            Act::Header if stream.bare_tokens != 0 => next = u32::from(self.begin_bare_token()),
            Act::Header => {
                let [low, high] = bytemuck::cast::<_, [[u32; 2]; 2]>([
                    stream.field.words[0],
                    stream.field.words[1],
                ]);
                let header = Self::decode_header([low[0], low[1], high[0]]);
                // A false guess hides as many bytes as it claims.
                let is_too_bold = stream.footing == Footing::GUESSED && header.size > MAX_REQUEST;
                if is_too_bold || !Self::is_plausible(header) {
                    return self.lose_boundary();
                }
                next = u32::from(self.begin_frame(header));
            }
            Act::Skip => skip = u64::from(length) * u64::from(op.arg),
            Act::Loop => {
                stream.items_left[masked::<NESTING>(u32::from(op.arg))] = length;
                if length == 0 {
                    next = u32::from(op.jump);
                } else if !self.fits(u64::from(length)) {
                    return self.abandon_frame();
                }
            }
            Act::Repeat => {
                let left = &mut stream.items_left[masked::<NESTING>(u32::from(op.arg))];
                *left = left.wrapping_sub(1);
                if *left != 0 {
                    next = u32::from(op.jump);
                }
            }
            Act::EndIfEmpty if length == 0 => next = u32::from(END),
            Act::Expect if value != u32::from(op.arg) => next = u32::from(END),
            Act::Jump => next = u32::from(op.jump),
            Act::JumpIfZero if value == 0 => next = u32::from(op.jump),
            Act::JumpUnless if value != u32::from(op.arg) => next = u32::from(op.jump),
            Act::SkipUntil if value != u32::from(op.arg) => return,
            Act::UserUntil if value != u32::from(op.arg) => {
                return self.talk.login.spell(value as u8);
            }
            Act::EndIfEmpty
            | Act::Expect
            | Act::JumpIfZero
            | Act::JumpUnless
            | Act::SkipUntil
            | Act::UserUntil => {}
            Act::Bound => stream.frame_end = stream.want.plus(length),
            // Under a guess, these bytes may be records.
            Act::NameLength if stream.footing == Footing::GUESSED => {
                (skip, stream.value) = (u64::from(length), 0)
            }
            Act::NameLength => stream.value = length,
            Act::Name => {
                skip = u64::from(length.saturating_sub(NAME_BYTES as u32));
                self.name(op.arg, length);
            }
            Act::Partition => stream.partition = value as i32,
            Act::Position => stream.position = u64::from_be(stream.field.words[0]) as i64,
            Act::Mechanism => self.mechanism(length, op.arg != 0),
            Act::MechanismReply => self.mechanism_reply(value),
            Act::Token => next = u32::from(self.talk.login.begin_token()),
            Act::TokenReply => self.token_reply(value),
            Act::Claim => self.talk.login.claim(),
            Act::TopicId => {
                stream.topic.id = [stream.field.words[0], stream.field.words[1]];
                stream.partition = -1;
                if op.arg == 0 {
                    stream.topic.name = 0;
                }
            }
            Act::ConsumerProtocol => {
                if length != 8 || stream.field.words[0] != u64::from_ne_bytes(*b"consumer") {
                    next = u32::from(END);
                }
            }
            Act::Acks => {
                stream.answer = if value == 0 { Answer::NONE } else { Answer::DUE };
                if stream.footing == Footing::ALIGNED {
                    // Records can imitate any request, but only a producer sends records.
                    stream.footing = Footing::GUESSED;
                }
                if value == 0 {
                    stream.turns = stream.turns.wrapping_sub(1);
                } else if length > 1 && stream.footing != Footing::SURE {
                    return self.lose_boundary();
                }
            }
            Act::Spot => self.offer(SpotKind(u32::from(op.arg)), value),
            Act::EndUnlessThrottled => {
                if self.talk.is_throttled == 0 {
                    next = u32::from(END);
                }
            }
            Act::Records | Act::Report => {
                let bytes = if op.act == Act::Records { length } else { 0 };
                skip = u64::from(bytes);
                if self.fits(skip) {
                    self.stream().is_recognised |= u32::from(bytes != 0);
                    self.report(Activity(u32::from(op.arg)), bytes);
                    let stream = self.stream();
                    let is_last_partition = stream.items_left[0] | stream.items_left[1] == 1;
                    if op.is_last && is_last_partition && stream.footing == Footing::SURE {
                        return stream.end_frame();
                    }
                }
            }
        }
        if !self.fits(skip) {
            return self.abandon_frame();
        }
        let stream = self.stream();
        stream.at = next;
        stream.want = stream.want.plus(skip as u32).plus(u32::from(program::op(next).lead));
    }

    /// Offers the field just read for change, if there can be no doubt of what it is.
    #[inline(always)]
    fn offer(&mut self, kind: SpotKind, value: u32) {
        let (segment, is_proven) = (self.segment, self.talk.proven != 0);
        let is_counted = !INCOMING && self.talk.unbroken != 0;
        let is_asked_surely = self.talk.requests.footing == Footing::SURE;
        let stream = self.stream();
        // A producer that is never silent proves nothing. But a segment that is exactly one answer
        // to its Produce, with the right id and layout, is no record.
        let is_whole_answer = kind == SpotKind::PRODUCE_THROTTLE
            && is_asked_surely
            && stream.frame_bytes == segment.len
            && stream.frame_end == segment.end();
        let at = Seq(stream.want.0.wrapping_sub(4));
        // A TLS hello can pass for the start of a huge Fetch.
        let is_what_it_seems = stream.footing == Footing::SURE
            && stream.frame_bytes <= MAX_REQUEST
            && (!is_counted || stream.exactly_paired != 0);
        if (is_proven || is_whole_answer) && is_what_it_seems && segment.covers(at) {
            stream.spot = Spot { kind, at, value };
        }
    }

    #[inline(always)]
    fn report(&mut self, activity: Activity, bytes: u32) {
        let (host, flow) = (self.host, self.talk.flow);
        let stream = self.stream();
        let naming = activity == Activity::NAMING;
        // What a topic id is called holds for every client, so it takes the most care.
        if stream.footing < Footing::ALIGNED || (naming && stream.exactly_paired == 0) {
            return;
        }
        let sighting = Sighting {
            flow: if naming { 0 } else { flow },
            activity,
            topic: stream.topic,
            group: if activity == Activity::GROUP { stream.group } else { 0 },
            partition: stream.partition,
        };
        let (offset, watermark) =
            if INCOMING { (stream.position, -1) } else { (-1, stream.position) };
        let bytes = if stream.footing == Footing::SURE { u64::from(bytes) } else { 0 };
        host.sighted(&sighting, &Amount { bytes, offset, watermark });
    }
}

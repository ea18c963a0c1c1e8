//! Runs one operation of the compiled layouts.

use super::Host;
use super::frames::Reader;
use super::program::{self, Act, END, NESTING, Op, Read};
use super::state::Footing;
use crate::arch::{hidden, masked};
use crate::maps::{Activity, NAME_BYTES, Name, NameHash, Sighting, Topic};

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
            Read::Header => (Self::HEADER_BYTES, stream.have),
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
        let start = masked::<NAME_BYTES>(have);
        let len = masked::<NAME_BYTES>(got.wrapping_sub(1)) + 1;
        let field = bytemuck::bytes_of_mut(&mut stream.field.words);
        let Some(into) = field.get_mut(start..start + len) else { return 0 };
        if !host.read(segment.offset + skipped, into) {
            return 0;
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
            Act::Header => {
                let [low, high] = bytemuck::cast::<_, [[u32; 2]; 2]>([
                    stream.field.words[0],
                    stream.field.words[1],
                ]);
                let header = Self::decode_header([low[0], low[1], high[0]]);
                if !Self::is_plausible(header) {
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
            Act::EndIfEmpty => {}
            Act::NameLength => stream.value = length,
            Act::ClientId | Act::GroupId | Act::TopicName => {
                skip = u64::from(length.saturating_sub(NAME_BYTES as u32));
                self.name(op.act, length);
            }
            Act::TopicId => {
                stream.topic.id = [stream.field.words[0], stream.field.words[1]];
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
                stream.unanswered = u32::from(value == 0);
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
            Act::Records | Act::Report => {
                let bytes = if op.act == Act::Records { length } else { 0 };
                skip = u64::from(bytes);
                if (bytes != 0 || op.act == Act::Report) && self.fits(skip) {
                    self.report(Activity(u64::from(op.arg)), bytes);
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

    /// Takes the name in `field`, which was `length` bytes long before it was cut.
    #[inline(always)]
    fn name(&mut self, role: Act, length: u32) {
        let host = self.host;
        let stream = self.stream();
        if stream.footing < Footing::ALIGNED {
            return;
        }
        stream.field.len = u64::from(length.min(NAME_BYTES as u32));
        let hash = hash(&mut stream.field, host.seed() ^ u64::from(length));
        if !host.knows_name(hash) {
            clear_tail(&mut stream.field);
            host.learn_name(hash, &stream.field);
        }
        match role {
            Act::ClientId => self.talk.client_id = hash,
            Act::GroupId => (stream.group, stream.topic) = (hash, Topic::default()),
            _ => stream.topic = Topic { id: [0; 2], name: hash },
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
        };
        host.sighted(&sighting, if stream.footing == Footing::SURE { bytes } else { 0 });
    }
}

const WORDS: usize = NAME_BYTES / 8;

/// A keyed hash of `name`, never zero. It clears the unused bytes of the name's last word.
#[inline(always)]
fn hash(name: &mut Name, seed: u64) -> NameHash {
    let len = name.len as u32;
    if !len.is_multiple_of(8) {
        name.words[masked::<WORDS>(len / 8)] &= (!(u64::MAX << (len % 8 * 8))).to_le();
    }
    let mut hash = mix(seed);
    for word in name.words.iter().take(masked::<{ 2 * WORDS }>(len.div_ceil(8))) {
        hash = mix(hash ^ word);
    }
    hash | 1
}

/// Two rounds of multiply and fold, so that every input bit reaches every output bit.
#[inline(always)]
fn mix(value: u64) -> u64 {
    const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
    let value = (value ^ value >> 32).wrapping_mul(ODD);
    (value ^ value >> 29).wrapping_mul(ODD)
}

/// Wipes what earlier fields left behind a name, before the daemon can see it.
#[inline(always)]
fn clear_tail(name: &mut Name) {
    let used = name.len.div_ceil(8);
    for (index, word) in name.words.iter_mut().enumerate() {
        // All ones while index < used. A branch here would double the verifier's work each turn.
        *word &= (hidden((index as u64).wrapping_sub(used)) as i64 >> 63) as u64;
    }
}

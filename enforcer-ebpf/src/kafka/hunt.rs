//! Finds a frame boundary in a stream that was met midway, or in which a header went missing.
//!
//! Kafka has no marker for that. Most frames start a segment. A saturated producer's do not, so its
//! packets are also searched for something like a Produce header. Either way the find is a guess
//! until `frames` has confirmed it.

use super::Host;
use super::frames::Reader;
use super::state::Footing;

/// Bytes searched in one turn.
const CHUNK: u32 = super::CHUNK as u32;
/// A request's key and version, read as one number, for Produce versions that brokers accept.
const PRODUCE_VERSIONS: core::ops::Range<u32> = 3..32;

impl<H: Host, const INCOMING: bool> Reader<'_, H, INCOMING> {
    /// Tries the start of the packet. True if there is something to parse or to search.
    #[inline(always)]
    pub(super) fn start_hunt(&mut self) -> bool {
        let segment = self.segment;
        let mut words = [0u32; 3];
        let start = &mut bytemuck::bytes_of_mut(&mut words)[..Self::HEADER_BYTES as usize];
        let readable = segment.len >= Self::HEADER_BYTES && self.host.read(segment.offset, start);
        let header = Self::decode_header(words);
        if readable && Self::is_plausible(header) {
            let whole = header.size + 4 == segment.len;
            let asked = !INCOMING && self.was_asked(header.correlation);
            if whole || asked || INCOMING {
                let footing = if whole || asked { Footing::ALIGNED } else { Footing::GUESSED };
                self.stream().start_at(segment.seq, footing);
                return true;
            }
        }
        self.stream().want = segment.seq;
        INCOMING
    }

    #[inline(always)]
    fn was_asked(&mut self, correlation: u32) -> bool {
        let request = self.pending(correlation);
        request.response != 0 && request.correlation == correlation
    }

    /// Searches the next chunk of the packet. False when there is no more to search.
    #[inline(always)]
    pub(super) fn search(&mut self) -> bool {
        let segment = self.segment;
        let from = self.stream().want;
        let skipped = from.since(segment.seq);
        if !INCOMING || skipped >= segment.len || segment.len - skipped < Self::HEADER_BYTES {
            return false;
        }
        let host = self.host;
        if !host.may_search(&mut self.talk.search_budget, CHUNK) {
            return false;
        }
        let Some(chunk) = host.chunk(segment.offset + skipped) else { return false };
        // A header's key and version are its bytes 4 to 7.
        let mut last_four = u32::from_be_bytes([0, chunk[4], chunk[5], chunk[6]]);
        for start in 0..CHUNK - 7 {
            last_four = last_four << 8 | u32::from(chunk[start as usize + 7]);
            if PRODUCE_VERSIONS.contains(&last_four) {
                let is_in_packet = skipped + start + 8 <= segment.len;
                if is_in_packet {
                    self.stream().start_at(from.plus(start), Footing::GUESSED);
                }
                return is_in_packet;
            }
        }
        self.stream().want = from.plus(CHUNK - 7);
        true
    }
}

//! From a link's speed to the Kafka bytes that it can carry.
//!
//! Contracts count TCP payload, HTB counts Ethernet frames, and the link also spends time on each
//! frame's preamble, checksum and gap. These conversions assume full segments on an MTU of 1,500.
//! The tuner corrects ceilings by the framing that it measures.

use super::Rate;

/// Payload of a full IPv4 segment with timestamps.
pub const SEGMENT_PAYLOAD: u64 = 1448;
const SEGMENT_FRAME: u64 = 1514;
const SEGMENT_ON_LINK: u64 = 1538;

/// HTB forgives debt after a minute, so it cannot hold large packets to less.
pub const MIN_RATE: Rate = Rate(1000);

/// Kept off the link, so that the queue forms in our tree and not in the switch.
const HEADROOM_PER_MILLE: u64 = 10;
/// Reserved for the system classes together. Others borrow what they leave.
const SYSTEM_PER_MILLE: u64 = 10;

/// A link's sustained speed in one direction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capacity(pub Rate);

impl Capacity {
    fn payload(self, per_mille: u64) -> Rate {
        self.0.scaled(SEGMENT_PAYLOAD * per_mille, SEGMENT_ON_LINK * 1000)
    }

    /// All that the tree lets through.
    pub fn shaped(self) -> Rate {
        self.payload(1000 - HEADROOM_PER_MILLE)
    }

    /// What the system classes reserve, unless the file says otherwise.
    pub fn for_system(self) -> Rate {
        self.shaped() - self.payload(1000 - HEADROOM_PER_MILLE - SYSTEM_PER_MILLE)
    }
}

/// Bytes of frames for each byte of payload.
pub const FRAMING: f64 = SEGMENT_FRAME as f64 / SEGMENT_PAYLOAD as f64;

/// The rate that HTB must allow for `payload` to pass.
pub fn framed(payload: Rate) -> Rate {
    payload.scaled(SEGMENT_FRAME, SEGMENT_PAYLOAD)
}

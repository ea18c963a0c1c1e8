//! Follows Kafka frames through a TCP stream, one packet at a time.
//!
//! [`layouts`] describes the messages, [`program`] compiles those descriptions into a table of
//! operations, `step` runs one operation, `frames` keeps the place in the stream, and `hunt` finds
//! it when it is not known. `login` follows SASL. Records and secrets are jumped over, never read.

mod asked;
mod frames;
mod hunt;
pub mod layouts;
mod login;
mod names;
mod program;
mod state;
mod step;

pub use frames::Reader;
pub use state::{Conversation, Spot, SpotKind};

use crate::maps::{Amount, Name, NameHash, Sighting, Trouble};
use crate::meter::Bucket;
use crate::packet::Bytes;

/// What the parser needs from its surroundings: the kernel, or a test.
pub trait Host: Bytes {
    /// Calls `turn` until it returns false, at most `times` times.
    fn repeat(times: u32, turn: impl FnMut() -> bool);
    /// Keys the hash of names.
    fn seed(&self) -> u64;
    /// Asks to search `bytes` for a frame boundary, against the connection's `budget`.
    fn may_search(&self, budget: &mut Bucket, bytes: u32) -> bool;
    fn knows_name(&self, hash: NameHash) -> bool;
    fn learn_name(&self, hash: NameHash, name: &Name);
    fn sighted(&self, sighting: &Sighting, amount: &Amount);
    fn trouble(&self, trouble: Trouble);
}

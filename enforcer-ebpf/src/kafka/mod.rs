//! Follows Kafka frames through a TCP stream, one packet at a time.
//!
//! [`layouts`] describes the messages, [`program`] compiles those descriptions into a table of
//! operations, `step` runs one operation, `frames` keeps the place in the stream, and `hunt` finds
//! it when it is not known. `login` follows SASL. Records and secrets are jumped over, and never kept.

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

/// The most bytes that [`Host::peek`] gives.
pub const PEEK: usize = 32;
/// Likewise [`Host::chunk`]. Most requests have all that is read of them within so many.
pub const CHUNK: usize = 128;

/// What the parser needs from its surroundings: the kernel, or a test.
pub trait Host: Bytes {
    /// Calls `turn` until it returns false, at most `times` times.
    fn repeat(times: u32, turn: impl FnMut() -> bool);
    /// The packet's `len` bytes from `offset`, and then any. It is cheaper than reading them.
    fn peek(&self, offset: u32, len: u32) -> Option<&[[u8; 8]; PEEK / 8]>;
    /// The packet's bytes from `offset`, and after its end any. No copy of them outlasts the packet.
    fn chunk(&self, offset: u32) -> Option<&[u8; CHUNK]>;
    /// Keys the hash of names.
    fn seed(&self) -> u64;
    /// Asks to search `bytes` for a frame boundary, against the connection's `budget`.
    fn may_search(&self, budget: &mut Bucket, bytes: u32) -> bool;
    fn knows_name(&self, hash: NameHash) -> bool;
    fn learn_name(&self, hash: NameHash, name: &Name);
    fn sighted(&self, sighting: &Sighting, amount: &Amount);
    fn trouble(&self, trouble: Trouble);
}

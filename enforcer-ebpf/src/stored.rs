//! Format 1 of the pinned state: what one release must be able to take over from another.
//!
//! These are the maps in [`LASTING`], and of `FLOWS` its key and the [`FlowRecord`] that starts each
//! value. All other maps belong to the build that made them.

use core::mem::offset_of;

use bytemuck::{Pod, Zeroable};

use crate::flow::Flow;
use crate::maps::{FlowId, FlowKey, Identity, Name};

pub const FORMAT: u32 = 1;
pub const LASTING: [&str; 5] = ["ASSIGNED", "NAMES", "SEATS", "TOPICS", "USERS"];

/// Tells a class from all others, whatever its place in the file. Zeros mark a free seat.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct ClassKey {
    /// The FNV-1a hash of its path. For a copy, that of the class that it divides.
    pub path: u64,
    /// One of the constants below, or the same hash of a copy's name.
    pub copy: u64,
}

impl ClassKey {
    pub const NO_COPY: u64 = 0;
    pub const OTHERS: u64 = 1;
    pub const UNUSED: u64 = 2;
}

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct FlowRecord {
    pub id: FlowId,
    pub identity: Identity,
    pub flags: u32,
    pub closed: u32,
}

const _: () = {
    assert!(size_of::<FlowKey>() == 36 && size_of::<Name>() == 264);
    assert!(size_of::<ClassKey>() == 16 && size_of::<FlowRecord>() == 56);
    assert!(offset_of!(Flow, conversation.flow) == offset_of!(FlowRecord, id));
    assert!(offset_of!(Flow, conversation.identity) == offset_of!(FlowRecord, identity));
    assert!(offset_of!(Flow, conversation.flags) == offset_of!(FlowRecord, flags));
    assert!(offset_of!(Flow, conversation.closed) == offset_of!(FlowRecord, closed));
};

//! What kinds of request a connection has made.

use bytemuck::{Pod, Zeroable};

use super::state::MAX_REQUEST;
use crate::packet::Seq;

pub(super) const PRODUCE_KEY: u32 = 0;
pub(super) const FETCH_KEY: u32 = 1;
pub(super) const SHARE_FETCH_KEY: u32 = 78;
const CREATE_TOPICS_KEY: u32 = 19;
const DELETE_TOPICS_KEY: u32 = 20;
const CREATE_PARTITIONS_KEY: u32 = 37;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Asked {
    uncounted: u32,
    has_fetched: u32,
    has_produced: u32,
    /// Of the latest Produce.
    produce_end: Seq,
    /// Whether a request that changes partitions has just begun, and the last byte of its header.
    has_new_mutation: u32,
    mutation_at: Seq,
}

impl Asked {
    /// Notes a request whose header ends at `header_end`.
    #[inline(always)]
    pub(super) fn note(&mut self, key: u32, header_end: Seq, frame_end: Seq) {
        self.uncounted = self.uncounted.wrapping_add(1);
        match key {
            PRODUCE_KEY => (self.has_produced, self.produce_end) = (1, frame_end),
            FETCH_KEY | SHARE_FETCH_KEY => self.has_fetched = 1,
            CREATE_TOPICS_KEY | DELETE_TOPICS_KEY | CREATE_PARTITIONS_KEY => {
                (self.has_new_mutation, self.mutation_at) = (1, Seq(header_end.0.wrapping_sub(1)));
            }
            _ => {}
        }
    }

    #[inline(always)]
    pub fn take_count(&mut self) -> u32 {
        core::mem::take(&mut self.uncounted)
    }

    #[inline(always)]
    pub fn take_mutation(&mut self) -> Option<Seq> {
        (core::mem::take(&mut self.has_new_mutation) != 0).then_some(self.mutation_at)
    }

    #[inline(always)]
    pub fn only_produces(&self) -> bool {
        self.has_produced != 0 && self.has_fetched == 0
    }

    /// Whether a Produce has yet to end at `seq`.
    #[inline(always)]
    pub fn is_in_produce(&self, seq: Seq) -> bool {
        self.has_produced != 0 && self.produce_end.since(seq).wrapping_sub(1) < 2 * MAX_REQUEST
    }
}

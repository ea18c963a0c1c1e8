//! Follows a SASL login, to learn the user that the broker accepts.
//!
//! A name is only a claim until then, and stays in the connection's own entry. Only a connection's
//! first claim counts, since Kafka lets no later login change the user.

use bytemuck::{Pod, Zeroable};

use super::frames::Reader;
use super::program::{BARE_REPLY, END, HEADER, PLAIN_TOKEN, SCRAM_TOKEN};
use super::{Host, names};
use crate::arch::masked;
use crate::maps::{FlowEvent, NAME_BYTES, Name};

/// A larger frame after a version 0 handshake is read as a request. Otherwise a handshake that the
/// broker refuses would hide the frames after it.
const MAX_BARE_TOKEN: u32 = 4096;

#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
struct Stage(u32);

impl Stage {
    const NEW: Self = Self(0);
    const AWAITING_TOKEN: Self = Self(1);
    const READING_NAME: Self = Self(2);
    const CLAIMED: Self = Self(3);
    const OVER: Self = Self(4);
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Login {
    claimed: Name,
    stage: Stage,
    is_scram: u32,
    /// Tokens come without Kafka's headers.
    is_bare: u32,
    /// SCRAM's first reply is only a challenge.
    replies_left: u32,
}

impl Login {
    /// The operation that reads the token which starts here.
    #[inline(always)]
    pub fn begin_token(&mut self) -> u16 {
        if self.stage != Stage::AWAITING_TOKEN {
            return END;
        }
        self.stage = Stage::READING_NAME;
        if self.is_scram != 0 { SCRAM_TOKEN } else { PLAIN_TOKEN }
    }

    #[inline(always)]
    pub fn spell(&mut self, byte: u8) {
        let len = self.claimed.len;
        if len < NAME_BYTES as u64 {
            bytemuck::bytes_of_mut(&mut self.claimed.words)[masked::<NAME_BYTES>(len as u32)] =
                byte;
            self.claimed.len = len + 1;
        }
    }

    #[inline(always)]
    pub fn claim(&mut self) {
        self.stage = Stage::CLAIMED;
    }

    /// A failed login's name may well be a password in the wrong place.
    #[inline(always)]
    fn end(&mut self) {
        self.stage = Stage::OVER;
        self.claimed.words = [0; NAME_BYTES / 8];
    }
}

impl<H: Host, const INCOMING: bool> Reader<'_, H, INCOMING> {
    /// Takes the mechanism's name, which is in `field`.
    #[inline(always)]
    pub(super) fn mechanism(&mut self, length: u32, is_bare: bool) {
        let talk = &mut *self.talk;
        if !INCOMING || talk.login.stage != Stage::NEW {
            return;
        }
        let start = talk.requests.field.words[0].to_be();
        let is_plain = length == 5 && start >> 24 == u64::from_be_bytes(*b"\0\0\0PLAIN");
        let is_scram = length >= 8 && start == u64::from_be_bytes(*b"SCRAM-SH");
        let login = &mut talk.login;
        login.stage = if is_plain || is_scram { Stage::AWAITING_TOKEN } else { Stage::OVER };
        login.is_scram = u32::from(is_scram);
        login.replies_left = 1 + login.is_scram;
        if is_bare && login.stage != Stage::OVER {
            login.is_bare = 1;
            talk.requests.bare_tokens = login.replies_left;
        }
    }

    #[inline(always)]
    pub(super) fn mechanism_reply(&mut self, error: u32) {
        let talk = &mut *self.talk;
        if INCOMING || talk.login.stage == Stage::OVER {
            return;
        }
        if error != 0 || talk.responses.exactly_paired == 0 {
            talk.login.end();
        } else if talk.login.is_bare != 0 {
            talk.responses.bare_tokens = talk.login.replies_left;
        }
    }

    /// Starts a frame of which only the size has been read, and gives its first operation.
    #[inline(always)]
    pub(super) fn begin_bare_token(&mut self) -> u16 {
        let unbroken = self.talk.unbroken;
        let stream = self.stream();
        let size = (stream.field.words[0].to_be() >> 32) as u32;
        if size > MAX_BARE_TOKEN {
            // The rest of a full header follows, and it must not count as outside its frame.
            (stream.bare_tokens, stream.have, stream.frame_end) = (0, 4, stream.want);
            return HEADER;
        }
        stream.bare_tokens -= 1;
        stream.frame_end = stream.want.plus(size);
        stream.turns = stream.turns.wrapping_add(1);
        (stream.value, stream.exactly_paired) = (0, unbroken);
        if INCOMING { self.talk.login.begin_token() } else { BARE_REPLY }
    }

    #[inline(always)]
    pub(super) fn token_reply(&mut self, error: u32) {
        let talk = &mut *self.talk;
        let login = &mut talk.login;
        if INCOMING || login.stage == Stage::OVER {
            return;
        }
        if error == 0 && talk.responses.exactly_paired != 0 && login.stage == Stage::CLAIMED {
            login.replies_left -= 1;
            if login.replies_left != 0 {
                return;
            }
            talk.identity.user = names::intern(self.host, &mut login.claimed, 0);
            talk.flags |= login.is_scram * FlowEvent::SCRAM;
            talk.revision = talk.revision.wrapping_add(1);
        }
        login.end();
    }
}

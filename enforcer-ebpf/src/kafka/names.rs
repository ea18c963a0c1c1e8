//! Names from the wire. Each is stored once, and stands in events as its hash.

use super::Host;
use super::frames::Reader;
use super::layouts::Role;
use super::state::Footing;
use crate::arch::{hidden, masked};
use crate::maps::{NAME_BYTES, Name, NameHash, Topic};

impl<H: Host, const INCOMING: bool> Reader<'_, H, INCOMING> {
    /// Takes the name in `field`, which was `length` bytes long before it was cut.
    #[inline(always)]
    pub(super) fn name(&mut self, role: u8, length: u32) {
        let host = self.host;
        // With more client ids than the host has room for, each request would store its own again.
        let is_client_id = role == Role::ClientId as u8;
        let stored = if is_client_id { self.talk.stored_client_id } else { 0 };
        let stream = self.stream();
        if stream.footing < Footing::ALIGNED {
            return;
        }
        stream.field.len = u64::from(length.min(NAME_BYTES as u32));
        let hash = intern(host, &mut stream.field, stored);
        if role == Role::Topic as u8 {
            (stream.topic, stream.partition) = (Topic { id: [0; 2], name: hash }, -1);
        } else if role == Role::Group as u8 {
            (stream.group, stream.topic, stream.partition) = (hash, Topic::default(), -1);
        } else if INCOMING {
            let identity = &mut self.talk.identity;
            let known = if is_client_id {
                self.talk.stored_client_id = hash;
                &mut identity.client_id
            } else if role == Role::SoftwareName as u8 {
                &mut identity.software_name
            } else if role == Role::SoftwareVersion as u8 {
                &mut identity.software_version
            } else {
                &mut identity.server_name
            };
            if core::mem::replace(known, hash) != hash {
                self.talk.revision = self.talk.revision.wrapping_add(1);
            }
        }
    }
}

/// Makes sure that `host` has `name`, unless it is the one `stored` of late, and gives its hash.
#[inline(always)]
pub(super) fn intern(host: &impl Host, name: &mut Name, stored: NameHash) -> NameHash {
    let hash = hash(name, host.seed() ^ name.len);
    if hash != stored && !host.knows_name(hash) {
        clear_tail(name);
        host.learn_name(hash, name);
    }
    hash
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

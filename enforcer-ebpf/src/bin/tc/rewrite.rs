//! Every write to a packet. Each keeps its checksums as right or as wrong as they were.

use enforcer_ebpf::edit::Edits;
use enforcer_ebpf::meter::Colour;
use enforcer_ebpf::packet::{ETHERNET_HEADER, ETHERTYPE_IPV4, ETHERTYPE_IPV6, Headers, Segment};

use crate::context::Packet;

// Places in the headers.
const IPV4_CHECKSUM: u32 = ETHERNET_HEADER + 10;
const TCP_WINDOW: u32 = 14;
const TCP_CHECKSUM: u32 = 16;

/// A 16-bit word, as the checksum helpers take it.
#[inline(always)]
fn word(bytes: [u8; 2]) -> u64 {
    u16::from_ne_bytes(bytes).into()
}

impl Packet {
    /// The helper leaves alone a checksum that the device has yet to work out.
    #[inline(always)]
    fn replace_in_tcp<T>(&self, segment: &Segment, at: u32, new: &T, words: [[u8; 2]; 2]) {
        let context = self.tc();
        // The store makes all before it writable, so the checksum's update cannot fail after it.
        if context.store(at as usize, new, 0).is_ok() {
            let checksum = (segment.header + TCP_CHECKSUM) as usize;
            let _ = context.l4_csum_replace(checksum, word(words[0]), word(words[1]), 2);
        }
    }

    #[inline(always)]
    pub fn set_window(&self, segment: &Segment, window: u16) {
        let (old, new) = (segment.window.to_be_bytes(), window.to_be_bytes());
        if old != new && self.tc().pull_data(segment.offset).is_ok() {
            self.replace_in_tcp(segment, segment.header + TCP_WINDOW, &new, [old, new]);
        }
    }

    #[inline(always)]
    pub fn apply(&self, segment: &Segment, edits: &Edits) {
        for index in 0..4 {
            let Some(edit) = edits.byte(segment, index) else { continue };
            let mut found = 0u8;
            // Other bytes than the parser saw mean that one of the two packets is damaged.
            if !self.load(segment.offset + edit.offset, &mut found) || found != edit.old {
                return;
            }
        }
        // The last byte comes first: once that is writable, so are the others.
        for index in [3, 2, 1, 0] {
            let Some(edit) = edits.byte(segment, index) else { continue };
            let at = segment.offset + edit.offset;
            let in_word = |byte: u8| (u16::from(byte) << (8 - edit.offset % 2 * 8)).to_be_bytes();
            self.replace_in_tcp(segment, at, &edit.new, [in_word(edit.old), in_word(edit.new)]);
        }
    }

    /// Keeps the bits of ECN, and IPv6's flow label.
    #[inline(always)]
    pub fn set_dscp(&self, colour: Colour) {
        let (context, mut old) = (self.tc(), [0u8; 2]);
        let ethertype = u16::from_be(self.context().protocol as u16);
        let is_v4 = ethertype == ETHERTYPE_IPV4;
        if !(is_v4 || ethertype == ETHERTYPE_IPV6)
            || !self.load(ETHERNET_HEADER, &mut old)
            || context.pull_data(IPV4_CHECKSUM + 2).is_err()
        {
            return;
        }
        let shift = if is_v4 { 2 } else { 6 };
        let kept = u16::from_be_bytes(old) & !(0x3f << shift);
        let new = (kept | u16::from(colour.dscp()) << shift).to_be_bytes();
        if context.store(ETHERNET_HEADER as usize, &new, 0).is_ok() && is_v4 {
            let _ = context.l3_csum_replace(IPV4_CHECKSUM as usize, word(old), word(new), 2);
        }
    }
}

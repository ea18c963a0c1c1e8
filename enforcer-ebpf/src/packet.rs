//! Ethernet, IP and TCP headers.

use bytemuck::{Pod, Zeroable};

use crate::maps::FlowKey;
use crate::window::Scale;

pub const ETHERNET_HEADER: u32 = 14;
pub const ETHERTYPE_IPV4: u16 = 0x0800;
pub const ETHERTYPE_IPV6: u16 = 0x86dd;
const ETHERTYPE_ARP: u16 = 0x0806;
const ETHERTYPE_SLOW: u16 = 0x8809; // LACP
const ETHERTYPE_VLAN: u16 = 0x8100;
const ICMP: u8 = 1;
const TCP: u8 = 6;
const ICMP6: u8 = 58;
/// Hop-by-hop, routing and destination options, which share one layout.
const IPV6_OPTIONS: [u8; 3] = [0, 43, 60];
/// RFC 8200 allows each of those once, and destination options twice.
const MAX_IPV6_OPTIONS: usize = 4;

/// The bytes of one packet, which need not be contiguous.
pub trait Bytes {
    /// Fills `into`, which is never empty. False if the packet ends first.
    fn read(&self, offset: u32, into: &mut [u8]) -> bool;
}

/// The same, for whole headers and fields.
pub trait Headers {
    fn load<T: Pod>(&self, offset: u32, into: &mut T) -> bool;
}

impl<B: Bytes + ?Sized> Headers for B {
    #[inline(always)]
    fn load<T: Pod>(&self, offset: u32, into: &mut T) -> bool {
        self.read(offset, bytemuck::bytes_of_mut(into))
    }
}

impl Bytes for [u8] {
    fn read(&self, offset: u32, into: &mut [u8]) -> bool {
        let found = self.get(offset as usize..).and_then(|rest| rest.get(..into.len()));
        found.map(|bytes| into.copy_from_slice(bytes)).is_some()
    }
}

/// A TCP sequence number. It wraps, so it has no total order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Seq(pub u32);

impl Seq {
    #[inline(always)]
    pub fn plus(self, bytes: u32) -> Self {
        Self(self.0.wrapping_add(bytes))
    }

    #[inline(always)]
    pub fn since(self, earlier: Self) -> u32 {
        self.0.wrapping_sub(earlier.0)
    }

    #[inline(always)]
    pub fn or_later(self, other: Self) -> Self {
        if self.before(other) { other } else { self }
    }

    #[inline(always)]
    pub fn before(self, other: Self) -> bool {
        (self.since(other) as i32) < 0
    }
}

/// An IPv6 address in network order. IPv4 addresses are mapped (`::ffff:a.b.c.d`).
pub type Address = [u32; 4];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Segment {
    pub ends: FlowKey,
    pub seq: Seq,
    pub ack: Seq,
    pub flags: u16,
    /// As sent, without its scale.
    pub window: u16,
    /// Where the TCP header starts in the packet.
    pub header: u32,
    /// Where the payload starts in the packet.
    pub offset: u32,
    /// Payload bytes.
    pub len: u32,
}

impl Segment {
    pub const FIN: u16 = 0x01;
    pub const SYN: u16 = 0x02;
    pub const RST: u16 = 0x04;
    pub const ACK: u16 = 0x10;

    #[inline(always)]
    pub fn has(&self, any_of: u16) -> bool {
        self.flags & any_of != 0
    }

    #[inline(always)]
    pub fn covers(&self, seq: Seq) -> bool {
        seq.since(self.seq) < self.len
    }

    #[inline(always)]
    pub fn end(&self) -> Seq {
        self.seq.plus(self.len)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// What is neither of the next, IP fragments and malformed packets included.
    Other,
    Tcp,
    /// ARP, neighbour discovery, ICMP and LACP: the link itself depends on them.
    Upkeep,
}

/// Tells what a packet of `len` bytes is, and fills `segment` if it is TCP, or its addresses if it is IP.
#[inline(always)]
pub fn dissect<const INCOMING: bool>(
    bytes: &(impl Headers + ?Sized),
    mut ethertype: u16,
    len: u32,
    segment: &mut Segment,
) -> Kind {
    let mut offset = ETHERNET_HEADER;
    // The kernel keeps the outer tag beside the packet, so this is the inner one of two.
    let mut tag = [0u16; 2];
    if ethertype == ETHERTYPE_VLAN && bytes.load(offset, &mut tag) {
        (ethertype, offset) = (u16::from_be(tag[1]), offset + 4);
    }
    let (protocol, ip_end) = match ethertype {
        ETHERTYPE_IPV4 => {
            let mut words = [0u32; 5];
            if !bytes.load(offset, &mut words) {
                return Kind::Other;
            }
            let [first, fragment, protocol, source, destination] = words;
            let first = u32::from_be(first);
            let mapped = |address| [0, 0, 0xffff_u32.to_be(), address];
            (segment.ends.peer, segment.ends.local) =
                peer_first::<INCOMING, _>(mapped(source), mapped(destination));
            if u32::from_be(fragment) & 0x3fff != 0 {
                return Kind::Other;
            }
            let end = end_of(offset, first & 0xffff, len);
            offset += (first >> 24 & 0xf) * 4;
            ((u32::from_be(protocol) >> 16) as u8, end)
        }
        ETHERTYPE_IPV6 => {
            let mut words = [0u32; 10];
            if !bytes.load(offset, &mut words) {
                return Kind::Other;
            }
            (segment.ends.peer, segment.ends.local) = peer_first::<INCOMING, _>(
                [words[2], words[3], words[4], words[5]],
                [words[6], words[7], words[8], words[9]],
            );
            let second = u32::from_be(words[1]);
            offset += 40;
            let end = end_of(offset, second >> 16, len);
            let mut next = (second >> 8) as u8;
            for _ in 0..MAX_IPV6_OPTIONS {
                let [hop_by_hop, routing, destination] = IPV6_OPTIONS;
                let mut option = [0u8; 2];
                let is_option = next == hop_by_hop || next == routing || next == destination;
                if !is_option || !bytes.load(offset, &mut option) {
                    break;
                }
                next = option[0];
                offset += (u32::from(option[1]) + 1) * 8;
            }
            (next, end)
        }
        ETHERTYPE_ARP | ETHERTYPE_SLOW => return Kind::Upkeep,
        _ => return Kind::Other,
    };
    match protocol {
        TCP => tcp::<INCOMING>(bytes, offset, ip_end, segment),
        ICMP | ICMP6 => Kind::Upkeep,
        _ => Kind::Other,
    }
}

#[inline(always)]
fn peer_first<const INCOMING: bool, T>(source: T, destination: T) -> (T, T) {
    if INCOMING { (source, destination) } else { (destination, source) }
}

/// Short frames are padded, so IP's own length counts. Aggregates over 64 KiB state it as zero.
#[inline(always)]
fn end_of(start: u32, stated: u32, packet_len: u32) -> u32 {
    if stated == 0 { packet_len } else { packet_len.min(start + stated) }
}

#[inline(always)]
fn tcp<const INCOMING: bool>(
    bytes: &(impl Headers + ?Sized),
    offset: u32,
    end: u32,
    segment: &mut Segment,
) -> Kind {
    let mut words = [0u32; 4];
    if !bytes.load(offset, &mut words) {
        return Kind::Other;
    }
    let (ports, control) = (u32::from_be(words[0]), u32::from_be(words[3]));
    let header = (control >> 28) * 4;
    if header < 20 || offset + header > end {
        return Kind::Other;
    }
    (segment.ends.peer_port, segment.ends.local_port) =
        peer_first::<INCOMING, _>((ports >> 16) as u16, ports as u16);
    segment.seq = Seq(u32::from_be(words[1]));
    segment.ack = Seq(u32::from_be(words[2]));
    (segment.flags, segment.window) = ((control >> 16 & 0xff) as u16, control as u16);
    segment.header = offset;
    segment.offset = offset + header;
    segment.len = end - segment.offset;
    Kind::Tcp
}

/// The window scale that a SYN offers (RFC 7323), if any.
#[inline(always)]
pub fn window_scale(bytes: &(impl Bytes + ?Sized), segment: &Segment) -> Scale {
    const END: u8 = 0;
    const NOP: u8 = 1;
    const WINDOW_SCALE: u8 = 3;
    /// No stack puts more before it.
    const MAX_OPTIONS: usize = 10;
    let mut at = segment.header + 20;
    for _ in 0..MAX_OPTIONS {
        let mut option = [0u8; 3];
        if at + 3 > segment.offset || !bytes.load(at, &mut option) {
            break;
        }
        match option {
            [END, ..] => break,
            [NOP, ..] => at += 1,
            [WINDOW_SCALE, _, scale] => return Scale::new(scale.min(14)),
            [_, len, _] => at += u32::from(len),
        }
    }
    Scale::default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tcp_with(payload: &[u8]) -> Vec<u8> {
        let header = [0x30, 0x39, 0x23, 0x84, 0, 0, 0, 7, 0, 0, 0, 9, 0x50, 0x18, 0, 0, 0, 0, 0, 0];
        [&header, payload].concat()
    }

    fn ipv4(protocol: u8, fragment: u8, body: &[u8]) -> Vec<u8> {
        let len = 20 + body.len() as u8;
        let ip = [0x45, 0, 0, len, 0, 0, fragment, 0, 64, protocol, 0, 0, 10, 0, 0, 1, 10, 0, 0, 2];
        [&[0; 14][..], &ip, body].concat()
    }

    fn dissected(ethertype: u16, packet: &[u8]) -> (Kind, Segment) {
        let mut segment = Segment::default();
        (dissect::<true>(packet, ethertype, packet.len() as u32, &mut segment), segment)
    }

    #[test]
    fn ethernet_padding_is_not_payload() {
        let mut packet = ipv4(TCP, 0x40, &tcp_with(b"hi"));
        packet.resize(60, 0);
        let (kind, segment) = dissected(ETHERTYPE_IPV4, &packet);
        assert_eq!((kind, segment.offset, segment.len), (Kind::Tcp, 54, 2));
        assert_eq!((segment.ends.local_port, segment.seq, segment.ack), (9092, Seq(7), Seq(9)));
    }

    #[test]
    fn ipv6_options_are_skipped_and_a_zero_length_means_the_whole_packet() {
        let mut ip = [0; 40];
        (ip[0], ip[6]) = (0x60, 60);
        let packet = [&[0; 14][..], &ip, &[TCP, 0, 0, 0, 0, 0, 0, 0], &tcp_with(b"abc")].concat();
        let (kind, segment) = dissected(ETHERTYPE_IPV6, &packet);
        assert_eq!((kind, segment.offset, segment.len), (Kind::Tcp, 82, 3));
    }

    #[test]
    fn an_inner_vlan_tag_is_skipped() {
        let mut packet = ipv4(TCP, 0, &tcp_with(b"hi"));
        packet.splice(14..14, [0, 5, 8, 0]);
        let (kind, segment) = dissected(ETHERTYPE_VLAN, &packet);
        assert_eq!((kind, segment.offset, segment.len), (Kind::Tcp, 58, 2));
    }

    #[test]
    fn a_window_scale_is_found_among_the_options() {
        let scale = |options: [u8; 8]| {
            let mut syn = tcp_with(&options);
            syn[12] = 0x70;
            let packet = ipv4(TCP, 0, &syn);
            window_scale(&packet[..], &dissected(ETHERTYPE_IPV4, &packet).1).shift()
        };
        assert_eq!(scale([2, 4, 3, 3, 1, 3, 3, 7]), Some(7));
        assert_eq!(scale([2, 4, 5, 180, 0, 3, 3, 7]), None);
        assert_eq!(scale([9, 0, 1, 1, 1, 3, 3, 7]), None);
    }

    #[test]
    fn what_is_not_a_whole_tcp_segment_is_told_apart() {
        assert_eq!(dissected(ETHERTYPE_IPV4, &ipv4(TCP, 0x20, &tcp_with(b""))).0, Kind::Other);
        assert_eq!(dissected(ETHERTYPE_IPV4, &ipv4(TCP, 0, &[0; 10])).0, Kind::Other);
        assert_eq!(dissected(ETHERTYPE_IPV4, &ipv4(17, 0, &[0; 8])).0, Kind::Other);
        assert_eq!(dissected(ETHERTYPE_IPV4, &ipv4(ICMP, 0, &[0; 8])).0, Kind::Upkeep);
        assert_eq!(dissected(ETHERTYPE_ARP, &[0; 42]).0, Kind::Upkeep);
    }
}

//! Requests over netlink. The kernel answers within the call, so nothing here waits.

use std::cell::RefCell;
use std::io;

use anyhow::{Context, Result};
use netlink_sys::Socket;
use netlink_sys::protocols::{NETLINK_ROUTE, NETLINK_SOCK_DIAG};
use rtnetlink::packet_core::{
    NLA_HEADER_SIZE, NLM_F_ACK, NLM_F_DUMP, NLM_F_REQUEST, NLMSG_DONE, NLMSG_ERROR, NetlinkBuffer,
    NetlinkDeserializable, NetlinkMessage, NetlinkPayload, NetlinkSerializable, NlasIterator,
};

// From linux/netlink.h.
const HEADER: usize = 16;
/// The kernel fills no more than half of this at a time.
const BUFFER: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct IfIndex(pub u32);

pub struct Netlink {
    socket: Socket,
    /// With the number of the latest request.
    buffer: RefCell<(Vec<u8>, u32)>,
}

impl Netlink {
    /// For links, routes and qdiscs.
    pub fn connect() -> Result<Self> {
        Self::open(NETLINK_ROUTE).context("cannot open a netlink socket")
    }

    pub fn for_sockets() -> Result<Self> {
        Self::open(NETLINK_SOCK_DIAG).context("cannot ask about sockets")
    }

    fn open(protocol: isize) -> io::Result<Self> {
        Ok(Self { socket: Socket::new(protocol)?, buffer: (Vec::with_capacity(BUFFER), 0).into() })
    }

    pub fn change(&self, message: impl NetlinkSerializable, flags: u16) -> io::Result<()> {
        self.exchange(message, flags, |_| {})
    }

    /// The replies, without those that are too new to be understood.
    pub fn ask<T>(&self, message: T, flags: u16) -> io::Result<Vec<T>>
    where
        T: NetlinkSerializable + NetlinkDeserializable,
    {
        let mut replies = Vec::new();
        self.exchange(message, flags, |bytes| {
            if let Ok(NetlinkPayload::InnerMessage(reply)) =
                NetlinkMessage::deserialize(bytes).map(|message| message.payload)
            {
                replies.push(reply);
            }
        })?;
        Ok(replies)
    }

    /// Gives `each` the payload of every reply, undecoded.
    pub fn scan(
        &self,
        message: impl NetlinkSerializable,
        flags: u16,
        mut each: impl FnMut(&[u8]),
    ) -> io::Result<()> {
        self.exchange(message, flags, |bytes| each(&bytes[HEADER..]))
    }

    fn exchange<T: NetlinkSerializable>(
        &self,
        message: T,
        flags: u16,
        mut each: impl FnMut(&[u8]),
    ) -> io::Result<()> {
        let (buffer, number) = &mut *self.buffer.borrow_mut();
        *number = number.wrapping_add(1);
        let mut request =
            NetlinkMessage::new(Default::default(), NetlinkPayload::InnerMessage(message));
        let is_dump = flags & NLM_F_DUMP == NLM_F_DUMP;
        request.header.flags = NLM_F_REQUEST | flags | if is_dump { 0 } else { NLM_F_ACK };
        request.header.sequence_number = *number;
        request.finalize();
        buffer.clear();
        buffer.resize(request.buffer_len(), 0);
        request.serialize(buffer);
        self.socket.send(buffer, 0)?;
        loop {
            buffer.clear();
            self.socket.recv(buffer, 0)?;
            let mut rest = &buffer[..];
            while !rest.is_empty() {
                let reply = NetlinkBuffer::new_checked(rest).map_err(io::Error::other)?;
                let (len, code) = (reply.length() as usize, reply.payload().first_chunk());
                match reply.message_type() {
                    _ if reply.sequence_number() != *number => {}
                    NLMSG_ERROR | NLMSG_DONE => {
                        let code = code.copied().map_or(0, i32::from_ne_bytes);
                        return if code < 0 {
                            Err(io::Error::from_raw_os_error(-code))
                        } else {
                            Ok(())
                        };
                    }
                    _ => each(&rest[..len]),
                }
                rest = rest.get(len.next_multiple_of(4)..).unwrap_or_default();
            }
        }
    }
}

/// The value of the attribute of this `kind`.
pub fn attribute(bytes: &[u8], kind: u16) -> Option<&[u8]> {
    let found = NlasIterator::new(bytes).map_while(Result::ok).find(|one| one.kind() == kind)?;
    let len = usize::from(found.length());
    found.into_inner().get(NLA_HEADER_SIZE..len)
}

/// The 32-bit word of this number.
pub fn word(bytes: &[u8], index: usize) -> u32 {
    bytes.as_chunks().0.get(index).copied().map_or(0, u32::from_ne_bytes)
}

pub fn is_errno(error: &io::Error, code: i32) -> bool {
    error.raw_os_error() == Some(code)
}

//! Asks the kernel about a connection whose handshake we missed.

use std::net::IpAddr;

use anyhow::{Context, Result};
use enforcer_ebpf::window::{Path, Scale};
use netlink_packet_sock_diag::inet::nlas::Nla;
use netlink_packet_sock_diag::inet::{ExtensionFlags, InetRequest, SocketId, StateFlags};
use netlink_packet_sock_diag::{AF_INET, AF_INET6, IPPROTO_TCP, SockDiagMessage};
use netlink_sys::Socket;
use netlink_sys::protocols::NETLINK_SOCK_DIAG;
use rtnetlink::packet_core::{NLM_F_REQUEST, NetlinkMessage, NetlinkPayload};

use super::netlink::IfIndex;
use crate::model::Endpoints;

// From linux/tcp.h and linux/inet_diag.h.
const TCPI_WSCALE: usize = 6;
const TCPI_MIN_RTT: usize = 148;
const NO_COOKIE: [u8; 8] = [0xff; 8];

/// None if the socket is not in this network namespace. The kernel answers within the call.
pub fn path(interface: IfIndex, endpoints: &Endpoints) -> Result<Option<Path>> {
    let Endpoints { peer, local } = endpoints;
    let request = InetRequest {
        family: if matches!(peer.ip(), IpAddr::V4(_)) { AF_INET } else { AF_INET6 },
        protocol: IPPROTO_TCP,
        extensions: ExtensionFlags::INFO,
        states: StateFlags::all(),
        socket_id: SocketId {
            source_port: local.port(),
            destination_port: peer.port(),
            source_address: local.ip(),
            destination_address: peer.ip(),
            interface_id: interface.0,
            cookie: NO_COOKIE,
        },
    };
    let mut message = NetlinkMessage::from(SockDiagMessage::InetRequest(request));
    message.header.flags = NLM_F_REQUEST;
    message.finalize();
    let mut bytes = vec![0; message.buffer_len()];
    message.serialize(&mut bytes);

    let socket = Socket::new(NETLINK_SOCK_DIAG).context("cannot ask about sockets")?;
    socket.send(&bytes, 0)?;
    let reply = NetlinkMessage::deserialize(&socket.recv_from_full()?.0)?;
    let NetlinkPayload::InnerMessage(SockDiagMessage::InetResponse(found)) = reply.payload else {
        return Ok(None);
    };
    // For a connection that is gone, the kernel offers its listener.
    if found.header.socket_id.destination_port != peer.port() {
        return Ok(None);
    }
    let path = |nla: &Nla| {
        let Nla::TcpInfo(info) = nla else { return None };
        // Two bit fields, the first of which is lowest on little-endian machines.
        let scales = [info.get(TCPI_WSCALE)? & 15, info[TCPI_WSCALE] >> 4].map(Scale::new);
        let sent_first = usize::from(cfg!(target_endian = "big"));
        let micros = u32::from_ne_bytes(*info.get(TCPI_MIN_RTT..)?.first_chunk()?);
        let mut path = Path {
            round_trip_micros: 0,
            client_scale: scales[sent_first],
            broker_scale: scales[1 - sent_first],
        };
        path.sample(u64::from(micros) * 1000);
        Some(path)
    };
    Ok(found.nlas.iter().find_map(path))
}

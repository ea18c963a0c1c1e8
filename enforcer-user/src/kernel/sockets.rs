//! Asks the kernel about this network namespace's TCP sockets.

use std::net::{IpAddr, SocketAddr};

use anyhow::{Context, Result, ensure};
use enforcer_ebpf::window::{Path, Scale};
use netlink_packet_sock_diag::inet::nlas::Nla;
use netlink_packet_sock_diag::inet::{
    ExtensionFlags, InetRequest, InetResponse, SocketId, StateFlags,
};
use netlink_packet_sock_diag::{AF_INET, AF_INET6, IPPROTO_TCP, SockDiagMessage};
use rtnetlink::packet_core::{NLM_F_DUMP, NetlinkSerializable};

use super::netlink::{IfIndex, Netlink, is_errno};
use crate::model::{Endpoints, Policy, UserId};

// From linux/tcp.h and linux/inet_diag.h.
const TCPI_WSCALE: usize = 6;
const TCPI_MIN_RTT: usize = 148;
const SOCK_DESTROY: u16 = 21;
const NO_COOKIE: [u8; 8] = [0xff; 8];

/// Those in any of `states`, and who made each.
pub fn all(diag: &Netlink, states: StateFlags) -> Result<Vec<(Endpoints, UserId)>> {
    let mut all = Vec::new();
    for (family, socket_id) in [(AF_INET, SocketId::new_v4()), (AF_INET6, SocketId::new_v6())] {
        let (extensions, states) = (ExtensionFlags::empty(), states.clone());
        let request = InetRequest { family, protocol: IPPROTO_TCP, extensions, states, socket_id };
        let replies = diag.ask(SockDiagMessage::InetRequest(request), NLM_F_DUMP);
        for reply in
            replies.context("cannot list the sockets (the kernel needs CONFIG_INET_DIAG)")?
        {
            let SockDiagMessage::InetResponse(found) = reply else { continue };
            let (id, at) = (found.header.socket_id, |ip: IpAddr, port| {
                SocketAddr::new(ip.to_canonical(), port)
            });
            let peer = at(id.destination_address, id.destination_port);
            let local = at(id.source_address, id.source_port);
            all.push((Endpoints { peer, local }, UserId(found.header.uid)));
        }
    }
    Ok(all)
}

/// Who listens on a policy's ports. None if nobody does.
pub fn broker_user(diag: &Netlink, policy: &Policy) -> Result<Option<UserId>> {
    let all = all(diag, StateFlags::LISTEN)?.into_iter();
    let mut users =
        all.filter(|(ends, _)| policy.listener(ends.local.port()).is_some()).map(|(_, user)| user);
    let first = users.next();
    // One of them may only have taken a port that the broker does not use.
    ensure!(
        users.all(|user| Some(user) == first),
        "the listeners belong to several users, so only root's agent may report: set `broker_user`"
    );
    Ok(first)
}

fn request(
    interface: IfIndex,
    Endpoints { peer, local }: &Endpoints,
    cookie: [u8; 8],
) -> SockDiagMessage {
    SockDiagMessage::InetRequest(InetRequest {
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
            cookie,
        },
    })
}

/// None if its socket is not here.
fn find(diag: &Netlink, interface: IfIndex, endpoints: &Endpoints) -> Option<Box<InetResponse>> {
    let reply = diag.ask(request(interface, endpoints, NO_COOKIE), 0).ok()?.pop()?;
    let SockDiagMessage::InetResponse(found) = reply else { return None };
    // For a connection that is gone, the kernel offers its listener.
    (found.header.socket_id.destination_port == endpoints.peer.port()).then_some(found)
}

struct Destroy(SockDiagMessage);

impl NetlinkSerializable for Destroy {
    fn message_type(&self) -> u16 {
        SOCK_DESTROY
    }

    fn buffer_len(&self) -> usize {
        self.0.buffer_len()
    }

    fn serialize(&self, buffer: &mut [u8]) {
        self.0.serialize(buffer)
    }
}

/// Resets a connection at both ends. One that is gone is no error.
pub fn reset(diag: &Netlink, interface: IfIndex, endpoints: &Endpoints) -> Result<()> {
    let Some(found) = find(diag, interface, endpoints) else { return Ok(()) };
    // Without its cookie, this would close the listener if the connection had just gone.
    match diag.change(Destroy(request(interface, endpoints, found.header.socket_id.cookie)), 0) {
        Err(error) if is_errno(&error, libc::ENOENT) || is_errno(&error, libc::ESTALE) => Ok(()),
        done => {
            done.context("cannot reset a connection (the kernel needs CONFIG_INET_DIAG_DESTROY)")
        }
    }
}

/// What a connection's handshake would have told. None if its socket is not here.
pub fn path(diag: &Netlink, interface: IfIndex, endpoints: &Endpoints) -> Option<Path> {
    let found = find(diag, interface, endpoints)?;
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
    found.nlas.iter().find_map(path)
}

//! The veth pair whose HTB shapes incoming packets.
//!
//! An ifb device would be simpler, but packets that return from one skip the interface's firewall
//! and its other tc programs.

use anyhow::{Context, Result};
use rtnetlink::packet_core::{NLM_F_CREATE, NLM_F_EXCL};
use rtnetlink::packet_route::RouteNetlinkMessage::{DelLink, NewLink, SetLink};
use rtnetlink::packet_route::link::{AfSpecInet6, AfSpecUnspec, In6AddrGenMode, LinkAttribute};
use rtnetlink::{LinkUnspec, LinkVeth};

use super::interface::Interface;
use super::netlink::{IfIndex, Netlink, is_errno};

const SHAPER: &str = "kfe-in";
const FAR_END: &str = "kfe-back";
/// The largest that veth takes, so that no frame of the interface's is too large.
const MTU: u32 = 65_535;

pub struct Pair {
    pub shaper: Interface,
    pub far_end: Interface,
}

/// The index is in hexadecimal to fit in 15 characters.
fn name(prefix: &str, interface: IfIndex) -> String {
    format!("{prefix}{:x}", interface.0)
}

pub fn is_ours(device: &Interface) -> bool {
    device.name.starts_with(SHAPER) || device.name.starts_with(FAR_END)
}

/// The interface that `device` shapes for, which may be gone.
pub fn owner(device: &Interface) -> Option<IfIndex> {
    u32::from_str_radix(device.name.strip_prefix(SHAPER)?, 16).ok().map(IfIndex)
}

pub fn find(netlink: &Netlink, interface: IfIndex) -> Option<Pair> {
    let end = |prefix| Interface::named(netlink, &name(prefix, interface));
    Some(Pair { shaper: end(SHAPER)?, far_end: end(FAR_END)? })
}

/// Only ours would be there.
pub fn has_tcx_program(netlink: &Netlink, interface: IfIndex) -> bool {
    let programs = |pair: Pair| super::sys::tcx_programs(pair.far_end.index.0, true).ok();
    find(netlink, interface).and_then(programs).is_some_and(|ids| !ids.is_empty())
}

/// Creates the pair, or brings it up. Also tells whether either was needed.
pub fn ensure(netlink: &Netlink, interface: IfIndex) -> Result<(Pair, bool)> {
    let (shaper, far_end) = (name(SHAPER, interface), name(FAR_END, interface));
    let is_ready = |end: &Interface| end.is_up && end.mtu == MTU;
    match find(netlink, interface) {
        Some(pair) if is_ready(&pair.shaper) && is_ready(&pair.far_end) => {
            return Ok((pair, false));
        }
        Some(_) => {}
        None => {
            remove(netlink, interface)?;
            netlink
                .change(
                    NewLink(LinkVeth::new(&shaper, &far_end).build()),
                    NLM_F_CREATE | NLM_F_EXCL,
                )
                .context("cannot create a veth pair (the kernel needs CONFIG_VETH)")?;
        }
    }
    for end in [&shaper, &far_end] {
        let link = || LinkUnspec::new_with_name(end);
        let no_address = AfSpecUnspec::Inet6(vec![AfSpecInet6::AddrGenMode(In6AddrGenMode::None)]);
        let quiet = link().append_extra_attribute(LinkAttribute::AfSpecUnspec(vec![no_address]));
        // This fails where IPv6 is off, and then there is no link-local address to avoid.
        let _ = netlink.change(SetLink(quiet.build()), 0);
        let up = link().mtu(MTU).arp(false).up().build();
        netlink.change(SetLink(up), 0).with_context(|| format!("cannot bring {end} up"))?;
    }
    Ok((find(netlink, interface).context("the veth pair was removed as it was made")?, true))
}

/// True if there was one. Either end takes the other with it, even if that has been renamed.
pub fn remove(netlink: &Netlink, interface: IfIndex) -> Result<bool> {
    let mut was_there = false;
    for end in [name(SHAPER, interface), name(FAR_END, interface)] {
        match netlink.change(DelLink(LinkUnspec::new_with_name(&end).build()), 0) {
            Err(error) if is_errno(&error, libc::ENODEV) => {}
            result => {
                was_there = result.map(|()| true).with_context(|| format!("cannot remove {end}"))?
            }
        }
    }
    Ok(was_there)
}

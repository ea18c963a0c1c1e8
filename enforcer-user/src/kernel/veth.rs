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
use super::netlink::{IfIndex, Netlink};

const SHAPER: &str = "kfe-in";
const FAR_END: &str = "kfe-back";
/// The largest that veth takes, so that no frame of the interface's is too large.
const MTU: u32 = 65_535;

pub struct Pair {
    pub shaper: IfIndex,
    pub far_end: String,
}

/// The index is in hexadecimal to fit in 15 characters.
fn name(prefix: &str, interface: &Interface) -> String {
    format!("{prefix}{:x}", interface.index.0)
}

pub fn is_ours(device: &Interface) -> bool {
    device.name.starts_with(SHAPER) || device.name.starts_with(FAR_END)
}

pub fn belongs_to(device: &Interface, interface: &Interface) -> bool {
    device.name == name(SHAPER, interface)
}

/// Whether `device` is a pair's shaping end whose interface is gone.
pub fn is_orphan(device: &Interface, all: &[Interface]) -> bool {
    let index =
        device.name.strip_prefix(SHAPER).and_then(|index| u32::from_str_radix(index, 16).ok());
    index.is_some_and(|index| all.iter().all(|interface| interface.index.0 != index))
}

pub async fn create(netlink: &Netlink, interface: &Interface) -> Result<Pair> {
    let (shaper, far_end) = (name(SHAPER, interface), name(FAR_END, interface));
    let pair = LinkVeth::new(&shaper, &far_end).build();
    netlink
        .change(NewLink(pair), NLM_F_CREATE | NLM_F_EXCL)
        .await
        .context("cannot create a veth pair (the kernel needs CONFIG_VETH)")?;
    for end in [&shaper, &far_end] {
        let link = || LinkUnspec::new_with_name(end);
        let no_address = AfSpecUnspec::Inet6(vec![AfSpecInet6::AddrGenMode(In6AddrGenMode::None)]);
        let quiet = link().append_extra_attribute(LinkAttribute::AfSpecUnspec(vec![no_address]));
        // This fails where IPv6 is off, and then there is no link-local address to avoid.
        let _ = netlink.change(SetLink(quiet.build()), 0).await;
        let up = link().mtu(MTU).arp(false).up().build();
        netlink.change(SetLink(up), 0).await.with_context(|| format!("cannot bring {end} up"))?;
    }
    Ok(Pair { shaper: Interface::find(netlink, &shaper).await?.index, far_end })
}

/// True if there was one.
pub async fn remove(netlink: &Netlink, interface: &Interface) -> Result<bool> {
    remove_by_name(netlink, &name(SHAPER, interface)).await
}

pub async fn remove_by_name(netlink: &Netlink, shaper: &str) -> Result<bool> {
    match netlink.change(DelLink(LinkUnspec::new_with_name(shaper).build()), 0).await {
        Err(error) if error.raw_os_error() == Some(rustix::io::Errno::NODEV.raw_os_error()) => {
            Ok(false)
        }
        result => result.map(|()| true).with_context(|| format!("cannot remove {shaper}")),
    }
}

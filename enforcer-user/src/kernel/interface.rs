//! The broker's interface, and whether it is ours to shape.

use std::io::ErrorKind;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use anyhow::{Context, Result, bail, ensure};
use rtnetlink::LinkUnspec;
use rtnetlink::packet_core::NLM_F_DUMP;
use rtnetlink::packet_route::RouteNetlinkMessage::{self, GetLink, NewLink, SetLink};
use rtnetlink::packet_route::link::{LinkAttribute, LinkFlags, LinkLayerType, LinkMessage};

use super::htb::Root;
use super::netlink::{IfIndex, Netlink};
use super::veth;

#[derive(Clone)]
pub struct Interface {
    pub name: String,
    pub index: IfIndex,
    pub mtu: u32,
    pub is_up: bool,
    /// The bond or bridge that it is part of, and the device that it is a VLAN or the like of.
    pub master: Option<IfIndex>,
    pub lower: Option<IfIndex>,
    is_ethernet: bool,
    queue_length: u32,
}

/// While this lives, no other process of ours touches the interface.
pub struct Claim(#[expect(dead_code, reason = "holding the socket is the claim")] UnixDatagram);

impl Claim {
    /// An abstract socket's name is unique in its network namespace, and dies with its process.
    /// None if it is taken.
    pub fn on(interface: IfIndex) -> Result<Option<Self>> {
        match UnixDatagram::bind_addr(&Self::address(interface)?) {
            Err(error) if error.kind() == ErrorKind::AddrInUse => Ok(None),
            socket => Ok(Some(Self(socket.context("cannot claim the interface")?))),
        }
    }

    pub fn is_taken(interface: IfIndex) -> bool {
        UnixDatagram::unbound()
            .and_then(|socket| socket.connect_addr(&Self::address(interface)?))
            .is_ok()
    }

    fn address(interface: IfIndex) -> std::io::Result<SocketAddr> {
        SocketAddr::from_abstract_name(format!("kafka-enforcer/{}", interface.0))
    }
}

impl Interface {
    pub fn all(netlink: &Netlink) -> Result<Vec<Self>> {
        let links = netlink.ask(GetLink(LinkMessage::default()), NLM_F_DUMP);
        Ok(links.context("cannot list the interfaces")?.into_iter().filter_map(Self::of).collect())
    }

    pub fn named(netlink: &Netlink, name: &str) -> Option<Self> {
        Self::of(netlink.ask(GetLink(LinkUnspec::new_with_name(name).build()), 0).ok()?.pop()?)
    }

    /// The same, if it can be shaped, and else an error with the fix.
    pub fn find(netlink: &Netlink, name: &str) -> Result<Self> {
        let (mut found, others): (Vec<_>, Vec<_>) =
            Self::all(netlink)?.into_iter().partition(|one| one.name == name);
        let usable = others.iter().filter(|other| other.is_ethernet && !veth::is_ours(other));
        let usable = usable
            .map(|other| other.name.escape_debug().to_string())
            .take(10)
            .collect::<Vec<_>>()
            .join(", ");
        let fix = format!(
            "set `interface` to the one that clients reach the broker through (here: {usable})"
        );
        let Some(interface) = found.pop() else { bail!("there is no interface {name}: {fix}") };
        ensure!(interface.is_ethernet, "{name} is not an Ethernet interface: {fix}");
        Ok(interface)
    }

    pub fn claim(&self) -> Result<Claim> {
        Claim::on(self.index)?.with_context(|| {
            format!(
                "another kafka-enforcer is running on {}: stop it with `kafka-enforcer detach` and its `--state-dir`",
                self.name
            )
        })
    }

    pub fn ensure_no_foreign_qdisc(&self, netlink: &Netlink) -> Result<()> {
        let (Root::Foreign(qdisc), name) = (Root::of(netlink, self.index), &self.name) else {
            return Ok(());
        };
        bail!(
            "{name} has a root qdisc that someone else configured ({qdisc}), and ours would replace it: \
             if it is not needed, remove it with `tc qdisc del dev {name} root`"
        )
    }

    pub fn has_no_queue(&self) -> bool {
        self.queue_length == 0
    }

    /// Adding a qdisc to a virtual device with a queue length of zero sets that to 1,000. It must
    /// stay so meanwhile, or the queue that replaces a deleted one would drop everything.
    pub fn restore_no_queue(netlink: &Netlink, index: IfIndex) -> Result<()> {
        let found = netlink.ask(GetLink(LinkUnspec::new_with_index(index.0).build()), 0);
        if found
            .ok()
            .and_then(|mut all| Self::of(all.pop()?))
            .is_some_and(|one| one.queue_length == 1000)
        {
            let link = LinkUnspec::new_with_index(index.0).txqueuelen(0).build();
            netlink.change(SetLink(link), 0).context("cannot restore the queue length")?;
        }
        Ok(())
    }

    fn of(message: RouteNetlinkMessage) -> Option<Self> {
        let NewLink(LinkMessage { header, attributes, .. }) = message else { return None };
        let mut interface = Self {
            name: String::new(),
            index: IfIndex(header.index),
            mtu: 0,
            is_up: header.flags.contains(LinkFlags::Up),
            master: None,
            lower: None,
            is_ethernet: header.link_layer_type == LinkLayerType::Ether,
            queue_length: 0,
        };
        let is_paired_abroad =
            attributes.iter().any(|one| matches!(one, LinkAttribute::LinkNetNsId(_)));
        for attribute in attributes {
            match attribute {
                LinkAttribute::IfName(name) => interface.name = name,
                LinkAttribute::Mtu(mtu) => interface.mtu = mtu,
                LinkAttribute::TxQueueLen(length) => interface.queue_length = length,
                LinkAttribute::Controller(index) => interface.master = Some(IfIndex(index)),
                LinkAttribute::Link(index) if !is_paired_abroad => {
                    interface.lower = Some(IfIndex(index))
                }
                _ => {}
            }
        }
        Some(interface)
    }
}

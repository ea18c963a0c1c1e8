//! The broker's interface, and whether it is ours to shape.

use std::io::ErrorKind;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use anyhow::{Context, Result, bail, ensure};
use rtnetlink::LinkUnspec;
use rtnetlink::packet_route::RouteNetlinkMessage::{GetLink, NewLink, SetLink};
use rtnetlink::packet_route::link::{LinkAttribute, LinkLayerType, LinkMessage};

use super::netlink::{IfIndex, Netlink};
use super::{htb, veth};

pub struct Interface {
    pub name: String,
    pub index: IfIndex,
    pub mtu: u32,
    is_ethernet: bool,
    queue_length: u32,
}

/// While this lives, no other process of ours touches the interface.
pub struct Claim(#[expect(dead_code, reason = "holding the socket is the claim")] UnixDatagram);

impl Interface {
    pub async fn all(netlink: &Netlink) -> Result<Vec<Self>> {
        let links = netlink
            .dump(GetLink(LinkMessage::default()))
            .await
            .context("cannot list the interfaces")?;
        Ok(links
            .into_iter()
            .filter_map(|link| if let NewLink(link) = link { Some(Self::from(link)) } else { None })
            .collect())
    }

    pub async fn find(netlink: &Netlink, name: &str) -> Result<Self> {
        let (mut found, others): (Vec<_>, Vec<_>) =
            Self::all(netlink).await?.into_iter().partition(|one| one.name == name);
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

    /// An abstract socket's name is unique in its network namespace, and dies with its process.
    pub fn claim(&self) -> Result<Claim> {
        let address = SocketAddr::from_abstract_name(format!("kafka-enforcer/{}", self.index.0))?;
        match UnixDatagram::bind_addr(&address) {
            Err(error) if error.kind() == ErrorKind::AddrInUse => bail!(
                "another kafka-enforcer is running on {}: stop it with `kafka-enforcer detach` and its `--state-dir`",
                self.name
            ),
            socket => Ok(Claim(socket.context("cannot claim the interface")?)),
        }
    }

    pub async fn ensure_no_foreign_qdisc(&self, netlink: &Netlink) -> Result<()> {
        let name = &self.name;
        match htb::foreign_qdisc(netlink, self.index).await? {
            None => Ok(()),
            Some(qdisc) => bail!(
                "{name} has a root qdisc that someone else configured ({qdisc}), and ours would replace it: \
                 if it is not needed, remove it with `tc qdisc del dev {name} root`"
            ),
        }
    }

    /// Adding a qdisc to a virtual device with a queue length of zero sets that to 1,000.
    pub async fn restore_queue_length(&self, netlink: &Netlink) -> Result<()> {
        if self.queue_length == 0 {
            let link = LinkUnspec::new_with_index(self.index.0).txqueuelen(0).build();
            netlink.change(SetLink(link), 0).await.context("cannot restore the queue length")?;
        }
        Ok(())
    }
}

impl From<LinkMessage> for Interface {
    fn from(link: LinkMessage) -> Self {
        let (mut name, mut mtu, mut queue_length) = (String::new(), 0, 0);
        for attribute in link.attributes {
            match attribute {
                LinkAttribute::IfName(value) => name = value,
                LinkAttribute::Mtu(value) => mtu = value,
                LinkAttribute::TxQueueLen(value) => queue_length = value,
                _ => {}
            }
        }
        let is_ethernet = link.header.link_layer_type == LinkLayerType::Ether;
        Self { name, index: IfIndex(link.header.index), mtu, is_ethernet, queue_length }
    }
}

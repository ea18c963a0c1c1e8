//! The network: clients ↔ router ↔ broker, where the router's two links are the bottleneck.
//!
//! It routes and does not bridge: a bridged packet keeps its sender's socket, which gives
//! back-pressure that a real network lacks.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::mount::{MountFlags, MountPropagationFlags, mount, mount_change};
use rustix::thread::{UnshareFlags, unshare_unsafe};

use crate::namespace::Namespace;

pub const BROKER_V4: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 77, 2, 2));
pub const CLIENT_V4: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 77, 1, 2));
pub const BROKER_V6: IpAddr = IpAddr::V6(Ipv6Addr::new(0xfd77, 2, 0, 0, 0, 0, 0, 2));
/// The lab mounts its own, which no other process sees.
const SCRATCH: &str = "/dev/shm";
pub const PINS: &str = "/sys/fs/bpf";

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Link {
    pub megabits: u32,
    pub queue_bytes: u32,
    pub congestion: &'static str,
}

impl Default for Link {
    fn default() -> Self {
        Self { megabits: 400, queue_bytes: 2_000_000, congestion: "cubic" }
    }
}

/// Belongs to the thread that made it: its files and processes end with that thread.
pub struct Lab {
    pub link: Link,
    pub clients: Namespace,
    pub router: Namespace,
    pub broker: Namespace,
    dir: PathBuf,
}

impl Lab {
    pub fn new(link: Link) -> Result<Self> {
        let lab = Self::unconnected(link)?;
        forward(&lab.router)?;
        lab.connect(&lab.clients, "clients", 1, 2)?;
        lab.connect(&lab.broker, "broker", 2, 1)?;
        Ok(lab)
    }

    /// The clients and the broker on one veth pair, with no router and so no bottleneck.
    pub fn back_to_back() -> Result<Self> {
        let lab = Self::unconnected(Link { megabits: 200_000, ..Link::default() })?;
        let pair =
            format!("ip link add name eth0 type veth peer name eth0 netns {}", lab.clients.path());
        lab.broker.run(&pair)?;
        for (host, address) in [(&lab.clients, CLIENT_V4), (&lab.broker, BROKER_V4)] {
            host.run(&format!("ip address add {address}/16 dev eth0"))?;
            host.run("ip link set dev eth0 up")?;
        }
        // Kafka listens there too.
        lab.broker.run(&format!("ip address add {BROKER_V6}/64 dev eth0 nodad"))?;
        Ok(lab)
    }

    fn unconnected(link: Link) -> Result<Self> {
        // SAFETY: the file table stays shared.
        unsafe { unshare_unsafe(UnshareFlags::NEWNS | UnshareFlags::FS) }
            .context("the lab needs root")?;
        mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
        mount("lab", SCRATCH, "tmpfs", MountFlags::empty(), None)?;
        // What a killed daemon has pinned goes with the lab.
        mount("bpf", PINS, "bpf", MountFlags::empty(), None)?;

        let (clients, router, broker) = (Namespace::new()?, Namespace::new()?, Namespace::new()?);
        Ok(Self { link, clients, router, broker, dir: SCRATCH.into() })
    }

    /// The host gets `eth0` with 10.77.NET.2 and fd77:NET::2, and a route to the other network only.
    pub fn connect(&self, host: &Namespace, port: &str, net: u8, other: u8) -> Result<()> {
        for namespace in [host, &self.router] {
            namespace
                .enter(|| Ok(std::fs::write("/proc/sys/net/ipv6/conf/default/accept_dad", "0")?))?;
        }
        self.router.run(&format!(
            "ip link add name {port} type veth peer name eth0 netns {}",
            host.path()
        ))?;
        for (namespace, device, last) in [(&self.router, port, 1), (host, "eth0", 2)] {
            namespace.run(&format!("ip address add 10.77.{net}.{last}/24 dev {device}"))?;
            namespace.run(&format!("ip address add fd77:{net}::{last}/64 dev {device} nodad"))?;
            namespace.run(&format!("ip link set dev {device} up"))?;
        }
        self.apply_link(host, port, net, other)
    }

    fn apply_link(&self, host: &Namespace, port: &str, net: u8, other: u8) -> Result<()> {
        let Link { megabits, congestion, .. } = self.link;
        for route in [
            format!("10.77.{other}.0/24 via 10.77.{net}.1"),
            format!("fd77:{other}::/64 via fd77:{net}::1"),
        ] {
            host.run(&format!("ip route replace {route} congctl {congestion}"))?;
        }
        self.throttle(port, megabits)
    }

    /// A further broker at 10.77.NET.2, with files of its own. It has a router of its own too,
    /// whose devices `broker` and `up` are the two directions of its link.
    pub fn branch(&self, net: u8, link: Link) -> Result<Self> {
        let (router, broker, dir) =
            (Namespace::new()?, Namespace::new()?, self.path(&format!("net-{net}")));
        std::fs::create_dir(&dir)?;
        let branch = Self { link, clients: self.clients.clone(), router, broker, dir };
        forward(&branch.router)?;
        branch.connect(&branch.broker, "broker", net, 1)?;
        let (near, far) = (format!("10.78.{net}.1"), format!("10.78.{net}.2"));
        for (namespace, line) in [
            (
                &self.router,
                format!(
                    "link add name b{net} type veth peer name up netns {}",
                    branch.router.path()
                ),
            ),
            (&self.router, format!("address add {near}/24 dev b{net}")),
            (&self.router, format!("link set dev b{net} up")),
            (&self.router, format!("route add 10.77.{net}.0/24 via {far}")),
            (&branch.router, format!("address add {far}/24 dev up")),
            (&branch.router, "link set dev up up".into()),
            (&branch.router, format!("route add default via {near}")),
            (
                &branch.broker,
                format!("route add 10.77.0.0/16 via 10.77.{net}.1 congctl {}", link.congestion),
            ),
            (
                &self.clients,
                format!("route add 10.77.{net}.0/24 via 10.77.1.1 congctl {}", link.congestion),
            ),
        ] {
            namespace.run(&format!("ip {line}"))?;
        }
        branch.throttle("up", link.megabits).map(|()| branch)
    }

    /// Changes the router's two links, and the congestion control of new connections.
    pub fn relink(&mut self, link: Link) -> Result<()> {
        self.link = link;
        self.apply_link(&self.clients, "clients", 1, 2)?;
        self.apply_link(&self.broker, "broker", 2, 1)
    }

    /// Sets the speed of one of the router's devices.
    pub fn throttle(&self, device: &str, megabits: u32) -> Result<()> {
        // The bucket takes a whole 64 KiB aggregate, which TBF would otherwise cut up.
        let queue = self.link.queue_bytes;
        let line = format!(
            "tc qdisc replace dev {device} root tbf rate {megabits}mbit burst 100000 limit {queue}"
        );
        self.router.run(&line).map(drop)
    }

    /// Gives the clients another address, 10.77.1.HOST.
    pub fn source(&self, host: u8) -> Result<IpAddr> {
        self.clients.run(&format!("ip address replace 10.77.1.{host}/24 dev eth0"))?;
        Ok([10, 77, 1, host].into())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.join(name)
    }

    /// What an operator sees of the broker's interfaces, qdiscs and pins.
    pub fn broker_state(&self) -> Result<String> {
        let state = self.broker.run("ip -details link")? + &self.broker.run("tc qdisc")?;
        Ok(format!("{state}{:#?}", pins()))
    }
}

fn forward(router: &Namespace) -> Result<()> {
    router.enter(|| {
        std::fs::write("/proc/sys/net/ipv4/ip_forward", "1")?;
        Ok(std::fs::write("/proc/sys/net/ipv6/conf/all/forwarding", "1")?)
    })
}

/// Every file and folder that the enforcer has in the BPF file system, sorted.
pub fn pins() -> Vec<PathBuf> {
    let top = Path::new(PINS).join("kafka-enforcer");
    let (mut all, mut next) = (Vec::from_iter(top.exists().then_some(top)), 0);
    while let Some(path) = all.get(next) {
        all.extend(std::fs::read_dir(path).into_iter().flatten().flatten().map(|one| one.path()));
        next += 1;
    }
    all.sort();
    all
}

/// The one whose name starts like this.
pub fn pin(name: &str) -> Result<PathBuf> {
    let is_it = |path: &PathBuf| {
        path.file_name().is_some_and(|file| file.to_string_lossy().starts_with(name))
    };
    pins().into_iter().find(is_it).with_context(|| format!("{name} is not pinned"))
}

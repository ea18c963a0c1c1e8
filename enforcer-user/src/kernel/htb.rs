//! HTB's classes: which a shape needs, and their messages.
//!
//! Each class is an HTB node. One that holds connections has three leaves below it. The qdisc has
//! no default class: what our programs did not steer, or steered to a class that is gone, is sent at
//! once.

use anyhow::{Context, Result};
use bytemuck::{Pod, Zeroable};
use rtnetlink::packet_core::{NLM_F_CREATE, NLM_F_DUMP, NLM_F_EXCL, NLM_F_REPLACE};
use rtnetlink::packet_route::RouteNetlinkMessage::{
    DelTrafficClass, GetTrafficClass, NewQueueDiscipline, NewTrafficClass,
};
use rtnetlink::packet_route::tc::{TcAttribute, TcHandle, TcMessage};

use super::netlink::{IfIndex, Netlink};
use super::seats::{Seat, Seats};
use super::tc::{self, Qdisc, Reply, TCA_OPTIONS, nla, option};
use crate::model::{Allowance, Bytes, ClassId, Rate, Shape, framed};

/// "KE". A root qdisc with this handle is ours.
const MAJOR: u16 = 0x4b45;
pub const QDISC: TcHandle = TcHandle { major: MAJOR, minor: 0 };
const LINK: Minor = Minor(1);
/// A leaf's queue takes the leaf's number as its own handle, so `MAJOR` must fall on a node.
const FIRST_MINOR: u16 = 0x11;
const _: () = assert!((MAJOR - FIRST_MINOR) % 4 == Part::Node as u16);
/// Packets, for the queues that empty at once.
const SHORT_QUEUE: u32 = 10_000;

// From linux/pkt_sched.h.
const TCA_HTB_PARMS: u16 = 1;
const TCA_HTB_INIT: u16 = 2;
const TCA_HTB_DIRECT_QLEN: u16 = 5;
const TCA_HTB_RATE64: u16 = 6;
const TCA_HTB_CEIL64: u16 = 7;
const TC_LINKLAYER_ETHERNET: u8 = 1;
const HTB_VERSION: u32 = 3;
const TICKS_PER_SECOND: u128 = 1_000_000_000 / 64;

#[derive(Clone, Copy)]
pub enum Part {
    Node,
    Green,
    Borrowing,
    Standby,
}

/// An HTB class's number. Zero is the qdisc itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Minor(u16);

impl Minor {
    pub fn of(seat: Seat, part: Part) -> Self {
        Self(FIRST_MINOR + seat.0 as u16 * 4 + part as u16)
    }

    pub fn seat(self) -> Option<Seat> {
        Some(Seat(u32::from(self.0.checked_sub(FIRST_MINOR)? / 4)))
    }

    pub fn queue_handle(self) -> TcHandle {
        TcHandle { major: self.0, minor: 0 }
    }

    pub fn handle(self) -> TcHandle {
        TcHandle { major: MAJOR, minor: self.0 }
    }
}

/// `struct tc_ratespec`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct RateSpec {
    cell_log: u8,
    link_layer: u8,
    overhead: u16,
    cell_align: i16,
    mpu: u16,
    rate: u32,
}

/// `struct tc_htb_opt`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct ClassOptions {
    rate: RateSpec,
    ceil: RateSpec,
    buffer: u32,
    cbuffer: u32,
    quantum: u32,
    level: u32,
    prio: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Class {
    pub minor: Minor,
    pub parent: Minor,
    assured: Allowance,
    ceiling: Allowance,
    quantum: Bytes,
    prio: u32,
    /// A leaf's kind of queue, and its size in that kind's unit.
    pub queue: Option<(&'static str, u32)>,
}

impl Class {
    /// Only a borrowing leaf's quantum and priority matter.
    fn plain(minor: Minor, parent: Minor, assured: Allowance, ceiling: Allowance) -> Self {
        Self { minor, parent, assured, ceiling, quantum: Bytes(1 << 16), prio: 0, queue: None }
    }

    pub fn link(shape: &Shape) -> Self {
        Self::plain(LINK, Minor(0), shape.link, shape.link)
    }

    /// One that is no longer needed, and borrows what it can to empty.
    pub fn draining(shape: &Shape, minor: Minor, parent: Minor) -> Self {
        Self::plain(minor, parent, Allowance::default(), open(shape))
    }

    /// A class's node, and then its leaves.
    pub fn all_of(shape: &Shape, seats: &Seats, id: ClassId) -> impl Iterator<Item = Self> + use<> {
        let (class, minor) = (&shape.classes[id.index()], |part| Minor::of(seats.of(id), part));
        let parent = class.parent.map_or(LINK, |parent| Minor::of(seats.of(parent), Part::Node));
        let node = Self::plain(minor(Part::Node), parent, class.assured, class.ceiling);
        // A node's ceiling may have been raised for small packets when the daemon died.
        let lineage =
            std::iter::successors(Some(class), |one| Some(&shape.classes[one.parent?.index()]));
        let burst = lineage.filter_map(|one| Some(one.peak?.burst)).max();
        let within_limits = burst.map(|burst| Allowance {
            rate: framed(class.fastest),
            burst: Bytes(framed(Rate(burst.0)).0),
        });
        let leaves = class.queue.map(|queue| {
            // The meter bounds what enters the green leaf, so HTB need never hold it back.
            let green = Self {
                queue: Some(("pfifo", SHORT_QUEUE)),
                ..Self::plain(minor(Part::Green), node.minor, open(shape), open(shape))
            };
            // With no rate of its own, it cannot add to the borrowing leaf's beyond their limit.
            let standby = Self {
                minor: minor(Part::Standby),
                assured: Allowance::default(),
                ceiling: within_limits.unwrap_or(open(shape)),
                quantum: queue.quantum,
                prio: id.precedence() as u32,
                queue: Some(("bfifo", queue.size.0 as u32)),
                ..green
            };
            let borrowing = Self {
                minor: minor(Part::Borrowing),
                assured: queue.assured,
                ceiling: queue.tuning.ceiling.unwrap_or(open(shape)),
                quantum: queue.tuning.quantum,
                ..standby
            };
            [green, borrowing, standby]
        });
        [node].into_iter().chain(leaves.into_iter().flatten())
    }

    /// Creates it or changes it. A change keeps what it has queued.
    pub fn put(&self, netlink: &Netlink, device: IfIndex) -> Result<()> {
        // HTB refuses a rate of zero.
        let rate = |allowance: Allowance| allowance.rate.max(Rate(1)).0;
        let narrow = |value: u128| u32::try_from(value).unwrap_or(u32::MAX);
        let spec = |allowance| RateSpec {
            link_layer: TC_LINKLAYER_ETHERNET,
            rate: narrow(rate(allowance).into()),
            ..RateSpec::zeroed()
        };
        let ticks = |allowance: Allowance| {
            (u128::from(allowance.burst.0) * TICKS_PER_SECOND)
                .checked_div(allowance.rate.0.into())
                .map_or(0, narrow)
        };
        let options = ClassOptions {
            rate: spec(self.assured),
            ceil: spec(self.ceiling),
            buffer: ticks(self.assured),
            cbuffer: ticks(self.ceiling),
            quantum: narrow(self.quantum.0.into()),
            level: 0,
            prio: self.prio,
        };
        let options = vec![
            option(TCA_HTB_PARMS, &options),
            option(TCA_HTB_RATE64, &rate(self.assured)),
            option(TCA_HTB_CEIL64, &rate(self.ceiling)),
        ];
        let class = tc::address(device, self.minor.handle(), self.parent.handle());
        let class = tc::with_options(class, "htb", TcAttribute::Options(options));
        netlink
            .change(NewTrafficClass(class), NLM_F_CREATE)
            .with_context(|| format!("cannot set the HTB class {}", self.minor.handle()))
    }

    /// Likewise its queue, if it is a leaf.
    pub fn put_queue(&self, netlink: &Netlink, device: IfIndex) -> Result<()> {
        let Some((kind, limit)) = self.queue else { return Ok(()) };
        let fifo = tc::address(device, self.minor.queue_handle(), self.minor.handle());
        let fifo = tc::with_options(fifo, kind, TcAttribute::Other(nla(TCA_OPTIONS, &limit)));
        netlink
            .change(NewQueueDiscipline(fifo), NLM_F_CREATE | NLM_F_REPLACE)
            .context("cannot add a queue")
    }
}

/// More than the link can carry.
fn open(shape: &Shape) -> Allowance {
    Allowance { rate: shape.link.rate + shape.link.rate, burst: Bytes(shape.link.rate.0) }
}

/// A root qdisc, as far as we are concerned.
pub enum Root {
    Ours(tc::Load),
    /// The kernel's own choice, which alone has no handle. It comes back when ours is removed.
    Default,
    /// With its kind and handle.
    Foreign(String),
}

impl Root {
    pub fn of(netlink: &Netlink, device: IfIndex) -> Self {
        tc::qdisc(netlink, device, TcHandle::ROOT).map_or(Self::Default, Self::from)
    }
}

impl From<Qdisc> for Root {
    fn from(Qdisc { kind, handle, load }: Qdisc) -> Self {
        match handle {
            QDISC if kind == "htb" => Self::Ours(load),
            TcHandle::UNSPEC => Self::Default,
            _ => Self::Foreign(format!("{} {:x}:", kind.escape_debug(), handle.major)),
        }
    }
}

/// Replaces a foreign root only if told to.
pub fn add_root(netlink: &Netlink, device: IfIndex, replace: bool) -> Result<()> {
    // `struct tc_htb_glob`: version, rate2quantum, default class, and two unused words.
    let options = vec![
        option(TCA_HTB_INIT, &[HTB_VERSION, 10, 0, 0, 0]),
        option(TCA_HTB_DIRECT_QLEN, &SHORT_QUEUE),
    ];
    let qdisc = tc::address(device, QDISC, TcHandle::ROOT);
    let qdisc = tc::with_options(qdisc, "htb", TcAttribute::Options(options));
    netlink
        .change(
            NewQueueDiscipline(qdisc),
            NLM_F_CREATE | if replace { NLM_F_REPLACE } else { NLM_F_EXCL },
        )
        .context("cannot add an HTB qdisc (the kernel needs CONFIG_NET_SCH_HTB)")
}

/// True if there was one of ours.
pub fn remove_root(netlink: &Netlink, device: IfIndex) -> Result<bool> {
    let Root::Ours(_) = Root::of(netlink, device) else { return Ok(false) };
    tc::remove_qdisc(netlink, device, QDISC, TcHandle::ROOT).map(|()| true)
}

/// Fails while the class has children, and drops what it has queued.
pub fn remove_class(netlink: &Netlink, device: IfIndex, minor: Minor) -> std::io::Result<()> {
    netlink.change(DelTrafficClass(tc::address(device, minor.handle(), TcHandle::UNSPEC)), 0)
}

/// Gives `each` every class's number, its parent's, and its reply.
pub fn scan(
    netlink: &Netlink,
    device: IfIndex,
    mut each: impl FnMut(Minor, Minor, Reply),
) -> Result<()> {
    let class = |reply: &[u8]| {
        let (reply, minor) = (Reply(reply), |handle: TcHandle| Minor(handle.minor));
        let parent = if reply.parent() == TcHandle::ROOT { QDISC } else { reply.parent() };
        if reply.handle().major == MAJOR {
            each(minor(reply.handle()), minor(parent), reply);
        }
    };
    netlink
        .scan(GetTrafficClass(TcMessage::with_index(device.0 as i32)), NLM_F_DUMP, class)
        .context("cannot read the HTB classes")
}

//! The HTB tree, over netlink.
//!
//! Each class is an HTB node. One that holds connections has a green and a borrowing leaf below it.
//! The qdisc has no default class: what our programs did not steer is sent at once, so a tree that
//! a killed daemon left behind holds nothing back.

use anyhow::{Context, Result, bail};
use bytemuck::{Pod, Zeroable};
use rtnetlink::packet_core::{DefaultNla, NLM_F_CREATE, NLM_F_EXCL, NLM_F_REPLACE};
use rtnetlink::packet_route::RouteNetlinkMessage::{
    DelQueueDiscipline, GetQueueDiscipline, GetTrafficClass, NewQueueDiscipline, NewTrafficClass,
};
use rtnetlink::packet_route::tc::{TcAttribute, TcHandle, TcMessage, TcOption, TcStats2};

use super::netlink::{IfIndex, Netlink};
use crate::model::{Allowance, Bytes, ClassId, Rate, Shape};

/// "KE". A root qdisc with this handle is ours.
const MAJOR: u16 = 0x4b45;
pub const QDISC: TcHandle = TcHandle { major: MAJOR, minor: 0 };
const LINK: TcHandle = TcHandle { major: MAJOR, minor: 1 };
const FIRST_MINOR: u16 = 0x10;
const NEW: u16 = NLM_F_CREATE | NLM_F_EXCL;
/// Packets, for the queues that empty at once.
const SHORT_QUEUE: u32 = 10_000;

// From linux/pkt_sched.h and linux/rtnetlink.h.
const TCA_OPTIONS: u16 = 2;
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
}

pub fn handle(class: ClassId, part: Part) -> TcHandle {
    TcHandle { major: MAJOR, minor: FIRST_MINOR + class.0 as u16 * 4 + part as u16 }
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

struct HtbClass {
    handle: TcHandle,
    parent: TcHandle,
    assured: Allowance,
    ceiling: Allowance,
    quantum: Bytes,
    prio: u32,
}

impl HtbClass {
    /// Only a borrowing leaf's quantum and priority matter.
    fn plain(handle: TcHandle, parent: TcHandle, assured: Allowance, ceiling: Allowance) -> Self {
        Self { handle, parent, assured, ceiling, quantum: Bytes(1 << 16), prio: 0 }
    }

    fn node(shape: &Shape, id: ClassId) -> Self {
        let class = &shape.classes[id.index()];
        let parent = class.parent.map_or(LINK, |parent| handle(parent, Part::Node));
        Self::plain(handle(id, Part::Node), parent, class.assured, class.ceiling)
    }

    /// Leaves have no ceiling of their own: their node's counts both.
    fn leaf(shape: &Shape, id: ClassId, part: Part) -> Self {
        let open =
            Allowance { rate: shape.link.rate + shape.link.rate, burst: Bytes(shape.link.rate.0) };
        Self::plain(handle(id, part), handle(id, Part::Node), open, open)
    }

    fn borrowing(shape: &Shape, id: ClassId) -> Result<Self> {
        let queue = shape.classes[id.index()].queue.context("only a leaf has turns")?;
        let (assured, quantum, prio) = (queue.assured, queue.quantum, id.precedence() as u32);
        Ok(Self { assured, quantum, prio, ..Self::leaf(shape, id, Part::Borrowing) })
    }

    async fn put(&self, netlink: &Netlink, device: IfIndex, flags: u16) -> Result<()> {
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
        let class = message(device, self.handle, self.parent, "htb", TcAttribute::Options(options));
        netlink
            .change(NewTrafficClass(class), flags)
            .await
            .with_context(|| format!("cannot set HTB class {}", self.handle))
    }
}

fn nla(kind: u16, value: &impl Pod) -> DefaultNla {
    DefaultNla::new(kind, bytemuck::bytes_of(value).to_vec())
}

fn option(kind: u16, value: &impl Pod) -> TcOption {
    TcOption::Other(nla(kind, value))
}

fn message(
    device: IfIndex,
    handle: TcHandle,
    parent: TcHandle,
    kind: &str,
    options: TcAttribute,
) -> TcMessage {
    let mut message = TcMessage::with_index(device.0 as i32);
    (message.header.handle, message.header.parent) = (handle, parent);
    message.attributes = vec![TcAttribute::Kind(kind.into()), options];
    message
}

pub async fn build(netlink: &Netlink, device: IfIndex, shape: &Shape) -> Result<()> {
    // `struct tc_htb_glob`: version, rate2quantum, default class, and two unused words.
    let options = vec![
        option(TCA_HTB_INIT, &[HTB_VERSION, 10, 0, 0, 0]),
        option(TCA_HTB_DIRECT_QLEN, &SHORT_QUEUE),
    ];
    let qdisc = message(device, QDISC, TcHandle::ROOT, "htb", TcAttribute::Options(options));
    netlink
        .change(NewQueueDiscipline(qdisc), NEW)
        .await
        .context("cannot add an HTB qdisc (the kernel needs CONFIG_NET_SCH_HTB)")?;
    HtbClass::plain(LINK, QDISC, shape.link, shape.link).put(netlink, device, NEW).await?;

    for id in (0..shape.classes.len() as u32).map(ClassId) {
        add(netlink, device, shape, id).await?;
    }
    Ok(())
}

pub async fn add(netlink: &Netlink, device: IfIndex, shape: &Shape, id: ClassId) -> Result<()> {
    HtbClass::node(shape, id).put(netlink, device, NEW).await?;
    let Some(queue) = shape.classes[id.index()].queue else { return Ok(()) };
    // The meter bounds what enters the green leaf, so HTB need never hold it back.
    let green = HtbClass::leaf(shape, id, Part::Green);
    for (leaf, kind, limit) in [
        (green, "pfifo", SHORT_QUEUE),
        (HtbClass::borrowing(shape, id)?, "bfifo", queue.size.0 as u32),
    ] {
        leaf.put(netlink, device, NEW).await?;
        let limit = TcAttribute::Other(nla(TCA_OPTIONS, &limit));
        let fifo = message(device, TcHandle::UNSPEC, leaf.handle, kind, limit);
        netlink
            .change(NewQueueDiscipline(fifo), NLM_F_CREATE | NLM_F_REPLACE)
            .await
            .context("cannot add a queue")?;
    }
    Ok(())
}

pub async fn set_link(netlink: &Netlink, device: IfIndex, link: Allowance) -> Result<()> {
    HtbClass::plain(LINK, QDISC, link, link).put(netlink, device, 0).await
}

/// Brings a class's ceiling in line with `shape`.
pub async fn set_ceiling(
    netlink: &Netlink,
    device: IfIndex,
    shape: &Shape,
    id: ClassId,
) -> Result<()> {
    HtbClass::node(shape, id).put(netlink, device, 0).await
}

/// Likewise its quantum.
pub async fn set_quantum(
    netlink: &Netlink,
    device: IfIndex,
    shape: &Shape,
    id: ClassId,
) -> Result<()> {
    HtbClass::borrowing(shape, id)?.put(netlink, device, 0).await
}

/// What HTB counts of a class, or of the whole tree.
#[derive(Clone, Copy, Default)]
pub struct Queue {
    pub backlog: Bytes,
    pub drops: u64,
}

impl Queue {
    fn of(message: &TcMessage) -> Self {
        let mut queue = Self::default();
        let stats = message.attributes.iter().filter_map(|one| {
            if let TcAttribute::Stats2(stats) = one { Some(stats) } else { None }
        });
        for stat in stats.flatten() {
            if let TcStats2::Queue(counts) = stat {
                (queue.backlog, queue.drops) = (Bytes(counts.backlog.into()), counts.drops.into());
            }
        }
        queue
    }
}

/// One message, however large the tree.
pub async fn read_whole(netlink: &Netlink, device: IfIndex) -> Result<Queue> {
    let mut root = TcMessage::with_index(device.0 as i32);
    root.header.parent = TcHandle::ROOT;
    match netlink.get(GetQueueDiscipline(root)).await {
        Ok(Some(NewQueueDiscipline(qdisc))) if is_ours(&qdisc) => Ok(Queue::of(&qdisc)),
        _ => bail!("its qdisc or device has been removed: restart the daemon to shape it again"),
    }
}

/// By class id.
pub async fn read_classes(
    netlink: &Netlink,
    device: IfIndex,
    classes: usize,
) -> Result<Vec<Queue>> {
    let mut queues = vec![Queue::default(); classes];
    let dump = netlink.dump(GetTrafficClass(TcMessage::with_index(device.0 as i32))).await;
    for class in dump.context("cannot read the HTB classes")? {
        let NewTrafficClass(class) = class else { continue };
        let Some(number) = class.header.handle.minor.checked_sub(FIRST_MINOR) else { continue };
        let Some(sum) = queues.get_mut(usize::from(number / 4)) else { continue };
        if number % 4 != Part::Node as u16 {
            let leaf = Queue::of(&class);
            sum.backlog.0 += leaf.backlog.0;
            sum.drops += leaf.drops;
        }
    }
    Ok(queues)
}

async fn root_qdiscs(netlink: &Netlink) -> Result<Vec<TcMessage>> {
    let qdiscs = netlink
        .dump(GetQueueDiscipline(TcMessage::default()))
        .await
        .context("cannot list the qdiscs")?;
    let root = |message| match message {
        NewQueueDiscipline(qdisc) if qdisc.header.parent == TcHandle::ROOT => Some(qdisc),
        _ => None,
    };
    Ok(qdiscs.into_iter().filter_map(root).collect())
}

fn kind(qdisc: &TcMessage) -> &str {
    let kind = qdisc
        .attributes
        .iter()
        .find_map(|one| if let TcAttribute::Kind(kind) = one { Some(kind) } else { None });
    kind.map_or("", String::as_str)
}

fn is_ours(qdisc: &TcMessage) -> bool {
    qdisc.header.handle == QDISC && kind(qdisc) == "htb"
}

/// The devices that have our qdisc.
pub async fn devices(netlink: &Netlink) -> Result<Vec<IfIndex>> {
    Ok(root_qdiscs(netlink)
        .await?
        .iter()
        .filter(|qdisc| is_ours(qdisc))
        .map(|qdisc| IfIndex(qdisc.header.index as u32))
        .collect())
}

/// A root qdisc that is neither ours nor the kernel's default, which alone has no handle.
pub async fn foreign_qdisc(netlink: &Netlink, device: IfIndex) -> Result<Option<String>> {
    let is_foreign = |qdisc: &TcMessage| {
        qdisc.header.index as u32 == device.0
            && qdisc.header.handle != TcHandle::UNSPEC
            && !is_ours(qdisc)
    };
    let qdisc = root_qdiscs(netlink).await?.into_iter().find(is_foreign);
    Ok(qdisc.map(|qdisc| format!("{} {:x}:", kind(&qdisc), qdisc.header.handle.major)))
}

/// Removes our qdisc, whereupon the kernel puts back its default. True if there was one.
pub async fn remove(netlink: &Netlink, device: IfIndex) -> Result<bool> {
    if !devices(netlink).await?.contains(&device) {
        return Ok(false);
    }
    let mut qdisc = TcMessage::with_index(device.0 as i32);
    (qdisc.header.handle, qdisc.header.parent) = (QDISC, TcHandle::ROOT);
    netlink.change(DelQueueDiscipline(qdisc), 0).await.context("cannot remove the HTB qdisc")?;
    Ok(true)
}

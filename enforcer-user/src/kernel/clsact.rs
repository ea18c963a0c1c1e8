//! Attaches a program as a filter of the clsact qdisc, on kernels that have no tcx.

use std::os::fd::{AsRawFd, BorrowedFd};

use anyhow::{Context, Result, ensure};
use rtnetlink::packet_core::{DefaultNla, NLM_F_CREATE, NLM_F_DUMP, NLM_F_EXCL};
use rtnetlink::packet_route::RouteNetlinkMessage::{
    DelTrafficFilter, GetTrafficFilter, NewQueueDiscipline, NewTrafficFilter,
};
use rtnetlink::packet_route::tc::{TcAttribute, TcHandle, TcMessage, TcOption};

use super::netlink::{IfIndex, Netlink, word};
use super::tc::{self, Reply, option};

const QDISC: TcHandle = TcHandle { major: 0xffff, minor: 0 };
/// "KE". A BPF filter with this handle is ours.
const HANDLE: TcHandle = TcHandle { major: 0, minor: 0x4b45 };
/// A filter's name tells a later daemon whether the qdisc came with it.
const NAMES: [&[u8]; 2] = [b"kafka-enforcer\0", b"kafka-enforcer-with-clsact\0"];

// From linux/pkt_cls.h and linux/if_ether.h.
const TCA_BPF_FD: u16 = 6;
const TCA_BPF_NAME: u16 = 7;
const TCA_BPF_FLAGS: u16 = 8;
const TCA_BPF_ID: u16 = 11;
const ACT_DIRECT: u32 = 1;
const ALL_PROTOCOLS: u32 = 3u16.to_be() as u32;

pub struct Filter {
    pub priority: u32,
    pub is_ours: bool,
    program: u32,
    /// Filters of one priority must agree in kind and protocol.
    is_like_ours: bool,
    owns_qdisc: bool,
}

fn address(device: IfIndex, incoming: bool, handle: TcHandle, priority: u32) -> TcMessage {
    let minor = if incoming { TcHandle::MIN_INGRESS } else { TcHandle::MIN_EGRESS };
    let mut message = tc::address(device, handle, TcHandle { minor, ..QDISC });
    message.header.info = if priority == 0 { 0 } else { priority << 16 | ALL_PROTOCOLS };
    message
}

/// In the order in which they run.
pub fn filters(netlink: &Netlink, device: IfIndex, incoming: bool) -> Result<Vec<Filter>> {
    let mut filters = Vec::new();
    let each = |reply: &[u8]| {
        let reply = Reply(reply);
        let is_like_ours = reply.kind() == "bpf" && reply.info() & 0xffff == ALL_PROTOCOLS;
        // Each priority also has a heading, with no handle.
        filters.extend((reply.handle() != TcHandle::UNSPEC).then(|| Filter {
            priority: reply.info() >> 16,
            is_ours: is_like_ours && reply.handle() == HANDLE,
            program: word(reply.option(TCA_BPF_ID), 0),
            is_like_ours,
            owns_qdisc: reply.option(TCA_BPF_NAME) == NAMES[1],
        }));
    };
    let request = GetTrafficFilter(address(device, incoming, TcHandle::UNSPEC, 0));
    netlink.scan(request, NLM_F_DUMP, each).context("cannot list the tc filters")?;
    Ok(filters)
}

/// Attaches `program`, whose id is given with it, or swaps it in. True if none of ours was there.
pub fn attach(
    netlink: &Netlink,
    device: IfIndex,
    incoming: bool,
    (program, id): (BorrowedFd, u32),
) -> Result<bool> {
    let found = filters(netlink, device, incoming)?;
    let ours = found.iter().find(|filter| filter.is_ours);
    if ours.is_some_and(|ours| ours.program == id) {
        return Ok(false);
    }
    let owns_qdisc = add_qdisc(netlink, device)? || owns_qdisc(netlink, device)?;
    // Within a priority, the newest runs first.
    let fits =
        |priority: &u32| found.iter().all(|one| one.priority != *priority || one.is_like_ours);
    let priority = ours.map(|ours| ours.priority).or_else(|| (1..).find(fits)).unwrap_or(1);
    let options = vec![
        option(TCA_BPF_FD, &program.as_raw_fd()),
        TcOption::Other(DefaultNla::new(TCA_BPF_NAME, NAMES[usize::from(owns_qdisc)].into())),
        option(TCA_BPF_FLAGS, &ACT_DIRECT),
    ];
    let filter = address(device, incoming, HANDLE, priority);
    let filter = tc::with_options(filter, "bpf", TcAttribute::Options(options));
    netlink
        .change(NewTrafficFilter(filter), NLM_F_CREATE)
        .context("cannot add a tc filter (the kernel needs CONFIG_NET_CLS_BPF)")?;
    Ok(ours.is_none())
}

/// False if there was one.
fn add_qdisc(netlink: &Netlink, device: IfIndex) -> Result<bool> {
    if let Some(qdisc) = tc::qdisc(netlink, device, TcHandle::CLSACT) {
        ensure!(
            qdisc.kind == "clsact",
            "its `ingress` qdisc has no hook for outgoing packets: move its filters to a `clsact` qdisc"
        );
        return Ok(false);
    }
    let mut qdisc = tc::address(device, QDISC, TcHandle::CLSACT);
    qdisc.attributes.push(TcAttribute::Kind("clsact".into()));
    netlink
        .change(NewQueueDiscipline(qdisc), NLM_F_CREATE | NLM_F_EXCL)
        .context("cannot add a clsact qdisc (the kernel needs CONFIG_NET_SCH_INGRESS)")?;
    Ok(true)
}

fn both_ways(netlink: &Netlink, device: IfIndex) -> Result<impl Iterator<Item = (bool, Filter)>> {
    let side = |incoming| {
        anyhow::Ok(filters(netlink, device, incoming)?.into_iter().map(move |one| (incoming, one)))
    };
    Ok(side(true)?.chain(side(false)?))
}

fn owns_qdisc(netlink: &Netlink, device: IfIndex) -> Result<bool> {
    Ok(both_ways(netlink, device)?.any(|(_, filter)| filter.is_ours && filter.owns_qdisc))
}

pub fn is_attached(netlink: &Netlink, device: IfIndex) -> Result<bool> {
    Ok(both_ways(netlink, device)?.any(|(_, filter)| filter.is_ours))
}

/// Removes our filters, and a qdisc that came with them unless others have since used it.
pub fn detach(netlink: &Netlink, device: IfIndex) -> Result<bool> {
    let owned = owns_qdisc(netlink, device)?;
    let (ours, others): (Vec<_>, Vec<_>) =
        both_ways(netlink, device)?.partition(|(_, one)| one.is_ours);
    for (incoming, filter) in &ours {
        let mut message = address(device, *incoming, HANDLE, filter.priority);
        message.attributes.push(TcAttribute::Kind("bpf".into()));
        netlink.change(DelTrafficFilter(message), 0).context("cannot remove a tc filter")?;
    }
    if owned && others.is_empty() {
        tc::remove_qdisc(netlink, device, QDISC, TcHandle::CLSACT)?;
    }
    Ok(!ours.is_empty())
}

//! What the messages about qdiscs, classes and filters have in common.

use anyhow::{Context, Result};
use bytemuck::Pod;
use rtnetlink::packet_core::{DefaultNla, NLM_F_DUMP, NLM_F_ECHO};
use rtnetlink::packet_route::RouteNetlinkMessage::{DelQueueDiscipline, GetQueueDiscipline};
use rtnetlink::packet_route::tc::{TcAttribute, TcHandle, TcMessage, TcOption};

use super::netlink::{IfIndex, Netlink, attribute, word};
use crate::model::Bytes;

// From linux/rtnetlink.h and linux/gen_stats.h.
const HEADER: usize = 20;
const TCA_KIND: u16 = 1;
pub const TCA_OPTIONS: u16 = 2;
const TCA_STATS2: u16 = 7;
const TCA_STATS_QUEUE: u16 = 3;

pub fn nla(kind: u16, value: &impl Pod) -> DefaultNla {
    DefaultNla::new(kind, bytemuck::bytes_of(value).to_vec())
}

pub fn option(kind: u16, value: &impl Pod) -> TcOption {
    TcOption::Other(nla(kind, value))
}

pub fn address(device: IfIndex, handle: TcHandle, parent: TcHandle) -> TcMessage {
    let mut message = TcMessage::with_index(device.0 as i32);
    (message.header.handle, message.header.parent) = (handle, parent);
    message
}

pub fn with_options(mut message: TcMessage, kind: &str, options: TcAttribute) -> TcMessage {
    message.attributes = vec![TcAttribute::Kind(kind.into()), options];
    message
}

/// What a queue, or a whole tree, holds and has dropped.
#[derive(Clone, Copy, Default)]
pub struct Load {
    pub backlog: Bytes,
    pub drops: u64,
}

/// A reply, read in place: a large tree is read many times a second.
#[derive(Clone, Copy)]
pub struct Reply<'a>(pub &'a [u8]);

impl<'a> Reply<'a> {
    pub fn device(self) -> IfIndex {
        IfIndex(word(self.0, 1))
    }

    pub fn handle(self) -> TcHandle {
        word(self.0, 2).into()
    }

    pub fn parent(self) -> TcHandle {
        word(self.0, 3).into()
    }

    pub fn info(self) -> u32 {
        word(self.0, 4)
    }

    fn attribute(self, kind: u16) -> &'a [u8] {
        self.0.get(HEADER..).and_then(|all| attribute(all, kind)).unwrap_or_default()
    }

    pub fn kind(self) -> String {
        String::from_utf8_lossy(self.attribute(TCA_KIND)).trim_end_matches('\0').into()
    }

    pub fn option(self, kind: u16) -> &'a [u8] {
        attribute(self.attribute(TCA_OPTIONS), kind).unwrap_or_default()
    }

    pub fn load(self) -> Load {
        let queue = attribute(self.attribute(TCA_STATS2), TCA_STATS_QUEUE).unwrap_or_default();
        Load { backlog: Bytes(word(queue, 1).into()), drops: word(queue, 2).into() }
    }
}

pub struct Qdisc {
    pub kind: String,
    pub handle: TcHandle,
    pub load: Load,
}

impl From<Reply<'_>> for Qdisc {
    fn from(reply: Reply) -> Self {
        Self { kind: reply.kind(), handle: reply.handle(), load: reply.load() }
    }
}

/// The qdisc below `parent`, in one message however large its tree.
pub fn qdisc(netlink: &Netlink, device: IfIndex, parent: TcHandle) -> Option<Qdisc> {
    let (request, mut found) =
        (GetQueueDiscipline(address(device, TcHandle::UNSPEC, parent)), None);
    // Older kernels answer only if asked to echo. All refuse to tell of a built-in qdisc.
    netlink.scan(request, NLM_F_ECHO, |reply| found = Some(Reply(reply).into())).ok()?;
    found
}

/// Every device's root qdisc.
pub fn roots(netlink: &Netlink) -> Result<Vec<(IfIndex, Qdisc)>> {
    let mut roots = Vec::new();
    let each = |reply: &[u8]| {
        let reply = Reply(reply);
        roots.extend((reply.parent() == TcHandle::ROOT).then(|| (reply.device(), reply.into())));
    };
    netlink
        .scan(GetQueueDiscipline(TcMessage::default()), NLM_F_DUMP, each)
        .context("cannot list the qdiscs")?;
    Ok(roots)
}

/// The kernel puts its default in place of a root.
pub fn remove_qdisc(
    netlink: &Netlink,
    device: IfIndex,
    handle: TcHandle,
    parent: TcHandle,
) -> Result<()> {
    netlink
        .change(DelQueueDiscipline(address(device, handle, parent)), 0)
        .with_context(|| format!("cannot remove the qdisc {:x}:", handle.major))
}

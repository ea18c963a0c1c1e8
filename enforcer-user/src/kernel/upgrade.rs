//! Takes over the connections that another release's programs follow.
//!
//! Their parser's state means nothing to ours, so each connection is met as if mid-stream. It keeps
//! its id, and with that its class, and the names that it will not say again.

use std::path::PathBuf;

use anyhow::{Context, Result};
use aya::maps::MapData;
use bytemuck::{Zeroable, pod_read_unaligned};
use enforcer_ebpf::flow::Flow;
use enforcer_ebpf::maps::{FlowEvent, FlowKey};
use enforcer_ebpf::stored::FlowRecord;

use super::encoding::endpoints;
use super::maps::{Maps, Raw};
use super::netlink::{IfIndex, Netlink};
use super::{sockets, sys};
use crate::model::{Policy, Role};

/// Does nothing for a connection that has been taken over already, and so can be run again for
/// those that began while the programs were swapped.
pub fn take_over(
    builds: &[PathBuf],
    maps: &mut Maps,
    policy: &Policy,
    (diag, interface): (&Netlink, IfIndex),
) -> Result<()> {
    for old in builds.iter().filter_map(|dir| MapData::from_pin(dir.join("FLOWS")).ok()) {
        let take = |key: &[u8], value: &[u8]| {
            let key: FlowKey = pod_read_unaligned(key);
            let record: FlowRecord = pod_read_unaligned(&value[..size_of::<FlowRecord>()]);
            let Some(listener) = policy.listener_at(&endpoints(&key)) else {
                return;
            };
            let is_known = |Raw(flow): Raw<Flow>| {
                let talk = flow.conversation;
                // One whose start our own programs have seen is not the one on record.
                if talk.flow == record.id {
                    talk.identity.user == record.identity.user || talk.identity.user != 0
                } else {
                    talk.flags & FlowEvent::FROM_START != 0
                }
            };
            if record.closed != 0 || maps.flows.get(&Raw(key), 0).is_ok_and(is_known) {
                return;
            }
            let mut flow = Flow::zeroed();
            let talk = &mut flow.conversation;
            talk.open(!listener.is_read(), None);
            (talk.flow, talk.identity, talk.flags) = (record.id, record.identity, record.flags);
            flow.is_replication = (listener.role == Role::Replication).into();
            flow.path = sockets::path(diag, interface, &endpoints(&key)).unwrap_or_default();
            // One that finds no room passes, as any other does.
            let _ = maps.flows.insert(&Raw(key), &Raw(flow), 0);
        };
        sys::scan_map(&old, usize::MAX, take)
            .context("cannot read the last release's connections")?;
    }
    Ok(())
}

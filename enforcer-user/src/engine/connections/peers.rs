//! Tells other brokers from clients, where they use the same listener.
//!
//! The address decides. A client id only rules out the clients that run on a broker's machine.

use std::collections::{BTreeMap, HashSet};
use std::net::IpAddr;

use ipnet::IpNet;

use crate::model::*;

/// How the client ids start that one broker uses towards another. Its number follows.
const BROKER_IDS: [&str; 4] = [
    "broker-",
    "AddPartitionsManager-client-",
    "Persister-client-",
    "ShareGroupDLQManager-client-",
];

/// Those that the cluster has named. One that has left is kept: it fetches before it is named again.
#[derive(Default)]
pub struct Peers {
    by_id: BTreeMap<BrokerId, Vec<IpAddr>>,
    addresses: HashSet<IpAddr>,
}

impl Peers {
    /// True if anything has changed.
    pub fn learn(&mut self, brokers: Vec<(BrokerId, Vec<IpAddr>)>) -> bool {
        self.by_id.extend(brokers.into_iter().filter(|(_, addresses)| !addresses.is_empty()));
        let others = self.by_id.values().filter(|_| self.by_id.len() > 1);
        let addresses = others.flatten().copied().collect();
        std::mem::replace(&mut self.addresses, addresses) != self.addresses
    }

    pub fn has(&self, address: IpAddr) -> bool {
        self.addresses.contains(&address)
    }

    /// None while the cluster has not answered, so that the kernel keeps those that it has.
    pub fn for_kernel(&self, policy: &Policy) -> Option<Vec<IpNet>> {
        if !policy.shares_listeners() {
            return Some(Vec::new());
        }
        let named = self.addresses.iter().map(|address| IpNet::from(*address));
        let all: Vec<_> = policy.peers.iter().copied().chain(named).collect();
        (!all.is_empty()).then_some(all)
    }
}

/// `is_named` tells whether the cluster has a broker at the connection's address. Another daemon
/// counts too, for as long as it `keeps_to_usage`.
pub fn is_peer(
    policy: &Policy,
    state: &ConnectionState,
    is_named: bool,
    keeps_to_usage: bool,
) -> bool {
    let ends = &state.endpoints;
    let is_listed = || policy.peers.iter().any(|network| network.contains(&ends.peer.ip()));
    let Some(listener) = policy.listener(ends.local.port()) else {
        return policy.listener_at(ends).is_some_and(|called| called.role == Role::Replication);
    };
    match state.identity.client_id.as_ref().map(Name::raw) {
        Some(CLIENT_ID) => keeps_to_usage && (is_named || is_listed()),
        Some(id) => {
            let mut rests = BROKER_IDS.iter().filter_map(|start| id.strip_prefix(start));
            rests.any(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
                && policy.shares_listeners()
                && (is_named || is_listed())
        }
        // An advertised address may be a load balancer's, which clients come from too.
        None => listener.tls && policy.shares_listeners() && is_listed(),
    }
}

//! What `connections` and `top` show of connections.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::time::Instant;

use super::status::path;
use crate::engine::connections::Connections;
use crate::engine::connections::connection::Connection;
use crate::model::*;

/// Several screens, and little enough to send every second.
const MOST: usize = 200;
/// A class with less of a connection's recent bytes than this does not make it mixed.
const NOTABLE: f64 = 0.01;

pub fn connection(now: Instant, all: &Connections, connection: &Connection) -> ConnectionStatus {
    let Connections { policy, topics, copies, .. } = all;
    let ConnectionState { endpoints, identity, from_start, .. } = &connection.state;
    let mut bytes = HashMap::<&TopicRef, f64>::new();
    for ((_, subject), used) in &connection.uses {
        *bytes.entry(&subject.topic).or_default() += used.recent.get(now);
    }
    let mut busiest: Vec<_> = bytes.into_iter().collect();
    busiest.sort_by(|a, b| b.1.total_cmp(&a.1));
    let text = |name: &Option<Name>| name.as_ref().map(Name::to_string);
    ConnectionStatus {
        peer: endpoints.peer,
        listener: policy.listener_of(endpoints),
        tls: policy.is_tls(endpoints.local.port()),
        agent: connection.has_agent,
        met_mid_stream: !from_start,
        sni: text(&identity.sni),
        user: text(&identity.user),
        client_id: text(&identity.client_id),
        software: text(&identity.software),
        groups: connection.belonging.groups.iter().map(Name::to_string).collect(),
        topics: busiest.into_iter().map(|(topic, _)| topics.label(topic)).collect(),
        class: path(policy, copies, connection.leaf),
        mixed: !mix(policy, connection).is_empty(),
        rate: connection.rates(now, copies.leisure),
        lag: connection.lag,
    }
}

/// Empty unless the connection is mixed.
pub fn mix(policy: &Policy, connection: &Connection) -> Vec<(String, f64)> {
    let notable = connection.mix.parts().filter(|(_, part)| *part >= NOTABLE);
    let parts: Vec<_> = notable.map(|(class, part)| (policy[class].path.clone(), part)).collect();
    if parts.len() > 1 { parts } else { Vec::new() }
}

/// The busiest connections and topics of a class.
pub fn contents(now: Instant, all: &Connections, class: ClassId) -> Contents {
    let (mut members, mut by_topic) = (Vec::new(), HashMap::<_, PerDirection<Rate>>::new());
    for connection in
        all.open().filter(|one| all.copies.tree.lineage(one.leaf).any(|id| id == class))
    {
        let rate = connection.rates(now, all.copies.leisure);
        members.push((Reverse(rate.total()), connection.state.endpoints.peer, connection));
        for direction in Direction::BOTH {
            let uses = || connection.uses.iter().filter(|((way, _), _)| *way == direction);
            let recent: f64 = uses().map(|(_, used)| used.recent.get(now)).sum();
            for ((_, subject), used) in uses() {
                let sum = &mut by_topic.entry(&subject.topic).or_default()[direction];
                *sum = *sum + rate[direction].times(used.recent.get(now) / recent);
            }
        }
    }
    if members.len() > MOST {
        members.select_nth_unstable_by_key(MOST, |(rate, peer, _)| (*rate, *peer));
        members.truncate(MOST);
    }
    members.sort_unstable_by_key(|(rate, peer, _)| (*rate, *peer));

    // One topic may be known by its name and by its id.
    let mut by_label = HashMap::<_, PerDirection<Rate>>::new();
    for (topic, rate) in by_topic {
        let sum = by_label.entry(all.topics.label(topic)).or_default();
        *sum = *sum + rate;
    }
    let mut topics = Vec::from_iter(by_label);
    topics.sort_unstable_by(|a, b| (b.1.total(), &a.0).cmp(&(a.1.total(), &b.0)));
    topics.truncate(MOST);
    let connections = members.iter().map(|(.., one)| connection(now, all, one)).collect();
    Contents { connections, topics }
}

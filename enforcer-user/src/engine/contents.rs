//! The busiest connections and topics of a class.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::time::Instant;

use super::connections::Connections;
use super::explain;
use crate::model::*;

/// Several screens, and little enough to send every second.
const MOST: usize = 200;

pub fn of(now: Instant, all: &Connections, class: ClassId) -> Contents {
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
    let connections = members.iter().map(|(.., one)| explain::status(now, all, one)).collect();
    Contents { connections, topics }
}

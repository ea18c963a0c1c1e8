//! Checks a class's `match`.

use std::net::IpAddr;

use ipnet::IpNet;

use super::file;
use super::place::{Place, Problem};
use super::scalar::{List, Text};
use crate::model::{Condition, Globs, NameKey, Rule};

/// The kernel keeps no more of a name.
const MAX_PATTERN_BYTES: usize = enforcer_ebpf::maps::NAME_BYTES;

pub fn rules(
    written: &[file::Rule],
    listeners: &[u16],
    place: &Place,
) -> Result<Vec<Rule>, Problem> {
    if written.is_empty() {
        return Err(place.problem("`match` is empty: give it a key, such as `topic: orders`"));
    }
    // A lone map has no index, and the line of a place that is not written is its parent's.
    let place_of = |index| if written.len() == 1 { place.clone() } else { place.item(index) };
    written.iter().enumerate().map(|(index, one)| rule(one, listeners, &place_of(index))).collect()
}

fn rule(written: &file::Rule, listeners: &[u16], place: &Place) -> Result<Rule, Problem> {
    let mut conditions = Vec::new();
    for (key, names) in [
        (NameKey::Topic, &written.topic),
        (NameKey::Group, &written.group),
        (NameKey::ClientId, &written.client_id),
    ] {
        let word = key.to_string();
        if let Some(patterns) = values(names, place, &word, pattern)? {
            let globs = Globs::new(patterns).map_err(|error| {
                place.key(&word).problem(format!("{error}: a backslash makes a character plain"))
            })?;
            conditions.push(Condition::Name(key, globs));
        }
    }
    conditions.extend(values(&written.source, place, "source", network)?.map(Condition::Source));
    let listener = |port: &file::Port| match port.0.0 as u16 {
        port if listeners.contains(&port) => Ok(port),
        port => Err(format!("port {port} is not among `listeners`: add it there")),
    };
    conditions
        .extend(values(&written.listener, place, "listener", listener)?.map(Condition::Listener));
    if conditions.is_empty() {
        return Err(
            place.problem("a `match` with no keys would take everything: use `default` for that")
        );
    }
    Ok(Rule(conditions))
}

fn values<W, T>(
    list: &Option<List<W>>,
    rule: &Place,
    key: &str,
    read: impl Fn(&W) -> Result<T, String>,
) -> Result<Option<Vec<T>>, Problem> {
    let Some(List(items)) = list else { return Ok(None) };
    let place = rule.key(key);
    if items.is_empty() {
        return Err(place.problem(format!("`{key}` has no value: give it one, or remove it")));
    }
    let read = |(index, item)| read(item).map_err(|why| place.item(index).problem(why));
    items.iter().enumerate().map(read).collect::<Result<_, _>>().map(Some)
}

fn pattern(Text(text): &Text) -> Result<String, String> {
    if text.len() > MAX_PATTERN_BYTES {
        return Err(format!(
            "a name is at most {MAX_PATTERN_BYTES} bytes: match its start, and end with `*`"
        ));
    }
    Ok(text.clone())
}

fn network(Text(text): &Text) -> Result<IpNet, String> {
    let network = text.parse::<IpNet>().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
    let network = network
        .map_err(|_| format!("{text:?} is not an address or a network, such as 10.8.0.0/16"))?;
    // Peers are known by their IPv4 address, even where a dual-stack broker logs a mapped one.
    let mapped =
        network.prefix_len().checked_sub(96).filter(|_| network.addr().to_canonical().is_ipv4());
    Ok(mapped.map_or(network, |len| IpNet::new_assert(network.addr().to_canonical(), len)).trunc())
}

//! Checks a class's `match`.

use std::net::IpAddr;
use std::ops::RangeInclusive;

use ipnet::IpNet;

use super::file;
use super::place::{Place, Problem};
use super::scalar::{List, Scalar, Text};
use crate::model::{Condition, Globs, Listener, NameKey, Rule};

/// `key` is `match` or `not`.
pub fn rules(
    written: &[file::Rule],
    listeners: &[Listener],
    parent: &Place,
    key: &str,
) -> Result<Vec<Rule>, Problem> {
    let place = parent.key(key);
    if written.is_empty() {
        return Err(
            place.problem(format!("`{key}` is empty: give it a key, such as `topic: orders`"))
        );
    }
    let read = |(index, written)| {
        let (place, is_outermost) = (place.item(index), key == "match");
        let rule = rule(written, listeners, &place)?;
        if is_outermost {
            check_not_destination(&rule, &place)?;
        }
        Ok(rule)
    };
    written.iter().enumerate().map(read).collect()
}

fn rule(written: &file::Rule, listeners: &[Listener], place: &Place) -> Result<Rule, Problem> {
    let mut conditions = Vec::new();
    for (key, names) in [
        (NameKey::Topic, &written.topic),
        (NameKey::Group, &written.group),
        (NameKey::ClientId, &written.client_id),
        (NameKey::User, &written.user),
        (NameKey::Sni, &written.sni),
    ] {
        let word = key.to_string();
        if let Some(patterns) = values(names, place, &word, |text| pattern(key, &text.0))? {
            let globs = Globs::new(patterns).map_err(|error| {
                place.key(&word).problem(format!("{error}: a backslash makes a character plain"))
            })?;
            conditions.push(Condition::Name(key, globs));
        }
    }
    let listener = |port: &file::Port| match port.0.0 as u16 {
        port if listeners.iter().any(|listener| listener.port == port) => Ok(port),
        port => Err(format!("port {port} is not among `listeners`: add it there")),
    };
    let lag = written
        .lag_above
        .as_ref()
        .map(|text| records(&text.0).map_err(|why| place.key("lag_above").problem(why)));
    let others = [
        values(&written.partition, place, "partition", partitions)?.map(Condition::Partition),
        values(&written.direction, place, "direction", |text| text.0.parse())?
            .map(Condition::Direction),
        values(&written.source, place, "source", |text| network(&text.0))?.map(Condition::Source),
        values(&written.listener, place, "listener", listener)?.map(Condition::Listener),
        values(&written.destination, place, "destination", |text| network(&text.0))?
            .map(Condition::Destination),
        lag.transpose()?.map(Condition::LagAbove),
        written
            .not
            .as_ref()
            .map(|not| rules(&not.0, listeners, place, "not"))
            .transpose()?
            .map(Condition::Not),
    ];
    conditions.extend(others.into_iter().flatten());
    let rule = Rule(conditions);
    if rule.0.is_empty() {
        return Err(
            place.problem("a rule with no keys would take everything: use `default` for that")
        );
    }
    let is_for_kafka =
        |condition: &Condition| !matches!(condition, Condition::Destination(_) | Condition::Not(_));
    if rule.is_for_host() && rule.0.iter().any(is_for_kafka) {
        return Err(place.key("destination").problem(
            "`destination` matches the host's own traffic, which has none of the other keys: give it a rule of its own",
        ));
    }
    Ok(rule)
}

/// Refuses a class's rule that would do the opposite of what it seems to.
fn check_not_destination(rule: &Rule, place: &Place) -> Result<(), Problem> {
    if !rule.is_for_host()
        && rule.conditions().iter().any(|one| matches!(one, Condition::Destination(_)))
    {
        return Err(place.problem(
            "no Kafka connection has a `destination`, so this `not` would take them all: \
             for the host's other traffic, add `destination: [0.0.0.0/0, \"::/0\"]` beside it",
        ));
    }
    Ok(())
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

fn pattern(key: NameKey, text: &str) -> Result<String, String> {
    if text.len() > Globs::MAX_BYTES {
        return Err(format!(
            "a name is at most {} bytes: match its start, and end with `*`",
            Globs::MAX_BYTES
        ));
    }
    // Those of a topic's name, and those of a glob.
    let is_foreign = |c: char| !c.is_ascii_alphanumeric() && !"._-*?]}\\".contains(c);
    if key == NameKey::Topic && (text.is_empty() || outside_brackets(text).any(is_foreign)) {
        return Err(format!(
            "no topic can match {text:?}, since names have only letters, digits, `.`, `_` and `-`: \
             write several as a list, such as [a, \"b*\"]"
        ));
    }
    Ok(match key {
        NameKey::User => without_principal_type(text).to_owned(),
        NameKey::Sni => text.to_ascii_lowercase(),
        _ => text.to_owned(),
    })
}

/// The characters of a glob that are not inside `[…]` or `{…}`.
pub fn outside_brackets(pattern: &str) -> impl Iterator<Item = char> {
    let mut depth = 0u32;
    pattern.chars().filter(move |c| {
        depth = (depth + u32::from("[{".contains(*c))).saturating_sub(u32::from("]}".contains(*c)));
        depth == 0
    })
}

/// Kafka's ACLs write a user as `User:name`.
pub fn without_principal_type(user: &str) -> &str {
    user.strip_prefix("User:").unwrap_or(user)
}

fn partitions(Scalar(text): &Text) -> Result<RangeInclusive<u32>, String> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let range = first.trim().parse().and_then(|first| Ok(first..=last.trim().parse()?));
    range
        .ok()
        .filter(|range| !range.is_empty())
        .ok_or_else(|| format!("{text:?} is not a partition's number, or a range such as 0-7"))
}

fn records(text: &str) -> Result<u64, String> {
    let number = text.trim().trim_end_matches('s').strip_suffix("record").unwrap_or(text);
    number
        .trim()
        .replace('_', "")
        .parse()
        .map_err(|_| format!("{text:?} is not a lag, such as `100000 records`"))
}

pub fn network(text: &str) -> Result<IpNet, String> {
    let network = text.parse::<IpNet>().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
    let network = network
        .map_err(|_| format!("{text:?} is not an address or a network, such as 10.8.0.0/16"))?;
    // Peers are known by their IPv4 address, even where a dual-stack broker logs a mapped one.
    let mapped =
        network.prefix_len().checked_sub(96).filter(|_| network.addr().to_canonical().is_ipv4());
    Ok(mapped.map_or(network, |len| IpNet::new_assert(network.addr().to_canonical(), len)).trunc())
}

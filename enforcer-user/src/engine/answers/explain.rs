//! Says why facts lead to a class, and what holds it back.

use std::time::Instant;

use anyhow::{Result, ensure};

use super::listing::mix;
use super::status::path;
use crate::engine::connections::Connections;
use crate::engine::connections::application;
use crate::engine::connections::connection::Connection;
use crate::engine::connections::groups::GroupSource;
use crate::engine::connections::topics::Topics;
use crate::engine::control::outlook::{Cause, Outlook};
use crate::engine::copies::Copies;
use crate::model::*;

/// Each fact's key in the file, and its value.
fn values(facts: &Facts) -> [(&'static str, Option<String>); 11] {
    fn text(value: &Option<impl ToString>) -> Option<String> {
        value.as_ref().map(ToString::to_string)
    }
    [
        ("source", text(&facts.source)),
        ("listener", text(&facts.listener)),
        ("sni", text(&facts.sni)),
        ("user", text(&facts.user)),
        ("client_id", text(&facts.client_id)),
        ("group", text(&facts.group)),
        ("topic", text(&facts.topic)),
        ("partition", text(&facts.partition)),
        ("direction", text(&facts.direction)),
        ("lag", text(&facts.lag)),
        ("destination", text(&facts.destination)),
    ]
}

/// Refuses facts that the daemon could never have.
pub fn check_possible(policy: &Policy, facts: &Facts, has_agent: bool) -> Result<()> {
    let Some(port) = facts.listener else { return Ok(()) };
    ensure!(
        policy.role(port).is_some(),
        "port {port} is not among `listeners`, so its traffic is the host's own"
    );
    let hidden = values(facts)
        .into_iter()
        .filter(|(key, value)| value.is_some() && !["source", "listener", "sni"].contains(key));
    let hidden: Vec<_> = hidden.map(|(key, _)| key).collect();
    ensure!(
        hidden.is_empty() || has_agent || !policy.is_tls(port),
        "on port {port}, TLS hides {} from a daemon without the agent: leave that out",
        hidden.join(", ")
    );
    Ok(())
}

/// The class of facts that the user gave, the name of their copy of it, and why.
pub fn of_facts(policy: &Policy, facts: &Facts) -> (ClassId, Option<Name>, Explanation) {
    let class = policy.classify(facts);
    let decision = |id: ClassId| {
        let reason = match policy.entry(id, facts) {
            Some((owner, rule)) if owner == id => format!("matches {rule}"),
            Some((owner, _)) => {
                format!("has no rule of its own, and `{}` matches", policy[owner].path)
            }
            None if id == ClassId::HOST => {
                "takes the host's traffic that no `destination` matches".into()
            }
            None if facts.is_peer => "takes the connections between brokers".into(),
            None if id.is_system() => "takes all of its listener's traffic".into(),
            None => "takes what its siblings do not match".into(),
        };
        Decision { class: policy[id].path.clone(), reason }
    };
    let mut steps: Vec<_> = policy.lineage(class).map(decision).collect();
    steps.reverse();
    let each = policy[class].each.as_ref();
    let name = each.and_then(|each| application::copy_name(each, facts));
    if let Some((each, name)) = each.zip(name.as_ref()) {
        let keys: Vec<_> = each.by.iter().map(EachKey::to_string).collect();
        let reason = format!("is its even share for each {}", keys.join(" and "));
        steps.push(Decision { class: format!("{}/{name}", policy[class].path), reason });
    }
    let limit = PerDirection::from_fn(|direction| limit(policy, facts, direction));
    let given = values(facts).into_iter().filter(|(_, value)| value.is_some());
    let facts =
        given.map(|(key, value)| Fact { key: key.into(), value, source: "given".into() }).collect();
    let path = steps.last().map(|step| step.class.clone()).unwrap_or_default();
    (
        class,
        name,
        Explanation { class: path, facts, steps, mix: Vec::new(), limit, held_back: None },
    )
}

/// Explains a connection by the busiest of the partitions that put it in its class.
pub fn of_connection(now: Instant, all: &Connections, connection: &Connection) -> Explanation {
    let Connections { policy, topics, copies, .. } = all;
    let key = connection.leading_use(now);
    let (facts, _) = connection.classify(policy, topics, key);
    let (is_tls, groups) =
        (policy.is_tls(connection.state.endpoints.local.port()), &connection.belonging.groups);

    let source = |fact: &str, is_known: bool| match fact {
        "source" | "listener" => "the packets' headers".into(),
        "sni" if is_known => "the TLS handshake".into(),
        "user" if connection.has_principal => "the broker's principal, from the agent".into(),
        "user" if connection.has_agent && !is_known => "anonymous, says the agent".into(),
        "sni" | "user" if !is_known && !connection.state.from_start => {
            "not known: the connection was met mid-stream".into()
        }
        "sni" => "the client sent none".into(),
        _ if is_tls && !connection.has_agent => "hidden by TLS, and no agent has told".into(),
        "user" if is_known => "a SASL login that the broker accepted".into(),
        "user" => "no PLAIN or SCRAM login was accepted".into(),
        "group" if groups.len() > 1 => {
            let names: Vec<_> = groups.iter().map(Name::to_string).collect();
            let effect = if is_known { "all lead to this class" } else { "none counts" };
            format!("ambiguous between {}: {effect}", names.join(", "))
        }
        "group" if is_known => group_source(connection.belonging.source).into(),
        "topic" => key.map_or_else(
            || "not seen yet".into(),
            |(_, subject)| topic_source(topics, &subject.topic),
        ),
        "lag" if is_known => {
            format!("its fetch offsets, now {} records behind", connection.lag.unwrap_or(0))
        }
        _ if is_known => "its requests".into(),
        _ => "not seen yet".into(),
    };
    let relevant = values(&facts)
        .into_iter()
        .filter(|(fact, _)| *fact != "destination" && (is_tls || *fact != "sni"));
    let sourced = relevant.map(|(fact, value)| {
        let source: String = source(fact, value.is_some());
        let is_relayed = is_tls
            && value.is_some()
            && match fact {
                "source" | "listener" | "sni" | "user" => false,
                "group" => connection.belonging.source != GroupSource::Cluster,
                _ => true,
            };
        let source = if is_relayed { format!("the agent: {source}") } else { source };
        Fact { key: fact.into(), source, value }
    });
    Explanation {
        class: path(policy, copies, connection.leaf),
        facts: sourced.collect(),
        mix: mix(policy, connection),
        ..of_facts(policy, &facts).2
    }
}

fn group_source(source: GroupSource) -> &'static str {
    match source {
        GroupSource::Nowhere => "not seen yet",
        GroupSource::OwnTraffic => "its requests",
        GroupSource::SiblingTraffic => "group traffic from the same address and client id",
        GroupSource::Cluster => "the group's coordinator, by address and client id",
        GroupSource::ClientId => "Java's default client id",
    }
}

fn topic_source(topics: &Topics, topic: &TopicRef) -> String {
    let TopicRef::Id(id) = topic else { return "its requests".into() };
    let named_by = match topics.source(id) {
        None => "whose name is not known yet",
        Some(TopicSource::Metadata) => "named by a Metadata response",
        Some(TopicSource::Agent) => "named by the broker",
        Some(TopicSource::Cluster) => "named by the cluster",
        Some(TopicSource::LogDir) => "named by `log_dirs`",
    };
    format!("its requests, as the id {id}, {named_by}")
}

pub fn hold(policy: &Policy, copies: &Copies, outlook: &Outlook, leaf: ClassId) -> Hold {
    let (offer, class) =
        (|id: ClassId| outlook.shares[id.index()].offer, |id| path(policy, copies, id));
    match outlook.cause(&copies.tree, leaf) {
        None => Hold::Nothing,
        Some(Cause::Limit(id)) if id == leaf => Hold::OwnLimit { limit: offer(id) },
        Some(Cause::Limit(id)) => Hold::ParentLimit { class: class(id), limit: offer(id) },
        Some(Cause::SoftLimit(id)) => Hold::SoftLimit { class: class(id), limit: offer(id) },
        Some(Cause::Other(Reason::Replication)) => Hold::Replication { share: offer(leaf) },
        Some(Cause::Other(Reason::LinkFull)) => Hold::LinkFull { share: offer(leaf) },
        Some(Cause::Other(reason)) => Hold::Protection { reason },
    }
}

fn limit(policy: &Policy, facts: &Facts, direction: Direction) -> Option<AppliedLimit> {
    let facts = Facts { direction: facts.direction.or(Some(direction)), ..facts.clone() };
    let class = policy.classify(&facts);
    let of_copy = policy[class].each.as_ref().map(|each| {
        let label = Each::label(application::copy_name(each, &facts).as_ref());
        (format!("{}/{label}", policy[class].path), each.terms(&label))
    });
    let above = policy.lineage(class).map(|id| (policy[id].path.clone(), policy[id].terms));
    let applied =
        |(class, terms): (_, Terms)| Some(AppliedLimit { class, rate: terms.limit[direction]? });
    of_copy.into_iter().chain(above).filter_map(applied).min_by_key(|limit| limit.rate)
}

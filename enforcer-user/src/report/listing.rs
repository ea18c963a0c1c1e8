//! The text of `connections`, `topics` and `explain`.

use super::table::{table, why_held};
use crate::model::*;

/// Keeps a row on one line. `--json` has everything.
const MAX_CELL_CHARS: usize = 40;

fn cell(value: Option<impl ToString>) -> String {
    let text = value
        .map(|value| value.to_string())
        .filter(|text| !text.is_empty())
        .unwrap_or_else(|| "-".into());
    match text.char_indices().nth(MAX_CELL_CHARS) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text,
    }
}

pub fn connections(connections: &[ConnectionStatus]) -> String {
    let row = |one: &ConnectionStatus| {
        let unknown =
            if one.tls { Some("(TLS)") } else { one.met_mid_stream.then_some("(mid-stream)") };
        let unknown = unknown.filter(|_| !one.agent);
        let group = match one.groups.as_slice() {
            [_, _, ..] => cell(Some(format!("ambiguous: {}", one.groups.join(", ")))),
            groups => cell(groups.first()),
        };
        let more = if one.topics.len() > 1 {
            format!(" +{}", one.topics.len() - 1)
        } else {
            String::new()
        };
        vec![
            one.peer.to_string(),
            one.listener.to_string(),
            cell(one.user.as_deref().or(unknown)),
            cell(one.client_id.clone().or_else(|| Some(format!("(SNI {})", one.sni.as_ref()?)))),
            cell(one.software.as_ref()),
            group,
            cell(one.topics.first()) + &more,
            one.class.clone() + if one.mixed { " (mixed)" } else { "" },
            one.rate.produce.to_string(),
            one.rate.fetch.to_string(),
            cell(one.lag),
        ]
    };
    let headings = [
        "PEER",
        "PORT",
        "USER",
        "CLIENT ID",
        "SOFTWARE",
        "GROUP",
        "TOPICS",
        "CLASS",
        ">PRODUCE",
        ">FETCH",
        ">LAG",
    ];
    table(&headings, connections.iter().map(row))
}

pub fn topics(topics: &[TopicStatus], with_partitions: bool) -> String {
    let row = |name: String, total: &Throughput| {
        let Throughput { rate, bytes, lag } = total;
        vec![
            name,
            rate.produce.to_string(),
            rate.fetch.to_string(),
            bytes.produce.to_string(),
            bytes.fetch.to_string(),
            cell(*lag),
        ]
    };
    let rows = topics.iter().flat_map(|topic| {
        let partitions = topic.partitions.iter().filter(|_| with_partitions);
        let partitions =
            partitions.map(|one| row(format!("  partition {}", one.partition), &one.total));
        std::iter::once(row(topic.topic.clone(), &topic.total)).chain(partitions)
    });
    table(&["TOPIC", ">PRODUCE", ">FETCH", ">PRODUCED", ">FETCHED", ">LAG"], rows)
}

pub fn explanation(explanation: &Explanation) -> String {
    let Explanation { class, facts, steps, mix, limit, held_back } = explanation;
    let fact = |fact: &Fact| vec![fact.key.clone(), cell(fact.value.as_ref()), fact.source.clone()];
    let step = |step: &Decision| vec![step.class.clone(), step.reason.clone()];
    let mut sections = vec![
        format!("class: {class}\n"),
        table(&["FACT", "VALUE", "FROM"], facts.iter().map(fact)),
        table(&["CLASS", "WHY"], steps.iter().map(step)),
    ];
    if !mix.is_empty() {
        let parts: Vec<_> =
            mix.iter().map(|(class, part)| format!("{class} {:.0}%", part * 100.0)).collect();
        sections
            .push(format!("mixed, and follows most of its recent bytes: {}\n", parts.join(", ")));
    }
    let cap = |direction| match &limit[direction] {
        Some(AppliedLimit { class, rate }) => {
            format!("{direction} limit: {rate}, that of `{class}`\n")
        }
        None => format!("{direction} limit: none\n"),
    };
    sections.push(Direction::BOTH.map(cap).concat());
    if let Some(held_back) = held_back {
        let line = |direction| match &held_back[direction] {
            Hold::Nothing => format!("{direction}: nothing holds its class back\n"),
            Hold::OwnLimit { limit } => {
                format!("{direction}: held back by its class's limit of {limit}\n")
            }
            Hold::ParentLimit { class, limit } => {
                format!("{direction}: held back by the limit of `{class}`, {limit}\n")
            }
            Hold::SoftLimit { class, limit } => {
                format!(
                    "{direction}: others want the bandwidth, so the soft limit of `{class}` holds, {limit}\n"
                )
            }
            Hold::Replication { share } => {
                format!(
                    "{direction}: replication needs the bandwidth, so its class's share is {share}\n"
                )
            }
            Hold::Protection { reason } => format!("{direction}: {}\n", why_held(*reason)),
            Hold::LinkFull { share } => {
                format!("{direction}: the link is full, and its class's share is {share}\n")
            }
        };
        sections.push(Direction::BOTH.map(line).concat());
    }
    sections.join("\n")
}

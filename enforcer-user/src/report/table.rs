//! What all tables have in common.

use comfy_table::{CellAlignment, Table, presets};

use crate::model::{Direction, LinkSummary, Rate, Reason};

/// Columns whose heading starts with `>` are aligned to the right.
pub fn table(headings: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table
        .load_style(presets::NOTHING)
        .set_header(headings.iter().map(|heading| heading.trim_start_matches('>')))
        .add_rows(rows);
    for (column, heading) in table.column_iter_mut().zip(headings) {
        column.set_padding((0, 2));
        if heading.starts_with('>') {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt() + "\n"
}

pub fn heading(interface: &str, direction: Direction, link: LinkSummary) -> String {
    let way = if direction == Direction::Produce { "into" } else { "out of" };
    format!("{direction} ({way} {interface}): {} usable of {}\n", link.usable, link.capacity)
}

/// A dash for no reservation, or no limit.
pub fn contract(rate: Option<Rate>) -> String {
    rate.filter(|rate| *rate > Rate::ZERO).map_or_else(|| "-".into(), |rate| rate.to_string())
}

/// In a word or two.
pub fn held_by(reason: Option<Reason>) -> &'static str {
    match reason {
        None => "",
        Some(Reason::OwnLimit) => "limit",
        Some(Reason::ParentLimit) => "parent",
        Some(Reason::SoftLimit) => "soft",
        Some(Reason::LinkFull) => "link",
        Some(Reason::Replication) => "replicas",
        Some(Reason::BrokerLatency) => "latency",
        Some(Reason::DiskFree) => "disk",
        Some(Reason::RequestRate) => "requests",
        Some(Reason::WarmUp) => "warm-up",
        Some(Reason::MutationRate) => "mutation",
        Some(Reason::ConnectionRate) => "connects",
        Some(Reason::ChildLimit) => "child",
    }
}

/// In full.
pub fn why_held(reason: Reason) -> &'static str {
    match reason {
        Reason::OwnLimit => "held back by its own limit",
        Reason::ParentLimit => "held back by the limit of a class above it",
        Reason::SoftLimit => "held back by a soft limit, since others want the bandwidth",
        Reason::LinkFull => "held to its share, since the link is full",
        Reason::Replication => "held back, since replication needs the bandwidth",
        Reason::BrokerLatency => "held back, since the broker is slower than `protect.latency`",
        Reason::DiskFree => "held back, since a volume has less space than `protect.disk_free`",
        Reason::RequestRate => "held back by a `request_rate`",
        Reason::WarmUp => "held back by a `warm_up`",
        Reason::MutationRate => "creating and deleting partitions must wait for a `mutation_rate`",
        Reason::ConnectionRate => "new connections must wait for a `connection_rate`",
        Reason::ChildLimit => "a class in it is held back by its own limit",
    }
}

//! What all tables have in common.

use std::iter::repeat_n;

use unicode_width::UnicodeWidthStr;

use crate::model::{Direction, LinkSummary, Rate, Reason};

const GAP: usize = 2;

/// Columns whose heading starts with `>` are aligned to the right. No cell may have a line break.
pub fn table(headings: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let head = headings.iter().map(|heading| heading.trim_start_matches('>').into()).collect();
    let rows: Vec<Vec<String>> = [head].into_iter().chain(rows).collect();
    let mut widths = vec![0; headings.len()];
    for row in &rows {
        widths.iter_mut().zip(row).for_each(|(width, cell)| *width = cell.width().max(*width));
    }
    let mut text = String::new();
    for row in &rows {
        for ((cell, width), heading) in row.iter().zip(&widths).zip(headings) {
            let spare = width - cell.width();
            let before = if heading.starts_with('>') { spare } else { 0 };
            text.extend(repeat_n(' ', before));
            text.push_str(cell);
            text.extend(repeat_n(' ', spare - before + GAP));
        }
        text.truncate(text.trim_end_matches(' ').len());
        text.push('\n');
    }
    text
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

#[cfg(test)]
mod tests {
    #[test]
    fn columns_line_up_on_a_terminal() {
        let rows = [["注文", "1", "x"], ["a", "12345", ""]].map(|row| row.map(String::from).into());
        assert_eq!(
            super::table(&["A", ">B", "C"], rows),
            "A         B  C\n注文      1  x\na     12345\n"
        );
    }
}

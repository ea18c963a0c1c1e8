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
        Some(Reason::ChildLimit) => "child",
    }
}

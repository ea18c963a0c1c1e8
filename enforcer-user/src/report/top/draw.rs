//! Lays `top` out. Only the rows that are in sight are made.

use ratatui::Frame;
use ratatui::layout::Constraint::{self, Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::Stylize;
use ratatui::text::Line;
use ratatui::widgets::{Block, Borders, Cell, RenderDirection, Row, Sparkline, Table};

use super::{Top, View, bar, total};
use crate::model::*;
use crate::report::table::{contract, held_by, why_held};

const RATE: Constraint = Length(10);
/// From this width on, there are more columns.
const WIDE: u16 = 110;
/// From this height on, the selected class's history is shown.
const TALL: u16 = 18;

fn right<'a>(text: impl ToString) -> Cell<'a> {
    Line::from(text.to_string()).right_aligned().into()
}

/// Columns whose heading starts with `>` are aligned to the right. Cells beyond them are left out.
fn table<'a>(
    columns: &[(&'a str, Constraint)],
    rows: impl IntoIterator<Item = Row<'a>>,
) -> Table<'a> {
    let heading =
        |(text, _): &(&'a str, _)| text.strip_prefix('>').map_or(Cell::from(*text), right);
    Table::new(rows, columns.iter().map(|(_, width)| *width))
        .header(Row::new(columns.iter().map(heading)).bold())
}

/// Keeps its end, where names that start alike differ.
fn shortened(name: &str, room: usize) -> String {
    match name.chars().count().checked_sub(room) {
        None | Some(0) => name.into(),
        Some(over) => ['…'].into_iter().chain(name.chars().skip(over + 1)).collect(),
    }
}

impl Top {
    pub fn draw(&mut self, frame: &mut Frame) {
        let (area, notice) = (frame.area(), self.notice());
        let history = if area.height >= TALL { 6 } else { 0 };
        let [head, body, past, warning, keys] =
            Layout::vertical([Length(1), Fill(1), Length(history), Length(1), Length(1)])
                .areas(area);
        frame.render_widget(self.head(), head);
        let rows = usize::from(body.height.saturating_sub(1));
        match self.view {
            View::Classes => frame.render_widget(self.classes(body.width, rows), body),
            View::Connections | View::Topics => self.draw_contents(frame, body, rows),
        }
        self.draw_history(frame, past);
        frame.render_widget(
            notice.map_or_else(bar::legend, |text| Line::from(text).bold()),
            warning,
        );
        let help = match self.view {
            View::Classes => {
                "q quit  ↑↓ move  ←→ fold  enter connections  t topics  tab direction  s sort"
            }
            _ => "q quit  ↑↓ scroll  esc classes  c connections  t topics  tab direction",
        };
        frame.render_widget(Line::from(help).dim(), keys);
    }

    fn head(&self) -> Line<'static> {
        let usage = |direction| {
            let (used, link) =
                (total(&self.snapshot, direction), self.snapshot.link[direction].usable);
            let text = format!("{direction} {used} ({}%)", used.0 * 100 / link.0.max(1));
            if direction == self.direction {
                format!("[{text}]").bold()
            } else {
                format!(" {text} ").into()
            }
        };
        let mode = self.snapshot.mode.doing();
        Line::from_iter([
            format!("{mode} on {}  ", self.snapshot.interface).into(),
            usage(Direction::Produce),
            usage(Direction::Fetch),
        ])
    }

    /// What matters more than the legend.
    fn notice(&self) -> Option<String> {
        let Snapshot { health, overrides, .. } = &self.snapshot;
        let own = overrides
            .iter()
            .rfind(|one| one.wanted.class.as_ref().is_none_or(|path| *path == self.selected));
        (self.failure.as_ref().map(|why| format!("these figures are old: {why}")))
            .or_else(|| health.faults.first().map(|fault| format!("fault: {fault}")))
            .or_else(|| own.map(|one| crate::report::overrides(std::slice::from_ref(one))))
    }

    fn classes(&mut self, width: u16, rows: usize) -> Table<'static> {
        let cursor = self.cursor().unwrap_or(0);
        let first = self.scroll.0.min(self.lines.len().saturating_sub(rows));
        self.scroll.0 = first.max((cursor + 1).saturating_sub(rows)).min(cursor);
        // The other columns and the gaps between all take the rest.
        let room = width.saturating_sub(if width >= WIDE { 58 } else { 43 });
        let (for_name, for_bar) = (room - room * 2 / 5, room * 2 / 5);
        let mut columns =
            vec![("  CLASS", Length(for_name)), (">RATE", RATE), ("", Length(for_bar))];
        columns.extend([(">RESERVED", RATE), (">LIMIT", RATE), ("HELD BY", Length(8))]);
        columns.extend(
            [(">QUEUE", Length(7)), (">CONNS", Length(6))].iter().filter(|_| width >= WIDE),
        );
        let row = |(nth, line): (usize, &super::Line)| {
            let (class, link) = (self.class(*line), self.snapshot.link[self.direction].usable);
            let traffic = &class.directions[self.direction];
            let name = &class.path[class.parent.as_ref().map_or(0, |parent| parent.len() + 1)..];
            let fold = if line.is_parent && self.folded.contains(&class.path) { "+" } else { " " };
            let lead = format!(
                "{}{}{fold}",
                if nth == cursor { ">" } else { " " },
                "  ".repeat(line.depth)
            );
            let name = shortened(name, usize::from(for_name).saturating_sub(lead.len()));
            let name = Cell::from(lead + &name);
            Row::new(
                [
                    if nth == cursor { name.reversed() } else { name },
                    right(traffic.rate),
                    bar::bar(traffic, self.past[&class.path].recent[self.direction], link, for_bar)
                        .into(),
                    right(contract(Some(traffic.reservation))),
                    right(contract(traffic.limit)),
                    held_by(traffic.held_back).into(),
                    right(format!("{:.0} ms", traffic.queue_delay_seconds * 1e3)),
                    right(class.connections),
                ]
                .into_iter()
                .take(columns.len()),
            )
        };
        table(&columns, self.lines.iter().enumerate().skip(self.scroll.0).take(rows).map(row))
    }

    fn draw_contents(&mut self, frame: &mut Frame, area: Rect, rows: usize) {
        let Some(Contents { connections, topics }) = &self.contents else { return };
        let count = if self.view == View::Topics { topics.len() } else { connections.len() };
        self.scroll.1 = self.scroll.1.min(count.saturating_sub(rows));
        let rates = [(">PRODUCE", RATE), (">FETCH", RATE)];
        let table = if self.view == View::Topics {
            let row = |(topic, rate): &(String, PerDirection<Rate>)| {
                Row::new([topic.clone().into(), right(rate.produce), right(rate.fetch)])
            };
            table(
                &[&[("TOPIC", Fill(1))], &rates[..]].concat(),
                topics.iter().skip(self.scroll.1).take(rows).map(row),
            )
        } else {
            let shown = || connections.iter().skip(self.scroll.1).take(rows);
            let for_peer = shown().map(|one| one.peer.to_string().len() as u16).max().unwrap_or(4);
            let mut columns = vec![
                ("PEER", Length(for_peer)),
                ("USER", Fill(2)),
                ("CLIENT ID", Fill(3)),
                ("TOPIC", Fill(3)),
            ];
            columns.extend(rates);
            columns
                .extend([("GROUP", Fill(2)), (">LAG", RATE)].iter().filter(|_| area.width >= WIDE));
            let text = |name: Option<&String>| Cell::from(name.map_or("-".into(), String::clone));
            let row = |one: &ConnectionStatus| {
                Row::new(
                    [
                        one.peer.to_string().into(),
                        text(one.user.as_ref()),
                        text(one.client_id.as_ref()),
                        text(one.topics.first()),
                        right(one.rate.produce),
                        right(one.rate.fetch),
                        text(one.groups.first()),
                        right(one.lag.map_or("-".into(), |lag| lag.to_string())),
                    ]
                    .into_iter()
                    .take(columns.len()),
                )
            };
            table(&columns, shown().map(row))
        };
        frame.render_widget(table, area);
    }

    fn draw_history(&self, frame: &mut Frame, area: Rect) {
        let block = Block::new().borders(Borders::TOP);
        let Some(class) = self.snapshot.classes.iter().find(|class| class.path == self.selected)
        else {
            return frame.render_widget(block.title(format!(" {} is gone ", self.selected)), area);
        };
        let rates = self.past[&class.path].rates.iter().take(area.width.into());
        let rates: Vec<_> = rates.map(|both| both[self.direction].0).collect();
        let peak = Rate(rates.iter().copied().max().unwrap_or(0));
        let [plot, words] = Layout::vertical([Fill(1), Length(2)]).areas(area);
        let block = block
            .title(format!(" {} ", class.path))
            .title(Line::from(format!(" peak {peak} ")).right_aligned());
        frame.render_widget(
            Sparkline::default().block(block).data(rates).direction(RenderDirection::RightToLeft),
            plot,
        );

        let Traffic { held_back, queue_delay_seconds, near_timeout, drops, .. } =
            class.directions[self.direction];
        let why = held_back.map_or("nothing holds it back", why_held);
        let figures = format!(
            "weight {}, queue {:.0} ms, {drops} drops, {} connections, {near_timeout} near a timeout",
            class.weight,
            queue_delay_seconds * 1e3,
            class.connections
        );
        frame.render_widget(
            ratatui::text::Text::from_iter([format!("{}: {why}", self.direction), figures]),
            words,
        );
    }
}

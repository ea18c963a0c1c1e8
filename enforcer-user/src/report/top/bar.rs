//! A class's rate against its contract. Each colour has a mark of its own, for terminals with none.

use ratatui::style::Stylize;
use ratatui::text::{Line, Span};

use crate::model::{Colours, Rate, Traffic};

pub fn legend() -> Line<'static> {
    Line::from(vec![
        "█".green(),
        " reserved  ".into(),
        "▒".yellow(),
        " borrowed  ".into(),
        "!".red(),
        " over a limit  | reservation  ] limit".into(),
    ])
}

/// It ends at the limit. Without one it shows twice the reservation, or else the whole `link`.
pub fn bar(traffic: &Traffic, recent: Colours, link: Rate, width: u16) -> Line<'static> {
    let Traffic { rate, reservation, limit, .. } = *traffic;
    let unlimited =
        if reservation > Rate::ZERO { reservation.scaled(2, 1).min(link) } else { link };
    let (cells, end) = (f64::from(width.saturating_sub(1)), limit.unwrap_or(unlimited.max(rate)));
    let place = |rate: Rate| cells * (rate.0 as f64 / end.0.max(1) as f64).min(1.0);
    let (filled, all) = (place(rate), recent.total().0.max(1) as f64);
    let (green, yellow) =
        (filled * recent.green.0 as f64 / all, filled * (1.0 - recent.red.0 as f64 / all));
    let mark = (reservation > Rate::ZERO).then(|| place(reservation).round().min(cells - 1.0));
    let cell = |nth: u16| -> Span {
        match f64::from(nth) + 0.5 {
            middle if middle < green => "█".green(),
            middle if middle < yellow => "▒".yellow(),
            middle if middle < filled => "!".red(),
            _ if mark == Some(nth.into()) => "|".into(),
            _ => "·".dim(),
        }
    };
    (0..cells as u16).map(cell).chain(limit.map(|_| "]".into())).collect()
}

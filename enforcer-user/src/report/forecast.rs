//! The text of `check`.

use super::table::{contract, heading, table};
use crate::model::{ClassForecast, Direction, Forecast};

pub fn forecast(forecast: &Forecast) -> String {
    let section = |direction: Direction| {
        let row = |class: &ClassForecast| {
            let share = class.directions[direction];
            vec![
                class.path.clone(),
                contract(Some(share.reservation)),
                class.weight.to_string(),
                contract(share.limit),
                share.all_busy.to_string(),
                class.rules.join(" or "),
            ]
        };
        let headings = ["CLASS", ">RESERVATION", ">WEIGHT", ">LIMIT", ">ALL BUSY", "MATCH"];
        heading(&forecast.interface, direction, forecast.link[direction])
            + &table(&headings, forecast.classes.iter().map(row))
    };
    Direction::BOTH.map(section).join("\n")
}

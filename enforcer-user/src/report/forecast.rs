//! The text of `check`.

use super::table::{contract, heading, table};
use crate::model::{ClassForecast, Direction, Forecast, Rate, Scope};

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
                extras(class, direction),
            ]
        };
        let headings = ["CLASS", ">RESERVATION", ">WEIGHT", ">LIMIT", ">ALL BUSY", "MATCH", "ALSO"];
        heading(&forecast.interface, direction, forecast.link[direction])
            + &table(&headings, forecast.classes.iter().map(row))
    };
    let copies = (forecast.copies > Rate::ZERO).then(|| {
        format!(
            "replicating the produce reservations takes {} in each direction\n",
            forecast.copies
        )
    });
    let protections = forecast.protections.iter().map(|line| format!("{line}\n"));
    Direction::BOTH
        .map(section)
        .into_iter()
        .chain(copies)
        .chain(protections)
        .collect::<Vec<_>>()
        .join("\n")
}

/// The settings that most classes do not have.
fn extras(class: &ClassForecast, direction: Direction) -> String {
    let share = class.directions[direction];
    let each = (!class.each.is_empty()).then(|| {
        let limit = share.each_limit.map(|limit| format!(" up to {limit}")).unwrap_or_default();
        format!("each {}{limit}", class.each.join(" and "))
    });
    let extras = [
        (class.scope == Scope::Cluster).then(|| "for the cluster".into()),
        (class.priority != 0).then(|| format!("priority {}", class.priority)),
        share.soft_limit.map(|limit| format!("soft limit {limit}")),
        share.limit.and(share.burst).map(|burst| format!("burst {burst}")),
        class.warm_up_seconds.map(|seconds| format!("warm-up {seconds} s")),
        class.disconnects.then(|| "disconnects".into()),
        each,
    ];
    let own = class.frequencies.listed().map(|(key, rate)| format!("{key} {rate}"));
    let of_copies = class.each_frequencies.listed().map(|(key, rate)| format!("{key} {rate} each"));
    extras
        .into_iter()
        .flatten()
        .chain(own.chain(of_copies).filter(|_| direction == Direction::Produce))
        .collect::<Vec<_>>()
        .join(", ")
}

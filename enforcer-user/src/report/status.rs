//! The text of `status`.

use super::table::{contract, heading, held_by, table};
use crate::model::{ClassStatus, Direction, Disk, Latency, Mode, Scope, Snapshot};

const HEADINGS: [&str; 13] = [
    "CLASS",
    ">RATE",
    ">RESERVATION",
    ">WEIGHT",
    ">LIMIT",
    ">GREEN",
    ">YELLOW",
    ">RED",
    ">CREDIT",
    ">BACKLOG",
    ">DROPS",
    ">CONNS",
    "HELD BY",
];

pub fn status(snapshot: &Snapshot) -> String {
    let section = |direction: Direction| {
        let row = |class: &ClassStatus| {
            let traffic = &class.directions[direction];
            vec![
                class.path.clone(),
                traffic.rate.to_string(),
                contract(Some(traffic.reservation)),
                class.weight.to_string(),
                contract(traffic.limit),
                traffic.bytes.green.to_string(),
                traffic.bytes.yellow.to_string(),
                traffic.bytes.red.to_string(),
                traffic.credit.to_string(),
                traffic.backlog.to_string(),
                traffic.drops.to_string(),
                class.connections.to_string(),
                held_by(traffic.held_back).into(),
            ]
        };
        heading(&snapshot.interface, direction, snapshot.link[direction])
            + &table(&HEADINGS, snapshot.classes.iter().map(row))
    };
    let mut sections = Direction::BOTH.map(section).to_vec();
    let slow = |direction: Direction| {
        let top = snapshot.classes.iter().filter(|class| class.parent.is_none());
        let counts = top.map(|class| (class.directions[direction].near_timeout, &class.path));
        let counts: Vec<_> = counts
            .filter(|(count, _)| *count > 0)
            .map(|(count, path)| format!("{count} in `{path}`"))
            .collect();
        (!counts.is_empty()).then(|| {
            format!(
                "connections that {direction} so slowly that their clients may time out: {}\n",
                counts.join(", ")
            )
        })
    };
    sections.extend(Direction::BOTH.into_iter().filter_map(slow));
    sections
        .extend((!snapshot.overrides.is_empty()).then(|| super::overrides(&snapshot.overrides)));
    if snapshot.configuration.last_reload_failed {
        sections.push("the last reload failed: the log, or `reload`, says why\n".into());
    }
    sections.extend(snapshot.tls.iter().map(|listener| format!("{listener}\n")));
    if snapshot.classes.iter().any(|class| class.scope == Scope::Cluster) {
        sections.push(
            "with `scope: cluster`, these are this broker's parts: see `status --cluster`\n".into(),
        );
    }
    sections.extend(snapshot.produce_borrowing.map(|rate| {
        format!("replication needs the bandwidth, so at most {rate} is borrowed to produce\n")
    }));
    let counted = snapshot.classes.iter().filter_map(|class| {
        let [produce, fetch] = Direction::BOTH.map(|one| &class.directions[one]);
        let (limit, resets) =
            (class.frequencies.request_rate, produce.disconnects + fetch.disconnects);
        let cells = [
            class.path.clone(),
            format!("{}/s", produce.requests_per_second),
            limit.map_or("-".into(), |rate| rate.to_string()),
            resets.to_string(),
        ];
        (limit.is_some() || resets > 0).then(|| cells.into())
    });
    let counted: Vec<_> = counted.collect();
    sections.extend(
        (!counted.is_empty())
            .then(|| table(&["CLASS", ">REQUESTS", ">REQUEST RATE", ">DISCONNECTS"], counted)),
    );
    sections.extend(snapshot.broker.latency.map(
        |Latency { seconds, target_seconds, borrowing }| {
            let effect = borrowing
                .map(|rate| format!(", and at most {rate} is borrowed each way"))
                .unwrap_or_default();
            format!(
                "the broker answers producers in {:.1} ms, against a target of {} ms{effect}\n",
                seconds * 1e3,
                target_seconds * 1e3
            )
        },
    ));
    sections.extend(snapshot.broker.disk.map(|Disk { volume, room }| {
        let effect = match room {
            1.0.. => "",
            ..=0.0 => ", so producers are stopped",
            _ => ", so producers are slowed",
        };
        format!("the fullest volume has {} free of {}{effect}\n", volume.free, volume.size)
    }));
    if snapshot.unnamed_topics > 0 {
        sections.push(format!(
            "topic ids without a name, which match no `topic` rule: {} (see `log_dirs` and `kafka`)\n",
            snapshot.unnamed_topics
        ));
    }
    let troubles = snapshot.health.troubles.iter().filter(|(_, count)| **count > 0);
    let troubles: Vec<_> =
        troubles.map(|(name, count)| format!("{} {count}", name.replace('_', " "))).collect();
    if !troubles.is_empty() {
        sections.push(format!("since the start: {}\n", troubles.join(", ")));
    }
    if snapshot.mode == Mode::Observe {
        sections.push("mode: observe, so nothing is enforced\n".into());
    }
    sections.extend(snapshot.health.faults.iter().map(|fault| format!("fault: {fault}\n")));
    sections.join("\n")
}

//! The text of `status`.

use super::table::{contract, heading, held_by, table};
use crate::model::{ClassStatus, Direction, Disk, Health, Latency, Mode, Scope, Snapshot};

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
    let mut sections = Direction::BOTH.map(|direction| classes(snapshot, direction)).to_vec();
    sections.extend(Direction::BOTH.into_iter().filter_map(|one| near_timeout(snapshot, one)));
    if !snapshot.overrides.is_empty() {
        sections.push(super::overrides(&snapshot.overrides));
    }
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
    sections.extend(requests(&snapshot.classes));
    sections.extend(snapshot.broker.latency.map(latency));
    sections.extend(snapshot.broker.disk.map(|fullest| disk(fullest, snapshot.mode)));
    if snapshot.unnamed_topics > 0 {
        sections.push(format!(
            "topic ids without a name, which match no `topic` rule: {} (see `log_dirs` and `kafka`)\n",
            snapshot.unnamed_topics
        ));
    }
    sections.extend(troubles(&snapshot.health));
    if snapshot.mode == Mode::Observe {
        sections.push("mode: observe, so nothing is enforced\n".into());
    }
    sections.extend(snapshot.health.faults.iter().map(|fault| format!("fault: {fault}\n")));
    sections.join("\n")
}

fn classes(snapshot: &Snapshot, direction: Direction) -> String {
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
}

fn near_timeout(snapshot: &Snapshot, direction: Direction) -> Option<String> {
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
}

/// Of the classes that have a request rate, or have had connections reset.
fn requests(classes: &[ClassStatus]) -> Option<String> {
    let row = |class: &ClassStatus| {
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
    };
    let rows: Vec<_> = classes.iter().filter_map(row).collect();
    (!rows.is_empty())
        .then(|| table(&["CLASS", ">REQUESTS", ">REQUEST RATE", ">DISCONNECTS"], rows))
}

fn latency(Latency { seconds, target_seconds, borrowing }: Latency) -> String {
    let effect = borrowing
        .map(|rate| format!(", and at most {rate} is borrowed each way"))
        .unwrap_or_default();
    format!(
        "the broker answers producers in {:.1} ms, against a target of {} ms{effect}\n",
        seconds * 1e3,
        target_seconds * 1e3
    )
}

fn disk(disk: Disk, mode: Mode) -> String {
    let effect = if mode == Mode::Observe || !disk.is_low() {
        ""
    } else if disk.is_full() {
        ", so producers are stopped"
    } else {
        ", so producers are slowed"
    };
    format!("the fullest volume has {} free of {}{effect}\n", disk.volume.free, disk.volume.size)
}

fn troubles(health: &Health) -> Option<String> {
    let counted = health.troubles.iter().filter(|(_, count)| **count > 0);
    let counts: Vec<_> =
        counted.map(|(name, count)| format!("{} {count}", name.replace('_', " "))).collect();
    (!counts.is_empty()).then(|| format!("since the start: {}\n", counts.join(", ")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Bytes, Volume};

    #[test]
    fn a_full_disk_stops_producers_only_while_enforcing() {
        let full = Disk { volume: Volume { size: Bytes(100), free: Bytes(1) }, room: 0.0 };
        let is_told = |mode| disk(full, mode).contains("producers are stopped");
        assert_eq!([Mode::Enforce, Mode::Observe].map(is_told), [true, false]);
    }
}

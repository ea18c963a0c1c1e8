//! The text of `status --cluster`.

use super::table::{contract, table};
use crate::model::*;

pub fn cluster(status: &ClusterStatus) -> String {
    let mut sections = Direction::BOTH.map(|direction| classes(status, direction)).to_vec();
    sections.push(table(&["BROKER", ">LAST HEARD", "STATE"], status.brokers.iter().map(broker)));
    sections.extend(status.faults.iter().map(|fault| format!("fault: {fault}\n")));
    sections.join("\n")
}

fn classes(status: &ClusterStatus, direction: Direction) -> String {
    let rows = |class: &ClusterClass| {
        let ClusterTraffic { rate, reservation, limit, brokers } = &class.directions[direction];
        let has_rates = *reservation > Rate::ZERO || limit.is_some();
        let scope =
            if class.scope == Scope::Cluster { "for the cluster" } else { "for each broker" };
        let sum = vec![
            class.path.clone(),
            "all".into(),
            rate.to_string(),
            contract(Some(*reservation)),
            contract(*limit),
            if has_rates { scope } else { "" }.into(),
        ];
        let part = |BrokerDemand { id, demand }: &BrokerDemand| {
            let state = match demand.want {
                Want::Content => "",
                Want::Crowded => "wants more",
                Want::Short => "no room for its reservation",
                Want::Limited => "at its limit",
            };
            ["", &id.to_string(), &demand.rate.to_string(), "", "", state].map(String::from).into()
        };
        [sum].into_iter().chain(brokers.iter().map(part)).collect::<Vec<_>>()
    };
    let headings = ["CLASS", ">BROKER", ">RATE", ">RESERVATION", ">LIMIT", ""];
    format!("{direction}\n") + &table(&headings, status.classes.iter().flat_map(rows))
}

fn broker(broker: &BrokerStatus) -> Vec<String> {
    let notes = [
        broker.is_own.then_some("this one"),
        broker.is_stale.then_some("stale: its traffic is left out"),
        broker.has_other_configuration.then_some("its configuration differs"),
    ];
    vec![
        broker.id.to_string(),
        broker.silent_seconds.map_or("never".into(), |seconds| format!("{seconds:.1} s ago")),
        notes.into_iter().flatten().collect::<Vec<_>>().join(", "),
    ]
}

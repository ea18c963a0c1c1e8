//! The answer of `check`.

use super::status::link;
use crate::engine::tree::Tree;
use crate::engine::{cluster, shares};
use crate::model::*;

/// What each configured class gets when all are busy.
pub fn forecast(policy: &Policy, warnings: Vec<String>) -> Forecast {
    let mut tree = Tree::new(policy);
    // A class with `each` is busy with as many names as it takes.
    tree.lift_copy_limits();
    // And one whose rates are the cluster's has all of its traffic here.
    for (id, terms) in policy.ids().zip(cluster::alone(policy)) {
        tree.set_terms(id, terms);
    }
    let shares = PerDirection::from_fn(|direction| shares::all_busy(&tree, direction));
    let class = |id: ClassId| {
        let Class { path, rules, terms, scope, each, disconnects, .. } = &policy[id];
        ClassForecast {
            path: path.clone(),
            weight: terms.weight,
            priority: terms.priority,
            scope: *scope,
            rules: rules.iter().map(Rule::to_string).collect(),
            each: each.iter().flat_map(|each| &each.by).map(EachKey::to_string).collect(),
            frequencies: terms.frequencies,
            each_frequencies: each.as_ref().map(|each| each.frequencies).unwrap_or_default(),
            warm_up_seconds: terms.warm_up.map(|time| time.as_secs_f64()),
            disconnects: *disconnects,
            directions: PerDirection::from_fn(|direction| ShareForecast {
                reservation: terms.reservation[direction],
                limit: terms.limit[direction],
                soft_limit: terms.soft_limit[direction],
                burst: terms.burst[direction],
                each_limit: each.as_ref().and_then(|each| each.limit[direction]),
                all_busy: shares[direction][id.index()].rate,
            }),
        }
    };
    let classes = policy.ids().filter(|id| !id.is_system()).map(class).collect();
    let copies = policy.copies_of(policy.reserved_here(&policy.top, Direction::Produce));
    let Protection { latency, disk_free } = policy.protect;
    let protections = [
        latency.map(|target| {
            format!("borrowing shrinks while the broker takes over {target:?} to answer producers")
        }),
        disk_free.map(|Watermarks { slow, stop }| {
            format!("producing tapers from {slow} of free space, and stops at {stop}")
        }),
    ];
    let protections = protections.into_iter().flatten().collect();
    Forecast {
        protections,
        interface: policy.interface.clone(),
        link: link(policy),
        copies,
        classes,
        warnings,
    }
}

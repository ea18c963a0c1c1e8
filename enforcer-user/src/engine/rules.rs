//! Which class a set of facts belongs to.

use ipnet::IpNet;

use crate::model::{ClassId, Condition, Facts, Policy, Role, Rule};

pub fn classify(policy: &Policy, facts: &Facts) -> ClassId {
    match facts.listener.and_then(|port| policy.role(port)) {
        Some(Role::Replication) => return ClassId::REPLICATION,
        Some(Role::Controller) => return ClassId::CONTROLLER,
        _ if facts.is_peer => return ClassId::REPLICATION,
        Some(Role::Client) | None => {}
    }
    let mut level = &policy.top;
    loop {
        let chosen = match level.iter().find(|&&id| entry(policy, id, facts).is_some()) {
            Some(&id) => id,
            None if facts.destination.is_some() && *level == policy.top => return ClassId::HOST,
            None => *level.last().expect("every level has a default"),
        };
        level = &policy[chosen].children;
        if level.is_empty() {
            return chosen;
        }
    }
}

/// The rule by which a class takes `facts`, and its owner: the class itself, or a descendant.
pub fn entry<'a>(policy: &'a Policy, id: ClassId, facts: &Facts) -> Option<(ClassId, &'a Rule)> {
    let class = &policy[id];
    if class.rules.is_empty() {
        return class.children.iter().find_map(|&child| entry(policy, child, facts));
    }
    // The host's own traffic lacks every fact of Kafka's, which any `not` would welcome.
    let applies = |rule: &Rule| facts.destination.is_none() || rule.is_for_host();
    class.rules.iter().find(|rule| applies(rule) && holds(rule, facts)).map(|rule| (id, rule))
}

fn holds(rule: &Rule, facts: &Facts) -> bool {
    rule.0.iter().all(|condition| match condition {
        Condition::Name(key, globs) => {
            facts.name(*key).is_some_and(|name| globs.matches(name.raw()))
        }
        Condition::Source(networks) => facts
            .source
            .map(IpNet::from)
            .or(facts.network)
            .is_some_and(|peer| networks.iter().any(|net| net.contains(&peer))),
        Condition::Destination(networks) => {
            facts.destination.is_some_and(|peer| networks.iter().any(|net| net.contains(&peer)))
        }
        Condition::Listener(ports) => facts.listener.is_some_and(|port| ports.contains(&port)),
        Condition::Partition(ranges) => {
            facts.partition.is_some_and(|one| ranges.iter().any(|range| range.contains(&one)))
        }
        Condition::Direction(directions) => {
            facts.direction.is_some_and(|one| directions.contains(&one))
        }
        Condition::LagAbove(records) => facts.lag.is_some_and(|lag| lag > *records),
        Condition::Not(rules) => !rules.iter().any(|rule| holds(rule, facts)),
    })
}

/// The class of the host's own traffic for each network that a rule names.
///
/// Addresses with the same longest match among those lie in the same networks, and so in the same
/// class. The kernel then needs a look-up, and no rules.
pub fn destinations(policy: &Policy) -> Vec<(IpNet, ClassId)> {
    let class =
        |network| classify(policy, &Facts { destination: Some(network), ..Facts::default() });
    policy.destinations().into_iter().map(|network| (network, class(network))).collect()
}

//! Which class a set of facts belongs to.

use std::collections::BTreeSet;

use ipnet::IpNet;

use super::{ClassId, Condition, Facts, Listener, Policy, Role, Rule};

impl Policy {
    pub fn classify(&self, facts: &Facts) -> ClassId {
        match facts.listener.and_then(|port| self.role(port)) {
            Some(Role::Replication) => return ClassId::REPLICATION,
            Some(Role::Controller) => return ClassId::CONTROLLER,
            _ if facts.is_peer => return ClassId::REPLICATION,
            Some(Role::Client) | None => {}
        }
        let mut level = &self.top;
        loop {
            let chosen = match level.iter().find(|&&id| self.entry(id, facts).is_some()) {
                Some(&id) => id,
                None if facts.destination.is_some() && *level == self.top => return ClassId::HOST,
                None => *level.last().expect("every level has a default"),
            };
            level = &self[chosen].children;
            if level.is_empty() {
                return chosen;
            }
        }
    }

    /// The rule by which a class takes `facts`, and its owner: the class itself, or a descendant.
    pub fn entry(&self, id: ClassId, facts: &Facts) -> Option<(ClassId, &Rule)> {
        let class = &self[id];
        if class.rules.is_empty() {
            return class.children.iter().find_map(|&child| self.entry(child, facts));
        }
        // The host's own traffic lacks every fact of Kafka's, which any `not` would welcome.
        let applies = |rule: &Rule| facts.destination.is_none() || rule.is_for_host();
        class.rules.iter().find(|rule| applies(rule) && holds(rule, facts)).map(|rule| (id, rule))
    }

    /// The class of the host's own traffic for each network that a rule names.
    ///
    /// Addresses with the same longest match among those lie in the same networks, and so in the same
    /// class. The kernel then needs a look-up, and no rules.
    pub fn host_classes(&self) -> impl Iterator<Item = (IpNet, ClassId)> {
        self.destinations().into_iter().map(|network| {
            (network, self.classify(&Facts { destination: Some(network), ..Facts::default() }))
        })
    }

    /// Likewise the class of a SYN, which shows nothing else, for each client port and source network.
    pub fn syn_classes(&self) -> impl Iterator<Item = (u16, IpNet, ClassId)> {
        let clients = self.listeners.iter().filter(|one| one.role == Role::Client);
        clients.flat_map(move |&Listener { port, .. }| {
            self.sources().into_iter().map(move |source| {
                let facts =
                    Facts { listener: Some(port), network: Some(source), ..Facts::default() };
                (port, source, self.classify(&facts))
            })
        })
    }

    fn conditions(&self) -> impl Iterator<Item = &Condition> {
        self.classes.iter().flat_map(|class| &class.rules).flat_map(Rule::conditions)
    }

    /// Every network that a `destination` names.
    pub fn destinations(&self) -> BTreeSet<IpNet> {
        let networks = self.conditions().filter_map(|one| {
            if let Condition::Destination(networks) = one { Some(networks) } else { None }
        });
        networks.flatten().copied().collect()
    }

    /// Every network that a `source` names, and those of all addresses.
    pub fn sources(&self) -> BTreeSet<IpNet> {
        let networks = self.conditions().filter_map(|one| {
            if let Condition::Source(networks) = one { Some(networks) } else { None }
        });
        networks
            .flatten()
            .copied()
            .chain([IpNet::V4(Default::default()), IpNet::V6(Default::default())])
            .collect()
    }

    /// Every number that a `lag_above` names, in order.
    pub fn lag_thresholds(&self) -> Vec<u64> {
        let lags = self.conditions().filter_map(|one| {
            if let Condition::LagAbove(records) = one { Some(*records) } else { None }
        });
        BTreeSet::from_iter(lags).into_iter().collect()
    }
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

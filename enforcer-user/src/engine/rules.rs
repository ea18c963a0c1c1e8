//! Which class a set of facts belongs to.

use crate::model::{ClassId, Condition, Facts, NameKey, Policy, Rule};

pub fn classify(policy: &Policy, facts: &Facts) -> ClassId {
    let mut level = &policy.top;
    loop {
        let default = *level.last().expect("every level has a default");
        let chosen = level.iter().copied().find(|&id| takes(policy, id, facts)).unwrap_or(default);
        level = &policy[chosen].children;
        if level.is_empty() {
            return chosen;
        }
    }
}

fn takes(policy: &Policy, id: ClassId, facts: &Facts) -> bool {
    let class = &policy[id];
    if class.rules.is_empty() {
        class.children.iter().any(|&child| takes(policy, child, facts))
    } else {
        class.rules.iter().any(|rule| holds(rule, facts))
    }
}

fn holds(rule: &Rule, facts: &Facts) -> bool {
    rule.0.iter().all(|condition| match condition {
        Condition::Name(key, globs) => {
            let name = match key {
                NameKey::Topic => facts.topic,
                NameKey::Group => facts.group,
                NameKey::ClientId => facts.client_id,
            };
            name.is_some_and(|name| globs.matches(name.raw()))
        }
        Condition::Source(networks) => {
            networks.iter().any(|network| network.contains(&facts.source))
        }
        Condition::Listener(ports) => ports.contains(&facts.listener),
    })
}

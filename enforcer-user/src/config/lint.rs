//! Finds what a valid policy probably does not mean.

use super::rules::outside_brackets;
use crate::model::{ClassId, Condition, Direction, EachKey, Globs, NameKey, Policy, Rule};

pub fn warnings(policy: &Policy) -> Vec<String> {
    let mut warnings = Vec::new();
    for siblings in policy.classes.iter().map(|class| &class.children).chain([&policy.top]) {
        warnings.extend(shadowed(policy, siblings));
    }
    let mut matches_topics = false;
    for class in &policy.classes {
        let path = &class.path;
        let dead = class
            .rules
            .iter()
            .filter_map(|rule| Some((rule, contradiction(policy, class.parent, rule)?)));
        warnings.extend(
            dead.map(|(rule, why)| {
                format!("`{path}`: the rule {rule} cannot match, because {why}")
            }),
        );
        warnings.extend(
            class
                .rules
                .iter()
                .filter_map(|rule| blind_spot(policy, rule))
                .map(|why| format!("`{path}`: {why}")),
        );
        for condition in class.rules.iter().flat_map(Rule::conditions) {
            let Condition::Name(key, globs) = condition else { continue };
            matches_topics |= *key == NameKey::Topic;
            // A certificate's subject has commas, and may be a user's name.
            let is_list = |pattern: &&String| {
                !pattern.contains('=') && outside_brackets(pattern).any(|c| c == ',')
            };
            for pattern in globs.patterns().iter().filter(is_list) {
                warnings.push(format!(
                    "`{path}`: {pattern:?} is one name: write several as a list, such as [a, b]"
                ));
            }
            for pattern in globs.patterns().iter().filter(|pattern| looks_like_regex(pattern)) {
                warnings.push(format!(
                    "`{path}`: {pattern:?} looks like a regular expression, but names are globs: \
                     `*` is any text, and a dot is just a dot (write `[.]` if one is meant)"
                ));
            }
        }
        let divides_by = |key| class.each.as_ref().is_some_and(|each| each.by.contains(&key));
        matches_topics |= divides_by(EachKey::Name(NameKey::Topic));
    }
    if matches_topics && policy.log_dirs.is_empty() && policy.cluster.is_none() {
        warnings.push(
            "without `log_dirs` or `kafka`, a topic that clients name by id matches no `topic` rule until a \
             new connection asks this broker for its metadata"
                .into(),
        );
    }
    for port in policy.hidden_ports().filter(|_| policy.has(|all| all.mutation_rate)) {
        warnings.push(format!(
            "no `mutation_rate` holds on port {port}, since TLS hides those requests"
        ));
    }
    if policy.has(|all| all.mutation_rate) && policy.cluster.is_none() {
        warnings.push("without `kafka`, a topic that was not created lately through this broker counts as one partition when it is deleted".into());
    }
    if policy.followers() > 0 && !policy.is_in_use(ClassId::REPLICATION) {
        warnings.push(
            "replication cannot be told from clients: give its listener `role: replication`, or set `peers` or `kafka`"
                .into(),
        );
    }
    warnings
}

fn contradiction(policy: &Policy, parent: Option<ClassId>, rule: &Rule) -> Option<&'static str> {
    let has = |test: fn(&Condition) -> bool| rule.0.iter().any(test);
    let mut above =
        parent.into_iter().flat_map(|id| policy.lineage(id)).map(|id| &policy[id].rules);
    if above.any(|rules| {
        !rules.is_empty() && rules.iter().all(|one| one.is_for_host() != rule.is_for_host())
    }) {
        Some("it and a class above it are not both about a `destination`")
    } else if has(
        |one| matches!(one, Condition::Direction(only) if !only.contains(&Direction::Fetch)),
    ) && has(|one| {
        matches!(one, Condition::LagAbove(_) | Condition::Name(NameKey::Group, _))
    }) {
        Some("producers have no lag and no group")
    } else {
        None
    }
}

/// Where a rule depends on what a listener does not show. A `broker_user` means that the agent does.
fn blind_spot(policy: &Policy, rule: &Rule) -> Option<String> {
    let is_sni = |condition: &Condition| matches!(condition, Condition::Name(NameKey::Sni, _));
    let is_hidden = |condition: &Condition| {
        !is_sni(condition)
            && !matches!(
                condition,
                Condition::Source(_)
                    | Condition::Listener(_)
                    | Condition::Destination(_)
                    | Condition::Not(_)
            )
    };
    let applies_on = |port: &u16| {
        !rule.0.iter().any(|one| matches!(one, Condition::Listener(ports) if !ports.contains(port)))
    };
    let ports = policy.hidden_ports().filter(applies_on).map(|port| port.to_string());
    let ports = ports.collect::<Vec<_>>().join(", ");
    if ports.is_empty() {
        rule.0.iter().any(is_sni).then(|| {
            format!(
                "the rule {rule} cannot match, because only a listener with `tls: true` has SNI"
            )
        })
    } else if policy.broker_user.is_some() {
        None
    } else if rule.0.iter().any(is_hidden) {
        Some(format!(
            "the rule {rule} cannot match on port {ports} without the agent, since TLS hides all but listener, source and SNI"
        ))
    } else {
        rule.conditions().into_iter().any(is_hidden).then(|| {
            format!("in the rule {rule}, `not` excludes nothing that TLS hides on port {ports} without the agent")
        })
    }
}

fn looks_like_regex(pattern: &str) -> bool {
    let signs = [".*", ".+", "]+", "|", "\\d", "\\w"];
    pattern.starts_with('^')
        || pattern.ends_with('$')
        || signs.iter().any(|sign| pattern.contains(sign))
}

/// The rules by which a class takes connections from its siblings, each with its owner.
fn entry_rules(policy: &Policy, id: ClassId) -> Vec<(ClassId, &Rule)> {
    let class = &policy[id];
    if class.rules.is_empty() {
        class.children.iter().flat_map(|&child| entry_rules(policy, child)).collect()
    } else {
        class.rules.iter().map(|rule| (id, rule)).collect()
    }
}

fn shadowed(policy: &Policy, siblings: &[ClassId]) -> Vec<String> {
    let (mut earlier, mut warnings) = (Vec::<(ClassId, &Rule)>::new(), Vec::new());
    for &sibling in siblings {
        let own = entry_rules(policy, sibling);
        for (owner, rule) in &own {
            if let Some((first, wider)) = earlier.iter().find(|(_, wider)| covers(wider, rule)) {
                warnings.push(format!(
                    "`{}`: the rule {rule} is shadowed, because `{}` comes first and matches {wider}: move it up",
                    policy[*owner].path, policy[*first].path
                ));
            }
        }
        earlier.extend(own);
    }
    warnings
}

/// Whether `wide` certainly holds whenever `narrow` does.
fn covers(wide: &Rule, narrow: &Rule) -> bool {
    let implied = |wide: &Condition, narrow: &Condition| match (wide, narrow) {
        (Condition::Name(key, wide), Condition::Name(same, narrow)) => {
            key == same && narrow.patterns().iter().all(|pattern| glob_covers(wide, pattern))
        }
        (Condition::Partition(wide), Condition::Partition(narrow)) => narrow.iter().all(|inner| {
            wide.iter().any(|outer| outer.contains(inner.start()) && outer.contains(inner.end()))
        }),
        (Condition::Direction(wide), Condition::Direction(narrow)) => {
            narrow.iter().all(|one| wide.contains(one))
        }
        (Condition::LagAbove(wide), Condition::LagAbove(narrow)) => wide <= narrow,
        (Condition::Source(wide), Condition::Source(narrow))
        | (Condition::Destination(wide), Condition::Destination(narrow)) => {
            narrow.iter().all(|inner| wide.iter().any(|outer| outer.contains(inner)))
        }
        (Condition::Listener(wide), Condition::Listener(narrow)) => {
            narrow.iter().all(|port| wide.contains(port))
        }
        _ => false,
    };
    wide.0.iter().all(|wide| narrow.0.iter().any(|narrow| implied(wide, narrow)))
}

fn glob_covers(wide: &Globs, pattern: &str) -> bool {
    let is_plain = |text: &str| !text.bytes().any(|byte| b"*?[{\\".contains(&byte));
    wide.patterns().iter().any(|wider| match wider.strip_suffix('*') {
        Some(prefix) if pattern.starts_with(prefix) && is_plain(prefix) => true,
        _ => {
            wider == pattern
                || (wider.starts_with('*') && is_plain(pattern) && wide.matches(pattern))
        }
    })
}

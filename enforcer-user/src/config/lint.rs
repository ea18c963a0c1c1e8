//! Finds what a valid policy probably does not mean.

use crate::model::{ClassId, Condition, Globs, NameKey, Policy, Rate, Rule};

/// A Java consumer that lags asks for 50 MiB, and gives up on it after 30 s.
const SLOWEST_SAFE_FETCH: Rate = Rate(2_000_000);

pub fn warnings(policy: &Policy) -> Vec<String> {
    let mut warnings = Vec::new();
    for siblings in policy.classes.iter().map(|class| &class.children).chain([&policy.top]) {
        warnings.extend(shadowed(policy, siblings));
    }
    let mut matches_topics = false;
    for class in &policy.classes {
        let path = &class.path;
        for condition in class.rules.iter().flat_map(|rule| &rule.0) {
            let Condition::Name(key, globs) = condition else { continue };
            matches_topics |= *key == NameKey::Topic;
            for pattern in globs.patterns().iter().filter(|pattern| looks_like_regex(pattern)) {
                warnings.push(format!(
                    "`{path}`: {pattern:?} looks like a regular expression, but names are globs: \
                     `*` is any text, and a dot is just a dot (write `[.]` if one is meant)"
                ));
            }
        }
        if let Some(limit) = class.limit.fetch.filter(|limit| *limit < SLOWEST_SAFE_FETCH) {
            warnings.push(format!(
                "`{path}`: at a fetch limit of {limit}, a lagging consumer times out unless its \
                 `fetch.max.bytes` is at most a few seconds of that"
            ));
        }
    }
    if matches_topics && policy.log_dirs.is_empty() {
        warnings.push(
            "without `log_dirs`, a topic that clients name by id matches no `topic` rule until a \
             new connection asks this broker for its metadata"
                .into(),
        );
    }
    warnings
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
        (Condition::Source(wide), Condition::Source(narrow)) => {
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

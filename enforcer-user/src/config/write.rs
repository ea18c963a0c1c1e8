//! Writes proposed classes as the `classes` section of a file.

use std::collections::HashMap;

use anyhow::Result;
use serde_yaml::{Mapping, Value};

use super::tree::{DEFAULT, MAX_NAME_CHARS, SYSTEM};
use crate::model::{Clause, Direction, Draft, PerDirection, Rate};

pub fn write_classes(drafts: &[Draft]) -> Result<String> {
    let mut text = String::from(if drafts.is_empty() { "classes: []\n" } else { "classes:" });
    let mut uses = HashMap::from([DEFAULT, SYSTEM, ""].map(|taken| (taken.to_owned(), 1)));
    for draft in drafts {
        let name =
            if draft.rules.is_empty() { DEFAULT.into() } else { name(&draft.title, &mut uses) };
        text.push('\n');
        text.extend(draft.remarks.iter().map(|remark| format!("  # {remark}\n")));
        text.extend(
            serde_yaml::to_string(&[class(name, draft)])?.lines().map(|line| format!("  {line}\n")),
        );
    }
    Ok(text)
}

/// Needs no quotes in a shell. No title keeps a `~`, so a numbered name is nobody else's.
fn name(title: &str, uses: &mut HashMap<String, u32>) -> String {
    let plain = |c: char| if c.is_ascii_alphanumeric() || "._-@+".contains(c) { c } else { '_' };
    let name: String =
        title.trim_start_matches('-').chars().take(MAX_NAME_CHARS - 5).map(plain).collect();
    let count = uses.entry(name.clone()).or_default();
    *count += 1;
    if *count == 1 { name } else { format!("{name}~{count}") }
}

fn map<K: Into<Value>>(entries: impl IntoIterator<Item = (K, Option<Value>)>) -> Value {
    Mapping::from_iter(entries.into_iter().filter_map(|(key, value)| Some((key.into(), value?))))
        .into()
}

/// One stands for itself.
fn list(items: impl IntoIterator<Item = impl Into<Value>>) -> Option<Value> {
    let mut items: Vec<Value> = items.into_iter().map(Into::into).collect();
    if items.len() > 1 { Some(items.into()) } else { items.pop() }
}

fn class(name: String, draft: &Draft) -> Value {
    let counts = draft.frequencies.listed().map(|(key, rate)| (key, Some(rate.to_string().into())));
    let caps = [("limit", rates(draft.limit))].into_iter().chain(counts);
    let caps: Vec<_> = match list(draft.each.iter().map(ToString::to_string)) {
        None => caps.collect(),
        by => vec![("each", Some(map([("by", by)].into_iter().chain(caps))))],
    };
    let head = [
        ("name", Some(name.into())),
        ("match", list(draft.rules.iter().map(|clauses| rule(clauses)))),
        ("reservation", rates(draft.reservation)),
    ];
    map(head.into_iter().chain(caps))
}

fn rule(clauses: &[Clause]) -> Value {
    let entry = |clause: &Clause| match clause {
        Clause::Globs(key, patterns) => (key.to_string(), list(patterns.clone())),
        Clause::Without(key) => (key.to_string(), list(["*"])),
        Clause::Source(address) => ("source".into(), list([address.to_string()])),
        Clause::Direction(ways) | Clause::NotDirection(ways) => {
            ("direction".into(), list(ways.iter().map(Direction::to_string)))
        }
    };
    let (negated, plain): (Vec<_>, Vec<_>) = clauses.iter().partition(|clause| clause.is_negated());
    let not = list(negated.into_iter().map(|clause| map([entry(clause)])));
    map(plain.into_iter().map(entry).chain([("not".into(), not)]))
}

fn rates(both: PerDirection<Option<Rate>>) -> Option<Value> {
    if both.produce == both.fetch {
        return both.produce.map(exactly);
    }
    Some(map(Direction::BOTH.map(|one| (one.to_string(), both[one].map(exactly)))))
}

/// In the shortest form that loses nothing.
fn exactly(rate: Rate) -> Value {
    let units = [("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10), ("B", 1)];
    let whole = units.into_iter().filter(|(_, size)| rate.0.is_multiple_of(*size));
    let whole = whole.map(|(unit, size)| format!("{} {unit}/s", rate.0 / size));
    let decimal =
        Some(rate.to_string()).filter(|text| text.parse() == Ok(super::rate::WrittenRate(rate)));
    decimal.into_iter().chain(whole).min_by_key(String::len).unwrap_or_default().into()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::{Condition, Globs, NameKey};

    proptest! {
        #![proptest_config(crate::seeded(200))]

        #[test]
        fn any_names_and_rates_read_back_as_they_are(
            names in prop::collection::vec(r"User:\PC{0,3}|\PC{0,8}|[ -@\[-`{-~\r\t\x{1b}\x{feff}]{0,5}|true|1\.10|default|0x1F", 1..4),
            rate in prop_oneof![1000..1u64 << 39, (1..9999u64).prop_map(|n| n << 20)],
        ) {
            let draft = |name: &String| Draft {
                title: name.clone(),
                rules: vec![vec![Clause::Globs(NameKey::User, vec![Globs::literal(NameKey::User, name, "").unwrap()])]],
                limit: PerDirection { produce: Some(Rate(rate)), fetch: None },
                ..Draft::default()
            };
            let classes = write_classes(&Vec::from_iter(names.iter().map(draft))).unwrap();
            prop_assert!(!classes.contains(|c: char| c.is_control() && c != '\n'), "{classes:?}");
            let config = crate::config::parse(&format!("interface: e\ncapacity: 1 Gbit/s\nlisteners: 1\n{classes}"));
            let policy = config.map_err(|why| TestCaseError::fail(why + &classes))?.policy;
            for (name, id) in names.iter().zip(&policy.top) {
                let Condition::Name(_, globs) = &policy[*id].rules[0].0[0] else { panic!() };
                prop_assert!(globs.matches(name) && !globs.matches(&format!("{name}x")), "{classes}");
                prop_assert_eq!(policy[*id].terms.limit.produce, Some(Rate(rate)));
            }
        }
    }
}

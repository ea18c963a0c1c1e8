//! What a class's `match` says.

use std::fmt;
use std::ops::RangeInclusive;

use globset::{Candidate, GlobBuilder, GlobSet, GlobSetBuilder};
use ipnet::IpNet;

use super::Direction;

/// Holds when all its conditions do.
#[derive(Debug)]
pub struct Rule(pub Vec<Condition>);

impl Rule {
    /// Its conditions, and those inside its `not`.
    pub fn conditions(&self) -> Vec<&Condition> {
        let negated = self
            .0
            .iter()
            .filter_map(|one| if let Condition::Not(rules) = one { Some(rules) } else { None });
        self.0.iter().chain(negated.flatten().flat_map(Self::conditions)).collect()
    }

    /// Whether it is about the host's own traffic, and not Kafka's.
    pub fn is_for_host(&self) -> bool {
        self.0.iter().any(|condition| matches!(condition, Condition::Destination(_)))
    }
}

/// Holds when any of its values does.
#[derive(Debug)]
pub enum Condition {
    Name(NameKey, Globs),
    Source(Vec<IpNet>),
    Listener(Vec<u16>),
    Partition(Vec<RangeInclusive<u32>>),
    Direction(Vec<Direction>),
    LagAbove(u64),
    Destination(Vec<IpNet>),
    /// Holds when none of these does.
    Not(Vec<Rule>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NameKey {
    Topic,
    Group,
    ClientId,
    User,
    Sni,
}

impl fmt::Display for NameKey {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Topic => "topic",
            Self::Group => "group",
            Self::ClientId => "client_id",
            Self::User => "user",
            Self::Sni => "sni",
        })
    }
}

pub fn is_topic_name(name: &str) -> bool {
    (1..=249).contains(&name.len())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}

#[derive(Clone, Debug)]
pub struct Globs {
    patterns: Vec<String>,
    /// None for a few plain names and prefixes, as most rules have: a set takes kilobytes.
    set: Option<GlobSet>,
}

impl Globs {
    /// The kernel keeps no more of a name.
    pub const MAX_BYTES: usize = enforcer_ebpf::maps::NAME_BYTES;

    /// The pattern, as the file takes it, for just `name` and then what fits `rest`. None if that
    /// is too long, or would not stay on one line.
    pub fn literal(key: NameKey, name: &str, rest: &str) -> Option<String> {
        // The file takes one of these off.
        let prefix = if key == NameKey::User && name.starts_with("User:") { "User:" } else { "" };
        let escaped = name
            .chars()
            .flat_map(|c| "*?[]{}\\".contains(c).then_some('\\').into_iter().chain([c]));
        Some(format!("{prefix}{}{rest}", String::from_iter(escaped))).filter(|glob| {
            glob.len() <= Self::MAX_BYTES
                && !glob.contains(['\n', '\u{85}', '\u{2028}', '\u{2029}'])
        })
    }

    pub fn new(patterns: Vec<String>) -> Result<Self, globset::Error> {
        let is_plain = |pattern: &String| {
            !pattern
                .strip_suffix('*')
                .unwrap_or(pattern)
                .contains(['*', '?', '[', ']', '{', '}', '\\'])
        };
        if patterns.len() <= 8 && patterns.iter().all(is_plain) {
            return Ok(Self { patterns, set: None });
        }
        let mut set = GlobSetBuilder::new();
        for pattern in &patterns {
            set.add(
                GlobBuilder::new(pattern).backslash_escape(true).empty_alternates(true).build()?,
            );
        }
        Ok(Self { set: Some(set.build()?), patterns })
    }

    pub fn matches(&self, name: &str) -> bool {
        let fits = |pattern: &String| {
            pattern.strip_suffix('*').map_or(pattern == name, |start| name.starts_with(start))
        };
        match &self.set {
            Some(set) => set.is_match_candidate(&Candidate::new(name)),
            None => self.patterns.iter().any(fits),
        }
    }

    pub fn patterns(&self) -> &[String] {
        &self.patterns
    }
}

fn join(items: impl IntoIterator<Item = impl fmt::Display>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Name(key, globs) => write!(
                f,
                "{key}={}",
                join(&globs.patterns, ",").replace(char::is_control, "\u{fffd}")
            ),
            Self::Source(networks) => write!(f, "source={}", join(networks, ",")),
            Self::Listener(ports) => write!(f, "listener={}", join(ports, ",")),
            Self::Partition(ranges) => {
                let text = |range: &RangeInclusive<u32>| match range.clone().into_inner() {
                    (first, last) if first == last => first.to_string(),
                    (first, last) => format!("{first}-{last}"),
                };
                write!(f, "partition={}", join(ranges.iter().map(text), ","))
            }
            Self::Direction(directions) => write!(f, "direction={}", join(directions, ",")),
            Self::LagAbove(records) => write!(f, "lag_above={records}"),
            Self::Destination(networks) => write!(f, "destination={}", join(networks, ",")),
            Self::Not(rules) => write!(f, "not ({})", join(rules, " or ")),
        }
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&join(&self.0, " and "))
    }
}

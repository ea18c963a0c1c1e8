//! What a class's `match` says.

use std::fmt;

use globset::{Candidate, GlobBuilder, GlobSet, GlobSetBuilder};
use ipnet::IpNet;

/// Holds when all its conditions do.
#[derive(Debug)]
pub struct Rule(pub Vec<Condition>);

/// Holds when any of its values does.
#[derive(Debug)]
pub enum Condition {
    Name(NameKey, Globs),
    Source(Vec<IpNet>),
    Listener(Vec<u16>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NameKey {
    Topic,
    Group,
    ClientId,
}

impl fmt::Display for NameKey {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Topic => "topic",
            Self::Group => "group",
            Self::ClientId => "client_id",
        })
    }
}

#[derive(Debug)]
pub struct Globs {
    patterns: Vec<String>,
    set: GlobSet,
}

impl Globs {
    pub fn new(patterns: Vec<String>) -> Result<Self, globset::Error> {
        let mut set = GlobSetBuilder::new();
        for pattern in &patterns {
            set.add(GlobBuilder::new(pattern).backslash_escape(true).build()?);
        }
        Ok(Self { set: set.build()?, patterns })
    }

    pub fn patterns(&self) -> &[String] {
        &self.patterns
    }

    pub fn matches(&self, name: &str) -> bool {
        self.set.is_match_candidate(&Candidate::new(name))
    }
}

fn join(items: impl IntoIterator<Item = impl fmt::Display>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Name(key, globs) => write!(f, "{key}={}", join(&globs.patterns, ",")),
            Self::Source(networks) => write!(f, "source={}", join(networks, ",")),
            Self::Listener(ports) => write!(f, "listener={}", join(ports, ",")),
        }
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&join(&self.0, " and "))
    }
}

//! Classes that `suggest` and `import-quotas` propose, before they are written as YAML.

use std::net::IpAddr;

use super::{Direction, EachKey, Frequencies, NameKey, PerDirection, Rate};

/// What must hold, as one key of a `match`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Clause {
    Globs(NameKey, Vec<String>),
    /// No such name is known.
    Without(NameKey),
    Source(IpAddr),
    /// Its records go one of these ways, or none of them.
    Direction(Vec<Direction>),
    NotDirection(Vec<Direction>),
}

impl Clause {
    pub fn is_negated(&self) -> bool {
        matches!(self, Self::Without(_) | Self::NotDirection(_))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Draft {
    /// Any text. The class gets a name that is like it, legal and its own.
    pub title: String,
    /// Lines of comment, in which names are already escaped.
    pub remarks: Vec<String>,
    /// With none, it is the default.
    pub rules: Vec<Vec<Clause>>,
    pub reservation: PerDirection<Option<Rate>>,
    /// If there are any, what follows is for each copy.
    pub each: Vec<EachKey>,
    pub limit: PerDirection<Option<Rate>>,
    pub frequencies: Frequencies,
}

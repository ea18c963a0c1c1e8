//! Classes that `suggest` and `import-quotas` propose, before they are written as YAML.

use std::net::IpAddr;

use super::{Direction, NameKey, PerDirection, Rate};

/// What must hold, as one key of a `match`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Clause {
    Globs(NameKey, Vec<String>),
    /// No such name is known.
    Without(NameKey),
    Source(IpAddr),
    Direction(Direction),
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
    /// If there are any, `limit` is for each copy.
    pub each: Vec<NameKey>,
    pub limit: PerDirection<Option<Rate>>,
}

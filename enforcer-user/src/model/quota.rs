//! Kafka's own quotas, and what `import-quotas` makes of them.

use std::collections::BTreeMap;
use std::fmt;

use super::{Direction, Draft, Name, PerDirection};

/// Whom a quota is for, by one kind of name. The one that Kafka prefers comes first.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Who {
    Named(Name),
    /// Each name has that much for itself.
    Each,
    /// All names share it.
    #[default]
    Any,
}

/// They sort in Kafka's order of precedence.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entity {
    pub user: Who,
    pub client_id: Who,
    pub ip: Who,
}

impl fmt::Display for Entity {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let part = |(kind, who): (&str, &Who)| match who {
            Who::Named(name) => Some(format!("{kind} \"{name}\"")),
            Who::Each => Some(format!("the default {kind}")),
            Who::Any => None,
        };
        let parts = [("user", &self.user), ("client id", &self.client_id), ("address", &self.ip)];
        f.write_str(&parts.into_iter().filter_map(part).collect::<Vec<_>>().join(" with "))
    }
}

/// Each entity's values, by Kafka's keys.
pub type Quotas = BTreeMap<Entity, BTreeMap<String, f64>>;

pub const BYTE_RATE_KEYS: PerDirection<&str> =
    PerDirection { produce: "producer_byte_rate", fetch: "consumer_byte_rate" };

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Import {
    pub classes: Vec<Draft>,
    /// What is left out, or comes out differently.
    pub remarks: Vec<String>,
    /// What the classes take the place of, in order of precedence.
    pub replaced: Vec<(Entity, Vec<(Direction, f64)>)>,
}

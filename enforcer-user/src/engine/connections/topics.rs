//! The names of topic ids.

use std::collections::{HashMap, HashSet};

use crate::model::{ConnectionId, Name, TopicId, TopicRef, TopicSource};

/// Ids are never reused, so names of deleted topics pile up. Past this, those not in use go.
const PRUNE_ABOVE: usize = 200_000;

#[derive(Default)]
pub struct Topics {
    names: HashMap<TopicId, (Name, TopicSource)>,
    /// Ids in use that have no name yet, and who uses them.
    wanted: HashMap<TopicId, HashSet<ConnectionId>>,
}

impl Topics {
    pub fn name<'a>(&'a self, topic: &'a TopicRef) -> Option<&'a Name> {
        match topic {
            TopicRef::Name(name) => Some(name),
            TopicRef::Id(id) => self.names.get(id).map(|(name, _)| name),
        }
    }

    /// For printing: its name, or else its id.
    pub fn label(&self, topic: &TopicRef) -> String {
        match (self.name(topic), topic) {
            (None, TopicRef::Id(id)) => format!("(id {id})"),
            (name, _) => name.map(Name::to_string).unwrap_or_default(),
        }
    }

    pub fn source(&self, id: &TopicId) -> Option<TopicSource> {
        self.names.get(id).map(|(_, source)| *source)
    }

    /// Notes that `connection` uses `topic`, so that it is classed anew when the name turns up.
    pub fn used_by(&mut self, topic: &TopicRef, connection: ConnectionId) {
        if let TopicRef::Id(id) = topic
            && !self.names.contains_key(id)
        {
            self.wanted.entry(*id).or_default().insert(connection);
        }
    }

    /// Learns a name, and tells whom that concerns.
    pub fn learn(&mut self, id: TopicId, name: Name, source: TopicSource) -> Learnt {
        match self.names.get(&id) {
            Some((_, known_from)) if *known_from >= source => Learnt::For(HashSet::new()),
            known => {
                let corrected = known.is_some_and(|(known, _)| *known != name);
                self.names.insert(id, (name, source));
                if corrected {
                    Learnt::Correction
                } else {
                    Learnt::For(self.wanted.remove(&id).unwrap_or_default())
                }
            }
        }
    }

    pub fn unnamed(&self) -> impl ExactSizeIterator<Item = TopicId> {
        self.wanted.keys().copied()
    }

    /// Keeps only what is still needed.
    pub fn retain<'a>(
        &mut self,
        exists: impl Fn(ConnectionId) -> bool,
        in_use: impl Iterator<Item = &'a TopicRef>,
    ) {
        if self.wanted.is_empty() && self.names.len() <= PRUNE_ABOVE {
            return;
        }
        let in_use: HashSet<_> = in_use.collect();
        self.wanted.retain(|&id, users| {
            users.retain(|&connection| exists(connection));
            !users.is_empty() && in_use.contains(&TopicRef::Id(id))
        });
        if self.names.len() > PRUNE_ABOVE {
            self.names.retain(|&id, _| in_use.contains(&TopicRef::Id(id)));
        }
    }
}

pub enum Learnt {
    For(HashSet<ConnectionId>),
    /// A wrong name was in use, by anyone.
    Correction,
}

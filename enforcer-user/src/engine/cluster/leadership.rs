//! Counts the partitions of each class that each broker leads.

use std::collections::HashMap;
use std::sync::Arc;

use crate::model::*;

pub struct Leaders {
    policy: Arc<Policy>,
    /// The classes that name each topic. Matching is the costly part, and topics seldom change.
    named_by: HashMap<Name, Vec<PathHash>>,
}

impl Leaders {
    pub fn new(policy: Arc<Policy>) -> Self {
        Self { policy, named_by: HashMap::new() }
    }

    pub fn count(&mut self, topics: Vec<TopicLeaders>) -> Leadership {
        let policy = &*self.policy;
        let split = policy.ids().filter(|&id| policy[id].scope == Scope::Cluster);
        let about_topics: Vec<_> = split
            .filter_map(|id| {
                let globs = policy.lineage(id).find_map(|above| topics_of(policy, above))?;
                Some((policy[id].hash(), globs))
            })
            .collect();
        let (mut known, mut leadership) =
            (std::mem::take(&mut self.named_by), Leadership::default());
        for (topic, leaders) in topics {
            let classes = known.remove(&topic).unwrap_or_else(|| {
                let names_it = |(_, globs): &&(_, Vec<&Globs>)| {
                    globs.iter().any(|one| one.matches(topic.raw()))
                };
                about_topics.iter().filter(names_it).map(|(path, _)| *path).collect()
            });
            for leader in leaders {
                // Kafka's own topics have many partitions and little traffic.
                if !topic.raw().starts_with("__") {
                    *leadership.of_all.entry(leader).or_default() += 1;
                }
                for class in &classes {
                    *leadership.by_class.entry(*class).or_default().entry(leader).or_default() += 1;
                }
            }
            self.named_by.insert(topic, classes);
        }
        leadership
    }
}

/// None if a class can take any topic's traffic.
fn topics_of(policy: &Policy, id: ClassId) -> Option<Vec<&Globs>> {
    fn named(rule: &Rule) -> Option<&Globs> {
        rule.0.iter().find_map(|condition| match condition {
            Condition::Name(NameKey::Topic, globs) => Some(globs),
            _ => None,
        })
    }
    let class = &policy[id];
    if !class.rules.is_empty() {
        return class.rules.iter().map(named).collect();
    }
    // Its default is last, and lets nothing in.
    let (_, entered) = class.children.split_last().filter(|(_, others)| !others.is_empty())?;
    let all: Option<Vec<_>> = entered.iter().map(|&child| topics_of(policy, child)).collect();
    all.map(|all| all.concat())
}

//! Carries connections over from an earlier policy, or from an earlier daemon.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Connections;
use super::census::Census;
use super::connection::Connection;
use crate::engine::copies::Copies;
use crate::model::*;

/// By then a connection's topics and group have been seen again.
const RELEARNING: Duration = Duration::from_secs(6);
/// A reader that assigns its own partitions shows its group only when it commits.
const RELEARNING_A_GROUP: Duration = Duration::from_secs(900);
const INHERITANCE_CHECK: Duration = Duration::from_secs(1);
/// How many rules may be tried in one round, on behalf of a new policy. A connection counts as
/// trying at least the second number.
const RULES_AT_ONCE: (usize, usize) = (1_000_000, 100);

/// The connections that may stay where an earlier daemon put them, though the rules would not.
pub struct Inherited {
    since: Instant,
    checked: Instant,
    pub connections: HashSet<ConnectionId>,
}

impl Connections {
    /// Each connection stays in a class that still exists, until [`Self::catch_up`] gets to it.
    /// `copies` are the new policy's, with no names yet.
    pub fn reload(&mut self, now: Instant, policy: Arc<Policy>, copies: Copies) {
        // The kernel decides how to read a connection when it first meets it.
        let all = self.all.iter().map(|(id, one)| (*id, &one.state.endpoints));
        let changed =
            all.filter(|(_, ends)| policy.listener_at(ends) != self.policy.listener_at(ends));
        for (id, endpoints) in changed.map(|(id, ends)| (id, *ends)).collect::<Vec<_>>() {
            self.forget(id, endpoints);
        }

        let by_path: HashMap<_, _> = policy.leaves().map(|id| (&policy[id].path, id)).collect();
        let kept: Vec<_> =
            self.policy.classes.iter().map(|class| by_path.get(&class.path).copied()).collect();
        let default = policy.default_class();
        let old_copies = std::mem::replace(&mut self.copies, copies);
        (self.census, self.copies.leisure) = (Census::default(), old_copies.leisure);
        let mut stale = Vec::new();
        for (&id, connection) in &mut self.all {
            let class = kept[connection.class.index()];
            connection.reclass(now, |_, _, old| kept[old.index()].unwrap_or(default));
            let is_divided = class.is_some_and(|class| policy[class].each.is_some());
            let name = old_copies.name(connection.leaf).filter(|_| is_divided).cloned();
            connection.class = class.unwrap_or(default);
            connection.leaf = self.copies.join(now, &policy, connection.class, name, id);
            self.census.enter(connection);
            if class.is_none() || !awaits_group(&policy, connection) {
                self.inherited.as_mut().map(|all| all.connections.remove(&id));
            }
            let rate = connection.rates(now, old_copies.leisure).total();
            // One whose class is gone is under no limit until it is matched again.
            stale.push(((class.is_none(), rate), id));
        }
        for (class, name) in old_copies.absent() {
            if let Some(class) = kept[class.index()].filter(|&class| policy[class].each.is_some()) {
                self.copies.lend(now, &policy, class, name.clone());
            }
        }
        stale.sort_unstable();
        self.stale = stale.into_iter().map(|(_, id)| id).collect();
        self.precedents = Default::default();
        self.lag_thresholds = policy.lag_thresholds();
        self.policy = policy;
    }

    /// The facts that put a connection in its class died with the earlier daemon. So it stays there
    /// until the rules agree, or have had time to.
    pub fn inherit(&mut self, now: Instant, classes: Vec<(ConnectionId, ClassKey)>) {
        let policy = &self.policy;
        let by_path: HashMap<_, _> = policy.leaves().map(|id| (policy[id].hash().0, id)).collect();
        let mut connections = HashSet::new();
        for (id, key) in classes {
            if let Some((connection, class)) = self.all.get_mut(&id).zip(by_path.get(&key.path)) {
                connection.class = *class;
                connections.insert(id);
                self.to_place.insert(id);
            }
        }
        self.inherited = Some(Inherited { since: now, checked: now, connections });
    }

    /// Takes up the next of the connections whose class is in doubt, or that have ended.
    pub fn catch_up(&mut self, now: Instant) {
        self.forget_closed(now);
        if let Some(Inherited { since, checked, connections }) = &mut self.inherited
            && now - *since >= RELEARNING + self.copies.leisure
            && now - *checked >= INHERITANCE_CHECK
        {
            *checked = now;
            let may_stay = |id: &ConnectionId| {
                now - *since < RELEARNING_A_GROUP
                    && self.all.get(id).is_some_and(|one| awaits_group(&self.policy, one))
            };
            self.stale.extend(connections.extract_if(|id| !may_stay(id)));
            self.inherited.take_if(|all| all.connections.is_empty());
        }
        let (mut budget, rules) = (RULES_AT_ONCE.0, self.policy.classes.len().max(RULES_AT_ONCE.1));
        while let Some(id) = self.stale.pop_if(|_| budget > 0) {
            budget = budget
                .saturating_sub(rules * self.all.get(&id).map_or(0, |one| 1 + one.uses.len()));
            self.to_rematch.insert(id);
        }
    }

    pub fn assignments(&self) -> impl Iterator<Item = Change> {
        self.all.iter().map(|(&id, connection)| Change::Assign(id, connection.leaf))
    }
}

/// Whether a group that is not known could be what keeps a connection in its class.
fn awaits_group(policy: &Policy, connection: &Connection) -> bool {
    let mut conditions = policy
        .lineage(connection.class)
        .flat_map(|id| &policy[id].rules)
        .flat_map(Rule::conditions);
    connection.belonging.groups.is_empty()
        && connection.uses.keys().all(|(direction, _)| *direction == Direction::Fetch)
        && conditions.any(|one| matches!(one, Condition::Name(NameKey::Group, _)))
}

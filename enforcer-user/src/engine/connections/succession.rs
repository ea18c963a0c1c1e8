//! Carries connections over from an earlier policy, or from an earlier daemon.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Connections;
use crate::engine::census::Census;
use crate::engine::copies::Copies;
use crate::engine::keys;
use crate::model::*;

/// By then a connection's topics and group have been seen again.
const RELEARNING: Duration = Duration::from_secs(6);
/// How many connections are matched against a new policy in one round.
const REMATCHED_AT_ONCE: usize = 500;

impl Connections {
    /// Each connection stays in a class that still exists, until [`Self::catch_up`] gets to it.
    pub fn reload(&mut self, now: Instant, policy: Arc<Policy>) {
        // The kernel decides how to read a connection when it first meets it.
        let listener = |policy: &Policy, ends| policy.listener(policy.listener_of(ends));
        let all = self.all.iter().map(|(id, one)| (*id, &one.state.endpoints));
        let changed =
            all.filter(|(_, ends)| listener(&policy, ends) != listener(&self.policy, ends));
        for (id, endpoints) in changed.map(|(id, ends)| (id, *ends)).collect::<Vec<_>>() {
            self.forget(id, endpoints);
        }

        let by_path: HashMap<_, _> = policy.leaves().map(|id| (&policy[id].path, id)).collect();
        let kept: Vec<_> =
            self.policy.classes.iter().map(|class| by_path.get(&class.path).copied()).collect();
        let default = policy.default_class();
        let old_copies = std::mem::replace(&mut self.copies, Copies::new(&policy));
        self.census = Census::default();
        let mut stale = Vec::new();
        for (&id, connection) in &mut self.all {
            let class = kept[connection.class.index()];
            connection.reclass(now, |_, _, old| kept[old.index()].unwrap_or(default));
            let is_divided = class.is_some_and(|class| policy[class].each.is_some());
            let name = old_copies.name(connection.leaf).filter(|_| is_divided).cloned();
            connection.class = class.unwrap_or(default);
            connection.leaf = self.copies.join(now, &policy, connection.class, name, id);
            self.census.enter(connection);
            self.to_rematch.extend(class.is_none().then_some(id));
            let rates = Direction::BOTH.map(|one| connection.gauges[one].rate(now, self.leisure));
            stale.push((rates[0] + rates[1], id));
        }
        stale.sort_unstable();
        self.stale = stale.into_iter().map(|(_, id)| id).collect();
        self.inherited = Default::default();
        self.lag_thresholds = policy.lag_thresholds();
        self.policy = policy;
    }

    /// The facts that put a connection in its class died with the earlier daemon. So it stays there
    /// until the rules agree, or have had time to.
    pub fn inherit(&mut self, now: Instant, classes: Vec<(ConnectionId, ClassKey)>) {
        let policy = &self.policy;
        let by_path: HashMap<_, _> =
            policy.leaves().map(|id| (keys::of_path(&policy[id].path).path, id)).collect();
        for (id, key) in classes {
            if let Some((connection, class)) = self.all.get_mut(&id).zip(by_path.get(&key.path)) {
                connection.class = *class;
                self.inherited.1.insert(id);
                self.to_place.insert(id);
            }
        }
        self.inherited.0 = Some(now + RELEARNING);
    }

    /// Takes up the next of the connections whose class is in doubt, or that have ended.
    pub fn catch_up(&mut self, now: Instant) {
        self.forget_closed(now);
        if self.inherited.0.is_some_and(|until| now >= until) {
            self.stale.extend(std::mem::take(&mut self.inherited).1);
        }
        let next = self.stale.len().saturating_sub(REMATCHED_AT_ONCE);
        self.to_rematch.extend(self.stale.drain(next..));
    }

    pub fn assignments(&self) -> impl Iterator<Item = Change> {
        self.all.iter().map(|(&id, connection)| Change::Assign(id, connection.leaf))
    }
}

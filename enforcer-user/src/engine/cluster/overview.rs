//! The answer of `status --cluster`.

use std::collections::HashMap;
use std::time::Instant;

use super::Exchange;
use crate::model::*;

impl Exchange {
    pub fn overview(&self, now: Instant, policy: &Policy) -> ClusterStatus {
        let mut demands = HashMap::<PathHash, Vec<_>>::new();
        for bulletin in self.board.live.iter().filter_map(|&id| self.board.fresh(now, id)) {
            for (path, demand) in &bulletin.demands {
                demands.entry(*path).or_default().push((bulletin.broker, demand));
            }
        }
        let broker = |&id: &BrokerId| {
            let last = self.board.last_word(id);
            BrokerStatus {
                id,
                is_own: self.board.own == Some(id),
                silent_seconds: last.map(|(at, _)| (now - *at).as_secs_f64()),
                is_stale: self.board.fresh(now, id).is_none(),
                has_other_configuration: last
                    .is_some_and(|(_, one)| one.configuration != self.configuration),
            }
        };
        let class = |id: ClassId| {
            let Class { path, terms, scope, .. } = &policy[id];
            let traffic = |direction| {
                let all = demands.get(&policy[id].hash()).into_iter().flatten();
                let all = all.map(|&(id, both)| BrokerDemand { id, demand: both[direction] });
                let brokers: Vec<_> = all.filter(|one| one.demand != Demand::default()).collect();
                ClusterTraffic {
                    rate: brokers.iter().map(|one| one.demand.rate).sum(),
                    reservation: terms.reservation[direction],
                    limit: terms.limit[direction],
                    brokers,
                }
            };
            ClusterClass {
                path: path.clone(),
                scope: *scope,
                directions: PerDirection::from_fn(traffic),
            }
        };
        ClusterStatus {
            brokers: self.board.live.iter().map(broker).collect(),
            classes: policy.shown().map(class).collect(),
            faults: self.faults(now, policy),
        }
    }
}
